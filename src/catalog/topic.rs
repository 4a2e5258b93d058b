//! What a commit tells the scheduler, by advancing a shared counter. Topics may share a counter, so the scheduler may
//! wake needlessly, but it misses nothing.

use crate::pg::commit_counters::{self, Counter};
use crate::pg::{Oid, worker};

/// The last counter is for [`Counter::any_catalog`], and each kind of topic has a third of the others.
const COUNTERS_PER_KIND: usize = (Counter::COUNT - 1) / 3;

#[derive(Clone, Copy)]
pub enum Topic {
    /// The database's schedules, flows or feeds have changed.
    Catalog,
    /// The feed has new changes.
    Feed(i32),
    /// The dataset was redefined, rescheduled or refreshed by hand.
    Dataset(i32),
}

impl Topic {
    /// Takes effect once this transaction has committed or been prepared.
    pub fn announce(self) {
        if commit_counters::is_preloaded() {
            self.counter(worker::current_database()).advance_at_commit();
            if matches!(self, Self::Catalog) {
                Counter::any_catalog().advance_at_commit();
            }
        }
    }

    pub fn counter(self, database: Oid) -> Counter {
        let (kind, id) = match self {
            Self::Catalog => (0, 0),
            Self::Feed(id) => (1, id),
            Self::Dataset(id) => (2, id),
        };
        let hash = database.to_u32().wrapping_mul(0x9E37_79B1).wrapping_add(id as u32);
        Counter::at(kind * COUNTERS_PER_KIND + hash as usize % COUNTERS_PER_KIND)
    }
}

impl Counter {
    /// Counts [`Topic::Catalog`] for all databases.
    pub fn any_catalog() -> Self {
        Self::at(Self::COUNT - 1)
    }
}
