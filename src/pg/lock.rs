//! Locks on tables, and on objects that the server doesn't know. Both show in `pg_locks` and take part in deadlock detection.

use pgrx::pg_sys::{self, Oid};

use super::session::current_database;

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

/// A lock whose meaning the extension chooses, within the current database.
#[derive(Clone, Copy)]
pub struct CustomLock {
    /// Not 0. The server never locks a sub-object of an extension, so that keeps these locks apart from its own.
    pub kind: u16,
    pub id: u32,
}

impl CustomLock {
    /// Waits for the lock, which lasts until the transaction ends or [`Self::unlock`].
    pub fn lock(self, mode: Mode) {
        // SAFETY: the tag is complete.
        unsafe { pg_sys::LockAcquire(&self.tag(), mode as i32, false, false) };
    }

    pub fn try_lock(self, mode: Mode) -> bool {
        // SAFETY: the tag is complete.
        let result = unsafe { pg_sys::LockAcquire(&self.tag(), mode as i32, false, true) };
        result != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
    }

    pub fn unlock(self, mode: Mode) {
        // SAFETY: releasing a lock that isn't held only warns.
        unsafe { pg_sys::LockRelease(&self.tag(), mode as i32, false) };
    }

    fn tag(self) -> pg_sys::LOCKTAG {
        let class = tag(pg_sys::LockTagType::LOCKTAG_OBJECT, current_database(), pg_sys::ExtensionRelationId);
        pg_sys::LOCKTAG { locktag_field3: self.id, locktag_field4: self.kind, ..class }
    }
}

/// The tag of a lock on `relation`. For a lock on an object, that is its catalog, and the caller adds the object.
pub(super) fn tag(kind: pg_sys::LockTagType::Type, database: Oid, relation: Oid) -> pg_sys::LOCKTAG {
    pg_sys::LOCKTAG {
        locktag_field1: database.to_u32(),
        locktag_field2: relation.to_u32(),
        locktag_type: kind as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        ..Default::default()
    }
}
