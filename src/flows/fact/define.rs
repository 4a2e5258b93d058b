//! Creating and replacing a fact flow.

use weir_core::sql::{Fragment, QualifiedName, list, sql};

use super::arguments::{Arguments, Definition};
use super::kind::{FLOW_KIND, PROFILE};
use super::star::Star;
use crate::catalog::{Dataset, Flow, lookups, readiness};
use crate::error::{Error, Result, SqlState};
use crate::flow::define::{self, CreateOptions, IfExists};
use crate::flow::dimension::Dimension;
use crate::flow::engine::{self, ResultColumns};
use crate::flow::locks;
use crate::flow::table::{check_assignable, has_rows, widen_to_fit};
use crate::pg::lock::Mode;
use crate::pg::{Column, Query, Snapshot, Table};
use crate::writer;

/// Creates the flow, and its target if that is missing.
pub fn create(
    target: &QualifiedName,
    name: Option<String>,
    arguments: Arguments,
    options: &CreateOptions,
) -> Result<Table> {
    let is_named = name.is_some();
    let name = define::flow_name(name, &target.name, None, &[])?;
    readiness::prepare_for_definition()?;
    let query =
        engine::with_nullable_elements(define::analyze(Fragment::from_user(&arguments.query), "query")?)?;
    let (definition, dimensions) = arguments.bind(&query.columns())?;
    let sources = query.base_relations().into_iter().chain(dimensions.iter().map(Dimension::table));
    define::lock_for_start(target, sources, options);
    lock_star(target, &dimensions);
    let existing = define::existing(target, &PROFILE)?;
    let _fresh = Snapshot::fresh();
    let draft = Draft { query, definition, dimensions };
    let dataset = match existing {
        Some(dataset) => {
            let flow = super::flow_of(&dataset);
            check_replacing(&dataset, &flow, is_named.then_some(name), options)?;
            draft.replace(dataset, flow)?
        }
        None => draft.create(target, &name)?,
    };
    define::start(&dataset, options)?;
    Ok(dataset.table)
}

/// Starting to capture a dimension locks its table against refreshes. A refresh locks tables before datasets, so the
/// same order here avoids a deadlock.
fn lock_star(target: &QualifiedName, dimensions: &[Dimension]) {
    let mut datasets: Vec<_> = dimensions.iter().filter_map(|it| Dataset::of(it.table())).collect();
    datasets.sort_by_key(|dataset| dataset.id);
    let uncaptured = datasets.iter().filter(|dataset| lookups::facts_of(dataset.table).is_empty());
    uncaptured.for_each(|dataset| dataset.table.lock(Mode::ShareRowExclusive));
    datasets.extend(Table::find(target).filter(|table| table.is_owned()).and_then(Dataset::of));
    locks::for_definition(&datasets);
}

fn check_replacing(dataset: &Dataset, flow: &Flow, name: Option<String>, options: &CreateOptions) -> Result {
    let message = format!("{} already has a flow \"{}\"", dataset.table, flow.name);
    if name.is_some_and(|name| name != flow.name) {
        return Err(Error::unsupported(message)
            .detail("A fact table has one flow, which speaks for all its rows.")
            .hint("Combine the sources in one query, with UNION ALL."));
    } else if options.if_exists == IfExists::Fail {
        return Err(Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, message)
            .hint("Pass replace => true to change it."));
    }
    Ok(())
}

/// A checked definition that is yet to be tied to its target.
struct Draft {
    query: Query,
    definition: Definition,
    dimensions: Vec<Dimension>,
}

impl Draft {
    /// The query's columns, and then the surrogate keys.
    fn columns(&self) -> Vec<Column> {
        let lookups = self.dimensions.iter().zip(&self.definition.arguments.lookups);
        let numbers =
            lookups.map(|(dimension, lookup)| dimension.number.column.without_domain().named(&lookup.name));
        self.query.columns().iter().map(engine::nullable_column).chain(numbers).collect()
    }

    fn tables(&self) -> Vec<Table> {
        self.dimensions.iter().map(Dimension::table).collect()
    }

    fn create(mut self, target: &QualifiedName, name: &str) -> Result<Dataset> {
        let columns = self.columns();
        self.definition.is_declared = !define::lacks_columns(target);
        let table = match Table::find(target).filter(|_| self.definition.is_declared) {
            Some(table) => {
                table.lock(Mode::ShareRowExclusive);
                self.definition.has_other_rows = has_rows(table);
                columns.iter().try_for_each(|column| check_column(table, column, &column.name))?;
                table
            }
            None => {
                // A part of a composite key may be NULL, which no primary key allows.
                let kind =
                    if self.definition.keys.len() == 1 { "PRIMARY KEY" } else { "UNIQUE NULLS NOT DISTINCT" };
                let key =
                    sql!("{kind} ({})", list(self.definition.keys.iter().map(|&at| columns[at].ident())));
                let declarations: Vec<_> = columns.iter().map(Column::declaration).chain([key]).collect();
                define::create_table(target, &declarations, None)?
            }
        };
        let layout = ResultColumns { columns: columns.into_iter().map(|column| Some(column.name)).collect() };
        let dataset = Dataset::insert(table, PROFILE.dataset_kind, &layout);
        let flow = Flow::insert(&dataset, FLOW_KIND, name, &self.query, &self.definition)?;
        self.connect(&dataset, &flow)?;
        Ok(dataset)
    }

    /// Keeps the table and its rows. The next refresh reads the whole query.
    fn replace(mut self, mut dataset: Dataset, mut flow: Flow) -> Result<Dataset> {
        let (former, former_query): (Definition, _) = (flow.definition(), Query::of_view(flow.query));
        let lookup_names =
            |it: &Definition| it.arguments.lookups.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
        let is_same = former_query.is_same_as(&self.query)
            && (&former.keys, &former.lookups, former.watermark)
                == (&self.definition.keys, &self.definition.lookups, self.definition.watermark)
            && lookup_names(&former) == lookup_names(&self.definition)
            && lookups::dimensions_of(&dataset) == self.tables();
        let was_upserted = former.watermark.is_some();
        self.definition.is_declared = former.is_declared;
        self.definition.has_other_rows = former.has_other_rows || (was_upserted && !is_same);
        if is_same {
            flow.set_definition(&self.definition);
            return Ok(dataset);
        }
        let names = former_query.columns().into_iter().map(|it| it.name).chain(lookup_names(&former));
        let stored: Vec<_> = names.zip(engine::result_columns(&dataset).into_iter().flatten()).collect();
        self.reshape(&mut dataset, &flow, &former, &stored)?;
        flow.set_query(&dataset, &self.query)?;
        flow.adopt_current_settings();
        flow.set_definition(&self.definition);
        engine::start_over(&mut dataset, &mut flow);
        self.connect(&dataset, &flow)?;
        Ok(dataset)
    }

    /// Alters the table to fit the new query. `stored` has the table's column for each name in the `former` definition.
    fn reshape(
        &self,
        dataset: &mut Dataset,
        flow: &Flow,
        former: &Definition,
        stored: &[(String, Column)],
    ) -> Result {
        let (table, wanted) = (dataset.table, self.columns());
        let stored_as =
            |column: &Column| stored.iter().find(|(name, _)| *name == column.name).map(|(_, it)| it);
        let names: Vec<_> =
            wanted.iter().map(|column| stored_as(column).unwrap_or(column).name.clone()).collect();
        let keys = self.definition.keys.iter().map(|&at| &names[at]);
        if !keys.eq(former.keys.iter().map(|&at| &stored[at].1.name)) {
            return Err(Error::invalid_argument(format!("keys differs from how {table} is kept"))
                .hint("Give the same keys, or write into a new table."));
        }
        let _reshaping = super::follow::Reshaping::begin(table);

        if former.owns_columns() {
            let unwanted = stored.iter().filter(|(_, column)| !names.contains(&column.name));
            unwanted.for_each(|(_, column)| table.alter(sql!("DROP COLUMN {}", column.ident())));
        }
        for (column, name) in wanted.iter().zip(&names) {
            match stored_as(column) {
                Some(present) if former.owns_columns() => engine::retype(table, present, column),
                Some(_) if !former.is_declared => _ = widen_to_fit(flow, dataset, table, &[name], column)?,
                None if table.column(name).is_err() => {
                    table.alter(sql!("ADD COLUMN {}", column.declaration()))
                }
                _ => check_column(table, column, name)?,
            }
        }
        dataset.set_definition(&ResultColumns { columns: names.into_iter().map(Some).collect() });
        Ok(())
    }

    fn connect(&self, dataset: &Dataset, flow: &Flow) -> Result {
        lookups::set(dataset, &self.tables());
        if self.definition.watermark.is_none() {
            writer::protect(dataset.table);
        } else {
            writer::unprotect(dataset.table);
        }
        dataset.table.invalidate();
        engine::connect(dataset, flow)?;
        let _owner = flow.enter(dataset);
        Star::of(dataset, flow).map(drop)
    }
}

/// Checks that the table's column `name` can take the values of `given`.
fn check_column(table: Table, given: &Column, name: &str) -> Result {
    let stored =
        table.column(name).map_err(|error| error.hint(format!("Add it, as {}.", given.declaration())))?;
    check_assignable(&format!("column \"{name}\""), given, &stored)
}
