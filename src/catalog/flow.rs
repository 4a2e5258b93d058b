//! What writes into a dataset.

use serde::Serialize;
use serde::de::DeserializeOwned;
use weir_core::sql::{Ident, sql, suffixed};

use super::table::{CatalogTable, catalog_table};
use super::{Binding, Dataset, Topic, objects, stored};
use crate::error::Result;
use crate::pg::session::{self, Settings};
use crate::pg::{Query, Sql, Table, ToValue, Value};

const FLOWS: CatalogTable<Flow> = catalog_table!("flows", Flow {
    id, dataset, kind, name, query, definition, is_loaded, state, rows_held;
    settings: |settings: String| stored::read(&settings),
});

#[derive(Clone, Debug)]
pub struct Flow {
    pub id: i32,
    pub dataset: i32,
    /// As `weir.flows` shows it.
    pub kind: String,
    pub name: String,
    /// The hidden view that holds its query or its expressions.
    pub query: Table,
    definition: String,
    pub settings: Settings,
    /// False until the next refresh has read the sources whole.
    pub is_loaded: bool,
    state: String,
    /// How many of an appended table's rows it wrote.
    pub rows_held: i64,
}

impl Flow {
    pub fn of(dataset: &Dataset) -> Vec<Self> {
        let mut flows = FLOWS.find("dataset", dataset.id);
        flows.sort_by_key(|flow| flow.id);
        flows
    }

    pub fn with_id(id: i32) -> Option<Self> {
        FLOWS.find("id", id).pop()
    }

    /// The flows that read one of `tables`.
    pub fn reading(tables: &[Table]) -> Vec<Self> {
        let readers =
            "WHERE id IN (SELECT flow FROM weir_internal.inputs WHERE source = ANY ($1)) ORDER BY id";
        FLOWS.select(readers, |sql| sql.bind(tables.to_vec()))
    }

    /// Records the connection's present settings as the flow's.
    pub fn insert(
        dataset: &Dataset,
        kind: &str,
        name: &str,
        query: &Query,
        definition: &impl Serialize,
    ) -> Result<Self> {
        let id: i32 = Sql::catalog(
            "INSERT INTO weir_internal.flows (dataset, name, query, definition, settings, kind)
             VALUES ($1, $2, 0, $3::json, $4::json, $5) RETURNING id",
        )
        .bind(dataset.id)
        .bind(name)
        .bind(stored::write(definition))
        .bind(stored::write(&Settings::current()))
        .bind(kind)
        .value();
        let mut flow = Self::with_id(id).expect("just inserted");
        flow.set_query(dataset, query)?;
        Ok(flow)
    }

    /// The hidden view is named after the flow, because the server shows that name in errors about dependent objects.
    fn view_name(&self) -> String {
        suffixed(&self.name, &format!("_flow_{}", self.id))
    }

    /// The dataset must be locked.
    pub fn rename(mut self, name: &str) {
        self.name = name.to_owned();
        Sql::catalog("UPDATE weir_internal.flows SET name = $2 WHERE id = $1").bind(self.id).bind(name).run();
        Sql::system(sql!("ALTER VIEW {} RENAME TO {}", self.query.qualified(), Ident(&self.view_name())))
            .run();
    }

    pub fn set_query(&mut self, dataset: &Dataset, query: &Query) -> Result {
        objects::drop(self.query);
        self.query = objects::store_query(self.view_name(), query, dataset.table)?;
        Sql::catalog("UPDATE weir_internal.flows SET query = $2 WHERE id = $1")
            .bind(self.id)
            .bind(self.query)
            .run();
        Ok(())
    }

    /// Runs as the dataset's owner, under the flow's settings, until the guard is dropped.
    pub fn enter(&self, dataset: &Dataset) -> session::Guard {
        let guard = session::become_role(dataset.table.owner());
        self.settings.apply(&guard);
        guard
    }

    /// Like [`Self::enter`], for work that belongs to no particular flow. It uses the settings of the first.
    pub fn enter_any(dataset: &Dataset) -> session::Guard {
        let without_flows = || {
            let guard = session::become_role(dataset.table.owner());
            guard.set("search_path", session::SAFE_SEARCH_PATH);
            guard
        };
        Self::of(dataset).first().map_or_else(without_flows, |flow| flow.enter(dataset))
    }

    pub fn definition<T: DeserializeOwned>(&self) -> T {
        stored::read(&self.definition)
    }

    pub fn set_definition(&mut self, definition: &impl Serialize) {
        let update =
            "UPDATE weir_internal.flows SET definition = $2::json WHERE id = $1 RETURNING definition::text";
        self.definition = Sql::catalog(update).bind(self.id).bind(stored::write(definition)).value();
        if self.query.exists() {
            self.query.invalidate();
        }
    }

    /// Records the connection's present settings as the flow's.
    pub fn adopt_current_settings(&mut self) {
        self.settings = Settings::current();
        let update = "UPDATE weir_internal.flows SET settings = $2::json WHERE id = $1";
        Sql::catalog(update).bind(self.id).bind(stored::write(&self.settings)).run();
    }

    /// What the flow keeps from one refresh to the next, besides its cursors.
    pub fn state<T: DeserializeOwned + Default>(&self) -> T {
        stored::read_optional(&self.state).unwrap_or_default()
    }

    /// Takes effect with [`Self::save_progress`].
    pub fn set_state(&mut self, state: &impl Serialize) {
        self.state = stored::write(state);
    }

    pub fn save_progress(&self) {
        let progress = [
            ("is_loaded", self.is_loaded.to_row()),
            ("state", self.state.to_row()),
            ("rows_held", self.rows_held.to_row()),
        ];
        FLOWS.update(&["id"], &[Value::int4(self.id)], &progress);
        if !self.is_loaded {
            Topic::Dataset(self.dataset).announce();
        }
    }

    /// Raises a serialization failure if the flow has run since the transaction's fixed snapshot.
    pub fn require_current(&self) {
        Sql::catalog("SELECT FROM weir_internal.flows WHERE id = $1 FOR UPDATE").bind(self.id).run();
    }

    /// The caller must have deleted its inputs.
    pub fn delete(self) {
        Binding::of(&self).iter().for_each(Binding::delete);
        objects::drop(self.query);
        Sql::catalog("DELETE FROM weir_internal.flows WHERE id = $1").bind(self.id).run();
    }
}
