//! Recording a table's changes in its log, exactly once and in commit order.
//!
//! Row triggers add typed rows to the transaction's *batch*. Just before the commit the batch is closed: it gets
//! a version, and commit rows that say where in the log it lies. `docs/architecture.md` has the reasons.

use weir_core::sql::{Fragment, SqlText, list, sql};

mod batch;
pub mod detaching;
pub mod gaps;
pub mod log;
mod moves;
mod retracting;
pub mod setup;
mod tap;
mod transaction;
pub mod triggers;

pub use moves::is_perhaps_moved;
pub use retracting::{Retracting, is_retraction};
pub use tap::{Recorder, on_trigger};
pub use transaction::{close_batches, draw_stamp, has_own_versions};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Insert,
    Delete,
    Preimage,
    Postimage,
}

impl ChangeKind {
    pub const ALL: [Self; 4] = [Self::Insert, Self::Delete, Self::Preimage, Self::Postimage];

    /// A log row's step orders it within its batch, and holds its kind in the lowest two bits, below its marks.
    pub fn step(self, ordinal: i64) -> i64 {
        ordinal << 5 | self as i64
    }

    pub fn of_step(step: i64) -> Self {
        Self::ALL[(step & 3) as usize]
    }

    /// Like [`Self::of_step`], where a move to another partition is the update that caused it.
    pub fn as_issued(step: i64) -> Self {
        match (Self::of_step(step), step & moves::MOVED != 0) {
            (Self::Delete, true) => Self::Preimage,
            (Self::Insert, true) => Self::Postimage,
            (kind, _) => kind,
        }
    }

    /// Whether the row joined the table, or left it.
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
