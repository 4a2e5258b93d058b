//! The one error type: what a user sees when pg_weir refuses something.
//!
//! The server's own errors don't pass through it. They unwind the stack and are raised again unchanged.
//! `pg/report.rs` adds the methods that send one as a notice or a warning.

pub use pgrx::PgSqlErrorCode as SqlState;
use pgrx::pg_sys::panic::ErrorReport;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// The SQL that the server was parsing, split at the position of the error. The user doesn't see it.
    pub split_statement: Option<Box<[String; 2]>>,
}

impl Error {
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        Self { state, message: message.into(), detail: None, hint: None, split_statement: None }
    }

    pub fn invalid_argument(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_INVALID_PARAMETER_VALUE, message)
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_FEATURE_NOT_SUPPORTED, message)
    }

    pub fn wrong_kind(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_WRONG_OBJECT_TYPE, message)
    }

    pub fn wrong_state(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message)
    }

    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE, message)
    }

    /// Another transaction got in the way, and a retry may succeed.
    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_T_R_SERIALIZATION_FAILURE, message).hint("Retry the transaction.")
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn is_of_class(&self, class: SqlState) -> bool {
        // The class is in the lowest twelve bits.
        self.state as i32 & 0xfff == class as i32
    }

    /// Whether a value or a row was refused.
    pub fn is_of_data(&self) -> bool {
        self.is_of_class(SqlState::ERRCODE_DATA_EXCEPTION)
            || self.is_of_class(SqlState::ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION)
    }

    /// Raises it if it is a cancel, a conflict, a lock timeout or a lack of resources. Doing the work in another way
    /// would not avoid those, so a caller that has a fallback must not catch them.
    pub fn raise_if_transient(&self) {
        let classes = [
            SqlState::ERRCODE_TRANSACTION_ROLLBACK,
            SqlState::ERRCODE_INSUFFICIENT_RESOURCES,
            SqlState::ERRCODE_OPERATOR_INTERVENTION,
        ];
        if classes.into_iter().any(|class| self.is_of_class(class))
            || self.state == SqlState::ERRCODE_LOCK_NOT_AVAILABLE
        {
            self.clone().raise();
        }
    }

    /// Hands the error to the server, where a callback has no way to return it.
    pub fn raise(self) -> ! {
        let mut report = ErrorReport::new(self.state, self.message, "pg_weir");
        if let Some(detail) = self.detail {
            report = report.set_detail(detail);
        }
        if let Some(hint) = self.hint {
            report = report.set_hint(hint);
        }
        // Not `panic!`: its hook would append a backtrace to the detail.
        std::panic::resume_unwind(Box::new(report))
    }
}

/// A message that reports no fault, to be sent with [`Error::notice`].
pub fn remark(message: impl Into<String>) -> Error {
    Error::new(SqlState::ERRCODE_SUCCESSFUL_COMPLETION, message)
}
