//! Matching a script's flows with a dataset's, and changing those that differ.

use weir_core::script::{self, Kind, Name, Rename, Work};
use weir_core::sql::suffixed;

use super::{Action, columns, describe};
use crate::catalog::{Dataset, Flow, schedule};
use crate::error::{Error, Result, SqlState};
use crate::flow::declaration::{find, require};
use crate::flow::define::CreateOptions;
use crate::flow::{kinds, locks, source};
use crate::pg::Snapshot;

pub(super) struct Change<'a> {
    wanted: &'a script::Flow,
    /// With each table named as [`describe`] names it.
    work: Work,
    name: String,
    former: Option<Flow>,
}

/// What shows that a script's flow is one that the dataset has.
#[derive(Clone, Copy)]
enum Likeness {
    Name,
    /// It has only been given another name.
    Work,
    /// These three are for a flow with no name, which gets its table's. The table may have been renamed since.
    SourceAndTablesName,
    Source,
    TablesName,
}

impl Likeness {
    const STRONGEST_FIRST: [Self; 5] =
        [Self::Name, Self::SourceAndTablesName, Self::Work, Self::Source, Self::TablesName];
}

impl<'a> Change<'a> {
    pub fn plan(
        target: &Name,
        dataset: Option<&Dataset>,
        wanted: impl Iterator<Item = &'a script::Flow>,
        is_declared: bool,
    ) -> Result<Vec<Self>> {
        let mut spare: Vec<_> = dataset.into_iter().flat_map(Flow::of).collect();
        let mut taken: Vec<_> = spare.iter().map(|flow| flow.name.clone()).collect();
        let new = |wanted: &'a script::Flow| {
            let name = wanted.name.clone().unwrap_or_default();
            let mut work = wanted.work.clone();
            kinds::of_work(&work).normalize(&mut work)?;
            Ok(Self { wanted, work, name, former: None })
        };
        let mut changes = wanted.map(new).collect::<Result<Vec<_>>>()?;
        if let Some(dataset) = dataset {
            for likeness in Likeness::STRONGEST_FIRST {
                for change in changes.iter_mut().filter(|change| change.former.is_none()) {
                    change.former = change.take_former(likeness, target, dataset, &mut spare)?;
                }
            }
        }
        taken.extend(changes.iter().map(|change| change.name.clone()));
        // The flows whose source the script no longer reads under their name.
        let mut abandoned = if is_declared { spare } else { Vec::new() };
        for change in &changes {
            let is_repointed = |former: &Flow| dataset.is_some_and(|it| !change.has_source_of(it, former));
            abandoned.extend(change.former.clone().filter(is_repointed));
        }
        for change in &mut changes {
            match (&change.former, change.name.is_empty()) {
                (Some(former), true) => change.name = former.name.clone(),
                (None, true) => {
                    let suffixes =
                        [String::new()].into_iter().chain((2..).map(|number| format!("_{number}")));
                    let mut names = suffixes.map(|suffix| suffixed(&target.name, &suffix));
                    change.name = names.find(|name| !taken.contains(name)).expect("names never run out");
                    taken.push(change.name.clone());
                }
                (None, false) => dataset.map_or(Ok(()), |it| change.refuse_doubling(it, &abandoned))?,
                (Some(_), false) => {}
            }
        }
        Ok(changes)
    }

    fn take_former(
        &self,
        likeness: Likeness,
        target: &Name,
        dataset: &Dataset,
        spare: &mut Vec<Flow>,
    ) -> Result<Option<Flow>> {
        let has_one_flow = kinds::of(dataset).profile().has_one_flow;
        for (at, flow) in spare.iter().enumerate() {
            let has_same_source = || has_one_flow || self.has_source_of(dataset, flow);
            let is_match = match (likeness, self.name.is_empty()) {
                (Likeness::Name, false) => self.name == flow.name,
                (Likeness::Work, false) => {
                    has_one_flow || (has_same_source() && self.is_met_by(dataset, Some(flow))?)
                }
                (Likeness::SourceAndTablesName, true) => flow.name == target.name && has_same_source(),
                (Likeness::Source, true) => has_same_source(),
                (Likeness::TablesName, true) => flow.name == target.name,
                _ => false,
            };
            if is_match {
                return Ok(Some(spare.remove(at)));
            }
        }
        Ok(None)
    }

    fn has_source_of(&self, dataset: &Dataset, flow: &Flow) -> bool {
        describe::given(dataset, flow).origin() == self.work.origin()
    }

    /// A new flow from the source of an abandoned one is likely that flow, with more changed than its name.
    fn refuse_doubling(&self, dataset: &Dataset, abandoned: &[Flow]) -> Result {
        let Some(flow) = abandoned.iter().find(|flow| self.has_source_of(dataset, flow)) else {
            return Ok(());
        };
        let message = format!("flow \"{}\" would write the rows of flow \"{}\" again", self.name, flow.name);
        Err(Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, message).hint(
            "Change a flow's name and its definition one at a time. For a second flow list both, or write DROP FLOW above it.",
        ))
    }

    /// Whether it says what the flow was given, or what that has become through renames.
    fn is_met_by(&self, dataset: &Dataset, flow: Option<&Flow>) -> Result<bool> {
        let work = &self.work;
        let Some(flow) = flow else {
            return Ok(kinds::of(dataset).describe_table(dataset).is_some_and(|(own, _)| own == *work));
        };
        match kinds::of_work(work).is_defined_as(work, dataset, flow)? {
            Some(is_met) => Ok(is_met),
            None => {
                Ok(*work == describe::given(dataset, flow) || *work == describe::read_back(dataset, flow)?)
            }
        }
    }

    /// Also says whether the flow has been defined anew, and so has work to do.
    pub fn make(self, target: &Name, dataset: Option<Dataset>) -> Result<(Action, bool)> {
        let _fresh = Snapshot::fresh();
        let is_met = dataset.as_ref().map_or(Ok(false), |it| self.is_met_by(it, self.former.as_ref()))?;
        let has_new_name = dataset.as_ref().is_some_and(|it| self.rename_former(it));
        let (renames, mut lent) = (&self.wanted.renames, Vec::new());
        if !is_met {
            let former = dataset.as_ref().zip(self.former.as_ref());
            let kept =
                former.map(|(dataset, former)| describe::renames(dataset, Some(former))).unwrap_or_default();
            let kind = kinds::of_work(&self.work);
            let goes_by_name = matches!(kind.profile().statement, Kind::StreamingTable | Kind::Export);
            // Such a flow finds its columns by name, so the table lends it those names for a moment.
            if let Some(table) = find(target).filter(|_| goes_by_name) {
                // It can't lend the name of a column that it has kept, but a flow that is replaced keeps its places.
                let is_taken =
                    |own: &String| table.column(own).is_ok() && renames.iter().all(|it| it.1 != *own);
                let is_lent =
                    |it: &&Rename| table.column(&it.1).is_ok() && !(kept.contains(it) && is_taken(&it.0));
                lent.extend(renames.iter().filter(is_lent));
                columns::rename(table, lent.iter().map(|(own, stored)| (&**stored, &**own)));
            }
            let schedule = dataset.as_ref().and_then(schedule::of);
            let options = CreateOptions { schedule, populate: false, replace: true };
            kind.define(self.work.clone(), target, self.name.clone(), &options)?;
        }
        let has_new_columns = !renames.is_empty() && self.rename_columns(target, renames, &lent)?;
        let action = match (is_met, &self.former) {
            (true, _) if !has_new_name && !has_new_columns => Action::Unchanged,
            (false, None) => Action::Create,
            _ => Action::Alter,
        };
        Ok((action, !is_met))
    }

    /// Its name, and the other names that the dataset's expectations may use for its columns.
    pub fn aliases(&self) -> (String, Vec<Rename>) {
        (self.name.clone(), self.wanted.renames.clone())
    }

    /// Says whether it had another name.
    fn rename_former(&self, dataset: &Dataset) -> bool {
        let Some(former) = self.former.as_ref().filter(|it| it.name != self.name) else { return false };
        locks::for_dataset(dataset);
        let _fresh = Snapshot::fresh();
        Flow::with_id(former.id).map(|flow| flow.rename(&self.name)).is_some()
    }

    fn rename_columns(&self, target: &Name, renames: &[Rename], lent: &[&Rename]) -> Result<bool> {
        let _fresh = Snapshot::fresh();
        let dataset = Dataset::owned(require(target))?;
        let flow = Flow::of(&dataset).into_iter().find(|flow| flow.name == self.name);
        let placed = describe::placed(&dataset, flow.as_ref());
        let incoming = flow.and_then(|flow| source::incoming_columns(&dataset, &flow)).unwrap_or_default();
        let pairs = renames.iter().filter_map(|rename @ (own, wanted)| {
            // Only expectations have a name for a column that the flow reads and doesn't store.
            let is_unstored = incoming.iter().any(|it| it.name == *own) && !lent.contains(&rename);
            let stored = placed.iter().find(|it| it.0 == *own).map(|it| &it.1);
            Some((&**stored.or((!is_unstored).then_some(own))?, &**wanted))
        });
        Ok(columns::rename(dataset.table, pairs))
    }
}
