//! Running SQL: with bound values and row sets, under the active snapshot, and with plans kept for reuse.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::CString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ptr::null_mut;
use std::rc::Rc;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Oid};
use weir_core::sql::{Fragment, SqlText, sql};

use super::memory::{Arena, to_server};
use super::plan_policies::{self, Policies};
use super::scope::{Scope, unless_aborting};
use super::tuple::Projection;
use super::types::attributes;
use super::{
    Column, FromValue, NamedRow, Row, RowSet, Snapshot, Table, ToValue, Tuple, Value, report, session,
};
use crate::error::Result;

/// Kept plans are all forgotten when there are this many.
const MAX_KEPT_PLANS: usize = 2000;

/// One statement. It runs as the current role, unless made by [`Sql::system`].
#[must_use]
#[derive(Default)]
pub struct Sql<'a> {
    text: Fragment,
    parameters: Vec<Row>,
    row_sets: Vec<(&'a str, &'a RowSet)>,
    policies: Option<&'a Policies>,
    unforced: Option<Table>,
    keep_plan: bool,
    as_system: bool,
    by_index: bool,
    parallel: bool,
    has_statistics: bool,
    holds_triggers: bool,
}

impl Table {
    /// Runs `ALTER TABLE` as the current role.
    pub fn alter(self, actions: impl SqlText) {
        Sql::new(sql!("ALTER TABLE {} {actions}", self.qualified())).run();
    }
}

impl<'a> Sql<'a> {
    pub fn new(text: impl Into<Fragment>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A statement on our own objects, run as a superuser. It must hold no user's expression.
    pub fn system(text: impl Into<Fragment>) -> Self {
        Self { as_system: true, ..Self::new(text) }
    }

    /// A fixed statement on the catalog, run as a superuser with a kept plan.
    pub fn catalog(text: impl Into<Fragment>) -> Self {
        Self::system(text).kept()
    }

    /// Like [`Self::catalog`], and avoids sequential scans. It is for a few rows of a table that grows: a plan that was
    /// kept from when the table was small would scan all of it until it is next analysed.
    pub fn catalog_by_index(text: impl Into<Fragment>) -> Self {
        Self { by_index: true, ..Self::catalog(text) }
    }

    /// Keeps the plan: one for each order of magnitude of each row set, as a plan for one row is ruinous for many.
    pub fn kept(self) -> Self {
        Self { keep_plan: true, ..self }
    }

    /// Gives the next of `$1`, `$2`, ... its value.
    pub fn bind(mut self, value: impl ToValue) -> Self {
        self.parameters.push(value.to_row());
        self
    }

    /// Like [`Self::bind`], for a value of any type. A NULL must have come from a column of that type.
    pub fn bind_value(mut self, value: Value) -> Self {
        self.parameters.push(Row::new(&[value]));
        self
    }

    /// Lets the statement read `rows` as the table `name`, whose true size the planner knows.
    pub fn with(mut self, name: &'a str, rows: &'a RowSet) -> Self {
        self.row_sets.push((name, rows));
        self
    }

    /// Lets the table's owner past its `FORCE ROW LEVEL SECURITY`, in this statement but in nothing that it calls.
    pub fn unforced(self, table: Table) -> Self {
        Self { unforced: table.is_filtered().then_some(table), ..self }
    }

    pub(super) fn under(self, policies: &'a Policies) -> Self {
        Self { policies: Some(policies), ..self }
    }

    /// Also tells the planner how many distinct values the row sets have, at the cost of reading them to plan.
    pub fn with_statistics(self) -> Self {
        Self { has_statistics: true, ..self }
    }

    /// Runs any statement, and says how many rows it processed.
    pub fn run(self) -> u64 {
        self.execute_to_memory(|count, _| count)
    }

    /// Leaves its `AFTER` triggers, foreign keys among them, to `held`, if that is given.
    pub fn holding(self, held: Option<&HeldTriggers>) -> Self {
        held.inspect(|held| held.0.assert_running());
        Self { holds_triggers: held.is_some(), ..self }
    }

    /// Runs a user's statement as a client would, under a snapshot of its own. Its rows go nowhere.
    pub fn run_as_client(self) {
        let text = to_server(self.text.as_str());
        // SAFETY: the server only reads the text and the options, and an abort closes the connection.
        let status = unsafe {
            let options = pg_sys::SPIExecuteOptions { dest: pg_sys::None_Receiver, ..Default::default() };
            pg_sys::SPI_connect();
            let status = pg_sys::SPI_execute_extended(text.as_ptr(), &options);
            pg_sys::SPI_finish();
            status
        };
        assert!(status >= 0, "SPI failed with {status}: {}", self.text);
    }

    /// Runs any statement that returns a few rows.
    pub fn fetch_all(self) -> Vec<NamedRow> {
        self.fetch(|desc, rows| {
            // SAFETY: the descriptor is valid during this call.
            let names: Rc<[_]> =
                unsafe { attributes(desc) }.map(|it| Column::of_attribute(it).name).collect();
            rows.into_iter().map(|row| NamedRow::of_result(names.clone(), row)).collect()
        })
    }

    pub fn fetch_first(self) -> Option<NamedRow> {
        self.fetch_all().into_iter().next()
    }

    /// The first column of each row.
    pub fn column<T: FromValue>(self) -> Vec<T> {
        self.fetch(|_, rows| rows).iter().map(|row| row.value(0).get()).collect()
    }

    /// The one value of a statement that always returns a row.
    pub fn value<T: FromValue>(self) -> T {
        self.fetch(|_, rows| rows).first().expect("the statement returns a row").value(0).get()
    }

    fn fetch<T>(self, read: impl FnOnce(pg_sys::TupleDesc, Vec<Row>) -> T) -> T {
        // SAFETY: the result table holds `count` tuples of its descriptor until the connection ends.
        self.execute_to_memory(|count, table| unsafe {
            let table = table.as_ref().expect("the statement returns rows");
            let slot = pg_sys::MakeSingleTupleTableSlot(table.tupdesc, &raw const pg_sys::TTSOpsHeapTuple);
            let mut projection = Projection::all(table.tupdesc);
            let tuple = |index| Tuple::new(pg_sys::ExecStoreHeapTuple(*table.vals.add(index), slot, false));
            read(
                table.tupdesc,
                (0..count as usize).map(|index| Row::new(projection.project(tuple(index)))).collect(),
            )
        })
    }

    /// Streams a `SELECT`'s rows. `visit` may write, and the query doesn't see those writes.
    pub fn for_each(self, mut visit: impl FnMut(&[Value]) -> Result) -> Result {
        self.stream(&mut |_| {}, &mut visit)
    }

    /// Like [`Self::for_each`], where `visit` can't fail.
    pub fn visit(self, mut visit: impl FnMut(&[Value])) {
        let visit = |values: &[Value]| {
            visit(values);
            Ok(())
        };
        self.for_each(visit).expect("infallible");
    }

    /// Streams a `SELECT`'s rows into what `start` makes from its columns.
    pub fn fold<T>(
        self,
        start: impl Fn(Vec<Column>) -> T,
        mut add: impl FnMut(&mut T, &[Value]) -> Result,
    ) -> Result<T> {
        let folded = RefCell::new(None);
        let mut visit =
            |values: &[Value]| add(folded.borrow_mut().as_mut().expect("columns come first"), values);
        self.stream(&mut |columns| *folded.borrow_mut() = Some(start(columns)), &mut visit)?;
        Ok(folded.into_inner().expect("a SELECT has columns"))
    }

    /// All of a `SELECT`'s rows, which parallel workers may help to find.
    pub fn collect(mut self) -> RowSet {
        self.parallel = true;
        let push = |rows: &mut RowSet, values: &[Value]| {
            rows.push(values);
            Ok(())
        };
        self.fold(RowSet::new, push).expect("infallible")
    }

    fn execute_to_memory<T>(self, read: impl FnOnce(u64, *mut pg_sys::SPITupleTable) -> T) -> T {
        let values = self.parameters.iter().map(|row| row.value(0));
        let mut datums: Vec<_> = values.clone().map(Value::datum).collect();
        let nulls: Vec<_> = values.map(|value| if value.is_null() { b'n' } else { b' ' }).collect();
        // SAFETY: there is a datum for each of the plan's parameters.
        self.connected(|plan, snapshot| unsafe {
            // A statement that only reads must also run on a standby, and inside a parallel query.
            let text = self.text.as_str();
            let read_only = text.trim_start().starts_with("SELECT") && !text.contains(" FOR UPDATE");
            let (datums, nulls) = (datums.as_mut_ptr(), nulls.as_ptr().cast());
            let status = pg_sys::SPI_execute_snapshot(
                plan,
                datums,
                nulls,
                snapshot,
                null_mut(),
                read_only,
                !self.holds_triggers,
                0,
            );
            assert!(status >= 0, "SPI failed with {status}: {}", self.text);
            read(pg_sys::SPI_processed, pg_sys::SPI_tuptable)
        })
    }

    fn stream(self, start: &mut dyn FnMut(Vec<Column>), visit: &mut dyn FnMut(&[Value]) -> Result) -> Result {
        let base = pg_sys::DestReceiver {
            receiveSlot: Some(on_row),
            rStartup: Some(on_start),
            rShutdown: Some(on_end),
            rDestroy: Some(on_end),
            mydest: pg_sys::CommandDest::DestTuplestore,
        };
        let projection = Projection::new(Vec::new());
        let mut receiver =
            Receiver { base, start, visit, projection, scratch: Arena::new(), outcome: Ok(()) };
        // SAFETY: the list has room for each parameter, and the receiver outlives the execution.
        self.connected(|plan, _| unsafe {
            // The server itself never passes an empty list, and Citus crashes on one.
            let count = self.parameters.len() as i32;
            let params = if count == 0 { null_mut() } else { pg_sys::makeParamList(count) };
            for (index, value) in self.parameters.iter().map(|row| row.value(0)).enumerate() {
                (*params).params.as_mut_ptr().add(index).write(pg_sys::ParamExternData {
                    value: value.datum(),
                    isnull: value.is_null(),
                    pflags: pg_sys::PARAM_FLAG_CONST as u16,
                    ptype: value.data_type().oid,
                });
            }
            let dest = (&raw mut receiver).cast();
            let options = pg_sys::SPIExecuteOptions { params, read_only: true, dest, ..Default::default() };
            let status = pg_sys::SPI_execute_plan_extended(plan, &options);
            assert!(status >= 0, "SPI failed with {status}: {}", self.text);
        });
        receiver.outcome
    }

    fn connected<T>(&self, execute: impl FnOnce(pg_sys::SPIPlanPtr, pg_sys::Snapshot) -> T) -> T {
        let system = self.as_system.then(session::become_system);
        if let Some(system) = system.as_ref().filter(|_| self.by_index) {
            // With `enable_seqscan` off, a scan that can't be avoided gets a cost high enough to start the JIT.
            ["enable_seqscan", "jit"].iter().for_each(|setting| system.set(setting, "off"));
        }
        let snapshot = Snapshot::with_own_writes();
        let _statistics = self.has_statistics.then(|| super::row_statistics::offer(&self.row_sets));
        let names: Vec<CString> = self.row_sets.iter().map(|(name, _)| to_server(name)).collect();
        let mut relations: Vec<_> = (names.iter().zip(&self.row_sets))
            .map(|(name, (_, rows))| pg_sys::EphemeralNamedRelationData {
                md: pg_sys::EphemeralNamedRelationMetadataData {
                    name: name.as_ptr().cast_mut(),
                    reliddesc: Oid::INVALID,
                    tupdesc: rows.desc(),
                    enrtype: pg_sys::EphemeralNameRelationType::ENR_NAMED_TUPLESTORE,
                    enrtuples: rows.len() as f64,
                },
                reldata: rows.store().cast(),
            })
            .collect();
        // SAFETY: the relations outlive the connection, which an abort closes if we don't.
        unsafe {
            pg_sys::SPI_connect();
            for relation in &mut relations {
                assert_eq!(pg_sys::SPI_register_relation(relation), pg_sys::SPI_OK_REL_REGISTER as i32);
            }
            // The server may rewrite a kept plan again at any time, and would then apply the policies.
            let kept = (self.keep_plan && self.unforced.is_none()).then(|| self.kept_plan());
            let result = execute(kept.as_ref().map_or_else(|| self.prepare(), |plan| plan.0), snapshot.raw());
            pg_sys::SPI_finish();
            result
        }
    }

    fn parameter_types(&self) -> Vec<Oid> {
        self.parameters.iter().map(|row| row.value(0).data_type().oid).collect()
    }

    fn prepare(&self) -> pg_sys::SPIPlanPtr {
        let mut types = self.parameter_types();
        let generic = if self.keep_plan { pg_sys::CURSOR_OPT_GENERIC_PLAN } else { 0 };
        let parallel = if self.parallel { pg_sys::CURSOR_OPT_PARALLEL_OK } else { 0 };
        let (text, options) = (to_server(self.text.as_str()), (generic | parallel) as i32);
        let unforced = self.unforced.map(|_| session::unforce_row_security());
        // SAFETY: called while connected; the server copies the text and the types.
        let plan = unsafe {
            pg_sys::SPI_prepare_cursor(text.as_ptr(), types.len() as i32, types.as_mut_ptr(), options)
        };
        assert!(!plan.is_null(), "SPI could not prepare: {}", self.text);
        drop(unforced);
        // SAFETY: the plan has just been prepared.
        self.unforced.inspect(|&table| unsafe { plan_policies::require_only_unforced(table, plan) });
        // SAFETY: only the query that the policies were read for has them, and it isn't kept.
        self.policies.inspect(|policies| unsafe { policies.impose(plan) });
        plan
    }

    fn kept_plan(&self) -> Rc<KeptPlan> {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let describe = |&(name, rows): &(&str, &RowSet)| {
            (hasher.hash_one((name, rows.columns())), rows.len().checked_ilog(8))
        };
        let key = PlanKey {
            text: self.text.clone(),
            parameter_types: self.parameter_types(),
            row_sets: self.row_sets.iter().map(describe).collect(),
            parallel: self.parallel,
        };
        // The server doesn't notice when a type that a plan names is dropped and made again. Our own statements
        // name only built-in ones.
        let types = if self.as_system { 0 } else { super::cache::type_generation() };
        let kept = KEPT_PLANS.with(|plans| plans.borrow().get(&key).cloned());
        if let Some(plan) = kept.filter(|plan| plan.1 == types) {
            return plan;
        }
        let plan = self.prepare();
        // SAFETY: the plan is new.
        unsafe { pg_sys::SPI_keepplan(plan) };
        let plan = Rc::new(KeptPlan(plan, types));
        KEPT_PLANS.with(|plans| {
            let mut plans = plans.borrow_mut();
            if plans.len() >= MAX_KEPT_PLANS {
                plans.clear();
            }
            plans.insert(key, plan.clone());
        });
        plan
    }
}

/// A queue for the `AFTER` triggers of several statements, so that they fire together, as those of a cascade do.
///
/// Either fire them or roll back the subtransaction that began the queue. An inner subtransaction can neither
/// add to the queue nor fire it.
#[must_use]
pub struct HeldTriggers(Scope);

impl HeldTriggers {
    pub fn begin() -> Self {
        // SAFETY: `fire` or an abort ends the level.
        unsafe { pg_sys::AfterTriggerBeginQuery() };
        Self(Scope::current())
    }

    pub fn fire(self) {
        self.0.assert_running();
        // SAFETY: the level is the innermost, as each statement ends its own.
        unsafe {
            let (_snapshot, state) = (Snapshot::with_own_writes(), pg_sys::CreateExecutorState());
            pg_sys::AfterTriggerEndQuery(state);
            pg_sys::ExecResetTupleTable((*state).es_tupleTable, false);
            pg_sys::ExecCloseResultRelations(state);
            pg_sys::FreeExecutorState(state);
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct PlanKey {
    text: Fragment,
    parameter_types: Vec<Oid>,
    /// For each, a hash of its name and columns, and the order of magnitude of its size.
    row_sets: Vec<(u64, Option<u32>)>,
    parallel: bool,
}

/// A plan, and the [`super::cache::type_generation`] that it was made in.
struct KeptPlan(pg_sys::SPIPlanPtr, u64);

impl Drop for KeptPlan {
    fn drop(&mut self) {
        // SAFETY: whoever runs the plan holds a reference.
        unless_aborting(|| _ = unsafe { pg_sys::SPI_freeplan(self.0) });
    }
}

thread_local! {
    // Leaked: a destructor would call the server after it has shut down.
    static KEPT_PLANS: &'static RefCell<HashMap<PlanKey, Rc<KeptPlan>>> = Box::leak(Box::default());
}

/// Hands the executor's rows to a closure.
#[repr(C)]
struct Receiver<'a> {
    base: pg_sys::DestReceiver,
    start: &'a mut dyn FnMut(Vec<Column>),
    visit: &'a mut dyn FnMut(&[Value]) -> Result,
    projection: Projection,
    scratch: Arena,
    outcome: Result,
}

#[pg_guard]
unsafe extern "C-unwind" fn on_start(
    receiver: *mut pg_sys::DestReceiver,
    _kind: i32,
    desc: pg_sys::TupleDesc,
) {
    // SAFETY: the executor passes our receiver back, with the descriptor of the rows to come.
    unsafe {
        let receiver = &mut *receiver.cast::<Receiver>();
        receiver.projection = Projection::all(desc);
        (receiver.start)(attributes(desc).map(Column::of_attribute).collect());
    }
}

unsafe extern "C-unwind" fn on_row(
    slot: *mut pg_sys::TupleTableSlot,
    receiver: *mut pg_sys::DestReceiver,
) -> bool {
    // SAFETY: the executor passes our receiver back, with a row that lasts for the call.
    unsafe {
        report::guard(|| {
            let receiver = &mut *receiver.cast::<Receiver>();
            let values = receiver.projection.project(Tuple::new(slot));
            receiver.outcome = receiver.scratch.scratch(|| (receiver.visit)(values));
            receiver.outcome.is_ok()
        })
    }
}

unsafe extern "C-unwind" fn on_end(_: *mut pg_sys::DestReceiver) {}
