//! Rebuilding an appended table, and those downstream.

use super::*;

/// Refreshes in full, and gives `inserted|deleted`.
fn rebuild(table: &str, arguments: &str) -> String {
    format!("SELECT sum(rows_inserted), sum(rows_deleted) FROM weir.refresh('{table}', true {arguments})")
}

#[test]
fn only_the_difference_is_written() {
    let mut s = with_raw();
    s.run("SELECT weir.create_streaming_table('t', $$n serial, id int, name text DEFAULT 'none'$$)");
    s.run("CREATE TABLE bare (id int); INSERT INTO bare VALUES (7)");
    s.run("SELECT weir.create_append_flow('t', 'raw'), weir.create_append_flow('t', 'bare', once => true)");
    s.assert_rows(&rebuild("t", ""), &["0|0"]);
    s.run("SELECT weir.add_expectation('t', 'late', 'id > 1', 'drop'); INSERT INTO raw VALUES (3, 'c')");
    s.assert_rows(&rebuild("t", ""), &["1|1"]);
    change(&mut s, "INSERT INTO raw VALUES (4, 'd')");
    s.assert_rows("TABLE t ORDER BY n", &["2|2|b", "3|7|none", "4|3|c", "5|4|d"]);
}

#[test]
fn rows_that_no_source_holds_are_not_lost_unasked() {
    for (arguments, loss, deleted) in [
        ("name => 'f'", "DELETE FROM raw WHERE id = 1", "0|1"),
        ("name => 'f'", "TRUNCATE raw; SELECT weir.refresh('t')", "0|2"),
        ("name => 'f'", "INSERT INTO raw VALUES (3, 'c'); DELETE FROM raw WHERE id = 3", "0|0"),
        ("name => 'f'", "INSERT INTO t VALUES (9, 'by hand')", "0|1"),
        ("name => 'f'", "ALTER TABLE raw DROP name, ADD name text", "2|2"),
        ("once => true", "DELETE FROM raw WHERE id = 1", "0|1"),
        ("on_update => 'append'", "UPDATE raw SET name = 'x'; SELECT weir.refresh('t')", "0|2"),
    ] {
        let mut s = with_raw();
        s.run(&flow(arguments));
        s.run(loss);
        s.error(&rebuild("t", "")).assert("55000", "allow_data_loss");
        s.assert_rows(&rebuild("t", ", allow_data_loss => true"), &[deleted]);
        s.assert_same("TABLE t", "TABLE raw");
        s.assert_rows(&rebuild("t", ""), &["0|0"]);
    }
}

#[test]
fn a_rebuild_that_would_double_rows_downstream_needs_cascade() {
    let mut s = with_flow();
    s.run("SELECT weir.create_append_flow('silver', 't', name => 'cleaning')");
    s.run("SELECT weir.create_materialized_view('v', 'TABLE silver'); SELECT weir.create_append_flow('gold', 'v')");
    s.assert_rows(&rebuild("t", ""), &["0|0"]);
    s.run(&flow("'SELECT id, upper(name) AS name FROM raw', replace => true"));
    s.error(&rebuild("t", "")).assert("55000", "flow \"cleaning\"").assert("55000", "cascade");
    s.assert_rows(
        "SELECT dataset, strategy = 'full' OR dataset = 'v'::regclass FROM weir.refresh('t', true, cascade => true)",
        &["t|t", "silver|t", "v|t", "gold|t"],
    );
    s.run("INSERT INTO raw VALUES (3, 'c'); SELECT weir.refresh('gold')");
    s.assert_rows("TABLE gold ORDER BY id", &["1|A", "2|B", "3|C"]);
}

#[test]
fn restoring_a_purged_table_would_double_rows_too() {
    let mut s = with_flow();
    s.run("SELECT weir.create_append_flow('silver', 't'); TRUNCATE t; SELECT weir.refresh('silver')");
    s.error(&rebuild("t", "")).assert("55000", "cascade");
    s.assert_rows(&rebuild("t", ", cascade => true"), &["2|0"]);
    s.assert_rows("SELECT strategy FROM weir.refresh('silver')", &["no_changes", "no_changes"]);
    s.assert_same("TABLE silver", "TABLE raw");
}

#[test]
fn a_history_table_cascades_too() {
    let mut s = with_raw();
    s.run("SELECT weir.create_auto_cdc_flow('h', 'raw', '{id}'); SELECT weir.create_append_flow('t', 'h', on_update => 'append')");
    s.run("UPDATE raw SET name = 'x' WHERE id = 1");
    s.error(&rebuild("h", "")).assert("55000", "flow \"t\"");
    s.run(&rebuild("h", ", cascade => true"));
    s.assert_same("TABLE t", "TABLE raw");
}

#[test]
fn a_cascade_through_a_view_loses_no_purged_rows_unasked() {
    for purge in ["DELETE FROM raw WHERE id = 1", "DELETE FROM raw WHERE id = 1; SELECT weir.refresh('v')"] {
        let mut s = with_raw();
        s.run("SELECT weir.create_materialized_view('v', 'TABLE raw'); SELECT weir.create_append_flow('t', 'v')");
        s.run(purge);
        s.error(&rebuild("v", ", cascade => true")).assert("55000", "allow_data_loss");
    }
}
