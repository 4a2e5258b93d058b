//! Telling the planner how many distinct values a row set's columns have. It would otherwise assume 200.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hasher};
use std::marker::PhantomData;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum};

use super::lock::Mode;
use super::memory::from_server;
use super::{RowSet, Table};

/// The most hashes that are kept to estimate the count from.
const SAMPLE: usize = 4096;
/// The last ten columns of `pg_statistic` are arrays, which may be NULL.
const STATISTIC_COLUMNS: usize = pg_sys::Natts_pg_statistic as usize;

struct Described {
    name: String,
    rows: *const RowSet,
    distinct: HashMap<usize, f32>,
}

thread_local! {
    static DESCRIBED: RefCell<Vec<Described>> = const { RefCell::new(Vec::new()) };
    static EARLIER_HOOK: Cell<Option<pg_sys::get_relation_stats_hook_type>> = const { Cell::new(None) };
}

/// Lets the planner ask about some sets, until it is dropped. They are counted only if it does ask.
pub(super) struct Statistics<'a> {
    earlier: usize,
    sets: PhantomData<&'a RowSet>,
}

impl Drop for Statistics<'_> {
    fn drop(&mut self) {
        DESCRIBED.with_borrow_mut(|described| described.truncate(self.earlier));
    }
}

pub(super) fn offer<'a>(sets: &[(&str, &'a RowSet)]) -> Statistics<'a> {
    if EARLIER_HOOK.get().is_none() {
        // SAFETY: the hook is static, and only the backend's thread touches the variable.
        EARLIER_HOOK.set(Some(unsafe { (&raw mut pg_sys::get_relation_stats_hook).replace(Some(describe)) }));
    }
    let earlier = DESCRIBED.with_borrow(Vec::len);
    let new =
        sets.iter().map(|&(name, rows)| Described { name: name.to_owned(), rows, distinct: HashMap::new() });
    DESCRIBED.with_borrow_mut(|described| described.extend(new));
    Statistics { earlier, sets: PhantomData }
}

#[pg_guard]
unsafe extern "C-unwind" fn describe(
    root: *mut pg_sys::PlannerInfo,
    entry: *mut pg_sys::RangeTblEntry,
    number: pg_sys::AttrNumber,
    variable: *mut pg_sys::VariableStatData,
) -> bool {
    unsafe extern "C-unwind" fn leave_to_the_planners_memory(_: pg_sys::HeapTuple) {}
    // SAFETY: the planner passes valid pointers, and the tuple has a value or a NULL for each of the catalog's columns.
    unsafe {
        let is_row_set = (*entry).rtekind == pg_sys::RTEKind::RTE_NAMEDTUPLESTORE && number > 0;
        let distinct =
            is_row_set.then(|| distinct_values(&from_server((*entry).enrname), number as usize - 1));
        let Some(distinct) = distinct.flatten() else {
            let ask = |hook: unsafe extern "C-unwind" fn(_, _, _, _) -> bool| {
                pg_sys::ffi::pg_guard_ffi_boundary(|| hook(root, entry, number, variable))
            };
            return EARLIER_HOOK.get().flatten().is_some_and(ask);
        };
        let catalog = Table(pg_sys::StatisticRelationId).open(Mode::AccessShare);
        let mut values = [Datum::null(); STATISTIC_COLUMNS];
        values[pg_sys::Anum_pg_statistic_stadistinct as usize - 1] = distinct.to_bits().into();
        let mut nulls: [bool; STATISTIC_COLUMNS] = std::array::from_fn(|at| at >= STATISTIC_COLUMNS - 10);
        (*variable).statsTuple =
            pg_sys::heap_form_tuple(catalog.data().rd_att, values.as_mut_ptr(), nulls.as_mut_ptr());
        (*variable).freefunc = Some(leave_to_the_planners_memory);
        true
    }
}

fn distinct_values(name: &str, column: usize) -> Option<f32> {
    DESCRIBED.with_borrow_mut(|described| {
        let set = described.iter_mut().rfind(|set| set.name == name)?;
        // SAFETY: a set is listed only while a `Statistics` borrows it.
        let rows = Some(unsafe { &*set.rows }).filter(|rows| column < rows.columns().len())?;
        Some(*set.distinct.entry(column).or_insert_with(|| count_distinct(rows, column)))
    })
}

/// Adaptive sampling: keeps only the hashes that end in `zeros` zero bits, and raises `zeros` whenever the sample
/// overflows. Each hash that is left then stands for 2^`zeros` values.
fn count_distinct(rows: &RowSet, column: usize) -> f32 {
    let (mut sample, mut zeros) = (HashSet::new(), 0);
    let counted = rows.for_each(|values| {
        let mut hasher = DefaultHasher::new();
        values[column].hash_image(&mut hasher);
        sample.extend(Some(hasher.finish()).filter(|hash| hash.trailing_zeros() >= zeros));
        if sample.len() > SAMPLE {
            zeros += 1;
            sample.retain(|hash| hash.trailing_zeros() >= zeros);
        }
        Ok(())
    });
    counted.expect("infallible");
    (sample.len() as f32 * 2_f32.powi(zeros as i32)).min(rows.len() as f32)
}
