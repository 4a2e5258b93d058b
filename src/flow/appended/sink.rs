//! The way into an appended table: through its expectations, by column name, to the writer.

use weir_core::sql::{Fragment, SqlText, list, sql};

use super::rebuild::Rebuild;
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::expectations::{ExpectationCounts, Gate, ROW, RowsSeen};
use crate::flow::{Outcome, RefreshOptions, table};
use crate::pg::{Column, RowSet, Sql, Value, transaction};
use crate::writer::Writer;

/// How rows with certain columns get into the table. It is good until the catalog changes.
pub struct Route {
    /// The table's columns that are written.
    pub columns: Vec<Column>,
    /// A value for each of them.
    values: Vec<Fragment>,
    gate: Option<Gate>,
}

impl Route {
    /// `column_map` pairs incoming columns with the table's. The caller runs as the flow.
    pub fn new(
        dataset: &Dataset,
        flow: &Flow,
        incoming: &[Column],
        column_map: &[(String, String)],
    ) -> Result<Self> {
        let mut route =
            Self { columns: Vec::new(), values: Vec::new(), gate: Gate::of(dataset, flow, incoming)? };
        for given in incoming {
            let Some((_, name)) = column_map.iter().find(|(name, _)| *name == given.name) else { continue };
            let (stored, mut value) = (dataset.table.column(name)?, sql!("{ROW}.{}", given.ident()));
            table::check_assignable(&format!("column \"{name}\""), given, &stored)?;
            if !given.has_type_of(&stored) {
                value = stored.assign(&value);
                route.gate.iter().for_each(|gate| value = gate.if_written(&value, &stored));
            }
            route.columns.push(stored);
            route.values.push(value);
        }
        Ok(route)
    }

    /// The values that would be written for each row of `select`, and then its verdicts.
    pub fn query(&self, select: impl SqlText) -> Fragment {
        let (verdicts, joins) = self.gate.as_ref().map(|gate| (gate.verdicts(None), gate.joins())).unzip();
        let outputs = list(self.values.iter().chain(&verdicts));
        sql!("SELECT {outputs} FROM ({select}) {ROW}{}", joins.unwrap_or(&Fragment::default()))
    }

    /// The rows of `select` that no expectation discards. Nothing is counted or quarantined.
    pub fn kept(&self, select: &Fragment) -> Fragment {
        self.gate.as_ref().map_or_else(|| select.clone(), |gate| gate.kept(select))
    }

    /// Visits the values of the rows that the expectations let in. Returns how many rows `select` gave.
    pub fn run(
        &self,
        select: &Fragment,
        row_sets: &[(&str, &RowSet)],
        rows_seen: RowsSeen,
        counts: &mut ExpectationCounts,
        mut visit: impl FnMut(&[Value]) -> Result,
    ) -> Result<u64> {
        let (query, mut count) = (self.query(select), 0);
        let mut inspection = self.gate.as_ref().map(|gate| gate.inspect(rows_seen));
        let sql = row_sets.iter().fold(Sql::new(&query).kept(), |sql, (name, rows)| sql.with(name, rows));
        sql.for_each(|row| {
            count += 1;
            let (values, verdicts) = row.split_at(self.columns.len());
            let is_admitted = inspection.as_mut().map_or(Ok(true), |it| it.admits(verdicts))?;
            if is_admitted { visit(values) } else { Ok(()) }
        })?;
        inspection.into_iter().for_each(|inspection| inspection.finish(counts));
        Ok(count)
    }
}

pub struct Sink<'a> {
    dataset: &'a Dataset,
    /// In a full refresh, rows are gathered here instead of being written.
    rebuild: Option<Rebuild>,
    rows_seen: RowsSeen,
    /// How many rows the present flow has sent.
    sent: u64,
    pub counts: ExpectationCounts,
    pub allows_data_loss: bool,
}

impl<'a> Sink<'a> {
    pub(super) fn new(dataset: &'a Dataset, options: RefreshOptions) -> Self {
        Self {
            dataset,
            rebuild: options.full.then(Rebuild::default),
            rows_seen: if options.full { RowsSeen::Whole } else { RowsSeen::New },
            sent: 0,
            counts: ExpectationCounts::default(),
            allows_data_loss: options.allow_data_loss,
        }
    }

    /// A sink that gathers rows as for a rebuild, but only to compare them with the table.
    pub(super) fn for_verifying(dataset: &'a Dataset) -> Self {
        Self {
            rows_seen: RowsSeen::ComparedOnly,
            ..Self::new(dataset, RefreshOptions { full: true, ..RefreshOptions::default() })
        }
    }

    /// Whether each flow must send all its rows again, of which only the difference is written.
    pub fn is_rebuild(&self) -> bool {
        self.rebuild.is_some()
    }

    /// Records why a rebuild can't make some of the table's rows again.
    pub fn note_loss(&mut self, detail: &str) {
        self.rebuild.iter_mut().for_each(|rebuild| _ = rebuild.loss.get_or_insert_with(|| detail.to_owned()));
    }

    /// Records why a rebuild would skip rows that only the unread changes still hold.
    pub fn note_unread_loss(&mut self, detail: &str) {
        self.rebuild.iter_mut().for_each(|rebuild| rebuild.unread_loss = Some(detail.to_owned()));
    }

    /// Sends the rows of `select`, which may read `row_sets`. Returns how many there were.
    pub fn send(&mut self, route: &Route, select: &Fragment, row_sets: &[(&str, &RowSet)]) -> Result<u64> {
        let (rows_seen, mut counts) = (self.rows_seen, self.counts.clone());
        let mut writer = self.writer(&route.columns)?;
        let count = route.run(select, row_sets, rows_seen, &mut counts, |values| writer.insert(values))?;
        writer.finish()?;
        self.counts = counts;
        Ok(count)
    }

    /// For rows that need no checking, with values of exactly these columns of the table.
    pub fn writer(&mut self, columns: &[Column]) -> Result<Inserter<'_>> {
        let method = match &mut self.rebuild {
            Some(rebuild) => Method::Gather(rebuild.part(columns)),
            None => Method::Write(table::writer(self.dataset.table, columns)?),
        };
        Ok(Inserter { method, rows: 0, sent: &mut self.sent })
    }

    /// Like [`transaction::attempt`], and forgets what `work` has sent if it fails.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (sent, counts) = (self.sent, self.counts.clone());
        let mark = self.rebuild.as_ref().map(Rebuild::mark);
        transaction::attempt(|| work(self)).inspect_err(|_| {
            (self.sent, self.counts) = (sent, counts);
            self.rebuild.iter_mut().zip(mark).for_each(|(rebuild, mark)| rebuild.roll_back(mark));
        })
    }

    /// Moves the present flow's counts into its outcome. Returns how many rows it has sent.
    pub(super) fn end_flow(&mut self, outcome: &mut Outcome) -> u64 {
        outcome.checked = std::mem::take(&mut self.counts);
        outcome.written.inserted += if self.is_rebuild() { 0 } else { self.sent };
        std::mem::take(&mut self.sent)
    }

    pub(super) fn into_rebuild(self) -> Option<Rebuild> {
        self.rebuild
    }
}

pub struct Inserter<'a> {
    method: Method<'a>,
    rows: u64,
    sent: &'a mut u64,
}

enum Method<'a> {
    Write(Writer),
    Gather(&'a mut RowSet),
}

impl Inserter<'_> {
    #[inline]
    pub fn insert(&mut self, values: &[Value]) -> Result {
        self.rows += 1;
        match &mut self.method {
            Method::Write(writer) => return writer.insert(values),
            Method::Gather(rows) => rows.push(values),
        }
        Ok(())
    }

    pub fn finish(self) -> Result {
        if let Method::Write(writer) = self.method {
            writer.finish()?;
        }
        *self.sent += self.rows;
        Ok(())
    }
}
