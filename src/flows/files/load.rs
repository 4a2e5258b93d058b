//! One refresh of a file flow.
//!
//! Small files are decoded whole before they are written, many at a time. A large one is written as it is decoded, in a
//! subtransaction. Either way, a file that fails leaves no rows.
//!
//! The first attempt is optimistic: it takes a new column's type from the first values, and writes many rows at once.
//! If a later value is of another kind, the attempt is rolled back and repeated after a survey of all files. If a row
//! is refused, it is repeated in a way that finds the row's line.

use std::mem::take;

use weir_core::sql::sql;
use weir_files::ErrorKind;
use weir_files::load::{Delivery, Ending, Rows};

use super::batch::{MappedBatch, Origin};
use super::cells::Converter;
use super::ledger::{self, FileState, Record};
use super::output::BatchWriter;
use super::plan::{LoadPlan, Task};
use super::query::{self, IfColumnMissing};
use super::schema::{FILE_PATH, Schema, incoming_columns};
use super::source::FileSource;
use super::survey::survey;
use super::threads::{Purpose, Threads};
use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result, SqlState, remark};
use crate::flow::appended::Sink;
use crate::flow::{Outcome, Strategy};
use crate::pg::{Sql, Table, Timestamp};
use crate::progress;

/// Small files wait to be written until they have about this many values.
const QUEUED_VALUES: usize = 50_000;

const MAX_WARNINGS: usize = 10;

/// Loads the files that are new, or all files in a rebuild. The caller has entered the flow.
pub fn refresh(dataset: &Dataset, flow: &mut Flow, source: &FileSource, sink: &mut Sink) -> Result<Outcome> {
    let (mut plan, entries) = LoadPlan::new(flow, source)?;
    if sink.is_rebuild() {
        let gone;
        (plan, gone) = LoadPlan::for_rebuild(entries, ledger::all(flow));
        if let Some(record) = gone.iter().find(|record| record.rows > 0 || record.has_lost_rows) {
            sink.note_loss(&format!("File \"{}\" is gone.", record.path));
        }
        ledger::forget(flow);
    } else {
        plan.limit(source);
    }

    let mut totals = Totals::default();
    if !plan.tasks.is_empty() {
        (*flow, totals) = Load::run(Schema::of(dataset, flow, source), &plan.tasks, sink)?;
    }
    if plan.has_moves || totals.has_changed_ledger {
        // This also makes a refresh fail if its snapshot is older than this change to the ledger.
        flow.save_progress();
    }
    let mut outcome = Outcome { is_polled: true, has_backlog: plan.has_backlog, ..Outcome::default() };
    (outcome.rows_read, outcome.written.deleted) = (totals.rows, totals.deleted);
    if totals.rows + totals.deleted > 0 {
        outcome.strategy = if flow.is_loaded { Strategy::Incremental } else { Strategy::Full };
    }
    Ok(outcome)
}

#[derive(Clone, Copy, Default)]
struct Totals {
    rows: u64,
    deleted: u64,
    has_changed_ledger: bool,
}

/// Whether the types of new columns come from a survey of all the files.
#[derive(Clone, Copy, PartialEq)]
enum Survey {
    NotNeeded,
    Needed,
    Done,
}

/// One attempt to load the files.
struct Load<'a> {
    schema: Schema<'a>,
    started_at: Timestamp,
    is_rebuild: bool,
    survey: Survey,
    /// Whether an error is traced to its line, which is slower.
    finds_lines: bool,
    queue: Vec<(Origin<'a>, Rows)>,
    /// The records to write to the ledger, and the stamps of those that they replace.
    records: Vec<Record>,
    former: Vec<i64>,
    totals: Totals,
}

/// The result of reading one file.
struct FileRead {
    ending: Ending,
    rows: u64,
    /// How many rows of an earlier load turned out to be cut off.
    retracted: u64,
}

impl<'a> Load<'a> {
    /// Returns the flow with its new state.
    fn run(mut schema: Schema<'a>, tasks: &'a [Task], sink: &mut Sink) -> Result<(Flow, Totals)> {
        // A query or an expectation that is not bound yet may need a column that the first rows lack.
        let is_unbound = incoming_columns(schema.dataset, &schema.flow).is_none();
        let mut status = if is_unbound { Survey::Needed } else { Survey::NotNeeded };
        let mut finds_lines = false;
        loop {
            if status == Survey::Needed {
                survey(&mut schema, tasks.iter().map(Task::job).collect(), None)?;
                status = Survey::Done;
            }
            let mut load = Self {
                schema: schema.clone(),
                started_at: Timestamp::now(),
                is_rebuild: sink.is_rebuild(),
                survey: status,
                finds_lines,
                queue: Vec::new(),
                records: Vec::new(),
                former: Vec::new(),
                totals: Totals::default(),
            };
            match sink.attempt(|sink| load.load_files(tasks, sink)) {
                Ok(()) => {
                    if load.totals.rows > 0 {
                        load.schema.confirm_guesses();
                    }
                    return Ok((load.schema.into_flow(), load.totals));
                }
                Err(_) if load.survey == Survey::Needed => status = Survey::Needed,
                Err(_) if !finds_lines => finds_lines = true,
                Err(error) => return Err(error),
            }
        }
    }

    fn load_files(&mut self, tasks: &'a [Task], sink: &mut Sink) -> Result {
        let threads = Threads::start(&self.schema, tasks.iter().map(Task::job).collect(), Purpose::Load)?;
        let (mut warnings, mut queued_values) = (Vec::new(), 0);
        for (done, task) in tasks.iter().enumerate() {
            progress::files(done, tasks.len());
            let mut first = threads.next();
            let may_queue = !self.finds_lines && first.retracted.is_empty() && !task.is_replacing();
            let read = match first.ending.take_if(|ending| may_queue || ending.is_err()) {
                Some(ending) => {
                    queued_values +=
                        first.rows.iter().map(|it| (it.len() + 16) * (it.fields.len() + 1)).sum::<usize>();
                    ending.map(|ending| FileRead {
                        ending,
                        rows: self.enqueue(task, first.rows),
                        retracted: 0,
                    })
                }
                None => {
                    self.flush_with_ledger(sink, &threads)?;
                    self.stream(sink, &threads, task, first)?
                }
            };
            self.totals.rows += read.as_ref().map_or(0, |read| read.rows);
            if let Some(record) = self.record(sink, task, read) {
                self.former.extend(task.record.as_ref().map(|it| it.stamp));
                let is_worth_reporting = record.state != FileState::Partial || record.is_due;
                if is_worth_reporting && record.error.is_some() && warnings.len() < MAX_WARNINGS {
                    warnings.push(record.clone());
                }
                self.records.push(record);
                self.totals.has_changed_ledger = true;
            }
            if queued_values >= QUEUED_VALUES || done + 1 == tasks.len() {
                self.flush_with_ledger(sink, &threads)?;
                queued_values = 0;
            }
        }
        warnings.iter().for_each(report_problem);
        Ok(())
    }

    /// Writes the rows and the records of the files that have been read.
    fn flush_with_ledger(&mut self, sink: &mut Sink, threads: &Threads) -> Result {
        self.flush(sink, threads)?;
        ledger::replace(&self.schema.flow, take(&mut self.former), &take(&mut self.records))
    }

    /// The file's new record, or `None` if the ledger needs no change.
    fn record(&self, sink: &mut Sink, task: &'a Task, read: weir_files::Result<FileRead>) -> Option<Record> {
        let mut record = task.record.clone().unwrap_or_default().listed_as(&task.entry);
        if sink.is_rebuild() {
            let is_changed = read.as_ref().map_or(true, |read| read.ending.is_rewritten);
            if record.has_lost_rows || (is_changed && record.rows > 0) {
                let path = &record.path;
                sink.note_loss(&format!("File \"{path}\" no longer has the rows that were loaded from it."));
            }
            record = Record::default().listed_as(&task.entry);
        }
        let record = match read {
            Ok(FileRead { ending, rows, retracted }) => {
                if rows > 0 {
                    record.ingested_at = self.origin(task).ingested_at;
                }
                record.rows -= retracted;
                record.after_reading(ending, rows)
            }
            // The next listing will show what has become of it.
            Err(error) if error.kind == ErrorKind::Changed => return None,
            Err(error) => record.after_failing(&error),
        };
        (self.is_rebuild || task.record.as_ref() != Some(&record)).then_some(record)
    }

    /// A rebuild keeps a file's time of loading, so that its rows come out as they were.
    fn origin(&self, task: &'a Task) -> Origin<'a> {
        let former =
            task.record.as_ref().filter(|it| self.is_rebuild && it.rows > 0).map(|it| it.ingested_at);
        Origin { entry: &task.entry, ingested_at: former.unwrap_or(self.started_at) }
    }

    fn enqueue(&mut self, task: &'a Task, batches: Vec<Rows>) -> u64 {
        let origin = self.origin(task);
        let count = batches.iter().map(|rows| (rows.len() - rows.skipped) as u64).sum();
        progress::read(count);
        self.queue.extend(batches.into_iter().map(|rows| (origin, rows)));
        count
    }

    /// Writes one file as it is delivered, and undoes that if it turns out to be unreadable.
    fn stream(
        &mut self,
        sink: &mut Sink,
        threads: &Threads,
        task: &'a Task,
        first: Delivery,
    ) -> Result<weir_files::Result<FileRead>> {
        let table = self.schema.dataset.table;
        let replaced = task.record.as_ref().filter(|it| it.is_replacing && table.column(FILE_PATH).is_ok());
        if replaced.is_some_and(|record| ledger::shares_a_path(&self.schema.flow, record)) {
            threads.skip_file(first.ending);
            return Ok(Err(ledger::shared_path_error()));
        }
        let before = (self.schema.clone(), self.totals);
        let mut ending = None;
        let (mut rows, mut retracted) = (0, 0);
        let written = sink.attempt(|sink| {
            self.totals.deleted += replaced.map_or(0, |record| delete_rows_of(record, table));
            let mut delivery = first;
            loop {
                ending = delivery.ending;
                if let Some(Err(error)) = &ending {
                    return Err(error.clone().into());
                }
                for rows in delivery.retracted {
                    retracted += (rows.len() - rows.skipped) as u64;
                    self.retract(sink, task, rows)?;
                }
                rows += self.enqueue(task, delivery.rows);
                self.flush(sink, threads)?;
                if ending.is_some() {
                    return Ok(());
                }
                delivery = threads.next();
            }
        });
        let failure = match (written, ending) {
            (Ok(()), Some(Ok(ending))) => return Ok(Ok(FileRead { ending, rows, retracted })),
            (_, Some(Err(error))) => error,
            // A row that is too large for any table fails only its file.
            (Err(error), ending)
                if self.finds_lines && error.state == SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED =>
            {
                threads.skip_file(ending);
                let failure = weir_files::Error::new(ErrorKind::Limit, error.message);
                weir_files::Error { hint: error.detail, ..failure }
            }
            (written, _) => return Err(written.expect_err("only an error leaves a file unended")),
        };
        (self.schema, self.totals) = before;
        threads.expect_types(&self.schema);
        Ok(Err(failure))
    }

    /// Changes the columns as the queued rows need, and then writes those rows.
    fn flush(&mut self, sink: &mut Sink, threads: &Threads) -> Result {
        if self.queue.is_empty() {
            return Ok(());
        }
        let known_fields = self.schema.field_count();
        let mut mapped = Vec::new();
        for (origin, rows) in take(&mut self.queue) {
            let mut rows = MappedBatch::new(&mut self.schema, origin, rows);
            if rows.plan_types(&mut self.schema)? && self.survey != Survey::Done {
                self.survey = Survey::Needed;
                return Err(Error::wrong_state("a column's type was guessed wrongly"));
            }
            mapped.push(rows);
        }
        self.schema.plan_own_columns()?;
        let mut has_changed = self.schema.apply()?;
        if self.schema.state.is_deferred && mapped.iter().any(MappedBatch::has_rows) {
            query::bind_first(&mut self.schema, IfColumnMissing::Fail)?;
            has_changed = true;
        }
        if has_changed || self.schema.field_count() > known_fields {
            threads.expect_types(&self.schema);
        }
        let mut converters = self.converters();
        let batches = mapped.into_iter().map(|it| it.convert(&self.schema, &mut converters));
        let batches: Vec<_> = batches.filter(|batch| !batch.rows.is_empty()).collect();
        if batches.is_empty() {
            return Ok(());
        }
        let output = BatchWriter::new(&self.schema);
        let mut spans = batches.iter().map(|batch| (batch, batch.rows.clone()));
        match self.finds_lines {
            true => spans.try_for_each(|span| output.write_finding_line(sink, span))?,
            false => output.write(sink, &spans.collect::<Vec<_>>())?,
        }
        threads.recycle(batches);
        Ok(())
    }

    fn converters(&self) -> Vec<Converter> {
        self.schema.slots.iter().map(|slot| Converter::new(slot.stored())).collect()
    }

    /// Deletes rows of an earlier load that turned out to be cut off.
    fn retract(&mut self, sink: &Sink, task: &'a Task, rows: Rows) -> Result {
        // The rows' metadata must describe the file as it was when they were loaded.
        let (record, mut entry) = (task.record.as_ref().expect("its rows were loaded"), task.entry.clone());
        entry.path = record.paths_of_rows().pop().unwrap_or(entry.path);
        (entry.size, entry.modified) = (record.progress.map_or(record.size, |it| it.size), record.modified);
        let origin = Origin { entry: &entry, ingested_at: record.ingested_at };
        let mapped = MappedBatch::new(&mut self.schema, origin, rows);
        self.schema.apply()?;
        let batch = mapped.convert(&self.schema, &mut self.converters());
        self.totals.deleted += BatchWriter::new(&self.schema).retract(sink, &batch)?;
        Ok(())
    }
}

fn delete_rows_of(record: &Record, table: Table) -> u64 {
    let delete = sql!("DELETE FROM {} WHERE {FILE_PATH} OPERATOR(pg_catalog.=) ANY ($1)", table.qualified());
    Sql::new(delete).unforced(table).bind(record.paths_of_rows()).run()
}

fn report_problem(Record { path, state, error, .. }: &Record) {
    let cause = error.as_deref().unwrap_or_default();
    match state {
        FileState::Failed => remark(format!("could not load file \"{path}\": {cause}"))
            .hint("It is tried again when it changes, or when the flow is replaced. weir.files shows each file's state.")
            .warn(),
        FileState::Partial => remark(format!("file \"{path}\" is not loaded to its end: {cause}")).notice(),
        _ => remark(format!("file \"{path}\" may have been misread: {cause}")).warn(),
    }
}
