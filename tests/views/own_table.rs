//! What else is on the search path, changes to a view's own columns, and the types that it stores.

use weir_testkit::Session;

use super::{assert_maintained, create, create_named, refresh};

fn with_table() -> Session {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, k int, x int, n numeric);
         INSERT INTO t SELECT g, g % 2, 10 - g, g FROM generate_series(1, 4) g",
    );
    session
}

fn replacing(query: &str) -> String {
    format!("SELECT weir.create_materialized_view('v', $${query}$$, 'incremental', replace => true)")
}

#[test]
fn overloads_on_the_path_are_not_called() {
    let mut session = with_table();
    session.run("CREATE TYPE mood AS ENUM ('low', 'high'); ALTER TABLE t ADD m mood DEFAULT 'low', ADD s varchar DEFAULT 's'");
    let queries = [
        "SELECT k, sum(n) FROM t GROUP BY k",
        "SELECT id FROM t EXCEPT SELECT k FROM t",
        "SELECT s, m, bool_and(x > 6) FROM t GROUP BY s, m",
        "SELECT k, min(m), max(m) FROM t GROUP BY k",
    ];
    for (at, query) in queries.iter().enumerate() {
        create_named(&mut session, &format!("v{at}"), query);
    }
    let body = "IMMUTABLE LANGUAGE plpgsql AS $$BEGIN RAISE 'overload called'; END$$";
    session.run(&format!(
        "CREATE FUNCTION pow(float8, int) RETURNS float8 {body};
         CREATE FUNCTION generate_series(int, bigint) RETURNS SETOF bigint {body}"
    ));
    for (name, left, right, result) in [
        ("*", "int", "float8", "float8"),
        ("/", "float8", "int", "float8"),
        ("=", "varchar", "varchar", "bool"),
        ("=", "mood", "mood", "bool"),
        ("<=", "mood", "mood", "bool"),
        (">=", "mood", "mood", "bool"),
    ] {
        session.run(&format!(
            "CREATE OR REPLACE FUNCTION other({left}, {right}) RETURNS {result} {body};
             CREATE OPERATOR {name} (LEFTARG = {left}, RIGHTARG = {right}, FUNCTION = other)"
        ));
    }
    for change in ["INSERT INTO t VALUES (5, 1, 1, 1.25, 'high')", "DELETE FROM t WHERE id > 3"] {
        session.run(change);
        for (at, query) in queries.iter().enumerate() {
            assert_maintained(&mut session, &format!("v{at}"), query);
        }
    }
}

#[test]
fn replacing_leaves_users_columns_and_names_alone() {
    let mut session = with_table();
    let query = "SELECT id, x FROM t WHERE id = 1";
    create(&mut session, query);
    session.run("ALTER TABLE v ADD note text DEFAULT 'mine'; ALTER TABLE v ALTER note DROP DEFAULT; ALTER TABLE v RENAME x TO y");
    session.run(&replacing(query));
    session.assert_rows("SELECT id, y, note FROM v", &["1|9|mine"]);
    session.run(&replacing("SELECT id, x, k FROM t WHERE id = 1"));
    session.assert_rows("SELECT id, y, k, note FROM v", &["1|9|1|mine"]);
    session.error(&replacing("SELECT id, x AS note FROM t")).assert("42701", "already exists");
}

#[test]
fn renamed_columns_keep_their_values_through_a_dump() {
    let mut session = with_table();
    create(&mut session, "SELECT id, k, x FROM t");
    session.run("ALTER TABLE v RENAME x TO x_old; ALTER TABLE v ADD x int DEFAULT 42");
    session.run("ALTER TABLE v RENAME id TO z; ALTER TABLE v RENAME k TO id; ALTER TABLE v RENAME z TO k");
    session.run("INSERT INTO t VALUES (5, 1, 7)");
    let copy = session.database().cluster().create_empty_database();
    copy.psql(&session.database().program("pg_dump").run()).run();
    for session in [&mut session, &mut copy.connect()] {
        assert_eq!(refresh(session), "incremental|1|0|0");
        session.assert_same("SELECT k, id, x_old, x FROM v", "SELECT id, k, x, 42 FROM t");
    }
}

#[test]
fn a_dropped_or_retyped_column_is_named_and_mended() {
    let mut session = with_table();
    let query = "SELECT id AS a, x AS b FROM t";
    create(&mut session, query);
    for change in ["ADD mine int DEFAULT 42, DROP a", "ALTER b TYPE text"] {
        session.run(&format!("ALTER TABLE v {change}; UPDATE t SET x = x + 1"));
        session.error("SELECT weir.refresh('v')").assert("55000", "replace => true");
        session.run(&replacing(query));
        session.assert_same("SELECT a, b, mine FROM v", "SELECT id, x, 42 FROM t");
    }
    session.run("ALTER TABLE v DROP a, ADD a int");
    session.error("SELECT weir.refresh('v')").assert("55000", "replace => true");
}

#[test]
fn a_padded_domain_that_rejects_null_is_restored() {
    let mut session = with_table();
    session.run(
        "CREATE DOMAIN pos AS int NOT NULL; CREATE DOMAIN word AS text CHECK (VALUE IS NOT NULL);
         CREATE TABLE o (c int, q pos, w word); INSERT INTO o VALUES (1, 5, 'a');
         CREATE FUNCTION kind(pos) RETURNS text IMMUTABLE RETURN 'domain';
         CREATE FUNCTION kind(int) RETURNS text IMMUTABLE RETURN 'base'",
    );
    let queries = [
        "SELECT t.id, q, w FROM t LEFT JOIN o ON c = id",
        "SELECT q, count(*) FROM o GROUP BY ROLLUP (q)",
        "SELECT q, w, kind(q), count(*) FROM t LEFT JOIN o ON c = id GROUP BY q, w",
        "SELECT q, kind(q), rank() OVER (PARTITION BY q ORDER BY id) FROM t LEFT JOIN o ON c = id",
        "SELECT id, (SELECT q FROM o WHERE c = id) FROM t",
    ];
    for (at, query) in queries.iter().enumerate() {
        create_named(&mut session, &format!("v{at}"), query);
    }
    let copy = session.database().cluster().create_empty_database();
    copy.psql(&session.database().program("pg_dump").run()).run();
    let mut restored = copy.connect();
    restored.run("INSERT INTO o VALUES (2, 6, 'b'); DELETE FROM o WHERE c = 1");
    for (at, query) in queries.iter().enumerate() {
        assert_maintained(&mut restored, &format!("v{at}"), query);
    }
}

#[test]
fn a_padded_domain_inside_an_array_is_restored_and_one_inside_a_composite_refused() {
    let mut session = with_table();
    session.run(
        "CREATE DOMAIN pos AS int NOT NULL; CREATE TYPE pair AS (id int, q pos);
         CREATE TABLE o (c int, q pos); INSERT INTO o VALUES (1, 5)",
    );
    let select = |outputs: &str| format!("SELECT id, {outputs} FROM t LEFT JOIN o ON c = id GROUP BY id, q");
    let kept = ["array_agg(q) AS a", "ARRAY[q, q] AS a", "cardinality(array_agg(q))", "array_agg(o) AS a"]
        .map(select);
    for (at, query) in kept.iter().enumerate() {
        session.run(&format!("SELECT weir.create_materialized_view('v{at}', '{query}')"));
    }
    for call in [
        format!("create_materialized_view('refused', '{}')", select("ROW(id, q)::pair")),
        format!("create_materialized_view('refused', '{}')", select("array_agg(ROW(id, q)::pair)")),
        "create_append_flow('refused', 't', 'SELECT q FROM t LEFT JOIN o ON c = id')".to_owned(),
        "create_append_flow('refused', 't', 'SELECT ARRAY[q] FROM t LEFT JOIN o ON c = id')".to_owned(),
        "create_auto_cdc_flow('refused', 't', '{id}', 'id', query => 'SELECT id, q FROM t LEFT JOIN o ON c = id')".to_owned(),
    ] {
        session.error(&format!("SELECT weir.{call}")).assert("23502", "a null of domain public.pos");
    }
    let copy = session.database().cluster().create_empty_database();
    copy.psql(&session.database().program("pg_dump").run()).run();
    let mut restored = copy.connect();
    restored.run("INSERT INTO o VALUES (2, 6); DELETE FROM o WHERE c = 1");
    for (at, query) in kept.iter().enumerate() {
        restored.run(&format!("SELECT weir.refresh('v{at}')"));
        restored.assert_same(
            &format!("SELECT v::text FROM v{at} v"),
            &format!("SELECT v::text FROM ({query}) v"),
        );
    }
}

#[test]
fn a_statement_that_reads_a_recomputed_view_can_load_it() {
    let mut session = weir_testkit::session();
    session.run("SELECT weir.create_materialized_view('v', 'SELECT 1 AS n', 'full', populate => false)");
    session.assert_rows("SELECT (SELECT count(*) FROM v), rows_inserted FROM weir.refresh('v')", &["0|1"]);
}
