//! Why a file or a location can't be used.

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A path or an option is wrong.
    Argument,
    Denied,
    NotFound,
    /// The store failed, and the same file may be readable later.
    Storage,
    /// The file was replaced, cut or removed after it was listed.
    Changed,
    /// The file is not what its format says, and stays unreadable until it changes.
    Content,
    /// The file is past a stated limit of size or nesting.
    Limit,
    /// A name is in use: someone else changed an export's folder, or two files' rows have the same path.
    Taken,
    Cancelled,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub line: Option<u64>,
    pub hint: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), line: None, hint: None }
    }

    pub(crate) fn argument(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Argument, message)
    }

    pub(crate) fn content(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Content, message)
    }

    pub(crate) fn limit(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Limit, message)
    }

    pub fn at_line(self, line: u64) -> Self {
        Self { line: Some(line), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

/// Lets our errors pass through decoders that read from an `io::Read`.
impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// Storage raises only our own errors, so any other comes from a decoder and means that the content is bad.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::content(error.to_string()))
    }
}
