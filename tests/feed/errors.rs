//! Errors and notices reach the client whole, whoever raised them.

use weir_testkit::Cluster;

use super::*;

#[test]
fn in_a_database_of_another_encoding() {
    let cluster = Cluster::shared();
    let mut admin = cluster.database("postgres").connect();
    admin.run("CREATE DATABASE errors_latin1 ENCODING LATIN1 TEMPLATE template0");
    let mut s = cluster.database("errors_latin1").connect();
    s.run("CREATE EXTENSION pg_weir; CREATE TABLE café (n int, thé int); INSERT INTO café VALUES (1)");
    s.error("SELECT weir.current_version('café')").assert("55000", "\"café\" has no change feed");
    s.run("SELECT weir.enable_change_feed('café'); ALTER TABLE café DISABLE TRIGGER ALL");
    assert_eq!(s.notices(), ["NOTICE: pg_weir goes on recording the changes of \"café\""]);

    // The server's own: passed on, raised by a scan of the view, and caught and reworded.
    s.error("ALTER TABLE thé ADD n int").assert("42P01", "\"thé\" does not exist");
    s.as_role("stranger").error("TABLE café_changes").assert("42501", "café");
    s.run("CREATE VIEW crème AS SELECT thé FROM café_changes");
    s.error("ALTER TABLE café DROP n").assert("2BP01", "\"crème\" depends on");
    admin.run("DROP DATABASE errors_latin1 WITH (FORCE)");
}

#[test]
fn a_users_error_keeps_its_sqlstate_and_its_names() {
    let mut s = stocked();
    s.run(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             BEGIN PERFORM 1 / 0; EXCEPTION WHEN division_by_zero THEN END;
             RAISE 'closed' USING ERRCODE = 'AB123', CONSTRAINT = 'opening_hours';
         END $$;
         CREATE TRIGGER refuse BEFORE INSERT ON history FOR EACH ROW EXECUTE FUNCTION refuse()",
    );
    let error = s.client().batch_execute("SELECT weir.refresh('history')").unwrap_err();
    let error = error.as_db_error().unwrap();
    assert_eq!((error.code().code(), error.constraint()), ("AB123", Some("opening_hours")));
}

#[test]
fn a_failed_refresh_names_its_dataset() {
    let mut s = session();
    s.run(
        "CREATE TABLE t (n int);
         SELECT weir.create_materialized_view('shares', 'SELECT 10 / n AS share FROM t'),
                weir.create_materialized_view('total', 'SELECT sum(share) FROM shares'),
                weir.create_append_flow('copied', 't');
         INSERT INTO t VALUES (0)",
    );
    for call in ["SELECT weir.refresh('total')", "SELECT weir.refresh_all()"] {
        assert_eq!(s.error(call).assert("22012", "division by zero").context, "refresh of shares");
    }
    s.run("SELECT weir.refresh('copied'); UPDATE t SET n = 1");
    assert_eq!(
        s.error("SELECT weir.refresh_all()").assert("55000", "only appends").context,
        "refresh of copied"
    );
    assert_eq!(s.error("SELECT weir.pause('t')").context, "");
}

#[test]
fn an_error_in_a_query_says_where_it_is() {
    let mut s = session();
    s.run("CREATE TABLE t (n int)");
    for call in [
        "SELECT weir.create_materialized_view('v', $$QUERY$$)",
        "SELECT weir.create_append_flow('v', 't', $$QUERY$$)",
        "SELECT weir.create_auto_cdc_flow('v', 't', '{n}', query => $$QUERY$$)",
        "SELECT weir.apply($$SELECT 1;\nCREATE MATERIALIZED VIEW v AS QUERY$$)",
    ] {
        for (mistake, state) in [(", 2", "42601"), ("m + 1", "42703")] {
            let query = format!("SELECT 'größe' AS a,\n  n, {mistake}\nFROM t");
            s.error(&call.replace("QUERY", &query))
                .assert(state, &format!("line 2 of the query, at: {mistake}"));
        }
    }
    s.error("SELECT weir.create_materialized_view('my view', 'TABLE t')").assert("42602", "double quotes");
}
