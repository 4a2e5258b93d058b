//! Writing inserted and deleted rows to a table. A delete and an insert with the same locator become one update.

use std::collections::HashMap;

use crate::error::{Error, Result, SqlState};
use crate::flow::table;
use crate::netting::{self, Difference, Netting};
use crate::pg::lock::Mode;
use crate::pg::{self, Column, IndexProbe, Row, RowId, RowSet, Seek, Table, Value, row_hash};
use crate::writer::{Writer, Written};

/// A view's table, or a state table.
pub struct TableEditor {
    pub table: Table,
    pub columns: Vec<Column>,
    /// The positions of the columns that tell rows apart: those of the table's locator index, if it has one.
    locator: Vec<usize>,
    /// Whether a delete and an insert with the same locator may become an update. That could break a user's unique
    /// index on other columns, if only for a moment.
    may_update: bool,
}

impl TableEditor {
    /// `locator` is used only if the table has no locator index yet.
    pub fn new(table: Table, columns: Vec<Column>, locator: &[usize]) -> Self {
        let relation = table.open(Mode::RowExclusive);
        let position = |name: &String| columns.iter().position(|column| column.name == *name);
        let indexed = relation
            .row_hash_index()
            .and_then(|it| it.columns.iter().map(position).collect::<Option<Vec<_>>>());
        let locator = indexed.unwrap_or_else(|| locator.to_vec());
        let is_located = |name: &String| position(name).is_some_and(|at| locator.contains(&at));
        let may_update =
            !locator.is_empty() && relation.unique_columns().is_some_and(|it| it.iter().all(is_located));
        Self { table, columns, locator, may_update }
    }

    fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| column.name.as_str()).collect()
    }

    pub fn writer(&self) -> Result<Writer> {
        table::writer(self.table, &self.columns)
    }

    fn insert_all(&self, rows: &RowSet) -> Result<Written> {
        let mut writer = self.writer()?;
        rows.for_each(|values| writer.insert(values))?;
        writer.finish()
    }

    pub fn buffer(&self) -> EditBuffer<'_> {
        EditBuffer {
            editor: self,
            edits: Vec::new(),
            bytes: 0,
            limit: pg::hash_memory_limit(),
            inserts: RowSet::new(self.columns.clone()),
            written: Written::default(),
        }
    }

    /// Makes the table equal to `rows`.
    pub fn reconcile(&self, rows: &RowSet) -> Result<Written> {
        if self.table.open(Mode::Held).blocks() == 0 {
            return self.insert_all(rows);
        }
        let mut buffer = self.buffer();
        let produce = |visit: &mut dyn FnMut(&[Value]) -> Result| rows.for_each(visit);
        netting::compare(self.table, &self.columns, None, produce, |difference| match difference {
            Difference::Missing(values) => buffer.add(values, Edit::Insert),
            Difference::Extra(id, values) => buffer.add(values, Edit::Delete(Some(id))),
        })?;
        buffer.finish()
    }

    /// Writes net changes, whose last column is their sign.
    pub fn apply(&self, changes: &RowSet) -> Result<Written> {
        let mut buffer = self.buffer();
        changes.for_each(|values| {
            let (sign, values) = values.split_last().expect("a change has a sign");
            buffer.add(values, if sign.get::<i32>() > 0 { Edit::Insert } else { Edit::Delete(None) })
        })?;
        buffer.finish()
    }

    /// For each copy of a `wanted` row, deletes one row that has its values at `positions`, if there is one, and shows
    /// it to `visit`. The positions must include the locator's.
    pub fn delete_matching(
        &self,
        positions: &[usize],
        wanted: Netting,
        mut visit: impl FnMut(&[Value]),
    ) -> Result {
        let hashed: Option<Vec<_>> =
            self.locator.iter().map(|at| positions.iter().position(|it| it == at)).collect();
        let (Some(hashed), Some(mut probe)) = (hashed, IndexProbe::by_row_hash(self.table, &self.names())?)
        else {
            return Err(Error::wrong_state(format!("{} lacks the index that finds its rows", self.table)));
        };
        let mut writer = self.writer()?;
        wanted.for_each(|values, _, copies| {
            let (hash, mut ids) = (row_hash(hashed.iter().map(|&at| values[at])), Vec::new());
            probe.visit(&[Value::int8(hash)], Seek::Ascending, |id, row| {
                if positions.iter().zip(values).all(|(&at, value)| value.is_identical(row[at])) {
                    ids.push(id);
                    visit(row);
                }
                (ids.len() as i64) < copies
            });
            ids.into_iter().try_for_each(|id| writer.delete(id))
        })?;
        drop(probe);
        writer.finish().map(drop)
    }
}

#[derive(Clone, Copy)]
pub enum Edit {
    /// Without an id, the row is found by its values.
    Delete(Option<RowId>),
    Insert,
}

struct PendingEdit {
    hash: i64,
    edit: Edit,
    row: Row,
}

/// Gathers edits by locator, for as long as memory allows. Inserts wait until all deletes are done.
pub struct EditBuffer<'a> {
    editor: &'a TableEditor,
    edits: Vec<PendingEdit>,
    bytes: usize,
    limit: usize,
    inserts: RowSet,
    written: Written,
}

impl EditBuffer<'_> {
    pub fn add(&mut self, values: &[Value], edit: Edit) -> Result {
        if matches!(edit, Edit::Insert) && !self.editor.may_update {
            self.inserts.push(values);
            return Ok(());
        }
        let hash = row_hash(self.editor.locator.iter().map(|&at| values[at]));
        let row = Row::new(if matches!(edit, Edit::Delete(Some(_))) { &[] } else { values });
        self.bytes += row.size() + 2 * size_of::<PendingEdit>();
        self.edits.push(PendingEdit { hash, edit, row });
        if self.bytes > self.limit { self.flush() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Written> {
        self.flush()?;
        if !self.inserts.is_empty() {
            self.written += self.editor.insert_all(&self.inserts)?;
        }
        Ok(self.written)
    }

    fn flush(&mut self) -> Result {
        if self.edits.is_empty() {
            return Ok(());
        }
        // They often come nearly in order, which this sort profits from.
        self.edits.sort_by_key(|it| (it.hash, matches!(it.edit, Edit::Insert)));
        let mut probe = IndexProbe::by_row_hash(self.editor.table, &self.editor.names())?;
        let (mut writer, mut ids, mut scratch) = (self.editor.writer()?, Vec::new(), pg::Scratch::default());
        for same_hash in self.edits.chunk_by(|left, right| left.hash == right.hash) {
            let (deletes, inserts) =
                same_hash.split_at(same_hash.partition_point(|it| matches!(it.edit, Edit::Delete(_))));
            ids.extend(
                deletes.iter().filter_map(|it| if let Edit::Delete(id) = it.edit { id } else { None }),
            );
            if ids.len() < deletes.len() {
                scratch.run(|| probe.iter_mut().for_each(|probe| find(probe, deletes, &mut ids)));
            }
            if ids.len() < deletes.len() {
                let message = format!("{} lacks a row that should be there", self.editor.table);
                return Err(Error::new(SqlState::ERRCODE_DATA_EXCEPTION, message));
            }
            for PendingEdit { row, .. } in inserts {
                match ids.pop() {
                    Some(id) => writer.update(id, row.values())?,
                    None => self.inserts.push(row.values()),
                }
            }
            ids.drain(..).try_for_each(|id| writer.delete(id))?;
        }
        drop(probe);
        self.written += writer.finish()?;
        self.edits.clear();
        self.bytes = 0;
        Ok(())
    }
}

/// Finds a stored row for each of `wanted`, which share a hash, in one pass over the rows that have it.
fn find(probe: &mut IndexProbe, wanted: &[PendingEdit], ids: &mut Vec<RowId>) {
    let image = |values: &[Value]| {
        let mut image = Vec::new();
        values.iter().for_each(|value| value.append_image(&mut image));
        image
    };
    let mut missing: HashMap<Vec<u8>, usize> = HashMap::new();
    if wanted.len() > 1 {
        wanted.iter().for_each(|it| *missing.entry(image(it.row.values())).or_default() += 1);
    }
    probe.visit(&[Value::int8(wanted[0].hash)], Seek::Ascending, |id, values| {
        let is_wanted = match wanted {
            [only] => netting::are_identical(only.row.values(), values),
            _ => {
                missing.get_mut(&image(values)).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
            }
        };
        ids.extend(is_wanted.then_some(id));
        ids.len() < wanted.len()
    });
}
