//! Writing rows through the table access method, as `COPY` and logical replication do.

use std::ptr::null_mut;

use pgrx::pg_sys;

use super::compat::{self, IndexWork};
use super::lock::Mode;
use super::memory::{Arena, allocate};
use super::snapshot::RegisteredSnapshot;
use super::sorted_entries::SortedEntries;
use super::{Relation, RelationKind, RowChange, RowId, Table, Tuple, Type, Value, check_for_interrupts};
use crate::error::{Error, Result};

/// Inserts wait until there are this many, or until they take this many bytes.
const BUFFERED_ROWS: usize = 1000;
const BUFFERED_BYTES: usize = 64 * 1024;

type Slot = *mut pg_sys::TupleTableSlot;
type Observer = Box<dyn FnMut(RowChange) -> Result>;

/// Keeps indexes, constraints and defaults, and fires no trigger.
pub struct DirectWriter {
    /// Where each written value goes.
    fields: Vec<(usize, Type)>,
    /// The other columns, each with its default or null.
    others: Vec<(usize, Type, *mut pg_sys::ExprState)>,
    observer: Option<Observer>,
    /// Indexes of a table that is new and empty are built afterwards, which is far quicker.
    defers_indexes: bool,
    /// Index entries that wait to be inserted in order. It starts once the buffer has filled, as sorting a few entries
    /// gains nothing.
    sorted: Option<Vec<SortedEntries>>,
    buffer: Vec<Slot>,
    buffered_rows: usize,
    buffered_bytes: usize,
    old: Slot,
    new: Slot,
    /// Whether the replica identity has been checked for updates, and for deletes.
    checked: [bool; 2],
    command: pg_sys::CommandId,
    state: *mut pg_sys::EState,
    target: *mut pg_sys::ResultRelInfo,
    snapshot: RegisteredSnapshot,
    relation: Relation,
    scratch: Arena,
    memory: Arena,
}

impl DirectWriter {
    /// `None` if the table needs the executor: for partitions, rules, generated columns, a lack of privileges,
    /// or a trigger. The caller does the work of the triggers whose functions are in `own_schema`, and of those that
    /// belong to `checked_constraints`, so these don't count.
    pub fn open(
        table: Table,
        columns: &[&str],
        own_schema: &str,
        checked_constraints: &[pg_sys::Oid],
        observer: Option<Observer>,
    ) -> Result<Option<Self>> {
        let relation = table.open(Mode::RowExclusive);
        let fields = relation.fields(columns)?;
        if !is_plain(&relation, own_schema, checked_constraints) {
            return Ok(None);
        }
        let (memory, snapshot) = (Arena::new(), RegisteredSnapshot::now());
        // SAFETY: the same set-up as the server's for a replicated row; it all lives in `memory`.
        let (state, target, others, old, new) = memory.run(|| unsafe {
            let state = pg_sys::CreateExecutorState();
            (*state).es_snapshot = snapshot.raw();
            let target = allocate(pg_sys::ResultRelInfo::default());
            pg_sys::InitResultRelInfo(target, relation.raw(), 0, null_mut(), 0);
            pg_sys::ExecOpenIndices(target, false);
            let others = (relation.attributes().iter().enumerate())
                .filter(|(index, at)| !at.attisdropped && !fields.iter().any(|field| field.0 == *index))
                .map(|(index, at)| {
                    let default = pg_sys::build_column_default(relation.raw(), at.attnum.into());
                    (index, Type::of_attribute(at), pg_sys::ExecPrepareExpr(default.cast(), state))
                })
                .collect();
            pg_sys::MakePerTupleExprContext(state);
            let slot = || pg_sys::table_slot_create(relation.raw(), &raw mut (*state).es_tupleTable);
            (state, target, others, slot(), slot())
        });
        Ok(Some(Self {
            fields,
            others,
            observer,
            defers_indexes: relation.data().rd_createSubid != 0 && relation.blocks() == 0,
            sorted: None,
            buffer: Vec::new(),
            buffered_rows: 0,
            buffered_bytes: 0,
            old,
            new,
            checked: [false; 2],
            // SAFETY: in a transaction that may write.
            command: unsafe { pg_sys::GetCurrentCommandId(true) },
            state,
            target,
            snapshot,
            relation,
            scratch: Arena::new(),
            memory,
        }))
    }

    pub fn insert(&mut self, values: &[Value]) -> Result {
        self.snapshot.scope.assert_running();
        // SAFETY: the slot is this table's, and is given its own copy of the row before the values go.
        unsafe {
            if self.buffered_rows == self.buffer.len() {
                self.add_slot();
            }
            let slot = self.buffer[self.buffered_rows];
            let context = (*self.state).es_per_tuple_exprcontext;
            self.fill(slot, values, |_, data_type, default| {
                let mut null = true;
                let datum = match default.is_null() {
                    true => pg_sys::Datum::null(),
                    false => pg_sys::ExecEvalExprSwitchContext(default, context, &mut null),
                };
                Value::new(datum, null, data_type)
            });
            self.buffered_bytes += (*pg_sys::ExecFetchSlotHeapTuple(slot, true, null_mut())).t_len as usize;
        }
        self.buffered_rows += 1;
        if self.buffered_rows < BUFFERED_ROWS && self.buffered_bytes < BUFFERED_BYTES {
            return Ok(());
        }
        if !self.defers_indexes {
            // SAFETY: they are dropped before the indexes are closed and `memory` goes.
            self.sorted.get_or_insert_with(|| self.memory.run(|| unsafe { SortedEntries::of(self.target) }));
        }
        self.flush()
    }

    pub fn update(&mut self, mut id: RowId, values: &[Value]) -> Result {
        self.prepare_change(&mut id, pg_sys::CmdType::CMD_UPDATE);
        // SAFETY: `old` holds the stored row wherever it is read, and `new` is this table's.
        unsafe {
            let (old, new) = (self.tuple(self.old), self.tuple(self.new));
            self.fill(self.new, values, |index, data_type, _| old.value(index, data_type));
            let (result, work) = self.scratch.scratch(|| {
                compat::update_tuple(
                    self.relation.raw(),
                    &mut id.tid,
                    self.new,
                    self.command,
                    self.snapshot.raw(),
                )
            });
            self.check(result)?;
            self.index(self.new, work);
            self.observe(RowChange::Update { old, new })?;
        }
        self.reset_expression_memory();
        Ok(())
    }

    pub fn delete(&mut self, mut id: RowId) -> Result {
        self.prepare_change(&mut id, pg_sys::CmdType::CMD_DELETE);
        let (table, snapshot, mut failure) = (self.relation.raw(), self.snapshot.raw(), Default::default());
        // SAFETY: `old` holds the stored row if there is an observer to read it.
        unsafe {
            let result = self.scratch.scratch(|| {
                pg_sys::table_tuple_delete(
                    table,
                    &mut id.tid,
                    self.command,
                    snapshot,
                    null_mut(),
                    true,
                    &mut failure,
                    false,
                )
            });
            self.check(result)?;
            self.observe(RowChange::Delete(self.tuple(self.old)))
        }
    }

    pub fn finish(mut self) -> Result {
        self.flush()?;
        for entries in self.sorted.take().into_iter().flatten() {
            // SAFETY: they are of this table's indexes.
            unsafe { entries.insert(self.relation.raw(), &mut self.scratch) };
        }
        let (table, needs_indexes) =
            (self.relation.table(), self.defers_indexes && self.relation.blocks() > 0);
        drop(self);
        if needs_indexes {
            let _snapshot = super::Snapshot::with_own_writes();
            // SAFETY: the table is new in this transaction, so no one else can be using its indexes.
            unsafe { compat::rebuild_indexes(table.0) };
        }
        Ok(())
    }

    /// The slots share a copy of the table's descriptor. Each slot would otherwise pin the original, and the server's
    /// time to track the pins of one descriptor grows with the square of their number.
    fn add_slot(&mut self) {
        // SAFETY: the copy and the slot live in `memory`, and the lock keeps the table's columns as they are.
        let slot = self.memory.run(|| unsafe {
            let copy = || pg_sys::CreateTupleDescCopyConstr(self.relation.data().rd_att);
            let descriptor = self.buffer.first().map_or_else(copy, |&slot| (*slot).tts_tupleDescriptor);
            let kind = pg_sys::table_slot_callbacks(self.relation.raw());
            pg_sys::ExecAllocTableSlot(&raw mut (*self.state).es_tupleTable, descriptor, kind)
        });
        self.buffer.push(slot);
    }

    fn flush(&mut self) -> Result {
        self.snapshot.scope.assert_running();
        check_for_interrupts();
        let count = std::mem::take(&mut self.buffered_rows);
        self.buffered_bytes = 0;
        if count == 0 {
            return Ok(());
        }
        let (table, slots) = (self.relation.raw(), self.buffer.as_mut_ptr());
        // SAFETY: the first `count` slots hold rows of this table.
        unsafe {
            self.scratch.scratch(|| {
                pg_sys::table_multi_insert(table, slots, count as i32, self.command, 0, null_mut())
            });
            let work = if self.defers_indexes { IndexWork::None } else { IndexWork::Insert };
            self.sorted.iter().flatten().for_each(|entries| entries.hide_index());
            for at in 0..count {
                let slot = self.buffer[at];
                self.index(slot, work);
                self.scratch.scratch(|| {
                    self.sorted.iter_mut().flatten().for_each(|entries| entries.add(slot, self.state))
                });
                self.observe(RowChange::Insert(self.tuple(slot)))?;
            }
            self.sorted.iter().flatten().for_each(|entries| entries.show_index());
        }
        self.reset_expression_memory();
        Ok(())
    }

    /// Puts a checked row into `slot`: `values`, and for each remaining column what `other` gives.
    unsafe fn fill<'a>(
        &self,
        slot: Slot,
        values: &[Value],
        other: impl Fn(usize, Type, *mut pg_sys::ExprState) -> Value<'a>,
    ) {
        assert_eq!(values.len(), self.fields.len());
        // SAFETY: the slot has this table's descriptor, so every index is in range.
        unsafe {
            pg_sys::ExecClearTuple(slot);
            let width = (*(*slot).tts_tupleDescriptor).natts;
            (*slot).tts_isnull.write_bytes(1, width as usize);
            let set = |index: usize, data_type, value: Value| {
                *(*slot).tts_values.add(index) = value.datum_as(data_type);
                *(*slot).tts_isnull.add(index) = value.is_null();
            };
            self.fields
                .iter()
                .zip(values)
                .for_each(|(&(index, data_type), &value)| set(index, data_type, value));
            for &(index, data_type, default) in &self.others {
                set(index, data_type, other(index, data_type, default));
            }
            (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            (*slot).tts_nvalid = width as i16;
            (*slot).tts_tableOid = self.relation.data().rd_id;
            if !(*self.relation.data().rd_att).constr.is_null() {
                pg_sys::ExecConstraints(self.target, slot, self.state);
            }
        }
    }

    fn prepare_change(&mut self, id: &mut RowId, command: pg_sys::CmdType::Type) {
        check_for_interrupts();
        assert_eq!(id.table, self.relation.data().rd_id);
        let is_delete = command == pg_sys::CmdType::CMD_DELETE;
        // An update keeps the old row's values in the columns that it doesn't write.
        let needs_old = self.observer.is_some() || !(is_delete || self.others.is_empty());
        let checked = &mut self.checked[usize::from(is_delete)];
        let (table, any) = (self.relation.raw(), &raw mut pg_sys::SnapshotAnyData);
        // SAFETY: the id came from this table under a snapshot that still keeps the row from being vacuumed.
        unsafe {
            if !std::mem::replace(checked, true) {
                self.memory.run(|| pg_sys::CheckCmdReplicaIdentity(table, command));
            }
            if needs_old {
                assert!(pg_sys::table_tuple_fetch_row_version(table, &mut id.tid, any, self.old));
            }
        }
    }

    unsafe fn index(&mut self, slot: Slot, work: IndexWork) {
        // SAFETY: the slot holds a row that was just stored. What the indexes cache goes into `memory`.
        unsafe {
            if work != IndexWork::None && (*self.target).ri_NumIndices > 0 {
                self.scratch.scratch(|| compat::insert_index_entries(self.target, slot, self.state, work));
            }
        }
    }

    /// # Safety
    /// `slot` holds a row of this table for `'a`.
    unsafe fn tuple<'a>(&self, slot: Slot) -> Tuple<'a> {
        // SAFETY: the caller's promise.
        unsafe { Tuple::of_table(slot, self.relation.table()) }
    }

    fn observe(&mut self, change: RowChange) -> Result {
        self.observer.as_mut().map_or(Ok(()), |observer| self.scratch.scratch(|| observer(change)))
    }

    fn reset_expression_memory(&mut self) {
        // SAFETY: the context was made in `open`, and buffered rows have their own copies.
        unsafe {
            let memory = (*(*self.state).es_per_tuple_exprcontext).ecxt_per_tuple_memory;
            if !(*memory).isReset {
                pg_sys::MemoryContextReset(memory);
            }
        }
    }

    fn check(&self, result: pg_sys::TM_Result::Type) -> Result {
        assert_ne!(result, pg_sys::TM_Result::TM_SelfModified, "a refresh writes each row once");
        if result == pg_sys::TM_Result::TM_Ok {
            Ok(())
        } else {
            Err(self.relation.table().concurrent_change_error())
        }
    }
}

impl Drop for DirectWriter {
    fn drop(&mut self) {
        self.sorted = None;
        // SAFETY: undoes `open`.
        self.snapshot.scope.release(|| unsafe {
            pg_sys::ExecResetTupleTable((*self.state).es_tupleTable, false);
            pg_sys::ExecCloseIndices(self.target);
            pg_sys::FreeExecutorState(self.state);
        });
    }
}

impl Table {
    pub fn concurrent_change_error(self) -> Error {
        Error::conflict(format!("a row of {self} was changed while it was being refreshed"))
    }
}

fn is_plain(relation: &Relation, own_schema: &str, checked_constraints: &[pg_sys::Oid]) -> bool {
    // SAFETY: reads the open relation's entry.
    let (table, class) = (relation.table(), unsafe { &*relation.data().rd_rel });
    table.kind() == RelationKind::Table
        && !(class.relhassubclass || class.relispartition || class.relhasrules)
        && relation.has_only_triggers_of(own_schema, checked_constraints)
        && relation.attributes().iter().all(|attribute| attribute.attgenerated == 0)
        && [pg_sys::ACL_INSERT, pg_sys::ACL_UPDATE, pg_sys::ACL_DELETE].into_iter().all(|it| table.allows(it))
}
