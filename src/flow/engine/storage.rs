//! The tables of a plan's stored operators, and the indexes that the rules find rows by.

use std::cell::LazyCell;

use weir_core::sql::{Fragment, list, sql};
use weir_core::view::{Origin, Plan, StateTable};

use super::compile::Maintenance;
use super::editor::TableEditor;
use crate::catalog::Dataset;
use crate::error::Result;
use crate::flow::{fillfactor, kinds};
use crate::pg::lock::Mode;
use crate::pg::{Column, Query, RowSet, Sql, Table, transaction};

/// An optional state table is made only if its rows are at most this share of the largest table that it selects from.
const SHARE_OF_ORIGIN: f64 = 1.0 / 3.0;
/// They must also be at most this share of the view's largest source, which likely has most of the changes.
const SHARE_OF_LARGEST: f64 = 1.0 / 16.0;
/// An optional table that exists is kept until it is this many times too large.
const GROWTH_ALLOWANCE: f64 = 2.0;
/// Scanning fewer rows than this is as quick as keeping an optional table up to date.
const FEW_ROWS: f64 = 5000.0;

/// The table of each of a plan's states, if it has one.
pub struct StateTables(Vec<Option<Table>>);

impl StateTables {
    /// `None` if someone has dropped one of the tables, or an index that the plan can't do without.
    pub fn of(dataset: &Dataset, plan: &Plan) -> Option<Self> {
        let has_locator = |table: Table| table.open(Mode::AccessShare).row_hash_index().is_some();
        let is_usable = |(table, state): (&Option<Table>, &StateTable)| match table {
            Some(table) => !state.is_located || has_locator(*table),
            None => state.drawn_from.is_some(),
        };
        // A state table's name ends with its purpose.
        let existing = dataset.state_tables.iter().filter(|table| table.exists());
        let names: Vec<_> = existing.map(|&table| (table, table.qualified().name)).collect();
        let find = |state| {
            let ending = format!("_{}", purpose(state));
            names.iter().find(|(_, name)| name.ends_with(&ending)).map(|(table, _)| *table)
        };
        let tables: Vec<_> = (0..plan.states.len()).map(find).collect();
        let is_intact = tables.iter().flatten().count() == dataset.state_tables.len()
            && tables.iter().zip(&plan.states).all(is_usable)
            && (!kinds::of(dataset).profile().holds_query_rows || has_locator(dataset.table));
        is_intact.then_some(Self(tables))
    }

    /// Brings the tables up to date from the sources alone. Without `former` ones, it makes them all anew.
    pub fn load(dataset: &mut Dataset, maintenance: &Maintenance, former: Option<&Self>) -> Result<Self> {
        let (plan, mut loaded) = (&maintenance.plan, Self(Vec::new()));
        if former.is_none() {
            dataset.drop_state_tables();
        }
        let largest_source = LazyCell::new(|| largest(maintenance.tables()));
        for (at, state) in plan.states.iter().enumerate() {
            let query = plan.state_query(at, &loaded.names());
            let drawn_from = state.drawn_from.as_ref().map(|it| loaded.rows_of_largest(maintenance, it));
            let loader =
                StateLoader { at, state, query: &query, former: former.and_then(|it| it.0[at]), drawn_from };
            loaded.0.push(match drawn_from {
                None => Some(loader.fill(dataset, &Sql::new(&query).collect())?),
                Some(rows) => loader.fill_if_small(dataset, most_rows(rows, *largest_source)),
            });
        }
        Ok(loaded)
    }

    pub fn names(&self) -> Vec<Option<Fragment>> {
        self.0.iter().map(|table| table.map(|table| Fragment::of(table.qualified()))).collect()
    }

    pub fn editor(&self, plan: &Plan, state: usize) -> TableEditor {
        editor(self.table(state), &plan.states[state])
    }

    fn table(&self, state: usize) -> Table {
        self.0[state].expect("a state that is stored")
    }

    fn rows_of_largest(&self, maintenance: &Maintenance, origins: &[Origin]) -> f64 {
        let table = |origin: &Origin| match *origin {
            Origin::Source(source) => maintenance.sources[source].0,
            Origin::State(state) => self.table(state),
        };
        largest(origins.iter().map(table))
    }
}

/// How many rows an optional table may have. `None` if it isn't worth having at any size.
fn most_rows(drawn_from: f64, largest_source: f64) -> Option<f64> {
    (drawn_from >= FEW_ROWS)
        .then(|| f64::min(drawn_from * SHARE_OF_ORIGIN, largest_source * SHARE_OF_LARGEST))
}

fn largest(tables: impl Iterator<Item = Table>) -> f64 {
    tables.map(Table::estimated_rows).fold(0.0, f64::max)
}

pub fn purpose(state: usize) -> Fragment {
    sql!("state_{}", state + 1)
}

fn editor(table: Table, state: &StateTable) -> TableEditor {
    TableEditor::new(table, table.columns(), &state.locator)
}

/// Loads one state table.
struct StateLoader<'a> {
    at: usize,
    state: &'a StateTable,
    query: &'a Fragment,
    former: Option<Table>,
    /// For an optional table, the row count of the largest table that it selects from.
    drawn_from: Option<f64>,
}

impl StateLoader<'_> {
    fn fill(&self, dataset: &mut Dataset, rows: &RowSet) -> Result<Table> {
        let state = self.state;
        if let Some(table) = self.former {
            return editor(table, state).reconcile(rows).map(|_| table);
        }
        let mut columns = Query::analyze(self.query, "a part of the query")?.columns();
        state.without_domain.iter().for_each(|&at| columns[at] = columns[at].without_domain());
        let definition =
            sql!("({}) WITH ({})", list(columns.iter().map(Column::declaration)), fillfactor::FOR_LOADING);
        let table = dataset.create_state_table(purpose(self.at).as_str(), &definition);
        editor(table, state).reconcile(rows)?;
        fillfactor::end_loading(table);
        state.indexes.iter().for_each(|columns| create_index(table, columns));
        if state.is_located {
            create_locator(table, &columns, &state.locator);
        }
        // The planner would otherwise expect every key that is looked up to be among these few.
        if let (Some(rows), &[key]) = (self.drawn_from, &state.locator[..]) {
            let (table, key) = (table.qualified(), columns[key].ident());
            Sql::system(sql!("ALTER TABLE {table} ALTER {key} SET (n_distinct = {rows})")).run();
        }
        Sql::new(sql!("ANALYZE {}", table.qualified())).run();
        Ok(table)
    }

    /// Fills an optional table, or drops it if it is too large. It counts the rows, as the planner can misjudge a join
    /// by any amount.
    fn fill_if_small(&self, dataset: &mut Dataset, most_rows: Option<f64>) -> Option<Table> {
        let mut changed = dataset.clone();
        let mut fill = |most: f64| {
            let most = self.former.map_or(most, |_| most * GROWTH_ALLOWANCE) as u64;
            // `MATERIALIZED` keeps the planner from optimising for the `LIMIT`, which still ends the scan early.
            let first = sql!("WITH t AS MATERIALIZED ({}) SELECT * FROM t LIMIT {}", self.query, most + 1);
            let rows = Sql::new(first).collect();
            (rows.len() <= most).then(|| self.fill(&mut changed, &rows)).transpose()
        };
        // An expression may fail on a row that the rest of the query never asks for.
        let table = most_rows.and_then(|most| transaction::attempt(|| fill(most)).ok()?);
        match (table, self.former) {
            (Some(_), _) => *dataset = changed,
            (None, Some(former)) => dataset.drop_state_table(former),
            (None, None) => {}
        }
        table
    }
}

/// A b-tree refuses long values and types without an order. An index only saves time, so any that builds will do.
fn create_index(table: Table, columns: &[weir_core::view::Column]) {
    let create = |definition: Fragment| {
        transaction::attempt(|| {
            Ok(Sql::system(sql!("CREATE INDEX ON {} {definition}", table.qualified())).run())
        })
    };
    if create(sql!("({})", list(columns))).is_err() {
        for column in columns {
            _ = create(sql!("USING hash ({column})"));
        }
    }
}

/// Creates the locator index, which finds a row by a hash of its values, whatever their types and lengths.
pub fn create_locator(table: Table, columns: &[Column], positions: &[usize]) {
    let (name, most) = (table.qualified(), pgrx::pg_sys::FUNC_MAX_ARGS as usize);
    let arguments = list(positions.iter().take(most).map(|&at| columns[at].ident()));
    Sql::system(sql!("CREATE INDEX ON {name} (weir_internal.row_hash({arguments}))")).run();
}

pub fn drop_locator(table: Table) {
    let index = table.open(Mode::AccessShare).row_hash_index().map(|locator| locator.index);
    if let Some(index) = index {
        Sql::system(sql!("DROP INDEX {}", index.qualified())).run();
    }
}
