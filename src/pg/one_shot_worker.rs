//! Handing a message to a background worker that starts for it alone. The worker has its own transaction, so a
//! rollback here doesn't undo its work. The library need not be preloaded.

use std::ptr::null_mut;
use std::time::Duration;

use pgrx::pg_sys::{self, BgwHandleStatus};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::worker::{self, Arguments, current_database, wait};

/// Other such workers and parallel queries soon give their slots back.
const WAIT_FOR_SLOT: Duration = Duration::from_secs(1);

/// The worker might wait for one of our locks while we wait for it, and the server can't detect that deadlock.
const WAIT_FOR_EXIT: Duration = Duration::from_secs(30);

/// Starts the process for this database, and waits for its end. False if the server has no slot for it.
pub fn send(message: &impl Serialize) -> bool {
    let bytes = serde_json::to_vec(message).expect("our structs serialize");
    // SAFETY: the segment has room for the length and the bytes. After an error, the abort frees it.
    unsafe {
        let segment = pg_sys::dsm_create(size_of::<usize>() + bytes.len(), 0);
        let length = pg_sys::dsm_segment_address(segment).cast::<usize>();
        length.write(bytes.len());
        length.add(1).cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());

        let arguments =
            Arguments { database: current_database(), segment: pg_sys::dsm_segment_handle(segment) };
        let mut process = worker::describe_child(c"pg_weir recorder", c"weir_recorder_main", arguments);
        let mut handle = null_mut();
        let has_started =
            wait(WAIT_FOR_SLOT, || pg_sys::RegisterDynamicBackgroundWorker(&mut process, &mut handle));
        if has_started {
            wait(WAIT_FOR_EXIT, || {
                pg_sys::GetBackgroundWorkerPid(handle, &mut 0) == BgwHandleStatus::BGWH_STOPPED
            });
        }
        pg_sys::dsm_detach(segment);
        has_started
    }
}

/// The message that this process was started with, unless its sender has stopped waiting.
pub fn receive<T: DeserializeOwned>() -> Option<T> {
    // SAFETY: the sender filled the segment before it started this process.
    unsafe {
        let segment = pg_sys::dsm_attach(worker::arguments().segment);
        (!segment.is_null()).then(|| {
            let length = pg_sys::dsm_segment_address(segment).cast::<usize>();
            let message = serde_json::from_slice(std::slice::from_raw_parts(length.add(1).cast(), *length));
            pg_sys::dsm_detach(segment);
            message.expect("both ends are this library")
        })
    }
}
