//! Finding the columns that a flow's arguments name.

use crate::error::{Error, Result, SqlState};
use crate::pg::Column;

/// Looks for the exact name first, and then for the name as SQL would read it: unquoted, or else in lower case.
pub fn find_column(argument: &str, name: &str, available: &[Column]) -> Result<Column> {
    let find = |name: &str| available.iter().find(|column| column.name == name);
    find(name).or_else(|| find(&as_sql_reads(name))).cloned().ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_COLUMN,
            format!("{argument}: column \"{name}\" does not exist"),
        )
        .hint(format!("The columns are {}.", Column::list(available)))
    })
}

pub fn as_sql_reads(name: &str) -> String {
    let quoted = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
    quoted.map_or_else(|| name.to_lowercase(), str::to_owned)
}

/// The columns that the argument `keys` names, in its order.
pub fn key_columns(names: &[String], available: &[Column]) -> Result<Vec<Column>> {
    if names.is_empty() {
        return Err(Error::invalid_argument("keys must name at least one column"));
    }
    let keys = names.iter().map(|name| find_column("keys", name, available)).collect::<Result<Vec<_>>>()?;
    if let Some(key) = keys.iter().find(|key| !key.data_type.is_sortable()) {
        return Err(Error::invalid_argument(format!("keys: column \"{}\" has no order", key.name))
            .detail(format!("Its type is {}.", key.type_label())));
    }
    if let Some(key) = keys.iter().find(|key| keys.iter().filter(|other| other == key).count() > 1) {
        return Err(Error::invalid_argument(format!("keys names column \"{}\" twice", key.name)));
    }
    Ok(keys)
}
