//! Changes of type that give a log's rows other values.

use super::*;

#[test]
fn events_cannot_be_given_other_keys_or_sequences() {
    for arguments in ["scd_type => 1", "scd_type => 2", "scd_type => 2, query => 'TABLE events'"] {
        let mut session = with_log();
        session.run(&log_flow(arguments));
        play(&mut session, "a@10 b@20");
        if !arguments.contains("query") {
            session.run("ALTER TABLE events RENAME id TO who");
        }
        let key = if arguments.contains("query") { "id" } else { "who" };
        for change in ["seq TYPE bigint USING seq * 1000", &format!("{key} TYPE text USING 'c' || {key}")] {
            session
                .error(&format!("ALTER TABLE events ALTER {change}"))
                .assert("2BP01", "count a second time");
        }
        session.run(&format!(
            "ALTER TABLE events ALTER seq TYPE bigint USING seq + 0, ALTER {key} TYPE text, ALTER name TYPE text USING upper(name)"
        ));
        refresh(&mut session);
        session.assert_rows("SELECT max(name) FROM h", &["B"]);
        session.assert_rows("SELECT * FROM weir.verify('h')", &[]);
    }
}

#[test]
fn timestamps_get_a_zone_as_the_hint_says() {
    let mut session = with_log();
    session.run("SET TimeZone = UTC; ALTER TABLE events ALTER seq TYPE timestamp USING NULL");
    session.run(&log_flow("scd_type => 2"));
    play(&mut session, "a@2026-01-01T10:00:00.4 b@2026-01-01T10:30");
    for change in ["timestamptz USING seq AT TIME ZONE 'Europe/Oslo'", "timestamp(0)"] {
        session.error(&format!("ALTER TABLE events ALTER seq TYPE {change}")).assert("2BP01", "SET TimeZone");
    }
    session.run(
        "SET TimeZone = 'Europe/Oslo'; ALTER TABLE events ALTER seq TYPE timestamptz; SET TimeZone = UTC",
    );
    refresh(&mut session);
    session.assert_same("SELECT name, __start_at FROM h", "SELECT name, seq FROM events");
}

#[test]
fn two_keys_cannot_become_one() {
    for (scd_type, state) in [(1, "23505"), (2, "23P01")] {
        let mut session = weir_testkit::session();
        session.run("CREATE EXTENSION citext; CREATE TABLE events (id text, seq int)");
        session.run("INSERT INTO events VALUES ('a', 1), ('A', 2)");
        session.run(&flow("events", &format!("'seq', {scd_type}")));
        session.error("ALTER TABLE h ALTER id TYPE citext").assert(state, "id");
    }
}
