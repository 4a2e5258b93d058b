//! A foreign-data wrapper that learns a query's range conditions before it produces any row.
//!
//! It is the one way, without a planner hook, for `WHERE _commit_version > $1` on a view to reach our reader.
//! The server still checks every condition on every row.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum, NodeTag, Oid};

use super::memory::allocate;
use super::row_set::Reader;
use super::types::attributes;
use super::{Column, Returned, Row, RowSet, Table, Type, Value, compat, nodes, out_of_memory, report};
use crate::error::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    Less,
    AtMost,
    Equal,
    AtLeast,
    Greater,
}

/// A comparison of a column with a value that holds for the whole scan.
pub struct Condition {
    pub column: String,
    pub comparison: Comparison,
    pub value: Row,
}

/// Gives a foreign table's rows, with only the listed columns.
pub type Producer = fn(Table, &[Column], &[Condition]) -> Result<RowSet>;

thread_local!(static PRODUCER: Cell<Option<Producer>> = const { Cell::new(None) });

/// What the wrapper's handler function returns.
pub struct Handler(pub Producer);

// SAFETY: the datum is an `fdw_handler`.
unsafe impl Returned for Handler {
    fn into_datum(self) -> Option<Datum> {
        PRODUCER.set(Some(self.0));
        let routine = allocate(pg_sys::FdwRoutine {
            type_: NodeTag::T_FdwRoutine,
            GetForeignRelSize: Some(estimate),
            GetForeignPaths: Some(add_path),
            GetForeignPlan: Some(plan),
            BeginForeignScan: Some(begin),
            IterateForeignScan: Some(next),
            ReScanForeignScan: Some(forget_rows),
            EndForeignScan: Some(forget_rows),
            ..Default::default()
        });
        Some(routine.into())
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn estimate(
    _root: *mut pg_sys::PlannerInfo,
    relation: *mut pg_sys::RelOptInfo,
    _table: Oid,
) {
    // SAFETY: the planner passes a valid relation.
    unsafe { (*relation).rows = 1000.0 }
}

#[pg_guard]
unsafe extern "C-unwind" fn add_path(
    root: *mut pg_sys::PlannerInfo,
    relation: *mut pg_sys::RelOptInfo,
    _table: Oid,
) {
    // SAFETY: the planner passes valid structures.
    unsafe { pg_sys::add_path(relation, compat::foreign_scan_path(root, relation, 1000.0).cast()) }
}

/// The plan carries each condition's value as an expression, and two lists of integers: the used columns, and
/// each condition's column and b-tree strategy.
#[pg_guard]
unsafe extern "C-unwind" fn plan(
    _root: *mut pg_sys::PlannerInfo,
    relation: *mut pg_sys::RelOptInfo,
    _table: Oid,
    _path: *mut pg_sys::ForeignPath,
    targets: *mut pg_sys::List,
    clauses: *mut pg_sys::List,
    outer: *mut pg_sys::Plan,
) -> *mut pg_sys::ForeignScan {
    // SAFETY: the planner passes valid structures, and the clauses are expressions once extracted.
    unsafe {
        let (index, clauses) = ((*relation).relid, pg_sys::extract_actual_clauses(clauses, false));
        let (mut values, mut conditions) = (null_mut(), null_mut());
        for (column, strategy, value) in nodes::pointers(clauses).filter_map(|clause| range_condition(clause))
        {
            values = pg_sys::lappend(values, value.cast());
            conditions = pg_sys::lappend_int(pg_sys::lappend_int(conditions, column), strategy);
        }
        let (mut mentioned, mut used) = (null_mut(), null_mut());
        pg_sys::pull_varattnos((*(*relation).reltarget).exprs.cast(), index, &mut mentioned);
        pg_sys::pull_varattnos(clauses.cast(), index, &mut mentioned);
        let is_mentioned =
            |number| pg_sys::bms_is_member(number - pg_sys::FirstLowInvalidHeapAttributeNumber, mentioned);
        for number in
            (1..=i32::from((*relation).max_attr)).filter(|&number| is_mentioned(0) || is_mentioned(number))
        {
            used = pg_sys::lappend_int(used, number);
        }
        let private = nodes::list_of([used, conditions]);
        pg_sys::make_foreignscan(targets, clauses, index, values, private, null_mut(), null_mut(), outer)
    }
}

/// The column, strategy and value of a clause like `column > value`, either way round.
unsafe fn range_condition(clause: *mut pg_sys::Node) -> Option<(i32, i32, *mut pg_sys::Node)> {
    // SAFETY: the clause is a valid expression.
    unsafe {
        let operation = nodes::downcast::<pg_sys::OpExpr>(clause, NodeTag::T_OpExpr)?;
        let [left, right] = nodes::pointers(operation.args).collect::<Vec<_>>()[..] else { return None };
        let is_reversed = pg_sys::contain_var_clause(right);
        let (column, value) = if is_reversed { (right, left) } else { (left, right) };
        let column =
            nodes::downcast::<pg_sys::Var>(column, NodeTag::T_Var).filter(|column| column.varattno > 0)?;
        let family =
            (*pg_sys::lookup_type_cache(column.vartype, pg_sys::TYPECACHE_BTREE_OPFAMILY as i32)).btree_opf;
        let strategy = pg_sys::get_op_opfamily_strategy(operation.opno, family);
        let varies = pg_sys::contain_var_clause(value)
            || pg_sys::contain_volatile_functions(value)
            || pg_sys::contain_subplans(value);
        (strategy != 0 && !varies).then_some((
            column.varattno.into(),
            if is_reversed { 6 - strategy } else { strategy },
            value,
        ))
    }
}

/// After an error the executor doesn't end the scan, but only frees the query's memory. So that frees the rows too.
#[pg_guard]
unsafe extern "C-unwind" fn begin(state: *mut pg_sys::ForeignScanState, _flags: i32) {
    #[pg_guard]
    unsafe extern "C-unwind" fn on_free(state: *mut c_void) {
        if !out_of_memory::is_exhausted() {
            // SAFETY: the state lies in the query's memory, whose callbacks run before it is freed.
            unsafe { forget_rows(state.cast()) }
        }
    }
    // SAFETY: the callback lives in the context that it is registered with.
    unsafe {
        let memory = (*(*state).ss.ps.state).es_query_cxt;
        let callback = pg_sys::MemoryContextAlloc(memory, size_of::<pg_sys::MemoryContextCallback>());
        let callback = callback.cast::<pg_sys::MemoryContextCallback>();
        callback.write(pg_sys::MemoryContextCallback {
            func: Some(on_free),
            arg: state.cast(),
            next: null_mut(),
        });
        pg_sys::MemoryContextRegisterResetCallback(memory, callback);
    }
}

struct Rows {
    reader: Reader,
    rows: RowSet,
    /// For each column of `rows`, the foreign table's attribute that it fills.
    fields: Vec<(usize, Type)>,
}

/// Runs at the first row and not before, when parameters and subqueries have their values.
unsafe fn produce(state: &mut pg_sys::ForeignScanState) -> Rows {
    // SAFETY: reads back what `plan` stored, and evaluates its expressions in the scan's own context.
    unsafe {
        let (plan, table) = (&*state.ss.ps.plan.cast::<pg_sys::ForeignScan>(), &*state.ss.ss_currentRelation);
        let all: Vec<_> = attributes(table.rd_att).map(Column::of_attribute).collect();
        let numbers = |list| nodes::integers(list).map(|number| number as usize - 1).collect::<Vec<_>>();
        let private: Vec<_> =
            nodes::pointers::<pg_sys::List>(plan.fdw_private).map(|list| numbers(list)).collect();
        let condition = |(pair, value): (&[usize], *mut pg_sys::Expr)| {
            let (expression, mut null) = (pg_sys::ExecInitExpr(value, &raw mut state.ss.ps), false);
            let datum = pg_sys::ExecEvalExpr(expression, state.ss.ps.ps_ExprContext, &mut null);
            let value = Row::new(&[Value::new(datum, null, Type::of(pg_sys::exprType(value.cast())))]);
            use Comparison::*;
            let comparison = [Less, AtMost, Equal, AtLeast, Greater][pair[1]];
            Condition { column: all[pair[0]].name.clone(), comparison, value }
        };
        let conditions: Vec<_> =
            private[1].chunks(2).zip(nodes::pointers(plan.fdw_exprs)).map(condition).collect();
        let used: Vec<_> = private[0].iter().map(|&index| all[index].clone()).collect();
        let producer = PRODUCER.get().expect("the handler has run");
        let rows = producer(Table(table.rd_id), &used, &conditions).unwrap_or_else(|error| error.raise());
        let fields = private[0].iter().map(|&index| (index, all[index].data_type)).collect();
        Rows { reader: Reader::new(&rows), rows, fields }
    }
}

unsafe extern "C-unwind" fn next(state: *mut pg_sys::ForeignScanState) -> *mut pg_sys::TupleTableSlot {
    // SAFETY: the executor calls this. `fdw_state` is null or our rows, and the slot has the foreign table's descriptor.
    unsafe {
        report::guard(|| {
            if (*state).fdw_state.is_null() {
                (*state).fdw_state = Box::into_raw(Box::new(produce(&mut *state))).cast();
            }
            let Rows { reader, rows, fields } = &mut *(*state).fdw_state.cast::<Rows>();
            let slot = pg_sys::ExecClearTuple((*state).ss.ss_ScanTupleSlot);
            let Some(values) = reader.next(rows) else { return slot };
            (*slot).tts_isnull.write_bytes(1, (*(*slot).tts_tupleDescriptor).natts as usize);
            for (&(index, data_type), value) in fields.iter().zip(values) {
                *(*slot).tts_values.add(index) = value.datum_as(data_type);
                *(*slot).tts_isnull.add(index) = value.is_null();
            }
            pg_sys::ExecStoreVirtualTuple(slot)
        })
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn forget_rows(state: *mut pg_sys::ForeignScanState) {
    // SAFETY: `fdw_state` is null or our rows.
    unsafe {
        let rows = std::mem::replace(&mut (*state).fdw_state, null_mut()).cast::<Rows>();
        if !rows.is_null() {
            drop(Box::from_raw(rows));
        }
    }
}
