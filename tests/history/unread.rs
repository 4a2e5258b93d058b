//! DDL that would take values out of changes that are yet to be read.

use super::*;

#[test]
fn they_are_applied_before_a_column_is_dropped_or_rounded() {
    for (change, last) in
        [("DROP name", "1:light*"), ("ALTER name TYPE varchar(1) USING left(name, 1)", "1:light 1:l*")]
    {
        let mut session = with_products();
        session.run("DELETE FROM products WHERE id = 2");
        session.run(&flow("products", "scd_type => 2"));
        session.run("UPDATE products SET name = 'torch'");
        session.run("UPDATE products SET name = 'light'");
        session.run(&format!("ALTER TABLE products {change}"));
        assert!(session.notices().concat().contains("h is refreshed first"));
        session.run("SELECT weir.refresh('h')");
        assert_eq!(story(&mut session), format!("1:lamp 1:torch {last}"));
    }
}

#[test]
fn the_sources_owner_need_not_own_the_table() {
    let mut session = with_log();
    let mut owner = session.as_role("producer");
    session.run(&format!("ALTER TABLE events OWNER TO {}", owner.value("SELECT quote_ident(current_user)")));
    session.run(&log_flow("scd_type => 2"));
    owner.run("INSERT INTO events VALUES (1, 'a', 10); DELETE FROM events; ALTER TABLE events DROP name");
    assert_eq!(versions(&mut session), "a[10,)");
}

#[test]
fn a_stuck_flow_refuses_while_its_table_has_the_column() {
    let mut session = with_log();
    session.run(&log_flow("scd_type => 2"));
    session.run("INSERT INTO events VALUES (1, 'a', NULL)");
    session.error("ALTER TABLE events DROP name").assert("2BP01", "has a null sequence");
    session.run("ALTER TABLE h DROP name; ALTER TABLE events DROP name");
}

#[test]
fn a_snapshot_that_misses_some_is_told_to_retry() {
    let mut session = with_log();
    session.run(&log_flow("scd_type => 2"));
    session.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    session.another().run("INSERT INTO events VALUES (1, 'a', 10)");
    session.error("ALTER TABLE events DROP name").assert("40001", "snapshot");
}
