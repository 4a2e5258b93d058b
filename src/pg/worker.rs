//! Life inside a background process: registering, connecting, sleeping and running transactions.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use pgrx::pg_sys::{self, GucAction, GucContext, Oid};

use super::memory::to_server;
use super::report::{self, Caught};
pub use super::session::current_database;
use super::{Role, Snapshot, check_for_interrupts, lock, session};
use crate::error::Result;

/// Exports the library's `_PG_init`, and the functions that the postmaster starts our processes in.
#[macro_export]
macro_rules! export_entry_points {
    (init: $init:path, launcher: $launcher:path, worker: $worker:path, recorder: $recorder:path $(,)?) => {
        #[pgrx::pg_guard]
        extern "C-unwind" fn _PG_init() {
            $init();
        }

        $crate::export_entry_points!(weir_launcher_main = $launcher);
        $crate::export_entry_points!(weir_worker_main = $worker);
        $crate::export_entry_points!(weir_recorder_main = $recorder);
    };
    ($symbol:ident = $function:path) => {
        #[unsafe(no_mangle)]
        #[pgrx::pg_guard]
        extern "C-unwind" fn $symbol(_argument: pgrx::pg_sys::Datum) {
            $function();
        }
    };
}

/// Whether the postmaster is loading us for `shared_preload_libraries`, and not for `pg_upgrade`.
pub fn is_being_preloaded() -> bool {
    // SAFETY: reads two flags.
    unsafe { pg_sys::process_shared_preload_libraries_in_progress && !pg_sys::IsBinaryUpgrade }
}

/// A process that starts only once recovery is over, so a standby has none until it is promoted.
fn describe(name: &CStr, function: &CStr) -> pg_sys::BackgroundWorker {
    let fill = |field: &mut [c_char], text: &CStr| {
        field.iter_mut().zip(text.to_bytes()).for_each(|(slot, &byte)| *slot = byte as c_char);
    };
    let mut process = pg_sys::BackgroundWorker {
        bgw_flags: (pg_sys::BGWORKER_SHMEM_ACCESS | pg_sys::BGWORKER_BACKEND_DATABASE_CONNECTION) as c_int,
        bgw_start_time: pg_sys::BgWorkerStartTime::BgWorkerStart_RecoveryFinished,
        bgw_restart_time: pg_sys::BGW_NEVER_RESTART,
        ..Default::default()
    };
    fill(&mut process.bgw_name, name);
    fill(&mut process.bgw_type, name);
    fill(&mut process.bgw_library_name, c"pg_weir");
    fill(&mut process.bgw_function_name, function);
    process
}

pub fn register_launcher() {
    let mut launcher = describe(c"pg_weir launcher", c"weir_launcher_main");
    launcher.bgw_restart_time = 1;
    // SAFETY: the postmaster copies the description.
    unsafe { pg_sys::RegisterBackgroundWorker(&mut launcher) }
}

thread_local!(static IS_WORKER: Cell<bool> = const { Cell::new(false) });

/// Whether this process is one of ours, and not a user's connection.
pub fn is_worker() -> bool {
    IS_WORKER.get()
}

/// Whether this process applies a subscription's changes.
pub fn is_subscriber() -> bool {
    unsafe extern "C-unwind" {
        fn IsLogicalWorker() -> bool;
    }
    // SAFETY: reads a variable.
    unsafe { IsLogicalWorker() }
}

/// Ends another background process, and waits a while for that. It may have left already.
pub fn end(pid: i32) {
    // SAFETY: the first only searches the list of processes, and the signal goes to one that is on it.
    unsafe {
        let has_left = || pg_sys::BackendPidGetProc(pid).is_null();
        if !has_left() && libc::kill(pid, libc::SIGTERM) == 0 {
            wait(Duration::from_secs(5), has_left);
        }
    }
}

/// Connects to the shared catalogs alone.
pub fn connect_as_launcher() {
    connect(Oid::INVALID);
}

/// Connects, as a superuser, to the database that it was started for.
pub fn connect_as_worker() {
    IS_WORKER.set(true);
    connect(arguments().database);
    // Gives `log_in_as` a value to go back to.
    let as_ourselves = || {
        override_setting("role", "none");
        override_setting("session_authorization", &Role::current().name());
        Ok(())
    };
    in_transaction(as_ourselves).unwrap_or_else(|error| error.raise());
}

fn connect(database: Oid) {
    // SAFETY: a background worker's first steps, with the server's own signal handlers.
    unsafe {
        #[cfg(not(feature = "pg18"))]
        use pg_sys::pqsignal;
        #[cfg(feature = "pg18")]
        use pg_sys::pqsignal_be as pqsignal;
        pqsignal(libc::SIGHUP, Some(handlers::SignalHandlerForConfigReload));
        pqsignal(libc::SIGTERM, Some(handlers::die));
        pg_sys::BackgroundWorkerUnblockSignals();
        pg_sys::BackgroundWorkerInitializeConnectionByOid(database, Oid::INVALID, 0);
    }
    override_setting("default_transaction_isolation", "read committed");
    override_setting("default_transaction_read_only", "off");
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    override_setting("transaction_timeout", "0");
}

/// pgrx's wrappers must not run inside a signal handler.
mod handlers {
    unsafe extern "C-unwind" {
        pub fn die(signal: std::ffi::c_int);
        pub fn SignalHandlerForConfigReload(signal: std::ffi::c_int);
    }
}

/// Sets it for this process, whatever the database or a reload says.
pub fn override_setting(name: &str, value: &str) {
    session::set_option(name, value, GucContext::PGC_SUSET, GucAction::GUC_ACTION_SET);
}

/// Makes `role` the session's user up to and including the commit, and lets it cancel this process.
pub fn log_in_as(role: Role) {
    let name = role.name();
    session::set_option("session_authorization", &name, GucContext::PGC_SUSET, GucAction::GUC_ACTION_LOCAL);
    // SAFETY: a process may write its own entry, and others read the field without a lock.
    unsafe { (*pg_sys::MyProc).roleId = role.oid() }
}

/// Runs `work` in a transaction. Any error, the server's or the commit's too, aborts it and is returned.
pub fn in_transaction<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    transact(work).map_err(|caught| match caught {
        Caught::Ours(error) => error,
        Caught::Server(report) => transact(|| Ok(report.decoded())).unwrap_or_else(|_| report.in_ascii()),
    })
}

fn transact<T>(work: impl FnOnce() -> Result<T>) -> Result<T, Caught> {
    // SAFETY: no transaction is open before or after, and the abort frees what an error leaves behind.
    unsafe {
        assert!(!pg_sys::IsTransactionOrTransactionBlock(), "a transaction is open already");
        let role = (*pg_sys::MyProc).roleId;
        // A pending cancel was meant for an earlier transaction, and must not end this one.
        (&raw mut pg_sys::QueryCancelPending).write_volatile(0);
        let result = report::catch(|| {
            pg_sys::SetCurrentStatementStartTimestamp();
            pg_sys::StartTransactionCommand();
            let snapshot = Snapshot::fresh();
            let result = work();
            drop(snapshot);
            result.inspect(|_| pg_sys::CommitTransactionCommand())
        });
        if result.is_err() {
            pg_sys::AbortOutOfAnyTransaction();
        }
        (*pg_sys::MyProc).roleId = role;
        pg_sys::CurrentMemoryContext = pg_sys::TopMemoryContext;
        result
    }
}

/// Sleeps until something wakes this process or the time is up, then serves any interrupt or reload.
pub fn sleep(at_most: Duration) {
    wait_for_latch(at_most);
    serve_interrupts();
}

fn wait_for_latch(at_most: Duration) {
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    let milliseconds = at_most.as_micros().div_ceil(1000) as _;
    // SAFETY: the latch is this process's own.
    unsafe {
        pg_sys::WaitLatch(pg_sys::MyLatch, events as c_int, milliseconds, pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
}

/// Says whether the condition came true in time.
pub(super) fn wait(at_most: Duration, mut condition: impl FnMut() -> bool) -> bool {
    const POLL_INTERVAL: Duration = Duration::from_millis(10);
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > at_most {
            return false;
        }
        wait_for_latch(POLL_INTERVAL);
        check_for_interrupts();
    }
    true
}

/// Serves a shutdown, a barrier, a reload or a backlog of invalidations.
pub fn serve_interrupts() {
    // SAFETY: called outside any transaction.
    unsafe {
        // There is nothing to cancel.
        (&raw mut pg_sys::QueryCancelPending).write_volatile(0);
        // An idle worker loses no work, so it exits without logging the usual error.
        if (&raw const pg_sys::ProcDiePending).read_volatile() != 0 && current_database() != Oid::INVALID {
            pg_sys::proc_exit(0);
        }
        check_for_interrupts();
        if (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0 {
            (&raw mut pg_sys::ConfigReloadPending).write_volatile(0);
            pg_sys::ProcessConfigFile(GucContext::PGC_SIGHUP);
        }
        pg_sys::ProcessCatchupInterrupt();
    }
}

/// Shows `activity` in `pg_stat_activity`, or with `None` that the process is idle.
pub fn report_activity(activity: Option<&str>) {
    use pg_sys::BackendState::{STATE_IDLE, STATE_RUNNING};
    let text = activity.map(to_server);
    let (state, text) =
        text.as_ref().map_or((STATE_IDLE, std::ptr::null()), |it| (STATE_RUNNING, it.as_ptr()));
    // SAFETY: the server copies the text.
    unsafe { pg_sys::pgstat_report_activity(state, text) }
}

/// Lets autovacuum see what this process has written. Unless forced, the server does so once a second at most.
pub fn flush_statistics(force: bool) {
    // SAFETY: called outside any transaction.
    unsafe { pg_sys::pgstat_report_stat(force) };
}

/// The databases that take connections. It needs a transaction, but no database.
pub fn databases() -> Vec<Oid> {
    /// The connection limit of a database whose drop was interrupted.
    const INVALID: i32 = -2;
    let mut found = Vec::new();
    // SAFETY: pg_database is shared, and each of its tuples starts with the fixed fields.
    unsafe {
        let catalog = pg_sys::table_open(pg_sys::DatabaseRelationId, pg_sys::AccessShareLock as c_int);
        let scan = pg_sys::table_beginscan_catalog(catalog, 0, null_mut());
        while let Some(tuple) =
            pg_sys::heap_getnext(scan, pg_sys::ScanDirection::ForwardScanDirection).as_ref()
        {
            let fields = tuple.t_data.byte_add((*tuple.t_data).t_hoff.into());
            let database = &*fields.cast::<pg_sys::FormData_pg_database>();
            found.extend((database.datallowconn && database.datconnlimit != INVALID).then_some(database.oid));
        }
        pg_sys::heap_endscan(scan);
        pg_sys::table_close(catalog, pg_sys::AccessShareLock as c_int);
    }
    found
}

/// Whether someone is dropping, renaming, moving or cloning the database. They hold a lock that keeps new
/// connections out, and give the present ones five seconds to leave.
pub fn is_database_locked(database: Oid) -> bool {
    let class = lock::tag(pg_sys::LockTagType::LOCKTAG_OBJECT, Oid::INVALID, pg_sys::DatabaseRelationId);
    let tag = pg_sys::LOCKTAG { locktag_field3: database.to_u32(), ..class };
    let connecting = pg_sys::RowExclusiveLock as c_int;
    // SAFETY: the tag is complete, and a session's lock needs no transaction.
    unsafe {
        pg_sys::LockAcquire(&tag, connecting, true, true) == pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
            || !pg_sys::LockRelease(&tag, connecting, true)
    }
}

/// What a worker is passed, in its `bgw_extra`.
#[derive(Clone, Copy)]
pub(super) struct Arguments {
    pub database: Oid,
    pub segment: pg_sys::dsm_handle,
}

/// A worker for this process to start. Its start and its exit wake this process.
pub(super) fn describe_child(name: &CStr, function: &CStr, arguments: Arguments) -> pg_sys::BackgroundWorker {
    let mut process = describe(name, function);
    // SAFETY: reads the backend's state, and the field has room for far more than the arguments.
    unsafe {
        process.bgw_notify_pid = pg_sys::MyProcPid;
        process.bgw_extra.as_mut_ptr().cast::<Arguments>().write_unaligned(arguments);
    }
    process
}

pub(super) fn arguments() -> Arguments {
    // SAFETY: the entry is null or valid, and any bytes make two numbers.
    unsafe {
        let entry = pg_sys::MyBgworkerEntry.as_ref().expect("this is a background process");
        entry.bgw_extra.as_ptr().cast::<Arguments>().read_unaligned()
    }
}
