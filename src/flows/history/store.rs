//! The target and its notes, as a fold sees them: one key at a time.

use std::cmp::Ordering;

use weir_core::history::versions::{self, Find, Version};
use weir_core::history::{Model, Presence, latest};

use super::arguments::INFERRED;
use super::inferred::{Placeholder, Removals};
use super::plan::TableLayout;
use super::shape::{NOTE_AT, NOTE_COLUMNS, notes_of};
use crate::catalog::Dataset;
use crate::error::{Error, Result};
use crate::flow::keyed;
use crate::pg::{Column, Comparator, IndexProbe, Row, RowId, Scalar, Seek, Table, ToValue, Value};
use crate::writer::{Writer, Written};

/// A table to look keys up in, and to write.
struct KeyedTable<'a> {
    table: Table,
    columns: Vec<String>,
    /// One for each partition that has rows.
    probes: Vec<IndexProbe>,
    writer: Option<Writer>,
    /// See [`TableLayout::keys_compete`].
    keys_compete: bool,
    /// The leading columns, whose values come from the flow's query. The writer checks them for NULLs.
    given: &'a [Column],
}

impl KeyedTable<'_> {
    /// `columns` begin with the key. Rows of one key are ordered by the column `ordering`.
    fn open(table: Table, columns: Vec<String>, key_count: usize, ordering: Option<&str>) -> Result<Self> {
        let names: Vec<_> = columns.iter().map(String::as_str).collect();
        let probes = keyed::probes(table, &names[..key_count], ordering, &names)?;
        Ok(Self { table, columns, probes, writer: None, keys_compete: false, given: &[] })
    }

    /// Most refreshes write no note, so a writer is opened when it is first needed.
    fn writer(&mut self) -> Result<&mut Writer> {
        if self.writer.is_none() {
            let open = if self.keys_compete { Writer::open_reordering } else { Writer::open };
            let writer = open(self.table, &self.columns.iter().map(String::as_str).collect::<Vec<_>>())?;
            self.writer = Some(writer.checking_nulls(self.table, self.given));
        }
        Ok(self.writer.as_mut().expect("just opened"))
    }

    #[inline]
    fn write(&mut self, id: Option<RowId>, values: &[Value]) -> Result {
        match id {
            Some(id) => self.writer()?.update(id, values),
            None => self.writer()?.insert(values),
        }
    }

    fn finish(self, removals: Option<Removals>) -> Result<Written> {
        drop(self.probes);
        match (self.writer, removals) {
            (Some(writer), Some(removals)) => removals.finish(writer),
            (writer, _) => writer.map_or(Ok(Written::default()), Writer::finish),
        }
    }
}

pub struct Store<'a> {
    dataset: &'a Dataset,
    layout: &'a TableLayout,
    pub key: Row,
    placeholder: Placeholder,
    /// Opened at the first delete. The inner `None` means that no facts refer to the table.
    removals: Option<Option<Removals>>,
    /// For type 1: no event before this counts.
    pub truncated_at: Option<Scalar>,
    /// False where events never come late, as from snapshots.
    pub keeps_latest_notes: bool,
    rows: KeyedTable<'a>,
    notes: KeyedTable<'a>,
    key_order: Vec<Comparator>,
    sequence_order: Comparator,
    /// Each tracked column's position, and its order if it has one.
    tracked: Vec<(usize, Option<Comparator>)>,
    sequence_position: Option<usize>,
}

impl<'a> Store<'a> {
    pub fn open(dataset: &'a Dataset, layout: &'a TableLayout) -> Result<Self> {
        let shape = &layout.shape;
        let comparator = |column: &Column| {
            Comparator::new(column)
                .ok_or_else(|| Error::wrong_state(format!("type {} has no order", column.type_label())))
        };
        let flag = layout.has_placeholders.then_some(INFERRED);
        let names =
            shape.names().into_iter().chain(shape.validity.iter().flatten().map(String::as_str)).chain(flag);
        let names = names.map(str::to_owned);
        let noted = shape.noted().iter().map(|it| it.note_column().to_string());
        let noted = noted.chain([NOTE_AT, NOTE_COLUMNS].map(str::to_owned));
        let start = shape.validity.as_ref().map(|[start, _]| start.as_str());
        let tracked =
            shape.columns.iter().enumerate().filter(|(_, field)| field.is_tracked && start.is_some());
        Ok(Self {
            dataset,
            layout,
            placeholder: Placeholder::Unseen,
            removals: None,
            key: Row::new(&vec![Value::NULL; shape.key_count]),
            truncated_at: None,
            keeps_latest_notes: true,
            rows: KeyedTable {
                keys_compete: layout.keys_compete,
                given: &layout.columns,
                ..KeyedTable::open(dataset.table, names.collect(), shape.key_count, start)?
            },
            notes: KeyedTable::open(
                notes_of(dataset),
                noted.collect(),
                shape.key_count,
                start.map(|_| NOTE_AT),
            )?,
            key_order: layout.keys().iter().map(comparator).collect::<Result<_>>()?,
            sequence_order: comparator(&layout.sequence)?,
            tracked: tracked.map(|(at, _)| (at, Comparator::new(&layout.columns[at]))).collect(),
            sequence_position: shape.columns.iter().position(|field| Some(field.id) == shape.sequence_column),
        })
    }

    /// From now on the target's rows go to `writer`, and notes go nowhere.
    pub fn start_dry_run(&mut self, writer: Writer) {
        (self.rows.writer, self.notes.writer) = (Some(writer), Some(Writer::dry_run(|_, _| {})));
        self.removals = Some(None);
    }

    /// Returns what was written to the target, without the notes.
    pub fn finish(self) -> Result<Written> {
        self.notes.finish(None)?;
        self.rows.finish(self.removals.flatten())
    }

    #[inline]
    pub fn begin_key(&mut self, key: Row) {
        (self.key, self.placeholder) = (key, Placeholder::Unseen);
    }

    /// Whether a row that a probe found is a real one. If it is a placeholder, it is remembered for overwriting.
    #[inline]
    fn is_real(layout: &TableLayout, placeholder: &mut Placeholder, id: RowId, values: &[Value]) -> bool {
        let is_inferred = layout.has_placeholders && values.last().and_then(|flag| flag.get()) == Some(true);
        if is_inferred {
            placeholder.notice(id);
        }
        !is_inferred
    }

    /// A key's first new row takes the place of its placeholder.
    #[inline]
    fn write_real(&mut self, id: Option<RowId>, values: &[Value], validity: &[Value]) -> Result {
        let flag = if self.layout.has_placeholders { &[Value::FALSE][..] } else { &[] };
        let id = id.or_else(|| self.placeholder.fill());
        if validity.is_empty() && flag.is_empty() {
            return self.rows.write(id, values);
        }
        self.rows.write(id, &[values, validity, flag].concat())
    }

    /// The present key. The field `key` may hold a whole row, of which these are the first values.
    pub fn key_values(&self) -> &[Value<'_>] {
        &self.key.values()[..self.key_order.len()]
    }

    #[inline]
    pub fn is_at(&self, values: &[Value]) -> bool {
        let is_equal =
            |(order, (&left, &right)): (&Comparator, (&Value, &Value))| order.compare(left, right).is_eq();
        self.key_order.iter().zip(self.key_values().iter().zip(values)).all(is_equal)
    }

    /// The key's row, or for type 2 its version that is open, and that has begun by `at` if that is given.
    pub fn current_values(&mut self, at: Option<&Scalar>) -> Option<Row> {
        if self.layout.shape.validity.is_none() {
            return latest::Store::find_row(self).map(|(_, values)| values);
        }
        let last = versions::Store::find_version(self, Find::Last).filter(|last| last.end.is_none())?;
        at.is_none_or(|at| self.order(&last.start, at).is_le()).then_some(last.values)
    }

    /// What is stored of the key's event with this sequence.
    pub fn values_at(&mut self, at: &Scalar) -> Option<Row> {
        if self.layout.shape.validity.is_none() {
            let (row, notes) = (self.current_values(None)?, latest::Store::find_notes(self));
            let is_it = |sequence: &Scalar| self.order(sequence, at).is_eq();
            let Some((_, note)) = notes.into_iter().rfind(|(_, note)| is_it(&note.at)) else {
                return latest::Store::sequence_of(self, &row).is_some_and(|it| is_it(&it)).then_some(row);
            };
            let supplies = note.supplies?;
            let is_from_other_event = |at: &usize| !supplies.is_empty() && !supplies.contains(at);
            let others: Vec<_> = (0..row.values().len()).filter(is_from_other_event).collect();
            return Some(self.overlay(&row, None, &others));
        }
        match versions::Store::find_note(self, Find::FirstFrom(at)) {
            Some(note) if self.order(&note.at, at).is_eq() => note.given,
            _ => versions::Store::find_version(self, Find::FirstFrom(at))
                .filter(|row| self.order(&row.start, at).is_eq())
                .map(|row| row.values),
        }
    }

    /// The first sequence, from `at` on, at which a stored event gives the key values.
    pub fn first_upsert_from(&mut self, at: &Scalar) -> Option<Scalar> {
        if self.layout.shape.validity.is_none() {
            let mut notes = latest::Store::find_notes(self).into_iter().map(|(_, note)| note);
            return notes.find(|it| it.supplies.is_some() && self.order(&it.at, at).is_ge()).map(|it| it.at);
        }
        let version = versions::Store::find_version(self, Find::FirstFrom(at)).map(|it| it.start);
        let note = versions::Store::find_note(self, Find::FirstFrom(at)).filter(|it| it.given.is_some());
        version.into_iter().chain(note.map(|it| it.at)).min_by(|left, right| self.order(left, right))
    }

    /// The one row, among all partitions', that `find` means. `order` compares rows of different partitions.
    #[inline]
    fn find<T>(
        probes: &mut [IndexProbe],
        key: &[Value],
        find: &Find<Scalar>,
        order: impl Fn(&T, &T) -> Ordering,
        mut read: impl FnMut(RowId, &[Value]) -> Option<T>,
    ) -> Option<T> {
        let (seek, wanted) = match *find {
            Find::First => (Seek::Ascending, Ordering::Less),
            Find::FirstFrom(at) => (Seek::From(at.value()), Ordering::Less),
            Find::FirstAfter(at) => (Seek::After(at.value()), Ordering::Less),
            Find::Last => (Seek::Descending, Ordering::Greater),
            Find::LastBefore(at) => (Seek::Before(at.value()), Ordering::Greater),
        };
        let mut best = None;
        for probe in probes {
            probe.visit(key, seek, |id, values| {
                let Some(found) = read(id, values) else { return true };
                if best.as_ref().is_none_or(|best| order(&found, best) == wanted) {
                    best = Some(found);
                }
                false
            });
        }
        best
    }

    fn ids_of(&self, positions: &[usize]) -> Row {
        thread_local!(static EMPTY: Row = Vec::<i32>::new().to_row());
        match positions {
            [] => EMPTY.with(Row::clone),
            _ => positions.iter().map(|&at| self.layout.shape.columns[at].id).collect::<Vec<_>>().to_row(),
        }
    }
}

/// The positions of the fields with these ids, or `None` for NULL.
fn positions_of(layout: &TableLayout, ids: Value) -> Option<Vec<usize>> {
    let ids: Vec<i32> = ids.get::<Option<_>>()?;
    Some(ids.iter().filter_map(|id| layout.shape.columns.iter().position(|field| field.id == *id)).collect())
}

impl Model for Store<'_> {
    type Sequence = Scalar;
    type Values = Row;
    type Id = RowId;
    type Error = Error;

    #[inline]
    fn order(&self, left: &Scalar, right: &Scalar) -> Ordering {
        self.sequence_order.compare(left.value(), right.value())
    }

    fn are_identical(&self, left: &Row, right: &Row) -> bool {
        left.is_identical(right)
    }

    fn ignores_nulls(&self) -> bool {
        self.layout.shape.ignores_nulls
    }

    #[inline]
    fn columns_where(&self, values: &Row, presence: Presence) -> Vec<usize> {
        let is_absent = presence == Presence::Absent;
        let unchanged = self.layout.unchanged.among(values);
        if is_absent && !self.ignores_nulls() {
            return unchanged;
        }
        let lacks =
            |at: &usize| unchanged.contains(at) || self.ignores_nulls() && values.value(*at).is_null();
        (0..values.values().len()).filter(|at| lacks(at) == is_absent).collect()
    }

    fn overlay(&self, base: &Row, other: Option<&Row>, columns: &[usize]) -> Row {
        if columns.is_empty() {
            return base.clone();
        }
        let mut values = base.values().to_vec();
        let absent = |at| {
            self.layout.unchanged.placeholder(at).filter(|_| !self.ignores_nulls()).unwrap_or(Value::NULL)
        };
        columns.iter().for_each(|&at| values[at] = other.map_or_else(|| absent(at), |other| other.value(at)));
        Row::new(&values)
    }

    fn delete_row(&mut self, id: RowId) -> Result {
        if self.layout.has_placeholders && self.removals.is_none() {
            self.removals = Some(Removals::open(self.dataset)?);
        }
        match &mut self.removals {
            Some(Some(removals)) => removals.remove(id, self.rows.writer()?),
            _ => self.rows.writer()?.delete(id),
        }
    }

    fn delete_note(&mut self, id: RowId) -> Result {
        self.notes.writer()?.delete(id)
    }
}

impl versions::Store for Store<'_> {
    fn are_same_version(&self, left: &Row, right: &Row) -> bool {
        self.tracked.iter().all(|(at, order)| {
            let (left, right) = (left.value(*at), right.value(*at));
            left.is_identical(right) || order.as_ref().is_some_and(|order| order.compare(left, right).is_eq())
        })
    }

    fn has_extra_columns(&self) -> bool {
        self.layout.has_own_columns
    }

    fn find_version(&mut self, find: Find<Scalar>) -> Option<Version<Self>> {
        let (width, key) = (self.layout.columns.len(), &self.key.values()[..self.key_order.len()]);
        let order = |left: &Version<Self>, right: &Version<Self>| {
            self.sequence_order.compare(left.start.value(), right.start.value())
        };
        Self::find(&mut self.rows.probes, key, &find, order, |id, values| {
            let (fields, rest) = values.split_at(width);
            let &[start, end] = rest.first_chunk().expect("the validity follows the fields");
            Self::is_real(self.layout, &mut self.placeholder, id, values).then(|| Version {
                id,
                start: Scalar::new(start),
                end: (!end.is_null()).then(|| Scalar::new(end)),
                values: Row::new(fields),
            })
        })
    }

    fn find_note(&mut self, find: Find<Scalar>) -> Option<versions::Note<Self>> {
        let key = &self.key.values()[..self.key_order.len()];
        let read = |id, values: &[Value]| {
            let (fields, &[at, columns]) =
                values.split_last_chunk().expect("a note ends with its own columns");
            Some((id, Scalar::new(at), Row::new(fields), positions_of(self.layout, columns)))
        };
        let (id, at, shown, inherited) =
            Self::find(&mut self.notes.probes, key, &find, |_, _| Ordering::Equal, read)?;
        let given = inherited.map(|inherited| self.overlay(&shown, None, &inherited));
        Some(versions::Note { id, at, shown: given.is_some().then_some(shown), given })
    }

    fn write_version(
        &mut self,
        id: Option<RowId>,
        start: &Scalar,
        end: Option<&Scalar>,
        values: &Row,
    ) -> Result {
        self.write_real(id, values.values(), &[start.value(), end.map_or(Value::NULL, Scalar::value)])
    }

    fn write_note(&mut self, id: Option<RowId>, at: &Scalar, values: Option<(&Row, &Row)>) -> Result {
        let inherited = values.map(|(given, _)| self.ids_of(&self.columns_where(given, Presence::Absent)));
        let mut row =
            values.map_or(&self.key.values()[..self.key_order.len()], |(_, shown)| shown.values()).to_vec();
        row.resize(self.layout.columns.len(), Value::NULL);
        row.extend([at.value(), inherited.as_ref().map_or(Value::NULL, |ids| ids.value(0))]);
        self.notes.write(id, &row)
    }
}

impl latest::Store for Store<'_> {
    fn find_row(&mut self) -> Option<(RowId, Row)> {
        let key = &self.key.values()[..self.key_order.len()];
        let read = |id, values: &[Value]| {
            Self::is_real(self.layout, &mut self.placeholder, id, values)
                .then(|| (id, Row::new(&values[..self.layout.columns.len()])))
        };
        Self::find(&mut self.rows.probes, key, &Find::First, |_, _| Ordering::Equal, read)
    }

    fn find_notes(&mut self) -> Vec<(RowId, latest::Note<Self>)> {
        let (key, mut notes) = (&self.key.values()[..self.key_order.len()], Vec::new());
        for probe in &mut self.notes.probes {
            probe.visit(key, Seek::Ascending, |id, values| {
                let &[at, columns] = values.last_chunk().expect("a note ends with its own columns");
                let supplies = positions_of(self.layout, columns);
                notes.push((id, latest::Note::<Self> { at: Scalar::new(at), supplies }));
                self.layout.shape.ignores_nulls || self.layout.shape.has_log
            });
        }
        notes.sort_by(|(_, left), (_, right)| {
            self.order(&left.at, &right.at).then(left.supplies.cmp(&right.supplies))
        });
        notes
    }

    fn sequence_of(&self, values: &Row) -> Option<Scalar> {
        self.sequence_position.map(|at| values.value(at)).filter(|value| !value.is_null()).map(Scalar::new)
    }

    fn is_needless(&self, note: &latest::Note<Self>) -> bool {
        let is_truncated = |at: &Scalar| note.supplies.is_none() && self.order(&note.at, at).is_le();
        !self.keeps_latest_notes || self.truncated_at.as_ref().is_some_and(is_truncated)
    }

    fn write_row(&mut self, id: Option<RowId>, values: &Row) -> Result {
        self.write_real(id, values.values(), &[])
    }

    fn write_note(&mut self, id: Option<RowId>, note: &latest::Note<Self>) -> Result {
        let supplied = note.supplies.as_deref().map(|positions| self.ids_of(positions));
        let rest = [note.at.value(), supplied.as_ref().map_or(Value::NULL, |ids| ids.value(0))];
        self.notes.write(id, &[&self.key.values()[..self.key_order.len()], &rest].concat())
    }
}
