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

/// Post 0 has so many tags that a hash table grows for it. The table keeps its size for the later posts, and so gives
/// their tags in another order than a new one would.
const POSTS: &str = "
    DROP TABLE IF EXISTS posts; CREATE TABLE posts (id int PRIMARY KEY, tags text[], scores float8[]);
    INSERT INTO posts SELECT 0, array_agg('t' || i) FROM generate_series(1, 400) i;
    INSERT INTO posts SELECT i, ARRAY['a' || i, 'b' || i], '{0.1, 0.2, 0.3}' FROM generate_series(1, 60) i";
const TAGS: &str = "FROM unnest(tags) t";

#[test]
fn a_subquery_that_reads_no_table_is_taken_back_too() {
    let mut session = weir_testkit::session();
    let (commonest, distinct) =
        (format!("SELECT t {TAGS} GROUP BY t ORDER BY count(*) DESC"), format!("SELECT DISTINCT t {TAGS}"));
    let mut queries = Vec::new();
    for tag in [
        format!("({commonest} LIMIT 1)"),
        format!("(ARRAY({distinct}))[1]"),
        format!("(SELECT string_agg(t, '') FROM ({distinct}) d)"),
        format!("(SELECT t {TAGS} UNION SELECT t {TAGS} LIMIT 1)"),
        format!("(SELECT DISTINCT ON (t = '') t FROM ({distinct}) d)"),
        format!("(SELECT t FROM (SELECT t, row_number() OVER () AS n FROM ({distinct}) d) w WHERE n = 1)"),
    ] {
        queries.push(format!("SELECT id FROM posts WHERE {tag} LIKE 'a%'"));
        queries.push(format!("SELECT id, {tag} AS t FROM posts"));
    }
    queries.extend([
        format!("SELECT id FROM posts, LATERAL ({commonest} LIMIT 1) l WHERE t LIKE 'a%'"),
        format!("SELECT id, t FROM posts LEFT JOIN LATERAL ({commonest} OFFSET 1) l ON true"),
        format!("SELECT id, n FROM posts, unnest(ARRAY({distinct})) WITH ORDINALITY u (t, n) WHERE t < 'b'"),
        format!("SELECT id, count(*) FROM posts WHERE 'a' || id IN ({commonest} LIMIT 1) GROUP BY id"),
        format!(
            "SELECT id, s FROM posts LEFT JOIN (VALUES ('a')) l (s) ON s = left(({commonest} LIMIT 1), 1)"
        ),
    ]);
    for query in queries {
        println!("{query}");
        session.run(POSTS);
        session.run(&format!("SELECT weir.create_materialized_view('v', $${query}$$, 'incremental')"));
        session.run("CREATE TABLE given AS TABLE v");
        change(&mut session, "DELETE FROM posts WHERE id % 2 = 1");
        session.assert_same("TABLE v", "SELECT * FROM given WHERE id % 2 = 0");
        change(&mut session, "UPDATE posts SET tags = ARRAY['a' || id] WHERE id % 4 = 2");
        let updated = |rows: &str| format!("SELECT * FROM ({rows}) q WHERE id % 4 = 2");
        session.assert_same(&updated("TABLE v"), &updated(&query));
        change(&mut session, "DELETE FROM posts");
        session.assert_rows("TABLE v", &[]);
        session.run("DROP TABLE v, given");
    }
}

#[test]
fn a_constant_subquery_gives_every_row_the_same_answer() {
    let mut session = weir_testkit::session();
    let any = "SELECT DISTINCT t FROM unnest('{e, d, c, b, a}'::text[]) t LIMIT 1";
    for query in [format!("SELECT id, ({any}) FROM posts"), format!("SELECT id, t FROM posts, ({any}) l")] {
        session.run(&format!("{POSTS}; SET enable_hashagg = on"));
        create(&mut session, &query);
        session.run("SET enable_hashagg = off");
        change(&mut session, "DELETE FROM posts WHERE id < 10; INSERT INTO posts VALUES (100)");
        session.assert_rows("SELECT count(*), count(DISTINCT t) FROM v", &["52|1"]);
        session.run("DROP TABLE v");
    }
    follow(&mut session, any, &["DELETE FROM posts"]);
}

#[test]
fn an_outer_row_may_be_too_long_for_an_index() {
    let mut session = weir_testkit::session();
    let insert = |id| {
        format!("INSERT INTO posts SELECT {id}, array_agg(md5(i::text)) FROM generate_series(1, 1000) i")
    };
    session.run(&format!("{POSTS}; {}", insert(100)));
    let query = format!("SELECT t FROM posts, LATERAL (SELECT DISTINCT t {TAGS} LIMIT 2) l");
    session.run(&format!("SELECT weir.create_materialized_view('v', $${query}$$, 'incremental')"));
    change(&mut session, &format!("{}; DELETE FROM posts WHERE id BETWEEN 51 AND 100", insert(101)));
    session.assert_rows("SELECT count(*) FROM v", &["104"]);
}

#[test]
fn a_subquery_is_stored_only_if_the_plan_decides_its_order() {
    let mut session = weir_testkit::session();
    session.run(POSTS);
    let numbered = "FROM unnest(tags) WITH ORDINALITY u (t, n)";
    let decided_by_row = [
        "(SELECT sum(x) FROM unnest(scores) x)".to_owned(),
        format!("ARRAY(SELECT lower(t) {TAGS} WHERE t <> '')"),
        format!("(SELECT string_agg(t, ',') {TAGS})"),
        format!("(SELECT t {TAGS} OFFSET 1 LIMIT 1)"),
        format!("(SELECT count(DISTINCT t) {TAGS})"),
        format!("'a1' IN (SELECT t {TAGS} UNION SELECT 'b')"),
        format!("ARRAY(SELECT row_number() OVER () {TAGS})"),
        format!("ARRAY(SELECT DISTINCT t {TAGS} ORDER BY t)"),
        format!("(SELECT t {TAGS} GROUP BY t ORDER BY count(*) DESC, t LIMIT 1)"),
        format!("(SELECT string_agg(t, ',' ORDER BY t) || array_agg(DISTINCT t)::text {TAGS})"),
        format!("(SELECT array_agg(t ORDER BY n DESC) {numbered})"),
        format!("ARRAY(SELECT lag(t) OVER (ORDER BY n) {numbered} ORDER BY n LIMIT 2)"),
    ];
    let decided_by_plan = [
        format!("(SELECT t {TAGS} ORDER BY length(t) LIMIT 1)"),
        format!("ARRAY(SELECT t {TAGS} ORDER BY length(t))"),
        format!("(SELECT array_agg(t ORDER BY length(t)) {TAGS})"),
        format!("(SELECT string_agg(t, ',') || count(DISTINCT t) {TAGS})"),
        format!("(SELECT max(l) FROM (SELECT lag(t) OVER (ORDER BY length(t)) {TAGS}) w (l))"),
        format!("ARRAY(SELECT t {TAGS} JOIN unnest(tags) u ON u = t)"),
        format!("ARRAY(SELECT t {TAGS} WHERE t IN (SELECT unnest(tags)))"),
        format!("ARRAY(SELECT t {TAGS} EXCEPT SELECT 'b')"),
        format!("ARRAY(SELECT unnest(ARRAY[t, 'b']) {numbered} ORDER BY n)"),
        "(SELECT max(s) FROM (SELECT sum(x) FROM unnest(scores) x GROUP BY x > 0) g (s))".to_owned(),
        "(SELECT x::numeric FROM unnest(scores) x ORDER BY 1 LIMIT 1)".to_owned(),
    ];
    for (values, is_stored) in [(&decided_by_row[..], false), (&decided_by_plan[..], true)] {
        for value in values {
            let query = format!("SELECT id, tag, {value} AS answer FROM posts, unnest(tags[:1]) tag");
            session.run(&format!("SELECT weir.create_materialized_view('v', $${query}$$, 'incremental')"));
            let explained = session.value("SELECT weir.explain('v')");
            assert_eq!(explained.contains("rows that depend on a subquery"), is_stored, "{value}");
            session.run("DROP TABLE v");
        }
    }
}

#[test]
fn a_stored_lateral_subquery_is_not_trusted_to_keep_its_order() {
    let mut session = weir_testkit::session();
    for (rows, strategy) in [
        (format!("SELECT t {TAGS} ORDER BY length(t) DESC LIMIT 5"), "full"),
        ("SELECT o.id FROM posts o WHERE o.id < p.id ORDER BY 1 DESC LIMIT 5".to_owned(), "full"),
        ("SELECT o.id FROM posts o WHERE o.id < p.id ORDER BY 1 DESC LIMIT 1".to_owned(), "incremental"),
        (format!("SELECT t {TAGS} ORDER BY t DESC LIMIT 5"), "incremental"),
    ] {
        let query = format!("SELECT id, array_agg(x) FROM posts p, LATERAL ({rows}) l (x) GROUP BY id");
        let mode = if strategy == "full" { "auto" } else { strategy };
        session.run(&format!("{POSTS}; SELECT weir.create_materialized_view('v', $${query}$$, '{mode}')"));
        session.run("INSERT INTO posts VALUES (100, '{a, bb, ccc, dddd, eeeee, ffffff}')");
        assert!(refresh(&mut session).starts_with(strategy), "{rows}");
        let inserted = |rows: &str| format!("SELECT * FROM ({rows}) q WHERE id = 100");
        session.assert_same(&inserted("TABLE v"), &inserted(&query));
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
