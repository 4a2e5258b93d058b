//! What Databricks spells otherwise than PostgreSQL. The rest of a query is left for the server to take or refuse.

mod functions;
mod time;
mod types;

pub use time::cron;
pub use types::data_type;

use super::cursor::Cursor;
use super::strings::{databricks_string, quote_string};
use super::tokens::{Class, Token, Tokens};
use super::{Dialect, Name, Result, clauses, reads};
use crate::sql::{Ident, list, sql, suffixed};

const SPELLINGS: [(&str, &str); 10] = [
    ("LIVE .", ""),
    ("==", "="),
    ("<=>", " IS NOT DISTINCT FROM "),
    // Whole numbers divide with a fraction there.
    ("/", "* 1.0 /"),
    ("current_timestamp ( )", "current_timestamp"),
    ("current_date ( )", "current_date"),
    ("current_user ( )", "current_user"),
    ("INSERT INTO TABLE", "INSERT INTO"),
    ("NOT RLIKE", "!~"),
    ("RLIKE", "~"),
];
const REFUSED: [(&str, &str); 6] = [
    ("GROUP BY ALL", "List the columns."),
    ("^", "PostgreSQL would read it as a power. Its exclusive or is #, with parentheses around it."),
    ("try_cast", "Use CAST, or a schema hint, which rescues the values that don't fit."),
    ("QUALIFY", "Filter in an outer query."),
    ("LATERAL VIEW", "Write LATERAL with a function such as jsonb_array_elements."),
    ("* EXCEPT", "List the columns."),
];

/// Databricks fills in `${name}` even inside strings, where it would pass for text here.
pub fn refuse_parameters(script: Cursor) -> Result {
    let mut places = (script.at..script.end).map(|at| Cursor { at, ..script });
    match places.find(|it| it.sees("$ {") || it.peek().is_some_and(|token| token.raw.contains("${"))) {
        Some(place) => Err(place.unsupported("a parameter in ${...}").hint("Put its value into the script.")),
        None => Ok(()),
    }
}

pub fn translate(mut rest: Cursor) -> Result<String> {
    let (mut sql, first) = (String::new(), rest.at);
    // Where each call ends that we are in, and that has a type, a pattern or a replacement as its last argument.
    let (mut casts, mut patterns, mut replacements) = (Vec::new(), Vec::new(), Vec::new());
    let mut aliases = Vec::new();
    while let Some(token) = rest.peek() {
        aliases.extend(values_alias(rest));
        if rest.at > first {
            sql += rest.gap();
        }
        let is_field = rest.at > first && rest.previous().is_some_and(|it| it.is("."));
        let call_end = rest.rest().get(1).filter(|next| next.is("(") && !is_field).map(|open| open.last);
        if !is_field || token.is("*") {
            rest.refuse(&REFUSED)?;
        }
        for ends in [&mut casts, &mut patterns, &mut replacements] {
            ends.pop_if(|end| *end < rest.at);
        }
        casts.extend(call_end.filter(|_| token.is("CAST")));
        patterns.extend(call_end.filter(|_| token.is_any("to_timestamp to_date date_format")));
        replacements.extend(call_end.filter(|_| token.is("regexp_replace")));
        // There it replaces every match.
        sql += if replacements.last() == Some(&rest.at) { ", 'g'" } else { "" };
        let (start, mut ahead) = (rest, Cursor { at: rest.at + 1, ..rest });
        let may_cast = token.is("::") || (token.is("AS") && !casts.is_empty());
        let cast = may_cast.then(|| data_type(&mut ahead)).flatten();
        if let Some(name) = cast.filter(|_| token.is("::") || casts.last() == Some(&ahead.at)) {
            sql += &format!("{}{}{name}", token.raw, Cursor { at: rest.at + 1, ..rest }.gap());
            rest = ahead;
        } else if call_end.is_some() && token.is("table_changes") {
            sql += &table_changes(&mut rest)?;
        } else if let Some(name) = typed_constant(&mut rest) {
            sql += &name;
        } else if let Some(amount) = interval(&mut rest) {
            sql += &format!("INTERVAL {}", quote_string(&amount));
        } else if let Some((value, length)) = databricks_string(rest.rest()) {
            rest.at += length;
            let is_last_of = |ends: &[usize]| {
                ends.last() == Some(&rest.at) && start.previous().is_some_and(|it| it.is(","))
            };
            // A word that touches the quote would make it another kind of constant.
            sql += if sql.ends_with(char::is_alphanumeric) { " " } else { "" };
            if value.contains('\0') {
                return Err(start.unsupported("a NUL character in a string"));
            }
            let value = match value {
                _ if is_last_of(&patterns) => time::pattern(&start, &value)?,
                _ if is_last_of(&replacements) => functions::replacement(&value),
                _ => value,
            };
            sql += quote_string(&value).as_str();
        } else if token.class == Class::QuotedName {
            sql += &Ident(&rest.word()?).to_string();
        } else if let Some((_, ours)) = SPELLINGS.iter().find(|(theirs, _)| !is_field && rest.eat(theirs)) {
            sql += ours;
        } else {
            let is_table =
                rest.previous().is_some_and(|it| it.is_any("INTO TABLE VIEW EXISTS REFERENCES WITH AS"));
            let is_call = call_end.is_some() && token.class == Class::Word && !is_table;
            let function = if is_call { functions::name(rest)? } else { None };
            match (function, token.raw.strip_suffix('L').filter(|_| token.class == Class::Number)) {
                (Some(ours), _) => sql += ours,
                (_, Some(number)) => sql += &format!("{number}::bigint"),
                _ => sql += token.raw,
            }
            rest.at += 1;
        }
        sql.extend(aliases.pop_if(|(end, _)| *end == rest.at).map(|(_, alias)| alias));
    }
    Ok(sql)
}

/// Takes the type in front of a constant. PostgreSQL's `TIMESTAMP '...'` would drop the offset.
fn typed_constant(rest: &mut Cursor) -> Option<String> {
    let is_there = matches!(rest.rest(), [name, next, ..]
        if name.is_any("TIMESTAMP TIMESTAMP_LTZ TIMESTAMP_NTZ") && next.class == Class::String);
    is_there.then(|| data_type(rest))?
}

/// Takes `INTERVAL 3 DAYS`. PostgreSQL reads `INTERVAL '3' DAYS` as three seconds in a column called `days`.
fn interval(rest: &mut Cursor) -> Option<String> {
    let mut ahead = Some(*rest).filter(|it| it.sees("INTERVAL"))?;
    let amount = clauses::interval(&mut ahead).ok().filter(|_| !ahead.sees("TO"))?;
    *rest = ahead;
    Some(amount)
}

/// Takes `table_changes('t', start [, end])`, and gives the same rows of the table's view of its changes.
fn table_changes(rest: &mut Cursor) -> Result<String> {
    rest.skip();
    let mut arguments = rest.group()?;
    let (start, table) = (arguments, arguments.string()?);
    let name = Tokens::new(&table, Dialect::Databricks).and_then(|it| it.cursor().name());
    let Name { schema, name } = name.map_err(|_| start.expected("a table's name"))?;
    let mut conditions = Vec::new();
    for operator in [">=", "<="] {
        if conditions.is_empty() || !arguments.is_empty() {
            arguments.expect(",")?;
            conditions.push(match arguments.peek().filter(|it| it.class == Class::Number) {
                Some(version) => (arguments.skip(), format!("_commit_version {operator} {}", version.raw)).1,
                None => format!("_commit_timestamp {operator} {}", quote_string(&arguments.string()?)),
            });
        }
    }
    arguments.expect_end("\")\"")?;
    let alias = if sees_alias(rest) { "" } else { " table_changes" };
    let view = Name { schema, name: suffixed(&name, "_changes") };
    Ok(format!("(SELECT * FROM {view} WHERE {}){alias}", conditions.join(" AND ")))
}

fn sees_alias(rest: &Cursor) -> bool {
    let is_clause =
        |it: &Token| it.is_any(reads::ENDS_OF_FROM) || it.is_any("JOIN INNER LEFT RIGHT FULL CROSS ON USING");
    rest.peek().is_some_and(|it| it.is_name() && !is_clause(it))
}

/// For a `FROM (VALUES ...)` that has no alias: where it ends, and one with Databricks' names for its columns.
fn values_alias(mut rest: Cursor) -> Option<(usize, String)> {
    let mut rows = rest.eat("FROM").then(|| rest.group().ok())??;
    let first = rows.eat("VALUES").then(|| rows.group().ok())??.items();
    let names = list((1..=first.len()).map(|number| sql!("col{number}")));
    (!sees_alias(&rest)).then(|| (rest.at, format!(" inline ({names})")))
}
