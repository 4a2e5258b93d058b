//! Running out of memory or of locks fails one transaction at most, and never the server.

use weir_testkit::{Cluster, Folder, Rng, Session, session};

const CAPTURED: &str = "CREATE TABLE t (id int, note text); SELECT weir.enable_change_feed('t')";

/// SQL for one of the backend's figures, in kilobytes.
fn kilobytes(figure: &str) -> String {
    format!(r"substring(pg_read_file('/proc/self/status') FROM '{figure}:\s*(\d+)')::bigint")
}

/// Lets the session's backend grow by this many megabytes, and no more.
fn cap_memory(s: &mut Session, megabytes: u64) {
    let limit = s.value(&format!("SELECT ({} + {megabytes} * 1024) * 1024", kilobytes("VmData")));
    s.run(&format!("COPY (SELECT WHERE false) TO PROGRAM 'prlimit --pid {} --data={limit}'", s.pid()));
}

#[test]
fn open_savepoints_take_memory_in_proportion() {
    let mut s =
        Cluster::builder().set("max_locks_per_transaction", "256").start().create_database().connect();
    s.run(CAPTURED);
    // The server itself takes about 9 kB for each.
    cap_memory(&mut s, 200);
    s.run("BEGIN");
    for _ in 0..100 {
        s.run(&"SAVEPOINT s; INSERT INTO t VALUES (1, 'a row of the usual size');".repeat(100));
    }
    s.run("ROLLBACK TO s; COMMIT");
    s.assert_rows("SELECT count(*) FROM t_changes", &["9999"]);
}

#[test]
fn a_loop_of_savepoints_keeps_no_rows_that_are_logged() {
    let mut s = session();
    s.run(CAPTURED);
    s.run("BEGIN; INSERT INTO t VALUES (0); SAVEPOINT around");
    let before = s.value(&format!("SELECT {}", kilobytes("RssAnon")));
    s.run(
        "DO $$BEGIN FOR n IN 1..300 LOOP BEGIN
           INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 150);
         EXCEPTION WHEN division_by_zero THEN END; END LOOP; END$$",
    );
    s.assert_rows(&format!("SELECT {} - {before} < 15000", kilobytes("RssAnon")), &["t"]);
    s.run("COMMIT");
    s.assert_rows("SELECT count(*) FROM t_changes", &["45001"]);
}

/// Writes of every size, so that rows reach the log inside savepoints that are then rolled back.
#[test]
fn the_feeds_have_the_rows_that_nested_savepoints_leave() {
    let mut s = session();
    s.run(&format!("{CAPTURED}; CREATE TABLE u (LIKE t); SELECT weir.enable_change_feed('u')"));
    for seed in 0..12 {
        let (mut rng, mut depth) = (Rng::seeded(seed), 0);
        s.run("BEGIN");
        for step in 0..80 {
            let savepoint = rng.range(0..depth.max(1));
            match rng.below(10) {
                0..3 => {
                    s.run(&format!("SAVEPOINT s{depth}"));
                    depth += 1;
                }
                3 if depth > 0 => {
                    s.run(&format!("ROLLBACK TO s{savepoint}"));
                    depth = savepoint + 1;
                }
                4 if depth > 0 => {
                    s.run(&format!("RELEASE s{savepoint}"));
                    depth = savepoint;
                }
                // As a refresh does, this gives the changes so far a version.
                5 => s.run("SELECT FROM weir.table_as_of(NULL::t, now()) LIMIT 0"),
                _ => s.run(&format!(
                    "INSERT INTO {} SELECT {seed} * 100 + {step}, n || repeat('x', 1500) FROM generate_series(1, {}) n",
                    rng.pick(&["t", "u"]),
                    rng.pick(&[1, 1, 2, 50, 100]),
                )),
            }
        }
        s.run("COMMIT");
    }
    s.assert_same("SELECT id, note FROM t_changes", "TABLE t");
    s.assert_same("SELECT id, note FROM u_changes", "TABLE u");
}

#[test]
fn a_row_that_capture_has_no_room_for_fails_its_statement() {
    let mut s = Cluster::start().create_database().connect();
    s.run(&format!("{CAPTURED}; ALTER TABLE t ALTER note SET STORAGE EXTERNAL"));
    s.run("INSERT INTO t VALUES (1, repeat('x', 60000000))");
    let mut s = s.another();
    // The server's own copy fits, and ours doesn't.
    cap_memory(&mut s, 100);
    s.error("DELETE FROM t").assert("53200", "pg_weir failed on a request");
    s.run("INSERT INTO t VALUES (2)");
    s.assert_rows("SELECT id FROM t_changes", &["1", "2"]);
}

/// Repeats a refresh under ever higher caps, so that it runs out at one place after another. Gives the number of
/// connections that a failed allocation of ours ended.
#[track_caller]
fn refresh_under_every_cap(cluster: &Cluster, s: &mut Session, dataset: &str) -> usize {
    let ended = || cluster.log().matches("has to end this connection").count();
    let at_first = ended();
    for megabytes in (1..).map(|step| step * 8) {
        let (mut capped, before) = (s.another(), ended());
        capped.run("SET work_mem = '1GB'");
        cap_memory(&mut capped, megabytes);
        let Err(error) = capped.try_rows(&format!("SELECT weir.refresh('{dataset}')")) else { break };
        // The client library may notice that the connection has closed before it has read why.
        assert!((error.sqlstate.starts_with("53") || ended() > before) && megabytes < 1000, "{error}");
    }
    // A crash would have ended this session too.
    s.assert_rows(&format!("SELECT * FROM weir.verify('{dataset}')"), &[]);
    ended() - at_first
}

#[test]
fn a_refresh_that_runs_out_of_memory_ends_only_its_connection() {
    let cluster = Cluster::start();
    let mut s = cluster.create_database().connect();
    s.run("CREATE TABLE t (id int, note text); SELECT weir.create_materialized_view('v', 'TABLE t', 'incremental')");
    s.run("INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 30000) n");
    // Here most memory is the server's, so it may be that none of our allocations fails.
    refresh_under_every_cap(&cluster, &mut s, "v");
    // Comparing a view with its query holds the rows that differ in memory of our own.
    s.run("SELECT weir.create_materialized_view('recomputed', 'TABLE t', 'full'); DELETE FROM t");
    assert!(refresh_under_every_cap(&cluster, &mut s, "recomputed") > 0, "no allocation of ours failed");
}

#[test]
fn so_does_a_thread_that_decodes_a_file() {
    let cluster = Cluster::start();
    let mut s = cluster.create_database().connect();
    let folder = Folder::new(&s);
    folder.write("small.csv", "id,note\n1,a\n");
    s.run(&format!("SELECT weir.create_file_flow('loaded', '{folder}')"));
    folder.write("large.csv", format!("id,note\n2,{}\n", "x".repeat(12_000_000)));
    assert!(refresh_under_every_cap(&cluster, &mut s, "loaded") > 0, "no allocation of ours failed");
}

#[test]
fn writes_and_refreshes_go_on_after_the_lock_table_has_overflowed() {
    for builder in [Cluster::builder(), Cluster::builder().with_workers()] {
        let cluster = builder.start();
        let database = cluster.create_database();
        database
            .connect()
            .run(&format!("{CAPTURED}; SELECT weir.create_materialized_view('v', 'SELECT count(*) FROM t')"));
        for round in 1..=2 {
            cluster.restart();
            let mut writers = [database.connect(), database.connect()];
            // It takes the spare shared memory with it, until the next restart.
            writers[0]
                .error("SELECT count(pg_advisory_xact_lock(n)) FROM generate_series(1, 1000000) n")
                .assert("53200", "shared");
            for at in [0, 1, 0, 1] {
                writers[at].run("INSERT INTO t VALUES (1)");
            }
            let [s, _] = &mut writers;
            s.assert_rows("SELECT strategy FROM weir.refresh('v')", &["incremental"]);
            s.assert_rows("TABLE weir.progress", &[]);
            let count = (4 * round).to_string();
            s.assert_rows("TABLE v", &[&count]);
            s.assert_rows("SELECT count(DISTINCT _commit_version) FROM t_changes", &[&count]);
            s.assert_rows("SELECT count(*) > 0 FROM pg_ls_tmpdir() WHERE name LIKE '%pg_weir%'", &["t"]);
        }
    }
}
