//! File flows: each file under a path is appended to a table exactly once. README.md gives the design.

mod batch;
mod cells;
mod define;
mod evolve;
mod kind;
mod ledger;
mod load;
mod output;
mod plan;
mod query;
mod schema;
mod source;
mod survey;
mod threads;

pub use define::{create, reload};
pub use kind::Files;
pub use source::Arguments;
