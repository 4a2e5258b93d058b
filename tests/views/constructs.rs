//! The shapes of query that the generator doesn't write.

use weir_testkit::Session;

use super::{assert_maintained, create, create_named, follow, last_reason, refresh};

const CHANGES: &[&str] = &[
    "INSERT INTO parent VALUES (1, 'a', '2026-01-31 23:30+00'), (2, 'b', '2026-02-01 00:30+00'), (3, NULL, NULL);
     INSERT INTO child VALUES (1, 1, 5, '{\"k\": [1, 2]}'), (2, 1, 5, '{\"k\": []}'), (3, 2, 7, NULL), (4, NULL, 1, NULL);
     INSERT INTO other VALUES (1, 1), (3, 2), (3, 2)",
    "UPDATE child SET parent = 3 WHERE id = 3; DELETE FROM other WHERE id = 1; UPDATE parent SET name = 'c' WHERE id = 3",
    "DELETE FROM parent WHERE id = 1; DELETE FROM child WHERE id = 1; INSERT INTO other VALUES (NULL, 4), (2, 9)",
    "TRUNCATE parent, child, other",
];

fn family() -> Session {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE TABLE parent (id int PRIMARY KEY, name varchar(10), at timestamptz);
         CREATE TABLE child (id int PRIMARY KEY, parent int, x int, doc json);
         CREATE TABLE other (id int, gone int, x bigint);
         ALTER TABLE other DROP gone",
    );
    session
}

fn follow_all(queries: &[&str]) {
    let mut session = family();
    queries.iter().for_each(|query| follow(&mut session, query, CHANGES));
}

#[test]
fn joins() {
    follow_all(&[
        "SELECT p.id, c.total, o.n FROM parent p
         LEFT JOIN (SELECT parent, sum(x) AS total FROM child GROUP BY 1) c ON c.parent = p.id
         LEFT JOIN (SELECT id, count(*) AS n FROM other GROUP BY 1) o USING (id)",
        "SELECT id, count(*), max(x) FROM child FULL JOIN other USING (id, x) GROUP BY id",
        "SELECT * FROM parent NATURAL FULL JOIN other FULL JOIN child USING (id, x)",
        "SELECT count(*) FROM parent CROSS JOIN other",
        "SELECT p.id, k.one FROM parent p LEFT JOIN (SELECT 1 AS one, id FROM other) k ON k.id = p.id",
        "SELECT n, c.id FROM generate_series(1, 3) n LEFT JOIN child c ON c.parent = n",
        "SELECT p.id, w.word FROM parent p FULL JOIN (VALUES (1, 'one'), (9, 'nine')) w (id, word) USING (id)",
        "SELECT p.id, c.x FROM parent p LEFT JOIN child c ON c.parent = p.id AND c.id IN (SELECT id FROM other)",
        "SELECT p.id, c.doc FROM parent p LEFT JOIN (child c JOIN other o USING (id)) ON c.parent = p.id",
    ]);
}

#[test]
fn subqueries() {
    follow_all(&[
        "SELECT id FROM parent WHERE id NOT IN (SELECT id FROM other)",
        "SELECT id FROM parent WHERE EXISTS (SELECT FROM child WHERE id = 3 AND parent = parent.id)",
        "SELECT (SELECT count(*) FROM parent) AS parents, (SELECT max(x) FROM child)",
        "SELECT count(*) FROM parent WHERE EXISTS (SELECT FROM other)",
        "SELECT id, ARRAY(SELECT x FROM child ORDER BY x DESC) FROM parent",
        "SELECT id, (SELECT json_agg(c) FROM (SELECT id, doc FROM child WHERE parent = p.id ORDER BY id DESC) c) FROM parent p",
        "SELECT id, (SELECT count(*) FROM other o WHERE o.id::text = c.doc->'k'->>0) FROM child c",
        "SELECT x % 2 AS odd, (SELECT count(*) FROM other WHERE id = c.parent) FROM child c GROUP BY 1, parent
         HAVING x % 2 IN (SELECT id FROM parent)",
        "SELECT (SELECT name FROM parent WHERE id = c.parent), count(*) FROM child c GROUP BY 1",
        "SELECT * FROM (VALUES ((SELECT count(*) FROM child)), (-1)) k (n), generate_series(1, (SELECT max(id) FROM parent)) g",
        "WITH a AS (SELECT id FROM parent), unused AS (TABLE other), b AS (SELECT * FROM a WHERE id > 1)
         SELECT id, (WITH a AS (SELECT x FROM child WHERE parent = b.id) SELECT sum(a.x) FROM a, a again) FROM b JOIN a USING (id)",
    ]);
}

#[test]
fn functions_and_expressions() {
    follow_all(&[
        "SELECT id, k.* FROM child, json_array_elements_text(doc->'k') WITH ORDINALITY k",
        "SELECT id, r.k FROM child LEFT JOIN json_to_record(doc) r (k int[]) ON true",
        "SELECT id, (json_each_text(doc)).key, unnest(ARRAY[1, 2]) FROM child",
        "SELECT c.id, u.* FROM child c, unnest(ARRAY[x], ARRAY['a', 'b']) u (n, letter), coalesce(parent, 0) p",
        "SELECT to_jsonb(p) AS parent, o, to_jsonb(s) FROM parent p LEFT JOIN other o USING (id), (SELECT x FROM child) s",
        "SELECT date_trunc('month', at), extract(year FROM at), to_char(at, 'Mon'), count(*) FROM parent GROUP BY 1, 2, 3",
        "SELECT name || id AS a, concat(name, at), '$1 {} \\' AS \"c1\", at::date, at + '1 day' AS \"__sign\" FROM parent",
        "SELECT CASE id WHEN 1 THEN point(1, 2) END, (ARRAY[id, 2])[1], name COLLATE \"C\", xmlelement(name p, id) FROM parent",
    ]);
}

#[test]
fn set_operations_windows_and_limits() {
    follow_all(&[
        "SELECT id, NULL AS x FROM parent UNION ALL SELECT id, name FROM parent UNION SELECT x, 'other' FROM other",
        "SELECT id FROM (SELECT id, doc FROM child UNION ALL SELECT id, NULL FROM other) u",
        "SELECT x FROM child UNION SELECT x FROM other ORDER BY 1 DESC LIMIT 2",
        "SELECT parent, sum(x), rank() OVER (ORDER BY sum(x)), count(*) OVER () AS groups FROM child GROUP BY parent",
        "SELECT id, lag(doc, 1) OVER w, first_value(x) OVER (w ROWS 1 PRECEDING),
                sum((SELECT count(*) FROM other o WHERE o.id = child.id)) OVER w
         FROM child WINDOW w AS (PARTITION BY parent ORDER BY id)",
        "SELECT DISTINCT ON (parent + 1) doc FROM child ORDER BY parent + 1, id DESC",
        "SELECT p.id, c.x FROM parent p, LATERAL (SELECT x FROM child WHERE parent = p.id ORDER BY id LIMIT p.id) c",
        "SELECT name FROM parent ORDER BY name USING ~>~ NULLS LAST, id LIMIT 2",
    ]);
}

#[test]
fn a_diamond_is_consistent() {
    let mut session = family();
    create_named(&mut session, "base", "SELECT id, parent, x FROM child");
    create_named(&mut session, "counts", "SELECT parent, count(*) FROM base GROUP BY 1");
    create_named(&mut session, "sums", "SELECT parent, sum(x) FROM base GROUP BY 1");
    create(&mut session, "SELECT * FROM counts JOIN sums USING (parent)");
    for change in CHANGES {
        session.run(change);
        assert_maintained(
            &mut session,
            "v",
            "SELECT parent, count(*), sum(x) FROM child WHERE parent > 0 GROUP BY 1",
        );
    }
}

#[test]
fn results_keep_the_time_zone_of_the_definition() {
    let mut session = family();
    session.run("SET TimeZone = 'Asia/Tokyo'");
    create(&mut session, "SELECT at::date::text AS day, count(*) FROM parent GROUP BY 1");
    session.run("SET TimeZone = 'UTC'; SET DateStyle = 'German'; SET search_path = pg_catalog");
    session.run(&CHANGES[0].replace("INTO ", "INTO public."));
    session.assert_rows("SELECT strategy FROM weir.refresh('public.v')", &["incremental"]);
    session.assert_rows("SELECT * FROM public.v ORDER BY 1", &["2026-02-01|2", "NULL|1"]);
}

#[test]
fn an_error_in_a_row_that_came_and_went_does_no_harm() {
    let mut session = family();
    create(&mut session, "SELECT id, 10 / x FROM child");
    session.run("INSERT INTO child SELECT n, 1, 0 FROM generate_series(1, 1500) n; UPDATE child SET x = 5");
    assert_eq!(refresh(&mut session), "full|1500|0|0");
    assert!(last_reason(&mut session).contains("division by zero"));
    session.run("UPDATE child SET x = 0");
    session.error("SELECT weir.refresh('v')").assert("22012", "division by zero");
    session.run("UPDATE child SET x = 2; SELECT weir.refresh('v')");
    session.run("UPDATE child SET x = 1");
    assert_eq!(refresh(&mut session), "incremental|0|1500|0");
}

#[test]
fn long_lists_and_many_changes() {
    let mut session = family();
    let values: Vec<_> = (0..3000).map(|n| format!("({n}, 'name {n}')")).collect();
    let changes = [
        "INSERT INTO other SELECT n, n % 7 FROM generate_series(1, 200) n",
        "DELETE FROM other WHERE x < 4",
        "TRUNCATE other",
    ];
    for query in [
        &*format!("SELECT * FROM other JOIN (VALUES {}) names (id, name) USING (id)", values.join(", ")),
        "SELECT id FROM other a WHERE NOT EXISTS (SELECT FROM other b WHERE b.id BETWEEN a.id + 1 AND a.id + 2)",
    ] {
        follow(&mut session, query, &changes);
    }
}

#[test]
fn special_syntax() {
    let mut session = family();
    session.run(
        "CREATE TYPE pair AS (a int, b text); CREATE DOMAIN positive AS int CHECK (VALUE > 0);
         CREATE FUNCTION plus(a int, b int DEFAULT 1) RETURNS int IMMUTABLE RETURN a + b",
    );
    let queries = [
        "SELECT nullif(id, 2), at AT TIME ZONE 'UTC' AS utc, overlay(name PLACING 'x' FROM 1), trim(BOTH 'a' FROM name),
                name SIMILAR TO 'a%' AS is_a, id = ANY ('{1,3}') AS odd, (id, name) < (2, 'z') AS low,
                (at, at) OVERLAPS (at, interval '1 day') AS overlap, normalize(name, NFC), name IS NORMALIZED AS normal
         FROM parent",
        "SELECT (p).b, (doc::jsonb)['k'], plus(b => x, a => id) AS named, plus(id), id::positive, ARRAY[x]::text[] AS texts,
                concat(VARIADIC ARRAY[id, x]), (ARRAY[x, id])[1:1] AS slice
         FROM (SELECT *, (id, x)::pair AS p FROM child) c",
        "SELECT CASE x + 1 WHEN 6 THEN 'six' END, 'fixed' AS label, grouping(x + 1), count(*) FROM child
         GROUP BY ROLLUP (x + 1), 2 HAVING grouping(x + 1) = 1 OR count(*) > 1",
        "SELECT p.id, t.* FROM parent p,
             XMLTABLE('/p' PASSING xmlelement(name p, p.id) COLUMNS n FOR ORDINALITY, copy int PATH '.') t",
        "SELECT p.id, n FROM parent p, LATERAL (VALUES (p.id), (-p.id)) v (n) WHERE (SELECT n > 0)",
    ];
    queries.iter().for_each(|query| follow(&mut session, query, CHANGES));
}

#[test]
#[cfg_attr(not(feature = "postgres-17"), ignore = "needs PostgreSQL 17")]
fn sql_json_syntax() {
    let mut session = family();
    let queries = [
        "SELECT id, t.* FROM child, JSON_TABLE(doc::jsonb, '$.k[*]' COLUMNS (n FOR ORDINALITY, k int PATH '$')) t",
        "SELECT JSON_VALUE(doc::jsonb, '$.k[$at]' PASSING id AS at RETURNING int), JSON_OBJECT('id': id, 'doc': doc),
                JSON_ARRAY(id, x), doc IS JSON OBJECT AS is_object, JSON_EXISTS(doc::jsonb, '$.k')
         FROM child",
    ];
    queries.iter().for_each(|query| follow(&mut session, query, CHANGES));
}

#[test]
fn writers_overtake_each_other_on_both_sides_of_a_join() {
    let mut session = family();
    let query =
        "SELECT name, count(c.id), max(x) FROM parent p LEFT JOIN child c ON c.parent = p.id GROUP BY name";
    session.run(CHANGES[0]);
    create(&mut session, query);
    let mut slow = session.another();
    slow.run("BEGIN; UPDATE parent SET name = 'b' WHERE id = 1; INSERT INTO child VALUES (9, 4, 9)");
    session.run("INSERT INTO parent VALUES (4, 'd'); DELETE FROM child WHERE id = 1");
    assert_maintained(&mut session, "v", query);

    session.run("UPDATE child SET x = 8 WHERE id = 2; BEGIN; SELECT weir.refresh('v')");
    slow.run("COMMIT");
    let second_refresh = slow.start_blocked("SELECT strategy FROM weir.refresh('v')");
    session.run("COMMIT");
    assert_eq!(second_refresh.finish(), ["incremental"]);
    session.assert_same("TABLE v", query);
}
