//! Inferred members, and rows of a dimension that go while facts refer to them.

use weir_testkit::session;

use super::{FOREIGN_KEY, TIMED, UNTIMED, change, define, members, shop};

#[test]
fn a_placeholder_is_filled_and_keeps_its_number() {
    for scd_type in [1, 2] {
        let mut s = shop(scd_type);
        s.run("ALTER TABLE dim ALTER name SET DEFAULT 'Unknown'");
        s.run(&define(TIMED, ""));
        assert_eq!(
            change(&mut s, "INSERT INTO sales VALUES (1, 7, 5), (2, 7, 50), (3, NULL, 5)"),
            "incremental|3|0|0"
        );
        assert_eq!(members(&mut s), "?1 ?1 -");
        s.assert_rows("SELECT id, name FROM dim", &["7|Unknown"]);
        s.assert_rows("SELECT pending_changes FROM weir.datasets WHERE dataset = 'facts'::regclass", &["0"]);

        // Neither a rebuild nor a delete of what was never there touches it.
        s.run("SELECT weir.refresh('dim', full_refresh => true)");
        change(&mut s, "INSERT INTO events VALUES (7, NULL, 1)");
        assert_eq!(members(&mut s), "?1 ?1 -");

        assert!(change(&mut s, "INSERT INTO events VALUES (7, 'a', 10)").ends_with("|0|0|0"));
        assert_eq!(members(&mut s), "a1 a1 -");
        s.assert_rows("SELECT count(*) FROM dim", &["1"]);
    }
}

#[test]
fn snapshots_and_mirrors_leave_placeholders_alone() {
    let flows = ["create_snapshot_flow('dim', 'TABLE people'", "create_auto_cdc_flow('dim', 'people'"];
    for (flow, scd_type) in flows.into_iter().flat_map(|flow| [(flow, 1), (flow, 2)]) {
        let mut s = session();
        s.run(&format!(
            "CREATE TABLE people (id int, name text); CREATE TABLE sales (sale, who, at) AS VALUES (1, 7, now()), (2, 8, now());
             SELECT weir.{flow}, '{{id}}', scd_type => {scd_type}, surrogate_key => 'dim_key')"
        ));
        s.run(&define(TIMED, ""));
        s.run("SELECT weir.refresh('dim'); SELECT weir.refresh('dim', full_refresh => true, allow_data_loss => true)");
        assert_eq!(members(&mut s), "?1 ?2");
        // The second has the very values of its placeholder.
        change(&mut s, "INSERT INTO people VALUES (7, 'a'), (8, NULL)");
        s.assert_rows(
            "SELECT dim_key, id, name, __is_inferred FROM dim ORDER BY 1",
            &["1|7|a|f", "2|8|NULL|f"],
        );
    }
}

#[test]
fn a_deleted_type_1_member_stays_as_a_placeholder_while_facts_name_it() {
    let mut s = shop(1);
    s.run("INSERT INTO events VALUES (1, 'a', 1), (2, 'b', 1); INSERT INTO sales VALUES (1, 1)");
    s.run(&define(UNTIMED, ""));
    s.run(FOREIGN_KEY);
    s.run("INSERT INTO events VALUES (1, NULL, 2), (2, NULL, 2)");
    s.assert_rows("SELECT rows_updated, rows_deleted FROM weir.refresh('dim')", &["1|1"]);
    s.assert_rows("TABLE dim", &["1|1|NULL|t"]);
    change(&mut s, "INSERT INTO events VALUES (1, 'old', 1)");
    assert_eq!(members(&mut s), "?1");
    change(&mut s, "INSERT INTO events VALUES (1, 'c', 3)");
    assert_eq!(members(&mut s), "c1");
}

#[test]
fn facts_leave_a_version_before_it_goes() {
    for action in ["", "ON DELETE CASCADE", "ON DELETE RESTRICT", "DEFERRABLE INITIALLY DEFERRED"] {
        let mut s = shop(2);
        s.run("CREATE UNIQUE INDEX ON dim (id) WHERE __end_at IS NULL");
        s.run("INSERT INTO events VALUES (1, 'a', 10), (1, 'b', 20); INSERT INTO sales VALUES (1, 1, 15), (2, 1, 25)");
        s.run(&define(TIMED, ""));
        s.run(&format!("{FOREIGN_KEY} {action}"));
        assert_eq!(members(&mut s), "a1 b2");

        // A correction merges the two, and only the dimension is refreshed.
        s.run("INSERT INTO events VALUES (1, 'a', 20)");
        s.assert_rows("SELECT rows_updated, rows_deleted FROM weir.refresh('dim')", &["1|1"]);
        assert_eq!(members(&mut s), "a1 a1");

        s.run("INSERT INTO events VALUES (1, NULL, 10), (1, NULL, 20); SELECT weir.refresh('dim')");
        assert_eq!(members(&mut s), "?3 ?3");
        s.assert_rows("SELECT count(*) FROM dim", &["1"]);
    }
}

#[test]
fn a_version_that_facts_leave_is_deleted_as_it_was() {
    let additions = [
        "SELECT",
        FOREIGN_KEY,
        &format!("{FOREIGN_KEY} ON DELETE SET NULL; CREATE UNIQUE INDEX ON dim (name, __start_at)"),
        &format!("{FOREIGN_KEY} ON DELETE CASCADE; ALTER TABLE dim ADD parent bigint REFERENCES dim"),
        &format!(
            "{FOREIGN_KEY}; CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
                 'BEGIN ASSERT (SELECT count(*) FROM gone JOIN facts USING (dim_key)) = 0; RETURN NULL; END';
             CREATE TRIGGER audit AFTER DELETE ON dim REFERENCING OLD TABLE gone EXECUTE FUNCTION audit()"
        ),
    ];
    for addition in additions {
        let mut s = shop(2);
        s.run("ALTER TABLE dim ADD CHECK (__start_at < __end_at), ADD EXCLUDE USING gist (int4range(__start_at, __end_at) WITH &&)");
        s.run("INSERT INTO events VALUES (1, 'a', 10), (1, 'b', 20); INSERT INTO sales VALUES (1, 1, 15), (2, 1, 25)");
        s.run(&define(TIMED, ""));
        s.run(addition);
        s.run("SELECT weir.enable_change_feed('dim'); INSERT INTO events VALUES (1, 'a', 20); SELECT weir.refresh('dim')");
        assert_eq!(members(&mut s), "a1 a1");
        s.assert_rows(
            "SELECT _change_type, __start_at, __end_at FROM dim_changes WHERE name = 'b'",
            &["delete|20|NULL"],
        );
        s.error("DELETE FROM facts").assert("42809", "cannot change fact table facts");

        s.run(r#"SELECT weir.erase_key('dim', '{"id": 1}')"#);
        assert_eq!(members(&mut s), "?3 ?3");
    }
}

#[test]
fn a_cascade_that_is_no_lookups_deletes_no_fact() {
    let mut s = shop(1);
    s.run("INSERT INTO events VALUES (1, 'a', 10), (2, 'b', 10); INSERT INTO sales VALUES (1, 1, 15, 2)");
    s.run(&define(UNTIMED, ""));
    s.run("ALTER TABLE facts ADD FOREIGN KEY (amount) REFERENCES dim (id) ON DELETE CASCADE");
    s.run("INSERT INTO events VALUES (2, NULL, 20)");
    s.error("SELECT weir.refresh('dim')").assert("42809", "cannot change fact table facts");
    assert_eq!(members(&mut s), "a1");
}

const NOTE_OPERATIONS: &str = "
    CREATE TABLE seen (step serial, operation text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO seen (operation) VALUES (TG_OP); RETURN NULL; END';
    CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON dim FOR EACH ROW EXECUTE FUNCTION note()";

#[test]
fn a_dimensions_triggers_see_deletes_first_though_facts_move() {
    let mut s = shop(2);
    s.run("INSERT INTO events VALUES (1, 'a', 10), (1, 'b', 20); INSERT INTO sales VALUES (1, 1, 25)");
    s.run(&define(TIMED, ""));
    s.run(NOTE_OPERATIONS);
    s.run("INSERT INTO events VALUES (1, 'a', 20), (2, 'c', 20); SELECT weir.refresh('dim')");
    s.assert_rows("SELECT operation FROM seen ORDER BY step", &["DELETE", "UPDATE", "INSERT"]);
}

#[test]
fn a_dimensions_triggers_see_deletes_first_though_updates_wait_for_each_other() {
    let mut s = shop(2);
    s.run("INSERT INTO events VALUES (1, 'a', 10), (1, 'b', 20), (2, 'c', 10), (3, 'd', 10)");
    s.run("INSERT INTO sales VALUES (1, 1, 25)");
    s.run(&define(TIMED, ""));
    s.run(NOTE_OPERATIONS);
    s.run("CREATE UNIQUE INDEX ON dim (name)");
    s.run("INSERT INTO events VALUES (1, 'a', 20), (2, 'd', 10), (3, 'e', 10), (4, 'f', 10); SELECT weir.refresh('dim')");
    s.assert_rows(
        "SELECT operation FROM seen ORDER BY step",
        &["DELETE", "UPDATE", "UPDATE", "UPDATE", "INSERT"],
    );
    s.assert_rows("SELECT id, name FROM dim WHERE id > 0 ORDER BY id", &["1|a", "2|d", "3|e", "4|f"]);
    assert_eq!(members(&mut s), "a1");
}

#[test]
fn an_erased_key_leaves_a_placeholder() {
    for (scd_type, erased, after) in [(1, "1", "?1 ?1"), (2, "2", "?4 ?4")] {
        let mut s = shop(scd_type);
        s.run("INSERT INTO events VALUES (1, 'a', 10), (1, 'b', 20), (2, 'c', 10); INSERT INTO sales VALUES (1, 1, 15), (2, 1, 25)");
        s.run(&define(TIMED, ""));
        s.run(FOREIGN_KEY);
        s.assert_rows(
            r#"SELECT weir.erase_key('dim', '{"id": 1}'), weir.erase_key('dim', '{"id": 2}')"#,
            &[&format!("{erased}|1")],
        );
        s.assert_rows("SELECT id, name FROM dim", &["1|NULL"]);
        s.run(
            r#"SELECT weir.erase_key('dim', '{"id": 1}'); SELECT weir.refresh('dim', full_refresh => true)"#,
        );
        change(&mut s, "SELECT");
        assert_eq!(members(&mut s), after);
    }
}

#[test]
fn facts_follow_a_dimension_that_is_edited_by_hand() {
    let mut s = shop(2);
    s.run("INSERT INTO events VALUES (1, 'a', 10), (1, 'b', 20); INSERT INTO sales VALUES (1, 1, 15), (2, 1, 25)");
    s.run(&define(TIMED, ""));
    change(&mut s, "DELETE FROM dim WHERE name = 'a'");
    assert_eq!(members(&mut s), "b2 b2");
    change(&mut s, "TRUNCATE dim");
    assert_eq!(members(&mut s), "?3 ?3");
}

#[test]
fn new_members_reach_the_views_of_a_dimension_in_the_same_refresh() {
    let mut s = shop(1);
    s.run("SELECT weir.create_materialized_view('people', 'SELECT dim_key, id FROM dim')");
    s.run(&define(UNTIMED, ""));
    s.run("SELECT weir.create_materialized_view('star', 'SELECT sale, id FROM people JOIN facts USING (dim_key)')");
    s.run("SELECT weir.create_materialized_view('mirrored', 'SELECT sale, id FROM facts JOIN people USING (dim_key)')");
    for (sale, refresh, view) in
        [(1, "refresh('star')", "star"), (2, "refresh('mirrored')", "mirrored"), (3, "refresh_all()", "star")]
    {
        s.run(&format!("INSERT INTO sales VALUES ({sale}, {sale}); SELECT weir.{refresh}"));
        s.assert_same(&format!("TABLE {view}"), "SELECT sale, who FROM sales");
    }
}

#[test]
fn the_query_may_read_its_own_dimension() {
    let mut s = shop(1);
    let query = "SELECT sale, who, name FROM sales LEFT JOIN dim ON id = who";
    s.run("ALTER TABLE dim ALTER name SET DEFAULT 'Unknown'");
    s.run(&format!("SELECT weir.create_fact_flow('facts', '{query}', '{{sale}}', '[{UNTIMED}]')"));
    change(&mut s, "INSERT INTO sales VALUES (1, 1)");
    assert_eq!(change(&mut s, "SELECT"), "incremental|0|1|0");
    assert_eq!(change(&mut s, "INSERT INTO events VALUES (1, 'a', 1)"), "incremental|0|1|0");
    s.assert_same("SELECT sale, who, name FROM facts", query);
}

#[test]
fn a_placeholder_obeys_the_domain_of_its_key() {
    let mut s = shop(1);
    s.run("CREATE DOMAIN positive AS int CHECK (VALUE > 0); ALTER TABLE dim ALTER id TYPE positive");
    s.run(&define(UNTIMED, ""));
    assert_eq!(change(&mut s, "INSERT INTO sales VALUES (1, 7)"), "incremental|1|0|0");
    s.run("INSERT INTO sales VALUES (2, -7)");
    s.error("SELECT weir.refresh('facts')").assert("23514", "positive");
}

#[test]
fn a_foreign_key_takes_no_member_of_a_child_table() {
    let mut s = shop(1);
    s.run(&define(UNTIMED, ""));
    s.run(FOREIGN_KEY);
    s.run("CREATE TABLE more (LIKE dim INCLUDING ALL); ALTER TABLE more INHERIT dim");
    s.run("INSERT INTO more (dim_key, id) OVERRIDING SYSTEM VALUE VALUES (99, 7); INSERT INTO sales VALUES (1, 7)");
    s.error("SELECT weir.refresh('facts')").assert("23503", "facts_dim_key_fkey");
}
