//! Incremental views: a relational IR, one rule for the changes of each operator, and the SQL of both.
//!
//! A [`Builder`] turns a query into a graph of [`Rel`]s, a [`Plan`] says what must be stored and indexed, and
//! [`maintain`] carries the sources' changes through the graph by handing SQL to an [`Engine`].
//! `docs/view-maintenance.md` gives the reasons.

mod accumulator;
mod answers;
mod build;
mod engine;
mod expr;
mod grouping;
mod join;
mod lookup;
mod plan;
mod rel;
mod rewrite;
mod rules;
mod text;

pub use build::{Block, Builder, Outputs};
pub use engine::{Engine, Folded, Form, KeySet, Reading, Rows, Verdict};
pub use expr::{Column, Columns, Expr, Type};
pub use grouping::{Call, Fold, Function, Grouping, Number};
pub use lookup::Lookup;
pub use plan::{Origin, Plan, Source, State, Tables};
pub use rel::Rel;
pub use rewrite::{Quantified, SetOperation};
pub use rules::maintain;
pub use text::SIGN;
