//! Starting a worker, and exchanging messages with it through two queues in shared memory.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, BgwHandleStatus, shm_mq_result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::memory::in_process_memory;
use super::scope::unless_aborting;
use super::worker;

/// A longer message passes in pieces, while its sender waits.
const QUEUE_BYTES: usize = 16 * 1024;

/// The other end has gone.
pub struct Closed;

/// One end. It is used outside transactions, and so lives in the process's own memory.
pub struct Channel {
    segment: *mut pg_sys::dsm_segment,
    outgoing: *mut pg_sys::shm_mq_handle,
    incoming: *mut pg_sys::shm_mq_handle,
}

impl Channel {
    /// The end of a worker that has just started, unless the launcher has gone.
    pub fn to_launcher() -> Option<Self> {
        // SAFETY: the launcher passed the handle of a segment that holds two queues.
        unsafe {
            let segment = pg_sys::dsm_attach(worker::arguments().segment);
            (!segment.is_null()).then(|| {
                let [jobs, replies] = queues(segment);
                Self::attach(segment, replies, jobs)
            })
        }
    }

    /// # Safety
    /// The queues lie in `segment`, and this process is the first to take these ends of them.
    unsafe fn attach(
        segment: *mut pg_sys::dsm_segment,
        outgoing: *mut pg_sys::shm_mq,
        incoming: *mut pg_sys::shm_mq,
    ) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            pg_sys::dsm_pin_mapping(segment);
            pg_sys::shm_mq_set_sender(outgoing, pg_sys::MyProc);
            pg_sys::shm_mq_set_receiver(incoming, pg_sys::MyProc);
            let [outgoing, incoming] = [outgoing, incoming]
                .map(|it| in_process_memory(|| pg_sys::shm_mq_attach(it, segment, null_mut())));
            Self { segment, outgoing, incoming }
        }
    }

    /// Wakes the other end. If that has gone, the next [`Self::receive`] says so.
    pub fn send(&mut self, message: &impl Serialize) {
        let bytes = serde_json::to_vec(message).expect("our structs serialize");
        // SAFETY: the queue is attached, and copies the bytes.
        unsafe { pg_sys::shm_mq_send(self.outgoing, bytes.len(), bytes.as_ptr().cast(), false, true) };
    }

    /// Never waits.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Closed> {
        let (mut length, mut data) = (0, null_mut());
        // SAFETY: the queue is attached, and a message stays valid until the next call.
        unsafe {
            match pg_sys::shm_mq_receive(self.incoming, &mut length, &mut data, true) {
                shm_mq_result::SHM_MQ_SUCCESS => {
                    let bytes = std::slice::from_raw_parts(data.cast(), length);
                    Ok(Some(serde_json::from_slice(bytes).expect("both ends are this library")))
                }
                shm_mq_result::SHM_MQ_WOULD_BLOCK => Ok(None),
                _ => Err(Closed),
            }
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: only this value refers to the three.
        unless_aborting(|| unsafe {
            pg_sys::shm_mq_detach(self.outgoing);
            pg_sys::shm_mq_detach(self.incoming);
            pg_sys::dsm_detach(self.segment);
        });
    }
}

/// # Safety
/// `segment` is attached, and has room for two queues.
unsafe fn queues(segment: *mut pg_sys::dsm_segment) -> [*mut pg_sys::shm_mq; 2] {
    // SAFETY: the caller's promise.
    [0, QUEUE_BYTES].map(|offset| unsafe { pg_sys::dsm_segment_address(segment).byte_add(offset).cast() })
}

/// A worker as the launcher sees it. Its start and its exit wake the launcher.
pub struct Process(*mut pg_sys::BackgroundWorkerHandle);

impl Process {
    /// `None` if the server has no slot left for it.
    pub fn start(database: pg_sys::Oid) -> Option<(Self, Channel)> {
        // SAFETY: the queues are made in a new segment of their size, and the server copies the description.
        unsafe {
            let segment = pg_sys::dsm_create(2 * QUEUE_BYTES, pg_sys::DSM_CREATE_NULL_IF_MAXSEGMENTS as i32);
            if segment.is_null() {
                return None;
            }
            let [jobs, replies] =
                queues(segment).map(|queue| pg_sys::shm_mq_create(queue.cast(), QUEUE_BYTES));
            let channel = Channel::attach(segment, jobs, replies);
            let arguments = worker::Arguments { database, segment: pg_sys::dsm_segment_handle(segment) };
            let mut description = worker::describe_child(c"pg_weir worker", c"weir_worker_main", arguments);
            let mut handle = null_mut();
            in_process_memory(|| pg_sys::RegisterDynamicBackgroundWorker(&mut description, &mut handle))
                .then(|| (Self(handle), channel))
        }
    }

    pub fn has_exited(&self) -> bool {
        // SAFETY: the handle is ours.
        unsafe { pg_sys::GetBackgroundWorkerPid(self.0, &mut 0) == BgwHandleStatus::BGWH_STOPPED }
    }

    pub fn terminate(&self) {
        // SAFETY: the handle is ours.
        unsafe { pg_sys::TerminateBackgroundWorker(self.0) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SAFETY: the server allocated the handle for us.
        unless_aborting(|| unsafe { pg_sys::pfree(self.0.cast()) });
    }
}
