//! `STREAM`, which marks the one table or folder that a flow reads row by row.

use super::clauses::{boolean, option_name};
use super::cursor::Cursor;
use super::files::{self, Direction};
use super::tokens::Tokens;
use super::{Dialect, Files, Name, Result, Text, databricks_options, reads};
use crate::sql::{Fragment, Ident, sql};

pub enum Origin {
    Table(Name),
    Files(Files),
}

pub struct Stream<'a> {
    pub origin: Origin,
    /// The table's name as it is written, or the call that gives the files.
    pub place: Cursor<'a>,
    pub on_update: Option<String>,
    pub reads_feed: bool,
}

fn is_marked(place: &Cursor) -> bool {
    place.sees("cloud_files (")
        || matches!(place.rest(), [first, next, ..] if first.is("STREAM") && (next.is("(") || next.is_name()))
}

/// `STREAM s` or `STREAM(s)`, and its options. A flow that runs once needs no `STREAM`.
pub fn parse<'a>(rest: &mut Cursor<'a>, once: bool) -> Result<Stream<'a>> {
    let is_stream = rest.eat("STREAM");
    if !is_stream && !once && !rest.sees("cloud_files (") {
        return Err(rest.expected("STREAM"));
    }
    let mut stream = if is_stream && rest.sees("(") {
        let mut inside = rest.group()?;
        let stream = origin(&mut inside)?;
        inside.expect_end("\")\"").map(|()| stream)?
    } else {
        origin(rest)?
    };
    if rest.sees("WITH (") {
        rest.skip();
        rest.grouped(|it| option(it, &mut stream))?;
    }
    rest.refuse(&[(
        "WATERMARK",
        "A materialized view keeps aggregates and joins right however late a row is.",
    )])?;
    Ok(stream)
}

fn origin<'a>(rest: &mut Cursor<'a>) -> Result<Stream<'a>> {
    let start = *rest;
    let name = rest.name()?;
    let mut origin = match &*name.name {
        _ if !rest.sees("(") => Origin::Table(name),
        "read_files" => Origin::Files(files::arguments(rest.group()?, Direction::Read)?),
        "cloud_files" => Origin::Files(files::cloud_files(rest.group()?)?),
        other => return Err(start.unsupported(other).hint("A stream is a table, or read_files.")),
    };
    if let (Origin::Files(files), true) = (&mut origin, rest.is_databricks()) {
        databricks_options::translate_schema(&start, files)?;
    }
    Ok(Stream { origin, place: Cursor { end: rest.at, ..start }, on_update: None, reads_feed: false })
}

fn option(rest: &mut Cursor, stream: &mut Stream) -> Result {
    let (start, name) = (*rest, option_name(rest)?);
    rest.eat("=");
    match &*name.to_lowercase() {
        "readchangefeed" => stream.reads_feed = boolean(rest)?,
        "skipchangecommits" => stream.on_update = boolean(rest)?.then(|| "ignore".to_owned()),
        "on_update" => stream.on_update = Some(rest.string()?.to_lowercase()),
        _ => return Err(start.unsupported(&format!("stream option \"{name}\""))),
    }
    Ok(())
}

/// Finds the query's one stream. Also gives the query without `STREAM`, unless it is only `SELECT * FROM` the stream.
pub fn extract(query: Cursor, once: bool) -> Result<(Stream, Option<Text>)> {
    let places = reads::places(query);
    let mut marked = places.iter().copied().filter(is_marked);
    let Some(start) = marked.next().or(places.first().copied()) else {
        return Err(query.expected("a SELECT with FROM STREAM"));
    };
    if let Some(second) = marked.next() {
        return Err(second
            .unsupported("a second STREAM in one query")
            .hint("Give each its own flow, or declare a materialized view."));
    }
    let mut after = start;
    let stream = parse(&mut after, once)?;
    let before = Cursor { end: start.at, ..query };
    if after.is_empty() && before.rest().len() == 3 && before.sees("SELECT * FROM") {
        return Ok((stream, None));
    }
    let name = if matches!(stream.origin, Origin::Files(_)) { "files".into() } else { stream.place.sql()? };
    let gap = |it: Cursor<'_>| Fragment::from_user(if it.gap().is_empty() { " " } else { it.gap() });
    let tail = if after.is_empty() { Fragment::default() } else { sql!("{}{}", gap(after), after.sql()?) };
    Ok((stream, Some(Text(sql!("{}{}{name}{tail}", before.sql()?, gap(start))))))
}

/// A query that must read whole tables, and no stream.
pub fn plain_query(query: Cursor) -> Result<Text> {
    for place in reads::places(query) {
        // To PostgreSQL, `FROM stream s` reads a table called `stream`.
        if place.sees("read_files (") || (is_marked(&place) && query.is_databricks()) {
            let name = place.peek().map_or("", |token| token.raw);
            return Err(place
                .unsupported(&format!("{name} in this query"))
                .hint("Declare a streaming table for it, and read that."));
        }
    }
    query.text("a query")
}

/// The reverse of [`extract`]: replaces the first name in `query` that `is_source` with what `stream` makes of it.
/// A table that is really called `stream` gets quotes.
pub fn mark(
    query: &Text,
    is_source: impl Fn(&Name) -> bool,
    stream: impl Fn(Fragment) -> Fragment,
) -> Fragment {
    let text = query.as_str();
    let Ok(tokens) = Tokens::new(text, Dialect::Postgres) else { return query.0.clone() };
    let (mut marked, mut copied, mut is_done) = (Fragment::default(), 0, false);
    for place in reads::places(tokens.cursor()) {
        let (mut after, first) = (place, &tokens.list[place.at]);
        let (replacement, end) = if !is_done && reads::table(&mut after).is_some_and(|name| is_source(&name))
        {
            let name = Cursor { end: after.at, ..place };
            is_done = true;
            (stream(name.verbatim()), first.start + name.written().len())
        } else if is_marked(&place) {
            (Fragment::of(Ident(&first.raw.to_lowercase())), first.end())
        } else {
            continue;
        };
        marked += sql!("{}{replacement}", Fragment::from_user(&text[copied..first.start]));
        copied = end;
    }
    sql!("{marked}{}", Fragment::from_user(&text[copied..]))
}
