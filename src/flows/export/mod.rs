//! Exports: a table's rows, and then its changes, as Parquet files. README.md gives the design.
//!
//! A *snapshot* is all of the table's rows at one moment. Together with the changes after it, its files add up to the
//! table. A new snapshot starts whenever they no longer would.

mod columns;
mod define;
mod delivery;
mod follow;
mod kind;
mod manifest;
mod output;
mod refresh;

use serde::{Deserialize, Serialize};
use weir_files::export::{Delivery, Options};
use weir_files::storage::Location;

pub use define::{create, named};
pub use kind::Export;

use crate::error::{Error, Result, SqlState};
use crate::storage::{self, Access, Opened};

/// The columns that every file has after the source's.
const METADATA: [&str; 3] = ["_change_type", "_commit_version", "_commit_timestamp"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arguments {
    pub path: String,
    pub options: serde_json::Value,
}

#[derive(Serialize, Deserialize)]
struct Definition {
    /// As the user gave them. Column names in them don't follow renames.
    arguments: Arguments,
    /// The folder's path, normalized.
    path: String,
    /// A random number that identifies the export in its folder's mark.
    identity: u64,
    /// Each exported column's name in the source, and its name in the files.
    #[serde(rename = "carried")]
    columns: Vec<(String, String)>,
    /// The names of dropped columns, which earlier files still have.
    retired: Vec<String>,
}

impl Definition {
    fn options(&self) -> Options {
        Options::parse(&self.arguments.options).expect("they were checked")
    }

    fn source_columns(&self) -> Vec<String> {
        self.columns.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Opens the folder, if the current role may write there.
    fn open(&self) -> Result<Opened> {
        storage::open(&Location::parse(&self.path)?, self.options().server.as_deref(), Access::Write)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct ExportState {
    /// The last delivery that committed. A crash may have kept it from being published.
    delivery: Option<Delivery>,
    /// The name of the role that made that delivery.
    owner: String,
    /// Why the next run starts a snapshot, if it must.
    restart: Option<String>,
    /// What the source's rows depended on at that delivery.
    #[serde(rename = "appearance")]
    dependencies: Option<follow::RowDependencies>,
}

fn warning(message: String) -> Error {
    Error::new(SqlState::ERRCODE_WARNING, message)
}
