//! A condition that a dataset's rows are checked against, and its binding to each of the dataset's flows.

use serde::{Deserialize, Serialize};
use weir_core::sql::suffixed;

use super::rows::{self, Rows};
use super::{Dataset, Flow, Topic, objects, stored};
use crate::error::{Error, Result};
use crate::pg::session::Settings;
use crate::pg::{Query, Row, Sql, Table};

const EXPECTATIONS: Rows = Rows("expectations", &["id", "name", "condition", "on_violation", "settings"]);
const BINDINGS: Rows = Rows("bindings", &["flow", "expectation", "query", "columns", "lookups"]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnViolation {
    Warn,
    Drop,
    Quarantine,
    Fail,
}

impl OnViolation {
    pub fn named(name: &str) -> Result<Self> {
        serde_json::from_value(name.to_lowercase().into()).map_err(|_| {
            Error::invalid_argument(format!("unknown on_violation \"{name}\""))
                .hint("Use 'warn', 'drop', 'quarantine' or 'fail'.")
        })
    }

    /// Whether the refresh goes on without the row.
    pub fn discards(self) -> bool {
        matches!(self, Self::Drop | Self::Quarantine)
    }
}

#[derive(Clone, Debug)]
pub struct Expectation {
    pub id: i32,
    pub name: String,
    /// As the user wrote it.
    pub condition: String,
    pub on_violation: OnViolation,
    /// Those that the condition was written under.
    pub settings: Settings,
}

impl Expectation {
    /// In the order in which they were added.
    pub fn of(dataset: &Dataset) -> Vec<Self> {
        let mut all: Vec<_> = EXPECTATIONS.by("dataset", dataset.id).iter().map(Self::read).collect();
        all.sort_by_key(|expectation| expectation.id);
        all
    }

    /// Ignores its `id`.
    pub fn insert(&self, dataset: &Dataset) {
        Sql::catalog(
            "INSERT INTO weir_internal.expectations (dataset, name, condition, on_violation, settings)
             VALUES ($1, $2, $3, $4, $5::json)",
        )
        .bind(dataset.id)
        .bind(&self.name)
        .bind(&self.condition)
        .bind(rows::spell(self.on_violation))
        .bind(stored::write(&self.settings))
        .run();
    }

    pub fn delete(&self, dataset: &Dataset) {
        Binding::of_dataset(dataset).iter().filter(|it| it.expectation == self.id).for_each(Binding::delete);
        Sql::catalog("DELETE FROM weir_internal.expectations WHERE id = $1").bind(self.id).run();
    }

    fn read(row: &Row) -> Self {
        Self {
            id: row.get(0),
            name: row.get(1),
            condition: row.get(2),
            on_violation: rows::variant(row.get(3)),
            settings: stored::read(&row.get::<String>(4)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub flow: i32,
    pub expectation: i32,
    /// The hidden view that holds the condition.
    pub query: Table,
    /// What the flow's incoming rows now call each of the columns that the condition reads.
    pub columns: Vec<String>,
    /// The tables that the condition's subqueries read.
    pub lookups: Vec<Table>,
}

impl Binding {
    pub fn of(flow: &Flow) -> Vec<Self> {
        BINDINGS.by("flow", flow.id).iter().map(Self::read).collect()
    }

    pub fn of_dataset(dataset: &Dataset) -> Vec<Self> {
        Flow::of(dataset).iter().flat_map(Self::of).collect()
    }

    /// Those that these hidden views belong to.
    pub fn held_by(views: &[Table]) -> Vec<Self> {
        let rows = BINDINGS.select("WHERE query = ANY ($1) ORDER BY 1, 2", |sql| sql.bind(views.to_vec()));
        rows.iter().map(Self::read).collect()
    }

    /// Those whose conditions read one of these tables.
    pub fn looking_in(tables: &[Table]) -> Vec<Self> {
        let rows = BINDINGS.select("WHERE lookups && $1 ORDER BY 1, 2", |sql| sql.bind(tables.to_vec()));
        rows.iter().map(Self::read).collect()
    }

    /// The view bears the expectation's name, which the server's errors about dependent objects then show.
    pub fn insert(
        dataset: &Dataset,
        flow: &Flow,
        expectation: &Expectation,
        query: &Query,
        columns: Vec<String>,
    ) -> Result<Self> {
        let name = suffixed(&expectation.name, &format!("_expectation_{}_{}", expectation.id, flow.id));
        let (lookups, query) = (query.base_relations(), objects::store_query(name, query, dataset.table)?);
        let binding = Self { flow: flow.id, expectation: expectation.id, query, columns, lookups };
        binding.save();
        binding.announce();
        Ok(binding)
    }

    pub fn save(&self) {
        Sql::catalog(
            "INSERT INTO weir_internal.bindings VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (flow, expectation) DO UPDATE SET query = $3, columns = $4",
        )
        .bind(self.flow)
        .bind(self.expectation)
        .bind(self.query)
        .bind(&self.columns)
        .bind(&self.lookups)
        .run();
    }

    pub fn delete(&self) {
        objects::drop(self.query);
        let delete = "DELETE FROM weir_internal.bindings WHERE flow = $1 AND expectation = $2";
        Sql::catalog(delete).bind(self.flow).bind(self.expectation).run();
        self.announce();
    }

    /// The scheduler orders datasets by what they read.
    fn announce(&self) {
        if !self.lookups.is_empty() {
            Topic::Catalog.announce();
        }
    }

    fn read(row: &Row) -> Self {
        Self {
            flow: row.get(0),
            expectation: row.get(1),
            query: row.get(2),
            columns: row.get(3),
            lookups: row.get(4),
        }
    }
}
