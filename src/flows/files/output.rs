//! Writing batches to the target: straight to the writer, or through the query and the expectations.

use std::ops::Range;

use weir_core::sql::{Fragment, sql};
use weir_files::Cell;

use super::batch::{ConvertedBatch, Origin};
use super::query::{self, METADATA, ROWS, RunnableQuery};
use super::schema::{INGESTED_AT, MODIFIED_AT, RESCUED, Schema};
use super::source::Definition;
use crate::error::{Error, Result};
use crate::expectations;
use crate::flow::appended::retract::Derivation;
use crate::flow::appended::{Route, Sink};
use crate::pg::{Column, Query, RowSet, Sql, ToValue, Type, Value};

const BAD_ROW_HINT: &str = "The flow loads no file until this one is mended or moved away, or until an expectation \
                            or the flow's query keeps such rows out.";

/// A range of a batch's rows.
pub type Span<'a> = (&'a ConvertedBatch<'a>, Range<usize>);

/// Valid until the schema changes.
pub struct BatchWriter<'a> {
    schema: &'a Schema<'a>,
    query: Option<RunnableQuery>,
    has_expectations: bool,
}

impl<'a> BatchWriter<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        let has_expectations = expectations::exist(schema.dataset);
        Self { schema, query: RunnableQuery::of(schema), has_expectations }
    }

    pub fn write(&self, sink: &mut Sink, spans: &[Span]) -> Result {
        // If a file lacks a field, its column gets its default. So spans are written together only if they omit the
        // same columns with defaults.
        let is_alike = |(a, _): &Span, (b, _): &Span| {
            let mut slots = self.schema.slots.iter().enumerate();
            slots.all(|(at, slot)| !slot.has_default || a.columns[at].is_some() == b.columns[at].is_some())
        };
        spans.chunk_by(is_alike).try_for_each(|spans| self.write_alike(sink, spans))
    }

    fn write_alike(&self, sink: &mut Sink, spans: &[Span]) -> Result {
        let (slots, columns) = self.columns_of(spans[0].0);
        if self.query.is_none() && !self.has_expectations {
            let mut writer = sink.writer(&columns)?;
            for_each_row(spans, &slots, &columns, |values| writer.insert(values))?;
            return writer.finish();
        }
        let (incoming, carried, select) = self.select_for(&columns);
        let route = Route::new(self.schema.dataset, &self.schema.flow, &incoming, &carried)?;
        let is_by_file = self.query.as_ref().is_some_and(|query| query.reads_metadata);
        for spans in spans.chunk_by(|a, b| !is_by_file || a.0.origin.entry.path == b.0.origin.entry.path) {
            let (rows, metadata) = (row_set(spans, &slots, &columns)?, metadata(spans[0].0.origin));
            sink.send(&route, &select, &[(ROWS, &rows), (METADATA, &metadata)])?;
        }
        if self.query.as_ref().is_some_and(|query| query.ignores_rescued) {
            self.quarantine_rescued(spans, sink.is_rebuild());
        }
        Ok(())
    }

    /// Writes the rows. If that fails, it halves them until the error can name one line.
    pub fn write_finding_line(&self, sink: &mut Sink, (batch, rows): Span) -> Result {
        let middle = rows.start + rows.len() / 2;
        match sink.attempt(|sink| self.write(sink, &[(batch, rows.clone())])) {
            Err(_) if rows.len() > 1 => {
                self.write_finding_line(sink, (batch, rows.start..middle))?;
                self.write_finding_line(sink, (batch, middle..rows.end))
            }
            Err(error) => {
                let location = format!("File \"{}\", line {}.", batch.origin.path(), batch.lines[rows.start]);
                let detail = Some(error.detail.iter().fold(location, |text, it| format!("{text} {it}")));
                let hint = error.hint.clone().or_else(|| error.is_of_data().then(|| BAD_ROW_HINT.to_owned()));
                Err(Error { detail, hint, ..error })
            }
            written => written,
        }
    }

    /// Deletes the rows that were written for a line that turned out to be cut off, and returns their number.
    pub fn retract(&self, sink: &Sink, batch: &ConvertedBatch) -> Result<u64> {
        let (slots, columns) = self.columns_of(batch);
        let (incoming, carried, select) = self.select_for(&columns);
        let flow = &self.schema.flow;
        let derivation = Derivation {
            table: self.schema.dataset.table,
            route: &Route::new(self.schema.dataset, flow, &incoming, &carried)?,
            column_map: &carried,
            query: Query::of_view(flow.query),
            sources: &[self.schema.landing, query::metadata_view()],
            stamps: &[MODIFIED_AT, INGESTED_AT],
            is_replaced: flow.definition::<Definition>().is_replaced,
            allows_data_loss: sink.allows_data_loss,
        };
        let cut_rows = row_set(&[(batch, batch.rows.clone())], &slots, &columns)?;
        derivation.retract(&select, (ROWS, &cut_rows), &[(METADATA, &metadata(batch.origin))])
    }

    /// The slots and columns to write. A column with a default is left out if the batch has no field for it.
    fn columns_of(&self, batch: &ConvertedBatch) -> (Vec<usize>, Vec<Column>) {
        let slots = self.schema.slots.iter().enumerate();
        let given = slots.filter(|(at, slot)| !slot.has_default || batch.columns[*at].is_some());
        given.map(|(at, slot)| (at, slot.stored().clone())).unzip()
    }

    /// The columns that expectations see, the target's column for each, and the `SELECT` that gives them.
    fn select_for(&self, columns: &[Column]) -> (Vec<Column>, Vec<(String, String)>, Fragment) {
        let Some(query) = &self.query else {
            let carried = columns.iter().map(|it| (it.name.clone(), it.name.clone())).collect();
            return (columns.to_vec(), carried, sql!("SELECT {} FROM {ROWS}", Column::list(columns)));
        };
        let (incoming, stored) = (self.schema.flow.query.columns(), self.schema.dataset.table.columns());
        let has = |columns: &[Column], name: &str| columns.iter().any(|column| column.name == name);
        let outputs = self.schema.state.outputs.iter();
        let outputs = outputs.filter(|it| has(&incoming, &it.name) && has(&stored, &it.target));
        let carried = outputs.map(|it| (it.name.clone(), it.target.clone())).collect();
        (incoming, carried, query.text.clone())
    }

    /// Saves rescued values in the quarantine, as they would be lost with a query that ignores `_rescued_data`.
    fn quarantine_rescued(&self, spans: &[Span], is_rebuild: bool) {
        let at = self.schema.named(RESCUED).expect("files always have it");
        let column = self.schema.slots[at].stored().named("data");
        let mut rescued = RowSet::new(vec![column.clone()]);
        for (batch, rows) in spans {
            let cells = batch.columns[at].iter().flat_map(|cells| rows.clone().map(|row| cells.get(row)));
            cells
                .filter(|it| *it != Cell::Null)
                .for_each(|it| rescued.push(&[Value::of_cell(it, column.data_type)]));
        }
        if rescued.is_empty() {
            return;
        }
        let insert = Sql::system(
            "INSERT INTO weir_internal.quarantine (dataset, flow, expectations, data)
             SELECT $1, $2, '{_rescued_data}', data
             FROM (TABLE rescued EXCEPT ALL SELECT data FROM weir_internal.quarantine WHERE dataset = $1 AND $3) r",
        );
        let Schema { dataset, flow, .. } = self.schema;
        insert.bind(dataset.id).bind(&flow.name).bind(is_rebuild).with("rescued", &rescued).run();
    }
}

#[inline]
fn for_each_row(
    spans: &[Span],
    slots: &[usize],
    columns: &[Column],
    mut visit: impl FnMut(&[Value]) -> Result,
) -> Result {
    for (batch, rows) in spans {
        let mut values = vec![Value::NULL; slots.len()];
        let given = slots.iter().zip(columns).enumerate();
        let given: Vec<(usize, _, Type)> = given
            .filter_map(|(to, (&at, it))| Some((to, batch.columns[at].as_ref()?, it.data_type)))
            .collect();
        for row in rows.clone() {
            given
                .iter()
                .for_each(|&(to, cells, data_type)| values[to] = Value::of_cell(cells.get(row), data_type));
            visit(&values)?;
        }
    }
    Ok(())
}

fn row_set(spans: &[Span], slots: &[usize], columns: &[Column]) -> Result<RowSet> {
    let mut rows = RowSet::new(columns.to_vec());
    for_each_row(spans, slots, columns, |values| {
        rows.push(values);
        Ok(())
    })?;
    Ok(rows)
}

/// The row that a query reads as `_metadata`.
fn metadata(origin: Origin) -> RowSet {
    let (mut metadata, path) = (RowSet::new(query::metadata_view().columns()), origin.path());
    let [modified, ingested] = [origin.modified_at(), origin.ingested_at].map(Value::timestamp);
    let [path, name] = [&*path, path.rsplit('/').next().unwrap_or_default()].map(|it| it.to_row());
    let size = Value::int8(origin.entry.size as i64);
    metadata.push(&[path.value(0), name.value(0), size, modified, modified, ingested]);
    metadata
}
