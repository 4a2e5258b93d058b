//! Index entries that wait for a load to end, and then go into their index in its own order.
//!
//! Each page of the index is then visited once, while it is in the cache, and not once for each of its new entries.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum};

use super::check_for_interrupts;
use super::memory::Arena;
use super::scope::Scope;

const WIDTH: usize = pg_sys::INDEX_MAX_KEYS as usize;

/// The waiting entries of one index.
pub(super) struct SortedEntries {
    index: pg_sys::Relation,
    info: *mut pg_sys::IndexInfo,
    sort: *mut pg_sys::Tuplesortstate,
    datums: [Datum; WIDTH],
    nulls: [bool; WIDTH],
    scope: Scope,
}

impl SortedEntries {
    /// One for each b-tree that is neither partial nor part of a constraint. They share `work_mem`.
    ///
    /// # Safety
    /// `target`'s indexes are open for longer than the result lives, and so is the current memory context.
    pub unsafe fn of(target: *mut pg_sys::ResultRelInfo) -> Vec<Self> {
        // SAFETY: the two arrays have an item for each index.
        unsafe {
            let pair =
                |at| (*(*target).ri_IndexRelationDescs.add(at), *(*target).ri_IndexRelationInfo.add(at));
            let mut indexes: Vec<_> = (0..(*target).ri_NumIndices as usize).map(pair).collect();
            indexes.retain(|&(_, info)| {
                let info = &*info;
                let enforces = info.ii_Unique || !info.ii_ExclusionOps.is_null();
                info.ii_Am == pg_sys::BTREE_AM_OID
                    && info.ii_ReadyForInserts
                    && info.ii_Predicate.is_null()
                    && !enforces
            });
            let (table, kilobytes) =
                ((*target).ri_RelationDesc, pg_sys::work_mem / indexes.len().max(1) as i32);
            let begin = |(index, info)| Self {
                index,
                info,
                sort: pg_sys::tuplesort_begin_index_btree(
                    table,
                    index,
                    false,
                    false,
                    kilobytes,
                    null_mut(),
                    0,
                ),
                datums: [Datum::null(); WIDTH],
                nulls: [true; WIDTH],
                scope: Scope::current(),
            };
            indexes.into_iter().map(begin).collect()
        }
    }

    /// Makes the executor skip the index until [`Self::show_index`].
    pub fn hide_index(&self) {
        // SAFETY: the description is the writer's own copy.
        unsafe { (*self.info).ii_ReadyForInserts = false }
    }

    pub fn show_index(&self) {
        // SAFETY: the description is the writer's own copy.
        unsafe { (*self.info).ii_ReadyForInserts = true }
    }

    /// # Safety
    /// `slot` holds a row that was just stored in the index's table, and `state` is the writer's.
    pub unsafe fn add(&mut self, slot: *mut pg_sys::TupleTableSlot, state: *mut pg_sys::EState) {
        self.scope.assert_running();
        let (datums, nulls) = (self.datums.as_mut_ptr(), self.nulls.as_mut_ptr());
        // SAFETY: the arrays have room for any index's columns, and the sort copies them.
        unsafe {
            (*(*state).es_per_tuple_exprcontext).ecxt_scantuple = slot;
            pg_sys::FormIndexDatum(self.info, slot, state, datums, nulls);
            pg_sys::tuplesort_putindextuplevalues(
                self.sort,
                self.index,
                &raw mut (*slot).tts_tid,
                datums,
                nulls,
            );
        }
    }

    /// # Safety
    /// `table` is the index's.
    pub unsafe fn insert(mut self, table: pg_sys::Relation, scratch: &mut Arena) {
        self.scope.assert_running();
        let (datums, nulls) = (self.datums.as_mut_ptr(), self.nulls.as_mut_ptr());
        let unchecked = pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO;
        // SAFETY: each entry was formed for this index, and lasts until the next is fetched.
        unsafe {
            pg_sys::tuplesort_performsort(self.sort);
            while let Some(entry) = pg_sys::tuplesort_getindextuple(self.sort, true).as_mut() {
                check_for_interrupts();
                scratch.scratch(|| {
                    pg_sys::index_deform_tuple(entry, (*self.index).rd_att, datums, nulls);
                    pg_sys::index_insert(
                        self.index,
                        datums,
                        nulls,
                        &mut entry.t_tid,
                        table,
                        unchecked,
                        false,
                        self.info,
                    )
                });
            }
        }
    }
}

impl Drop for SortedEntries {
    fn drop(&mut self) {
        // SAFETY: begun by `of`.
        self.scope.release(|| unsafe { pg_sys::tuplesort_end(self.sort) });
    }
}
