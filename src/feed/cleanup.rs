//! Freeing a log's space, a whole segment at a time and without making anyone wait.
//!
//! A segment goes through three steps, each in a later transaction than the last:
//! 1. It is *sealed* when writers move on to the next one.
//! 2. It is *retired* when its last writer is gone, every flow has read it, and its retention is over.
//! 3. It is *truncated* when no snapshot from before its retirement is left.

use weir_core::sql::sql;

use super::capture::gaps;
use super::commits::{self, Commits};
use crate::catalog::{Dataset, Feed, Flow, Input, Object, Segment, Stamp};
use crate::error::{Result, remark};
use crate::pg::lock::Mode;
use crate::pg::{Seek, Snapshot, Sql, Table, Timestamp, transaction};

/// A segment that only flows need is sealed at this size or this age, whichever comes first.
const SEAL_BLOCKS: u32 = 1024;
const SEAL_MICROSECONDS: i64 = 60_000_000;

/// A log below this size is kept for its readers, however far behind they are.
const LARGE_LOG_BLOCKS: u64 = 1024;

/// `settled` is moved on when it is this many versions behind, which keeps `weir.current_version` quick.
const SETTLE_VERSIONS: i64 = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// Leave small, young segments alone.
    Routine,
    Thorough,
}

/// Whether a flow that is far behind may lose its unread changes, because it can recompute instead.
pub type MaySkip = fn(&Dataset, &Flow) -> bool;

/// Takes whichever steps are due. It writes nothing if none is, and nothing under a fixed snapshot.
pub fn clean_up(feed: &Feed, effort: Effort, may_skip: MaySkip) -> Result {
    let lock = Object::FeedRetention(feed.id);
    if transaction::has_fixed_snapshot() || !might_have_work(feed, effort)? || !lock.try_lock(Mode::Exclusive)
    {
        return Ok(());
    }
    let _latest = Snapshot::latest();
    let Some(before) = Feed::with_id(feed.id) else { return Ok(()) };
    // Writers learn of a seal only when it commits. Until then they would go on filling a retired segment.
    if transaction::is_current(before.last_writer()) {
        return Ok(());
    }
    let mut feed = before.clone();
    // Leave the feed's row alone while a truncation is pending. The truncation waits until every snapshot sees the
    // row's last update, so another update would put it off.
    if feed.freed_segments == feed.oldest_segment || truncate_retired(&mut feed) {
        feed.settled = commits::position(&feed)?.floor();
        retire(&mut feed, may_skip)?;
        seal(&mut feed, effort)?;
    }
    let has_settled_little = feed.settled - before.settled < SETTLE_VERSIONS;
    if has_settled_little && (Feed { settled: before.settled, ..feed.clone() }) == before {
        lock.unlock(Mode::Exclusive);
    } else {
        feed.save();
    }
    Ok(())
}

/// Cleans up every feed that no DDL has locked. As it waits for no lock, no DDL can deadlock with it.
pub fn clean_up_all(effort: Effort, may_skip: MaySkip) -> Result {
    let try_lock = |table: Table| table.try_lock(Mode::AccessShare) && table.exists();
    let _fresh = Snapshot::fresh();
    for feed in Feed::all() {
        if !(try_lock(feed.source) && feed.children().into_iter().all(try_lock)) {
            continue;
        }
        let _fresh = Snapshot::fresh();
        let Some(feed) = Feed::with_id(feed.id) else { continue };
        let mut segments = (feed.freed_segments..=feed.newest_segment).map(|number| feed.segment(number));
        if segments.all(|segment| try_lock(segment.rows) && try_lock(segment.commits)) {
            gaps::try_repair(&feed)?;
            clean_up(&feed, effort, may_skip)?;
        }
    }
    Ok(())
}

fn might_have_work(feed: &Feed, effort: Effort) -> Result<bool> {
    let is_unsettled = |version: i64| version - feed.settled >= SETTLE_VERSIONS;
    Ok(feed.freed_segments < feed.newest_segment
        || is_due_for_sealing(feed, effort)?
        || (is_unsettled(Stamp::last_version()) && is_unsettled(commits::newest_stamp(feed)?.version)))
}

fn truncate_retired(feed: &mut Feed) -> bool {
    let retired: Vec<_> =
        (feed.freed_segments..feed.oldest_segment).map(|number| feed.segment(number)).collect();
    if !transaction::is_seen_by_all(feed.last_writer(), &feed.newest().commits.open(Mode::AccessShare)) {
        return false;
    }
    for Segment { rows, commits } in retired {
        if !(rows.try_lock(Mode::AccessExclusive) && commits.try_lock(Mode::AccessExclusive)) {
            return false;
        }
        Sql::system(sql!("TRUNCATE {}, {}", rows.qualified(), commits.qualified())).run();
        feed.freed_segments += 1;
    }
    true
}

fn retire(feed: &mut Feed, may_skip: MaySkip) -> Result {
    while feed.oldest_segment < feed.newest_segment {
        let segment = feed.segment(feed.oldest_segment);
        // Whoever gets a writer's lock after this has seen the seal, and goes to the newest segment.
        if !segment.rows.try_lock(Mode::Share) {
            break;
        }
        segment.rows.unlock(Mode::Share);
        let last = Commits::of(segment)?.stamp(Seek::Descending).unwrap_or_default();
        if last.version > feed.settled
            || !is_expired(feed, last)
            || !release_readers(feed, last.version, may_skip)
        {
            break;
        }
        feed.has_discarded |= last.version > feed.start.version;
        feed.start = feed.start.max(last);
        feed.oldest_segment += 1;
    }
    Ok(())
}

fn is_expired(feed: &Feed, stamp: Stamp) -> bool {
    // Changes from before the start of a published feed were captured for flows alone.
    stamp.version <= feed.start.version || age(stamp) >= feed.retention.map_or(0, |it| it.in_microseconds())
}

fn age(stamp: Stamp) -> i64 {
    (Timestamp::now().0 - stamp.time.0).max(0)
}

/// Whether no flow still needs `version`. If the log has outgrown its table, flows that can recompute lose their
/// cursors first.
fn release_readers(feed: &Feed, version: i64, may_skip: MaySkip) -> bool {
    let is_behind = |input: &Input| input.cursor.as_ref().is_some_and(|cursor| cursor.floor() < version);
    let mut behind = Input::capturing(feed.source).into_iter().filter(is_behind).peekable();
    if behind.peek().is_none() {
        return true;
    }
    has_outgrown_table(feed)
        && behind.filter(|input| !drop_cursor(feed, input.clone(), may_skip)).count() == 0
}

fn has_outgrown_table(feed: &Feed) -> bool {
    let blocks = |tables: Vec<Table>| -> u64 {
        tables.iter().map(|table| u64::from(table.open(Mode::AccessShare).blocks())).sum()
    };
    let log = blocks(commits::live_segments(feed).iter().map(|segment| segment.rows).collect());
    log >= LARGE_LOG_BLOCKS && log >= blocks(feed.source.leaves(Mode::AccessShare))
}

/// Makes a flow that is behind give up its unread changes, if it can recompute. Returns whether it did.
fn drop_cursor(feed: &Feed, input: Input, may_skip: MaySkip) -> bool {
    let flow = Flow::with_id(input.flow).expect("an input has a flow");
    let dataset = Dataset::of_flow(&flow);
    if !may_skip(&dataset, &flow) {
        let (name, table, source) = (&flow.name, dataset.table, feed.source);
        remark(format!("flow \"{name}\" of {table} holds back the change log of {source}"))
            .hint("Refresh it, or drop the flow. weir.feeds shows the log's size.")
            .log_hourly(flow.id);
        return false;
    }
    // Under a new snapshot, in case a refresh ended just before the lock.
    Object::Dataset(dataset.id).try_lock(Mode::Exclusive) && {
        let _latest = Snapshot::latest();
        let is_unmoved =
            Input::of(&flow).iter().any(|now| now.source == input.source && now.cursor == input.cursor);
        if is_unmoved {
            Input { cursor: None, ..input }.save();
        }
        is_unmoved
    }
}

fn seal(feed: &mut Feed, effort: Effort) -> Result {
    if feed.can_start_segment() && is_due_for_sealing(feed, effort)? {
        feed.newest().rows.invalidate();
        feed.newest_segment += 1;
    }
    Ok(())
}

/// A published feed starts a segment twice in each retention period, so it keeps changes for at most 1.5 periods.
fn is_due_for_sealing(feed: &Feed, effort: Effort) -> Result<bool> {
    let segment = feed.newest();
    let blocks = segment.rows.open(Mode::AccessShare).blocks();
    let is_worthwhile = effort == Effort::Thorough || blocks >= SEAL_BLOCKS;
    let is_due = |first: Stamp| match feed.retention {
        Some(retention) => age(first) >= retention.in_microseconds() / 2,
        None => is_worthwhile || age(first) >= SEAL_MICROSECONDS,
    };
    // No retained change is older than the feed's start. Testing that first saves most refreshes an index lookup.
    if blocks == 0 || !(is_worthwhile || is_due(feed.start)) {
        return Ok(false);
    }
    // A segment without commit rows has only rolled-back rows, or those of a transaction that is still writing.
    Ok(Commits::of(segment)?.stamp(Seek::Ascending).map_or(is_worthwhile, is_due))
}
