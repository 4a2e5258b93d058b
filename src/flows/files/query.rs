//! A file flow's `query`.
//!
//! Its hidden view puts the user's text where `files` is an empty private table with a column for each field, and
//! where `_metadata` is a row outside it. So `*` leaves the metadata out, and `_metadata.file_path` reads as it does
//! elsewhere. To run it, row sets take the place of both.

use weir_core::sql::{Fragment, Ident, list, sql};
use weir_core::text::comma_list;

use super::Source;
use super::evolve::change_type;
use super::schema::{Carried, FILE_PATH, INGESTED_AT, MODIFIED_AT, RESCUED, Schema, Standing};
use crate::catalog::{Dataset, Flow, objects};
use crate::error::{Error, Result, SqlState};
use crate::flow::define::{self, Reading};
use crate::flow::{appended, table};
use crate::pg::lock::Mode;
use crate::pg::{Query, Table, transaction};

pub const ROWS: &str = "__weir_files";
pub const METADATA: &str = "__weir_metadata";

pub fn purpose(flow: &Flow) -> String {
    format!("fields_{}", flow.id)
}

/// The table that the flow's query knows as `files`, if it has a query.
pub fn fields_table(dataset: &Dataset, flow: &Flow) -> Option<Table> {
    dataset.state_table(&purpose(flow))
}

pub fn metadata_view() -> Table {
    Table::find(&objects::private_name("file_metadata")).expect("installed with the extension")
}

/// The hidden view of a flow that has no query, or none yet.
pub fn placeholder() -> Result<Query> {
    Query::analyze("SELECT", "query")
}

/// Drops the hidden view, which would block a change of type, and gives its text.
pub fn set_aside(flow: &Flow) -> Fragment {
    let text = Query::of_view(flow.query).text();
    objects::drop(flow.query);
    text
}

/// The hidden view's text for the user's `text`, whose columns `outputs` know as `q.*`.
pub fn framed(fields: Table, text: &Fragment, outputs: &[Fragment]) -> Fragment {
    sql!(
        "SELECT {} FROM {} _metadata, LATERAL (WITH files AS (SELECT * FROM {}) SELECT * FROM ({text}\n) q) q",
        list(outputs),
        metadata_view().qualified(),
        fields.qualified()
    )
}

fn analyze(fields: Table, source: &Source) -> Result<Query> {
    let text =
        source.query.as_deref().expect("the flow has a query").trim_end_matches([';', ' ', '\n', '\r', '\t']);
    let text = Fragment::from_user(text);
    let wrapped = |outputs: &[Fragment]| define::analyze(framed(fields, &text, outputs), "query");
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

/// Gives the flow its hidden view, for the fields as they are now, and the target the columns that come of it.
/// `bound` is the view's text if it has been set aside.
pub fn bind(schema: &mut Schema, dataset: &Dataset, source: &Source, bound: Option<Fragment>) -> Result {
    // Only a query that takes in new fields is read again from the user's text. Others keep their names bound.
    let text = source.query.as_deref().unwrap_or_default().to_lowercase();
    let takes_new_fields = || {
        text.contains('*')
            || text.contains("table files")
            || Query::of_view(schema.flow.query).uses_whole_rows()
    };
    let query = match bound {
        _ if schema.state.is_deferred => analyze(schema.landing, source)?,
        Some(bound) => Query::analyze(&bound, "query")?,
        None if takes_new_fields() => analyze(schema.landing, source).map_err(|error| {
            error.hint(
                "Files have brought a new column, so the query was read again. Replace the flow to mend it.",
            )
        })?,
        None => return Ok(()),
    };
    let query = take_declared_types(schema, dataset, source, query)?;
    schema.flow.set_query(dataset, &query)?;
    fit_target(schema, dataset, &query)?;
    if std::mem::take(&mut schema.state.is_deferred) {
        let others = query.base_relations().into_iter().filter(|&table| table != schema.landing);
        define::set_inputs(dataset, &schema.flow, others.map(|table| (table, Reading::Whole)).collect())?;
    }
    Ok(())
}

/// A field that the query passes on to a declared column is read as that column's type, and not rounded to it later.
fn take_declared_types(
    schema: &mut Schema,
    dataset: &Dataset,
    source: &Source,
    query: Query,
) -> Result<Query> {
    let (fields, mut has_changed) = (schema.landing.open(Mode::AccessShare).numbered_columns(), false);
    for (output, origin) in query.columns().iter().zip(query.origins_in(schema.landing)) {
        let field = fields.iter().find(|field| Some(field.0) == origin).map(|field| &field.1);
        let is_placed = schema.state.carried.iter().any(|it| it.name == output.name);
        let (Some(field), Ok(stored), false) = (field, dataset.table.column(&output.name), is_placed) else {
            continue;
        };
        let slot = schema.named(&field.name).map(|at| &mut schema.slots[at]).expect("each column has a slot");
        if slot.known.standing != Standing::Declared {
            let column = stored.named(&field.name);
            objects::drop(schema.flow.query);
            change_type(schema.landing, field, &column)?;
            (slot.known.kind, slot.known.standing) = (column.cell_type(), Standing::Declared);
            (slot.column, has_changed) = (Some(column), true);
        }
    }
    if has_changed { analyze(schema.landing, source) } else { Ok(query) }
}

fn fit_target(schema: &mut Schema, dataset: &Dataset, query: &Query) -> Result {
    let carried = &mut schema.state.carried;
    for (given, origin) in query.columns().into_iter().zip(query.origins_in(schema.landing)) {
        let Some(placed) = carried.iter().find(|it| it.name == given.name) else {
            let stored = dataset.table.column(&given.name);
            let name = given.name.clone();
            carried.push(Carried { target: name.clone(), name, is_made: stored.is_err() });
            match stored {
                Ok(stored) => {
                    table::check_assignable(&format!("column \"{}\"", given.name), &given, &stored)?
                }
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
        let Ok(stored) = dataset.table.column(&placed.target) else { continue };
        if placed.is_made && !stored.has_type_of(&given) {
            let changed =
                transaction::attempt(|| change_type(dataset.table, &stored, &given.named(&stored.name)));
            if !given.data_type.widens_to(stored.data_type) {
                changed?;
            }
        } else {
            table::check_assignable(&format!("column \"{}\"", given.name), &given, &stored)?;
        }
    }
    Ok(())
}

/// Binds the query, unless it names a column that only files can bring and `may_wait`.
pub fn bind_first(schema: &mut Schema, dataset: &Dataset, source: &Source, may_wait: bool) -> Result {
    let mut bound = schema.clone();
    match transaction::attempt(|| bind(&mut bound, dataset, source, None)) {
        Ok(()) => *schema = bound,
        Err(error) if error.state == SqlState::ERRCODE_UNDEFINED_COLUMN && may_wait => {}
        Err(error) if error.state == SqlState::ERRCODE_UNDEFINED_COLUMN && error.hint.is_none() => {
            let columns = comma_list(schema.slots.iter().map(|slot| &slot.known.name));
            return Err(
                error.hint(format!("The files have {columns}. Name others in the option schema_hints."))
            );
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// The query as it runs, on the row sets [`ROWS`] and [`METADATA`].
pub struct Runnable {
    pub text: Fragment,
    pub reads_metadata: bool,
    /// Whether it leaves what was rescued unseen.
    pub ignores_rescued: bool,
}

impl Runnable {
    pub fn of(schema: &Schema, source: &Source) -> Option<Self> {
        let given = source.query.as_ref()?.to_lowercase();
        let mut query = Query::of_view(schema.flow.query);
        let sees_rescued = given.contains(RESCUED)
            || query.uses_whole_rows()
            || query.columns().iter().any(|it| it.name == RESCUED);
        query.substitute(schema.landing, ROWS);
        query.substitute(metadata_view(), METADATA);
        let reads_metadata = ["file_", "_metadata", "ingested_at"].iter().any(|name| given.contains(name))
            || source.options.has_metadata;
        Some(Self { text: query.text(), reads_metadata, ignores_rescued: !sees_rescued })
    }
}
