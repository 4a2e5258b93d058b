//! Creating and replacing a view. Its state tables are left to its first refresh.

use weir_core::sql::{Fragment, QualifiedName, list, sql};

use super::kind::{FLOW_KIND, PROFILE};
use crate::catalog::{Dataset, Flow, readiness};
use crate::error::{Error, Result, SqlState};
use crate::flow::define::{self, CreateOptions};
use crate::flow::engine::{
    self, Definition, RefreshMode, ResultColumns, connect, refresh_mode, retype, start_over, stored_columns,
};
use crate::flow::{fillfactor, locks};
use crate::pg::{Column, Query, Snapshot, Sql, Table};
use crate::writer;

pub fn create(name: &str, query: &Fragment, refresh_mode: RefreshMode, options: &CreateOptions) -> Result {
    readiness::prepare_for_definition()?;
    let (name, definition) = (define::table_name("name", name)?, Definition { refresh_mode });
    let query = engine::with_nullable_elements(Query::analyze(query, "query")?)?;
    if query.columns().is_empty() {
        return Err(Error::invalid_argument("query must have at least one column"));
    }
    define::lock_for_start(&name, query.base_relations(), options);
    let dataset = match Table::find(&name) {
        None => create_new(&name, &query, &definition)?,
        Some(table) => {
            let lock = |view: &Dataset| locks::with_upstream(vec![view.clone()]);
            let view =
                define::lock_to_replace(table, &PROFILE, options.if_exists, "change its definition", lock)?;
            replace(view, &query, &definition)?
        }
    };
    define::start(&dataset, options)
}

fn create_new(name: &QualifiedName, query: &Query, definition: &Definition) -> Result<Dataset> {
    let wanted = stored_columns(query);
    let columns = list(wanted.iter().map(Column::declaration));
    Sql::new(sql!("CREATE TABLE {name} ({columns}) WITH ({})", fillfactor::FOR_LOADING)).run();
    let table = Table::find(name).expect("just created");
    if table.is_temporary() {
        return Err(Error::unsupported("a materialized view must not be temporary"));
    }
    // A publication `FOR ALL TABLES` refuses to let a table without an identity be updated.
    table.alter("REPLICA IDENTITY FULL");
    writer::protect(table);
    let columns = ResultColumns { columns: wanted.into_iter().map(|column| Some(column.name)).collect() };
    let dataset = Dataset::insert(table, PROFILE.dataset_kind, &columns);
    connect(&dataset, &Flow::insert(&dataset, FLOW_KIND, &name.name, query, definition)?)?;
    Ok(dataset)
}

/// Whether replacing the view with this would change nothing.
pub fn is_defined_as(dataset: &Dataset, flow: &Flow, query: &Query, mode: RefreshMode) -> bool {
    let fits = |(held, wanted): (&Option<Column>, _)| held.as_ref().is_some_and(|it| it.has_type_of(wanted));
    refresh_mode(flow) == mode
        && engine::result_columns(dataset).iter().zip(&stored_columns(query)).all(fits)
        && Query::of_view(flow.query).is_same_as(query)
}

/// Keeps the table, and so its grants, indexes and dependants.
fn replace(mut dataset: Dataset, query: &Query, definition: &Definition) -> Result<Dataset> {
    let _fresh = Snapshot::fresh();
    let mut flow = Flow::of(&dataset).pop().expect("a view has a flow");
    if is_defined_as(&dataset, &flow, query, definition.refresh_mode) {
        return Ok(dataset);
    }
    let (former, wanted, stored) =
        (Query::of_view(flow.query), stored_columns(query), engine::result_columns(&dataset));
    engine::drop_locator(dataset.table);
    let columns = reshape(dataset.table, &former.columns(), &stored, &wanted)?;
    dataset.set_definition(&columns);
    flow.set_query(&dataset, query)?;
    flow.set_definition(definition);
    flow.adopt_current_settings();
    start_over(&mut dataset, &mut flow);
    connect(&dataset, &flow)?;
    Ok(dataset)
}

/// Alters the table from the `former` query's columns to the `wanted` ones, keeping as many as their order allows.
/// `stored` has the table's column for each former one.
fn reshape(
    table: Table,
    former: &[Column],
    stored: &[Option<Column>],
    wanted: &[Column],
) -> Result<ResultColumns> {
    let position = |columns: &[Column], name: &str| columns.iter().position(|it| it.name == name);
    let is_new = |name: &str| position(former, name).is_none();
    // A column that the user has renamed keeps that name, unless the query now has a new column of that name.
    let name_for = |column: &Column| {
        let held = position(former, &column.name).and_then(|at| stored[at].as_ref());
        let is_free = |it: &&Column| !is_new(&it.name) || position(wanted, &it.name).is_none();
        column.named(&held.filter(is_free).unwrap_or(column).name)
    };
    let keeps_order = former.iter().map(|it| &it.name).eq(wanted.iter().map(|it| &it.name));
    let wanted: Vec<Column> = wanted.iter().map(name_for).collect();
    let mut missing: Vec<&Column> = wanted.iter().collect();
    for present in table.columns().iter().filter(|&it| stored.iter().flatten().any(|held| held == it)) {
        match missing.iter().position(|it| it.name == present.name).filter(|&at| at == 0 || keeps_order) {
            Some(at) => retype(table, present, missing.remove(at)),
            None => table.alter(sql!("DROP COLUMN {}", present.ident())),
        }
    }
    for column in missing {
        if position(&table.columns(), &column.name).is_some() {
            let message = format!("column {} of {table} already exists", column.ident());
            return Err(Error::new(SqlState::ERRCODE_DUPLICATE_COLUMN, message)
                .detail("It doesn't hold the query's column of that name.")
                .hint("Rename it or drop it first."));
        }
        table.alter(sql!("ADD COLUMN {}", column.declaration()));
    }
    Ok(ResultColumns { columns: wanted.into_iter().map(|column| Some(column.name)).collect() })
}
