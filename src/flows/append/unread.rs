//! What a source's unread changes mean to an append flow.

use std::collections::{HashMap, HashSet};

use super::AppendState;
use crate::catalog::Dataset;
use crate::error::Result;
use crate::feed::capture::{ChangeKind, is_perhaps_moved, is_retraction};
use crate::feed::changes::Change;
use crate::flow::{Source, kinds};
use crate::pg::RelationKind;

/// The kind of a change, or `None` for one to skip: a rewrite by `ALTER TABLE`, or a retraction.
#[inline]
pub fn kind(state: &AppendState, change: &Change) -> Option<ChangeKind> {
    let is_rewrite =
        state.rewrites.iter().any(|[first, last]| (first..=last).contains(&&change.stamp.version));
    (!is_rewrite && !is_retraction(change.step)).then(|| ChangeKind::as_issued(change.step))
}

#[derive(Default)]
pub struct Tally {
    pub inserts: u64,
    deletes: u64,
    pub updates: u64,
    preimages: u64,
}

impl Tally {
    pub fn of(source: &Source, state: &AppendState) -> Result<Self> {
        let mut tally = Self::default();
        visit(source, state, |kind, _| tally.add(kind))?;
        Ok(tally)
    }

    #[inline]
    pub fn add(&mut self, kind: ChangeKind) {
        *match kind {
            ChangeKind::Insert => &mut self.inserts,
            ChangeKind::Delete => &mut self.deletes,
            ChangeKind::Preimage => &mut self.preimages,
            ChangeKind::Postimage => &mut self.updates,
        } += 1;
    }

    /// An update loses a row too, if a policy hides the new one or a trigger keeps it out of its new partition.
    pub fn has_lost_rows(&self) -> bool {
        self.deletes > 0 || self.preimages > self.updates
    }
}

/// The versions that may have updated a row by deleting it and inserting another. Three sorts of source do that: a view
/// with no key to update by, a table whose file is loaded again, and a table whose row moves to another partition.
pub fn replacing_versions(source: &Source, state: &AppendState) -> Result<HashSet<i64>> {
    let (mut first_deletes, mut versions) = (HashMap::new(), HashSet::new());
    let profile = Dataset::of(source.table()).map(|dataset| kinds::of(&dataset).profile());
    if profile.is_some_and(|it| it.holds_query_rows || it.is_append_only) {
        visit(source, state, |kind, change| {
            if kind == ChangeKind::Delete {
                let first = first_deletes.entry(change.stamp.version).or_insert(change.step);
                *first = change.step.min(*first);
            }
        })?;
    }
    if source.table().kind() == RelationKind::PartitionedTable {
        visit(source, state, |_, change| {
            versions.extend(is_perhaps_moved(change.step).then_some(change.stamp.version))
        })?;
    }
    if !first_deletes.is_empty() {
        visit(source, state, |kind, Change { stamp, step, .. }| {
            if kind == ChangeKind::Insert
                && first_deletes.get(&stamp.version).is_some_and(|first| first < step)
            {
                versions.insert(stamp.version);
            }
        })?;
    }
    Ok(versions)
}

fn visit(source: &Source, state: &AppendState, mut visit: impl FnMut(ChangeKind, &Change)) -> Result {
    let Some(changes) = source.changes() else { return Ok(()) };
    changes.for_each(&[], |change| {
        kind(state, &change).into_iter().for_each(|kind| visit(kind, &change));
        Ok(())
    })
}
