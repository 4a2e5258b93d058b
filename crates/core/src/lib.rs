//! The parts of pg_weir that need no server.

pub mod history;
pub mod report;
pub mod schedule;
pub mod script;
pub mod sql;
pub mod text;
pub mod view;
