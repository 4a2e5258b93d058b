//! The extension's one set of transaction callbacks, which passes their events on to any [`Listener`].

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, ResourceReleasePhase, SubXactEvent, XactEvent};

use super::out_of_memory;

/// Only while it handles one of the `Before` events may a listener raise an error or touch the database.
#[derive(Clone, Copy)]
pub enum Event {
    BeforeCommitOrPrepare,
    /// Follows `BeforeCommitOrPrepare`.
    BeforeCommit,
    /// Follows `BeforeCommitOrPrepare`.
    BeforePrepare,
    Ended(Ending),
    /// Follows `Ended`, once other backends can take the locks and have been told of catalog changes. It may repeat.
    LocksReleased {
        is_rollback: bool,
    },
    SavepointBegun,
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

/// 1 outside any savepoint.
#[inline]
pub fn nesting_level() -> i32 {
    // SAFETY: reads the transaction's state.
    unsafe { pg_sys::GetCurrentTransactionNestLevel() }
}

type Handler = fn(Event);

const MAX_LISTENERS: usize = 8;

// An array has no destructor, so it is still there when an exiting process aborts its transaction.
thread_local!(static HANDLERS: Cell<[Option<Handler>; MAX_LISTENERS]> = const { Cell::new([None; MAX_LISTENERS]) });

/// A function that wants transaction events. It must not depend on its order among the other listeners.
pub struct Listener {
    handler: Handler,
    is_listening: AtomicBool,
}

impl Listener {
    pub const fn new(handler: Handler) -> Self {
        Self { handler, is_listening: AtomicBool::new(false) }
    }

    /// Gives it this backend's events from now on. Calling it again does nothing.
    #[inline]
    pub fn listen(&'static self) {
        if !self.is_listening.load(Ordering::Relaxed) {
            add(self.handler);
            self.is_listening.store(true, Ordering::Relaxed);
        }
    }
}

#[cold]
fn add(handler: Handler) {
    let mut handlers = HANDLERS.get();
    if handlers[0].is_none() {
        // SAFETY: the callbacks are static.
        unsafe {
            pg_sys::RegisterXactCallback(Some(on_transaction), null_mut());
            pg_sys::RegisterSubXactCallback(Some(on_subtransaction), null_mut());
            pg_sys::RegisterResourceReleaseCallback(Some(on_release), null_mut());
        }
    }
    *handlers.iter_mut().find(|it| it.is_none()).expect("MAX_LISTENERS is high enough") = Some(handler);
    HANDLERS.set(handlers);
}

fn tell(event: Event) {
    if !out_of_memory::is_exhausted() {
        HANDLERS.get().into_iter().map_while(|it| it).for_each(|handle| handle(event));
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_transaction(event: XactEvent::Type, _argument: *mut c_void) {
    match event {
        XactEvent::XACT_EVENT_PRE_COMMIT => {
            tell(Event::BeforeCommitOrPrepare);
            tell(Event::BeforeCommit);
        }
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
        SubXactEvent::SUBXACT_EVENT_START_SUB => tell(Event::SavepointBegun),
        SubXactEvent::SUBXACT_EVENT_PRE_COMMIT_SUB => tell(Event::BeforeSavepointRelease),
        SubXactEvent::SUBXACT_EVENT_COMMIT_SUB => tell(Event::SavepointReleased { level: nesting_level() }),
        SubXactEvent::SUBXACT_EVENT_ABORT_SUB => tell(Event::SavepointRolledBack { level: nesting_level() }),
        _ => {}
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_release(
    phase: ResourceReleasePhase::Type,
    is_commit: bool,
    is_top_level: bool,
    _argument: *mut c_void,
) {
    if is_top_level && phase == ResourceReleasePhase::RESOURCE_RELEASE_AFTER_LOCKS {
        tell(Event::LocksReleased { is_rollback: !is_commit });
    }
}
