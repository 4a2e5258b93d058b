//! Changes that could not be recorded. After a gap, flows compare with their source, and readers of the feed must
//! start anew.

use super::{close_batches, draw_stamp, setup, triggers};
use crate::catalog::{Feed, Object, Topic};
use crate::error::{Error, Result};
use crate::pg::lock::Mode;
use crate::pg::{Snapshot, Sql, Table};

pub fn record(feed: &Feed) -> Result {
    close_batches();
    let _latest = setup::lock_for_change(feed);
    let Some(mut feed) = Feed::with_id(feed.id) else { return Ok(()) };
    (feed.start, feed.has_discarded) = (draw_stamp(&feed)?, true);
    feed.gaps += 1;
    feed.save();
    Topic::Feed(feed.id).announce();
    Ok(())
}

/// Raises a serialization failure for a gap that the active snapshot doesn't know of, as it may see the missed rows.
pub fn require_known(feed: &Feed) -> Result {
    let gaps = || Feed::with_id(feed.id).map(|feed| feed.gaps);
    let (known, _latest) = (gaps(), Snapshot::latest());
    if known == gaps() {
        return Ok(());
    }
    Err(Error::conflict(format!(
        "the change feed of {} started anew after this transaction's snapshot",
        feed.source
    )))
}

/// Whether a crash has emptied an unlogged table of the feed, and no gap records it yet.
pub fn was_emptied_by_crash(feed: &Feed) -> bool {
    let witness = "SELECT NOT EXISTS (SELECT FROM weir_internal.crash_witnesses WHERE feed = $1)";
    has_unlogged_member(feed) && Sql::catalog(witness).bind(feed.id).value()
}

/// Restores triggers that were dropped or disabled while the event triggers were off. Records the gap that this or a
/// crash has left.
pub fn repair(feed: &Feed) -> Result {
    let Some(tables) = needed_repairs(feed) else { return Ok(()) };
    tables.iter().for_each(|table| table.lock(Mode::ShareRowExclusive));
    Object::FeedRetention(feed.id).lock(Mode::Exclusive);
    repair_locked(feed, &tables)
}

/// Like [`repair`], but does nothing if someone else holds a lock. If it waited, writers would queue behind it.
pub fn try_repair(feed: &Feed) -> Result {
    let Some(tables) = needed_repairs(feed) else { return Ok(()) };
    let locked = tables.iter().take_while(|table| table.try_lock(Mode::ShareRowExclusive)).count();
    if locked == tables.len() && Object::FeedRetention(feed.id).try_lock(Mode::Exclusive) {
        return repair_locked(feed, &tables);
    }
    tables[..locked].iter().for_each(|table| table.unlock(Mode::ShareRowExclusive));
    Ok(())
}

/// `None` if the feed has no gap to record. Otherwise the tables whose triggers are broken, of which there may be
/// none.
fn needed_repairs(feed: &Feed) -> Option<Vec<Table>> {
    let (_latest, broken) = (Snapshot::latest(), triggers::broken(feed));
    (!broken.is_empty() || was_emptied_by_crash(feed)).then_some(broken)
}

/// Checks again first: whoever had the locks before may have done the work, and a gap must be recorded only once.
fn repair_locked(feed: &Feed, locked: &[Table]) -> Result {
    let Some(broken) = needed_repairs(feed) else {
        Object::FeedRetention(feed.id).unlock(Mode::Exclusive);
        locked.iter().for_each(|table| table.unlock(Mode::ShareRowExclusive));
        return Ok(());
    };
    broken.into_iter().for_each(|member| triggers::create(feed, member));
    watch_for_crash(feed);
    record(feed)
}

/// Call this when a table of the feed may have become unlogged. It adds a row to an unlogged table of ours, so that
/// the row's absence shows a crash.
pub fn watch_for_crash(feed: &Feed) {
    if has_unlogged_member(feed) {
        let insert = "INSERT INTO weir_internal.crash_witnesses VALUES ($1) ON CONFLICT DO NOTHING";
        Sql::catalog(insert).bind(feed.id).run();
    }
}

/// Records the gap that a crash has left, before DDL hides which tables were unlogged.
pub fn record_crash(feed: &Feed) -> Result {
    if was_emptied_by_crash(feed) { repair(feed) } else { Ok(()) }
}

fn has_unlogged_member(feed: &Feed) -> bool {
    feed.source.leaves(Mode::AccessShare).iter().any(|member| member.is_unlogged())
}
