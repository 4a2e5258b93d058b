//! Finding a log's commit rows, and telling the committed from those in flight.

use super::capture;
use super::capture::log::{COMMIT_COLUMNS, Commit};
use crate::catalog::{Cursor, Feed, RING, Segment, Stamp};
use crate::error::{Error, Result};
use crate::pg::lock::Mode;
use crate::pg::{IndexProbe, Seek, Snapshot, Timestamp, Value, Watch, transaction};

/// The commit rows of one segment, in order of version.
pub struct Commits(IndexProbe);

impl Commits {
    pub fn of(segment: Segment) -> Result<Self> {
        let probe = IndexProbe::open(segment.commits, &[], Some("version"), &COMMIT_COLUMNS)?;
        let unindexed = || {
            Error::wrong_state(format!("{} has lost its index", segment.commits))
                .hint("Let the restore finish.")
        };
        Ok(Self(probe.ok_or_else(unindexed)?.including_invisible()))
    }

    /// Visits the commit rows that `cursor` hasn't passed, until `visit` returns false. Its second argument is
    /// whether the snapshot sees the row.
    pub fn visit_after(&mut self, cursor: &Cursor, mut visit: impl FnMut(Commit, bool) -> bool) {
        let mut wants_more = true;
        let ranges = cursor.in_flight.iter().map(|&version| (version - 1, version));
        for (after, through) in ranges.chain([(cursor.version, i64::MAX)]) {
            self.0.visit_all(&[], Seek::After(Value::int8(after)), |_, values, is_visible| {
                let commit = Commit::read(values);
                commit.stamp.version <= through && {
                    wants_more = visit(commit, is_visible);
                    wants_more
                }
            });
            if !wants_more {
                return;
            }
        }
    }

    /// The stamp of the first commit row that `seek` finds, committed or not.
    pub fn stamp(&mut self, seek: Seek) -> Option<Stamp> {
        let mut found = None;
        self.0.visit_all(&[], seek, |_, values, _| {
            found = Some(Commit::read(values).stamp);
            false
        });
        found
    }
}

/// What the active snapshot sees past a cursor.
#[derive(Clone, Debug)]
pub struct Unread {
    pub rows: u64,
    /// The cursor once they have been read.
    pub next: Cursor,
}

pub fn unread(feed: &Feed, cursor: &Cursor) -> Result<Unread> {
    let (mut rows, mut version, mut in_flight) = (0, cursor.version, Vec::new());
    for segment in live_segments(feed) {
        Commits::of(segment)?.visit_after(cursor, |commit, is_visible| {
            if is_visible {
                rows += commit.extent.rows as u64;
                version = version.max(commit.stamp.version);
            } else {
                in_flight.push(commit.stamp.version);
            }
            true
        });
    }
    in_flight.retain(|&lower| lower < version);
    in_flight.sort_unstable();
    in_flight.dedup();
    Ok(Unread { rows, next: Cursor { version, in_flight } })
}

/// The cursor of a reader that has seen exactly what the active snapshot does.
pub fn position(feed: &Feed) -> Result<Cursor> {
    Ok(unread(feed, &Cursor::after(feed.settled))?.next)
}

/// The highest version that a user may be shown: it is at most `through`, and no version between `after` and it is in
/// flight. Returns `after` if there is none.
pub fn safe_version(feed: &Feed, after: i64, through: i64) -> Result<i64> {
    let mut segments = live_segments(feed).into_iter().map(Commits::of).collect::<Result<Vec<_>>>()?;
    let mut limit = through;
    for commits in &mut segments {
        commits.visit_after(&Cursor::after(after.max(feed.settled)), |commit, is_visible| {
            if !is_visible {
                limit = limit.min(commit.stamp.version - 1);
            }
            commit.stamp.version <= limit
        });
    }
    let mut newest = after;
    for commits in &mut segments {
        // This counts only rows that the snapshot sees. Versions that were drawn during the loop above did not lower
        // the limit.
        commits.0.visit(&[], Seek::Before(Value::int8(limit.saturating_add(1))), |_, values| {
            newest = newest.max(Commit::read(values).stamp.version);
            false
        });
    }
    Ok(newest)
}

/// The highest stamp that the feed has used, committed or not.
pub fn newest_stamp(feed: &Feed) -> Result<Stamp> {
    highest_stamp(feed, Seek::Descending)
}

/// The version, with the time of the newest commit at or below it.
pub fn stamp_at(feed: &Feed, version: i64) -> Result<Stamp> {
    Ok(Stamp { version, ..highest_stamp(feed, Seek::Through(Value::int8(version)))? })
}

/// The highest stamp that `seek` finds in any segment, or the feed's start if that is higher.
fn highest_stamp(feed: &Feed, seek: Seek) -> Result<Stamp> {
    let mut highest = feed.start;
    for segment in live_segments(feed) {
        highest = highest.max(Commits::of(segment)?.stamp(seek).unwrap_or_default());
    }
    Ok(highest)
}

/// The highest version that was drawn at or before `time`, or 0. Times rise with versions, so it bisects.
pub fn version_at(feed: &Feed, time: Timestamp) -> Result<i64> {
    let mut found = 0;
    for segment in live_segments(feed) {
        let mut commits = Commits::of(segment)?;
        let mut too_late = commits.stamp(Seek::Descending).map_or(0, |last| last.version + 1);
        while found + 1 < too_late {
            let middle = found + (too_late - found) / 2;
            match commits.stamp(Seek::From(Value::int8(middle))).filter(|stamp| stamp.time <= time) {
                Some(stamp) => found = stamp.version,
                None => too_late = middle,
            }
        }
    }
    Ok(found)
}

/// Raises a serialization failure if a segment that the active snapshot relies on has been truncated. That can
/// happen only on a standby without `hot_standby_feedback`. The segments must be locked.
pub fn require_unfreed(feed: &Feed) -> Result {
    Watch::catch_up();
    let is_intact = |segment: &Segment| segment.commits.open(Mode::AccessShare).has_kept_its_storage();
    if live_segments(feed).iter().all(is_intact) {
        return Ok(());
    }
    // `VACUUM FULL` also replaces the files, but keeps the rows.
    if !transaction::is_parallel() {
        let _latest = Snapshot::latest();
        if Feed::with_id(feed.id).is_some_and(|now| now.freed_segments <= feed.oldest_segment) {
            return Ok(());
        }
    }
    Err(Error::conflict(format!(
        "changes of {} that this transaction's snapshot sees have been discarded",
        feed.source
    )))
}

/// The segments that may hold retained changes, oldest first.
pub fn live_segments(feed: &Feed) -> Vec<Segment> {
    (feed.oldest_segment..=newest_to_read(feed)).map(|number| feed.segment(number)).collect()
}

/// A transaction sees its own versions, which are newer than its snapshot. They, or lower ones that it must note
/// as in flight, can be in a segment that has been started since.
fn newest_to_read(feed: &Feed) -> i32 {
    if !capture::has_own_versions() || transaction::is_parallel() {
        return feed.newest_segment;
    }
    let _latest = Snapshot::latest();
    let newest = Feed::with_id(feed.id).map_or(0, |latest| latest.newest_segment);
    newest.min(feed.oldest_segment + RING - 1).max(feed.newest_segment)
}
