//! Telling whether the catalog is the one that this library was written for.
//!
//! Between installing a release and `ALTER EXTENSION pg_weir UPDATE`, it isn't. Capture, DDL and the readers of feeds
//! must go on, as the application depends on them. Whatever else writes to the catalog waits for the update.

use crate::error::{Error, Result};
use crate::pg::{CatalogCache, Snapshot, Sql};

pub const LIBRARY: &str = env!("CARGO_PKG_VERSION");

pub fn require_current() -> Result {
    thread_local!(static CHECKED: CatalogCache<(), ()> = CatalogCache::default());
    CHECKED.with(|checked| checked.get_or_build((), check)).map(drop)
}

fn check() -> Result {
    let _latest = Snapshot::latest();
    let installed: String =
        Sql::catalog("SELECT extversion FROM pg_extension WHERE extname = 'pg_weir'").value();
    let numbers =
        |version: &str| version.split('.').map(|part| part.parse().ok()).collect::<Vec<Option<u32>>>();
    if installed == LIBRARY {
        Ok(())
    } else if numbers(&installed) < numbers(LIBRARY) {
        Err(Error::wrong_state(
            "pg_weir must be updated in this database: run ALTER EXTENSION pg_weir UPDATE",
        )
        .detail(format!("Its library is version {LIBRARY}, and its catalog is version {installed}."))
        .hint("Changes are still captured, and the next refresh after the update reads them."))
    } else {
        Err(Error::wrong_state(format!("pg_weir's library is version {LIBRARY}, older than its catalog"))
            .hint(format!("Install version {installed}. Then connect again, or restart the server if it preloads pg_weir.")))
    }
}
