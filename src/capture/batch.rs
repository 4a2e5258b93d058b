//! This transaction's open batches, one for each feed that it has written to.
//!
//! A savepoint keeps a copy of the batches as they were when it first touched them. Rolling back undoes the
//! savepoint's inserts into the log and restores that copy, so it even reopens what a refresh inside it closed.

use std::cell::RefCell;

use super::log::{Commit, Extent};
use super::moves::{MOVED, Moves};
use super::{ChangeKind, Tap};
use crate::catalog::{Feed, Segment};
use crate::error::Result;
use crate::feed::commits;
use crate::pg::lock::{Mode, Object};
use crate::pg::log_table::{Appender, Buffer, Layout};
use crate::pg::transaction::{self, Event};
use crate::pg::{Snapshot, Stamp, Table, Topic, Tuple, Value, Watch};

/// A batch's rows are inserted together once they take this many bytes.
const FLUSH_BYTES: usize = 128 * 1024;

/// Rows further apart than this many blocks go into separate extents.
const EXTENT_GAP: u32 = 16;

#[derive(Clone)]
pub(super) struct Batch {
    feed: i32,
    segment: Segment,
    floor: Stamp,
    /// Unique within the feed.
    number: i64,
    rows: i64,
    buffer: Buffer,
    /// The part of the buffer that was there when the innermost savepoint began. It doesn't count towards a
    /// flush, or a loop of failing savepoints would write it again and again.
    inherited_bytes: usize,
    extents: Vec<Extent>,
    moves: Moves,
}

impl Batch {
    /// Stays with one segment, whose lock keeps it from being freed.
    fn open(tap: &Tap) -> Result<Self> {
        Watch::catch_up();
        if !tap.watch.is_stale() {
            tap.segment.rows.lock(Mode::RowExclusive);
        }
        if tap.watch.is_stale() {
            let current = Tap::of(tap.table, tap.feed)?;
            return Self::open(&current.expect("a feed stays while its table is being written"));
        }
        Ok(Self {
            feed: tap.feed,
            segment: tap.segment,
            floor: tap.floor,
            number: tap.floor.time.next().0,
            rows: 0,
            buffer: Buffer::default(),
            inherited_bytes: 0,
            extents: Vec::new(),
            moves: Moves::default(),
        })
    }

    #[inline]
    pub fn push(&mut self, tap: &Tap, kind: ChangeKind, row: Tuple) {
        let is_awaited = self.moves.awaits(self.rows);
        let mark = self.moves.mark(&tap.sight, tap.table, self.rows, kind, row);
        if is_awaited {
            self.buffer.mark_last(mark & MOVED);
            self.flush_if_full();
        }
        self.push_marked(&tap.layout, kind, mark, row);
    }

    #[inline]
    pub fn push_marked(&mut self, layout: &Layout, kind: ChangeKind, mark: i64, row: Tuple) {
        self.buffer.push(layout, self.number, kind.step(self.rows) | mark, row);
        self.rows += 1;
    }

    pub fn push_values(&mut self, layout: &Layout, kind: ChangeKind, values: &[Value]) {
        self.buffer.push_values(layout, self.number, kind.step(self.rows), values);
        self.rows += 1;
    }

    #[inline]
    fn flush_if_full(&mut self) {
        if self.buffer.bytes() >= self.inherited_bytes + FLUSH_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let extents = &mut self.extents;
        self.inherited_bytes = 0;
        self.buffer.flush(self.segment.rows, |block| match extents.last_mut() {
            Some(last)
                if (last.first_block..=last.last_block.saturating_add(EXTENT_GAP)).contains(&block) =>
            {
                last.last_block = last.last_block.max(block);
                last.rows += 1;
            }
            _ => extents.push(Extent { rows: 1, first_block: block, last_block: block }),
        });
    }
}

#[derive(Default)]
struct Batches {
    open: Vec<Batch>,
    /// For each savepoint that has touched them, its nesting level and the batches as it found them.
    saved: Vec<(i32, Vec<Batch>)>,
    /// The tables that a `TRUNCATE` is at work on, each with a feed and the statement's nesting level.
    muted: Vec<(Table, i32, i32)>,
    /// Set once the commit has begun: what another extension writes after that has no later chance.
    is_committing: bool,
    has_closed_any: bool,
}

thread_local!(static BATCHES: RefCell<Batches> = RefCell::default());

impl Batches {
    #[inline]
    fn save_for_savepoint(&mut self) {
        let level = transaction::nesting_level();
        if level > self.saved.last().map_or(1, |(level, _)| *level) {
            self.saved.push((level, self.open.clone()));
            self.open.iter_mut().for_each(|batch| batch.inherited_bytes = batch.buffer.bytes());
        }
    }

    fn is_saved_at(&self, level: i32) -> bool {
        self.saved.last().is_some_and(|(saved, _)| *saved == level)
    }
}

/// Lets `write` add rows to the open batch of the tap's feed.
#[inline]
pub(super) fn append(tap: &Tap, write: impl FnOnce(&mut Batch)) -> Result {
    let (is_muted, position) = BATCHES.with_borrow(|batches| {
        let is_muted = batches.muted.iter().any(|&(table, feed, _)| (table, feed) == (tap.table, tap.feed));
        (is_muted, batches.open.iter().position(|batch| batch.feed == tap.feed))
    });
    if is_muted {
        return Ok(());
    }
    let opened = match position {
        Some(_) => None,
        None => Some(
            Batch::open(tap).inspect(|_| transaction::listen(transaction::Listener::Capture, on_event))?,
        ),
    };
    let is_committing = BATCHES.with_borrow_mut(|batches| {
        batches.save_for_savepoint();
        let position = position.unwrap_or(batches.open.len());
        batches.open.extend(opened);
        let batch = &mut batches.open[position];
        write(batch);
        if !batch.moves.awaits(batch.rows) {
            batch.flush_if_full();
        }
        batches.is_committing
    });
    if is_committing {
        close_batches();
    }
    Ok(())
}

/// Leaves out what the tap is given until [`unmute`], or until the statement fails.
pub(super) fn mute(tap: &Tap) {
    transaction::listen(transaction::Listener::Capture, on_event);
    BATCHES
        .with_borrow_mut(|batches| batches.muted.push((tap.table, tap.feed, transaction::nesting_level())));
}

pub(super) fn unmute(tap: &Tap) {
    BATCHES.with_borrow_mut(|batches| {
        batches.muted.retain(|&(table, feed, _)| (table, feed) != (tap.table, tap.feed))
    });
}

pub(super) fn is_being_truncated(table: Table) -> bool {
    BATCHES.with_borrow(|batches| batches.muted.iter().any(|muted| muted.0 == table))
}

/// Gives this transaction's changes so far one version, so that they can be read like anyone else's.
pub fn close_batches() {
    let mut batches = BATCHES.with_borrow_mut(|batches| {
        if !batches.open.is_empty() {
            batches.save_for_savepoint();
            batches.has_closed_any = true;
        }
        std::mem::take(&mut batches.open)
    });
    if batches.is_empty() {
        return;
    }
    // Writing to a TOAST table wants a snapshot, and a commit has none.
    let _snapshot = Snapshot::fresh();
    batches.retain(|batch| batch.segment.rows.exists());
    batches.sort_by_key(|batch| batch.feed);
    batches.iter_mut().for_each(Batch::flush);
    let tables: Vec<_> = batches.iter().map(|batch| Appender::open(batch.segment.commits)).collect();

    // While the locks are held no higher version can be drawn for these feeds. So whoever sees a version can find
    // the commit rows of all lower ones, committed or not.
    batches.iter().for_each(|batch| Object::FeedCommit(batch.feed).lock(Mode::Exclusive));
    let stamp = batches.iter().map(|batch| batch.floor).fold(Stamp::default(), Stamp::max).next();
    for (batch, table) in batches.iter().zip(&tables) {
        batch
            .extents
            .iter()
            .for_each(|&extent| table.append(Commit { stamp, batch: batch.number, extent }.values()));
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
        Event::BeforeCommitOrPrepare => {
            close_batches();
            BATCHES.with_borrow_mut(|batches| batches.is_committing = true);
        }
        Event::BeforePrepare => {}
        Event::Ended(_) => _ = BATCHES.take(),
        Event::BeforeSavepointRelease => BATCHES.with_borrow_mut(|batches| {
            if batches.is_saved_at(transaction::nesting_level()) {
                for batch in batches.open.iter_mut().filter(|batch| batch.buffer.bytes() >= FLUSH_BYTES) {
                    // As at a commit, there is no snapshot for writing to a TOAST table.
                    let _snapshot = Snapshot::fresh();
                    batch.flush();
                }
            }
        }),
        Event::SavepointReleased { level } => BATCHES.with_borrow_mut(|batches| {
            if batches.is_saved_at(level) {
                let (_, before) = batches.saved.pop().expect("just seen");
                if level > 2 && !batches.is_saved_at(level - 1) {
                    batches.saved.push((level - 1, before));
                }
            }
        }),
        Event::SavepointRolledBack { level } => BATCHES.with_borrow_mut(|batches| {
            batches.muted.retain(|&(.., muted_at)| muted_at < level);
            if batches.is_saved_at(level) {
                batches.open = batches.saved.pop().expect("just seen").1;
            }
        }),
    }
}
