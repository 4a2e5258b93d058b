//! Refreshes that no worker of ours runs: by hand, from pg_cron, and several at once.

use std::thread;

use weir_testkit::{Cluster, Rng, Session, session, session_with_workers};

use super::{copy, state, view};

const FAILURES: &str = "weir.refresh_log WHERE status = 'failed'";

/// A view `a` whose next refresh fails, and `below`, which reads it.
fn break_pipeline(s: &mut Session) {
    copy(s, "a", "");
    view(s, "below", "SELECT n FROM a", "");
    s.run("ALTER TABLE a ADD CONSTRAINT small CHECK (n < 10); INSERT INTO a_source VALUES (10)");
}

#[test]
fn a_snapshot_that_still_sees_a_dropped_dataset_is_told_to_retry() {
    let mut s = session();
    copy(&mut s, "a", "");
    view(&mut s, "twin", "SELECT n FROM a_source", "");
    let mut refresher = s.another();
    refresher.run("SET default_transaction_isolation = 'repeatable read'");
    s.run("BEGIN; DROP TABLE twin");
    let refresh = refresher.start_blocked("SELECT weir.refresh_all()");
    s.run("COMMIT");
    refresh.error().assert("40001", "dropped after");
    s.assert_rows("SELECT dataset FROM weir.refresh_all()", &["a"]);
}

#[test]
fn a_failure_outlasts_its_rollback_and_a_crash_and_reaches_a_standby() {
    let cluster = Cluster::start();
    let database = cluster.create_database();
    let standby = cluster.standby();
    let mut s = database.connect();
    break_pipeline(&mut s);
    s.run("BEGIN");
    s.error("SELECT weir.refresh('below')").assert("23514", "small");
    s.run("ROLLBACK");

    let check = |s: &mut Session| {
        s.assert_rows(
            &format!("SELECT dataset, is_scheduled, left(error, 36) FROM {FAILURES} ORDER BY dataset::text"),
            &["a|f|new row for relation \"a\" violates ch", "below|f|could not refresh a: new row for rel"],
        );
        s.assert_rows(&state("a", "status, last_error LIKE '%DETAIL: Failing row%'"), &["failed|t"]);
    };
    check(&mut s);
    standby.catch_up_with(&cluster);
    check(&mut database.on(&standby).connect());
    cluster.crash_and_recover();
    let mut s = database.connect();
    check(&mut s);

    s.run("DELETE FROM a_source; SELECT weir.refresh_all()");
    s.assert_rows("SELECT DISTINCT status, last_error FROM weir.datasets", &["manual|NULL"]);
    s.run("DROP TABLE below, a");
    s.assert_rows("TABLE weir_internal.refresh_log", &[]);
}

#[test]
fn a_logged_error_reaches_its_handler_whole() {
    let mut s = session();
    break_pipeline(&mut s);
    s.run(
        "DO $$ DECLARE name text; BEGIN PERFORM weir.refresh_all();
         EXCEPTION WHEN check_violation THEN GET STACKED DIAGNOSTICS name = CONSTRAINT_NAME; RAISE NOTICE '%', name; END $$",
    );
    assert_eq!(s.notices().last().unwrap(), "NOTICE: small");
    s.assert_rows(&format!("SELECT dataset FROM {FAILURES}"), &["a"]);
}

#[test]
fn a_huge_error_is_cut_and_kept() {
    let mut s = session();
    copy(&mut s, "a", "");
    super::on_refresh(
        &mut s,
        "a",
        "RAISE '%', (SELECT string_agg(md5(n::text), 'é') FROM generate_series(1, 9999) n)",
    );
    s.run("INSERT INTO a_source VALUES (1)");
    assert!(s.error("SELECT weir.refresh('a')").message.len() > 300_000);
    s.assert_rows(&state("a", "left(last_error, 8), right(last_error, 3)"), &["c4ca4238|..."]);
}

#[test]
fn a_failure_is_logged_by_an_ordinary_transaction() {
    let cluster = Cluster::builder().set("wal_level", "logical").start();
    let mut s = cluster.create_database().connect();
    break_pipeline(&mut s);
    s.run("CREATE PUBLICATION everything FOR ALL TABLES");
    s.run("SELECT pg_create_logical_replication_slot('slot', 'pgoutput')");
    let mut earlier = s.another();
    earlier.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    // The caller's own lock doesn't keep the failure out of the log.
    s.error("LOCK a; SELECT weir.refresh('a')");

    s.assert_rows(&format!("SELECT dataset FROM {FAILURES}"), &["a"]);
    earlier.assert_rows(&format!("SELECT dataset FROM {FAILURES}"), &[]);
    s.assert_rows(
        "SELECT count(*) FROM pg_logical_slot_get_binary_changes('slot', NULL, NULL,
             'proto_version', '1', 'publication_names', 'everything')
         WHERE position('violates check' IN data) > 0",
        &["1"],
    );
}

#[test]
fn a_failure_that_finds_no_worker_slot_is_still_raised() {
    let cluster = Cluster::builder().set("max_worker_processes", "0").start();
    let mut s = cluster.create_database().connect();
    break_pipeline(&mut s);
    s.error("SELECT weir.refresh('a')").assert("23514", "small");
    assert!(s.notices().last().unwrap().contains("could not log that the refresh failed"));
}

#[test]
fn a_dataset_that_never_committed_leaves_no_failure() {
    let mut s = session();
    copy(&mut s, "other", "");
    s.run("BEGIN");
    break_pipeline(&mut s);
    s.error("SELECT weir.refresh('below')").assert("23514", "small");
    s.run("ROLLBACK");
    s.assert_rows("SELECT flow FROM weir_internal.refresh_log", &["other"]);
}

#[test]
fn an_error_is_not_quoted_to_another_owner() {
    let mut s = session();
    let mut bob = s.as_role("bob");
    break_pipeline(&mut s);
    s.run("GRANT CREATE ON SCHEMA public TO bob; GRANT ALL ON a TO bob; ALTER TABLE below OWNER TO bob");
    s.error("SELECT weir.refresh('below')").assert("23514", "small");
    bob.assert_rows(
        "SELECT dataset, last_error FROM weir.datasets",
        &["below|could not refresh a, which has another owner"],
    );
}

#[test]
fn a_call_that_is_refused_or_gives_way_is_no_failure_of_the_dataset() {
    let mut s = session();
    s.run("CREATE TABLE events (n int); INSERT INTO events VALUES (1)");
    s.run("SELECT weir.create_append_flow('a', 'events', on_update => 'ignore'); DELETE FROM events");
    s.error("SELECT weir.refresh('a', full_refresh => true)").assert("55000", "would lose");

    let mut other = s.another();
    other.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    s.run("INSERT INTO events VALUES (2); SELECT weir.refresh('a')");
    assert_eq!(other.error("SELECT weir.refresh('a')").sqlstate, "40001");
    other.run("ROLLBACK; BEGIN; LOCK events");
    s.error("SET LOCAL lock_timeout = 1; SELECT weir.refresh('a')").assert("55P03", "lock timeout");
    let cancel = format!("SELECT pg_cancel_backend({})", s.pid());
    let waiting = s.start_blocked("SELECT weir.refresh('a')");
    other.run(&cancel);
    waiting.error().assert("57014", "user request");
    other.run("ROLLBACK");

    s.assert_rows(
        "SELECT status, count(*) FROM weir.refresh_log WHERE error > '' GROUP BY 1",
        &["abandoned|4"],
    );
    s.assert_rows(&state("a", "status, last_error"), &["manual|NULL"]);
    assert!(s.value("SELECT weir.report()").contains("No refresh has failed"));
}

#[test]
fn trimming_keeps_the_latest_success_and_failure_of_datasets_that_exist() {
    let mut s = session();
    break_pipeline(&mut s);
    s.error("SELECT weir.refresh('a')");
    s.run(
        "INSERT INTO weir_internal.refresh_log (dataset, started_at, duration, error, is_scheduled, is_abandoned)
         SELECT id, now(), interval '0', 'cancelled', false, true FROM weir_internal.datasets
         UNION ALL SELECT -1, now(), '0', 'of a dropped dataset', false, false;
         UPDATE weir_internal.refresh_log SET started_at = started_at - interval '8 days'",
    );
    s.run("CALL weir.clean_up()");
    s.assert_rows("SELECT count(*), count(error) FROM weir_internal.refresh_log", &["3|1"]);
    s.assert_rows(&state("a", "status, last_refresh IS NOT NULL"), &["failed|t"]);
}

#[test]
fn a_schedule_ends_a_failure_by_hand() {
    let mut s = session_with_workers();
    copy(&mut s, "a", "continuous");
    super::carry(&mut s, "a", 1);
    s.run("ALTER TABLE a ADD CHECK (n < 10)");
    s.error("INSERT INTO a_source VALUES (10); SELECT weir.refresh('a')");
    s.wait_for(&state("a", "status"), &["scheduled"]);
    s.assert_rows(&format!("SELECT count(*) FROM {FAILURES}"), &["1"]);
}

#[test]
fn refreshes_trim_the_log_where_no_worker_does() {
    let mut s = Cluster::start().create_database().connect();
    copy(&mut s, "a", "");
    s.run("SELECT weir.refresh('a') FROM generate_series(1, 3)");
    s.run("UPDATE weir_internal.refresh_log SET started_at = started_at - interval '8 days'");
    s.another().run("SELECT weir.refresh('a')");
    s.assert_rows("SELECT started_at > now() - interval '1 day' FROM weir.refresh_log", &["t"]);
}

#[test]
fn overlapping_pipelines_never_deadlock() {
    const DATASETS: [&str; 6] = ["a", "b", "ab", "ba", "top", "side"];
    let mut s = session_with_workers();
    copy(&mut s, "b", "");
    copy(&mut s, "a", "");
    view(&mut s, "ab", "SELECT n FROM a UNION ALL SELECT n FROM b", "");
    view(&mut s, "ba", "SELECT n FROM b UNION ALL SELECT n FROM a", "");
    view(&mut s, "top", "SELECT n FROM ba UNION ALL SELECT n FROM ab", "");
    view(&mut s, "side", "SELECT n FROM ab UNION ALL SELECT n FROM b_source", "");
    // A dataset that reads a newer one, so that neither order follows from the other.
    view(&mut s, "late", "SELECT n FROM b_source", "");
    s.run("SELECT weir.create_materialized_view('b', 'SELECT n FROM late', replace => true)");
    s.run("SELECT weir.set_schedule('a', 'continuous'), weir.set_schedule('ba', 'continuous')");
    thread::scope(|scope| {
        for seed in 0..4 {
            let (mut s, mut rng) = (s.another(), Rng::seeded(seed));
            scope.spawn(move || {
                for n in 0..25 {
                    let refresh = match n % 5 {
                        0 => "refresh_all()".to_owned(),
                        _ => format!("refresh('{}')", rng.pick(&DATASETS)),
                    };
                    let source = rng.pick(&["a_source", "b_source"]);
                    s.run(&format!("INSERT INTO {source} VALUES ({n}); SELECT weir.{refresh}"));
                }
            });
        }
    });
    s.run("SELECT weir.refresh_all()");
    s.assert_rows("SELECT count(*) FROM top", &["200"]);
    s.assert_rows(&format!("SELECT error FROM {FAILURES}"), &[]);
}

#[test]
#[cfg_attr(not(feature = "pg-cron"), ignore = "needs pg_cron, which this server lacks")]
fn pg_cron_refreshes_without_the_preload() {
    let builder = Cluster::builder().set("shared_preload_libraries", "pg_cron");
    let cluster = builder.set("cron.use_background_workers", "on").start();
    let mut admin = cluster.database("postgres").connect();
    admin.run("CREATE EXTENSION pg_cron; CREATE EXTENSION pg_weir");
    let mut s = admin.as_role("alice");
    admin.run("GRANT CREATE ON SCHEMA public TO alice; GRANT USAGE ON SCHEMA cron TO alice");
    break_pipeline(&mut s);
    s.run("SELECT cron.schedule('pipeline', '@reboot', $$SELECT weir.refresh('below')$$)");
    // Before version 1.5, any other job would wait for a whole minute.
    let run_jobs = || {
        cluster.restart();
        cluster.database("postgres").connect_as("alice")
    };
    let mut s = run_jobs();
    // A launcher that is slow to start runs the job before the restart too.
    s.wait_for("SELECT bool_or(status = 'failed') FROM cron.job_run_details", &["t"]);
    s.wait_for(&state("a", "status, last_error LIKE '%\"small\"%'"), &["failed|t"]);

    copy(&mut s, "other", "");
    s.run("UPDATE a_source SET n = 1; INSERT INTO other_source VALUES (2)");
    run_jobs().wait_for("TABLE below", &["1"]);
    let mut s = cluster.database("postgres").connect_as("alice");
    s.assert_rows("TABLE other", &[]);

    // By default pg_cron runs its jobs in connections.
    let mut admin = cluster.database("postgres").connect();
    admin.run("ALTER SYSTEM SET cron.use_background_workers = off");
    s.run("SELECT cron.schedule('pipeline', '@reboot', 'SELECT weir.refresh_all()')");
    s.run("SELECT cron.schedule('clean-up', '@reboot', 'CALL weir.clean_up()')");
    admin.run(&format!("UPDATE cron.job SET nodename = '{}'", cluster.dir().display()));
    let mut s = run_jobs();
    s.wait_for("TABLE other", &["2"]);
    s.wait_for("SELECT status FROM cron.job_run_details WHERE command LIKE 'CALL%'", &["succeeded"]);
}
