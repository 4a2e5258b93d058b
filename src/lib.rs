//! pg_weir: change feeds, history tables and incremental views for PostgreSQL.
//!
//! ```text
//! tables ──capture──▶ feed ──▶ refresh ──▶ flows ──▶ writer ──▶ dataset ──capture──▶ ...
//! ```
//! `docs/architecture.md` gives the invariants and the reasons.

mod api;
mod catalog;
mod ddl;
mod error;
mod expectations;
mod feed;
mod flow;
mod flows;
mod netting;
mod pg;
mod progress;
mod refresh;
mod report;
mod scheduler;
mod script;
mod storage;
mod volatility;
mod writer;

pgrx::pg_module_magic!();

export_entry_points!(
    init: install,
    launcher: scheduler::launcher::run,
    worker: scheduler::worker::run,
    recorder: refresh::run_failure_logger,
);

/// Runs when the library is loaded.
fn install() {
    refresh::register_kinds();
    scheduler::install();
}
