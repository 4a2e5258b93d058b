//! What a user's type is made of, at any depth: elements, fields, subtypes, constraints, and the functions of those.

use weir_core::sql::sql;

use super::{Role, Sql, Type};

/// Defines `parts` for the type `$1`, which is one of them, and `types` as those that are types.
const PARTS: &str = "WITH RECURSIVE parts (class, id) AS (
      VALUES ('pg_type'::regclass::oid, $1)
      UNION
      SELECT next.* FROM parts, LATERAL (
        SELECT refclassid, refobjid FROM pg_depend WHERE classid = class AND objid = id
        UNION ALL SELECT 'pg_class'::regclass, typrelid FROM pg_type WHERE class = tableoid AND oid = id AND typrelid <> 0
        UNION ALL SELECT tableoid, oid FROM pg_constraint WHERE class = 'pg_type'::regclass AND contypid = id) next),
    types AS (SELECT t.* FROM parts JOIN pg_type t ON class = t.tableoid AND id = t.oid)";

impl Type {
    /// Whether every role that can attach code to it has all of the current role's privileges. The owner of a domain
    /// can attach code with a constraint, and the owner of any type with a cast.
    pub fn is_trusted(self) -> bool {
        let query = sql!(
            "{PARTS} SELECT bool_and(pg_has_role(owner, $2, 'USAGE')) FROM (
               SELECT typowner FROM types
               UNION SELECT proowner FROM parts JOIN pg_proc p ON class = p.tableoid AND id = p.oid) owners (owner)"
        );
        Sql::catalog(query).bind(self.oid).bind(Role::current().oid()).value()
    }

    /// The enum labels and the lists of fields that its values' text depends on. As long as all of them still exist, a
    /// value prints as it did before. They hold no OIDs, which a dump and restore would change.
    pub fn text_dependencies(self) -> Vec<String> {
        if self.is_built_in() {
            return Vec::new();
        }
        let query = sql!(
            "{PARTS} SELECT concat_ws(' ', enumsortorder::numeric, enumlabel) FROM types JOIN pg_enum ON enumtypid = types.oid
             UNION SELECT array_agg(attnum ORDER BY attnum)::text FROM types JOIN pg_attribute ON attrelid = typrelid
                   WHERE attnum > 0 AND NOT attisdropped GROUP BY attrelid"
        );
        Sql::catalog(query).bind(self.oid).column()
    }
}
