//! Counters in shared memory that tell one listening process, such as a launcher, that something has been committed.
//!
//! A commit costs one atomic addition for each counter. It wakes the listener only if that has asked to be woken,
//! which it does once and not again until it has acted.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};

use pgrx::{pg_guard, pg_sys};

use super::transaction_events::{Event, Listener};

/// A counter's lowest bit asks for a wake-up, and the other bits count.
const WAKE: u32 = 1;

#[repr(C)]
struct SharedState {
    listener: AtomicPtr<pg_sys::Latch>,
    counters: [AtomicU32; Counter::COUNT],
}

thread_local! {
    static SHARED: Cell<Option<&'static SharedState>> = const { Cell::new(None) };
    static EARLIER_HOOKS: Cell<[pg_sys::shmem_request_hook_type; 2]> = const { Cell::new([None; 2]) };
    static AT_COMMIT: RefCell<Vec<Counter>> = const { RefCell::new(Vec::new()) };
}

/// Whether the library is in `shared_preload_libraries`. Otherwise there are no counters.
pub fn is_preloaded() -> bool {
    SHARED.get().is_some()
}

/// Makes this process the one that counters wake.
pub fn become_listener() {
    // SAFETY: this process's latch lies in shared memory, and setting it after the process has gone is harmless.
    shared().listener.store(unsafe { pg_sys::MyLatch }, SeqCst);
}

#[derive(Clone, Copy)]
pub struct Counter(&'static AtomicU32);

impl Counter {
    pub const COUNT: usize = 3 * 16_384 + 1;

    /// The library must be preloaded.
    pub fn at(index: usize) -> Self {
        Self(&shared().counters[index])
    }

    /// Advances it once this transaction has committed or been prepared.
    pub fn advance_at_commit(self) {
        static LISTENER: Listener = Listener::new(on_event);
        LISTENER.listen();
        AT_COMMIT.with_borrow_mut(|counters| {
            if !counters.contains(&self) {
                counters.push(self);
            }
        });
    }

    pub fn read(self) -> u32 {
        self.0.load(SeqCst) >> 1
    }

    /// Reads it, and has the listener woken when it next moves.
    pub fn watch(self) -> u32 {
        let value = self.0.load(SeqCst);
        (if value & WAKE == 0 { self.0.fetch_or(WAKE, SeqCst) } else { value }) >> 1
    }

    fn advance(self) {
        if self.0.fetch_add(2, SeqCst) & WAKE != 0 {
            self.0.fetch_and(!WAKE, SeqCst);
            let latch = NonNull::new(shared().listener.load(SeqCst));
            // SAFETY: a listener's latch lies in shared memory.
            latch.inspect(|latch| unsafe { pg_sys::SetLatch(latch.as_ptr()) });
        }
    }
}

impl PartialEq for Counter {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

fn shared() -> &'static SharedState {
    SHARED.get().expect("pg_weir is preloaded")
}

/// Runs in the postmaster, whose children inherit the address of the counters.
pub fn install() {
    // SAFETY: the functions are static, and call the hooks that they replace.
    unsafe {
        EARLIER_HOOKS.set([pg_sys::shmem_request_hook, pg_sys::shmem_startup_hook]);
        pg_sys::shmem_request_hook = Some(request_memory);
        pg_sys::shmem_startup_hook = Some(set_up_memory);
    }
}

fn call_earlier_hook(index: usize) {
    if let Some(hook) = EARLIER_HOOKS.get()[index] {
        // SAFETY: called at the point that it was installed for.
        unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| hook()) }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn request_memory() {
    call_earlier_hook(0);
    // SAFETY: this is the hook for it.
    unsafe { pg_sys::RequestAddinShmemSpace(size_of::<SharedState>()) }
}

#[pg_guard]
unsafe extern "C-unwind" fn set_up_memory() {
    call_earlier_hook(1);
    // SAFETY: no other process runs yet, and zeroes are a valid start.
    unsafe {
        let shared = pg_sys::ShmemInitStruct(c"pg_weir news".as_ptr(), size_of::<SharedState>(), &mut false);
        shared.write_bytes(0, size_of::<SharedState>());
        SHARED.set(Some(&*shared.cast()));
    }
}

/// It waits for the locks to go, so that a worker that is woken can take them and finds its caches invalidated.
fn on_event(event: Event) {
    if let Event::LocksReleased { is_rollback } = event {
        // An exiting process aborts its transaction after its thread's variables have gone.
        _ = AT_COMMIT.try_with(|counters| {
            counters.borrow_mut().drain(..).filter(|_| !is_rollback).for_each(Counter::advance);
        });
    }
}
