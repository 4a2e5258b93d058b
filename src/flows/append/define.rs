//! Creating an appended table, and an append flow into it.

use weir_core::sql::QualifiedName;

use super::{Arguments, Definition, State};
use crate::capture::triggers;
use crate::catalog::{Dataset, DatasetKind, Flow, FlowKind, Input, readiness};
use crate::define::{self, Options};
use crate::error::{Error, Result};
use crate::expectations;
use crate::flows::{source, table};
use crate::pg::lock::Mode;
use crate::pg::{Column, Query, RelationKind, Snapshot, Table};

/// An appended table's dataset definition.
#[derive(serde::Serialize, serde::Deserialize)]
struct Layout {
    /// Whether the user chose its columns, and not its flows.
    is_declared: bool,
}

/// The appended table of this name, locked. A missing one is created, with no columns.
pub fn target(name: &QualifiedName) -> Result<Dataset> {
    readiness::prepare_for_definition()?;
    if let Some(dataset) = define::existing(name, DatasetKind::Append)? {
        return Ok(dataset);
    }
    let is_declared = !define::is_vacant(name);
    let table = Table::find(name).map_or_else(|| define::create_table(name, &[], None), Ok)?;
    let members = triggers::members(table, Mode::AccessShare).into_iter();
    members.filter(|member| member.kind() == RelationKind::Table).for_each(table::ensure_replica_identity);
    let _fresh = Snapshot::fresh();
    Ok(Dataset::insert(table, DatasetKind::Append, &Layout { is_declared }))
}

pub fn is_declared(dataset: &Dataset) -> bool {
    dataset.definition::<Layout>().is_declared
}

pub fn create(
    name_of_target: &QualifiedName,
    source: Table,
    name: Option<String>,
    arguments: Arguments,
    options: &Options,
) -> Result<Table> {
    if !arguments.once {
        source::check(source, "Pass once => true to append the rows that it has now.")?;
    }
    define::lock_for_start(name_of_target, [source], options);
    let dataset = target(name_of_target)?;
    let _fresh = Snapshot::fresh();
    let flows = Flow::of(&dataset);
    let name = define::flow_name(name, &name_of_target.name, Some(source), &flows)?;
    match flows.into_iter().find(|flow| flow.name == name) {
        Some(_) if !options.replace => return Err(define::duplicate_flow(&dataset, &name)),
        Some(former) => replace(&dataset, former, source, arguments)?,
        None => add(&dataset, &name, source, arguments)?,
    }
    define::start(&dataset, options)?;
    Ok(dataset.table)
}

fn add(dataset: &Dataset, name: &str, source: Table, arguments: Arguments) -> Result {
    let (query, incoming) = analyze(source, &arguments)?;
    let definition = fit(dataset, &incoming, &[], arguments)?;
    let mut flow = Flow::insert(dataset, FlowKind::Append, name, &query, &definition)?;
    connect(dataset, &mut flow, source, definition, &incoming)
}

/// The new definition applies to the rows that are yet to be read. Those that were appended stay as they are.
fn replace(dataset: &Dataset, flow: Flow, source: Table, arguments: Arguments) -> Result {
    let is_same_reading = flow.kind == FlowKind::Append
        && source::source_of(&flow) == Some(source)
        && flow.definition::<Definition>().arguments.once == arguments.once;
    if !is_same_reading {
        if flow.is_loaded {
            return Err(Error::wrong_state(format!(
                "flow \"{}\" of {} cannot be replaced",
                flow.name, dataset.table
            ))
            .detail("Its source would change, or whether it runs once, and its rows have been appended.")
            .hint("Drop the flow with weir.drop_flow, which keeps the rows, and then create the new one."));
        }
        let name = flow.name.clone();
        define::drop_flow(dataset, flow);
        return add(dataset, &name, source, arguments);
    }
    let former: Definition = flow.definition();
    if former.arguments == arguments {
        return Ok(());
    }
    let (query, incoming) = analyze(source, &arguments)?;
    let needed = match &arguments.query {
        Some(_) => source::columns_used_by(&query, source)?,
        None => incoming.iter().map(|column| column.name.clone()).collect(),
    };
    source::read_also(dataset, &flow, source, &needed)?;
    let _fresh = Snapshot::fresh();
    // It may just have been refreshed.
    let mut flow = Flow::with_id(flow.id).expect("the dataset is locked");
    let place = Input::of_source(&flow, source);
    let is_replaced = former.is_replaced || former.arguments.query != arguments.query;
    let definition = Definition { is_replaced, ..fit(dataset, &incoming, &former.carried, arguments)? };
    if flow.rows_held > 0 && former.arguments.query != definition.arguments.query {
        let mut state: State = flow.state();
        state.drifted.extend(redefined(&flow, source, &former, &definition)?);
        flow.set_state(&state);
        flow.save_progress();
    }
    flow.set_query(dataset, &query)?;
    flow.adopt_current_settings();
    connect(dataset, &mut flow, source, definition, &incoming)?;
    Input { cursor: place.cursor, gaps: place.gaps, ..Input::of_source(&flow, source) }.save();
    Ok(())
}

/// The table's columns that the `new` definition fills in another way than the flow has.
fn redefined(flow: &Flow, source: Table, former: &Definition, new: &Definition) -> Result<Vec<String>> {
    let all = format!("TABLE {}", source.qualified());
    let mut columns = Vec::new();
    for place @ (from, to) in &new.carried {
        let before = match former.arguments.query {
            Some(_) => Query::of_view(flow.query),
            None => Query::analyze(&all, "source")?,
        };
        let after = Query::analyze(new.arguments.query.as_ref().unwrap_or(&all), "query")?;
        if !former.carried.contains(place) || !before.only_column(from).is_same_as(&after.only_column(from)) {
            columns.push(to.clone());
        }
    }
    Ok(columns)
}

/// The hidden view's query, and the columns that come in. Without a query the view holds on to none of them, so
/// the source may drop any.
fn analyze(source: Table, arguments: &Arguments) -> Result<(Query, Vec<Column>)> {
    let Some(text) = &arguments.query else {
        return Ok((
            Query::analyze(&format!("SELECT FROM {}", source.qualified()), "source")?,
            source.columns(),
        ));
    };
    let query = define::analyze(text, "query")?;
    source::require_row_by_row(&query, source)?;
    let columns = query.columns();
    Ok((query, columns))
}

/// Finds a column of the table for each that comes in, or adds one. One that `former` has placed keeps its place.
fn fit(
    dataset: &Dataset,
    incoming: &[Column],
    former: &[(String, String)],
    arguments: Arguments,
) -> Result<Definition> {
    if incoming.is_empty() {
        return Err(Error::invalid_argument("the flow's rows must have at least one column"));
    }
    let (table, mut carried) = (dataset.table, Vec::new());
    let is_incoming = |name: &String| incoming.iter().any(|column| column.name == *name);
    for given in incoming {
        let placed = former.iter().find(|(from, to)| *from == given.name && !is_incoming(to));
        let name = placed.map_or(&given.name, |(_, to)| to);
        match table.column(name) {
            Ok(stored) => table::check_assignable(&format!("column \"{name}\""), given, &stored)?,
            Err(error) if is_declared(dataset) => {
                return Err(error.hint("Add it, or leave it out with a query."));
            }
            Err(_) => table::add_column(table, given, None),
        }
        carried.push((given.name.clone(), name.clone()));
    }
    Ok(Definition { arguments, carried, starred: None, is_replaced: false })
}

fn connect(
    dataset: &Dataset,
    flow: &mut Flow,
    source: Table,
    mut definition: Definition,
    incoming: &[Column],
) -> Result {
    let Arguments { query, once, .. } = &definition.arguments;
    let unshaped: Vec<_> = incoming.iter().filter(|_| query.is_none()).map(|it| it.name.clone()).collect();
    source::connect(dataset, flow, source, &unshaped, *once)?;
    let uses_all = source::used_columns(flow.query, source).len() == source.columns().len();
    if uses_all && query.as_ref().is_some_and(|text| text.contains('*')) {
        let _owner = flow.enter(dataset);
        definition.starred = Some(Query::of_view(flow.query).text());
    }
    flow.set_definition(&definition);
    expectations::bind(dataset, flow, incoming).map(drop)
}
