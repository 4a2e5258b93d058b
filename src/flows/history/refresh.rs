//! What each kind of history flow reads in a refresh.

use weir_core::history::Mode;
use weir_core::sql::sql;

use super::apply::{Applied, Job};
use super::dropped_columns::{self, Restorer};
use super::events::{EventKind, Events, Reads};
use super::plan::{FlowPlan, SIGN};
use super::shape::{HistoryState, Origin};
use super::unread::UnreadChanges;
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
    let plan = FlowPlan::of(dataset, &run.flow)?;
    let mut refresh = Refresh { dataset, plan: &plan, state: run.flow.state(), outcome: Outcome::default() };
    match plan.source.and_then(|table| run.source(table)) {
        Some(source) => refresh.read_source(&run.flow, source, options.allow_data_loss)?,
        None => refresh.read_snapshot(Mode::Merge)?,
    }
    run.flow.set_state(&refresh.state);
    Ok(vec![refresh.outcome])
}

/// What a comparison does with the target's rows that the source lacks.
#[derive(Clone, Copy, PartialEq)]
enum ExtraRows {
    Delete,
    Keep,
}

struct Refresh<'a> {
    dataset: &'a Dataset,
    plan: &'a FlowPlan,
    state: HistoryState,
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
            if let Some(unread) = changes.map(|changes| UnreadChanges::of(plan, changes)).transpose()? {
                if flow.is_loaded {
                    unread.require_replacements(self.dataset.table, flow, plan, allow_data_loss)?;
                }
                let reads = if reads_table { Reads::ChangesAndTable } else { Reads::ChangesOnly };
                events.add_changes(plan, unread, self.state.baseline, reads);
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
            let (baseline, origin) = (capture::draw_stamp(feed)?, plan.definition.origin);
            // With other flows, a row that this source lacks may be theirs.
            let others: Vec<_> = Flow::of(self.dataset).into_iter().filter(|it| it.id != flow.id).collect();
            let extra = if others.iter().all(is_finished) { ExtraRows::Delete } else { ExtraRows::Keep };
            let began = self.state.began.filter(|_| !others.is_empty());
            let spares_before = began.map(|it| self.as_sequence(origin.sequence_of(it)));
            self.compare(origin.sequence_of(baseline), extra, spares_before)?;
            self.state.baseline = baseline;
        }
        Ok(())
    }

    /// Casts the value to the type of the table's sequence.
    fn as_sequence(&self, value: Value) -> Scalar {
        let cast = Sql::new(sql!("SELECT {}", self.plan.layout.sequence.assign("$1")));
        Scalar::new(cast.bind_value(value).value::<Row>().value(0))
    }

    /// The version of the snapshot that is about to be read. If the user gave none, it is the present time.
    fn snapshot_version(&self, mode: Mode) -> Result<Scalar> {
        let (table, sequence) = (self.dataset.table, &self.plan.layout.sequence);
        let parse =
            |text: &str| Sql::new(sql!("SELECT $1::{}", sequence.type_name())).bind(text).value::<Row>();
        let last = self.state.snapshot_version.as_deref().map(parse);
        let last = last.as_ref().map(|row| row.value(0));
        let version = if self.plan.definition.arguments.version.is_some() {
            Scalar::new(Sql::new(self.plan.snapshot_version()).kept().value::<Row>().value(0))
        } else {
            let last =
                last.filter(|_| sequence.data_type == Type::TIMESTAMPTZ).map_or(Timestamp(0), Value::get);
            self.as_sequence(Value::timestamp(last.next()))
        };
        if version.value().is_null() {
            let message = format!("the snapshot for {table} has a null version");
            return Err(Error::new(SqlState::ERRCODE_NOT_NULL_VIOLATION, message)
                .hint("A version that is taken from the query's columns needs at least one row."));
        }
        let order = Comparator::new(sequence).expect("a sequence has an order");
        if let Some(last) =
            last.filter(|&last| mode == Mode::Merge && order.compare(version.value(), last).is_lt())
        {
            let (version, last) = (version.value().to_text(), last.to_text());
            return Err(Error::invalid_argument(format!(
                "the snapshot for {table} is older than the last one"
            ))
            .detail(format!("Its version is {version}, and the last one's was {last}."))
            .hint("Snapshots must be applied in order."));
        }
        Ok(version)
    }

    fn read_snapshot(&mut self, mode: Mode) -> Result {
        let version = self.snapshot_version(mode)?;
        let version = version.value();
        self.state.snapshot_version = Some(crate::flow::text::exact_text(version));
        self.outcome.strategy = Strategy::Full;
        self.outcome.reason = Some("a snapshot is compared whole".to_owned());
        if mode == Mode::Merge {
            return self.compare(version, ExtraRows::Delete, None);
        }
        let mut events = Events::new(self.dataset, &self.plan.layout);
        let mut rows = self.signed_rows();
        self.present_rows(&mut events, version, |values| {
            rows.push_parts(values, &[Value::int4(1)]);
            Ok(())
        })?;
        events.add_differences(rows, EventKind::Upsert, version);
        events.add_visits();
        self.apply(events, mode, None).map(drop)
    }

    /// Applies, as events at `at`, whatever differs between the source's rows and the target's current ones.
    fn compare(&mut self, at: Value, extra: ExtraRows, spares_before: Option<Scalar>) -> Result {
        let (layout, table, mut differences) = (&self.plan.layout, self.dataset.table, self.signed_rows());
        let mut events = Events::new(self.dataset, layout);
        let produce = |take: &mut dyn FnMut(&[Value]) -> Result| self.present_rows(&mut events, at, take);
        netting::compare(table, &layout.columns, layout.marks(), produce, |difference| {
            match difference {
                Difference::Missing(values) => differences.push_parts(values, &[Value::int4(1)]),
                Difference::Extra(_, values) if extra == ExtraRows::Delete => {
                    differences.push_parts(values, &[Value::int4(-1)])
                }
                Difference::Extra(..) => {}
            }
            Ok(())
        })?;
        events.add_differences(differences, EventKind::Upsert, at);
        self.apply(events, Mode::Merge, spares_before).map(drop)
    }

    /// Visits the rows that the source has now. A row that an expectation discards is added to `events` instead.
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
            events.add_differences(discarded, EventKind::Discarded, at);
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
            restorer: match mode {
                Mode::Merge => Restorer::of(self.dataset, self.plan, &self.state),
                Mode::Rebuild => Restorer::of_rebuild(self.dataset, &self.plan.layout.shape),
            },
            samples: &mut self.state.samples,
            dry_run: None,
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
pub(super) fn add_retained<'a>(
    events: &mut Events<'a>,
    plan: &'a FlowPlan,
    source: &Source,
) -> Result<Stamp> {
    let feed = Feed::of(source.table());
    let mut baseline = feed.as_ref().map_or(Ok(Stamp::default().next()), capture::draw_stamp)?;
    if let Some(feed) = feed.filter(|feed| feed.is_published() && plan.definition.origin.is_mirror()) {
        let after = Cursor::after(feed.start.version);
        let through = commits::unread(&feed, &after)?.next.version;
        baseline = feed.start;
        let unread = UnreadChanges::of(plan, Changes { feed: &feed, after: &after, through })?;
        events.add_changes(plan, unread, baseline, Reads::ChangesAndTable);
    } else if let Some(changes) = source.changes().filter(|_| plan.definition.origin == Origin::Log) {
        // The change log still has the events that were deleted from the table before the flow read them.
        events.add_changes(plan, UnreadChanges::of(plan, changes)?, baseline, Reads::ChangesAndTable);
    }
    events.add_table(plan, source.table(), baseline);
    Ok(baseline)
}

fn rebuild(dataset: &Dataset, runs: &mut [Run], allow_data_loss: bool) -> Result<Outcome> {
    let plans = runs.iter().map(|run| FlowPlan::of(dataset, &run.flow)).collect::<Result<Vec<_>>>()?;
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

    if !allow_data_loss && let Some(field) = dropped_columns::at_risk(dataset).first() {
        return Err(data_loss(dataset, &dropped_columns::loss_detail(field)));
    }
    let mut events = Events::new(dataset, &plans[0].layout);
    for (run, plan) in runs.iter_mut().zip(&plans) {
        let source = plan.source.and_then(|table| run.source(table)).expect("not a snapshot flow");
        let is_replayed =
            plan.definition.origin == Origin::Log || source.feed().is_some_and(Feed::is_published);
        if !is_type_1 && !is_replayed && source.pending() > 0 && !allow_data_loss {
            let detail = format!("{} has changes that only a refresh would read.", source.table());
            return Err(data_loss(dataset, &detail));
        }
        let baseline = add_retained(&mut events, plan, source)?;
        run.flow.set_state(&HistoryState { baseline, dropped: Vec::new(), ..run.flow.state() });
    }
    events.add_visits();
    let applied = refresh.apply(events, Mode::Rebuild, None)?;
    // A type 1 mirror is a copy of its source and can lose nothing, unless it kept a row whose update was discarded.
    let is_copy = is_type_1
        && applied.discarded == 0
        && plans.iter().all(|it| it.definition.origin.is_mirror() && !it.layout.shape.ignores_nulls);
    if let Some(key) = applied.lost.filter(|_| !allow_data_loss && !is_copy) {
        return Err(data_loss(dataset, &format!("Its sources no longer hold all the events of key {key}.")));
    }
    Ok(Outcome { rows_read: applied.events, ..refresh.outcome })
}
