//! Retention and clean-up. What can be freed depends on the oldest snapshot, so these share a cluster that has no
//! workers, and take turns on it.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use weir_testkit::Cluster;

use super::*;

const CLEAN_UP: &str = "CALL weir.clean_up()";
const LOGGED: &str = "SELECT count(*) FROM (TABLE weir_internal.log_1_0 UNION ALL TABLE weir_internal.log_1_1
                                            UNION ALL TABLE weir_internal.log_1_2) log";

/// The pipeline, with a feed that keeps nothing for pollers.
fn quiet_pipeline() -> (MutexGuard<'static, Cluster>, Session) {
    static QUIET: LazyLock<Mutex<Cluster>> = LazyLock::new(|| Mutex::new(Cluster::start()));
    let cluster = QUIET.lock().unwrap_or_else(PoisonError::into_inner);
    let mut s = pipeline_in(cluster.create_database().connect());
    s.run("SELECT weir.enable_change_feed('products', retention => '0')");
    (cluster, s)
}

fn logged_after_clean_up(s: &mut Session) -> String {
    s.run(CLEAN_UP);
    s.value(LOGGED)
}

#[test]
fn changes_stay_for_their_retention() {
    let (_turn, mut s) = quiet_pipeline();
    s.run("SELECT weir.enable_change_feed('products', '1 day')");
    stock(&mut s);
    assert_in_step(&mut s);
    assert_eq!(logged_after_clean_up(&mut s), "3");

    let seen = version(&mut s);
    s.run("SELECT weir.enable_change_feed('products', '0')");
    assert_eq!(logged_after_clean_up(&mut s), "0");
    assert_eq!(version(&mut s), seen);
    for read in [
        &changes_after("0"),
        &format!("SELECT weir.table_changes('products', {seen})"),
        "SELECT weir.table_changes('products', '-infinity')",
        &format!("SELECT weir.table_as_of(NULL::products, {seen} - 1)"),
    ] {
        s.error(read).assert("22023", "does not reach back");
    }
    s.run("DELETE FROM products WHERE id = 1");
    s.assert_rows(&changes_after(&seen), &["delete|1|Kitchen|40"]);
    s.assert_rows("SELECT id FROM products_changes", &["1"]);
    assert_eq!(s.value(&format!("SELECT count(*) FROM weir.table_as_of(NULL::products, {seen})")), "3");
}

#[test]
fn the_slowest_reader_holds_the_log_and_is_named() {
    let (_turn, mut s) = quiet_pipeline();
    stock(&mut s);
    s.run("SELECT weir.refresh('totals')");
    assert_eq!(logged_after_clean_up(&mut s), "3");
    s.assert_rows("SELECT readers, slowest_reader, unread_changes FROM weir.feeds", &["2|history|3"]);
    let size: u64 = s.value("SELECT size FROM weir.feeds").parse().unwrap();
    assert_flows_catch_up(&mut s);
    assert_eq!(logged_after_clean_up(&mut s), "0");
    s.assert_rows(&format!("SELECT size < {size}, unread_changes FROM weir.feeds"), &["t|0"]);
}

#[test]
fn refreshes_alone_keep_the_log_small() {
    let (_turn, mut s) = quiet_pipeline();
    stock(&mut s);
    for _ in 0..20 {
        s.run("UPDATE products SET price = price + 1");
        assert_flows_catch_up(&mut s);
    }
    assert_eq!(s.value(&format!("SELECT ({LOGGED}) <= 18")), "t");
    assert_eq!(s.value("SELECT count(*) FROM history"), "63");
}

#[test]
fn writers_commit_across_a_clean_up() {
    let (_turn, mut s) = quiet_pipeline();
    let mut writer = s.another();
    stock(&mut s);
    writer.run("BEGIN; INSERT INTO products VALUES (4, 'Open', 1)");
    s.run("BEGIN; INSERT INTO products VALUES (5, 'Prepared', 1); PREPARE TRANSACTION 'p'");
    assert_flows_catch_up(&mut s);
    s.run(CLEAN_UP);
    writer.run("COMMIT");
    s.run(CLEAN_UP);
    assert_flows_catch_up(&mut s);
    s.run(CLEAN_UP);
    s.run("COMMIT PREPARED 'p'");
    assert_flows_catch_up(&mut s);
    assert_eq!(logged_after_clean_up(&mut s), "0");
}

#[test]
fn a_writer_commits_while_one_transaction_refreshes_twice() {
    let (_turn, mut s) = quiet_pipeline();
    let mut writer = s.another();
    stock(&mut writer);
    s.run("BEGIN; SELECT weir.refresh_all(); SELECT weir.refresh_all(); SELECT weir.refresh_all()");
    writer.run("DELETE FROM products WHERE id = 1");
    s.run("COMMIT");
    assert_flows_catch_up(&mut s);
}

#[test]
fn a_refresh_with_writes_of_its_own_reads_a_segment_that_is_newer_than_its_snapshot() {
    for writes_first in [true, false] {
        let (_turn, mut s) = quiet_pipeline();
        s.run("CREATE TABLE t (n int)");
        let query = "SELECT count(*) FROM t a JOIN t b USING (n)";
        s.run(&format!("SELECT weir.create_materialized_view('pairs', '{query}', 'incremental')"));
        s.run("INSERT INTO t VALUES (1)");
        let mut late = s.another();
        late.run("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE t");
        if writes_first {
            late.run("INSERT INTO t VALUES (1)");
        }
        s.run(CLEAN_UP);
        s.run("INSERT INTO t VALUES (1)");
        late.run("INSERT INTO t VALUES (1); SELECT weir.refresh('pairs')");
        late.assert_same("TABLE pairs", query);
        late.run("COMMIT");
        s.run("SELECT weir.refresh('pairs')");
        s.assert_same("TABLE pairs", query);
    }
}

#[test]
fn a_flow_that_is_being_created_keeps_its_changes() {
    let (_turn, mut s) = quiet_pipeline();
    let mut creator = s.another();
    creator
        .run("BEGIN; SELECT weir.create_auto_cdc_flow('second', 'products', keys => '{id}', scd_type => 2)");
    stock(&mut s);
    s.run("DELETE FROM products");
    assert_flows_catch_up(&mut s);
    assert_eq!(logged_after_clean_up(&mut s), "6");
    creator.run("COMMIT; SELECT weir.refresh('second')");
    s.assert_same("TABLE second", "TABLE history");
}

#[test]
fn an_older_snapshot_keeps_what_it_sees() {
    let (_turn, mut s) = quiet_pipeline();
    let mut reader = s.another();
    stock(&mut s);
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    assert_flows_catch_up(&mut s);
    assert_eq!(logged_after_clean_up(&mut s), "3");
    assert_eq!(reader.rows(&changes_after("0")).len(), 3);
    reader.run("COMMIT");
    assert_eq!(logged_after_clean_up(&mut s), "0");
}

#[test]
fn rolled_back_rows_are_freed() {
    let (_turn, mut s) = quiet_pipeline();
    let empty = s.value("SELECT size FROM weir.feeds");
    s.run("BEGIN; INSERT INTO products SELECT n, 'a', n FROM generate_series(1, 10000) n; ROLLBACK");
    assert_ne!(s.value("SELECT size FROM weir.feeds"), empty);
    s.run(CLEAN_UP);
    assert_eq!(s.value("SELECT size FROM weir.feeds"), empty);
}

#[test]
fn a_neglected_view_lets_go_and_a_history_holds_on() {
    let (cluster, mut s) = quiet_pipeline();
    s.run("DROP TABLE totals");
    s.run(&format!("SELECT weir.create_materialized_view('totals', '{TOTALS}')"));
    s.run("INSERT INTO products SELECT n, repeat('x', 1500), n FROM generate_series(1, 3000) n; DELETE FROM products WHERE id > 2");
    assert_eq!(logged_after_clean_up(&mut s), "5998");
    assert!(cluster.log().contains("of history holds back the change log of products"));
    s.run("SELECT weir.refresh('history')");
    assert_eq!(logged_after_clean_up(&mut s), "0");
    assert_eq!(s.value("SELECT strategy FROM weir.refresh('totals')"), "full");
    assert_flows_catch_up(&mut s);
}

#[test]
fn a_finished_once_flow_lets_go() {
    let (_turn, mut s) = quiet_pipeline();
    s.run("SELECT weir.create_auto_cdc_flow('backfill', 'products', keys => '{id}', once => true)");
    stock(&mut s);
    s.run("SELECT weir.refresh('history'), weir.refresh('totals')");
    assert_eq!(logged_after_clean_up(&mut s), "0");
}

#[test]
fn a_clean_up_passes_over_a_log_that_ddl_is_changing() {
    let (_turn, mut s) = quiet_pipeline();
    s.run("SELECT weir.disable_change_feed('products')");
    stock(&mut s);
    s.run("BEGIN; DROP TABLE history");
    s.another().run(CLEAN_UP);
    s.run("COMMIT; SELECT weir.refresh('totals')");
    assert_eq!(logged_after_clean_up(&mut s), "0");
}

/// `products` with a view that reads one column, and a log whose newest segment is the last of its ring.
fn with_turned_ring() -> (MutexGuard<'static, Cluster>, Session) {
    let (turn, mut s) = quiet_pipeline();
    s.run(
        "DROP TABLE history, totals; SELECT weir.create_materialized_view('ids', 'SELECT id FROM products');
           SELECT weir.disable_change_feed('products')",
    );
    for id in 1..=2 {
        s.run(&format!("INSERT INTO products VALUES ({id}); SELECT weir.refresh('ids')"));
        s.run(CLEAN_UP);
    }
    s.run("INSERT INTO products VALUES (3)");
    s.assert_rows("SELECT count(*) FROM weir_internal.log_1_2", &["1"]);
    (turn, s)
}

const WANT_PRICES: &str =
    "SELECT weir.create_materialized_view('prices', 'SELECT price FROM ids JOIN products USING (id)')";

#[test]
fn a_flow_that_widens_the_log_waits_for_a_reader_of_two_segments() {
    let (_turn, mut s) = with_turned_ring();
    let mut definer = s.another();
    s.run("BEGIN; SELECT weir.refresh('ids')");
    let defining = definer.start_blocked(WANT_PRICES);
    s.run("SELECT count(*) FROM weir_internal.log_1_0, weir_internal.log_1_1; COMMIT");
    defining.finish();
    s.assert_rows("SELECT count(*) FROM prices", &["3"]);
}

#[test]
fn a_refresh_that_waits_for_the_log_holds_nothing_that_a_new_flow_goes_on_to_need() {
    let (_turn, mut s) = with_turned_ring();
    let mut refresher = s.another();
    s.run("BEGIN; SELECT weir.create_materialized_view('kinds', 'SELECT category FROM products')");
    let refresh = refresher.start_blocked("SELECT weir.refresh('ids')");
    s.run(&format!("{WANT_PRICES}; COMMIT"));
    refresh.finish();
    s.assert_rows("SELECT count(*) FROM prices", &["3"]);
}

#[test]
fn a_new_flow_and_a_redefinition_with_one_upstream_dataset_take_turns() {
    let (_turn, mut s) = with_turned_ring();
    let [mut creator, mut replacer] = [s.another(), s.another()];
    let define = |column| {
        let query = format!("SELECT {column} FROM ids JOIN products USING (id)");
        format!("SELECT weir.create_materialized_view('other', '{query}', replace => true)")
    };
    s.run(&define("id"));
    s.run("BEGIN; INSERT INTO products VALUES (4)");
    let waiting = [creator.start_blocked(WANT_PRICES), replacer.start_blocked(&define("category"))];
    s.run("COMMIT");
    waiting.into_iter().for_each(|definition| _ = definition.finish());
    s.assert_rows("SELECT count(*) FROM prices, other", &["16"]);
}

/// With it, a deadlock lasts unless pg_weir itself looks for it.
const NEVER_LOOK: &str = "SET deadlock_timeout = '1d'";

#[test]
fn a_flow_that_widens_the_log_loses_a_deadlock_with_a_writer() {
    let (_turn, mut s) = with_turned_ring();
    let mut definer = s.another();
    s.run(NEVER_LOOK);
    definer.run(NEVER_LOOK);
    s.run("BEGIN; SELECT weir.refresh('ids')");
    let defining =
        definer.start_blocked("SELECT weir.create_materialized_view('prices', 'SELECT price FROM products')");
    s.run("INSERT INTO products VALUES (4); COMMIT");
    defining.error().assert("40P01", "deadlock");
}

#[test]
fn a_refresh_that_captures_another_table_loses_a_deadlock_with_its_writer() {
    let (_turn, mut s) = quiet_pipeline();
    let mut refresher = s.another();
    s.run(NEVER_LOOK);
    refresher.run(NEVER_LOOK);
    s.run(
        "CREATE TABLE extras (id int); CREATE VIEW plain AS SELECT id FROM products;
         SELECT weir.create_materialized_view('ids', 'TABLE plain');
         CREATE OR REPLACE VIEW plain AS TABLE extras",
    );
    s.run("BEGIN; INSERT INTO extras VALUES (1)");
    let refresh = refresher.start_blocked("SELECT weir.refresh('ids')");
    s.run("SELECT weir.refresh('ids'); COMMIT");
    refresh.error().assert("40P01", "deadlock");
    s.assert_rows("TABLE ids", &["1"]);
}

#[test]
fn two_flows_that_widen_one_log_take_turns() {
    let (_turn, mut s) = with_turned_ring();
    let [mut first, mut second] = [s.another(), s.another()];
    let define = |name, column| {
        format!(
            "SELECT weir.create_materialized_view('{name}', 'SELECT {column} FROM products', replace => true)"
        )
    };
    s.run("ALTER TABLE products ADD size int, ADD weight int");
    // First they are new, and then they are replaced.
    for (id, [one, other]) in [(4, ["category", "price"]), (5, ["size", "weight"])] {
        s.run(&format!("BEGIN; INSERT INTO products VALUES ({id})"));
        let waiting = [first.start_blocked(&define("a", one)), second.start_blocked(&define("b", other))];
        s.run("COMMIT");
        waiting.into_iter().for_each(|definition| _ = definition.finish());
        s.assert_same("SELECT count(*) FROM a, b", &format!("SELECT {id} * {id}::bigint"));
    }
}

#[test]
fn a_repair_waits_for_no_writer_and_records_one_gap() {
    let (_turn, mut s) = quiet_pipeline();
    let (mut writer, mut second) = (s.another(), s.another());
    s.run("UPDATE pg_trigger SET tgenabled = 'D' WHERE tgrelid = 'products'::regclass; GRANT SELECT ON products TO PUBLIC");
    writer.run("BEGIN; INSERT INTO products VALUES (4, 'Unseen', 1)");
    s.run(CLEAN_UP);
    writer.run("COMMIT; BEGIN; SELECT weir.refresh('history')");
    second.run("BEGIN");
    let waiting = second.start_blocked("SELECT strategy FROM weir.refresh('totals')");
    writer.run("COMMIT");
    assert_eq!(waiting.finish(), ["full"]);
    stock(&mut s);
    second.run("COMMIT");
    assert_eq!(s.value("SELECT gaps FROM weir_internal.feeds"), "1");
    assert_flows_catch_up(&mut s);
}

#[test]
fn a_worker_frees_the_log_unasked() {
    let mut s = Cluster::builder().with_workers().start().create_database().connect();
    s.run(&format!("{PRODUCTS}; SELECT weir.enable_change_feed('products', '1 second')"));
    stock(&mut s);
    s.wait_for(LOGGED, &["0"]);
}
