//! The work of a refresh follows the change, and not the size of the tables.

use super::*;

const TABLES: &str = "
    CREATE TABLE customers AS SELECT n AS id, 'customer ' || n AS name FROM generate_series(0, 1999) n;
    CREATE TABLE orders AS SELECT n AS id, n % 2000 AS customer, n % 7 AS status, (n * 37 % 1000)::numeric(10,2) AS amount
    FROM generate_series(0, 19999) n;
    CREATE TABLE lines AS SELECT n / 2 AS order_id, n % 2 AS place, n AS item FROM generate_series(0, 29999) n;
    ALTER TABLE customers ADD PRIMARY KEY (id);
    ALTER TABLE orders ADD PRIMARY KEY (id);
    ALTER TABLE lines ADD PRIMARY KEY (order_id, place);
    CREATE INDEX ON orders (customer);
    ANALYZE";

const ROWS_READ: &str = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables
                         WHERE relname IN ('customers', 'orders', 'lines')";

fn rows_read_by_refresh(session: &mut Session) -> u64 {
    session.run("BEGIN");
    let before: u64 = session.value(ROWS_READ).parse().unwrap();
    session.assert_rows("SELECT strategy FROM weir.refresh('v')", &["incremental"]);
    let read = session.value(ROWS_READ).parse::<u64>().unwrap() - before;
    session.run("COMMIT");
    read
}

#[test]
fn a_few_changes_read_few_rows() {
    let mut session = weir_testkit::session();
    session.run(TABLES);
    for query in [
        "SELECT status, stddev(amount), var_pop(id), count(DISTINCT customer) FROM orders GROUP BY 1",
        "SELECT id FROM customers WHERE id NOT IN (SELECT customer FROM orders WHERE amount > 900)",
        "SELECT id FROM customers c WHERE NOT EXISTS (SELECT FROM orders WHERE customer = c.id AND amount > 900)",
        "SELECT id, (SELECT sum(amount) FROM orders WHERE customer = c.id) FROM customers c",
        "SELECT name, max(amount) FROM customers c LEFT JOIN orders ON customer = c.id GROUP BY c.id",
        "SELECT DISTINCT ON (customer) customer, id FROM orders ORDER BY customer, amount, id",
        "SELECT id, sum(amount) OVER (PARTITION BY customer ORDER BY id) FROM orders",
        "SELECT name, amount, item FROM customers c JOIN orders o ON customer = c.id JOIN lines ON order_id = o.id",
    ] {
        create(&mut session, query);
        session.run(
            "UPDATE orders SET amount = (amount + 500) % 1000 WHERE id IN (12, 25, 26);
             UPDATE lines SET item = item + 1 WHERE order_id = 7; UPDATE customers SET name = name || '.' WHERE id = 9",
        );
        let read = rows_read_by_refresh(&mut session);
        assert!(read < 500, "read {read} rows for {query}");
        session.assert_same("TABLE v", query);
        session.run("DROP TABLE v");
    }
}

#[test]
fn a_deleted_row_with_several_right_answers_reads_few_rows() {
    let mut session = weir_testkit::session();
    session.run(TABLES);
    let lines = "SELECT item FROM lines WHERE order_id = o.id";
    for (id, query) in [
        // No index leads to these orders.
        (7, format!("SELECT status, ({} LIMIT 1) FROM orders o", lines.replace("o.id", "o.status"))),
        (8, format!("SELECT id, item FROM orders o, LATERAL ({lines} LIMIT 2) l")),
    ] {
        create(&mut session, &query);
        session.run(&format!("DELETE FROM orders WHERE id = {id}"));
        let read = rows_read_by_refresh(&mut session);
        assert!(read < 50, "read {read} rows for {query}");
        session.assert_same("TABLE v", &query);
        session.run("DROP TABLE v");
    }
}

/// No index leads from a customer to these orders.
const BY_STATUS: &str =
    "SELECT c.name, o.id FROM customers c JOIN orders o ON o.amount = c.id WHERE o.status = 9";

fn stores_few_rows(session: &mut Session) -> bool {
    session.value("SELECT weir.explain('v')").contains(FEW_ROWS)
}

#[test]
fn a_selective_filter_spares_its_table() {
    let mut session = weir_testkit::session();
    session.run(TABLES);
    session.run("UPDATE orders SET status = 9 WHERE id % 100 = 1");
    create(&mut session, BY_STATUS);
    session.run(
        "UPDATE customers SET name = name || '.' WHERE id = 37; UPDATE orders SET status = 9 WHERE id = 2",
    );
    let read = rows_read_by_refresh(&mut session);
    assert!(read < 2500, "read {read} rows");
    session.assert_same("TABLE v", BY_STATUS);
    assert!(!session.value("SELECT weir.explain('v')").contains("scan all of orders"));
}

#[test]
fn a_reload_decides_again_which_filters_to_store() {
    let mut session = weir_testkit::session();
    session.run(TABLES);
    session.run("UPDATE orders SET status = 9");
    create(&mut session, BY_STATUS);
    assert!(!stores_few_rows(&mut session));
    for (one_in, is_stored) in [(100, true), (12, true), (2, false), (12, false), (20, true)] {
        session.run(&format!("UPDATE orders SET status = 9 + id % {one_in}; ANALYZE orders"));
        assert_maintained(&mut session, "v", BY_STATUS);
        session.run("SELECT weir.refresh('v', full_refresh => true); DELETE FROM customers WHERE id % 9 = 1");
        assert_eq!(stores_few_rows(&mut session), is_stored, "one row in {one_in}");
        assert_maintained(&mut session, "v", BY_STATUS);
    }
}

#[test]
fn a_filter_whose_rows_cannot_all_be_computed_is_not_stored() {
    let mut session = weir_testkit::session();
    session.run(TABLES);
    let query = "SELECT o.id, share FROM (SELECT id, 100 / id AS share FROM orders WHERE id < 50) o
                 JOIN customers c ON c.id + 1 = o.id";
    create(&mut session, query);
    assert!(!stores_few_rows(&mut session));
    session.run("DELETE FROM customers WHERE id = 7");
    assert_maintained(&mut session, "v", query);
}
