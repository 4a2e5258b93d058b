//! A history table's part in `weir.explain` and `weir.verify`.

use std::cell::RefCell;
use std::rc::Rc;

use weir_core::history::{FoldCounts, Mode};
use weir_core::sql::{Fragment, list, sql};
use weir_core::text::comma_list;

use super::apply::Job;
use super::dropped_columns::{self, Restorer};
use super::events::Events;
use super::plan::{FlowPlan, TableLayout};
use super::refresh::add_retained;
use super::shape::{Field, HistoryState, Origin, notes_of};
use crate::catalog::{Dataset, Flow};
use crate::error::{Result, remark};
use crate::expectations::RowsSeen;
use crate::flow::Run;
use crate::flow::findings::{Findings, UNVERIFIABLE, Visit, notice_unverifiable, volatile_columns};
use crate::flow::source::is_finished;
use crate::netting::{self, Difference};
use crate::pg::{Column, RowId, RowSet, Sql, Type, Value};

pub fn explain(dataset: &Dataset, flows: &[Flow]) -> Result<String> {
    let (table, shape) = (dataset.table, TableLayout::of(dataset)?.shape);
    let names = |fields: &mut dyn Iterator<Item = &Field>| comma_list(fields.map(|it| &it.name));
    let keys = names(&mut shape.keys().iter());
    let mut lines = vec![match shape.validity {
        None => format!("{table} is a type 1 table: it has the last event's values for each ({keys})."),
        Some(_) => format!(
            "{table} is a type 2 table: it has a version of each ({keys}) for every change of ({}).",
            names(&mut shape.columns.iter().filter(|it| it.is_tracked))
        ),
    }];
    lines.push(
        "A refresh sorts the events, finds each key through the table's index, and writes only what differs."
            .to_owned(),
    );
    lines.push(format!(
        "{} stores the events that its rows don't imply, for late ones to be placed by.",
        notes_of(dataset)
    ));
    for flow in flows {
        let _owner = flow.enter(dataset);
        let plan = FlowPlan::of(dataset, flow)?;
        let source = plan.source.map(|it| it.to_string()).unwrap_or_default();
        let sequence = plan.definition.arguments.sequence_by.as_deref().unwrap_or_default();
        let does = match plan.definition.origin {
            _ if is_finished(flow) => "has had its one run".to_owned(),
            Origin::Snapshot => {
                "compares all the rows of its query with the table, as it has no changes to read".to_owned()
            }
            Origin::Log => {
                format!("reads the new rows of {source} incrementally, as events in the order of {sequence}")
            }
            _ => format!("mirrors {source} incrementally, a transaction's net changes at a time"),
        };
        let query = if plan.source.is_some() { plan.events("TABLE changes") } else { plan.present_rows() };
        lines.push(format!("\nFlow \"{}\" {does}:\n\n{query};", flow.name));
    }
    Ok(lines.join("\n"))
}

/// Makes a dry run of a rebuild. If a mirror's or a snapshot's past can't be replayed, it checks only the current rows.
pub fn verify(dataset: &Dataset, runs: &[Run], visit: Visit) -> Result {
    let _owner = runs[0].flow.enter(dataset);
    let plans = runs.iter().map(|run| FlowPlan::of(dataset, &run.flow)).collect::<Result<Vec<_>>>()?;
    let flows = || runs.iter().zip(&plans);
    let shape = &plans[0].layout.shape;
    let is_retained = |run: &Run| {
        let baseline = run.flow.state::<HistoryState>().baseline;
        run.sources
            .iter()
            .any(|it| it.feed().is_some_and(|feed| feed.is_published() && feed.start == baseline))
    };
    let has_snapshot = plans.iter().any(|plan| plan.source.is_none());
    let has_present =
        flows().all(|(run, plan)| plan.definition.origin != Origin::Log && !is_finished(&run.flow));
    let ignored = flows().flat_map(|(run, plan)| {
        let filled = shape.filled_by(&plan.definition);
        plan.source.map_or_else(Vec::new, |source| volatile_columns(&run.flow, &[source], &filled))
    });
    let at_risk = dropped_columns::at_risk(dataset);
    let ignored = ignored.chain(at_risk.iter().map(|field| field.name.clone())).collect();
    if has_snapshot || (has_present && !shape.ignores_nulls && !runs.iter().all(is_retained)) {
        return compare_present(dataset, &plans, ignored, visit);
    }

    let (layout, mut events) = (&plans[0].layout, Events::new(dataset, &plans[0].layout));
    for (run, plan) in flows() {
        let source = plan.source.and_then(|it| run.source(it)).expect("not a snapshot flow");
        add_retained(&mut events, plan, source)?;
    }
    events.add_visits();
    let dry_run = Rc::new(RefCell::new(DryRun::new(layout)));
    let job = Job {
        dataset,
        layout,
        mode: Mode::Rebuild,
        is_snapshot: false,
        shared_after: None,
        spares_before: None,
        restorer: Restorer::of_rebuild(dataset, shape),
        samples: &mut Vec::new(),
        dry_run: Some(dry_run.clone()),
    };
    job.apply(events)?;
    // A replay merges the versions that differed only in a dropped column, so its differences prove nothing.
    let dropped = at_risk.iter().find(|field| field.is_tracked && shape.validity.is_some());
    dry_run.borrow().show(dataset, ignored, dropped, visit);
    Ok(())
}

fn compare_present(dataset: &Dataset, plans: &[Rc<FlowPlan>], ignored: Vec<String>, visit: Visit) -> Result {
    let (table, layout) = (dataset.table, &plans[0].layout);
    let (width, keys) = (layout.columns.len(), layout.keys());
    let (mut findings, mut discarded) =
        (Findings::new(table, &layout.columns, ignored), RowSet::new(keys.to_vec()));
    let produce = |take: &mut dyn FnMut(&[Value]) -> Result| {
        plans.iter().try_for_each(|plan| {
            let mut inspection =
                plan.checks.as_ref().map(|checks| checks.gate.inspect(RowsSeen::ComparedOnly));
            Sql::new(plan.present_rows()).for_each(|row| {
                let (values, verdicts) = row.split_at(width);
                if inspection.as_mut().map_or(Ok(true), |it| it.admits(verdicts))? {
                    return take(values);
                }
                discarded.push(&row[..keys.len()]);
                Ok(())
            })
        })
    };
    let mut extra = RowSet::new(layout.columns.clone());
    netting::compare(table, &layout.columns, layout.marks(), produce, |difference| {
        match difference {
            Difference::Missing(values) => findings.missing.push(values),
            Difference::Extra(_, values) => extra.push(values),
        }
        Ok(())
    })?;
    // A key whose latest row was discarded keeps an earlier one.
    let key = |alias: &'static str| {
        sql!("to_jsonb(ROW({}))", list(keys.iter().map(|it| sql!("{alias}.{}", it.ident()))))
    };
    let kept = sql!(
        "SELECT * FROM extra e WHERE NOT EXISTS (SELECT FROM discarded d WHERE {} = {})",
        key("d"),
        key("e")
    );
    Sql::new(kept)
        .with("extra", &extra)
        .with("discarded", &discarded)
        .visit(|values| findings.extra.push(values));
    findings.show(["missing", "extra"], visit);
    if layout.shape.validity.is_some() {
        remark(format!("only the current versions of {table} can be recomputed"))
            .detail("What its sources held earlier is not kept.")
            .notice();
    }
    Ok(())
}

/// What a rebuild would write. Each row starts with the number of its key.
pub struct DryRun {
    key: i64,
    columns: Vec<Column>,
    written: RowSet,
    removed: RowSet,
    /// The keys that had events which didn't come again.
    lost: RowSet,
}

impl DryRun {
    fn new(layout: &TableLayout) -> Self {
        let validity = layout.shape.validity.iter().flatten().map(|name| layout.sequence.clone().named(name));
        let columns: Vec<_> = layout.columns.iter().cloned().chain(validity).collect();
        let numbered =
            |columns: &[Column]| RowSet::new([&[Column::new("__weir_key", Type::INT8)], columns].concat());
        let (written, lost) = (numbered(&columns), numbered(layout.keys()));
        Self { key: 0, written, removed: numbered(&RowId::columns()), lost, columns }
    }

    pub fn record(&mut self, old: Option<RowId>, new: Option<&[Value]>) {
        let key = [Value::int8(self.key)];
        old.inspect(|id| self.removed.push_parts(&key, &id.values()));
        new.inspect(|values| self.written.push_parts(&key, &values[..self.columns.len()]));
    }

    pub fn end_key(&mut self, key: &[Value], counts: &FoldCounts) {
        if counts.lost > 0 {
            self.lost.push_parts(&[Value::int8(self.key)], key);
        }
        self.key += 1;
    }

    fn show(&self, dataset: &Dataset, ignored: Vec<String>, dropped: Option<&Field>, visit: Visit) {
        let mut findings = Findings::new(dataset.table, &self.columns, ignored);
        let read = |from: Fragment, rows: &RowSet, into: &mut RowSet| {
            let columns = list(self.columns.iter().map(|it| sql!("t.{}", it.ident())));
            let query = sql!(
                "SELECT {columns} FROM {from} WHERE NOT EXISTS (SELECT FROM lost WHERE lost.__weir_key = r.__weir_key)"
            );
            let sql = Sql::new(query).unforced(dataset.table);
            sql.with("rows", rows).with("lost", &self.lost).visit(|values| into.push(values));
        };
        read(sql!("rows r, LATERAL (SELECT r.*) t"), &self.written, &mut findings.missing);
        let stored = sql!(
            "rows r JOIN {} t ON (t.tableoid, t.ctid) = (r.__weir_table, r.__weir_row)",
            dataset.table.qualified()
        );
        read(stored, &self.removed, &mut findings.extra);
        let shown = findings.show(dropped.map_or(["missing", "extra"], |_| [UNVERIFIABLE; 2]), visit);
        if let Some(field) = dropped.filter(|_| shown > 0) {
            notice_unverifiable(dataset.table, &dropped_columns::loss_detail(field));
        }
        if !self.lost.is_empty() {
            Sql::new("SELECT $1, to_jsonb(l.*) - '__weir_key' FROM lost l")
                .bind(UNVERIFIABLE)
                .with("lost", &self.lost)
                .visit(visit);
            let detail = "Its sources don't hold all the events that some keys' rows stand for.";
            notice_unverifiable(dataset.table, detail);
        }
    }
}
