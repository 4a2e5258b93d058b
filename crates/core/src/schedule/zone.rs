//! Local time across daylight-saving changes. Times here are whole seconds since 2000.
//!
//! It relies on a zone changing its offset at most once in two days.

use super::calendar::DAY;

pub trait Zone {
    /// How many seconds local time is ahead of UTC.
    fn offset_at(&self, time: i64) -> i64;
}

/// The first time at which clocks show `local`. If they skip it, the time of the jump.
pub(super) fn from_local(zone: &impl Zone, local: i64) -> i64 {
    let before = zone.offset_at(local - DAY);
    match first_change(zone, local - DAY, local - before) {
        None => local - before,
        Some(change) => change.max(local - zone.offset_at(change)),
    }
}

/// The first time after `from`, up to `through`, that has another offset.
pub(super) fn first_change(zone: &impl Zone, from: i64, through: i64) -> Option<i64> {
    let offset = zone.offset_at(from);
    let (mut same, mut other) = (from, from);
    while zone.offset_at(other) == offset {
        if other >= through {
            return None;
        }
        (same, other) = (other, through.min(other + DAY));
    }
    while same + 1 < other {
        let middle = same + (other - same) / 2;
        *(if zone.offset_at(middle) == offset { &mut same } else { &mut other }) = middle;
    }
    Some(other)
}
