//! Reading all of a table's rows without the executor.

use pgrx::pg_sys;

use super::memory::Arena;
use super::snapshot::RegisteredSnapshot;
use super::tuple::Projection;
use super::{Relation, RelationKind, RowId, Snapshot, Sql, Table, Tuple, Value, check_for_interrupts};
use crate::error::Result;

impl Relation {
    /// Reads the table's own rows, whatever the privileges, and without its descendants'.
    pub fn scan(&self) -> Scan<'_> {
        Scan::new(self, None)
    }

    /// Whether the active snapshot sees exactly the rows that a new one would.
    pub fn is_unchanged_since_snapshot(&self) -> bool {
        let latest = {
            let _latest = Snapshot::latest();
            RegisteredSnapshot::now()
        };
        let mut scan = Scan::new(self, Some(&raw mut pg_sys::SnapshotAnyData));
        let active = scan.snapshot.raw();
        while let Some(tuple) = scan.next() {
            // SAFETY: the slot holds a row of this table, from a pinned page.
            let sees = |snapshot| unsafe {
                pg_sys::table_tuple_satisfies_snapshot(self.raw(), tuple.slot, snapshot)
            };
            if sees(active) != sees(latest.raw()) {
                return false;
            }
        }
        true
    }

    /// False if `TRUNCATE` or a rewrite has replaced its file since the active snapshot, which then can't show the
    /// rows as they were.
    pub fn has_kept_its_storage(&self) -> bool {
        let then = Sql::catalog("SELECT relfilenode FROM pg_class WHERE oid = $1")
            .bind(self.table().0)
            .fetch_first();
        then.is_none_or(|row| row.get::<pg_sys::Oid>("relfilenode") == self.table().storage())
    }

    /// Reads the named columns of the table's own rows, on demand.
    pub fn read(&self, columns: &[&str]) -> Result<ColumnScan<'_>> {
        Ok(ColumnScan {
            projection: Projection::new(self.fields(columns)?),
            scan: self.scan(),
            has_row: false,
        })
    }
}

/// A scan in physical order, which doesn't see what is written after it begins.
pub struct Scan<'a> {
    scan: pg_sys::TableScanDesc,
    slot: *mut pg_sys::TupleTableSlot,
    snapshot: RegisteredSnapshot,
    memory: Arena,
    table: Table,
    _relation: &'a Relation,
}

impl<'a> Scan<'a> {
    fn new(relation: &'a Relation, special: Option<pg_sys::Snapshot>) -> Self {
        assert_eq!(relation.table().kind(), RelationKind::Table);
        let (snapshot, memory, none) = (RegisteredSnapshot::now(), Arena::new(), std::ptr::null_mut());
        // SAFETY: the relation, the snapshot and the memory outlive the scan.
        let (scan, slot) = memory.run(|| unsafe {
            let scan = pg_sys::table_beginscan_strat(
                relation.raw(),
                special.unwrap_or(snapshot.raw()),
                0,
                none,
                true,
                false,
            );
            (scan, pg_sys::table_slot_create(relation.raw(), none.cast()))
        });
        Self { scan, slot, snapshot, memory, table: relation.table(), _relation: relation }
    }

    #[inline]
    pub fn next(&mut self) -> Option<Tuple<'_>> {
        check_for_interrupts();
        self.snapshot.scope.assert_running();
        let forward = pg_sys::ScanDirection::ForwardScanDirection;
        // SAFETY: the slot keeps its row until the next call.
        self.memory.run(|| unsafe {
            pg_sys::table_scan_getnextslot(self.scan, forward, self.slot)
                .then(|| Tuple::of_table(self.slot, self.table))
        })
    }

    /// Visits every row, freeing what the server allocates for each.
    pub fn for_each(mut self, mut visit: impl FnMut(Tuple) -> Result) -> Result {
        let mut scratch = Arena::new();
        while let Some(tuple) = self.next() {
            scratch.scratch(|| visit(tuple))?;
        }
        Ok(())
    }
}

impl Drop for Scan<'_> {
    fn drop(&mut self) {
        // SAFETY: both were made by `new`.
        self.snapshot.scope.release(|| unsafe {
            pg_sys::ExecDropSingleTupleTableSlot(self.slot);
            pg_sys::table_endscan(self.scan);
        });
    }
}

pub struct ColumnScan<'a> {
    scan: Scan<'a>,
    projection: Projection,
    has_row: bool,
}

impl ColumnScan<'_> {
    /// The same row until [`Self::advance`]. Don't call it again after `None`: the scan would start over.
    #[inline]
    pub fn peek(&mut self) -> Option<(RowId, &[Value<'_>])> {
        self.scan.snapshot.scope.assert_running();
        self.has_row = self.has_row || self.scan.next().is_some();
        // SAFETY: the slot keeps its row until the scan moves on.
        let tuple = self.has_row.then(|| unsafe { Tuple::new(self.scan.slot) })?;
        Some((tuple.id(), self.projection.project(tuple)))
    }

    #[inline]
    pub fn advance(&mut self) {
        self.has_row = false;
    }
}
