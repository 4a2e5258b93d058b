//! The one refresh path. It orders and locks the datasets, takes one snapshot, runs the flows, and moves their cursors
//! in the same transaction. Manual calls, first loads and workers all come through [`run`].

mod by_hand;
mod cascade;
pub mod inspect;
pub mod log;
mod supervise;

pub use by_hand::{run_by_hand, run_failure_logger};
pub use log::Report;
pub use supervise::{RefreshSite, is_running};

use crate::catalog::{Dataset, Feed, Flow, Topic, readiness, version};
use crate::error::{Error, Result, SqlState};
use crate::feed::capture::{self, gaps, setup, triggers};
use crate::feed::cleanup::{self, Effort};
use crate::flow::{Kind, RefreshOptions, Run, Source, Strategy, kinds, locks, order};
use crate::flows;
use crate::pg::timer::DeadlockVictim;
use crate::pg::{Snapshot, Table, Timestamp, transaction};

/// Every kind of flow. No other place lists them.
const KINDS: &[&dyn Kind] = &[
    &flows::append::Append,
    &flows::calendar::Calendar,
    &flows::declared::Declared,
    &flows::export::Export,
    &flows::fact::Fact,
    &flows::files::Files,
    &flows::history::History,
    &flows::view::View,
];

pub fn register_kinds() {
    let refresh = |dataset: &Dataset, options| run(vec![dataset.clone()], options).map(drop);
    kinds::register(kinds::Registry { kinds: KINDS, refresh });
}

/// Refreshes the datasets, which the current role owns.
pub fn run(mut requested: Vec<Dataset>, options: RefreshOptions) -> Result<Vec<Report>> {
    version::require_current()?;
    readiness::require_ready()?;
    let (rebuilt, on_the_way) =
        if options.full && options.cascade { cascade::datasets(&requested)? } else { Default::default() };
    let to_rebuild: Vec<_> = requested.iter().chain(&rebuilt).map(|dataset| dataset.id).collect();
    let in_cascade: Vec<_> = requested.iter().chain(&on_the_way).map(|dataset| dataset.id).collect();
    requested.extend(on_the_way);
    let plan = if options.upstream { order::with_owned_upstream(requested) } else { order::of(requested) };
    let _running = supervise::Running::begin(&plan)?;
    let (sources, locked) = locks::take(&plan);
    // Repairing capture, or adapting to an altered source, takes more locks. In a deadlock over those, the refresh must
    // fail and not a writer.
    let _victim = DeadlockVictim::begin();
    let feeds = prepare(&plan, &sources, &locked)?;

    let (mut reports, mut cascaded) = (Vec::new(), Vec::new());
    let mut snapshot = Snapshot::fresh();
    // A dataset may have been dropped while we waited for it.
    for dataset in plan.iter().filter_map(|dataset| Dataset::with_id(dataset.id)) {
        if options.full
            && in_cascade.contains(&dataset.id)
            && cascade::carries_only_rebuild(&dataset, &cascaded)?
        {
            cascaded.push(dataset.table);
        }
        let options = RefreshOptions { full: options.full && to_rebuild.contains(&dataset.id), ..options };
        let table = dataset.table;
        let may_widen = kinds::of(&dataset).profile().is_append_only && table.exists();
        let columns = if may_widen { table.columns() } else { Vec::new() };
        reports.extend(supervise::run(dataset, |dataset| refresh_dataset(dataset, options, &cascaded))?);
        // Widening a column rewrites tables and logs, and even an old snapshot sees every row of a rewritten table.
        if may_widen && !table.columns().starts_with(&columns) {
            drop(snapshot);
            snapshot = Snapshot::fresh();
        }
    }
    drop(snapshot);

    // A view that no longer reads a table may have ended its feed.
    let mut remaining = feeds.iter().filter_map(|feed| Feed::with_id(feed.id));
    remaining.try_for_each(|feed| cleanup::clean_up(&feed, Effort::Routine, kinds::may_skip_changes))?;
    Ok(reports)
}

/// Checks and repairs the feeds that will be read, and returns them. Runs after the locks are taken, and before the
/// snapshot is.
fn prepare(plan: &[Dataset], sources: &[Table], locked: &[Dataset]) -> Result<Vec<Feed>> {
    let _fresh = Snapshot::fresh();
    if transaction::has_fixed_snapshot() {
        // Other tables of a star schema may have added members, or facts that refer to ours, after our snapshot.
        for other in locked.iter().filter(|it| plan.iter().all(|planned| planned.id != it.id)) {
            let is_new =
                || Error::conflict(format!("{} was made after this transaction's snapshot", other.table));
            Flow::of(&Dataset::with_id(other.id).ok_or_else(is_new)?).iter().for_each(Flow::require_current);
        }
    }
    let feeds = Feed::of_any(sources);
    for feed in &feeds {
        if !feed.source.exists() {
            return Err(Error::conflict("a source of the refresh has been dropped"));
        }
        setup::require_idle(feed.source)?;
        triggers::require_undistributed(feed.source)?;
        gaps::repair(feed)?;
        if transaction::has_fixed_snapshot() {
            triggers::require_unrewritten(feed.source)?;
            gaps::require_known(feed)?;
        }
    }
    Ok(feeds)
}

/// `cascaded` are the datasets whose unread changes were all made by this full refresh.
fn refresh_dataset(mut dataset: Dataset, options: RefreshOptions, cascaded: &[Table]) -> Result<Vec<Report>> {
    // This gives the transaction's own changes a version, so flows read them like any others. That includes what
    // upstream flows have just written.
    capture::close_batches();
    if !dataset.table.exists() {
        return Err(match transaction::has_fixed_snapshot() {
            true => Error::conflict("a dataset was dropped after this transaction's snapshot"),
            false => Error::new(SqlState::ERRCODE_UNDEFINED_TABLE, "the dataset has been dropped"),
        });
    }
    if !options.is_scheduled {
        Topic::Dataset(dataset.id).announce();
    }
    let flows = Flow::of(&dataset);
    if transaction::has_fixed_snapshot() {
        flows.iter().for_each(Flow::require_current);
        triggers::require_unrewritten(dataset.table)?;
    }
    let mut runs = flows.into_iter().map(Run::of).collect::<Result<Vec<_>>>()?;
    for source in runs.iter_mut().flat_map(|run| &mut run.sources) {
        source.is_cascaded = cascaded.contains(&source.table());
    }
    // A full refresh needs all of the dataset's flows at once.
    let group_size = if options.full { runs.len().max(1) } else { 1 };
    let mut reports = Vec::new();
    for runs in runs.chunks_mut(group_size) {
        let (started_at, _progress) = (Timestamp::now(), supervise::begin_flows(&dataset, runs));
        let outcomes = kinds::of_flow(&runs[0].flow).refresh(&mut dataset, runs, options)?;
        for (run, outcome) in runs.iter_mut().zip(outcomes) {
            run.sources.iter_mut().for_each(Source::advance);
            let has_worked = outcome.strategy != Strategy::NoChanges;
            if has_worked {
                run.flow.is_loaded = true;
                run.flow.save_progress();
            }
            let report = Report::new(dataset.table, &run.flow, started_at, outcome);
            if has_worked || !options.is_scheduled {
                report.log(&dataset);
            }
            reports.push(report);
        }
    }
    if options.full && !options.cascade {
        cascade::refuse_doubling(&dataset, &reports)?;
    }
    Ok(reports)
}
