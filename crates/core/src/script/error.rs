//! Why a script can't be read, and where.

use super::position::line_and_column;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Syntax,
    Unsupported,
    Limit,
}

/// Lines and columns count characters, from 1.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<&'static str>,
    offset: usize,
    pub line: usize,
    pub column: usize,
}

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

impl Error {
    pub(super) fn at(offset: usize, kind: ErrorKind, message: String) -> Self {
        Self { kind, message, hint: None, offset, line: 0, column: 0 }
    }

    /// Adds the line and column. Finding them takes a pass over the script, so only the final error gets them.
    pub(super) fn located(self, script: &str) -> Self {
        let (line, column) = line_and_column(script, script.floor_char_boundary(self.offset));
        Self { line, column, ..self }
    }

    pub(super) fn hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }
}
