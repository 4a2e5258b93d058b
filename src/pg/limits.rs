//! The checks and limits that long-running code must observe.

use super::out_of_memory;

/// Lets a cancel or a shutdown through.
#[inline]
pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
    out_of_memory::end_if_exhausted();
}

/// How many bytes one hash table may hold before it must spill.
pub fn hash_memory_limit() -> usize {
    // SAFETY: reads two settings.
    unsafe { pgrx::pg_sys::get_hash_memory_limit() }
}

/// Raises an error if recursion has used up the stack.
pub fn check_stack_depth() {
    // SAFETY: only compares two addresses.
    unsafe { pgrx::pg_sys::check_stack_depth() }
}
