//! Loading one refresh's files.
//!
//! Small files are decoded whole before they are written, many at a time. A large one is written as it comes, in a
//! subtransaction, so that a file which fails leaves no rows.
//!
//! The first try is hopeful: it takes a new column's type from the first values, and keeps no track of lines. If a
//! later value is of another kind, or a row is refused, it is undone and the next try knows better.

use weir_core::sql::sql;
use weir_files::ErrorKind;
use weir_files::load::{Delivery, Ending, Rows};

use super::cells::Converter;
use super::ledger::{self, Record, State};
use super::output::Output;
use super::piece::{Origin, Placed};
use super::plan::Task;
use super::schema::{FILE_PATH, Schema};
use super::survey::survey;
use super::threads::Threads;
use super::{Source, query};
use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result, SqlState, remark};
use crate::flow::appended::Sink;
use crate::pg::{Sql, Timestamp};
use crate::progress;

/// Small files wait to be written until they have about this many values.
const QUEUED_VALUES: usize = 50_000;

const MAX_WARNINGS: usize = 10;

/// What a load did.
#[derive(Clone, Copy, Default)]
pub struct Loaded {
    pub rows: u64,
    pub deleted: u64,
    /// Whether the ledger has changed.
    pub has_written: bool,
}

pub struct Load<'a> {
    dataset: &'a Dataset,
    source: &'a Source,
    tasks: &'a [Task],
    schema: Schema,
    started_at: Timestamp,
    is_rebuild: bool,
    /// Whether the types of new columns come from all of the files.
    is_surveyed: bool,
    needs_survey: bool,
    /// Whether an error is traced to its line.
    is_careful: bool,
    queue: Vec<(Origin<'a>, Rows)>,
    /// What the ledger is yet to be told, and the stamps of the records that give way to it.
    records: Vec<Record>,
    former: Vec<i64>,
    loaded: Loaded,
}

/// What came of reading one file.
struct Read {
    ending: Ending,
    rows: u64,
    /// How many that had been loaded were cut off.
    retracted: u64,
}

impl<'a> Load<'a> {
    pub fn run(
        dataset: &'a Dataset,
        flow: &mut Flow,
        source: &'a Source,
        tasks: &'a [Task],
        sink: &mut Sink,
    ) -> Result<Loaded> {
        let mut schema = Schema::of(dataset, flow, source);
        // A query or an expectation may need a column that the first rows lack.
        let needs_survey =
            schema.state.is_deferred || super::schema::incoming_columns(dataset, flow).is_none();
        let (mut is_surveyed, mut needs_survey, mut is_careful) = (false, needs_survey, false);
        loop {
            if std::mem::take(&mut needs_survey) {
                survey(&mut schema, source, tasks.iter().map(Task::job).collect(), None)?;
                is_surveyed = true;
            }
            let mut load = Self {
                dataset,
                source,
                tasks,
                schema: schema.clone(),
                started_at: Timestamp::now(),
                is_rebuild: sink.is_rebuild(),
                is_surveyed,
                needs_survey,
                is_careful,
                queue: Vec::new(),
                records: Vec::new(),
                former: Vec::new(),
                loaded: Loaded::default(),
            };
            match sink.attempt(|sink| load.all(sink)) {
                Ok(()) => {
                    *flow = load.schema.into_flow(load.loaded.rows > 0);
                    return Ok(load.loaded);
                }
                Err(_) if load.needs_survey => needs_survey = true,
                Err(_) if !is_careful => is_careful = true,
                Err(error) => return Err(error),
            }
        }
    }

    fn all(&mut self, sink: &mut Sink) -> Result {
        let jobs = self.tasks.iter().map(Task::job).collect();
        let threads = Threads::start(self.source, Some(&self.schema), jobs, false)?;
        let (mut troubled, mut queued_values) = (Vec::new(), 0);
        for (done, task) in self.tasks.iter().enumerate() {
            progress::files(done, self.tasks.len());
            let mut first = threads.next();
            let is_plain = !self.is_careful && first.retracted.is_empty() && !task.is_replacing();
            let read = match first.ending.take_if(|ending| is_plain || ending.is_err()) {
                Some(ending) => {
                    queued_values +=
                        first.rows.iter().map(|it| (it.len() + 16) * (it.fields.len() + 1)).sum::<usize>();
                    ending.map(|ending| Read {
                        ending,
                        rows: self.enqueue(self.origin(task), first.rows),
                        retracted: 0,
                    })
                }
                None => {
                    self.settle(sink, &threads)?;
                    self.stream(sink, &threads, task, first)?
                }
            };
            self.loaded.rows += read.as_ref().map_or(0, |read| read.rows);
            if let Some(record) = self.record(sink, task, read) {
                self.former.extend(task.record.as_ref().map(|it| it.stamp));
                let is_of_note = record.state != State::Partial || record.is_due;
                if is_of_note && record.error.is_some() && troubled.len() < MAX_WARNINGS {
                    troubled.push(record.clone());
                }
                self.records.push(record);
                self.loaded.has_written = true;
            }
            if queued_values >= QUEUED_VALUES || done + 1 == self.tasks.len() {
                self.settle(sink, &threads)?;
                queued_values = 0;
            }
        }
        troubled.iter().for_each(warn_of);
        Ok(())
    }

    /// Writes the rows and the records of the files that have been read.
    fn settle(&mut self, sink: &mut Sink, threads: &Threads) -> Result {
        self.flush(sink, threads)?;
        ledger::replace(
            &self.schema.flow,
            std::mem::take(&mut self.former),
            &std::mem::take(&mut self.records),
        )
    }

    /// What the ledger is to say of the file, unless it says so already.
    fn record(&self, sink: &mut Sink, task: &'a Task, read: weir_files::Result<Read>) -> Option<Record> {
        let mut record = task.record.clone().unwrap_or_default().listed_as(&task.entry);
        if sink.is_rebuild() {
            let is_changed = read.as_ref().map_or(true, |read| read.ending.is_rewritten);
            if record.has_lost_rows || (is_changed && record.rows > 0) {
                sink.note_loss(&format!(
                    "File \"{}\" no longer has the rows that were loaded from it.",
                    record.path
                ));
            }
            record = Record::default().listed_as(&task.entry);
        }
        let record = match read {
            Ok(Read { ending, rows, retracted }) => {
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

    fn enqueue(&mut self, origin: Origin<'a>, batches: Vec<Rows>) -> u64 {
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
    ) -> Result<weir_files::Result<Read>> {
        let replaced =
            task.record.as_ref().filter(|it| it.is_replacing && self.dataset.table.column(FILE_PATH).is_ok());
        if replaced.is_some_and(|record| ledger::shares_a_path(&self.schema.flow, record)) {
            threads.pass_over(first.ending);
            return Ok(Err(ledger::shared_path()));
        }
        let (before, mut ending, mut rows) = ((self.schema.clone(), self.loaded), None, 0);
        let mut retracted = 0;
        let written = sink.attempt(|sink| {
            self.loaded.deleted += replaced.map_or(0, |record| self.delete_rows_of(record));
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
                rows += self.enqueue(self.origin(task), delivery.rows);
                self.flush(sink, threads)?;
                if ending.is_some() {
                    return Ok(());
                }
                delivery = threads.next();
            }
        });
        let failure = match (written, ending) {
            (Ok(()), Some(Ok(ending))) => return Ok(Ok(Read { ending, rows, retracted })),
            (_, Some(Err(error))) => error,
            // A row that no table can hold.
            (Err(error), ending)
                if self.is_careful && error.state == SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED =>
            {
                threads.pass_over(ending);
                weir_files::Error {
                    hint: error.detail,
                    ..weir_files::Error::new(ErrorKind::Limit, error.message)
                }
            }
            (written, _) => return Err(written.expect_err("only an error leaves a file unended")),
        };
        (self.schema, self.loaded) = before;
        threads.follow(&self.schema);
        Ok(Err(failure))
    }

    /// Writes what is queued, after changing the columns as it calls for.
    fn flush(&mut self, sink: &mut Sink, threads: &Threads) -> Result {
        if self.queue.is_empty() {
            return Ok(());
        }
        let (spelling, known_fields) = (&self.source.options.spelling, self.schema.field_count());
        let mut placed = Vec::new();
        for (origin, rows) in std::mem::take(&mut self.queue) {
            let mut rows = Placed::new(&mut self.schema, origin, rows);
            self.needs_survey = rows.plan(&mut self.schema, spelling)? && !self.is_surveyed;
            if self.needs_survey {
                return Err(Error::wrong_state("a column's type was guessed wrongly"));
            }
            placed.push(rows);
        }
        self.schema.plan_own_columns(self.source)?;
        let mut has_changed = self.schema.apply(self.dataset, self.source)?;
        if self.schema.state.is_deferred && placed.iter().any(Placed::has_rows) {
            query::bind_first(&mut self.schema, self.dataset, self.source, false)?;
            has_changed = true;
        }
        if has_changed || self.schema.field_count() > known_fields {
            threads.follow(&self.schema);
        }
        let mut converters = self.converters();
        let piece = |it: Placed<'a>| it.into_piece(&self.schema, &mut converters, spelling);
        let pieces: Vec<_> = placed.into_iter().map(piece).filter(|piece| !piece.rows.is_empty()).collect();
        if pieces.is_empty() {
            return Ok(());
        }
        let output = Output::new(self.dataset, &self.schema, self.source);
        let mut spans = pieces.iter().map(|piece| (piece, piece.rows.clone()));
        match self.is_careful {
            true => spans.try_for_each(|span| output.write_carefully(sink, span))?,
            false => output.write(sink, &spans.collect::<Vec<_>>())?,
        }
        threads.recycle(pieces);
        Ok(())
    }

    fn converters(&self) -> Vec<Converter> {
        self.schema.slots.iter().map(|slot| Converter::new(slot.stored())).collect()
    }

    fn retract(&mut self, sink: &Sink, task: &'a Task, rows: Rows) -> Result {
        // The file as it was when they were loaded.
        let (record, mut entry) = (task.record.as_ref().expect("its rows were loaded"), task.entry.clone());
        entry.path = record.paths_of_rows().pop().unwrap_or(entry.path);
        (entry.size, entry.modified) = (record.progress.map_or(record.size, |it| it.size), record.modified);
        let origin = Origin { entry: &entry, ingested_at: record.ingested_at };
        let placed = Placed::new(&mut self.schema, origin, rows);
        self.schema.apply(self.dataset, self.source)?;
        let spelling = &self.source.options.spelling;
        let piece = placed.into_piece(&self.schema, &mut self.converters(), spelling);
        self.loaded.deleted += Output::new(self.dataset, &self.schema, self.source).retract(sink, &piece)?;
        Ok(())
    }

    fn delete_rows_of(&self, record: &Record) -> u64 {
        let table = self.dataset.table;
        let delete =
            sql!("DELETE FROM {} WHERE {FILE_PATH} OPERATOR(pg_catalog.=) ANY ($1)", table.qualified());
        Sql::new(delete).unforced(table).bind(record.paths_of_rows()).run()
    }
}

fn warn_of(Record { path, state, error, .. }: &Record) {
    let cause = error.as_deref().unwrap_or_default();
    match state {
        State::Failed => remark(format!("could not load file \"{path}\": {cause}"))
            .hint("It is tried again when it changes, or when the flow is replaced. weir.files shows each file's state.")
            .warn(),
        State::Partial => remark(format!("file \"{path}\" is not loaded to its end: {cause}")).notice(),
        _ => remark(format!("file \"{path}\" may have been misread: {cause}")).warn(),
    }
}
