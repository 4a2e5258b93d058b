//! Aggregates give exactly what the query would, down to the digits shown.

use super::{create, follow, refresh};

#[test]
fn only_the_affected_groups_are_written() {
    let mut session = weir_testkit::session();
    session.run("CREATE TABLE t AS SELECT n AS id, n % 10 AS g, n AS x, 'note' AS note FROM generate_series(1, 100) n");
    create(&mut session, "SELECT g, count(*), sum(x), avg(x), min(x), max(x) FROM t GROUP BY g");
    assert_eq!(refresh(&mut session), "no_changes|0|0|0");
    session
        .run("UPDATE t SET x = 0 WHERE id = 1; DELETE FROM t WHERE g = 2; INSERT INTO t VALUES (101, 77, 1)");
    assert_eq!(refresh(&mut session), "incremental|1|1|1");
    session.run("UPDATE t SET x = x + 1 WHERE id = 33; UPDATE t SET x = x - 1 WHERE id = 43");
    assert_eq!(refresh(&mut session), "incremental|0|0|0");
    session.assert_rows("SELECT * FROM weir.verify('v')", &[]);
}

#[test]
fn groups_empty_out_and_values_are_all_null() {
    let mut session = weir_testkit::session();
    session.run("CREATE TABLE t (g int, x int, ok bool)");
    let changes = [
        "INSERT INTO t VALUES (1, 5, true), (1, 7, false), (NULL, NULL, NULL), (2, 1, true)",
        "DELETE FROM t WHERE x = 5",
        "UPDATE t SET x = NULL, ok = NULL",
        "INSERT INTO t VALUES (3, -9, true), (2, -9, false); DELETE FROM t WHERE x = -9",
        "UPDATE t SET x = 2147483647 WHERE g IS NULL; INSERT INTO t SELECT * FROM t",
        "DELETE FROM t",
    ];
    let calls = "count(*), count(x) AS xs, sum(x), avg(x), min(x), max(x), bool_or(ok), bool_and(ok),
                 stddev(x), stddev_pop(x), variance(x), var_pop(x), var_samp(DISTINCT x)";
    follow(&mut session, &format!("SELECT g, {calls} FROM t GROUP BY g"), &changes);
    follow(&mut session, &format!("SELECT {calls} FROM t"), &changes);
    follow(
        &mut session,
        "SELECT g, CASE WHEN sum(x) > 6 THEN 'many' END FROM t GROUP BY g HAVING count(*) > 1",
        &changes,
    );
    follow(&mut session, "SELECT abs(x), count(*) FROM t GROUP BY 1", &changes);
    follow(&mut session, "SELECT 1 AS one FROM t HAVING true", &changes);
}

#[test]
fn sums_keep_their_digits_and_recover_from_nan() {
    let mut session = weir_testkit::session();
    session.run("CREATE TABLE t (id int, x numeric, fixed numeric(8,2), f float8, span interval)");
    let changes = [
        "INSERT INTO t VALUES (1, 1.0, 1, 0.5, '1 day'), (2, 2, 2, 0.25, '24 hours')",
        "UPDATE t SET x = 1.00 WHERE id = 1",
        "UPDATE t SET x = 1 WHERE id = 1",
        "INSERT INTO t VALUES (3, 'NaN', 'NaN', 'NaN'), (4, 0.12345, 1, 1)",
        "DELETE FROM t WHERE id = 3",
        "INSERT INTO t VALUES (5, 'Infinity', 1, 'Infinity'), (6, '-Infinity', 1, 1e300)",
        "DELETE FROM t WHERE id = 5",
        "DELETE FROM t WHERE id > 3",
        "INSERT INTO t VALUES (8, 1e-30), (9, 1e-40)",
        "DELETE FROM t WHERE id = 9",
        "INSERT INTO t VALUES (7, 1.0000001, 'NaN'); DELETE FROM t WHERE id = 7",
    ];
    let query = "SELECT sum(x) AS a, avg(x) AS b, sum(fixed) AS c, avg(fixed) AS d, max(x),
                        stddev(x), var_pop(x), stddev_pop(fixed), variance(fixed) FROM t";
    follow(&mut session, query, &changes);
    session.run("TRUNCATE t");
    follow(&mut session, "SELECT sum(f), sum(span) AS span FROM t", &changes);
}

#[test]
fn deviations_have_the_digits_that_the_server_gives() {
    let mut session = weir_testkit::session();
    session.run("CREATE TABLE t (g int, x numeric, big bigint); SELECT setseed(0)");
    let insert = "INSERT INTO t SELECT g, round((random() * 10 ^ (g % 40 - 10))::numeric, g % 23), random() * 2 ^ (g % 62)
                  FROM generate_series(1, 600) g, generate_series(1, 3)";
    let query = "SELECT g, stddev(x), stddev_pop(big), variance(x), var_pop(big) FROM t GROUP BY g";
    follow(&mut session, query, &[insert, insert, "DELETE FROM t WHERE big % 3 = 0"]);
}

#[test]
fn deviations_of_values_whose_squares_have_too_many_decimals_are_recomputed() {
    let mut session = weir_testkit::session();
    let query = "SELECT g, stddev(x)::text, var_pop(x)::text FROM t GROUP BY g";
    session.run("CREATE TABLE t (g int, x numeric)");
    super::create_named(&mut session, "v", query);
    for (change, strategy) in [
        ("INSERT INTO t VALUES (0, 1e-8191), (0, 3e-8191)", "incremental"),
        ("INSERT INTO t VALUES (1, 1e-9000), (1, 3e-9000), (2, 1), (2, 1 + 1e-16383)", "full"),
        ("INSERT INTO t VALUES (3, 1 + 7e-8192), (3, 1 + 7e-8192)", "full"),
        ("DELETE FROM t WHERE g > 0", "full"),
        ("INSERT INTO t VALUES (0, 1)", "incremental"),
    ] {
        session.run(change);
        session.assert_rows("SELECT strategy FROM weir.refresh('v')", &[strategy]);
        session.assert_same("TABLE v", query);
    }
}

#[test]
#[cfg_attr(not(feature = "icu"), ignore = "needs ICU, which this server was built without")]
fn a_key_is_spelled_as_a_present_row_spells_it() {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE t (id int, x numeric, name text COLLATE any_case, span interval)",
    );
    let changes = [
        "INSERT INTO t VALUES (1, 1.0, 'ann', '1 day')",
        "UPDATE t SET x = 1.00, name = 'Ann', span = '24 hours'",
        "INSERT INTO t VALUES (2, 1, 'ANN', '1 day')",
        "DELETE FROM t WHERE id = 1",
        "DELETE FROM t",
    ];
    for query in [
        "SELECT x, count(*) FROM t GROUP BY x",
        "SELECT name, count(*), count(DISTINCT name) AS names FROM t GROUP BY name",
        "SELECT span, sum(id) FROM t GROUP BY span",
        "SELECT id, count(*) OVER (PARTITION BY name) FROM t",
    ] {
        follow(&mut session, query, &changes);
    }
}

#[test]
fn keys_of_any_type_and_length() {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE TYPE mood AS ENUM ('low', 'high');
         CREATE DOMAIN good_mood AS mood NOT NULL;
         CREATE TYPE pair AS (a int, b int);
         CREATE TABLE t (m good_mood, p pair, tags text[], doc jsonb, x xid, code varchar(5), long text)",
    );
    let changes = [
        "INSERT INTO t VALUES ('low', NULL, '{a,NULL}', '{}', '1', 'a'), ('high', (NULL, NULL), NULL, '[1]', '2', NULL)",
        "INSERT INTO t SELECT * FROM t",
        "DELETE FROM t WHERE m::mood = 'low'",
        "DELETE FROM t",
    ];
    for key in ["m", "p", "tags", "doc", "x", "code"] {
        follow(
            &mut session,
            &format!("SELECT {key}, count(*), count(p) AS ps, max(code) FROM t GROUP BY 1"),
            &changes,
        );
    }
    follow(&mut session, "SELECT m, code, count(*) FROM t GROUP BY ROLLUP (m, code)", &changes);

    let query = "SELECT long, count(*) FROM t GROUP BY long";
    let insert =
        "INSERT INTO t (m, long) SELECT 'low', string_agg(md5(n::text), '') FROM generate_series(1, 500) n";
    create(&mut session, query);
    session.run(insert);
    assert_eq!(refresh(&mut session), "full|1|0|0");
    session.run(insert);
    assert_eq!(refresh(&mut session), "incremental|0|1|0");
    session.assert_same("TABLE v", query);
}

#[test]
fn any_aggregate_function() {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE TABLE t (id int PRIMARY KEY, g int, x int, doc json);
         CREATE FUNCTION times(numeric, int) RETURNS numeric IMMUTABLE STRICT RETURN $1 * $2;
         CREATE AGGREGATE product(int) (sfunc = times, stype = numeric, initcond = 1)",
    );
    let changes = [
        "INSERT INTO t SELECT n, n % 3, n, to_json(n) FROM generate_series(1, 9) n",
        "UPDATE t SET g = NULL, x = 0 WHERE id < 3",
        "DELETE FROM t",
    ];
    for query in [
        "SELECT g, product(x), corr(x, id), json_agg(doc ORDER BY id), mode() WITHIN GROUP (ORDER BY x) FROM t GROUP BY g",
        "SELECT g, rank(g + 1) WITHIN GROUP (ORDER BY x), jsonb_object_agg(id, t) FROM t GROUP BY g",
        "SELECT g, sum(10 / x) FILTER (WHERE x <> 0), count(DISTINCT (g, x)) FROM t GROUP BY g",
        "SELECT g, sum(10 / x) FILTER (WHERE x <> 0), max((SELECT count(*) FROM t u WHERE u.x < t.x)) FROM t GROUP BY g",
        "SELECT g, array_agg((SELECT max(id) FROM t u WHERE u.g = t.g)) FROM t GROUP BY g",
        "SELECT t.*, count(u.id) FROM t LEFT JOIN t u ON u.g = t.id GROUP BY t.id",
        "SELECT g, x, grouping(g, x), count(*) FROM t GROUP BY DISTINCT GROUPING SETS ((), g, CUBE (g, x))",
    ] {
        follow(&mut session, query, &changes);
    }
}
