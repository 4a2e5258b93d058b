//! What the released version stored goes on working in this one. `make test` builds that version, which makes the data.

mod catalog;
mod formats;
mod pg_upgrade;
mod pipeline;

use std::fs;

use weir_testkit::{Cluster, Server, Session};

use pipeline::Pipeline;

const UPDATE: &str = "ALTER EXTENSION pg_weir UPDATE";

fn released_cluster() -> Cluster {
    Cluster::builder().server(Server::released()).start()
}

#[test]
#[cfg_attr(not(feature = "released"), ignore = "needs the released version, from git's history")]
fn a_released_database_goes_on_after_the_update() {
    let cluster = released_cluster();
    let database = cluster.create_database();
    let mut pipeline = Pipeline::create(&mut database.connect());
    cluster.restart_on(Server::current());
    let mut s = database.connect();
    // pg_upgrade would need each of them.
    s.run("SELECT fmgr_c_validator(oid) FROM pg_proc WHERE probin = '$libdir/pg_weir'");
    s.run(UPDATE);
    pipeline.assert_goes_on(&mut s);
}

#[test]
#[cfg_attr(not(feature = "released"), ignore = "needs the released version, from git's history")]
fn a_released_dump_goes_on_where_only_this_version_is_installed() {
    for format in ["plain", "custom"] {
        let old = released_cluster().create_database();
        let mut pipeline = Pipeline::create(&mut old.connect());
        let dump = old.cluster().dir().join("dump");
        old.program("pg_dump").args(["--no-sync", "--format", format, "--file"]).arg(&dump).run();

        let new = Cluster::shared().create_empty_database();
        new.create_role(pipeline::OWNER);
        match format {
            "plain" => new.psql(&fs::read_to_string(&dump).unwrap()).run(),
            _ => new
                .program("pg_restore")
                .args(["--exit-on-error", "--jobs=2", "--dbname", new.name()])
                .arg(&dump)
                .run(),
        };
        let mut s = new.connect();
        s.assert_rows(
            "SELECT version FROM pg_available_extension_versions WHERE name = 'pg_weir'",
            &[catalog::VERSION],
        );
        catalog::assert_equals_a_fresh_install(&mut s);
        pipeline.assert_goes_on(&mut s);
    }
}

#[test]
#[cfg_attr(not(feature = "released"), ignore = "needs the released version, from git's history")]
fn writes_succeed_and_refreshes_wait_until_the_update() {
    // No other test uses this server, whose files are replaced while it runs.
    let server = Server::released_to_replace();
    let database = Cluster::builder().server(server.clone()).start().create_database();
    let mut old = database.connect();
    let mut pipeline = Pipeline::create(&mut old);
    server.install_extension_of(&Server::current());

    let mut new = database.connect();
    for call in [
        "refresh('history')",
        "refresh_all()",
        "run_export('lake')",
        "verify('totals')",
        "create_materialized_view('v', 'TABLE orders')",
        "enable_change_feed('events')",
    ] {
        new.error(&format!("SELECT weir.{call}")).assert("55000", UPDATE);
    }
    old.error(UPDATE).assert("55000", "connect again");
    // Both libraries write to one log, also while a transaction of the other is open.
    old.run("BEGIN");
    pipeline.trade(&mut old);
    new.run("INSERT INTO orders VALUES (1001, 1, 5); DELETE FROM orders WHERE id = 1001");
    old.run("COMMIT");
    pipeline.trade(&mut new);
    new.run("ALTER TABLE orders ADD remark text; CREATE TABLE unrelated (id int); DROP TABLE unrelated");
    // The history would first have to read the column's values.
    new.error("ALTER TABLE orders DROP remark").assert("2BP01", UPDATE);
    new.assert_rows("SELECT _change_type FROM orders_changes WHERE id = 1001", &["insert", "delete"]);
    new.run("TABLE weir.datasets; TABLE weir.feeds");
    pipeline.trade(&mut old);

    new.run(UPDATE);
    pipeline.trade(&mut old);
    pipeline.assert_goes_on(&mut new);
}

#[test]
#[cfg_attr(not(feature = "released"), ignore = "needs the released version, from git's history")]
fn a_schedule_names_the_command_and_goes_on_after_it() {
    let cluster = Cluster::builder().server(Server::released()).with_workers().start();
    let database = cluster.create_database();
    let mut s = database.connect();
    s.run(
        "CREATE TABLE t (n int);
         SELECT weir.create_materialized_view('total', 'SELECT sum(n) FROM t', schedule => 'continuous');
         INSERT INTO t VALUES (1)",
    );
    s.wait_for("TABLE total", &["1"]);
    cluster.restart_on(Server::current());

    let mut s = database.connect();
    s.run("INSERT INTO t VALUES (2)");
    s.wait_for(&format!("SELECT status, last_error LIKE '%{UPDATE}%' FROM weir.datasets"), &["failed|t"]);
    // As after hours of failing, the next try is further off than a test waits.
    s.run("INSERT INTO weir_internal.refresh_log SELECT l.* FROM weir_internal.refresh_log l, generate_series(1, 10) WHERE error IS NOT NULL");
    s.wait_for("SELECT next_refresh > now() + interval '4 minutes' FROM weir.datasets", &["t"]);
    s.run(UPDATE);
    s.wait_for("TABLE total", &["3"]);
    s.wait_for("SELECT status FROM weir.datasets", &["scheduled"]);
}

#[test]
#[cfg_attr(not(all(feature = "released", feature = "icu")), ignore = "needs the released version, and ICU")]
fn a_key_with_several_spellings_stays_erased() {
    let cluster = released_cluster();
    let database = cluster.create_database();
    let erase = r#"SELECT weir.erase_key('h', '{"mail": "ANN"}')"#;
    database.connect().run(&format!(
        "CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE events (mail text COLLATE nocase, seq int); INSERT INTO events VALUES ('Ann', 1), ('Bob', 1);
         SELECT weir.create_auto_cdc_flow('h', 'events', '{{mail}}', 'seq'); {erase}"
    ));
    cluster.restart_on(Server::current());
    let mut s = database.connect();
    s.run(UPDATE);
    let assert_erased = |s: &mut Session| {
        s.run("INSERT INTO events VALUES ('ann', 1); SELECT weir.refresh('h', full_refresh => true)");
        s.assert_rows("SELECT mail FROM h", &["Bob"]);
    };
    assert_erased(&mut s);
    // Erasing it again adds the digest that no version of ICU changes.
    s.run(erase);
    s.run("DELETE FROM weir_internal.h_1_erasures WHERE digest <> sha256('(ann)')");
    assert_erased(&mut s);
}
