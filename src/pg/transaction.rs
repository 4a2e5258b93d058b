//! The current transaction: its state, its subtransactions, and news of its end.

use std::cell::Cell;
use std::ffi::c_void;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, SubXactEvent, XactEvent};

use super::out_of_memory;
use super::report::{Caught, catch};
use crate::error::{Error, Result};

/// 1 outside any savepoint.
#[inline]
pub fn nesting_level() -> i32 {
    // SAFETY: reads the transaction's state.
    unsafe { pg_sys::GetCurrentTransactionNestLevel() }
}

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

/// Runs `work` in a subtransaction. An error, the server's too, undoes it and is returned, unless it is one that no
/// other way of doing the work would avoid.
pub fn attempt<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    attempt_catching_all(work).inspect_err(Error::raise_if_transient)
}

/// Like [`attempt`], but also returns a cancel, a conflict or a lock that timed out.
pub fn attempt_catching_all<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    in_subtransaction(work).map_err(|caught| match caught {
        Caught::Ours(error) => error,
        Caught::Servers(report) => report.decoded(),
    })
}

/// Runs `work` in a subtransaction. An error undoes it, is shown to `react`, and then goes on unchanged, unless
/// `react` gives another.
pub fn on_failure<T>(work: impl FnOnce() -> Result<T>, react: impl FnOnce(&Error) -> Result) -> Result<T> {
    in_subtransaction(work).or_else(|caught| match caught {
        Caught::Ours(error) => react(&error).and(Err(error)),
        Caught::Servers(report) => react(&report.decoded()).map(|()| report.raise()),
    })
}

/// Runs `work` in a subtransaction, and undoes it even if it succeeds.
pub fn undone(work: impl FnOnce() -> Result) -> Result {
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

/// Only the `Before` events may raise an error or touch the database.
#[derive(Clone, Copy)]
pub enum Event {
    BeforeCommitOrPrepare,
    /// Follows the former.
    BeforePrepare,
    Ended(Ending),
    BeforeSavepointRelease,
    SavepointReleased {
        level: i32,
    },
    SavepointRolledBack {
        level: i32,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Committed,
    Prepared,
    RolledBack,
}

type Hear = fn(Event);

thread_local!(static LISTENERS: Cell<[Option<Hear>; 2]> = const { Cell::new([None; 2]) });

/// Who listens, in the order in which they are told.
#[derive(Clone, Copy)]
pub enum Listener {
    Capture,
    Exports,
}

/// Sends this backend's transaction events to `hear` from now on.
pub fn listen(listener: Listener, hear: Hear) {
    let mut listeners = LISTENERS.get();
    listeners[listener as usize] = Some(hear);
    if LISTENERS.replace(listeners).iter().all(Option::is_none) {
        // SAFETY: both callbacks are static.
        unsafe {
            pg_sys::RegisterXactCallback(Some(on_transaction), std::ptr::null_mut());
            pg_sys::RegisterSubXactCallback(Some(on_subtransaction), std::ptr::null_mut());
        }
    }
}

fn tell(event: Event) {
    if !out_of_memory::is_exhausted() {
        LISTENERS.get().into_iter().flatten().for_each(|hear| hear(event));
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_transaction(event: XactEvent::Type, _argument: *mut c_void) {
    match event {
        XactEvent::XACT_EVENT_PRE_COMMIT => tell(Event::BeforeCommitOrPrepare),
        XactEvent::XACT_EVENT_PRE_PREPARE => {
            tell(Event::BeforeCommitOrPrepare);
            tell(Event::BeforePrepare);
        }
        XactEvent::XACT_EVENT_COMMIT => tell(Event::Ended(Ending::Committed)),
        XactEvent::XACT_EVENT_PREPARE => tell(Event::Ended(Ending::Prepared)),
        XactEvent::XACT_EVENT_ABORT => tell(Event::Ended(Ending::RolledBack)),
        _ => {}
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_subtransaction(
    event: SubXactEvent::Type,
    _id: u32,
    _parent: u32,
    _argument: *mut c_void,
) {
    match event {
        SubXactEvent::SUBXACT_EVENT_PRE_COMMIT_SUB => tell(Event::BeforeSavepointRelease),
        SubXactEvent::SUBXACT_EVENT_COMMIT_SUB => tell(Event::SavepointReleased { level: nesting_level() }),
        SubXactEvent::SUBXACT_EVENT_ABORT_SUB => tell(Event::SavepointRolledBack { level: nesting_level() }),
        _ => {}
    }
}
