//! Errors and notices on their way between the server and Rust.
//!
//! pgrx takes all their text for UTF-8, and forgets a SQLSTATE that it doesn't know and the names of the objects
//! concerned. So our text is converted here, and the server's errors are copied before pgrx sees them.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use pgrx::pg_sys::panic::{CaughtError, ErrorReportWithLevel, pgrx_extern_c_guard};
use pgrx::{PgLogLevel, PgTryBuilder, pg_guard, pg_sys};

use super::memory::{Arena, from_server, is_utf8, to_server};
use super::scope::Scope;
use crate::error::{Error, Result};

/// An error or a notice, in the database's encoding.
pub(super) struct Report {
    state: i32,
    line: i32,
    /// Which character of the statement it concerns, from 1.
    position: i32,
    /// That statement, if it is known.
    statement: Option<CString>,
    /// In the order of [`text_fields`].
    texts: [Option<CString>; 11],
}

/// The context and the position aren't passed on: they would point into statements that the user didn't write.
fn text_fields(data: &mut pg_sys::ErrorData) -> [*mut *mut c_char; 11] {
    [
        &raw mut data.message,
        &raw mut data.detail,
        &raw mut data.hint,
        (&raw mut data.funcname).cast(),
        (&raw mut data.filename).cast(),
        &raw mut data.schema_name,
        &raw mut data.table_name,
        &raw mut data.column_name,
        &raw mut data.datatype_name,
        &raw mut data.constraint_name,
        &raw mut data.detail_log,
    ]
}

impl Report {
    fn of(error: &Error) -> Self {
        // SAFETY: reads the backend's state.
        let can_convert = is_utf8() || unsafe { pg_sys::IsTransactionState() };
        let encode = |text: &str| match can_convert {
            true => to_server(text),
            false => to_server(&text.replace(|it: char| !it.is_ascii(), "?")),
        };
        let given = [Some(&*error.message), error.detail.as_deref(), error.hint.as_deref(), Some("pg_weir")];
        let texts = std::array::from_fn(|at| given.get(at).copied().flatten().map(encode));
        Self { state: error.state as i32, line: 0, position: 0, statement: None, texts }
    }

    /// Needs a transaction that hasn't failed.
    pub fn decoded(&self) -> Error {
        // SAFETY: the text is the server's.
        self.read(|text| unsafe { from_server(text.as_ptr()) })
    }

    /// The fallback for when [`Self::decoded`] fails.
    pub fn in_ascii(&self) -> Error {
        self.read(|text| {
            text.to_bytes().iter().map(|&it| if it.is_ascii() { it.into() } else { '?' }).collect()
        })
    }

    /// Raises it again, with all its fields.
    pub fn raise(&self) -> ! {
        // SAFETY: the texts last as long as the transaction that the error ends.
        unsafe {
            let store =
                |text: &CStr| pg_sys::MemoryContextStrdup(pg_sys::CurTransactionContext, text.as_ptr());
            let mut data = self.data(PgLogLevel::ERROR, store);
            if let Some(statement) = &self.statement {
                (data.internalquery, data.internalpos) = (store(statement), self.position);
            }
            pg_sys::ThrowErrorData(&mut data);
        }
        unreachable!("an error doesn't return")
    }

    fn read(&self, decode: impl Fn(&CStr) -> String) -> Error {
        let [message, detail, hint] = [0, 1, 2].map(|at| self.texts[at].as_deref().map(&decode));
        let split_statement = self.statement.as_deref().map(&decode).and_then(|statement| {
            let (before, rest) = self.split(&statement)?;
            Some(Box::new([before, rest].map(str::to_owned)))
        });
        Error { detail, hint, split_statement, ..Error::new(self.state.into(), message.unwrap_or_default()) }
    }

    /// Cuts the statement at the position, which may be its end.
    fn split<'a>(&self, statement: &'a str) -> Option<(&'a str, &'a str)> {
        let mut offsets = statement.char_indices().map(|(at, _)| at).chain([statement.len()]);
        offsets.nth(usize::try_from(self.position - 1).ok()?).map(|at| statement.split_at(at))
    }

    /// `store` gives each text an address that lasts for as long as the server needs it.
    fn data(&self, level: PgLogLevel, store: impl Fn(&CStr) -> *mut c_char) -> pg_sys::ErrorData {
        let (elevel, sqlerrcode, lineno) = (level as i32, self.state, self.line);
        let mut data = pg_sys::ErrorData { elevel, sqlerrcode, lineno, ..Default::default() };
        for (field, text) in text_fields(&mut data).into_iter().zip(&self.texts) {
            // SAFETY: the field is one of `data`'s.
            unsafe { field.write(text.as_deref().map_or(null_mut(), &store)) };
        }
        data
    }
}

impl Error {
    /// Tells the user, and carries on.
    pub fn notice(self) {
        send(&self, PgLogLevel::NOTICE);
    }

    /// Warns the user and the server log, and carries on.
    pub fn warn(self) {
        send(&self, PgLogLevel::WARNING);
    }

    /// Tells the server log, unless this process has told it about `subject` within the hour.
    pub fn log_hourly(self, subject: i32) {
        thread_local!(static LOGGED_AT: RefCell<HashMap<i32, Instant>> = Default::default());
        let is_recent = |logged: &Instant| logged.elapsed() < Duration::from_secs(3600);
        if !LOGGED_AT.with_borrow(|logged| logged.get(&subject).is_some_and(is_recent)) {
            LOGGED_AT.with_borrow_mut(|logged| logged.insert(subject, Instant::now()));
            send(&self, PgLogLevel::LOG);
        }
    }
}

/// `level` is below `ERROR`.
fn send(error: &Error, level: PgLogLevel) {
    let report = Report::of(error);
    // SAFETY: the server only reads the texts, and is done with them when it returns.
    unsafe { pg_sys::ThrowErrorData(&mut report.data(level, |text| text.as_ptr().cast_mut())) }
}

thread_local!(static CONTEXT: Cell<Option<CString>> = const { Cell::new(None) });

/// Gives the error that is on its way out to the server a `CONTEXT`. Nothing of ours may catch it after this.
pub fn set_context(text: &str) {
    CONTEXT.set(Some(to_server(text)));
}

/// Who wrote a query's text.
#[derive(PartialEq)]
pub(super) enum Author {
    User,
    Extension,
}

/// Runs `work`, in which the server parses `query`, and records where in the query any error is. If the user wrote
/// the text, the error's detail also names the line.
pub(super) fn with_error_position<T>(query: &str, author: Author, work: impl FnOnce() -> T) -> T {
    catch_with_report(work).unwrap_or_else(|unwound| match unwound.cause() {
        (_, Some(report)) if report.statement.is_some() => report.raise(),
        (_, Some(mut report)) => {
            report.statement = Some(to_server(query));
            if let Some((before, rest)) =
                report.split(query).filter(|(_, rest)| author == Author::User && !rest.is_empty())
            {
                let line = before.matches('\n').count() + 1;
                let words: String = rest.lines().next().unwrap_or_default().chars().take(40).collect();
                let place = format!("It is in line {line} of the query, at: {words}");
                let parts: Vec<_> = report.decoded().detail.into_iter().chain([place]).collect();
                report.texts[1] = Some(to_server(&parts.join("\n")));
            }
            report.raise()
        }
        (ours, None) => ours.rethrow(),
    })
}

/// Runs Rust code that the server has called, and turns an unwinding error into the server's own.
///
/// # Safety
/// No Rust frame between this one and the server's has anything to drop.
#[inline]
pub(super) unsafe fn guard<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the caller's promise.
    catch_with_report(work).unwrap_or_else(|unwound| unsafe { throw(unwound) })
}

#[cold]
unsafe fn throw(unwound: Box<Unwound>) -> ! {
    unsafe extern "C-unwind" {
        /// Unlike pgrx's declaration, it doesn't turn the error back into a panic.
        fn ThrowErrorData(data: *mut pg_sys::ErrorData);
    }
    // SAFETY: the texts last until the error has been handled, and nothing is left to drop when it is thrown.
    unsafe {
        let mut data = pgrx_extern_c_guard(|| {
            let report = match unwound.cause() {
                (_, Some(original)) => original,
                (CaughtError::ErrorReport(ours), _) => Report::of(&to_error(&ours)),
                (bug, _) => bug.rethrow(),
            };
            let store = |text: &CStr| pg_sys::MemoryContextStrdup(pg_sys::ErrorContext, text.as_ptr());
            let context = CONTEXT.take().map_or(null_mut(), |text| store(&text));
            pg_sys::ErrorData { context, ..report.data(PgLogLevel::ERROR, store) }
        });
        ThrowErrorData(&mut data);
    }
    unreachable!("an error doesn't return")
}

pub(super) enum Caught {
    Ours(Error),
    Server(Box<Report>),
}

/// Turns a raised error into a returned one. The caller must then abort what `work` ran in.
pub(super) fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T, Caught> {
    match catch_with_report(work).map_err(|unwound| unwound.cause()) {
        Ok(result) => result.map_err(Caught::Ours),
        Err((_, Some(original))) => Err(Caught::Server(Box::new(original))),
        Err((
            CaughtError::PostgresError(report)
            | CaughtError::ErrorReport(report)
            | CaughtError::RustPanic { ereport: report, .. },
            None,
        )) => Err(Caught::Ours(to_error(&report))),
    }
}

/// pgrx replaces bytes that aren't UTF-8 with U+FFFD, which other encodings can't hold.
fn to_error(report: &ErrorReportWithLevel) -> Error {
    let own = |text: &str| text.replace(char::REPLACEMENT_CHARACTER, "?");
    let (detail, hint) = (report.detail().map(own), report.hint().map(own));
    Error { detail, hint, ..Error::new(report.sql_error_code(), own(report.message())) }
}

struct Unwound {
    payload: Box<dyn Any + Send>,
    /// The last error that the server raised, which a user's function may have handled.
    latest: Option<Box<Report>>,
}

impl Unwound {
    /// The error, and the server's original report if the server raised it.
    fn cause(self) -> (CaughtError, Option<Report>) {
        let caught = PgTryBuilder::new(AssertUnwindSafe(|| resume_unwind(self.payload)))
            .catch_others(|caught| caught)
            .execute();
        let is_the_cause = |report: &Report| match (&caught, &report.texts[0]) {
            (CaughtError::PostgresError(error), Some(message)) => {
                message.to_string_lossy() == error.message()
            }
            _ => false,
        };
        let original = self.latest.map(|report| *report).filter(is_the_cause);
        (caught, original)
    }
}

type Latest = Cell<Option<Box<Report>>>;

/// Catches what `work` raises, with a copy of the server's report from before pgrx has read it.
#[inline]
fn catch_with_report<T>(work: impl FnOnce() -> T) -> Result<T, Box<Unwound>> {
    let latest = Latest::new(None);
    // SAFETY: the entry leaves the server's stack before it or `latest` goes.
    let result = unsafe {
        let previous = pg_sys::error_context_stack;
        let arg = (&raw const latest).cast_mut().cast();
        let mut entry = pg_sys::ErrorContextCallback { previous, callback: Some(copy_error), arg };
        pg_sys::error_context_stack = &raw mut entry;
        let result = catch_unwind(AssertUnwindSafe(work));
        pg_sys::error_context_stack = previous;
        result
    };
    result.map_err(|payload| Box::new(Unwound { payload, latest: latest.take() }))
}

/// The server calls it with each report that it has completed.
#[pg_guard]
unsafe extern "C-unwind" fn copy_error(latest: *mut c_void) {
    // SAFETY: `catch_with_report` passed the cell. The copy's texts are null or strings, and are read before the arena goes.
    unsafe {
        if pg_sys::geterrcode() == crate::error::SqlState::ERRCODE_OUT_OF_MEMORY as i32 {
            return;
        }
        Arena::under(pg_sys::TopMemoryContext, Scope::current()).run(|| {
            let data = &mut *pg_sys::CopyErrorData();
            if data.elevel == PgLogLevel::ERROR as i32 {
                let own =
                    |field: *mut *mut c_char| (!(*field).is_null()).then(|| CStr::from_ptr(*field).into());
                let report = Report {
                    state: data.sqlerrcode,
                    line: data.lineno,
                    position: if data.internalquery.is_null() { data.cursorpos } else { data.internalpos },
                    statement: own(&raw mut data.internalquery),
                    texts: text_fields(data).map(own),
                };
                (*latest.cast::<Latest>()).set(Some(Box::new(report)));
            }
        });
    }
}
