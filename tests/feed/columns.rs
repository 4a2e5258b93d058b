//! Columns come, go and are renamed while the log has unread changes.

use weir_testkit::session;

use super::*;

#[test]
fn a_new_column_reaches_the_feed_and_flows_that_take_all_columns() {
    let mut s = stocked();
    s.run("SELECT weir.create_auto_cdc_flow('prices', 'products', keys => '{id}', columns => '{id,price}')");
    s.run("ALTER TABLE products ADD colour text, ADD stock int NOT NULL DEFAULT 5");
    s.run("UPDATE products SET colour = 'red' WHERE id = 3");
    assert_in_step(&mut s);
    s.assert_rows(
        "SELECT _change_type, colour, stock FROM products_changes WHERE id = 3",
        &["insert|NULL|5", "update_preimage|NULL|5", "update_postimage|red|5"],
    );
    s.assert_rows("SELECT colour, stock FROM history WHERE id = 3 ORDER BY __start_at", &["NULL|5", "red|5"]);
    s.assert_rows("SELECT * FROM prices WHERE id = 3", &["3|15"]);
}

#[test]
fn a_new_column_reaches_a_mirror_of_an_unpublished_table() {
    let mut s = session();
    s.run(PRODUCTS);
    create_flows(&mut s);
    s.run("INSERT INTO products VALUES (1, 'a', 1); ALTER TABLE products ADD colour text; UPDATE products SET colour = 'red'");
    assert_flows_catch_up(&mut s);
    s.assert_rows("SELECT colour FROM history WHERE __end_at IS NULL", &["red"]);
}

#[test]
fn a_renamed_column_goes_on_feeding_its_flows() {
    let mut s = stocked();
    s.run("ALTER TABLE products RENAME price TO cost; ALTER TABLE products RENAME id TO sku");
    s.run("UPDATE products SET cost = 16 WHERE sku = 3");
    s.run("SELECT weir.refresh_all()");
    s.assert_rows("SELECT cost FROM products_changes WHERE sku = 3", &["15", "15", "16"]);
    s.assert_rows("SELECT price FROM history WHERE id = 3 ORDER BY __start_at", &["15", "16"]);
    s.assert_rows("SELECT * FROM totals ORDER BY 1", &["Garden|1|16", "Kitchen|2|65"]);
}

#[test]
fn a_dropped_column_leaves_the_feed_and_stays_in_history() {
    let mut s = stocked();
    s.run("ALTER TABLE products ADD colour text DEFAULT 'red'");
    assert_in_step(&mut s);
    s.run("UPDATE products SET price = 16 WHERE id = 3; ALTER TABLE products DROP colour; DELETE FROM products WHERE id = 1");
    assert_in_step(&mut s);
    s.error("SELECT colour FROM products_changes").assert("42703", "colour");
    s.assert_rows("SELECT colour FROM history WHERE id = 1", &["red"]);

    s.run("ALTER TABLE products ADD colour int");
    s.assert_rows("SELECT DISTINCT colour FROM products_changes", &["NULL"]);
    assert_in_step(&mut s);
}

#[test]
fn a_column_is_dropped_and_added_again_in_one_statement() {
    let mut s = stocked();
    s.run("ALTER TABLE products ADD colour text DEFAULT 'red'");
    assert_in_step(&mut s);
    s.run("ALTER TABLE products DROP colour, ADD colour text DEFAULT 'blue'");
    assert_in_step(&mut s);
    s.assert_rows("SELECT DISTINCT colour FROM products_changes", &["blue"]);
    s.assert_rows("SELECT DISTINCT colour FROM history WHERE __end_at IS NULL", &["blue"]);
}

#[test]
fn widening_needs_no_change_in_the_feed() {
    let mut s = session();
    s.run("CREATE TABLE products (id int PRIMARY KEY, category varchar(8), price numeric(4,1))");
    follow_products(&mut s);
    stock(&mut s);
    assert_captures(
        &mut s,
        "ALTER TABLE products ALTER id TYPE bigint, ALTER category TYPE text, ALTER price TYPE numeric(12,1)",
        &[],
    );
    assert_captures(
        &mut s,
        "INSERT INTO products VALUES (5000000000, 'Home and garden', 123456.7)",
        &["insert|5000000000|Home and garden|123456.7"],
    );
    assert_eq!(s.value("SELECT DISTINCT pg_typeof(id) FROM products_changes"), "bigint");
}

#[test]
fn what_would_break_a_flow_is_refused_with_its_name() {
    let mut s = stocked();
    s.error("ALTER TABLE products DROP id").assert("2BP01", "history");
    s.error("ALTER TABLE products DROP price").assert("2BP01", "totals");
    s.error("ALTER TABLE products ALTER price TYPE text").assert("2BP01", "totals");
    assert_in_step(&mut s);

    s.run("ALTER TABLE products DROP price CASCADE");
    s.assert_rows("SELECT dataset FROM weir.flows", &["history"]);
    s.assert_rows("SELECT * FROM totals ORDER BY 1", &["Garden|1|15", "Kitchen|2|65"]);
}

#[test]
fn ddl_that_is_rolled_back_leaves_no_trace() {
    let mut s = stocked();
    assert_captures(
        &mut s,
        "BEGIN; DELETE FROM products WHERE id = 1;
         SAVEPOINT a; ALTER TABLE products ADD n int, ALTER id TYPE bigint; UPDATE products SET n = 1; ROLLBACK TO a;
         DELETE FROM products WHERE id = 2; COMMIT",
        &["delete|1|Kitchen|40", "delete|2|Kitchen|25"],
    );
}

#[test]
fn another_connection_notices_the_new_columns() {
    let mut s = stocked();
    s.another().run("ALTER TABLE products ADD colour text");
    s.run("INSERT INTO products VALUES (4, 'Office', 9, 'red')");
    s.assert_rows("SELECT colour FROM products_changes WHERE id = 4", &["red"]);
}

#[test]
fn a_type_dropped_with_cascade_takes_its_column() {
    let mut s = stocked();
    s.run("CREATE TYPE mood AS ENUM ('glad'); ALTER TABLE products ADD mood mood DEFAULT 'glad'");
    s.run("DELETE FROM products WHERE id = 1; DROP TYPE mood CASCADE; DELETE FROM products WHERE id = 2");
    assert_in_step(&mut s);
}

#[test]
fn the_view_keeps_its_grants_and_users_views_on_it() {
    let mut s = stocked();
    let mut reader = s.as_role("reader");
    s.run("GRANT SELECT ON products TO reader; REVOKE ALL ON products_changes FROM PUBLIC");
    s.run("ALTER TABLE products ADD a int");
    reader.error("TABLE products_changes").assert("42501", "products_changes");

    s.run("CREATE VIEW deleted AS SELECT id FROM products_changes WHERE _change_type = 'delete'");
    s.run("ALTER TABLE products ADD b int DEFAULT 7; DELETE FROM products WHERE id = 1");
    s.assert_rows("SELECT id, b FROM deleted JOIN products_changes USING (id)", &["1|7", "1|7"]);
    s.error("ALTER TABLE products ALTER id TYPE bigint")
        .assert("2BP01", "cannot change the columns of products");
}

#[test]
fn a_typed_table_follows_its_type() {
    let mut s = session();
    s.run(
        "CREATE TYPE item AS (id int, a text); CREATE TABLE t OF item; SELECT weir.enable_change_feed('t')",
    );
    s.run("INSERT INTO t VALUES (1, 'x')");
    for action in [
        "ADD ATTRIBUTE b int",
        "RENAME ATTRIBUTE b TO c",
        "ALTER ATTRIBUTE id TYPE bigint",
        "DROP ATTRIBUTE a",
    ] {
        s.run(&format!("ALTER TYPE item {action} CASCADE"));
    }
    s.run("INSERT INTO t VALUES (5000000000, 3)");
    s.assert_rows("SELECT id, c FROM t_changes", &["1|NULL", "5000000000|3"]);
}

#[test]
fn the_view_keeps_its_column_grants_and_comments() {
    let mut s = stocked();
    let mut reader = s.as_role("reader");
    s.run(
        "ALTER TABLE products ADD gone int; GRANT SELECT ON products TO reader;
         REVOKE ALL ON products_changes FROM PUBLIC; GRANT SELECT (id, gone) ON products_changes TO reader;
         COMMENT ON VIEW products_changes IS 'it''s polled'; COMMENT ON COLUMN products_changes.id IS 'the key';
         COMMENT ON COLUMN products_changes.gone IS 'unused'",
    );
    s.run("ALTER TABLE products DROP gone");
    reader.assert_rows("SELECT id FROM products_changes", &["1", "2", "3"]);
    reader.error("SELECT price FROM products_changes").assert("42501", "products_changes");
    s.assert_rows(
        "SELECT description FROM pg_description WHERE objoid = 'products_changes'::regclass ORDER BY objsubid",
        &["it's polled", "the key"],
    );
}

#[test]
fn rows_that_an_event_trigger_writes_while_columns_come_and_go() {
    let mut s = stocked();
    s.run(
        "CREATE TABLE audit (n int, note text); SELECT weir.enable_change_feed('audit');
         CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
             IF current_user = 'auditor' THEN INSERT INTO public.audit (n) VALUES (1); END IF; END $$",
    );
    let mut auditor = s.as_role("auditor");
    s.run(
        "GRANT CREATE ON SCHEMA public TO auditor; ALTER TABLE audit OWNER TO auditor;
         CREATE EVENT TRIGGER zz_audit ON ddl_command_start EXECUTE FUNCTION audit()",
    );
    for action in ["ADD extra text", "DROP note", "ALTER n TYPE bigint"] {
        auditor.run(&format!("BEGIN; ALTER TABLE audit {action}; INSERT INTO audit VALUES (2, 'x'); COMMIT"));
    }
    s.assert_rows("SELECT n, count(*) FROM audit_changes GROUP BY n ORDER BY n", &["1|3", "2|3"]);
}
