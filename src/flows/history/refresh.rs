//! What each kind of history flow reads in a refresh.

use weir_core::history::Mode;
use weir_core::sql::sql;

use super::apply::{Applied, Job};
use super::events::{Events, Kind};
use super::outlived::{self, Keeper};
use super::plan::{Plan, SIGN};
use super::shape::{Origin, State};
use super::unread::Unread;
use crate::catalog::{Cursor, Dataset, Feed, Flow, Stamp};
use crate::error::{Error, Result, SqlState};
use crate::expectations::RowsSeen;
use crate::feed::changes::Changes;
use crate::feed::{capture, commits};
use crate::flow::source::is_finished;
use crate::flow::{Outcome, RefreshOptions, Run, Source, Strategy, data_loss, table};
use crate::netting::{self, Difference};
use crate::pg::{Column, Comparator, Row, RowSet, Scalar, Sql, Timestamp, Type, Value};

/// Runs one flow, or for a full refresh all of the dataset's together.
pub fn refresh(dataset: &Dataset, runs: &mut [Run], options: RefreshOptions) -> Result<Vec<Outcome>> {
    let _owner = runs[0].flow.enter(dataset);
    if options.full {
        runs.iter().flat_map(|run| &run.sources).try_for_each(Source::require_no_pending_detach)?;
        let mut outcomes = vec![Outcome { strategy: Strategy::Full, ..Outcome::default() }; runs.len()];
        outcomes[0] = rebuild(dataset, runs, options.allow_data_loss)?;
        return Ok(outcomes);
    }
    let run = &mut runs[0];
    let is_idle = |source: &Source| source.is_complete() && source.pending() == 0;
    if run.flow.is_loaded && (run.sources.iter().any(is_idle) || is_finished(&run.flow)) {
        return Ok(vec![Outcome::default()]);
    }
    let plan = Plan::of(dataset, &run.flow)?;
    let mut refresh = Refresh { dataset, plan: &plan, state: run.flow.state(), outcome: Outcome::default() };
    match plan.source.and_then(|table| run.source(table)) {
        Some(source) => refresh.read_source(&run.flow, source, options.allow_data_loss)?,
        None => refresh.read_snapshot(Mode::Merge)?,
    }
    run.flow.set_state(&refresh.state);
    Ok(vec![refresh.outcome])
}

struct Refresh<'a> {
    dataset: &'a Dataset,
    plan: &'a Plan,
    state: State,
    outcome: Outcome,
}

impl Refresh<'_> {
    fn read_source(&mut self, flow: &Flow, source: &Source, allow_data_loss: bool) -> Result {
        let (plan, is_mirror) = (self.plan, self.plan.definition.origin.is_mirror());
        let mut events = Events::new(self.dataset, &plan.layout);
        let is_once = plan.definition.arguments.once;
        let is_complete = is_once || source.is_complete();
        let reads_table =
            if is_mirror { !flow.is_loaded && is_complete } else { !flow.is_loaded || !is_complete };
        if !flow.is_loaded || !is_complete {
            source.require_no_pending_detach()?;
        }
        if is_once {
            self.state.baseline = add_retained(&mut events, plan, source)?;
        } else {
            // After a gap, a first load has no baseline to replay from.
            let changes =
                source.changes().filter(|_| source.pending() > 0 && (flow.is_loaded || reads_table));
            if let Some(unread) = changes.map(|changes| Unread::of(plan, changes)).transpose()? {
                if flow.is_loaded {
                    unread.require_superseding(self.dataset.table, flow, plan, allow_data_loss)?;
                }
                events.add_changes(plan, unread, self.state.baseline, reads_table);
            }
            if reads_table {
                events.add_table(plan, source.table(), self.state.baseline);
            }
        }
        let applied = self.apply(events, Mode::Merge, None)?;
        self.outcome.rows_read = if is_mirror && !reads_table { source.pending() } else { applied.events };
        self.outcome.strategy =
            if flow.is_loaded && is_complete { Strategy::Incremental } else { Strategy::Full };
        if self.outcome.strategy == Strategy::Full {
            let reason =
                if flow.is_loaded { "the table was compared with its whole source" } else { "first load" };
            self.outcome.reason = Some(reason.to_owned());
        }
        if let Some(feed) = source.feed().filter(|_| is_mirror && !is_complete) {
            let baseline = capture::draw_stamp(feed)?;
            let dated = |stamp: Stamp| match plan.definition.origin {
                Origin::MirrorByVersion => Value::int8(stamp.version),
                _ => Value::timestamp(stamp.time),
            };
            // With other flows, a row that this source lacks may be theirs.
            let others: Vec<_> = Flow::of(self.dataset).into_iter().filter(|it| it.id != flow.id).collect();
            let as_sequence = sql!("SELECT {}", plan.layout.sequence.assign("$1"));
            let began = self.state.began.filter(|_| !others.is_empty());
            let began = began.map(|it| Sql::new(&as_sequence).bind_value(dated(it)).value::<Row>());
            let spares_before = began.map(|row| Scalar::new(row.value(0)));
            self.compare(dated(baseline), others.iter().all(is_finished), spares_before)?;
            self.state.baseline = baseline;
        }
        Ok(())
    }

    fn read_snapshot(&mut self, mode: Mode) -> Result {
        let sequence = &self.plan.layout.sequence;
        let last = self.state.snapshot_version.as_deref();
        let last =
            last.map(|text| Sql::new(sql!("SELECT $1::{}", sequence.type_name())).bind(text).value::<Row>());
        let version = match self.plan.definition.arguments.version {
            Some(_) => Sql::new(self.plan.snapshot_version()).kept().value(),
            None => {
                let last =
                    last.as_ref().filter(|_| sequence.data_type == Type::TIMESTAMPTZ).map(|last| last.get(0));
                let now = last.unwrap_or(Timestamp(0)).next();
                Sql::new(sql!("SELECT {}", sequence.assign("$1"))).bind(now).value::<Row>()
            }
        };
        let (table, version) = (self.dataset.table, version.value(0));
        if version.is_null() {
            return Err(Error::new(
                SqlState::ERRCODE_NOT_NULL_VIOLATION,
                format!("the snapshot for {table} has a null version"),
            )
            .hint("A version that is taken from the query's columns needs at least one row."));
        }
        let order = Comparator::new(sequence).expect("a sequence has an order");
        if let Some(last) = last
            .as_ref()
            .map(|it| it.value(0))
            .filter(|&last| mode == Mode::Merge && order.compare(version, last).is_lt())
        {
            return Err(Error::invalid_argument(format!(
                "the snapshot for {table} is older than the last one"
            ))
            .detail(format!(
                "Its version is {}, and the last one's was {}.",
                version.to_text(),
                last.to_text()
            ))
            .hint("Snapshots must be applied in order."));
        }
        self.state.snapshot_version = Some(crate::flow::text::exact_text(version));
        (self.outcome.strategy, self.outcome.reason) =
            (Strategy::Full, Some("a snapshot is compared whole".to_owned()));
        if mode == Mode::Merge {
            return self.compare(version, true, None);
        }
        let mut events = Events::new(self.dataset, &self.plan.layout);
        let mut rows = self.signed_rows();
        self.present_rows(&mut events, version, |values| {
            rows.push_parts(values, &[Value::int4(1)]);
            Ok(())
        })?;
        events.add_differences(rows, Kind::Upsert, version);
        events.add_visits();
        self.apply(events, mode, None).map(drop)
    }

    /// Applies, as events at `at`, whatever differs between the source's rows and the target's current ones.
    fn compare(&mut self, at: Value, may_delete: bool, spares_before: Option<Scalar>) -> Result {
        let (layout, table, mut differences) = (&self.plan.layout, self.dataset.table, self.signed_rows());
        let mut events = Events::new(self.dataset, layout);
        let produce = |take: &mut dyn FnMut(&[Value]) -> Result| self.present_rows(&mut events, at, take);
        netting::compare(table, &layout.columns, layout.marks(), produce, |difference| {
            match difference {
                Difference::Missing(values) => differences.push_parts(values, &[Value::int4(1)]),
                Difference::Extra(_, values) if may_delete => {
                    differences.push_parts(values, &[Value::int4(-1)])
                }
                Difference::Extra(..) => {}
            }
            Ok(())
        })?;
        events.add_differences(differences, Kind::Upsert, at);
        self.apply(events, Mode::Merge, spares_before).map(drop)
    }

    /// Visits the rows that the source has now. Those that an expectation discards join the events instead.
    fn present_rows(
        &mut self,
        events: &mut Events,
        at: Value,
        mut take: impl FnMut(&[Value]) -> Result,
    ) -> Result {
        let (plan, mut discarded) = (self.plan, self.signed_rows());
        let mut inspection = plan.checks.as_ref().map(|checks| checks.gate.inspect(RowsSeen::Whole));
        Sql::new(plan.present_rows()).kept().for_each(|row| {
            self.outcome.rows_read += 1;
            let (values, verdicts) = row.split_at(plan.layout.columns.len());
            if inspection.as_mut().map_or(Ok(true), |it| it.admits(verdicts))? {
                return take(values);
            }
            discarded.push_parts(values, &[Value::int4(1)]);
            Ok(())
        })?;
        inspection.into_iter().for_each(|inspection| inspection.finish(&mut self.outcome.checked));
        if !discarded.is_empty() {
            events.add_differences(discarded, Kind::Discarded, at);
        }
        Ok(())
    }

    fn signed_rows(&self) -> RowSet {
        RowSet::new([&self.plan.layout.columns[..], &[Column::new(SIGN, Type::INT4)]].concat())
    }

    fn apply(&mut self, events: Events, mode: Mode, spares_before: Option<Scalar>) -> Result<Applied> {
        let definition = &self.plan.definition;
        // Only where sequences aren't rounded does an equal one mean the same transaction.
        let sequence = &self.plan.layout.sequence;
        let is_exact = sequence.modifier < 0 && [Type::TIMESTAMPTZ, Type::INT8].contains(&sequence.data_type);
        let is_merging_mirror = mode == Mode::Merge && definition.origin.is_mirror();
        let is_shared = is_exact && is_merging_mirror && Flow::of(self.dataset).len() > 1;
        let job = Job {
            dataset: self.dataset,
            layout: &self.plan.layout,
            mode,
            is_snapshot: definition.origin == Origin::Snapshot,
            shared_after: is_shared.then_some(self.state.baseline.version),
            spares_before,
            keeper: match mode {
                Mode::Merge => Keeper::of(self.dataset, self.plan, &self.state),
                Mode::Rebuild => Keeper::of_rebuild(self.dataset, &self.plan.layout.shape),
            },
            samples: &mut self.state.samples,
            rehearsal: None,
        };
        let discarded = events.inspect(&mut self.outcome.checked)?;
        let mut applied = Applied { discarded, ..job.apply(events)? };
        applied.events += if definition.origin == Origin::Log { discarded } else { 0 };
        self.outcome.written += applied.written;
        self.outcome.ties += applied.ties;
        Ok(applied)
    }
}

/// Adds all that the source still holds: its rows, and for a mirror the changes that its feed retains. Gives the
/// moment that a mirror's oldest state is dated to.
pub(super) fn add_retained<'a>(events: &mut Events<'a>, plan: &'a Plan, source: &Source) -> Result<Stamp> {
    let feed = Feed::of(source.table());
    let mut baseline = feed.as_ref().map_or(Ok(Stamp::default().next()), capture::draw_stamp)?;
    if let Some(feed) = feed.filter(|feed| feed.is_published() && plan.definition.origin.is_mirror()) {
        let after = Cursor::after(feed.start.version);
        let through = commits::unread(&feed, &after)?.next.version;
        baseline = feed.start;
        let unread = Unread::of(plan, Changes { feed: &feed, after: &after, through })?;
        events.add_changes(plan, unread, baseline, true);
    } else if let Some(changes) = source.changes().filter(|_| plan.definition.origin == Origin::Log) {
        // Events that were purged before they were read.
        events.add_changes(plan, Unread::of(plan, changes)?, baseline, true);
    }
    events.add_table(plan, source.table(), baseline);
    Ok(baseline)
}

fn rebuild(dataset: &Dataset, runs: &mut [Run], allow_data_loss: bool) -> Result<Outcome> {
    let plans = runs.iter().map(|run| Plan::of(dataset, &run.flow)).collect::<Result<Vec<_>>>()?;
    let is_type_1 = plans[0].layout.shape.validity.is_none();
    let outcome =
        Outcome { strategy: Strategy::Full, reason: Some("full_refresh".to_owned()), ..Outcome::default() };
    let mut refresh = Refresh { dataset, plan: &plans[0], state: runs[0].flow.state(), outcome };
    if let Some(at) = plans.iter().position(|plan| plan.source.is_none()) {
        (refresh.plan, refresh.state) = (&plans[at], runs[at].flow.state());
        if !is_type_1 && !allow_data_loss && table::has_rows(dataset.table) {
            return Err(data_loss(dataset, "Earlier snapshots are not kept."));
        }
        refresh.read_snapshot(if is_type_1 { Mode::Merge } else { Mode::Rebuild })?;
        runs[at].flow.set_state(&refresh.state);
        return Ok(refresh.outcome);
    }

    if !allow_data_loss && let Some(field) = outlived::at_risk(dataset).first() {
        return Err(data_loss(dataset, &outlived::described(field)));
    }
    let mut events = Events::new(dataset, &plans[0].layout);
    for (run, plan) in runs.iter_mut().zip(&plans) {
        let source = plan.source.and_then(|table| run.source(table)).expect("not a snapshot flow");
        let is_replayed =
            plan.definition.origin == Origin::Log || source.feed().is_some_and(Feed::is_published);
        if !is_type_1 && !is_replayed && source.pending() > 0 && !allow_data_loss {
            return Err(data_loss(
                dataset,
                &format!("{} has changes that only a refresh would read.", source.table()),
            ));
        }
        let baseline = add_retained(&mut events, plan, source)?;
        run.flow.set_state(&State { baseline, dropped: Vec::new(), ..run.flow.state() });
    }
    events.add_visits();
    let applied = refresh.apply(events, Mode::Rebuild, None)?;
    // A type 1 mirror has nothing that its source doesn't, but for the rows that discarded ones were to replace.
    let is_copy = is_type_1
        && applied.discarded == 0
        && plans.iter().all(|it| it.definition.origin.is_mirror() && !it.layout.shape.ignores_nulls);
    match applied.lost.filter(|_| !allow_data_loss && !is_copy) {
        Some(key) => {
            Err(data_loss(dataset, &format!("Its sources no longer hold all the events of key {key}.")))
        }
        None => Ok(Outcome { rows_read: applied.events, ..refresh.outcome }),
    }
}
