//! Reading the rows of committed batches. The cost follows those rows, not the size of the log.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::capture::ChangeKind;
use super::capture::log::{BATCH, Commit, STEP};
use super::commits::{self, Commits};
use crate::catalog::{Cursor, Feed, Segment, Stamp};
use crate::error::{Error, Result, SqlState};
use crate::pg::lock::Mode;
use crate::pg::log_table::BlockReader;
use crate::pg::{Column, RowSet, Type, Value};
use crate::progress;

/// How many commit rows are read in one pass over their blocks.
const COMMITS_AT_ONCE: usize = 65_536;

/// The names of columns that [`Changes::stamped`] adds.
pub const VERSION: &str = "__weir_version";
pub const TIME: &str = "__weir_time";

pub struct Change<'a> {
    pub stamp: Stamp,
    /// Orders the changes of one version.
    pub step: i64,
    pub values: &'a [Value<'a>],
}

impl Change<'_> {
    pub fn kind(&self) -> ChangeKind {
        ChangeKind::of_step(self.step)
    }
}

/// The changes that the active snapshot sees past `after`, up to the version `through`.
#[derive(Clone, Copy)]
pub struct Changes<'a> {
    pub feed: &'a Feed,
    pub after: &'a Cursor,
    pub through: i64,
}

impl Changes<'_> {
    /// Visits the changes in no particular order, whatever the current role's privileges.
    pub fn for_each(self, columns: &[Column], mut visit: impl FnMut(Change) -> Result) -> Result {
        self.scan(columns, |change| {
            progress::read(1);
            visit(change)
        })
    }

    /// Whether [`Self::for_each`] visits them in order, as it does unless commits have overtaken each other.
    pub fn are_in_order(self) -> Result<bool> {
        let (mut last, mut are_in_order) = ((0, 0), true);
        self.scan(&[], |Change { stamp, step, .. }| {
            are_in_order &= std::mem::replace(&mut last, (stamp.version, step)) <= (stamp.version, step);
            Ok(())
        })?;
        Ok(are_in_order)
    }

    fn scan(self, columns: &[Column], mut visit: impl FnMut(Change) -> Result) -> Result {
        let names: Vec<_> =
            [BATCH, STEP].into_iter().chain(columns.iter().map(|it| it.name.as_str())).collect();
        for segment in commits::live_segments(self.feed) {
            let (mut commits, mut after) = (Commits::of(segment)?, self.after.clone());
            loop {
                let group = self.next_group(&mut commits, &after);
                let Some(last) = group.last().map(|commit| commit.stamp.version) else { break };
                if !read(&mut BlockReader::open(segment.rows, &names)?, &group, &mut visit)? {
                    return Err(self.missing_from(segment));
                }
                after.in_flight.retain(|&version| version > last);
                after.version = after.version.max(last);
            }
        }
        Ok(())
    }

    /// The columns, and then each change's [`VERSION`], [`TIME`] and [`STEP`].
    pub fn stamped(self, columns: &[Column]) -> Result<RowSet> {
        let known = [(VERSION, Type::INT8), (TIME, Type::TIMESTAMPTZ), (STEP, Type::INT8)];
        let mut rows =
            RowSet::new([columns, &known.map(|(name, data_type)| Column::new(name, data_type))].concat());
        self.for_each(columns, |Change { stamp, step, values }| {
            rows.push_parts(
                values,
                &[Value::int8(stamp.version), Value::timestamp(stamp.time), Value::int8(step)],
            );
            Ok(())
        })?;
        Ok(rows)
    }

    /// The next visible commit rows, in order: about [`COMMITS_AT_ONCE`] at most, but never only a part of a version.
    fn next_group(self, commits: &mut Commits, after: &Cursor) -> Vec<Commit> {
        let mut group: Vec<Commit> = Vec::new();
        commits.visit_after(after, |commit, is_visible| {
            let is_full =
                group.len() >= COMMITS_AT_ONCE && group.last().is_some_and(|last| last.stamp != commit.stamp);
            let goes_on = !is_full && commit.stamp.version <= self.through;
            if goes_on && is_visible {
                group.push(commit);
            }
            goes_on
        });
        group
    }

    fn missing_from(self, segment: Segment) -> Error {
        let source = self.feed.source;
        // A change of a column's type rewrites the log, and older snapshots see none of the new rows.
        if !segment.rows.open(Mode::AccessShare).has_kept_its_storage() {
            return Error::conflict(format!("{source} was rewritten after this transaction's snapshot"));
        }
        let message = format!("rows are missing from the change log of {source}");
        Error::new(SqlState::ERRCODE_DATA_CORRUPTED, message)
    }
}

/// Reads the blocks that the commit rows name, and then all others if the rows have moved. Returns whether it found
/// every row.
fn read(
    reader: &mut BlockReader,
    commits: &[Commit],
    visit: &mut impl FnMut(Change) -> Result,
) -> Result<bool> {
    let stamps: HashMap<i64, Stamp> = commits.iter().map(|commit| (commit.batch, commit.stamp)).collect();
    let mut missing: i64 = commits.iter().map(|commit| commit.extent.rows).sum();
    let expected = merged_blocks(commits);
    let mut last_batch = None;
    for blocks in expected.iter().chain(&blocks_between(&expected)) {
        reader.for_each(blocks, |values| {
            let ([batch, step], values) = values.split_first_chunk().expect("a log row begins with these");
            let batch = batch.get();
            let (_, stamp) = match last_batch {
                Some(last @ (number, _)) if number == batch => last,
                _ => *last_batch.insert((batch, stamps.get(&batch).copied())),
            };
            let Some(stamp) = stamp else { return Ok(()) };
            missing -= 1;
            visit(Change { stamp, step: step.get(), values })
        })?;
        if missing == 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

fn merged_blocks(commits: &[Commit]) -> Vec<RangeInclusive<u32>> {
    let mut extents: Vec<_> = commits.iter().map(|commit| commit.extent).collect();
    extents.sort_unstable_by_key(|extent| extent.first_block);
    let mut merged: Vec<RangeInclusive<u32>> = Vec::new();
    for extent in extents {
        match merged.last_mut() {
            Some(last) if extent.first_block <= last.end() + 1 => {
                *last = *last.start()..=extent.last_block.max(*last.end())
            }
            _ => merged.push(extent.first_block..=extent.last_block),
        }
    }
    merged
}

/// Every block that isn't in one of the ranges.
fn blocks_between(ranges: &[RangeInclusive<u32>]) -> Vec<RangeInclusive<u32>> {
    let starts = [0].into_iter().chain(ranges.iter().map(|range| range.end() + 1));
    let ends = ranges.iter().map(|range| *range.start()).chain([u32::MAX]);
    starts.zip(ends).filter(|(start, end)| start < end).map(|(start, end)| start..=end - 1).collect()
}
