//! Changing a flow's definition.

use super::*;

#[test]
fn the_same_definition_changes_nothing() {
    let mut session = with_log();
    session.run(&log_flow("scd_type => 2"));
    play(&mut session, "a@10 b@20");
    let rows = session.rows("SELECT ctid, xmin FROM h");
    session.error(&log_flow("scd_type => 2")).assert("42710", "replace => true");
    session.run(&log_flow("scd_type => 2, replace => true"));
    assert_eq!(session.rows("SELECT ctid, xmin FROM h"), rows);
    session.error(&log_flow("scd_type => 1, replace => true")).assert("22023", "scd_type");
}

#[test]
fn a_whole_log_is_rebuilt_and_a_purged_one_continued() {
    let mut session = with_log();
    let shaped = |name: &str| {
        log_flow(&format!(
            "scd_type => 2, replace => true, query => $$SELECT id, {name} AS name, seq, op FROM events$$"
        ))
    };
    session.run(&log_flow("scd_type => 2"));
    play(&mut session, "a@10 b@20");
    session.run(&shaped("upper(name)"));
    assert_eq!(versions(&mut session), "A[10,20) B[20,)");
    session.run("INSERT INTO events VALUES (1, 'c', 30); DELETE FROM events");
    session.run(&shaped("name || '!'"));
    play(&mut session, "d@40");
    assert_eq!(versions(&mut session), "A[10,20) B[20,30) C[30,40) d![40,)");
    let resequenced =
        flow("events", "scd_type => 2, sequence_by => '-seq', columns => '{name}', replace => true");
    session.error(&resequenced).assert("55000", "would lose history");
}

#[test]
fn a_stuck_log_gets_past_its_bad_event_with_nothing_lost() {
    let mut session = with_log();
    for (query, expected) in [
        ("SELECT * FROM events WHERE seq IS NOT NULL", "a[10,20) b[20,30) c[30,40) d[40,)"),
        (
            "SELECT id, name, coalesce(seq, 0) AS seq, op FROM events",
            "bad[0,10) a[10,20) b[20,30) c[30,40) d[40,)",
        ),
    ] {
        session.run(&log_flow("scd_type => 2"));
        play(&mut session, "a@10");
        session.run("INSERT INTO events VALUES (1, 'b', 20), (1, 'bad', NULL)");
        session.run("DELETE FROM events; INSERT INTO events VALUES (1, 'c', 30)");
        failed_refresh(&mut session).assert("23502", "replace => true");
        session.run(&log_flow(&format!("scd_type => 2, query => '{query}', replace => true")));
        play(&mut session, "d@40");
        assert_eq!(versions(&mut session), expected);
        session.run("DROP TABLE h; TRUNCATE events");
    }
}

#[test]
fn a_stuck_mirror_keeps_every_unread_version() {
    let mut session = with_log();
    for populate in [true, false] {
        session.run("INSERT INTO events VALUES (1, 'a')");
        session.run(&flow("events", &format!("scd_type => 2, populate => {populate}")));
        session.run("UPDATE events SET name = 'b'; INSERT INTO events VALUES (NULL, 'bad')");
        session.run("UPDATE events SET name = 'c' WHERE id = 1");
        failed_refresh(&mut session).assert("23502", "has a null key");
        session.run(&flow(
            "events",
            "scd_type => 2, query => 'SELECT id, name FROM events WHERE id IS NOT NULL', replace => true",
        ));
        change(&mut session, &["UPDATE events SET name = 'd'"]);
        assert_eq!(story(&mut session), "1:a 1:b 1:c 1:d*");
        session.run("DROP TABLE h; TRUNCATE events");
    }
}

#[test]
fn a_stuck_flow_cannot_read_a_column_that_was_not_recorded() {
    let mut session = with_log();
    let define = |rest: &str| {
        flow("events", &format!("sequence_by => 'seq', columns => '{{name}}', replace => true{rest}"))
    };
    session.run(&define(""));
    session.run("INSERT INTO events VALUES (1, 'a', 10, 'U'), (1, 'bad', NULL, 'X'); DELETE FROM events");
    let error = session.error(&define(", query => $$SELECT * FROM events WHERE op = 'U'$$"));
    error.assert("55000", "lack column \"op\"").assert("55000", r#""id", "name", "seq""#);
    session.run(&define(", query => 'SELECT id, name, seq FROM events WHERE seq IS NOT NULL'"));
    session.assert_rows("TABLE h", &["1|a"]);
}

#[test]
fn a_stuck_flow_takes_a_mended_sequence_if_its_log_is_whole() {
    let mut session = with_log();
    let define = |sequence| {
        flow(
            "events",
            &format!("scd_type => 2, sequence_by => '{sequence}', columns => '{{name}}', replace => true"),
        )
    };
    session.run(&define("seq"));
    play(&mut session, "a@10");
    session.run("INSERT INTO events VALUES (1, 'undated', NULL)");
    session.error(&define("coalesce(seq + 1, 0)")).assert("55000", "would lose history");
    session.run(&define("coalesce(seq, 0)"));
    assert_eq!(versions(&mut session), "undated[0,10) a[10,)");
}

#[test]
fn the_cast_that_a_text_sequence_is_refused_with_works() {
    let mut session = with_log();
    session.run("ALTER TABLE events ALTER seq TYPE text");
    for scd_type in 1..=2 {
        let define = |sequence| flow("events", &format!("'{sequence}', {scd_type}, replace => true"));
        session.run(&define("seq"));
        play(&mut session, "a@8 b@9");
        change(&mut session, &["INSERT INTO events VALUES (2, 'x', '5')"]);
        session.run("DELETE FROM events; INSERT INTO events VALUES (1, 'c', '10')");
        failed_refresh(&mut session).assert("42804", "::bigint");
        session.run(&define("seq::bigint"));
        change(&mut session, &["INSERT INTO events VALUES (2, 'late', '4')"]);
        match scd_type {
            1 => session.assert_rows("SELECT name FROM h ORDER BY id", &["c", "x"]),
            _ => assert_eq!(versions(&mut session), "a[8,9) b[9,10) c[10,) late[4,5) x[5,)"),
        }
        session.run("DROP TABLE h; TRUNCATE events");
    }
}

#[test]
fn a_flow_that_has_not_run_takes_any_source() {
    let mut session = with_products();
    session.run("CREATE TABLE draft (LIKE products); INSERT INTO draft VALUES (9, 'x')");
    session.run(&flow("draft", "scd_type => 2, populate => false"));
    session.run(&flow("products", "scd_type => 2, name => 'h', replace => true"));
    assert_eq!(story(&mut session), "1:lamp* 2:desk*");
    session.assert_rows("SELECT source FROM weir.feeds", &["products"]);
}

#[test]
fn a_column_goes_on_filling_its_own_after_a_rename() {
    for (rename, key) in [
        ("products RENAME name TO title", "id"),
        ("products RENAME id TO number", "number"),
        ("h RENAME name TO title", "id"),
        ("h RENAME id TO number", "id"),
    ] {
        let mut session = with_products();
        session.run(&flow("products", "scd_type => 2"));
        session.run(&format!("ALTER TABLE {rename}"));
        let rows = session.rows("TABLE h ORDER BY 1");
        session.run(&format!(
            "SELECT weir.create_auto_cdc_flow('h', 'products', '{{{key}}}', NULL, 2, 'false', replace => true)"
        ));
        assert_eq!(session.rows("TABLE h ORDER BY 1"), rows, "{rename}");
    }
}

#[test]
fn a_mirror_gains_a_column_from_now_on() {
    let mut session = with_products();
    session.run("ALTER TABLE products ADD price int DEFAULT 5");
    session.run(&flow("products", "scd_type => 2, columns => '{name}'"));
    session.run("UPDATE products SET name = 'light' WHERE id = 1");
    session.run(&flow("products", "scd_type => 2, replace => true"));
    change(&mut session, &["UPDATE products SET price = 6"]);
    session.assert_rows(
        "SELECT name, price FROM h WHERE id = 1 ORDER BY __start_at",
        &["lamp|NULL", "light|NULL", "light|5", "light|6"],
    );
}

#[test]
fn late_events_stay_late_when_ignore_null_updates_changes() {
    let mut session = with_log();
    let define =
        |ignores| flow("events", &format!("'seq', ignore_null_updates => {ignores}, replace => true"));
    session.run(&define(false));
    play(&mut session, "a@10");
    session.run("DELETE FROM events");
    session.run(&define(true));
    play(&mut session, "late@5; @20; late@7");
    session.assert_rows("SELECT name, seq FROM h", &["a|20"]);
    play(&mut session, "b@12; @30; late@11");
    session.run("DELETE FROM events");
    session.run(&define(false));
    play(&mut session, "late@25");
    session.assert_rows("SELECT name, seq FROM h", &["b|30"]);
}

#[test]
fn a_rebuild_forgets_a_truncate_that_no_longer_is_one() {
    let mut session = with_log();
    session.run(&log_flow("apply_as_truncate => $$op = 'T'$$"));
    change(&mut session, &["INSERT INTO events VALUES (1, 'a', 10, 'U'), (2, 'b', 20, 'T')"]);
    session.run(&log_flow("replace => true"));
    session.assert_rows("TABLE h ORDER BY id", &["1|a", "2|b"]);
}

#[test]
fn a_text_part_of_a_sequence_can_be_cast_too() {
    let mut session = with_log();
    session.run("ALTER TABLE events ALTER seq TYPE text");
    let define =
        |sequence| flow("events", &format!("'{sequence}, id', 2, columns => '{{name}}', replace => true"));
    session.run(&define("seq"));
    play(&mut session, "a@9");
    session.run("DELETE FROM events; INSERT INTO events VALUES (1, 'b', '10')");
    failed_refresh(&mut session).assert("42804", "::bigint");
    session.run(&define("seq::bigint"));
    assert_eq!(versions(&mut session), "a[(9,1),(10,1)) b[(10,1),)");
    session.run("DROP TABLE h");
    session.assert_rows("SELECT typname FROM pg_type WHERE typname ~ '^h_sequence'", &[]);
}
