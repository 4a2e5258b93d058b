//! Which member a fact gets.

use weir_testkit::session;

use super::{TIMED, UNTIMED, change, define, members, shop};

#[test]
fn a_fact_gets_the_version_in_force() {
    let mut s = shop(2);
    s.run("INSERT INTO events VALUES (1, 'a', 10), (1, 'b', 20), (1, NULL, 30), (1, 'c', 40)");
    s.run("INSERT INTO sales VALUES (1, 1, 5), (2, 1, 19), (3, 1, 20), (4, 1, 35), (5, 1, 40), (6, 1, NULL)");
    s.run(&define(TIMED, ""));
    assert_eq!(members(&mut s), "a1 a1 b2 b2 c3 c3");
    assert_eq!(
        change(&mut s, "INSERT INTO events VALUES (1, 'd', 1), (1, 'e', 33), (1, 'f', 50)"),
        "incremental|0|3|0"
    );
    assert_eq!(members(&mut s), "d4 a1 b2 e5 c3 f6");
    assert_eq!(change(&mut s, "INSERT INTO events VALUES (2, 'x', 1)"), "no_changes|0|0|0");
}

#[test]
fn several_versions_arrive_before_the_first() {
    let mut s = shop(2);
    s.run(
        "INSERT INTO events VALUES (1, 'a', 10); INSERT INTO sales VALUES (1, 1, 0), (2, 1, 5), (3, 1, 10)",
    );
    s.run(&define(TIMED, ""));
    change(&mut s, "INSERT INTO events VALUES (1, 'b', 1), (1, 'c', 2)");
    assert_eq!(members(&mut s), "b2 c3 a1");
}

#[test]
fn without_a_time_a_fact_keeps_the_version_that_it_was_loaded_with() {
    let mut s = shop(2);
    s.run("INSERT INTO events VALUES (1, 'a', 10), (2, 'x', 10); INSERT INTO sales VALUES (1, 1)");
    s.run(&define(UNTIMED, ""));
    change(
        &mut s,
        "INSERT INTO events VALUES (1, 'b', 20); INSERT INTO sales VALUES (2, 1); UPDATE sales SET amount = 1",
    );
    s.run("SELECT weir.refresh('facts', full_refresh => true)");
    assert_eq!(members(&mut s), "a1 b3");
    change(&mut s, "UPDATE sales SET who = 2 WHERE sale = 1");
    assert_eq!(members(&mut s), "x2 b3");
}

#[test]
fn the_time_may_have_another_type_than_the_sequence() {
    let cases = [
        ("seq", "(0, 10)", "numeric", "(9.6, 10)"),
        ("seq", "(0, 10)", "bigint", "(9, 10)"),
        (
            "seq",
            "('2026-01-01'::date, '2026-01-10'::date)",
            "timestamptz",
            "('2026-01-09 14:59Z', '2026-01-09 15:00Z')",
        ),
        (
            "seq",
            "('2026-01-01Z'::timestamptz, '2026-01-09 15:00Z'::timestamptz)",
            "date",
            "('2026-01-09', '2026-01-10')",
        ),
        (
            "seq",
            "('2026-01-01'::timestamp(0), '2026-01-10'::timestamp(0))",
            "timestamp",
            "('2026-01-09 23:59:59.9', '2026-01-10')",
        ),
        ("seq, id", "(0, 10)", "int", "(9, 10)"),
    ];
    for (sequence_by, sequences, at, times) in cases {
        let mut s = session();
        s.run(&format!(
            "SET TimeZone = 'Asia/Tokyo';
             CREATE TABLE given (first, second) AS VALUES {sequences};
             CREATE TABLE events AS SELECT 1 AS id, 'a' AS name, first AS seq FROM given;
             CREATE TABLE sales AS SELECT v.sale, 1 AS who, v.at::{at} FROM (VALUES {times}) t (a, b), LATERAL (VALUES (1, a), (2, b)) v (sale, at);
             SELECT weir.create_auto_cdc_flow('dim', 'events', '{{id}}', '{sequence_by}', 2, surrogate_key => 'dim_key')"
        ));
        s.run(&define(TIMED, ""));
        s.run("SET TimeZone = 'America/Lima'");
        change(
            &mut s,
            "INSERT INTO events SELECT 1, 'b', second FROM given; INSERT INTO sales SELECT 3, 2, at FROM sales LIMIT 1",
        );
        assert_eq!(members(&mut s), "a1 b2 ?3", "{sequences} and {times}");
    }
}

#[test]
fn composite_keys_in_two_roles() {
    let mut s = session();
    s.run(
        r#"CREATE TABLE places ("Country" text, code int, name text); INSERT INTO places VALUES ('no', 1, 'Oslo'), ('no', NULL, 'At sea');
           CREATE TABLE trips (trip int, leg int, country varchar(2), origin bigint, goal smallint);
           SELECT weir.create_auto_cdc_flow('dim', 'places', '{Country,code}', surrogate_key => 'dim_key');
           SELECT weir.create_fact_flow('facts', 'TABLE trips', '{trip,leg}',
               '[{"dimension": "dim", "on": {"code": "origin", "Country": "country"}, "as": "From"},
                 {"dimension": "dim", "on": {"code": "goal", "Country": "country"}, "as": "To"}]')"#,
    );
    change(
        &mut s,
        "INSERT INTO trips VALUES (1, NULL, 'no', 1, NULL), (1, 1, NULL, 5, 5), (2, 1, NULL, NULL, 5)",
    );
    assert_eq!(
        change(&mut s, "UPDATE trips SET goal = 1, origin = NULL WHERE leg IS NULL"),
        "incremental|0|1|0"
    );
    s.assert_rows(r#"SELECT "From", "To" FROM facts ORDER BY trip, leg"#, &["3|3", "2|1", "NULL|3"]);
    s.assert_rows("SELECT count(*) FROM dim", &["3"]);
}

#[test]
fn keys_are_compared_as_their_own_columns_compare_them() {
    let mut s = session();
    s.run(
        "CREATE EXTENSION citext; CREATE TABLE people (id citext, name text); CREATE TABLE sales (sale numeric, who text);
         SELECT weir.create_auto_cdc_flow('dim', 'people', '{id}', surrogate_key => 'dim_key')",
    );
    s.run(&define(UNTIMED, ""));
    change(&mut s, "INSERT INTO sales VALUES (1.0, 'Ab'), (2, 'AB')");
    assert_eq!(
        change(&mut s, "INSERT INTO people VALUES ('ab', 'a'); UPDATE sales SET sale = 1.00 WHERE sale = 1"),
        "incremental|0|1|0"
    );
    assert_eq!(members(&mut s), "a1 a1");
}

#[test]
fn a_partitioned_dimension() {
    let mut s = session();
    s.run(
        "CREATE TABLE dim (dim_key bigint GENERATED BY DEFAULT AS IDENTITY, id int, name text, __start_at int, __end_at int)
             PARTITION BY RANGE (__start_at);
         CREATE TABLE recent PARTITION OF dim FOR VALUES FROM (20) TO (MAXVALUE); CREATE TABLE rest PARTITION OF dim DEFAULT",
    );
    super::open_shop(&mut s, 2);
    s.run("INSERT INTO sales VALUES (1, 1, 15), (2, 1, 25)");
    s.run(&define(TIMED, ""));
    change(&mut s, "INSERT INTO events VALUES (1, 'b', 20)");
    change(&mut s, "INSERT INTO events VALUES (1, 'a', 10)");
    assert_eq!(members(&mut s), "a2 b1");
    change(&mut s, "INSERT INTO events VALUES (1, 'a', 20)");
    assert_eq!(members(&mut s), "a2 a2");
}

#[test]
fn a_repeated_or_null_key_changes_nothing() {
    let mut s = shop(2);
    s.run("INSERT INTO sales VALUES (1, 1, 1)");
    s.run(&define(TIMED, ""));
    for (rows, state, text) in [
        ("(1, 2, 2)", "23505", "Key (sale)=(1) comes more than once"),
        ("(2, 2, 2), (2, 2, 2)", "23505", "Key (sale)=(2) comes more than once"),
        ("(NULL, 2, 2)", "23502", "(sale, who, at, amount)=(null, 2, 2, null)"),
    ] {
        s.run(&format!("INSERT INTO sales VALUES (0, 2, 2), {rows}"));
        s.error("SELECT weir.refresh('facts')").assert(state, text);
        s.error("SELECT weir.refresh('facts', full_refresh => true)").assert(state, text);
        s.assert_rows("SELECT (SELECT count(*) FROM facts), count(*) FROM dim", &["1|1"]);
        assert_eq!(change(&mut s, "DELETE FROM sales WHERE who = 2"), "incremental|0|0|0");
    }
}

#[test]
fn any_query_will_do() {
    let queries = [
        ("SELECT who AS sale, who, max(at) AS at, sum(amount) FROM sales GROUP BY who", "incremental"),
        ("SELECT sale, who, at FROM sales WHERE random() < 2", "full"),
    ];
    for (query, strategy) in queries {
        let mut s = shop(2);
        s.run("INSERT INTO events VALUES (1, 'a', 10), (1, 'b', 20); INSERT INTO sales VALUES (1, 1, 15, 1), (2, 2, 15, 1)");
        s.run(&format!("SELECT weir.create_fact_flow('facts', '{query}', '{{sale}}', '[{TIMED}]')"));
        let written = change(
            &mut s,
            "UPDATE sales SET at = 25 WHERE who = 1; UPDATE sales SET sale = 3, who = 3 WHERE who = 2",
        );
        assert_eq!(written, format!("{strategy}|1|1|1"));
        assert_eq!(members(&mut s), "b2 ?4");
    }
}

#[test]
fn a_large_batch_spills() {
    let mut s = shop(2);
    s.run(&define(TIMED, ""));
    s.run("SET work_mem = '64kB'");
    let written = change(&mut s, "INSERT INTO sales SELECT i, i % 3000, i FROM generate_series(1, 6000) i");
    assert_eq!(written, "incremental|6000|0|0");
    let written = change(
        &mut s,
        "INSERT INTO events SELECT i, seq, seq FROM generate_series(0, 2999) i, (VALUES (0), (3001)) v (seq)",
    );
    assert_eq!(written, "incremental|0|3000|0");
    s.assert_rows("SELECT count(*) FROM facts JOIN dim USING (dim_key) WHERE id = who AND int4range(__start_at, __end_at) @> at", &["6000"]);
}

#[test]
fn facts_move_when_the_dimensions_times_get_a_zone() {
    let mut s = session();
    s.run(
        "SET TimeZone = UTC; CREATE TABLE events (id int, name text, seq timestamp);
         INSERT INTO events VALUES (1, 'a', '2026-01-01'), (1, 'b', '2026-01-02 12:00');
         CREATE TABLE sales (sale int, who int, at timestamptz); INSERT INTO sales VALUES (1, 1, '2026-01-02 11:30');
         SELECT weir.create_auto_cdc_flow('dim', 'events', '{id}', 'seq', 2, columns => '{name}', surrogate_key => 'dim_key')",
    );
    s.run(&define(TIMED, ""));
    assert_eq!(members(&mut s), "a1");
    change(&mut s, "SET TimeZone = 'Europe/Oslo'; ALTER TABLE events ALTER seq TYPE timestamptz");
    assert_eq!(members(&mut s), "b2");
}
