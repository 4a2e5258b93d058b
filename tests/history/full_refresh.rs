//! Rebuilding a table from its sources.

use super::*;

const FULL: &str = "SELECT weir.refresh('h', full_refresh => true)";
const LOSSY: &str = "SELECT weir.refresh('h', full_refresh => true, allow_data_loss => true)";

#[test]
fn it_writes_only_the_difference_and_keeps_surrogate_keys() {
    let mut session = with_log();
    session.run(&log_flow("scd_type => 2, surrogate_key => 'n'"));
    play(&mut session, "a@10; c@30; b@20");
    session.run("UPDATE h SET name = 'typo' WHERE name = 'a'; DELETE FROM h WHERE name = 'c'");
    assert_eq!(rebuild(&mut session), "1|1|0");
    session.assert_rows("SELECT n, name FROM h ORDER BY __start_at", &["1|a", "3|b", "4|c"]);
    session.run("TRUNCATE h");
    assert_eq!(rebuild(&mut session), "3|0|0");
    play(&mut session, "d@40");
    assert_eq!(versions(&mut session), "a[10,20) b[20,30) c[30,40) d[40,)");
}

#[test]
fn it_refuses_a_purged_log_unless_loss_is_allowed() {
    let mut session = with_log();
    for scd_type in 1..=2 {
        session.run(&log_flow(&format!("scd_type => {scd_type}")));
        play(&mut session, "a@10 b@20");
        session.run("DELETE FROM events WHERE seq = 20");
        session.error(FULL).assert("55000", "allow_data_loss").assert("55000", "(id)=(1)");
        session.run(LOSSY);
        session.assert_rows("SELECT name FROM h", &["a"]);
        session.run("DROP TABLE h; TRUNCATE events");
    }
}

#[test]
fn a_mirror_that_gives_up_its_past_keeps_its_current_numbers() {
    let mut session = with_products();
    session.run(&flow("products", "scd_type => 2, surrogate_key => 'n'"));
    change(&mut session, &["UPDATE products SET name = 'light' WHERE id = 1"]);
    session.error(FULL).assert("55000", "would lose history");
    session.run(LOSSY);
    session.assert_rows("SELECT n, name FROM h ORDER BY id", &["3|light", "2|desk"]);
    change(&mut session, &["DELETE FROM products WHERE id = 2"]);
    assert_eq!(story(&mut session), "1:light* 2:desk");
}

#[test]
fn it_does_not_skip_a_mirrors_unread_versions() {
    let mut session = with_products();
    session.run(&flow("products", "scd_type => 2, populate => false"));
    session.run("UPDATE products SET name = 'light' WHERE id = 1");
    session.error(FULL).assert("55000", "would lose history");
    session.run("SELECT weir.refresh('h')");
    assert_eq!(story(&mut session), "1:lamp 1:light* 2:desk*");
}

#[test]
fn a_type_1_mirror_has_nothing_to_lose() {
    let mut session = with_products();
    session.run(&flow("products", "scd_type => 1"));
    session.run("DELETE FROM h WHERE id = 1; INSERT INTO h VALUES (9, 'stray'); UPDATE products SET name = 'table' WHERE id = 2");
    assert_eq!(rebuild(&mut session), "1|1|1");
    change(&mut session, &["INSERT INTO products VALUES (9, 'sofa')"]);
    session.assert_same("TABLE h", "TABLE products");
}

#[test]
fn earlier_snapshots_cannot_be_taken_again() {
    let mut session = with_products();
    session.run("SELECT weir.create_snapshot_flow('h', 'TABLE products', '{id}', 2, surrogate_key => 'n')");
    session.run("UPDATE products SET name = 'light' WHERE id = 1; SELECT weir.refresh('h')");
    session.error(FULL).assert("55000", "would lose history");
    session.run(LOSSY);
    session.assert_rows("SELECT n, name FROM h ORDER BY id", &["3|light", "2|desk"]);
}

#[test]
fn a_mirrors_values_of_a_column_that_the_source_dropped_are_not_lost_unasked() {
    for scd_type in 1..=2 {
        let mut session = with_log();
        session.run("SELECT weir.enable_change_feed('events')");
        session.run(&flow("events", &format!("sequence_by => '_commit_version', scd_type => {scd_type}")));
        play(&mut session, "a@10");
        session.run("ALTER TABLE events DROP name");
        session.assert_rows("SELECT * FROM weir.verify('h')", &[]);
        session.error(FULL).assert("55000", "Column \"name\"").assert("55000", "allow_data_loss");
        session.assert_rows("SELECT name FROM h", &["a"]);
        session.run(LOSSY);
        session.assert_rows("SELECT name FROM h", &["NULL"]);
        assert_eq!(rebuild(&mut session), "0|0|0");
    }
}
