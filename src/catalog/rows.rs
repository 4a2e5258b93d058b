//! Reading a catalog table, and updating its rows.

use serde::Serialize;
use serde::de::DeserializeOwned;
use weir_core::sql::{SqlText, list, sql};

use super::objects;
use crate::pg::{
    DirectWriter, IndexProbe, Row, RowId, Seek, Snapshot, Sql, Table, ToValue, Value, session, transaction,
};

/// A catalog table, and the columns that its struct is read from.
pub(super) struct Rows(pub &'static str, pub &'static [&'static str]);

impl Rows {
    /// The rows that have `value` in `column`, which leads an index. Every refresh makes several such lookups, and
    /// they are several times quicker without the executor.
    pub fn by(&self, column: &str, value: impl ToValue) -> Vec<Row> {
        let mut rows = Vec::new();
        self.visit(&[column], value.to_row().values(), |_, values| rows.push(Row::new(values)));
        rows
    }

    /// Changes columns of the row that has `key` in its first ones, unless it has gone. This too spares
    /// every refresh the executor.
    pub fn update(&self, key: &[Value], changes: &[(&str, Row)]) {
        let _latest = (!transaction::has_fixed_snapshot()).then(Snapshot::latest);
        let mut found = None;
        self.visit(&self.1[..key.len()], key, |id, values| found = Some((id, Row::new(values))));
        let Some((id, stored)) = found else { return };
        let mut values = stored.values().to_vec();
        for (column, value) in changes {
            values[self.1.iter().position(|it| it == column).expect("one of its columns")] = value.value(0);
        }
        let _system = session::become_system();
        let writer = DirectWriter::open(self.table(), self.1, objects::SCHEMA, &[], None);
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
        let sql = Sql::system(update).bind_value(id.values()[1]);
        changes.iter().fold(sql, |sql, (_, value)| sql.bind_value(value.value(0))).run();
    }

    /// Makes every backend forget what it has derived from the catalog.
    pub fn invalidate(&self) {
        self.table().invalidate();
    }

    fn visit(&self, columns: &[&str], key: &[Value], mut visit: impl FnMut(RowId, &[Value])) {
        let probe =
            IndexProbe::open(self.table(), columns, None, self.1).unwrap_or_else(|error| error.raise());
        probe.expect("the columns lead an index").visit(key, Seek::Ascending, |id, values| {
            visit(id, values);
            true
        });
    }

    fn table(&self) -> Table {
        Table::named(objects::SCHEMA, self.0).expect("installed with the extension")
    }

    /// `rest` follows the `FROM` clause.
    pub fn select(&self, rest: impl SqlText, bind: impl FnOnce(Sql) -> Sql) -> Vec<Row> {
        bind(Sql::catalog(sql!("SELECT {} FROM {}.{} {rest}", list(self.1), objects::SCHEMA, self.0))).rows()
    }
}

/// An enum's variant as the catalog spells it.
pub(super) fn spell(variant: impl Serialize) -> String {
    serde_json::to_value(variant).and_then(serde_json::from_value).expect("a variant is a string")
}

pub(super) fn variant<T: DeserializeOwned>(spelling: String) -> T {
    serde_json::from_value(spelling.into()).expect("the catalog holds what we wrote")
}
