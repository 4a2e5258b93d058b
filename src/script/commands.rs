//! The statements that declare nothing, and so run each time that the script is applied.

use weir_core::script::{Command, DryRunAction, Effect, Kind, Name, Ordinary};
use weir_core::sql::{Fragment, sql};

use super::{Action, Execution, require_kind, settings};
use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result, SqlState};
use crate::feed::capture;
use crate::flow::RefreshOptions;
use crate::flow::declaration::{find, require};
use crate::pg::{Snapshot, Sql};
use crate::refresh;

pub(super) fn run(command: &Command, execution: &mut Execution) -> Result {
    let _fresh = Snapshot::fresh();
    let step = match command {
        Command::Run(ordinary) => {
            run_ordinary(ordinary, execution)?;
            (ordinary.summary.clone(), Action::Run)
        }
        Command::Refresh { kind, name, is_full } => {
            let dataset = dataset(*kind, name)?;
            if !execution.is_dry_run {
                let options = RefreshOptions { full: *is_full, upstream: true, ..Default::default() };
                refresh::run(vec![dataset.clone()], options)?;
                execution.loaded.extend(execution.outdated.remove_entry(&dataset.id));
            }
            (name.to_string(), Action::Refresh)
        }
        Command::Drop { name, if_exists: true, .. } if find(name).is_none() => {
            (name.to_string(), Action::Unchanged)
        }
        Command::Drop { kind, name, .. } => {
            Sql::new(sql!("DROP TABLE {}", dataset(*kind, name)?.table.qualified())).run();
            (name.to_string(), Action::Drop)
        }
        Command::DropFlow { name, target, if_exists } => (name.clone(), drop_flow(name, target, *if_exists)?),
        Command::Declare(_) | Command::CreateFlow { .. } => unreachable!("a declaration is no command"),
    };
    execution.steps.push(step);
    Ok(())
}

fn dataset(kind: Kind, name: &Name) -> Result<Dataset> {
    let dataset = Dataset::owned(require(name))?;
    require_kind(&dataset, kind).map(|()| dataset)
}

fn drop_flow(name: &str, target: &Name, if_exists: bool) -> Result<Action> {
    let dataset = find(target).and_then(Dataset::of);
    if if_exists && !dataset.iter().flat_map(Flow::of).any(|flow| flow.name == name) {
        return Ok(Action::Unchanged);
    }
    Sql::new("SELECT weir.drop_flow($1, $2)").bind(require(target)).bind(name).run();
    Ok(Action::Drop)
}

fn run_ordinary(ordinary: &Ordinary, execution: &mut Execution) -> Result {
    if let (Some((name, _)), Effect::ReplacesTable) = (&ordinary.table, ordinary.effect) {
        drop_replaced_table(name)?;
    }
    // The statement's changes get a version of their own.
    capture::close_batches();
    match &ordinary.sql {
        Some(sql) if execution.is_dry_run => dry_run(sql, execution),
        sql => sql.iter().for_each(|sql| Sql::new(sql).run_as_client()),
    }
    capture::close_batches();
    if ordinary.effect == Effect::Other {
        // The statement may have written to the sources of the datasets loaded so far.
        execution.outdated.extend(std::mem::take(&mut execution.loaded));
    }
    let _fresh = Snapshot::fresh();
    let Some((name, properties)) = &ordinary.table else { return Ok(()) };
    settings::set_properties(require(name), properties).map(drop)
}

fn dry_run(sql: &Fragment, execution: &mut Execution) {
    match DryRunAction::of(sql) {
        DryRunAction::Run => return Sql::new(sql).run_as_client(),
        DryRunAction::Check(check) => Sql::new(check).run_as_client(),
        DryRunAction::Skip => {}
    }
    execution.has_skipped = true;
}

/// Drops the table that `CREATE OR REPLACE TABLE` replaces, but not one further down the search path.
fn drop_replaced_table(name: &Name) -> Result {
    let current_schema = || Sql::new("SELECT pg_catalog.current_schema()::pg_catalog.text").value();
    let schema = name.schema.clone().or_else(current_schema);
    let Some(table) = find(&Name { schema, name: name.name.clone() }) else { return Ok(()) };
    // The lock comes first, so that no flow starts to read the table after the check.
    Sql::new(sql!("LOCK TABLE {}", table.qualified())).run();
    let _latest = Snapshot::latest();
    let reason = match Flow::reading(&[table]).first() {
        Some(flow) => format!("flow \"{}\" of {} reads it", flow.name, Dataset::of_flow(flow).table),
        None if Dataset::of(table).is_some() => "pg_weir keeps it".to_owned(),
        None => {
            Sql::new(sql!("DROP TABLE {}", table.qualified())).run();
            return Ok(());
        }
    };
    let message = format!("cannot replace table {table} because {reason}");
    Err(Error::new(SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, message)
        .hint("Write CREATE TABLE IF NOT EXISTS, or drop the datasets first."))
}
