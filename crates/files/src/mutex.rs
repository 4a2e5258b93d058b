//! Locks that survive a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A decoder's panic fails only its file, so it must not make a lock useless.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
