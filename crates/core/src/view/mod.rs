//! Incremental views: a relational IR, one rule for the changes of each operator, and the SQL of both.
//!
//! A [`Builder`] turns a query into a graph of [`Rel`]s, a [`Plan`] says what must be stored and indexed, and
//! [`maintain`] carries the sources' changes through the graph by handing SQL to an [`Engine`].
//! `README.md` in this folder defines the terms, and gives an example and the reasons.

mod accumulator;
mod build;
mod column;
mod engine;
mod grouping;
mod ir;
mod join;
mod lookup;
mod order;
mod plan;
mod removal;
mod render;
mod rewrite;
mod rules;

pub use build::{Block, Builder, unchanged};
pub use column::{Column, Columns, SIGN, Type};
pub use engine::{Engine, Folded, Form, GroupStatus, KeySet, NamedRows, SourceScan};
pub use grouping::{Call, Estimate, Fold, Function, Grouping, Number};
pub use ir::{Expr, Outputs, Rel, RowOrder, Source};
pub use lookup::Lookup;
pub use plan::{Origin, Plan, SourceNames, StateNames, StateTable};
pub use rewrite::{Limit, OuterJoin, Quantified, SetOperation};
pub use rules::maintain;
