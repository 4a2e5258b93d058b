//! Partitioned and inherited sources.

use weir_testkit::{Folder, session};

use super::*;

/// `high` has its columns in another order.
fn partitioned() -> Session {
    let mut s = session();
    s.run(&format!(
        "{PRODUCTS} PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF products FOR VALUES FROM (0) TO (10);
         CREATE TABLE high (price numeric, gone int, category text, id int NOT NULL); ALTER TABLE high DROP gone;
         ALTER TABLE products ATTACH PARTITION high FOR VALUES FROM (10) TO (20)"
    ));
    follow_products(&mut s);
    s.run("INSERT INTO products VALUES (1, 'Kitchen', 40), (11, 'Garden', 15)");
    s
}

#[test]
fn writes_through_the_parent_and_to_a_leaf() {
    let mut s = partitioned();
    assert_captures(&mut s, "INSERT INTO high VALUES (9, 'Office', 12)", &["insert|12|Office|9"]);
    assert_captures(
        &mut s,
        "UPDATE products SET id = 13 WHERE id = 1",
        &["delete|1|Kitchen|40", "insert|13|Kitchen|40"],
    );
    assert_captures(
        &mut s,
        "UPDATE products SET id = 2 WHERE id = 12",
        &["delete|12|Office|9", "insert|2|Office|9"],
    );
    assert_captures(&mut s, "TRUNCATE low", &["delete|2|Office|9"]);
    assert_captures(&mut s, "TRUNCATE products", &["delete|11|Garden|15", "delete|13|Kitchen|40"]);
}

#[test]
fn partitions_join_with_their_rows() {
    let mut s = partitioned();
    assert_captures(
        &mut s,
        "CREATE TABLE new PARTITION OF products FOR VALUES FROM (20) TO (30); INSERT INTO new VALUES (21, 'New', 1)",
        &["insert|21|New|1"],
    );
    s.run(
        "CREATE TABLE tree (LIKE products) PARTITION BY RANGE (id);
         CREATE TABLE leaf PARTITION OF tree FOR VALUES FROM (30) TO (35); INSERT INTO tree VALUES (31, 'Deep', 2)",
    );
    assert_captures(
        &mut s,
        "ALTER TABLE products ATTACH PARTITION tree FOR VALUES FROM (30) TO (40)",
        &["insert|31|Deep|2"],
    );
    s.run("CREATE SCHEMA more CREATE TABLE twig PARTITION OF public.tree DEFAULT");
    assert_captures(&mut s, "INSERT INTO more.twig VALUES (36, 'Deep', 3)", &["insert|36|Deep|3"]);
    assert_captures(&mut s, "DROP TABLE tree", &["delete|31|Deep|2", "delete|36|Deep|3"]);
}

#[test]
fn partitions_leave_with_their_rows() {
    for how in ["", "CONCURRENTLY"] {
        let mut s = partitioned();
        assert_captures(
            &mut s,
            &format!("ALTER TABLE products DETACH PARTITION high {how}"),
            &["delete|11|Garden|15"],
        );
        assert_captures(&mut s, "DELETE FROM high; DROP TABLE high", &[]);
        assert_captures(&mut s, "DROP TABLE low", &["delete|1|Kitchen|40"]);
        s.assert_rows(VERSIONS, &["1|Kitchen|40|f", "11|Garden|15|f"]);
    }
}

const FINALIZE: &str = "ALTER TABLE products DETACH PARTITION high FINALIZE";

/// Cancels the detach between its two transactions.
fn interrupt_detach(s: &mut Session) {
    let mut detacher = s.another();
    let cancel = format!("SELECT pg_cancel_backend({})", detacher.pid());
    s.run("BEGIN; LOCK ONLY products IN ACCESS SHARE MODE");
    let detach = detacher.start_blocked("ALTER TABLE products DETACH PARTITION high CONCURRENTLY");
    s.run(&cancel);
    detach.error().assert("57014", "cancel");
    s.run("COMMIT");
    s.assert_rows("SELECT count(*) FROM pg_inherits WHERE inhdetachpending", &["1"]);
}

#[test]
fn views_and_facts_equal_their_queries_while_a_detach_is_pending() {
    let query = "SELECT id, price, floor FROM products JOIN shelves USING (category)";
    for ending in [FINALIZE, "DROP TABLE high"] {
        let mut s = partitioned();
        s.run(&format!(
            "CREATE TABLE shelves (category text, floor int); INSERT INTO shelves VALUES ('Kitchen', 1), ('Garden', 2);
             SELECT weir.create_materialized_view('placed', '{query}', 'incremental');
             SELECT weir.create_fact_flow('facts', '{query}', '{{id}}', '[]'); SELECT weir.refresh_all()"
        ));
        interrupt_detach(&mut s);
        for sql in [
            "UPDATE shelves SET floor = floor + 1",
            "INSERT INTO high VALUES (9, 'Kitchen', 12); UPDATE products SET price = 41",
            "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT weir.refresh('placed', full_refresh => true); COMMIT",
            ending,
        ] {
            s.run(sql);
            s.run("SELECT weir.refresh_all()");
            for (dataset, query) in [("placed", query), ("facts", query), ("totals", TOTALS)] {
                s.assert_same(&format!("TABLE {dataset}"), query);
                s.assert_rows(&format!("SELECT * FROM weir.verify('{dataset}')"), &[]);
            }
        }
        assert_in_step(&mut s);
        s.run("UPDATE products SET price = 42");
        s.assert_rows("SELECT DISTINCT strategy FROM weir.refresh_all()", &["incremental"]);
    }
}

#[test]
fn readers_of_the_log_lose_a_partition_when_its_detach_ends() {
    let mut s = partitioned();
    let folder = Folder::new(&s);
    s.run(&format!(
        "SELECT weir.create_append_flow('appended', 'products'); SELECT weir.create_export('out', 'products', '{folder}');
         SELECT weir.refresh_all()"
    ));
    let past = format!("SELECT id FROM weir.table_as_of(NULL::products, {}) ORDER BY id", version(&mut s));
    interrupt_detach(&mut s);
    s.run("INSERT INTO products VALUES (2, 'Kitchen', 25); SELECT weir.refresh_all()");
    s.assert_rows("SELECT id FROM history WHERE __end_at IS NULL ORDER BY id", &["1", "2", "11"]);
    s.assert_rows("SELECT id FROM appended ORDER BY id", &["1", "2", "11"]);
    s.run("SELECT weir.verify('history')");
    assert!(s.notices().iter().any(|notice| notice.contains("high is being detached")));
    for sql in [
        &past,
        "SELECT weir.refresh('appended', full_refresh => true)",
        "SELECT weir.refresh('history', full_refresh => true)",
        "SELECT weir.refresh('out', full_refresh => true)",
        "SELECT weir.create_auto_cdc_flow('late', 'products', keys => '{id}', scd_type => 2)",
    ] {
        s.error(sql).assert("55000", "high is being detached from");
    }
    s.run("SELECT weir.create_auto_cdc_flow('late', 'products', keys => '{id}', scd_type => 2, populate => false)");

    assert_captures(&mut s, FINALIZE, &["delete|11|Garden|15"]);
    s.assert_rows(&past, &["1", "11"]);
    s.assert_rows("SELECT id FROM late WHERE __end_at IS NULL ORDER BY id", &["1", "2"]);
    s.assert_rows("SELECT * FROM weir.verify('history')", &[]);
}

#[test]
fn a_feed_that_ends_during_a_detach_leaves_no_triggers() {
    let mut s = partitioned();
    interrupt_detach(&mut s);
    s.run("DROP TABLE history, totals; SELECT weir.disable_change_feed('products')");
    assert_eq!(objects(&mut s), ["high", "low", "products"]);
}

#[test]
fn columns_change_only_once_a_detach_has_ended() {
    let mut s = partitioned();
    interrupt_detach(&mut s);
    let add = "ALTER TABLE products ADD colour text";
    for sql in [add, "ALTER TABLE products ALTER price TYPE numeric USING price + 1"] {
        s.error(sql).assert("55000", "high is being detached from");
    }
    assert_captures(&mut s, &format!("{FINALIZE}; {add}"), &["delete|11|Garden|15"]);
}

#[test]
fn a_partition_that_goes_with_its_schema_makes_a_gap() {
    let mut s = partitioned();
    s.run("CREATE SCHEMA old; ALTER TABLE high SET SCHEMA old");
    let before = version(&mut s);
    s.run("DROP SCHEMA old CASCADE");
    s.error(&changes_after(&before)).assert("22023", "does not reach back");
    assert_flows_catch_up(&mut s);
    s.assert_rows(VERSIONS, &["1|Kitchen|40|t", "11|Garden|15|f"]);
}

#[test]
fn columns_change_on_the_parent() {
    let mut s = partitioned();
    s.run("ALTER TABLE products ADD colour text DEFAULT 'red', ALTER price TYPE numeric USING price + 1");
    s.run("UPDATE high SET colour = 'blue'");
    assert_in_step(&mut s);
    s.assert_rows(
        "SELECT price, colour FROM history WHERE __end_at IS NULL ORDER BY id",
        &["41|red", "16|blue"],
    );
}

#[test]
fn a_leaf_has_a_feed_of_its_own() {
    let mut s = partitioned();
    s.run("SELECT weir.enable_change_feed('high')");
    assert_captures(&mut s, "DELETE FROM products WHERE id = 11", &["delete|11|Garden|15"]);
    s.assert_rows("SELECT _change_type, id FROM high_changes", &["delete|11"]);
    assert_captures(&mut s, "DROP TABLE high", &[]);
    s.run("DROP TABLE products, history, totals");
    assert_eq!(objects(&mut s), [""; 0]);
}

#[test]
fn inheriting_tables() {
    let mut s = pipeline();
    s.run("CREATE TABLE books (author text) INHERITS (products)");
    assert_captures(&mut s, "INSERT INTO books VALUES (1, 'Books', 8, 'Anon')", &["insert|1|Books|8"]);
    assert_captures(&mut s, "TRUNCATE ONLY products", &[]);
    assert_captures(&mut s, "ALTER TABLE books NO INHERIT products", &["delete|1|Books|8"]);
    assert_captures(&mut s, "UPDATE books SET price = 9", &[]);
    assert_captures(&mut s, "ALTER TABLE books INHERIT products", &["insert|1|Books|9"]);
    assert_captures(&mut s, "DROP TABLE books", &["delete|1|Books|9"]);
    s.error("CREATE TEMP TABLE drafts () INHERITS (products)").assert("42809", "temporary");
}

#[test]
fn clean_up_passes_over_a_table_that_is_leaving() {
    let mut s = pipeline();
    s.run("CREATE TABLE books () INHERITS (products); INSERT INTO books VALUES (1, 'Books', 8)");
    s.run("BEGIN; ALTER TABLE books NO INHERIT products");
    s.another().run("CALL weir.clean_up()");
    s.run("COMMIT");
    s.assert_rows(&changes_after("0"), &["insert|1|Books|8", "delete|1|Books|8"]);
}
