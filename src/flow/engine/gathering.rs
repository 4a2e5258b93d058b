//! Gathering changes into a row set, with as little netting as their [`Form`] allows.
//!
//! Netting copies each row, and a large batch seldom has much that cancels. So past its first rows only hashes are kept,
//! and just the rows whose hash came with both signs are netted afterwards.

use std::hash::{BuildHasher, Hasher};

use hashbrown::{DefaultHashBuilder, HashSet};
use weir_core::view::{Form, SIGN};

use crate::error::Result;
use crate::netting::Netting;
use crate::pg::{self, Column, RowSet, Type, Value};

/// Changes are netted as they come until this many are left over, which shows that it doesn't pay.
const MAX_NETTED_AT_ONCE: usize = 1000;

pub struct Gathering {
    form: Form,
    memory: usize,
    first: Netting,
    rows: RowSet,
    /// Of the `rows` that came and of those that went. `None` where they aren't needed, or would take too much memory.
    hashes: Option<[Vec<u64>; 2]>,
    hasher: DefaultHashBuilder,
}

/// An empty set of changes, which spills after `memory` bytes.
pub fn signed(columns: &[Column], memory: usize) -> RowSet {
    RowSet::with_memory([columns, &[Column::new(SIGN, Type::INT4)]].concat(), memory)
}

impl Gathering {
    pub fn new(columns: Vec<Column>, form: Form, memory: usize) -> Self {
        Self {
            form,
            memory,
            rows: signed(&columns, memory),
            first: Netting::new(columns, Vec::new()),
            hashes: (form == Form::Net).then(Default::default),
            hasher: Default::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, values: &[Value], count: i64) {
        if self.first.rows_in_memory() < MAX_NETTED_AT_ONCE {
            self.first.add(values, &[], count);
        } else {
            self.push(values, count);
        }
    }

    pub fn finish(mut self) -> Result<RowSet> {
        let columns = self.rows.columns().split_last().expect("a change has a sign").1.to_vec();
        let is_net = self.rows.is_empty();
        self.move_in(Netting::new(columns.clone(), Vec::new()))?;
        if is_net || self.form != Form::Net {
            return Ok(self.rows);
        }
        let suspects = self.hashes.take().map(|[came, went]| common(&came, &went));
        if suspects.as_ref().is_some_and(HashSet::is_empty) {
            return Ok(self.rows);
        }
        std::mem::replace(&mut self.rows, signed(&columns, self.memory)).for_each(|row| {
            let (sign, values) = row.split_last().expect("a change has a sign");
            if suspects.as_ref().is_none_or(|suspects| suspects.contains(&self.hash(values))) {
                self.first.add(values, &[], sign.get::<i32>().into());
            } else {
                self.rows.push(row);
            }
            Ok(())
        })?;
        self.move_in(Netting::new(columns, Vec::new())).map(|()| self.rows)
    }

    /// Moves what has been netted into the rows.
    fn move_in(&mut self, empty: Netting) -> Result {
        std::mem::replace(&mut self.first, empty).for_each(|values, _, count| {
            self.push(values, count);
            Ok(())
        })
    }

    #[inline]
    fn push(&mut self, values: &[Value], mut count: i64) {
        if self.hashes.is_some() {
            let (hash, side) = (self.hash(values), usize::from(count < 0));
            self.hashes.iter_mut().for_each(|hashes| hashes[side].push(hash));
            self.hashes.take_if(|hashes| hashes[side].len() > self.memory / size_of::<u64>());
        }
        let most = if self.form == Form::Weighted { i32::MAX.into() } else { 1 };
        while count != 0 {
            pg::check_for_interrupts();
            let weight = count.clamp(-most, most);
            self.rows.push_parts(values, &[Value::int4(weight as i32)]);
            count -= weight;
        }
    }

    #[inline]
    fn hash(&self, values: &[Value]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        values.iter().for_each(|value| value.hash_image(&mut hasher));
        hasher.finish()
    }
}

fn common(left: &[u64], right: &[u64]) -> HashSet<u64> {
    let (fewer, more) = if left.len() < right.len() { (left, right) } else { (right, left) };
    let fewer: HashSet<u64> = fewer.iter().copied().collect();
    more.iter().copied().filter(|hash| fewer.contains(hash)).collect()
}
