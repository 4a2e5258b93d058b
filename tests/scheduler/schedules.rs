//! Setting schedules, and what they refresh.

use weir_testkit::{Cluster, session, session_with_workers};

use super::{carry, copy, let_time_pass, on_refresh, state, view};

#[test]
fn every_kind_of_schedule_runs() {
    let mut s = session_with_workers();
    copy(&mut s, "a", "200 milliseconds");
    carry(&mut s, "a", 0);
    for (n, schedule) in [(1, "* * * * * *"), (2, "continuous")] {
        s.run(&format!("SELECT weir.set_schedule('a', '{schedule}')"));
        carry(&mut s, "a", n);
    }
    s.wait_for(
        &state("a", "kind, schedule, status, pending_changes"),
        &["materialized view|continuous|scheduled|0"],
    );
}

#[test]
fn nothing_runs_before_its_time_or_without_a_schedule() {
    // With one worker, a refresh that was already due can't be overtaken by the passing of time.
    let cluster = Cluster::builder().with_workers().set("pg_weir.max_workers", "1").start();
    let mut s = cluster.create_database().connect();
    copy(&mut s, "daily", "1 day");
    copy(&mut s, "ended", "continuous");
    copy(&mut s, "replaced", "continuous");
    s.run("SELECT weir.set_schedule('ended', NULL)");
    s.run(
        "SELECT weir.create_materialized_view('replaced', 'SELECT n FROM replaced_source', replace => true)",
    );
    let_time_pass(&mut s);
    for name in ["daily", "ended", "replaced"] {
        s.run(&format!("INSERT INTO {name}_source VALUES (1)"));
    }
    let_time_pass(&mut s);
    s.assert_rows(
        "SELECT dataset, status, pending_changes, next_refresh - now() BETWEEN '22 hours' AND '1 day'
         FROM weir.datasets WHERE dataset <> 'clock'::regclass ORDER BY dataset::text",
        &["daily|scheduled|1|t", "ended|manual|1|NULL", "replaced|manual|1|NULL"],
    );

    let next = s.value(&state("daily", "next_refresh"));
    s.run("SELECT weir.set_schedule('daily', '1 day')");
    s.assert_rows(&state("daily", "next_refresh"), &[&next]);
}

#[test]
fn cron_keeps_to_its_time_zone() {
    let mut s = session_with_workers();
    copy(&mut s, "a", "");
    s.run("SELECT weir.set_schedule('a', '30 9 1 jul *', 'America/New_York')");
    s.assert_rows(&state("a", "to_char(next_refresh, 'MM-DD HH24:MI')"), &["07-01 13:30"]);
    s.run("SET TIME ZONE 'America/New_York'; SELECT weir.set_schedule('a', '30 9 1 jan *'); RESET TIME ZONE");
    s.assert_rows(
        &state("a", "to_char(next_refresh, 'MM-DD HH24:MI'), time_zone"),
        &["01-01 14:30|America/New_York"],
    );
    s.run("SET timezone = '+02:00'; SELECT weir.set_schedule('a', '30 9 2 jan *'); RESET TIME ZONE");
    s.assert_rows(
        &state("a", "to_char(next_refresh, 'MM-DD HH24:MI'), time_zone"),
        &["01-02 11:30|UTC+02:00"],
    );
}

#[test]
fn bad_schedules_are_refused_by_name() {
    let mut s = session();
    copy(&mut s, "a", "");
    for text in [
        "",
        "often",
        "0",
        "5",
        "1 hour 30",
        "03:00",
        "1 day 03:00:00",
        "-1 day",
        "1 day -1 hour",
        "500 years",
        "infinity",
        "61 * * * *",
        "* * *",
        "0 0 31 2 *",
    ] {
        let message = format!("invalid schedule \"{text}\"");
        s.error(&format!("SELECT weir.set_schedule('a', '{text}')")).assert("22023", &message);
        s.error(&format!("SELECT weir.create_materialized_view('b', 'TABLE a', schedule => '{text}')"))
            .assert("22023", &message);
    }
    s.error("SELECT weir.set_schedule('a', '1 day', 'Mars/Olympus')")
        .assert("22023", "time_zone \"Mars/Olympus\"");
    s.error("SELECT weir.set_schedule('a', '0 3 * * *', '+02:00')").assert("22023", "is ambiguous");
    s.error("SELECT weir.set_schedule('a_source', '1 day')").assert("42809", "not a pg_weir dataset");
    s.error("SELECT weir.pause(NULL)").assert("22004", "dataset");
}

#[test]
fn a_schedule_refreshes_what_it_reads_unless_that_is_paused() {
    let mut s = session_with_workers();
    copy(&mut s, "a", "");
    view(&mut s, "b", "SELECT n FROM a", "1 day");
    view(&mut s, "c", "SELECT n FROM b", "100 milliseconds");
    s.run("INSERT INTO a_source VALUES (1)");
    s.wait_for("TABLE c", &["1"]);
    s.assert_rows(
        "SELECT count(DISTINCT x::text) FROM (SELECT xmin FROM a UNION ALL SELECT xmin FROM c) x",
        &["2"],
    );

    s.run("SELECT weir.pause('a')");
    let_time_pass(&mut s);
    s.run("INSERT INTO a_source VALUES (2)");
    let_time_pass(&mut s);
    s.assert_rows(&state("a", "status, pending_changes"), &["paused|1"]);

    s.run("SELECT weir.resume('a')");
    s.wait_for("TABLE c ORDER BY 1", &["1", "2"]);
}

#[test]
fn a_busy_source_does_not_starve_its_dependants() {
    let mut s = session_with_workers();
    copy(&mut s, "a", "continuous");
    // Each refresh brings the next.
    on_refresh(&mut s, "a", "INSERT INTO a_source VALUES (NEW.n + 1); PERFORM pg_sleep(0.03)");
    view(&mut s, "b", "SELECT n FROM a", "continuous");
    s.run("INSERT INTO a_source VALUES (1)");
    s.wait_for("SELECT count(*) > 3 FROM b", &["t"]);
}

#[test]
fn datasets_without_a_feed_are_recomputed() {
    let mut s = session_with_workers();
    s.run("CREATE TABLE a_source (n int)");
    s.run("SELECT weir.create_materialized_view('a', 'TABLE a_source', 'full', schedule => 'continuous')");
    s.run("SELECT weir.create_snapshot_flow('b', 'TABLE a_source', '{n}', schedule => '100 milliseconds')");
    for n in 1..=2 {
        carry(&mut s, "a", n);
        s.wait_for("SELECT max(n) FROM b", &[&n.to_string()]);
    }
}

#[test]
fn a_two_phase_commit_is_noticed() {
    let mut s = session_with_workers();
    copy(&mut s, "a", "continuous");
    s.run("BEGIN; INSERT INTO a_source VALUES (1); PREPARE TRANSACTION 'scheduled'");
    carry(&mut s, "a", 2);
    let_time_pass(&mut s);
    s.run("COMMIT PREPARED 'scheduled'");
    s.wait_for("TABLE a ORDER BY 1", &["1", "2"]);
}

#[test]
fn a_refresh_runs_as_its_owner_whatever_the_defaults() {
    let mut admin = session_with_workers();
    let name = admin.database().name().to_owned();
    admin.run("GRANT CREATE ON SCHEMA public TO PUBLIC");
    let (mut alice, mut bob) = (admin.as_role("alice"), admin.as_role("bob"));
    admin.run(&format!(
        "ALTER DATABASE {name} SET default_transaction_isolation = serializable;
         ALTER DATABASE {name} SET default_transaction_read_only = on;
         SELECT pg_terminate_backend(pid) FROM {} AND datname = '{name}'",
        super::WORKERS
    ));
    for (s, name) in [(&mut alice, "alice"), (&mut bob, "bob")] {
        s.run(&format!("CREATE TABLE {name}_seen (facts text)"));
        copy(s, name, "continuous");
        let facts = "concat_ws(' ', current_user, session_user, current_setting('transaction_isolation'))";
        on_refresh(s, name, &format!("INSERT INTO {name}_seen VALUES ({facts})"));
        carry(s, name, 1);
        s.assert_rows(&format!("TABLE {name}_seen"), &[&format!("{name} {name} read committed")]);
        s.assert_rows("SELECT dataset FROM weir.datasets", &[name]);
    }
    for call in ["pause('alice')", "resume('alice')", "set_schedule('alice', NULL)"] {
        bob.error(&format!("SELECT weir.{call}")).assert("42501", "owner");
    }
}

#[test]
fn a_schedule_leaves_another_owners_dataset_alone() {
    let mut admin = session_with_workers();
    admin.run("GRANT CREATE ON SCHEMA public TO PUBLIC");
    let (mut alice, mut bob) = (admin.as_role("alice"), admin.as_role("bob"));
    copy(&mut alice, "a", "");
    alice.run("GRANT SELECT, TRIGGER ON a TO bob; INSERT INTO a_source VALUES (1)");
    view(&mut bob, "b", "SELECT n FROM a", "continuous");
    let_time_pass(&mut bob);
    alice.assert_rows("TABLE a", &[]);
    alice.run("SELECT weir.refresh('a')");
    bob.wait_for("TABLE b", &["1"]);
}

#[test]
fn replacing_one_flow_of_several_keeps_the_schedule() {
    let mut s = session();
    s.run("CREATE TABLE east (id int, seq int); CREATE TABLE west (LIKE east)");
    let define = |source: &str, more: &str| {
        format!(
            "SELECT weir.create_auto_cdc_flow('merged', '{source}', '{{id}}', 'seq', name => '{source}', replace => true {more})"
        )
    };
    s.run(&define("east", ", schedule => '1 day'"));
    for source in ["west", "west", "east"] {
        s.run(&define(source, ""));
        s.assert_rows("SELECT schedule FROM weir.datasets", &["1 day"]);
    }
    s.run("SELECT weir.drop_flow('merged', 'west')");
    s.run(&define("east", ""));
    s.assert_rows("SELECT schedule FROM weir.datasets", &["NULL"]);
}

#[test]
fn a_diamond_always_shows_one_moment() {
    let mut s = session_with_workers();
    s.run("CREATE TABLE t (n int); CREATE TABLE seen (difference bigint)");
    view(&mut s, "left_side", "SELECT count(*) FROM t", "continuous");
    view(&mut s, "right_side", "SELECT count(*) FROM t", "");
    let diamond = "SELECT l.count, l.count - r.count AS difference FROM left_side l, right_side r";
    view(&mut s, "diamond", diamond, "continuous");
    s.run(
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
           'BEGIN INSERT INTO seen VALUES (NEW.difference); RETURN NULL; END';
         CREATE TRIGGER note AFTER INSERT OR UPDATE ON diamond FOR EACH ROW EXECUTE FUNCTION note()",
    );

    weir_testkit::wait_until("ten refreshes beside a writer", || {
        s.run("DO 'BEGIN FOR i IN 1..300 LOOP INSERT INTO t VALUES (i); COMMIT; PERFORM pg_sleep(0.0002); END LOOP; END'");
        s.value("SELECT count(*) >= 10 FROM seen") == "t"
    });
    s.assert_rows("SELECT DISTINCT difference FROM seen", &["0"]);
}
