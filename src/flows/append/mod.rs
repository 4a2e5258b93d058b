//! Tables that rows are only ever appended to, by append flows and file flows, and the append flow itself.

mod define;
pub mod follow;
mod inspect;
mod read;
mod rebuild;
pub mod retract;
mod sink;
mod unread;

use serde::{Deserialize, Serialize};

pub use define::{create, is_declared, target};
pub use inspect::{explain, verify};
pub use read::would_double;
pub use sink::{Route, Sink};

use crate::catalog::{Dataset, FlowKind};
use crate::error::{Error, Result};
use crate::pg::Table;
use crate::refresh::{Options, Outcome, Run, Strategy};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnUpdate {
    Error,
    Ignore,
    Append,
}

impl OnUpdate {
    pub fn named(name: &str) -> Result<Self> {
        serde_json::from_value(name.to_lowercase().into()).map_err(|_| {
            Error::invalid_argument(format!("unknown on_update \"{name}\""))
                .hint("Use 'error', 'ignore' or 'append'.")
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arguments {
    pub query: Option<String>,
    pub on_update: OnUpdate,
    pub once: bool,
}

#[derive(Serialize, Deserialize)]
struct Definition {
    /// As the user gave them. Names in them are not kept up with renames.
    arguments: Arguments,
    /// Which column, of the query or else of the source, fills which of the target's.
    carried: Vec<(String, String)>,
    /// For a query with a `*`, how the server spelt it. While it still does, the user's text means what it meant.
    starred: Option<String>,
    /// Whether it has had another query.
    is_replaced: bool,
}

/// Each column of the flow, and the table's that it fills.
pub fn placed(flow: &crate::catalog::Flow) -> Vec<(String, String)> {
    flow.definition::<Definition>().carried
}

/// What an append flow's refreshes remember.
#[derive(Default, Serialize, Deserialize)]
struct State {
    /// Whether rows that it has read may have left the source.
    has_lost_rows: bool,
    /// Whether it has appended a row more than once, as the row changed, or with a column that the source has dropped.
    has_lost_versions: bool,
    /// For a `once` flow, how many rows the source had.
    source_rows: i64,
    /// Unread versions in which `ALTER TABLE` rewrote the source's rows, each as an inclusive range.
    rewrites: Vec<[i64; 2]>,
    /// The table's columns in which `ALTER TABLE` or a new query has given rows other values than were appended.
    drifted: Vec<String>,
}

/// Runs one flow, or for a full refresh all of the dataset's together. `cascaded` are the datasets whose unread
/// changes all come of this rebuild.
pub fn refresh(
    dataset: &Dataset,
    runs: &mut [Run],
    options: Options,
    cascaded: &[Table],
) -> Result<Vec<Outcome>> {
    let (mut sink, mut outcomes) = (Sink::new(dataset, options), Vec::new());
    let accounted_for = runs.iter().map(|run| run.flow.rows_held).sum();
    for run in runs.iter_mut() {
        let _owner = run.flow.enter(dataset);
        let mut outcome = send(dataset, run, &mut sink, options, cascaded)?;
        let sent = sink.end_flow(&mut outcome);
        let before = if options.full { 0 } else { run.flow.rows_held - outcome.written.deleted as i64 };
        run.flow.rows_held = before + sent as i64;
        outcomes.push(outcome);
    }
    if let Some(rebuild) = sink.into_rebuild() {
        let _owner = runs[0].flow.enter(dataset);
        outcomes[0].written += rebuild.finish(dataset, accounted_for, options.allow_data_loss)?;
        for outcome in &mut outcomes {
            (outcome.strategy, outcome.reason) = (Strategy::Full, Some("full_refresh".to_owned()));
        }
    }
    Ok(outcomes)
}

/// The caller runs as the flow.
fn send(
    dataset: &Dataset,
    run: &mut Run,
    sink: &mut Sink,
    options: Options,
    cascaded: &[Table],
) -> Result<Outcome> {
    match run.flow.kind {
        FlowKind::Append => read::refresh(dataset, run, sink, cascaded),
        FlowKind::File => super::files::refresh(dataset, &mut run.flow, sink, options.is_scheduled),
        other => unreachable!("a flow of kind {other:?} appends nothing"),
    }
}
