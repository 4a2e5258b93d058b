//! The current transaction: its state, and running work in a subtransaction so that its errors can be caught.

use pgrx::pg_sys;

use super::report::{Caught, catch};
pub use super::transaction_events::{Ending, Event, Listener, nesting_level};
use crate::error::{Error, Result};

/// Whether one snapshot serves the whole transaction: `REPEATABLE READ` or `SERIALIZABLE`.
pub fn has_fixed_snapshot() -> bool {
    // SAFETY: reads a setting.
    unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 }
}

/// Whether a parallel query is running, which can take no new snapshot.
pub fn is_parallel() -> bool {
    // SAFETY: reads the transaction's state.
    unsafe { pg_sys::IsInParallelMode() }
}

/// Whether the process is on its way out. The code that was running never resumes, nor gives back what it borrowed.
pub fn is_exiting() -> bool {
    // SAFETY: reads the backend's state.
    unsafe { pg_sys::proc_exit_inprogress }
}

/// Refuses `function` on a standby and in a read-only transaction.
pub fn require_writable(function: &str) {
    // SAFETY: only reads the string.
    unsafe { pg_sys::PreventCommandIfReadOnly(super::memory::to_server(function).as_ptr()) }
}

/// Makes this transaction's commit wait for the disk, whatever `synchronous_commit` says.
pub fn force_synchronous_commit() {
    // SAFETY: sets a flag of the transaction.
    unsafe { pg_sys::ForceSyncCommit() }
}

/// Whether `xid` is this transaction, or a savepoint of it that wasn't rolled back.
pub fn is_current(xid: pg_sys::Oid) -> bool {
    // SAFETY: reads the transaction's state.
    unsafe { pg_sys::TransactionIdIsCurrentTransactionId(xid.to_u32().into()) }
}

/// Whether every snapshot in this database, and on standbys that give feedback, sees the transaction `xid`.
pub fn is_seen_by_all(xid: pg_sys::Oid, table: &super::Relation) -> bool {
    // SAFETY: the relation is open.
    unsafe {
        let horizon = pg_sys::GetOldestNonRemovableTransactionId(table.raw());
        pg_sys::TransactionIdPrecedes(xid.to_u32().into(), horizon)
    }
}

/// Runs `work` in a subtransaction. Any error rolls it back and is returned, including one that the server raises.
/// A transient error, such as a cancel, is raised again instead: see [`Error::raise_if_transient`].
pub fn attempt<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    attempt_catching_all(work).inspect_err(Error::raise_if_transient)
}

/// Like [`attempt`], but also returns a cancel, a conflict or a lock that timed out.
pub fn attempt_catching_all<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    in_subtransaction(work).map_err(|caught| match caught {
        Caught::Ours(error) => error,
        Caught::Server(report) => report.decoded(),
    })
}

/// Runs `work` in a subtransaction. An error undoes it, is shown to `react`, and then goes on unchanged, unless
/// `react` gives another.
pub fn on_failure<T>(work: impl FnOnce() -> Result<T>, react: impl FnOnce(&Error) -> Result) -> Result<T> {
    in_subtransaction(work).or_else(|caught| match caught {
        Caught::Ours(error) => react(&error).and(Err(error)),
        Caught::Server(report) => react(&report.decoded()).map(|()| report.raise()),
    })
}

/// Runs `work` in a subtransaction, and undoes it even if it succeeds.
pub fn run_and_roll_back(work: impl FnOnce() -> Result) -> Result {
    let mut has_succeeded = false;
    let fail_afterwards = || {
        work()?;
        has_succeeded = true;
        Err(crate::error::remark("undone"))
    };
    on_failure(fail_afterwards, |_| Ok(())).or_else(|error| if has_succeeded { Ok(()) } else { Err(error) })
}

fn in_subtransaction<T>(work: impl FnOnce() -> Result<T>) -> Result<T, Caught> {
    // SAFETY: the same steps as a PL/pgSQL exception block.
    unsafe {
        let (memory, resources) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = memory;
        let result = catch(|| work().inspect(|_| pg_sys::ReleaseCurrentSubTransaction()));
        if result.is_err() {
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, resources);
        result
    }
}
