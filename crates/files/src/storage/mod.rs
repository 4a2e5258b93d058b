//! Where files are: local folders and object stores.
//!
//! Every call blocks, so it belongs on a helper thread. Threads that are started here inherit that thread's blocked
//! signals.

mod glob;
mod local;
mod location;
mod remote;
mod store;

use std::sync::Arc;

pub use local::require_no_links;
pub use location::{Entry, Location, Scheme};
pub use remote::{Connection, Credentials, SECRET_NAMES};
pub(crate) use store::seekable;
pub use store::{Cancel, Contents, NewFile};

use self::store::Store;
use crate::Result;

/// The files of one location.
#[derive(Clone)]
pub struct Storage {
    location: Arc<Location>,
    store: Arc<dyn Store>,
    cancel: Cancel,
}

impl Storage {
    /// `within` is the granted folder that holds the location. No path or link can lead out of it.
    pub fn local(location: Location, within: Option<&Location>, cancel: Cancel) -> Self {
        let store = local::Local { within: within.map(|it| it.base().to_owned()), cancel: cancel.clone() };
        Self { location: Arc::new(location), store: Arc::new(store), cancel }
    }

    pub fn remote(location: Location, connection: &Connection, cancel: Cancel) -> Result<Self> {
        let store = remote::Remote::connect(&location, connection, cancel.clone())?;
        Ok(Self { location: Arc::new(location), store: Arc::new(store), cancel })
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Sorted by path. Unreadable folders and links are listed too, so that opening them reports the reason.
    pub fn list(&self) -> Result<Vec<Entry>> {
        let mut entries = self.store.list(&self.location)?;
        entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    /// Unbuffered. Reads fail with [`crate::ErrorKind::Changed`] once the listed bytes are gone.
    pub fn open(&self, entry: &Entry) -> Result<Box<dyn Contents>> {
        self.cancel.check()?;
        let (mut file, cancel) = (self.store.open(entry)?, self.cancel.clone());
        Ok(seekable(entry.size, move |buffer, offset| {
            cancel.check()?;
            Ok(if buffer.is_empty() { 0 } else { file.read_at(buffer, offset)? })
        }))
    }

    /// `name` is relative to the location, and may hold folders.
    pub fn create(&self, name: &str) -> Result<Box<dyn NewFile>> {
        self.store.create(&self.path(name)?)
    }

    /// It is no error if there is no such file.
    pub fn delete(&self, name: &str) -> Result {
        self.store.delete(&self.path(name)?)
    }

    /// The file appears whole under its new name, whose folder must exist. An object store copies and then deletes it.
    pub fn rename(&self, from: &str, to: &str) -> Result {
        self.store.rename(&self.path(from)?, &self.path(to)?)
    }

    fn path(&self, name: &str) -> Result<String> {
        self.cancel.check().and_then(|()| self.location.child(name))
    }

    /// The files of a folder within the location.
    pub fn below(&self, name: &str) -> Result<Self> {
        Ok(Self { location: Arc::new(Location::parse(&self.location.child(name)?)?), ..self.clone() })
    }

    /// Makes all calls and reads fail from now on, including those of clones and those under way.
    pub fn cancel(&self) {
        self.cancel.cancel();
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.check().is_err()
    }
}
