//! Reads and writes the names of tables and columns.

use std::fmt::{self, Display, Formatter};

use super::cursor::Cursor;
use super::tokens::Tokens;
use super::{Dialect, Result};
use crate::sql::{Fragment, Ident, join};

/// Words that the parser would read as keywords where a name may stand.
const RESERVED: [&str; 5] = ["if", "once", "only", "snapshot", "stream"];

/// A table's name. It is displayed as a script would have it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub schema: Option<String>,
    pub name: String,
}

impl Name {
    /// As `regclass` reads it.
    pub fn parse(text: &str) -> Option<Self> {
        Tokens::new(text, Dialect::Postgres).ok()?.cursor().name().ok()
    }

    pub(super) fn printed(&self) -> Fragment {
        join(self.schema.iter().chain([&self.name]).map(|part| quote_name(part)), ".")
    }

    /// Whether it is `files`, the name by which a file flow's query reads the files' rows.
    pub(super) fn is_files(&self) -> bool {
        self.schema.is_none() && self.name == "files"
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.printed().fmt(f)
    }
}

impl Cursor<'_> {
    pub fn name(&mut self) -> Result<Name> {
        _ = self.is_databricks() && self.eat("LIVE .");
        let (start, mut name) = (*self, Name { schema: None, name: self.identifier()? });
        if self.eat(".") {
            name = Name { schema: Some(name.name), name: self.identifier()? };
        }
        if self.sees(".") {
            return Err(start.unsupported("a name with a catalog").hint("Write schema.table."));
        }
        Ok(name)
    }
}

/// A name for a declaration's own clauses, in quotes only if those need them. PostgreSQL reserves more words, so
/// its statements take an [`Ident`].
pub fn quote_name(name: &str) -> Fragment {
    let is_plain = name.starts_with(|it: char| it.is_ascii_lowercase() || it == '_')
        && name.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'_')
        && !RESERVED.contains(&name);
    if is_plain { Fragment::from_checked_parts(name.to_owned()) } else { Fragment::of(Ident(name)) }
}
