//! A safe, read-only view of a query as the server has analysed it.
//!
//! [`Query::with_tree`](super::Query::with_tree) lends out the tree. Every node borrows from the query, so none can
//! outlive it, and a node's tag is checked before it is read as a particular kind. Whatever the server builds
//! from a node is copied into Rust's memory before it is returned.

mod catalog;
mod deparse;
mod kinds;
mod node;

pub use catalog::{Function, Volatility};
pub use kinds::*;
pub use node::Node;
pub(super) use node::required;
