//! A source's unread changes, without the events that were made of a file's cut-off last line.

use weir_core::sql::{list, sql};

use super::events::TRUNCATE;
use super::plan::{DATED, GROUP, Plan, SIGN};
use super::query::{METADATA_VIEW, SEQUENCE};
use super::shape::Origin;
use crate::catalog::{Dataset, Flow, objects};
use crate::error::Result;
use crate::feed::capture::is_retraction;
use crate::feed::capture::log::STEP;
use crate::feed::changes::{Changes, TIME};
use crate::feed::security;
use crate::flow::appended::retract::{refuse_unretracted, split_retractions};
use crate::pg::{Query, RowSet, Sql, Table};
use crate::volatility;

pub struct Unread {
    /// As [`Changes::stamped`] gives them.
    pub rows: RowSet,
    /// The same for a log's rows that were read earlier, and have been retracted.
    starts: Option<RowSet>,
}

impl Unread {
    pub fn of(plan: &Plan, changes: Changes) -> Result<Self> {
        let (rows, mut has_retractions) = (security::visible(changes, &plan.source_columns)?, false);
        if plan.definition.origin == Origin::Log && Dataset::of(changes.feed.source).is_some() {
            rows.for_each(|row| {
                has_retractions |= is_retraction(row[row.len() - 1].get());
                Ok(())
            })?;
        }
        if !has_retractions {
            return Ok(Self { rows, starts: None });
        }
        let (starts, rows) = split_retractions(&rows, rows.columns().len() - 3)?;
        Ok(Self { rows, starts: Some(starts) })
    }

    /// An event that has been applied can only be replaced, by one with the same key and sequence.
    pub fn require_superseding(&self, table: Table, flow: &Flow, plan: &Plan, may_stay: bool) -> Result {
        let Some(starts) = &self.starts else { return Ok(()) };
        let changes = |name: &'static str| {
            sql!("SELECT *, {TIME} AS {DATED}, 1 AS {SIGN}, NULL::int8 AS {GROUP} FROM {name}")
        };
        let values = |count| list((0..count).map(|at| sql!("v{at}")));
        // A start without a sequence has never been an event.
        let is_superseded = sql!(
            "WITH place AS ({})
             SELECT EXISTS (TABLE place) AND NOT EXISTS (
                 SELECT * FROM place WHERE sequence IS NOT NULL
                 EXCEPT SELECT {}, sequence, false FROM ({}) e ({}, sequence, kind) WHERE kind <> {TRUNCATE})",
            plan.places(changes("__weir_start")),
            values(plan.layout.shape.key_count),
            plan.events(sql!("{} WHERE {STEP} & 3::int8 IN (0, 3)", changes("__weir_rows"))),
            values(plan.layout.columns.len()),
        );
        let is_steady = has_steady_places(flow, plan);
        starts.for_each(|row| {
            let mut start = RowSet::new(starts.columns().to_vec());
            start.push(row);
            let sql = Sql::new(&is_superseded).with("__weir_start", &start).with("__weir_rows", &self.rows);
            if is_steady && sql.value() { Ok(()) } else { refuse_unretracted(table, &start, may_stay) }
        })
    }
}

/// Whether a source's row alone decides if it is an event, and its key and sequence.
fn has_steady_places(flow: &Flow, plan: &Plan) -> bool {
    let is_key = |id| plan.layout.shape.keys().iter().any(|key| key.id == id);
    let keys = plan.definition.carried.iter().filter(|(_, id)| is_key(*id)).map(|(name, _)| name.as_str());
    let sources: Vec<_> =
        plan.source.into_iter().chain(Table::find(&objects::private_name(METADATA_VIEW))).collect();
    let columns: Vec<_> = keys.chain([SEQUENCE]).collect();
    volatility::require_decided_by(&Query::of_view(flow.query), &sources, &columns).is_ok()
}
