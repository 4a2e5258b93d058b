//! Recording a table's changes in its log, exactly once and in commit order.
//!
//! Row triggers add typed rows to the transaction's *batch*. Just before the commit the batch is closed: it gets
//! a version, and commit rows that say where in the log it lies. `../README.md` has the reasons.

use weir_core::sql::{Fragment, SqlText, list, sql};

mod batch;
pub mod detaching;
pub mod gaps;
pub mod log;
mod moves;
mod recorder;
pub mod setup;
mod transaction;
pub mod triggers;

pub use recorder::{Recorder, Retracting, on_trigger};
pub use transaction::{close_batches, draw_stamp, has_own_versions};

// Each log row has a *step*, which orders it within its batch. Its lowest two bits are the `ChangeKind`, the next
// three are these marks, and the rest count the batch's rows.

/// Marks both halves of a move to another partition.
const MOVED: i64 = 4;
/// Marks an insert that may be the row that has just left another partition.
const PERHAPS_MOVED: i64 = 8;
/// Marks a delete that takes back a row which should never have been written.
const RETRACTED: i64 = 16;

pub fn is_perhaps_moved(step: i64) -> bool {
    step & PERHAPS_MOVED != 0
}

#[inline]
pub fn is_retraction(step: i64) -> bool {
    step & RETRACTED != 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Insert,
    Delete,
    Preimage,
    Postimage,
}

impl ChangeKind {
    pub const ALL: [Self; 4] = [Self::Insert, Self::Delete, Self::Preimage, Self::Postimage];

    pub fn step(self, ordinal: i64) -> i64 {
        ordinal << 5 | self as i64
    }

    pub fn of_step(step: i64) -> Self {
        Self::ALL[(step & 3) as usize]
    }

    /// Like [`Self::of_step`], but reports a move to another partition as the update that caused it.
    pub fn as_issued(step: i64) -> Self {
        match (Self::of_step(step), step & MOVED != 0) {
            (Self::Delete, true) => Self::Preimage,
            (Self::Insert, true) => Self::Postimage,
            (kind, _) => kind,
        }
    }

    /// 1 if the row joined the table, and -1 if it left.
    pub fn sign(self) -> i32 {
        if matches!(self, Self::Insert | Self::Postimage) { 1 } else { -1 }
    }

    pub fn name(self) -> &'static str {
        ["insert", "delete", "update_preimage", "update_postimage"][self as usize]
    }

    /// SQL for the name of the kind in the expression `step`.
    pub fn name_sql(step: impl SqlText) -> Fragment {
        let names = list(Self::ALL.map(|kind| sql!("'{}'", kind.name())));
        sql!("(ARRAY[{names}])[({step} & 3::int8) + 1::int8]")
    }
}
