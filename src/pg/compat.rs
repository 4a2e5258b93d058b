//! What differs between PostgreSQL 15, 16, 17 and 18, and the server functions that pgrx doesn't declare.
//!
//! Each function here is as unsafe as the server function that it stands for.

use std::ptr::null_mut;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid};

mod undeclared {
    use super::{Oid, pg_sys};

    unsafe extern "C-unwind" {
        pub fn find_all_inheritors(
            parent: Oid,
            lock: i32,
            parents: *mut *mut pg_sys::List,
        ) -> *mut pg_sys::List;
        pub fn StoreViewQuery(view: Oid, query: *mut pg_sys::Query, replace: bool);
    }
}

pub unsafe fn find_all_inheritors(parent: Oid, lock: i32) -> *mut pg_sys::List {
    unsafe { pg_guard_ffi_boundary(|| undeclared::find_all_inheritors(parent, lock, null_mut())) }
}

pub unsafe fn replace_view_query(view: Oid, query: *mut pg_sys::Query) {
    unsafe { pg_guard_ffi_boundary(|| undeclared::StoreViewQuery(view, query, true)) }
}

pub unsafe fn attribute<'a>(desc: pg_sys::TupleDesc, index: usize) -> &'a pg_sys::FormData_pg_attribute {
    #[cfg(not(feature = "pg18"))]
    return unsafe { &*(*desc).attrs.as_ptr().add(index) };
    // The full attributes follow the compact ones. pgrx's `TupleDescAttr` would cost a `sigsetjmp` for each.
    #[cfg(feature = "pg18")]
    return unsafe {
        let after_compact =
            (&raw const (*desc).compact_attrs).cast::<pg_sys::CompactAttribute>().add((*desc).natts as usize);
        &*after_compact.cast::<pg_sys::FormData_pg_attribute>().add(index)
    };
}

/// `CheckRelationOidLockedByMe` would be simpler, but it was added in a minor release, and a library that refers to it
/// won't load on earlier ones.
pub unsafe fn holds_lock(tag: &pg_sys::LOCKTAG, mode: i32) -> bool {
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return unsafe { pg_sys::LockHeldByMe(tag, mode) };
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    return unsafe { pg_sys::LockHeldByMe(tag, mode, false) };
}

/// The function was renamed after 15.0. Every release of 15 has the older name.
pub unsafe fn return_set(call: pg_sys::FunctionCallInfo) {
    #[cfg(feature = "pg15")]
    return unsafe { pg_sys::SetSingleFuncCall(call, 0) };
    #[cfg(not(feature = "pg15"))]
    return unsafe { pg_sys::InitMaterializedSRF(call, 0) };
}

pub unsafe fn parse_qualified_name(text: *const std::ffi::c_char) -> *mut pg_sys::List {
    #[cfg(feature = "pg15")]
    return unsafe { pg_sys::stringToQualifiedNameList(text) };
    #[cfg(not(feature = "pg15"))]
    return unsafe { pg_sys::stringToQualifiedNameList(text, null_mut()) };
}

pub unsafe fn begin_index_scan(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    keys: usize,
) -> pg_sys::IndexScanDesc {
    #[cfg(not(feature = "pg18"))]
    return unsafe { pg_sys::index_beginscan(table, index, snapshot, keys as i32, 0) };
    #[cfg(feature = "pg18")]
    return unsafe { pg_sys::index_beginscan(table, index, snapshot, null_mut(), keys as i32, 0) };
}

pub unsafe fn rebuild_indexes(table: Oid) {
    let mut options = pg_sys::ReindexParams::default();
    let flags = pg_sys::REINDEX_REL_CHECK_CONSTRAINTS as i32;
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    unsafe {
        pg_sys::reindex_relation(table, flags, &raw mut options)
    };
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    unsafe {
        pg_sys::reindex_relation(null_mut(), table, flags, &raw mut options)
    };
}

/// Which indexes need an entry for a new row version.
#[derive(Clone, Copy, PartialEq)]
pub enum IndexWork {
    None,
    Insert,
    Update,
    #[cfg(not(feature = "pg15"))]
    SummariesOnly,
}

pub unsafe fn update_tuple(
    table: pg_sys::Relation,
    tid: pg_sys::ItemPointer,
    slot: *mut pg_sys::TupleTableSlot,
    command: pg_sys::CommandId,
    snapshot: pg_sys::Snapshot,
) -> (pg_sys::TM_Result::Type, IndexWork) {
    let (mut failure, mut lock, mut indexes) = Default::default();
    let (failure, lock) = (&raw mut failure, &raw mut lock);
    let result = unsafe {
        pg_sys::table_tuple_update(
            table,
            tid,
            slot,
            command,
            snapshot,
            null_mut(),
            true,
            failure,
            lock,
            &mut indexes,
        )
    };
    #[cfg(feature = "pg15")]
    let work = if indexes { IndexWork::Update } else { IndexWork::None };
    #[cfg(not(feature = "pg15"))]
    let work = match indexes {
        pg_sys::TU_UpdateIndexes::TU_None => IndexWork::None,
        pg_sys::TU_UpdateIndexes::TU_Summarizing => IndexWork::SummariesOnly,
        _ => IndexWork::Update,
    };
    (result, work)
}

pub unsafe fn insert_index_entries(
    target: *mut pg_sys::ResultRelInfo,
    slot: *mut pg_sys::TupleTableSlot,
    state: *mut pg_sys::EState,
    work: IndexWork,
) {
    let update = work != IndexWork::Insert;
    #[cfg(feature = "pg15")]
    unsafe {
        pg_sys::ExecInsertIndexTuples(target, slot, state, update, false, null_mut(), null_mut())
    };
    #[cfg(not(feature = "pg15"))]
    unsafe {
        let summaries = work == IndexWork::SummariesOnly;
        pg_sys::ExecInsertIndexTuples(target, slot, state, update, false, null_mut(), null_mut(), summaries)
    };
}

pub unsafe fn foreign_scan_path(
    root: *mut pg_sys::PlannerInfo,
    relation: *mut pg_sys::RelOptInfo,
    cost: f64,
) -> *mut pg_sys::ForeignPath {
    unsafe {
        pg_sys::create_foreignscan_path(
            root,
            relation,
            null_mut(),
            (*relation).rows,
            #[cfg(feature = "pg18")]
            0,
            cost,
            cost,
            null_mut(),
            (*relation).lateral_relids,
            null_mut(),
            #[cfg(any(feature = "pg17", feature = "pg18"))]
            null_mut(),
            null_mut(),
        )
    }
}

pub type Mutator = unsafe extern "C-unwind" fn(*mut pg_sys::Node, *mut std::ffi::c_void) -> *mut pg_sys::Node;

pub unsafe fn mutate_children(
    node: *mut pg_sys::Node,
    mutator: Mutator,
    context: *mut std::ffi::c_void,
) -> *mut pg_sys::Node {
    // Version 15 declares the function without its parameters.
    #[cfg(feature = "pg15")]
    let mutator = unsafe {
        std::mem::transmute::<Mutator, unsafe extern "C-unwind" fn() -> *mut pg_sys::Node>(mutator)
    };
    #[cfg(feature = "pg15")]
    return unsafe { pg_sys::expression_tree_mutator(node, Some(mutator), context) };
    #[cfg(not(feature = "pg15"))]
    return unsafe { pg_sys::expression_tree_mutator_impl(node, Some(mutator), context) };
}

/// The names of a range table entry's columns, and a variable for each.
pub unsafe fn expand_entry(
    entry: *mut pg_sys::RangeTblEntry,
    index: i32,
) -> (*mut pg_sys::List, *mut pg_sys::List) {
    let (mut names, mut variables) = (null_mut(), null_mut());
    unsafe {
        pg_sys::expandRTE(
            entry,
            index,
            0,
            #[cfg(feature = "pg18")]
            pg_sys::VarReturningType::VAR_RETURNING_DEFAULT,
            -1,
            false,
            &mut names,
            &mut variables,
        );
    }
    (names, variables)
}

/// The expressions behind a range table entry's columns, if those are aliases, as the columns of a join are.
pub fn alias_meanings(entry: &pg_sys::RangeTblEntry) -> *mut pg_sys::List {
    #[cfg(feature = "pg18")]
    if entry.rtekind == pg_sys::RTEKind::RTE_GROUP {
        return entry.groupexprs;
    }
    entry.joinaliasvars
}

/// Whether it is `JSON_ARRAYAGG` or `JSON_OBJECTAGG`, which can't be deparsed apart from their aggregates.
pub unsafe fn is_json_aggregate(_node: *mut pg_sys::Node) -> bool {
    #[cfg(feature = "pg15")]
    return false;
    #[cfg(not(feature = "pg15"))]
    return unsafe {
        super::nodes::downcast::<pg_sys::JsonConstructorExpr>(_node, pg_sys::NodeTag::T_JsonConstructorExpr)
            .is_some_and(|constructor| !constructor.func.is_null())
    };
}
