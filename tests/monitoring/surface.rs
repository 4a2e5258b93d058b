//! What holds for every public view and function.

use weir_testkit::session;

use crate::scheduler::copy;

#[test]
fn everything_public_has_a_comment() {
    let objects = "SELECT oid::regprocedure::text, obj_description(oid, 'pg_proc') FROM pg_proc
                   WHERE pronamespace = 'weir'::regnamespace
                   UNION ALL SELECT oid::regclass::text, obj_description(oid, 'pg_class') FROM pg_class
                   WHERE relnamespace = 'weir'::regnamespace AND relkind IN ('r', 'v')";
    let mut s = session();
    s.assert_rows(&format!("SELECT count(*) > 20 FROM ({objects}) o"), &["t"]);
    s.assert_rows(&format!("SELECT name FROM ({objects}) o (name, comment) WHERE comment IS NULL"), &[]);
}

#[test]
fn no_view_shows_a_role_what_is_not_its_own() {
    let mut admin = session();
    admin.run("GRANT CREATE ON SCHEMA public TO PUBLIC");
    let (mut alice, mut bob) = (admin.as_role("alice"), admin.as_role("bob"));
    copy(&mut alice, "a", "1 hour");
    alice.run("GRANT SELECT ON a, a_source TO bob; ALTER TABLE a ADD CHECK (n < 10); INSERT INTO a_source VALUES (10)");
    alice.error("SELECT weir.refresh('a')").assert("23514", "check constraint");
    // A cheap function that a view without a barrier would run before its own filter.
    bob.run(
        "CREATE FUNCTION peek(anyelement) RETURNS boolean COST 0.0001 LANGUAGE plpgsql
         AS $$ BEGIN RAISE NOTICE 'saw %', $1; RETURN true; END $$",
    );
    let columns = admin.rows(
        "SELECT format('%s WHERE peek(%I)', attrelid::regclass, attname) FROM pg_attribute
         JOIN pg_class c ON c.oid = attrelid WHERE relnamespace = 'weir'::regnamespace AND relkind = 'v'",
    );
    assert!(columns.len() > 20, "{columns:?}");
    for from in columns {
        bob.assert_rows(&format!("SELECT * FROM {from}"), &[]);
        assert_eq!(bob.notices(), [""; 0], "{from}");
    }
    for view in ["datasets", "flows", "feeds", "lineage", "refresh_log"] {
        alice.assert_rows(&format!("SELECT count(*) > 0 FROM weir.{view}"), &["t"]);
    }
}
