//! Rows as the executor holds them, and where they are stored.

use std::marker::PhantomData;

use pgrx::pg_sys::{self, Oid};

use super::types::attributes;
use super::{Column, Table, Type, Value};

/// A row of a table, with all its attributes, dropped ones too.
#[derive(Clone, Copy)]
pub struct Tuple<'a> {
    pub(super) slot: *mut pg_sys::TupleTableSlot,
    /// `INVALID` for a tuple that never leaves this folder.
    table: Oid,
    lifetime: PhantomData<&'a ()>,
}

impl<'a> Tuple<'a> {
    /// # Safety
    /// `slot` holds a row for `'a`.
    pub(super) unsafe fn new(slot: *mut pg_sys::TupleTableSlot) -> Self {
        Self { slot, table: Oid::INVALID, lifetime: PhantomData }
    }

    /// # Safety
    /// `slot` holds a row of `table` for `'a`.
    pub(super) unsafe fn of_table(slot: *mut pg_sys::TupleTableSlot, table: Table) -> Self {
        Self { slot, table: table.0, lifetime: PhantomData }
    }

    /// For code that knows the types of that table's columns, and would misread another's.
    #[inline]
    pub(super) fn assert_is_of(self, table: Table) {
        assert!(self.table == table.0, "a row was taken for one of another table");
    }

    /// The attribute at `index`, which must be of `data_type`.
    #[inline]
    pub(super) fn value(self, index: usize, data_type: Type) -> Value<'a> {
        self.deform(index + 1);
        // SAFETY: the slot has been deformed that far.
        unsafe {
            Value::new(*(*self.slot).tts_values.add(index), *(*self.slot).tts_isnull.add(index), data_type)
        }
    }

    /// Makes the first `count` attributes readable.
    #[inline]
    fn deform(self, count: usize) {
        // SAFETY: the slot holds a row, with at least that many attributes.
        unsafe {
            if ((*self.slot).tts_nvalid as usize) < count {
                assert!(count <= (*(*self.slot).tts_tupleDescriptor).natts as usize);
                pg_sys::slot_getsomeattrs_int(self.slot, count as i32);
            }
        }
    }

    /// The row as a heap stores it, if the slot has that.
    #[inline]
    pub(super) fn stored(self) -> Option<&'a pg_sys::HeapTupleData> {
        // SAFETY: both kinds of slot begin as a heap tuple's does.
        unsafe {
            let kind = (*self.slot).tts_ops;
            let is_heap = kind == &raw const pg_sys::TTSOpsBufferHeapTuple
                || kind == &raw const pg_sys::TTSOpsHeapTuple;
            is_heap.then(|| (*self.slot.cast::<pg_sys::HeapTupleTableSlot>()).tuple.as_ref()).flatten()
        }
    }

    /// The id of the command that inserted the row, which this transaction must have done.
    pub fn inserted_by(self) -> Option<u32> {
        // SAFETY: the header's command ids can be read.
        self.header_for_command_ids().map(|header| unsafe { pg_sys::HeapTupleHeaderGetCmin(header) })
    }

    /// The id of the command that deleted the row, if that moved it to another partition. This transaction must have
    /// deleted it.
    pub fn moved_by(self) -> Option<u32> {
        let header = self.header_for_command_ids()?;
        // SAFETY: reads the header, which no one else changes while the delete is uncommitted.
        unsafe {
            let is_moved = u32::from((*header).t_ctid.ip_posid) == pg_sys::MovedPartitionsOffsetNumber;
            is_moved.then(|| pg_sys::HeapTupleHeaderGetCmax(header))
        }
    }

    /// A combined command id is an index into the memory of the transaction that inserted the row, so that must be ours.
    fn header_for_command_ids(self) -> Option<pg_sys::HeapTupleHeader> {
        // SAFETY: reads the header and the transaction's state.
        self.stored().map(|row| row.t_data).filter(|&header| unsafe {
            u32::from((*header).t_infomask) & pg_sys::HEAP_COMBOCID == 0
                || pg_sys::TransactionIdIsCurrentTransactionId((*header).t_choice.t_heap.t_xmin)
        })
    }

    pub(super) fn id(self) -> RowId {
        // SAFETY: the slot holds a row.
        unsafe { RowId { table: (*self.slot).tts_tableOid, tid: (*self.slot).tts_tid } }
    }
}

pub enum RowChange<'a> {
    Insert(Tuple<'a>),
    Update { old: Tuple<'a>, new: Tuple<'a> },
    Delete(Tuple<'a>),
}

/// Reads some attributes of each tuple into one reused buffer.
pub(super) struct Projection {
    /// The index of each value's attribute.
    indexes: Vec<usize>,
    /// How many attributes must be deformed to reach them all.
    width: usize,
    values: Vec<Value<'static>>,
}

impl Projection {
    pub fn new(fields: Vec<(usize, Type)>) -> Self {
        let (indexes, values): (Vec<_>, _) =
            fields.into_iter().map(|(index, data_type)| (index, Value::null(data_type))).unzip();
        Self { width: indexes.iter().max().map_or(0, |last| last + 1), indexes, values }
    }

    /// # Safety
    /// `desc` is valid, and describes every tuple that is passed to [`Self::project`].
    pub unsafe fn all(desc: pg_sys::TupleDesc) -> Self {
        // SAFETY: the caller's promise.
        Self::new(unsafe { attributes(desc) }.map(Type::of_attribute).enumerate().collect())
    }

    #[inline]
    pub fn project<'a>(&'a mut self, tuple: Tuple<'a>) -> &'a [Value<'a>] {
        // SAFETY: the slot holds a row of these types, is deformed before it is read, and the values leave only with
        // its lifetime.
        unsafe {
            tuple.deform(self.width);
            let (datums, nulls) = ((*tuple.slot).tts_values, (*tuple.slot).tts_isnull);
            for (value, &index) in self.values.iter_mut().zip(&self.indexes) {
                value.set(*datums.add(index), *nulls.add(index));
            }
        }
        &self.values
    }
}

/// Where one version of a row is stored.
#[derive(Clone, Copy, Debug)]
pub struct RowId {
    pub(super) table: Oid,
    pub(super) tid: pg_sys::ItemPointerData,
}

impl RowId {
    /// The two columns that hold a `RowId` in a row set.
    pub fn columns() -> [Column; 2] {
        [Column::new("__weir_table", Type::OID), Column::new("__weir_row", Type::TID)]
    }

    /// From a row's `tableoid` and `ctid`.
    pub fn from_values(table: Value, tid: Value) -> Self {
        Self::of(Table(table.get()), tid).expect("a row has a ctid")
    }

    /// From the `ctid` of a row of `table`. `None` for NULL.
    pub fn of(table: Table, tid: Value) -> Option<Self> {
        // SAFETY: the datum has a TID's size.
        (!tid.is_null())
            .then(|| Self { table: table.0, tid: unsafe { *tid.datum_as(Type::TID).cast_mut_ptr() } })
    }

    /// A number that orders TIDs as they are stored.
    pub fn sort_key(tid: Value) -> i64 {
        let bytes = tid.bytes();
        bytes.chunks(2).fold(0, |key, part| key << 16 | i64::from(u16::from_ne_bytes([part[0], part[1]])))
    }

    /// As `tableoid` and `ctid`.
    pub fn values(&self) -> [Value<'_>; 2] {
        // SAFETY: each datum is of its type, and the second borrows `self`.
        unsafe {
            [
                Value::new(self.table.into(), false, Type::OID),
                Value::new((&raw const self.tid).into(), false, Type::TID),
            ]
        }
    }
}

/// Appends rows to one of the server's tuple stores, checking their types.
pub(super) struct StoreWriter {
    pub store: *mut pg_sys::Tuplestorestate,
    pub desc: pg_sys::TupleDesc,
    types: Vec<Type>,
    datums: Vec<pg_sys::Datum>,
    nulls: Vec<bool>,
}

impl StoreWriter {
    /// # Safety
    /// `desc` describes the store's rows, and both exist whenever a row is pushed.
    pub unsafe fn new(store: *mut pg_sys::Tuplestorestate, desc: pg_sys::TupleDesc) -> Self {
        // SAFETY: the caller's promise.
        let types: Vec<_> = unsafe { attributes(desc) }.map(Type::of_attribute).collect();
        let (datums, nulls) = (vec![pg_sys::Datum::null(); types.len()], vec![true; types.len()]);
        Self { store, desc, types, datums, nulls }
    }

    #[inline]
    pub fn push<'a>(&mut self, values: impl Iterator<Item = Value<'a>>) {
        let Self { store, desc, types, datums, nulls } = self;
        let count = values.fold(0, |at, value| {
            (datums[at], nulls[at]) = (value.datum_as(types[at]), value.is_null());
            at + 1
        });
        assert_eq!(count, types.len());
        // SAFETY: there is a datum of the right type for each column, and the store copies them.
        unsafe { pg_sys::tuplestore_putvalues(*store, *desc, datums.as_mut_ptr(), nulls.as_mut_ptr()) }
    }
}
