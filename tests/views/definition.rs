//! Creating, replacing and inspecting views, and DDL around them.

use weir_testkit::Session;

use super::{assert_maintained, create, refresh};

const TOTALS: &str = "SELECT g, sum(x) FROM t GROUP BY g";

fn with_totals() -> Session {
    let mut session = weir_testkit::session();
    session.run("CREATE TABLE t AS SELECT n AS id, n % 2 AS g, n AS x FROM generate_series(1, 4) n");
    create(&mut session, TOTALS);
    session
}

fn replace(session: &mut Session, query: &str) {
    session.run(&format!(
        "SELECT weir.create_materialized_view('v', $${query}$$, 'incremental', replace => true)"
    ));
}

#[test]
fn wrong_arguments_are_named() {
    let mut session = with_totals();
    session.run("CREATE TEMP TABLE brief (id int)");
    for (arguments, state, text) in [
        ("'w', NULL", "22004", "query must not be null"),
        ("'w', 'TABLE t', 'fast'", "22023", "refresh_mode"),
        ("'w', 'DELETE FROM t'", "22023", "single SELECT"),
        ("'w', 'SELECT 1; SELECT 2'", "22023", "single SELECT"),
        ("'w', 'SELECT FROM t'", "22023", "at least one column"),
        ("'w', 'SELECT nothing FROM t'", "42703", "nothing"),
        ("'w', 'SELECT id, id FROM t'", "42701", "more than once"),
        ("'w', 'SELECT (id, x) FROM t'", "42P16", "pseudo-type"),
        ("'w', 'SELECT * FROM t FOR UPDATE'", "0A000", "lock rows"),
        ("'w', 'TABLE brief'", "0A000", "temporary"),
        ("'pg_temp.w', 'TABLE t'", "0A000", "temporary"),
        ("'v', 'TABLE t'", "42P07", "replace => true"),
        ("'t', 'SELECT 1', replace => true", "42P07", "not a pg_weir materialized view"),
        ("'v', 'TABLE v', replace => true", "42P19", "depend on itself"),
    ] {
        session.error(&format!("SELECT weir.create_materialized_view({arguments})")).assert(state, text);
    }
    session.error("SELECT weir.explain('t')").assert("42809", "not a pg_weir dataset");
}

#[test]
fn the_table_has_the_querys_columns_and_refuses_writes() {
    let mut session = with_totals();
    session.run(
        r#"SELECT weir.create_materialized_view('"Odd name"',
               'SELECT x::numeric(5,1) AS "A b", ''x''::varchar(3) COLLATE "C" AS __sign FROM t', populate => false)"#,
    );
    session.assert_rows(
        r#"SELECT attname, format_type(atttypid, atttypmod), attcollation::regcollation FROM pg_attribute
           WHERE attrelid = '"Odd name"'::regclass AND attnum > 0"#,
        &["A b|numeric(5,1)|-", "__sign|character varying(3)|\"C\""],
    );
    session.assert_rows(r#"TABLE "Odd name""#, &[]);
    session.assert_rows(r#"SELECT strategy, rows_inserted FROM weir.refresh('"Odd name"')"#, &["full|4"]);
    for write in ["INSERT INTO v VALUES (1)", "UPDATE v SET g = 0", "DELETE FROM v", "TRUNCATE v"] {
        session.error(write).assert("42809", "cannot change materialized view");
    }
}

#[test]
fn a_transaction_that_is_older_than_the_view_cannot_write_to_it() {
    let mut session = with_totals();
    let mut older = session.another();
    older.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    session.run("SELECT weir.create_materialized_view('newer', 'SELECT x FROM t')");
    older.error("INSERT INTO newer VALUES (1)").assert("42809", "cannot change materialized view");
}

#[test]
fn replacing_keeps_grants_and_dependants() {
    let mut session = with_totals();
    session.database().create_role("view_guest");
    session.run("GRANT SELECT ON v TO view_guest; CREATE VIEW groups AS SELECT g FROM v");
    super::create_named(&mut session, "after", "SELECT count(g) FROM v");
    replace(&mut session, "select g, SUM(x) from t group by g");
    assert_eq!(refresh(&mut session), "no_changes|0|0|0");

    for query in ["SELECT g, avg(x) AS sum, max(id) FROM t GROUP BY g", "SELECT x AS g FROM t"] {
        replace(&mut session, query);
        session.run("INSERT INTO t VALUES (9, 9, 9)");
        assert_maintained(&mut session, "v", query);
        session.run("SELECT weir.refresh('after')");
        session.assert_same("TABLE after", "SELECT count(*) FROM groups");
    }
    session.as_role("view_guest").assert_rows("SELECT count(*) FROM v", &["6"]);
    session
        .error("SELECT weir.create_materialized_view('v', 'SELECT 1 AS one', replace => true)")
        .assert("2BP01", "depend");
}

#[test]
fn an_identical_definition_is_not_loaded_again() {
    let mut session = with_totals();
    replace(&mut session, TOTALS);
    session.assert_rows("SELECT count(*) FROM weir.refresh_log WHERE strategy = 'full'", &["1"]);
}

#[test]
fn renaming_changes_nothing() {
    let mut session = with_totals();
    session.run("INSERT INTO t VALUES (5, 5, 5); CREATE SCHEMA moved; ALTER TABLE t SET SCHEMA moved");
    session.run(
        "ALTER TABLE moved.t RENAME x TO y; ALTER TABLE v RENAME sum TO total; ALTER TABLE v RENAME TO w",
    );
    session.run("ALTER TABLE moved.t ADD extra int, DROP id; INSERT INTO moved.t VALUES (5, 1)");
    assert_maintained(&mut session, "w", "SELECT g, sum(y) FROM moved.t GROUP BY g");
}

#[test]
fn a_retyped_column_is_followed() {
    let mut session = with_totals();
    session.run("INSERT INTO t VALUES (5, 5, 5); ALTER TABLE t ALTER x TYPE numeric(6,1), ALTER g TYPE text");
    session.run("SELECT weir.refresh('v'); UPDATE t SET x = 0.5 WHERE id = 1");
    assert_maintained(&mut session, "v", TOTALS);
}

#[test]
fn a_redefined_source_view_is_followed() {
    let mut session = with_totals();
    session.run("CREATE TABLE u AS SELECT * FROM t WHERE id > 1; CREATE VIEW source AS SELECT g, x FROM t");
    let query = "SELECT g, max(x) FROM source GROUP BY g";
    replace(&mut session, query);
    for body in ["SELECT x AS g, g AS x FROM t", "SELECT g, id AS x FROM u"] {
        session.run(&format!("CREATE OR REPLACE VIEW source AS {body}; SELECT weir.refresh('v')"));
        session.assert_same("TABLE v", query);
        session.run("INSERT INTO u VALUES (7, 7, 7); SELECT weir.refresh('v')");
        session.run("UPDATE t SET x = x + 1; UPDATE u SET id = id + 1");
        assert_maintained(&mut session, "v", query);
    }
}

#[test]
fn a_redefined_function_label_or_name_is_followed() {
    let mut session = with_totals();
    session.run(
        "CREATE TYPE mood AS ENUM ('low'); ALTER TABLE t ADD m mood DEFAULT 'low';
         CREATE FUNCTION scaled(int) RETURNS int IMMUTABLE RETURN $1 * 2",
    );
    for (query, redefinition) in [
        ("SELECT scaled(x) FROM t", "CREATE OR REPLACE FUNCTION scaled(int) RETURNS int IMMUTABLE RETURN $1"),
        ("SELECT m::text FROM t", "ALTER TYPE mood RENAME VALUE 'low' TO 'calm'"),
        ("SELECT to_jsonb(t) FROM t", "ALTER TABLE t RENAME x TO y"),
        ("SELECT row_to_json(t) FROM t", "ALTER TABLE t ADD z int DEFAULT 1"),
    ] {
        replace(&mut session, query);
        session.run(&format!("{redefinition}; SELECT weir.refresh('v')"));
        session.assert_same("TABLE v", query);
    }
}

#[test]
fn without_its_flow_a_view_is_an_ordinary_table() {
    let mut session = with_totals();
    session.run("SELECT weir.drop_flow('v', 'v'); DROP EXTENSION pg_weir; DELETE FROM v WHERE g = 0");
    session.assert_rows("TABLE v", &["1|4"]);
}

#[test]
fn partitions_come_and_go() {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE TABLE t (g int, x int, twice int GENERATED ALWAYS AS (x * 2) STORED) PARTITION BY LIST (g);
         CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
         CREATE TABLE two (LIKE t INCLUDING GENERATED);
         INSERT INTO one VALUES (1, 1); INSERT INTO two VALUES (2, 2)",
    );
    let query = "SELECT g, sum(twice) FROM t GROUP BY g";
    create(&mut session, query);
    for change in [
        "ALTER TABLE t ATTACH PARTITION two FOR VALUES IN (2)",
        "UPDATE t SET g = 3 - g",
        "TRUNCATE one",
        "ALTER TABLE t DETACH PARTITION two",
        "INSERT INTO t VALUES (1, 5); DROP TABLE one",
    ] {
        session.run(&format!("{change}; SELECT weir.refresh('v')"));
        session.assert_same("TABLE v", query);
    }
}

#[test]
#[cfg_attr(not(feature = "postgres-18"), ignore = "needs PostgreSQL 18")]
fn virtual_columns_are_computed() {
    let mut session = weir_testkit::session();
    session.run("CREATE TABLE t (x int, twice int GENERATED ALWAYS AS (x * 2) VIRTUAL)");
    let changes = ["INSERT INTO t VALUES (1), (2)", "UPDATE t SET x = 5 WHERE x = 1"];
    super::follow(&mut session, "SELECT sum(twice) FROM t", &changes);
}

#[test]
fn what_a_user_breaks_is_mended_or_named() {
    let mut session = with_totals();
    let index = session.value("SELECT indexrelid::regclass FROM pg_index WHERE indrelid = 'v'::regclass");
    session.run(&format!("DROP INDEX {index}; UPDATE t SET x = 0 WHERE id = 1"));
    assert_eq!(refresh(&mut session), "full|0|1|0");

    session.run("ALTER TABLE v DISABLE TRIGGER ALL; UPDATE v SET sum = 99 WHERE g = 0");
    session.assert_rows(
        "SELECT * FROM weir.verify('v')",
        &[r#"missing|{"g": 0, "sum": 6}"#, r#"extra|{"g": 0, "sum": 99}"#],
    );
    session.run("UPDATE t SET x = 0 WHERE id = 2; SELECT weir.refresh('v')");
    session.assert_same("TABLE v", TOTALS);

    session.run("ALTER TABLE v DROP sum");
    session.error("SELECT weir.refresh('v')").assert("55000", "replace => true");
    replace(&mut session, TOTALS);
    session.assert_same("TABLE v", TOTALS);
}

#[test]
fn explain_shows_the_sql_and_a_missing_index() {
    let mut session = with_totals();
    session.run("CREATE TABLE names (g int PRIMARY KEY, name text)");
    replace(&mut session, "SELECT name, sum(x) FROM t JOIN names USING (g) GROUP BY name");
    let explanation = session.value("SELECT weir.explain('v')");
    for expected in ["maintained incrementally", "GROUP BY", r#"CREATE INDEX ON "public"."t" ("g");"#] {
        assert!(explanation.contains(expected), "{explanation}");
    }
    session.run("CREATE INDEX ON t (g)");
    assert!(!session.value("SELECT weir.explain('v')").contains("CREATE INDEX"));
}

#[test]
fn a_dump_carries_the_state_and_the_unread_changes() {
    let mut session = with_totals();
    let query =
        "SELECT g, count(DISTINCT x), max(id) FROM t WHERE id NOT IN (SELECT x + 3 FROM t) GROUP BY g";
    replace(&mut session, query);
    session.run("UPDATE t SET x = 0 WHERE id = 1");
    let copy = session.database().cluster().create_empty_database();
    copy.psql(&session.database().program("pg_dump").run()).run();
    assert_maintained(&mut copy.connect(), "v", query);
}
