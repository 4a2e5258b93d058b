//! Applying a table's row security to rows that are no longer in it.

use weir_core::sql::{list, sql};

use super::lock::Mode;
use super::plan_policies::Policies;
use super::{NamedRow, Role, RowSet, Sql, Table, session};

/// The `columns` of the `SELECT` policies that apply to the current role.
fn applicable(table: Table, columns: &'static str) -> Vec<NamedRow> {
    let query = sql!(
        "SELECT {columns} FROM pg_policy
         WHERE polrelid = $1 AND polcmd IN ('r', '*') AND polqual IS NOT NULL
           AND EXISTS (SELECT FROM unnest(polroles) role WHERE CASE role WHEN 0 THEN true ELSE pg_has_role($2, role, 'USAGE') END)
         ORDER BY polname"
    );
    Sql::catalog(query).bind(table).bind(Role::current().oid()).fetch_all()
}

/// What each policy that applies to the current role says, with no OIDs.
pub fn describe(table: Table) -> Vec<String> {
    let _exact = session::print_constants_exactly();
    let rows =
        applicable(table, "concat_ws(' ', polpermissive, pg_get_expr(polqual, polrelid)) AS description");
    rows.iter().map(|row| row.get("description")).collect()
}

/// Those of `rows`, which have all of the table's columns, that its policies show to the current role.
pub fn filter(table: Table, rows: &RowSet) -> RowSet {
    let trees = applicable(table, "polpermissive, polqual::text");
    let policies = Policies {
        table,
        trees: trees.iter().map(|row| (row.get("polpermissive"), row.get("polqual"))).collect(),
    };

    // A policy knows columns by number, so a NULL stands in for each dropped one.
    let columns = table.open(Mode::AccessShare).numbered_columns();
    let field = |number| match columns.iter().find(|(same, _)| *same == number) {
        Some((_, column)) => sql!("c.{}", column.ident()),
        None => "NULL".into(),
    };
    let row = list((1..=columns.last().map_or(0, |(number, _)| *number)).map(field));
    let query = sql!("SELECT c.* FROM __weir_rows c, LATERAL (SELECT {row}) r WHERE false");
    Sql::new(query).with("__weir_rows", rows).under(&policies).collect()
}
