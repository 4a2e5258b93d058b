//! `NOTIFY`, put off until the commit so that it doesn't hinder the transaction that sends it.
//!
//! A transaction that has notified can't be prepared, and holds a lock of the whole cluster across its flush. So ours
//! wait until the transaction is known to commit, and a worker's go out in a transaction that has nothing to flush.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use pgrx::pg_sys::{self, ffi::pg_guard_ffi_boundary};

use super::memory::to_server;
use super::transaction_events::{Ending, Event, Listener};
use super::worker;

unsafe extern "C-unwind" {
    fn Async_Notify(channel: *const c_char, payload: *const c_char);
}

#[derive(PartialEq)]
struct Notification {
    /// The id of the transaction or the subtransaction that it belongs to.
    xid: pg_sys::TransactionId,
    channel: CString,
    payload: CString,
}

thread_local!(static WAITING: RefCell<Vec<Notification>> = const { RefCell::new(Vec::new()) });

/// Sends nothing if the transaction or the present savepoint is rolled back, or if the transaction is prepared.
pub fn at_commit(channel: &str, payload: &str) {
    static LISTENER: Listener = Listener::new(on_event);
    LISTENER.listen();
    // SAFETY: a transaction is open.
    let xid = unsafe { pg_sys::GetCurrentTransactionId() };
    let notification = Notification { xid, channel: to_server(channel), payload: to_server(payload) };
    WAITING.with_borrow_mut(|waiting| waiting.push(notification));
}

/// Sends the notifications of a worker's last transaction.
pub fn send_from_worker() {
    let waiting = WAITING.take();
    if !waiting.is_empty() {
        let sent = worker::in_transaction(|| {
            send(&waiting);
            Ok(())
        });
        sent.unwrap_or_else(|error| error.warn());
    }
}

fn send(notifications: &[Notification]) {
    for Notification { channel, payload, .. } in notifications {
        // SAFETY: the server copies both strings.
        unsafe { pg_guard_ffi_boundary(|| Async_Notify(channel.as_ptr(), payload.as_ptr())) }
    }
}

fn on_event(event: Event) {
    match event {
        Event::BeforeCommit => {
            let mut waiting = WAITING.take();
            // SAFETY: reads the transaction's state.
            waiting.retain(|it| unsafe { pg_sys::TransactionIdIsCurrentTransactionId(it.xid) });
            if worker::is_worker() { WAITING.set(waiting) } else { send(&waiting) }
        }
        // An exiting process aborts its transaction after its thread's variables have gone.
        Event::Ended(Ending::RolledBack | Ending::Prepared) => _ = WAITING.try_with(RefCell::take),
        _ => {}
    }
}
