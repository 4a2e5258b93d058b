//! Recovers a user's query and expressions from the deparsed text of a hidden view.
//!
//! The server's output is regular: keywords are in capitals, each operator is in parentheses, and inside a subquery
//! each column has its table's name in front.

use super::Dialect;
use super::cursor::Cursor;
use super::tokens::{Class, Tokens};
use crate::sql::Ident;

#[derive(Default)]
pub struct Select {
    /// Each expression, and the name that `AS` gives it.
    pub outputs: Vec<(String, String)>,
    /// Each outermost query of its `FROM`, and its alias.
    pub subqueries: Vec<(String, String)>,
}

impl Select {
    pub fn parse(text: &str) -> Option<Self> {
        let (tokens, mut select) = (Tokens::new(text, Dialect::Postgres).ok()?, Self::default());
        let mut rest = tokens.cursor();
        rest.until(|it| it.sees("SELECT"));
        while rest.eat_any(&["SELECT", ","]).is_some() {
            let expression = rest.until(|it| it.peek().is_some_and(|it| it.is_any(", AS FROM")));
            let name = if rest.eat("AS") { rest.word().ok()? } else { String::new() };
            select.outputs.push((expression.written().to_owned(), name));
        }
        while !rest.is_empty() {
            if is_subquery(rest) {
                select
                    .subqueries
                    .push((rest.group().ok()?.written().to_owned(), rest.word().unwrap_or_default()));
            } else {
                rest.at += 1;
            }
        }
        Some(select)
    }

    pub fn output(&self, name: &str) -> Option<&str> {
        self.outputs.iter().find(|it| it.1 == name).map(|it| &*it.0)
    }

    pub fn subquery(&self, place: usize) -> Option<Self> {
        Self::parse(&self.subqueries.get(place)?.0)
    }
}

fn is_subquery(mut rest: Cursor) -> bool {
    // A set operation may start with a branch in parentheses, and then no alias follows that.
    let is_operation = |mut it: Cursor| {
        it.group().is_ok() && it.peek().is_some_and(|it| it.is_any("UNION INTERSECT EXCEPT"))
    };
    rest.sees("(")
        && rest.group().is_ok_and(|inside| {
            inside.peek().is_some_and(|it| it.is_any("SELECT WITH VALUES"))
                || (inside.sees("(") && is_operation(inside))
        })
}

/// The condition of `((condition) IS TRUE)`.
pub fn strip_is_true(expression: &str) -> Option<String> {
    let tokens = Tokens::new(expression, Dialect::Postgres).ok()?;
    let mut condition = tokens.cursor().group().ok()?.until(|it| it.sees("IS TRUE"));
    let whole = condition;
    let inside = condition.group().ok().filter(|_| condition.is_empty() && !is_subquery(whole));
    Some(inside.unwrap_or(whole).written().to_owned())
}

/// The list in `ROW(...)` or `STRUCT(...)`, whatever it is cast to.
pub fn row_parts(expression: &str) -> Option<String> {
    let tokens = Tokens::new(expression, Dialect::Postgres).ok()?;
    let mut rest = tokens.cursor();
    rest.eat_any(&["ROW", "STRUCT"])?;
    rest.group().ok().map(|parts| parts.written().to_owned())
}

/// Rewrites an expression over the table `alias` as one over `new_alias`, and applies `renames` to its columns.
/// In the result, columns are qualified only inside subqueries.
pub fn rebind(
    expression: &str,
    alias: &str,
    new_alias: Option<&str>,
    renames: &[(String, String)],
) -> Option<String> {
    let tokens = Tokens::new(expression, Dialect::Postgres).ok()?;
    let (mut rest, mut sql, mut subquery_end) = (tokens.cursor(), String::new(), 0);
    let name_at = |mut it: Cursor| it.peek().filter(|it| it.is_name()).and_then(|_| it.word().ok());
    while let Some(token) = rest.peek() {
        sql += rest.gap();
        if rest.at >= subquery_end && is_subquery(rest) {
            subquery_end = token.last;
        }
        let (is_inner, next) = (rest.at < subquery_end, Cursor { at: rest.at + 1, ..rest });
        let is_keyword = token.class == Class::Word && token.raw.contains(|it: char| it.is_ascii_uppercase());
        let may_be_column = !is_keyword && !rest.previous().is_some_and(|it| it.is_any(". ::"));
        let is_qualified = may_be_column && next.sees(".") && name_at(rest).as_deref() == Some(alias);
        if is_qualified {
            rest.at = (rest.at + 2).min(rest.end - 1);
            let qualifier = new_alias.filter(|_| is_inner || rest.sees("*"));
            sql += &qualifier.map(|it| format!("{}.", Ident(it))).unwrap_or_default();
        }
        let is_column = is_qualified || (may_be_column && !is_inner && !next.sees("(") && !next.sees("."));
        match name_at(rest)
            .and_then(|name| renames.iter().find(|it| is_column && it.0 == name && it.1 != name))
        {
            Some((_, name)) => sql += &Ident(name).to_string(),
            None => sql += rest.peek()?.raw,
        }
        rest.at += 1;
    }
    Some(sql)
}
