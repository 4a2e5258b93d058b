//! A little shared memory that needs no preloading.
//!
//! The server keeps some spare shared memory for allocations this small. A lock table that overflows can use all of
//! it up, and we then map a file instead. The server never gets spare memory back before a restart, so once one
//! process has had to use the file, all later ones do too.

use std::ffi::{CStr, c_int};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64};

use pgrx::pg_sys::{self, Datum};

use super::report;
use crate::error::{Error, SqlState};

/// The server empties this folder when it starts, and leaves it out of backups.
const TEMPORARY_FOLDER: &str = "base/pgsql_tmp";

/// # Safety
/// The type holds only atomic numbers, so any bytes are a value of it, and other processes may change them.
pub unsafe trait Shareable {}

// SAFETY: each is an atomic number.
unsafe impl Shareable for AtomicI32 {}
unsafe impl Shareable for AtomicU32 {}
unsafe impl Shareable for AtomicI64 {}
unsafe impl Shareable for AtomicU64 {}
// SAFETY: it holds only `T`s.
unsafe impl<T: Shareable, const COUNT: usize> Shareable for [T; COUNT] {}

/// Declares a struct that is [`Shareable`]. It doesn't compile unless all of the fields are.
macro_rules! shareable {
    ($(#[$outer:meta])* struct $name:ident { $($(#[$inner:meta])* $field:ident: $kind:ty,)+ }) => {
        $(#[$outer])* struct $name { $($(#[$inner])* $field: $kind,)+ }
        // SAFETY: the bounds check each field.
        unsafe impl $crate::pg::shared::Shareable for $name where $($kind: $crate::pg::shared::Shareable,)+ {}
    };
}
pub(crate) use shareable;

/// The value that all processes know as `name`. It starts as zeroes.
pub fn attach<T: Shareable>(name: &CStr) -> &'static T {
    const { assert!(align_of::<T>() <= pg_sys::PG_CACHE_LINE_SIZE as usize) };
    let start = in_spare_memory(name, size_of::<T>()).unwrap_or_else(|| {
        in_file(name, size_of::<T>()).unwrap_or_else(|cause| {
            Error::new(SqlState::ERRCODE_OUT_OF_MEMORY, "out of shared memory")
                .detail(format!("pg_weir could not map a file in {TEMPORARY_FOLDER} instead: {cause}."))
                .raise()
        })
    });
    // SAFETY: the memory starts at a cache line and lasts as long as the process. `T` holds only atomic numbers.
    unsafe { &*start.cast() }
}

fn in_spare_memory(name: &CStr, size: usize) -> Option<*mut u8> {
    /// `AddinShmemInitLock`, whose number is the same in every supported version.
    const ADDIN_LOCK: usize = 21;
    // SAFETY: the lock makes one process zero the memory. A failed allocation holds nothing when it raises its error,
    // so there is nothing to abort, but the error does reset the count of holds on interrupts.
    unsafe {
        let lock = &raw mut (*pg_sys::MainLWLockArray.add(ADDIN_LOCK)).lock;
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
        let (holds, memory, mut found) = (pg_sys::InterruptHoldoffCount, pg_sys::CurrentMemoryContext, false);
        let start =
            report::catch(|| Ok(pg_sys::ShmemInitStruct(name.as_ptr(), size, &mut found).cast::<u8>()));
        (pg_sys::InterruptHoldoffCount, pg_sys::CurrentMemoryContext) = (holds, memory);
        let start = start.ok().inspect(|start| start.write_bytes(0, if found { 0 } else { size }));
        pg_sys::LWLockRelease(lock);
        start
    }
}

fn in_file(name: &CStr, size: usize) -> io::Result<*mut u8> {
    fs::create_dir_all(TEMPORARY_FOLDER)?;
    let path = format!("{TEMPORARY_FOLDER}/pgsql_tmp.{}", name.to_string_lossy().replace(' ', "_"));
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    // SAFETY: the file is open. Its blocks are allocated first, as a full disk would be a signal once it is mapped.
    unsafe {
        let failure = libc::posix_fallocate(file.as_raw_fd(), 0, size as libc::off_t);
        if failure != 0 {
            return Err(io::Error::from_raw_os_error(failure));
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        match libc::mmap(std::ptr::null_mut(), size, access, libc::MAP_SHARED, file.as_raw_fd(), 0) {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(start.cast()),
        }
    }
}

/// Runs `release` when this process ends, as no destructor does when it is terminated.
pub fn at_exit(release: fn()) {
    unsafe extern "C-unwind" fn call(_status: c_int, release: Datum) {
        // SAFETY: the datum is the function that `at_exit` was given.
        unsafe { std::mem::transmute::<usize, fn()>(release.value())() }
    }
    // SAFETY: the callback is static.
    unsafe { pg_sys::before_shmem_exit(Some(call), Datum::from(release as usize)) }
}
