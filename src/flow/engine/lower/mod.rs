//! Lowering: translating a query, as the server has analysed it, into the IR of `weir_core::view`.
//!
//! `descent` walks the query. The other files hold what it needs that isn't recursive.
//! `crates/core/src/view/README.md` describes the IR.

mod clauses;
mod descent;
mod functions;
mod obstacle;
mod plan;
mod scope;
mod tables;
mod types;

pub use obstacle::Obstacle;
pub use plan::{LoweredQuery, lower};
