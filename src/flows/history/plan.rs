//! What a history flow's refreshes need from the catalog, worked out once for each backend.
//!
//! In its SQL, `c` is a row of the source or of its changes, and `e` is what the flow's hidden view makes of that row.

use std::rc::Rc;

use weir_core::sql::{Fragment, SqlText, list, sql};

use super::arguments::INFERRED;
use super::digest::Digests;
use super::events::{DELETE, DISCARDED, TRUNCATE, UPSERT};
use super::query::{IS_DELETE, IS_PRESENT, IS_TRUNCATE, SEQUENCE, metadata_view};
use super::shape::{Definition, Field, NOTE_AT, Origin, Shape, erasures_of, notes_of};
use super::target;
use super::unchanged::UnchangedValues;
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::expectations::{Gate, ROW};
use crate::feed::capture::ChangeKind;
use crate::feed::capture::log::{RESERVED_PREFIX, STEP};
use crate::feed::changes::{TIME, VERSION};
use crate::feed::view::METADATA;
use crate::flow::source::{self, STAND_IN, source_of};
use crate::flow::table::convert;
use crate::pg::lock::Mode;
use crate::pg::{CatalogCache, Column, Query, RelationKind, Table, Type};

/// The rows `c` also have these columns: a mirror's sequence, and the sign and the group that `events.rs` describes.
pub const DATED: &str = "__weir_dated";
pub const SIGN: &str = "__weir_sign";
pub const GROUP: &str = "__weir_group";

/// The history table, as its flows see it.
pub struct TableLayout {
    pub shape: Shape,
    /// The target's column for each field.
    pub columns: Vec<Column>,
    pub sequence: Column,
    /// The sequence's parts that are text.
    pub texts: Vec<Column>,
    pub unchanged: UnchangedValues,
    /// Whether a user's unique index can make one key's row wait for a value that another's gives up.
    pub keys_compete: bool,
    /// Whether rows can be inferred members.
    pub has_placeholders: bool,
    /// Whether the user has columns in the table that no flow knows of.
    pub has_own_columns: bool,
}

pub struct FlowPlan {
    pub layout: TableLayout,
    pub definition: Definition,
    /// `None` for a snapshot flow.
    pub source: Option<Table>,
    /// The source's columns that the flow reads.
    pub source_columns: Vec<Column>,
    /// The expression for each field, over `c` and the hidden view `e`.
    values: Vec<Fragment>,
    sequence: Fragment,
    /// The hidden view's query. If the flow has a source, it reads the one row `c` in its place.
    view_query: Fragment,
    pub checks: Option<Checks>,
}

/// The table's expectations, as SQL over `c` and `e`.
pub struct Checks {
    pub gate: Gate,
    joins: Fragment,
    verdicts: Fragment,
    /// False for an event of a key that has been erased since, which mustn't come back into quarantine.
    is_unerased: Fragment,
}

impl TableLayout {
    pub fn of(dataset: &Dataset) -> Result<Self> {
        let shape: Shape = dataset.definition();
        let columns: Vec<_> =
            shape.columns.iter().map(|field| dataset.table.column(&field.name)).collect::<Result<_>>()?;
        let sequence = notes_of(dataset).column(NOTE_AT)?;
        let parts = sequence.data_type.fields().into_iter().chain([sequence.clone()]);
        let texts = parts.filter(|part| part.data_type.is_text());
        let is_ours = |name: &String| shape.field(name).is_some() || shape.adds(name) || name == INFERRED;
        Ok(Self {
            texts: texts.map(|part| Column { data_type: Type::TEXT, ..part.without_modifier() }).collect(),
            unchanged: UnchangedValues::of(&shape, &columns),
            keys_compete: target::keys_compete(dataset.table, &shape),
            has_placeholders: shape.has_placeholders(dataset.table),
            has_own_columns: !dataset.table.columns().iter().all(|column| is_ours(&column.name)),
            sequence,
            columns,
            shape,
        })
    }

    pub fn keys(&self) -> &[Column] {
        &self.columns[..self.shape.key_count]
    }

    /// SQL for whether a row is no placeholder.
    pub fn is_real(&self) -> Fragment {
        if self.has_placeholders { sql!("{INFERRED} IS NOT TRUE") } else { sql!("true") }
    }

    /// The columns that mark a row as closed or as a placeholder. A comparison with the source skips such rows.
    pub fn marks(&self) -> impl Iterator<Item = &str> {
        let end = self.shape.validity.iter().map(|[_, end]| end.as_str());
        end.chain(self.has_placeholders.then_some(INFERRED))
    }
}

impl FlowPlan {
    /// The caller runs as the flow.
    pub fn of(dataset: &Dataset, flow: &Flow) -> Result<Rc<Self>> {
        thread_local!(static PLANS: CatalogCache<i32, FlowPlan> = CatalogCache::default());
        PLANS.with(|plans| plans.get_or_build(flow.id, || Self::build(dataset, flow)))
    }

    fn build(dataset: &Dataset, flow: &Flow) -> Result<Self> {
        let (layout, definition, source): (_, Definition, _) =
            (TableLayout::of(dataset)?, flow.definition(), source_of(flow));
        target::prepare_storage(dataset.table, &layout.shape)?;
        let mut query = Query::of_view(flow.query);
        let outputs = flow.query.columns();
        let mut source_columns = Vec::new();
        if let Some(source) = source {
            source_columns = source::columns(flow, source)?;
            query.substitute(source, STAND_IN);
            query.substitute(metadata_view(), "__weir_metadata");
        }

        let (alias, available) =
            if definition.arguments.query.is_some() { ("e", &outputs) } else { ("c", &source_columns) };
        let value = |(field, stored): (&Field, &Column)| {
            let given = available.iter().find(|column| Some(&column.name) == definition.column_for(field));
            let Some(given) = given else { return stored.null() };
            let value = convert(sql!("{alias}.{}", given.ident()), given, stored);
            if definition.origin != Origin::Log || given.has_type_of(stored) {
                return value;
            }
            // What an event doesn't store needn't fit the target's types.
            let is_unused = if layout.shape.keys().contains(field) { "false" } else { IS_DELETE };
            sql!("CASE WHEN {IS_TRUNCATE} OR {is_unused} THEN {} ELSE {value} END", stored.null())
        };
        let values = layout.shape.columns.iter().zip(&layout.columns).map(value).collect();
        let sequence = match outputs.iter().find(|column| column.name == SEQUENCE) {
            Some(given) => convert(sql!("e.{SEQUENCE}"), given, &layout.sequence),
            None => layout.sequence.assign(sql!("c.{DATED}")),
        };
        let incoming =
            available.iter().filter(|column| !column.name.starts_with(RESERVED_PREFIX)).cloned().collect();
        let view_query = query.text();
        let plan =
            Self { values, sequence, view_query, layout, definition, source, source_columns, checks: None };
        plan.with_checks(dataset, flow, alias, incoming)
    }

    fn with_checks(
        mut self,
        dataset: &Dataset,
        flow: &Flow,
        alias: &'static str,
        incoming: Vec<Column>,
    ) -> Result<Self> {
        let Some(mut gate) = Gate::of(dataset, flow, &incoming)? else { return Ok(self) };
        let (layout, sequenced) = (&self.layout, &self.definition.sequenced);
        let giving = |key: &Field| {
            let name = self.definition.column_for(key);
            incoming.iter().find(|column| Some(&column.name) == name).expect("a flow gives each key")
        };
        let keys: Vec<_> = layout.shape.keys().iter().map(giving).collect();
        if self.source.is_some() {
            let identifying: Vec<_> = keys.iter().map(|key| &key.name).chain(sequenced).cloned().collect();
            gate.exempt(sql!("e.{IS_DELETE}"), &identifying);
            gate.exempt(sql!("e.{IS_TRUNCATE}"), sequenced);
        }
        // A quarantined key may be too long or too large for the table, so it isn't cast to the exact stored type.
        let digests = Digests::of(layout.keys(), |at| {
            let (value, stored) = (sql!("{alias}.{}", keys[at].ident()), layout.columns[at].without_domain());
            let is_integer = [keys[at], &stored].iter().all(|it| it.data_type.is_integer());
            if is_integer { value } else { convert(&value, keys[at], &stored.without_modifier()) }
        });
        let is_unerased = erasures_of(dataset).map_or(sql!("true"), |erasures| {
            let is_covered =
                sql!("{0} IS NULL OR pg_catalog.record_le(ROW({0}), ROW(x.through))", self.sequence);
            sql!("NOT {}", digests.is_erased(erasures, is_covered))
        });
        for (at, (value, stored)) in self.values.iter_mut().zip(&layout.columns).enumerate() {
            // A key that is discarded must still be known, so that it isn't taken for deleted.
            let is_needed = at < keys.len() && self.definition.origin != Origin::Log;
            if !is_needed {
                *value = gate.if_written(&*value, stored);
            }
        }
        let row = list(incoming.iter().map(|column| sql!("{alias}.{}", column.ident())));
        let (joins, verdicts) =
            (sql!(", LATERAL (SELECT {row}) {ROW}{}", gate.joins()), gate.verdicts(Some(digests.joined())));
        Ok(Self { checks: Some(Checks { gate, joins, verdicts, is_unerased }), ..self })
    }

    /// A `SELECT` of the events that the rows `c` stand for, in the columns that `events.rs` describes.
    pub fn events(&self, rows: impl SqlText) -> Fragment {
        // A row is NULL only if all its parts are, and a sequence is unusable if any is.
        let sequence = match self.layout.sequence.data_type.fields().is_empty() {
            true => self.sequence.clone(),
            false => sql!("CASE WHEN ({0}) IS NOT NULL THEN {0} END", self.sequence),
        };
        // A log's discarded event is left out. A mirror's is marked, or the row that it replaces would count as deleted.
        let is_kept = self.checks.as_ref().map_or(sql!("true"), |checks| checks.gate.is_kept());
        let (is_event, is_kept) = if self.definition.origin == Origin::Log {
            (is_kept, sql!("true"))
        } else {
            (sql!("true"), is_kept)
        };
        sql!(
            "SELECT {}, {sequence},
                    CASE WHEN NOT {is_kept} THEN {DISCARDED} WHEN e.{IS_TRUNCATE} THEN {TRUNCATE}
                         WHEN e.{IS_DELETE} THEN {DELETE} ELSE {UPSERT} END,
                    c.{SIGN}, c.{GROUP}, c.{VERSION}, c.{STEP}
             FROM {} WHERE {is_event}",
            list(&self.values),
            self.with_view(rows)
        )
    }

    /// A `SELECT` of the key, the sequence and whether it truncates, for each of the rows `c`. The key is NULL in
    /// one that an expectation discards.
    pub fn keys_and_sequences(&self, rows: impl SqlText) -> Fragment {
        let (keys, sequence) = (list(&self.values[..self.layout.shape.key_count]), &self.sequence);
        sql!("SELECT {keys}, {sequence} AS sequence, e.{IS_TRUNCATE} FROM {}", self.with_view(rows))
    }

    /// A `SELECT` of the expectations' verdicts on the rows `c`, if there are expectations.
    pub fn verdicts(&self, rows: impl SqlText) -> Option<Fragment> {
        let Checks { verdicts, is_unerased, .. } = self.checks.as_ref()?;
        Some(sql!("SELECT {verdicts} FROM {} WHERE {is_unerased}", self.with_view(rows)))
    }

    /// A `SELECT` of each field's value for each row that the source, or the snapshot, has now, and then of any
    /// expectations' verdicts.
    pub fn present_rows(&self) -> Fragment {
        let outputs = list(self.values.iter().chain(self.checks.as_ref().map(|checks| &checks.verdicts)));
        let Some(source) = self.source else {
            return sql!(
                "SELECT {outputs} FROM ({}) e{} WHERE e.{IS_PRESENT}",
                self.view_query,
                self.joins()
            );
        };
        let from = self.with_view(self.table_rows(source, "0::int8", "now()"));
        sql!("SELECT {outputs} FROM {from} WHERE NOT (e.{IS_TRUNCATE} OR e.{IS_DELETE})")
    }

    /// A `FROM` list of the rows `c`, each with its `e`.
    fn with_view(&self, rows: impl SqlText) -> Fragment {
        let own = list(self.source_columns.iter().map(|column| sql!("c.{}", column.ident())));
        let metadata = [ChangeKind::name_sql(sql!("c.{STEP}")), sql!("c.{VERSION}"), sql!("c.{TIME}")];
        let metadata =
            list(metadata.iter().zip(METADATA).map(|(value, (name, ..))| sql!("{value} AS {name}")));
        sql!(
            "({rows}) c,
             LATERAL (WITH {STAND_IN} AS NOT MATERIALIZED (SELECT {own}), __weir_metadata AS (SELECT {metadata})
                      SELECT * FROM ({}) e) e{}",
            self.view_query,
            self.joins()
        )
    }

    fn joins(&self) -> Fragment {
        self.checks.as_ref().map(|checks| checks.joins.clone()).unwrap_or_default()
    }

    /// A `SELECT` of the snapshot's version, which is NULL if the user gave none.
    pub fn snapshot_version(&self) -> Fragment {
        sql!("SELECT {} FROM ({}) e LIMIT 1", self.sequence, self.view_query)
    }

    /// Rows `c` for what the source holds now, as if inserted at this version and time. They come after any change.
    pub fn table_rows<T: SqlText>(&self, source: Table, version: T, time: T) -> Fragment {
        let is_log = self.definition.origin == Origin::Log;
        // Among a log's events with one key and sequence, the last stored wins.
        let (step, group) = match is_log {
            true if source.kind() == RelationKind::Table
                && source.with_descendants(Mode::AccessShare).len() == 1 =>
            {
                ("4 * weir_internal.row_place(ctid)", "NULL")
            }
            true => ("4 * row_number() OVER ()", "NULL"),
            false => ("0", "0"),
        };
        sql!(
            "SELECT {}, {} AS {VERSION}, {time} AS {TIME}, ({step})::int8 AS {STEP}, {} AS {DATED}, 1 AS {SIGN},
                    {group}::int8 AS {GROUP} FROM {}",
            Column::list(&self.source_columns),
            if is_log { sql!("{}::int8", i64::MAX) } else { Fragment::of(&version) },
            self.dated(&version, &time),
            source.qualified()
        )
    }

    /// Picks the commit's version or its time, whichever the mirror takes as its sequence.
    pub fn dated<T: SqlText>(&self, version: T, time: T) -> T {
        if self.definition.origin == Origin::MirrorByVersion { version } else { time }
    }
}
