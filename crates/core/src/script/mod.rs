//! Parses scripts of declarations, and prints declarations as scripts.
//!
//! Only the declarations' own clauses are parsed. Queries, conditions and ordinary statements are slices of the
//! script, which PostgreSQL reads. Nothing here recurses, so no script can exhaust the stack.

mod clauses;
mod cursor;
mod databricks;
mod databricks_options;
mod dataset;
pub mod deparsed;
mod dry_run;
mod elements;
mod error;
mod files;
mod flow;
mod name;
mod ordinary;
mod position;
mod print;
mod reads;
mod statement;
mod stream;
mod strings;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod tokens;

pub use dry_run::DryRunAction;
pub use error::{Error, ErrorKind, Result};
pub use name::Name;
pub use position::find_position;
pub use print::print;
pub use statement::parse;
pub use syntax::{
    Cdc, Columns, Command, Declaration, Effect, Expectation, Facts, Files, Flow, Kind, Lookup, Ordinary,
    Properties, Rename, Schedule, Statement, Work,
};
pub use text::{Text, split_list};
pub use tokens::Dialect;
