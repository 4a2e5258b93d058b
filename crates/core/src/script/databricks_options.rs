//! Databricks' options of `read_files` and `cloud_files`.

use serde_json::Value;

use super::cursor::Cursor;
use super::tokens::Tokens;
use super::{Dialect, Files, Result, elements};
use crate::sql::list;

const SCHEMA: &str = "schema";

/// A file flow reads these anyway, and takes no format with optional parts.
const DEFAULT_TIMESTAMP_FORMAT: &str = "yyyy-MM-dd'T'HH:mm:ss[.SSS][XXX]";

/// Databricks' options, and ours that take the same values.
const SAME: [(&str, &str); 15] = [
    ("header", "header"),
    ("sep", "delimiter"),
    ("delimiter", "delimiter"),
    ("quote", "quote"),
    ("escape", "escape"),
    ("comment", "comment"),
    ("encoding", "encoding"),
    ("charset", "encoding"),
    ("nullvalue", "null"),
    ("skiprows", "skip_rows"),
    ("dateformat", "date_format"),
    ("timestampformat", "timestamp_format"),
    ("timezone", "time_zone"),
    ("maxfilespertrigger", "max_files_per_refresh"),
    ("maxbytespertrigger", "max_bytes_per_refresh"),
];

/// Options with the values that ask for what a file flow does anyway.
const IMPLIED: [(&str, &str); 12] = [
    ("infercolumntypes", "true"),
    ("inferschema", "true"),
    ("infertimestamp", "true"),
    ("preferdate", "true"),
    ("allowoverwrites", "true"),
    ("includeexistingfiles", "true"),
    ("recursivefilelookup", "true"),
    ("mergeschema", "true"),
    ("multiline", "true"),
    ("multiline", "false"),
    ("mode", "permissive"),
    ("rescueddatacolumn", "_rescued_data"),
];

const EVOLUTIONS: [(&str, &str); 4] = [
    ("addnewcolumns", "add_columns"),
    ("addnewcolumnswithtypewidening", "add_columns"),
    ("rescue", "rescue"),
    ("failonnewcolumns", "fail"),
];

/// Translates one of Databricks' options, or gives `None` if it has no effect here. pg_weir's own options pass
/// unchanged, and the file flow checks them.
pub fn file_option(place: &Cursor, name: &str, value: Value) -> Result<Option<(String, Value)>> {
    let folded = name.to_lowercase();
    let key = folded.strip_prefix("cloudfiles.").unwrap_or(&folded);
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let find = |pairs: &[(&str, &'static str)], key: &str| pairs.iter().find(|it| it.0 == key).map(|it| it.1);
    let other_value = || place.unsupported(&format!("option \"{name}\" with the value \"{text}\""));
    let (ours, value) = match key {
        "schemahints" => ("schema_hints", hints(place, &text)?),
        "schema" => (SCHEMA, hints(place, &text)?),
        "schemaevolutionmode" => {
            ("schema_evolution", find(&EVOLUTIONS, &text.to_lowercase()).ok_or_else(other_value)?.into())
        }
        // The catalog keeps the schema.
        "schemalocation" => return Ok(None),
        "timestampformat" if text == DEFAULT_TIMESTAMP_FORMAT => return Ok(None),
        _ if IMPLIED.contains(&(key, &text.to_lowercase())) => return Ok(None),
        _ if find(&IMPLIED, key).is_some() => return Err(other_value()),
        _ if key.contains('_') || ["metadata", "server", "null"].contains(&key) => (key, value),
        _ => (find(&SAME, key).ok_or_else(|| place.unsupported(&format!("option \"{name}\"")))?, value),
    };
    Ok(Some((ours.to_owned(), value)))
}

/// Call this after the last option. It turns `schema` into hints, which keep new columns out unless another option
/// says otherwise.
pub fn translate_schema(place: &Cursor, files: &mut Files) -> Result {
    if let Some(schema) = files.options.remove(SCHEMA) {
        place.set_once(
            &mut files.options.insert("schema_hints".to_owned(), schema).map(drop),
            "a schema",
            (),
        )?;
        files.options.entry("schema_evolution").or_insert("rescue".into());
    }
    refuse_schema_by_position(place, files)
}

/// Without a header, Databricks gives a file's fields to the schema's columns in order. Here those would stay NULL.
fn refuse_schema_by_position(place: &Cursor, files: &Files) -> Result {
    let text = |name| {
        files.options.get(name).map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_lowercase))
    };
    let lacks_header = text("header").is_some_and(|it| it == "false");
    match text("schema_hints") {
        Some(hints) if lacks_header && !hints.contains("column_") => Err(place
            .unsupported("a schema for files without a header")
            .hint("Their fields are column_1, column_2 and so on. Name them in the query.")),
        _ => Ok(()),
    }
}

fn hints(place: &Cursor, text: &str) -> Result<Value> {
    let columns =
        Tokens::new(text, Dialect::Databricks).and_then(|it| elements::parse_bare(&mut it.cursor()));
    let columns =
        columns.map_err(|error| place.error(error.kind, format!("in the schema: {}", error.message)))?;
    Ok(list(columns.elements).as_str().into())
}
