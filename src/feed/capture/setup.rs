//! Starting and stopping capture, and keeping the log to the columns that someone reads.

use super::transaction::is_being_truncated;
use super::{close_batches, detaching, gaps, log, triggers};
use crate::catalog::{Feed, Input, Object, Stamp, readiness};
use crate::error::{Error, Result, SqlState, remark};
use crate::feed::view;
use crate::pg::ddl::DropBehavior;
use crate::pg::lock::Mode;
use crate::pg::{Column, Snapshot, Table, transaction};

/// A table of this many blocks takes long enough to load that blocked writers will notice.
const LARGE_TABLE_BLOCKS: u32 = 12_800;

/// Fails if `source` can't be captured, or if the current role may not have it captured.
pub fn check(source: Table) -> Result {
    triggers::check_visible(source)?;
    check_names(source)?;
    // Capture costs the table's writers time, so reading it is not enough.
    if !source.may_add_triggers() && !Feed::of(source).is_some_and(|feed| feed.is_published()) {
        return Err(Error::denied(format!("permission denied to capture the changes of {source}"))
            .hint("Ask its owner to grant TRIGGER on it, or to enable its change feed."));
    }
    Ok(())
}

pub fn check_names(source: Table) -> Result {
    if let Some(column) = source.columns().iter().find(|it| it.name.starts_with(log::RESERVED_PREFIX)) {
        let message = format!("column \"{}\" of {source} has a name that pg_weir reserves", column.name);
        return Err(
            Error::new(SqlState::ERRCODE_RESERVED_NAME, message).hint("Give the column another name.")
        );
    }
    Ok(())
}

/// Whether the log should record the column. With row security it records all, as a policy may read any.
pub fn is_wanted(feed: &Feed, readers: &[Input], column: &String) -> bool {
    let is_read_by = |reader: &Input| reader.columns.as_ref().is_none_or(|names| names.contains(column));
    feed.is_published() || feed.source.has_row_security() || readers.iter().any(is_read_by)
}

/// Makes sure that from now on `columns` of `source` are recorded (`None` for all), and that nothing is discarded
/// before this transaction ends. Blocks the table's writers until then if it had to change anything.
pub fn start(source: Table, columns: Option<&[String]>) -> Result<Feed> {
    readiness::prepare_for_definition()?;
    check(source)?;
    let missing = |feed: &Feed| {
        let logged = log::columns(feed);
        let is_wanted =
            |it: &Column| source.has_row_security() || columns.is_none_or(|names| names.contains(&it.name));
        let is_missing = |it: &Column| is_wanted(it) && !logged.iter().any(|logged| logged.name == it.name);
        source.columns().into_iter().filter(is_missing).collect::<Vec<_>>()
    };
    if let Some(feed) = lock_against_clean_up(source)?.filter(|feed| missing(feed).is_empty()) {
        return Ok(feed);
    }
    let members = block_writers(source)?;
    let feed = lock_against_clean_up(source)?.unwrap_or_else(|| {
        let feed = Feed::insert(source, Stamp::default().next());
        log::create(&feed);
        log::match_row_security(&feed);
        members.iter().for_each(|&member| triggers::create(&feed, member));
        gaps::watch_for_crash(&feed);
        feed
    });
    let missing = missing(&feed);
    if !missing.is_empty() {
        log::add_columns(&feed, &missing);
    }
    Ok(feed)
}

/// The source's feed as last committed. None of its changes are discarded until this transaction ends.
fn lock_against_clean_up(source: Table) -> Result<Option<Feed>> {
    let latest = || {
        let _latest = Snapshot::latest();
        Feed::of(source)
    };
    latest().inspect(|feed| Object::FeedRetention(feed.id).lock(Mode::Share));
    let (feed, _fresh) = (latest(), Snapshot::fresh());
    if transaction::has_fixed_snapshot() && feed != Feed::of(source) {
        return Err(Error::conflict(format!(
            "the change feed of {source} was altered after this transaction began"
        )));
    }
    Ok(feed)
}

/// Waits for the source's writers to finish, and keeps new ones out until this transaction ends.
pub fn block_writers(source: Table) -> Result<Vec<Table>> {
    let members = source.leaves(Mode::ShareRowExclusive);
    require_idle(source)?;
    close_batches();
    // What committed between a fixed snapshot and this lock would be in neither the first load nor the log.
    let _fresh = Snapshot::fresh();
    if transaction::has_fixed_snapshot()
        && !members.iter().all(|member| member.open(Mode::Held).is_unchanged_since_snapshot())
    {
        return Err(Error::conflict(format!("{source} has changed since this transaction's snapshot"))
            .hint("Retry the transaction, or start capture under READ COMMITTED."));
    }
    Ok(members)
}

/// Refuses to go on inside a statement that is changing `source`, whose changes aren't all logged yet.
pub fn require_idle(source: Table) -> Result {
    let is_busy = |table: Table| table.open(Mode::Held).is_being_written() || is_being_truncated(table);
    if source.leaves(Mode::AccessShare).into_iter().any(is_busy) {
        let message =
            format!("cannot read the changes of {source} from inside a statement that writes to it");
        return Err(Error::new(SqlState::ERRCODE_OBJECT_IN_USE, message)
            .hint("Make the call a statement of its own."));
    }
    Ok(())
}

/// Call this before a first load. It sends a notice if the load will block the writers of a large table.
pub fn warn_of_long_block(source: Table) {
    let members = source.leaves(Mode::AccessShare);
    let blocks: u32 =
        members.iter().map(|member| member.open(Mode::Held).blocks()).fold(0, u32::saturating_add);
    if blocks >= LARGE_TABLE_BLOCKS && source.is_locked(Mode::ShareRowExclusive) {
        remark(format!("writes to {source} are blocked until this transaction ends"))
            .hint("To keep that short, pass populate => false, commit, and then call weir.refresh.")
            .notice();
    }
}

/// Keeps others from changing the feed's row or its readers, and gives a snapshot that shows both as they are.
pub fn lock_for_change(feed: &Feed) -> Snapshot {
    Object::FeedRetention(feed.id).lock(Mode::Exclusive);
    Snapshot::latest()
}

/// Call this before [`start`] if [`release`] will follow. `start` shares the lock that `release` needs exclusively,
/// so two such transactions would deadlock.
pub fn lock_for_release(source: Table) {
    Feed::of(source).inspect(|feed| Object::FeedRetention(feed.id).lock(Mode::Exclusive));
}

/// Stops recording what no one reads any longer: some columns, or the whole table.
pub fn release(source: Table) {
    let Some(feed) = Feed::of(source) else { return };
    if !source.exists() {
        return remove(&feed, DropBehavior::Cascade);
    }
    let _latest = lock_for_change(&feed);
    let Some(feed) = Feed::with_id(feed.id).filter(|feed| !feed.is_published()) else { return };
    let readers = Input::capturing(source);
    if readers.is_empty() {
        return remove(&feed, DropBehavior::Cascade);
    }
    let mut unread: Vec<_> = log::columns(&feed).into_iter().map(|column| column.name).collect();
    unread.retain(|name| !is_wanted(&feed, &readers, name));
    if !unread.is_empty() {
        // Waits for the writers, whose buffered rows still have these columns.
        source.leaves(Mode::ShareRowExclusive);
        close_batches();
        log::drop_columns(&feed, &unread);
    }
}

/// `CASCADE` also drops users' objects that depend on the feed's view.
pub fn remove(feed: &Feed, behavior: DropBehavior) {
    close_batches();
    if feed.source.exists() {
        let members = [feed.source.leaves(Mode::AccessExclusive), detaching::pending(feed)].concat();
        members.into_iter().for_each(|member| triggers::drop(feed, member));
    }
    view::drop(feed, behavior);
    log::drop(feed);
    feed.delete();
}
