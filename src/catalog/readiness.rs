//! Telling a complete database from one that `pg_restore` is still filling or has begun to clean.
//!
//! The marker is an event trigger that does nothing and is no member of the extension. A dump restores event
//! triggers after everything else, even in parallel, and `--clean` drops them first.

use weir_core::sql::sql;

use super::Object;
use crate::error::{Error, Result};
use crate::pg::lock::Mode;
use crate::pg::{Snapshot, Sql, Watch, ddl};

const MARKER: &str = "pg_weir_is_ready";

/// Also false while no feed or dataset is defined.
pub fn is_ready() -> bool {
    ddl::event_trigger_exists(MARKER)
}

pub fn require_ready() -> Result {
    if is_ready() {
        return Ok(());
    }
    Err(Error::wrong_state("pg_weir's objects in this database are not completely restored")
        .detail(format!("The event trigger {MARKER}, which a restore creates last, is missing."))
        .hint("Let the restore finish, with its post-data section."))
}

/// Call this before defining a feed or a dataset. It creates the marker for the first one, and keeps others from
/// dropping it.
pub fn prepare_for_definition() -> Result {
    super::version::require_current()?;
    require_catalog()?;
    if is_ready() {
        Object::Catalog.lock(Mode::Share);
        Watch::catch_up();
        if is_ready() {
            return Ok(());
        }
        Object::Catalog.unlock(Mode::Share);
    }
    Object::Catalog.lock(Mode::Exclusive);
    Watch::catch_up();
    if !is_ready() && is_catalog_empty() {
        let event = "table_rewrite WHEN TAG IN ('ALTER TYPE')";
        Sql::system(sql!(
            "CREATE EVENT TRIGGER {MARKER} ON {event} EXECUTE FUNCTION weir_internal.do_nothing()"
        ))
        .run();
    }
    require_ready()
}

/// Refuses a database that has logs or flows' views but not the catalog's rows, as after `pg_dump --schema-only`.
pub fn require_catalog() -> Result {
    let _latest = Snapshot::latest();
    // One statement, so that a definition that commits meanwhile is seen whole or not at all.
    let has_orphans = Sql::catalog(
        "SELECT CASE WHEN EXISTS (SELECT FROM weir_internal.feeds) OR EXISTS (SELECT FROM weir_internal.datasets) THEN false
                ELSE EXISTS (SELECT FROM pg_class WHERE relnamespace = 'weir_internal'::regnamespace
                             AND relkind IN ('r', 'v') AND relname ~ '^log_[0-9]+_0$|_flow_[0-9]+$') END",
    );
    if !has_orphans.value::<bool>() {
        return Ok(());
    }
    Err(Error::wrong_state("pg_weir's objects in this database were restored without their definitions")
        .detail("Feeds and flows are defined by rows, which a dump of the schema alone leaves out.")
        .hint("Restore the data too, or run DROP EXTENSION pg_weir CASCADE and define them again."))
}

/// Call this after removing a feed or a dataset. It drops the marker if none is left or being defined.
pub fn drop_marker_if_unused() {
    if is_catalog_empty() && Object::Catalog.try_lock(Mode::Exclusive) && is_catalog_empty() {
        Watch::catch_up();
        if is_ready() {
            Sql::system(sql!("DROP EVENT TRIGGER {MARKER}")).run();
        }
    }
}

fn is_catalog_empty() -> bool {
    let _latest = Snapshot::latest();
    Sql::catalog("SELECT NOT EXISTS (SELECT FROM weir_internal.feeds) AND NOT EXISTS (SELECT FROM weir_internal.datasets)")
        .value()
}
