//! A condition that a dataset's rows are checked against, and its binding to each of the dataset's flows.

use serde::{Deserialize, Serialize};
use weir_core::sql::suffixed;

use super::table::{CatalogTable, catalog_table};
use super::{Dataset, Flow, Topic, objects, stored};
use crate::error::{Error, Result};
use crate::pg::session::Settings;
use crate::pg::{Query, Sql, Table};

const EXPECTATIONS: CatalogTable<Expectation> = catalog_table!("expectations", Expectation {
    id, name, condition;
    on_violation: |on_violation: String| OnViolation::named(&on_violation).expect("we stored it"),
    settings: |settings: String| stored::read(&settings),
});
const BINDINGS: CatalogTable<Binding> =
    catalog_table!("bindings", Binding { flow, expectation, query, columns, lookups });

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
    /// The settings that were in force when the condition was written.
    pub settings: Settings,
}

impl Expectation {
    /// In the order in which they were added.
    pub fn of(dataset: &Dataset) -> Vec<Self> {
        let mut all = EXPECTATIONS.find("dataset", dataset.id);
        all.sort_by_key(|expectation| expectation.id);
        all
    }

    /// The catalog assigns an id, and `self.id` is ignored.
    pub fn insert(&self, dataset: &Dataset) {
        Sql::catalog(
            "INSERT INTO weir_internal.expectations (dataset, name, condition, on_violation, settings)
             VALUES ($1, $2, $3, $4, $5::json)",
        )
        .bind(dataset.id)
        .bind(&self.name)
        .bind(&self.condition)
        .bind(serde_json::json!(self.on_violation).as_str())
        .bind(stored::write(&self.settings))
        .run();
    }

    pub fn delete(&self, dataset: &Dataset) {
        Binding::of_dataset(dataset).iter().filter(|it| it.expectation == self.id).for_each(Binding::delete);
        Sql::catalog("DELETE FROM weir_internal.expectations WHERE id = $1").bind(self.id).run();
    }
}

#[derive(Clone, Debug)]
pub struct Binding {
    pub flow: i32,
    pub expectation: i32,
    /// The hidden view that holds the condition.
    pub query: Table,
    /// The columns that the condition reads, by their present names in the flow's incoming rows.
    pub columns: Vec<String>,
    /// The tables that the condition's subqueries read.
    pub lookups: Vec<Table>,
}

impl Binding {
    pub fn of(flow: &Flow) -> Vec<Self> {
        BINDINGS.find("flow", flow.id)
    }

    pub fn of_dataset(dataset: &Dataset) -> Vec<Self> {
        Flow::of(dataset).iter().flat_map(Self::of).collect()
    }

    /// The bindings whose conditions are stored in these hidden views.
    pub fn of_views(views: &[Table]) -> Vec<Self> {
        BINDINGS.select("WHERE query = ANY ($1) ORDER BY flow, expectation", |sql| sql.bind(views.to_vec()))
    }

    /// The bindings whose conditions read one of these tables.
    pub fn reading(tables: &[Table]) -> Vec<Self> {
        BINDINGS.select("WHERE lookups && $1 ORDER BY flow, expectation", |sql| sql.bind(tables.to_vec()))
    }

    /// The hidden view is named after the expectation, because the server shows that name in errors about dependent
    /// objects.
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

    /// Tells the scheduler, which orders datasets by the tables that they read.
    fn announce(&self) {
        if !self.lookups.is_empty() {
            Topic::Catalog.announce();
        }
    }
}
