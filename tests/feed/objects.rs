//! Renaming, moving and dropping sources, and dropping the extension.

use weir_testkit::session;

use super::*;

#[test]
fn a_source_is_renamed_and_moved_with_unread_changes() {
    let mut s = stocked();
    s.run("CREATE SCHEMA shop; ALTER TABLE products RENAME TO goods; ALTER TABLE goods SET SCHEMA shop");
    s.run("DELETE FROM shop.goods WHERE id = 1");
    s.run("CREATE VIEW products AS TABLE shop.goods");
    assert_in_step(&mut s);
    s.assert_rows("SELECT source, changes_view FROM weir.feeds", &["shop.goods|products_changes"]);
}

#[test]
fn dropping_a_source_never_drops_or_empties_history() {
    let mut s = stocked();
    assert_in_step(&mut s);
    s.error("DROP TABLE products").assert("2BP01", "history");
    s.run("DROP TABLE products CASCADE");
    s.assert_rows(VERSIONS, &["1|Kitchen|40|t", "2|Kitchen|25|t", "3|Garden|15|t"]);
    s.assert_rows("SELECT * FROM totals ORDER BY 1", &["Garden|1|15", "Kitchen|2|65"]);
    s.assert_rows("SELECT source FROM weir.feeds UNION ALL SELECT dataset FROM weir.flows", &[]);
    s.run("DROP TABLE history, totals");
    assert_eq!(objects(&mut s), [""; 0]);
}

#[test]
fn a_schema_is_dropped_in_the_transaction_that_wrote_to_it() {
    let mut s = session();
    s.run("CREATE SCHEMA shop; SET search_path = shop");
    let mut s = pipeline_in(s);
    s.run("INSERT INTO products VALUES (1, 'Kitchen', 40); DROP SCHEMA shop CASCADE");
    assert_eq!(objects(&mut s), [""; 0]);
}

#[test]
fn a_table_is_created_captured_written_and_dropped_in_one_transaction() {
    let mut s = session();
    s.run("BEGIN");
    let mut s = pipeline_in(s);
    stock(&mut s);
    assert_flows_catch_up(&mut s);
    s.run("DELETE FROM products; DROP TABLE products, history, totals; COMMIT");
    assert_eq!(objects(&mut s), [""; 0]);
}

#[test]
fn disabling_the_feed_leaves_flows_working() {
    let mut s = stocked();
    s.run("DELETE FROM products WHERE id = 1; SELECT weir.disable_change_feed('products'); DELETE FROM products WHERE id = 2");
    s.error("TABLE products_changes").assert("42P01", "products_changes");
    assert_flows_catch_up(&mut s);
    s.run("DROP TABLE history, totals");
    assert_eq!(objects(&mut s), ["products"]);
}

#[test]
fn capture_for_flows_records_only_their_columns() {
    let mut s = session();
    s.run(PRODUCTS);
    s.run(
        "SELECT weir.create_materialized_view('kinds', 'SELECT category, count(*) FROM products GROUP BY 1')",
    );
    let logged = "SELECT attname FROM pg_attribute
                  WHERE attrelid = 'weir_internal.log_1_0'::regclass AND attnum > 2 AND NOT attisdropped ORDER BY 1";
    s.assert_rows(logged, &["category"]);
    s.assert_rows("SELECT changes_view, retention FROM weir.feeds", &["NULL|NULL"]);
    stock(&mut s);

    s.run("SELECT weir.enable_change_feed('products')");
    s.run("DELETE FROM products WHERE id = 1");
    s.assert_rows(&changes_after("0"), &["delete|1|Kitchen|40"]);
    s.run("SELECT weir.disable_change_feed('products')");
    s.assert_rows(logged, &["category"]);
    s.assert_rows("SELECT weir.refresh('kinds'); SELECT * FROM kinds ORDER BY 1", &["Garden|1", "Kitchen|1"]);
}

#[test]
fn a_dropped_view_comes_back_with_its_changes() {
    let mut s = stocked();
    s.run("DROP VIEW products_changes");
    s.run("ALTER TABLE products ADD colour text; DELETE FROM products WHERE id = 1");
    s.run("SELECT weir.enable_change_feed('products', '1 day')");
    assert_in_step(&mut s);
    s.assert_rows("SELECT changes_view, retention FROM weir.feeds", &["products_changes|1 day"]);
}

#[test]
fn the_triggers_and_the_log_cannot_be_taken_away() {
    let mut s = stocked();
    for sql in [
        "DROP TRIGGER weir_capture_1 ON products",
        "ALTER TRIGGER weir_capture_1 ON products RENAME TO other",
        "CREATE OR REPLACE TRIGGER weir_capture_1 BEFORE UPDATE ON products FOR EACH ROW
           EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        "DROP TABLE weir_internal.log_1_0",
    ] {
        s.error(sql).assert("2BP01", "products");
    }
    assert_captures(&mut s, "DELETE FROM products WHERE id = 1", &["delete|1|Kitchen|40"]);
}

#[test]
fn dropping_the_extension_keeps_users_tables() {
    let mut s = stocked();
    assert_in_step(&mut s);
    s.error("DROP EXTENSION pg_weir").assert("2BP01", "CASCADE");
    s.run("DELETE FROM products WHERE id = 1; DROP EXTENSION pg_weir CASCADE; DELETE FROM products WHERE id = 2");
    assert_eq!(objects(&mut s), ["history", "products", "totals"]);
    s.assert_rows(VERSIONS, &["1|Kitchen|40|t", "2|Kitchen|25|t", "3|Garden|15|t"]);
    s.assert_rows("DELETE FROM totals WHERE items = 2 RETURNING *", &["Kitchen|2|65"]);

    s.run("CREATE EXTENSION pg_weir; SELECT weir.enable_change_feed('products')");
    s.run("DELETE FROM products");
    s.assert_rows(&changes_after("0"), &["delete|3|Garden|15"]);
}

#[test]
fn an_unused_extension_drops_without_cascade() {
    let mut s = stocked();
    s.run("DROP TABLE history, totals; SELECT weir.disable_change_feed('products')");
    s.run("DROP EXTENSION pg_weir");
    assert_eq!(objects(&mut s), ["products"]);
}

#[test]
fn a_poller_learns_that_the_feed_was_off_for_a_while() {
    let cluster = weir_testkit::Cluster::start();
    let database = cluster.create_database();
    for has_flows in [false, true] {
        let mut s = database.connect();
        s.run(&format!(
            "DROP TABLE IF EXISTS products; {PRODUCTS}; SELECT weir.enable_change_feed('products')"
        ));
        if has_flows {
            create_flows(&mut s);
        }
        stock(&mut s);
        (0..10).for_each(|_| s.run("UPDATE products SET price = price + 1"));
        let (bookmark, time) = (version(&mut s), s.value("SELECT now()"));
        s.run("SELECT weir.disable_change_feed('products'); DELETE FROM products WHERE id = 1");
        // A restart forgets which versions have been drawn.
        cluster.restart();
        let mut s = database.connect();
        s.run("SELECT weir.enable_change_feed('products')");
        s.error(&changes_after(&bookmark)).assert("22023", "does not reach back");
        s.error(&format!("SELECT weir.table_changes('products', '{time}')"))
            .assert("22023", "does not reach back");
        let bookmark = version(&mut s);
        s.run("DELETE FROM products WHERE id = 2");
        s.assert_rows(&changes_after(&bookmark), &["delete|2|Kitchen|35"]);
    }
}

#[test]
fn an_index_on_an_expression_of_the_commit_rows_is_an_error() {
    let mut s = stocked();
    s.run("CREATE TABLE other (n int); SELECT weir.enable_change_feed('other')");
    for number in 0..2 {
        s.run(&format!("CREATE INDEX odd_{number} ON weir_internal.commits_2_{number} ((batch + 1))"));
    }
    s.error("INSERT INTO other VALUES (1)").assert("XX000", "index on an expression");
    s.run("DROP INDEX weir_internal.odd_0, weir_internal.odd_1; INSERT INTO other VALUES (1)");
}
