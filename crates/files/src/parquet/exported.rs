//! What an export records in a file's footer, so that a file flow gets back the server's own types and values.

use std::collections::HashMap;

use parquet::file::metadata::FileMetaData;
use serde::{Deserialize, Serialize};

use crate::ColumnType;
use crate::typed::{Field, Value};

pub const KEY: &str = "pg_weir.columns";

#[derive(Serialize, Deserialize)]
pub struct ExportedColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    /// The rows whose values Parquet's type can't hold, in order, each with the server's text for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exceptions: Vec<(u64, String)>,
}

/// Reads each field's entry, and sets its type name. Other writers' files are ignored: they may have copied the
/// metadata and moved the rows.
pub(super) fn read(file: &FileMetaData, fields: &mut [Field]) -> Vec<Option<ExportedColumn>> {
    let is_ours = file.created_by().is_some_and(|writer| writer.starts_with("pg_weir "));
    let note = file.key_value_metadata().into_iter().flatten().find(|note| is_ours && note.key == KEY);
    let columns: Vec<ExportedColumn> =
        note.and_then(|note| serde_json::from_str(note.value.as_ref()?).ok()).unwrap_or_default();
    let mut by_name: HashMap<_, _> = columns.into_iter().map(|it| (it.name.clone(), it)).collect();
    let take = |field: &mut Field| {
        let exported = by_name.remove(&field.name)?;
        // An unconstrained `numeric` is exported as a string. It must stay a number, as integer columns widen to it.
        if exported.type_name == "numeric" {
            field.declared = Some(ColumnType::Numeric);
        }
        field.type_name = Some(exported.type_name.clone());
        Some(exported)
    };
    fields.iter_mut().map(take).collect()
}

impl ExportedColumn {
    /// Replaces substitute values with the server's text for the real ones. `values` start at the row `first`.
    pub(super) fn restore(&self, values: &mut [Value], first: u64) {
        values.iter_mut().for_each(restore_infinity);
        for (row, text) in &self.exceptions[self.exceptions.partition_point(|it| it.0 < first)..] {
            let Some(value) = row.checked_sub(first).and_then(|at| values.get_mut(at as usize)) else {
                break;
            };
            *value = Value::Text(text.as_str().into());
        }
    }
}

fn restore_infinity(value: &mut Value) {
    let is_positive = match value {
        Value::Date(days) if days.unsigned_abs() == i32::MAX as u64 => *days > 0,
        Value::Timestamp(nanos) | Value::Instant(nanos) if nanos.abs() == i128::from(i64::MAX) * 1000 => {
            *nanos > 0
        }
        Value::List(values) => return values.iter_mut().for_each(restore_infinity),
        _ => return,
    };
    *value = Value::Text(if is_positive { "infinity" } else { "-infinity" }.into());
}
