//! Logs of events.

use super::*;

#[test]
fn late_events_take_their_place() {
    let mut session = with_log();
    for (script, expected) in [
        ("a@10 c@20; b@15", "a[10,15) b[15,20) c[20,)"),
        ("a@10 b@30; delete@20", "a[10,20) b[30,)"),
        ("delete@20; x@10", "x[10,20)"),
        ("a@5 a@10 a@15 c@20; b@12", "a[5,12) b[12,15) a[15,20) c[20,)"),
        ("@10; @20; a@30; @40", "[10,30) a[30,40) [40,)"),
        ("a@10 delete@20 a@30; a@10; delete@20", "a[10,20) a[30,)"),
    ] {
        session.run(&log_flow("scd_type => 2"));
        play(&mut session, script);
        assert_eq!(versions(&mut session), expected, "{script}");
        session.run("DROP TABLE h; TRUNCATE events");
    }
}

#[test]
fn a_deleted_key_stays_deleted_after_the_log_is_purged() {
    let mut session = with_log();
    session.run(&log_flow("scd_type => 1"));
    play(&mut session, "a@10; delete@20");
    change(&mut session, &["TRUNCATE events"]);
    play(&mut session, "a@10; b@19");
    session.assert_rows("TABLE h", &[]);
    play(&mut session, "c@21");
    session.assert_rows("TABLE h", &["1|c"]);
}

#[test]
fn an_updated_row_is_an_event_and_a_deleted_one_is_not() {
    let mut session = with_log();
    session.run(&log_flow("scd_type => 2"));
    play(&mut session, "a@10");
    change(&mut session, &["UPDATE events SET name = 'b', seq = 20", "DELETE FROM events"]);
    assert_eq!(versions(&mut session), "a[10,20) b[20,)");
}

#[test]
fn the_last_of_a_tie_wins_and_is_counted() {
    let mut session = with_log();
    for scd_type in 1..=2 {
        session.run(&log_flow(&format!("scd_type => {scd_type}")));
        play(&mut session, "a@10; a@10; b@10 c@10");
        session.assert_rows("SELECT name FROM h", &["c"]);
        session.assert_rows("SELECT ties FROM weir.refresh_log ORDER BY started_at", &["0", "0", "0", "2"]);
        session.run("DROP TABLE h; TRUNCATE events");
    }
}

#[test]
fn a_truncate_removes_what_came_before_it_whenever_that_arrives() {
    let mut session = with_log();
    session.run(&log_flow("apply_as_truncate => $$op = 'T'$$"));
    change(&mut session, &["INSERT INTO events VALUES (1, 'old', 10), (2, 'new', 30)"]);
    change(&mut session, &["INSERT INTO events VALUES (NULL, NULL, 20, 'T')"]);
    change(&mut session, &["INSERT INTO events VALUES (3, 'late', 15), (4, 'tied', 20)"]);
    session.assert_rows("TABLE h ORDER BY id", &["2|new", "4|tied"]);
    play(&mut session, "truncate@20");
    session.assert_rows("TABLE h", &["2|new"]);
    assert_eq!(rebuild(&mut session), "0|0|0");
}

#[test]
fn a_bad_event_is_shown_and_nothing_is_applied() {
    let mut session = with_log();
    for (event, fault, row) in [
        ("NULL, 'x', 20, 'U'", "has a null key", "(id, name)=(null, x)"),
        ("NULL, 'x', 20, 'D'", "has a null key", "(id, name)=(null, x)"),
        ("2, 'x', NULL, 'U'", "has a null sequence", "(id, name)=(2, x)"),
        ("2, 'x', NULL, 'T'", "a truncate with a null sequence", "(id, name)=(2, x)"),
    ] {
        session.run(&log_flow("apply_as_truncate => $$op = 'T'$$"));
        session.run(&format!("INSERT INTO events VALUES (1, 'a', 10, 'U'), ({event})"));
        failed_refresh(&mut session)
            .assert("23502", fault)
            .assert("23502", row)
            .assert("23502", "replace => true");
        session.assert_rows("TABLE h", &[]);
        session.assert_rows("SELECT pending_changes FROM weir.datasets", &["2"]);
        session.run("DROP TABLE h; TRUNCATE events");
    }
    session.run("INSERT INTO events VALUES (1, 'a', 10, NULL)");
    session.error(&flow("events", "sequence_by => 'seq, op'")).assert("23502", "has a null sequence");
}

#[test]
fn text_that_would_sort_wrongly_is_refused_with_the_cast() {
    let mut session = with_log();
    session.run("ALTER TABLE events ALTER seq TYPE text");
    for (first, second, cast) in [("12-31-2026", "01-01-2027", "to_timestamp("), ("9", "10", "::bigint")] {
        session.run(&format!("INSERT INTO events VALUES (1, 'a', '{first}'), (1, 'b', '{second}')"));
        session.error(&log_flow("scd_type => 2")).assert("42804", cast);
        session.error(&flow("events", "sequence_by => 'id, seq'")).assert("42804", cast);
        session.run("TRUNCATE events");
    }
    session.run(&log_flow("scd_type => 2"));
    play(&mut session, "b@2027-01-01; a@2026-12-31");
    assert_eq!(versions(&mut session), "a[2026-12-31,2027-01-01) b[2027-01-01,)");
}

#[test]
fn text_times_whose_fractions_differ_in_width_are_refused() {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE TABLE events (id int, seq text);
         INSERT INTO events VALUES (1, '2026-01-01T10:00:00Z'), (1, '2026-01-01T10:00:00.5Z')",
    );
    session.error(&flow("events", "sequence_by => 'seq'")).assert("42804", "::timestamptz");
    session.run(&flow("events", "sequence_by => 'seq::timestamptz'"));
    session.assert_rows("SELECT seq FROM h", &["2026-01-01T10:00:00.5Z"]);
}

#[test]
fn the_servers_own_text_times_pass_where_they_sort_by_bytes() {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE TABLE events (id int, seq text COLLATE \"C\");
         INSERT INTO events VALUES (1, '2026-01-01 10:00:00.5+00'), (1, '2026-01-01 10:00:00+00')",
    );
    session.run(&flow("events", "sequence_by => 'seq'"));
    session.assert_rows("SELECT seq FROM h", &["2026-01-01 10:00:00.5+00"]);
}

#[test]
#[cfg_attr(not(feature = "icu"), ignore = "needs ICU, which this server was built without")]
fn they_are_refused_where_a_point_sorts_before_a_plus() {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE COLLATION english (provider = icu, locale = 'en'); CREATE TABLE events (id int, seq text COLLATE english);
         INSERT INTO events VALUES (1, '2026-01-01 10:00:00.5+00'), (1, '2026-01-01 10:00:00+00')",
    );
    session.assert_rows("SELECT max(seq) FROM events", &["2026-01-01 10:00:00+00"]);
    session.error(&flow("events", "sequence_by => 'seq'")).assert("42804", "::timestamptz");
}

#[test]
fn a_backfill_runs_once_beside_the_live_flow() {
    let mut session = with_log();
    session.run(&log_flow("scd_type => 2"));
    play(&mut session, "c@30");
    session.run("CREATE TABLE archive (LIKE events); INSERT INTO archive VALUES (1, 'a', 10), (1, 'c', 20)");
    session.run(&flow("archive", &format!("{LOG}, scd_type => 2, once => true")));
    session.run("INSERT INTO archive VALUES (1, 'ignored', 15)");
    play(&mut session, "d@40");
    assert_eq!(versions(&mut session), "a[10,20) c[20,40) d[40,)");
    session.assert_rows("SELECT flow FROM weir.flows ORDER BY 1", &["h", "h_from_archive"]);
    session.assert_rows("SELECT source FROM weir.feeds", &["events"]);
    session.run("DROP TABLE archive CASCADE");
    play(&mut session, "b@15");
    assert_eq!(versions(&mut session), "a[10,15) b[15,20) c[20,40) d[40,)");
}

#[test]
fn a_query_unpacks_events_and_looks_up_other_tables() {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE TABLE inbox (body jsonb); CREATE TABLE names (code text, name text); INSERT INTO names VALUES ('x', 'lamp')",
    );
    session.run(&flow(
        "inbox",
        "sequence_by => 'seq', scd_type => 2, except_columns => '{seq}', query => $$
         SELECT e.id, n.name, e.seq FROM inbox i CROSS JOIN jsonb_to_recordset(i.body) e (id int, code text, seq int)
         LEFT JOIN names n USING (code);$$",
    ));
    change(
        &mut session,
        &[r#"INSERT INTO inbox VALUES ('[{"id":1,"code":"x","seq":1}, {"id":1,"code":"y","seq":2}]')"#],
    );
    assert_eq!(versions(&mut session), "lamp[1,2) [2,)");
}

#[test]
fn a_late_event_of_a_long_history_writes_two_rows() {
    let mut session = with_log();
    session.run("INSERT INTO events SELECT 1, n, n * 10 FROM generate_series(1, 5000) n");
    session.run(&log_flow("scd_type => 2"));
    session.run("INSERT INTO events VALUES (1, 'late', 15)");
    session.assert_rows("SELECT rows_read, rows_inserted, rows_updated FROM weir.refresh('h')", &["1|1|1"]);
}

#[test]
fn a_backfill_may_read_a_view() {
    let mut session = with_log();
    session.run("INSERT INTO events VALUES (1, 'a', 10), (1, 'b', 20); CREATE VIEW old AS TABLE events");
    session.run(&flow("old", &format!("{LOG}, scd_type => 2, once => true")));
    play(&mut session, "c@30");
    assert_eq!(versions(&mut session), "a[10,20) b[20,)");
    session.run(&log_flow("scd_type => 2"));
    assert_eq!(versions(&mut session), "a[10,20) b[20,30) c[30,)");
    assert_eq!(rebuild(&mut session), "0|0|0");
}

#[test]
fn a_table_is_made_again_with_a_composite_sequence() {
    let mut session = with_log();
    for (first, expected) in [("a@1", "a[(1,1),)"), ("b@2", "b[(2,1),)")] {
        session.run(&flow("events", "'seq, id', 2, columns => '{name}'"));
        play(&mut session, first);
        assert_eq!(versions(&mut session), expected);
        session.run("DROP TABLE h; TRUNCATE events");
    }
}
