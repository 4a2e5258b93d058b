//! Which columns the rules find rows by, and which tell rows apart.
//!
//! Both only guide the choice of indexes, so a poor guess costs time but never changes a result.

use std::collections::HashMap;

use super::column::{Column, Columns};
use super::ir::{Aggregate, Expr, Match, Operator, Partitioned, Rel, Removal, Select, Source};

/// Keys are split into sets by which of their columns are NULL, and each set takes a query of its own.
const MAX_RECOMPUTED_KEYS: usize = 6;

/// Columns by which the rules find rows in a source. An index on any one of them would spare a scan of the table.
#[derive(PartialEq)]
pub struct Lookup {
    pub source: usize,
    pub columns: Vec<String>,
}

/// The lookups in sources, and the indexes for each operator that is stored or may be.
pub(super) struct Lookups<'a> {
    pub sources: Vec<Lookup>,
    pub indexes: HashMap<u32, Vec<Vec<Column>>>,
    is_stored: &'a dyn Fn(&Rel) -> bool,
}

pub(super) fn lookups<'a>(
    operators: &[Rel],
    sources: &[Source],
    is_stored: &'a dyn Fn(&Rel) -> bool,
) -> Lookups<'a> {
    let mut found = Lookups { sources: Vec::new(), indexes: HashMap::new(), is_stored };
    for rel in operators {
        match &rel.operator {
            Operator::Select(select) => found.join(select),
            Operator::Dependent { select, matches, removal } => {
                found.join(select);
                if *removal == Removal::Recompute {
                    let keys = recomputed_keys(&select.inputs[0].rel, matches, sources);
                    found.look_up(&select.inputs[0].rel, &keys);
                    found.look_up(rel, &keys);
                }
                for conditions in matches.iter().map(|it| &it.conditions) {
                    found.look_up(&select.inputs[0].rel, &equated(conditions));
                    found.look_up(rel, &equated(conditions));
                }
            }
            Operator::Aggregate(aggregate) => {
                found.look_up(rel, &aggregate.keys);
                if aggregate.has_extremes() {
                    found.look_up(&aggregate.input, &aggregate.keys);
                }
            }
            Operator::Partitioned(Partitioned { input, keys, tail, .. }) if rel.must_be_stored() => {
                found.look_up(rel, keys);
                found.look_up(input, keys);
                // An index on the sort key helps a top N. Only a source should have one: in a state table it would
                // be updated far more often than used.
                if let Some(first) = tail.first_column().filter(|_| keys.is_empty()) {
                    let indexes = found.indexes.clone();
                    found.look_up(input, std::slice::from_ref(first));
                    found.indexes = indexes;
                }
            }
            _ => {}
        }
    }
    found
}

/// For [`Removal::Recompute`]: the driving rows that agree with a deleted one in these columns are recomputed. Any
/// choice is right, and a more selective one is quicker.
pub(super) fn recomputed_keys(driver: &Rel, matches: &[Match], sources: &[Source]) -> Vec<Column> {
    let mut keys: Vec<Column> = Removal::Recompute.kept_columns(driver).cloned().collect();
    if let Some(unique) = unique_key(driver, sources).filter(|key| key.iter().all(|it| keys.contains(it))) {
        keys.retain(|key| unique.contains(key));
    }
    // The columns that the subqueries are tied to come first, as they are the likeliest to have an index.
    let tied = equated(matches.iter().flat_map(|it| &it.conditions));
    keys.sort_by_key(|key| !tied.contains(key));
    keys.truncate(MAX_RECOMPUTED_KEYS);
    keys
}

fn equated<'a>(conditions: impl IntoIterator<Item = &'a Expr>) -> Vec<Column> {
    conditions.into_iter().flat_map(|condition| condition.equated.iter().cloned()).collect()
}

impl Lookups<'_> {
    /// Any input of a join may have changes, so rows of each are looked up from each other one, and from an
    /// enclosing row.
    fn join(&mut self, select: &Select) {
        let inputs: Vec<&Rel> = select.inputs.iter().map(|input| &input.rel).collect();
        for input in &inputs {
            let origin = |condition: &Expr| {
                let other = condition.columns().into_iter().find(|column| !input.binds(column))?;
                Some(inputs.iter().position(|rel| rel.binds(&other)))
            };
            for from in (0..inputs.len()).map(Some).chain([None]) {
                self.look_up(input, &equated(select.conditions.iter().filter(|it| origin(it) == Some(from))));
            }
        }
    }

    fn look_up(&mut self, rel: &Rel, by: &[Column]) {
        let positions: Vec<usize> =
            (0..rel.columns.len()).filter(|&at| by.contains(&rel.columns[at])).collect();
        if positions.is_empty() {
            return;
        }
        let columns_of = |rel: &Rel| positions.iter().map(|&at| rel.columns[at].clone()).collect::<Vec<_>>();
        if rel.must_be_stored() || rel.may_be_stored() {
            let mut index = columns_of(rel);
            index.retain(|column| column.data_type.equality.is_some());
            let indexes = self.indexes.entry(rel.id).or_default();
            if !index.is_empty() && !indexes.iter().any(|other| other.starts_with(&index)) {
                indexes.push(index);
            }
        }
        match &rel.operator {
            _ if (self.is_stored)(rel) => {}
            Operator::Table { source, names } => {
                let lookup = Lookup {
                    source: *source,
                    columns: positions.iter().map(|&at| names[at].clone()).collect(),
                };
                if !self.sources.contains(&lookup) {
                    self.sources.push(lookup);
                }
            }
            Operator::Select(select) => {
                let by: Vec<Column> =
                    positions.iter().filter_map(|&at| select.outputs[at].as_column()).cloned().collect();
                select.inputs.iter().for_each(|input| self.look_up(&input.rel, &by));
            }
            Operator::Union(inputs) => {
                inputs.iter().for_each(|input| self.look_up(input, &columns_of(input)))
            }
            Operator::OuterJoin { sides, .. } => sides.iter().for_each(|side| self.look_up(side, by)),
            _ => {}
        }
    }
}

/// Columns that are most likely a unique key of `rel`.
pub(super) fn unique_key(rel: &Rel, sources: &[Source]) -> Option<Columns> {
    match &rel.operator {
        Operator::Table { source, names } => {
            let column = |name| names.iter().position(|it| it == name).map(|at| rel.columns[at].clone());
            sources[*source].key.iter().map(column).collect::<Option<Columns>>().filter(|key| !key.is_empty())
        }
        Operator::Aggregate(Aggregate { keys, .. })
        | Operator::Partitioned(Partitioned { keys, has_one_row_per_key: true, .. }) => {
            Some(keys.iter().cloned().collect())
        }
        Operator::Partitioned(partitioned) => {
            unique_key(&partitioned.input, sources).filter(|key| key.iter().all(|column| rel.binds(column)))
        }
        Operator::Select(select) | Operator::Dependent { select, .. } => {
            let output = |column: &Column| {
                let at = select.outputs.iter().position(|output| output.as_column() == Some(column))?;
                Some(rel.columns[at].clone())
            };
            join_key(select.inputs.iter().map(|input| &input.rel), &select.conditions, output, sources)
        }
        Operator::OuterJoin { sides, conditions, .. } => {
            join_key(sides.iter(), conditions, |column| rel.binds(column).then(|| column.clone()), sources)
        }
        Operator::Union(_) | Operator::Opaque(..) => None,
    }
}

/// A likely key of a join: the keys of its inputs together, except for inputs that are joined on their whole key,
/// as those multiply no rows. `output` gives the join's column for an input's column, if it has one.
fn join_key<'a>(
    inputs: impl Iterator<Item = &'a Rel>,
    conditions: &[Expr],
    output: impl Fn(&Column) -> Option<Column>,
    sources: &[Source],
) -> Option<Columns> {
    let keys: Vec<Columns> = inputs.map(|input| unique_key(input, sources)).collect::<Option<_>>()?;
    let shown = |column: &Column| {
        let equals = equated(conditions.iter().filter(|condition| condition.equated.contains(column)));
        output(column).or_else(|| equals.iter().find_map(&output))
    };
    let joined = equated(conditions);
    let (found, free): (Vec<_>, Vec<_>) =
        keys.iter().partition(|key| key.iter().all(|it| joined.contains(it)));
    if free.is_empty() {
        return found
            .iter()
            .filter_map(|key| key.iter().map(shown).collect::<Option<Columns>>())
            .max_by_key(Columns::len);
    }
    free.into_iter().flatten().map(shown).collect()
}
