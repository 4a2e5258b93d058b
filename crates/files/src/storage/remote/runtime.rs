//! The thread that drives an object store's requests, and waiting for them so that a cancel is noticed.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use futures_util::future;
use tokio::runtime::{Builder, Handle};
use tokio::task::AbortHandle;

use crate::storage::Cancel;
use crate::{Error, ErrorKind, Result};

const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub struct Runtime {
    handle: Handle,
    stop: future::AbortHandle,
}

impl Runtime {
    pub fn start() -> Result<Self> {
        let failed = |error| Error::new(ErrorKind::Storage, format!("could not start a thread: {error}"));
        let runtime = Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let handle = runtime.handle().clone();
        let (stopped, stop) = future::abortable(future::pending::<()>());
        let drive = move || {
            _ = runtime.block_on(stopped);
            // A name lookup can't be interrupted.
            runtime.shutdown_background();
        };
        std::thread::Builder::new().name("weir storage".into()).spawn(drive).map_err(failed)?;
        Ok(Self { handle, stop })
    }

    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Task<T> {
        let (sender, result) = mpsc::channel();
        let task = self.handle.spawn(async move { _ = sender.send(work.await) });
        Task { result, abort: task.abort_handle() }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.stop.abort();
    }
}

/// Dropping it abandons the work.
pub struct Task<T> {
    result: Receiver<T>,
    abort: AbortHandle,
}

impl<T> Task<T> {
    pub fn wait(self, cancel: &Cancel) -> Result<T> {
        loop {
            cancel.check()?;
            match self.result.recv_timeout(CANCEL_CHECK_INTERVAL) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::new(ErrorKind::Storage, "request to the object store broke off"));
                }
            }
        }
    }

    /// Waits up to a second, even after a cancel. It is for cleaning up.
    pub fn wait_briefly(self) {
        _ = self.result.recv_timeout(Duration::from_secs(1));
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.abort.abort();
    }
}
