//! Matches a script's flows with a dataset's, and changes those that differ.

use weir_core::script::{self, Kind, Name, Rename, Work};
use weir_core::sql::suffixed;

use super::{Action, columns, describe};
use crate::catalog::{Dataset, Flow, schedule};
use crate::error::{Error, Result, SqlState};
use crate::flow::declaration::{find, require};
use crate::flow::define::{CreateOptions, IfExists};
use crate::flow::{kinds, locks, source};
use crate::pg::Snapshot;

/// A flow of the script, and the existing flow that it stands for, if there is one.
pub(super) struct FlowChange<'a> {
    wanted: &'a script::Flow,
    /// The flow's definition, with each table named as [`describe`] names it, so that the two can be compared.
    work: Work,
    name: String,
    existing: Option<Flow>,
}

/// The ways to recognize an existing flow in a script's flow.
#[derive(Clone, Copy)]
enum MatchBy {
    Name,
    /// The definition is the same, so the flow has only been renamed.
    Work,
    /// This and the next two are for an unnamed flow, which got its table's name. The table may have a new one.
    SourceAndTableName,
    Source,
    TableName,
}

impl MatchBy {
    const STRONGEST_FIRST: [Self; 5] =
        [Self::Name, Self::SourceAndTableName, Self::Work, Self::Source, Self::TableName];
}

impl<'a> FlowChange<'a> {
    /// Matches and names the `wanted` flows. `lists_all_flows` says that the script declares the dataset too, and so was
    /// meant to list every flow.
    pub fn plan(
        target: &Name,
        dataset: Option<&Dataset>,
        wanted: impl Iterator<Item = &'a script::Flow>,
        lists_all_flows: bool,
    ) -> Result<Vec<Self>> {
        let mut unmatched: Vec<_> = dataset.into_iter().flat_map(Flow::of).collect();
        let mut taken: Vec<_> = unmatched.iter().map(|flow| flow.name.clone()).collect();
        let new = |wanted: &'a script::Flow| {
            let name = wanted.name.clone().unwrap_or_default();
            let mut work = wanted.work.clone();
            kinds::of_work(&work).normalize(&mut work)?;
            Ok(Self { wanted, work, name, existing: None })
        };
        let mut changes = wanted.map(new).collect::<Result<Vec<_>>>()?;
        if let Some(dataset) = dataset {
            for match_by in MatchBy::STRONGEST_FIRST {
                for change in changes.iter_mut().filter(|change| change.existing.is_none()) {
                    change.existing = change.take_match(match_by, target, dataset, &mut unmatched)?;
                }
            }
        }
        taken.extend(changes.iter().map(|change| change.name.clone()));
        // The existing flows that the script leaves out, or points at another source.
        let mut abandoned = if lists_all_flows { unmatched } else { Vec::new() };
        for change in &changes {
            let is_repointed = |flow: &Flow| dataset.is_some_and(|it| !change.has_source_of(it, flow));
            abandoned.extend(change.existing.clone().filter(is_repointed));
        }
        for change in &mut changes {
            match (&change.existing, change.name.is_empty()) {
                (Some(existing), true) => change.name = existing.name.clone(),
                (None, true) => {
                    let numbered = (2..).map(|number| suffixed(&target.name, &format!("_{number}")));
                    let mut names = [suffixed(&target.name, "")].into_iter().chain(numbered);
                    change.name = names.find(|name| !taken.contains(name)).expect("names never run out");
                    taken.push(change.name.clone());
                }
                (None, false) => dataset.map_or(Ok(()), |it| change.refuse_duplicate_rows(it, &abandoned))?,
                (Some(_), false) => {}
            }
        }
        Ok(changes)
    }

    fn take_match(
        &self,
        match_by: MatchBy,
        target: &Name,
        dataset: &Dataset,
        unmatched: &mut Vec<Flow>,
    ) -> Result<Option<Flow>> {
        let has_one_flow = kinds::of(dataset).profile().has_one_flow;
        for (index, flow) in unmatched.iter().enumerate() {
            let has_same_source = || has_one_flow || self.has_source_of(dataset, flow);
            let is_match = match (match_by, self.name.is_empty()) {
                (MatchBy::Name, false) => self.name == flow.name,
                (MatchBy::Work, false) => {
                    has_one_flow || (has_same_source() && self.is_defined_as(dataset, Some(flow))?)
                }
                (MatchBy::SourceAndTableName, true) => flow.name == target.name && has_same_source(),
                (MatchBy::Source, true) => has_same_source(),
                (MatchBy::TableName, true) => flow.name == target.name,
                _ => false,
            };
            if is_match {
                return Ok(Some(unmatched.remove(index)));
            }
        }
        Ok(None)
    }

    fn has_source_of(&self, dataset: &Dataset, flow: &Flow) -> bool {
        describe::given(dataset, flow).origin() == self.work.origin()
    }

    /// A new flow that reads the source of an abandoned one is probably that flow, renamed and changed at once.
    fn refuse_duplicate_rows(&self, dataset: &Dataset, abandoned: &[Flow]) -> Result {
        let Some(flow) = abandoned.iter().find(|flow| self.has_source_of(dataset, flow)) else {
            return Ok(());
        };
        let message = format!("flow \"{}\" would write the rows of flow \"{}\" again", self.name, flow.name);
        Err(Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, message).hint(
            "Change a flow's name and its definition one at a time. For a second flow list both, or write DROP FLOW above it.",
        ))
    }

    /// Whether the script defines the flow as it was created, or as it reads after renames.
    fn is_defined_as(&self, dataset: &Dataset, flow: Option<&Flow>) -> Result<bool> {
        let work = &self.work;
        let Some(flow) = flow else {
            return Ok(kinds::of(dataset).describe_table(dataset).is_some_and(|(own, _)| own == *work));
        };
        if let Some(is_same) = kinds::of_work(work).is_defined_as(work, dataset, flow)? {
            return Ok(is_same);
        }
        Ok(*work == describe::given(dataset, flow) || *work == describe::printed_and_parsed(dataset, flow)?)
    }

    /// Returns what was done, and whether the flow was created or redefined, and so has work to do.
    pub fn apply(self, target: &Name, dataset: Option<Dataset>) -> Result<(Action, bool)> {
        let _fresh = Snapshot::fresh();
        let is_unchanged =
            dataset.as_ref().map_or(Ok(false), |it| self.is_defined_as(it, self.existing.as_ref()))?;
        let has_new_name = dataset.as_ref().is_some_and(|it| self.rename_existing(it));
        let (renames, mut reverted) = (&self.wanted.renames, Vec::new());
        if !is_unchanged {
            let existing = dataset.as_ref().zip(self.existing.as_ref());
            let kept = existing.map_or_else(Vec::new, |(it, flow)| describe::renames(it, Some(flow)));
            let kind = kinds::of_work(&self.work);
            let matches_by_name = match kind.profile().statement {
                Kind::StreamingTable | Kind::Export => true,
                Kind::MaterializedView | Kind::DateDimension => false,
            };
            // Such a flow finds the table's columns by name, so they take the flow's names until it is defined.
            if let Some(table) = find(target).filter(|_| matches_by_name) {
                // A column can't take a name that another column has. That is harmless for an existing flow, which
                // remembers which columns it fills.
                let is_taken =
                    |own: &String| table.column(own).is_ok() && renames.iter().all(|it| it.1 != *own);
                let can_revert =
                    |it: &&Rename| table.column(&it.1).is_ok() && !(kept.contains(it) && is_taken(&it.0));
                reverted.extend(renames.iter().filter(can_revert));
                columns::rename(table, reverted.iter().map(|(own, stored)| (&**stored, &**own)));
            }
            let schedule = dataset.as_ref().and_then(schedule::of);
            let options = CreateOptions { schedule, populate: false, if_exists: IfExists::Replace };
            kind.define(self.work.clone(), target, self.name.clone(), &options)?;
        }
        let has_new_columns = !renames.is_empty() && self.rename_columns(target, renames, &reverted)?;
        let action = match (is_unchanged, &self.existing) {
            (true, _) if !has_new_name && !has_new_columns => Action::Unchanged,
            (false, None) => Action::Create,
            _ => Action::Alter,
        };
        Ok((action, !is_unchanged))
    }

    /// The flow's name, and the other names that the dataset's expectations may use for its columns.
    pub fn aliases(&self) -> (String, Vec<Rename>) {
        (self.name.clone(), self.wanted.renames.clone())
    }

    /// Gives the existing flow the name that the script has for it. Returns whether the name changed.
    fn rename_existing(&self, dataset: &Dataset) -> bool {
        let Some(existing) = self.existing.as_ref().filter(|it| it.name != self.name) else { return false };
        locks::for_dataset(dataset);
        let _fresh = Snapshot::fresh();
        Flow::with_id(existing.id).map(|flow| flow.rename(&self.name)).is_some()
    }

    fn rename_columns(&self, target: &Name, renames: &[Rename], reverted: &[&Rename]) -> Result<bool> {
        let _fresh = Snapshot::fresh();
        let dataset = Dataset::owned(require(target))?;
        let flow = Flow::of(&dataset).into_iter().find(|flow| flow.name == self.name);
        let column_mapping = describe::column_mapping(&dataset, flow.as_ref());
        let incoming = flow.and_then(|flow| source::incoming_columns(&dataset, &flow)).unwrap_or_default();
        let pairs = renames.iter().filter_map(|rename @ (own, wanted)| {
            // If the flow reads a column and doesn't store it, the new name is only for expectations.
            let is_unstored = incoming.iter().any(|it| it.name == *own) && !reverted.contains(&rename);
            let stored = column_mapping.iter().find(|it| it.0 == *own).map(|it| &it.1);
            Some((&**stored.or((!is_unstored).then_some(own))?, &**wanted))
        });
        Ok(columns::rename(dataset.table, pairs))
    }
}
