//! A source's unread changes, less the rows that it has retracted.
//!
//! A file flow retracts the row that it made of a file's last line, if that line turns out to have been cut off.

use weir_core::sql::sql;

use super::events::{TRUNCATE, value_names};
use super::plan::{DATED, FlowPlan, GROUP, SIGN};
use super::query::{SEQUENCE, metadata_view};
use super::shape::Origin;
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::feed::capture::is_retraction;
use crate::feed::capture::log::STEP;
use crate::feed::changes::{Changes, TIME};
use crate::feed::security;
use crate::flow::appended::retract::{refuse_unretracted, split_retractions};
use crate::pg::{Query, RowSet, Sql, Table};
use crate::volatility;

pub struct UnreadChanges {
    /// As [`Changes::stamped`] gives them.
    pub rows: RowSet,
    /// A log's rows that an earlier refresh read and that have been retracted since, in the same columns.
    retracted: Option<RowSet>,
}

impl UnreadChanges {
    pub fn of(plan: &FlowPlan, changes: Changes) -> Result<Self> {
        let (rows, mut has_retractions) = (security::visible(changes, &plan.source_columns)?, false);
        if plan.definition.origin == Origin::Log && Dataset::of(changes.feed.source).is_some() {
            rows.for_each(|row| {
                let step = row.last().expect("each change is stamped");
                has_retractions |= is_retraction(step.get());
                Ok(())
            })?;
        }
        if !has_retractions {
            return Ok(Self { rows, retracted: None });
        }
        // The version, the time and the step follow the source's columns.
        let (retracted, rows) = split_retractions(&rows, rows.columns().len() - 3)?;
        Ok(Self { rows, retracted: Some(retracted) })
    }

    /// An applied event can't be undone, so each retracted one needs a new event with the same key and sequence to
    /// replace it. With `allows_data_loss`, the lack of one is only a warning.
    pub fn require_replacements(
        &self,
        table: Table,
        flow: &Flow,
        plan: &FlowPlan,
        allows_data_loss: bool,
    ) -> Result {
        let Some(retracted) = &self.retracted else { return Ok(()) };
        let changes = |name: &'static str| {
            sql!("SELECT *, {TIME} AS {DATED}, 1 AS {SIGN}, NULL::int8 AS {GROUP} FROM {name}")
        };
        // A row without a sequence has never been an event.
        let is_replaced = sql!(
            "WITH retracted AS ({})
             SELECT EXISTS (TABLE retracted) AND NOT EXISTS (
                 SELECT * FROM retracted WHERE sequence IS NOT NULL
                 EXCEPT SELECT {}, sequence, false FROM ({}) e ({}, sequence, kind) WHERE kind <> {TRUNCATE})",
            plan.keys_and_sequences(changes("__weir_retracted")),
            value_names(plan.layout.shape.key_count),
            plan.events(sql!("{} WHERE {STEP} & 3::int8 IN (0, 3)", changes("__weir_rows"))),
            value_names(plan.layout.columns.len()),
        );
        let is_repeatable = row_decides_key_and_sequence(flow, plan);
        retracted.for_each(|values| {
            let mut row = RowSet::new(retracted.columns().to_vec());
            row.push(values);
            let sql = Sql::new(&is_replaced).with("__weir_retracted", &row).with("__weir_rows", &self.rows);
            if is_repeatable && sql.value() {
                Ok(())
            } else {
                refuse_unretracted(table, &row, allows_data_loss)
            }
        })
    }
}

/// Whether a source's row alone decides if it is an event, and its key and sequence.
fn row_decides_key_and_sequence(flow: &Flow, plan: &FlowPlan) -> bool {
    let keys = plan.layout.shape.keys().iter().filter_map(|key| plan.definition.column_for(key));
    let sources: Vec<_> = plan.source.into_iter().chain([metadata_view()]).collect();
    let columns: Vec<_> = keys.map(String::as_str).chain([SEQUENCE]).collect();
    volatility::require_decided_by(&Query::of_view(flow.query), &sources, &columns).is_ok()
}
