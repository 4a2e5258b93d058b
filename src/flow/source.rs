//! What the flows that read one table, row by row, have in common.

use weir_core::sql::{Ident, list};

use super::define::{self, Reading};
use super::{RefreshOptions, Run, kinds};
use crate::catalog::{Dataset, Feed, Flow, Input, objects};
use crate::error::{Error, Result, SqlState, remark};
use crate::feed::capture::{log, setup};
use crate::pg::timer::DeadlockVictim;
use crate::pg::{Column, Query, Snapshot, Sql, Table};

/// The name that replaces the source's in a flow's query, by [`Query::substitute`].
pub const STAND_IN: &str = "__weir_source";

/// The table that the flow reads row by row, if there is one.
pub fn source_of(flow: &Flow) -> Option<Table> {
    // Its other inputs are lookups, which list no columns.
    Input::of(flow).into_iter().find(|input| input.columns.is_some()).map(|input| input.source)
}

/// The source's columns that the flow reads.
pub fn columns(flow: &Flow, source: Table) -> Result<Vec<Column>> {
    Input::of_source(flow, source).columns.iter().flatten().map(|name| source.column(name)).collect()
}

/// Refuses a source whose changes can't be captured. `hint` is the advice for one that isn't a table.
pub fn check(source: Table, hint: &str) -> Result {
    setup::check(source).map_err(|error| match error.state {
        SqlState::ERRCODE_WRONG_OBJECT_TYPE => {
            error.hint(match Feed::all().iter().find(|feed| feed.changes_view == Some(source)) {
                Some(feed) => format!("Pass the table {} itself.", feed.source),
                None => hint.to_owned(),
            })
        }
        _ => error,
    })
}

/// Refuses a query whose result would depend on how refreshes split the source's rows.
pub fn require_row_by_row(query: &Query, source: Table) -> Result {
    if query.relations().iter().filter(|&&table| table == source).count() != 1 {
        return Err(Error::invalid_argument(format!(
            "the flow's query and expressions must read {source} exactly once"
        ))
        .detail("It stands for the rows that a refresh reads, so they must name it, and not through a view.")
        .hint("To join it with itself, create a materialized view, and read that."));
    }
    if query.combines_rows_of(source) {
        return Err(Error::unsupported(format!("the flow's query and expressions must take each row of {source} by itself"))
            .detail("With aggregates, window functions, DISTINCT, LIMIT or UNION, or with the table in a subquery's \
                     condition or on the nullable side of a join, the result would depend on how refreshes split the rows.")
            .hint("Create a materialized view, and read that."));
    }
    if query.reads_part_of(source) {
        return Err(Error::unsupported(format!(
            "the flow's query must not read {source} with ONLY or TABLESAMPLE"
        ))
        .hint("Choose the rows with WHERE."));
    }
    if query.uses_system_columns() {
        return Err(Error::unsupported("the flow's query and expressions must not use system columns"));
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
pub enum Runs {
    /// The flow reads its source whole, one time, so the source needn't be captured.
    Once,
    Repeatedly,
}

/// Gives the flow its inputs: the source, for the columns that its hidden view uses and `others`, and the tables
/// that it looks things up in.
pub fn connect(dataset: &Dataset, flow: &Flow, source: Table, others: &[String], runs: Runs) -> Result {
    let query = Query::of_view(flow.query);
    let lookups = query.base_relations().into_iter().filter(|&table| table != source);
    let mut readings: Vec<_> = lookups.map(|table| (table, Reading::Whole)).collect();
    let columns = in_table_order(source, &[&used_columns(flow.query, source)[..], others].concat());
    let reading = if runs == Runs::Once { Reading::Whole } else { Reading::Changes(Some(columns.clone())) };
    readings.push((source, reading));
    define::set_inputs(dataset, flow, readings)?;
    Input { columns: Some(columns), ..Input::of_source(flow, source) }.save();
    Ok(())
}

/// Makes the flow read further columns of its source. Unread changes that lack them are applied first.
pub fn add_read_columns(dataset: &Dataset, flow: &Flow, source: Table, columns: &[String]) -> Result {
    if let Some(feed) = Feed::of(source).filter(|_| Input::of_source(flow, source).is_captured) {
        let _victim = DeadlockVictim::begin();
        setup::lock_for_release(source);
        let recorded = log::columns(&feed);
        let missing: Vec<_> =
            columns.iter().filter(|name| recorded.iter().all(|it| it.name != **name)).collect();
        if !missing.is_empty() {
            setup::block_writers(source)?;
            apply_unread_changes(dataset, flow, source, &list(missing.iter().map(|name| Ident(name))))?;
        }
        setup::start(source, Some(columns))?;
    }
    let _fresh = Snapshot::fresh();
    let input = Input::of_source(flow, source);
    let columns = [input.columns.as_deref().unwrap_or_default(), columns].concat();
    Input { columns: Some(in_table_order(source, &columns)), ..input }.save();
    Ok(())
}

fn apply_unread_changes(dataset: &Dataset, flow: &Flow, source: Table, missing: &str) -> Result {
    let _fresh = Snapshot::fresh();
    if Run::of(flow.clone())?.source(source).is_none_or(|it| it.pending() == 0) {
        return Ok(());
    }
    let lack = format!("the changes that flow \"{}\" has yet to read lack {missing}", flow.name);
    if !flow.is_loaded {
        return Err(Error::wrong_state(lack).hint(format!("Refresh {} first.", dataset.table)));
    }
    remark(format!("{lack}, so they are applied first")).notice();
    kinds::refresh(dataset, RefreshOptions::default())
}

fn in_table_order(source: Table, names: &[String]) -> Vec<String> {
    source.columns().into_iter().map(|column| column.name).filter(|name| names.contains(name)).collect()
}

/// The source's columns that a query reads. Only a view's dependencies tell, so the query is briefly stored as one.
pub fn columns_used_by(query: &Query, source: Table) -> Result<Vec<String>> {
    let view = query.store_as(&objects::private_name(format!("draft_{}", std::process::id())))?;
    let columns = used_columns(view, source);
    objects::drop(view);
    Ok(columns)
}

/// The source's columns that a hidden view reads.
pub fn used_columns(view: Table, source: Table) -> Vec<String> {
    Sql::catalog(
        "SELECT attname::text FROM pg_attribute WHERE attrelid = $2 AND attnum > 0 AND ($3 OR attnum IN (
             SELECT refobjsubid FROM pg_depend JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND objid = r.oid
             WHERE ev_class = $1 AND refclassid = 'pg_class'::regclass AND refobjid = $2))",
    )
    .bind(view)
    .bind(source)
    .bind(Query::of_view(view).uses_whole_rows())
    .column()
}

/// The columns that expectations see, once the flow has any.
pub fn incoming_columns(dataset: &Dataset, flow: &Flow) -> Option<Vec<Column>> {
    let mut columns = kinds::of_flow(flow).incoming_columns(dataset, flow)?;
    columns.retain(|column| !column.name.starts_with(log::RESERVED_PREFIX));
    Some(columns).filter(|columns| !columns.is_empty())
}

/// The flow's source, if its rows come in as they are, with no query.
pub fn direct_source(flow: &Flow) -> Option<Table> {
    let is_direct = kinds::of_flow(flow).reads_row_by_row(flow) && argument(flow, "query").is_null();
    is_direct.then(|| source_of(flow)).flatten()
}

/// Whether it is a `once` flow that has had its run.
pub fn is_finished(flow: &Flow) -> bool {
    flow.is_loaded && argument(flow, "once") == true
}

/// One of the arguments that the flow's function was given.
pub fn argument(flow: &Flow, name: &str) -> serde_json::Value {
    flow.definition::<serde_json::Value>()["arguments"][name].clone()
}
