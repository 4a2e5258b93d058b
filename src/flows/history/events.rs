//! One query for everything that a fold is given, sorted by key and sequence.
//!
//! Its columns are a value for each field, and then:
//! - the sequence;
//! - the kind, as in [`EventKind`];
//! - the sign: -1 for a row that has left a mirrored table;
//! - the group, or NULL for a log's event. A group is a mirror's transaction, or 0 for a table's rows at one moment.
//!   Its rows of one key are netted into one event;
//! - the version and the step, which give the order of arrival.
//!
//! Once they are sorted, the sequence's parts that are text take the place of the last two.

use weir_core::sql::{Fragment, Ident, SqlText, join, list, sql};

use super::digest::Digests;
use super::plan::{DATED, FlowPlan, GROUP, SIGN, TableLayout};
use super::shape::{Field, Origin, erasures_of, notes_of};
use super::unread::UnreadChanges;
use crate::catalog::{Dataset, Stamp};
use crate::error::Result;
use crate::expectations::{ExpectationCounts, Gate, RowsSeen};
use crate::feed::capture::log::STEP;
use crate::feed::changes::{TIME, VERSION};
use crate::pg::{Column, NamedRow, Row, RowSet, Sql, Table, Value};

#[derive(Clone, Copy, PartialEq)]
pub enum EventKind {
    Upsert,
    Delete,
    Truncate,
    /// No event: it only makes a rebuild visit the key.
    Visit,
    /// A mirror's or a snapshot's row that an expectation discards. The key stays as it was.
    Discarded,
}

/// The kinds, as the query gives them.
pub const UPSERT: i32 = EventKind::Upsert as i32;
pub const DELETE: i32 = EventKind::Delete as i32;
pub const TRUNCATE: i32 = EventKind::Truncate as i32;
const VISIT: i32 = EventKind::Visit as i32;
pub const DISCARDED: i32 = EventKind::Discarded as i32;

/// One row of the query.
pub struct Incoming<'a> {
    pub values: &'a [Value<'a>],
    pub sequence: Value<'a>,
    pub kind: EventKind,
    pub sign: i32,
    pub group: Option<i64>,
    pub texts: &'a [Value<'a>],
}

impl<'a> Incoming<'a> {
    #[inline]
    fn read(row: &'a [Value<'a>], width: usize) -> Self {
        let (values, rest) = row.split_at(width);
        let (&[sequence, kind, sign, group], texts) = rest.split_first_chunk().expect("the query has them");
        let kinds = [
            EventKind::Upsert,
            EventKind::Delete,
            EventKind::Truncate,
            EventKind::Visit,
            EventKind::Discarded,
        ];
        let kind = kinds[kind.get::<i32>() as usize];
        Self { values, sequence, kind, sign: sign.get(), group: group.get(), texts }
    }
}

/// What is read of a source in one refresh.
#[derive(Clone, Copy, PartialEq)]
pub enum Reads {
    ChangesOnly,
    /// A mirror's changes are then also undone at the baseline, which gives the table's rows as they were then.
    ChangesAndTable,
}

pub struct Events<'a> {
    dataset: &'a Dataset,
    layout: &'a TableLayout,
    selects: Vec<Fragment>,
    parameters: Vec<Row>,
    row_sets: Vec<(Fragment, RowSet)>,
    /// Conditions on the rows.
    filters: Vec<Fragment>,
    /// Whether any of the flows has a truncate condition.
    pub may_truncate: bool,
    /// Queries for the expectations' verdicts, each with the gate that they are for.
    inspections: Vec<(&'a Gate, Fragment, RowsSeen)>,
}

impl<'a> Events<'a> {
    pub fn new(dataset: &'a Dataset, layout: &'a TableLayout) -> Self {
        let (selects, parameters, row_sets, filters, inspections) = Default::default();
        Self { dataset, layout, selects, parameters, row_sets, filters, may_truncate: false, inspections }
    }

    /// Adds a flow's unread changes. A mirror's are dated after its baseline, even if they were in flight then.
    pub fn add_changes(&mut self, plan: &'a FlowPlan, changes: UnreadChanges, baseline: Stamp, reads: Reads) {
        let name = self.attach(changes.rows);
        let own = Column::list(&plan.source_columns);
        let rows = |step: &dyn SqlText, dated: &dyn SqlText, sign: &dyn SqlText, group: &'static str| {
            sql!(
                "SELECT {own}, {VERSION}, {TIME}, {step} AS {STEP}, {dated} AS {DATED}, {sign} AS {SIGN}, {group} AS {GROUP} FROM {name}"
            )
        };
        let is_new_row = sql!("{STEP} & 3::int8 IN (0, 3)");
        let dated = plan.dated(VERSION, TIME);
        let all = rows(&STEP, &dated, &"1", "NULL::int8");
        if reads == Reads::ChangesAndTable {
            // The rows that are still in the table are checked with it, so only the ones that have left are checked here.
            let former = rows(&sql!("{STEP} & ~3::int8"), &dated, &"1", "NULL::int8");
            self.inspect_later(plan, sql!("{former} WHERE NOT {is_new_row}"), RowsSeen::Whole);
        } else if plan.definition.origin == Origin::Log {
            self.inspect_later(plan, sql!("{all} WHERE {is_new_row}"), RowsSeen::New);
        } else if plan.checks.is_some() {
            // A mirror takes each transaction's net effect, so a row that came and went in one isn't checked.
            let image = |alias: &dyn SqlText| {
                let values = plan.source_columns.iter().map(|it| sql!("{alias}.{}", it.ident()));
                sql!("ROW({})::text", list(values))
            };
            let is_undone = sql!(
                "SELECT FROM {name} later WHERE later.{VERSION} = {name}.{VERSION} AND later.{STEP} > {name}.{STEP}
                 AND NOT later.{is_new_row} AND {} = {}",
    image(&"later"),
    image(&name)
);
            let lasting = sql!("{all} WHERE {is_new_row} AND NOT EXISTS ({is_undone})");
            self.inspect_later(plan, lasting, RowsSeen::New);
        }
        if plan.definition.origin == Origin::Log {
            self.add_events(plan, sql!("{} WHERE {is_new_row}", rows(&STEP, &TIME, &"1", "NULL::int8")));
            return;
        }
        let (version, time) = self.bind_stamp(baseline);
        let sign = sql!("CASE WHEN {is_new_row} THEN 1 ELSE -1 END");
        let later =
            [sql!("greatest({VERSION}, {version} + 1)"), sql!("greatest({TIME}, {time} + '1 us'::interval)")];
        self.add_events(plan, rows(&STEP, plan.dated(&later[0], &later[1]), &sign, VERSION));
        if reads == Reads::ChangesAndTable {
            // The flow's conditions see each row at the baseline as an insert.
            let step = sql!("{STEP} & ~3::int8");
            self.add_events(plan, rows(&step, plan.dated(&version, &time), &sql!("-{sign}"), "0::int8"));
        }
    }

    /// Adds the source's rows: a log's as events, and a mirror's as its state at `baseline`.
    pub fn add_table(&mut self, plan: &'a FlowPlan, source: Table, baseline: Stamp) {
        let (version, time) = self.bind_stamp(baseline);
        let rows = plan.table_rows(source, &version, &time);
        self.add_events(plan, &rows);
        self.inspect_later(plan, &rows, RowsSeen::Whole);
    }

    /// Puts the rows that were added from sources through the expectations. Returns how many they discard.
    pub fn inspect(&self, counts: &mut ExpectationCounts) -> Result<u64> {
        let mut discarded = 0;
        for (gate, query, batch) in &self.inspections {
            let mut inspection = gate.inspect(*batch);
            let count = |verdicts: &[Value]| {
                inspection.admits(verdicts).map(|is_kept| discarded += u64::from(!is_kept))
            };
            self.statement(query).for_each(count)?;
            inspection.finish(counts);
        }
        Ok(discarded)
    }

    fn inspect_later(&mut self, plan: &'a FlowPlan, rows: impl SqlText, batch: RowsSeen) {
        let inspection = plan.checks.as_ref().zip(plan.verdicts(rows));
        self.inspections.extend(inspection.map(|(checks, query)| (&checks.gate, query, batch)));
    }

    /// Adds rows that have each field and then a sign, as one group at the sequence `at`.
    pub fn add_differences(&mut self, differences: RowSet, kind: EventKind, at: Value) {
        let (name, at) = (self.attach(differences), self.bind(at));
        let (values, at) = (Column::list(&self.layout.columns), self.layout.sequence.assign(&at));
        let kind = kind as i32;
        self.selects
            .push(sql!("SELECT {values}, {at}, {kind}, {SIGN}, 0::int8, 0::int8, 0::int8 FROM {name}"));
    }

    /// Adds a visit to every key that has a row or a note.
    pub fn add_visits(&mut self) {
        let rest = sql!("{}, {VISIT}, 0, NULL::int8, 0::int8, 0::int8", self.layout.sequence.null());
        self.add_keys(self.dataset.table, |key| key.name.clone(), &rest);
        self.add_keys(notes_of(self.dataset), |key| key.note_column().to_string(), &rest);
    }

    /// The values, sequence, version and step of the last truncate. One whose sequence is NULL counts as the last.
    pub fn last_truncate(&self) -> Option<NamedRow> {
        let query = sql!(
            "SELECT {}, sequence, version, step FROM {} WHERE kind = {TRUNCATE} AND sign > 0
             ORDER BY sequence DESC, version DESC, step DESC LIMIT 1",
            value_names(self.layout.columns.len()),
            self.union()
        );
        self.statement(&query).fetch_first()
    }

    /// Deletes every key at the truncate, and leaves out what came before it.
    pub fn apply_truncate(&mut self, truncate: &NamedRow) {
        let [at, version, step] = ["sequence", "version", "step"].map(|name| self.bind(truncate.value(name)));
        let delete = sql!("{at}, {DELETE}, 0, NULL::int8, {version}, {step}");
        self.add_keys(self.dataset.table, |key| key.name.clone(), delete);
        // Rows compare by each type's own order, which no operator on the search path can replace.
        let position = sql!("ROW({}, {version}, {step})", self.layout.sequence.assign(&at));
        self.filters.push(sql!("pg_catalog.record_ge(ROW(sequence, version, step), {position})"));
    }

    pub fn for_each(&self, mut visit: impl FnMut(Incoming) -> Result) -> Result {
        if self.selects.is_empty() {
            return Ok(());
        }
        let (width, keys) = (self.layout.columns.len(), value_names(self.layout.shape.key_count));
        let sequence = &self.layout.sequence;
        let fields = sequence.data_type.fields().into_iter().filter(|field| field.data_type.is_text());
        let texts = fields.map(|it| sql!(", (sequence).{}::text AS spelling", it.ident()));
        let texts =
            join(texts.chain(sequence.data_type.is_text().then(|| sql!(", sequence::text AS spelling"))), "");
        let erased = erasures_of(self.dataset).map(|erasures| {
            let digests = Digests::of(self.layout.keys(), |at| sql!("v{at}"));
            sql!("NOT {}", digests.is_erased(erasures, "pg_catalog.record_le(ROW(sequence), ROW(x.through))"))
        });
        let filter =
            join(self.filters.iter().cloned().chain(erased).chain([sql!("kind <> {TRUNCATE}")]), " AND ");
        let query = sql!(
            "SELECT {}, sequence, kind, sign, \"group\"{texts} FROM {} WHERE {filter}
             ORDER BY {keys}, sequence, \"group\" NULLS FIRST, version, step",
            value_names(width),
            self.union()
        );
        self.statement(&query).for_each(|row| visit(Incoming::read(row, width)))
    }

    fn add_events(&mut self, plan: &FlowPlan, rows: impl SqlText) {
        self.may_truncate |= plan.definition.arguments.apply_as_truncate.is_some();
        self.selects.push(plan.events(rows));
    }

    /// Adds a row for each key in `table`, whose columns are found by `name`. `rest` follows the fields' values.
    fn add_keys(&mut self, table: Table, name: impl Fn(&Field) -> String, rest: impl SqlText) {
        let keys =
            self.layout.shape.keys().iter().map(|key| Fragment::of(Ident(&name(key)))).collect::<Vec<_>>();
        let nulls = self.layout.columns[keys.len()..].iter().map(Column::null);
        let (values, keys) = (list(keys.iter().cloned().chain(nulls)), list(&keys));
        let mut from = Fragment::of(table.qualified());
        if table.is_filtered() {
            // Policies hide none of a dataset's keys from its refresh, but the sources' must still apply.
            from = self.attach(Sql::new(sql!("SELECT {keys} FROM {from}")).unforced(table).collect());
        }
        // The note without a key is that of the last truncate.
        self.selects
            .push(sql!("SELECT {values}, {rest} FROM {from} WHERE pg_catalog.num_nonnulls({keys}) > 0"));
    }

    fn union(&self) -> Fragment {
        let (selects, values) = (join(&self.selects, " UNION ALL "), value_names(self.layout.columns.len()));
        sql!("({selects}) e ({values}, sequence, kind, sign, \"group\", version, step)")
    }

    fn statement(&self, text: &Fragment) -> Sql<'_> {
        let sql = self.parameters.iter().fold(Sql::new(text).kept(), |sql, row| sql.bind_value(row.value(0)));
        self.row_sets.iter().fold(sql, |sql, (name, rows)| sql.with(name, rows))
    }

    fn attach(&mut self, rows: RowSet) -> Fragment {
        let name = sql!("__weir_rows_{}", self.row_sets.len());
        self.row_sets.push((name.clone(), rows));
        name
    }

    fn bind(&mut self, value: Value) -> Fragment {
        self.parameters.push(Row::new(&[value]));
        sql!("${}", self.parameters.len())
    }

    fn bind_stamp(&mut self, stamp: Stamp) -> (Fragment, Fragment) {
        (self.bind(Value::int8(stamp.version)), self.bind(Value::timestamp(stamp.time)))
    }
}

/// The names that the query gives to the first `count` fields.
pub fn value_names(count: usize) -> Fragment {
    list((0..count).map(|at| sql!("v{at}")))
}
