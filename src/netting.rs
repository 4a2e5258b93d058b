//! Cancelling equal rows of opposite signs, in bounded memory.
//!
//! Rows are equal when they are stored alike, so any type will do and `1.0` differs from `1.00`. A row leaves
//! memory as soon as it has cancelled, and what is left spills to disk by hash when it grows too large.

use std::hash::{BuildHasher, Hasher};

use hashbrown::hash_table::{self, HashTable};

use crate::error::Result;
use crate::pg::{self, Column, Row, RowId, RowSet, Table, Type, Value};

const PARTITIONS: usize = 32;

type Visitor<'a> = dyn FnMut(&[Value], &[Value], i64) -> Result + 'a;

/// A signed multiset. Each row may carry further values, such as where it is stored, which aren't compared.
pub struct Netting {
    compared: Vec<Column>,
    carried: Vec<Column>,
    /// In order of arrival, except that new rows reuse the positions of cancelled ones, which `vacant` lists.
    entries: Vec<Option<Entry>>,
    vacant: Vec<u32>,
    slots: HashTable<Slot>,
    hasher: hashbrown::DefaultHashBuilder,
    bytes: usize,
    limit: usize,
    /// Empty until something has spilled. Each row ends with its count.
    partitions: Vec<RowSet>,
}

/// Points from the hash table to one of the entries.
#[derive(Clone, Copy)]
struct Slot {
    hash: u32,
    position: u32,
}

/// Equal rows whose counts have one sign. Without carried values they are merged into the first.
struct Entry {
    first: CountedRow,
    others: Vec<CountedRow>,
}

struct CountedRow {
    row: Row,
    count: i64,
}

impl Netting {
    pub fn new(compared: Vec<Column>, carried: Vec<Column>) -> Self {
        Self {
            compared,
            carried,
            entries: Vec::new(),
            vacant: Vec::new(),
            slots: HashTable::new(),
            hasher: Default::default(),
            bytes: 0,
            limit: pg::hash_memory_limit(),
            partitions: Vec::new(),
        }
    }

    pub fn add(&mut self, values: &[Value], carried: &[Value], count: i64) {
        self.cancel_or_keep(values, carried, count);
    }

    /// Returns whether rows of the opposite sign have cancelled all of `count`.
    fn cancel_or_keep(&mut self, values: &[Value], carried: &[Value], mut count: i64) -> bool {
        let hash = self.hash(values);
        let is_equal = |slot: &Slot| slot.holds(&self.entries, hash, values);
        let new_row = || Row::new(&[values, carried].concat());
        match self.slots.entry(spread(hash), is_equal, |slot| spread(slot.hash)) {
            hash_table::Entry::Vacant(slot) if count != 0 => {
                let row = if carried.is_empty() { Row::new(values) } else { new_row() };
                self.bytes += footprint(&row);
                let at = self.vacant.pop().unwrap_or_else(|| {
                    self.entries.push(None);
                    self.entries.len() as u32 - 1
                });
                self.entries[at as usize] =
                    Some(Entry { first: CountedRow { row, count }, others: Vec::new() });
                slot.insert(Slot { hash, position: at });
            }
            hash_table::Entry::Vacant(_) => {}
            hash_table::Entry::Occupied(slot) => {
                let at = slot.get().position;
                let entry = self.entries[at as usize].as_mut().expect("a slot has an entry");
                while count.signum() == -entry.first.count.signum() && count != 0 {
                    let last = entry.others.last_mut().unwrap_or(&mut entry.first);
                    let cancelled = count.abs().min(last.count.abs()) * count.signum();
                    last.count += cancelled;
                    count -= cancelled;
                    if last.count == 0 {
                        self.bytes -= footprint(&last.row);
                        entry.others.pop();
                    }
                }
                if entry.first.count == 0 {
                    slot.remove();
                    self.entries[at as usize] = None;
                    self.vacant.push(at);
                    return count == 0 || self.cancel_or_keep(values, carried, count);
                } else if carried.is_empty() {
                    entry.first.count += count;
                } else if count != 0 {
                    // Equal rows differ in size where only one is compressed.
                    let row = new_row();
                    self.bytes += footprint(&row);
                    entry.others.push(CountedRow { row, count });
                }
            }
        }
        if self.bytes > self.limit {
            self.spill();
        }
        count == 0
    }

    #[inline]
    fn hash(&self, values: &[Value]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        values.iter().for_each(|value| value.hash_image(&mut hasher));
        hasher.finish() as u32
    }

    pub fn rows_in_memory(&self) -> usize {
        self.slots.len()
    }

    /// Visits what is left, with its carried values and its count, which is never zero.
    pub fn for_each(self, mut visit: impl FnMut(&[Value], &[Value], i64) -> Result) -> Result {
        self.drain(&mut visit)
    }

    fn drain(mut self, visit: &mut Visitor) -> Result {
        let width = self.compared.len();
        if self.partitions.is_empty() {
            // Visiting in order of arrival helps the caller, as rows that came together tend to be on the same pages.
            let mut scratch = pg::Scratch::default();
            let mut rows = self.entries.into_iter().flatten().flat_map(Entry::rows);
            return rows.try_for_each(|CountedRow { row, count }| {
                pg::check_for_interrupts();
                scratch.run(|| visit(&row.values()[..width], &row.values()[width..], count))
            });
        }
        self.spill();
        (self.entries, self.slots) = Default::default();
        self.partitions.retain(|partition| !partition.is_empty());
        if let [copies] = &self.partitions[..] {
            return self.drain_copies(copies, visit);
        }
        for partition in self.partitions {
            let mut part = Self::new(self.compared.clone(), self.carried.clone());
            for_each_spilled(&partition, width, |values, carried, count| {
                part.add(values, carried, count);
                Ok(())
            })?;
            drop(partition);
            part.drain(visit)?;
        }
        Ok(())
    }

    /// If all spilled rows fell into one partition, they are copies of very few rows, and hashing again would not
    /// split them. So one pass finds each row's net count, and a second visits that many copies.
    fn drain_copies(&self, copies: &RowSet, visit: &mut Visitor) -> Result {
        let width = self.compared.len();
        let mut counts = Self { limit: usize::MAX, ..Self::new(self.compared.clone(), Vec::new()) };
        for_each_spilled(copies, width, |values, _, count| {
            counts.add(values, &[], count);
            Ok(())
        })?;
        for_each_spilled(copies, width, |values, carried, count| {
            let hash = counts.hash(values);
            let slot = counts.slots.find(spread(hash), |slot| slot.holds(&counts.entries, hash, values));
            let entry = slot.and_then(|slot| counts.entries[slot.position as usize].as_mut());
            let left = entry.map(|entry| &mut entry.first.count);
            let Some(left) = left.filter(|left| left.signum() == count.signum()) else { return Ok(()) };
            let passed = count.abs().min(left.abs()) * count.signum();
            *left -= passed;
            visit(values, carried, passed)
        })
    }

    fn spill(&mut self) {
        if self.partitions.is_empty() {
            let columns = [&self.compared[..], &self.carried, &[Column::new("count", Type::INT8)]].concat();
            self.partitions.resize_with(PARTITIONS, || RowSet::with_memory(columns.clone(), 0));
        }
        for Slot { hash, position } in self.slots.drain() {
            pg::check_for_interrupts();
            let partition = &mut self.partitions[hash as usize % PARTITIONS];
            let rows = self.entries[position as usize].take().into_iter().flat_map(Entry::rows);
            rows.for_each(|it| partition.push_parts(it.row.values(), &[Value::int8(it.count)]));
        }
        self.entries.clear();
        self.vacant.clear();
        self.bytes = 0;
    }
}

/// Repeats the hash in both halves, because `hashbrown` uses the highest bits as well as the lowest.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Slot {
    #[inline]
    fn holds(self, entries: &[Option<Entry>], hash: u32, values: &[Value]) -> bool {
        let is_equal = |entry: &Entry| are_identical(entry.first.row.values(), values);
        self.hash == hash && entries[self.position as usize].as_ref().is_some_and(is_equal)
    }
}

/// Splits each of a partition's rows into its `width` compared values, its carried values and its count.
fn for_each_spilled(
    rows: &RowSet,
    width: usize,
    mut visit: impl FnMut(&[Value], &[Value], i64) -> Result,
) -> Result {
    rows.for_each(|values| {
        let (count, values) = values.split_last().expect("each row ends with its count");
        visit(&values[..width], &values[width..], count.get())
    })
}

impl Entry {
    fn rows(self) -> impl Iterator<Item = CountedRow> {
        [self.first].into_iter().chain(self.others)
    }
}

fn footprint(row: &Row) -> usize {
    row.size() + 2 * size_of::<Entry>()
}

/// Compares as many values as the shorter one has.
pub fn are_identical(left: &[Value], right: &[Value]) -> bool {
    left.iter().zip(right).all(|(left, right)| left.is_identical(*right))
}

/// A wanted row that the table lacks, or a stored row that is not wanted.
pub enum Difference<'a> {
    Missing(&'a [Value<'a>]),
    Extra(RowId, &'a [Value<'a>]),
}

/// Compares `columns` of `table` and its partitions with the rows that `produce` gives.
///
/// The table is read in step with those rows, so that where both come in a similar order few rows are held in memory.
/// Rows that have a value other than false in one of the columns `skip_flags` are left out.
pub fn compare<'a>(
    table: Table,
    columns: &'a [Column],
    skip_flags: impl IntoIterator<Item = &'a str>,
    produce: impl FnOnce(&mut dyn FnMut(&[Value]) -> Result) -> Result,
    mut visit: impl FnMut(Difference) -> Result,
) -> Result {
    let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).chain(skip_flags).collect();
    let members = table.leaves(pg::lock::Mode::AccessShare);
    let relations: Vec<_> = members.iter().map(|member| member.open(pg::lock::Mode::Held)).collect();
    let mut scans = relations.iter().map(|relation| relation.read(&names)).collect::<Result<Vec<_>>>()?;
    let mut netting = Netting::new(columns.to_vec(), RowId::columns().to_vec());
    // Compares `wanted` with the next stored row, and reads on for as long as each stored row cancels an earlier
    // wanted one. That brings the two streams back in step after a difference. Returns false once the table is
    // exhausted.
    let mut catch_up = |netting: &mut Netting, wanted: Option<&[Value]>| {
        let mut unmatched = wanted;
        while let Some(scan) = scans.last_mut() {
            let Some((id, values)) = scan.peek() else {
                scans.pop();
                continue;
            };
            let (values, filter) = values.split_at(columns.len());
            let mut is_done = false;
            if filter.iter().all(|it| it.is_null() || (it.data_type() == Type::BOOL && !it.get::<bool>())) {
                let is_wanted = wanted.is_some_and(|wanted| are_identical(wanted, values));
                if is_wanted && unmatched.is_some() {
                    scan.advance();
                    return true;
                }
                // If `wanted` cancels a stored row that was read earlier, the scan is ahead, and stays where it is.
                if unmatched.take().is_some_and(|wanted| netting.cancel_or_keep(wanted, &[Value::NULL; 2], 1))
                {
                    return true;
                }
                is_done = !netting.cancel_or_keep(values, &id.values(), -1) || is_wanted || wanted.is_none();
            }
            scan.advance();
            if is_done {
                return true;
            }
        }
        unmatched.inspect(|wanted| netting.add(wanted, &[Value::NULL; 2], 1));
        false
    };
    produce(&mut |wanted| {
        crate::progress::read(1);
        catch_up(&mut netting, Some(wanted));
        Ok(())
    })?;
    while pg::with_scratch_memory(|| catch_up(&mut netting, None)) {}
    drop(scans);
    netting.for_each(|values, id, count| match (count, id) {
        (..0, &[table, ctid]) => visit(Difference::Extra(RowId::from_values(table, ctid), values)),
        _ => (0..count).try_for_each(|_| visit(Difference::Missing(values))),
    })
}
