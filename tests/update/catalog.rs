//! The released version's catalog becomes, by `ALTER EXTENSION UPDATE`, what a fresh install is.

use super::*;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A line for each property of each of the extension's objects.
const DESCRIPTION: &str = "
    WITH member AS (
        SELECT classid, objid, pg_describe_object(classid, objid, 0) AS name FROM pg_depend
        WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_weir')),
    relation AS (SELECT name, c.* FROM member JOIN pg_class c ON (classid, objid) = (c.tableoid, c.oid))
    SELECT concat_ws(' ', name, (SELECT description FROM pg_description
                                 WHERE (classoid, objoid, objsubid) = (classid, objid, 0))) FROM member
    UNION ALL SELECT concat_ws(' ', pg_get_functiondef(objid), proacl)
        FROM member JOIN pg_proc p ON (classid, objid) = (p.tableoid, p.oid)
    UNION ALL SELECT concat_ws(' ', name, nspacl) FROM member JOIN pg_namespace n ON (classid, objid) = (n.tableoid, n.oid)
    UNION ALL SELECT concat_ws(' ', name, evtevent, evtfoid::regproc, evttags, evtenabled)
        FROM member JOIN pg_event_trigger e ON (classid, objid) = (e.tableoid, e.oid)
    UNION ALL SELECT concat_ws(' ', name, fdwhandler::regproc, fdwvalidator::regproc, fdwacl)
        FROM member JOIN pg_foreign_data_wrapper w ON (classid, objid) = (w.tableoid, w.oid)
    UNION ALL SELECT concat_ws(' ', name, relpersistence, relreplident, relrowsecurity, reloptions, relacl,
                               pg_get_viewdef(oid)) FROM relation
    UNION ALL SELECT concat_ws(' ', attrelid::regclass, rank() OVER (PARTITION BY attrelid ORDER BY attnum), attname,
                               format_type(atttypid, atttypmod), attnotnull, attidentity, attacl,
                               pg_get_expr(adbin, adrelid), col_description(attrelid, attnum))
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attnum > 0 AND NOT attisdropped
          AND attrelid IN (SELECT oid FROM relation UNION
                           SELECT typrelid FROM member JOIN pg_type t ON (classid, objid) = (t.tableoid, t.oid))
    UNION ALL SELECT pg_get_indexdef(indexrelid) FROM pg_index JOIN relation ON oid = indrelid
    UNION ALL SELECT name || pg_get_constraintdef(k.oid) FROM pg_constraint k JOIN relation r ON r.oid = conrelid
    UNION ALL SELECT pg_get_triggerdef(t.oid) FROM pg_trigger t JOIN relation r ON r.oid = tgrelid
    UNION ALL SELECT concat_ws(' ', name, polname, polcmd, pg_get_expr(polqual, polrelid))
        FROM pg_policy JOIN relation r ON r.oid = polrelid
    UNION ALL SELECT concat_ws(' ', 'dumped:', dumped::regclass, condition)
        FROM pg_extension, unnest(extconfig, extcondition) config (dumped, condition) WHERE extname = 'pg_weir'";

fn fresh() -> Session {
    Cluster::shared().create_database().connect()
}

/// The lines that only one of the two has.
fn differences(left: &mut Session, right: &mut Session) -> Vec<String> {
    let (left, right) = (left.rows(DESCRIPTION), right.rows(DESCRIPTION));
    left.iter().chain(&right).filter(|line| !(left.contains(line) && right.contains(line))).cloned().collect()
}

#[track_caller]
pub fn assert_equals_a_fresh_install(s: &mut Session) {
    assert_eq!(differences(s, &mut fresh()), [""; 0]);
}

#[test]
#[cfg_attr(not(feature = "released"), ignore = "needs the released version, from git's history")]
fn an_updated_install_equals_a_fresh_one() {
    let cluster = released_cluster();
    let database = cluster.create_database();
    assert_ne!(differences(&mut database.connect(), &mut fresh()), [""; 0]);
    cluster.restart_on(Server::current());
    let mut updated = database.connect();
    updated.run(UPDATE);
    assert_equals_a_fresh_install(&mut updated);
}

#[test]
fn the_comparison_notices_what_an_update_script_could_forget() {
    let (mut fresh, mut updated) = (fresh(), fresh());
    for slip in [
        "ALTER EXTENSION pg_weir DROP FUNCTION weir.pause",
        "ALTER FUNCTION weir.pause STRICT",
        "COMMENT ON VIEW weir.flows IS NULL",
        "GRANT SELECT ON weir_internal.feeds TO PUBLIC",
        "ALTER TABLE weir_internal.feeds ALTER gaps SET DEFAULT 1",
        "ALTER TABLE weir_internal.feeds ADD forgotten int",
        "ALTER TABLE weir_internal.refresh_log REPLICA IDENTITY NOTHING",
        "CREATE INDEX ON weir_internal.feeds (gaps)",
        "ALTER TYPE weir.refresh_result ADD ATTRIBUTE forgotten int",
    ] {
        updated.run(&format!("BEGIN; {slip}"));
        assert_ne!(differences(&mut updated, &mut fresh), [""; 0], "{slip}");
        updated.run("ROLLBACK");
    }
}

#[test]
fn every_file_that_names_the_version_agrees() {
    let (mut s, version) = (fresh(), VERSION);
    s.assert_rows("SELECT extversion FROM pg_extension WHERE extname = 'pg_weir'", &[version]);
    let [meta, changelog] = ["../META.json", "../CHANGELOG.md"].map(|path| fs::read_to_string(path).unwrap());
    s.assert_rows(
        &format!(
            "SELECT m ->> 'version', m #>> '{{provides,pg_weir,version}}' FROM CAST($${meta}$$ AS jsonb) m"
        ),
        &[&format!("{version}|{version}")],
    );
    assert!(changelog.contains(&format!("## {version}\n")));
}
