//! Debezium's placeholders for large values that an update left unchanged. In a log of events they keep the
//! previous value, while a NULL stays a NULL. They travel in the column itself, so they pass through any flow.

use weir_core::sql::{join, list, sql};

use super::shape::Shape;
use crate::pg::{Column, NamedRow, Row, Sql, Value};

const WORD: &str = "__debezium_unavailable_value";
/// The name-based UUID of the word.
const UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// The position of each column that can hold a placeholder, and the values that are one.
pub struct UnchangedValues(Vec<(usize, Row)>);

impl UnchangedValues {
    pub fn of(shape: &Shape, columns: &[Column]) -> Self {
        let candidates = columns.iter().enumerate().skip(shape.key_count).filter(|_| shape.has_log);
        Self(candidates.filter_map(|(at, column)| Some((at, placeholders(column)?))).collect())
    }

    /// The positions of the values that are placeholders.
    #[inline]
    pub fn among(&self, values: &Row) -> Vec<usize> {
        let is_held =
            |(at, all): &&(usize, Row)| all.values().iter().any(|it| it.is_identical(values.value(*at)));
        self.0.iter().filter(is_held).map(|(at, _)| *at).collect()
    }

    pub fn placeholder(&self, at: usize) -> Option<Value<'_>> {
        self.0.iter().find(|(position, _)| *position == at).map(|(_, all)| all.value(0))
    }
}

fn placeholders(column: &Column) -> Option<Row> {
    let type_name = column.without_domain().without_modifier().type_name();
    let bytes = join(WORD.bytes(), ",");
    let spellings = match type_name.trim_start_matches("pg_catalog.") {
        "text" | "character varying" | "bytea" | "xml" => vec![WORD.into()],
        "text[]" | "character varying[]" | "bytea[]" => vec![sql!("{{{WORD}}}")],
        "integer[]" | "bigint[]" => vec![sql!("{{{bytes}}}")],
        "uuid[]" => vec![sql!("{{{UUID}}}")],
        "json" | "jsonb" => vec![
            sql!(r#""{WORD}""#),
            sql!(r#"["{WORD}"]"#),
            sql!(r#"{{"{WORD}":"{WORD}"}}"#),
            sql!("[{bytes}]"),
            sql!(r#"["{UUID}"]"#),
        ],
        _ => return None,
    };
    let values = list(spellings.iter().map(|it| sql!("'{it}'::{type_name}")));
    Sql::new(sql!("SELECT {values}")).fetch_first().map(NamedRow::into_row)
}
