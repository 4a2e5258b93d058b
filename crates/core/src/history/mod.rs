//! Turns one key's events into its rows in a history table. The result depends only on the set of events, and not on
//! the order in which they arrive.
//!
//! A *fold* does this for one key: [`latest`] for SCD type 1, and [`versions`] for type 2. It is given the key's new
//! events in sequence order, reads as few stored rows as it can, and writes only those that differ.
//!
//! To place a late event, a fold needs some facts that the rows don't show, such as when a key was deleted. It keeps
//! those as *notes*, in a private table.

pub mod collation;
pub mod latest;
mod model;
pub mod text_order;
pub mod versions;

#[cfg(test)]
mod tests;

pub use model::{Event, Fold, FoldCounts, Mode, Model, Presence};
