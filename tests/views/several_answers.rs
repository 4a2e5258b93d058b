//! Queries with more than one right answer: a `LIMIT` among ties, a sum of floats, or one of two equal spellings.

use weir_testkit::Session;

use super::{assert_maintained, create, follow, refresh};

/// Each customer's three orders are of the same day. Their amounts add up to just over 0.6 in this order, and to 0.6
/// once the first has moved to the end.
fn shop() -> Session {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE TABLE customers (id int PRIMARY KEY, name text, extra json DEFAULT '{}');
         CREATE TABLE orders (id int, customer int, day int, status text, amount float8, size numeric, note text)",
    );
    restock(&mut session);
    session
}

fn restock(session: &mut Session) {
    session.run(
        "TRUNCATE customers, orders; INSERT INTO customers VALUES (1, 'Ann'), (2, 'Ann'), (3, 'Bo');
         INSERT INTO orders SELECT o.id, c.id, 1, status, amount, size
         FROM customers c, (VALUES (1, 'open', 0.1, 1.0), (2, 'shut', 0.2, 1.00), (3, 'shut', 0.3, 1.00))
           o (id, status, amount, size) ORDER BY 1",
    );
}

/// Changes no column that a view reads, but moves the first orders behind the others.
const REORDER: &str = "UPDATE orders SET note = 'seen' WHERE id = 1";
const ORDERS: &str = "FROM orders o WHERE o.customer = c.id";

#[track_caller]
fn change(session: &mut Session, sql: &str) {
    session.run(sql);
    assert!(!refresh(session).starts_with("full"), "{}", super::last_reason(session));
}

#[test]
fn an_outer_row_takes_back_what_it_was_given() {
    let mut session = shop();
    let latest = format!("SELECT status {ORDERS} ORDER BY day LIMIT 1");
    for (more_columns, rest) in [
        (String::new(), format!("WHERE ({latest}) = 'open'")),
        (", extra".to_owned(), format!("WHERE ({latest}) = 'open'")),
        (String::new(), format!("WHERE 'open' IN ({latest})")),
        (String::new(), format!("WHERE (SELECT sum(amount) {ORDERS}) > 0.6")),
        (String::new(), format!("WHERE (SELECT string_agg(status, '') {ORDERS}) LIKE 'open%'")),
        (String::new(), format!("WHERE (ARRAY(SELECT status {ORDERS}))[1] = 'open'")),
        (String::new(), "WHERE (ARRAY(SELECT id FROM orders))[1] = 1".to_owned()),
        (format!(", ({latest})"), String::new()),
        (format!(", (SELECT sum(amount) {ORDERS})"), String::new()),
        (format!(", (SELECT max(size) {ORDERS}), (SELECT sum(DISTINCT size) {ORDERS})"), String::new()),
        (format!(", generate_series(1, 3 - (SELECT id {ORDERS} LIMIT 1))"), String::new()),
        (", status".to_owned(), format!(", LATERAL ({latest}) l")),
        (String::new(), format!(", LATERAL ({latest}) l WHERE status = 'open'")),
        (String::new(), format!(", LATERAL (SELECT status {ORDERS} LIMIT 2) l WHERE status = 'open'")),
        (", status".to_owned(), format!(", LATERAL (SELECT DISTINCT ON (day) status {ORDERS}) l")),
        (
            ", status, n".to_owned(),
            format!(", LATERAL (SELECT status, row_number() OVER () AS n {ORDERS}) l"),
        ),
        (", s".to_owned(), format!("LEFT JOIN (SELECT DISTINCT status FROM orders) l (s) ON s = ({latest})")),
    ] {
        let query = format!("SELECT c.id, name{more_columns} FROM customers c {rest}");
        println!("{query}");
        restock(&mut session);
        create(&mut session, &query);
        session.run(&format!("CREATE TABLE given AS TABLE v; {REORDER}"));
        change(&mut session, "DELETE FROM customers WHERE id = 1");
        session.assert_same("TABLE v", "SELECT * FROM given WHERE id > 1");
        change(&mut session, "UPDATE customers SET name = 'Cy' WHERE id = 2");
        session
            .assert_same("SELECT * FROM v WHERE id = 2", &format!("SELECT * FROM ({query}) q WHERE id = 2"));
        change(&mut session, "DELETE FROM customers");
        session.assert_rows("TABLE v", &[]);
        session.run("DROP TABLE v, given");
    }
}

#[test]
fn equal_outer_rows_go_one_at_a_time() {
    let mut session = shop();
    session.run("CREATE TABLE visits (id int, guide text, number int)");
    for limit in [1, 2] {
        restock(&mut session);
        session.run("INSERT INTO visits VALUES (1, NULL, 1), (1, NULL, 2)");
        create(
            &mut session,
            &format!("SELECT guide, l.id FROM visits c, LATERAL (SELECT id {ORDERS} LIMIT {limit}) l"),
        );
        change(&mut session, &format!("{REORDER}; INSERT INTO visits VALUES (1, NULL, 3), (1, NULL, 4)"));
        for (last, left) in [(1, 3), (3, 1), (4, 0)] {
            change(&mut session, &format!("DELETE FROM visits WHERE number <= {last}"));
            session.assert_rows("SELECT count(*) FROM v", &[&(left * limit).to_string()]);
            session.assert_rows(&format!("SELECT id FROM v GROUP BY id HAVING count(*) > {left}"), &[]);
        }
        session.run("DROP TABLE v");
    }
}

#[test]
fn an_outer_join_matches_each_row_in_one_way() {
    let mut session = shop();
    session.run("CREATE TABLE labels (status text, colour text)");
    for kind in ["LEFT", "FULL"] {
        restock(&mut session);
        session.run("TRUNCATE labels; INSERT INTO labels VALUES ('open', 'red')");
        let on = format!("l.status = (SELECT status {ORDERS} LIMIT 1)");
        create(&mut session, &format!("SELECT id, colour FROM customers c {kind} JOIN labels l ON {on}"));
        session.run(REORDER);
        for sql in [
            "UPDATE labels SET colour = 'blue'",
            "INSERT INTO labels VALUES ('shut', 'grey')",
            "DELETE FROM customers WHERE id = 1; DELETE FROM labels WHERE status = 'open'",
        ] {
            change(&mut session, sql);
            session.assert_same("SELECT id FROM v WHERE id IS NOT NULL", "SELECT id FROM customers");
            session.assert_rows("SELECT colour FROM v WHERE colour NOT IN (SELECT colour FROM labels)", &[]);
        }
        session.run("DROP TABLE v");
    }
}

#[test]
fn a_fact_goes_with_its_outer_row() {
    let mut session = shop();
    session.run(&format!(
        "SELECT weir.create_fact_flow('v', $$SELECT id FROM customers c WHERE (SELECT sum(amount) {ORDERS}) > 0.6$$,
                                      '{{id}}', '[]')"
    ));
    session.run(&format!("{REORDER}; DELETE FROM customers WHERE id = 1"));
    assert_eq!(refresh(&mut session), "incremental|0|0|1");
    session.assert_rows("SELECT id FROM v ORDER BY id", &["2", "3"]);
}

#[test]
fn a_subquery_with_one_answer_stores_no_more_than_it_needs() {
    let mut session = shop();
    for (value, is_taken_back) in [
        ("count(*)", false),
        ("sum(size)", false),
        ("min(day)", false),
        ("min(size)", true),
        ("sum(amount)", true),
    ] {
        create(&mut session, &format!("SELECT id FROM customers c WHERE (SELECT {value} {ORDERS}) > 0"));
        let explained = session.value("SELECT weir.explain('v')");
        assert_eq!(explained.contains("holds for these rows is deleted"), is_taken_back, "{value}");
        session.run("DROP TABLE v");
    }
}

#[test]
fn a_difference_or_an_intersection_is_spelled_as_its_left_side() {
    let mut session = weir_testkit::session();
    session.run("CREATE TABLE a (n numeric, k int); CREATE TABLE b (n numeric, k int)");
    for (operation, expected) in [
        ("EXCEPT ALL", ["1.0 1.0", "1.0 1.0", "1.000"]),
        ("INTERSECT", ["1.0", "1.0", "1.000"]),
        ("INTERSECT ALL", ["1.0", "1.0", "1.000"]),
    ] {
        session.run("TRUNCATE a, b; INSERT INTO b VALUES (1.00)");
        create(&mut session, &format!("TABLE a {operation} TABLE b"));
        let changes = [
            "INSERT INTO a VALUES (1.0), (1.0), (1.0)",
            "UPDATE b SET n = 1",
            "DELETE FROM a; INSERT INTO a VALUES (1.000), (1.000)",
        ];
        for (sql, expected) in changes.into_iter().zip(expected) {
            change(&mut session, sql);
            session.assert_rows("SELECT string_agg(n::text, ' ') FROM v", &[expected]);
        }
        session.run("DROP TABLE v");
    }
    session.run("TRUNCATE a, b; INSERT INTO b VALUES (1.00)");
    follow(&mut session, "TABLE a EXCEPT TABLE b", &["INSERT INTO a VALUES (1.0)", "DELETE FROM b"]);
    // A type that can be hashed but not sorted.
    let query = "SELECT n, k::text::xid FROM a EXCEPT SELECT n, k::text::xid FROM b";
    create(&mut session, query);
    session.run("INSERT INTO b VALUES (1.0)");
    assert_maintained(&mut session, "v", query);
}
