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
mod elements;
mod error;
mod files;
mod flow;
mod name;
mod ordinary;
mod place;
mod print;
mod reads;
mod rehearsal;
mod statement;
mod stream;
mod strings;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod tokens;

pub use error::{Error, Fault, Result};
pub use name::Name;
pub use place::find_place;
pub use print::print;
pub use rehearsal::Rehearsal;
pub use statement::parse;
pub use syntax::{
    Cdc, Columns, Command, Declaration, Effect, Expectation, Facts, Files, Flow, Kind, Lookup, Ordinary,
    Properties, Rename, Schedule, Statement, Work,
};
pub use text::{Text, split_list};
pub use tokens::Dialect;
