//! Who may reach which files, and with which credentials.
//!
//! A foreign server of the wrapper `pg_weir` stands for a URL prefix or, once a superuser has granted it, a local
//! folder. `USAGE` on it is the privilege, so roles, `DROP OWNED` and dumps treat it like any other.

pub mod grants;
pub mod options;
mod server;

use std::ops::Deref;

use weir_files::ErrorKind;
use weir_files::storage::{Cancel, Location, Storage};

use crate::error::{Error, Result, SqlState};
use crate::pg::{Role, thread};
use server::Server;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

impl Access {
    pub fn parse(text: &str) -> Result<Self> {
        let access = [Self::Read, Self::Write].into_iter().find(|it| it.name() == text);
        access.ok_or_else(|| Error::invalid_argument("access must be \"read\" or \"write\""))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

/// Storage that the current role may use. Dropping it cancels all work on it.
pub struct Opened(Storage);

/// Fails unless the current role has this access. `server` chooses among the foreign servers that cover a URL.
pub fn open(location: &Location, server: Option<&str>, access: Access) -> Result<Opened> {
    let (location, cancel) = (location.clone(), Cancel::default());
    if location.is_local() {
        if server.is_some() {
            return Err(Error::invalid_argument("option \"server\" is only for the URL of an object store"));
        }
        let within = granted_folder(&location, access)?;
        return Ok(Opened(Storage::local(location, within.as_ref(), cancel)));
    }
    let server = Server::choose(&location, server, access)?;
    let connection = server.connection()?;
    let connected = thread::wait_for(move || Storage::remote(location, &connection, cancel));
    let in_server = |error| Error::from(error).detail(format!("The foreign server is \"{}\".", server.name));
    connected.map(Opened).map_err(in_server)
}

/// The widest granted location that covers this one, or `None` for a role that may use any file.
fn granted_folder(location: &Location, access: Access) -> Result<Option<Location>> {
    let (role, unconfined) = (Role::current(), format!("pg_{}_server_files", access.name()));
    if Role::find(&unconfined).is_some_and(|it| role.has_privileges_of(it)) {
        return Ok(None);
    }
    let granted = Server::all()?.into_iter().filter(|it| it.is_usable && it.serves(location, access));
    let widest = granted.map(|it| it.options.url).min_by_key(|it| it.base().len());
    widest.map(Some).ok_or_else(|| {
        let role = role.name();
        Error::denied(format!("permission denied to {} \"{location}\"", access.name()))
            .detail(format!("Role \"{role}\" has neither {unconfined} nor a grant of this location."))
            .hint("A superuser can allow it with weir.grant_location().")
    })
}

impl Opened {
    /// Runs `work` on a helper thread, so that the backend can still be cancelled.
    pub fn wait<T: Send + 'static>(&self, work: impl FnOnce(&Storage) -> T + Send + 'static) -> T {
        let storage = self.0.clone();
        thread::wait_for(move || work(&storage))
    }
}

impl Deref for Opened {
    type Target = Storage;

    fn deref(&self) -> &Storage {
        &self.0
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl From<weir_files::Error> for Error {
    fn from(error: weir_files::Error) -> Self {
        let state = match error.kind {
            ErrorKind::Argument => SqlState::ERRCODE_INVALID_PARAMETER_VALUE,
            ErrorKind::Denied => SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE,
            ErrorKind::NotFound => SqlState::ERRCODE_UNDEFINED_FILE,
            ErrorKind::Storage | ErrorKind::Changed => SqlState::ERRCODE_IO_ERROR,
            ErrorKind::Content => SqlState::ERRCODE_BAD_COPY_FILE_FORMAT,
            ErrorKind::Limit => SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            ErrorKind::Taken => SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            ErrorKind::Cancelled => SqlState::ERRCODE_QUERY_CANCELED,
        };
        Self { hint: error.hint, ..Self::new(state, error.message) }
    }
}
