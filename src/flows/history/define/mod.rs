//! Creating a history flow.

mod erased;
mod replace;

use weir_core::sql::QualifiedName;

use super::arguments::SelectedColumn;
use super::kind::{AUTO_CDC, PROFILE, SNAPSHOT};
use super::query::{self, SourceRows};
use super::shape::{Definition, Field, HistoryState, NOTE_AT, Origin, Shape, notes_of};
use super::{Arguments, target};
use crate::catalog::{Cursor, Dataset, Feed, Flow, Input, readiness};
use crate::error::{Error, Result};
use crate::expectations;
use crate::feed::capture;
use crate::flow::column_names::key_columns;
use crate::flow::define::{self, CreateOptions, IfExists, Reading};
use crate::flow::fillfactor;
use crate::flow::source::{self, Runs, is_finished};
use crate::flow::table::{self, check_assignable, type_mismatch};
use crate::pg::{Column, Query, Snapshot, Table};

/// Creates the flow from `source`, or without one the snapshot flow, and its target if that is missing.
pub fn create(
    target: &QualifiedName,
    source: Option<Table>,
    name: Option<String>,
    arguments: Arguments,
    options: &CreateOptions,
) -> Result<Table> {
    arguments.check()?;
    readiness::prepare_for_definition()?;
    define::lock_for_start(target, source, options);
    let existing = define::existing(target, &PROFILE)?;
    let is_new = define::lacks_columns(target);
    let _fresh = Snapshot::fresh();
    let flows = existing.as_ref().map(Flow::of).unwrap_or_default();
    let name = define::flow_name(name, &target.name, source, &flows)?;
    let (former, others): (Vec<_>, Vec<_>) = flows.into_iter().partition(|flow| flow.name == name);
    let rows = SourceRows::new(source, &arguments)?;
    let mut draft = Draft::new(&rows, &others)?;

    let dataset = match (existing, former.into_iter().next()) {
        (Some(dataset), Some(_)) if options.if_exists == IfExists::Fail => {
            return Err(define::duplicate_flow(&dataset, &name));
        }
        (Some(dataset), Some(former)) => {
            draft.keep_renames(&dataset, &former);
            draft.replace(dataset, former)?
        }
        (Some(mut dataset), None) => {
            draft.join(&mut dataset, MissingColumns::Refuse)?;
            draft.add_flow(&dataset, &name)?;
            dataset
        }
        (None, _) => {
            let dataset = draft.create_dataset(target)?;
            draft.add_flow(&dataset, &name)?;
            dataset
        }
    };
    define::start(&dataset, options)?;
    if is_new {
        [dataset.table, notes_of(&dataset)].into_iter().for_each(fillfactor::end_loading);
    }
    Ok(dataset.table)
}

/// A snapshot flow deletes every key that its query lacks, so it would delete the keys of any other flow.
fn check_snapshot_is_alone(origin: Origin, arguments: &Arguments, others: &[Flow]) -> Result {
    let is_snapshot = |flow: &Flow| flow.definition::<Definition>().origin == Origin::Snapshot;
    let clashes = |flow: &&Flow| {
        !is_finished(flow) && (origin == Origin::Snapshot || (is_snapshot(flow) && !arguments.once))
    };
    others.iter().find(clashes).map_or(Ok(()), |other| {
        let message =
            format!("a snapshot flow cannot share its target, and flow \"{}\" writes there", other.name);
        Err(Error::unsupported(message).hint("Combine the sources in one query, with UNION ALL."))
    })
}

/// What to do with the flow's columns that an existing table lacks.
#[derive(Clone, Copy, PartialEq)]
enum MissingColumns {
    Add,
    Refuse,
}

/// A checked definition that is yet to be tied to its target.
struct Draft<'a> {
    source: Option<Table>,
    arguments: &'a Arguments,
    rows: &'a SourceRows<'a>,
    keys: Vec<Column>,
    selected: Vec<SelectedColumn>,
    sequence: Vec<Column>,
    /// The flow's name and the table's, for each column that the flow's former definition stored.
    renames: Vec<(String, String)>,
    /// Whether the target has no other flow.
    is_alone: bool,
}

impl<'a> Draft<'a> {
    fn new(rows: &'a SourceRows, others: &[Flow]) -> Result<Self> {
        let SourceRows { source, arguments, .. } = *rows;
        if let Some(source) = source.filter(|_| !arguments.once) {
            source::check(source, "weir.create_snapshot_flow takes any query.")?;
        }
        let keys = key_columns(&arguments.keys, &rows.columns)?;
        let selected = arguments.select_columns(&rows.columns, rows.origin)?;
        let (sequence, is_alone) = (rows.sequence()?, others.is_empty());
        check_snapshot_is_alone(rows.origin, arguments, others)?;
        Ok(Self { source, arguments, rows, keys, selected, sequence, renames: Vec::new(), is_alone })
    }

    /// The column under its name in the table.
    fn stored(&self, column: &Column) -> Column {
        let renamed = self.renames.iter().find(|(own, _)| *own == column.name);
        renamed.map_or_else(|| column.clone(), |(_, name)| column.named(name))
    }

    fn shape(&self) -> Shape {
        let Arguments { ignore_null_updates, surrogate_key, track_history, sequence_by, .. } = self.arguments;
        let mut shape = Shape {
            columns: Vec::new(),
            key_count: self.keys.len(),
            validity: self.arguments.validity(),
            ignores_nulls: *ignore_null_updates,
            has_log: self.rows.origin == Origin::Log,
            sequence_column: None,
            owns_sequence_type: false,
            surrogate_key: surrogate_key.clone(),
            tracks_new_columns: track_history.is_none(),
            last_id: 0,
        };
        let keys = self.keys.iter().filter_map(|key| self.selected.iter().find(|it| it.column == *key));
        let attributes = self.selected.iter().filter(|it| !self.keys.contains(&it.column));
        for SelectedColumn { column, is_tracked } in keys.chain(attributes) {
            shape.add(&self.stored(column).name, *is_tracked);
        }
        if let (Origin::Log, None, [only]) = (self.rows.origin, &shape.validity, &self.sequence[..]) {
            let is_bare = |text: &str| text.to_lowercase() == only.name || text == only.ident().to_string();
            let is_column = sequence_by.as_deref().map(str::trim).is_some_and(is_bare);
            shape.sequence_column = shape.field(&only.name).filter(|_| is_column).map(|field| field.id);
        }
        shape
    }

    fn create_dataset(&self, name: &QualifiedName) -> Result<Dataset> {
        let mut shape = self.shape();
        let existing = Table::find(name).filter(|_| !define::lacks_columns(name));
        let start =
            existing.zip(shape.validity.as_ref()).and_then(|(table, [start, _])| table.column(start).ok());
        shape.owns_sequence_type = start.is_none() && self.sequence.len() > 1;
        let mut sequence = start.unwrap_or_else(|| match &self.sequence[..] {
            [only] => only.without_domain(),
            parts => query::create_composite(name, parts),
        });
        let columns: Vec<_> = self.selected.iter().map(|it| &it.column).collect();
        let table = existing.map_or_else(|| target::create(name, &shape, &columns, &sequence), Ok)?;
        if existing.is_some() {
            self.check_assignable(table)?;
            target::adopt(table, &shape, &sequence)?;
        }
        if let Some(field) = shape.sequence_field() {
            sequence = table.column(&field.name)?;
            shape.sequence_column = shape.sequence_column.filter(|_| sequence.data_type.is_sortable());
        }
        let mut dataset = Dataset::insert(table, PROFILE.dataset_kind, &shape);
        target::create_notes(&mut dataset, &shape, &sequence)?;
        Ok(dataset)
    }

    fn check_assignable(&self, table: Table) -> Result {
        for SelectedColumn { column, .. } in &self.selected {
            let hint = "Add it, or leave it out with except_columns.";
            let stored = table.column(&self.stored(column).name).map_err(|it| it.hint(hint))?;
            check_assignable(&format!("column \"{}\"", column.name), column, &stored)?;
        }
        Ok(())
    }

    /// Fits the flow to a dataset that exists. Only a flow that has the dataset to itself may change its rules.
    fn join(&self, dataset: &mut Dataset, missing: MissingColumns) -> Result {
        let (mut shape, wanted) = (dataset.definition::<Shape>(), self.shape());
        let is_retracked =
            |field: &Field| shape.field(&field.name).is_some_and(|it| it.is_tracked != field.is_tracked);
        let tracks_otherwise = shape.validity.is_some() && wanted.columns.iter().any(is_retracked);
        let differences = [
            ("keys", shape.key_names() != wanted.key_names()),
            ("scd_type", shape.validity.is_some() != wanted.validity.is_some()),
            ("start_column", self.arguments.start_column.is_some() && shape.validity != wanted.validity),
            ("end_column", self.arguments.end_column.is_some() && shape.validity != wanted.validity),
            ("surrogate_key", wanted.surrogate_key.is_some() && shape.surrogate_key != wanted.surrogate_key),
            ("ignore_null_updates", !self.is_alone && shape.ignores_nulls != wanted.ignores_nulls),
            ("track_history", !self.is_alone && tracks_otherwise),
        ];
        if let Some((argument, _)) = differences.iter().find(|(_, differs)| *differs) {
            let message = format!("{argument} differs from how {} is kept", dataset.table);
            return Err(Error::invalid_argument(message)
                .hint("Give the same value as its flows have, or write into a new table."));
        }
        for SelectedColumn { column, is_tracked } in &self.selected {
            let column = &self.stored(column);
            if missing == MissingColumns::Add && dataset.table.column(&column.name).is_err() {
                table::add_column(dataset.table, column, None);
            }
            match shape.columns.iter_mut().find(|field| field.name == column.name) {
                Some(field) => field.is_tracked = *is_tracked,
                None if dataset.table.column(&column.name).is_ok() => {
                    target::add_field(dataset, &mut shape, &column.name, *is_tracked, None)?;
                }
                None => {}
            }
        }
        self.check_assignable(dataset.table)?;
        shape.has_log |= wanted.has_log;
        if self.is_alone {
            shape.ignores_nulls = wanted.ignores_nulls;
            shape.tracks_new_columns = wanted.tracks_new_columns;
        }
        dataset.set_definition(&shape);
        Ok(())
    }

    /// Splits the `stored` sequence into parts, if this definition's sequence has several.
    fn stored_parts(&self, stored: &Column) -> Vec<Column> {
        if self.sequence.len() > 1 { stored.data_type.fields() } else { vec![stored.clone()] }
    }

    fn definition(&self, dataset: &Dataset) -> Result<(Definition, Query)> {
        let (shape, stored): (Shape, _) = (dataset.definition(), notes_of(dataset).column(NOTE_AT)?);
        let (is_composite, parts) = (self.sequence.len() > 1, self.stored_parts(&stored));
        if is_composite && parts.len() != self.sequence.len() {
            let message = format!("sequence_by has other parts than the sequence of {}", dataset.table);
            return Err(Error::invalid_argument(message));
        } else if !is_composite {
            check_assignable("the sequence", &self.sequence[0], &stored)?;
        }
        for (given, stored) in self.sequence.iter().zip(&parts) {
            if self.rows.origin == Origin::Log && !keeps_order(given, stored) {
                return Err(type_mismatch("the sequence", given, stored));
            }
        }
        let needed = match (&self.arguments.query, &self.arguments.columns) {
            // Expectations may look at any of a query's columns.
            (Some(_), _) => self.rows.columns.clone(),
            (None, Some(_)) => self.selected.iter().map(|it| it.column.clone()).collect(),
            (None, None) => self.keys.clone(),
        };
        let query = self.rows.query(&needed, is_composite.then_some(&stored))?;
        let with_field = |it: &SelectedColumn| {
            (it.column.name.clone(), shape.field(&self.stored(&it.column).name).expect("each has a field").id)
        };
        let column_map = self.selected.iter().map(with_field).collect();
        let (arguments, sequenced) = (self.arguments.clone(), self.rows.sequenced()?);
        Ok((Definition { arguments, origin: self.rows.origin, column_map, sequenced }, query))
    }

    fn add_flow(&self, dataset: &Dataset, name: &str) -> Result {
        let (definition, query) = self.definition(dataset)?;
        let kind = if self.source.is_some() { AUTO_CDC } else { SNAPSHOT };
        let mut flow = Flow::insert(dataset, kind, name, &query, &definition)?;
        self.connect(dataset, &flow)?;
        if self.rows.origin == Origin::Snapshot {
            // A snapshot that is dated within the table's history would never become current.
            let snapshot_version =
                target::last_sequence(dataset).map(|last| crate::flow::text::exact_text(last.value(0)));
            HistoryState { snapshot_version, ..HistoryState::default() }.save(&mut flow);
        }
        let Some(source) = self.source.filter(|_| self.rows.origin.is_mirror() && !self.arguments.once)
        else {
            return Ok(());
        };

        let _fresh = Snapshot::fresh();
        let feed = Feed::of(source).expect("just captured");
        let input = Input::of_source(&flow, source);
        let mut baseline = capture::draw_stamp(&feed)?;
        if self.is_alone {
            target::check_is_past(dataset, self.rows.origin.sequence_of(baseline))?;
        }
        let takes_over = self.is_alone && table::has_rows(dataset.table);
        if takes_over {
            // The table has a history of its own, which a comparison with the source continues.
            flow.is_loaded = true;
            input.force_comparison();
        } else if feed.is_published() {
            baseline = feed.start;
            Input { cursor: Some(Cursor::after(baseline.version)), ..input }.save();
        }
        let began = (!takes_over).then_some(baseline);
        HistoryState { baseline, began, ..HistoryState::default() }.save(&mut flow);
        Ok(())
    }

    /// Binds the table's expectations to the flow, and records what the flow reads.
    fn connect(&self, dataset: &Dataset, flow: &Flow) -> Result {
        let mut columns = expectations::bind(dataset, flow, &self.rows.columns)?;
        let Some(source) = self.source else {
            let tables = Query::of_view(flow.query).base_relations().into_iter();
            return define::set_inputs(dataset, flow, tables.map(|table| (table, Reading::Whole)).collect());
        };
        columns.extend(self.selected.iter().map(|it| it.column.name.clone()));
        let read_directly = if self.arguments.query.is_none() { &columns[..] } else { &[] };
        let runs = if self.arguments.once { Runs::Once } else { Runs::Repeatedly };
        source::connect(dataset, flow, source, read_directly, runs)
    }
}

/// Whether sequences that differ still do, and in the same order, once they are stored.
fn keeps_order(given: &Column, stored: &Column) -> bool {
    let (given, stored) = (given.data_type, stored.data_type);
    given.widens_to(stored) || (given.is_integer() && stored.is_integer())
}
