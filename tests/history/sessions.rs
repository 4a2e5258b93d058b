//! Who refreshes, under which settings and isolation level.

use super::*;

#[test]
fn the_refreshing_connections_settings_change_nothing() {
    let mut session = weir_testkit::session();
    session.run(
        "SET TimeZone = 'Asia/Kolkata'; SET DateStyle = 'SQL, DMY';
         CREATE TABLE events (id int, name text, day text);
         CREATE FUNCTION tidy(text) RETURNS text LANGUAGE sql AS 'SELECT upper($1)';
         CREATE SCHEMA other; CREATE FUNCTION other.tidy(text) RETURNS text LANGUAGE sql AS $$SELECT 'wrong'$$;
         CREATE TABLE other.events (LIKE events); INSERT INTO events VALUES (1, 'a', '01/02/2026')",
    );
    let query = "SELECT id, tidy(name) AS name, day FROM events";
    session
        .run(&flow("events", &format!("'day::timestamptz', 2, columns => '{{name}}', query => '{query}'")));
    session
        .run(&format!("SELECT weir.create_snapshot_flow('s', '{query}', '{{id}}', 2, 'day::timestamptz')"));
    let mut other = session.another();
    other.run("SET TimeZone = 'America/Lima'; SET DateStyle = 'ISO, MDY'; SET search_path = other");
    other.run(
        "INSERT INTO public.events VALUES (1, 'b', '01/03/2026'); DELETE FROM public.events WHERE name = 'a'",
    );
    other.run("SELECT weir.refresh_all(); SELECT weir.refresh_all(); SET TimeZone = 'UTC'");
    for table in ["h", "s"] {
        other.assert_rows(
            &format!("SELECT name, __start_at FROM public.{table} ORDER BY 2"),
            &["A|2026-01-31 18:30:00+00", "B|2026-02-28 18:30:00+00"],
        );
    }
}

#[test]
fn an_ordinary_role_does_everything_on_its_own_tables() {
    let admin = weir_testkit::session();
    let mut session = admin.as_role("historian");
    admin.another().run("GRANT CREATE ON SCHEMA public TO historian");
    session
        .run("CREATE TABLE events (id int, name text, seq int, op text); GRANT INSERT ON events TO PUBLIC");
    let define =
        |rest| flow("events", &format!("'seq, id', 2, surrogate_key => 'n', replace => true, {rest}"));
    session.run(&define("columns => '{name}'"));
    let mut writer = admin.as_role("stranger");
    writer.run("INSERT INTO events VALUES (1, 'a', 10), (1, 'a', 20), (2, 'b', 10)");
    writer.error("SELECT weir.refresh('h')").assert("42501", "owner");
    writer.error(&define("name => 'mine'")).assert("42501", "owner");
    session.run("ALTER TABLE h ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    session.run(&define("except_columns => '{seq}'"));
    session.assert_rows(r#"SELECT weir.erase_key('h', '{"id": 2}')"#, &["1"]);
    assert_eq!(rebuild(&mut session), "0|0|0");
    admin.another().assert_rows("SELECT n, name, __start_at FROM h", &["1|a|(10,1)"]);
    session.run("SELECT weir.create_snapshot_flow('s', 'TABLE events', '{id,seq}'); DROP TABLE h, s, events");
}

#[test]
fn a_flow_reads_only_what_its_owner_may() {
    let mut admin = with_products();
    let mut session = admin.as_role("historian");
    admin.run("GRANT CREATE ON SCHEMA public TO historian");
    session.error(&flow("products", "scd_type => 2")).assert("42501", "products");
    admin.run(
        "GRANT SELECT, TRIGGER ON products TO historian; ALTER TABLE products ENABLE ROW LEVEL SECURITY;
         CREATE POLICY visible ON products USING (name <> 'desk')",
    );
    session.run(&flow("products", "scd_type => 2"));
    admin.run("UPDATE products SET name = 'desk' WHERE id = 1; INSERT INTO products VALUES (3, 'sofa')");
    refresh(&mut admin);
    assert_eq!(story(&mut session), "1:lamp 3:sofa*");
    admin.run("REVOKE SELECT ON products FROM historian; INSERT INTO products VALUES (4, 'rug')");
    failed_refresh(&mut admin).assert("42501", "products");
}

#[test]
fn repeatable_read_refreshes_to_its_snapshot_or_asks_for_a_retry() {
    let mut session = with_products();
    let (mut other, begin) = (session.another(), "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    session.run(&format!("{begin}; {}; COMMIT", flow("products", "scd_type => 2")));
    session.run(begin);
    other.run("UPDATE products SET name = 'light' WHERE id = 1");
    change(&mut session, &["UPDATE products SET name = 'table' WHERE id = 2"]);
    assert_eq!(story(&mut session), "1:lamp* 2:desk 2:table*");
    session.run("COMMIT");

    session.run(begin);
    refresh(&mut other);
    assert_eq!(failed_refresh(&mut session).sqlstate, "40001");
    change(&mut session, &["ROLLBACK"]);
    assert_eq!(story(&mut session), "1:lamp 1:light* 2:desk 2:table*");
}

#[test]
fn an_older_snapshot_does_not_bring_an_erased_key_back() {
    let mut session = with_log();
    session.run(&log_flow("scd_type => 2"));
    play(&mut session, "a@10");
    session.run("BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO events VALUES (1, 'late', 5)");
    session.another().run(r#"SELECT weir.erase_key('h', '{"id": 1}')"#);
    assert_eq!(failed_refresh(&mut session).sqlstate, "40001");
}

#[test]
fn two_refreshes_at_once_apply_each_event_once() {
    let mut session = with_log();
    session.run(&log_flow("scd_type => 2"));
    session.run("INSERT INTO events VALUES (1, 'a', 10)");
    session.run("BEGIN; SELECT weir.refresh('h'); INSERT INTO events VALUES (1, 'b', 20)");
    let mut other = session.another();
    let second = other.start_blocked("SELECT rows_read FROM weir.refresh('h')");
    session.run("COMMIT");
    assert_eq!(second.finish(), ["1"]);
    assert_eq!(versions(&mut session), "a[10,20) b[20,)");
}

#[test]
fn a_batch_far_larger_than_work_mem_is_applied() {
    let mut session = with_products();
    session.run(&flow("products", "scd_type => 2"));
    session.run("SET work_mem = '64kB'");
    let fill = "INSERT INTO products SELECT n, md5(n::text) FROM generate_series(3, 10000) n";
    change(&mut session, &[fill, "UPDATE products SET name = upper(name) || '!' WHERE id % 2 = 0"]);
    session.assert_rows("SELECT count(*) FROM h", &["15000"]);
    session.assert_same("SELECT id, name FROM h WHERE __end_at IS NULL", "TABLE products");
}

#[test]
fn a_targets_forced_policies_hide_no_row_from_its_refresh() {
    let mut admin = with_products();
    let mut session = admin.as_role("historian");
    admin.run("GRANT CREATE ON SCHEMA public TO historian; ALTER TABLE products OWNER TO historian");
    session.run("CREATE TABLE h (id int, name text); INSERT INTO h VALUES (8, 'adopted')");
    for table in ["h", "products"] {
        session.run(&format!("ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"));
    }
    session.run("CREATE POLICY visible ON products USING (id = 1)");
    session.run(&flow("products", "scd_type => 1"));
    admin.assert_rows("TABLE h", &["1|lamp"]);
    admin.run("INSERT INTO h VALUES (9, 'stray')");
    assert_eq!(rebuild(&mut session), "0|0|1");
    admin.assert_rows("TABLE h", &["1|lamp"]);
}

#[test]
fn overloads_on_the_search_path_never_run_in_a_refresh() {
    let mut s = weir_testkit::session();
    s.run("CREATE TABLE log (id int, name text, at varchar, op text); INSERT INTO log VALUES (1, 'lamp', 'a', 'put')");
    s.run("SELECT weir.create_auto_cdc_flow('h', 'log', '{id}', 'at', apply_as_truncate => $$op = 'all'$$)");
    s.run(r#"SELECT weir.erase_key('h', '{"id": 1}')"#);
    s.run(
        "CREATE FUNCTION trap(varchar, varchar) RETURNS boolean LANGUAGE plpgsql AS $$BEGIN RAISE 'trapped'; END$$;
         CREATE FUNCTION num_nonnulls(int) RETURNS int LANGUAGE plpgsql AS $$BEGIN RAISE 'trapped'; END$$;
         CREATE FUNCTION convert_to(text, text) RETURNS bytea LANGUAGE plpgsql AS $$BEGIN RAISE 'trapped'; END$$;
         CREATE OPERATOR <= (LEFTARG = varchar, RIGHTARG = varchar, FUNCTION = trap);
         CREATE OPERATOR < (LEFTARG = varchar, RIGHTARG = varchar, FUNCTION = trap)",
    );
    s.run(
        "INSERT INTO log VALUES (1, 'lamp', 'a', 'put'), (2, 'desk', 'b', 'put'); SELECT weir.refresh('h')",
    );
    s.assert_rows("SELECT name FROM h", &["desk"]);
    s.run(
        "INSERT INTO log VALUES (NULL, NULL, 'c', 'all'), (3, 'rug', 'd', 'put'); SELECT weir.refresh('h')",
    );
    s.assert_rows("SELECT name FROM h", &["rug"]);
}

#[test]
fn a_targets_trigger_is_held_to_forced_row_security_elsewhere() {
    let mut admin = weir_testkit::session();
    let mut session = admin.as_role("owner");
    admin.run("GRANT CREATE ON SCHEMA public TO owner");
    session.run(
        "CREATE TABLE secrets AS SELECT 1; ALTER TABLE secrets ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
         CREATE TABLE things (id int PRIMARY KEY, seen bigint); SELECT weir.create_auto_cdc_flow('h', 'things', '{id}');
         CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN NEW.seen = (SELECT count(*) FROM secrets); RETURN NEW; END';
         CREATE TRIGGER look BEFORE INSERT ON h FOR EACH ROW EXECUTE FUNCTION look()",
    );
    session.run("INSERT INTO things VALUES (1); SELECT weir.refresh('h')");
    session.assert_rows("SELECT seen FROM h", &["0"]);

    // Nor does it see more where the refresh passes the target's own policies, then or through the plans that it keeps.
    session.run(
        "ALTER TABLE h ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE TABLE sightings (rows bigint);
         CREATE FUNCTION count_hidden() RETURNS bigint LANGUAGE plpgsql AS
             'BEGIN RETURN (SELECT count(*) FROM secrets) + (SELECT count(*) FROM h); END';
         CREATE OR REPLACE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN INSERT INTO sightings VALUES (count_hidden()); RETURN NEW; END';
         CREATE TRIGGER look_after AFTER INSERT OR UPDATE OR DELETE ON h FOR EACH ROW EXECUTE FUNCTION look();
         INSERT INTO things VALUES (2), (3); SELECT weir.refresh('h');
         UPDATE things SET seen = 7 WHERE id = 2; DELETE FROM things WHERE id = 1; SELECT weir.refresh('h');
         SELECT weir.erase_key('h', '{\"id\": 3}')",
    );
    session.assert_rows("SELECT count(*), max(rows), count_hidden() FROM sightings", &["7|0|0"]);
    admin.assert_rows("TABLE h", &["2|7"]);

    session
        .run("CREATE RULE copy AS ON INSERT TO h DO ALSO INSERT INTO sightings SELECT count(*) FROM secrets");
    session
        .error("INSERT INTO things VALUES (4); SELECT weir.refresh('h')")
        .assert("0A000", "a rule on h uses secrets");
}

#[test]
fn a_deferred_key_in_a_closed_schema_is_named() {
    let mut admin = weir_testkit::session();
    let mut session = admin.as_role("owner");
    admin.run("GRANT CREATE ON SCHEMA public TO owner");
    session.run(
        "CREATE TABLE things AS SELECT 1 AS id; SELECT weir.create_auto_cdc_flow('h', 'things', '{id}')",
    );
    admin.run("CREATE SCHEMA closed; CREATE TABLE closed.t (id int REFERENCES h INITIALLY DEFERRED)");
    session.run("DELETE FROM things");
    session.error("SELECT weir.refresh('h')").assert("42501", "Grant USAGE on schema closed");
    admin.run("GRANT USAGE ON SCHEMA closed TO owner");
    session.assert_rows("SELECT rows_deleted FROM weir.refresh('h')", &["1"]);
}
