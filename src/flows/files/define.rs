//! Creating, replacing and removing a file flow, and asking for a file to be read again.

use weir_core::sql::{Fragment, QualifiedName, list, sql, suffixed};
use weir_files::load::Job;
use weir_files::storage::{Entry, Location};
use weir_files::{ColumnType, ErrorKind, column_name};

use super::kind::FLOW_KIND;
use super::listing::Offer;
use super::schema::incoming_columns;
use super::schema::{Carried, FILE_PATH, Schema, Standing, State};
use super::survey::survey;
use super::{Arguments, Definition, Source, ledger, query};
use crate::catalog::{Dataset, Flow, Topic};
use crate::error::{Error, Result, SqlState};
use crate::expectations;
use crate::flow::define::{self, CreateOptions};
use crate::flow::{appended, locks};
use crate::pg::{Column, Snapshot, Table, session};

/// How many rows the first columns are taken from. The first refresh then has the last word on their types.
const QUICK_SAMPLE: usize = 1000;

/// The same, where something is about to be bound to those columns.
const THOROUGH_SAMPLE: usize = 200_000;
const SAMPLED_FILES: usize = 1000;

pub fn create(
    target: &QualifiedName,
    name: Option<String>,
    arguments: Arguments,
    options: &CreateOptions,
) -> Result<Table> {
    let source = Source::new(&arguments, false)?;
    let hints = hints(&source)?;
    let mut dataset = appended::target(target)?;
    let _fresh = Snapshot::fresh();
    let flows = Flow::of(&dataset);
    let name = name.or_else(|| default_name(&target.name, &source, &flows, options.replace));
    let name = define::flow_name(name, &target.name, None, &flows)?;
    let definition = Definition { arguments, is_replaced: false };
    let flow = match flows.into_iter().find(|flow| flow.name == name) {
        None => Flow::insert(&dataset, FLOW_KIND, &name, &query::placeholder()?, &definition).map(Some)?,
        Some(former) if !options.replace || former.kind != FLOW_KIND => {
            return Err(define::duplicate_flow(&dataset, &name));
        }
        Some(former) if former.definition::<Definition>().arguments == definition.arguments => None,
        Some(former) => Some(replace(&dataset, former, definition.arguments)?),
    };
    let _offer = match flow {
        Some(flow) => give_columns(&mut dataset, flow, &source, hints, options.populate)?,
        None => None,
    };
    define::start(&dataset, options)?;
    Ok(dataset.table)
}

/// Defining the same flow again gives the same name, and so does replacing its glob. Another folder gives another.
fn default_name(target: &str, source: &Source, flows: &[Flow], replaces: bool) -> Option<String> {
    let location = |flow: &Flow| Location::parse(&flow.definition::<Definition>().arguments.path).ok();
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
    let further = [String::new()].into_iter().chain((2..).map(|number| format!("_{number}")));
    let mut names = [suffixed(target, "")].into_iter().chain(further.map(|suffix| suffixed(&stem, &suffix)));
    names.find(|name| flows.iter().all(|flow| flow.name != *name))
}

fn hints(source: &Source) -> Result<Vec<Column>> {
    let Some(text) = source.options.schema_hints.as_ref().filter(|it| !it.trim().is_empty()) else {
        return Ok(Vec::new());
    };
    let select =
        sql!("SELECT * FROM pg_catalog.json_to_record(NULL) AS hints ({}\n)", Fragment::from_user(text));
    let columns = define::analyze(&select, "schema_hints")?.columns();
    Ok(columns.iter().map(|column| column.named(suffixed(&column_name(&column.name), ""))).collect())
}

/// The new definition applies to what is yet to be read, which takes in the files that have failed.
fn replace(dataset: &Dataset, mut flow: Flow, arguments: Arguments) -> Result<Flow> {
    let former: Definition = flow.definition();
    let is_replaced = former.is_replaced || former.arguments.query != arguments.query;
    flow.set_definition(&Definition { arguments, is_replaced });
    flow.adopt_current_settings();
    flow.set_query(dataset, &query::placeholder()?)?;
    ledger::retry_failures(&flow);
    Ok(flow)
}

fn give_columns(
    dataset: &mut Dataset,
    mut flow: Flow,
    source: &Source,
    hints: Vec<Column>,
    populates: bool,
) -> Result<Option<Offer>> {
    let mut state: State = flow.state();
    let is_first = state.columns.is_empty();
    state.is_open |= is_first && (source.query.is_some() || !appended::is_declared(dataset));
    state.is_deferred = source.query.is_some();
    choose_landing(dataset, &flow, &mut state, source);
    flow.set_state(&state);
    define::set_inputs(dataset, &flow, Vec::new())?;

    let _owner = flow.enter(dataset);
    let (entries, mut schema) = (source.list(!is_first)?, Schema::of(dataset, &flow, source));
    schema.hints = hints;
    take_hints_for_stored_columns(&mut schema, dataset, source)?;
    if schema.state.is_open {
        let is_quick = populates && source.query.is_none() && !expectations::exist(dataset);
        sample(&mut schema, source, &entries, if is_quick { QUICK_SAMPLE } else { THOROUGH_SAMPLE })?;
    }
    let has_fields = schema.field_count() > 0;
    for hint in schema.hints.clone() {
        if !schema.slots.iter().any(|slot| column_name(&slot.known.name) == hint.name) {
            schema.plan(hint.name, ColumnType::Text, Standing::Declared);
        }
    }
    schema.plan_own_columns(source)?;
    schema.apply(dataset, source)?;
    if source.query.is_some() {
        query::bind_first(&mut schema, dataset, source, !has_fields)?;
    }
    schema.state.is_open &= populates || !has_fields;
    let flow = schema.into_flow(false);
    flow.save_progress();
    if let Some(incoming) = incoming_columns(dataset, &flow) {
        expectations::bind(dataset, &flow, &incoming)?;
    }
    Ok(is_first.then(|| Offer::make(&flow, entries)))
}

/// Gives a flow with a query its table of fields, and takes it from one without. Either way, its columns carry over.
fn choose_landing(dataset: &mut Dataset, flow: &Flow, state: &mut State, source: &Source) {
    match (query::fields_table(dataset, flow), &source.query) {
        (Some(fields), None) => {
            dataset.drop_state_table(fields);
            state.carried.clear();
        }
        (None, Some(_)) => {
            let known = |column: &Column| state.columns.iter().find(|it| it.name == column.name);
            let mut columns = dataset.table.columns();
            columns.retain(|column| known(column).is_some());
            let is_made = |column| known(column).is_some_and(|it| it.standing != Standing::Declared);
            let carry = |it| Carried { is_made: is_made(it), name: it.name.clone(), target: it.name.clone() };
            state.carried = columns.iter().map(carry).collect();
            let declarations = {
                let _system = session::become_system();
                list(columns.iter().map(Column::declaration))
            };
            dataset.create_state_table(&query::purpose(flow), sql!("({declarations})"));
        }
        _ => {}
    }
}

/// A hint can change a column's type only where no stored value changes by it.
fn take_hints_for_stored_columns(schema: &mut Schema, dataset: &Dataset, source: &Source) -> Result {
    for hint in schema.hints.clone() {
        let Some(at) = schema.slots.iter().position(|it| column_name(&it.known.name) == hint.name) else {
            continue;
        };
        let stored = schema.slots[at].stored().clone();
        if (stored.data_type, stored.modifier) != (hint.data_type, hint.modifier) {
            schema.retype(dataset, source, at, hint.named(&stored.name)).map_err(|error| {
                Error { message: format!("schema_hints: {}", error.message), ..error }
                    .hint("Change the column's type with ALTER TABLE first.")
            })?;
        }
        schema.slots[at].known.standing = Standing::Declared;
    }
    Ok(())
}

fn sample(schema: &mut Schema, source: &Source, entries: &[Entry], rows: usize) -> Result {
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by_cached_key(|entry| (source.options.format_of(&entry.path).is_err(), entry.modified));
    let first = entries.first().map(|entry| entry.path.clone()).unwrap_or_default();
    let jobs =
        entries.into_iter().take(SAMPLED_FILES).map(|entry| Job { entry: entry.clone(), progress: None });
    match survey(schema, source, jobs.collect(), Some(rows))? {
        Some(error) if error.kind == ErrorKind::Argument => {
            Err(Error::from(error).detail(super::storable(&format!("The file is \"{first}\"."))))
        }
        _ => Ok(()),
    }
}

/// Removes what belongs to a flow that is being dropped.
pub fn forget(flow: &Flow) {
    ledger::forget(flow);
    if let Some(mut dataset) = Dataset::with_id(flow.dataset) {
        query::fields_table(&dataset, flow).into_iter().for_each(|fields| dataset.drop_state_table(fields));
    }
}

/// `path` is whole, or relative to a flow's folder.
pub fn reload(dataset: &Dataset, path: &str) -> Result {
    locks::for_dataset(dataset);
    let (_fresh, mut is_known) = (Snapshot::fresh(), false);
    for flow in Flow::of(dataset).iter().filter(|flow| flow.kind == FLOW_KIND) {
        let location = Location::parse(&flow.definition::<Definition>().arguments.path)?;
        let below = format!("{}/{path}", location.base().trim_end_matches('/'));
        for record in ledger::request_reload(flow, vec![path.to_owned(), below]) {
            if dataset.table.column(FILE_PATH).is_ok() && ledger::shares_a_path(flow, &record) {
                return Err(Error::from(ledger::shared_path()).detail(format!("The file is \"{path}\".")));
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
