//! Type 1 and type 2 tables, kept from a table's changes, a log of events, or snapshots.
//!
//! SQL turns what a flow reads into events, sorted by key and sequence. Each key's events are then folded, by
//! `weir_core::history`, into the target and its notes.

mod apply;
mod arguments;
mod define;
mod digest;
mod erase;
mod events;
pub mod follow;
mod inferred;
mod inspect;
mod outlived;
mod places;
mod plan;
mod query;
mod refresh;
mod shape;
mod store;
mod target;
mod unchanged;
mod unread;

pub use arguments::{Arguments, INFERRED};
pub use define::create;
pub use erase::erase;
pub use inferred::Members;
pub use inspect::{explain, verify};
pub use places::Places;
pub use query::{IS_DELETE, IS_TRUNCATE, SEQUENCE};
pub use refresh::refresh;
pub use shape::{Definition, Origin, Shape};
