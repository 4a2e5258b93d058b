//! What users add to a feed's view, and must outlast its being made anew: grants and comments.

use weir_core::sql::{Fragment, sql};

use crate::pg::{Sql, Table};

/// Statements, each with the column that it needs.
pub struct Trimmings(Vec<(Option<String>, Fragment)>);

impl Trimmings {
    pub fn of(view: Table) -> Self {
        let rows = Sql::catalog(
            "WITH parts (number, name, acl) AS (
                 SELECT 0, NULL, relacl FROM pg_class WHERE oid = $1
                 UNION ALL SELECT attnum, attname::text, attacl FROM pg_attribute WHERE attrelid = $1)
             SELECT name, format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(name) || ')', $1,
                                 CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                                 CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
             FROM parts, aclexplode(acl)
             UNION ALL
             SELECT name, format('COMMENT ON %s %s%s IS %L', CASE number WHEN 0 THEN 'VIEW' ELSE 'COLUMN' END, $1,
                                 '.' || quote_ident(name), description)
             FROM parts JOIN pg_description ON classoid = 'pg_class'::regclass AND objoid = $1 AND objsubid = number",
        )
        .bind(view)
        .rows();
        Self(rows.iter().map(|row| (row.get(0), Fragment::from_server(row.get(1)))).collect())
    }

    /// `view` has the name of the one that they came from.
    pub fn put_on(self, view: Table) {
        Sql::system(sql!("REVOKE ALL ON {} FROM PUBLIC", view.qualified())).run();
        for (column, statement) in self.0 {
            if column.is_none_or(|name| view.column(&name).is_ok()) {
                Sql::system(statement).run();
            }
        }
    }
}
