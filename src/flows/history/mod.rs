//! Type 1 and type 2 tables, kept from a table's changes, a log of events, or snapshots.
//!
//! SQL turns what a flow reads into events, sorted by key and sequence. Each key's events are then folded, by
//! `weir_core::history`, into the target and its *notes*: a private table of the events that the target's rows don't
//! show, such as the delete of a type 1 row. A late event could not be put in order without them.

mod apply;
mod arguments;
mod define;
mod digest;
mod dropped_columns;
mod erase;
mod events;
pub mod follow;
mod inferred;
mod inspect;
mod kind;
mod places;
mod plan;
mod query;
mod refresh;
mod script;
mod shape;
mod store;
mod target;
mod unchanged;
mod unread;

pub use arguments::Arguments;
pub use define::create;
pub use erase::erase;
pub use kind::History;
pub use places::Places;
