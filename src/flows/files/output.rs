//! Sending pieces into the target: straight to the writer, or by way of the query and the expectations.

use std::ops::Range;

use weir_core::sql::{Fragment, sql};
use weir_files::Cell;

use super::piece::{Origin, Piece};
use super::query::{self, METADATA, ROWS, Runnable};
use super::schema::{INGESTED_AT, MODIFIED_AT, RESCUED, Schema};
use super::{Definition, Source};
use crate::catalog::Dataset;
use crate::error::{Error, Result};
use crate::expectations;
use crate::flow::appended::retract::Derivation;
use crate::flow::appended::{Route, Sink};
use crate::pg::{Column, Query, RowSet, Sql, ToValue, Type, Value};

const WAY_FORWARD: &str = "The flow loads no file until this one is mended or moved away, or until an expectation \
                           or the flow's query keeps such rows out.";

/// Some of a piece's rows.
pub type Span<'a> = (&'a Piece<'a>, Range<usize>);

/// It is good until the schema changes.
pub struct Output<'a> {
    dataset: &'a Dataset,
    schema: &'a Schema,
    query: Option<Runnable>,
    is_checked: bool,
}

impl<'a> Output<'a> {
    pub fn new(dataset: &'a Dataset, schema: &'a Schema, source: &Source) -> Self {
        Self {
            dataset,
            schema,
            query: Runnable::of(schema, source),
            is_checked: expectations::exist(dataset),
        }
    }

    pub fn write(&self, sink: &mut Sink, spans: &[Span]) -> Result {
        // A column that has a default gets it where a file lacks the field.
        let is_alike = |(a, _): &Span, (b, _): &Span| {
            let mut slots = self.schema.slots.iter().enumerate();
            slots.all(|(at, slot)| !slot.has_default || a.columns[at].is_some() == b.columns[at].is_some())
        };
        spans.chunk_by(is_alike).try_for_each(|spans| self.write_alike(sink, spans))
    }

    fn write_alike(&self, sink: &mut Sink, spans: &[Span]) -> Result {
        let (places, columns) = self.columns_of(spans[0].0);
        if self.query.is_none() && !self.is_checked {
            let mut writer = sink.writer(&columns)?;
            for_each_row(spans, &places, &columns, |values| writer.insert(values))?;
            return writer.finish();
        }
        let (incoming, carried, select) = self.shape(&columns);
        let route = Route::new(self.dataset, &self.schema.flow, &incoming, &carried)?;
        let is_by_file = self.query.as_ref().is_some_and(|query| query.reads_metadata);
        for spans in spans.chunk_by(|a, b| !is_by_file || a.0.origin.entry.path == b.0.origin.entry.path) {
            let (rows, metadata) = (stage(spans, &places, &columns)?, metadata(spans[0].0.origin));
            sink.send(&route, &select, &[(ROWS, &rows), (METADATA, &metadata)])?;
        }
        if self.query.as_ref().is_some_and(|query| query.ignores_rescued) {
            self.quarantine_rescued(spans, sink.is_rebuild());
        }
        Ok(())
    }

    /// Writes the rows in ever smaller parts, so that an error can name its line.
    pub fn write_carefully(&self, sink: &mut Sink, (piece, rows): Span) -> Result {
        let middle = rows.start + rows.len() / 2;
        match sink.attempt(|sink| self.write(sink, &[(piece, rows.clone())])) {
            Err(_) if rows.len() > 1 => {
                self.write_carefully(sink, (piece, rows.start..middle))?;
                self.write_carefully(sink, (piece, middle..rows.end))
            }
            Err(error) => {
                let place = format!("File \"{}\", line {}.", piece.origin.path(), piece.lines[rows.start]);
                let detail = Some(error.detail.iter().fold(place, |place, it| format!("{place} {it}")));
                let hint = error.hint.clone().or_else(|| error.is_of_data().then(|| WAY_FORWARD.to_owned()));
                Err(Error { detail, hint, ..error })
            }
            written => written,
        }
    }

    /// Deletes what was written for a line that has turned out to be cut off. Says how many rows that was.
    pub fn retract(&self, sink: &Sink, piece: &Piece) -> Result<u64> {
        let (places, columns) = self.columns_of(piece);
        let (incoming, carried, select) = self.shape(&columns);
        let flow = &self.schema.flow;
        let making = Derivation {
            table: self.dataset.table,
            route: &Route::new(self.dataset, flow, &incoming, &carried)?,
            carried: &carried,
            query: Query::of_view(flow.query),
            sources: &[self.schema.landing, query::metadata_view()],
            stamps: &[MODIFIED_AT, INGESTED_AT],
            is_replaced: flow.definition::<Definition>().is_replaced,
            may_stay: sink.allows_data_loss,
        };
        let starts = stage(&[(piece, piece.rows.clone())], &places, &columns)?;
        making.retract(&select, (ROWS, &starts), &[(METADATA, &metadata(piece.origin))])
    }

    /// The schema's columns that the piece gives values for, NULL or not.
    fn columns_of(&self, piece: &Piece) -> (Vec<usize>, Vec<Column>) {
        let slots = self.schema.slots.iter().enumerate();
        let given = slots.filter(|(at, slot)| !slot.has_default || piece.columns[*at].is_some());
        given.map(|(at, slot)| (at, slot.stored().clone())).unzip()
    }

    /// The columns that expectations see, the target's column for each, and the `SELECT` that gives them.
    fn shape(&self, columns: &[Column]) -> (Vec<Column>, Vec<(String, String)>, Fragment) {
        let Some(query) = &self.query else {
            let carried = columns.iter().map(|it| (it.name.clone(), it.name.clone())).collect();
            return (columns.to_vec(), carried, sql!("SELECT {} FROM {ROWS}", Column::list(columns)));
        };
        let (incoming, stored) = (self.schema.flow.query.columns(), self.dataset.table.columns());
        let has = |columns: &[Column], name: &str| columns.iter().any(|column| column.name == name);
        let carried = self
            .schema
            .state
            .carried
            .iter()
            .filter(|it| has(&incoming, &it.name) && has(&stored, &it.target));
        let carried = carried.map(|it| (it.name.clone(), it.target.clone())).collect();
        (incoming, carried, query.text.clone())
    }

    /// So that a query which leaves `_rescued_data` out loses nothing by it.
    fn quarantine_rescued(&self, spans: &[Span], is_rebuild: bool) {
        let at = self.schema.named(RESCUED).expect("files always have it");
        let column = self.schema.slots[at].stored().named("data");
        let mut rescued = RowSet::new(vec![column.clone()]);
        for (piece, rows) in spans {
            let cells = piece.columns[at].iter().flat_map(|cells| rows.clone().map(|row| cells.get(row)));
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
        insert
            .bind(self.dataset.id)
            .bind(&self.schema.flow.name)
            .bind(is_rebuild)
            .with("rescued", &rescued)
            .run();
    }
}

#[inline]
fn for_each_row(
    spans: &[Span],
    places: &[usize],
    columns: &[Column],
    mut visit: impl FnMut(&[Value]) -> Result,
) -> Result {
    for (piece, rows) in spans {
        let mut values = vec![Value::NULL; places.len()];
        let given = places.iter().zip(columns).enumerate();
        let given: Vec<(usize, _, Type)> = given
            .filter_map(|(to, (&at, it))| Some((to, piece.columns[at].as_ref()?, it.data_type)))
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

fn stage(spans: &[Span], places: &[usize], columns: &[Column]) -> Result<RowSet> {
    let mut rows = RowSet::new(columns.to_vec());
    for_each_row(spans, places, columns, |values| {
        rows.push(values);
        Ok(())
    })?;
    Ok(rows)
}

/// What a query knows as `_metadata`.
fn metadata(origin: Origin) -> RowSet {
    let (mut metadata, path) = (RowSet::new(query::metadata_view().columns()), origin.path());
    let [modified, ingested] = [origin.modified_at(), origin.ingested_at].map(Value::timestamp);
    let [path, name] = [&*path, path.rsplit('/').next().unwrap_or_default()].map(|it| it.to_row());
    let size = Value::int8(origin.entry.size as i64);
    metadata.push(&[path.value(0), name.value(0), size, modified, modified, ingested]);
    metadata
}
