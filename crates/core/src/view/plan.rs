//! A whole query: its sources, the operators that are stored, and what tells one plan from another.

use std::collections::HashMap;

use super::answers::Removal;
use super::lookup::{Lookup, lookups, unique_key};
use super::rel::Operator;
use super::text::Text;
use super::{Columns, Form, Rel};

/// A table whose changes are read.
#[derive(Default)]
pub struct Source {
    /// As `FROM` names it.
    pub name: String,
    pub columns: Vec<String>,
    /// Its primary key, which only ever guides a choice of index.
    pub key: Vec<String>,
    /// An estimate, which only ever guides the order of a join.
    pub rows: f64,
}

/// The table of each of a plan's states, as `FROM` names it. An [optional](State::drawn_from) one may have none.
pub type Tables = [Option<String>];

/// What a query reads, by its place among the plan's sources or states.
#[derive(Clone, Copy)]
pub enum Origin {
    Source(usize),
    State(usize),
}

/// The table of a stored operator.
pub struct State {
    /// For a filter or a join that the rules look rows up in, what it picks them from. Such a table is optional, and
    /// pays if it is far smaller than those.
    pub drawn_from: Option<Vec<Origin>>,
    /// The columns of each index that finds rows by SQL's equality.
    pub indexes: Vec<Vec<String>>,
    /// The places of the columns that best tell its rows apart.
    pub locator: Vec<usize>,
    /// Whether rows are also found by their values, for [`super::Engine::apply`].
    pub is_located: bool,
    /// Whether folding changes into a group can leave it [stale](super::Verdict::Stale).
    pub may_be_stale: bool,
    /// The places of the columns that have their domain's base type.
    pub without_domain: Vec<usize>,
    /// How it is maintained, in words.
    pub description: &'static str,
}

pub struct Plan {
    pub sources: Vec<Source>,
    /// Each comes after those that it reads.
    pub states: Vec<State>,
    /// How a source may give changes that needn't be net. A sum would have to multiply by a weight.
    pub(super) cheapest_form: Form,
    pub(super) root: Rel,
    /// Inputs first.
    operators: Vec<Rel>,
    /// The operator of each state.
    stored: Vec<Rel>,
    without_domain: Columns,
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
        let state = |rel: &Rel| State {
            drawn_from: rel.may_be_stored().then(|| origins(rel, &stored)),
            indexes: indexes.remove(&rel.id).unwrap_or_default(),
            locator: match &rel.operator {
                // Only the driving row's values are known when its stored row is looked for.
                Operator::Dependent { select, removal: Removal::TakeBack, .. } => {
                    let driver = &select.inputs[0].rel;
                    rel.places_of(locator(driver, &sources).into_iter().map(|at| &driver.columns[at]))
                }
                _ => locator(rel, &sources),
            },
            is_located: matches!(rel.operator, Operator::Dependent { .. } | Operator::Select(_)),
            may_be_stale: matches!(&rel.operator, Operator::Aggregate(it) if it.accumulators.iter().any(|(column, it)| it.stale(column).is_some())),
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

    /// Stores as their base types the domains that `chosen` picks by name, and gives their columns.
    pub fn store_without_domains(&mut self, chosen: impl Fn(&str) -> bool) -> &Columns {
        let mut columns: Columns = self.stored.iter().flat_map(|rel| rel.columns.iter().cloned()).collect();
        columns.retain(|column| column.data_type.is_domain() && chosen(&column.data_type.name));
        for (state, rel) in self.states.iter_mut().zip(&self.stored) {
            state.without_domain =
                (0..rel.columns.len()).filter(|&at| columns.contains(&rel.columns[at])).collect();
        }
        self.without_domain = columns;
        &self.without_domain
    }

    /// The places of the result's columns that best tell its rows apart.
    pub fn locator(&self) -> Vec<usize> {
        locator(&self.root, &self.sources)
    }

    /// The columns by which the rules look rows up in the sources.
    pub fn source_lookups(&self, states: &Tables) -> Vec<Lookup> {
        let text = self.text(states);
        lookups(&self.operators, &self.sources, &|rel| text.stored(rel).is_some()).sources
    }

    /// The query for a state's rows, where `states` names the tables of at least those before it.
    pub fn state_query(&self, state: usize, states: &Tables) -> String {
        self.text(states).computed(&self.stored[state])
    }

    /// The query for the result, from the tables `states`.
    pub fn query(&self, states: &Tables) -> String {
        self.text(states).rows(&self.root)
    }

    /// Differs between plans that can't share stored rows. Without `names`, renaming a source leaves it alone.
    /// `assumptions` is whatever else the rows depend on.
    pub fn fingerprint(&self, names: bool, assumptions: &str) -> String {
        let mut text =
            self.text(&(0..self.states.len()).map(|at| Some(format!("s{at}"))).collect::<Vec<_>>());
        if !names {
            text.sources = (0..self.sources.len()).map(|at| format!("t{at}")).collect();
            text.names_columns = false;
        }
        let types = self
            .stored
            .iter()
            .chain([&self.root])
            .flat_map(|rel| &rel.columns)
            .map(|it| it.data_type.null.clone());
        let queries = self.stored.iter().map(|rel| text.computed(rel)).chain([text.rows(&self.root)]);
        // These decide which indexes a table has, even where its query is the same.
        let removals = self.stored.iter().filter_map(|rel| match rel.operator {
            Operator::Dependent { removal: Removal::TakeBack, .. } => Some("take back".to_owned()),
            Operator::Dependent { removal: Removal::Recompute, .. } => Some("recompute".to_owned()),
            _ => None,
        });
        let all: String = queries.chain(types).chain(removals).chain([assumptions.to_owned()]).collect();
        // FNV-1a, because the standard library's hash may change between releases.
        let hash = all.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        format!("{hash:016x}")
    }

    pub(super) fn text(&self, states: &Tables) -> Text<'_> {
        Text {
            sources: self.sources.iter().map(|source| source.name.clone()).collect(),
            states: self.stored.iter().zip(states.iter().cloned()).collect(),
            names_columns: true,
            without_domain: &self.without_domain,
        }
    }

    /// Whether several operators read its changes, which are then worth finding only once.
    pub(super) fn is_shared(&self, rel: &Rel) -> bool {
        self.readers[&rel.id] > 1
    }
}

fn inputs_first(rel: &Rel, operators: &mut Vec<Rel>, readers: &mut HashMap<u32, usize>) {
    let count = readers.entry(rel.id).or_default();
    *count += 1;
    if *count == 1 {
        // An outer join's parts come last, for it is read without them.
        let parts = rel.operator.parts().filter(|_| rel.is_maintained());
        rel.operator
            .children()
            .into_iter()
            .chain(parts)
            .for_each(|input| inputs_first(input, operators, readers));
        operators.push(rel.clone());
    }
}

/// The sources and the operators that must be stored, which `rel` reads.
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
