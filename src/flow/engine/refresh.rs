//! One refresh of a view: the cheapest way that is sure to be right, and a plainer one if that fails.

use std::cell::RefCell;
use std::time::Instant;

use weir_core::sql::Fragment;

use super::compile::{Compiled, Maintenance};
use super::storage::Storage;
use super::target::ResultSink;
use super::{Progress, RefreshMode, allow_recomputation, announce_recomputation, executor, refresh_mode};
use crate::catalog::Dataset;
use crate::error::{Result, SqlState};
use crate::expectations::{ExpectationCounts, RowsSeen};
use crate::flow::{Outcome, Run, Source, Strategy, define};
use crate::pg::{Role, RowSet, Sql, session, transaction};
use crate::writer::Written;

/// The rules' statements find rows one by one, in pages that tend to be cached. At the server's usual prices the
/// planner would rather read whole tables, or reach thousands of rows from a table that hasn't changed.
const PLANNER_SETTINGS: &[(&str, &str)] =
    &[("jit", "off"), ("seq_page_cost", "0.3"), ("random_page_cost", "0.3"), ("cpu_index_tuple_cost", "0.1")];

/// Keeps the state tables in the dataset, and gives the query's rows to `target`.
pub fn refresh_into(
    dataset: &mut Dataset,
    run: &mut Run,
    full: bool,
    target: &dyn ResultSink,
) -> Result<Outcome> {
    let compiled = Compiled::of(dataset, &run.flow)?;
    if let Err(reason) = &compiled.maintenance {
        allow_recomputation(dataset, &run.flow, reason)?;
    }
    let mut progress: Progress = run.flow.state();
    let was_stored = progress.plan.take();
    progress.failure = None;
    let mut view = View { dataset, run, compiled: &compiled, target, progress, checked: RefCell::default() };
    let outcome = match &compiled.maintenance {
        _ if !compiled.is_served_by(view.run.sources.iter().map(|source| &source.input)) => view.reconnect(),
        Err(reason) => view.recompute(reason.clone()),
        Ok(maintenance) => {
            view.maintain(maintenance, was_stored.as_ref() == Some(&maintenance.fingerprint), full)
        }
    }?;
    view.run.flow.set_state(&view.progress);
    Ok(Outcome { checked: view.checked.take(), ..outcome })
}

struct View<'a> {
    dataset: &'a mut Dataset,
    run: &'a mut Run,
    compiled: &'a Compiled,
    target: &'a dyn ResultSink,
    progress: Progress,
    /// The expectations' counts, from the last way that was tried.
    checked: RefCell<ExpectationCounts>,
}

impl View<'_> {
    fn maintain(&mut self, maintenance: &Maintenance, is_same_plan: bool, full: bool) -> Result<Outcome> {
        // The rules join the log with the tables, which disagree until the detach ends. State tables that were loaded
        // now would later have the partition's rows deleted a second time.
        if let Err(pending) = self.sources(maintenance).try_for_each(Source::require_no_pending_detach) {
            return self.recompute(pending.message);
        }
        let mut storage = Storage::of(self.dataset, &maintenance.plan).filter(|_| is_same_plan);
        let reason = match (self.reason_to_reload(maintenance, full), &storage) {
            (Some(reason), _) => reason.to_owned(),
            (None, None) => "what the query reads or stores has been altered".to_owned(),
            (None, Some(stored)) => match self.fold_changes(maintenance, stored) {
                Ok(outcome) => return Ok(self.stored(maintenance, outcome)),
                Err(error) if self.target.is_final(&error) => return Err(error),
                // The rules also evaluate rows that were never together, or came and went, and those can fail.
                Err(error) => {
                    // A key that is too long for its index needs an index of another kind.
                    storage.take_if(|_| error.state == SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED);
                    format!("the changes could not be applied: {}", error.message)
                }
            },
        };
        let mut reloaded = self.reload(maintenance, storage.as_ref());
        if storage.is_some()
            && reloaded.as_ref().is_err_and(|it| it.state == SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED)
        {
            reloaded = self.reload(maintenance, None);
        }
        match reloaded {
            Ok(counts) => Ok(self.stored(maintenance, full_outcome(counts, reason))),
            Err(error) if self.target.is_final(&error) => Err(error),
            // If the fault is in the query itself, this raises it as the user would expect to see it.
            Err(error) => {
                let reason = format!("an intermediate result could not be stored: {}", error.message);
                let outcome = self.recompute(reason.clone())?;
                if !self.run.flow.is_loaded {
                    announce_recomputation(self.dataset, &self.run.flow, &reason)?;
                }
                self.progress.failure = Some(reason);
                Ok(outcome)
            }
        }
    }

    fn reason_to_reload(&self, maintenance: &Maintenance, full: bool) -> Option<&'static str> {
        let (flow, changes) = (&self.run.flow, self.pending(maintenance));
        let tables = maintenance.sources.iter().map(|(table, _)| *table);
        Some(if !flow.is_loaded {
            "the first refresh of this definition"
        } else if full {
            "a full refresh was asked for"
        } else if !self.sources(maintenance).all(Source::is_complete) {
            "some changes of a source were not recorded"
        } else if refresh_mode(flow) == RefreshMode::Auto
            && self.progress.costs.favour_recomputing(changes, tables)
        {
            "so much has changed that recomputing is cheaper"
        } else {
            return None;
        })
    }

    fn sources(&self, maintenance: &Maintenance) -> impl Iterator<Item = &Source> {
        maintenance.sources.iter().filter_map(|(table, _)| self.run.source(*table))
    }

    fn pending(&self, maintenance: &Maintenance) -> u64 {
        self.sources(maintenance).map(Source::pending).sum()
    }

    fn fold_changes(&mut self, maintenance: &Maintenance, storage: &Storage) -> Result<Outcome> {
        let (started, rows_read) = (Instant::now(), self.pending(maintenance));
        if rows_read == 0 {
            return Ok(Outcome::default());
        }
        let written = transaction::attempt(|| {
            let settings = session::become_role(Role::current());
            PLANNER_SETTINGS.iter().for_each(|(name, value)| settings.set(name, value));
            let changes = executor::maintain(storage, self.run, maintenance)?;
            changes.map_or(Ok(Written::default()), |changes| {
                self.target.apply(&self.check(changes, RowsSeen::Signed)?)
            })
        })?;
        self.progress.costs.record_changes(started, rows_read);
        Ok(Outcome { strategy: Strategy::Incremental, rows_read, written, ..Outcome::default() })
    }

    /// Recomputes the state tables, and the view from them.
    fn reload(&mut self, maintenance: &Maintenance, former: Option<&Storage>) -> Result<(u64, Written)> {
        let (started, plan, mut dataset) = (Instant::now(), &maintenance.plan, self.dataset.clone());
        let counts = transaction::attempt(|| {
            let storage = Storage::load(&mut dataset, maintenance, former)?;
            self.reconcile(Some(&plan.locator()), &plan.query(&storage.names()))
        })?;
        *self.dataset = dataset;
        self.progress
            .costs
            .record_recomputation(started, maintenance.sources.iter().map(|(table, _)| *table));
        Ok(counts)
    }

    /// Recomputes the view from its own query. The state tables fall behind.
    fn recompute(&self, reason: String) -> Result<Outcome> {
        Ok(full_outcome(self.reconcile(None, &self.compiled.query)?, reason))
    }

    /// New cursors start later than this refresh's snapshot, so the state tables wait for the next.
    fn reconnect(&mut self) -> Result<Outcome> {
        define::set_inputs(self.dataset, &self.run.flow, self.compiled.readings())?;
        self.run.sources.clear();
        self.recompute("the query reads other tables or columns than before".to_owned())
    }

    fn reconcile(&self, locator: Option<&[usize]>, query: &Fragment) -> Result<(u64, Written)> {
        let rows = self.check(Sql::new(query).collect(), RowsSeen::Whole)?;
        Ok((rows.len(), self.target.reconcile(&rows, locator)?))
    }

    /// The rows that the view's expectations let in.
    fn check(&self, rows: RowSet, batch: RowsSeen) -> Result<RowSet> {
        let Some(gate) = &self.compiled.gate else { return Ok(rows) };
        self.checked.take();
        gate.filter(&rows, batch, &mut self.checked.borrow_mut())
    }

    fn stored(&mut self, maintenance: &Maintenance, outcome: Outcome) -> Outcome {
        self.progress.plan = Some(maintenance.fingerprint.clone());
        outcome
    }
}

fn full_outcome((rows_read, written): (u64, Written), reason: String) -> Outcome {
    Outcome { strategy: Strategy::Full, rows_read, written, reason: Some(reason), ..Outcome::default() }
}
