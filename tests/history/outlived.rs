//! The values of a column that the source has dropped.

use super::*;

const FULL: &str = "SELECT weir.refresh('h', full_refresh => true)";
const NAMES: &str =
    "SELECT string_agg(coalesce(name, '-'), ' ' ORDER BY id, to_jsonb(h) -> '__start_at') FROM h";

#[test]
fn an_event_that_is_read_again_keeps_them() {
    let recreate = format!("SELECT weir.drop_flow('h', 'h'); {}", log_flow("ARGUMENTS"));
    let replace = log_flow("ARGUMENTS, query => 'SELECT id, seq, op FROM events', replace => true");
    for (arguments, expected) in [
        ("scd_type => 1", "b"),
        ("scd_type => 1, ignore_null_updates => true", "b"),
        ("scd_type => 2", "a b"),
        ("scd_type => 2, track_history_except => '{name}'", "b"),
    ] {
        let mut session = with_log();
        for again in [
            "UPDATE events SET op = 'I'",
            "INSERT INTO events TABLE events",
            "ALTER TABLE events ADD p uuid DEFAULT gen_random_uuid(); ALTER TABLE h DROP p",
            "ALTER TABLE events ADD name text; UPDATE events SET op = 'I'",
            "ALTER TABLE events ADD name text DEFAULT 'unknown'; UPDATE events SET op = 'I'",
            GAP,
            FULL,
            &format!("{FULL}; ALTER TABLE events ADD name text"),
            &recreate,
            &replace,
        ] {
            let is_renewed = again.contains("create_auto");
            if is_renewed && arguments.contains("{name}") {
                continue;
            }
            session.run(&log_flow(arguments));
            play(&mut session, "a@10 a@15 b@20");
            session.run("ALTER TABLE events DROP name");
            session.run(&again.replace("ARGUMENTS", arguments));
            session.run("SELECT weir.refresh('h')");
            assert_eq!(session.value(NAMES), expected, "{arguments}: {again}");
            session.run("DROP TABLE h, events; CREATE TABLE events (id int, name text, seq int, op text)");
        }
    }
}

#[test]
fn late_events_split_such_versions_and_a_column_that_returns_is_followed() {
    let mut session = with_log();
    session.run(&log_flow("scd_type => 2"));
    play(&mut session, "a@10 a@20 b@30");
    session.run("ALTER TABLE events DROP name");
    session.assert_rows("SELECT * FROM weir.verify('h')", &[]);
    change(&mut session, &["UPDATE events SET op = 'I'; INSERT INTO events VALUES (1, 15)"]);
    assert_eq!(versions(&mut session), "a[10,15) [15,20) a[20,30) b[30,)");
    change(&mut session, &["ALTER TABLE events ADD name text; INSERT INTO events VALUES (1, 40, 'I', 'c')"]);
    change(&mut session, &["UPDATE events SET name = CASE seq WHEN 10 THEN 'mended' END"]);
    assert_eq!(versions(&mut session), "mended[10,15) [15,20) a[20,30) b[30,40) [40,)");
    session.assert_rows("SELECT DISTINCT difference FROM weir.verify('h')", &["unverifiable"]);
    session.error(FULL).assert("55000", "Column \"name\"");
}

#[test]
fn a_flow_that_lets_go_of_a_column_so_that_it_can_be_dropped_keeps_them() {
    let mut session = with_log();
    let define = |sequence, column| {
        flow("events", &format!("'{sequence}', 2, columns => '{{{column}}}', replace => true"))
    };
    session.run(&define("seq", "name"));
    play(&mut session, "a@10 b@20");
    session.error(&define("seq + 1", "op")).assert("55000", "drop the column from h");
    session.run(&define("seq", "op"));
    session.run("ALTER TABLE events DROP name");
    assert_eq!(versions(&mut session), "a[10,20) b[20,)");
    session.run(&format!("ALTER TABLE h DROP name; {FULL}"));
    session.assert_rows("TABLE h", &["1|10|NULL|U"]);
}

#[test]
fn a_mirrors_row_keeps_them_until_a_new_version_starts() {
    for (arguments, expected) in [
        ("scd_type => 1", "a b"),
        ("scd_type => 2, track_history => '{op}'", "a b - -"),
        ("scd_type => 2, track_history_except => '{seq}'", "a b - -"),
    ] {
        let mut session = with_log();
        session.run("INSERT INTO events VALUES (1, 'a', 0, 'x'), (2, 'b', 0, 'x')");
        session.run(&flow("events", arguments));
        session.run("ALTER TABLE events DROP name");
        change(&mut session, &["UPDATE events SET seq = 1", "UPDATE events SET seq = 0"]);
        session.run(GAP);
        session.run("SELECT weir.refresh('h')");
        session.assert_rows("SELECT id, name, seq FROM h ORDER BY id", &["1|a|0", "2|b|0"]);
        change(&mut session, &["UPDATE events SET op = 'y' WHERE id = 2", "UPDATE events SET op = 'x'"]);
        assert_eq!(session.value(NAMES), expected, "{arguments}");
        session.assert_rows("SELECT * FROM weir.verify('h')", &[]);
    }
}

#[test]
fn a_type_1_mirror_follows_a_column_that_returns() {
    let mut session = with_products();
    session.run(&flow("products", "scd_type => 1"));
    session.run("ALTER TABLE products DROP name, ADD name text DEFAULT 'new'; SELECT weir.refresh('h')");
    session.assert_same("TABLE h", "TABLE products");
    assert_eq!(rebuild(&mut session), "0|0|0");
}

#[test]
fn a_snapshot_that_no_longer_has_a_column_leaves_its_values() {
    for scd_type in 1..=2 {
        let mut session = with_products();
        let define = |query| {
            format!("SELECT weir.create_snapshot_flow('h', '{query}', '{{id}}', {scd_type}, replace => true)")
        };
        session.run(&define("TABLE products"));
        session.run(&define("SELECT id FROM products"));
        session.run("ALTER TABLE products DROP name; INSERT INTO products VALUES (3)");
        session.assert_rows("SELECT rows_inserted, rows_updated FROM weir.refresh('h')", &["1|0"]);
        assert_eq!(session.value(NAMES), "lamp desk -");
        session.assert_rows("SELECT * FROM weir.verify('h')", &[]);
    }
}

#[test]
fn new_rows_have_null_there_whatever_its_domain() {
    let mut session = with_products();
    session.run("CREATE DOMAIN label AS text NOT NULL; ALTER TABLE products ALTER name TYPE label");
    session.run(&flow("products", "scd_type => 2"));
    change(&mut session, &["ALTER TABLE products DROP name; INSERT INTO products VALUES (3)"]);
    assert_eq!(session.value(NAMES), "lamp desk -");
}

#[test]
fn a_flow_that_takes_up_a_new_column_of_that_name_keeps_them() {
    let mut session = with_log();
    let define = |columns| flow("events", &format!("'seq', 2, columns => '{{{columns}}}', replace => true"));
    session.run(&define("name"));
    play(&mut session, "a@10 b@20");
    session.run(&format!("{}; ALTER TABLE events DROP name, ADD name text", define("op")));
    session.run(&define("op,name"));
    change(&mut session, &["INSERT INTO events VALUES (1, 30, 'U', 'c')"]);
    assert_eq!(versions(&mut session), "a[10,20) b[20,30) c[30,)");
}

#[test]
fn a_full_refresh_does_not_round_a_mirrors_closed_versions() {
    let mut session = weir_testkit::session();
    session.run("CREATE TABLE prices (id int, name numeric); SELECT weir.enable_change_feed('prices')");
    session.run(&flow("prices", "scd_type => 2"));
    session.run("INSERT INTO prices VALUES (1, 1.25)");
    session.run("UPDATE prices SET name = 2.25");
    session.run("ALTER TABLE prices ALTER name TYPE numeric(5, 1); SELECT weir.refresh('h')");
    assert_eq!(story(&mut session), "1:1.25 1:2.25 1:2.3*");
    session.error(FULL).assert("55000", "Column \"name\"");
}
