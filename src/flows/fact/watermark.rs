//! Reading a source without a feed: the rows whose watermark is at or after the highest that was loaded.

use serde::{Deserialize, Serialize};
use weir_core::sql::{Fragment, list, sql};

use super::arguments::Definition;
use super::load::{FactSink, LoadKind, load};
use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result, SqlState};
use crate::expectations::{ExpectationCounts, Gate, RowsSeen};
use crate::flow::engine::{self, ResultSink};
use crate::flow::text::exact_text;
use crate::flow::{Outcome, RefreshOptions, Strategy};
use crate::netting::{self, Difference};
use crate::pg::{Column, Row, RowSet, Sql, Type, Value};
use crate::writer::Written;

/// The state table of the rows that were read at the highest watermark, or within the lookback.
const SEEN: &str = "seen";

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct WatermarkState {
    highest: Option<String>,
}

pub(super) fn check(watermark: Option<&Column>, lookback: Option<&str>) -> Result {
    let is_negative = |lookback| Sql::catalog("SELECT $1::interval < '0'").bind(lookback).value();
    match (watermark, lookback) {
        (None, Some(_)) => Err(Error::invalid_argument("lookback needs a watermark")),
        (Some(column), _) if !column.data_type.is_sortable() => {
            Err(Error::invalid_argument(format!("watermark: column \"{}\" has no order", column.name)))
        }
        (Some(column), Some(_)) if !column.data_type.is_time() => Err(Error::new(
            SqlState::ERRCODE_DATATYPE_MISMATCH,
            "lookback needs a watermark that is a date or a timestamp",
        )
        .detail(format!("Column \"{}\" is of type {}.", column.name, column.type_label()))),
        (_, Some(lookback)) if is_negative(lookback) => {
            Err(Error::invalid_argument("lookback must not be negative"))
        }
        _ => Ok(()),
    }
}

pub(super) fn read(
    dataset: &mut Dataset,
    flow: &mut Flow,
    definition: &Definition,
    facts: &FactSink,
    RefreshOptions { full, .. }: RefreshOptions,
) -> Result<Outcome> {
    let column = flow.query.columns()[definition.watermark.expect("a watermark flow")].without_domain();
    let watermark = Watermark { column, lookback: definition.arguments.lookback.as_deref() };
    let before: WatermarkState = if full { WatermarkState::default() } else { flow.state() };
    let rows = watermark.rows_from(&before, &Fragment::of(flow.query.qualified()), None);
    let after = WatermarkState { highest: watermark.highest(&before, &rows) };
    let (mut checked, mut has_news, mut kept) = (ExpectationCounts::default(), false, None);
    if let Some(gate) = Gate::of(dataset, flow, rows.columns())? {
        let news = watermark.leave_out_seen(dataset, &rows, &after, full)?;
        let batch = if before.highest.is_none() { RowsSeen::Whole } else { RowsSeen::New };
        (has_news, kept) = (!news.is_empty(), Some(gate.filter(&news, batch, &mut checked)?));
    }
    let kept = kept.as_ref().unwrap_or(&rows);
    let written =
        if full { facts.reconcile(kept, None)? } else { load(facts.star, kept, LoadKind::Upserts)? };
    flow.set_state(&after);
    let is_idle = written == Written::default() && after == before && !has_news;
    let (strategy, reason) = match () {
        _ if full => (Strategy::Full, Some("a full refresh was asked for")),
        _ if !flow.is_loaded => (Strategy::Full, Some("the first refresh of this definition")),
        _ if is_idle => (Strategy::NoChanges, None),
        _ => (Strategy::Incremental, None),
    };
    Ok(Outcome {
        strategy,
        rows_read: rows.len(),
        written,
        checked,
        is_polled: true,
        reason: reason.map(str::to_owned),
        ..Outcome::default()
    })
}

struct Watermark<'a> {
    column: Column,
    lookback: Option<&'a str>,
}

impl Watermark<'_> {
    /// The rows of `relation` that a refresh in this state must read. A NULL watermark may be new at any time, so those
    /// rows always are. If `held` is given, `relation` is a name for that row set.
    fn rows_from(&self, state: &WatermarkState, relation: &Fragment, held: Option<&RowSet>) -> RowSet {
        let collect = |sql: Sql| held.into_iter().fold(sql, |sql, rows| sql.with(relation, rows)).collect();
        let Some(highest) = &state.highest else {
            return collect(Sql::new(sql!("SELECT * FROM {relation}")));
        };
        let (name, data_type) = (self.column.ident(), self.column.type_name());
        // Worked out first, as a foreign server is only sent conditions that no setting can change.
        let bound: Row = match self.lookback {
            None => Sql::new(sql!("SELECT $1::{data_type}")).bind(highest).value(),
            Some(lookback) => Sql::new(sql!("SELECT ($1::{data_type} - $2::interval)::{data_type}"))
                .bind(highest)
                .bind(lookback)
                .value(),
        };
        let recent = sql!("SELECT * FROM {relation} WHERE {name}::{data_type} >= $1 OR {name} IS NULL");
        collect(Sql::new(recent).bind_value(bound.value(0)))
    }

    fn highest(&self, before: &WatermarkState, rows: &RowSet) -> Option<String> {
        let (name, data_type) = (self.column.ident(), self.column.type_name());
        // An infinite one would hide every row to come.
        let is_usable = if self.column.data_type.is_time() {
            "pg_catalog.isfinite(w)"
        } else if self.column.data_type.widens_to(Type::FLOAT8) {
            "w::text NOT IN ('Infinity', 'NaN')"
        } else {
            "w IS NOT NULL"
        };
        let highest = sql!(
            "SELECT w FROM (SELECT {name}::{data_type} FROM rows UNION ALL SELECT $1::{data_type}) r (w)
             WHERE {is_usable} ORDER BY w DESC LIMIT 1"
        );
        let highest: Option<Row> = Sql::new(highest).with("rows", rows).bind(&before.highest).column().pop();
        highest.map(|row| exact_text(row.value(0)))
    }

    /// The `rows` that the last refresh didn't read too, so that expectations count and quarantine each once. It also
    /// stores the rows that the next refresh will read again.
    fn leave_out_seen(
        &self,
        dataset: &mut Dataset,
        rows: &RowSet,
        after: &WatermarkState,
        full: bool,
    ) -> Result<RowSet> {
        let columns: Vec<_> = rows.columns().iter().map(Column::without_domain).collect();
        let seen = dataset.state_table(SEEN).filter(|_| !full).unwrap_or_else(|| {
            dataset.drop_state_tables();
            dataset.create_state_table(SEEN, sql!("({})", list(columns.iter().map(Column::declaration))))
        });
        let mut news = RowSet::new(rows.columns().to_vec());
        let produce = |visit: &mut dyn FnMut(&[Value]) -> Result| rows.for_each(visit);
        netting::compare(seen, &columns, None, produce, |difference| {
            if let Difference::Missing(values) = difference {
                news.push(values);
            }
            Ok(())
        })?;
        let recent = self.rows_from(after, &sql!("rows"), Some(rows));
        engine::TableEditor::new(seen, columns, &[]).reconcile(&recent)?;
        Ok(news)
    }
}
