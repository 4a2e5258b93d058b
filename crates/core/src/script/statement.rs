//! Splits a script into statements, and picks the parser for each.

use super::cursor::Cursor;
use super::tokens::Tokens;
use super::{
    Command, Dialect, Error, ErrorKind, Kind, Result, Statement, databricks, dataset, flow, ordinary,
};

const MAX_BYTES: usize = 2 << 20;

const TEMPORARY: &str =
    "Flows can't read what is temporary. Declare a materialized view or a streaming table.";

pub fn parse(script: &str, dialect: Dialect) -> Result<Vec<Statement>> {
    let script = script.strip_prefix('\u{feff}').unwrap_or(script);
    let statements = if script.len() > MAX_BYTES {
        let message = format!("a script can have at most {} MB", MAX_BYTES >> 20);
        Err(Error::at(MAX_BYTES, ErrorKind::Limit, message)
            .hint("Split it, and apply the parts in one transaction."))
    } else {
        Tokens::new(script, dialect).and_then(|tokens| all(tokens.cursor()))
    };
    statements.map_err(|error| error.located(script))
}

fn all(mut script: Cursor) -> Result<Vec<Statement>> {
    if script.is_databricks() {
        databricks::refuse_parameters(script)?;
    }
    let mut statements = Vec::new();
    while let Some(first) = script.peek() {
        if !script.eat(";") {
            statements.push(Statement { line: first.line, command: command(take_statement(&mut script))? });
        }
    }
    Ok(statements)
}

/// A semicolon ends a statement, unless it is inside a routine's `BEGIN ATOMIC ... END`.
fn take_statement<'a>(script: &mut Cursor<'a>) -> Cursor<'a> {
    let mut head = *script;
    let is_routine = head
        .eat_any(&["CREATE OR REPLACE", "CREATE"])
        .and(head.eat_any(&["FUNCTION", "PROCEDURE"]))
        .is_some();
    let mut depth = 0;
    script.until(|here| {
        if is_routine && !here.previous().is_some_and(|it| it.is_any(". AS")) {
            if here.sees("BEGIN ATOMIC") || (depth > 0 && here.sees("CASE")) {
                depth += 1;
            } else if depth > 0 && here.sees("END") {
                depth -= 1;
            }
        }
        depth == 0 && here.sees(";")
    })
}

fn command(statement: Cursor) -> Result<Command> {
    let mut rest = statement;
    let Some(verb) = rest.eat_any(&["CREATE", "APPLY", "REFRESH", "DROP"]) else {
        return ordinary::parse(statement).map(Command::Run);
    };
    let command = match verb {
        "CREATE" => create(&mut rest)?,
        "APPLY" => Some(flow::apply_changes(&mut rest)?),
        "REFRESH" => Some(refresh(&mut rest)?),
        _ => drop(&mut rest)?,
    };
    match command {
        Some(command) => rest.expect_end("\";\"").map(|()| command),
        None => ordinary::parse(statement).map(Command::Run),
    }
}

fn create(rest: &mut Cursor) -> Result<Option<Command>> {
    let must_declare = rest.eat_any(&["OR REPLACE", "OR REFRESH"]) == Some("OR REFRESH");
    rest.refuse(&[
        ("PRIVATE", "Leave it out. Only its owner can read a table, until that is granted."),
        ("TEMPORARY STREAMING", TEMPORARY),
        ("TEMPORARY LIVE", TEMPORARY),
        ("TEMPORARY MATERIALIZED", TEMPORARY),
        ("STREAMING LIVE VIEW", TEMPORARY),
        ("STREAMING VIEW", TEMPORARY),
        ("LIVE VIEW", TEMPORARY),
    ])?;
    if rest.is_databricks() {
        rest.refuse(&[("TEMPORARY VIEW", TEMPORARY), ("TEMP VIEW", TEMPORARY)])?;
    }
    if rest.eat("FLOW") {
        return flow::create(rest).map(Some);
    }
    match kind(rest)? {
        Some(kind) => Ok(Some(Command::Declare(Box::new(dataset::declaration(kind, rest)?)))),
        None if must_declare => {
            Err(rest.expected("STREAMING TABLE, MATERIALIZED VIEW, DATE DIMENSION or EXPORT"))
        }
        None => Ok(None),
    }
}

/// The first word decides, because PostgreSQL has none of them in this position except `MATERIALIZED`.
fn kind(rest: &mut Cursor) -> Result<Option<Kind>> {
    if rest.eat("EXPORT") {
        return Ok(Some(Kind::Export));
    }
    let (kind, last_word) =
        match rest.eat_any(&["STREAMING LIVE", "STREAMING", "MATERIALIZED", "LIVE", "DATE"]) {
            None => return Ok(None),
            Some("MATERIALIZED") => (Kind::MaterializedView, "VIEW"),
            Some("LIVE") => (Kind::MaterializedView, "TABLE"),
            Some("DATE") => (Kind::DateDimension, "DIMENSION"),
            Some(_) => (Kind::StreamingTable, "TABLE"),
        };
    rest.expect(last_word).map(|()| Some(kind))
}

fn refresh(rest: &mut Cursor) -> Result<Command> {
    let kind = if rest.eat("TABLE") { Some(Kind::StreamingTable) } else { kind(rest)? };
    let kind = kind.ok_or_else(|| rest.expected("STREAMING TABLE or MATERIALIZED VIEW"))?;
    // No refresh blocks readers.
    rest.eat("CONCURRENTLY");
    let (name, is_full) = (rest.name()?, rest.eat("FULL"));
    rest.eat("SYNC");
    rest.refuse(&[("ASYNC", "Give the dataset a schedule.")])?;
    Ok(Command::Refresh { kind, name, is_full })
}

fn drop(rest: &mut Cursor) -> Result<Option<Command>> {
    if rest.eat("FLOW") {
        let (if_exists, name) = (rest.eat("IF EXISTS"), rest.word()?);
        rest.expect("ON")?;
        return Ok(Some(Command::DropFlow { name, target: rest.name()?, if_exists }));
    }
    let Some(kind) = kind(rest)? else { return Ok(None) };
    let (if_exists, name) = (rest.eat("IF EXISTS"), rest.name()?);
    rest.refuse(&[("CASCADE", "Use DROP TABLE with CASCADE.")])?;
    Ok(Some(Command::Drop { kind, name, if_exists }))
}
