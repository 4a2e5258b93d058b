//! A refresh gives the same rows, by the same plan, whatever the settings of its connection.

use weir_testkit::Session;

use super::{create, refresh};

const UNUSUAL: &str = "SET quote_all_identifiers = on; SET timezone_abbreviations = 'Australia';
                       SET transform_null_equals = on; SET backslash_quote = off; SET gin_fuzzy_search_limit = 1";
const QUERY: &str = "SELECT id, quote_ident(name) AS name, extract(hour FROM at::timestamptz) AS hour FROM t";

fn table() -> Session {
    let mut session = weir_testkit::session();
    session.run("SET TimeZone = UTC; CREATE TABLE t (id int PRIMARY KEY, name text, at text)");
    session
}

/// `EST` is five hours behind UTC, or in Australia ten ahead.
fn insert(session: &mut Session, id: i32) {
    session.run(&format!("INSERT INTO t VALUES ({id}, 'a', '2020-01-01 12:00 EST')"));
}

#[test]
fn every_kind_of_flow_keeps_its_settings() {
    for is_from_first_release in [false, true] {
        let mut session = table();
        create(&mut session, QUERY);
        session.run(&format!(
            "SELECT weir.create_fact_flow('facts', $${QUERY}$$, '{{id}}', '[]');
             SELECT weir.create_append_flow('appended', 't', query => $${QUERY}$$);
             SELECT weir.create_auto_cdc_flow('history', 't', '{{id}}', query => $${QUERY}$$)"
        ));
        if is_from_first_release {
            session.run(
                "UPDATE weir_internal.flows
                 SET settings = settings::jsonb - '{quote_all_identifiers,timezone_abbreviations,transform_null_equals}'::text[]",
            );
        }
        insert(&mut session, 1);
        let mut other = session.another();
        other.run(UNUSUAL);
        other.assert_rows("SELECT DISTINCT strategy FROM weir.refresh_all()", &["incremental"]);
        for dataset in ["v", "facts", "appended", "history"] {
            session.assert_rows(&format!("SELECT id, name, hour FROM {dataset}"), &["1|a|17"]);
            other.assert_rows(&format!("SELECT * FROM weir.verify('{dataset}')"), &[]);
        }
    }
}

#[test]
fn unusual_settings_of_the_definition_hold_too() {
    let mut session = table();
    session.run(UNUSUAL);
    create(&mut session, &format!("{QUERY} WHERE NOT name = NULL"));
    insert(&mut session, 1);
    assert_eq!(refresh(&mut session.another()), "incremental|1|0|0");
    session.assert_rows("TABLE v", &["1|\"a\"|2"]);
}

#[test]
fn an_index_gives_all_of_its_matches() {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE TABLE t AS SELECT id, ARRAY[id % 2] AS tags FROM generate_series(1, 2000) id;
         CREATE INDEX ON t USING gin (tags); SET enable_seqscan = off",
    );
    create(&mut session, "SELECT id FROM t WHERE tags @> '{1}'");
    session.run(UNUSUAL);
    session.assert_rows("SELECT weir.refresh('v', full_refresh => true); SELECT count(*) FROM v", &["1000"]);
}
