//! Refusing an `ALTER TABLE` that gives a log's events other keys or sequences. They would count as new events, and
//! stand in the history twice.

use weir_core::sql::{Fragment, list, sql};

use super::kind::PROFILE;
use super::plan::{FlowPlan, TableLayout};
use super::shape::{Definition, Origin};
use crate::catalog::{Dataset, Flow, Input};
use crate::error::Result;
use crate::flow::source::{is_finished, source_of};
use crate::flow::{broken, table};
use crate::pg::{Column, Query, RowSet, Sql, Table, transaction};

/// The key and the sequence of each event in a flow's log, before the statement.
pub struct Places {
    flow: i32,
    rows: RowSet,
}

impl Places {
    /// For each flow that reads one of the `tables` as a log, and in it a column whose values are `recomputed`.
    pub fn before(tables: &[Table], recomputed: &[String]) -> Vec<Self> {
        let of = |flow: Flow| {
            let dataset = Some(Dataset::of_flow(&flow)).filter(|it| it.kind == PROFILE.dataset_kind)?;
            let is_log = flow.definition::<Definition>().origin == Origin::Log && !is_finished(&flow);
            let source = source_of(&flow).filter(|source| is_log && tables.contains(source))?;
            let read = Input::of_source(&flow, source).columns;
            let _owner = flow.enter(&dataset);
            if read.is_some_and(|read| !read.iter().any(|name| recomputed.contains(name)))
                || Query::of_view(flow.query).is_volatile()
            {
                return None;
            }
            // The statement may be there to mend a row that the flow can't read.
            let rows = transaction::attempt(|| {
                let select = select(&*FlowPlan::of(&dataset, &flow)?);
                let mut rows = RowSet::new(Sql::new(sql!("{select} LIMIT 0")).collect().columns().to_vec());
                Sql::new(select).visit(|values| rows.push_fetched(values));
                Ok(rows)
            });
            let rows = rows.ok()?;
            Some(Self { flow: flow.id, rows })
        };
        let flows = if recomputed.is_empty() { Vec::new() } else { Flow::reading(tables) };
        flows.into_iter().filter_map(of).collect()
    }

    /// Comes after the flow and its table have followed the statement.
    pub fn require_kept(&self) -> Result {
        let Some(flow) = Flow::with_id(self.flow) else { return Ok(()) };
        let dataset = Dataset::of_flow(&flow);
        let have_moved = || {
            let layout = TableLayout::of(&dataset)?;
            // They are cast as the table's rows were.
            let former = {
                let _owner = table::enter_for_ddl(&dataset, &flow);
                let stored = layout.keys().iter().chain([&layout.sequence]);
                let cast = |(it, stored): (&Column, _)| table::cast(it.ident(), it, stored);
                let select =
                    sql!("SELECT {} FROM places", list(self.rows.columns().iter().zip(stored).map(cast)));
                Sql::new(select).with("places", &self.rows).collect()
            };
            let _owner = flow.enter(&dataset);
            let any_is_gone =
                sql!("SELECT EXISTS (TABLE places EXCEPT {})", select(&*FlowPlan::of(&dataset, &flow)?));
            Ok(Sql::new(any_is_gone).with("places", &former).value())
        };
        if !transaction::attempt(have_moved).unwrap_or(true) {
            return Ok(());
        }
        let detail = "It changes the keys or the sequences of events, which would then count a second time.";
        Err(broken(&flow, &dataset, detail.to_owned()).hint(
            "Put the new values in a new column, and replace the flow with one that reads it. To give timestamps \
             a zone, SET TimeZone and leave out USING.",
        ))
    }
}

/// A `SELECT` of the places of the events that the log holds.
pub(super) fn select(plan: &FlowPlan) -> Fragment {
    let rows = plan.table_rows(plan.source.expect("a log has a source"), "0::int8", "pg_catalog.now()");
    let keys = list((0..plan.layout.shape.key_count).map(|at| sql!("key_{at}")));
    sql!(
        "SELECT {keys}, sequence FROM ({}) p ({keys})
         WHERE sequence IS NOT NULL AND pg_catalog.num_nonnulls({keys}) > 0",
        plan.keys_and_sequences(&rows)
    )
}
