//! Looking rows up in a b-tree, without the planner or the executor.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};

use super::lock::Mode;
use super::memory::Arena;
use super::snapshot::RegisteredSnapshot;
use super::tuple::Projection;
use super::{Relation, RowId, Table, Tuple, Type, Value, check_for_interrupts, compat};
use crate::error::Result;

/// Which of a key's rows to visit, by the column that follows the key in the index.
#[derive(Clone, Copy)]
pub enum Seek<'a> {
    Ascending,
    Descending,
    /// Ascending, from this value on.
    From(Value<'a>),
    /// Ascending, past this value.
    After(Value<'a>),
    /// Descending, below this value.
    Before(Value<'a>),
    /// Descending, from this value on.
    Through(Value<'a>),
}

impl Seek<'_> {
    pub fn is_ascending(self) -> bool {
        matches!(self, Self::Ascending | Self::From(_) | Self::After(_))
    }
}

/// Finds a key's rows, as they were when the probe was opened. A NULL in the key matches NULL.
pub struct IndexProbe {
    /// One scan for the key alone, and one for the key and a bound.
    scans: [pg_sys::IndexScanDesc; 2],
    /// An equality for each key column, then room for the bound.
    conditions: Vec<pg_sys::ScanKeyData>,
    /// `>=`, `>`, `<` and `<=` on the ordering column.
    bounds: Vec<pg_sys::ScanKeyData>,
    types: Vec<Type>,
    slot: *mut pg_sys::TupleTableSlot,
    projection: Projection,
    index: Relation,
    table: Relation,
    snapshot: RegisteredSnapshot,
    /// Set if the scans also find rows of transactions in progress.
    dirty: Option<Box<pg_sys::SnapshotData>>,
    memory: Arena,
}

impl IndexProbe {
    /// `None` if no plain b-tree begins with `keys` and then `ordering`. Rows come with the `output` columns.
    pub fn open(
        table: Table,
        keys: &[&str],
        ordering: Option<&str>,
        output: &[&str],
    ) -> Result<Option<Self>> {
        let table = table.open(Mode::AccessShare);
        let fields = table.fields(&[keys, ordering.as_slice()].concat())?;
        let Some(index) = table.index_on(&fields) else { return Ok(None) };
        Self::through(table, index, fields.iter().map(|field| field.1).collect(), keys.len(), output)
            .map(Some)
    }

    /// Finds rows by their [`super::row_hash`]. `None` if the table has no such index.
    pub fn by_row_hash(table: Table, output: &[&str]) -> Result<Option<Self>> {
        let table = table.open(Mode::AccessShare);
        let index = table.row_hash_index().map(|it| it.index.open(Mode::AccessShare));
        index.map(|index| Self::through(table, index, vec![Type::INT8], 1, output)).transpose()
    }

    /// `types` are those of the index's first `keys` columns, and of its ordering column if it has one.
    fn through(
        table: Relation,
        index: Relation,
        types: Vec<Type>,
        keys: usize,
        output: &[&str],
    ) -> Result<Self> {
        table.assert_has_storage();
        let memory = Arena::new();
        let condition = |column, strategy| memory.run(|| condition(&index, column, strategy));
        let mut conditions: Vec<_> =
            (0..keys).map(|at| condition(at, pg_sys::BTEqualStrategyNumber)).collect();
        conditions.push(pg_sys::ScanKeyData::default());
        let strategies = [
            pg_sys::BTGreaterEqualStrategyNumber,
            pg_sys::BTGreaterStrategyNumber,
            pg_sys::BTLessStrategyNumber,
            pg_sys::BTLessEqualStrategyNumber,
        ];
        let bounds =
            if types.len() > keys { strategies.map(|it| condition(keys, it)).to_vec() } else { Vec::new() };
        Ok(Self {
            scans: [null_mut(); 2],
            conditions,
            bounds,
            types,
            projection: Projection::new(table.fields(output)?),
            // SAFETY: the table is open, and the slot is dropped before it is closed.
            slot: memory.run(|| unsafe { pg_sys::table_slot_create(table.raw(), null_mut()) }),
            index,
            table,
            snapshot: RegisteredSnapshot::now(),
            dirty: None,
            memory,
        })
    }

    /// Makes a new probe find also what is in progress or has committed since: see [`Self::visit_all`].
    pub fn including_invisible(mut self) -> Self {
        let snapshot_type = pg_sys::SnapshotType::SNAPSHOT_DIRTY;
        self.dirty
            .get_or_insert_with(|| Box::new(pg_sys::SnapshotData { snapshot_type, ..Default::default() }));
        self
    }

    /// Locks a row as `FOR KEY SHARE` does, if it is one of this table's. It must have been found under this snapshot.
    pub fn lock_key(&mut self, mut id: RowId) -> Result {
        if id.table != self.table.table().0 {
            return Ok(());
        }
        // SAFETY: the snapshot keeps the row from being vacuumed, and the slot is this table's.
        let result = self.memory.run(|| unsafe {
            pg_sys::table_tuple_lock(
                self.table.raw(),
                &mut id.tid,
                self.snapshot.raw(),
                self.slot,
                pg_sys::GetCurrentCommandId(true),
                pg_sys::LockTupleMode::LockTupleKeyShare,
                pg_sys::LockWaitPolicy::LockWaitBlock,
                pg_sys::TUPLE_LOCK_FLAG_LOCK_UPDATE_IN_PROGRESS as u8,
                &mut Default::default(),
            )
        });
        if result == pg_sys::TM_Result::TM_Ok {
            Ok(())
        } else {
            Err(self.table.table().concurrent_change_error())
        }
    }

    /// Shows `visit` the key's rows for as long as it returns true.
    pub fn visit(&mut self, key: &[Value], seek: Seek, mut visit: impl FnMut(RowId, &[Value]) -> bool) {
        self.visit_all(key, seek, |id, values, is_visible| !is_visible || visit(id, values));
    }

    /// Like [`Self::visit`], and says of each row whether the snapshot sees it.
    pub fn visit_all(
        &mut self,
        key: &[Value],
        seek: Seek,
        mut visit: impl FnMut(RowId, &[Value], bool) -> bool,
    ) {
        self.snapshot.scope.assert_running();
        assert_eq!(key.len() + 1, self.conditions.len());
        for ((condition, value), &data_type) in self.conditions.iter_mut().zip(key).zip(&self.types) {
            condition.sk_argument = value.datum_as(data_type);
            condition.sk_flags =
                if value.is_null() { (pg_sys::SK_ISNULL | pg_sys::SK_SEARCHNULL) as i32 } else { 0 };
        }
        let bound = match seek {
            Seek::Ascending | Seek::Descending => None,
            Seek::From(value) => Some((0, value)),
            Seek::After(value) => Some((1, value)),
            Seek::Before(value) => Some((2, value)),
            Seek::Through(value) => Some((3, value)),
        };
        if let Some((operator, value)) = bound {
            assert!(!value.is_null());
            let sk_argument = value.datum_as(self.types[key.len()]);
            self.conditions[key.len()] = pg_sys::ScanKeyData { sk_argument, ..self.bounds[operator] };
        }
        let direction = if seek.is_ascending() { 1 } else { -1 };
        let count = key.len() + usize::from(bound.is_some());
        let scan = &mut self.scans[usize::from(bound.is_some())];
        // SAFETY: the conditions hold datums of the index's types, which outlive this call's use of the scan.
        unsafe {
            self.memory.run(|| {
                if scan.is_null() {
                    let snapshot = self.dirty.as_deref_mut().map_or(self.snapshot.raw(), std::ptr::from_mut);
                    *scan = compat::begin_index_scan(self.table.raw(), self.index.raw(), snapshot, count);
                }
                pg_sys::index_rescan(*scan, self.conditions.as_mut_ptr(), count as i32, null_mut(), 0);
            });
            while self.memory.run(|| pg_sys::index_getnext_slot(*scan, direction, self.slot)) {
                let tuple = Tuple::new(self.slot);
                let is_visible = self.dirty.is_none()
                    || pg_sys::table_tuple_satisfies_snapshot(
                        self.table.raw(),
                        self.slot,
                        self.snapshot.raw(),
                    );
                if !visit(tuple.id(), self.projection.project(tuple), is_visible) {
                    break;
                }
                check_for_interrupts();
            }
        }
    }
}

impl Drop for IndexProbe {
    fn drop(&mut self) {
        // SAFETY: each was made by this probe, whose relations are still open.
        self.snapshot.scope.release(|| unsafe {
            pg_sys::ExecDropSingleTupleTableSlot(self.slot);
            self.scans.iter().filter(|scan| !scan.is_null()).for_each(|&scan| pg_sys::index_endscan(scan));
        });
    }
}

/// A comparison with the index's column at `column`, still without its argument.
fn condition(index: &Relation, column: usize, strategy: u32) -> pg_sys::ScanKeyData {
    let (index, mut key) = (index.data(), pg_sys::ScanKeyData::default());
    // SAFETY: the index is a b-tree with such a column, so its family has the operator.
    unsafe {
        let (family, input) = (*index.rd_opfamily.add(column), *index.rd_opcintype.add(column));
        let function = pg_sys::get_opcode(pg_sys::get_opfamily_member(family, input, input, strategy as i16));
        let (number, collation) = (column as i16 + 1, *index.rd_indcollation.add(column));
        let none = pg_sys::Datum::null();
        pg_sys::ScanKeyEntryInitialize(
            &mut key,
            0,
            number,
            strategy as u16,
            Oid::INVALID,
            collation,
            function,
            none,
        );
    }
    key
}
