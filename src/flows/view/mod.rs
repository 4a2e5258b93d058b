//! Materialized views: a table that holds just the rows of a query. The work is done by `flow::engine`.

mod define;
mod kind;

pub use define::create;
pub use kind::View;
