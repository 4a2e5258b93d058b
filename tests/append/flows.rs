//! Each row once.

use super::*;

#[test]
fn existing_rows_come_first_and_purging_changes_nothing() {
    let mut s = with_flow();
    s.run("INSERT INTO raw VALUES (3, 'c'), (3, 'c'); DELETE FROM raw WHERE id <> 2");
    change(&mut s, "TRUNCATE raw; INSERT INTO raw VALUES (1, 'a')");
    assert_eq!(stored(&mut s), "(1,a) (2,b) (3,c) (3,c) (1,a)");
    s.assert_rows("SELECT strategy, rows_inserted FROM weir.refresh('t')", &["no_changes|0"]);
    s.assert_rows("SELECT flow, kind, sources FROM weir.flows", &["t|append|{raw}"]);
    s.assert_rows("SELECT kind FROM weir.datasets", &["streaming table"]);
}

#[test]
fn rows_that_are_purged_before_the_first_load_still_arrive() {
    let mut s = with_raw();
    s.run(&flow("populate => false"));
    s.run("INSERT INTO raw VALUES (3, 'c'), (4, 'd'); DELETE FROM raw WHERE id IN (1, 3)");
    s.assert_rows("SELECT strategy, rows_read, rows_inserted FROM weir.refresh('t')", &["full|4|4"]);
    assert_eq!(stored(&mut s), "(1,a) (3,c) (2,b) (4,d)");
}

#[test]
fn a_query_shapes_new_rows_and_looks_others_up_as_they_are_now() {
    let mut s = with_raw();
    s.run("CREATE TABLE labels (id int, label text); INSERT INTO labels VALUES (2, 'old'), (3, 'old')");
    s.run(&flow("'SELECT r.id, upper(name), label FROM raw r LEFT JOIN labels USING (id) WHERE id > 1;'"));
    change(&mut s, "INSERT INTO raw VALUES (0, 'z'), (3, 'c'); UPDATE labels SET label = 'new'");
    assert_eq!(stored(&mut s), "(2,B,old) (3,C,new)");
}

#[test]
fn a_query_may_filter_compute_and_multiply_rows() {
    for query in [
        "SELECT id, md5(name) AS digest, to_jsonb(raw) AS whole FROM raw WHERE id % 2 = 0",
        "SELECT name, current_setting('TimeZone') AS zone FROM raw WHERE current_user IS NOT NULL ORDER BY -id",
        "SELECT id, generate_series(1, id) AS n FROM raw",
        "SELECT id FROM raw WHERE false",
    ] {
        let mut s = with_raw();
        s.run(&flow(&format!("$${query}$$")));
        s.run("ALTER TABLE raw ALTER name SET STORAGE EXTERNAL");
        change(
            &mut s,
            "INSERT INTO raw SELECT n, repeat(md5(n::text), n * 20) FROM generate_series(3, 20) n",
        );
        s.assert_same("TABLE t", &format!("SELECT * FROM ({query}) q"));
    }
}

#[test]
fn an_update_is_an_error_until_the_flow_says_what_it_means() {
    let mut s = with_flow();
    s.run("UPDATE raw SET name = 'x' WHERE id = 1; INSERT INTO raw VALUES (3, 'c')");
    s.error("SELECT weir.refresh('t')").assert("55000", "on_update");
    s.run(&flow("on_update => 'ignore', replace => true"));
    assert_eq!(stored(&mut s), "(1,a) (2,b) (3,c)");
    s.run(&flow("on_update => 'append', replace => true"));
    change(&mut s, "UPDATE raw SET name = 'y' WHERE id = 1; UPDATE raw SET name = 'z' WHERE id = 1");
    assert_eq!(stored(&mut s), "(1,a) (2,b) (3,c) (1,y) (1,z)");
}

#[test]
fn several_flows_share_a_table_by_column_name() {
    let mut s = with_flow();
    s.run("CREATE TABLE west (region text, id smallint); INSERT INTO west VALUES ('w', 7)");
    s.run("SELECT weir.create_append_flow('t', 'west')");
    change(&mut s, "INSERT INTO raw VALUES (3, 'c'); INSERT INTO west VALUES ('w', 8)");
    assert_eq!(stored(&mut s), "(1,a,) (2,b,) (7,,w) (3,c,) (8,,w)");
    s.run("SELECT weir.drop_flow('t', 't_from_west')");
    change(&mut s, "INSERT INTO west VALUES ('w', 9); DROP TABLE west");
    s.assert_rows("SELECT count(*) FROM t", &["5"]);
}

#[test]
fn a_backfill_runs_once_and_lets_go_of_its_source() {
    let mut s = with_raw();
    s.run(&flow("once => true"));
    s.assert_rows("SELECT count(*) FROM weir.feeds", &["0"]);
    change(&mut s, "INSERT INTO raw VALUES (3, 'c')");
    s.run(&flow("once => true, replace => true"));
    s.error(&flow("replace => true")).assert("55000", "weir.drop_flow");
    s.run("DROP TABLE raw");
    assert_eq!(stored(&mut s), "(1,a) (2,b)");
    s.run("CREATE VIEW old AS SELECT 0 AS id; SELECT weir.create_append_flow('t', 'old', once => true)");
    assert_eq!(stored(&mut s), "(1,a) (2,b) (0,)");
}

#[test]
fn a_new_definition_applies_to_the_rows_that_are_yet_to_be_read() {
    let mut s = with_raw();
    s.run(&flow("'SELECT id FROM raw'"));
    s.error(&flow("'SELECT id FROM raw'")).assert("42710", "replace => true");
    s.run("INSERT INTO raw VALUES (3, 'c')");
    s.run(&flow("'SELECT id * 10 AS id FROM raw', replace => true"));
    // No flow was reading `name` when this row came.
    s.run("INSERT INTO raw VALUES (4, 'd')");
    s.run(&flow("replace => true"));
    change(&mut s, "INSERT INTO raw VALUES (5, 'e')");
    assert_eq!(stored(&mut s), "(1,) (2,) (30,) (40,) (5,e)");
}

#[test]
fn an_existing_table_keeps_its_defaults_triggers_and_partitions() {
    let mut s = with_raw();
    s.run("CREATE TABLE t (n serial, name varchar(1), id bigint) PARTITION BY LIST (name)");
    s.run("CREATE TABLE rest PARTITION OF t DEFAULT; SELECT weir.create_append_flow('t', 'raw')");
    assert_eq!(stored(&mut s), "(1,a,1) (2,b,2)");
    s.run("INSERT INTO raw VALUES (3, 'long')");
    s.error("SELECT weir.refresh('t')").assert("22001", "too long");
}

#[test]
fn wrong_arguments_are_named_and_leave_nothing() {
    let mut s = with_raw();
    for (arguments, sqlstate, text) in [
        ("on_update => 'merge'", "22023", "on_update"),
        ("name => ''", "22023", "name"),
        ("'SELECT nothing FROM raw'", "42703", "query"),
        ("'DELETE FROM raw'", "22023", "query"),
        ("'SELECT 1'", "22023", "exactly once"),
        ("'SELECT FROM raw'", "22023", "at least one column"),
        ("'SELECT id, id FROM raw'", "42701", "id"),
        ("'SELECT count(*) FROM raw'", "0A000", "by itself"),
        ("'SELECT 1 AS one FROM raw HAVING true'", "0A000", "by itself"),
        ("'SELECT ctid AS place FROM raw'", "0A000", "system columns"),
        ("'SELECT id FROM ONLY raw'", "0A000", "ONLY"),
        ("'SELECT id FROM raw TABLESAMPLE SYSTEM (1)'", "0A000", "TABLESAMPLE"),
    ] {
        s.error(&flow(arguments)).assert(sqlstate, text);
    }
    s.assert_rows("SELECT to_regclass('t') IS NULL, count(*) FROM weir.datasets", &["t|0"]);
    s.error("SELECT weir.create_append_flow('raw', 'raw')").assert("42P19", "itself");
    s.run("CREATE TABLE narrow (id int); CREATE TABLE odd (id point, name text); CREATE UNLOGGED TABLE frail (LIKE raw)");
    s.error("SELECT weir.create_append_flow('narrow', 'raw')").assert("42703", "leave it out");
    s.error("SELECT weir.create_append_flow('odd', 'raw')").assert("42804", "point");
    s.error("SELECT weir.create_append_flow('frail', 'raw')").assert("0A000", "unlogged");
    s.run("SELECT weir.create_auto_cdc_flow('h', 'raw', '{id}')");
    s.error("SELECT weir.create_append_flow('h', 'raw')").assert("42809", "type 1 or type 2");
}

#[test]
fn after_a_gap_the_rows_that_went_unrecorded_are_found() {
    let mut s = with_raw();
    s.run(&flow("'SELECT id, name, clock_timestamp() AS loaded_at FROM raw'"));
    s.run("INSERT INTO raw VALUES (3, 'c'); DELETE FROM raw WHERE id IN (1, 3)");
    s.run("UPDATE pg_trigger SET tgenabled = 'D' WHERE tgrelid = 'raw'::regclass; GRANT SELECT ON raw TO PUBLIC");
    s.run("INSERT INTO raw VALUES (2, 'b'), (4, 'd')");
    s.assert_rows("SELECT strategy, rows_inserted FROM weir.refresh('t')", &["full|3"]);
    assert!(s.notices().iter().any(|notice| notice.contains("were not recorded")));
    change(&mut s, "INSERT INTO raw VALUES (5, 'e')");
    s.assert_rows("SELECT id FROM t ORDER BY id", &["1", "2", "2", "3", "4", "5"]);
}

#[test]
fn a_gap_appends_no_row_again_for_what_ddl_did_to_it() {
    for change in [
        "ADD p serial; ALTER TABLE t RENAME p TO q",
        "ALTER name TYPE text USING upper(name)",
        "DROP name",
        "DROP name, ADD name text",
    ] {
        let mut s = with_flow();
        s.run(&format!("ALTER TABLE raw {change}; SELECT weir.refresh('t')"));
        s.run("UPDATE pg_trigger SET tgenabled = 'D' WHERE tgrelid = 'raw'::regclass; GRANT SELECT ON raw TO PUBLIC");
        s.run("INSERT INTO raw VALUES (3); SELECT weir.refresh('t')");
        s.assert_rows("SELECT id, name FROM t ORDER BY id", &["1|a", "2|b", "3|NULL"]);
    }
}

#[test]
fn nor_for_what_a_replaced_query_makes_of_it() {
    let gap = "UPDATE pg_trigger SET tgenabled = 'D' WHERE tgrelid = 'raw'::regclass; GRANT SELECT ON raw TO PUBLIC";
    for (before, after) in [
        ("NULL", "'SELECT id, upper(name) AS name FROM raw'"),
        ("'TABLE raw'", "'SELECT id, name, 1 AS n FROM raw'"),
        (
            "'SELECT id + 0 AS id, name FROM raw'",
            "'SELECT id+0 id, upper(name) AS name FROM raw WHERE id > 0'",
        ),
    ] {
        let mut s = with_raw();
        s.run(&format!("{}; {}", flow(before), flow(&format!("{after}, replace => true"))));
        s.run(gap);
        s.run("INSERT INTO raw VALUES (3, 'C'); SELECT weir.refresh('t')");
        s.assert_rows("SELECT id, name FROM t ORDER BY id", &["1|a", "2|b", "3|C"]);
        if after.contains("upper") {
            s.run(gap);
            s.error("INSERT INTO raw VALUES (1, 'z'); SELECT weir.refresh('t')")
                .assert("55000", "can't tell");
        }
    }
}

#[test]
fn unread_rows_keep_the_values_that_ddl_drops_or_rounds() {
    for change in ["DROP name", "ALTER name TYPE varchar(1) USING left(name, 1)"] {
        let mut s = with_flow();
        s.run("INSERT INTO raw VALUES (3, 'cat')");
        s.run(&format!("ALTER TABLE raw {change}; SELECT weir.refresh('t')"));
        s.assert_rows("TABLE t ORDER BY id", &["1|a", "2|b", "3|cat"]);
    }
}

#[test]
fn a_large_batch_arrives_in_every_index() {
    let mut s = with_flow();
    s.run(
        "CREATE INDEX ON t (name DESC) INCLUDE (id); CREATE INDEX ON t ((id % 100), name); CREATE UNIQUE INDEX ON t (id);
         CREATE INDEX ON t (id) WHERE id % 2 = 0; CREATE INDEX ON t USING hash (name); CREATE INDEX ON t ((name::name));
         CREATE EXTENSION amcheck; SET work_mem = '64kB'",
    );
    // Some names are NULL, and some are long enough to be compressed.
    let batch = "INSERT INTO raw SELECT n, repeat(md5(nullif(n % 7, 0)::text || n), CASE n % 500 WHEN 0 THEN 200 ELSE 1 END)
                 FROM generate_series(3, 5000) n";
    change(&mut s, batch);
    s.assert_same("TABLE t", "TABLE raw");
    let checked = "SELECT count(bt_index_parent_check(indexrelid, heapallindexed => true)::text)
                   FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = relam
                   WHERE indrelid = 't'::regclass AND amname = 'btree'";
    s.assert_rows(checked, &["5"]);

    s.run("INSERT INTO raw SELECT n % 8000 FROM generate_series(5001, 8001) n");
    s.error("SELECT weir.refresh('t')").assert("23505", "t_id_idx");
}
