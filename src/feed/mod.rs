//! A table's change log: writing it (`capture`), reading it, and freeing it.
//!
//! Flows read from a cursor, and users between bounds that they name.

pub mod as_of;
pub mod bounds;
pub mod capture;
pub mod changes;
pub mod cleanup;
pub mod commits;
pub mod public;
pub mod security;
pub mod view;
