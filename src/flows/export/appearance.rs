//! What decides how a table shows its rows. It can change while no row does, and a later delete would then not cancel
//! the insert that an earlier file has.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::pg::{Column, Table, policy};

#[derive(Serialize, Deserialize)]
pub struct Appearance {
    /// `None` where row security doesn't apply to the export's owner.
    policies: Option<Vec<String>>,
    /// By the columns' names in the files.
    spellings: BTreeMap<String, BTreeSet<String>>,
}

impl Appearance {
    /// To the current role. `columns` bear the names that they have in the files.
    pub fn of(source: Table, columns: &[Column]) -> Self {
        let spellings =
            columns.iter().map(|it| (it.name.clone(), BTreeSet::from_iter(it.data_type.text_dependencies())));
        Self {
            policies: source.is_filtered().then(|| policy::describe(source)),
            spellings: spellings.filter(|(_, all)| !all.is_empty()).collect(),
        }
    }

    /// Why files that were written under `earlier` can't be added to. A new enum label is no reason.
    pub fn break_with(&self, earlier: &Self) -> Option<String> {
        if self.policies != earlier.policies {
            return Some("the table's row security has changed".to_owned());
        }
        let is_respelt = |name: &&String| {
            earlier.spellings.get(*name).is_some_and(|former| !former.is_subset(&self.spellings[*name]))
        };
        let name = self.spellings.keys().find(is_respelt)?;
        Some(format!("the labels or fields of column \"{name}\" have changed"))
    }
}
