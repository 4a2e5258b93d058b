//! Exports: a table's rows, and then its changes, as Parquet files. The dataset's own table is the manifest of the files.
//!
//! A *snapshot* is all the rows at one moment. With the changes that follow, its files add up to the table. Another
//! begins wherever they no longer would.

mod appearance;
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

use crate::error::Result;
use crate::storage::{self, Access, Opened};

const METADATA: [&str; 3] = ["_change_type", "_commit_version", "_commit_timestamp"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arguments {
    pub path: String,
    pub options: serde_json::Value,
}

#[derive(Serialize, Deserialize)]
struct Definition {
    /// As the user gave them. Names in them are not kept up with renames.
    arguments: Arguments,
    /// In its normal form.
    path: String,
    /// What its folder knows it by.
    identity: u64,
    /// Each of the source's columns that is written, with its name in the files.
    carried: Vec<(String, String)>,
    /// The names that only earlier files have.
    retired: Vec<String>,
}

impl Definition {
    fn options(&self) -> Options {
        Options::parse(&self.arguments.options).expect("they were checked")
    }

    /// Checks that the current role may write there.
    fn open(&self) -> Result<Opened> {
        storage::open(&Location::parse(&self.path)?, self.options().server.as_deref(), Access::Write)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// The last. A crash may have kept it from being published.
    delivery: Option<Delivery>,
    /// The name of the role that made it.
    owner: String,
    /// Why the next run starts a snapshot, if it must.
    restart: Option<String>,
    /// That of the source at the last delivery.
    appearance: Option<appearance::Appearance>,
}
