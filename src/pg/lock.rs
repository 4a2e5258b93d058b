//! Locks on tables, and on pg_weir's own objects. Both show in `pg_locks` and take part in deadlock detection.

use pgrx::pg_sys;

/// The server's lock modes that we use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Mode {
    /// For a table that this transaction has locked already.
    Held = pg_sys::NoLock as i32,
    AccessShare = pg_sys::AccessShareLock as i32,
    RowExclusive = pg_sys::RowExclusiveLock as i32,
    Share = pg_sys::ShareLock as i32,
    ShareRowExclusive = pg_sys::ShareRowExclusiveLock as i32,
    Exclusive = pg_sys::ExclusiveLock as i32,
    AccessExclusive = pg_sys::AccessExclusiveLock as i32,
}

/// Something to lock, by its id in the catalog.
#[derive(Clone, Copy, Debug)]
pub enum Object {
    /// Shared while a feed or a dataset is defined, and exclusive for the first one and the last.
    Catalog,
    /// Held while a dataset is refreshed or redefined.
    Dataset(i32),
    /// Held while a version is drawn and its commit row inserted.
    FeedCommit(i32),
    /// Shared by whoever gives a feed a reader, and exclusive for whoever discards its changes.
    FeedRetention(i32),
    /// Shared by whoever reads the log of this table, before any of its segments, and exclusive for whoever
    /// alters those.
    Log(super::Table),
    /// Held by the role with this OID while it applies a script.
    Scripts(i32),
}

impl Object {
    /// Waits for the lock, which lasts until the transaction ends or [`Self::unlock`].
    pub fn lock(self, mode: Mode) {
        self.acquire(mode, false);
    }

    pub fn try_lock(self, mode: Mode) -> bool {
        self.acquire(mode, true)
    }

    pub fn unlock(self, mode: Mode) {
        // SAFETY: releasing a lock that isn't held only warns.
        unsafe { pg_sys::LockRelease(&self.tag(), mode as i32, false) };
    }

    fn acquire(self, mode: Mode, dont_wait: bool) -> bool {
        // SAFETY: the tag is complete.
        let result = unsafe { pg_sys::LockAcquire(&self.tag(), mode as i32, false, dont_wait) };
        result != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
    }

    /// The server never locks a sub-object of an extension, so these tags are ours alone.
    fn tag(self) -> pg_sys::LOCKTAG {
        let (kind, id) = match self {
            Self::Catalog => (4, 0),
            Self::Dataset(id) => (1, id),
            Self::FeedCommit(id) => (2, id),
            Self::FeedRetention(id) => (3, id),
            Self::Log(source) => (5, source.0.to_u32() as i32),
            Self::Scripts(role) => (9, role),
        };
        pg_sys::LOCKTAG {
            // SAFETY: set when the backend connects.
            locktag_field1: unsafe { pg_sys::MyDatabaseId }.to_u32(),
            locktag_field2: pg_sys::ExtensionRelationId.to_u32(),
            locktag_field3: id as u32,
            locktag_field4: kind,
            locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        }
    }
}
