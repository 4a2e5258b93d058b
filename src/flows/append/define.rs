//! Creating and replacing an append flow.

use weir_core::sql::{Fragment, QualifiedName, sql};

use super::kind::FLOW_KIND;
use super::{AppendState, Arguments, Definition};
use crate::catalog::{Dataset, Flow, Input};
use crate::error::{Error, Result};
use crate::expectations;
use crate::flow::define::{self, CreateOptions, IfExists};
use crate::flow::source::{self, Runs};
use crate::flow::{appended, table};
use crate::pg::{Column, Query, Snapshot, Table};

pub fn create(
    target: &QualifiedName,
    source: Table,
    name: Option<String>,
    arguments: Arguments,
    options: &CreateOptions,
) -> Result<Table> {
    if !arguments.once {
        source::check(source, "Pass once => true to append the rows that it has now.")?;
    }
    define::lock_for_start(target, [source], options);
    let dataset = appended::target(target)?;
    let _fresh = Snapshot::fresh();
    let flows = Flow::of(&dataset);
    let name = define::flow_name(name, &target.name, Some(source), &flows)?;
    match flows.into_iter().find(|flow| flow.name == name) {
        Some(_) if options.if_exists == IfExists::Fail => {
            return Err(define::duplicate_flow(&dataset, &name));
        }
        Some(former) => replace(&dataset, former, source, arguments)?,
        None => add(&dataset, &name, source, arguments)?,
    }
    define::start(&dataset, options)?;
    Ok(dataset.table)
}

fn add(dataset: &Dataset, name: &str, source: Table, arguments: Arguments) -> Result {
    let (query, incoming) = analyze(source, &arguments)?;
    let definition = map_columns(dataset, &incoming, &[], arguments)?;
    let mut flow = Flow::insert(dataset, FLOW_KIND, name, &query, &definition)?;
    connect(dataset, &mut flow, source, definition, &incoming)
}

/// The new definition applies to the rows that are yet to be read. Those that were appended stay as they are.
fn replace(dataset: &Dataset, flow: Flow, source: Table, arguments: Arguments) -> Result {
    let is_same_reading = flow.kind == FLOW_KIND
        && source::source_of(&flow) == Some(source)
        && flow.definition::<Definition>().arguments.once == arguments.once;
    if !is_same_reading {
        if flow.is_loaded {
            let message = format!("flow \"{}\" of {} cannot be replaced", flow.name, dataset.table);
            return Err(Error::wrong_state(message)
                .detail("Its source would change, or whether it runs once, and its rows have been appended.")
                .hint(
                    "Drop the flow with weir.drop_flow, which keeps the rows, and then create the new one.",
                ));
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
    source::add_read_columns(dataset, &flow, source, &needed)?;
    let _fresh = Snapshot::fresh();
    // It may just have been refreshed.
    let mut flow = Flow::with_id(flow.id).expect("the dataset is locked");
    let input = Input::of_source(&flow, source);
    let is_replaced = former.is_replaced || former.arguments.query != arguments.query;
    let definition =
        Definition { is_replaced, ..map_columns(dataset, &incoming, &former.column_map, arguments)? };
    if flow.rows_held > 0 && former.arguments.query != definition.arguments.query {
        let columns = redefined(&flow, source, &former, &definition)?;
        AppendState::update(&mut flow, |state| state.diverged.extend(columns));
    }
    flow.set_query(dataset, &query)?;
    flow.adopt_current_settings();
    connect(dataset, &mut flow, source, definition, &incoming)?;
    Input { cursor: input.cursor, gaps: input.gaps, ..Input::of_source(&flow, source) }.save();
    Ok(())
}

/// The table's columns that the `new` definition fills in another way than the flow has.
fn redefined(flow: &Flow, source: Table, former: &Definition, new: &Definition) -> Result<Vec<String>> {
    let all = sql!("TABLE {}", source.qualified());
    let mut columns = Vec::new();
    for pair @ (from, to) in &new.column_map {
        let before = match former.arguments.query {
            Some(_) => Query::of_view(flow.query),
            None => Query::analyze(&all, "source")?,
        };
        let after =
            Query::analyze(new.arguments.query.as_ref().map_or(all.clone(), Fragment::from_user), "query")?;
        if !former.column_map.contains(pair) || !before.only_column(from).is_same_as(&after.only_column(from))
        {
            columns.push(to.clone());
        }
    }
    Ok(columns)
}

/// The hidden view's query, and the incoming columns. Without a query the view depends on no column, so the source may
/// drop any.
fn analyze(source: Table, arguments: &Arguments) -> Result<(Query, Vec<Column>)> {
    let Some(text) = &arguments.query else {
        return Ok((Query::analyze(sql!("SELECT FROM {}", source.qualified()), "source")?, source.columns()));
    };
    let query = define::analyze(Fragment::from_user(text), "query")?;
    source::require_row_by_row(&query, source)?;
    let columns = query.columns();
    Ok((query, columns))
}

/// Maps each incoming column to one of the table's, which is added if need be. A mapping in `former` is kept.
fn map_columns(
    dataset: &Dataset,
    incoming: &[Column],
    former: &[(String, String)],
    arguments: Arguments,
) -> Result<Definition> {
    if incoming.is_empty() {
        return Err(Error::invalid_argument("the flow's rows must have at least one column"));
    }
    let (table, mut column_map) = (dataset.table, Vec::new());
    let is_incoming = |name: &String| incoming.iter().any(|column| column.name == *name);
    for given in incoming {
        let mapped = former.iter().find(|(from, to)| *from == given.name && !is_incoming(to));
        let name = mapped.map_or(&given.name, |(_, to)| to);
        match table.column(name) {
            Ok(stored) => table::check_assignable(&format!("column \"{name}\""), given, &stored)?,
            Err(error) if appended::is_declared(dataset) => {
                return Err(error.hint("Add it, or leave it out with a query."));
            }
            Err(_) => table::add_column(table, given, None),
        }
        column_map.push((given.name.clone(), name.clone()));
    }
    Ok(Definition { arguments, column_map, expanded_query: None, is_replaced: false })
}

fn connect(
    dataset: &Dataset,
    flow: &mut Flow,
    source: Table,
    mut definition: Definition,
    incoming: &[Column],
) -> Result {
    let Arguments { query, once, .. } = &definition.arguments;
    let direct: Vec<_> = incoming.iter().filter(|_| query.is_none()).map(|it| it.name.clone()).collect();
    let runs = if *once { Runs::Once } else { Runs::Repeatedly };
    source::connect(dataset, flow, source, &direct, runs)?;
    let uses_all = source::used_columns(flow.query, source).len() == source.columns().len();
    if uses_all && query.as_ref().is_some_and(|text| text.contains('*')) {
        let _owner = flow.enter(dataset);
        definition.expanded_query = Some(Query::of_view(flow.query).text().to_string());
    }
    flow.set_definition(&definition);
    expectations::bind(dataset, flow, incoming).map(drop)
}
