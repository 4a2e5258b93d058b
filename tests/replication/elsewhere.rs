//! Sources whose rows are kept where no trigger of ours sees them.

use weir_testkit::session;

use super::*;

const SUM: &str = "SELECT weir.create_materialized_view('total', 'SELECT sum(amount) FROM orders')";

/// Asserts that whatever needs the changes of `orders` is refused, and that a view of it is recomputed.
#[track_caller]
fn assert_uncapturable(s: &mut Session, cause: &str, change: impl FnOnce(&mut Session)) {
    let folder = Folder::new(s);
    for call in [
        "enable_change_feed('orders')",
        "create_auto_cdc_flow('t', 'orders', keys => '{id}')",
        "create_append_flow('t', 'orders')",
        &format!("create_export('t', 'orders', '{folder}')"),
    ] {
        let error = s.error(&format!("SELECT weir.{call}"));
        assert!(error.assert("42809", "cannot be captured").detail.contains(cause), "{error}");
    }
    s.run(&format!(
        r#"{SUM}; SELECT weir.create_date_dimension('days', '2026-01-01', '2026-01-02');
           SELECT weir.create_fact_flow('facts', 'TABLE orders', keys => '{{id}}',
                                        lookups => '[{{"dimension": "days", "on": {{"date": "day"}}, "as": "key"}}]')"#
    ));
    change(s);
    s.assert_rows("SELECT DISTINCT strategy FROM weir.refresh_all()", &["full"]);
    s.assert_rows("SELECT sum, amount FROM total, facts", &["5|5"]);
}

#[test]
fn a_foreign_partition_is_refused_or_recomputed() {
    let mut s = session();
    let folder = Folder::new(&s);
    folder.write("far.csv", "");
    let far = format!(
        "CREATE FOREIGN TABLE far PARTITION OF orders DEFAULT SERVER files OPTIONS (filename '{folder}/far.csv', format 'csv')"
    );
    s.run(&format!(
        "CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
         {} PARTITION BY RANGE (id); {SUM}",
        ORDERS.replace("PRIMARY KEY", "")
    ));
    s.error(&far).assert("42809", "cannot be captured");
    s.run(&format!("DROP TABLE total; {far}"));
    assert_uncapturable(&mut s, "foreign table", |_| folder.write("far.csv", "1,1,5,2026-01-01\n"));
}

/// Empty `orders`, on a cluster that is Citus's coordinator and its only worker.
fn with_citus() -> Session {
    let cluster = Cluster::builder().set("shared_preload_libraries", "citus").start();
    let mut s = cluster.create_database().connect();
    s.run(&format!("CREATE EXTENSION citus; {ORDERS}"));
    // Its nodes reach each other as the tests do, by the cluster's socket.
    s.run(&format!("ALTER SYSTEM SET citus.local_hostname = '{}'", cluster.dir().display()));
    s.run(&format!(
        "SELECT pg_reload_conf(), citus_set_coordinator_host('{}', 5432)",
        cluster.dir().display()
    ));
    s.run(&format!(
        "SELECT citus_set_node_property('{}', 5432, 'shouldhaveshards', true)",
        cluster.dir().display()
    ));
    s.another()
}

const DISTRIBUTE: &str = "SELECT create_distributed_table('orders', 'id', shard_count => 4)";

#[test]
#[cfg_attr(not(feature = "citus"), ignore = "needs Citus")]
fn a_table_of_citus_is_refused_or_recomputed() {
    let mut s = with_citus();
    s.run(DISTRIBUTE);
    assert_uncapturable(&mut s, "Citus", |s| s.run("INSERT INTO orders VALUES (1, 1, 5)"));
}

#[test]
#[cfg_attr(not(feature = "citus"), ignore = "needs Citus")]
fn what_needs_no_feed_follows_a_table_of_citus() {
    let mut s = with_citus();
    s.run(DISTRIBUTE);
    s.run("CREATE TABLE names (customer int PRIMARY KEY, name text); SELECT create_reference_table('names')");
    s.run("INSERT INTO names VALUES (0, 'Ann'), (1, 'Bob'), (2, 'Cy')");
    s.run(&trade(1));
    let views = [
        ("copy", "TABLE orders"),
        ("one", "SELECT amount FROM orders WHERE id = 11"),
        ("totals", "SELECT name, sum(amount) FROM orders JOIN names USING (customer) GROUP BY 1"),
    ];
    for (name, query) in views {
        s.run(&format!("SELECT weir.create_materialized_view('{name}', '{query}')"));
    }
    s.run(
        r#"SELECT weir.add_expectation('copy', 'positive', 'amount > 0');
           SELECT weir.create_snapshot_flow('latest', 'TABLE orders', keys => '{id}');
           SELECT weir.create_snapshot_flow('history', 'TABLE orders', keys => '{id}', scd_type => 2);
           SELECT weir.create_snapshot_flow('checked', 'TABLE orders', keys => '{id}', scd_type => 2,
                                            version => '(SELECT max(id) FROM orders)', populate => false);
           SELECT weir.add_expectation('checked', 'positive', 'amount > 0', 'quarantine');
           SELECT weir.create_date_dimension('days', '2026-01-01', '2026-01-02');
           SELECT weir.create_fact_flow('facts', 'TABLE orders', keys => '{id}', watermark => 'id',
                                        lookups => '[{"dimension": "days", "on": {"date": "day"}, "as": "key"}]')"#,
    );
    for round in 2..=3 {
        s.run(&trade(round));
        s.run("SELECT weir.refresh_all()");
        views.iter().for_each(|(name, query)| s.assert_same(&format!("TABLE {name}"), query));
        let current = |table| format!("SELECT id, customer, amount, day FROM {table} WHERE __end_at IS NULL");
        s.assert_same("TABLE latest", "TABLE orders");
        s.assert_same(&current("history"), "TABLE orders");
        s.assert_same(&current("checked"), "SELECT * FROM orders WHERE amount > 0");
        s.assert_rows("SELECT count(*) FROM facts", &[&(6 * round).to_string()]);
        for dataset in ["copy", "totals", "latest", "history", "checked"] {
            s.assert_rows(&format!("SELECT * FROM weir.verify('{dataset}')"), &[]);
        }
    }
}

#[test]
#[cfg_attr(not(feature = "citus"), ignore = "needs Citus")]
fn a_source_that_is_distributed_later_fails_its_readers() {
    let mut s = with_citus();
    s.run(&format!("SELECT weir.enable_change_feed('orders'); {SUM}"));
    s.run(&format!("SET citus.enable_unsafe_triggers = on; {DISTRIBUTE}"));
    s.error("SELECT weir.refresh('total')").assert("42809", "cannot be captured");
    s.error("TABLE orders_changes").assert("42809", "cannot be captured");
}
