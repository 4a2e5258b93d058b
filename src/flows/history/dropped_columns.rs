//! Keeping the values of a column that the source has dropped, which now exist only in the history table.
//!
//! An event that is read again has NULL in such a column, so the stored value is put back before the fold sees it.
//! A log's event takes it from the stored event with the same sequence. A mirror's or a snapshot's row takes it from
//! the current row, until a new version starts.

use weir_core::history::Model;
use weir_core::history::versions::Store as _;
use weir_core::sql::{Ident, sql};

use super::plan::FlowPlan;
use super::shape::{Definition, DroppedColumn, Field, HistoryState, Origin, Shape};
use super::store::Store;
use crate::catalog::{Dataset, Flow};
use crate::flow::table;
use crate::pg::{Column, Row, Scalar, Sql, transaction};

/// Records that the table has values which the flow's source doesn't.
pub fn remember(flow: &mut Flow, dropped: DroppedColumn) {
    let mut state: HistoryState = flow.state();
    state.dropped.retain(|it| it.id != dropped.id);
    state.dropped.push(dropped);
    state.save(flow);
}

/// The fields that have values, and that none of the table's flows fills.
pub fn unfilled_with_values(dataset: &Dataset) -> Vec<Field> {
    let shape: Shape = dataset.definition();
    let unfilled = unfilled(dataset, &shape);
    with_values(dataset, shape, &unfilled)
}

fn with_values(dataset: &Dataset, shape: Shape, ids: &[i32]) -> Vec<Field> {
    shape.columns.into_iter().filter(|field| ids.contains(&field.id) && has_values(dataset, field)).collect()
}

/// The ids of the fields that none of the table's flows fills.
pub fn unfilled(dataset: &Dataset, shape: &Shape) -> Vec<i32> {
    let flows: Vec<Definition> = Flow::of(dataset).iter().map(Flow::definition).collect();
    let is_unfilled = |field: &&Field| flows.iter().all(|flow| flow.column_for(field).is_none());
    shape.columns.iter().filter(is_unfilled).map(|field| field.id).collect()
}

/// The fields whose values a rebuild would lose. If all the flows read logs, it keeps the fields that none fills.
pub fn at_risk(dataset: &Dataset) -> Vec<Field> {
    let (shape, flows): (Shape, _) = (dataset.definition(), Flow::of(dataset));
    let unfilled = unfilled(dataset, &shape);
    let mut ids: Vec<_> =
        flows.iter().flat_map(|flow| flow.state::<HistoryState>().dropped).map(|it| it.id).collect();
    match are_logs(&flows) {
        true => ids.retain(|id| !unfilled.contains(id)),
        false => ids.extend(unfilled),
    }
    with_values(dataset, shape, &ids)
}

fn are_logs(flows: &[Flow]) -> bool {
    flows.iter().all(|flow| flow.definition::<Definition>().origin == Origin::Log)
}

pub fn has_values(dataset: &Dataset, field: &Field) -> bool {
    let has_value = sql!("pg_catalog.num_nonnulls({}) OPERATOR(pg_catalog.=) 1", Ident(&field.name));
    // `DROP TYPE ... CASCADE` may have taken the table's column too.
    dataset.table.column(&field.name).is_ok() && table::has_rows_where(dataset.table, &has_value)
}

/// The detail of an error or a notice about a field that is [`at_risk`].
pub fn loss_detail(field: &Field) -> String {
    format!("Column \"{}\" has values that its source no longer gives.", field.name)
}

/// A column in which a flow's events may lack what the table has.
struct Lacking {
    position: usize,
    /// As in [`DroppedColumn`].
    through: Option<Scalar>,
    filler: Option<Row>,
}

/// Puts back into events the stored values that they lack.
pub struct Restorer {
    lacking: Vec<Lacking>,
    is_log: bool,
    past: Past,
}

/// What the present key's events have done to its stored row.
#[derive(Clone, Copy, PartialEq)]
enum Past {
    Untouched,
    Updated,
    Ended,
}

impl Restorer {
    pub fn of(dataset: &Dataset, plan: &FlowPlan, state: &HistoryState) -> Self {
        let (layout, is_log) = (&plan.layout, plan.definition.origin == Origin::Log);
        let is_filled = |field: &Field| plan.definition.column_for(field).is_some();
        let fills_all = layout.shape.columns.iter().all(is_filled);
        let unfilled = if fills_all { Vec::new() } else { unfilled(dataset, &layout.shape) };
        let lacking = |(position, field): (usize, &Field)| {
            let dropped = state.dropped.iter().find(|it| it.id == field.id);
            if !is_filled(field) {
                let is_kept = dropped.is_some() || unfilled.contains(&field.id);
                return is_kept.then_some(Lacking { position, through: None, filler: None });
            }
            let DroppedColumn { through, filler, .. } = dropped.filter(|_| is_log)?;
            let through = parse(through, &layout.sequence).map(|it| Scalar::new(it.value(0)));
            Some(Lacking { position, through, filler: parse(filler, &layout.columns[position]) })
        };
        let lacking = layout.shape.columns.iter().enumerate().filter_map(lacking).collect();
        Self { lacking, is_log, past: Past::Untouched }
    }

    /// For the events of all the table's flows together.
    pub fn of_rebuild(dataset: &Dataset, shape: &Shape) -> Self {
        let unfilled = if are_logs(&Flow::of(dataset)) { unfilled(dataset, shape) } else { Vec::new() };
        let positions = (0..shape.columns.len()).filter(|&at| unfilled.contains(&shape.columns[at].id));
        let lacking = positions.map(|position| Lacking { position, through: None, filler: None }).collect();
        Self { lacking, is_log: true, past: Past::Untouched }
    }

    #[inline]
    pub fn is_needed(&self) -> bool {
        !self.lacking.is_empty()
    }

    #[inline]
    pub fn begin_key(&mut self) {
        self.past = Past::Untouched;
    }

    /// Completes an event's `values`, which are `None` for a delete. Returns false if the event must be skipped, as
    /// it then equals the stored row.
    pub fn complete(&mut self, store: &mut Store, at: &Scalar, values: &mut Option<Row>) -> bool {
        let Some(given) = values else {
            self.past = Past::Ended;
            return true;
        };
        let stored = match self.is_log {
            true => store.values_at(at),
            false => store.current_values(Some(at)).filter(|_| self.past != Past::Ended),
        };
        let Some(stored) = stored else { return true };
        let is_lacking = |it: &&Lacking| {
            let value = given.value(it.position);
            (value.is_null() || it.filler.as_ref().is_some_and(|filler| filler.value(0).is_identical(value)))
                && it.through.as_ref().is_none_or(|through| store.order(at, through).is_le())
                && !value.is_identical(stored.value(it.position))
        };
        let positions: Vec<_> = self.lacking.iter().filter(is_lacking).map(|it| it.position).collect();
        let completed = store.overlay(given, Some(&stored), &positions);
        if !self.is_log {
            if !store.are_same_version(&stored, &completed) {
                self.past = Past::Ended;
                return true;
            }
            // Every comparison finds such a row different, and must not leave a note each time.
            if self.past == Past::Untouched && !positions.is_empty() && completed.is_identical(&stored) {
                return false;
            }
            self.past = Past::Updated;
        }
        *given = completed;
        true
    }
}

/// Reads the text as a value of the column. Gives `None` if the column's type has changed and no longer accepts it.
fn parse(text: &Option<String>, column: &Column) -> Option<Row> {
    let (text, cast) = (text.as_ref()?, sql!("SELECT $1::{}", column.without_domain().type_name()));
    transaction::attempt(|| Ok(Sql::new(&cast).bind(text).value::<Row>())).ok()
}
