//! The server's timers: cancelling the running statement at a deadline, and looking for a deadlock again.

use std::cell::Cell;
use std::ffi::c_int;

use pgrx::pg_sys::{self, ffi::pg_guard_ffi_boundary};

use super::Timestamp;

/// An id of `USER_TIMEOUT` or more asks the server for a free one. That constant is below 20 in every supported version.
const ANY_FREE_ID: c_int = 20;

/// Well below the usual `deadlock_timeout`, after which the other backend checks for a deadlock.
const RECHECK_MILLISECONDS: c_int = 200;

unsafe extern "C-unwind" {
    fn RegisterTimeout(id: c_int, handler: unsafe extern "C-unwind" fn()) -> c_int;
    fn enable_timeout_at(id: c_int, time: pg_sys::TimestampTz);
    fn enable_timeout_every(id: c_int, first: pg_sys::TimestampTz, milliseconds: c_int);
    fn get_timeout_active(id: c_int) -> bool;
    fn CheckDeadLockAlert();
    fn disable_timeout(id: c_int, keep_indicator: bool);
}

thread_local! {
    // SAFETY: both handlers are fit for a signal.
    static CANCEL: c_int = unsafe { register(cancel) };
    static RECHECK: c_int = unsafe { register(CheckDeadLockAlert) };
    static DEADLINE: Cell<Option<Timestamp>> = const { Cell::new(None) };
}

/// Cancels the statement at a given time, unless it is dropped first. Of several deadlines, the earliest applies.
#[must_use]
pub struct Deadline {
    outer: Option<Timestamp>,
}

impl Deadline {
    pub fn at(time: Timestamp) -> Self {
        let outer = DEADLINE.get();
        set(Some(outer.map_or(time, |outer| outer.min(time))));
        Self { outer }
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        set(self.outer);
    }
}

/// Makes this backend the one that a deadlock fails, until it is dropped.
///
/// The server fails whoever finds the deadlock, and each waiter looks only once. That tends to be the last to come,
/// such as a writer that queues behind us. So we look again and again.
#[must_use]
pub struct DeadlockVictim {
    is_outermost: bool,
}

impl DeadlockVictim {
    pub fn begin() -> Self {
        let (id, first) =
            (RECHECK.with(|id| *id), Timestamp::now().0 + i64::from(RECHECK_MILLISECONDS) * 1000);
        // SAFETY: the id is registered.
        unsafe {
            let is_outermost = !get_timeout_active(id);
            enable_timeout_every(id, first, RECHECK_MILLISECONDS);
            Self { is_outermost }
        }
    }
}

impl Drop for DeadlockVictim {
    fn drop(&mut self) {
        if self.is_outermost {
            // SAFETY: the id is registered.
            unsafe { disable_timeout(RECHECK.with(|id| *id), false) };
        }
    }
}

/// # Safety
/// The server calls `handler` from a signal handler.
unsafe fn register(handler: unsafe extern "C-unwind" fn()) -> c_int {
    // SAFETY: it raises an error if no id is free.
    unsafe { pg_guard_ffi_boundary(|| RegisterTimeout(ANY_FREE_ID, handler)) }
}

fn set(deadline: Option<Timestamp>) {
    let id = CANCEL.with(|id| *id);
    // SAFETY: the id is registered.
    unsafe {
        match deadline {
            Some(time) => enable_timeout_at(id, time.0),
            None => disable_timeout(id, false),
        }
    }
    DEADLINE.set(deadline);
}

unsafe extern "C-unwind" fn cancel() {
    // SAFETY: what `statement_timeout` does, which is allowed in a signal handler.
    unsafe { libc::kill(pg_sys::MyProcPid, libc::SIGINT) };
}
