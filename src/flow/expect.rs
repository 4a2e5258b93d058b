//! Adding and dropping expectations.

use std::collections::HashMap;

use super::define::IfExists;
use super::{Profile, RefreshOptions, kinds, locks, source};
use crate::catalog::{Binding, Dataset, Expectation, Flow, OnViolation, Topic, readiness};
use crate::error::{Error, Result, SqlState, remark};
use crate::expectations::{Condition, bind_text};
use crate::pg::session::Settings;
use crate::pg::{Snapshot, Table};

/// Each expectation takes a column of the queries that check it, and the server allows only so many.
const MAX_EXPECTATIONS: usize = 200;

/// For each flow's name, pairs of an incoming column and another name that a condition may use for it.
pub type Aliases = HashMap<String, Vec<(String, String)>>;

pub fn add(
    table: Table,
    name: String,
    condition: String,
    on_violation: OnViolation,
    if_exists: IfExists,
    aliases: &Aliases,
) -> Result {
    if name.is_empty() {
        return Err(Error::invalid_argument("name must not be empty"));
    }
    let (dataset, _fresh) = lock(table)?;
    if let Profile { takes_expectations: false, label, .. } = kinds::of(&dataset).profile() {
        return Err(Error::wrong_kind(format!("{label} {table} cannot have expectations"))
            .hint("Put them on the dataset that it reads."));
    }
    let (former, others): (Vec<_>, Vec<_>) =
        Expectation::of(&dataset).into_iter().partition(|it| it.name == name);
    match former.first() {
        Some(_) if if_exists == IfExists::Fail => {
            let message = format!("{table} already has an expectation \"{name}\"");
            return Err(Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, message)
                .hint("Pass replace => true to change it."));
        }
        Some(former) if (&former.condition, former.on_violation) == (&condition, on_violation) => {
            return Ok(());
        }
        None if others.len() >= MAX_EXPECTATIONS => {
            let message = format!("a dataset can have at most {MAX_EXPECTATIONS} expectations");
            return Err(Error::new(SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED, message));
        }
        _ => {}
    }
    let expectation = Expectation { id: 0, name, condition, on_violation, settings: Settings::current() };
    // The dataset may have no flow yet, and so no columns. The syntax can still be checked.
    match Condition::parse(&dataset, &expectation, &[]) {
        Err(error) if error.state == SqlState::ERRCODE_SYNTAX_ERROR => return Err(error),
        _ => {}
    }
    let with_columns =
        |flow: Flow| source::incoming_columns(&dataset, &flow).map(|incoming| (flow, incoming));
    let flows: Vec<_> = Flow::of(&dataset).into_iter().filter_map(with_columns).collect();
    let aliases = |flow: &Flow| aliases.get(&flow.name).map_or(&[][..], Vec::as_slice);
    for (flow, incoming) in &flows {
        let (_, read) = Condition::parse_with_aliases(&dataset, &expectation, incoming, aliases(flow))?;
        if let Some(table) = source::direct_source(flow) {
            source::add_read_columns(&dataset, flow, table, &read)?;
        }
    }
    former.iter().for_each(|former| former.delete(&dataset));
    expectation.insert(&dataset);
    let expectation = Expectation::of(&dataset).pop().expect("it is the newest");
    for (flow, incoming) in &flows {
        bind_text(&dataset, flow, &expectation, incoming, aliases(flow))?;
    }
    take_effect(&dataset, &[former, vec![expectation]].concat())
}

pub fn drop(table: Table, name: &str) -> Result {
    let (dataset, _fresh) = lock(table)?;
    let expectation = Expectation::of(&dataset).into_iter().find(|it| it.name == name).ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, format!("{table} has no expectation \"{name}\""))
            .hint("weir.expectations lists the expectations.")
    })?;
    expectation.delete(&dataset);
    take_effect(&dataset, &[expectation])
}

/// Drops the expectations whose hidden views have gone with something that their conditions used.
pub fn follow_dropped_views(views: &[Table]) {
    for binding in Binding::of_views(views) {
        let Some(dataset) = Flow::with_id(binding.flow).as_ref().map(Dataset::of_flow) else { continue };
        dataset.lock();
        for expectation in Expectation::of(&dataset).into_iter().filter(|it| it.id == binding.expectation) {
            remark(format!("expectation \"{}\" of {} is dropped", expectation.name, dataset.table)).notice();
            expectation.delete(&dataset);
            record_change(&dataset, &[expectation]);
        }
    }
}

fn lock(table: Table) -> Result<(Dataset, Snapshot)> {
    readiness::prepare_for_definition()?;
    locks::for_dataset(&Dataset::owned(table)?);
    let fresh = Snapshot::fresh();
    let dataset = Dataset::owned(table)?;
    Flow::of(&dataset).iter().for_each(Flow::require_current);
    Ok((dataset, fresh))
}

fn take_effect(dataset: &Dataset, changed: &[Expectation]) -> Result {
    if record_change(dataset, changed) {
        kinds::refresh(dataset, RefreshOptions::default())?;
    }
    Ok(())
}

/// Tells caches and other transactions of the change. Returns whether it has made a loaded view's rows wrong.
fn record_change(dataset: &Dataset, changed: &[Expectation]) -> bool {
    let is_filter = changed.iter().any(|it| it.on_violation.discards());
    dataset.table.invalidate();
    // The change may fix a failing refresh, so wake the scheduler.
    Topic::Dataset(dataset.id).announce();
    let mut is_outdated = false;
    for mut flow in Flow::of(dataset) {
        if is_filter && kinds::equals_query(dataset) {
            is_outdated = std::mem::take(&mut flow.is_loaded);
        }
        // A refresh under an older snapshot, which wouldn't see the change, must now fail.
        flow.save_progress();
    }
    is_outdated
}
