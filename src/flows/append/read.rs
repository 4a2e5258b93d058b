//! What an append flow reads in a refresh.

use std::rc::Rc;

use weir_core::sql::{Fragment, SqlText, sql};

use super::unread::{self, Tally};
use super::{AppendState, Definition, OnUpdate};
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
struct CompiledFlow {
    definition: Definition,
    source: Table,
    source_columns: Vec<Column>,
    /// The flow's query, which reads [`STAND_IN`] in place of the source.
    query: Fragment,
    route: Route,
}

impl CompiledFlow {
    /// The caller runs as the flow.
    fn of(dataset: &Dataset, flow: &Flow) -> Result<Rc<Self>> {
        thread_local!(static COMPILED: CatalogCache<i32, CompiledFlow> = CatalogCache::default());
        COMPILED.with(|cache| cache.get_or_build(flow.id, || Self::build(dataset, flow)))
    }

    fn build(dataset: &Dataset, flow: &Flow) -> Result<Self> {
        let definition: Definition = flow.definition();
        let source = source::source_of(flow).expect("it has one");
        let source_columns = source::columns(flow, source)?;
        let (query, incoming) = if definition.arguments.query.is_some() {
            let mut query = Query::of_view(flow.query);
            query.substitute(source, STAND_IN);
            (query.text(), flow.query.columns())
        } else {
            (sql!("TABLE {STAND_IN}"), source_columns.clone())
        };
        let route = Route::new(dataset, flow, &incoming, &definition.column_map)?;
        Ok(Self { definition, source, source_columns, query, route })
    }

    /// The flow's query over the rows that `from` names.
    fn select(&self, from: impl SqlText) -> Fragment {
        let columns = Column::list(&self.source_columns);
        sql!(
            "WITH {STAND_IN} AS NOT MATERIALIZED (SELECT {columns} FROM {from}) SELECT * FROM ({}) q",
            self.query
        )
    }

    fn select_table(&self) -> Fragment {
        self.select(self.source.qualified())
    }
}

/// What a refresh runs on the source's new rows. The caller runs as the flow.
pub fn query(dataset: &Dataset, flow: &Flow) -> Result<Fragment> {
    CompiledFlow::of(dataset, flow).map(|compiled| compiled.route.query(compiled.select("new_rows")))
}

/// Runs as the flow.
pub fn refresh(dataset: &Dataset, run: &mut Run, sink: &mut Sink) -> Result<Outcome> {
    let is_idle = |source: &Source| source.is_complete() && source.pending() == 0;
    let is_finished = || run.sources.iter().all(|source| source.feed().is_none());
    if run.flow.is_loaded && !sink.is_rebuild() && (run.sources.iter().any(is_idle) || is_finished()) {
        return Ok(Outcome::default());
    }
    let compiled = CompiledFlow::of(dataset, &run.flow)?;
    let source = run.source(compiled.source).expect("one of its inputs");
    if sink.is_rebuild() || !run.flow.is_loaded || !source.is_complete() {
        source.require_no_pending_detach()?;
    }
    let (flow, state) = (&run.flow, run.flow.state());
    let mut refresh =
        AppendRefresh { dataset, flow, compiled: &compiled, source, state, rows_read: 0, retracted: 0 };
    let reason = if sink.is_rebuild() {
        refresh.rebuild(sink).map(|()| Some("full_refresh"))
    } else if !run.flow.is_loaded {
        refresh.load(sink).map(|()| Some("first load"))
    } else if source.is_complete() {
        refresh.append(sink).map(|()| None)
    } else {
        refresh.append(sink)?;
        refresh.recover_from_gap(sink).map(|()| Some("some changes of the source were not recorded"))
    }?;
    let AppendRefresh { state, rows_read, retracted, .. } = refresh;
    run.flow.set_state(&AppendState { rewrites: Vec::new(), ..state });
    let strategy = if reason.is_some() { Strategy::Full } else { Strategy::Incremental };
    let written = Written { deleted: retracted, ..Written::default() };
    Ok(Outcome { strategy, rows_read, written, reason: reason.map(str::to_owned), ..Outcome::default() })
}

struct AppendRefresh<'a> {
    dataset: &'a Dataset,
    flow: &'a Flow,
    compiled: &'a CompiledFlow,
    source: &'a Source,
    state: AppendState,
    rows_read: u64,
    retracted: u64,
}

impl AppendRefresh<'_> {
    fn on_update(&self) -> OnUpdate {
        self.compiled.definition.arguments.on_update
    }

    fn append(&mut self, sink: &mut Sink) -> Result {
        let (on_update, flow, source) = (self.on_update(), self.flow, self.compiled.source);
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
            && !unread::replacing_versions(self.source, &self.state)?.is_empty()
        {
            return Err(replaced(flow, source));
        }
        Ok(())
    }

    /// The first load. Rows that were deleted from the source since the flow was created go first, as they are older.
    fn load(&mut self, sink: &mut Sink) -> Result {
        let keeps_versions = self.on_update() == OnUpdate::Append;
        if self.source.is_complete() {
            let replacing = unread::replacing_versions(self.source, &self.state)?;
            self.send_changes(sink, |kind, version| {
                Ok(kind.sign() < 0
                    && (keeps_versions || (kind == ChangeKind::Delete && !replacing.contains(&version))))
            })?;
        }
        self.send_table(sink)
    }

    fn rebuild(&mut self, sink: &mut Sink) -> Result {
        let (source, is_cascaded) = (self.compiled.source, self.source.is_cascaded);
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
        let has_shrunk = self.compiled.definition.arguments.once && count(source) < self.state.source_rows;
        if self.state.has_lost_rows || self.state.has_lost_versions || has_shrunk {
            let flow = &self.flow.name;
            sink.note_loss(&format!("{source} no longer holds all the rows that flow \"{flow}\" has read."));
        }
        self.state = AppendState::default();
        self.send_table(sink)
    }

    fn send_table(&mut self, sink: &mut Sink) -> Result {
        if self.compiled.definition.arguments.once {
            self.state.source_rows = count(self.compiled.source);
        }
        self.rows_read += sink.send(&self.compiled.route, &self.compiled.select_table(), &[])?;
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
        let (columns, keeps_versions) = (&self.compiled.source_columns, self.on_update() == OnUpdate::Append);
        let mut rows =
            RowSet::new([&columns[..], &[VERSION, STEP].map(|it| Column::new(it, Type::INT8))].concat());
        let (mut tally, mut last, mut is_in_order) = (Tally::default(), [0; 2], true);
        let mut has_retractions = false;
        security::for_each_visible(changes, columns, |change| {
            let position = [change.stamp.version, change.step];
            if is_retraction(change.step) && self.flow.is_loaded {
                has_retractions = true;
                rows.push_parts(change.values, &position.map(Value::int8));
            }
            let Some(kind) = unread::kind(&self.state, &change) else { return Ok(()) };
            tally.add(kind);
            if is_wanted(kind, change.stamp.version)? {
                is_in_order &= std::mem::replace(&mut last, position) <= position;
                rows.push_parts(change.values, &position.map(Value::int8));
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
            sink.send(&self.compiled.route, &self.compiled.select(&from), &[(NEW_ROWS, &rows)])?;
        }
        self.rows_read += rows.len();
        Ok(())
    }

    /// Deletes the rows that came from those that the source has retracted.
    fn retract(&self, starts: &RowSet, sink: &Sink) -> Result<u64> {
        let CompiledFlow { definition, route, source, .. } = self.compiled;
        let derivation = Derivation {
            table: self.dataset.table,
            route,
            column_map: &definition.column_map,
            query: Query::of_view(self.flow.query),
            sources: &[*source],
            stamps: &[],
            is_replaced: definition.is_replaced,
            allows_data_loss: sink.allows_data_loss,
        };
        derivation.retract(&self.compiled.select(NEW_ROWS), (NEW_ROWS, starts), &[])
    }

    /// Appends the source's rows that the table lacks. Columns such as a load time or a lookup are not compared.
    fn recover_from_gap(&mut self, sink: &mut Sink) -> Result {
        let (compiled, table) = (self.compiled, self.dataset.table);
        let is_decided = |name: &str| {
            volatility::require_decided_by(&Query::of_view(self.flow.query), &[compiled.source], &[name])
                .is_ok()
        };
        let is_comparable = |stored: &Column| {
            let mut names = compiled.definition.column_map.iter().filter(|(_, to)| *to == stored.name);
            names.all(|(from, _)| is_decided(from)) && !self.state.diverged.contains(&stored.name)
        };
        let positions: Vec<_> = (0..compiled.route.columns.len())
            .filter(|&at| is_comparable(&compiled.route.columns[at]))
            .collect();
        let compared: Vec<_> = positions.iter().map(|&at| compiled.route.columns[at].clone()).collect();
        let gap = format!("some changes of {} were not recorded", compiled.source);
        let ambiguous = || {
            Error::wrong_state(gap.clone())
                .detail(format!("Flow \"{}\" can't tell which rows {table} lacks.", self.flow.name))
                .hint("Refresh it with full_refresh => true.")
        };
        if compared.is_empty() {
            return Err(ambiguous());
        }
        let mut netting = Netting::new(compared.clone(), compiled.route.columns.clone());
        self.rows_read += compiled.route.run(
            &compiled.select_table(),
            &[],
            RowsSeen::Whole,
            &mut sink.counts,
            |values| {
                netting.add(&positions.iter().map(|&at| values[at]).collect::<Vec<_>>(), values, 1);
                Ok(())
            },
        )?;
        let nulls = vec![Value::NULL; compiled.route.columns.len()];
        Sql::new(sql!("SELECT {} FROM {}", Column::list(&compared), table.qualified()))
            .unforced(table)
            .visit(|values| netting.add(values, &nulls, -1));
        let mut lacking = RowSet::new(compiled.route.columns.clone());
        netting.for_each(|_, values, count| {
            (0..count).for_each(|_| lacking.push(values));
            Ok(())
        })?;
        // Rows that are equal in the compared columns may differ in the rest, and any of them may be the new one.
        let any_is_alike = sql!(
            "SELECT EXISTS (SELECT {0} FROM lacking t INTERSECT SELECT {0} FROM {1} t)",
            image(&compared),
            table.qualified()
        );
        if compiled.route.columns.iter().any(|it| self.state.diverged.contains(&it.name))
            && Sql::new(&any_is_alike).unforced(table).with("lacking", &lacking).value()
        {
            return Err(ambiguous());
        }
        let (mut writer, found) = (sink.writer(&compiled.route.columns)?, lacking.len());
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

/// Whether the flow would append rows again after a rebuild of `rebuilt`, which it reads directly or not.
pub fn would_double(flow: &Flow, rebuilt: Table, written: Written) -> Result<bool> {
    let (state, run): (AppendState, _) = (flow.state(), Run::of(flow.clone())?);
    let on_update = flow.definition::<Definition>().arguments.on_update;
    let unread = run.source(rebuilt).map_or(Ok(Tally::default()), |it| Tally::of(it, &state))?;
    let has_seen_them = written.deleted > 0 || unread.has_lost_rows() || state.has_lost_rows;
    Ok((written.inserted > 0 && has_seen_them) || (written.updated > 0 && on_update != OnUpdate::Ignore))
}
