//! One run of an export.

use weir_core::sql::{Ident, list, sql};
use weir_core::text::comma_list;
use weir_files::export::{Delivery, Folder, Written};
use weir_files::{ErrorKind, Result as FileResult};

use super::follow::RowDependencies;
use super::output::FileWriter;
use super::{Definition, ExportState, delivery, manifest, warning};
use crate::catalog::{Dataset, Feed, Flow, Stamp};
use crate::error::Result;
use crate::feed::capture::ChangeKind;
use crate::feed::capture::log::STEP;
use crate::feed::changes::{Changes, TIME, VERSION};
use crate::feed::{commits, security};
use crate::flow::text::exact_text_settings;
use crate::flow::{Outcome, Run, Strategy, source};
use crate::pg::{Column, Scratch, Sql, Table, Value};
use crate::progress;

/// The change type of the row that starts each snapshot but the first. It tells readers to discard all earlier rows.
const TRUNCATE: &str = "truncate";

/// The caller has entered the flow.
pub fn refresh(dataset: &Dataset, run: &mut Run, is_full: bool) -> Result<Outcome> {
    let (definition, state): (Definition, ExportState) = (run.flow.definition(), run.flow.state());
    let (storage, source) = (definition.open()?, &run.sources[0]);
    let (identity, last) = (definition.identity, state.delivery);
    let (delivery, is_continued) = match delivery::pending_in(&definition.path) {
        // If there is no last delivery, this transaction has moved the export to another folder and back.
        Some(own) => (own, last.is_some()),
        None => {
            storage.wait(move |storage| next_delivery(&Folder::new(storage)?, identity, last, is_full))?
        }
    };
    let columns = definition.columns.iter().map(|(name, _)| source.table().column(name));
    let columns: Vec<_> = columns.collect::<Result<_>>()?;
    let file_columns: Vec<_> =
        columns.iter().zip(&definition.columns).map(|(it, (_, name))| it.named(name)).collect();
    let dependencies = RowDependencies::of(source.table(), &file_columns);
    let reason = match () {
        () if is_full => Some("full_refresh".to_owned()),
        () if !is_continued => Some("first load".to_owned()),
        () if !source.is_complete() => Some("some changes of the source were not recorded".to_owned()),
        () => state.restart.or_else(|| dependencies.conflict_with(&state.dependencies?)),
    };
    let changes = source.changes().filter(|_| is_continued && source.pending() > 0);
    if changes.is_none() && reason.is_none() {
        return Ok(Outcome::default());
    }

    if reason.is_some() {
        source.require_no_pending_detach()?;
    }

    delivery::begin(storage, delivery.clone());
    let mut writer = DeliveryWriter {
        manifest: dataset.table,
        definition: &definition,
        columns,
        file_columns,
        delivery,
        rows: 0,
    };
    changes.map_or(Ok(()), |changes| writer.changes(changes))?;
    if reason.is_some() {
        writer.snapshot(source.feed().expect("an export's source is captured"))?;
    }
    if let Some(reason) = reason.as_ref().filter(|_| is_continued && !is_full) {
        warning(format!("export {} starts a new snapshot", dataset.table))
            .detail(format!("Its files no longer added up to the table: {reason}."))
            .warn();
    }
    let strategy = if reason.is_some() { Strategy::Full } else { Strategy::Incremental };
    let mut outcome = Outcome { strategy, rows_read: writer.rows, ..Outcome::default() };
    outcome.written.inserted = writer.rows;
    delivery::update(&writer.delivery);
    run.flow.set_state(&ExportState {
        delivery: Some(writer.delivery),
        owner: dataset.table.owner().name(),
        restart: None,
        dependencies: Some(dependencies),
    });
    // `is_polled` makes a schedule run once more, in case the files could not be published.
    Ok(Outcome { reason, is_polled: true, ..outcome })
}

/// Makes sure that the last delivery is published, and returns the next. The flag is true if it continues the last.
fn next_delivery(
    folder: &Folder,
    identity: u64,
    last: Option<Delivery>,
    is_full: bool,
) -> FileResult<(Delivery, bool)> {
    let mut own = Default::default();
    if let Some(last) = last {
        match folder.publish(&last) {
            Err(error) if is_full && error.kind == ErrorKind::Taken => own = last.mark,
            published => return published.map(|()| (Delivery::after(last.mark), true)),
        }
    }
    let mut mark = folder.claim(identity)?;
    (mark.snapshot, mark.file) = (mark.snapshot.max(own.snapshot), mark.file.max(own.file));
    Ok((Delivery::after(mark), false))
}

struct DeliveryWriter<'a> {
    manifest: Table,
    definition: &'a Definition,
    /// The source's columns that are exported.
    columns: Vec<Column>,
    /// The same columns, with the names that the files use.
    file_columns: Vec<Column>,
    delivery: Delivery,
    rows: u64,
}

impl DeliveryWriter<'_> {
    /// Writes the changes in commit order, and within a transaction in the order that they were made.
    fn changes(&mut self, changes: Changes) -> Result {
        let (mut output, _exact) = (self.output()?, exact_text_settings());
        if changes.are_in_order()? {
            let mut scratch = Scratch::default();
            security::for_each_visible(changes, &self.columns, |change| {
                scratch.run(|| output.push(change.values, change.kind().name(), change.stamp))
            })?;
        } else {
            let own = [VERSION, TIME, STEP].map(Ident);
            let names = list(own.into_iter().chain(self.columns.iter().map(Column::ident)));
            let rows = security::visible(changes, &self.columns)?;
            let select = sql!("SELECT {names} FROM __weir_change ORDER BY {VERSION}, {STEP}");
            Sql::new(select).with("__weir_change", &rows).for_each(|row| {
                let [version, time, step, values @ ..] = row else { unreachable!("our columns come first") };
                let stamp = Stamp { version: version.get(), time: time.get() };
                output.push(values, ChangeKind::of_step(step.get()).name(), stamp)
            })?;
        }
        self.record("changes", output.finish()?)
    }

    /// Writes all rows as inserts. Their version is lower than that of any change that is still unread.
    fn snapshot(&mut self, feed: &Feed) -> Result {
        self.delivery.mark.snapshot += 1;
        let (mut output, _exact) = (self.output()?, exact_text_settings());
        let stamp = commits::stamp_at(feed, commits::position(feed)?.floor())?;
        if self.delivery.mark.snapshot > 1 {
            output.push(&vec![Value::NULL; self.columns.len()], TRUNCATE, stamp)?;
        }
        let select = sql!("SELECT {} FROM {}", Column::list(&self.columns), feed.source.qualified());
        Sql::new(select).for_each(|values| {
            progress::read(1);
            output.push(values, ChangeKind::Insert.name(), stamp)
        })?;
        self.record("rows", output.finish_at(stamp.version)?)
    }

    fn output(&self) -> Result<FileWriter> {
        FileWriter::open(self.definition, self.delivery.clone(), &self.file_columns)
    }

    fn record(&mut self, contents: &str, (delivery, files): (Delivery, Vec<Written>)) -> Result {
        self.delivery = delivery;
        self.rows += files.iter().map(|file| file.rows).sum::<u64>();
        manifest::add(self.manifest, &self.definition.path, contents, self.delivery.mark.snapshot, &files)
    }
}

pub fn explain(dataset: &Dataset, flow: &Flow) -> String {
    let (definition, state): (Definition, ExportState) = (flow.definition(), flow.state());
    let next = match (&state.delivery, state.restart) {
        (None, _) => "the first snapshot".to_owned(),
        (_, Some(reason)) => format!("a new snapshot, as {reason}"),
        (Some(last), None) => format!("the new changes, as part of snapshot {}", last.mark.snapshot),
    };
    format!(
        "{} lists the Parquet files in \"{}\", which hold the rows and the changes of {}.\nTheir columns are {}.\n\
         The next run writes {next}. Its files appear when it commits.",
        dataset.table,
        definition.path,
        source::source_of(flow).expect("it has one"),
        comma_list(definition.columns.iter().map(|(_, name)| name.as_str()).chain(super::METADATA)),
    )
}
