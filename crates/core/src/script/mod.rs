//! Scripts of declarations: reading them, and writing them back.
//!
//! Only the declarations' own clauses are parsed. Queries, conditions and ordinary statements are slices of the
//! script, which PostgreSQL reads. Nothing here recurses, so no script can exhaust the stack.

mod cursor;
mod databricks;
mod dataset;
pub mod deparsed;
mod elements;
mod files;
mod flow;
mod ordinary;
mod place;
mod print;
mod reads;
mod rehearsal;
mod statement;
mod stream;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod tokens;

pub use place::find_place;
pub use print::print;
pub use rehearsal::Rehearsal;
pub use syntax::*;
pub use text::{Name, Text};

use tokens::Tokens;

pub const MAX_BYTES: usize = 2 << 20;
/// Of parentheses and brackets.
pub const MAX_NESTING: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    Databricks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Syntax,
    Unsupported,
    Limit,
}

/// Lines and columns count characters, from 1.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct Error {
    pub fault: Fault,
    pub message: String,
    pub hint: Option<&'static str>,
    offset: usize,
    pub line: usize,
    pub column: usize,
}

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

impl Error {
    fn at(offset: usize, fault: Fault, message: String) -> Self {
        Self { fault, message, hint: None, offset, line: 0, column: 0 }
    }

    /// Comes last, as it takes a pass over the script.
    fn located(self, script: &str) -> Self {
        let (line, column) = place::line_and_column(script, script.floor_char_boundary(self.offset));
        Self { line, column, ..self }
    }

    fn hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }
}

pub fn parse(script: &str, dialect: Dialect) -> Result<Vec<Statement>> {
    let script = script.strip_prefix('\u{feff}').unwrap_or(script);
    let statements = if script.len() > MAX_BYTES {
        let message = format!("a script can have at most {} MB", MAX_BYTES >> 20);
        Err(Error::at(MAX_BYTES, Fault::Limit, message)
            .hint("Split it, and apply the parts in one transaction."))
    } else {
        Tokens::new(script, dialect).and_then(|tokens| statement::all(tokens.cursor()))
    };
    statements.map_err(|error| error.located(script))
}
