//! What an append flow reads in a refresh.

use std::rc::Rc;

use weir_core::sql::{Fragment, SqlText, sql};

use super::unread::{self, Tally};
use super::{Definition, OnUpdate, State};
use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result, SqlState};
use crate::expectations::RowsSeen;
use crate::feed::capture::log::STEP;
use crate::feed::capture::{ChangeKind, is_retraction};
use crate::feed::changes::VERSION;
use crate::feed::security;
use crate::flow::appended::retract::{Derivation, image, split_retractions};
use crate::flow::appended::{Route, Sink, count};
use crate::flow::source::{self, STAND_IN};
use crate::flow::{Outcome, Run, Source, Strategy, kinds};
use crate::netting::Netting;
use crate::pg::{CatalogCache, Column, Query, RowSet, Sql, Table, Type, Value};
use crate::volatility;
use crate::writer::Written;

const NEW_ROWS: &str = "__weir_rows";

/// What a flow's refreshes need from the catalog, worked out once for each backend.
struct Plan {
    definition: Definition,
    source: Table,
    source_columns: Vec<Column>,
    /// The flow's query, which reads [`STAND_IN`] in place of the source.
    shaped: Fragment,
    route: Route,
}

impl Plan {
    /// The caller runs as the flow.
    fn of(dataset: &Dataset, flow: &Flow) -> Result<Rc<Self>> {
        thread_local!(static PLANS: CatalogCache<i32, Plan> = CatalogCache::default());
        PLANS.with(|plans| plans.get_or_build(flow.id, || Self::build(dataset, flow)))
    }

    fn build(dataset: &Dataset, flow: &Flow) -> Result<Self> {
        let (definition, source): (Definition, _) =
            (flow.definition(), source::source_of(flow).expect("it has one"));
        let source_columns = source::columns(flow, source)?;
        let (shaped, incoming) = if definition.arguments.query.is_some() {
            let mut query = Query::of_view(flow.query);
            query.substitute(source, STAND_IN);
            (query.text(), flow.query.columns())
        } else {
            (sql!("TABLE {STAND_IN}"), source_columns.clone())
        };
        let route = Route::new(dataset, flow, &incoming, &definition.carried)?;
        Ok(Self { definition, source, source_columns, shaped, route })
    }

    /// The flow's query over the rows that `from` names.
    fn select(&self, from: impl SqlText) -> Fragment {
        let columns = Column::list(&self.source_columns);
        sql!(
            "WITH {STAND_IN} AS NOT MATERIALIZED (SELECT {columns} FROM {from}) SELECT * FROM ({}) q",
            self.shaped
        )
    }

    fn select_table(&self) -> Fragment {
        self.select(self.source.qualified())
    }
}

/// What a refresh runs on the source's new rows. The caller runs as the flow.
pub fn query(dataset: &Dataset, flow: &Flow) -> Result<Fragment> {
    Plan::of(dataset, flow).map(|plan| plan.route.query(plan.select("new_rows")))
}

/// Runs as the flow.
pub fn refresh(dataset: &Dataset, run: &mut Run, sink: &mut Sink) -> Result<Outcome> {
    let is_idle = |source: &Source| source.is_complete() && source.pending() == 0;
    let is_finished = || run.sources.iter().all(|source| source.feed().is_none());
    if run.flow.is_loaded && !sink.is_rebuild() && (run.sources.iter().any(is_idle) || is_finished()) {
        return Ok(Outcome::default());
    }
    let plan = Plan::of(dataset, &run.flow)?;
    let source = run.source(plan.source).expect("one of its inputs");
    if sink.is_rebuild() || !run.flow.is_loaded || !source.is_complete() {
        source.require_no_pending_detach()?;
    }
    let (flow, state) = (&run.flow, run.flow.state());
    let mut reading = Reading { dataset, flow, plan: &plan, source, state, rows_read: 0, retracted: 0 };
    let reason = if sink.is_rebuild() {
        reading.rebuild(sink).map(|()| Some("full_refresh"))
    } else if !run.flow.is_loaded {
        reading.load(sink).map(|()| Some("first load"))
    } else if source.is_complete() {
        reading.append(sink).map(|()| None)
    } else {
        reading.append(sink)?;
        reading.make_up_for_gap(sink).map(|()| Some("some changes of the source were not recorded"))
    }?;
    let Reading { state, rows_read, retracted, .. } = reading;
    run.flow.set_state(&State { rewrites: Vec::new(), ..state });
    let strategy = if reason.is_some() { Strategy::Full } else { Strategy::Incremental };
    let written = Written { deleted: retracted, ..Written::default() };
    Ok(Outcome { strategy, rows_read, written, reason: reason.map(str::to_owned), ..Outcome::default() })
}

struct Reading<'a> {
    dataset: &'a Dataset,
    flow: &'a Flow,
    plan: &'a Plan,
    source: &'a Source,
    state: State,
    rows_read: u64,
    retracted: u64,
}

impl Reading<'_> {
    fn on_update(&self) -> OnUpdate {
        self.plan.definition.arguments.on_update
    }

    fn append(&mut self, sink: &mut Sink) -> Result {
        let (on_update, flow, source) = (self.on_update(), self.flow, self.plan.source);
        let mut has_deletes = false;
        self.send_changes(sink, |kind, _| match (kind, on_update) {
            (ChangeKind::Postimage, OnUpdate::Error) => Err(updated(flow, source)),
            (ChangeKind::Insert, _) | (ChangeKind::Postimage, OnUpdate::Append) => Ok(true),
            _ => {
                has_deletes |= kind == ChangeKind::Delete;
                Ok(false)
            }
        })?;
        if has_deletes
            && on_update == OnUpdate::Error
            && !unread::replacing(self.source, &self.state)?.is_empty()
        {
            return Err(replaced(flow, source));
        }
        Ok(())
    }

    /// Rows that have left the source since the flow was created come first, as they are older.
    fn load(&mut self, sink: &mut Sink) -> Result {
        let keeps_versions = self.on_update() == OnUpdate::Append;
        if self.source.is_complete() {
            let replacing = unread::replacing(self.source, &self.state)?;
            self.send_changes(sink, |kind, version| {
                Ok(kind.sign() < 0
                    && (keeps_versions || (kind == ChangeKind::Delete && !replacing.contains(&version))))
            })?;
        }
        self.send_table(sink)
    }

    fn rebuild(&mut self, sink: &mut Sink) -> Result {
        let (source, is_cascaded) = (self.plan.source, self.source.is_cascaded);
        // An appended table that has just been rebuilt holds all that it was ever given.
        if is_cascaded && Dataset::of(source).is_some_and(|it| kinds::of(&it).profile().is_append_only) {
            self.state.has_lost_rows = false;
        }
        if !is_cascaded {
            let unread = Tally::of(self.source, &self.state)?;
            // Rows that came and went unread are in no table, so no comparison would miss them.
            if unread.has_lost_rows() && (unread.inserts > 0 || !self.flow.is_loaded) {
                sink.note_unread_loss(&format!("{source} has lost rows that only a refresh would read."));
            }
            self.state.has_lost_rows |=
                unread.has_lost_rows() || (self.source.feed().is_some() && !self.source.is_complete());
        }
        let has_shrunk = self.plan.definition.arguments.once && count(source) < self.state.source_rows;
        if self.state.has_lost_rows || self.state.has_lost_versions || has_shrunk {
            sink.note_loss(&format!(
                "{source} no longer holds all the rows that flow \"{}\" has read.",
                self.flow.name
            ));
        }
        self.state = State::default();
        self.send_table(sink)
    }

    fn send_table(&mut self, sink: &mut Sink) -> Result {
        if self.plan.definition.arguments.once {
            self.state.source_rows = count(self.plan.source);
        }
        self.rows_read += sink.send(&self.plan.route, &self.plan.select_table(), &[])?;
        Ok(())
    }

    /// Sends the unread changes that are wanted, by their kind and version, in the order of their commits.
    fn send_changes(
        &mut self,
        sink: &mut Sink,
        mut is_wanted: impl FnMut(ChangeKind, i64) -> Result<bool>,
    ) -> Result {
        let Some(changes) = self.source.changes().filter(|_| self.source.pending() > 0) else {
            return Ok(());
        };
        let (columns, keeps_versions) = (&self.plan.source_columns, self.on_update() == OnUpdate::Append);
        let mut rows =
            RowSet::new([&columns[..], &[VERSION, STEP].map(|it| Column::new(it, Type::INT8))].concat());
        let (mut tally, mut last, mut is_in_order) = (Tally::default(), [0; 2], true);
        let mut has_retractions = false;
        security::for_each_visible(changes, columns, |change| {
            let place = [change.stamp.version, change.step];
            if is_retraction(change.step) && self.flow.is_loaded {
                has_retractions = true;
                rows.push_parts(change.values, &place.map(Value::int8));
            }
            let Some(kind) = unread::kind(&self.state, &change) else { return Ok(()) };
            tally.add(kind);
            if is_wanted(kind, change.stamp.version)? {
                is_in_order &= std::mem::replace(&mut last, place) <= place;
                rows.push_parts(change.values, &place.map(Value::int8));
            }
            Ok(())
        })?;
        self.state.has_lost_rows |= tally.has_lost_rows();
        self.state.has_lost_versions |= keeps_versions && tally.updates > 0;
        if has_retractions {
            let (starts, others) = split_retractions(&rows, columns.len())?;
            self.retracted += self.retract(&starts, sink)?;
            (rows, is_in_order) = (others, false);
        }
        if !rows.is_empty() {
            let from =
                if is_in_order { NEW_ROWS.into() } else { sql!("{NEW_ROWS} ORDER BY {VERSION}, {STEP}") };
            sink.send(&self.plan.route, &self.plan.select(&from), &[(NEW_ROWS, &rows)])?;
        }
        self.rows_read += rows.len();
        Ok(())
    }

    /// Takes back what came of the rows that the source has retracted.
    fn retract(&self, starts: &RowSet, sink: &Sink) -> Result<u64> {
        let Plan { definition, route, source, .. } = self.plan;
        let making = Derivation {
            table: self.dataset.table,
            route,
            carried: &definition.carried,
            query: Query::of_view(self.flow.query),
            sources: &[*source],
            stamps: &[],
            is_replaced: definition.is_replaced,
            may_stay: sink.allows_data_loss,
        };
        making.retract(&self.plan.select(NEW_ROWS), (NEW_ROWS, starts), &[])
    }

    /// Whether a source row alone decides this column of the flow.
    fn is_steady(&self, name: &str) -> bool {
        volatility::require_decided_by(&Query::of_view(self.flow.query), &[self.plan.source], &[name]).is_ok()
    }

    /// Appends the source's rows that the table lacks. Columns such as a load time or a lookup are not compared.
    fn make_up_for_gap(&mut self, sink: &mut Sink) -> Result {
        let (plan, table) = (self.plan, self.dataset.table);
        let is_steady = |stored: &Column| {
            let mut names = plan.definition.carried.iter().filter(|(_, to)| *to == stored.name);
            names.all(|(from, _)| self.is_steady(from)) && !self.state.drifted.contains(&stored.name)
        };
        let places: Vec<_> =
            (0..plan.route.columns.len()).filter(|&at| is_steady(&plan.route.columns[at])).collect();
        let steady: Vec<_> = places.iter().map(|&at| plan.route.columns[at].clone()).collect();
        let gap = format!("some changes of {} were not recorded", plan.source);
        let in_doubt = || {
            Error::wrong_state(gap.clone())
                .detail(format!("Flow \"{}\" can't tell which rows {table} lacks.", self.flow.name))
                .hint("Refresh it with full_refresh => true.")
        };
        if steady.is_empty() {
            return Err(in_doubt());
        }
        let mut netting = Netting::new(steady.clone(), plan.route.columns.clone());
        self.rows_read +=
            plan.route.run(&plan.select_table(), &[], (RowsSeen::Whole, &mut sink.counts), |values| {
                netting.add(&places.iter().map(|&at| values[at]).collect::<Vec<_>>(), values, 1);
                Ok(())
            })?;
        let nulls = vec![Value::NULL; plan.route.columns.len()];
        Sql::new(sql!("SELECT {} FROM {}", Column::list(&steady), table.qualified()))
            .unforced(table)
            .visit(|values| netting.add(values, &nulls, -1));
        let mut lacking = RowSet::new(plan.route.columns.clone());
        netting.for_each(|_, values, count| {
            (0..count).for_each(|_| lacking.push(values));
            Ok(())
        })?;
        // Rows that are alike in what was compared may differ in the rest, and any of them may be the new one.
        let any_is_alike = sql!(
            "SELECT EXISTS (SELECT {0} FROM lacking t INTERSECT SELECT {0} FROM {1} t)",
            image(&steady),
            table.qualified()
        );
        if plan.route.columns.iter().any(|it| self.state.drifted.contains(&it.name))
            && Sql::new(&any_is_alike).unforced(table).with("lacking", &lacking).value()
        {
            return Err(in_doubt());
        }
        let (mut writer, found) = (sink.writer(&plan.route.columns)?, lacking.len());
        lacking.for_each(|values| writer.insert(values))?;
        let detail = format!("{table} was compared with it, and was given the rows that it lacked: {found}.");
        Error::new(SqlState::ERRCODE_WARNING, gap).detail(detail).warn();
        self.state.has_lost_rows = true;
        writer.finish()
    }
}

fn updated(flow: &Flow, source: Table) -> Error {
    Error::wrong_state(format!("a row of {source} was updated, and flow \"{}\" only appends", flow.name))
        .detail("Nothing was applied.")
        .hint("Define the flow again with replace => true and on_update => 'ignore' or 'append', or use weir.create_auto_cdc_flow.")
}

fn replaced(flow: &Flow, source: Table) -> Error {
    Error::wrong_state(format!("rows of {source} were replaced, and flow \"{}\" only appends", flow.name))
        .detail("Rows were removed and others added at once, so some may have been appended before. Nothing was applied.")
        .hint("To take the added rows as new, define the flow again with replace => true and on_update => 'ignore' or 'append'. \
               Or refresh it with full_refresh => true.")
}

/// Whether the flow would append rows again after a rebuild of `rebuilt`, which it reads at some remove.
pub fn would_double(flow: &Flow, rebuilt: Table, written: Written) -> Result<bool> {
    let (state, run): (State, _) = (flow.state(), Run::of(flow.clone())?);
    let on_update = flow.definition::<Definition>().arguments.on_update;
    let unread = run.source(rebuilt).map_or(Ok(Tally::default()), |it| Tally::of(it, &state))?;
    let has_had_them = written.deleted > 0 || unread.has_lost_rows() || state.has_lost_rows;
    Ok((written.inserted > 0 && has_had_them) || (written.updated > 0 && on_update != OnUpdate::Ignore))
}
