//! Helper threads. The server's signal handlers must run on the backend's own thread, so helpers block every signal,
//! and the threads that they start inherit that. They must not call into the server.

use std::mem::MaybeUninit;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use crate::error::{Error, Result, SqlState};

const STACK_SIZE: usize = 8 << 20;
pub const INTERRUPT_CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read. A signal that comes meanwhile is delivered afterwards.
    let spawned = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = Builder::new().name("weir files".into()).stack_size(STACK_SIZE).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        spawned
    };
    spawned.map_err(|error| {
        Error::new(SqlState::ERRCODE_INSUFFICIENT_RESOURCES, format!("could not start a thread: {error}"))
    })
}

/// Waits for a helper that has been told to stop. It raises no error, so a destructor may call it.
pub fn join(helper: JoinHandle<()>) {
    // One that has run out of memory never ends.
    while !helper.is_finished() {
        super::out_of_memory::end_if_exhausted();
        std::thread::sleep(Duration::from_micros(50));
    }
    _ = helper.join();
}

/// Lowers the calling helper's priority, so that where cores are few it doesn't take the backend's.
pub fn lower_priority() {
    // SAFETY: Linux keeps a niceness for each thread, and failing changes nothing.
    unsafe { libc::nice(5) };
}

/// Runs `work` on a helper, and takes interrupts while waiting. After one, the helper is left to end by itself.
pub fn wait_for<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    let helper = spawn(move || _ = sender.send(work())).unwrap_or_else(|error| error.raise());
    receive(&receiver, || helper)
}

/// Takes interrupts while waiting for what a helper is sure to send, unless it panics.
pub fn receive<T>(receiver: &Receiver<T>, helper: impl FnOnce() -> JoinHandle<()>) -> T {
    loop {
        match receiver.recv_timeout(INTERRUPT_CHECK_INTERVAL) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) => super::check_for_interrupts(),
            Err(RecvTimeoutError::Disconnected) => {
                std::panic::resume_unwind(helper().join().expect_err("only a panic sends nothing"))
            }
        }
    }
}

/// Like [`wait_for`], for the end of a transaction, where no error may be raised. It gives up once an interrupt is
/// pending, or after `limit`.
pub fn wait_quietly<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let ((sender, receiver), start) = (mpsc::channel(), Instant::now());
    spawn(move || _ = sender.send(work())).ok()?;
    // SAFETY: reads flags that signal handlers set.
    let is_interrupted = || unsafe {
        let flags = [&raw const pgrx::pg_sys::QueryCancelPending, &raw const pgrx::pg_sys::ProcDiePending];
        flags.into_iter().any(|flag| flag.read_volatile() != 0) || super::out_of_memory::is_exhausted()
    };
    loop {
        match receiver.recv_timeout(INTERRUPT_CHECK_INTERVAL) {
            Err(RecvTimeoutError::Timeout) if start.elapsed() < limit && !is_interrupted() => {}
            received => return received.ok(),
        }
    }
}
