//! A table that a flow reads, and how far.

use super::table::{CatalogTable, catalog_table};
use super::{Dataset, Flow, Object, Topic};
use crate::pg::lock::Mode;
use crate::pg::{Row, Sql, Table, ToValue, Value};

const INPUTS: CatalogTable<Input> = catalog_table!("inputs", Input {
    flow, source, is_captured, columns, gaps;
    cursor: |version: Option<i64>, in_flight| version.map(|version| Cursor { version, in_flight }),
});

/// A position in a feed: every version up to `version` has been read, except those that were in flight.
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
    /// The columns that the flow reads. `None` means all, including those that are added later.
    pub columns: Option<Vec<String>>,
    pub cursor: Option<Cursor>,
    /// How many of the feed's gaps the flow has recovered from.
    pub gaps: i32,
}

impl Input {
    pub fn of(flow: &Flow) -> Vec<Self> {
        INPUTS.find("flow", flow.id)
    }

    pub fn of_dataset(dataset: &Dataset) -> Vec<Self> {
        Flow::of(dataset).iter().flat_map(Self::of).collect()
    }

    /// For a table that the flow is known to read.
    pub fn of_source(flow: &Flow, source: Table) -> Self {
        Self::of(flow).into_iter().find(|input| input.source == source).expect("the flow reads the table")
    }

    /// The readers of a table's feed.
    pub fn capturing(source: Table) -> Vec<Self> {
        let mut inputs = INPUTS.find("source", source);
        inputs.retain(|input| input.is_captured);
        inputs.sort_by_key(|input| input.flow);
        inputs
    }

    /// Makes the flow's next refresh compare its target with the whole table, as it does after a gap.
    pub fn force_comparison(self) {
        let Some(flow) = Flow::with_id(self.flow) else { return };
        // A running refresh would overwrite the change.
        Object::Dataset(flow.dataset).lock(Mode::Exclusive);
        Topic::Dataset(flow.dataset).announce();
        self.update(&[("gaps", (-1).to_row())]);
    }

    /// The new input has no cursor until the caller sets one and saves it.
    pub fn insert(flow: &Flow, source: Table) -> Self {
        let insert = "INSERT INTO weir_internal.inputs VALUES ($1, $2, false)";
        Sql::catalog(insert).bind(flow.id).bind(source).run();
        INPUTS.invalidate();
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
        INPUTS.update(&["flow", "source"], &[Value::int4(self.flow), self.source.to_value()], changes);
    }

    pub fn delete(&self) {
        let delete = "DELETE FROM weir_internal.inputs WHERE flow = $1 AND source = $2";
        Sql::catalog(delete).bind(self.flow).bind(self.source).run();
        INPUTS.invalidate();
    }
}
