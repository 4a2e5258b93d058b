//! Free room in the pages of a table that refreshes update, so that most updates stay on their page and touch no index.
//!
//! The server prunes a page at each visit while it is fuller than the fill factor. So a first load stays well under the
//! one that the table ends up with.

use weir_core::sql::sql;

use crate::pg::lock::Mode;
use crate::pg::{Sql, Table};

/// The storage parameter of a table that is yet to be loaded.
pub const FOR_LOADING: &str = "fillfactor=80";

/// Raises the fill factor after the first load, unless the user has chosen one meanwhile.
pub fn end_loading(table: Table) {
    let is_loading = Sql::catalog("SELECT reloptions @> ARRAY[$2] IS TRUE FROM pg_class WHERE oid = $1");
    if is_loading.bind(table).bind(FOR_LOADING).value() && !table.open(Mode::AccessShare).is_open_elsewhere()
    {
        Sql::system(sql!("ALTER TABLE {} SET (fillfactor = 90)", table.qualified())).run();
    }
}
