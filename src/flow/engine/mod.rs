//! The view engine: keeping a table equal to a query, for views and for facts.
//!
//! The rules are in `weir_core::view`. This compiles a query for them, keeps their state tables, and runs their SQL.

mod columns;
mod compile;
mod costs;
mod editor;
mod executor;
mod explain;
mod gathering;
mod lower;
mod refresh;
mod setup;
mod storage;

use serde::{Deserialize, Serialize};

pub use columns::{
    ResultColumns, filled_columns, follow_columns, nullable_column, result_columns, stored_columns,
    with_nullable_elements,
};
pub use compile::Compiled;
pub use editor::TableEditor;
pub use explain::explain;
pub use refresh::{ResultSink, refresh_into};
pub use setup::{connect, follow_retyping, retype, start_over};
pub use storage::{create_locator, drop_locator};

use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result, remark};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RefreshMode {
    Auto,
    Incremental,
    Full,
}

impl RefreshMode {
    pub fn named(name: &str) -> Result<Self> {
        serde_json::from_value(name.to_lowercase().into()).map_err(|_| {
            Error::invalid_argument(format!("unknown refresh_mode \"{name}\""))
                .hint("Use 'auto', 'incremental' or 'full'.")
        })
    }
}

/// The part of a flow's definition that the engine reads.
#[derive(Serialize, Deserialize)]
pub struct Definition {
    pub refresh_mode: RefreshMode,
}

/// What a view's refreshes remember.
#[derive(Default, Serialize, Deserialize)]
struct EngineState {
    /// The fingerprint of the plan whose state tables are up to date, if any are.
    plan: Option<String>,
    /// Why the state tables are out of date, if an error is the cause.
    failure: Option<String>,
    costs: costs::Costs,
}

pub fn refresh_mode(flow: &Flow) -> RefreshMode {
    flow.definition::<Definition>().refresh_mode
}

/// Refuses a view that can't be maintained, if its owner has ruled out recomputing it.
fn allow_recomputation(dataset: &Dataset, flow: &Flow, reason: &str) -> Result {
    if may_recompute(flow) {
        return Ok(());
    }
    Err(Error::unsupported(format!("{} cannot be maintained incrementally: {reason}", dataset.table))
        .hint("With refresh_mode => 'auto' it is recomputed, and only the difference is written."))
}

fn announce_recomputation(dataset: &Dataset, flow: &Flow, reason: &str) -> Result {
    if refresh_mode(flow) == RefreshMode::Auto {
        remark(format!("{} will be recomputed at every refresh: {reason}", dataset.table))
            .detail("Only the rows that differ will be written.")
            .notice();
    }
    allow_recomputation(dataset, flow, reason)
}

pub fn may_recompute(flow: &Flow) -> bool {
    refresh_mode(flow) != RefreshMode::Incremental
}
