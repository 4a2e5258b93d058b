//! One refresh of a view. It applies the changes if it can, or else reloads the state tables, or else runs the query.

use std::time::Instant;

use weir_core::sql::Fragment;

use super::compile::{Compiled, Maintenance};
use super::storage::StateTables;
use super::{EngineState, RefreshMode, allow_recomputation, announce_recomputation, executor, refresh_mode};
use crate::catalog::Dataset;
use crate::error::{Error, Result, SqlState};
use crate::expectations::{ExpectationCounts, RowsSeen};
use crate::flow::{Outcome, Run, Source, Strategy, define};
use crate::pg::{Role, RowSet, Sql, session, transaction};
use crate::writer::Written;

/// The rules' statements find rows one by one, in pages that tend to be cached. At the server's usual prices the
/// planner would rather read whole tables, or reach thousands of rows from a table that hasn't changed.
const PLANNER_SETTINGS: &[(&str, &str)] =
    &[("jit", "off"), ("seq_page_cost", "0.3"), ("random_page_cost", "0.3"), ("cpu_index_tuple_cost", "0.1")];

/// Where a refresh puts a query's rows: a view's own table, or a fact table. A call that fails is rolled back, and the
/// refresh may then fall back to recomputing.
pub trait ResultSink {
    /// Writes net changes, whose last column is their sign.
    fn apply(&self, changes: &RowSet) -> Result<Written>;

    /// Makes the table equal to `rows`. If later refreshes will apply changes, `locator` has the positions of the
    /// columns that best tell rows apart.
    fn reconcile(&self, rows: &RowSet, locator: Option<&[usize]>) -> Result<Written>;

    /// Whether recomputing would only raise the same error again.
    fn is_final(&self, _: &Error) -> bool {
        false
    }
}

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
    let mut state: EngineState = run.flow.state();
    let stored_plan = state.plan.take();
    state.failure = None;
    let mut view =
        ViewRefresh { dataset, run, compiled: &compiled, target, state, checked: Default::default() };
    let outcome = match &compiled.maintenance {
        _ if !compiled.is_served_by(&view.run.sources) => view.reconnect(),
        Err(reason) => view.recompute(reason.clone()),
        Ok(maintenance) => view.maintain(maintenance, stored_plan, full),
    }?;
    view.run.flow.set_state(&view.state);
    Ok(Outcome { checked: view.checked, ..outcome })
}

struct ViewRefresh<'a> {
    dataset: &'a mut Dataset,
    run: &'a mut Run,
    compiled: &'a Compiled,
    target: &'a dyn ResultSink,
    state: EngineState,
    /// The expectations' counts, from the last attempt.
    checked: ExpectationCounts,
}

impl ViewRefresh<'_> {
    fn maintain(
        &mut self,
        maintenance: &Maintenance,
        stored_plan: Option<String>,
        full: bool,
    ) -> Result<Outcome> {
        // The rules join the log with the tables, which disagree until the detach ends. State tables that were loaded
        // now would later have the partition's rows deleted a second time.
        let detaching = self.sources(maintenance).try_for_each(Source::require_no_pending_detach);
        if let Err(error) = detaching {
            return self.recompute(error.message);
        }
        let same_plan = stored_plan.filter(|fingerprint| *fingerprint == maintenance.fingerprint);
        let mut states = same_plan.and_then(|_| StateTables::of(self.dataset, &maintenance.plan));
        let is_too_long = |error: &Error| error.state == SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED;
        let reason = match (self.reason_to_reload(maintenance, full), &states) {
            (Some(reason), _) => reason.to_owned(),
            (None, None) => "what the query reads or stores has been altered".to_owned(),
            (None, Some(stored)) => match self.apply_changes(maintenance, stored) {
                Ok(outcome) => return Ok(self.mark_current(maintenance, outcome)),
                Err(error) if self.target.is_final(&error) => return Err(error),
                // The rules also evaluate pairs of rows that never existed at the same time, and rows that have since
                // been deleted. An expression can fail on those, though the query itself would not.
                Err(error) => {
                    // A key that is too long for its index needs an index of another kind.
                    states.take_if(|_| is_too_long(&error));
                    format!("the changes could not be applied: {}", error.message)
                }
            },
        };
        let mut reloaded = self.reload(maintenance, states.as_ref());
        if states.is_some() && reloaded.as_ref().is_err_and(is_too_long) {
            reloaded = self.reload(maintenance, None);
        }
        match reloaded {
            Ok(outcome) => Ok(self.mark_current(maintenance, Outcome { reason: Some(reason), ..outcome })),
            Err(error) if self.target.is_final(&error) => Err(error),
            // If the fault is in the query itself, this raises it as the user would expect to see it.
            Err(error) => {
                let reason = format!("an intermediate result could not be stored: {}", error.message);
                let outcome = self.recompute(reason.clone())?;
                if !self.run.flow.is_loaded {
                    announce_recomputation(self.dataset, &self.run.flow, &reason)?;
                }
                self.state.failure = Some(reason);
                Ok(outcome)
            }
        }
    }

    fn reason_to_reload(&self, maintenance: &Maintenance, full: bool) -> Option<&'static str> {
        let (flow, changes) = (&self.run.flow, self.pending(maintenance));
        Some(if !flow.is_loaded {
            "the first refresh of this definition"
        } else if full {
            "a full refresh was asked for"
        } else if !self.sources(maintenance).all(Source::is_complete) {
            "some changes of a source were not recorded"
        } else if refresh_mode(flow) == RefreshMode::Auto
            && self.state.costs.favour_recomputing(changes, maintenance.tables())
        {
            "so much has changed that recomputing is cheaper"
        } else {
            return None;
        })
    }

    fn sources(&self, maintenance: &Maintenance) -> impl Iterator<Item = &Source> {
        maintenance.tables().filter_map(|table| self.run.source(table))
    }

    fn pending(&self, maintenance: &Maintenance) -> u64 {
        self.sources(maintenance).map(Source::pending).sum()
    }

    fn apply_changes(&mut self, maintenance: &Maintenance, states: &StateTables) -> Result<Outcome> {
        let (started, rows_read) = (Instant::now(), self.pending(maintenance));
        if rows_read == 0 {
            return Ok(Outcome::default());
        }
        let written = transaction::attempt(|| {
            let settings = session::become_role(Role::current());
            PLANNER_SETTINGS.iter().for_each(|(name, value)| settings.set(name, value));
            let changes = executor::maintain(states, self.run, maintenance)?;
            changes.map_or(Ok(Written::default()), |changes| {
                self.target.apply(&self.check(changes, RowsSeen::Signed)?)
            })
        })?;
        self.state.costs.record_changes(started, rows_read);
        Ok(Outcome { strategy: Strategy::Incremental, rows_read, written, ..Outcome::default() })
    }

    /// Recomputes the state tables, and the view from them.
    fn reload(&mut self, maintenance: &Maintenance, former: Option<&StateTables>) -> Result<Outcome> {
        let (started, plan, mut dataset) = (Instant::now(), &maintenance.plan, self.dataset.clone());
        let outcome = transaction::attempt(|| {
            let states = StateTables::load(&mut dataset, maintenance, former)?;
            self.reconcile(Some(&plan.locator()), &plan.query(&states.names()))
        })?;
        *self.dataset = dataset;
        self.state.costs.record_recomputation(started, maintenance.tables());
        Ok(outcome)
    }

    /// Recomputes the view from its own query. The state tables fall behind.
    fn recompute(&mut self, reason: String) -> Result<Outcome> {
        Ok(Outcome { reason: Some(reason), ..self.reconcile(None, &self.compiled.query)? })
    }

    /// Replaces the flow's inputs, and recomputes. The new cursors start later than this refresh's snapshot, so the
    /// state tables are left for the next refresh to load.
    fn reconnect(&mut self) -> Result<Outcome> {
        define::set_inputs(self.dataset, &self.run.flow, self.compiled.readings())?;
        self.run.sources.clear();
        self.recompute("the query reads other tables or columns than before".to_owned())
    }

    fn reconcile(&mut self, locator: Option<&[usize]>, query: &Fragment) -> Result<Outcome> {
        let rows = self.check(Sql::new(query).collect(), RowsSeen::Whole)?;
        let written = self.target.reconcile(&rows, locator)?;
        Ok(Outcome { strategy: Strategy::Full, rows_read: rows.len(), written, ..Outcome::default() })
    }

    /// The rows that the view's expectations let in.
    fn check(&mut self, rows: RowSet, rows_seen: RowsSeen) -> Result<RowSet> {
        let Some(gate) = &self.compiled.gate else { return Ok(rows) };
        self.checked = ExpectationCounts::default();
        gate.filter(&rows, rows_seen, &mut self.checked)
    }

    /// Records that the state tables are up to date for this plan.
    fn mark_current(&mut self, maintenance: &Maintenance, outcome: Outcome) -> Outcome {
        self.state.plan = Some(maintenance.fingerprint.clone());
        outcome
    }
}
