//! A date dimension's table: creating it, adding days, and checking them.

use serde::{Deserialize, Serialize};
use weir_core::sql::{Ident, QualifiedName, list, sql};

use super::kind::PROFILE;
use crate::catalog::{Dataset, readiness};
use crate::error::{Error, Result, SqlState};
use crate::flow::define::{self, IfExists};
use crate::flow::{ColumnChanges, findings, locks, text};
use crate::pg::{Column, RowSet, Snapshot, Sql, Table, Value, session};
use crate::writer::Writer;

/// Each column's name, declaration, and value for the timestamp `d`.
const COLUMNS: &[(&str, &str, &str)] = &[
    ("date_key", "integer PRIMARY KEY", "pg_catalog.to_char(d, 'YYYYMMDD')"),
    ("date", "date NOT NULL UNIQUE", "d"),
    ("year", "integer NOT NULL", "extract(year FROM d)"),
    ("quarter", "integer NOT NULL", "extract(quarter FROM d)"),
    ("month", "integer NOT NULL", "extract(month FROM d)"),
    ("month_name", "text NOT NULL", "pg_catalog.to_char(d, 'FMMonth')"),
    ("day", "integer NOT NULL", "extract(day FROM d)"),
    ("day_of_week", "integer NOT NULL", "extract(isodow FROM d)"),
    ("day_name", "text NOT NULL", "pg_catalog.to_char(d, 'FMDay')"),
    ("day_of_year", "integer NOT NULL", "extract(doy FROM d)"),
    ("iso_year", "integer NOT NULL", "extract(isoyear FROM d)"),
    ("iso_week", "integer NOT NULL", "extract(week FROM d)"),
    ("is_weekend", "boolean NOT NULL", "extract(isodow FROM d) >= 6"),
];

/// The positions of the keys in [`COLUMNS`]. Neither can be dropped.
const DATE_KEY: usize = 0;
const DATE: usize = 1;

#[derive(Serialize, Deserialize)]
pub struct Arguments {
    pub start_date: String,
    pub end_date: String,
}

#[derive(Serialize, Deserialize)]
struct Definition {
    arguments: Arguments,
    /// What the table calls each of [`COLUMNS`], unless that has been dropped.
    columns: Vec<Option<String>>,
    /// The settings that its triggers and defaults run under, whichever role's facts extend it.
    settings: session::Settings,
}

/// If it is replaced, a calendar that exists gains the days that it lacks, and loses none.
pub fn create(name: &QualifiedName, arguments: Arguments, if_exists: IfExists) -> Result<Table> {
    let (start, end) = (arguments.start_date.clone(), arguments.end_date.clone());
    if Sql::catalog("SELECT $1::date > $2::date").bind(&start).bind(&end).value() {
        return Err(Error::invalid_argument("start_date must not be after end_date"));
    }
    readiness::prepare_for_definition()?;
    let dataset = match Table::find(name) {
        None => create_new(name, arguments)?,
        Some(table) => redefine(table, arguments, if_exists)?,
    };
    let _fresh = Snapshot::fresh();
    let ends = Sql::new("VALUES ($1::pg_catalog.date), ($2::pg_catalog.date)").bind(start).bind(end);
    extend(&dataset, &ends.collect())?;
    Ok(dataset.table)
}

fn create_new(name: &QualifiedName, arguments: Arguments) -> Result<Dataset> {
    let columns = list(COLUMNS.iter().map(|(name, declaration, _)| sql!("{} {declaration}", Ident(name))));
    Sql::new(sql!("CREATE TABLE {name} ({columns})")).run();
    let table = Table::find(name).expect("just created");
    if table.is_temporary() {
        return Err(Error::unsupported("a date dimension must not be temporary"));
    }
    let columns = COLUMNS.iter().map(|(name, ..)| Some(name.to_string())).collect();
    let definition = Definition { arguments, columns, settings: session::Settings::current() };
    Ok(Dataset::insert(table, PROFILE.dataset_kind, &definition))
}

fn redefine(table: Table, arguments: Arguments, if_exists: IfExists) -> Result<Dataset> {
    let mut dataset = define::lock_to_replace(table, &PROFILE, if_exists, "extend it", locks::for_dataset)?;
    let _fresh = Snapshot::fresh();
    dataset.set_definition(&Definition { arguments, ..dataset.definition() });
    Ok(dataset)
}

pub fn arguments(calendar: &Dataset) -> Arguments {
    calendar.definition::<Definition>().arguments
}

/// Each of [`COLUMNS`] that the table still has, and its name for it.
pub fn filled_columns(calendar: &Dataset) -> Vec<(String, String)> {
    let names = COLUMNS.iter().zip(calendar.definition::<Definition>().columns);
    names.filter_map(|((own, ..), stored)| Some((own.to_string(), stored?))).collect()
}

/// The surrogate key and the date.
pub fn keys(calendar: &Dataset) -> Result<[Column; 2]> {
    let names = calendar.definition::<Definition>().columns;
    let column = |at: usize| calendar.table.column(names[at].as_deref().expect("a key can't be dropped"));
    Ok([column(DATE_KEY)?, column(DATE)?])
}

/// Adds, as the calendar's owner, the `days` and all that would then be missing between the first and the last.
pub fn extend(calendar: &Dataset, days: &RowSet) -> Result {
    let (table, owner) = (calendar.table, session::become_role(calendar.table.owner()));
    calendar.definition::<Definition>().settings.apply(&owner);
    let beyond = "SELECT d FROM days v (d) WHERE d NOT BETWEEN '0001-01-01' AND '9999-12-31' LIMIT 1";
    if let Some(day) = Sql::new(beyond).with("days", days).fetch_first() {
        let message = format!("{table} cannot hold the date {}", text::exact_text(day.value("d")));
        return Err(Error::new(SqlState::ERRCODE_DATETIME_FIELD_OVERFLOW, message)
            .detail("A date dimension runs from the year 1 to the year 9999 at most."));
    }
    let held = held_columns(calendar)?;
    let values = list(held.iter().map(|(column, value)| column.assign(value)));
    let (date, name) = (held[DATE].0.ident(), table.qualified());
    let missing = sql!(
        "SELECT {values}
         FROM (SELECT pg_catalog.min(d), pg_catalog.max(d) FROM (TABLE days UNION ALL SELECT {date} FROM {name}) v (d)) r (first, last),
              pg_catalog.generate_series(r.first::timestamp, r.last::timestamp, interval '1 day') d
         WHERE NOT EXISTS (SELECT FROM {name} c WHERE c.{date} = d.d::date) ORDER BY d.d"
    );
    let missing = Sql::new(missing).unforced(table).with("days", days).collect();
    let mut writer = Writer::open(table, &held.iter().map(|(column, _)| &*column.name).collect::<Vec<_>>())?;
    missing.for_each(|values| writer.insert(values))?;
    writer.finish().map(drop)
}

/// Each of [`COLUMNS`] that the table still has, with the SQL for its value.
fn held_columns(calendar: &Dataset) -> Result<Vec<(Column, &'static str)>> {
    let held = calendar.definition::<Definition>().columns.into_iter().zip(COLUMNS);
    held.filter_map(|(name, (.., value))| Some(calendar.table.column(&name?).map(|column| (column, *value))))
        .collect()
}

/// Compares the table with all the days from its first to its last.
pub fn verify(calendar: &Dataset, visit: impl FnMut(&[Value])) -> Result {
    let (table, held) = (calendar.table, held_columns(calendar)?);
    let owner = session::become_role(table.owner());
    owner.set("search_path", session::SAFE_SEARCH_PATH);
    let date = held[DATE].0.ident();
    let days = sql!(
        "SELECT {} FROM (SELECT min({date}), max({date}) FROM {}) r (first, last),
                        generate_series(r.first::timestamp, r.last::timestamp, interval '1 day') d",
        list(held.iter().map(|(column, value)| column.assign(value))),
        table.qualified(),
    );
    let columns: Vec<_> = held.into_iter().map(|(column, _)| column).collect();
    findings::show_differences(table, &columns, |take| Sql::new(&days).unforced(table).for_each(take), visit)
}

/// Follows DDL on the calendar's table, and refuses to let a key be dropped or retyped.
pub fn follow_columns(calendar: &mut Dataset, changes: &ColumnChanges) -> Result {
    let mut definition: Definition = calendar.definition();
    let mut keys = definition.columns[DATE_KEY..=DATE].iter().flatten();
    if let Some(name) = keys.find(|name| changes.dropped.contains(name) || changes.touches(name)) {
        let message = format!("cannot drop or retype column \"{name}\" of date dimension {}", calendar.table);
        return Err(Error::new(SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, message));
    }
    changes.follow(&mut definition.columns);
    calendar.set_definition(&definition);
    Ok(())
}
