//! Reading a catalog table into structs, and updating its rows.
//!
//! Every refresh makes several lookups and updates, so they bypass the executor, which is several times slower.

use weir_core::sql::{SqlText, list, sql};

use super::objects;
use crate::pg::{
    DirectWriter, IndexProbe, NamedRow, Row, RowId, Seek, Snapshot, Sql, Table, ToValue, Value, session,
    transaction,
};

/// A table in the private schema, whose rows are read as a `T`. Declare one with [`catalog_table`].
pub(super) struct CatalogTable<T> {
    pub name: &'static str,
    pub columns: &'static [&'static str],
    pub read: fn(&NamedRow) -> T,
}

/// Declares a [`CatalogTable`]. The fields before the semicolon are read from the columns of the same name.
/// Each field after it is computed from the columns between its bars.
macro_rules! catalog_table {
    ($name:literal, $struct:ident {
        $($field:ident),* $(; $($computed:ident: |$($column:ident $(: $type:ty)?),*| $value:expr,)*)?
    }) => {
        CatalogTable {
            name: $name,
            columns: &[$(stringify!($field),)* $($($(stringify!($column),)*)*)?],
            read: |row| {
                $($($(let $column $(: $type)? = row.get(stringify!($column));)*)*)?
                $struct { $($field: row.get(stringify!($field)),)* $($($computed: $value,)*)? }
            },
        }
    };
}
pub(super) use catalog_table;

impl<T> CatalogTable<T> {
    /// The rows that have `value` in `column`, which must be the first column of an index.
    pub fn find(&self, column: &str, value: impl ToValue) -> Vec<T> {
        self.look_up(&[column], value.to_row().values()).iter().map(|(_, row)| (self.read)(row)).collect()
    }

    /// Runs a query, for conditions that [`Self::find`] can't express. `rest` follows the `FROM` clause.
    pub fn select(&self, rest: impl SqlText, bind: impl FnOnce(Sql) -> Sql) -> Vec<T> {
        let query = sql!("SELECT {} FROM {}.{} {rest}", list(self.columns), objects::SCHEMA, self.name);
        bind(Sql::catalog(query)).fetch_all().iter().map(self.read).collect()
    }

    /// Changes the row that has `key` in `key_columns`, if it still exists. `T` must be read from all of the table's
    /// columns, as any others would be reset to their defaults.
    pub fn update(&self, key_columns: &[&str], key: &[Value], changes: &[(&str, Row)]) {
        let _latest = (!transaction::has_fixed_snapshot()).then(Snapshot::latest);
        let Some((id, stored)) = self.look_up(key_columns, key).pop() else { return };
        let mut values: Vec<_> = self.columns.iter().map(|column| stored.value(column)).collect();
        for (column, value) in changes {
            values[self.columns.iter().position(|it| it == column).expect("one of its columns")] =
                value.value(0);
        }
        let _system = session::become_system();
        let writer = DirectWriter::open(self.table(), self.columns, objects::SCHEMA, &[], None);
        match writer.unwrap_or_else(|error| error.raise()) {
            Some(mut writer) => writer
                .update(id, &values)
                .and_then(|()| writer.finish())
                .unwrap_or_else(|error| error.raise()),
            // Someone has put a trigger on the catalog, such as one that audits every table.
            None => self.update_by_statement(id, changes),
        }
    }

    fn update_by_statement(&self, id: RowId, changes: &[(&str, Row)]) {
        let (table, types) = (self.table(), self.table().columns());
        let assignment = |((name, _), number): (&(&str, Row), usize)| {
            let column = types.iter().find(|it| it.name == *name).expect("one of its columns");
            sql!("{} = {}", column.ident(), column.assign(sql!("${number}")))
        };
        let assignments = list(changes.iter().zip(2..).map(assignment));
        let update = sql!("UPDATE {} SET {assignments} WHERE ctid = $1", table.qualified());
        let [_, ctid] = id.values();
        let sql = Sql::system(update).bind_value(ctid);
        changes.iter().fold(sql, |sql, (_, value)| sql.bind_value(value.value(0))).run();
    }

    /// Makes every backend forget what it has derived from the catalog.
    pub fn invalidate(&self) {
        self.table().invalidate();
    }

    fn look_up(&self, key_columns: &[&str], key: &[Value]) -> Vec<(RowId, NamedRow)> {
        let probe = IndexProbe::open(self.table(), key_columns, None, self.columns)
            .unwrap_or_else(|error| error.raise());
        let mut rows = Vec::new();
        probe.expect("the columns lead an index").visit(key, Seek::Ascending, |id, values| {
            rows.push((id, NamedRow::new(self.columns, values)));
            true
        });
        rows
    }

    fn table(&self) -> Table {
        Table::named(objects::SCHEMA, self.name).expect("installed with the extension")
    }
}
