//! Any column and any name can be captured.

use weir_testkit::session;

use super::*;

/// Starts a feed, a mirror and a view of the table `t`, whose key is `id`.
fn follow_t(s: &mut Session) {
    s.run("SELECT weir.enable_change_feed('t')");
    s.run("SELECT weir.create_auto_cdc_flow('mirror', 't', keys => '{id}', scd_type => 2)");
    s.run("SELECT weir.create_materialized_view('copy', 'SELECT * FROM t', 'incremental')");
}

/// Runs the statements, and compares the feed, the flows and the state before with the table.
#[track_caller]
fn assert_carried(s: &mut Session, columns: &str, sql: &str) {
    let before = s.value("SELECT weir.current_version('t')");
    s.run(&format!("DROP TABLE IF EXISTS was; CREATE TABLE was AS SELECT {columns} FROM t"));
    s.run(sql);
    s.run("SELECT weir.refresh_all()");
    let (table, images) = (format!("SELECT {columns} FROM t"), |types| {
        format!(
            "SELECT {columns} FROM t_changes WHERE _commit_version > {before} AND _change_type IN ({types})"
        )
    });
    s.assert_same(
        &format!("TABLE was UNION ALL {}", images("'insert', 'update_postimage'")),
        &format!("{table} UNION ALL {}", images("'delete', 'update_preimage'")),
    );
    s.assert_same(&format!("SELECT {columns} FROM mirror WHERE __end_at IS NULL"), &table);
    s.assert_same(&format!("SELECT {columns} FROM copy"), &table);
    s.assert_same(&format!("SELECT {columns} FROM weir.table_as_of(NULL::t, {before})"), "TABLE was");
}

#[test]
fn types_with_and_without_equality() {
    let mut s = session();
    s.run(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
         CREATE TYPE pair AS (a int, b text);
         CREATE TABLE t (id int PRIMARY KEY, gone text, j json, p point, x xml, a int[], m mood, d positive, c pair,
                         r tstzrange, u uuid, f float8, n numeric(6,2), b bytea, ch char(3), nm name, v tsvector,
                         g int GENERATED ALWAYS AS (id * 2) STORED);
         ALTER TABLE t DROP gone",
    );
    follow_t(&mut s);
    let columns = "id, j, p, x, a, m, d, c, r, u, f, n, b, ch, nm, v, g";
    assert_carried(
        &mut s,
        columns,
        r#"INSERT INTO t VALUES (1, '{"a":  1}', '(1,2)', '<a/>', '{1,NULL}', 'sad', 1, '(1,x)', '[2026-01-01,)',
                                 gen_random_uuid(), 'NaN', 1.5, '\x00ff', 'a', 'n', 'a b');
           INSERT INTO t (id, d) VALUES (2, 2)"#,
    );
    assert_carried(
        &mut s,
        columns,
        r#"UPDATE t SET j = '{"a": 1}', p = '(2,1)', x = '<b/>', m = 'glad', f = '-0'"#,
    );
    assert_carried(&mut s, columns, "DELETE FROM t WHERE id = 1");
    s.assert_rows(
        "SELECT pg_typeof(d), pg_typeof(m), data -> 'g' FROM t_changes, weir.table_changes('t', 1) LIMIT 1",
        &["positive|mood|2"],
    );
}

#[test]
fn values_in_toast_outlive_their_rows() {
    let mut s = session();
    s.run("CREATE TABLE t (id int PRIMARY KEY, n int, body text)");
    follow_t(&mut s);
    let columns = "id, n, body";
    assert_carried(
        &mut s,
        columns,
        "INSERT INTO t SELECT 1, 0, string_agg(md5(n::text), '') FROM generate_series(1, 10000) n;
         INSERT INTO t VALUES (2, 0, repeat('ab', 500000)), (3, 0, repeat('c', 3000))",
    );
    assert_carried(&mut s, columns, "UPDATE t SET n = 1");
    assert_carried(&mut s, columns, "DELETE FROM t WHERE id = 1");
    assert_carried(&mut s, columns, "TRUNCATE t");
    s.assert_rows(
        "SELECT id, length(body), count(*), count(DISTINCT body) FROM t_changes GROUP BY 1, 2 ORDER BY 1",
        &["1|320000|4|1", "2|1000000|4|1", "3|3000|4|1"],
    );
}

#[test]
fn values_for_toast_add_up_over_savepoints() {
    let mut s = session();
    s.run("CREATE TABLE t (note text); SELECT weir.enable_change_feed('t')");
    s.run("BEGIN");
    for _ in 0..40 {
        s.run("SAVEPOINT s; INSERT INTO t SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 500)");
        s.run("RELEASE s");
    }
    s.run("COMMIT");
    s.assert_same("SELECT note FROM t_changes", "TABLE t");
}

#[test]
fn nulls_in_every_place_of_a_wide_row() {
    let mut s = session();
    let each =
        |pattern: &str| (1..=49).map(|n| pattern.replace('#', &n.to_string())).collect::<Vec<_>>().join(", ");
    s.run(&format!("CREATE TABLE t (id int PRIMARY KEY, {})", each("c# int")));
    follow_t(&mut s);
    let insert = format!("INSERT INTO t SELECT n, {} FROM generate_series(0, 49) n", each("nullif(#, n)"));
    assert_carried(&mut s, &format!("id, {}", each("c#")), &insert);
}

#[test]
#[cfg_attr(not(feature = "postgres-18"), ignore = "needs PostgreSQL 18")]
fn virtual_generated_columns() {
    let mut s = session();
    s.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int, twice text GENERATED ALWAYS AS ((n * 2)::text) VIRTUAL)",
    );
    follow_t(&mut s);
    for sql in [
        "INSERT INTO t VALUES (1, 5), (2, NULL)",
        "UPDATE t SET n = 6 WHERE id = 1",
        "ALTER TABLE t ALTER twice SET EXPRESSION AS ((n + n + 1)::text)",
        "TRUNCATE t",
    ] {
        assert_carried(&mut s, "id, n, twice", sql);
    }
}

#[test]
fn a_table_without_columns() {
    let mut s = session();
    s.run("CREATE TABLE t (); SELECT weir.enable_change_feed('t')");
    s.run("INSERT INTO t DEFAULT VALUES");
    let one = s.value("SELECT weir.current_version('t')");
    s.run("DELETE FROM t");
    s.assert_rows("SELECT _change_type, data FROM weir.table_changes('t', 1)", &["insert|{}", "delete|{}"]);
    assert_eq!(s.value(&format!("SELECT count(*) FROM weir.table_as_of(NULL::t, {one})")), "1");
}

#[test]
fn quoted_names() {
    let mut s = session();
    s.run(
        r#"CREATE SCHEMA "My Shop"; CREATE TABLE "My Shop"."It's ""Odd""" ("Id" int PRIMARY KEY, "select" text, r int, data int);
           SELECT weir.enable_change_feed('"My Shop"."It''s ""Odd"""')"#,
    );
    s.run(r#"INSERT INTO "My Shop"."It's ""Odd""" VALUES (1, 'a', 2, 3)"#);
    s.assert_rows(
        r#"SELECT "Id", "select", _change_type FROM "My Shop"."It's ""Odd""_changes""#,
        &["1|a|insert"],
    );
    s.assert_rows(
        r#"SELECT data FROM weir.table_changes('"My Shop"."It''s ""Odd"""', 1)"#,
        &[r#"{"r": 2, "Id": 1, "data": 3, "select": "a"}"#],
    );
}

#[test]
fn long_names_with_a_common_prefix() {
    let mut s = session();
    let [a, b] = ["a", "b"].map(|last| "x".repeat(62) + last);
    s.run(&format!(
        "CREATE TABLE {a} (n int); CREATE TABLE {b} (n int); SELECT weir.enable_change_feed('{a}')"
    ));
    s.error(&format!("SELECT weir.enable_change_feed('{b}')")).assert("42P07", "view_name");
    s.run(&format!("SELECT weir.enable_change_feed('{b}', view_name => 'b_changes')"));
    s.run(&format!("INSERT INTO {a} VALUES (1); INSERT INTO {b} VALUES (2)"));
    s.assert_rows(
        &format!("SELECT n FROM {}_changes UNION ALL SELECT n FROM b_changes", &a[..55]),
        &["1", "2"],
    );
}

#[test]
fn columns_named_like_our_own() {
    let mut s = session();
    s.run("CREATE TABLE t (_change_type text, version int, batch int); SELECT weir.enable_change_feed('t')");
    s.run("INSERT INTO t VALUES ('mine', 1, 2)");
    s.assert_rows(
        "SELECT _change_type_source, version, batch, _change_type FROM t_changes",
        &["mine|1|2|insert"],
    );
    s.run("ALTER TABLE t RENAME version TO _commit_version; ALTER TABLE t RENAME _change_type TO kind");
    s.assert_rows("SELECT kind, _commit_version_source, _change_type FROM t_changes", &["mine|1|insert"]);
    s.error("ALTER TABLE t ADD __weir_step int").assert("42939", "another name");
    s.error("CREATE TABLE u (__weir_batch int); SELECT weir.enable_change_feed('u')")
        .assert("42939", "__weir_batch");
}
