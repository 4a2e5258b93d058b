//! Snapshots. Everything in this crate reads under the innermost [`Snapshot`] guard, or else under the
//! calling statement's snapshot, and also sees what its own transaction has written since.

use pgrx::pg_sys;

use super::scope::{Scope, unless_aborting};

/// Makes a snapshot the active one until dropped.
#[must_use]
pub struct Snapshot(Scope);

impl Snapshot {
    /// What a new statement would get: a new snapshot under `READ COMMITTED`, else the transaction's.
    pub fn fresh() -> Self {
        // SAFETY: the snapshot is copied at once.
        unsafe { pg_sys::PushCopiedSnapshot(pg_sys::GetTransactionSnapshot()) };
        Self(Scope::current())
    }

    /// Everything that has committed, whatever the isolation level.
    pub fn latest() -> Self {
        // SAFETY: the snapshot is copied at once.
        unsafe { pg_sys::PushCopiedSnapshot(pg_sys::GetLatestSnapshot()) };
        Self(Scope::current())
    }

    /// The active snapshot, brought up to date with this transaction's own writes.
    pub(super) fn with_own_writes() -> Self {
        // SAFETY: the copy is active once and not registered, as moving its command id requires.
        unsafe {
            // A parallel query can't start a command, and has written nothing that we read.
            let is_parallel = pg_sys::IsInParallelMode();
            if !is_parallel {
                pg_sys::CommandCounterIncrement();
            }
            let base = if pg_sys::ActiveSnapshotSet() {
                pg_sys::GetActiveSnapshot()
            } else {
                pg_sys::GetTransactionSnapshot()
            };
            pg_sys::PushCopiedSnapshot(base);
            if !is_parallel {
                pg_sys::UpdateActiveSnapshotCommandId();
            }
        }
        Self(Scope::current())
    }

    pub(super) fn raw(&self) -> pg_sys::Snapshot {
        // SAFETY: this guard keeps a snapshot active.
        unsafe { pg_sys::GetActiveSnapshot() }
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        if !self.0.is_gone() {
            // SAFETY: each guard pops once for its one push, which no rollback has undone.
            unless_aborting(|| unsafe { pg_sys::PopActiveSnapshot() });
        }
    }
}

/// The active snapshot and the transaction's writes so far, kept for a scan: later writes stay invisible.
pub(super) struct RegisteredSnapshot {
    raw: pg_sys::Snapshot,
    pub scope: Scope,
}

impl RegisteredSnapshot {
    pub fn now() -> Self {
        let active = Snapshot::with_own_writes();
        // SAFETY: registering keeps the copy alive after it is popped.
        Self { raw: unsafe { pg_sys::RegisterSnapshot(active.raw()) }, scope: active.0.clone() }
    }

    #[inline]
    pub fn raw(&self) -> pg_sys::Snapshot {
        self.scope.assert_running();
        self.raw
    }
}

impl Drop for RegisteredSnapshot {
    fn drop(&mut self) {
        // SAFETY: registered by `now`.
        self.scope.release(|| unsafe { pg_sys::UnregisterSnapshot(self.raw) });
    }
}
