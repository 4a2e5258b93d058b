//! Showing how a table differs from its recomputation, for `weir.verify`.

use crate::catalog::Flow;
use crate::error::{Result, remark};
use crate::netting::{self, Difference};
use crate::pg::{Column, Query, RowSet, Sql, Table, Value, session};
use crate::volatility;

/// Shows `visit` how `columns` of the table differ from the rows that `produce` gives.
pub fn show_differences(
    table: Table,
    columns: &[Column],
    produce: impl FnOnce(&mut dyn FnMut(&[Value]) -> Result) -> Result,
    mut visit: impl FnMut(&[Value]),
) -> Result {
    let mut findings = Findings::new(table, columns, Vec::new());
    netting::compare(table, columns, None, produce, |difference| {
        findings.add(difference);
        Ok(())
    })?;
    findings.show(["missing", "extra"], &mut visit);
    Ok(())
}

/// The rows that a table lacks, and the rows that it shouldn't have.
pub struct Findings {
    table: Table,
    pub missing: RowSet,
    pub extra: RowSet,
    /// Columns that a recomputation wouldn't give the same values.
    ignored: Vec<String>,
}

/// Called for each difference, with its label and the row as `jsonb`.
pub type Visit<'a> = &'a mut dyn FnMut(&[Value]);

pub const UNVERIFIABLE: &str = "unverifiable";

impl Findings {
    pub fn new(table: Table, columns: &[Column], ignored: Vec<String>) -> Self {
        let [missing, extra] = [(); 2].map(|()| RowSet::new(columns.to_vec()));
        Self { table, missing, extra, ignored }
    }

    pub fn add(&mut self, difference: Difference) {
        match difference {
            Difference::Missing(values) => self.missing.push(values),
            Difference::Extra(_, values) => self.extra.push(values),
        }
    }

    /// Shows `visit` each missing and extra row, with its label. Returns how many were shown.
    pub fn show(&self, [missing_label, extra_label]: [&str; 2], visit: Visit) -> u64 {
        if !self.ignored.is_empty() {
            remark(format!("some columns of {} are not compared", self.table))
                .detail(format!("The sources' rows don't decide these: {}.", self.ignored.join(", ")))
                .notice();
        }
        // Rows that differ only in ignored columns cancel out. So do rows that differ only in bytes which their text
        // doesn't show, such as those that PostGIS leaves unset in a `box2d`.
        let exact = session::keep_role();
        exact.set("extra_float_digits", "3");
        let differences = "
            SELECT CASE WHEN surplus > 0 THEN $1 ELSE $2 END, data::jsonb
            FROM (SELECT (data - $3)::text, sum(sign) FROM (
                    SELECT to_jsonb(m.*), ROW(m.*)::text, 1 FROM missing m
                    UNION ALL SELECT to_jsonb(e.*), ROW(e.*)::text, -1 FROM extra e) r (data, whole, sign)
                  GROUP BY 1, CASE WHEN $3 = '{}' THEN whole END) net (data, surplus), generate_series(1, abs(surplus))
            ORDER BY surplus < 0, data";
        let sql = Sql::new(differences).bind(missing_label).bind(extra_label).bind(&self.ignored);
        let mut shown = 0;
        sql.with("missing", &self.missing).with("extra", &self.extra).visit(|values| {
            shown += 1;
            visit(values);
        });
        shown
    }
}

/// Says why some rows were shown as [`UNVERIFIABLE`].
pub fn notice_unverifiable(table: Table, cause: &str) {
    remark(format!("{table} cannot be wholly recomputed"))
        .detail(format!("{cause} What that concerns is shown as {UNVERIFIABLE}."))
        .notice();
}

/// The table's columns whose values depend on more than `sources`, such as a load time or a lookup. `column_map` pairs
/// the query's columns with the table's.
pub fn volatile_columns(flow: &Flow, sources: &[Table], column_map: &[(String, String)]) -> Vec<String> {
    if super::source::argument(flow, "query").is_null() {
        return Vec::new();
    }
    let query = Query::of_view(flow.query);
    let volatile = column_map
        .iter()
        .filter(|(given, _)| volatility::require_decided_by(&query, sources, &[given]).is_err());
    let volatile: Vec<_> = volatile.map(|(_, stored)| stored.clone()).collect();
    if volatile.len() < column_map.len() {
        return volatile;
    }
    // If every column is volatile, then so is the choice of rows. Ignoring them all would compare nothing.
    remark(format!("flow \"{}\" is recomputed from what its query finds now", flow.name))
        .detail("Rows may differ where it found something else when they were read.")
        .notice();
    Vec::new()
}
