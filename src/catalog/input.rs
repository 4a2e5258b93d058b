//! A table that a flow reads, and how far.

use super::rows::Rows;
use super::{Dataset, Flow, Object, Topic};
use crate::pg::lock::Mode;
use crate::pg::{Row, Sql, Table, ToValue, Value};

const ROWS: Rows =
    Rows("inputs", &["flow", "source", "is_captured", "columns", "version", "in_flight", "gaps"]);

/// A place in a feed: every version up to `version` has been read, except those that were in flight.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub version: i64,
    /// In ascending order, and nearly always empty.
    pub in_flight: Vec<i64>,
}

impl Cursor {
    pub fn after(version: i64) -> Self {
        Self { version, in_flight: Vec::new() }
    }

    /// The version up to which nothing is left to read.
    pub fn floor(&self) -> i64 {
        self.in_flight.first().map_or(self.version, |first| first - 1)
    }
}

#[derive(Clone, Debug)]
pub struct Input {
    pub flow: i32,
    pub source: Table,
    /// False for a table that the flow only ever reads whole.
    pub is_captured: bool,
    /// `None` for all, present and future.
    pub columns: Option<Vec<String>>,
    pub cursor: Option<Cursor>,
    /// How many of the feed's gaps the flow has made up for.
    pub gaps: i32,
}

impl Input {
    pub fn of(flow: &Flow) -> Vec<Self> {
        ROWS.by("flow", flow.id).iter().map(Self::read).collect()
    }

    /// Those of all the dataset's flows.
    pub fn of_dataset(dataset: &Dataset) -> Vec<Self> {
        Flow::of(dataset).iter().flat_map(Self::of).collect()
    }

    /// For a table that the flow is known to read.
    pub fn of_source(flow: &Flow, source: Table) -> Self {
        Self::of(flow).into_iter().find(|input| input.source == source).expect("the flow reads the table")
    }

    /// The readers of a table's feed.
    pub fn capturing(source: Table) -> Vec<Self> {
        let mut inputs: Vec<_> =
            ROWS.by("source", source).iter().map(Self::read).filter(|it| it.is_captured).collect();
        inputs.sort_by_key(|input| input.flow);
        inputs
    }

    /// Makes the flow's next refresh go by the whole table, as after a gap.
    pub fn force_comparison(self) {
        let Some(flow) = Flow::with_id(self.flow) else { return };
        // A refresh that is under way would write over the mark.
        Object::Dataset(flow.dataset).lock(Mode::Exclusive);
        Topic::Dataset(flow.dataset).announce();
        self.update(&[("gaps", (-1).to_row())]);
    }

    /// It is at no place in a feed until it is saved.
    pub fn insert(flow: &Flow, source: Table) -> Self {
        Sql::catalog("INSERT INTO weir_internal.inputs VALUES ($1, $2, false)")
            .bind(flow.id)
            .bind(source)
            .run();
        ROWS.invalidate();
        Self::of_source(flow, source)
    }

    pub fn save(&self) {
        let cursor = self.cursor.as_ref();
        self.update(&[
            ("is_captured", self.is_captured.to_row()),
            ("columns", self.columns.to_row()),
            ("version", cursor.map(|it| it.version).to_row()),
            ("in_flight", cursor.map(|it| it.in_flight.clone()).unwrap_or_default().to_row()),
            ("gaps", self.gaps.to_row()),
        ]);
    }

    fn update(&self, changes: &[(&str, Row)]) {
        ROWS.update(&[Value::int4(self.flow), self.source.to_value()], changes);
    }

    pub fn delete(&self) {
        let delete = "DELETE FROM weir_internal.inputs WHERE flow = $1 AND source = $2";
        Sql::catalog(delete).bind(self.flow).bind(self.source).run();
        ROWS.invalidate();
    }

    fn read(row: &Row) -> Self {
        Self {
            flow: row.get(0),
            source: row.get(1),
            is_captured: row.get(2),
            columns: row.get(3),
            cursor: row.get::<Option<i64>>(4).map(|version| Cursor { version, in_flight: row.get(5) }),
            gaps: row.get(6),
        }
    }
}
