//! Declaring a streaming table, and adding to its declaration.

use weir_core::script::split_list;
use weir_core::sql::{Fragment, Literal, QualifiedName, sql};

use crate::catalog::{Dataset, Declaration, Schedule, Topic, readiness, schedule};
use crate::error::{Error, Result, SqlState};
use crate::flow::Profile;
use crate::flow::define::{self, IfExists};
use crate::pg::{Snapshot, Sql, Table};

pub fn create(
    name: &QualifiedName,
    declaration: Declaration,
    when: Option<Schedule>,
    if_exists: IfExists,
) -> Result<Table> {
    readiness::prepare_for_definition()?;
    let wanted = elements(&declaration)?;
    let profile = &Profile::STREAMING_TABLE;
    let mut dataset = match Table::find(name) {
        None => Dataset::insert(define::create_table(name, &wanted, None)?, profile.dataset_kind, &()),
        Some(table) => {
            let former =
                define::lock_to_replace(table, profile, if_exists, "change its declaration", Dataset::lock)?;
            extend(former, &wanted)?
        }
    };
    let former = dataset.declaration.clone().unwrap_or_default();
    if former.comment != declaration.comment {
        let comment = declaration.comment.as_deref().map_or(sql!("NULL"), |text| Fragment::of(Literal(text)));
        Sql::new(sql!("COMMENT ON TABLE {name} IS {comment}")).run();
    }
    dataset.set_declaration(declaration);
    if when.is_some() {
        schedule::set(&dataset, when.as_ref());
    }
    Topic::Catalog.announce();
    Ok(dataset.table)
}

/// Each column and constraint.
fn elements(declaration: &Declaration) -> Result<Vec<Fragment>> {
    declaration.columns.as_deref().map_or(Some(Vec::new()), split_list).ok_or_else(|| {
        Error::new(SqlState::ERRCODE_SYNTAX_ERROR, "columns must be a list as in CREATE TABLE")
            .hint("Write it without the outer parentheses, as in 'id bigint, name text NOT NULL'.")
    })
}

/// Adds what the former declaration lacked.
fn extend(dataset: Dataset, wanted: &[Fragment]) -> Result<Dataset> {
    let (table, former) = (dataset.table, elements(&dataset.declaration.clone().unwrap_or_default())?);
    if let Some(element) = former.iter().find(|element| !wanted.contains(element)) {
        return Err(Error::wrong_state(format!("the declaration of {table} can only be added to"))
            .detail(format!("The new one lacks \"{element}\"."))
            .hint("Change or drop columns with ALTER TABLE."));
    }
    for element in wanted.iter().filter(|element| !former.contains(element)) {
        table.alter(sql!("ADD {element}"));
    }
    let _fresh = Snapshot::fresh();
    Dataset::owned(table)
}
