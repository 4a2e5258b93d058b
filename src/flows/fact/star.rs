//! A fact table and its dimensions, as refreshes need them. It is worked out anew after any DDL.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use weir_core::sql::{Fragment, list, sql};

use super::arguments::{Definition, LookupColumns};
use crate::catalog::{Dataset, Flow, lookups};
use crate::error::Result;
use crate::flow::dimension::{Dimension, SurrogateKey};
use crate::flow::keyed::{self, Index};
use crate::flow::{engine, table};
use crate::pg::{CatalogCache, Column, IndexProbe, Oid, Sql, Table, Value};

pub struct Star {
    pub table: Table,
    /// The table's column for each of the query's.
    pub columns: Vec<Column>,
    /// The positions of the columns that identify a fact.
    pub keys: Vec<usize>,
    /// Each dimension once, however many lookups use it.
    pub dimensions: Vec<Dimension>,
    pub lookups: Vec<Lookup>,
    /// What the lookups look for, each with its SQL over the table's columns in `f`.
    pub arguments: Vec<(Column, Fragment)>,
    /// Set when members are added to a dimension.
    pub has_grown: Cell<bool>,
}

pub struct Lookup {
    /// Its position in [`Star::dimensions`].
    pub dimension: usize,
    pub number: SurrogateKey,
    /// The positions of its business key in [`Star::arguments`]. With `at`, the sequence comes next.
    pub key: Range<usize>,
    pub at: Option<Column>,
    /// The foreign keys that only repeat the lookup, and so need no check for each fact.
    pub foreign_keys: Vec<Oid>,
}

impl Star {
    /// The caller has entered the flow.
    pub fn of(dataset: &Dataset, flow: &Flow) -> Result<Rc<Self>> {
        thread_local!(static STARS: CatalogCache<i32, Star> = CatalogCache::default());
        STARS.with(|stars| stars.get_or_build(flow.id, || Self::build(dataset, flow)))
    }

    fn build(dataset: &Dataset, flow: &Flow) -> Result<Self> {
        let (table, definition): (_, Definition) = (dataset.table, flow.definition());
        let mut columns: Vec<_> = engine::result_columns(dataset).into_iter().flatten().collect();
        let numbers = columns.split_off(columns.len() - definition.lookups.len());
        let (dimensions, lookups, arguments, has_grown) = Default::default();
        let mut star =
            Self { table, columns, keys: definition.keys, dimensions, lookups, arguments, has_grown };
        for ((lookup, dimension), number) in
            definition.lookups.iter().zip(lookups::dimensions_of(dataset)).zip(numbers)
        {
            star.add_lookup(lookup, dimension, SurrogateKey::new(table, number)?)?;
        }
        keyed::ensure_index(table, &star.key_names(), Index::Unique)?;
        // These indexes find the facts of a member that changes. A calendar's members never change.
        for lookup in star.lookups.iter().filter(|it| !star.dimensions[it.dimension].is_calendar) {
            let columns = [&lookup.number.column].into_iter().chain(&lookup.at);
            keyed::ensure_index(table, &columns.map(|it| &*it.name).collect::<Vec<_>>(), Index::Plain)?;
        }
        Ok(star)
    }

    fn add_lookup(&mut self, lookup: &LookupColumns, table: Table, number: SurrogateKey) -> Result {
        let position =
            self.dimensions.iter().position(|it| it.table() == table).unwrap_or(self.dimensions.len());
        if position == self.dimensions.len() {
            self.dimensions.push(Dimension::of(table)?);
        }
        let (dimension, first) = (&self.dimensions[position], self.arguments.len());
        let value = |column: &Column| sql!("f.{}", column.ident());
        for (key, given) in dimension.keys.iter().zip(lookup.on.iter().map(|&at| &self.columns[at])) {
            self.arguments.push((key.clone(), dimension.key_from(value(given), given, key)?));
        }
        let (key, at) = (first..self.arguments.len(), lookup.at.map(|at| self.columns[at].clone()));
        if let Some((at, start)) = at.as_ref().zip(dimension.start()) {
            self.arguments.push((start.clone(), dimension.sequence_from(value(at), at)?));
        }
        // A lookup also finds members in a table's children, which a foreign key doesn't.
        let foreign_keys = Sql::catalog(
            "SELECT c.oid FROM pg_constraint c
             JOIN pg_attribute a ON a.attrelid = conrelid AND conkey = ARRAY[a.attnum]
             JOIN pg_attribute b ON b.attrelid = confrelid AND confkey = ARRAY[b.attnum]
             WHERE conrelid = $1 AND a.attname = $2 AND confrelid = $3 AND b.attname = $4
               AND NOT EXISTS (SELECT FROM pg_class WHERE oid = confrelid AND relkind = 'r' AND relhassubclass)",
        );
        let foreign_keys = foreign_keys
            .bind(self.table)
            .bind(&number.column.name)
            .bind(table)
            .bind(&dimension.number.column.name)
            .column();
        self.lookups.push(Lookup { dimension: position, number, key, at, foreign_keys });
        Ok(())
    }

    /// Whether a foreign key other than the lookups' could delete or change facts.
    pub fn has_other_cascades(&self) -> bool {
        let cascades = Sql::catalog(
            "SELECT oid FROM pg_constraint WHERE conrelid = $1 AND contype = 'f' AND conparentid = 0
               AND NOT (confdeltype IN ('a', 'r') AND confupdtype IN ('a', 'r'))",
        );
        let is_of_lookup = |key: &Oid| self.lookups.iter().any(|lookup| lookup.foreign_keys.contains(key));
        !cascades.bind(self.table).column::<Oid>().iter().all(is_of_lookup)
    }

    /// All that the flow writes: the query's columns, and then the surrogate keys.
    pub fn stored_columns(&self) -> Vec<Column> {
        self.columns.iter().chain(self.lookups.iter().map(|it| &it.number.column)).cloned().collect()
    }

    pub fn stored_names(&self) -> Vec<&str> {
        let numbers = self.lookups.iter().map(|it| &it.number.column);
        self.columns.iter().chain(numbers).map(|it| &*it.name).collect()
    }

    /// The key of a row that begins with the query's columns.
    #[inline]
    pub fn key_of<'a>(&self, row: &[Value<'a>]) -> Vec<Value<'a>> {
        self.keys.iter().map(|&at| row[at]).collect()
    }

    /// A select list of the query's columns in `f`, and then the lookups' arguments.
    pub fn values_and_arguments(&self) -> Fragment {
        let values = self.columns.iter().map(|column| sql!("f.{}", column.ident()));
        list(values.chain(self.arguments.iter().map(|(_, value)| value.clone())))
    }

    pub fn key_names(&self) -> Vec<&str> {
        self.keys.iter().map(|&at| &*self.columns[at].name).collect()
    }

    /// Finds the [stored columns](Self::stored_columns) of a fact by its key.
    pub fn probes(&self) -> Result<Vec<IndexProbe>> {
        keyed::probes(self.table, &self.key_names(), None, &self.stored_names())
    }

    /// A select list that turns the query's `given` columns in `q` into the table's.
    pub fn converted(&self, given: &[Column]) -> Fragment {
        list(given.iter().zip(&self.columns).map(|(given, stored)| {
            sql!("{} AS {}", table::convert(sql!("q.{}", given.ident()), given, stored), stored.ident())
        }))
    }
}
