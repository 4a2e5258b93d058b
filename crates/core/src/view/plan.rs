//! The plan of a whole query: its sources, its state tables, and its fingerprint.

use std::collections::HashMap;

use super::column::{Column, Columns};
use super::engine::Form;
use super::ir::{Operator, Rel, Removal, Source};
use super::lookup::{Lookup, lookups, unique_key};
use super::render::Renderer;
use crate::sql::{Fragment, join, sql};

/// The name of each of a plan's state tables. It is `None` for an [optional](StateTable::drawn_from) one that
/// was not made.
pub type StateNames = [Option<Fragment>];

/// A table that a query reads, by its position among the plan's sources or state tables.
#[derive(Clone, Copy)]
pub enum Origin {
    Source(usize),
    State(usize),
}

/// Whether a fingerprint covers the names of the sources and of their columns.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SourceNames {
    /// Renaming a table or a column leaves the fingerprint alone.
    #[default]
    Ignored,
    Included,
}

/// The table that holds an operator's rows between refreshes.
pub struct StateTable {
    /// Set if the table is optional: it holds a filter or a join that the rules look rows up in. These are the tables
    /// that its rows come from, and it is worth making only if it is far smaller than they are.
    pub drawn_from: Option<Vec<Origin>>,
    /// The columns of each index that finds rows by SQL's equality.
    pub indexes: Vec<Vec<Column>>,
    /// The positions of the columns that best tell its rows apart.
    pub locator: Vec<usize>,
    /// Whether it needs an index on a hash of those columns, to find a row from its values.
    pub is_located: bool,
    /// Whether folding changes into a group can leave it [stale](super::GroupStatus::Stale).
    pub may_be_stale: bool,
    /// The positions of the columns that are stored as their domain's base type.
    pub without_domain: Vec<usize>,
    /// What it holds and how that is maintained, for `weir.explain`.
    pub description: &'static str,
}

pub struct Plan {
    pub sources: Vec<Source>,
    /// Each comes after those that it reads.
    pub states: Vec<StateTable>,
    /// The form of a source's changes where they needn't be net. Weights are ruled out if the plan has a sum, which
    /// would have to multiply by them.
    pub(super) cheapest_form: Form,
    pub(super) root: Rel,
    /// Every operator, each after its inputs.
    operators: Vec<Rel>,
    /// The operator of each of the `states`.
    stored: Vec<Rel>,
    without_domain: Columns,
    /// How many operators read each operator, by its id.
    readers: HashMap<u32, usize>,
}

impl Plan {
    /// `None` if it would have to store a value of a pseudo-type.
    pub fn new(root: Rel, sources: Vec<Source>) -> Option<Self> {
        assert!(!root.is_correlated(), "every column that is read has a source");
        let (mut operators, mut readers) = (Vec::new(), HashMap::new());
        inputs_first(&root, &mut operators, &mut readers);
        let mut indexes = lookups(&operators, &sources, &Rel::must_be_stored).indexes;
        let mut stored = operators.clone();
        stored.retain(|rel| rel.must_be_stored() || indexes.contains_key(&rel.id));
        if stored.iter().flat_map(|rel| &rel.columns).any(|column| column.data_type.is_pseudo) {
            return None;
        }
        let state = |rel: &Rel| StateTable {
            drawn_from: rel.may_be_stored().then(|| origins(rel, &stored)),
            indexes: indexes.remove(&rel.id).unwrap_or_default(),
            locator: match &rel.operator {
                // Only the driving row's values are known when its stored row is looked for.
                Operator::Dependent { select, removal: Removal::TakeBack, .. } => {
                    let driver = &select.inputs[0].rel;
                    rel.positions_of(locator(driver, &sources).into_iter().map(|at| &driver.columns[at]))
                }
                _ => locator(rel, &sources),
            },
            is_located: matches!(rel.operator, Operator::Dependent { .. } | Operator::Select(_)),
            may_be_stale: matches!(&rel.operator, Operator::Aggregate(it) if it.may_be_stale()),
            without_domain: Vec::new(),
            description: match &rel.operator {
                Operator::Aggregate(_) => "groups, into which the changes are folded",
                Operator::Select(_) => {
                    "the few rows that a filter or a join leaves, which are looked up there"
                }
                Operator::Partitioned(it) if it.keys.is_empty() => {
                    "rows that are all recomputed when their input changes"
                }
                Operator::Partitioned(_) => {
                    "groups or partitions, of which those with a change are recomputed"
                }
                _ => {
                    "rows that depend on a subquery or lack a join partner, of which those that a change matches are recomputed"
                }
            },
        };
        let states = stored.iter().map(state).collect();
        let has_sums =
            stored.iter().any(|rel| matches!(&rel.operator, Operator::Aggregate(it) if it.has_sums()));
        let cheapest_form = if has_sums { Form::Signed } else { Form::Weighted };
        Some(Self {
            cheapest_form,
            sources,
            states,
            root,
            operators,
            stored,
            without_domain: Columns::new(),
            readers,
        })
    }

    /// Whether it must store rows on whose order the query relies. A state table doesn't keep that order.
    pub fn loses_a_sort(&self) -> bool {
        self.stored.iter().any(|rel| rel.must_be_stored() && rel.passes_on_a_sort())
    }

    /// Has the domains that `chosen` picks by name stored as their base types. Returns the columns concerned.
    pub fn store_without_domains(&mut self, chosen: impl Fn(&Fragment) -> bool) -> &Columns {
        let mut columns: Columns = self.stored.iter().flat_map(|rel| rel.columns.iter().cloned()).collect();
        columns.retain(|column| column.data_type.is_domain() && chosen(&column.data_type.name));
        for (state, rel) in self.states.iter_mut().zip(&self.stored) {
            state.without_domain =
                (0..rel.columns.len()).filter(|&at| columns.contains(&rel.columns[at])).collect();
        }
        self.without_domain = columns;
        &self.without_domain
    }

    /// The positions of the result's columns that best tell its rows apart.
    pub fn locator(&self) -> Vec<usize> {
        locator(&self.root, &self.sources)
    }

    /// The columns by which the rules look rows up in the sources.
    pub fn source_lookups(&self, states: &StateNames) -> Vec<Lookup> {
        let renderer = self.renderer(states);
        lookups(&self.operators, &self.sources, &|rel| renderer.stored(rel).is_some()).sources
    }

    /// The query that fills a state table. `states` must name at least the tables before it.
    pub fn state_query(&self, state: usize, states: &StateNames) -> Fragment {
        self.renderer(states).computed(&self.stored[state])
    }

    /// The query for the result, from the tables `states`.
    pub fn query(&self, states: &StateNames) -> Fragment {
        self.renderer(states).rows(&self.root)
    }

    /// A hash that differs between plans that can't share state tables. `assumptions` is whatever else the rows
    /// depend on. It is stored, so any change to the SQL that it covers makes users' views reload after an update.
    pub fn fingerprint(&self, names: SourceNames, assumptions: &str) -> String {
        let mut renderer =
            self.renderer(&(0..self.states.len()).map(|at| Some(sql!("s{at}"))).collect::<Vec<_>>());
        if names == SourceNames::Ignored {
            renderer.sources = (0..self.sources.len()).map(|at| sql!("t{at}")).collect();
            renderer.names_columns = false;
        }
        let types = self
            .stored
            .iter()
            .chain([&self.root])
            .flat_map(|rel| &rel.columns)
            .map(|it| it.data_type.null.clone());
        let queries = self.stored.iter().map(|rel| renderer.computed(rel)).chain([renderer.rows(&self.root)]);
        // These decide which indexes a table has, even where its query is the same.
        let removals = self.stored.iter().filter_map(|rel| match rel.operator {
            Operator::Dependent { removal: Removal::TakeBack, .. } => Some("take back".into()),
            Operator::Dependent { removal: Removal::Recompute, .. } => Some("recompute".into()),
            _ => None,
        });
        let all = join(queries.chain(types).chain(removals), "");
        // FNV-1a, because the standard library's hash may change between releases.
        let bytes = all.as_str().bytes().chain(assumptions.bytes());
        let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        format!("{hash:016x}")
    }

    pub(super) fn renderer(&self, states: &StateNames) -> Renderer<'_> {
        Renderer {
            sources: self.sources.iter().map(|source| source.name.clone()).collect(),
            states: self.stored.iter().zip(states.iter().cloned()).collect(),
            names_columns: true,
            without_domain: &self.without_domain,
        }
    }

    /// Whether several operators read its changes, which are then worth computing only once.
    pub(super) fn is_shared(&self, rel: &Rel) -> bool {
        self.readers[&rel.id] > 1
    }
}

fn inputs_first(rel: &Rel, operators: &mut Vec<Rel>, readers: &mut HashMap<u32, usize>) {
    let count = readers.entry(rel.id).or_default();
    *count += 1;
    if *count == 1 {
        rel.operator.children().into_iter().for_each(|input| inputs_first(input, operators, readers));
        // An outer join's parts come after its sides. They only give its changes, so they aren't among its children.
        if let Operator::OuterJoin { parts, .. } = &rel.operator
            && rel.is_maintained()
        {
            inputs_first(parts, operators, readers);
        }
        operators.push(rel.clone());
    }
}

/// The sources and the required state tables that `rel` reads.
fn origins(rel: &Rel, stored: &[Rel]) -> Vec<Origin> {
    match (&rel.operator, stored.iter().position(|it| it == rel)) {
        (Operator::Table { source, .. }, _) => vec![Origin::Source(*source)],
        (_, Some(state)) if rel.must_be_stored() => vec![Origin::State(state)],
        (operator, _) => operator.children().into_iter().flat_map(|child| origins(child, stored)).collect(),
    }
}

fn locator(rel: &Rel, sources: &[Source]) -> Vec<usize> {
    let key = unique_key(rel, sources).filter(|key| !key.is_empty());
    (0..rel.columns.len())
        .filter(|&at| key.as_ref().is_none_or(|key| key.contains(&rel.columns[at])))
        .collect()
}
