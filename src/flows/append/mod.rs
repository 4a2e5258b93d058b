//! Append flows: each new row of a table is appended to the target, through a query if there is one.

mod define;
pub mod follow;
mod kind;
mod read;
mod unread;

use serde::{Deserialize, Serialize};

pub use define::create;
pub use kind::Append;

use crate::catalog::Flow;
use crate::error::{Error, Result};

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
    #[serde(rename = "carried")]
    column_map: Vec<(String, String)>,
    /// For a query with a `*`, the hidden view's text. While that is unchanged, nothing in it has been renamed, and the
    /// user's text can be read again.
    #[serde(rename = "starred")]
    expanded_query: Option<String>,
    /// Whether it has had another query.
    is_replaced: bool,
}

/// What an append flow's refreshes remember.
#[derive(Default, Serialize, Deserialize)]
struct AppendState {
    /// Whether rows that it has read may have left the source.
    has_lost_rows: bool,
    /// Whether it has appended a row more than once, as the row changed, or with a column that the source has dropped.
    has_lost_versions: bool,
    /// For a `once` flow, how many rows the source had.
    source_rows: i64,
    /// Unread versions in which `ALTER TABLE` rewrote the source's rows, each as an inclusive range.
    rewrites: Vec<[i64; 2]>,
    /// The table's columns in which `ALTER TABLE` or a new query has given rows other values than were appended.
    #[serde(rename = "drifted")]
    diverged: Vec<String>,
}

impl AppendState {
    /// Changes and saves the flow's state, outside a refresh.
    fn update(flow: &mut Flow, change: impl FnOnce(&mut Self)) {
        let mut state = flow.state();
        change(&mut state);
        flow.set_state(&state);
        flow.save_progress();
    }
}
