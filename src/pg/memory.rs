//! Memory contexts and strings that cross into the server.

use std::ffi::{CStr, CString, c_char};

use pgrx::pg_sys;

use super::scope::Scope;

pub(super) const UTF8: i32 = pg_sys::pg_enc::PG_UTF8 as i32;

/// A memory context that is freed when dropped, or else with its transaction.
pub(super) struct Arena {
    context: pg_sys::MemoryContext,
    pub scope: Scope,
    /// Whether a rollback to a savepoint would leave it behind.
    is_top_level: bool,
}

impl Arena {
    pub fn new() -> Self {
        // SAFETY: that context lasts until the current subtransaction is rolled back or the transaction ends.
        unsafe { Self::under(pg_sys::CurTransactionContext, Scope::current()) }
    }

    /// One that survives a rollback to a savepoint, as an open cursor does. It is freed even if an error drops it.
    ///
    /// # Safety
    /// The server's abort doesn't read what is allocated here, as it would the state of a running executor.
    pub unsafe fn top_level() -> Self {
        // SAFETY: that context lasts until the transaction ends.
        let mut arena = unsafe { Self::under(pg_sys::TopTransactionContext, Scope::top_level()) };
        arena.is_top_level = true;
        arena
    }

    /// # Safety
    /// `parent` lasts until `scope` is gone.
    pub unsafe fn under(parent: pg_sys::MemoryContext, scope: Scope) -> Self {
        // SAFETY: the parent is a context, and the name is static.
        let context = unsafe {
            pg_sys::AllocSetContextCreateInternal(
                parent,
                c"pg_weir".as_ptr(),
                pg_sys::ALLOCSET_DEFAULT_MINSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
            )
        };
        Self { context, scope, is_top_level: false }
    }

    #[inline]
    pub fn context(&self) -> pg_sys::MemoryContext {
        self.scope.assert_not_gone();
        self.context
    }

    /// Runs `work` with the server allocating here.
    #[inline]
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context is checked to exist, and `work` can't end a subtransaction that began before it.
        unsafe { in_context(self.context(), work) }
    }

    /// Runs `work`, then frees whatever the server allocated for it.
    #[inline]
    pub fn scratch<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let result = self.run(work);
        // SAFETY: the context lives as long as `self`, and is no longer current.
        unsafe {
            if !(*self.context).isReset {
                pg_sys::MemoryContextReset(self.context);
            }
        }
        result
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        if !self.scope.is_gone() && (self.is_top_level || !std::thread::panicking()) {
            // SAFETY: the context still exists, and only this value refers to it.
            unsafe { pg_sys::MemoryContextDelete(self.context) }
        }
    }
}

/// # Safety
/// `context` outlives the call.
#[inline]
unsafe fn in_context<T>(context: pg_sys::MemoryContext, work: impl FnOnce() -> T) -> T {
    struct Restore(pg_sys::MemoryContext);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the outer context outlives the call.
            unsafe { pg_sys::CurrentMemoryContext = self.0 }
        }
    }
    // SAFETY: the caller's promise.
    let _restore = Restore(unsafe { pg_sys::MemoryContextSwitchTo(context) });
    work()
}

/// Runs `work` with the server allocating memory that lasts until it is freed by hand.
pub(super) fn in_process_memory<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: that context is never reset.
    unsafe { in_context(pg_sys::TopMemoryContext, work) }
}

/// Moves one of the server's structs into the current memory context.
pub(super) fn allocate<T>(value: T) -> *mut T {
    // SAFETY: the allocation has the struct's size, and the server's alignment suits all of its own structs.
    unsafe {
        let copy = pg_sys::palloc(size_of::<T>()).cast::<T>();
        copy.write(value);
        copy
    }
}

/// Whether the database's encoding is UTF-8.
pub fn is_utf8() -> bool {
    // SAFETY: reads the backend's state.
    unsafe { pg_sys::GetDatabaseEncoding() == UTF8 }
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
        let own = CStr::from_ptr(text).to_bytes();
        let utf8 = if own.is_ascii() { text } else { pg_sys::pg_server_to_any(text, own.len() as i32, UTF8) };
        CStr::from_ptr(utf8).to_string_lossy().into_owned()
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
pub struct Scratch(pub(super) Arena);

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

    /// Frees the values that borrowed it.
    pub fn reset(&mut self) {
        self.run(|| ());
    }
}
