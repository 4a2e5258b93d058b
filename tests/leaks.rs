//! Memory and temporary files are freed when a savepoint catches an error, but not while they are still needed.

use weir_testkit::{Session, session};

/// A table whose changes don't fit in `work_mem`, and an open transaction.
fn with_many_changes() -> Session {
    let mut s = session();
    s.run("CREATE TABLE t (id int PRIMARY KEY, n int); SELECT weir.enable_change_feed('t')");
    s.run("INSERT INTO t SELECT i, i FROM generate_series(1, 4000) i");
    s.run("SET work_mem = '64kB'");
    s
}

/// How many memory contexts of pg_weir's and how many temporary files the session has.
fn held(s: &mut Session) -> String {
    s.value(
        "SELECT (SELECT count(*) FROM pg_backend_memory_contexts WHERE name = 'pg_weir') || ' contexts, '
             || (SELECT count(*) FROM pg_ls_tmpdir() WHERE name LIKE 'pgsql_tmp' || pg_backend_pid() || '.%')
             || ' files'",
    )
}

/// `statement` must fail with a division by zero.
fn assert_failures_leave_nothing(s: &mut Session, statement: &str) {
    s.run("BEGIN");
    let before = held(s);
    s.run(&format!(
        "DO $do$ BEGIN FOR i IN 1..10 LOOP
           BEGIN {statement}; RAISE 'it did not fail'; EXCEPTION WHEN division_by_zero THEN END;
         END LOOP; END $do$"
    ));
    assert_eq!(held(s), before);
    s.run("COMMIT");
    assert_eq!(s.notices(), [""; 0]);
}

#[test]
fn a_failed_read_of_a_feed() {
    assert_failures_leave_nothing(&mut with_many_changes(), "PERFORM 1 / (n - 3000) FROM t_changes");
}

#[test]
fn a_failed_refresh() {
    let mut s = with_many_changes();
    s.run("SELECT weir.create_materialized_view('v', 'SELECT id, 1 / (n + 1) AS x FROM t', 'full')");
    s.run("INSERT INTO t VALUES (5000, -1)");
    assert_failures_leave_nothing(&mut s, "PERFORM weir.refresh('v')");
}

#[test]
fn a_failed_rewrite_of_a_source() {
    assert_failures_leave_nothing(
        &mut with_many_changes(),
        "ALTER TABLE t ALTER n TYPE int USING 1 / (n - 3000)",
    );
}

#[test]
fn a_cursor_on_a_feed_survives_a_rollback_to_a_savepoint() {
    let mut s = with_many_changes();
    s.run("BEGIN");
    let before = held(&mut s);
    s.run("DECLARE c CURSOR FOR SELECT id FROM t_changes; SAVEPOINT s; MOVE 10 IN c; ROLLBACK TO s");
    assert_ne!(held(&mut s), before);
    assert_eq!(s.rows("FETCH ALL FROM c").len(), 3990);
    s.run("CLOSE c");
    assert_eq!(held(&mut s), before);
    s.run("COMMIT");
}

/// A history sets its log's keys aside in a subtransaction, and reads them after that has committed.
#[test]
fn rows_on_disk_survive_the_subtransaction_that_wrote_them() {
    let mut s = with_many_changes();
    s.run("SELECT weir.create_auto_cdc_flow('h', 't', '{id}', sequence_by => 'n')");
    s.notices();
    s.run("ALTER TABLE t ALTER n TYPE int USING n + 0");
    assert_eq!(s.notices(), [""; 0]);
}
