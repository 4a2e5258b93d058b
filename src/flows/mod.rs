//! The kinds of flow. Each folder implements [`crate::flow::Kind`] in its `kind.rs`, and imports no other kind.

pub mod append;
pub mod calendar;
pub mod declared;
pub mod export;
pub mod fact;
pub mod files;
pub mod history;
pub mod view;
