//! The rows that one transaction has written to one feed, until they get a version.
//!
//! When a savepoint first touches a batch, the batch notes how far it had got. Rolling back undoes the savepoint's
//! inserts into the log, and the batch goes back to that checkpoint.

use super::log::{Commit, Extent};
use super::moves::{Moves, ReplicatedDelete};
use super::{ChangeKind, MOVED, Recorder};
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
    /// The buffer's rows before this position are in the log. They stay buffered while a rollback could undo their
    /// insert.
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
    last_delete: Option<ReplicatedDelete>,
}

impl Batch {
    /// A batch writes to one segment only. It locks that segment, which keeps it from being freed.
    pub fn open(recorder: &Recorder) -> Result<Self> {
        Watch::catch_up();
        if !recorder.watch.is_stale() {
            recorder.segment.rows.lock(Mode::RowExclusive);
        }
        if recorder.watch.is_stale() {
            let current = Recorder::of(recorder.table, recorder.feed)?;
            return Self::open(&current.expect("a feed stays while its table is being written"));
        }
        Ok(Self {
            feed: recorder.feed,
            segment: recorder.segment,
            floor: recorder.floor,
            number: recorder.floor.time.next().0,
            rows: 0,
            buffer: Buffer::default(),
            flushed: Position::default(),
            extents: Vec::new(),
            moves: Moves::default(),
            checkpoints: Vec::new(),
        })
    }

    #[inline]
    pub fn push(&mut self, recorder: &Recorder, kind: ChangeKind, row: Tuple) {
        let may_end_move = self.moves.awaits_insert(self.rows);
        let mark = self.moves.mark(&recorder.move_detection, recorder.table, self.rows, kind, row);
        if may_end_move {
            self.buffer.mark_last(MOVED, mark);
            self.flush_if_full();
        }
        self.push_marked(&recorder.layout, kind, mark, row);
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

    /// Never true while the last row may be the first half of a move, because that row may still have to be marked.
    #[inline]
    fn is_full_after(&self, start: Position) -> bool {
        self.buffer.bytes_after(start) >= FLUSH_BYTES && !self.moves.awaits_insert(self.rows)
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

    /// Call this before any change at this nesting level. It makes a checkpoint if the level has none.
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
                last_delete: self.moves.last_delete.clone(),
            });
        }
    }

    /// The nesting level of the innermost savepoint that has touched the batch, or 1 if none has.
    #[inline]
    pub fn innermost_level(&self) -> i32 {
        self.checkpoints.last().map_or(1, |it| it.level)
    }

    /// Whether the batch has rows from before the innermost savepoint, which would survive its rollback.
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

    /// Undoes the innermost savepoint's changes. Returns whether any rows are left.
    pub fn roll_back_savepoint(&mut self) -> bool {
        let checkpoint = self.checkpoints.pop().expect("a savepoint has touched it");
        self.buffer.remove(checkpoint.buffered..self.buffer.end());
        self.extents.truncate(checkpoint.extents.saturating_sub(1));
        self.extents.extend(checkpoint.last_extent);
        (self.rows, self.flushed) = (checkpoint.rows, checkpoint.flushed);
        self.moves.last_delete = checkpoint.last_delete;
        if self.moves.awaits_insert(self.rows) {
            self.buffer.mark_last(MOVED, 0);
        }
        self.rows > 0
    }
}
