//! The rows that one transaction has written to one feed and has yet to give a version.
//!
//! When a savepoint first touches a batch, the batch notes how far it had got. Rolling back undoes the savepoint's
//! inserts into the log, and the batch goes back to that checkpoint.

use super::log::{Commit, Extent};
use super::moves::{Departure, MOVED, Moves};
use super::{ChangeKind, Recorder};
use crate::catalog::{Segment, Stamp};
use crate::error::Result;
use crate::pg::lock::Mode;
use crate::pg::log_table::{Buffer, Layout, Position};
use crate::pg::{Snapshot, Tuple, Value, Watch};

/// A batch's rows are inserted together once they take this many bytes.
const FLUSH_BYTES: usize = 128 * 1024;

/// Rows further apart than this many blocks go into separate extents.
const EXTENT_GAP: u32 = 16;

pub(super) struct Batch {
    pub feed: i32,
    pub segment: Segment,
    pub floor: Stamp,
    /// Unique within the feed.
    number: i64,
    rows: i64,
    buffer: Buffer,
    /// The buffer's rows before this are in the log. They are kept while a rollback could take them out of it again.
    flushed: Position,
    extents: Vec<Extent>,
    moves: Moves,
    /// One for each open savepoint that has touched the batch, innermost last.
    checkpoints: Vec<Checkpoint>,
}

/// The batch as a savepoint found it. Its size is fixed, as a transaction may have thousands open.
struct Checkpoint {
    level: i32,
    rows: i64,
    buffered: Position,
    flushed: Position,
    extents: usize,
    last_extent: Option<Extent>,
    departure: Option<Departure>,
}

impl Batch {
    /// Stays with one segment, whose lock keeps it from being freed.
    pub fn open(tap: &Recorder) -> Result<Self> {
        Watch::catch_up();
        if !tap.watch.is_stale() {
            tap.segment.rows.lock(Mode::RowExclusive);
        }
        if tap.watch.is_stale() {
            let current = Recorder::of(tap.table, tap.feed)?;
            return Self::open(&current.expect("a feed stays while its table is being written"));
        }
        Ok(Self {
            feed: tap.feed,
            segment: tap.segment,
            floor: tap.floor,
            number: tap.floor.time.next().0,
            rows: 0,
            buffer: Buffer::default(),
            flushed: Position::default(),
            extents: Vec::new(),
            moves: Moves::default(),
            checkpoints: Vec::new(),
        })
    }

    #[inline]
    pub fn push(&mut self, tap: &Recorder, kind: ChangeKind, row: Tuple) {
        let is_awaited = self.moves.awaits(self.rows);
        let mark = self.moves.mark(&tap.sight, tap.table, self.rows, kind, row);
        if is_awaited {
            self.buffer.mark_last(MOVED, mark);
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

    /// Rows from before the innermost savepoint don't count, or a loop of failing savepoints would write them
    /// again and again.
    #[inline]
    pub fn flush_if_full(&mut self) {
        if self.is_full_after(self.flushed.max(self.restorable())) {
            self.flush();
        }
    }

    /// A last row that may be half of a move stays, to be marked.
    #[inline]
    fn is_full_after(&self, start: Position) -> bool {
        self.buffer.bytes_after(start) >= FLUSH_BYTES && !self.moves.awaits(self.rows)
    }

    pub fn flush(&mut self) {
        let extents = &mut self.extents;
        self.buffer.insert_into(self.segment.rows, self.flushed, |block| match extents.last_mut() {
            Some(last)
                if (last.first_block..=last.last_block.saturating_add(EXTENT_GAP)).contains(&block) =>
            {
                last.last_block = last.last_block.max(block);
                last.rows += 1;
            }
            _ => extents.push(Extent { rows: 1, first_block: block, last_block: block }),
        });
        self.flushed = self.buffer.end();
        self.forget_flushed_rows();
    }

    /// The commit rows of a batch that has been flushed.
    pub fn commits(&self, stamp: Stamp) -> impl Iterator<Item = Commit> {
        self.extents.iter().map(move |&extent| Commit { stamp, batch: self.number, extent })
    }

    /// The end of the buffered rows that a rollback may need.
    #[inline]
    fn restorable(&self) -> Position {
        self.checkpoints.last().map_or(Position::default(), |it| it.buffered)
    }

    fn forget_flushed_rows(&mut self) {
        let restorable = self.restorable();
        if restorable < self.flushed {
            self.buffer.remove(restorable..self.flushed);
            self.flushed = restorable;
        }
    }

    /// Comes before any change at this nesting level.
    #[inline]
    pub fn touch(&mut self, level: i32) {
        if level > self.innermost_level() {
            self.checkpoints.push(Checkpoint {
                level,
                rows: self.rows,
                buffered: self.buffer.end(),
                flushed: self.flushed,
                extents: self.extents.len(),
                last_extent: self.extents.last().copied(),
                departure: self.moves.departure.clone(),
            });
        }
    }

    /// That of the innermost savepoint that has touched it, or else of the transaction.
    #[inline]
    pub fn innermost_level(&self) -> i32 {
        self.checkpoints.last().map_or(1, |it| it.level)
    }

    /// Whether a rollback could leave it with some of its rows.
    pub fn predates_a_savepoint(&self) -> bool {
        self.checkpoints.last().is_some_and(|it| it.rows > 0)
    }

    /// Keeps a loop of savepoints that each add a little from filling the memory.
    pub fn flush_before_release(&mut self) {
        if self.is_full_after(self.flushed) {
            // As at a commit, there is no snapshot for writing to a TOAST table.
            let _snapshot = Snapshot::fresh();
            self.flush();
        }
    }

    /// Hands the innermost savepoint's changes to the one around it.
    pub fn release_savepoint(&mut self) {
        let checkpoint = self.checkpoints.pop().expect("a savepoint has touched it");
        let level = checkpoint.level - 1;
        if level > self.innermost_level() {
            self.checkpoints.push(Checkpoint { level, ..checkpoint });
        }
        self.forget_flushed_rows();
    }

    /// Undoes the innermost savepoint's changes, and says whether any rows are left.
    pub fn roll_back_savepoint(&mut self) -> bool {
        let checkpoint = self.checkpoints.pop().expect("a savepoint has touched it");
        self.buffer.remove(checkpoint.buffered..self.buffer.end());
        self.extents.truncate(checkpoint.extents.saturating_sub(1));
        self.extents.extend(checkpoint.last_extent);
        (self.rows, self.flushed) = (checkpoint.rows, checkpoint.flushed);
        self.moves.departure = checkpoint.departure;
        if self.moves.awaits(self.rows) {
            self.buffer.mark_last(MOVED, 0);
        }
        self.rows > 0
    }
}
