//! A flow's expectations as SQL, for its queries to evaluate beside their own columns.
//!
//! Such a query has the incoming row in its `FROM` as [`ROW`], followed by [`Gate::joins`].

use weir_core::sql::{Fragment, SqlText, join, list, sql};

use super::condition::{Condition, IS_MET, bind_text};
use crate::catalog::{Binding, Dataset, Expectation, Flow, OnViolation};
use crate::error::Result;
use crate::pg::{Column, Query, Snapshot, Table};
use crate::volatility::{self, Volatile};

pub const ROW: &str = "__weir_incoming";

pub struct Gate {
    pub(super) table: Table,
    pub(super) dataset: i32,
    pub(super) flow: String,
    pub(super) checks: Vec<Check>,
    pub(super) incoming: Vec<Column>,
    joins: Fragment,
}

pub(super) struct Check {
    pub expectation: Expectation,
    /// The incoming columns that it reads.
    columns: Vec<String>,
    /// Whether the row meets it, or NULL for a row that is exempt from it.
    verdict: Fragment,
    /// Why one row may get different verdicts at different times.
    volatility: Option<String>,
}

impl Gate {
    /// `None` without expectations. The caller runs as the flow. A column that the rows lack is NULL.
    pub fn of(dataset: &Dataset, flow: &Flow, incoming: &[Column]) -> Result<Option<Self>> {
        // Callers keep the gate until the catalog changes, so it mustn't be made from an older snapshot.
        let _latest = Snapshot::latest();
        let (bindings, mut checks, mut joins) = (Binding::of(flow), Vec::new(), Fragment::default());
        for expectation in Expectation::of(dataset) {
            let binding = bindings.iter().find(|binding| binding.expectation == expectation.id).cloned();
            let binding =
                binding.map_or_else(|| bind_text(dataset, flow, &expectation, incoming, &[]), Ok)?;
            let query = Query::of_view(binding.query);
            let volatility =
                volatility::require_decided_by(&query, &[], &[IS_MET]).err().map(|Volatile(cause)| cause);
            let mut names = binding.columns.iter();
            let select = Condition::of(query).over(|bound| {
                let name = names.next().expect("each column has a name");
                let column = incoming.iter().find(|column| column.name == *name);
                column.map_or_else(|| bound.null(), |column| sql!("{ROW}.{}", column.ident()))
            });
            let alias = sql!("__weir_check_{}", checks.len());
            joins += sql!(", LATERAL ({select}) {alias}");
            let verdict = sql!("{alias}.{IS_MET}");
            checks.push(Check { expectation, columns: binding.columns, verdict, volatility });
        }
        let (table, flow, incoming) = (dataset.table, flow.name.clone(), incoming.to_vec());
        Ok((!checks.is_empty()).then_some(Self { table, dataset: dataset.id, flow, checks, incoming, joins }))
    }

    /// Rows for which `condition` holds are checked only by the expectations that read nothing but `columns`.
    pub fn exempt(&mut self, condition: impl SqlText, columns: &[String]) {
        for check in self.checks.iter_mut().filter(|it| it.columns.iter().any(|name| !columns.contains(name)))
        {
            check.verdict = sql!("CASE WHEN NOT {condition} THEN {} END", check.verdict);
        }
    }

    /// Why a row might be kept when it is inserted and discarded when it is deleted, or the reverse, if it might.
    pub fn volatility(&self) -> Option<String> {
        let mut filters = self.checks.iter().filter(|check| check.expectation.on_violation.discards());
        filters.find_map(|it| {
            Some(format!("expectation \"{}\" {}", it.expectation.name, it.volatility.as_ref()?))
        })
    }

    pub fn joins(&self) -> &Fragment {
        &self.joins
    }

    /// A condition for the rows that no expectation discards.
    pub fn is_kept(&self) -> Fragment {
        self.meets(OnViolation::discards)
    }

    /// `value`, which is left unevaluated for a row that won't be written, as that needn't fit the target's types.
    pub fn if_written(&self, value: impl SqlText, column: &Column) -> Fragment {
        let is_written = self.meets(|on_violation| on_violation != OnViolation::Warn);
        sql!("CASE WHEN {is_written} THEN {value} ELSE {} END", column.null())
    }

    /// The columns that an inspection takes: a verdict for each check, the row as `jsonb`, and `key`. The last two are
    /// NULL unless the row is quarantined or fails the refresh. `key` holds the digests to erase a quarantined row by.
    pub fn verdicts(&self, key: Option<Fragment>) -> Fragment {
        let needs_no_copy = self.meets(|it| matches!(it, OnViolation::Quarantine | OnViolation::Fail));
        let row = sql!("weir_internal.row_as_jsonb(pg_catalog.to_json({ROW}.*))");
        let copy = [row, key.unwrap_or("NULL::pg_catalog.bytea".into())]
            .map(|value| sql!("CASE WHEN NOT {needs_no_copy} THEN {value} END"));
        list(self.checks.iter().map(|check| &check.verdict).chain(&copy))
    }

    /// The rows of `select` that no expectation discards. Nothing is counted or quarantined.
    pub fn kept(&self, select: impl SqlText) -> Fragment {
        sql!("SELECT {ROW}.* FROM ({select}) {ROW}{} WHERE {}", self.joins, self.is_kept())
    }

    fn meets(&self, is_wanted: impl Fn(OnViolation) -> bool) -> Fragment {
        let checks = self.checks.iter().filter(|check| is_wanted(check.expectation.on_violation));
        let parts = checks.map(|check| sql!("{} IS NOT FALSE", check.verdict)).chain([sql!("true")]);
        sql!("({})", join(parts, " AND "))
    }
}
