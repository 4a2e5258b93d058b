//! The statements that declare nothing, and so act each time.

use weir_core::script::{Command, DryRunAction, Effect, Kind, Name, Ordinary};
use weir_core::sql::{Fragment, sql};

use super::{Action, Progress, require_kind, settings};
use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result, SqlState};
use crate::feed::capture;
use crate::flow::RefreshOptions;
use crate::flow::declaration::{find, require};
use crate::pg::{Snapshot, Sql};
use crate::refresh;

pub(super) fn run(command: &Command, progress: &mut Progress) -> Result {
    let _fresh = Snapshot::fresh();
    let step = match command {
        Command::Run(ordinary) => {
            run_ordinary(ordinary, progress)?;
            (ordinary.summary.clone(), Action::Run)
        }
        Command::Refresh { kind, name, is_full } => {
            let (dataset, options) = (
                dataset(*kind, name)?,
                RefreshOptions { full: *is_full, upstream: true, ..Default::default() },
            );
            if !progress.is_dry_run {
                let id = dataset.id;
                refresh::run(vec![dataset], options)?;
                progress.loaded.extend(progress.outdated.remove_entry(&id));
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
    progress.steps.push(step);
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

fn run_ordinary(ordinary: &Ordinary, progress: &mut Progress) -> Result {
    if let (Some((name, _)), Effect::ReplacesTable) = (&ordinary.table, ordinary.effect) {
        make_way(name)?;
    }
    // So that its changes are a version of their own.
    capture::close_batches();
    match &ordinary.sql {
        Some(sql) if progress.is_dry_run => rehearse(sql, progress),
        sql => sql.iter().for_each(|sql| Sql::new(sql).run_as_client()),
    }
    capture::close_batches();
    if ordinary.effect == Effect::Other {
        progress.note_writes();
    }
    let _fresh = Snapshot::fresh();
    ordinary
        .table
        .iter()
        .try_for_each(|(name, properties)| settings::set_properties(require(name), properties).map(drop))
}

fn rehearse(sql: &Fragment, progress: &mut Progress) {
    match DryRunAction::of(sql) {
        DryRunAction::Run => return Sql::new(sql).run_as_client(),
        DryRunAction::Check(check) => Sql::new(check).run_as_client(),
        DryRunAction::Skip => {}
    }
    progress.has_left_out = true;
}

/// For `CREATE OR REPLACE TABLE`. A namesake further down the search path is not in the new table's way.
fn make_way(name: &Name) -> Result {
    let schema = name
        .schema
        .clone()
        .or_else(|| Sql::new("SELECT pg_catalog.current_schema()::pg_catalog.text").value());
    let Some(table) = find(&Name { schema, name: name.name.clone() }) else { return Ok(()) };
    // Taken first, so that no flow starts to read it after the check.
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
