//! Commit versions and their times, from a clock for the whole cluster that never shows the same time twice.

use std::sync::atomic::{AtomicI64, Ordering};

use serde::{Deserialize, Serialize};

use crate::pg::{Timestamp, shared};

const LAST_VERSION: usize = 0;
const LAST_TIME: usize = 1;

impl Timestamp {
    /// The current time, raised if need be to be later than `self` and than any time drawn since the server started.
    pub fn next(self) -> Self {
        Self(advance(&counters()[LAST_TIME], Self::now().0.max(self.0 + 1)))
    }
}

/// A commit version and its timestamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub version: i64,
    pub time: Timestamp,
}

impl Stamp {
    /// A stamp above this one and above all that were drawn since the server started, even if the system clock
    /// stepped back. A sequence would not do: drawing from it changes the `lastval()` that applications rely on.
    pub fn next(self) -> Self {
        Self { version: advance(&counters()[LAST_VERSION], self.version + 1), time: self.time.next() }
    }

    /// The last version that any feed has drawn since the server started.
    pub fn last_version() -> i64 {
        counters()[LAST_VERSION].load(Ordering::SeqCst)
    }

    pub fn max(self, other: Self) -> Self {
        Self { version: self.version.max(other.version), time: self.time.max(other.time) }
    }
}

/// Moves `counter` on by one, or to `at_least` if that is further.
fn advance(counter: &AtomicI64, at_least: i64) -> i64 {
    counter.fetch_max(at_least - 1, Ordering::SeqCst);
    counter.fetch_add(1, Ordering::SeqCst) + 1
}

/// The last version and the last time that were drawn. Sessions that still run an older library draw from them too,
/// so their name and layout must stay.
fn counters() -> &'static [AtomicI64; 2] {
    thread_local!(static SHARED: &'static [AtomicI64; 2] = shared::attach(c"pg_weir clock"));
    SHARED.with(|shared| *shared)
}
