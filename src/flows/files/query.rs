//! A file flow's `query`.
//!
//! The hidden view wraps the user's text. In it, `files` is an empty private table with a column for each field, and
//! `_metadata` is a row of an outer query. So `*` leaves the metadata out, but `_metadata.file_path` works. When the
//! query runs, row sets take the place of both.

use weir_core::sql::{Fragment, Ident, list, sql};
use weir_core::text::comma_list;

use super::schema::{FILE_PATH, INGESTED_AT, MODIFIED_AT, QueryOutput, RESCUED, Schema, TypeStatus};
use crate::catalog::{Flow, objects};
use crate::error::{Error, Result, SqlState};
use crate::flow::define::{self, Reading};
use crate::flow::{appended, table};
use crate::pg::lock::Mode;
use crate::pg::{Column, Query, Snapshot, Sql, Table, transaction};

pub const ROWS: &str = "__weir_files";
pub const METADATA: &str = "__weir_metadata";

pub fn metadata_view() -> Table {
    Table::find(&objects::private_name("file_metadata")).expect("installed with the extension")
}

/// The hidden view of a flow that has no query, or none yet.
pub fn placeholder() -> Result<Query> {
    Query::analyze("SELECT", "query")
}

/// Drops the hidden view, which would block a change of type, and returns its text.
pub fn drop_view(flow: &Flow) -> Fragment {
    let text = Query::of_view(flow.query).text();
    objects::drop(flow.query);
    text
}

/// Wraps the user's `text` to make the hidden view's. `outputs` is the select list, in which the user's query is `q`.
pub fn view_text(fields: Table, text: &Fragment, outputs: &[Fragment]) -> Fragment {
    sql!(
        "SELECT {} FROM {} _metadata, LATERAL (WITH files AS (SELECT * FROM {}) SELECT * FROM ({text}\n) q) q",
        list(outputs),
        metadata_view().qualified(),
        fields.qualified()
    )
}

fn analyze(&Schema { landing: fields, source, .. }: &Schema) -> Result<Query> {
    let text =
        source.query.as_deref().expect("the flow has a query").trim_end_matches([';', ' ', '\n', '\r', '\t']);
    let text = Fragment::from_user(text);
    let wrapped = |outputs: &[Fragment]| define::analyze(view_text(fields, &text, outputs), "query");
    let mut outputs = vec![sql!("q.*")];
    let query = wrapped(&outputs)?;
    if !query.reads_common_table("files") {
        return Err(Error::invalid_argument("query must read from files"));
    }
    if query.combines_rows_of(fields) {
        return Err(Error::unsupported("query must take each row of files by itself")
            .detail("With aggregates, window functions, DISTINCT, LIMIT or UNION, or with files read twice, in a \
                     subquery's condition or on the nullable side of a join, the result would depend on how refreshes \
                     split the rows.")
            .hint("Load the rows as they are, and create a materialized view of them."));
    }
    let metadata = [
        (FILE_PATH, "_metadata.file_path"),
        (MODIFIED_AT, "_metadata.file_modified_at"),
        (INGESTED_AT, "_metadata.ingested_at"),
    ];
    let is_missing =
        |name: &str| source.options.has_metadata && query.columns().iter().all(|it| it.name != name);
    let missing = metadata.iter().filter(|it| is_missing(it.0));
    outputs.extend(missing.map(|(name, value)| sql!("{value} AS {}", Ident(name))));
    if outputs.len() == 1 { Ok(query) } else { wrapped(&outputs) }
}

/// Creates the hidden view for the current fields, and gives the target the columns that the query needs. `bound` is
/// the view's text, if [`drop_view`] has dropped it.
pub fn bind(schema: &mut Schema, bound: Option<Fragment>) -> Result {
    // The user's text is parsed again only if new fields can change the result. Other queries keep their bound names,
    // which follow renames.
    let text = schema.source.query.as_deref().unwrap_or_default().to_lowercase();
    let takes_new_fields = || {
        text.contains('*')
            || text.contains("table files")
            || Query::of_view(schema.flow.query).uses_whole_rows()
    };
    let query = match bound {
        _ if schema.state.is_deferred => analyze(schema)?,
        Some(bound) => Query::analyze(&bound, "query")?,
        None if takes_new_fields() => analyze(schema).map_err(|error| {
            error.hint(
                "Files have brought a new column, so the query was read again. Replace the flow to mend it.",
            )
        })?,
        None => return Ok(()),
    };
    let query = use_declared_types(schema, query)?;
    schema.flow.set_query(schema.dataset, &query)?;
    fit_target(schema, &query)?;
    if std::mem::take(&mut schema.state.is_deferred) {
        let others = query.base_relations().into_iter().filter(|&table| table != schema.landing);
        let inputs = others.map(|table| (table, Reading::Whole)).collect();
        define::set_inputs(schema.dataset, &schema.flow, inputs)?;
    }
    Ok(())
}

/// If the query passes a field straight to an existing column, the field takes that column's type. A value that doesn't
/// fit is then rescued, where a later cast would round it.
fn use_declared_types(schema: &mut Schema, query: Query) -> Result<Query> {
    let fields = schema.landing.open(Mode::AccessShare).numbered_columns();
    let mut has_changed = false;
    for (output, origin) in query.columns().iter().zip(query.origins_in(schema.landing)) {
        let field = fields.iter().find(|field| Some(field.0) == origin).map(|field| &field.1);
        let is_mapped = schema.state.outputs.iter().any(|it| it.name == output.name);
        let stored = schema.dataset.table.column(&output.name);
        let (Some(field), Ok(stored), false) = (field, stored, is_mapped) else { continue };
        let slot = schema.named(&field.name).map(|at| &mut schema.slots[at]).expect("each column has a slot");
        if slot.info.status != TypeStatus::Declared {
            let column = stored.named(&field.name);
            objects::drop(schema.flow.query);
            change_type(schema.landing, field, &column)?;
            slot.set_column(column);
            slot.info.status = TypeStatus::Declared;
            has_changed = true;
        }
    }
    if has_changed { analyze(schema) } else { Ok(query) }
}

/// Adds or widens the target's columns so that they hold the query's.
fn fit_target(schema: &mut Schema, query: &Query) -> Result {
    let (dataset, outputs) = (schema.dataset, &mut schema.state.outputs);
    for (given, origin) in query.columns().into_iter().zip(query.origins_in(schema.landing)) {
        let label = format!("column \"{}\"", given.name);
        let Some(mapped) = outputs.iter().find(|it| it.name == given.name) else {
            let stored = dataset.table.column(&given.name);
            let name = given.name.clone();
            outputs.push(QueryOutput { target: name.clone(), name, is_made: stored.is_err() });
            match stored {
                Ok(stored) => table::check_assignable(&label, &given, &stored)?,
                Err(error)
                    if appended::is_declared(dataset) && origin.is_none() && !given.name.starts_with('_') =>
                {
                    return Err(error.hint("Add it, or leave it out of the query."));
                }
                Err(_) => table::add_column(dataset.table, &given, None),
            }
            continue;
        };
        // A column that its owner has dropped is left out.
        let Ok(stored) = dataset.table.column(&mapped.target) else { continue };
        if mapped.is_made && !stored.has_type_of(&given) {
            let changed =
                transaction::attempt(|| change_type(dataset.table, &stored, &given.named(&stored.name)));
            if !given.data_type.widens_to(stored.data_type) {
                changed?;
            }
        } else {
            table::check_assignable(&label, &given, &stored)?;
        }
    }
    Ok(())
}

/// Widens a column. Any other change of type is allowed only while the column holds nothing but NULLs.
pub fn change_type(table: Table, stored: &Column, column: &Column) -> Result {
    let (from, to) = (stored.cell_type(), column.cell_type());
    let is_wider = stored.data_type == column.data_type || (from != to && from.widened(to) == Some(to));
    if is_wider && column.without_domain().modifier < 0 {
        table::retype(table, [column.clone()].into_iter());
        return Ok(());
    }
    let (name, ident) = (table.qualified(), column.ident());
    table.lock(Mode::AccessExclusive);
    let has_values = {
        let _latest = Snapshot::latest();
        Sql::new(sql!("SELECT EXISTS (SELECT FROM {name} WHERE pg_catalog.num_nonnulls({ident}) > 0)"))
            .unforced(table)
            .value()
    };
    if has_values {
        let message =
            format!("column \"{}\" of {table} holds values of type {}", stored.name, stored.type_label());
        return Err(Error::new(SqlState::ERRCODE_DATATYPE_MISMATCH, message));
    }
    let (declared, collation) = (column.type_name(), column.collate_clause());
    table.alter(sql!("ALTER {ident} TYPE {declared}{collation} USING NULL"));
    Ok(())
}

/// What to do if the query names a column that no file has brought.
#[derive(PartialEq)]
pub enum IfColumnMissing {
    Defer,
    Fail,
}

/// Binds a query that is still deferred.
pub fn bind_first(schema: &mut Schema, if_missing: IfColumnMissing) -> Result {
    let mut bound = schema.clone();
    match transaction::attempt(|| bind(&mut bound, None)) {
        Ok(()) => *schema = bound,
        Err(error) if error.state != SqlState::ERRCODE_UNDEFINED_COLUMN => return Err(error),
        Err(_) if if_missing == IfColumnMissing::Defer => {}
        Err(error) if error.hint.is_none() => {
            let columns = comma_list(schema.slots.iter().map(|slot| &slot.info.name));
            let hint = format!("The files have {columns}. Name others in the option schema_hints.");
            return Err(error.hint(hint));
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// The query as it runs, on the row sets [`ROWS`] and [`METADATA`].
pub struct RunnableQuery {
    pub text: Fragment,
    pub reads_metadata: bool,
    /// Whether the query never reads `_rescued_data`.
    pub ignores_rescued: bool,
}

impl RunnableQuery {
    pub fn of(schema: &Schema) -> Option<Self> {
        let given = schema.source.query.as_ref()?.to_lowercase();
        let mut query = Query::of_view(schema.flow.query);
        let sees_rescued = given.contains(RESCUED)
            || query.uses_whole_rows()
            || query.columns().iter().any(|it| it.name == RESCUED);
        query.substitute(schema.landing, ROWS);
        query.substitute(metadata_view(), METADATA);
        let reads_metadata = ["file_", "_metadata", "ingested_at"].iter().any(|name| given.contains(name))
            || schema.source.options.has_metadata;
        Some(Self { text: query.text(), reads_metadata, ignores_rescued: !sees_rescued })
    }
}
