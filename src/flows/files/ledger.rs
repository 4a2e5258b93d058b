//! The ledger, `weir_internal.files`: a record for each file that a flow has seen. `sql/40_files.sql` describes its
//! columns.

use hashbrown::HashSet;
use serde::Deserialize;
use weir_files::load::{self, Ending, Progress, Tail};
use weir_files::storage::Entry;
use weir_files::{Error, ErrorKind};

use super::source::storable;
use crate::catalog::{Flow, objects, stored};
use crate::error::Result;
use crate::pg::{Scratch, Sql, Table, Timestamp, ToValue, Value, session};
use crate::writer::Writer;

/// In the order in which [`Record::write`] gives their values.
const COLUMNS: [&str; 15] = [
    "flow",
    "stamp",
    "size",
    "modified",
    "rows",
    "ingested_at",
    "is_due",
    "is_replacing",
    "has_lost_rows",
    "path",
    "identity",
    "state",
    "error",
    "progress",
    "row_paths",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileState {
    #[default]
    Pending,
    Loaded,
    Partial,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Record {
    pub stamp: i64,
    pub path: String,
    pub size: u64,
    pub modified: i64,
    pub identity: String,
    pub state: FileState,
    pub is_due: bool,
    pub is_replacing: bool,
    pub has_lost_rows: bool,
    pub rows: u64,
    pub error: Option<String>,
    #[serde(deserialize_with = "stored::optional")]
    pub progress: Option<Progress>,
    pub row_paths: Vec<String>,
    pub ingested_at: Timestamp,
}

impl Record {
    /// Updates the record with the file's current path, size, time and identity.
    pub fn listed_as(self, entry: &Entry) -> Self {
        let (path, identity) = (storable(&entry.path), storable(&entry.identity));
        Self { stamp: load::stamp(entry), path, size: entry.size, modified: entry.modified, identity, ..self }
    }

    /// The values of `_file_path` that the file's rows were loaded with, from oldest to newest.
    pub fn paths_of_rows(&self) -> Vec<String> {
        let never_renamed = self.row_paths.is_empty() && (self.rows > 0 || self.has_lost_rows);
        if never_renamed { vec![self.path.clone()] } else { self.row_paths.clone() }
    }

    pub fn rename(&mut self, path: String) {
        if self.path != path {
            (self.row_paths, self.path) = (self.paths_of_rows(), path);
        }
    }

    pub fn after_reading(mut self, ending: Ending, rows: u64) -> Self {
        let next_line = ending.progress.position.line + 1;
        let (state, error) = match ending.tail {
            Tail::None => (FileState::Loaded, ending.warning.as_deref().map(describe)),
            Tail::Fresh => {
                let reason =
                    "its last line may be cut off, and waits for a line end or for the file to stay still";
                (FileState::Partial, Some(reason.to_owned()))
            }
            Tail::Unfinished => {
                let reason = format!("the file stops in the middle of a row, at or after line {next_line}");
                (FileState::Partial, Some(reason))
            }
        };
        let starts_over = ending.is_rewritten || self.is_replacing;
        if self.is_replacing {
            self.row_paths.clear();
        } else if rows > 0 && !self.row_paths.is_empty() {
            self.row_paths.retain(|it| *it != self.path);
            self.row_paths.push(self.path.clone());
        }
        Self {
            state,
            error,
            is_due: ending.tail == Tail::Fresh,
            is_replacing: false,
            has_lost_rows: self.has_lost_rows || (ending.is_rewritten && self.rows > 0),
            rows: rows + if starts_over { 0 } else { self.rows },
            progress: Some(ending.progress),
            ..self
        }
    }

    fn write(&self, flow: &Flow, writer: &mut Writer) -> Result {
        let [stamp, size, modified, rows, ingested_at] =
            [self.stamp, self.size as i64, self.modified, self.rows as i64, self.ingested_at.0]
                .map(Value::int8);
        let state = ["pending", "loaded", "partial", "failed"][self.state as usize];
        let progress = self.progress.as_ref().map(stored::write);
        writer.insert(&[
            Value::int4(flow.id),
            stamp,
            size,
            modified,
            rows,
            ingested_at,
            self.is_due.to_value(),
            self.is_replacing.to_value(),
            self.has_lost_rows.to_value(),
            self.path.to_row().value(0),
            self.identity.to_row().value(0),
            state.to_row().value(0),
            self.error.to_row().value(0),
            progress.to_row().value(0),
            self.row_paths.to_row().value(0),
        ])
    }

    /// Rows that were loaded from the file earlier stay in the table.
    pub fn after_failing(self, error: &Error) -> Self {
        Self {
            state: FileState::Failed,
            error: Some(describe(error)),
            is_due: !matches!(
                error.kind,
                ErrorKind::Content | ErrorKind::Limit | ErrorKind::Argument | ErrorKind::Taken
            ),
            is_replacing: self.is_replacing && error.kind != ErrorKind::Taken,
            ..self
        }
    }
}

fn describe(error: &Error) -> String {
    let line = error.line.map(|line| format!("line {line}: ")).unwrap_or_default();
    let hint = error.hint.as_ref().map(|hint| format!(". {hint}")).unwrap_or_default();
    storable(&format!("{line}{}{hint}", error.message))
}

/// The stamps of the records that are due, or that match no listed file.
#[derive(Default)]
pub struct Unmatched {
    pub kept: Vec<i64>,
    /// Failures of files that have since changed or gone, and that left no rows.
    pub obsolete: Vec<i64>,
}

/// Removes from `listed` the stamps of the files that need no reading.
pub fn remove_loaded(flow: &Flow, listed: &mut HashSet<i64>) -> Unmatched {
    let mut unmatched = Unmatched::default();
    let select = Sql::catalog(
        "SELECT stamp, is_due, state = 'failed' AND rows = 0 AND NOT has_lost_rows FROM weir_internal.files WHERE flow = $1",
    );
    select.bind(flow.id).visit(|row| {
        let [stamp, is_due, is_empty_failure] = row else { unreachable!("three columns are selected") };
        let (stamp, is_due) = (stamp.get(), is_due.get());
        let is_listed = if is_due { listed.contains(&stamp) } else { listed.remove(&stamp) };
        if !is_listed && is_empty_failure.get() {
            unmatched.obsolete.push(stamp);
        } else if !is_listed || is_due {
            unmatched.kept.push(stamp);
        }
    });
    unmatched
}

/// The records with these stamps that share a path, an identity or a size with one of `entries`.
pub fn candidate_records(flow: &Flow, stamps: Vec<i64>, entries: &[Entry]) -> Vec<Record> {
    if stamps.is_empty() || entries.is_empty() {
        return Vec::new();
    }
    let records = Sql::system(
        "SELECT to_json(f)::text FROM weir_internal.files f
         WHERE flow = $1 AND (path = ANY ($3) OR identity = ANY ($4) OR size = ANY ($5)) AND stamp IN (SELECT unnest($2))",
    )
    .bind(flow.id)
    .bind(stamps)
    .bind(entries.iter().map(|it| storable(&it.path)).collect::<Vec<_>>())
    .bind(entries.iter().map(|it| storable(&it.identity)).collect::<Vec<_>>())
    .bind(entries.iter().map(|it| it.size as i64).collect::<Vec<_>>());
    read(records)
}

pub fn all(flow: &Flow) -> Vec<Record> {
    read(Sql::catalog("SELECT to_json(f)::text FROM weir_internal.files f WHERE flow = $1").bind(flow.id))
}

fn read(select: Sql) -> Vec<Record> {
    let mut records = Vec::new();
    select.visit(|row| {
        let [json] = row else { unreachable!("one column is selected") };
        records.push(stored::parse(&json.get::<String>()));
    });
    records
}

/// Puts `records` in place of those with the stamps `former`.
pub fn replace(flow: &Flow, former: Vec<i64>, records: &[Record]) -> Result {
    if !former.is_empty() {
        let delete = "DELETE FROM weir_internal.files WHERE flow = $1 AND stamp = ANY ($2)";
        Sql::system(delete).bind(flow.id).bind(former).run();
    }
    if records.is_empty() {
        return Ok(());
    }
    let _system = session::become_system();
    let table = Table::find(&objects::private_name("files")).expect("installed with the extension");
    let mut writer = Writer::open(table, &COLUMNS)?;
    let mut scratch = Scratch::default();
    records.iter().try_for_each(|record| scratch.run(|| record.write(flow, &mut writer)))?;
    writer.finish().map(drop)
}

/// Marks the files with these paths to be read again from their start, and returns their records.
pub fn request_reload(flow: &Flow, paths: Vec<String>) -> Vec<Record> {
    let select = "SELECT to_json(f)::text FROM weir_internal.files f WHERE flow = $1 AND path = ANY ($2)";
    let records = read(Sql::catalog(select).bind(flow.id).bind(paths));
    let update = Sql::catalog(
        "UPDATE weir_internal.files SET state = 'pending', is_due = true, is_replacing = true, error = NULL
         WHERE flow = $1 AND stamp = ANY ($2)",
    );
    update.bind(flow.id).bind(records.iter().map(|it| it.stamp).collect::<Vec<_>>()).run();
    records
}

pub fn retry_failures(flow: &Flow) {
    let update = "UPDATE weir_internal.files SET is_due = true WHERE flow = $1 AND state <> 'loaded'";
    Sql::catalog(update).bind(flow.id).run();
}

/// Whether rows of another file may have the same `_file_path` as some of this file's rows.
pub fn shares_a_path(flow: &Flow, record: &Record) -> bool {
    Sql::catalog(
        "SELECT EXISTS (
             SELECT FROM weir_internal.files
             WHERE flow IN (SELECT id FROM weir_internal.flows WHERE dataset = $1) AND (flow, stamp) <> ($2, $3)
                 AND (row_paths && $4 OR row_paths = '{}' AND (rows > 0 OR has_lost_rows) AND path = ANY ($4)))",
    )
    .bind(flow.dataset)
    .bind(flow.id)
    .bind(record.stamp)
    .bind(record.paths_of_rows())
    .value()
}

pub fn shared_path_error() -> Error {
    Error::new(ErrorKind::Taken, "the file's rows cannot be replaced, as another file has had the same name")
        .hint("_file_path may mean either. Refresh with full_refresh => true.")
}

pub fn forget(flow: &Flow) {
    Sql::catalog("DELETE FROM weir_internal.files WHERE flow = $1").bind(flow.id).run();
}
