//! This transaction's batches, one for each feed that it has written to: following its savepoints, and giving them
//! a version when it commits or refreshes.

use std::cell::RefCell;

use super::Recorder;
use super::batch::Batch;
use crate::catalog::{Feed, Object, Stamp, Topic};
use crate::error::Result;
use crate::feed::commits;
use crate::pg::lock::Mode;
use crate::pg::log_table::Appender;
use crate::pg::transaction::{self, Event};
use crate::pg::{Snapshot, Table};

#[derive(Default)]
struct Batches {
    open: Vec<Batch>,
    /// Batches that a refresh has closed inside a savepoint. Its rollback would reopen them. Innermost last.
    closed: Vec<Batch>,
    muted: Vec<Muted>,
    /// Set once the commit has begun. What another extension writes after that must get a version at once.
    is_committing: bool,
    has_closed_any: bool,
}

/// A table that is being truncated, whose row changes the feed ignores meanwhile.
struct Muted {
    table: Table,
    feed: i32,
    /// The nesting level of the `TRUNCATE`.
    level: i32,
}

impl Muted {
    fn covers(&self, recorder: &Recorder) -> bool {
        self.table == recorder.table && self.feed == recorder.feed
    }
}

thread_local!(static BATCHES: RefCell<Batches> = RefCell::default());
static LISTENER: transaction::Listener = transaction::Listener::new(on_event);

impl Batches {
    fn open_in_savepoint(&mut self, level: i32) -> impl Iterator<Item = &mut Batch> {
        self.open.iter_mut().filter(move |batch| batch.innermost_level() == level)
    }

    fn take_closed_in_savepoint(&mut self, level: i32) -> Vec<Batch> {
        self.closed.split_off(self.closed.partition_point(|batch| batch.innermost_level() < level))
    }

    fn release_savepoint(&mut self, level: i32) {
        self.open_in_savepoint(level).for_each(Batch::release_savepoint);
        let mut closed = self.take_closed_in_savepoint(level);
        closed.iter_mut().for_each(Batch::release_savepoint);
        self.closed.extend(closed.into_iter().filter(Batch::predates_a_savepoint));
    }

    fn roll_back_savepoint(&mut self, level: i32) {
        self.muted.retain(|muted| muted.level < level);
        let reopened = self.take_closed_in_savepoint(level);
        self.open.extend(reopened);
        self.open.retain_mut(|batch| batch.innermost_level() < level || batch.roll_back_savepoint());
    }
}

/// Lets `write` add rows to the open batch of the recorder's feed.
#[inline]
pub(super) fn append(recorder: &Recorder, write: impl FnOnce(&mut Batch)) -> Result {
    let (is_muted, position) = BATCHES.with_borrow(|batches| {
        let is_muted = batches.muted.iter().any(|muted| muted.covers(recorder));
        (is_muted, batches.open.iter().position(|batch| batch.feed == recorder.feed))
    });
    if is_muted {
        return Ok(());
    }
    let opened = match position {
        Some(_) => None,
        None => Some(Batch::open(recorder).inspect(|_| LISTENER.listen())?),
    };
    let is_committing = BATCHES.with_borrow_mut(|batches| {
        let position = position.unwrap_or(batches.open.len());
        batches.open.extend(opened);
        let batch = &mut batches.open[position];
        batch.touch(transaction::nesting_level());
        write(batch);
        batch.flush_if_full();
        batches.is_committing
    });
    if is_committing {
        close_batches();
    }
    Ok(())
}

/// Ignores the recorder's changes until [`unmute`], or until the statement fails.
pub(super) fn mute(recorder: &Recorder) {
    LISTENER.listen();
    let muted = Muted { table: recorder.table, feed: recorder.feed, level: transaction::nesting_level() };
    BATCHES.with_borrow_mut(|batches| batches.muted.push(muted));
}

pub(super) fn unmute(recorder: &Recorder) {
    BATCHES.with_borrow_mut(|batches| batches.muted.retain(|muted| !muted.covers(recorder)));
}

pub(super) fn is_being_truncated(table: Table) -> bool {
    BATCHES.with_borrow(|batches| batches.muted.iter().any(|muted| muted.table == table))
}

/// Gives this transaction's changes so far one version, so that they can be read like anyone else's.
pub fn close_batches() {
    // The batches stay in `open` until the end, so that a savepoint that catches an error here can restore them.
    BATCHES.with_borrow_mut(|batches| {
        if batches.open.is_empty() {
            return;
        }
        batches.has_closed_any = true;
        batches.open.iter_mut().for_each(|batch| batch.touch(transaction::nesting_level()));
        batches.open.sort_by_key(|batch| batch.feed);
        write_commit_rows(batches.open.iter_mut().filter(|batch| batch.segment.rows.exists()).collect());
        batches.closed.extend(batches.open.drain(..).filter(Batch::predates_a_savepoint));
    });
}

fn write_commit_rows(mut batches: Vec<&mut Batch>) {
    // Writing to a TOAST table needs a snapshot, and a commit has none.
    let _snapshot = Snapshot::fresh();
    batches.iter_mut().for_each(|batch| batch.flush());
    let tables: Vec<_> = batches.iter().map(|batch| Appender::open(batch.segment.commits)).collect();

    // While the locks are held no higher version can be drawn for these feeds. So whoever sees a version can find
    // the commit rows of all lower ones, committed or not.
    batches.iter().for_each(|batch| Object::FeedCommit(batch.feed).lock(Mode::Exclusive));
    let stamp = batches.iter().map(|batch| batch.floor).fold(Stamp::default(), Stamp::max).next();
    for (batch, table) in batches.iter().zip(&tables) {
        batch.commits(stamp).for_each(|commit| table.append(commit.values()));
        Object::FeedCommit(batch.feed).unlock(Mode::Exclusive);
        Topic::Feed(batch.feed).announce();
    }
}

/// Whether this transaction has drawn a version.
pub fn has_own_versions() -> bool {
    BATCHES.with_borrow(|batches| batches.has_closed_any)
}

/// A stamp above every one that the feed has, for dating a state of its table.
pub fn draw_stamp(feed: &Feed) -> Result<Stamp> {
    Ok(commits::newest_stamp(feed)?.next())
}

fn on_event(event: Event) {
    match event {
        _ if transaction::is_exiting() => {}
        Event::BeforeCommitOrPrepare => {
            close_batches();
            BATCHES.with_borrow_mut(|batches| batches.is_committing = true);
        }
        Event::BeforeCommit | Event::BeforePrepare | Event::LocksReleased { .. } | Event::SavepointBegun => {}
        Event::Ended(_) => _ = BATCHES.take(),
        Event::BeforeSavepointRelease => BATCHES.with_borrow_mut(|batches| {
            batches.open_in_savepoint(transaction::nesting_level()).for_each(Batch::flush_before_release)
        }),
        Event::SavepointReleased { level } => BATCHES.with_borrow_mut(|it| it.release_savepoint(level)),
        Event::SavepointRolledBack { level } => BATCHES.with_borrow_mut(|it| it.roll_back_savepoint(level)),
    }
}
