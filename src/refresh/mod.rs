//! The one refresh path. It plans, locks, takes one snapshot, runs the flows in order, and moves their cursors in
//! the same transaction. Manual calls, first loads and workers all come through [`run`].

mod by_hand;
mod cascade;
mod graph;
mod locks;
pub mod log;
mod source;
mod supervise;

pub use by_hand::{run_by_hand, run_recorder};
pub use graph::{depends_on, is_running, tables_read_by, with_upstream};
pub use locks::{take_for_definition as lock_all, try_tables};
pub use log::Report;
pub use source::Source;
pub use supervise::Place;

use crate::capture::{self, gaps, setup, triggers};
use crate::catalog::{Dataset, DatasetKind, Feed, Flow, Input, readiness, version};
use crate::error::{Error, Result, SqlState};
use crate::expectations::Counts;
use crate::feed::cleanup::{self, Effort};
use crate::flows;
use crate::pg::timer::DeadlockVictim;
use crate::pg::{Snapshot, Table, Timestamp, Topic, transaction};
use crate::writer::Written;

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Rebuild the requested datasets, though not those upstream.
    pub full: bool,
    pub allow_data_loss: bool,
    /// With `full`, also rebuild the appended tables downstream.
    pub cascade: bool,
    /// First refresh the datasets that they read, as far as the current role owns those.
    pub upstream: bool,
    /// Write nothing for a flow that had nothing to do.
    pub is_scheduled: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    #[default]
    NoChanges,
    Incremental,
    Full,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        ["no_changes", "incremental", "full"][self as usize]
    }
}

/// What one flow did.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub strategy: Strategy,
    pub rows_read: u64,
    pub written: Written,
    /// Events that replaced a different one with the same key and sequence.
    pub ties: u64,
    /// Why the work wasn't incremental.
    pub reason: Option<String>,
    pub checked: Counts,
    /// Whether work can come up with no news of it.
    pub is_polled: bool,
    /// Whether a limit has left work for another refresh.
    pub has_backlog: bool,
}

/// One flow's part in a refresh.
pub struct Run {
    pub flow: Flow,
    pub sources: Vec<Source>,
}

impl Run {
    /// The flow with what it has yet to read, under the active snapshot.
    pub fn of(flow: Flow) -> Result<Self> {
        Ok(Self { sources: Input::of(&flow).into_iter().map(Source::new).collect::<Result<_>>()?, flow })
    }

    pub fn source(&self, table: Table) -> Option<&Source> {
        self.sources.iter().find(|source| source.table() == table)
    }
}

/// Refreshes the datasets, which the current role owns.
pub fn run(mut requested: Vec<Dataset>, options: Options) -> Result<Vec<Report>> {
    version::require_current()?;
    readiness::require_ready()?;
    let (rebuilt, passed) =
        if options.full && options.cascade { cascade::reach(&requested)? } else { Default::default() };
    let wanted: Vec<_> = requested.iter().chain(&rebuilt).map(|dataset| dataset.id).collect();
    let reached: Vec<_> = requested.iter().chain(&passed).map(|dataset| dataset.id).collect();
    requested.extend(passed);
    let plan = graph::plan(requested, options.upstream);
    let _running = graph::Running::begin(&plan)?;
    let (sources, locked) = locks::take(&plan);
    // Repairing capture, or following a change of a source, takes more locks, which writers may wait for.
    let _losing = DeadlockVictim::begin();
    let feeds = prepare(&plan, &sources, &locked)?;

    let (mut reports, mut cascaded) = (Vec::new(), Vec::new());
    let mut snapshot = Snapshot::fresh();
    // A dataset may have been dropped while we waited for it.
    for dataset in plan.iter().filter_map(|dataset| Dataset::with_id(dataset.id)) {
        if options.full
            && reached.contains(&dataset.id)
            && cascade::carries_only_rebuild(&dataset, &cascaded)?
        {
            cascaded.push(dataset.table);
        }
        let options = Options { full: options.full && wanted.contains(&dataset.id), ..options };
        let table = dataset.table;
        let may_widen = dataset.kind == DatasetKind::Append && table.exists();
        let columns = if may_widen { table.columns() } else { Vec::new() };
        reports.extend(supervise::dataset(dataset, |dataset| refresh_dataset(dataset, options, &cascaded))?);
        // Widening rewrites tables and logs, which shows rows that were committed since to any snapshot.
        if may_widen && !table.columns().starts_with(&columns) {
            drop(snapshot);
            snapshot = Snapshot::fresh();
        }
    }
    drop(snapshot);

    // A view that no longer reads a table may have ended its feed.
    let mut remaining = feeds.iter().filter_map(|feed| Feed::with_id(feed.id));
    remaining.try_for_each(|feed| cleanup::clean_up(&feed, Effort::Routine))?;
    Ok(reports)
}

/// Locks the dataset as its refresh would, and in the same order, for a change of its definition.
pub fn lock(dataset: &Dataset) {
    lock_all(std::slice::from_ref(dataset));
}

/// Like [`lock`], for a definition that ends with a refresh of what lies upstream too.
pub fn lock_with_upstream(datasets: Vec<Dataset>) {
    lock_all(&graph::plan(datasets, true));
}

/// Does what must come between the locks and the snapshot, and gives the feeds that will be read.
fn prepare(plan: &[Dataset], sources: &[Table], locked: &[Dataset]) -> Result<Vec<Feed>> {
    let _fresh = Snapshot::fresh();
    if transaction::has_fixed_snapshot() {
        // The rest of a star may have added members, or facts that refer to ours.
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

/// `cascaded` are the datasets whose unread changes all come of this rebuild.
fn refresh_dataset(mut dataset: Dataset, options: Options, cascaded: &[Table]) -> Result<Vec<Report>> {
    // So this transaction's own changes, those of upstream flows too, take the same road as any others.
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
    // A rebuild needs all of the dataset's flows at once.
    let group_size = if options.full { runs.len().max(1) } else { 1 };
    let mut reports = Vec::new();
    for runs in runs.chunks_mut(group_size) {
        let (started_at, _shown) = (Timestamp::now(), supervise::flows(&dataset, runs));
        let outcomes = match dataset.kind {
            DatasetKind::Declared | DatasetKind::Calendar => unreachable!("it has no flow"),
            DatasetKind::Fact => {
                let _owner = runs[0].flow.enter(&dataset);
                vec![flows::fact::refresh(&mut dataset, &mut runs[0], options)?]
            }
            DatasetKind::Append => flows::append::refresh(&dataset, runs, options, cascaded)?,
            DatasetKind::Export => {
                let _owner = runs[0].flow.enter(&dataset);
                vec![flows::export::refresh(&dataset, &mut runs[0], options.full)?]
            }
            DatasetKind::History => flows::history::refresh(&dataset, runs, options)?,
            DatasetKind::View => {
                let _owner = runs[0].flow.enter(&dataset);
                vec![flows::view::refresh(&mut dataset, &mut runs[0], options.full)?]
            }
        };
        for (run, outcome) in runs.iter_mut().zip(outcomes) {
            save_progress(run, &outcome);
            let report = Report::new(&dataset, &run.flow, started_at, outcome);
            if !(options.is_scheduled && report.outcome.strategy == Strategy::NoChanges) {
                report.log();
            }
            reports.push(report);
        }
    }
    if options.full && !options.cascade {
        cascade::refuse_doubling(&dataset, &reports)?;
    }
    Ok(reports)
}

/// Why a full refresh refuses.
pub fn loss(dataset: &Dataset, detail: &str) -> Error {
    Error::wrong_state(format!("a full refresh of {} would lose history", dataset.table))
        .detail(detail)
        .hint("Pass allow_data_loss => true to rebuild it from what is left.")
}

fn save_progress(run: &mut Run, outcome: &Outcome) {
    run.sources.iter_mut().for_each(Source::advance);
    if outcome.strategy != Strategy::NoChanges {
        run.flow.is_loaded = true;
        run.flow.save_progress();
    }
}
