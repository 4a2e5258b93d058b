//! The declaration of a flow, by itself or inside its table's.

use super::clauses::{interval, take_with_data};
use super::cursor::Cursor;
use super::stream::{self, Origin, Stream};
use super::tokens::Class;
use super::{Cdc, Columns, Command, Facts, Flow, Lookup, Name, Result, Text, Work};

/// The starts of clauses. None can occur inside an expression, so each ends one.
const CDC_CLAUSES: [&str; 9] = [
    "IGNORE NULL",
    "APPLY AS",
    "SEQUENCE BY",
    "SYSTEM SEQUENCE",
    "STORED AS",
    "TRACK HISTORY",
    "SURROGATE KEY",
    "VALID FROM",
    "WHERE",
];

/// What follows `CREATE FLOW`.
pub fn create(rest: &mut Cursor) -> Result<Command> {
    let (populate, name) = (take_with_data(rest), Some(rest.word()?));
    rest.refuse(&[("COMMENT", "A flow has no comment of its own. Write one with --, or on its table.")])?;
    let renames = if rest.eat("RENAME") { renames(rest)? } else { Vec::new() };
    rest.expect("AS")?;
    let verb = rest.eat_any(&["INSERT", "AUTO CDC", "APPLY CHANGES", "FACTS"]);
    let verb = verb.ok_or_else(|| rest.expected("INSERT INTO, AUTO CDC INTO or FACTS INTO"))?;
    let (target, once) = match verb {
        "FACTS" => (rest.expect("INTO").and_then(|()| rest.name())?, false),
        _ => into(rest)?,
    };
    let work = match verb {
        "INSERT" => insert(rest, once)?,
        "FACTS" => facts(rest)?,
        _ => cdc(rest, once)?,
    };
    Ok(Command::CreateFlow { target, flow: Box::new(Flow { name, work, renames, populate }) })
}

/// What follows `APPLY`.
pub fn apply_changes(rest: &mut Cursor) -> Result<Command> {
    let populate = take_with_data(rest);
    rest.expect("CHANGES")?;
    let (target, once) = into(rest)?;
    let flow = Flow { name: None, work: cdc(rest, once)?, renames: Vec::new(), populate };
    Ok(Command::CreateFlow { target, flow: Box::new(flow) })
}

/// What follows a streaming table's clauses.
pub fn inline(rest: &mut Cursor) -> Result<Work> {
    if rest.eat("AS") {
        let once = false;
        return append(rest.take_rest(), once);
    } else if !rest.eat("FLOW") {
        return Err(rest.expected("COMMENT, SCHEDULE, AS, FLOW or \";\""));
    }
    rest.refuse(&[("REPLACE", "Declare a materialized view, or a flow FROM SNAPSHOT.")])?;
    if rest.eat("FACTS") {
        return facts(rest);
    }
    let verb =
        rest.eat_any(&["INSERT", "AUTO CDC"]).ok_or_else(|| rest.expected("AUTO CDC, INSERT or FACTS"))?;
    let once = rest.eat("ONCE");
    if verb == "INSERT" { insert(rest, once) } else { cdc(rest, once) }
}

pub fn renames(rest: &mut Cursor) -> Result<Vec<(String, String)>> {
    rest.grouped(|it| pair(it, "TO"))
}

fn pair(rest: &mut Cursor, between: &str) -> Result<(String, String)> {
    let first = rest.identifier()?;
    rest.expect(between)?;
    Ok((first, rest.identifier()?))
}

/// `[ONCE] INTO [ONCE] target`. Gives the target, and whether the flow runs once.
fn into(rest: &mut Cursor) -> Result<(Name, bool)> {
    let is_said_before = rest.eat("ONCE");
    rest.expect("INTO")?;
    let once = is_said_before || rest.eat("ONCE");
    Ok((rest.name()?, once))
}

fn insert(rest: &mut Cursor, once: bool) -> Result<Work> {
    rest.refuse(&[("REPLACE", "Declare a materialized view, or a flow FROM SNAPSHOT.")])?;
    rest.expect("BY NAME")?;
    append(rest.take_rest(), once)
}

fn append(query: Cursor, once: bool) -> Result<Work> {
    let (Stream { origin, place, on_update, reads_feed }, query) = stream::extract(query, once)?;
    match origin {
        _ if reads_feed => Err(place
            .unsupported("readChangeFeed outside AUTO CDC")
            .hint("Read the table's view of its changes in a materialized view.")),
        Origin::Files(_) if once => {
            Err(place.unsupported("ONCE with read_files").hint("Each file is loaded once anyway."))
        }
        Origin::Files(_) if on_update.is_some() => Err(place.unsupported("on_update with read_files")),
        Origin::Files(files) => Ok(Work::Files { files, query }),
        Origin::Table(source) => Ok(Work::Append {
            source,
            query,
            on_update: on_update.unwrap_or_else(|| "error".to_owned()),
            once,
        }),
    }
}

fn cdc(rest: &mut Cursor, once: bool) -> Result<Work> {
    rest.expect("FROM")?;
    let (start, mut it) = (*rest, Cdc { once, ..Cdc::default() });
    if rest.eat("SNAPSHOT") {
        it.query = Some(stream::plain_query(rest.group()?)?);
        rest.refuse(&[("WITH VERSION", "Give the snapshot's version with SEQUENCE BY.")])?;
    } else {
        let (stream, query) = if rest.sees("(") {
            stream::extract(rest.group()?, once)?
        } else {
            (stream::parse(rest, once)?, None)
        };
        let (Origin::Table(source), None) = (stream.origin, stream.on_update) else {
            return Err(start
                .unsupported("AUTO CDC from files, or with skipChangeCommits or on_update,")
                .hint("Append the rows to a streaming table, and read that."));
        };
        (it.source, it.query) = (Some(source), query);
    }
    cdc_clauses(rest, &mut it)?;
    let needs_stream = [
        ("ONCE", once),
        ("IGNORE NULL UPDATES", it.ignore_null_updates),
        ("APPLY AS DELETE", it.apply_as_delete.is_some()),
        ("APPLY AS TRUNCATE", it.apply_as_truncate.is_some()),
        ("COLUMNS", it.columns.is_some()),
    ];
    match needs_stream.iter().find(|(_, is_given)| *is_given && it.source.is_none()) {
        Some((clause, _)) => Err(start
            .unsupported(&format!("{clause} with SNAPSHOT"))
            .hint("The snapshot's query chooses its rows and columns, and a key that it lacks is deleted.")),
        None => Ok(Work::Cdc(Box::new(it))),
    }
}

/// The clauses may come in any order.
fn cdc_clauses(rest: &mut Cursor, it: &mut Cdc) -> Result {
    let (mut keys, mut scd_type, mut tracked, mut kept) = (None, None, None, None);
    while !rest.is_empty() {
        let start = *rest;
        rest.refuse(&[
            ("IGNORE NULL UPDATES ON", "IGNORE NULL UPDATES holds for every column."),
            ("SYSTEM SEQUENCE BY", "A history has one time line."),
            ("STORED AS BITEMPORAL", "A history has one time line."),
            ("COLUMNS TO UPDATE", "With IGNORE NULL UPDATES, a NULL keeps the previous value."),
            ("WHERE", "Write FROM (SELECT * FROM STREAM source WHERE ...)."),
        ])?;
        if rest.eat("KEYS") {
            start.set_once(&mut keys, "KEYS", rest.grouped(Cursor::identifier)?)?;
        } else if rest.eat("IGNORE") {
            rest.expect("NULL UPDATES")?;
            it.ignore_null_updates = true;
        } else if rest.eat("APPLY") {
            rest.expect("AS")?;
            let kind =
                rest.eat_any(&["DELETE", "TRUNCATE"]).ok_or_else(|| rest.expected("DELETE or TRUNCATE"))?;
            let slot = if kind == "DELETE" { &mut it.apply_as_delete } else { &mut it.apply_as_truncate };
            start.set_once(slot, &format!("APPLY AS {kind}"), expression(rest, "WHEN", "a condition")?)?;
        } else if rest.eat("SEQUENCE") {
            start.set_once(&mut it.sequence_by, "SEQUENCE BY", expression(rest, "BY", "an expression")?)?;
        } else if rest.eat("COLUMNS") {
            start.set_once(&mut kept, "COLUMNS", columns(rest)?)?;
        } else if rest.eat("STORED") {
            rest.expect("AS SCD TYPE")?;
            let number = [1, 2].into_iter().find(|number| rest.eat(&number.to_string()));
            start.set_once(&mut scd_type, "STORED AS", number.ok_or_else(|| rest.expected("1 or 2"))?)?;
        } else if rest.eat("TRACK") {
            rest.expect("HISTORY ON")?;
            start.set_once(&mut tracked, "TRACK HISTORY", columns(rest)?)?;
        } else if rest.eat("SURROGATE") {
            rest.expect("KEY")?;
            start.set_once(&mut it.surrogate_key, "SURROGATE KEY", rest.identifier()?)?;
        } else if rest.eat("VALID") {
            rest.expect("FROM")?;
            start.set_once(&mut it.validity, "VALID", pair(rest, "TO")?.into())?;
        } else if keys.is_none() {
            break;
        } else {
            return Err(rest.expected("APPLY AS, SEQUENCE BY, COLUMNS, STORED AS, TRACK HISTORY ON or \";\""));
        }
    }
    it.keys = keys.ok_or_else(|| rest.expected("KEYS"))?;
    (it.scd_type, it.columns, it.track_history) = (scd_type.unwrap_or(1), kept.flatten(), tracked.flatten());
    Ok(())
}

/// The expression after `keyword`, up to the next clause. Where an operand must follow, `columns` and `keys` are
/// the names of columns and start no clause.
fn expression(rest: &mut Cursor, keyword: &str, expected: &str) -> Result<Text> {
    rest.expect(keyword)?;
    let operators = "BY WHEN THEN ELSE CASE AND OR NOT LIKE ILIKE BETWEEN FROM";
    let ends = |here: &Cursor| {
        let is_operand_due = here
            .previous()
            .is_some_and(|it| it.is_any(operators) || (it.class == Class::Symbol && !it.is_any(") ]")));
        CDC_CLAUSES.iter().any(|clause| here.sees(clause))
            || (!is_operand_due && (here.sees("COLUMNS") || here.sees("KEYS")))
    };
    rest.until(ends).text(expected)
}

/// `None` for `*`.
fn columns(rest: &mut Cursor) -> Result<Option<Columns>> {
    if rest.eat("* EXCEPT") {
        Ok(Some(Columns::Except(rest.grouped(Cursor::identifier)?)))
    } else if rest.eat("*") {
        Ok(None)
    } else if rest.eat("( )") {
        Ok(Some(Columns::Only(Vec::new())))
    } else {
        let names =
            if rest.sees("(") { rest.grouped(Cursor::identifier) } else { rest.list(Cursor::identifier) };
        Ok(Some(Columns::Only(names?)))
    }
}

fn facts(rest: &mut Cursor) -> Result<Work> {
    rest.expect("FROM")?;
    let query = stream::plain_query(rest.group()?)?;
    rest.expect("KEYS")?;
    let (keys, mut lookups) = (rest.grouped(Cursor::identifier)?, Vec::new());
    while rest.eat("LOOKUP") {
        let dimension = rest.name()?;
        rest.expect("ON")?;
        let (start, mut on) = (*rest, std::collections::BTreeMap::new());
        for (key, column) in rest.grouped(|it| pair(it, "="))? {
            start.set_once(&mut on.insert(key.clone(), column).map(drop), &key, ())?;
        }
        let at = rest.eat("AT").then(|| rest.identifier()).transpose()?;
        rest.expect("AS")?;
        lookups.push(Lookup { dimension, on, at, name: rest.identifier()? });
    }
    let watermark = rest.eat("WATERMARK").then(|| rest.identifier()).transpose()?;
    let lookback = rest.eat("LOOKBACK").then(|| interval(rest)).transpose()?;
    rest.expect_end("LOOKUP, WATERMARK or \";\"")?;
    Ok(Work::Facts(Facts { query, keys, lookups, watermark, lookback }))
}
