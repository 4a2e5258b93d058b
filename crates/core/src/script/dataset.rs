//! The declaration of a streaming table, a materialized view or a date dimension.

use super::clauses::{boolean, interval, option_name, take_with_data};
use super::cursor::Cursor;
use super::elements::{self, Elements};
use super::files::{self, Direction};
use super::tokens::Tokens;
use super::{
    Declaration, Dialect, Flow, Kind, Properties, Result, Schedule, Text, Work, databricks, flow, stream,
};
use crate::sql::{Fragment, Ident, list, sql};

const CHANGE_FEED: &str = "delta.enablechangedatafeed";
/// Table properties that are accepted and ignored. In Databricks, too, they are only labels.
const LABELS: [&str; 2] = ["quality", "pipelines.channel"];

pub fn declaration(kind: Kind, rest: &mut Cursor) -> Result<Declaration> {
    let populate = take_with_data(rest);
    let if_not_exists = rest.eat("IF NOT EXISTS");
    let mut it = Declaration { if_not_exists, ..Declaration::new(kind, rest.name()?) };
    let list_start = *rest;
    if matches!(kind, Kind::StreamingTable | Kind::MaterializedView) && rest.sees("(") {
        let Elements { elements, expectations, comments } = elements::parse(rest)?;
        (it.elements, it.expectations, it.properties.column_comments) = (elements, expectations, comments);
    }
    let (mut refresh_mode, mut renames) = (None, None);
    loop {
        let start = *rest;
        if let Some(schedule) = schedule(rest)? {
            start.set_once(&mut it.schedule, "a schedule", schedule)?;
        } else if rest.eat("TIME LIMIT") {
            start.set_once(&mut it.time_limit, "TIME LIMIT", interval(rest)?)?;
        } else if rest.eat("NOTIFY") {
            start.set_once(&mut it.channel, "NOTIFY", rest.string()?)?;
        } else if kind != Kind::Export && rest.eat("RENAME") {
            start.set_once(&mut renames, "RENAME", flow::renames(rest)?)?;
        } else if kind == Kind::MaterializedView && rest.eat("REFRESH") {
            start.set_once(&mut refresh_mode, "REFRESH POLICY", refresh_policy(rest)?)?;
        } else if !property(rest, &mut it.properties)? {
            break;
        }
    }
    let work = match kind {
        Kind::StreamingTable if rest.is_empty() && renames.is_none() => return Ok(it),
        Kind::StreamingTable => flow::inline(rest)?,
        Kind::MaterializedView if rest.eat("AS") => {
            let (query, elements) =
                (stream::plain_query(rest.take_rest())?, std::mem::take(&mut it.elements));
            Work::View {
                unwrapped_query: (!elements.is_empty()).then(|| query.clone()),
                query: with_columns(query, elements, list_start)?,
                refresh_mode: refresh_mode.unwrap_or_else(|| "auto".to_owned()),
            }
        }
        Kind::MaterializedView => return Err(rest.expected("COMMENT, SCHEDULE, REFRESH POLICY or AS")),
        Kind::Export => export(rest)?,
        Kind::DateDimension => {
            let mut day = |word| rest.expect(word).and_then(|()| (rest.eat("DATE"), rest.string()).1);
            Work::Calendar { start_date: day("FROM")?, end_date: day("TO")? }
        }
    };
    it.flow = Some(Flow { name: None, work, renames: renames.unwrap_or_default(), populate });
    Ok(it)
}

fn export(rest: &mut Cursor) -> Result<Work> {
    rest.expect("FROM")?;
    let source = rest.name()?;
    rest.expect("TO write_files")?;
    let (start, files) = (*rest, files::arguments(rest.group()?, Direction::Write)?);
    match &files.format {
        Some(_) => Err(start.unsupported("a format in write_files").hint("An export writes Parquet.")),
        None => Ok(Work::Export { source, files }),
    }
}

/// Consumes a clause that ordinary tables can have too, and says whether there was one.
pub fn property(rest: &mut Cursor, properties: &mut Properties) -> Result<bool> {
    let start = *rest;
    let partition = "Create a partitioned table first, and let a flow write into it.";
    rest.refuse(&[
        ("PARTITIONED BY", partition),
        ("CLUSTER BY", "Create an index."),
        ("CLUSTERED BY", "Create an index."),
        ("LOCATION", "Rows are stored in the database."),
        ("DEFAULT COLLATION", "Give each column its collation."),
        ("WITH ROW FILTER", "Use CREATE POLICY."),
    ])?;
    if rest.eat("COMMENT") {
        start.set_once(&mut properties.comment, "COMMENT", rest.string()?)?;
    } else if rest.eat("TBLPROPERTIES") {
        rest.grouped(|it| table_property(it, properties))?;
    } else if rest.is_databricks() && rest.eat("USING") {
        let format = rest.word()?;
        if format != "delta" {
            return Err(start.unsupported(&format!("USING {}", format.to_uppercase())));
        }
    }
    Ok(rest.at > start.at)
}

fn table_property(rest: &mut Cursor, properties: &mut Properties) -> Result {
    let (start, key) = (*rest, option_name(rest)?);
    rest.eat("=");
    if key.eq_ignore_ascii_case(CHANGE_FEED) {
        start.set_once(&mut properties.has_change_feed, &key, boolean(rest)?)
    } else if LABELS.contains(&&*key.to_lowercase()) {
        rest.string().map(drop)
    } else {
        Err(start.unsupported(&format!("table property \"{key}\"")))
    }
}

fn schedule(rest: &mut Cursor) -> Result<Option<Schedule>> {
    let mut time_zone = None;
    let text = if rest.eat("TRIGGER") {
        rest.expect("ON UPDATE")?;
        // A schedule does nothing until a source changes, so an interval means "at most this often".
        if rest.eat("AT MOST EVERY") { interval(rest)? } else { "continuous".to_owned() }
    } else if rest.eat_any(&["SCHEDULE REFRESH", "SCHEDULE"]).is_none() {
        return Ok(None);
    } else if rest.eat("EVERY") {
        interval(rest)?
    } else if !rest.eat("CRON") {
        return Err(rest.expected("EVERY or CRON"));
    } else if rest.is_databricks() {
        time_zone = Some("UTC".to_owned());
        databricks::cron(rest)?
    } else {
        rest.string()?
    };
    if rest.eat("AT") {
        rest.expect("TIME ZONE")?;
        time_zone = Some(rest.string()?);
    }
    Ok(Some(Schedule { text, time_zone }))
}

fn refresh_policy(rest: &mut Cursor) -> Result<String> {
    rest.expect("POLICY")?;
    rest.refuse(&[("INCREMENTAL STRICT", "INCREMENTAL refuses a query that can't be maintained.")])?;
    let policy = rest.eat_any(&["auto", "incremental", "full"]);
    policy.map(str::to_owned).ok_or_else(|| rest.expected("AUTO, INCREMENTAL or FULL"))
}

/// A view's list names its query's columns in order, and may give them types.
fn with_columns(query: Text, elements: Vec<Text>, list_start: Cursor) -> Result<Text> {
    if elements.is_empty() {
        return Ok(query);
    }
    let (mut outputs, mut names) = (Vec::new(), Vec::new());
    for element in &elements {
        let refusal = || {
            list_start
                .unsupported(&format!("\"{element}\" in a materialized view"))
                .hint("Write an expectation, or CREATE INDEX.")
        };
        let name = Fragment::of(Ident(&element.column().ok_or_else(refusal)?));
        let tokens = Tokens::new(element.as_str(), Dialect::Postgres)?;
        let data_type = Cursor { at: 1, ..tokens.cursor() };
        let options = "NULL DEFAULT PRIMARY UNIQUE CHECK REFERENCES GENERATED CONSTRAINT COLLATE";
        if data_type.rest().iter().any(|token| token.is_any(options)) {
            return Err(refusal());
        }
        outputs.push(match data_type.is_empty() {
            true => name.clone(),
            false => sql!("CAST({name} AS {}) AS {name}", data_type.verbatim()),
        });
        names.push(name);
    }
    Ok(Text(sql!("SELECT {} FROM ({query}) declared ({})", list(outputs), list(names))))
}
