//! Rows held for later: in memory up to `work_mem`, then on disk.

use pgrx::pg_sys::{self, ResourceReleasePhase};

use super::memory::Arena;
use super::tuple::{Projection, StoreWriter};
use super::types::describe;
use super::{Column, Tuple, Value, check_for_interrupts};
use crate::error::Result;

/// Rust appends to it and reads it in order, and SQL reads it by name: see [`super::Sql::with`].
///
/// It lasts until it is dropped or the transaction ends, whatever becomes of the subtransaction that made or filled it.
pub struct RowSet {
    writer: StoreWriter,
    /// Holds the store's temporary files, and nothing else.
    owner: pg_sys::ResourceOwner,
    columns: Vec<Column>,
    count: u64,
    memory: Arena,
}

impl RowSet {
    pub fn new(columns: Vec<Column>) -> Self {
        // SAFETY: reads a setting.
        Self::with_memory(columns, unsafe { pg_sys::work_mem } as usize * 1024)
    }

    /// A set that spills to disk after `bytes`, for when many are filled at once and must share `work_mem`.
    pub fn with_memory(columns: Vec<Column>, bytes: usize) -> Self {
        let kilobytes = (bytes / 1024).clamp(64, i32::MAX as usize) as i32;
        // SAFETY: the arena holds only the store, its descriptor and its readers. A store gives its files to the
        // owner that was current when it began. If beginning fails, the abort resets the current owner.
        unsafe {
            let memory = Arena::top_level();
            let desc = memory.run(|| describe(&columns));
            let owner =
                pg_sys::ResourceOwnerCreate(pg_sys::TopTransactionResourceOwner, c"pg_weir rows".as_ptr());
            let outer = (&raw mut pg_sys::CurrentResourceOwner).replace(owner);
            let store = memory.run(|| pg_sys::tuplestore_begin_heap(false, false, kilobytes));
            pg_sys::CurrentResourceOwner = outer;
            // Lets each later reader start from the first row.
            pg_sys::tuplestore_set_eflags(store, pg_sys::EXEC_FLAG_REWIND as i32);
            Self { writer: StoreWriter::new(store, desc), owner, columns, count: 0, memory }
        }
    }

    pub(super) fn store(&self) -> *mut pg_sys::Tuplestorestate {
        self.memory.scope.assert_not_gone();
        self.writer.store
    }

    pub(super) fn desc(&self) -> pg_sys::TupleDesc {
        self.writer.desc
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn len(&self) -> u64 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline]
    pub fn push(&mut self, values: &[Value]) {
        self.push_parts(values, &[]);
    }

    /// Appends the row with its TOASTed values, and not just the pointers to them.
    pub fn push_fetched(&mut self, values: &[Value]) {
        self.push(&values.iter().map(|value| value.fetched()).collect::<Vec<_>>());
    }

    /// Appends the row that is `first` followed by `rest`.
    #[inline]
    pub fn push_parts(&mut self, first: &[Value], rest: &[Value]) {
        self.memory.scope.assert_not_gone();
        self.writer.push(first.iter().chain(rest).copied());
        self.count += 1;
    }

    pub fn for_each(&self, mut visit: impl FnMut(&[Value]) -> Result) -> Result {
        let (mut reader, mut scratch) = (Reader::new(self), Arena::new());
        while let Some(values) = reader.next(self) {
            scratch.scratch(|| visit(values))?;
        }
        Ok(())
    }
}

/// It also runs while an error unwinds, as a rollback to a savepoint would free nothing. So it can't call
/// `tuplestore_end`, which writes out a file's last block and may raise another error.
impl Drop for RowSet {
    fn drop(&mut self) {
        if self.memory.scope.is_gone() {
            return;
        }
        // SAFETY: the owner lasts as long as the transaction. Releasing it as for an abort deletes its files quietly.
        unsafe {
            for phase in [
                ResourceReleasePhase::RESOURCE_RELEASE_BEFORE_LOCKS,
                ResourceReleasePhase::RESOURCE_RELEASE_LOCKS,
                ResourceReleasePhase::RESOURCE_RELEASE_AFTER_LOCKS,
            ] {
                pg_sys::ResourceOwnerRelease(self.owner, phase, false, false);
            }
            pg_sys::ResourceOwnerDelete(self.owner);
        }
    }
}

/// A position in a row set.
pub(super) struct Reader {
    store: *mut pg_sys::Tuplestorestate,
    pointer: i32,
    slot: *mut pg_sys::TupleTableSlot,
    projection: Projection,
}

impl Reader {
    pub fn new(rows: &RowSet) -> Self {
        let StoreWriter { store, desc, .. } = rows.writer;
        // SAFETY: the slot and the pointer live in the row set's memory.
        rows.memory.run(|| unsafe {
            let pointer = pg_sys::tuplestore_alloc_read_pointer(store, pg_sys::EXEC_FLAG_REWIND as i32);
            pg_sys::tuplestore_select_read_pointer(store, pointer);
            pg_sys::tuplestore_rescan(store);
            let slot = pg_sys::MakeSingleTupleTableSlot(desc, &raw const pg_sys::TTSOpsMinimalTuple);
            Self { store, pointer, slot, projection: Projection::all(desc) }
        })
    }

    #[inline]
    pub fn next<'a>(&'a mut self, rows: &'a RowSet) -> Option<&'a [Value<'a>]> {
        assert_eq!(self.store, rows.writer.store);
        check_for_interrupts();
        // SAFETY: the store is alive, and the slot keeps its row until the next call.
        rows.memory
            .run(|| unsafe {
                pg_sys::tuplestore_select_read_pointer(self.store, self.pointer);
                pg_sys::tuplestore_gettupleslot(self.store, true, false, self.slot)
                    .then(|| Tuple::new(self.slot))
            })
            .map(|tuple| self.projection.project(tuple))
    }
}
