//! Appending to a change log and reading it back, with no SQL in between.
//!
//! A log is a heap without indexes. Its rows begin with two `bigint`s, the batch and the step, and go on with
//! some of the source's columns.

use std::ops::{Range, RangeInclusive};
use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_sys::{self, HeapTupleHeaderData};

use super::lock::Mode;
use super::memory::{Arena, in_process_memory};
use super::scope::unless_aborting;
use super::snapshot::RegisteredSnapshot;
use super::tuple::Projection;
use super::{Relation, Table, Tuple, Type, Value, check_for_interrupts, out_of_memory};
use crate::error::{Error, Result};

const LEADING_COLUMNS: usize = 2;
const HEADER_BYTES: usize = std::mem::offset_of!(HeapTupleHeaderData, t_bits);

/// How one table's rows become rows of one log. It lasts across transactions.
pub struct Layout {
    /// Where each of the log's columns after the leading two comes from.
    fields: Vec<Field>,
    /// Whether a stored row's bytes can follow the leading columns as they are.
    is_verbatim: bool,
    source: Table,
    desc: pg_sys::TupleDesc,
    types: Rc<LogTypes>,
}

#[derive(Clone, Copy)]
enum Field {
    Dropped,
    Stored(usize, Type),
    /// A virtual generated column, which no tuple holds.
    Computed(i16, Type),
}

/// For each of a log's columns: its type in the upper half, which is 0 once it is dropped, and its size and alignment.
#[derive(Default, PartialEq, Eq)]
struct LogTypes(Vec<u64>);

impl LogTypes {
    fn of(log: &Relation) -> Self {
        let word = |it: &pg_sys::FormData_pg_attribute| {
            u64::from(it.atttypid.to_u32()) << 32 | u64::from(it.attlen as u16) << 8 | it.attalign as u64
        };
        Self(log.attributes().iter().map(word).collect())
    }

    /// Rows fit any segment of their log, and still do after columns are added or dropped.
    fn assert_fit(&self, log: &Self) {
        let fits = |(&own, &logged): (&u64, &u64)| logged == own || logged == u64::from(own as u32);
        let all_fit = self.0.len() <= log.0.len() && self.0.iter().zip(&log.0).all(fits);
        assert!(all_fit, "rows were laid out for other columns than the log's");
    }
}

impl Layout {
    pub fn new(source: &Relation, log: &Relation) -> Result<Self> {
        let (given, logged) = (source.attributes(), log.attributes().split_off(LEADING_COLUMNS));
        let storage = |it: &pg_sys::FormData_pg_attribute| (it.attlen, it.attbyval, it.attalign);
        let field = |logged: &pg_sys::FormData_pg_attribute| {
            let same = |it: &&pg_sys::FormData_pg_attribute| it.attname.data == logged.attname.data;
            let fits = |it: &&pg_sys::FormData_pg_attribute| {
                storage(it) == storage(logged)
                    && (logged.attisdropped
                        || Type::of_attribute(it).is_readable_as(Type::of_attribute(logged)))
            };
            match given.iter().find(same).filter(fits) {
                _ if logged.attisdropped => Some(Field::Dropped),
                Some(it) if it.attgenerated as u8 == b'v' => {
                    Some(Field::Computed(it.attnum, Type::of_attribute(it)))
                }
                found => found.map(|it| Field::Stored(it.attnum as usize - 1, Type::of_attribute(it))),
            }
        };
        let fields: Vec<_> = logged.iter().map(field).collect::<Option<_>>().ok_or_else(|| {
            Error::wrong_state(format!("the change log of {} no longer has its columns", source.table()))
                .detail("The table was altered while pg_weir's event triggers were off.")
                .hint("Drop its flows and call weir.disable_change_feed, then create them again.")
        })?;
        let in_place = |(at, (field, (from, to))): (usize, (&Field, (_, _)))| match *field {
            Field::Stored(index, _) => index == at,
            Field::Dropped => storage(from) == storage(to) && from.attisdropped,
            Field::Computed(..) => false,
        };
        let is_verbatim = fields.len() == given.len()
            && fields.iter().zip(given.iter().zip(&logged)).enumerate().all(in_place);
        // SAFETY: the copy is made in a context that is never reset, and is freed by `drop`.
        let desc = in_process_memory(|| unsafe { pg_sys::CreateTupleDescCopy(log.data().rd_att) });
        Ok(Self { fields, is_verbatim, source: source.table(), desc, types: Rc::new(LogTypes::of(log)) })
    }

    fn value<'a>(&self, field: Field, tuple: Tuple<'a>) -> Value<'a> {
        let value = match field {
            Field::Dropped => Value::NULL,
            Field::Stored(index, data_type) => tuple.value(index, data_type),
            // SAFETY: the expression reads the table's own row, and its result lasts as long as the caller's
            // scratch memory. Such columns may use built-in functions only.
            Field::Computed(number, data_type) => unsafe {
                let expression =
                    pg_sys::build_column_default(self.source.open(Mode::Held).raw(), number.into());
                let state = pg_sys::ExecInitExpr(pg_sys::expression_planner(expression.cast()), null_mut());
                let (context, mut null) = (pg_sys::CreateStandaloneExprContext(), true);
                (*context).ecxt_scantuple = tuple.slot;
                let datum = pg_sys::ExecEvalExpr(state, context, &mut null);
                Value::new(datum, null, data_type)
            },
        };
        // A TOAST pointer would go bad once the source's row is vacuumed.
        value.fetched()
    }
}

impl Drop for Layout {
    fn drop(&mut self) {
        // SAFETY: made by `new`.
        unless_aborting(|| unsafe { pg_sys::FreeTupleDesc(self.desc) });
    }
}

/// Log rows in their stored form, waiting to be inserted together.
#[derive(Default)]
pub struct Buffer {
    words: Vec<u64>,
    /// Each row's length in bytes. The next row starts at the next word.
    lengths: Vec<u32>,
    /// What all of the rows fit.
    types: Rc<LogTypes>,
}

/// A place between two of a buffer's rows.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    row: usize,
    word: usize,
}

fn words_in(length: u32) -> usize {
    (length as usize).div_ceil(8)
}

impl Buffer {
    #[inline]
    pub fn end(&self) -> Position {
        Position { row: self.lengths.len(), word: self.words.len() }
    }

    #[inline]
    pub fn bytes_after(&self, start: Position) -> usize {
        (self.words.len() - start.word) * 8
    }

    pub fn remove(&mut self, rows: Range<Position>) {
        self.check(&rows);
        self.lengths.drain(rows.start.row..rows.end.row);
        self.words.drain(rows.start.word..rows.end.word);
    }

    /// Positions from before a removal could lead into the middle of a row.
    fn check(&self, rows: &Range<Position>) {
        let words: usize = self.lengths[rows.start.row..rows.end.row].iter().copied().map(words_in).sum();
        assert_eq!(rows.start.word + words, rows.end.word);
    }

    /// Adds a row of the layout's table.
    #[inline]
    pub fn push(&mut self, layout: &Layout, batch: i64, step: i64, tuple: Tuple) {
        tuple.assert_is_of(layout.source);
        if !(layout.is_verbatim && self.push_verbatim(layout, batch, step, tuple)) {
            self.form(layout, batch, step, layout.fields.iter().map(|&field| layout.value(field, tuple)));
        }
    }

    /// In the step column of the last row, replaces the bits that `mask` selects with those of `bits`.
    pub fn mark_last(&mut self, mask: i64, bits: i64) {
        let start = self.words.len() - words_in(*self.lengths.last().expect("there is a row"));
        // SAFETY: a row starts with its header.
        let offset = unsafe { (*self.words[start..].as_ptr().cast::<HeapTupleHeaderData>()).t_hoff };
        let step = &mut self.words[start + usize::from(offset) / 8 + 1];
        *step = *step & !mask as u64 | (bits & mask) as u64;
    }

    /// Adds a row given as a value for each of the log's columns after the leading two.
    pub fn push_values(&mut self, layout: &Layout, batch: i64, step: i64, values: &[Value]) {
        let mut values = values.iter().map(|&value| value.fetched());
        let next = |field: &Field| match *field {
            Field::Dropped => Value::NULL,
            Field::Stored(_, data_type) | Field::Computed(_, data_type) => {
                values.next().inspect(|value| _ = value.datum_as(data_type)).expect("a value for each column")
            }
        };
        self.form(layout, batch, step, layout.fields.iter().map(next));
    }

    fn form<'a>(&mut self, layout: &Layout, batch: i64, step: i64, values: impl Iterator<Item = Value<'a>>) {
        let values = [Value::int8(batch), Value::int8(step)].into_iter().chain(values);
        let (mut datums, mut nulls): (Vec<_>, Vec<_>) =
            values.map(|value| (value.datum(), value.is_null())).unzip();
        let (width, has_nulls) = (datums.len(), nulls.contains(&true));
        let (datums, nulls) = (datums.as_mut_ptr(), nulls.as_mut_ptr());
        // SAFETY: there is a datum of the right type for each column, and room for what the server measured.
        unsafe {
            let size = pg_sys::heap_compute_data_size(layout.desc, datums, nulls);
            let (header, data) = self.begin_row(layout, width, has_nulls, size);
            let bitmap = if has_nulls { header.cast::<u8>().add(HEADER_BYTES) } else { null_mut() };
            pg_sys::heap_fill_tuple(
                layout.desc,
                datums,
                nulls,
                data.cast(),
                size,
                &raw mut (*header).t_infomask,
                bitmap,
            );
        }
    }

    /// Copies the stored row's bytes. False if it has a TOASTed value, or lacks columns that were added later.
    #[inline]
    fn push_verbatim(&mut self, layout: &Layout, batch: i64, step: i64, tuple: Tuple) -> bool {
        let width = layout.fields.len();
        let Some(stored) = tuple.stored() else { return false };
        // SAFETY: the leading columns take two aligned words, so the row's own alignment carries over.
        unsafe {
            let (from, flags) = (stored.t_data.cast::<u8>(), u32::from((*stored.t_data).t_infomask));
            if flags & pg_sys::HEAP_HASEXTERNAL != 0
                || usize::from(pg_sys::HeapTupleHeaderGetNatts(stored.t_data)) != width
            {
                return false;
            }
            let (offset, has_nulls) =
                (usize::from((*stored.t_data).t_hoff), flags & pg_sys::HEAP_HASNULL != 0);
            let size = stored.t_len as usize - offset;
            let (header, data) = self.begin_row(layout, width + LEADING_COLUMNS, has_nulls, size + 16);
            (*header).t_infomask = (flags & (pg_sys::HEAP_HASNULL | pg_sys::HEAP_HASVARWIDTH)) as u16;
            data.cast::<[i64; 2]>().write([batch, step]);
            data.add(16).copy_from_nonoverlapping(from.add(offset), size);
            if has_nulls {
                let old = std::slice::from_raw_parts(from.add(HEADER_BYTES), width.div_ceil(8));
                let mut carry = 0b11;
                for at in 0..(width + LEADING_COLUMNS).div_ceil(8) {
                    let byte = old.get(at).copied().unwrap_or(0);
                    header.cast::<u8>().add(HEADER_BYTES + at).write(byte << LEADING_COLUMNS | carry);
                    carry = byte >> (8 - LEADING_COLUMNS);
                }
            }
        }
        true
    }

    /// Appends zeroed space for a row, and gives its header and the start of its data.
    #[inline]
    fn begin_row(
        &mut self,
        layout: &Layout,
        width: usize,
        has_nulls: bool,
        size: usize,
    ) -> (*mut HeapTupleHeaderData, *mut u8) {
        if self.types != layout.types {
            self.types.assert_fit(&layout.types);
            self.types = layout.types.clone();
        }
        let offset = (HEADER_BYTES + if has_nulls { width.div_ceil(8) } else { 0 }).next_multiple_of(8);
        let start = self.words.len();
        let length = u32::try_from(offset + size).expect("a row is under 4 GB");
        out_of_memory::reserve(&mut self.words, words_in(length));
        self.words.resize(start + words_in(length), 0);
        self.lengths.push(length);
        // SAFETY: the room was just made, and is aligned.
        unsafe {
            let header = self.words.as_mut_ptr().add(start).cast::<HeapTupleHeaderData>();
            ((*header).t_infomask2, (*header).t_hoff) = (width as u16, offset as u8);
            (header, header.cast::<u8>().add(offset))
        }
    }

    /// Inserts the rows from `start` on into `log`, which the caller has locked, and tells `placed` each one's block.
    pub fn insert_into(&mut self, log: Table, start: Position, mut placed: impl FnMut(u32)) {
        if start == self.end() {
            return;
        }
        self.check(&(start..self.end()));
        let (log, mut next) = (log.open(Mode::Held), self.words[start.word..].as_mut_ptr());
        log.assert_has_storage();
        self.types.assert_fit(&LogTypes::of(&log));
        // SAFETY: each row is a whole tuple of the log. A slot that claims to own its tuple isn't copied by the
        // insert, and these slots are never cleared. The insert only stamps the header, which the next one does anew.
        unsafe {
            let tuple = |&t_len: &u32| {
                let t_data = next.cast();
                next = next.add(words_in(t_len));
                pg_sys::HeapTupleData { t_len, t_data, ..Default::default() }
            };
            let mut tuples: Vec<_> = self.lengths[start.row..].iter().map(tuple).collect();
            let slot = |tuple: &mut pg_sys::HeapTupleData| {
                let mut slot = pg_sys::HeapTupleTableSlot { tuple, ..Default::default() };
                slot.base.tts_ops = &raw const pg_sys::TTSOpsHeapTuple;
                slot.base.tts_flags = pg_sys::TTS_FLAG_SHOULDFREE as u16;
                slot
            };
            let mut slots: Vec<_> = tuples.iter_mut().map(slot).collect();
            let mut pointers: Vec<_> = slots.iter_mut().map(|slot| &raw mut slot.base).collect();
            // Free space in old pages would scatter a batch.
            let (command, options) = (pg_sys::GetCurrentCommandId(true), pg_sys::HEAP_INSERT_SKIP_FSM as i32);
            // With a bulk state the server keeps its page pinned, and from version 16 adds all the pages at once.
            let bulk = if self.bytes_after(start) > pg_sys::BLCKSZ as usize {
                pg_sys::GetBulkInsertState()
            } else {
                null_mut()
            };
            pg_sys::heap_multi_insert(
                log.raw(),
                pointers.as_mut_ptr(),
                pointers.len() as i32,
                command,
                options,
                bulk,
            );
            if !bulk.is_null() {
                pg_sys::FreeBulkInsertState(bulk);
            }
            slots.iter().for_each(|slot| placed(pgrx::itemptr::item_pointer_get_both(slot.base.tts_tid).0));
        }
    }
}

/// Inserts rows into one of our own tables, ignoring any triggers and constraints. It refuses an index on an expression.
pub struct Appender {
    indexes: pg_sys::CatalogIndexState,
    table: Relation,
    _memory: Arena,
}

impl Appender {
    /// Takes every lock, so that [`Self::append`] waits for none.
    pub fn open(table: Table) -> Self {
        let (table, memory) = (table.open(Mode::RowExclusive), Arena::new());
        table.assert_has_storage();
        // SAFETY: the table is open, and stays so until the indexes are closed.
        let indexes = memory.run(|| unsafe { pg_sys::CatalogOpenIndexes(table.raw()) });
        // SAFETY: the array has a description of each index.
        let is_plain = unsafe {
            let info = |at| &**(*indexes).ri_IndexRelationInfo.add(at);
            (0..(*indexes).ri_NumIndices as usize).all(|at| info(at).ii_Expressions.is_null())
        };
        assert!(is_plain, "{} has an index on an expression", table.table());
        Self { indexes, table, _memory: memory }
    }

    pub fn append<const WIDTH: usize>(&self, values: [Value; WIDTH]) {
        let attributes = self.table.attributes();
        assert_eq!(attributes.len(), WIDTH);
        let mut types = attributes.iter().map(Type::of_attribute);
        let mut datums = values.map(|value| value.datum_as(types.next().expect("just counted")));
        let mut nulls = values.map(Value::is_null);
        // SAFETY: there is a datum of the right type for each column.
        unsafe {
            let tuple =
                pg_sys::heap_form_tuple(self.table.data().rd_att, datums.as_mut_ptr(), nulls.as_mut_ptr());
            pg_sys::CatalogTupleInsertWithInfo(self.table.raw(), tuple, self.indexes);
        }
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        // SAFETY: opened by `open`.
        self.table.scope.release(|| unsafe { pg_sys::CatalogCloseIndexes(self.indexes) });
    }
}

/// Reads chosen blocks of a log.
pub struct BlockReader {
    scan: pg_sys::TableScanDesc,
    slot: *mut pg_sys::TupleTableSlot,
    projection: Projection,
    snapshot: RegisteredSnapshot,
    _log: Relation,
    scratch: Arena,
    memory: Arena,
}

impl BlockReader {
    pub fn open(log: Table, columns: &[&str]) -> Result<Self> {
        let (log, snapshot, memory) = (log.open(Mode::AccessShare), RegisteredSnapshot::now(), Arena::new());
        log.assert_has_storage();
        let projection = Projection::new(log.fields(columns)?);
        let (mut first, mut last) = bounds(&(0..=0));
        // SAFETY: the relation, the snapshot and the memory outlive the scan.
        let (scan, slot) = memory.run(|| unsafe {
            let scan = pg_sys::table_beginscan_tidrange(log.raw(), snapshot.raw(), &mut first, &mut last);
            (scan, pg_sys::table_slot_create(log.raw(), null_mut()))
        });
        Ok(Self { scan, slot, projection, snapshot, _log: log, scratch: Arena::new(), memory })
    }

    pub fn for_each(
        &mut self,
        blocks: &RangeInclusive<u32>,
        mut visit: impl FnMut(&[Value]) -> Result,
    ) -> Result {
        self.snapshot.scope.assert_running();
        let (mut first, mut last) = bounds(blocks);
        let forward = pg_sys::ScanDirection::ForwardScanDirection;
        // SAFETY: the slot keeps its row until the next is fetched.
        unsafe {
            self.memory.run(|| pg_sys::table_rescan_tidrange(self.scan, &mut first, &mut last));
            while self.memory.run(|| pg_sys::table_scan_getnextslot_tidrange(self.scan, forward, self.slot)) {
                check_for_interrupts();
                let values = self.projection.project(Tuple::new(self.slot));
                self.scratch.scratch(|| visit(values))?;
            }
        }
        Ok(())
    }
}

impl Drop for BlockReader {
    fn drop(&mut self) {
        // SAFETY: both were made by `open`.
        self.snapshot.scope.release(|| unsafe {
            pg_sys::ExecDropSingleTupleTableSlot(self.slot);
            pg_sys::table_endscan(self.scan);
        });
    }
}

fn bounds(blocks: &RangeInclusive<u32>) -> (pg_sys::ItemPointerData, pg_sys::ItemPointerData) {
    let (mut first, mut last) = Default::default();
    pgrx::itemptr::item_pointer_set_all(&mut first, *blocks.start(), 1);
    pgrx::itemptr::item_pointer_set_all(&mut last, *blocks.end(), u16::MAX);
    (first, last)
}
