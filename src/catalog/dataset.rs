//! A table that pg_weir keeps up to date. Its owner is the table's owner.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use weir_core::sql::{SqlText, sql, suffixed};

use super::table::{CatalogTable, catalog_table};
use super::{Object, Topic, objects, stored, version};
use crate::error::{Error, Result};
use crate::pg::lock::Mode;
use crate::pg::{Sql, Table};

const DATASETS: CatalogTable<Dataset> = catalog_table!("datasets", Dataset {
    id, kind, definition, state_tables;
    table: |target| target,
    declaration: |declaration: String| stored::read_optional(&declaration),
});

/// What `weir.create_streaming_table` was given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Declaration {
    pub columns: Option<String>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Dataset {
    pub id: i32,
    pub table: Table,
    /// The `dataset_kind` of the kind of flow that writes it.
    pub kind: String,
    definition: String,
    /// Private tables for its bookkeeping. They are dumped, change owner and are dropped with the dataset.
    pub state_tables: Vec<Table>,
    pub declaration: Option<Declaration>,
}

impl Dataset {
    pub fn of(table: Table) -> Option<Self> {
        DATASETS.find("target", table).pop()
    }

    pub fn with_id(id: i32) -> Option<Self> {
        DATASETS.find("id", id).pop()
    }

    pub fn of_flow(flow: &super::Flow) -> Self {
        Self::with_id(flow.dataset).expect("a flow has a dataset")
    }

    pub fn all() -> Vec<Self> {
        DATASETS.select("ORDER BY id", |sql| sql)
    }

    /// Looks up a dataset that a user has named. Fails unless the current role owns it.
    pub fn owned(table: Table) -> Result<Self> {
        version::require_current()?;
        table.require_ownership()?;
        Self::of(table).ok_or_else(|| {
            Error::wrong_kind(format!("{table} is not a pg_weir dataset"))
                .hint("weir.datasets lists the datasets.")
        })
    }

    /// If the table is already a declared dataset, this sets its kind. It keeps its schedule and expectations.
    pub fn insert(table: Table, kind: &str, definition: &impl Serialize) -> Self {
        let insert = "INSERT INTO weir_internal.datasets (target, kind, definition) VALUES ($1, $2, $3::json)
                      ON CONFLICT (target) DO UPDATE SET kind = excluded.kind, definition = excluded.definition";
        Sql::catalog(insert).bind(table).bind(kind).bind(stored::write(definition)).run();
        Self::of(table).expect("just inserted")
    }

    /// Keeps others from refreshing or redefining it until the transaction ends.
    pub fn lock(&self) {
        Object::Dataset(self.id).lock(Mode::Exclusive);
    }

    pub fn definition<T: DeserializeOwned>(&self) -> T {
        stored::read(&self.definition)
    }

    pub fn set_definition(&mut self, definition: &impl Serialize) {
        let update = "UPDATE weir_internal.datasets SET definition = $2::json WHERE id = $1 RETURNING definition::text";
        self.definition = Sql::catalog(update).bind(self.id).bind(stored::write(definition)).value();
        self.table.invalidate();
    }

    pub fn set_declaration(&mut self, declaration: Declaration) {
        let update = "UPDATE weir_internal.datasets SET declaration = $2::json WHERE id = $1";
        Sql::catalog(update).bind(self.id).bind(stored::write(&declaration)).run();
        self.declaration = Some(declaration);
    }

    /// Creates a private table that belongs to the dataset and to its owner. `definition` is what follows the
    /// name in `CREATE TABLE`, and must hold no user's expression.
    pub fn create_state_table(&mut self, purpose: &str, definition: impl SqlText) -> Table {
        let name = suffixed(&self.table.qualified().name, &format!("_{}_{purpose}", self.id));
        let table = objects::create_table(&objects::private_name(name), definition);
        // A publication `FOR ALL TABLES` refuses to let a table without a replica identity be updated.
        Sql::system(sql!("ALTER TABLE {} REPLICA IDENTITY FULL", table.qualified())).run();
        objects::give_to(table, self.table.owner());
        self.state_tables.push(table);
        self.save_state_tables();
        table
    }

    /// The table that [`Self::create_state_table`] made for `purpose`.
    pub fn state_table(&self, purpose: &str) -> Option<Table> {
        let ending = format!("_{}_{purpose}", self.id);
        self.state_tables.iter().copied().find(|it| it.exists() && it.qualified().name.ends_with(&ending))
    }

    pub fn drop_state_tables(&mut self) {
        self.state_tables.drain(..).for_each(objects::drop);
        self.save_state_tables();
    }

    pub fn drop_state_table(&mut self, table: Table) {
        objects::drop(table);
        self.state_tables.retain(|other| *other != table);
        self.save_state_tables();
    }

    fn save_state_tables(&self) {
        let update = "UPDATE weir_internal.datasets SET state_tables = $2 WHERE id = $1";
        Sql::catalog(update).bind(self.id).bind(&self.state_tables).run();
    }

    /// The caller must have deleted its flows.
    pub fn delete(mut self) {
        self.drop_state_tables();
        let delete = "WITH log AS (DELETE FROM weir_internal.refresh_log WHERE dataset = $1),
                           schedule AS (DELETE FROM weir_internal.schedules WHERE dataset = $1),
                           lookups AS (DELETE FROM weir_internal.lookups WHERE dataset = $1),
                           expectations AS (DELETE FROM weir_internal.expectations WHERE dataset = $1),
                           quarantine AS (DELETE FROM weir_internal.quarantine WHERE dataset = $1),
                           erased AS (DELETE FROM weir_internal.erased_rows WHERE dataset = $1)
                      DELETE FROM weir_internal.datasets WHERE id = $1";
        Sql::catalog(delete).bind(self.id).run();
        Topic::Catalog.announce();
    }
}
