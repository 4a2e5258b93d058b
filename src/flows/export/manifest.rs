//! The manifest: the export's own table, with a row for each file. We never read it, so its owner may delete rows.

use weir_core::sql::{QualifiedName, sql};
use weir_files::export::Written;

use crate::error::Result;
use crate::flow::define;
use crate::pg::{Table, Timestamp, ToValue, Value};
use crate::writer::Writer;

const COLUMNS: [(&str, &str); 8] = [
    ("path", "pg_catalog.text PRIMARY KEY"),
    ("contents", "pg_catalog.text"),
    ("snapshot", "integer"),
    ("rows", "bigint"),
    ("size", "bigint"),
    ("first_version", "bigint"),
    ("last_version", "bigint"),
    ("written_at", "pg_catalog.timestamptz"),
];

pub fn names() -> [&'static str; 8] {
    COLUMNS.map(|(name, _)| name)
}

pub fn create(name: &QualifiedName) -> Result<Table> {
    define::create_table(name, &COLUMNS.map(|(name, declaration)| sql!("{name} {declaration}")), None)
}

/// `contents` is `rows` or `changes`.
pub fn add(table: Table, folder: &str, contents: &str, snapshot: u32, files: &[Written]) -> Result {
    let mut writer = Writer::open(table, &names())?;
    for Written { name, rows, size, versions: [first, last] } in files {
        let [path, contents] = [&format!("{folder}/{name}"), contents].map(|it| it.to_row());
        let [rows, size, first, last] = [*rows as i64, *size as i64, *first, *last].map(Value::int8);
        let (snapshot, now) = (Value::int4(snapshot as i32), Value::timestamp(Timestamp::now()));
        writer.insert(&[path.value(0), contents.value(0), snapshot, rows, size, first, last, now])?;
    }
    writer.finish().map(drop)
}
