//! One rule for each operator, giving its changes from its inputs' changes.
//!
//! Changes are rows with a sign. An operator is visited after its inputs, so any state table that its rule reads is
//! already up to date.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::accumulator::total;
use super::column::{Column, SIGN};
use super::engine::{Engine, Folded, Form, GroupStatus, KeySet, NamedRows, SourceScan};
use super::ir::{Aggregate, Match, Operator, Partitioned, Rel, Removal, Select};
use super::join::{Join, MAX_DISTRIBUTED_INPUTS};
use super::lookup::recomputed_keys;
use super::plan::{Plan, StateNames};
use super::render::{Renderer, aggregated, grouped, union, union_all, where_clause};
use crate::sql::{Fragment, join, list, sql};

/// Without an equality, each driving row is compared with each change. Past this many, recomputing is cheaper.
const MAX_COMPARED_CHANGES: u64 = 64;

/// Brings the plan's state tables up to date, and returns the query's net changes.
pub fn maintain<E: Engine>(plan: &Plan, states: &StateNames, engine: &mut E) -> IfChanged<NamedRows, E> {
    Rules { plan, renderer: plan.renderer(states), engine, known: HashMap::new() }.net_changes(&plan.root)
}

/// `Ok(None)` if nothing has changed.
type IfChanged<T, E> = Result<Option<T>, <E as Engine>::Error>;

#[derive(Clone)]
enum Changes {
    /// A query that hasn't run yet.
    Query(Fragment),
    /// Rows of which no two cancel out.
    Net(NamedRows),
}

impl Changes {
    /// As an item of `FROM`.
    fn item(&self) -> Fragment {
        match self {
            Self::Query(query) => sql!("({query})"),
            Self::Net(rows) => rows.name.clone(),
        }
    }

    fn query(&self) -> Fragment {
        match self {
            Self::Query(query) => query.clone(),
            Self::Net(rows) => sql!("SELECT * FROM {}", rows.name),
        }
    }

    fn all(mut sets: Vec<NamedRows>) -> Option<Self> {
        if sets.len() < 2 {
            return sets.pop().map(Self::Net);
        }
        Some(Self::Query(union_all(sets.into_iter().map(|rows| Self::Net(rows).query()))))
    }
}

struct Rules<'a, E> {
    plan: &'a Plan,
    renderer: Renderer<'a>,
    engine: &'a mut E,
    /// The changes of the operators that have been visited, by their ids.
    known: HashMap<u32, Option<Changes>>,
}

impl<E: Engine> Rules<'_, E> {
    fn changes(&mut self, rel: &Rel) -> IfChanged<Changes, E> {
        self.changes_of(rel, self.plan.is_shared(rel))
    }

    fn net_changes(&mut self, rel: &Rel) -> IfChanged<NamedRows, E> {
        let must_be_net = true;
        Ok(if let Some(Changes::Net(rows)) = self.changes_of(rel, must_be_net)? { Some(rows) } else { None })
    }

    fn changes_of(&mut self, rel: &Rel, must_be_net: bool) -> IfChanged<Changes, E> {
        let changes = match self.known.get(&rel.id) {
            Some(known) => known.clone(),
            None if rel.is_maintained() => {
                self.apply_rule(rel, must_be_net)?.map(|it| self.with_domains(rel, it))
            }
            None => None,
        };
        let changes = match changes {
            Some(Changes::Query(query)) if must_be_net => self.engine.net(&query)?.map(Changes::Net),
            changes => changes,
        };
        self.known.insert(rel.id, changes.clone());
        Ok(changes)
    }

    /// A stored operator's changes have the types of its table, so those columns are cast back to their domains.
    fn with_domains(&self, rel: &Rel, changes: Changes) -> Changes {
        let lacks_domain = rel.columns.iter().any(|column| self.renderer.without_domain.contains(column));
        if !lacks_domain || !rel.must_be_stored() {
            return changes;
        }
        Changes::Query(sql!("SELECT {}, {SIGN} FROM {} t", self.renderer.stored_columns(rel), changes.item()))
    }

    fn apply_rule(&mut self, rel: &Rel, must_be_net: bool) -> IfChanged<Changes, E> {
        match &rel.operator {
            Operator::Opaque(..) => Ok(None),
            Operator::Table { source, names } => {
                let form = if must_be_net { Form::Net } else { self.plan.cheapest_form };
                let scan = SourceScan { source: *source, names, columns: &rel.columns, form };
                let changes = self.engine.source(&scan)?.map(Changes::Net);
                Ok(changes.map(|it| if must_be_net { it } else { Changes::Query(it.query()) }))
            }
            Operator::Select(select) => match (self.select(rel, select)?, self.renderer.stored(rel)) {
                (Some(changes), Some(_)) => Ok(self.store(rel, &changes.query())?.map(Changes::Net)),
                (changes, _) => Ok(changes),
            },
            Operator::Union(inputs) => self.union(rel, inputs),
            Operator::OuterJoin { parts, .. } => self.changes(parts),
            Operator::Aggregate(aggregate) => self.aggregate(rel, aggregate),
            Operator::Partitioned(partitioned) => Ok(self.partitioned(rel, partitioned)?.map(Changes::Net)),
            Operator::Dependent { select, matches, removal } => {
                self.dependent(rel, select, matches, *removal)
            }
        }
    }

    /// A join is linear in each of its inputs: see [`Join`].
    fn select(&mut self, rel: &Rel, select: &Select) -> IfChanged<Changes, E> {
        let is_join = select.inputs.iter().filter(|input| input.rel.may_vary).count() > 1;
        let mut changed = Vec::new();
        for (at, input) in select.inputs.iter().enumerate() {
            let changes = self.changes_of(&input.rel, is_join || self.plan.is_shared(&input.rel))?;
            changed.extend(changes.map(|changes| (at, changes)));
        }
        if changed.len() > MAX_DISTRIBUTED_INPUTS + 1 {
            // Some inputs will be read whole, but never the first. So the one with the most changes goes first,
            // as it is likely the largest.
            changed.sort_by_key(|(_, it)| Reverse(if let Changes::Net(rows) = it { rows.count } else { 0 }));
        }
        let changed: Vec<_> = changed.into_iter().map(|(at, changes)| (at, changes.item())).collect();
        let mut terms =
            Join { rel, select, renderer: &self.renderer, sources: &self.plan.sources }.terms(&changed);
        Ok(if terms.len() > 1 { Some(union_all(terms)) } else { terms.pop() }.map(Changes::Query))
    }

    /// Δ(A ∪ B) = ΔA + ΔB.
    fn union(&mut self, rel: &Rel, inputs: &[Rel]) -> IfChanged<Changes, E> {
        let mut parts = Vec::new();
        for input in inputs {
            parts.extend(self.changes(input)?.map(|changes| changes.query()));
        }
        let names: Vec<_> = rel.columns.iter().map(Fragment::of).chain([SIGN.into()]).collect();
        Ok((!parts.is_empty()).then(|| Changes::Query(union(parts, &names))))
    }

    /// Each group's changes are summed up and folded into its stored row. A stale group is recomputed.
    fn aggregate(&mut self, rel: &Rel, aggregate: &Aggregate) -> IfChanged<Changes, E> {
        let Aggregate { input, keys, accumulators } = aggregate;
        let must_be_net = aggregate.has_extremes() || self.plan.is_shared(input);
        let Some(changes) = self.changes_of(input, must_be_net)? else { return Ok(None) };
        let summaries = accumulators.iter().map(|(column, accumulator)| accumulator.summary(column));
        // The offset keeps an argument from being evaluated once for each accumulator.
        let summaries = grouped(keys, summaries, &sql!("({} OFFSET 0)", changes.query()));
        let mut written = Vec::new();
        for groups in self.engine.split(&summaries, keys.len())? {
            let (state, table) = self.renderer.state(rel);
            let query = fold_query(aggregate, table, &groups);
            let Folded { changes, stale } = self.engine.fold(state, &query, keys.len())?;
            written.extend(changes);
            if let Some(rows) = stale {
                let stale = [has_key(keys, &KeySet { rows, nulls: groups.nulls })];
                let fresh = aggregated(aggregate, &rows_where(&self.renderer.item(input), &stale));
                written.extend(self.replace(rel, &stale, &fresh)?);
            }
        }
        Ok(Changes::all(written))
    }

    /// The partitions that have a changed row are recomputed.
    fn partitioned(&mut self, rel: &Rel, partitioned: &Partitioned) -> IfChanged<NamedRows, E> {
        let Partitioned { input, keys, .. } = partitioned;
        let Some(NamedRows { name: changes, .. }) = self.net_changes(input)? else { return Ok(None) };
        let (mut affected, mut candidates) = (vec![sql!("true")], self.renderer.item(input));
        if !keys.is_empty() {
            let changed = sql!("SELECT DISTINCT {} FROM {changes}", list(keys));
            affected = self.engine.split(&changed, keys.len())?.iter().map(|it| has_key(keys, it)).collect();
        } else if partitioned.keeps_first_rows {
            // If none of the stored first rows was deleted, the new first rows are among those and the inserted
            // ones, so the input need not be read.
            let (columns, stored) = (list(&rel.columns), self.renderer.rows(rel));
            let plain = list(rel.columns.iter().filter(|column| !column.data_type.has_spellings));
            let lost = sql!(
                "SELECT 1 AS {SIGN} FROM (SELECT {plain} FROM ({stored}) t) s, \
                 (SELECT {plain} FROM {changes} WHERE {SIGN} < 0) d WHERE s OPERATOR(pg_catalog.*=) d LIMIT 1"
            );
            if self.engine.net(&lost)?.is_none() {
                candidates = sql!("({stored} UNION ALL SELECT {columns} FROM {changes} WHERE {SIGN} > 0)");
            }
        }
        self.replace(
            rel,
            &affected,
            &self.renderer.partitioned(partitioned, &rows_where(&candidates, &affected)),
        )
    }

    /// The driving rows that match a change in a subquery are recomputed. Of the other driving rows, an inserted one
    /// has its results computed, and a deleted one has them removed as `removal` says.
    fn dependent(
        &mut self,
        rel: &Rel,
        select: &Select,
        matches: &[Match],
        removal: Removal,
    ) -> IfChanged<Changes, E> {
        let driver = &select.inputs[0].rel;
        let driver_changes = self.net_changes(driver)?;
        let (mut affected, mut unaffected, mut affects_all) = (Vec::new(), Vec::new(), false);
        if let (Removal::Recompute, Some(changes)) = (removal, &driver_changes) {
            let keys = recomputed_keys(driver, matches, &self.plan.sources);
            let columns = if keys.is_empty() { "true".into() } else { list(&keys) };
            let deleted = sql!("SELECT DISTINCT {columns} FROM {} WHERE {SIGN} < 0", changes.name);
            affected.extend(self.engine.split(&deleted, keys.len())?.iter().map(|it| has_key(&keys, it)));
            unaffected.extend(affected.iter().map(|has_key| sql!("NOT {has_key}")));
        }
        for Match { rel, conditions, compares_each_pair } in matches {
            let Some(changes) = self.net_changes(rel)? else { continue };
            let ties = where_clause(conditions.iter().map(|condition| self.renderer.expr(condition)));
            let is_matched = sql!("EXISTS (SELECT FROM {}{ties})", changes.name);
            affected.push(join(unaffected.iter().chain([&is_matched]), " AND "));
            unaffected.push(sql!("NOT {is_matched}"));
            affects_all |=
                conditions.is_empty() || (*compares_each_pair && changes.count > MAX_COMPARED_CHANGES);
        }
        if affects_all {
            affected = vec!["true".into()];
        }
        let mut items = self.renderer.items(select);
        let mut written = Vec::new();
        if !affected.is_empty() {
            // The offset keeps the planner from evaluating subqueries for rows that turn out to be unaffected.
            items[0] = sql!("(SELECT * FROM {} t OFFSET 0)", rows_where(&items[0], &affected));
            written.extend(self.replace(
                rel,
                &affected,
                &self.renderer.select(select, &rel.columns, &items, None),
            )?);
        }
        if let Some(changes) = driver_changes.filter(|_| !affects_all) {
            let rows = |sign: Option<&'static str>| {
                let sign = sign.map(|test| sql!("{SIGN} {test}"));
                sql!("FROM {} t{}", changes.name, where_clause(sign.into_iter().chain(unaffected.clone())))
            };
            if removal == Removal::TakeBack {
                let deleted = sql!("SELECT {} {}", list(&driver.columns), rows(Some("< 0")));
                let positions = rel.positions_of(&driver.columns);
                written.extend(self.engine.take_back(self.renderer.state(rel).0, &deleted, &positions)?);
            }
            items[0] = sql!("(SELECT * {})", rows((removal != Removal::Evaluate).then_some("> 0")));
            let linear = self.renderer.select(select, &rel.columns, &items, Some(sql!("t0.{SIGN}")));
            written.extend(self.store(rel, &linear)?);
        }
        Ok(Changes::all(written))
    }

    /// Writes the net changes that `query` gives.
    fn store(&mut self, rel: &Rel, query: &Fragment) -> IfChanged<NamedRows, E> {
        let Some(changes) = self.engine.net(query)? else { return Ok(None) };
        self.engine.apply(self.renderer.state(rel).0, &changes).map(|()| Some(changes))
    }

    /// Replaces the stored rows that meet one of the disjoint conditions.
    fn replace(&mut self, rel: &Rel, affected: &[Fragment], fresh: &Fragment) -> IfChanged<NamedRows, E> {
        let (state, table) = self.renderer.state(rel);
        // Keys are compared as their base types. Casting them back to their domains would rule out the index.
        let is_by_key = !matches!(rel.operator, Operator::Dependent { .. });
        let columns = if is_by_key { list(&rel.columns) } else { self.renderer.stored_columns(rel) };
        let stored = rows_where(&sql!("(SELECT ctid, {columns} FROM {table})"), affected);
        self.engine.replace(state, &stored, fresh)
    }
}

/// The rows of `item` that meet one of the conditions, which must exclude each other and call the row `t`.
fn rows_where(item: &Fragment, conditions: &[Fragment]) -> Fragment {
    sql!("({})", union_all(conditions.iter().map(|it| sql!("SELECT * FROM {item} t WHERE {it}"))))
}

/// The query for [`Engine::fold`].
fn fold_query(aggregate: &Aggregate, table: &Fragment, groups: &KeySet) -> Fragment {
    let Aggregate { keys, accumulators, .. } = aggregate;
    let emptied =
        (!keys.is_empty()).then(|| (sql!("{} = 0", total(&accumulators[0].0)), GroupStatus::Emptied));
    let stale = accumulators.iter().filter_map(|(column, it)| Some((it.stale(column)?, GroupStatus::Stale)));
    let cases = emptied.into_iter().chain(stale).chain([("true".into(), GroupStatus::Known)]);
    let status = join(cases.map(|(condition, status)| sql!("WHEN {condition} THEN {}", status as i32)), " ");
    let stored =
        keys.iter().chain(accumulators.iter().map(|(column, _)| column)).map(|column| sql!("s.{column}"));
    let new_keys = keys.iter().map(|key| sql!("coalesce(s.{key}, d.{key})"));
    let new = new_keys.chain(accumulators.iter().map(|(column, accumulator)| accumulator.folded(column)));
    let (columns, same_key) = (list(stored.chain(new)), same_key(keys, &groups.nulls, "s"));
    sql!(
        "SELECT CASE {status} END, s.ctid, {columns} FROM {} d LEFT JOIN {table} s ON {same_key}",
        groups.rows.name
    )
}

/// The condition that the row `t` has one of the keys.
fn has_key(keys: &[Column], key_set: &KeySet) -> Fragment {
    sql!("EXISTS (SELECT FROM {} d WHERE {})", key_set.rows.name, same_key(keys, &key_set.nulls, "t"))
}

/// The condition that `row` has the key of the row `d`.
fn same_key(keys: &[Column], nulls: &[bool], row: &'static str) -> Fragment {
    let compare = |(key, &is_null): (&Column, &bool)| {
        let (equals, cast) =
            (key.data_type.equality.as_ref().expect("a key's type"), &key.data_type.equality_cast);
        // `IS NULL` would also take a composite value whose fields are all NULL.
        if is_null {
            sql!("{row}.{key} IS NOT DISTINCT FROM NULL")
        } else {
            sql!("{row}.{key}{cast} {equals} d.{key}{cast}")
        }
    };
    if keys.is_empty() { "true".into() } else { join(keys.iter().zip(nulls).map(compare), " AND ") }
}
