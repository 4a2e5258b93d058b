//! Keeping others from writing into a table that must equal its query.

use std::cell::RefCell;

use weir_core::sql::sql;

use crate::catalog::{Dataset, objects};
use crate::error::{Error, Result};
use crate::pg::lock::Mode;
use crate::pg::{RelationKind, Snapshot, Sql, Table};

thread_local!(static PERMITTED: RefCell<Vec<Table>> = const { RefCell::new(Vec::new()) });

/// While this exists, [`refuse_direct_write`] allows writes to the given tables and their partitions.
pub struct WritePermit {
    outer: usize,
}

impl WritePermit {
    pub fn new(tables: impl IntoIterator<Item = Table>) -> Self {
        let tables: Vec<_> =
            tables.into_iter().flat_map(|it| it.with_descendants(Mode::RowExclusive)).collect();
        let outer = PERMITTED.with_borrow(Vec::len);
        PERMITTED.with_borrow_mut(|permitted| permitted.extend(tables));
        Self { outer }
    }
}

impl Drop for WritePermit {
    fn drop(&mut self) {
        PERMITTED.with_borrow_mut(|permitted| permitted.truncate(self.outer));
    }
}

/// The name, the events and the level of each trigger that protects the table.
fn guards(table: Table) -> &'static [(&'static str, &'static str, &'static str)] {
    const GUARDS: [(&str, &str, &str); 2] = [
        ("weir_guard", "BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE", "STATEMENT"),
        // Only row triggers are inherited by partitions.
        ("weir_partition_guard", "AFTER INSERT OR UPDATE OR DELETE", "ROW"),
    ];
    if table.kind() == RelationKind::PartitionedTable { &GUARDS } else { &GUARDS[..1] }
}

/// Makes the table refuse writes from anyone but the writer, whatever their replication role.
pub fn protect(table: Table) {
    let (name, call) = (table.qualified(), "EXECUTE FUNCTION weir_internal.refuse_direct_write()");
    for (guard, events, level) in guards(table) {
        Sql::system(sql!("CREATE OR REPLACE TRIGGER {guard} {events} ON {name} FOR EACH {level} {call}"))
            .run();
        Sql::system(sql!("ALTER TABLE {name} ENABLE ALWAYS TRIGGER {guard}")).run();
    }
}

pub fn is_protected(table: Table) -> bool {
    let relation = table.open(Mode::AccessShare);
    guards(table).iter().all(|(guard, ..)| relation.fires_always(guard, objects::SCHEMA) == Some(true))
}

pub fn unprotect(table: Table) {
    let present = table.open(Mode::AccessShare).trigger_names();
    for (guard, ..) in guards(table).iter().filter(|(guard, ..)| present.iter().any(|name| name == guard)) {
        Sql::system(sql!("DROP TRIGGER {guard} ON {}", table.qualified())).run();
    }
}

/// The body of the trigger that [`protect`] creates. `label_of` says what a dataset is, for the error.
pub fn refuse_direct_write(table: Table, label_of: fn(&Dataset) -> &str) -> Result {
    if PERMITTED.with_borrow(|permitted| permitted.contains(&table)) {
        return Ok(());
    }
    // The dataset may be newer than the transaction's snapshot.
    let _latest = Snapshot::latest();
    let partitioned = || table.ancestors().into_iter().find_map(Dataset::of);
    // A copy of the schema alone, such as a subscriber starts from, has the trigger but no dataset.
    let Some(dataset) = Dataset::of(table).or_else(partitioned) else { return Ok(()) };
    Err(Error::wrong_kind(format!("cannot change {} {}", label_of(&dataset), dataset.table))
        .hint("Change the tables that it reads, and call weir.refresh."))
}
