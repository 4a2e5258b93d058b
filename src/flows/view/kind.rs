//! Materialized views as a [`Kind`].

use weir_core::script::{self, Name, Rename, Text, Work};

use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result, SqlState};
use crate::flow::define::{self, CreateOptions};
use crate::flow::engine::{self, Compiled, RefreshMode, ResultSink, TableEditor};
use crate::flow::findings::{Visit, show_differences};
use crate::flow::{ColumnChanges, Kind, Outcome, Profile, RefreshOptions, Run, declaration, fillfactor};
use crate::pg::lock::Mode;
use crate::pg::{Column, Query, RowSet, Sql, Table};
use crate::writer::Written;

pub const FLOW_KIND: &str = "materialized view";
pub const PROFILE: Profile = Profile {
    dataset_kind: "view",
    flow_kinds: &[FLOW_KIND],
    description: "a materialized view",
    label: "materialized view",
    statement: script::Kind::MaterializedView,
    has_one_flow: true,
    is_derived: true,
    holds_query_rows: true,
    ..Profile::STREAMING_TABLE
};

pub struct View;

impl Kind for View {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn refresh(
        &self,
        dataset: &mut Dataset,
        runs: &mut [Run],
        options: RefreshOptions,
    ) -> Result<Vec<Outcome>> {
        let (_owner, run) = (runs[0].flow.enter(dataset), &mut runs[0]);
        let compiled = Compiled::of(dataset, &run.flow)?;
        let table = ViewTable(dataset.table, &compiled.columns);
        let outcome = engine::refresh_into(dataset, run, options.full, &table)?;
        if !run.flow.is_loaded {
            fillfactor::end_loading(dataset.table);
        }
        Ok(vec![outcome])
    }

    fn explain(&self, dataset: &Dataset, flows: &[Flow]) -> Result<String> {
        engine::explain(dataset, &flows[0])
    }

    fn verify(&self, dataset: &Dataset, runs: &mut [Run], visit: Visit) -> Result {
        let _owner = runs[0].flow.enter(dataset);
        let Compiled { gate, query, columns, .. } = &*Compiled::of(dataset, &runs[0].flow)?;
        let query = gate.as_ref().map_or_else(|| query.clone(), |gate| gate.kept(query));
        show_differences(dataset.table, columns, |visit| Sql::new(&query).for_each(visit), visit)
    }

    fn equals_query(&self, _: &Dataset) -> bool {
        true
    }

    fn may_recompute(&self, flow: &Flow) -> bool {
        engine::may_recompute(flow)
    }

    fn filled_columns(&self, dataset: &Dataset, flow: &Flow) -> Vec<Rename> {
        engine::filled_columns(dataset, flow, Vec::new())
    }

    fn declares(&self, work: &Work) -> bool {
        matches!(work, Work::View { .. })
    }

    fn define(&self, work: Work, target: &Name, _: String, options: &CreateOptions) -> Result {
        let Work::View { query, refresh_mode, .. } = work else { unreachable!("another kind's clause") };
        super::create(&target.to_string(), &query.0, RefreshMode::named(&refresh_mode)?, options)
    }

    fn describe(&self, _: &Dataset, flow: &Flow) -> Work {
        let query = Text::trimmed(&Query::of_view(flow.query).text());
        let refresh_mode = declaration::word(engine::refresh_mode(flow));
        Work::View { query, unwrapped_query: None, refresh_mode }
    }

    /// A list of columns that only repeats the query's, as for their comments, is no reason to rebuild the view.
    fn normalize(&self, work: &mut Work) -> Result {
        let Work::View { query, unwrapped_query: Some(unwrapped), .. } = work else { return Ok(()) };
        let columns = |text: &Text| define::analyze(&text.0, "query").map(|it| it.columns());
        let (own, listed) = (columns(unwrapped)?, columns(query)?);
        if own.len() != listed.len() {
            let message =
                format!("the query has {} columns, but the declaration lists {}", own.len(), listed.len());
            return Err(Error::new(SqlState::ERRCODE_INVALID_COLUMN_REFERENCE, message));
        }
        if own.iter().zip(&listed).all(|(own, listed)| own.name == listed.name && own.has_type_of(listed)) {
            *query = unwrapped.clone();
        }
        Ok(())
    }

    /// The catalog has no text of a view's query, so the analysed queries are compared.
    fn is_defined_as(&self, work: &Work, dataset: &Dataset, flow: &Flow) -> Result<Option<bool>> {
        let Work::View { query, refresh_mode, .. } = work else { unreachable!("another kind's clause") };
        let query = engine::with_nullable_elements(define::analyze(&query.0, "query")?)?;
        let mode = RefreshMode::named(refresh_mode)?;
        Ok(Some(flow.kind == FLOW_KIND && super::define::is_defined_as(dataset, flow, &query, mode)))
    }

    fn query_retyped(&self, dataset: &mut Dataset, flow: &mut Flow) -> Result {
        engine::follow_retyping(dataset, flow)
    }

    fn target_changed(&self, dataset: &mut Dataset, changes: &ColumnChanges) -> Result {
        engine::follow_columns(dataset, changes);
        Ok(())
    }
}

/// A view's table, and its columns that hold the query's.
struct ViewTable<'a>(pub Table, pub &'a [Column]);

impl ResultSink for ViewTable<'_> {
    fn apply(&self, changes: &RowSet) -> Result<Written> {
        TableEditor::new(self.0, self.1.to_vec(), &[]).apply(changes)
    }

    fn reconcile(&self, rows: &RowSet, locator: Option<&[usize]>) -> Result<Written> {
        let Self(table, columns) = *self;
        let written =
            TableEditor::new(table, columns.to_vec(), locator.unwrap_or_default()).reconcile(rows)?;
        if let Some(locator) = locator.filter(|_| table.open(Mode::Held).row_hash_index().is_none()) {
            engine::create_locator(table, columns, locator);
        }
        Ok(written)
    }
}
