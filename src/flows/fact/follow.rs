//! Keeping a star in step with DDL on its tables.

use std::cell::Cell;

use super::arguments::Definition;
use super::flow_of;
use super::star::Star;
use crate::catalog::{Dataset, Flow, Input, lookups};
use crate::error::{Error, Result, SqlState, remark};
use crate::flow::dimension::Dimension;
use crate::flow::engine::{self, ResultColumns};
use crate::flow::{ColumnChanges, broken, define, table};
use crate::pg::ddl::DropBehavior;
use crate::pg::{Column, Table};

thread_local!(static RESHAPED: Cell<Option<Table>> = const { Cell::new(None) });

/// Lets a new definition drop the columns of the old one, until dropped.
pub(super) struct Reshaping(Option<Table>);

impl Reshaping {
    pub fn begin(table: Table) -> Self {
        Self(RESHAPED.replace(Some(table)))
    }
}

impl Drop for Reshaping {
    fn drop(&mut self) {
        RESHAPED.set(self.0);
    }
}

/// Comes after a statement has altered the fact table.
pub fn target_changed(facts: &mut Dataset, changes: &ColumnChanges) -> Result {
    if RESHAPED.get() == Some(facts.table) {
        return Ok(());
    }
    let held = facts.definition::<ResultColumns>().columns;
    if let Some(name) = held.iter().flatten().find(|name| changes.dropped.contains(name)) {
        return Err(broken(&flow_of(facts), facts, format!("It writes column \"{name}\".")));
    }
    engine::follow_columns(facts, changes);
    check(facts)
}

/// Comes after a statement has altered a table that may be a dimension, and its own definition has followed.
pub fn dimension_changed(table: Table, changes: &ColumnChanges) -> Result {
    for facts in if changes.is_empty() { Vec::new() } else { lookups::facts_of(table) } {
        check(&facts)?;
        // Its feed shows no change, but a fact's time or key may now compare otherwise.
        let is_retyped = |it: &Column| {
            let is_same = |old: &Column| old.data_type.is_integer() && it.data_type.is_integer();
            changes.retyped.iter().any(|(old, _)| old.name == it.name && !is_same(old))
        };
        if Dimension::of(table)?.watched().iter().any(is_retyped) {
            Input::of_source(&flow_of(&facts), table).force_comparison();
        }
    }
    Ok(())
}

fn check(facts: &Dataset) -> Result {
    let flow = flow_of(facts);
    let _owner = flow.enter(facts);
    Star::of(facts, &flow).map(drop).map_err(|error| broken(&flow, facts, error.message))
}

/// Comes after a column that the query uses has changed its type.
pub fn query_retyped(facts: &mut Dataset, flow: &mut Flow) -> Result {
    let definition: Definition = flow.definition();
    if definition.owns_columns() {
        return engine::follow_retyping(facts, flow);
    }
    let _owner = table::enter_for_ddl(facts, flow);
    // The source may no longer have these facts, so no value may change.
    for (holder, given) in engine::result_columns(facts)
        .iter()
        .flatten()
        .zip(flow.query.columns())
        .filter(|_| !definition.is_declared)
    {
        table::widen_to_fit(flow, facts, facts.table, &[&holder.name], &engine::nullable_column(&given))?;
    }
    engine::start_over(facts, flow);
    Ok(())
}

/// As for a table that a flow's query reads, dropping a dimension takes `CASCADE`, which ends the flow.
pub fn tables_dropped(tables: &[Table], behavior: DropBehavior) -> Result {
    for facts in tables.iter().flat_map(|&table| lookups::facts_of(table)) {
        let flow = flow_of(&facts);
        if behavior == DropBehavior::Restrict {
            let message = format!(
                "cannot drop a dimension because flow \"{}\" of {} looks it up",
                flow.name, facts.table
            );
            return Err(Error::new(SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, message)
                .hint("Use DROP ... CASCADE to drop the flow too. The facts stay."));
        }
        facts.lock();
        remark(format!("flow \"{}\" is dropped, and {} keeps its rows", flow.name, facts.table)).notice();
        define::drop_flow(&facts, flow);
    }
    Ok(())
}
