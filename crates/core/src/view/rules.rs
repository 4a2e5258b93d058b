//! One rule for each operator, giving its changes from its inputs' changes.
//!
//! Changes are rows with a sign. Operators are visited inputs first, so whatever a rule reads is already new.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::accumulator::total;
use super::answers::Removal;
use super::engine::{Engine, Folded, Form, KeySet, Reading, Rows, Verdict};
use super::join::{Join, MAX_DISTRIBUTED_INPUTS};
use super::lookup::recomputed_keys;
use super::rel::{Aggregate, Match, Operator, Partitioned, Select};
use super::text::{SIGN, Text, aggregated, grouped, union, union_all, where_clause};
use super::{Column, Plan, Rel, Tables};
use crate::sql::{join, list};

/// Without an equality, each driving row is compared with each change. Past this many, recomputing is cheaper.
const MAX_COMPARED_CHANGES: u64 = 64;

/// Brings the plan's stored operators up to date in the tables `states`, and gives the query's net changes.
pub fn maintain<E: Engine>(plan: &Plan, states: &Tables, engine: &mut E) -> Outcome<Rows, E> {
    Rules { plan, text: plan.text(states), engine, known: HashMap::new() }.net_changes(&plan.root)
}

type Outcome<T, E> = Result<Option<T>, <E as Engine>::Error>;

#[derive(Clone)]
enum Changes {
    Query(String),
    /// No two cancel out.
    Net(Rows),
}

impl Changes {
    /// As an item of `FROM`.
    fn item(&self) -> String {
        match self {
            Self::Query(query) => format!("({query})"),
            Self::Net(rows) => rows.name.clone(),
        }
    }

    fn query(&self) -> String {
        match self {
            Self::Query(query) => query.clone(),
            Self::Net(rows) => format!("SELECT * FROM {}", rows.name),
        }
    }

    fn all(mut sets: Vec<Rows>) -> Option<Self> {
        if sets.len() < 2 {
            return sets.pop().map(Self::Net);
        }
        Some(Self::Query(union_all(sets.into_iter().map(|rows| Self::Net(rows).query()))))
    }
}

struct Rules<'a, E> {
    plan: &'a Plan,
    text: Text<'a>,
    engine: &'a mut E,
    known: HashMap<u32, Option<Changes>>,
}

impl<E: Engine> Rules<'_, E> {
    fn changes(&mut self, rel: &Rel) -> Outcome<Changes, E> {
        self.changes_of(rel, self.plan.is_shared(rel))
    }

    fn net_changes(&mut self, rel: &Rel) -> Outcome<Rows, E> {
        Ok(if let Some(Changes::Net(rows)) = self.changes_of(rel, true)? { Some(rows) } else { None })
    }

    fn changes_of(&mut self, rel: &Rel, must_be_net: bool) -> Outcome<Changes, E> {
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

    /// The changes of a stored operator come with its table's types.
    fn with_domains(&self, rel: &Rel, changes: Changes) -> Changes {
        let has_bare = rel.columns.iter().any(|column| self.text.without_domain.contains(column));
        if !has_bare || !rel.must_be_stored() {
            return changes;
        }
        Changes::Query(format!("SELECT {}, {SIGN} FROM {} t", self.text.stored_columns(rel), changes.item()))
    }

    fn apply_rule(&mut self, rel: &Rel, must_be_net: bool) -> Outcome<Changes, E> {
        match &rel.operator {
            Operator::Opaque(_) => Ok(None),
            Operator::Table { source, names } => {
                let form = if must_be_net { Form::Net } else { self.plan.cheapest_form };
                let reading = Reading { source: *source, names, columns: &rel.columns, form };
                let changes = self.engine.source(&reading)?.map(Changes::Net);
                Ok(changes.map(|it| if must_be_net { it } else { Changes::Query(it.query()) }))
            }
            Operator::Select(select) => match (self.select(rel, select)?, self.text.stored(rel)) {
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

    /// Linear in each input.
    fn select(&mut self, rel: &Rel, select: &Select) -> Outcome<Changes, E> {
        let is_join = select.inputs.iter().filter(|input| input.rel.reads_tables).count() > 1;
        let mut changed = Vec::new();
        for (at, input) in select.inputs.iter().enumerate() {
            let changes = self.changes_of(&input.rel, is_join || self.plan.is_shared(&input.rel))?;
            changed.extend(changes.map(|changes| (at, changes)));
        }
        if changed.len() > MAX_DISTRIBUTED_INPUTS + 1 {
            // The first is never read whole, and the one with the most changes is likely the largest.
            changed.sort_by_key(|(_, it)| Reverse(if let Changes::Net(rows) = it { rows.count } else { 0 }));
        }
        let changed: Vec<_> = changed.into_iter().map(|(at, changes)| (at, changes.item())).collect();
        let mut terms = Join { rel, select, text: &self.text, sources: &self.plan.sources }.terms(&changed);
        Ok(if terms.len() > 1 { Some(union_all(terms)) } else { terms.pop() }.map(Changes::Query))
    }

    /// Δ(A ∪ B) = ΔA + ΔB.
    fn union(&mut self, rel: &Rel, inputs: &[Rel]) -> Outcome<Changes, E> {
        let mut parts = Vec::new();
        for input in inputs {
            parts.extend(self.changes(input)?.map(|changes| changes.query()));
        }
        let names: Vec<String> = rel.columns.iter().map(Column::to_string).chain([SIGN.to_owned()]).collect();
        Ok((!parts.is_empty()).then(|| Changes::Query(union(parts, &names))))
    }

    /// Each group's changes are summed up and folded into its stored row. A stale group is recomputed.
    fn aggregate(&mut self, rel: &Rel, aggregate: &Aggregate) -> Outcome<Changes, E> {
        let Aggregate { input, keys, accumulators } = aggregate;
        let must_be_net = aggregate.has_extremes() || self.plan.is_shared(input);
        let Some(changes) = self.changes_of(input, must_be_net)? else { return Ok(None) };
        let summaries = accumulators.iter().map(|(column, accumulator)| accumulator.summary(column));
        // The offset keeps an argument from being evaluated once for each accumulator.
        let summaries = grouped(keys, summaries, &format!("({} OFFSET 0)", changes.query()));
        let mut written = Vec::new();
        for groups in self.engine.split(&summaries, keys.len())? {
            let (state, table) = self.text.state(rel);
            let query = folding(aggregate, table, &groups);
            let Folded { changes, stale } = self.engine.fold(state, &query, keys.len())?;
            written.extend(changes);
            if let Some(rows) = stale {
                let stale = [has_key(keys, &KeySet { rows, nulls: groups.nulls })];
                let fresh = aggregated(aggregate, &slices(&self.text.item(input), &stale));
                written.extend(self.replace(rel, &stale, &fresh)?);
            }
        }
        Ok(Changes::all(written))
    }

    /// The partitions that have a changed row are recomputed.
    fn partitioned(&mut self, rel: &Rel, partitioned: &Partitioned) -> Outcome<Rows, E> {
        let Partitioned { input, keys, .. } = partitioned;
        let Some(Rows { name: changes, .. }) = self.net_changes(input)? else { return Ok(None) };
        let (mut affected, mut candidates) = (vec!["true".to_owned()], self.text.item(input));
        if !keys.is_empty() {
            let changed = format!("SELECT DISTINCT {} FROM {changes}", list(keys));
            affected = self.engine.split(&changed, keys.len())?.iter().map(|it| has_key(keys, it)).collect();
        } else if partitioned.keeps_first_rows {
            // Unless one of the first rows has gone, only a new row can take its place.
            let (columns, stored) = (list(&rel.columns), self.text.rows(rel));
            let plain = list(rel.columns.iter().filter(|column| !column.data_type.has_spellings));
            let lost = format!(
                "SELECT 1 AS {SIGN} FROM (SELECT {plain} FROM ({stored}) t) s, \
                 (SELECT {plain} FROM {changes} WHERE {SIGN} < 0) d WHERE s OPERATOR(pg_catalog.*=) d LIMIT 1"
            );
            if self.engine.net(&lost)?.is_none() {
                candidates = format!("({stored} UNION ALL SELECT {columns} FROM {changes} WHERE {SIGN} > 0)");
            }
        }
        self.replace(rel, &affected, &self.text.partitioned(partitioned, &slices(&candidates, &affected)))
    }

    /// The driving rows that match a change in a subquery are recomputed. For the others the operator is linear,
    /// except that a deleted one loses its rows as `removal` says.
    fn dependent(
        &mut self,
        rel: &Rel,
        select: &Select,
        matches: &[Match],
        removal: Removal,
    ) -> Outcome<Changes, E> {
        let driver = &select.inputs[0].rel;
        let driver_changes = self.net_changes(driver)?;
        let (mut affected, mut unaffected, mut affects_all) = (Vec::new(), Vec::new(), false);
        if let (Removal::Recompute, Some(changes)) = (removal, &driver_changes) {
            let keys = recomputed_keys(driver, matches, &self.plan.sources);
            let columns = if keys.is_empty() { "true".to_owned() } else { list(&keys) };
            let deleted = format!("SELECT DISTINCT {columns} FROM {} WHERE {SIGN} < 0", changes.name);
            affected.extend(self.engine.split(&deleted, keys.len())?.iter().map(|it| has_key(&keys, it)));
            unaffected.extend(affected.iter().map(|has_key| format!("NOT {has_key}")));
        }
        for Match { rel, conditions, compares_each_pair } in matches {
            let Some(changes) = self.net_changes(rel)? else { continue };
            let ties = where_clause(conditions.iter().map(|condition| self.text.expr(condition)));
            let is_matched = format!("EXISTS (SELECT FROM {}{ties})", changes.name);
            affected.push(join(unaffected.iter().chain([&is_matched]), " AND "));
            unaffected.push(format!("NOT {is_matched}"));
            affects_all |=
                conditions.is_empty() || (*compares_each_pair && changes.count > MAX_COMPARED_CHANGES);
        }
        if affects_all {
            affected = vec!["true".to_owned()];
        }
        let mut items = self.text.items(select);
        let mut written = Vec::new();
        if !affected.is_empty() {
            // The offset keeps the planner from evaluating subqueries for rows that turn out to be unaffected.
            items[0] = format!("(SELECT * FROM {} t OFFSET 0)", slices(&items[0], &affected));
            written.extend(self.replace(
                rel,
                &affected,
                &self.text.select(select, &rel.columns, &items, None),
            )?);
        }
        if let Some(changes) = driver_changes.filter(|_| !affects_all) {
            let rows = |sign: Option<&str>| {
                let sign = sign.map(|test| format!("{SIGN} {test}"));
                format!("FROM {} t{}", changes.name, where_clause(sign.into_iter().chain(unaffected.clone())))
            };
            if removal == Removal::TakeBack {
                let deleted = format!("SELECT {} {}", list(&driver.columns), rows(Some("< 0")));
                let places = rel.places_of(&driver.columns);
                written.extend(self.engine.take_back(self.text.state(rel).0, &deleted, &places)?);
            }
            items[0] = format!("(SELECT * {})", rows((removal != Removal::Evaluate).then_some("> 0")));
            let linear = self.text.select(select, &rel.columns, &items, Some(&format!("t0.{SIGN}")));
            written.extend(self.store(rel, &linear)?);
        }
        Ok(Changes::all(written))
    }

    /// Writes the net changes that `query` gives.
    fn store(&mut self, rel: &Rel, query: &str) -> Outcome<Rows, E> {
        let Some(changes) = self.engine.net(query)? else { return Ok(None) };
        self.engine.apply(self.text.state(rel).0, &changes).map(|()| Some(changes))
    }

    /// Replaces the stored rows that meet one of the disjoint conditions.
    fn replace(&mut self, rel: &Rel, affected: &[String], fresh: &str) -> Outcome<Rows, E> {
        let (state, table) = self.text.state(rel);
        // Keys are compared as their base types, and so can be found by index.
        let is_by_key = !matches!(rel.operator, Operator::Dependent { .. });
        let columns = if is_by_key { list(&rel.columns) } else { self.text.stored_columns(rel) };
        let stored = slices(&format!("(SELECT ctid, {columns} FROM {table})"), affected);
        self.engine.replace(state, &stored, fresh)
    }
}

/// The rows of `item` that meet one of the disjoint conditions, which call such a row `t`.
fn slices(item: &str, conditions: &[String]) -> String {
    format!("({})", union_all(conditions.iter().map(|it| format!("SELECT * FROM {item} t WHERE {it}"))))
}

/// The query for [`Engine::fold`].
fn folding(aggregate: &Aggregate, table: &str, groups: &KeySet) -> String {
    let Aggregate { keys, accumulators, .. } = aggregate;
    let emptied =
        (!keys.is_empty()).then(|| (format!("{} = 0", total(&accumulators[0].0)), Verdict::Emptied));
    let stale = accumulators.iter().filter_map(|(column, it)| Some((it.stale(column)?, Verdict::Stale)));
    let cases = emptied.into_iter().chain(stale).chain([("true".to_owned(), Verdict::Known)]);
    let verdict =
        join(cases.map(|(condition, verdict)| format!("WHEN {condition} THEN {}", verdict as i32)), " ");
    let stored =
        keys.iter().chain(accumulators.iter().map(|(column, _)| column)).map(|column| format!("s.{column}"));
    let new_keys = keys.iter().map(|key| format!("coalesce(s.{key}, d.{key})"));
    let new = new_keys.chain(accumulators.iter().map(|(column, accumulator)| accumulator.folded(column)));
    let (columns, same_key) = (list(stored.chain(new)), same_key(keys, &groups.nulls, "s"));
    format!(
        "SELECT CASE {verdict} END, s.ctid, {columns} FROM {} d LEFT JOIN {table} s ON {same_key}",
        groups.rows.name
    )
}

/// Whether the row `t` has one of the keys.
fn has_key(keys: &[Column], key_set: &KeySet) -> String {
    format!("EXISTS (SELECT FROM {} d WHERE {})", key_set.rows.name, same_key(keys, &key_set.nulls, "t"))
}

/// Whether `row` has the key of the row `d`.
fn same_key(keys: &[Column], nulls: &[bool], row: &str) -> String {
    let compare = |(key, &is_null): (&Column, &bool)| {
        let (equals, cast) =
            (key.data_type.equality.as_deref().expect("a key's type"), &key.data_type.equality_cast);
        // `IS NULL` would also take a composite value whose fields are all NULL.
        if is_null {
            format!("{row}.{key} IS NOT DISTINCT FROM NULL")
        } else {
            format!("{row}.{key}{cast} {equals} d.{key}{cast}")
        }
    };
    if keys.is_empty() { "true".to_owned() } else { join(keys.iter().zip(nulls).map(compare), " AND ") }
}
