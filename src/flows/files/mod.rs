//! File flows: each file under a path is appended to a table exactly once.
//!
//! ```text
//! listing, ledger ─▶ plan ─▶ threads ─▶ schema ─▶ piece ─▶ query, expectations ─▶ sink
//!                                └──────── load ────────────────────────────────────┘
//! ```
//! The ledger commits with the rows, so a crash loses or repeats nothing.

mod define;
mod evolve;
mod kind;
mod ledger;
mod listing;
mod load;
mod output;
mod piece;
mod plan;
mod query;
mod recorded;
mod schema;
mod survey;
mod threads;

use serde::{Deserialize, Serialize};
use weir_files::storage::{Entry, Location};
use weir_files::{ErrorKind, Options};

pub use define::{create, reload};
pub use kind::Files;

use self::load::Load;
use self::plan::Plan;
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::flow::appended::Sink;
use crate::flow::{Outcome, Strategy};
use crate::pg::{self, session};
use crate::storage::{self, Access, Opened};

/// As the user gave them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arguments {
    pub path: String,
    pub format: Option<String>,
    pub options: serde_json::Value,
    pub query: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Definition {
    arguments: Arguments,
    /// Whether it has had another query.
    is_replaced: bool,
}

/// Where a flow's files are, and how they are read.
struct Source {
    location: Location,
    options: Options,
    query: Option<String>,
    is_scheduled: bool,
}

impl Source {
    /// Times with no zone are by default in the connection's.
    fn new(arguments: &Arguments, is_scheduled: bool) -> Result<Self> {
        let options =
            Options::parse(arguments.format.as_deref(), &arguments.options, &session::setting("TimeZone"))?;
        Ok(Self {
            location: Location::parse(&arguments.path)?,
            options,
            query: arguments.query.clone(),
            is_scheduled,
        })
    }

    fn open(&self) -> Result<Opened> {
        storage::open(&self.location, self.options.server.as_deref(), Access::Read)
    }

    /// With `may_be_gone`, a missing folder is an empty one: its files may have been moved away with it.
    fn list(&self, may_be_gone: bool) -> Result<Vec<Entry>> {
        match self.open()?.wait(|storage| storage.list()) {
            Err(error) if error.kind == ErrorKind::NotFound && may_be_gone && self.location.is_local() => {
                Ok(Vec::new())
            }
            listed => Ok(listed?),
        }
    }
}

/// A name or a message as the database can hold it.
fn storable(text: &str) -> String {
    pg::storable(text, |it| it.escape_unicode().to_string())
}

/// Loads the files that are new, or in a rebuild all of them. The caller runs as the flow.
fn refresh(dataset: &Dataset, flow: &mut Flow, sink: &mut Sink, is_scheduled: bool) -> Result<Outcome> {
    let source = Source::new(&flow.definition::<Definition>().arguments, is_scheduled)?;
    let (mut plan, entries) = Plan::new(flow, &source)?;
    if sink.is_rebuild() {
        let gone;
        (plan, gone) = Plan::of_all(entries, ledger::all(flow));
        if let Some(record) = gone.iter().find(|record| record.rows > 0 || record.has_lost_rows) {
            sink.note_loss(&format!("File \"{}\" is gone.", record.path));
        }
        ledger::forget(flow);
    } else {
        plan.limit(&source, is_scheduled);
    }

    let mut outcome = Outcome { is_polled: true, has_backlog: plan.has_backlog, ..Outcome::default() };
    let mut has_written = plan.has_moves;
    if !plan.tasks.is_empty() {
        let loaded = Load::run(dataset, flow, &source, &plan.tasks, sink)?;
        (outcome.rows_read, outcome.written.deleted) = (loaded.rows, loaded.deleted);
        has_written |= loaded.has_written;
        if loaded.rows + loaded.deleted > 0 {
            outcome.strategy = if flow.is_loaded { Strategy::Incremental } else { Strategy::Full };
        }
    }
    if has_written {
        // Also so that a refresh whose snapshot is older than this change to the ledger fails.
        flow.save_progress();
    }
    Ok(outcome)
}
