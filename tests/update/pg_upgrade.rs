//! pg_upgrade keeps a pipeline, with its unread changes.

use weir_testkit::{Cluster, Server};

#[test]
#[cfg_attr(not(feature = "old-server"), ignore = "needs a second, older server: set OLD_PG_CONFIG")]
fn a_pipeline_goes_on_after_pg_upgrade() {
    let old = Cluster::builder().server(Server::old()).start();
    let database = old.create_database();
    let mut s = database.connect();
    s.run("CREATE TABLE products (id int PRIMARY KEY, category text)");
    s.run("SELECT weir.enable_change_feed('products')");
    s.run("INSERT INTO products VALUES (1, 'Kitchen'), (2, 'Kitchen'), (3, 'Garden')");
    s.run("SELECT weir.create_auto_cdc_flow('history', 'products', keys => '{id}', scd_type => 2)");
    s.run(
        "SELECT weir.create_materialized_view('counts',
           'SELECT category, count(*) FROM history WHERE __end_at IS NULL GROUP BY category')",
    );
    s.run("UPDATE products SET category = 'Dining' WHERE id = 2");
    s.run("ALTER TABLE products ADD stock int DEFAULT 5");
    let seen = s.value("SELECT weir.current_version('products')");
    let feed = "SELECT * FROM products_changes ORDER BY _commit_version, id, _change_type";
    let changes = s.rows(feed);

    let mut s = database.on(&old.upgrade_to(Server::current())).connect();
    assert_eq!(s.rows(feed), changes);
    s.run("DELETE FROM products WHERE id = 3");
    s.assert_rows(
        &format!("SELECT id, stock FROM products_changes WHERE _commit_version > {seen}"),
        &["3|5"],
    );
    s.assert_rows("SELECT strategy, rows_read FROM weir.refresh('history')", &["incremental|3"]);
    s.run("ALTER TABLE products ALTER id TYPE bigint");
    s.run("SELECT weir.refresh('counts')");
    s.assert_rows(
        "SELECT id, category, __end_at IS NULL FROM history ORDER BY id, __start_at",
        &["1|Kitchen|t", "2|Kitchen|f", "2|Dining|t", "3|Garden|f"],
    );
    s.assert_rows("SELECT * FROM counts ORDER BY category", &["Dining|1", "Kitchen|1"]);
}
