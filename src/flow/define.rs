//! The steps that every kind of definition shares: finding its target, giving a flow its inputs, starting it, and removing it.

use weir_core::sql::{Fragment, QualifiedName, list, sql, suffixed};

use super::source::source_of;
use super::{Profile, RefreshOptions, engine, kinds, locks};
use crate::catalog::{Dataset, Flow, Input, Schedule, Topic, graph, schedule};
use crate::error::{Error, Result, SqlState};
use crate::feed::capture::{self, setup};
use crate::feed::commits;
use crate::pg::timer::DeadlockVictim;
use crate::pg::{Call, Query, Snapshot, Sql, Table, transaction};
use crate::{expectations, writer};

/// The arguments that every `create_*` function takes.
pub struct CreateOptions {
    pub schedule: Option<Schedule>,
    pub populate: bool,
    pub if_exists: IfExists,
}

/// What a definition does about an object that is there already.
#[derive(Clone, Copy, PartialEq)]
pub enum IfExists {
    Fail,
    Replace,
}

impl IfExists {
    pub fn of(call: &Call) -> Result<Self> {
        Ok(if call.required("replace")? { Self::Replace } else { Self::Fail })
    }
}

impl CreateOptions {
    pub fn of(call: &Call) -> Result<Self> {
        Ok(Self {
            schedule: call.optional("schedule").map(|text| Schedule::parse(text, None)).transpose()?,
            populate: call.required("populate")?,
            if_exists: IfExists::of(call)?,
        })
    }
}

/// The full name of the table that the argument `target` names, whether or not it exists yet.
pub fn target_name(text: &str) -> Result<QualifiedName> {
    table_name("target", text)
}

pub fn table_name(argument: &str, text: &str) -> Result<QualifiedName> {
    transaction::attempt(|| Ok(Table::resolve(text))).map_err(|error| {
        let error = in_argument(argument, error);
        match error.state {
            SqlState::ERRCODE_INVALID_NAME => {
                error.hint("Write it as in SQL, with double quotes if it has spaces.")
            }
            _ => error,
        }
    })
}

/// Analyses `text`, and names the argument in the server's errors too.
pub fn analyze(text: impl Into<Fragment>, argument: &str) -> Result<Query> {
    let text = text.into();
    transaction::attempt(|| Query::analyze(&text, argument).map(drop)).map_err(|error| {
        if error.message.starts_with(argument) { error } else { in_argument(argument, error) }
    })?;
    Query::analyze(text, argument)
}

fn in_argument(argument: &str, error: Error) -> Error {
    Error { message: format!("{argument}: {}", error.message), ..error }
}

/// Locks the datasets that [`start`] will refresh. Call it before locking any feed, as a transaction that holds one of
/// these datasets may go on to need that feed.
pub fn lock_for_start(
    target: &QualifiedName,
    sources: impl IntoIterator<Item = Table>,
    options: &CreateOptions,
) {
    if options.populate {
        let tables = Table::find(target).into_iter().chain(sources);
        locks::with_upstream(tables.filter(|table| table.is_owned()).filter_map(Dataset::of).collect());
    }
}

/// The target as a dataset of this kind, locked. `None` if it has yet to become one, with [`Dataset::insert`]: it is
/// missing, or a user's table, or a streaming table that waits for a flow.
pub fn existing(target: &QualifiedName, profile: &Profile) -> Result<Option<Dataset>> {
    let Some(table) = Table::find(target) else { return Ok(None) };
    table.require_ownership()?;
    if !table.is_table() {
        return Err(Error::wrong_kind(format!("target {table} is not a table")));
    }
    require_permanent(table)?;
    locks::with_upstream(Dataset::of(table).into_iter().collect());
    // Each of our statements sees what has committed while we waited for a lock.
    let _fresh = Snapshot::fresh();
    let Some(dataset) = Dataset::of(table) else { return Ok(None) };
    match kinds::of(&dataset) {
        _ if dataset.kind == profile.dataset_kind => Ok(Some(dataset)),
        other if other.can_change_kind(&dataset) => match profile.takes_expectations
            || !expectations::exist(&dataset)
        {
            true => Ok(None),
            false => Err(Error::wrong_kind(format!("{} {table} cannot have expectations", profile.label))),
        },
        other => Err(Error::wrong_kind(format!("target {table} is {}", other.profile().description))),
    }
}

/// The dataset that a `create_*` function is about to replace, read again after `lock`. `change` ends the hint that
/// the user gets without `replace => true`.
pub fn lock_to_replace(
    table: Table,
    profile: &Profile,
    if_exists: IfExists,
    change: &str,
    lock: fn(&Dataset),
) -> Result<Dataset> {
    let exists = Error::new(SqlState::ERRCODE_DUPLICATE_TABLE, format!("relation {table} already exists"));
    if Dataset::of(table).is_none_or(|it| kinds::of(&it).profile().statement != profile.statement) {
        return Err(exists.detail(format!("It is not a pg_weir {}.", profile.label)));
    }
    if if_exists == IfExists::Fail {
        return Err(exists.hint(format!("Pass replace => true to {change}.")));
    }
    lock(&Dataset::owned(table)?);
    let _fresh = Snapshot::fresh();
    Dataset::owned(table)
}

/// Whether the target is missing or has no columns, so that its first flow supplies them.
pub fn lacks_columns(target: &QualifiedName) -> bool {
    Table::find(target).is_none_or(|table| table.columns().is_empty())
}

/// Creates the target, or fills in one that has no columns. `elements` are its columns and constraints, and `storage`
/// is as in `WITH (...)`.
pub fn create_table(
    name: &QualifiedName,
    elements: &[Fragment],
    storage: Option<&'static str>,
) -> Result<Table> {
    let statement = if Table::find(name).is_some() {
        let additions = elements.iter().map(|element| sql!("ADD {element}"));
        sql!("ALTER TABLE {name} {}", list(additions.chain(storage.map(|it| sql!("SET ({it})")))))
    } else {
        let with = storage.map(|it| sql!("WITH ({it})")).unwrap_or_default();
        sql!("CREATE TABLE {name} ({}) {with}", list(elements))
    };
    Sql::new(statement).run();
    let table = Table::find(name).expect("just created");
    require_permanent(table).map(|()| table)
}

fn require_permanent(target: Table) -> Result {
    match (target.is_temporary(), target.is_unlogged()) {
        (true, _) => Err(Error::unsupported("target must not be a temporary table")),
        (_, true) => Err(Error::unsupported("target must not be an unlogged table")
            .detail("A crash would empty it behind its flows' backs.")),
        _ => Ok(()),
    }
}

/// The `given` name, or else the target's, or `<target>_from_<source>` if another source's flow has that. Defining the
/// same flow again gives the same name.
pub fn flow_name(
    given: Option<String>,
    target: &str,
    source: Option<Table>,
    flows: &[Flow],
) -> Result<String> {
    let source = match (given, source) {
        (Some(name), _) if name.is_empty() => return Err(Error::invalid_argument("name must not be empty")),
        (Some(name), _) => return Ok(name),
        (None, None) => return Ok(target.to_owned()),
        (None, Some(source)) => source,
    };
    let names = [target.to_owned(), format!("{target}_from_{}", source.qualified().name)]
        .map(|name| suffixed(&name, ""));
    let flow_named = |name: &String| flows.iter().find(|flow| flow.name == *name);
    let same = names.iter().find(|name| flow_named(name).is_some_and(|flow| source_of(flow) == Some(source)));
    Ok(same.or(names.iter().find(|name| flow_named(name).is_none())).unwrap_or(&names[1]).clone())
}

pub fn duplicate_flow(dataset: &Dataset, name: &str) -> Error {
    Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, format!("{} already has a flow \"{name}\"", dataset.table))
        .hint("Pass replace => true to change it, or another name to add a second flow.")
}

/// How a flow reads a table.
pub enum Reading {
    /// Whole, at every refresh.
    Whole,
    /// By its changes to these columns, or with `None` to all, present and future.
    Changes(Option<Vec<String>>),
}

/// Replaces the flow's inputs. The cursor of each captured one starts after all that has committed so far.
pub fn set_inputs(dataset: &Dataset, flow: &Flow, readings: Vec<(Table, Reading)>) -> Result {
    let _victim = DeadlockVictim::begin();
    Topic::Catalog.announce();
    Topic::Dataset(dataset.id).announce();
    let former = Input::of(flow);
    let mut captured: Vec<_> = former.iter().filter(|it| it.is_captured).map(|it| it.source).collect();
    captured.sort_by_key(|source| source.0.to_u32());
    captured.iter().copied().for_each(setup::lock_for_release);
    former.iter().for_each(Input::delete);
    for (source, reading) in readings {
        graph::require_independent(dataset, source)?;
        let input = Input::insert(flow, source);
        if let Reading::Changes(columns) = reading {
            source.require_select(columns.iter().flatten().map(String::as_str))?;
            let feed = setup::start(source, columns.as_deref())?;
            capture::close_batches();
            let _fresh = Snapshot::fresh();
            let cursor = Some(commits::position(&feed)?);
            Input { is_captured: true, columns, cursor, gaps: feed.gaps, ..input }.save();
        }
    }
    captured.into_iter().for_each(setup::release);
    Ok(())
}

/// Ends a definition: sets the schedule, and runs the first refresh unless asked not to.
pub fn start(dataset: &Dataset, options: &CreateOptions) -> Result {
    // Replacing one flow of several must not clear the dataset's schedule.
    let is_whole_definition = options.if_exists == IfExists::Replace
        && dataset.declaration.is_none()
        && Flow::of(dataset).len() == 1;
    if options.schedule.is_some() || is_whole_definition {
        schedule::set(dataset, options.schedule.as_ref());
    }
    if options.populate {
        let unloaded = Flow::of(dataset).into_iter().filter(|flow| !flow.is_loaded);
        let captured = unloaded.flat_map(|flow| Input::of(&flow)).filter(|input| input.is_captured);
        captured.for_each(|input| setup::warn_of_long_block(input.source));
        kinds::refresh(dataset, RefreshOptions { upstream: true, ..Default::default() })?;
    }
    Ok(())
}

/// The rows stay. A view, a fact table or a manifest is then an ordinary one, while a streaming table waits for another flow.
pub fn drop_flow(dataset: &Dataset, flow: Flow) {
    if kinds::of(dataset).profile().has_one_flow {
        drop_dataset(dataset.clone())
    } else {
        remove_flow(dataset, flow)
    }
}

/// Forgets the dataset, and leaves its table, if that is still there, as an ordinary one.
pub fn drop_dataset(dataset: Dataset) {
    Flow::of(&dataset).into_iter().for_each(|flow| remove_flow(&dataset, flow));
    if kinds::of(&dataset).profile().is_derived && dataset.table.exists() {
        writer::unprotect(dataset.table);
        engine::drop_locator(dataset.table);
    }
    dataset.delete();
}

fn remove_flow(dataset: &Dataset, flow: Flow) {
    kinds::of_flow(&flow).before_drop(dataset, &flow);
    let inputs = Input::of(&flow);
    inputs.iter().for_each(Input::delete);
    flow.delete();
    Topic::Catalog.announce();
    inputs.iter().filter(|input| input.is_captured).for_each(|input| setup::release(input.source));
}
