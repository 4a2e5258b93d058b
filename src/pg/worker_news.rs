//! Telling the launcher that something has been committed, through counters in shared memory.
//!
//! A commit costs one atomic addition for each topic. It wakes the launcher only if that has asked to be woken,
//! which it does once and not again until it has acted. Topics may share a counter, so news can be false but is
//! never lost.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU32};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Oid};

use super::{out_of_memory, worker};

const COUNTERS_PER_KIND: usize = 16_384;

/// A counter's lowest bit asks for a wake-up, and the others count.
const WAKE: u32 = 1;

#[derive(Clone, Copy)]
pub enum Topic {
    /// The database's schedules, flows or feeds have changed.
    Catalog,
    /// The feed has new changes.
    Feed(i32),
    /// The dataset was redefined, rescheduled or refreshed by hand.
    Dataset(i32),
}

#[repr(C)]
struct Board {
    launcher: AtomicPtr<pg_sys::Latch>,
    any_catalog: AtomicU32,
    counters: [[AtomicU32; COUNTERS_PER_KIND]; 3],
}

thread_local! {
    static BOARD: Cell<Option<&'static Board>> = const { Cell::new(None) };
    static EARLIER_HOOKS: Cell<[pg_sys::shmem_request_hook_type; 2]> = const { Cell::new([None; 2]) };
    static AT_COMMIT: RefCell<Vec<Counter>> = const { RefCell::new(Vec::new()) };
}

/// Whether this server has a launcher, or will have once it is promoted.
pub fn is_preloaded() -> bool {
    BOARD.get().is_some()
}

/// Has this process woken from now on.
pub fn become_listener() {
    // SAFETY: this process's latch lies in shared memory, and setting it after the process has gone is harmless.
    board().launcher.store(unsafe { pg_sys::MyLatch }, SeqCst);
}

impl Topic {
    /// Counts once this transaction has committed or been prepared.
    pub fn announce(self) {
        let Some(board) = BOARD.get() else { return };
        AT_COMMIT.with_borrow_mut(|counters| {
            let also = matches!(self, Self::Catalog).then_some(Counter(&board.any_catalog));
            for counter in [self.counter(worker::current_database())].into_iter().chain(also) {
                if !counters.contains(&counter) {
                    counters.push(counter);
                }
            }
        });
    }

    pub fn counter(self, database: Oid) -> Counter {
        let (kind, id) = match self {
            Self::Catalog => (0, 0),
            Self::Feed(id) => (1, id),
            Self::Dataset(id) => (2, id),
        };
        let place = database.to_u32().wrapping_mul(0x9E37_79B1).wrapping_add(id as u32);
        Counter(&board().counters[kind][place as usize % COUNTERS_PER_KIND])
    }
}

#[derive(Clone, Copy)]
pub struct Counter(&'static AtomicU32);

impl Counter {
    /// Counts [`Topic::Catalog`] for all databases.
    pub fn any_catalog() -> Self {
        Self(&board().any_catalog)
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
            // SAFETY: whoever asked for the wake-up had stored its latch.
            unsafe { pg_sys::SetLatch(board().launcher.load(SeqCst)) }
        }
    }
}

impl PartialEq for Counter {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

fn board() -> &'static Board {
    BOARD.get().expect("pg_weir is preloaded")
}

/// Runs in the postmaster, whose children inherit the board and the callback.
pub fn install() {
    // SAFETY: the three functions are static, and call the hooks that they replace.
    unsafe {
        EARLIER_HOOKS.set([pg_sys::shmem_request_hook, pg_sys::shmem_startup_hook]);
        pg_sys::shmem_request_hook = Some(request_memory);
        pg_sys::shmem_startup_hook = Some(set_up_memory);
        pg_sys::RegisterResourceReleaseCallback(Some(on_release), null_mut());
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
    unsafe { pg_sys::RequestAddinShmemSpace(size_of::<Board>()) }
}

#[pg_guard]
unsafe extern "C-unwind" fn set_up_memory() {
    call_earlier_hook(1);
    // SAFETY: no other process runs yet, and zeroes are an empty board.
    unsafe {
        let board = pg_sys::ShmemInitStruct(c"pg_weir news".as_ptr(), size_of::<Board>(), &mut false);
        board.write_bytes(0, size_of::<Board>());
        BOARD.set(Some(&*board.cast()));
    }
}

/// Later than a commit callback: a worker that is woken now finds the locks released and its caches invalidated.
#[pg_guard]
unsafe extern "C-unwind" fn on_release(
    phase: pg_sys::ResourceReleasePhase::Type,
    is_commit: bool,
    is_top_level: bool,
    _argument: *mut c_void,
) {
    let is_last_phase = phase == pg_sys::ResourceReleasePhase::RESOURCE_RELEASE_AFTER_LOCKS;
    if is_top_level && is_last_phase && !out_of_memory::is_exhausted() {
        // An exiting process aborts its transaction after its thread's variables have gone.
        _ = AT_COMMIT.try_with(|counters| {
            counters.borrow_mut().drain(..).filter(|_| is_commit).for_each(Counter::advance);
        });
    }
}
