//! DDL that changes values without firing a trigger is not missed.

use super::*;

#[test]
fn a_using_expression_shows_as_updates() {
    let mut s = stocked();
    assert_captures(
        &mut s,
        "ALTER TABLE products ALTER price TYPE numeric USING CASE id WHEN 3 THEN price * 100 ELSE price END",
        &["update_preimage|3|Garden|15", "update_postimage|3|Garden|1500"],
    );
    s.assert_rows(VERSIONS, &["1|Kitchen|40|t", "2|Kitchen|25|t", "3|Garden|15|f", "3|Garden|1500|t"]);
}

#[test]
fn a_cast_that_rounds_shows_as_updates() {
    for new_type in ["int", "numeric(5,0)", "int USING round(price)"] {
        let mut s = stocked();
        s.run("UPDATE products SET price = 15.7 WHERE id = 3");
        assert_in_step(&mut s);
        assert_captures(
            &mut s,
            &format!("ALTER TABLE products ALTER price TYPE {new_type}"),
            &["update_preimage|3|Garden|16", "update_postimage|3|Garden|16"],
        );
        s.assert_rows("SELECT price FROM history WHERE id = 3 ORDER BY __start_at", &["15", "15.7", "16"]);
    }
}

#[test]
fn a_new_column_with_a_value_for_each_row_shows_as_updates() {
    for definition in ["serial", "int GENERATED ALWAYS AS IDENTITY", "int GENERATED ALWAYS AS (id) STORED"] {
        let mut s = stocked();
        s.run(&format!("ALTER TABLE products ADD n {definition}"));
        assert_in_step(&mut s);
        s.assert_rows(
            "SELECT _change_type, n FROM products_changes WHERE id = 2",
            &["insert|NULL", "update_preimage|NULL", "update_postimage|2"],
        );
        s.assert_rows("SELECT n FROM history WHERE __end_at IS NULL ORDER BY id", &["1", "2", "3"]);
    }
}

#[test]
fn rewrites_that_change_no_value_show_nothing() {
    let mut s = stocked();
    for sql in [
        "VACUUM FULL",
        "CLUSTER products USING products_pkey",
        "ALTER TABLE products SET UNLOGGED",
        "ALTER TABLE products SET LOGGED",
        "ALTER TABLE products ALTER price TYPE bigint",
    ] {
        assert_captures(&mut s, sql, &[]);
    }
}

#[test]
fn old_values_that_the_new_type_cannot_hold_restart_the_feed() {
    let mut s = stocked();
    s.run("ALTER TABLE products ADD code text DEFAULT 'none'");
    s.run("ALTER TABLE products ALTER code DROP DEFAULT; UPDATE products SET code = id");
    let retype = "ALTER TABLE products ALTER code TYPE int USING code::int";
    let before = version(&mut s);
    s.run(retype);
    assert!(s.notices().concat().contains("the change feed of products starts anew"));
    s.error(&changes_after(&before)).assert("22023", "does not reach back");
    s.run("UPDATE products SET code = 9 WHERE id = 1");
    assert_flows_catch_up(&mut s);
    s.assert_rows("SELECT code FROM history WHERE id = 1 ORDER BY __start_at", &["none", "1", "9"]);
}

#[test]
fn an_older_snapshot_is_told_to_retry() {
    let mut s = stocked();
    let reads = ["SELECT count(*) FROM products_changes", "SELECT weir.refresh('history')"];
    for (read, new_type) in reads.into_iter().zip(["bigint", "int"]) {
        s.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        s.another().run(&format!("ALTER TABLE products ALTER id TYPE {new_type}"));
        s.error(read).assert("40001", "Retry");
        s.run("ROLLBACK");
    }
    assert_in_step(&mut s);
}

#[test]
fn history_is_converted_under_the_settings_of_the_statement() {
    let mut s = stocked();
    s.run("ALTER TABLE products ADD sold timestamp DEFAULT '2026-03-04 12:00'");
    s.run("SELECT weir.create_materialized_view('sales', 'SELECT id, sold FROM products')");
    assert_in_step(&mut s);
    s.run("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'SQL, DMY'");
    s.run("ALTER TABLE products ALTER sold TYPE timestamptz; ALTER TABLE products ADD due date DEFAULT '2026-03-04'");
    s.run("RESET ALL; SELECT weir.refresh_all()");
    for table in ["products", "products_changes", "history"] {
        s.assert_rows(
            &format!("SELECT sold, due FROM {table} WHERE id = 1"),
            &["2026-03-04 03:00:00+00|2026-03-04"],
        );
    }
    s.assert_same("TABLE sales", "SELECT id, sold FROM products");
}

#[test]
fn one_enum_is_swapped_for_another() {
    let mut s = session();
    s.run(
        "CREATE TYPE state AS ENUM ('new', 'paid', 'unused'); CREATE TYPE next_state AS ENUM ('paid', 'new');
         CREATE TABLE orders (id int PRIMARY KEY, state state, past state[]);
         SELECT weir.enable_change_feed('orders')",
    );
    s.run("INSERT INTO orders VALUES (1, 'new', '{paid}'), (2, NULL, NULL)");
    s.run(
        "ALTER TABLE orders ALTER state TYPE next_state USING state::text::next_state,
                            ALTER past TYPE next_state[] USING past::text::next_state[];
         DROP TYPE state; ALTER TYPE next_state RENAME TO state",
    );
    assert_eq!(s.notices(), [""; 0]);
    s.assert_rows(
        "SELECT _change_type, id, state, past FROM orders_changes WHERE _commit_version > 0",
        &["insert|1|new|{paid}", "insert|2|NULL|NULL"],
    );
}
