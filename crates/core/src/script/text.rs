//! The pieces of a script that PostgreSQL parses: queries, conditions and the definitions of columns.

use std::fmt::{self, Display, Formatter};

use super::cursor::Cursor;
use super::tokens::{Class, Token, Tokens};
use super::{Dialect, Name, Result, databricks, reads};
use crate::sql::{Fragment, SqlText};

/// SQL for PostgreSQL. Two texts are equal if they differ only in spaces, comments and the letter case of words.
#[derive(Clone, Debug)]
pub struct Text(pub Fragment);

impl SqlText for Text {}

impl Text {
    /// A user's SQL without the spaces, comments and semicolons at its ends, so that it can stand inside a statement.
    pub fn trimmed(text: &str) -> Self {
        let Ok(tokens) = Tokens::new(text, Dialect::Postgres) else { return Self(Fragment::from_user(text)) };
        let mut all = tokens.cursor();
        while all.eat(";") {}
        Self(all.until(|it| it.sees(";")).verbatim())
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// The tables that it names.
    pub fn reads(&self) -> Vec<Name> {
        let Ok(tokens) = Tokens::new(self.as_str(), Dialect::Postgres) else { return Vec::new() };
        reads::places(tokens.cursor()).into_iter().filter_map(|mut place| reads::table(&mut place)).collect()
    }

    /// The column that it declares, as an element of `CREATE TABLE`.
    pub fn column(&self) -> Option<String> {
        let tokens = Tokens::new(self.as_str(), Dialect::Postgres).ok()?;
        let mut element = tokens.cursor();
        if is_constraint(&element) { None } else { element.identifier().ok() }
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
            || normalized(self.as_str()).is_some_and(|own| Some(own) == normalized(other.as_str()))
    }
}

impl Display for Text {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The tokens, with words in lower case.
fn normalized(text: &str) -> Option<Vec<String>> {
    let tokens = Tokens::new(text, Dialect::Postgres).ok()?;
    let is_operator = |it: &Token| it.class == Class::Symbol && !it.is_any("( ) [ ] , . ; ::");
    let mut parts: Vec<String> = Vec::new();
    for (at, token) in tokens.list.iter().enumerate() {
        let adjacent = tokens.list[..at].last().filter(|it| it.end() == token.start);
        match parts.last_mut() {
            // Symbols that touch are one operator: `@-` is not `@ -`.
            Some(part) if is_operator(token) && adjacent.is_some_and(is_operator) => *part += token.raw,
            _ if token.class == Class::Word => parts.push(token.raw.to_ascii_lowercase()),
            _ => parts.push(token.raw.to_owned()),
        }
    }
    Some(parts)
}

impl Cursor<'_> {
    /// The range as SQL for PostgreSQL, translated if the script is in another dialect.
    pub fn sql(&self) -> Result<Fragment> {
        if self.is_databricks() {
            databricks::translate(*self).map(Fragment::from_user)
        } else {
            Ok(self.verbatim())
        }
    }

    /// Like [`Self::sql`], but fails if the range is empty.
    pub fn text(&self, expected: &str) -> Result<Text> {
        if self.is_empty() { Err(self.expected(expected)) } else { self.sql().map(Text) }
    }
}

/// Whether an element of `CREATE TABLE` is something other than a column.
pub fn is_constraint(element: &Cursor) -> bool {
    let heads =
        ["CONSTRAINT", "PRIMARY KEY", "FOREIGN KEY", "UNIQUE", "CHECK", "EXCLUDE USING", "EXCLUDE (", "LIKE"];
    heads.iter().any(|head| element.sees(head))
}

/// Splits a user's list at its commas. The items have single spaces and no comments.
///
/// `None` if an item is empty, or if a bracket, quote or semicolon would let the text reach outside the list.
pub fn split_list(text: &str) -> Option<Vec<Fragment>> {
    let tokens = Tokens::new(text, Dialect::Postgres).ok()?;
    let tidy = |item: Cursor| {
        let (first, others) = item.rest().split_first()?;
        let mut text = first.raw.to_owned();
        for (previous, token) in item.rest().iter().zip(others) {
            text.extend([if previous.end() == token.start { "" } else { " " }, token.raw]);
        }
        item.rest().iter().all(|token| !token.is(";")).then(|| Fragment::from_user(text))
    };
    tokens.cursor().items().into_iter().map(tidy).collect()
}
