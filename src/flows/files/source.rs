//! What a file flow's definition says about its files, and listing those files.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};
use weir_files::storage::{Entry, Location};
use weir_files::{ErrorKind, Options};

use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::pg::{self, session};
use crate::storage::{self, Access, Opened};

pub const FLOW_KIND: &str = "file";

pub fn file_flows(dataset: &Dataset) -> impl Iterator<Item = Flow> + use<> {
    Flow::of(dataset).into_iter().filter(|flow| flow.kind == FLOW_KIND)
}

/// The arguments of `weir.create_file_flow`, as the user gave them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arguments {
    pub path: String,
    pub format: Option<String>,
    pub options: serde_json::Value,
    pub query: Option<String>,
}

impl Arguments {
    pub(super) fn of(flow: &Flow) -> Self {
        flow.definition::<Definition>().arguments
    }
}

#[derive(Serialize, Deserialize)]
pub struct Definition {
    pub arguments: Arguments,
    /// Whether the flow once had a different query, which may have made some of the table's rows.
    pub is_replaced: bool,
}

/// Where a flow's files are, and how they are read.
pub struct FileSource {
    pub location: Location,
    pub options: Options,
    pub query: Option<String>,
    pub is_scheduled: bool,
}

/// What listing a local folder does if the folder is missing.
#[derive(PartialEq)]
pub enum IfMissing {
    Fail,
    /// The folder may have been moved away together with its loaded files.
    ListNothing,
}

impl FileSource {
    /// Unless the options name a time zone, times without one are read in the connection's.
    pub fn new(Arguments { path, format, options, query }: &Arguments) -> Result<Self> {
        let options = Options::parse(format.as_deref(), options, &session::setting("TimeZone"))?;
        Ok(Self { location: Location::parse(path)?, options, query: query.clone(), is_scheduled: false })
    }

    pub fn open(&self) -> Result<Opened> {
        storage::open(&self.location, self.options.server.as_deref(), Access::Read)
    }

    pub fn list(&self, if_missing: IfMissing) -> Result<Vec<Entry>> {
        let may_be_missing = if_missing == IfMissing::ListNothing && self.location.is_local();
        match self.open()?.wait(|storage| storage.list()) {
            Err(error) if error.kind == ErrorKind::NotFound && may_be_missing => Ok(Vec::new()),
            listed => Ok(listed?),
        }
    }
}

thread_local!(static LISTING: RefCell<Option<(i32, Vec<Entry>)>> = const { RefCell::new(None) });

/// Keeps the listing that a new flow's columns were inferred from, so that its first refresh need not list again.
/// Dropping this guard discards the listing.
#[must_use]
pub struct CachedListing;

impl CachedListing {
    /// The flow must not have read any file yet.
    pub fn store(flow: &Flow, entries: Vec<Entry>) -> Self {
        LISTING.set(Some((flow.id, entries)));
        Self
    }

    pub fn take(flow: &Flow) -> Option<Vec<Entry>> {
        LISTING.with_borrow_mut(|cached| cached.take_if(|(id, _)| *id == flow.id)).map(|(_, entries)| entries)
    }
}

impl Drop for CachedListing {
    fn drop(&mut self) {
        LISTING.take();
    }
}

/// Escapes the characters of a name or a message that the database's encoding can't hold.
pub fn storable(text: &str) -> String {
    pg::storable(text, |it| it.escape_unicode().to_string())
}
