//! Running out of memory without taking the cluster down.
//!
//! When an allocation fails, Rust aborts the process, and the postmaster answers that by restarting every session.
//! An allocator may not unwind instead. So ours ends only this connection, with the usual rollback.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use pgrx::pg_sys;

use crate::error::{Error, SqlState};

static IS_EXHAUSTED: AtomicBool = AtomicBool::new(false);

thread_local!(static IS_FAILURE_HANDLED: Cell<bool> = const { Cell::new(false) });

/// Makes room in a vector that holds users' values. A failure is an ordinary error, which the connection survives.
#[inline]
pub fn reserve<T>(vector: &mut Vec<T>, additional: usize) {
    if vector.capacity() - vector.len() >= additional {
        return;
    }
    IS_FAILURE_HANDLED.set(true);
    let reserved = vector.try_reserve(additional).or_else(|_| vector.try_reserve_exact(additional));
    IS_FAILURE_HANDLED.set(false);
    if reserved.is_err() {
        Error::new(SqlState::ERRCODE_OUT_OF_MEMORY, "out of memory")
            .detail(format!("pg_weir failed on a request of {} bytes.", additional * size_of::<T>()))
            .raise();
    }
}

/// Whether the connection is ending for lack of memory. The code that asked for it never resumes, and may have left
/// anything borrowed, so the callbacks that the rollback calls must do nothing.
pub(super) fn is_exhausted() -> bool {
    IS_EXHAUSTED.load(Ordering::Relaxed)
}

/// For the backend's thread while it waits for helpers, as one of them may have stopped for good.
pub(super) fn end_if_exhausted() {
    if is_exhausted() {
        end_connection();
    }
}

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: each call is the system allocator's, under the caller's promises, and none unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        checked(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        checked(unsafe { System.realloc(start, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        unsafe { System.dealloc(start, layout) }
    }
}

#[inline]
fn checked(allocation: *mut u8) -> *mut u8 {
    if allocation.is_null() && !IS_FAILURE_HANDLED.get() {
        give_up();
    }
    allocation
}

#[cold]
fn give_up() -> ! {
    IS_EXHAUSTED.store(true, Ordering::Relaxed);
    // SAFETY: each only asks the kernel for a number. glibc has had `gettid` only since 2.30.
    if unsafe { libc::syscall(libc::SYS_gettid) == libc::c_long::from(libc::getpid()) } {
        end_connection();
    }
    loop {
        // SAFETY: it only waits. A helper must not call the server, so it leaves the rest to the backend's thread.
        unsafe { libc::pause() };
    }
}

#[cold]
fn end_connection() -> ! {
    unsafe extern "C-unwind" {
        /// Unlike pgrx's declaration, it allocates nothing.
        fn ThrowErrorData(data: *mut pg_sys::ErrorData);
    }
    let mut data = pg_sys::ErrorData {
        elevel: pg_sys::FATAL as i32,
        sqlerrcode: SqlState::ERRCODE_OUT_OF_MEMORY as i32,
        message: c"out of memory".as_ptr().cast_mut(),
        detail: c"pg_weir could not allocate memory, and has to end this connection.".as_ptr().cast_mut(),
        hint: c"Connect again. Lower work_mem, or give the server more memory.".as_ptr().cast_mut(),
        ..Default::default()
    };
    // SAFETY: the server only reads the texts, and exits without unwinding. Our context callbacks would allocate.
    unsafe {
        pg_sys::error_context_stack = std::ptr::null_mut();
        ThrowErrorData(&mut data);
    }
    unreachable!("a fatal error doesn't return")
}
