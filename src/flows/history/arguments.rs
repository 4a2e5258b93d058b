//! The arguments of a history flow, and the checks that need nothing else.

use serde::{Deserialize, Serialize};

use super::shape::Origin;
use crate::error::{Error, Result, SqlState};
use crate::feed::view::METADATA;
use crate::flow::column_names::{as_sql_reads, find_column, key_columns};
use crate::pg::Column;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arguments {
    pub keys: Vec<String>,
    pub scd_type: i32,
    pub sequence_by: Option<String>,
    pub version: Option<String>,
    pub apply_as_delete: Option<String>,
    pub apply_as_truncate: Option<String>,
    pub columns: Option<Vec<String>>,
    pub except_columns: Option<Vec<String>>,
    pub track_history: Option<Vec<String>>,
    pub track_history_except: Option<Vec<String>>,
    pub ignore_null_updates: bool,
    pub query: Option<String>,
    pub surrogate_key: Option<String>,
    pub once: bool,
    pub start_column: Option<String>,
    pub end_column: Option<String>,
}

pub const INFERRED: &str = "__is_inferred";

/// A column, of the query or else of the source, that the flow stores in its target.
pub struct SelectedColumn {
    pub column: Column,
    pub is_tracked: bool,
}

impl Arguments {
    pub fn check(&self) -> Result {
        let for_type_2 = [
            ("track_history", self.track_history.is_some()),
            ("track_history_except", self.track_history_except.is_some()),
            ("start_column", self.start_column.is_some()),
            ("end_column", self.end_column.is_some()),
        ];
        let names = [&self.surrogate_key, &self.start_column, &self.end_column];
        let fault = if !(1..=2).contains(&self.scd_type) {
            "scd_type must be 1 or 2".to_owned()
        } else if self.columns.is_some() && self.except_columns.is_some() {
            "columns and except_columns cannot both be given".to_owned()
        } else if self.track_history.is_some() && self.track_history_except.is_some() {
            "track_history and track_history_except cannot both be given".to_owned()
        } else if self.scd_type == 2 && self.apply_as_truncate.is_some() {
            "apply_as_truncate is only for scd_type 1".to_owned()
        } else if let Some((name, _)) =
            for_type_2.iter().find(|(_, is_given)| *is_given && self.scd_type == 1)
        {
            format!("{name} is only for scd_type 2")
        } else if names.into_iter().flatten().any(|name| name.is_empty() || name.len() > 63) {
            "surrogate_key, start_column and end_column must be names of 1 to 63 bytes".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::invalid_argument(fault))
    }

    pub fn validity(&self) -> Option<[String; 2]> {
        let name =
            |given: &Option<String>, default: &str| given.clone().unwrap_or_else(|| default.to_owned());
        (self.scd_type == 2)
            .then(|| [name(&self.start_column, "__start_at"), name(&self.end_column, "__end_at")])
    }

    /// Whether `except_columns` names it.
    pub fn leaves_out(&self, column: &Column) -> bool {
        let is_it = |name: &String| find_column("except_columns", name, std::slice::from_ref(column)).is_ok();
        self.except_columns.iter().flatten().any(is_it)
    }

    /// The columns of the target, in the order that a new one has them.
    pub fn select_columns(&self, available: &[Column], origin: Origin) -> Result<Vec<SelectedColumn>> {
        let keys = key_columns(&self.keys, available)?;
        let find = |argument, names: &Option<Vec<String>>| {
            // A mirror's lists may also name the metadata.
            let is_metadata =
                |name: &str| origin.is_mirror() && METADATA.iter().any(|it| it.0 == as_sql_reads(name));
            let found = |name: &String| match find_column(argument, name, available) {
                Err(_) if is_metadata(name) => None,
                found => Some(found),
            };
            names.as_ref().map(|names| names.iter().filter_map(found).collect::<Result<Vec<_>>>()).transpose()
        };
        let excluded = find("except_columns", &self.except_columns)?.unwrap_or_default();
        if let Some(key) = keys.iter().find(|key| excluded.contains(key)) {
            let message = format!("except_columns must not name the key \"{}\"", key.name);
            return Err(Error::invalid_argument(message));
        }
        let listed = find("columns", &self.columns)?.unwrap_or_else(|| available.to_vec());
        let mut columns: Vec<Column> = Vec::new();
        for column in keys.iter().filter(|key| !listed.contains(key)).chain(&listed) {
            if !excluded.contains(column) && !columns.contains(column) {
                columns.push(column.clone());
            }
        }
        self.check_own_names(&columns)?;

        let tracked = find("track_history", &self.track_history)?;
        let untracked = find("track_history_except", &self.track_history_except)?.unwrap_or_default();
        if let Some(column) = tracked.iter().flatten().find(|column| !columns.contains(column)) {
            let message = format!("track_history: column \"{}\" is not in the target", column.name);
            return Err(Error::invalid_argument(message));
        }
        let is_tracked = |it: &Column| {
            !keys.contains(it)
                && !untracked.contains(it)
                && tracked.as_ref().is_none_or(|all| all.contains(it))
        };
        Ok(columns
            .into_iter()
            .map(|column| SelectedColumn { is_tracked: is_tracked(&column), column })
            .collect())
    }

    fn check_own_names(&self, columns: &[Column]) -> Result {
        let surrogate = self.surrogate_key.iter().flat_map(|name| [name.clone(), INFERRED.to_owned()]);
        let mut taken: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        for name in self.validity().into_iter().flatten().chain(surrogate) {
            if taken.contains(&name) {
                let message = format!("the target would have two columns \"{name}\"");
                return Err(Error::new(SqlState::ERRCODE_DUPLICATE_COLUMN, message).hint(
                    "Leave the source's out with except_columns, or choose another name for the flow's own.",
                ));
            }
            taken.push(name);
        }
        Ok(())
    }
}
