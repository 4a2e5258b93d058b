//! Creating and replacing a file flow, and asking for a file to be read again.

use weir_core::sql::{Fragment, QualifiedName, list, sql, suffixed};
use weir_files::load::Job;
use weir_files::storage::{Entry, Location};
use weir_files::{ColumnType, ErrorKind, column_name};

use super::ledger;
use super::query::{self, IfColumnMissing};
use super::schema::{self, FILE_PATH, FlowState, QueryOutput, Schema, TypeStatus};
use super::source::{
    Arguments, CachedListing, Definition, FLOW_KIND, FileSource, IfMissing, file_flows, storable,
};
use super::survey::survey;
use crate::catalog::{Dataset, Flow, Topic};
use crate::error::{Error, Result, SqlState};
use crate::expectations;
use crate::flow::define::{self, CreateOptions, IfExists};
use crate::flow::{appended, locks};
use crate::pg::{Column, Snapshot, Table, session};

/// How many rows a new flow infers its columns from. Its first refresh can still change their types.
const QUICK_SAMPLE: usize = 1000;

/// The sample size if the types must be right at once, as when a query or an expectation is bound to them.
const THOROUGH_SAMPLE: usize = 200_000;
const SAMPLED_FILES: usize = 1000;

pub fn create(
    target: &QualifiedName,
    name: Option<String>,
    arguments: Arguments,
    options: &CreateOptions,
) -> Result<Table> {
    let source = FileSource::new(&arguments)?;
    let hints = hints(&source)?;
    let mut dataset = appended::target(target)?;
    let _fresh = Snapshot::fresh();
    let flows = Flow::of(&dataset);
    let name =
        name.or_else(|| default_name(&target.name, &source, &flows, options.if_exists == IfExists::Replace));
    let name = define::flow_name(name, &target.name, None, &flows)?;
    let definition = Definition { arguments, is_replaced: false };
    let flow = match flows.into_iter().find(|flow| flow.name == name) {
        None => Flow::insert(&dataset, FLOW_KIND, &name, &query::placeholder()?, &definition).map(Some)?,
        Some(former) if options.if_exists == IfExists::Fail || former.kind != FLOW_KIND => {
            return Err(define::duplicate_flow(&dataset, &name));
        }
        Some(former) if Arguments::of(&former) == definition.arguments => None,
        Some(former) => Some(replace(&dataset, former, definition.arguments)?),
    };
    let _listing = match flow {
        Some(flow) => set_up_columns(&mut dataset, flow, &source, hints, options)?,
        None => None,
    };
    define::start(&dataset, options)?;
    Ok(dataset.table)
}

/// A flow keeps its name if its path is the same, or if its glob is being replaced. Another folder gets a new name.
fn default_name(target: &str, source: &FileSource, flows: &[Flow], replaces: bool) -> Option<String> {
    let location = |flow: &Flow| Location::parse(&Arguments::of(flow).path).ok();
    let file_flows = flows.iter().filter(|flow| flow.kind == FLOW_KIND);
    let located: Vec<_> = file_flows.filter_map(|flow| Some((flow, location(flow)?))).collect();
    let folder = |location: &Location| format!("{}/", location.base().trim_end_matches('/'));
    let own = folder(&source.location);
    let same = located.iter().find(|(_, it)| it.to_string() == source.location.to_string());
    let overlaps = |it: &Location| replaces && (folder(it).starts_with(&own) || own.starts_with(&folder(it)));
    if let Some((flow, _)) = same.or(located.iter().find(|(_, it)| overlaps(it))) {
        return Some(flow.name.clone());
    }
    let last = column_name(own.trim_end_matches('/').rsplit('/').next()?);
    let stem = format!("{target}_from_{last}");
    let mut names = [suffixed(target, "")].into_iter().chain(schema::numbered_names(&stem));
    names.find(|name| flows.iter().all(|flow| flow.name != *name))
}

fn hints(source: &FileSource) -> Result<Vec<Column>> {
    let Some(text) = source.options.schema_hints.as_ref().filter(|it| !it.trim().is_empty()) else {
        return Ok(Vec::new());
    };
    let select =
        sql!("SELECT * FROM pg_catalog.json_to_record(NULL) AS hints ({}\n)", Fragment::from_user(text));
    let columns = define::analyze(&select, "schema_hints")?.columns();
    Ok(columns.iter().map(|column| column.named(suffixed(&column_name(&column.name), ""))).collect())
}

/// The new definition applies to the files that are not loaded yet, including those that have failed.
fn replace(dataset: &Dataset, mut flow: Flow, arguments: Arguments) -> Result<Flow> {
    let former: Definition = flow.definition();
    let is_replaced = former.is_replaced || former.arguments.query != arguments.query;
    flow.set_definition(&Definition { arguments, is_replaced });
    flow.adopt_current_settings();
    flow.set_query(dataset, &query::placeholder()?)?;
    ledger::retry_failures(&flow);
    Ok(flow)
}

/// Creates the columns that the files and the hints call for, and binds the query and the expectations to them.
fn set_up_columns(
    dataset: &mut Dataset,
    mut flow: Flow,
    source: &FileSource,
    hints: Vec<Column>,
    options: &CreateOptions,
) -> Result<Option<CachedListing>> {
    let mut state: FlowState = flow.state();
    let is_first = state.columns.is_empty();
    state.is_new |= is_first && (source.query.is_some() || !appended::is_declared(dataset));
    state.is_deferred = source.query.is_some();
    set_up_landing_table(dataset, &flow, &mut state, source);
    flow.set_state(&state);
    define::set_inputs(dataset, &flow, Vec::new())?;

    let _owner = flow.enter(dataset);
    let entries = source.list(if is_first { IfMissing::Fail } else { IfMissing::ListNothing })?;
    let mut schema = Schema::of(dataset, &flow, source);
    schema.hints = hints;
    apply_hints_to_stored_columns(&mut schema)?;
    if schema.state.is_new {
        let is_quick = options.populate && source.query.is_none() && !expectations::exist(dataset);
        sample(&mut schema, &entries, if is_quick { QUICK_SAMPLE } else { THOROUGH_SAMPLE })?;
    }
    let has_fields = schema.field_count() > 0;
    for hint in schema.hints.clone() {
        if hinted_slot(&schema, &hint).is_none() {
            schema.plan_column(hint.name, ColumnType::Text, TypeStatus::Declared);
        }
    }
    schema.plan_own_columns()?;
    schema.apply()?;
    if source.query.is_some() {
        let if_missing = if has_fields { IfColumnMissing::Fail } else { IfColumnMissing::Defer };
        query::bind_first(&mut schema, if_missing)?;
    }
    schema.state.is_new &= options.populate || !has_fields;
    let flow = schema.into_flow();
    flow.save_progress();
    if let Some(incoming) = schema::incoming_columns(dataset, &flow) {
        expectations::bind(dataset, &flow, &incoming)?;
    }
    Ok(is_first.then(|| CachedListing::store(&flow, entries)))
}

/// Creates the table of fields if the flow has gained a query, or drops it if the flow has lost its query. The columns
/// that the flow already has carry over.
fn set_up_landing_table(dataset: &mut Dataset, flow: &Flow, state: &mut FlowState, source: &FileSource) {
    match (schema::fields_table(dataset, flow), &source.query) {
        (Some(fields), None) => {
            dataset.drop_state_table(fields);
            state.outputs.clear();
        }
        (None, Some(_)) => {
            let info = |column: &Column| state.columns.iter().find(|it| it.name == column.name);
            let mut columns = dataset.table.columns();
            columns.retain(|column| info(column).is_some());
            let is_made = |column| info(column).is_some_and(|it| it.status != TypeStatus::Declared);
            let carry =
                |it| QueryOutput { is_made: is_made(it), name: it.name.clone(), target: it.name.clone() };
            state.outputs = columns.iter().map(carry).collect();
            let declarations = {
                let _system = session::become_system();
                list(columns.iter().map(Column::declaration))
            };
            dataset.create_state_table(&schema::fields_table_key(flow), sql!("({declarations})"));
        }
        _ => {}
    }
}

fn hinted_slot(schema: &Schema, hint: &Column) -> Option<usize> {
    schema.slots.iter().position(|slot| column_name(&slot.info.name) == hint.name)
}

/// A hint may change a column's type only if that changes no stored value.
fn apply_hints_to_stored_columns(schema: &mut Schema) -> Result {
    for hint in schema.hints.clone() {
        let Some(at) = hinted_slot(schema, &hint) else { continue };
        let stored = schema.slots[at].stored().clone();
        if (stored.data_type, stored.modifier) != (hint.data_type, hint.modifier) {
            schema.retype(at, hint.named(&stored.name)).map_err(|error| {
                Error { message: format!("schema_hints: {}", error.message), ..error }
                    .hint("Change the column's type with ALTER TABLE first.")
            })?;
        }
        schema.slots[at].info.status = TypeStatus::Declared;
    }
    Ok(())
}

/// Infers columns from the oldest files. Fails only if no file can be read and an argument of the flow is at fault.
fn sample(schema: &mut Schema, entries: &[Entry], rows: usize) -> Result {
    let mut entries: Vec<_> = entries.iter().collect();
    entries
        .sort_by_cached_key(|entry| (schema.source.options.format_of(&entry.path).is_err(), entry.modified));
    let first = entries.first().map(|entry| entry.path.clone()).unwrap_or_default();
    let jobs =
        entries.into_iter().take(SAMPLED_FILES).map(|entry| Job { entry: entry.clone(), progress: None });
    match survey(schema, jobs.collect(), Some(rows))? {
        Some(error) if error.kind == ErrorKind::Argument => {
            Err(Error::from(error).detail(storable(&format!("The file is \"{first}\"."))))
        }
        _ => Ok(()),
    }
}

/// Makes the next refresh read a file again. `path` is a full path, or is relative to a flow's folder.
pub fn reload(dataset: &Dataset, path: &str) -> Result {
    locks::for_dataset(dataset);
    let _fresh = Snapshot::fresh();
    let mut is_known = false;
    for flow in file_flows(dataset) {
        let location = Location::parse(&Arguments::of(&flow).path)?;
        let below = format!("{}/{path}", location.base().trim_end_matches('/'));
        for record in ledger::request_reload(&flow, vec![path.to_owned(), below]) {
            if dataset.table.column(FILE_PATH).is_ok() && ledger::shares_a_path(&flow, &record) {
                let detail = format!("The file is \"{path}\".");
                return Err(Error::from(ledger::shared_path_error()).detail(detail));
            }
            flow.save_progress();
            is_known = true;
        }
    }
    if !is_known {
        let message = format!("no flow of {} has met the file \"{path}\"", dataset.table);
        return Err(Error::new(SqlState::ERRCODE_UNDEFINED_FILE, message).hint("weir.files lists the files."));
    }
    Topic::Dataset(dataset.id).announce();
    Ok(())
}
