//! Applies a script, and prints a dataset's declaration. `weir_core::script` has the grammar.
//!
//! Nothing is defined here: a declaration that differs from the catalog goes to the code behind the `create_*`
//! functions, as the caller. One that doesn't differ takes no dataset's lock and writes nothing.

mod columns;
mod commands;
mod condition;
mod dataset;
mod describe;
mod flow;
mod section;
mod settings;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};

pub use describe::definition;
use weir_core::script::{self, Command, Effect, ErrorKind, Kind, Statement};

use self::section::Section;
use crate::catalog::{Dataset, Object};
use crate::error::{Error, Result, SqlState};
use crate::flow::{RefreshOptions, kinds};
use crate::pg::lock::Mode;
use crate::pg::{Role, Snapshot, Watch, transaction};
use crate::refresh::{self, RefreshSite};

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Create,
    Alter,
    Unchanged,
    Refresh,
    Drop,
    Run,
}

impl Action {
    pub fn name(self) -> &'static str {
        ["create", "alter", "unchanged", "refresh", "drop", "run"][self as usize]
    }
}

/// The object that a statement is about, and what was done with it.
pub type Step = (String, Action);

/// Returns a step for each statement, in the order in which they took effect.
pub fn apply(script: &str, statements: &[Statement], is_dry_run: bool) -> Result<Vec<Step>> {
    // Replicas of an application often deploy at the same moment.
    Object::Scripts(Role::current().oid().to_u32() as i32).lock(Mode::Exclusive);
    Watch::catch_up();
    let execution = RefCell::new(Execution { is_dry_run, ..Execution::default() });
    let work = || {
        let execution = &mut *execution.borrow_mut();
        sections(statements)
            .try_for_each(|statements| Section::plan(statements, execution)?.apply(execution))?;
        execution.unloaded.append(&mut execution.outdated);
        execution.load()
    };
    let on_error = |error: &Error| execution.borrow_mut().add_location(error, script, statements);
    let run = || transaction::on_failure(work, on_error);
    if is_dry_run { transaction::run_and_roll_back(run) } else { run() }?;
    Ok(execution.into_inner().steps)
}

/// Splits the script into sections, within which declarations may be reordered. A section ends at a statement that
/// changes what names mean, such as `SET search_path`, or that drops a declared dataset.
fn sections(statements: &[Statement]) -> impl Iterator<Item = &[Statement]> {
    let declared: HashSet<_> = statements.iter().filter_map(section::target).map(|it| &it.name).collect();
    let is_barrier = move |statement: &Statement| match &statement.command {
        Command::Run(ordinary) => ordinary.effect == Effect::SetsContext,
        Command::Drop { name, .. } => declared.contains(&name.name),
        _ => false,
    };
    statements.chunk_by(move |a, b| !is_barrier(a) && !is_barrier(b))
}

/// An error about a missing object, which a later statement may yet create.
#[derive(Clone)]
struct Blocker {
    line: usize,
    error: Error,
}

/// How far the script has got.
#[derive(Default)]
struct Execution {
    is_dry_run: bool,
    /// Whether the dry run has skipped a statement, whose effect a later one may need.
    has_skipped: bool,
    steps: Vec<Step>,
    /// The line of the statement that is running.
    line: usize,
    is_loading: bool,
    /// Why a dataset that the running statement names could not be created. It is reported in place of a missing table.
    likely_cause: Option<Blocker>,
    /// These three map the id of each dataset with a new or changed flow to its line. A dataset is *unloaded* before
    /// its first refresh, *loaded* after it, and *outdated* once a later statement may have changed its sources.
    unloaded: BTreeMap<i32, usize>,
    loaded: BTreeMap<i32, usize>,
    outdated: BTreeMap<i32, usize>,
}

impl Execution {
    /// Runs the first refreshes that are due, under one snapshot.
    fn load(&mut self) -> Result {
        let _fresh = Snapshot::fresh();
        let datasets = self.unloaded.keys().filter_map(|&id| Dataset::with_id(id));
        let datasets: Vec<_> = datasets.filter(|it| it.table.is_owned() && !self.is_dry_run).collect();
        if let Some(first) = datasets.first() {
            (self.line, self.is_loading) = (self.unloaded[&first.id], true);
            refresh::run(datasets, RefreshOptions { upstream: true, ..Default::default() })?;
            self.is_loading = false;
        }
        self.loaded.extend(std::mem::take(&mut self.unloaded));
        Ok(())
    }

    /// Returns the error with the script's line in its message, and for a syntax error the column too.
    fn add_location(&mut self, error: &Error, script: &str, statements: &[Statement]) -> Result {
        // An SQLSTATE that we don't know is decoded as this one. The original error must go on unchanged to keep it.
        if error.state == SqlState::ERRCODE_INTERNAL_ERROR {
            return Ok(());
        }
        let failed = self.is_loading.then(|| RefreshSite::replace(None)).flatten();
        let line = failed.and_then(|site| self.unloaded.get(&site.dataset).copied()).unwrap_or(self.line);
        let likely_cause =
            self.likely_cause.take().filter(|_| error.state == SqlState::ERRCODE_UNDEFINED_TABLE);
        let Blocker { line, error } = likely_cause.unwrap_or(Blocker { line, error: error.clone() });
        let dry_run_hint = "A dry run writes no rows and runs no SELECT, DO or CALL. This may need one that stands above it.";
        let hint = error.hint.clone().or(self.has_skipped.then(|| dry_run_hint.to_owned()));
        let last = statements.iter().map(|it| it.line).find(|&next| next > line).unwrap_or(usize::MAX);
        let position =
            syntax_error_split(&error).and_then(|split| script::find_position(script, line..=last, split));
        let location = match position {
            Some((line, column)) => format!("line {line}, column {column}"),
            None => format!("line {line}"),
        };
        Err(Error { message: format!("{location}: {}", error.message), hint, ..error })
    }
}

/// Returns the failed SQL, split at a syntax error. In a function's body the server may count the position from the
/// start of the client's statement, so the split is trusted only if the word that the message quotes follows it.
fn syntax_error_split(error: &Error) -> Option<&[String; 2]> {
    let split = error.split_statement.as_deref().filter(|_| error.state == SqlState::ERRCODE_SYNTAX_ERROR)?;
    let word = error.message.strip_suffix('"').and_then(|message| message.rsplit('"').next());
    word.is_none_or(|word| split[1].starts_with(word)).then_some(split)
}

impl From<script::Error> for Error {
    fn from(error: script::Error) -> Self {
        let state = match error.kind {
            ErrorKind::Syntax => SqlState::ERRCODE_SYNTAX_ERROR,
            ErrorKind::Unsupported => SqlState::ERRCODE_FEATURE_NOT_SUPPORTED,
            ErrorKind::Limit => SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
        };
        Self { hint: error.hint.map(str::to_owned), ..Self::new(state, error.to_string()) }
    }
}

fn kind_of(dataset: &Dataset) -> Kind {
    kinds::of(dataset).profile().statement
}

fn require_kind(dataset: &Dataset, kind: Kind) -> Result {
    let with_article = |kind: Kind| {
        format!("{} {}", if kind == Kind::Export { "an" } else { "a" }, kind.keywords().to_lowercase())
    };
    if kind_of(dataset) == kind {
        return Ok(());
    }
    let (actual, wanted) = (with_article(kind_of(dataset)), with_article(kind));
    Err(Error::wrong_kind(format!("{} is {actual}, not {wanted}", dataset.table)))
}
