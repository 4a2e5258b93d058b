//! Refreshing, explaining and verifying an appended table, whatever kinds its flows are of.

use super::Sink;
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::flow::findings::{Findings, UNVERIFIABLE, Visit, notice_unverifiable};
use crate::flow::source::is_finished;
use crate::flow::{Outcome, RefreshOptions, Run, Strategy, kinds};
use crate::pg::Table;
use crate::writer::Written;

/// What a kind implements to write into an appended table. The caller runs as the flow.
pub trait Appender {
    /// Sends the flow's new rows, or all of them if the sink is for a rebuild.
    fn send(
        &self,
        dataset: &Dataset,
        run: &mut Run,
        sink: &mut Sink,
        options: RefreshOptions,
    ) -> Result<Outcome>;

    /// What the flow does, as the rest of a sentence that begins with its name.
    fn explain_flow(&self, dataset: &Dataset, flow: &Flow) -> Result<String>;

    fn unverifiable(&self, dataset: &Dataset, run: &Run) -> Unverifiable;

    /// Whether the flow would append rows again after a rebuild of a table that it reads, directly or not.
    fn would_double(&self, _: &Flow, _rebuilt: Table, _: Written) -> Result<bool> {
        Ok(false)
    }
}

/// The ways in which reading a flow's input again may rightly give another result.
pub struct Unverifiable {
    /// The table's columns that may come out with other values, such as a load time.
    pub columns: Vec<String>,
    /// Why whole rows may differ, if they may.
    pub rows: Option<String>,
}

pub fn appender_of(flow: &Flow) -> &'static dyn Appender {
    kinds::of_flow(flow).appender().expect("a flow into an appended table has one")
}

pub fn refresh(dataset: &Dataset, runs: &mut [Run], options: RefreshOptions) -> Result<Vec<Outcome>> {
    let (mut sink, mut outcomes) = (Sink::new(dataset, options), Vec::new());
    let rows_from_flows = runs.iter().map(|run| run.flow.rows_held).sum();
    for run in runs.iter_mut() {
        let _owner = run.flow.enter(dataset);
        let mut outcome = appender_of(&run.flow).send(dataset, run, &mut sink, options)?;
        let sent = sink.end_flow(&mut outcome);
        let before = if options.full { 0 } else { run.flow.rows_held - outcome.written.deleted as i64 };
        run.flow.rows_held = before + sent as i64;
        outcomes.push(outcome);
    }
    if let Some(rebuild) = sink.into_rebuild() {
        let _owner = runs[0].flow.enter(dataset);
        outcomes[0].written += rebuild.finish(dataset, rows_from_flows, options.allow_data_loss)?;
        for outcome in &mut outcomes {
            (outcome.strategy, outcome.reason) = (Strategy::Full, Some("full_refresh".to_owned()));
        }
    }
    Ok(outcomes)
}

pub fn explain(dataset: &Dataset, flows: &[Flow]) -> Result<String> {
    let mut lines = vec![format!(
        "{} is only appended to. A refresh reads none of its rows, so it needs no index.",
        dataset.table
    )];
    for flow in flows {
        let _owner = flow.enter(dataset);
        let does = match is_finished(flow) {
            true => "has had its one run.".to_owned(),
            false => appender_of(flow).explain_flow(dataset, flow)?,
        };
        lines.push(format!("Flow \"{}\" {does}", flow.name));
    }
    Ok(lines.join("\n\n"))
}

/// Has the flows send all their rows, as for a full refresh, and only compares.
pub fn verify(dataset: &Dataset, runs: &mut [Run], visit: Visit) -> Result {
    let (mut sink, mut ignored, mut row_cause) = (Sink::for_verifying(dataset), Vec::new(), None);
    for run in runs.iter_mut() {
        let (_owner, appender) = (run.flow.enter(dataset), appender_of(&run.flow));
        let Unverifiable { columns, rows } = appender.unverifiable(dataset, run);
        ignored.extend(columns);
        row_cause = rows.or(row_cause);
        appender.send(dataset, run, &mut sink, RefreshOptions::default())?;
    }
    let (rebuild, _owner) = (sink.into_rebuild().expect("it is for a rebuild"), runs[0].flow.enter(dataset));
    let mut findings = Findings::new(dataset.table, &rebuild.columns(dataset.table), ignored);
    rebuild.compare(dataset.table, |difference| findings.add(difference))?;
    let missing = if row_cause.is_some() { UNVERIFIABLE } else { "missing" };
    let cause = row_cause.or(rebuild.loss);
    let shown = findings.show([missing, if cause.is_some() { UNVERIFIABLE } else { "extra" }], visit);
    cause.filter(|_| shown > 0).inspect(|cause| notice_unverifiable(dataset.table, cause));
    Ok(())
}
