//! Columns that a source gains.

use super::*;

#[test]
fn one_that_is_left_out_stays_out_when_it_returns() {
    let mut session = with_products();
    session.run(&flow("products", "except_columns => '{name}'"));
    change(
        &mut session,
        &["ALTER TABLE products DROP name, ADD name text; UPDATE products SET name = 'secret'"],
    );
    session.assert_rows("TABLE h ORDER BY id", &["1", "2"]);
}

#[test]
fn it_overwrites_no_column_of_the_targets_own() {
    let mut session = with_products();
    session.run(&flow("products", "scd_type => 1"));
    session
        .run("ALTER TABLE h ADD note text, ADD stock int DEFAULT 0; UPDATE h SET note = 'mine' WHERE id = 1");
    session.error("ALTER TABLE products ADD note text").assert("2BP01", "would overwrite");
    session.run("ALTER TABLE products ADD stock int DEFAULT 0; UPDATE products SET stock = id; SELECT weir.refresh('h')");
    session.assert_rows("TABLE h ORDER BY id", &["1|lamp|mine|1", "2|desk|NULL|2"]);
}

#[test]
fn its_default_is_not_that_of_another_sources_rows() {
    for arguments in ["scd_type => 1", "sequence_by => 'id', scd_type => 2"] {
        let mut session = with_products();
        session.run("CREATE TABLE imports (LIKE products); INSERT INTO imports VALUES (3, 'sofa')");
        session.run(&format!("{}; {}", flow("products", arguments), flow("imports", arguments)));
        session.run("ALTER TABLE products ADD origin text DEFAULT 'home'; SELECT weir.refresh('h')");
        session.assert_rows("SELECT origin FROM h ORDER BY id", &["home", "home", "NULL"]);
    }
}

#[test]
fn nor_of_its_closed_versions_or_a_backfills() {
    let mut session = with_log();
    session.run("CREATE TABLE archive (LIKE events); INSERT INTO archive VALUES (1, 'a', 1), (1, 'b', 2)");
    session.run(&log_flow("scd_type => 2"));
    session.run(&flow("archive", &format!("{LOG}, scd_type => 2, once => true")));
    play(&mut session, "c@10");
    session.run("ALTER TABLE events ADD origin text DEFAULT 'home'; SELECT weir.refresh('h')");
    session.assert_rows("SELECT name, origin FROM h ORDER BY 1", &["a|NULL", "b|NULL", "c|home"]);
}

#[test]
fn a_late_event_is_older_than_its_default_too() {
    let mut session = with_log();
    session.run(&log_flow("ignore_null_updates => true"));
    play(&mut session, "a@10 @20");
    session.run("ALTER TABLE events ADD size int DEFAULT 1");
    change(&mut session, &["INSERT INTO events VALUES (1, 'b', 15, 'U', 2)"]);
    session.assert_rows("TABLE h", &["1|b|1"]);
}

#[test]
fn a_script_can_change_a_flow_whose_column_has_taken_a_dropped_ones_name() {
    for clause in ["", "RENAME (name TO title)"] {
        let mut session = with_products();
        session.run(&flow("products", "scd_type => 1"));
        change(
            &mut session,
            &["ALTER TABLE products ADD title text; UPDATE products SET title = upper(name)"],
        );
        session.run("ALTER TABLE products DROP name; ALTER TABLE products RENAME title TO name");
        session.run(&format!(
            "SELECT weir.apply('CREATE STREAMING TABLE h {clause}
                                FLOW AUTO CDC FROM STREAM products KEYS (id) APPLY AS DELETE WHEN id = 2')"
        ));
        change(&mut session, &["UPDATE products SET name = 'LIGHT'"]);
        session.assert_rows("SELECT id, name, title FROM h", &["1|lamp|LIGHT"]);
    }
}
