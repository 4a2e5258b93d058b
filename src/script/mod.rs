//! Making the database match a script, and saying a dataset's declaration. `weir_core::script` has the grammar.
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

/// What became of a statement.
pub type Step = (String, Action);

/// Gives a step for each statement, in the order in which they took effect.
pub fn apply(script: &str, statements: &[Statement], is_dry_run: bool) -> Result<Vec<Step>> {
    // Replicas of an application often deploy at the same moment.
    Object::Scripts(Role::current().oid().to_u32() as i32).lock(Mode::Exclusive);
    Watch::catch_up();
    let progress = RefCell::new(Progress { is_dry_run, ..Progress::default() });
    let work = || {
        let progress = &mut *progress.borrow_mut();
        sections(statements)
            .try_for_each(|statements| Section::plan(statements, progress)?.apply(progress))?;
        progress.catch_up()
    };
    let located =
        || transaction::on_failure(work, |error| progress.borrow_mut().locate(error, script, statements));
    if is_dry_run { transaction::run_and_roll_back(located) } else { located() }?;
    Ok(progress.into_inner().steps)
}

/// No declaration is moved past a statement that changes what its names mean, or that drops a declared dataset.
fn sections(statements: &[Statement]) -> impl Iterator<Item = &[Statement]> {
    let declared: HashSet<_> = statements.iter().filter_map(section::target).map(|it| &it.name).collect();
    let is_barrier = move |statement: &Statement| match &statement.command {
        Command::Run(ordinary) => ordinary.effect == Effect::SetsContext,
        Command::Drop { name, .. } => declared.contains(&name.name),
        _ => false,
    };
    statements.chunk_by(move |a, b| !is_barrier(a) && !is_barrier(b))
}

#[derive(Default)]
struct Progress {
    is_dry_run: bool,
    /// Whether the dry run has passed over a statement, which a later one may miss.
    has_left_out: bool,
    steps: Vec<Step>,
    /// Of the statement at work.
    line: usize,
    is_loading: bool,
    /// The cause of the statement's failure, and its line, should a table be missing.
    excuse: Option<(usize, Error)>,
    /// The ids and lines of the datasets with a new or changed flow: before their first refresh, after it, and once
    /// a statement may have changed their sources again.
    unloaded: BTreeMap<i32, usize>,
    loaded: BTreeMap<i32, usize>,
    outdated: BTreeMap<i32, usize>,
}

impl Progress {
    /// Runs the first refreshes that are due, all at one moment.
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

    fn note_writes(&mut self) {
        self.outdated.extend(std::mem::take(&mut self.loaded));
    }

    fn catch_up(&mut self) -> Result {
        self.unloaded.append(&mut self.outdated);
        self.load()
    }

    /// Gives the error again, with the script's line, and for a syntax error its column.
    fn locate(&mut self, error: &Error, script: &str, statements: &[Statement]) -> Result {
        // A code that we don't know reads as this one, and only the original error has it.
        if error.state == SqlState::ERRCODE_INTERNAL_ERROR {
            return Ok(());
        }
        let failed = self.is_loading.then(|| RefreshSite::replace(None)).flatten();
        let line = failed.and_then(|place| self.unloaded.get(&place.dataset).copied()).unwrap_or(self.line);
        let excuse = self.excuse.take().filter(|_| error.state == SqlState::ERRCODE_UNDEFINED_TABLE);
        let (line, error) = excuse.unwrap_or((line, error.clone()));
        let doubt = "A dry run writes no rows and runs no SELECT, DO or CALL. This may need one that stands above it.";
        let hint = error.hint.clone().or(self.has_left_out.then(|| doubt.to_owned()));
        let last = statements.iter().map(|it| it.line).find(|&next| next > line).unwrap_or(usize::MAX);
        let place =
            match syntax_place(&error).and_then(|place| script::find_position(script, line..=last, place)) {
                Some((line, column)) => format!("line {line}, column {column}"),
                None => format!("line {line}"),
            };
        Err(Error { message: format!("{place}: {}", error.message), hint, ..error })
    }
}

/// For a function's body, the server may count from the start of the client's statement instead. The word that the
/// message quotes tells.
fn syntax_place(error: &Error) -> Option<&[String; 2]> {
    let place = error.split_statement.as_deref().filter(|_| error.state == SqlState::ERRCODE_SYNTAX_ERROR)?;
    let word = error.message.strip_suffix('"').and_then(|message| message.rsplit('"').next());
    word.is_none_or(|word| place[1].starts_with(word)).then_some(place)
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
    let spell = |kind: Kind| {
        format!("{} {}", if kind == Kind::Export { "an" } else { "a" }, kind.keywords().to_lowercase())
    };
    match kind_of(dataset) {
        same if same == kind => Ok(()),
        other => {
            Err(Error::wrong_kind(format!("{} is {}, not {}", dataset.table, spell(other), spell(kind))))
        }
    }
}
