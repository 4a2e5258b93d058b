//! Memory contexts and strings that cross into the server.

use std::ffi::{CStr, CString, c_char};

use pgrx::pg_sys;

pub(super) const UTF8: i32 = pg_sys::pg_enc::PG_UTF8 as i32;

/// A memory context that is freed when dropped, or else with its transaction.
pub(super) struct Arena(pg_sys::MemoryContext);

impl Arena {
    pub fn new() -> Self {
        // SAFETY: there is a current transaction.
        Self::under(unsafe { pg_sys::CurTransactionContext })
    }

    /// One that survives the rollback of a savepoint, as an open cursor does.
    pub fn lasting() -> Self {
        // SAFETY: there is a current transaction.
        Self::under(unsafe { pg_sys::TopTransactionContext })
    }

    pub fn under(parent: pg_sys::MemoryContext) -> Self {
        // SAFETY: the parent is a context, and the name is static.
        Self(unsafe {
            pg_sys::AllocSetContextCreateInternal(
                parent,
                c"pg_weir".as_ptr(),
                pg_sys::ALLOCSET_DEFAULT_MINSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
            )
        })
    }

    pub fn context(&self) -> pg_sys::MemoryContext {
        self.0
    }

    /// Runs `work` with the server allocating here.
    #[inline]
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(pg_sys::MemoryContext);
        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: the outer context outlives the call.
                unsafe { pg_sys::CurrentMemoryContext = self.0 }
            }
        }
        // SAFETY: the context lives as long as `self`.
        let _restore = Restore(unsafe { pg_sys::MemoryContextSwitchTo(self.0) });
        work()
    }

    /// Runs `work`, then frees whatever the server allocated for it.
    #[inline]
    pub fn scratch<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let result = self.run(work);
        // SAFETY: the context lives as long as `self`, and is no longer current.
        unsafe {
            if !(*self.0).isReset {
                pg_sys::MemoryContextReset(self.0);
            }
        }
        result
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: only this value refers to the context.
        unless_aborting(|| unsafe { pg_sys::MemoryContextDelete(self.0) });
    }
}

/// Runs a destructor's calls to the server, unless an error is on its way to do the same.
pub(super) fn unless_aborting(release: impl FnOnce()) {
    if !std::thread::panicking() {
        release();
    }
}

/// `text` in the database's encoding.
pub(super) fn to_server(text: &str) -> CString {
    let utf8 = CString::new(text).expect("the server's text has no NUL");
    if text.is_ascii() {
        return utf8;
    }
    // SAFETY: the result is NUL-terminated, and is copied before the input goes.
    unsafe { CStr::from_ptr(pg_sys::pg_any_to_server(utf8.as_ptr(), text.len() as i32, UTF8)).into() }
}

/// # Safety
/// `text` is a NUL-terminated string in the database's encoding.
pub(super) unsafe fn from_server(text: *const c_char) -> String {
    // SAFETY: the caller's promise; the conversion returns its input or another such string.
    unsafe {
        let length = CStr::from_ptr(text).count_bytes() as i32;
        CStr::from_ptr(pg_sys::pg_server_to_any(text, length, UTF8)).to_string_lossy().into_owned()
    }
}

/// # Safety
/// `text` is null, or as for [`from_server`].
pub(super) unsafe fn optional_from_server(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { from_server(text) })
}

/// Runs `work`, then frees whatever the server allocated for it. For the body of a long loop.
pub fn with_scratch_memory<T>(work: impl FnOnce() -> T) -> T {
    // The server keeps freed contexts for reuse, so this costs no allocation.
    Arena::new().run(work)
}

/// Like [`with_scratch_memory`], for a loop whose body is too short to make a context each time.
pub struct Scratch(Arena);

impl Default for Scratch {
    fn default() -> Self {
        Self(Arena::new())
    }
}

impl Scratch {
    #[inline]
    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.0.scratch(work)
    }
}
