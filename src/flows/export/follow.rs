//! Keeping an export in step with DDL, and deciding which changes start a new snapshot.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Definition, ExportState, METADATA, manifest};
use crate::catalog::{Dataset, Flow, Topic};
use crate::error::Result;
use crate::flow::{ColumnChanges, broken};
use crate::pg::{Column, Table, Type, policy};

pub fn takes_new_columns(flow: &Flow) -> bool {
    flow.definition::<Definition>().options().columns.is_none()
}

/// A renamed column keeps its old name in the files, so readers go on working. If a change makes the earlier files
/// disagree with the table, a new snapshot starts.
pub fn source_changed(dataset: &Dataset, flow: &mut Flow, changes: &ColumnChanges) -> Result {
    let mut definition: Definition = flow.definition();
    let Definition { columns, retired, .. } = &mut definition;
    retired.extend(columns.extract_if(.., |(name, _)| changes.dropped.contains(name)).map(|(_, name)| name));
    columns.iter_mut().for_each(|(name, _)| changes.rename(name));
    let is_string = |column: &Column| [Type::TEXT, Type::VARCHAR].contains(&column.data_type);
    for (old, new) in &changes.retyped {
        let is_alike = old.type_name() == new.type_name() || (is_string(old) && is_string(new));
        if !is_alike && columns.iter().any(|(name, _)| *name == new.name) {
            restart(flow, &format!("column \"{}\" has a new type", new.name));
        }
    }
    for (Column { name, .. }, initial) in if takes_new_columns(flow) { &changes.added[..] } else { &[] } {
        if columns.iter().any(|(_, taken)| taken == name) || retired.contains(name) {
            columns.iter_mut().for_each(|(own, written)| written.clone_from(own));
            retired.clear();
            restart(flow, &format!("column \"{name}\" has the name of an earlier one"));
        } else if initial.is_some() {
            restart(flow, &format!("column \"{name}\" was added with a default"));
        }
        columns.push((name.clone(), name.clone()));
    }
    if let Some((_, name)) = columns.iter().find(|(_, name)| METADATA.contains(&name.as_str())) {
        return Err(broken(flow, dataset, format!("Its files have a column \"{name}\" of their own.")));
    }
    flow.set_definition(&definition);
    Ok(())
}

/// Makes the next run start a snapshot.
pub fn restart(flow: &mut Flow, reason: &str) {
    flow.set_state(&ExportState { restart: Some(reason.to_owned()), ..flow.state() });
    flow.save_progress();
    Topic::Dataset(flow.dataset).announce();
}

/// The owner may add columns to the manifest, but may not change or drop ours.
pub fn target_changed(dataset: &Dataset, changes: &ColumnChanges) -> Result {
    let is_lost = |name: &&str| dataset.table.column(name).is_err() || changes.touches(name);
    match manifest::names().into_iter().find(is_lost).zip(Flow::of(dataset).first()) {
        Some((name, flow)) => Err(broken(flow, dataset, format!("It lists its files in column \"{name}\"."))),
        None => Ok(()),
    }
}

/// What decides which rows the export sees, and how their values are written as text. These can change while no row
/// does, and a later delete would then not cancel the insert in an earlier file.
#[derive(Serialize, Deserialize)]
pub struct RowDependencies {
    /// `None` where row security doesn't apply to the export's owner.
    policies: Option<Vec<String>>,
    /// The enum labels and composite fields that each column's text depends on, by the column's name in the files.
    spellings: BTreeMap<String, BTreeSet<String>>,
}

impl RowDependencies {
    /// As the current role sees the source. `columns` have the names that the files use.
    pub fn of(source: Table, columns: &[Column]) -> Self {
        let spellings =
            columns.iter().map(|it| (it.name.clone(), BTreeSet::from_iter(it.data_type.text_dependencies())));
        Self {
            policies: source.is_filtered().then(|| policy::describe(source)),
            spellings: spellings.filter(|(_, all)| !all.is_empty()).collect(),
        }
    }

    /// Why the files that were written under `earlier` can't be continued. A new enum label is no reason.
    pub fn conflict_with(&self, earlier: &Self) -> Option<String> {
        if self.policies != earlier.policies {
            return Some("the table's row security has changed".to_owned());
        }
        let has_changed = |name: &&String| {
            earlier.spellings.get(*name).is_some_and(|former| !former.is_subset(&self.spellings[*name]))
        };
        let name = self.spellings.keys().find(has_changed)?;
        Some(format!("the labels or fields of column \"{name}\" have changed"))
    }
}
