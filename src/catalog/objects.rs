//! Making and dropping the tables and views in our private schema.

use weir_core::sql::{Fragment, Ident, QualifiedName, SqlText, sql};

use crate::error::Result;
use crate::pg::ddl::DropBehavior;
use crate::pg::{Query, RelationKind, Role, Sql, Table};

pub const SCHEMA: &str = "weir_internal";

pub fn private_name(name: impl Into<String>) -> QualifiedName {
    QualifiedName::new(SCHEMA, name)
}

/// Creates a table that only superusers can read. `definition` is what follows the name in `CREATE TABLE`.
pub fn create_table(name: &QualifiedName, definition: impl SqlText) -> Table {
    Sql::system(sql!("CREATE TABLE {name} {definition}")).run();
    let table = Table::find(name).expect("just created");
    revoke_default_privileges(table);
    table
}

/// Stores a query as a hidden view, which belongs to the owner of `table`.
pub fn store_query(name: String, query: &Query, table: Table) -> Result<Table> {
    let view = query.store_as(&private_name(name))?;
    revoke_default_privileges(view);
    give_to(view, table.owner());
    Ok(view)
}

/// `ALTER DEFAULT PRIVILEGES` is meant for users' tables, and must not give access to ours.
fn revoke_default_privileges(table: Table) {
    let grantees: Vec<String> = Sql::catalog(
        "SELECT DISTINCT CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END
         FROM pg_class c, aclexplode(c.relacl) acl WHERE c.oid = $1 AND acl.grantee <> c.relowner",
    )
    .bind(table)
    .column();
    for grantee in grantees.into_iter().map(Fragment::from_server) {
        Sql::system(sql!("REVOKE ALL ON {} FROM {grantee}", table.qualified())).run();
    }
}

pub fn give_to(table: Table, owner: Role) {
    if table.owner() != owner {
        Sql::system(sql!("ALTER TABLE {} OWNER TO {}", table.qualified(), Ident(&owner.name()))).run();
    }
}

/// Drops the table or view, if it still exists, with whatever depends on it.
pub fn drop(table: Table) {
    drop_with(table, DropBehavior::Cascade);
}

pub fn drop_with(table: Table, behavior: DropBehavior) {
    if table.exists() {
        let kind = match table.kind() {
            RelationKind::View => "VIEW",
            RelationKind::ForeignTable => "FOREIGN TABLE",
            _ => "TABLE",
        };
        let cascade = if behavior == DropBehavior::Cascade { "CASCADE" } else { "" };
        Sql::system(sql!("DROP {kind} {} {cascade}", table.qualified())).run();
    }
}
