//! A flow's target: what it holds, and altering it, as the current role, to hold what the flow sends.

use weir_core::sql::{Fragment, Ident, Literal, SqlText, join, list, sql};

use super::broken;
use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result, SqlState};
use crate::pg::{Column, Sql, Table, session, transaction};
use crate::writer::Writer;

pub fn has_rows(table: Table) -> bool {
    has_rows_where(table, "true")
}

pub fn has_rows_where(table: Table, condition: impl SqlText) -> bool {
    let query = sql!("SELECT EXISTS (SELECT FROM {} WHERE {condition})", table.qualified());
    Sql::new(query).unforced(table).value()
}

/// A writer for `columns` of the table, whose values come from a user's query and so are checked for NULLs.
pub(super) fn writer(table: Table, columns: &[Column]) -> Result<Writer> {
    let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
    Ok(Writer::open(table, &names)?.checking_nulls(table, columns))
}

/// Runs as the flow until the guard is dropped, but keeps the connection's settings for converting values. The target's
/// values are then converted just as the user's DDL converted the source's.
pub fn enter_for_ddl(dataset: &Dataset, flow: &Flow) -> session::Guard {
    let conversions = ["TimeZone", "DateStyle", "IntervalStyle", "extra_float_digits", "bytea_output"]
        .map(|name| (name, session::setting(name)));
    let owner = flow.enter(dataset);
    conversions.iter().for_each(|(name, value)| owner.set(name, value));
    owner
}

/// Adds a column whose existing rows hold `initial`.
pub fn add_column(table: Table, column: &Column, initial: Option<&str>) {
    let default = initial.map(|text| sql!("DEFAULT {}", Literal(text))).unwrap_or_default();
    table.alter(sql!("ADD {} {default}", column.declaration()));
    if initial.is_some() {
        table.alter(sql!("ALTER {} DROP DEFAULT", column.ident()));
    }
}

/// A publication refuses to let a table without an identity be updated.
pub fn ensure_replica_identity(table: Table) {
    let has_none =
        "SELECT relreplident = 'd' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = $1 AND indisprimary AND indimmediate)
                    FROM pg_class WHERE oid = $1";
    if Sql::catalog(has_none).bind(table).value() {
        table.alter("REPLICA IDENTITY FULL");
    }
}

pub fn check_assignable(what: &str, given: &Column, stored: &Column) -> Result {
    if given.data_type.is_assignable_to(stored.data_type) {
        return Ok(());
    }
    Err(type_mismatch(what, given, stored))
}

pub fn type_mismatch(what: &str, given: &Column, stored: &Column) -> Error {
    let message =
        format!("{what} is of type {}, but the target stores {}", given.type_label(), stored.type_label());
    Error::new(SqlState::ERRCODE_DATATYPE_MISMATCH, message).hint("Cast it in the flow's query or sequence.")
}

/// Changes the columns `names` to the type of `given`, if every stored value survives a round trip through it. If
/// `given` is narrower, the columns stay as they are. Returns whether the two types are the same in the end.
pub fn widen_to_fit(
    flow: &Flow,
    dataset: &Dataset,
    table: Table,
    names: &[&str],
    given: &Column,
) -> Result<bool> {
    let stored = table.column(names[0])?;
    if stored.has_type_of(given) {
        return Ok(true);
    }
    let is_narrower = given.data_type != stored.data_type
        && given.data_type.widens_to(stored.data_type)
        && !stored.data_type.widens_to(given.data_type);
    if is_narrower {
        return Ok(false);
    }
    if values_fit(table, names, &stored, given) {
        retype(table, names.iter().map(|name| given.named(*name)));
        return Ok(true);
    }
    if given.data_type.is_assignable_to(stored.data_type) {
        return Ok(false);
    }
    let detail =
        format!("Column \"{}\" of {table} has values that type {} can't hold.", names[0], given.type_label());
    Err(broken(flow, dataset, detail))
}

/// Whether every value in these columns, whose type is that of `stored`, survives a round trip through `given`.
pub fn values_fit(table: Table, names: &[&str], stored: &Column, given: &Column) -> bool {
    let is_changed = |name: &&str| {
        let name = Ident(name);
        sql!("({})::text IS DISTINCT FROM {name}::text", cast(cast(name, stored, given), given, stored))
    };
    let is_changed = join(names.iter().map(is_changed), " OR ");
    transaction::attempt(|| Ok(has_rows_where(table, &is_changed))).is_ok_and(|any| !any)
}

pub fn retype(table: Table, columns: impl Iterator<Item = Column>) {
    let stored = table.columns();
    let action = |new: Column| {
        let old = stored.iter().find(|old| old.name == new.name).expect("one of the table's columns");
        let value = cast(old.ident(), old, &new);
        sql!("ALTER {} TYPE {}{} USING {value}", new.ident(), new.type_name(), new.collate_clause())
    };
    table.alter(list(columns.map(action)));
}

/// Converts `expression` from the type of `given` to that of `stored`, if they differ.
pub fn convert(expression: impl SqlText, given: &Column, stored: &Column) -> Fragment {
    if given.has_type_of(stored) { Fragment::of(expression) } else { stored.assign(expression) }
}

/// An explicit cast. It goes through text where the types have no cast, as from one enum to another.
pub fn cast(expression: impl SqlText, from: &Column, to: &Column) -> Fragment {
    if from.data_type.casts_to(to.data_type) {
        to.assign(expression)
    } else {
        to.assign(sql!("({expression})::text"))
    }
}
