//! Taking over a table that has rows.

use super::*;

const NAMES: &str = "scd_type => 2, start_column => 'valid_from', end_column => 'valid_to'";

#[test]
fn a_mirror_continues_a_hand_made_history() {
    let mut session = with_products();
    session.run(
        "CREATE TABLE h (n int, id int, name text, valid_from timestamp, valid_to timestamp);
         INSERT INTO h VALUES (5, 1, 'candle', '2020-01-01', '2021-01-01'), (6, 1, 'lamp', '2021-01-01', NULL),
                              (7, 2, 'bench', '2020-01-01', NULL), (8, 3, 'sofa', '2020-01-01', NULL)",
    );
    session.run(&flow("products", &format!("{NAMES}, surrogate_key => 'n'")));
    change(&mut session, &["INSERT INTO products VALUES (4, 'rug')"]);
    session.assert_rows(
        "SELECT n, name, valid_to IS NULL FROM h ORDER BY n",
        &["5|candle|f", "6|lamp|t", "7|bench|f", "8|sofa|f", "9|desk|t", "10|rug|t"],
    );
    session.error("SELECT weir.refresh('h', full_refresh => true)").assert("55000", "would lose history");
}

#[test]
fn late_events_split_adopted_versions() {
    let mut session = with_log();
    session.run("CREATE TABLE h (id int, name text, __start_at bigint, __end_at bigint)");
    session.run("INSERT INTO h VALUES (1, 'a', 10, 30), (1, 'c', 40, NULL)");
    session.run(&log_flow("scd_type => 2"));
    play(&mut session, "b@20; d@50");
    assert_eq!(versions(&mut session), "a[10,20) b[20,30) c[40,50) d[50,)");
}

#[test]
fn adopted_type_1_rows_are_as_new_as_their_sequence_column_says() {
    let mut session = with_log();
    session.run("CREATE TABLE h (id int, name text, seq int); INSERT INTO h VALUES (1, 'b', 20)");
    for ignores_nulls in [false, true] {
        session.run("BEGIN; INSERT INTO events VALUES (1, 'a', 10)");
        session.run(&flow(
            "events",
            &format!("'seq', except_columns => '{{op}}', ignore_null_updates => {ignores_nulls}"),
        ));
        session.assert_rows("TABLE h", &["1|b|20"]);
        session.run("ROLLBACK");
    }
}

#[test]
fn a_new_table_takes_the_chosen_names() {
    let mut session = with_log();
    session.run(&log_flow(NAMES));
    play(&mut session, "a@10 b@20");
    session.assert_rows("SELECT name, valid_from, valid_to FROM h ORDER BY 2", &["a|10|20", "b|20|NULL"]);
}

#[test]
fn a_table_that_is_no_sound_history_is_refused() {
    let mut session = with_products();
    let table = "CREATE TABLE h (id int, name text, valid_from date, valid_to date)";
    for (rows, arguments, state, text) in [
        ("(1, 'a', '2020-01-01', '9999-12-31')", NAMES, "22023", "SET \"valid_to\" = NULL"),
        ("(1, 'a', '2020-01-01', NULL), (1, 'b', '2021-01-01', NULL)", NAMES, "23P01", "(1,2020-01-01,)"),
        ("(1, 'a', '2020-01-01', '2020-01-01')", NAMES, "23P01", "empty"),
        ("(1, 'a', '2990-01-01', NULL)", NAMES, "55000", "runs to 2990-01-01"),
        ("(1, 'a', NULL, NULL)", NAMES, "23P01", "(1,,)"),
        ("(1, 'a', NULL, NULL)", "scd_type => 2", "42703", "start_column"),
        ("(1, 'a', NULL, NULL), (1, 'b', NULL, NULL)", "scd_type => 1", "23505", "several rows for one key"),
        ("(1, 'a', NULL, NULL)", "surrogate_key => 'valid_to'", "42804", "surrogate_key"),
    ] {
        session
            .error(&format!("{table}; INSERT INTO h VALUES {rows}; {}", flow("products", arguments)))
            .assert(state, text);
    }
    for (columns, state, text) in
        [("id int", "42703", "except_columns"), ("id int, name date", "42804", "\"name\"")]
    {
        session
            .error(&format!("CREATE TABLE h ({columns}); {}", flow("products", "scd_type => 1")))
            .assert(state, text);
    }
}

#[test]
fn a_unique_key_that_leaves_no_room_for_versions_is_refused() {
    let mut session = with_products();
    session.run("CREATE TABLE h (LIKE products INCLUDING ALL, __start_at timestamptz, __end_at timestamptz)");
    session.error(&flow("products", "scd_type => 2")).assert("42P16", "h_pkey");
    session.run("ALTER TABLE h DROP CONSTRAINT h_pkey; CREATE UNIQUE INDEX ON h (id) WHERE __end_at IS NULL");
    session.run(&flow("products", "scd_type => 2"));
    change(&mut session, &["UPDATE products SET name = 'light' WHERE id = 1"]);
    assert_eq!(story(&mut session), "1:lamp 1:light* 2:desk*");
}

#[test]
fn a_dropped_flows_table_is_taken_up_again() {
    let mut session = with_products();
    session.run(&flow("products", "scd_type => 2"));
    session.run("SELECT weir.drop_flow('h', 'h'); DELETE FROM products WHERE id = 2");
    session.run(&flow("products", "scd_type => 2"));
    assert_eq!(story(&mut session), "1:lamp* 2:desk");
}

#[test]
fn versions_that_differ_only_in_a_column_of_ones_own_stay_apart() {
    let mut session = with_log();
    session.run("CREATE TABLE h (id int, name text, rep text, __start_at int, __end_at int)");
    session.run("INSERT INTO h VALUES (1, 'a', 'x', 10, 20), (1, 'a', 'y', 20, 30), (1, 'a', 'z', 30, NULL)");
    session.run(&log_flow("scd_type => 2"));
    play(&mut session, "a@20; a@15; a@10 a@30 a@40");
    assert_eq!(rebuild(&mut session), "0|0|0");
    session.assert_rows("SELECT rep, __start_at FROM h ORDER BY 2", &["x|10", "y|20", "z|30"]);
    play(&mut session, "b@50; a@50");
    assert_eq!(versions(&mut session), "a[10,20) a[20,30) a[30,)");
}
