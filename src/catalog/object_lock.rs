//! Locks on feeds, datasets and the catalog as a whole.

use crate::pg::Table;
use crate::pg::lock::{CustomLock, Mode};

/// Something to lock, by its id in the catalog.
#[derive(Clone, Copy, Debug)]
pub enum Object {
    /// Shared while a feed or a dataset is defined, and exclusive for the first one and the last.
    Catalog,
    /// Held while a dataset is refreshed or redefined.
    Dataset(i32),
    /// Held while a version is drawn and its commit row inserted.
    FeedCommit(i32),
    /// Shared while a reader is added to a feed. Discarding changes or updating the feed's row takes it exclusively.
    FeedRetention(i32),
    /// Readers of this table's log share it, before they lock any segment. Altering the segments takes it
    /// exclusively.
    Log(Table),
    /// Held by the role with this OID while it applies a script.
    Scripts(i32),
}

impl Object {
    /// Waits for the lock, which lasts until the transaction ends or [`Self::unlock`].
    pub fn lock(self, mode: Mode) {
        self.custom_lock().lock(mode);
    }

    pub fn try_lock(self, mode: Mode) -> bool {
        self.custom_lock().try_lock(mode)
    }

    pub fn unlock(self, mode: Mode) {
        self.custom_lock().unlock(mode);
    }

    fn custom_lock(self) -> CustomLock {
        let (kind, id) = match self {
            Self::Catalog => (4, 0),
            Self::Dataset(id) => (1, id),
            Self::FeedCommit(id) => (2, id),
            Self::FeedRetention(id) => (3, id),
            Self::Log(source) => (5, source.0.to_u32() as i32),
            Self::Scripts(role) => (9, role),
        };
        CustomLock { kind, id: id as u32 }
    }
}
