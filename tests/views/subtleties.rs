//! What a query means beyond its operators: order, stages of evaluation, collations, constants and definitions.

use weir_testkit::Session;

use super::{assert_maintained, create, follow, last_reason, refresh};

const CHANGES: &[&str] = &["INSERT INTO t VALUES (5, 1, 0), (6, 0, 20)", "DELETE FROM t WHERE id > 4"];

fn numbers() -> Session {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, k int, x int);
         INSERT INTO t SELECT g, g % 2, 10 - g FROM generate_series(1, 4) g",
    );
    session
}

#[track_caller]
fn assert_recomputed(session: &mut Session, query: &str, cause: &str) {
    session.run(&format!("SELECT weir.create_materialized_view('v', $${query}$$)"));
    for change in CHANGES {
        session.run(change);
        assert!(refresh(session).starts_with("full"), "{query}");
        assert!(last_reason(session).contains(cause), "{query}");
        session.assert_same("TABLE v", query);
    }
    session.run("DROP TABLE v");
}

#[test]
fn reliance_on_order_is_noticed() {
    let mut session = numbers();
    for query in [
        "SELECT id, sum(x) OVER (ROWS UNBOUNDED PRECEDING) FROM (SELECT * FROM t ORDER BY x) s",
        "SELECT id, array_agg(x) OVER (PARTITION BY k) FROM (SELECT * FROM t ORDER BY x) s",
        "SELECT id, row_number() OVER (PARTITION BY k ORDER BY k) FROM (SELECT * FROM t ORDER BY k, x) s",
        "SELECT DISTINCT ON (k) k, id FROM (SELECT * FROM t ORDER BY k, x) s ORDER BY k",
        "SELECT array_agg(x) FROM ((SELECT x FROM t ORDER BY x) UNION ALL SELECT 0) s",
        "WITH c AS (SELECT x FROM (SELECT x FROM t ORDER BY x) s)
         SELECT array_agg(x), (SELECT count(*) FROM c) FROM c",
    ] {
        assert_recomputed(&mut session, query, "order of a subquery");
    }
}

#[test]
fn an_order_that_does_not_matter_is_no_obstacle() {
    let mut session = numbers();
    for query in [
        "SELECT array_agg(DISTINCT x) FROM (SELECT * FROM t ORDER BY x DESC) s",
        "SELECT id, sum(x) OVER (PARTITION BY k) FROM (SELECT * FROM t ORDER BY x) s",
        "SELECT id, sum(x) OVER (ORDER BY id ROWS 1 PRECEDING) FROM (SELECT * FROM t ORDER BY x) s",
        "SELECT DISTINCT ON (k) k, id FROM (SELECT * FROM t ORDER BY x) s ORDER BY k, id",
        "SELECT sum(x) FROM ((SELECT x FROM t ORDER BY x) UNION ALL SELECT 0) s",
    ] {
        follow(&mut session, query, CHANGES);
    }
}

#[test]
fn sets_are_expanded_at_the_right_stage() {
    let mut session = numbers();
    for query in [
        "SELECT DISTINCT ON (k) k, unnest(ARRAY[x, id]) FROM t ORDER BY k, id",
        "SELECT id, unnest(ARRAY[x, id]), rank() OVER (ORDER BY unnest(ARRAY[x, id])) FROM t",
        "SELECT id, unnest(ARRAY[x, id]), count(*) OVER (PARTITION BY unnest(ARRAY[x, id])) FROM t",
    ] {
        assert_recomputed(&mut session, query, "set-returning function");
    }
    follow(&mut session, "SELECT DISTINCT ON (1) unnest(ARRAY[x, k]), id FROM t ORDER BY 1, id", CHANGES);
    follow(&mut session, "SELECT unnest(ARRAY[x, k]), rank() OVER (ORDER BY id) FROM t", CHANGES);
}

#[test]
fn redefinitions_are_followed() {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE TYPE e AS ENUM ('a', 'b'); CREATE DOMAIN d AS e; CREATE TYPE r AS RANGE (subtype = e);
         CREATE TYPE pair AS (one int, two e);
         CREATE AGGREGATE total(int) (sfunc = int4pl, stype = int, initcond = 0);
         CREATE TABLE t (id int, s e, many e[], narrow d, span r, spans r_multirange, p pair);
         INSERT INTO t VALUES (1, 'a', '{a}', 'a', '[a,b]', '{[a,b]}', '(1,a)')",
    );
    let swap = "ALTER TYPE e RENAME VALUE 'a' TO 'c'; ALTER TYPE e RENAME VALUE 'b' TO 'a';
                ALTER TYPE e RENAME VALUE 'c' TO 'b'";
    for (query, redefinition) in [
        ("SELECT s::text FROM t", swap),
        ("SELECT many::text FROM t", swap),
        ("SELECT narrow::text FROM t", swap),
        ("SELECT span::text FROM t", swap),
        ("SELECT spans::text FROM t", swap),
        ("SELECT p::text FROM t", swap),
        ("SELECT jsonb_object_agg(id, s) FROM t", swap),
        ("SELECT to_jsonb(p) FROM t", "ALTER TYPE pair RENAME ATTRIBUTE one TO first"),
        ("SELECT to_jsonb(ROW(id, NULL)::pair) FROM t", "ALTER TYPE pair RENAME ATTRIBUTE two TO second"),
        (
            "SELECT total(id) FROM t",
            "CREATE OR REPLACE AGGREGATE total(int) (sfunc = int4pl, stype = int, initcond = 100)",
        ),
    ] {
        create(&mut session, query);
        assert_maintained(&mut session, "v", query);
        session.run(redefinition);
        refresh(&mut session);
        session.assert_same("TABLE v", query);
        session.run("DROP TABLE v");
    }
}

#[test]
fn constants_keep_their_values() {
    let mut session = weir_testkit::session();
    session.run(
        "SET extra_float_digits = 0; SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata';
         SET IntervalStyle = sql_standard; CREATE TABLE t (id int, f float8, at timestamptz, i interval)",
    );
    let insert =
        "INSERT INTO t VALUES (1, 0.1::float8 + 0.2::float8, '2020-02-03 04:05+00', '-1 day +2 hours')";
    for mode in ["incremental", "full"] {
        for condition in
            ["f = '0.30000000000000004'::float8", "at = '2020-02-03 04:05+00'", "i = '-1 day +2 hours'"]
        {
            session.run(insert);
            session.run(&format!(
                "SELECT weir.create_materialized_view('v', $$SELECT id FROM t WHERE {condition}$$, '{mode}')"
            ));
            session.run(insert);
            refresh(&mut session);
            session.assert_rows("TABLE v", &["1", "1"]);
            session.run("DROP TABLE v; DELETE FROM t");
        }
    }
}

#[test]
fn an_explicit_collation_stays_explicit() {
    let mut session = weir_testkit::session();
    session.run(
        r#"CREATE TABLE t (id int, b text COLLATE "C", d text COLLATE ucs_basic); INSERT INTO t VALUES (1, 'a', 'B')"#,
    );
    let queries = [
        r#"SELECT max(d COLLATE "POSIX") < min(b) AS less FROM t"#,
        r#"SELECT max(d COLLATE "POSIX") OVER () < b AS less FROM t"#,
        r#"SELECT lower(d COLLATE "POSIX") < min(b) AS less FROM t GROUP BY lower(d COLLATE "POSIX")"#,
        r#"SELECT max(d COLLATE "POSIX") OVER () < min(b) AS less FROM t GROUP BY d COLLATE "POSIX""#,
        r#"SELECT lag((SELECT max(d) FROM t) COLLATE "POSIX", 0, b) OVER () < b AS less FROM t"#,
        r#"SELECT max(d) < min(b COLLATE "POSIX") AS less FROM t"#,
    ];
    for query in queries {
        follow(&mut session, query, &["INSERT INTO t VALUES (2, 'A', 'b')", "DELETE FROM t WHERE id = 2"]);
    }
}

#[test]
#[cfg_attr(not(feature = "icu"), ignore = "needs ICU, which this server was built without")]
fn an_explicit_default_collation_overrides_an_icu_one() {
    let mut session = weir_testkit::session();
    session.run(
        r#"CREATE TABLE t (id int, b text COLLATE "C", d text COLLATE ucs_basic, icu text COLLATE "en-x-icu" DEFAULT 'a');
           INSERT INTO t VALUES (1, 'a', 'B')"#,
    );
    let query = r#"SELECT max(d COLLATE "default") < min(icu) AS less FROM t"#;
    follow(&mut session, query, &["INSERT INTO t VALUES (2, 'A', 'b')", "DELETE FROM t WHERE id = 2"]);
}

#[test]
fn forced_row_security_is_named() {
    let mut admin = weir_testkit::session();
    let mut owner = admin.as_role("forced_owner");
    admin.run("GRANT CREATE ON SCHEMA public TO forced_owner");
    owner.run(
        "CREATE TABLE t (id int, k int, x int); CREATE VIEW shown AS TABLE t; CREATE POLICY low ON t USING (id < 9);
         ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    );
    for query in ["TABLE t", "TABLE shown"] {
        assert_recomputed(&mut owner, query, "row security");
    }
}

#[test]
fn verify_passes_over_bytes_that_a_type_leaves_unset() {
    let mut session = numbers();
    // Like the `box2d` of PostGIS: it has no equality, and its last bytes are arbitrary and mean nothing.
    session.run(
        "CREATE TYPE padded;
         CREATE FUNCTION padded_in(cstring) RETURNS padded LANGUAGE internal IMMUTABLE STRICT AS 'macaddr8_in';
         CREATE FUNCTION padded_out(padded) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'macaddr_out';
         CREATE TYPE padded (input = padded_in, output = padded_out, internallength = 8);
         CREATE SEQUENCE leftovers;
         CREATE FUNCTION pad(n int) RETURNS padded LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN
           RETURN lpad(to_hex(n), 12, '0') || lpad(to_hex(nextval('leftovers')), 4, '0'); END $$",
    );
    let query = "SELECT k, pad(max(x)) FROM t GROUP BY k";
    create(&mut session, query);
    session.assert_rows("SELECT * FROM weir.verify('v')", &[]);
    session.run("UPDATE t SET x = 20 WHERE id = 1");
    session.assert_rows("SELECT difference, data ->> 'k' FROM weir.verify('v')", &["missing|1", "extra|1"]);
    refresh(&mut session);
    session.assert_same("TABLE v", query);
    session.assert_rows("SELECT * FROM weir.verify('v')", &[]);
}

#[test]
fn verify_shows_differences_that_jsonb_or_the_settings_would_hide() {
    let mut session = weir_testkit::session();
    session.run(
        "SET extra_float_digits = -5; CREATE TABLE t (j json, f float8); INSERT INTO t VALUES ('[1]', 1)",
    );
    create(&mut session, "TABLE t");
    for change in ["j = '[ 1 ]'", "f = f + 1e-15"] {
        session.run(&format!("UPDATE t SET {change}"));
        session.assert_rows("SELECT difference FROM weir.verify('v')", &["missing", "extra"]);
        refresh(&mut session);
    }
}
