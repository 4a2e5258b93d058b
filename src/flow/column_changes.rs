//! What a statement did to a table's columns.

use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result, SqlState};
use crate::pg::lock::Mode;
use crate::pg::{Column, Table};

/// One statement either renames a column or changes columns in the other ways, never both. So the names in `dropped`,
/// `added` and `retyped` hold before and after it.
#[derive(Default)]
pub struct ColumnChanges {
    pub renamed: Vec<(String, String)>,
    pub dropped: Vec<String>,
    /// Each new column, with the constant that all existing rows hold in it, if there is one.
    pub added: Vec<(Column, Option<String>)>,
    /// The old and the new form of each column.
    pub retyped: Vec<(Column, Column)>,
}

impl ColumnChanges {
    /// Compares the table's columns with `before`, which has the earlier ones by attribute number.
    pub fn since(table: Table, before: &[(i16, Column)]) -> Result<Self> {
        let (mut changes, after) = (Self::default(), table.open(Mode::AccessShare).numbered_columns());
        for (number, old) in before {
            match after.iter().find(|(same, _)| same == number) {
                None => changes.dropped.push(old.name.clone()),
                Some((_, new)) if new.name != old.name => {
                    changes.renamed.push((old.name.clone(), new.name.clone()))
                }
                Some((_, new)) if new != old => changes.retyped.push((old.clone(), new.clone())),
                Some(_) => {}
            }
        }
        for (_, column) in after.into_iter().filter(|(number, _)| before.iter().all(|(old, _)| old != number))
        {
            // A table that was rewritten, or had the column already, holds its values in its rows.
            let members = table.leaves(Mode::AccessShare);
            let initial = members.iter().map(|member| member.open(Mode::Held).initial_value(&column.name));
            let initial = initial.collect::<Result<Vec<_>>>()?;
            let is_shared = |value: &String| initial.iter().all(|other| other.as_ref() == Some(value));
            changes.added.push((column, initial.first().cloned().flatten().filter(is_shared)));
        }
        Ok(changes)
    }

    pub fn is_empty(&self) -> bool {
        self.renamed.is_empty() && self.is_only_renaming()
    }

    pub fn is_only_renaming(&self) -> bool {
        self.dropped.is_empty() && self.added.is_empty() && self.retyped.is_empty()
    }

    /// Whether the column is new, or has a new type.
    pub fn touches(&self, name: &str) -> bool {
        self.added.iter().any(|(column, _)| column.name == name)
            || self.retyped.iter().any(|(old, _)| old.name == name)
    }

    /// Renames each of the `names`, or takes it away if its column is dropped.
    pub fn follow(&self, names: &mut [Option<String>]) {
        for name in names {
            name.take_if(|name| self.dropped.contains(name));
            name.iter_mut().for_each(|name| self.rename(name));
        }
    }

    pub fn rename(&self, name: &mut String) {
        if let Some((_, new)) = self.renamed.iter().find(|(old, _)| old == name) {
            name.clone_from(new);
        }
    }
}

/// The error for DDL that a flow could not follow.
pub fn broken(flow: &Flow, dataset: &Dataset, detail: String) -> Error {
    let message = format!("the change would break flow \"{}\" of {}", flow.name, dataset.table);
    Error::new(SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, message)
        .detail(detail)
        .hint("Replace the flow first, or drop it with weir.drop_flow.")
}
