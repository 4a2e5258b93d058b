//! What is stored has a version, and the hashes that are stored never change.

use weir_testkit::{Folder, session};

use super::*;

/// The values are those of release 0.1.0, whose indexes hold them.
#[test]
fn row_hash_is_pinned() {
    let mut s =
        if cfg!(feature = "released") { released_cluster().create_database().connect() } else { session() };
    for s in [&mut s, &mut session()] {
        s.assert_rows(
            "SELECT weir_internal.row_hash(42), weir_internal.row_hash(-1::int2), weir_internal.row_hash(NULL::int),
                    weir_internal.row_hash(1, 2::bigint, true), weir_internal.row_hash(1.5::float8, date '2026-01-01')",
            &["42|65535|-7046029254386353131|-1763842965592228025|-1054224181042338535"],
        );
        s.assert_rows(
            "SELECT weir_internal.row_hash(''::text), weir_internal.row_hash('more than eight bytes'::text, 1.50),
                    weir_internal.row_hash('00112233-4455-6677-8899-aabbccddeeff'::uuid), weir_internal.row_hash('{1,2}'::int[]),
                    weir_internal.row_hash(repeat('long', 5000))",
            &["0|5723223550870939789|2049138057516229404|-2257169902993894403|-8904743097775379262"],
        );
    }
}

#[test]
fn every_document_in_the_catalog_has_a_version() {
    let mut s = session();
    let _pipeline = Pipeline::create(&mut s);
    let columns = s.rows(
        "SELECT format('SELECT DISTINCT %I ->> ''format_version'' FROM %s WHERE json_typeof(%1$I) <> ''null''', attname, attrelid::regclass)
         FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
         WHERE relnamespace = 'weir_internal'::regnamespace AND relkind = 'r' AND atttypid = 'json'::regtype
           AND attname <> 'checked'",
    );
    assert_eq!(columns.len(), 7);
    columns.iter().for_each(|select| s.assert_rows(select, &["1"]));
    s.assert_rows("SELECT flow FROM weir.flows WHERE definition ? 'format_version'", &[]);
}

#[test]
fn a_later_format_is_refused() {
    let mut s = session();
    let folder = Folder::new(&s);
    s.run(&format!("CREATE TABLE t AS SELECT 1 AS n; SELECT weir.create_export('lake', 't', '{folder}')"));
    s.run("INSERT INTO t VALUES (2)");
    s.run(r#"BEGIN; UPDATE weir_internal.flows SET state = '{"format_version": 2, "delivery": 0}'"#);
    s.error("SELECT weir.run_export('lake')").assert("55000", "version 2 of the format");
    s.run("ROLLBACK");

    let mark = folder.path().join("_weir/mark");
    let later = fs::read_to_string(&mark).unwrap().replace(r#""format_version":1"#, r#""format_version":2"#);
    fs::write(&mark, later).unwrap();
    assert!(s.error("SELECT weir.run_export('lake')").message.contains("is not the mark of an export"));
}

#[test]
fn state_tables_are_found_in_any_order() {
    let mut s = session();
    let mut pipeline = Pipeline::create(&mut s);
    s.run("UPDATE weir_internal.datasets SET state_tables = ARRAY(SELECT t FROM unnest(state_tables) t ORDER BY t::oid DESC)");
    pipeline.assert_goes_on(&mut s);
}

#[test]
fn a_library_that_is_older_than_the_catalog_says_so() {
    let mut s = session();
    s.run("UPDATE pg_extension SET extversion = '0.10.0' WHERE extname = 'pg_weir'");
    s.error("SELECT weir.create_materialized_view('v', 'SELECT 1')")
        .assert("55000", "Install version 0.10.0");
}
