//! How far each running flow has got, for `weir.progress` and for the notices of a long refresh.
//!
//! A flow's process counts in a slot of shared memory that only it writes, so a row costs a load and a store.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64};

use weir_core::report::figures;

use crate::error::remark;
use crate::pg::{Oid, Role, Setting, Table, Timestamp, shared, worker};

/// If more flows than this run at once in the cluster, the others aren't shown.
const SLOTS: usize = 128;

const ROWS_PER_CLOCK_CHECK: u64 = 1024;

const FREE: i32 = 0;
const BEING_FILLED: i32 = -1;

pub static NOTICE_INTERVAL: Setting = Setting::new(5000);

shared::shareable! {
    #[repr(align(64))]
    struct Slot {
        pid: AtomicI32,
        database: AtomicU32,
        /// The table and its owner are kept here, because other sessions can't see a dataset's catalog rows during
        /// its first load.
        table: AtomicU32,
        owner: AtomicU32,
        flow: AtomicI32,
        files_done: AtomicU32,
        files_total: AtomicU32,
        started_at: AtomicI64,
        changes: AtomicU64,
        rows_read: AtomicU64,
        rows_written: AtomicU64,
    }
}

thread_local! {
    static CURRENT: Cell<Option<&'static Slot>> = const { Cell::new(None) };
    static LAST_NOTICE: Cell<Timestamp> = const { Cell::new(Timestamp(0)) };
}

/// Counts rows that the running flow has read.
#[inline]
pub fn read(rows: u64) {
    CURRENT.get().inspect(|slot| slot.add(&slot.rows_read, rows));
}

/// Counts rows that the running flow has written.
#[inline]
pub fn wrote(rows: u64) {
    CURRENT.get().inspect(|slot| slot.add(&slot.rows_written, rows));
}

/// Records how many of its files the running flow has finished.
pub fn files(done: usize, total: usize) {
    if let Some(slot) = CURRENT.get() {
        slot.files_total.store(total as u32, Relaxed);
        slot.files_done.store(done as u32, Relaxed);
        slot.notify_if_due();
    }
}

/// Shows a flow as running until dropped.
#[must_use]
pub struct Tracker {
    outer: Option<&'static Slot>,
}

impl Tracker {
    /// `changes` is how many the flow has yet to read.
    pub fn begin(table: Table, flow: i32, changes: u64) -> Self {
        let (owner, now) = (table.owner(), Timestamp::now());
        let claim = |slot: &&Slot| slot.pid.compare_exchange(FREE, BEING_FILLED, Acquire, Relaxed).is_ok();
        let slot = slots().iter().find(claim);
        if let Some(slot) = slot {
            slot.database.store(worker::current_database().to_u32(), Relaxed);
            slot.table.store(table.0.to_u32(), Relaxed);
            slot.owner.store(owner.oid().to_u32(), Relaxed);
            slot.flow.store(flow, Relaxed);
            slot.started_at.store(now.0, Relaxed);
            slot.changes.store(changes, Relaxed);
            [&slot.files_done, &slot.files_total].iter().for_each(|it| it.store(0, Relaxed));
            [&slot.rows_read, &slot.rows_written].iter().for_each(|it| it.store(0, Relaxed));
            slot.pid.store(own_pid(), Release);
        }
        LAST_NOTICE.set(now);
        Self { outer: CURRENT.replace(slot) }
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        CURRENT.replace(self.outer).inspect(|slot| slot.pid.store(FREE, Release));
    }
}

/// A running flow at one moment.
pub struct Progress {
    pub pid: i32,
    pub table: Table,
    pub flow: i32,
    pub started_at: Timestamp,
    pub changes: u64,
    pub rows_read: u64,
    pub rows_written: u64,
    /// The number of files that are done, and the total.
    pub files: Option<(u32, u32)>,
}

/// The running flows of this database whose datasets the current role owns.
pub fn running() -> Vec<Progress> {
    let read = |slot: &Slot| {
        let progress = slot.read();
        let owner = Role::with_oid(Oid::from(slot.owner.load(Relaxed)));
        let is_visible = progress.pid > 0
            && slot.database.load(Relaxed) == worker::current_database().to_u32()
            && Role::current().has_privileges_of(owner);
        // The slot may have gone to another flow while it was read.
        let is_same = slot.pid.load(Acquire) > 0 && slot.started_at.load(Relaxed) == progress.started_at.0;
        (is_visible && is_same).then_some(progress)
    };
    slots().iter().filter_map(read).collect()
}

impl Slot {
    #[inline]
    fn add(&self, counter: &AtomicU64, rows: u64) {
        let before = counter.load(Relaxed);
        counter.store(before + rows, Relaxed);
        if before % ROWS_PER_CLOCK_CHECK + rows >= ROWS_PER_CLOCK_CHECK {
            self.notify_if_due();
        }
    }

    #[cold]
    fn notify_if_due(&self) {
        let (now, interval) = (Timestamp::now(), i64::from(NOTICE_INTERVAL.get()) * 1000);
        if interval == 0 || now.0 - LAST_NOTICE.get().0 < interval || worker::is_worker() {
            return;
        }
        LAST_NOTICE.set(now);
        let progress = self.read();
        let files = progress.files.map(|(done, total)| format!("{done} of {total} files, "));
        remark(format!(
            "refreshing {}: {}{} rows read and {} written in {}",
            progress.table,
            files.unwrap_or_default(),
            figures::count(progress.rows_read),
            figures::count(progress.rows_written),
            figures::duration((now.0 - progress.started_at.0) as f64 / 1e6),
        ))
        .notice();
    }

    fn read(&self) -> Progress {
        let (done, total) = (self.files_done.load(Relaxed), self.files_total.load(Relaxed));
        Progress {
            pid: self.pid.load(Acquire),
            started_at: Timestamp(self.started_at.load(Relaxed)),
            table: Table(Oid::from(self.table.load(Relaxed))),
            flow: self.flow.load(Relaxed),
            changes: self.changes.load(Relaxed),
            rows_read: self.rows_read.load(Relaxed),
            rows_written: self.rows_written.load(Relaxed),
            files: (total > 0).then_some((done, total)),
        }
    }
}

fn own_pid() -> i32 {
    std::process::id() as i32
}

fn slots() -> &'static [Slot; SLOTS] {
    thread_local!(static SHARED: &'static [Slot; SLOTS] = {
        let slots = shared::attach(c"pg_weir progress");
        shared::at_exit(free_own_slots);
        slots
    });
    SHARED.with(|shared| *shared)
}

fn free_own_slots() {
    let pid = own_pid();
    slots().iter().for_each(|slot| _ = slot.pid.compare_exchange(pid, FREE, Release, Relaxed));
}
