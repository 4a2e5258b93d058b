//! Acting on the verdicts that a flow's query gives: counting them, quarantining rows, and failing the refresh.

use serde::Serialize;
use weir_core::sql::{list, sql};

use super::{Gate, ROW};
use crate::catalog::{Dataset, Expectation, OnViolation};
use crate::error::{Error, Result, SqlState};
use crate::pg::{Column, RowSet, Sql, ToValue, Value};

/// How many characters of a row an error shows.
const SHOWN_CHARACTERS: usize = 2000;

const ROW_DIGEST: &str = "sha256(convert_to(data::text, 'UTF8'))";

#[derive(Clone, Copy, PartialEq)]
pub enum RowsSeen {
    /// Rows that have not come before.
    New,
    /// All that a source holds, some of which may be in quarantine already.
    Whole,
    /// Changes, whose last column is their sign. Only the inserted rows are counted.
    Signed,
    /// Rows of a recomputation that is only compared. None is quarantined, and none fails it.
    ComparedOnly,
}

/// What `weir.expectation_results` shows of one flow's refresh.
#[derive(Clone, Debug, Default)]
pub struct ExpectationCounts(Vec<Count>);

#[derive(Clone, Debug, Serialize)]
struct Count {
    expectation: String,
    on_violation: OnViolation,
    passed: u64,
    failed: u64,
}

impl ExpectationCounts {
    /// `None` if nothing was checked. Only `weir.expectation_results` reads it, by the names of its fields.
    pub fn to_json(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| serde_json::to_string(&self.0).expect("our structs serialize"))
    }

    fn add(&mut self, Expectation { name, on_violation, .. }: &Expectation, [failed, passed]: [u64; 2]) {
        match self.0.iter_mut().find(|count| count.expectation == *name) {
            Some(count) => (count.passed, count.failed) = (count.passed + passed, count.failed + failed),
            None => {
                self.0.push(Count { expectation: name.clone(), on_violation: *on_violation, passed, failed })
            }
        }
    }
}

pub struct Inspection<'a> {
    gate: &'a Gate,
    rows_seen: RowsSeen,
    /// For each check, how many rows failed and passed it.
    tallies: Vec<[u64; 2]>,
    quarantined: Option<RowSet>,
}

impl Gate {
    pub fn inspect(&self, rows_seen: RowsSeen) -> Inspection<'_> {
        Inspection { gate: self, rows_seen, tallies: vec![[0; 2]; self.checks.len()], quarantined: None }
    }

    /// Inspects `rows`, which start with the incoming columns, and gives those that are kept.
    pub fn filter(
        &self,
        rows: &RowSet,
        rows_seen: RowsSeen,
        counts: &mut ExpectationCounts,
    ) -> Result<RowSet> {
        let width = rows.columns().len();
        let incoming =
            list(self.incoming.iter().enumerate().map(|(at, it)| sql!("r.v{at} AS {}", it.ident())));
        let query = sql!(
            "SELECT r.*, {} FROM __weir_rows r ({}), LATERAL (SELECT {incoming}) {ROW}{}",
            self.verdicts(None),
            list((0..width).map(|at| sql!("v{at}"))),
            self.joins()
        );
        let (mut kept, mut inspection) = (RowSet::new(rows.columns().to_vec()), self.inspect(rows_seen));
        Sql::new(query).kept().with("__weir_rows", rows).for_each(|row| {
            let (values, verdicts) = row.split_at(width);
            let is_delete = rows_seen == RowsSeen::Signed && values[width - 1].get::<i32>() < 0;
            let is_kept =
                if is_delete { inspection.would_keep(verdicts) } else { inspection.admits(verdicts)? };
            if is_kept {
                kept.push(values);
            }
            Ok(())
        })?;
        inspection.finish(counts);
        Ok(kept)
    }
}

impl<'a> Inspection<'a> {
    /// Takes one row's [`Gate::verdicts`], and returns whether to write it.
    #[inline]
    pub fn admits(&mut self, verdicts: &[Value]) -> Result<bool> {
        let mut meets_all = true;
        for (tally, verdict) in self.tallies.iter_mut().zip(verdicts) {
            if let Some(is_met) = verdict.get::<Option<bool>>() {
                tally[usize::from(is_met)] += 1;
                meets_all &= is_met;
            }
        }
        if meets_all { Ok(true) } else { self.handle_violation(verdicts) }
    }

    fn would_keep(&self, verdicts: &[Value]) -> bool {
        !self.violated(verdicts).any(|expectation| expectation.on_violation.discards())
    }

    pub fn finish(self, counts: &mut ExpectationCounts) {
        for (check, tally) in self.gate.checks.iter().zip(self.tallies) {
            counts.add(&check.expectation, tally);
        }
        let Some(rows) = &self.quarantined else { return };
        let known = match self.rows_seen {
            RowsSeen::Whole => {
                "EXCEPT ALL SELECT expectations, data, key FROM weir_internal.quarantine WHERE dataset = $1"
            }
            RowsSeen::New | RowsSeen::Signed | RowsSeen::ComparedOnly => "",
        };
        let insert = sql!(
            "INSERT INTO weir_internal.quarantine (dataset, flow, expectations, data, key)
             SELECT $1, $2, * FROM (TABLE violators {known}) v
             WHERE key IS NULL
                OR NOT EXISTS (SELECT FROM weir_internal.erased_rows WHERE dataset = $1 AND digest = {ROW_DIGEST})"
        );
        Sql::system(insert).bind(self.gate.dataset).bind(&self.gate.flow).with("violators", rows).run();
    }

    fn handle_violation(&mut self, verdicts: &[Value]) -> Result<bool> {
        if self.rows_seen == RowsSeen::ComparedOnly {
            return Ok(self.would_keep(verdicts));
        }
        let &[.., data, key] = verdicts else { unreachable!("the verdicts end with the row and its key") };
        if let Some(expectation) = self.violated(verdicts).find(|it| it.on_violation == OnViolation::Fail) {
            return Err(self.failure(expectation, data));
        }
        if !data.is_null() {
            let names = self.violated(verdicts).map(|it| it.name.clone()).collect::<Vec<_>>().to_row();
            let row = [names.value(0), data, key];
            let columns = ["expectations", "data", "key"].into_iter().zip(row);
            let columns = columns.map(|(name, value)| Column::new(name, value.data_type()));
            self.quarantined.get_or_insert_with(|| RowSet::new(columns.collect())).push(&row);
        }
        Ok(self.would_keep(verdicts))
    }

    fn violated(&self, verdicts: &[Value]) -> impl Iterator<Item = &'a Expectation> {
        let checks = self.gate.checks.iter().zip(verdicts);
        let failed = checks.filter(|(_, verdict)| verdict.get::<Option<bool>>() == Some(false));
        failed.map(|(check, _)| &check.expectation)
    }

    fn failure(&self, Expectation { name, condition, .. }: &Expectation, row: Value) -> Error {
        let mut row = row.to_text();
        if let Some((end, _)) = row.char_indices().nth(SHOWN_CHARACTERS) {
            row.replace_range(end.., "...");
        }
        let message = format!("a row for {} violates expectation \"{name}\"", self.gate.table);
        Error::new(SqlState::ERRCODE_CHECK_VIOLATION, message)
            .detail(format!("Failing row contains {row}. It must satisfy {condition}. Nothing was applied."))
            .hint("To get past such rows, add the expectation again with on_violation => 'quarantine' and replace => true.")
    }
}

/// Removes the quarantined rows whose key has one of these digests.
pub fn erase(dataset: &Dataset, digests: Value) {
    let delete = sql!(
        "WITH gone AS (DELETE FROM weir_internal.quarantine USING unnest($2) digest
                       WHERE dataset = $1 AND position(digest IN key) > 0 RETURNING data)
         INSERT INTO weir_internal.erased_rows SELECT $1, {ROW_DIGEST} FROM gone ON CONFLICT DO NOTHING"
    );
    Sql::catalog(delete).bind(dataset.id).bind_value(digests).run();
}
