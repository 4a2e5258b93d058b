//! `weir.explain` and `weir.verify`, for the kinds of dataset that aren't views.

use weir_testkit::{Folder, Rng, Session, session};

/// Asserts what verifying `dataset` gives, and that it writes nothing.
#[track_caller]
fn assert_verified(s: &mut Session, dataset: &str, expected: &[&str]) {
    s.run("BEGIN READ ONLY");
    s.assert_rows(&format!("SELECT * FROM weir.verify('{dataset}')"), expected);
    s.assert_rows("SELECT pg_current_xact_id_if_assigned()", &["NULL"]);
    s.run("COMMIT");
}

#[track_caller]
fn assert_told(s: &mut Session, text: &str) {
    let notices = s.notices().concat();
    assert!(notices.contains(text), "{notices}");
}

fn events(s: &mut Session, arguments: &str) {
    s.run(&format!(
        "CREATE TABLE log (id int, at int, v text); INSERT INTO log VALUES (1, 1, 'a'), (1, 2, 'b'), (2, 1, 'c');
         SELECT weir.create_auto_cdc_flow('h', 'log', keys => '{{id}}', sequence_by => 'at', {arguments})"
    ));
}

#[test]
fn whatever_flows_have_written_verifies() {
    let mut s = session();
    s.run(
        "CREATE TABLE log (id int, at serial, late int, v int); CREATE TABLE t (id int PRIMARY KEY, v int);
         CREATE TABLE fed (LIKE t INCLUDING ALL); SELECT weir.enable_change_feed('fed');
         SELECT weir.create_append_flow('copy', 'log')",
    );
    let mut datasets = vec!["copy".to_owned()];
    let logged = "sequence_by => 'at - late, at', apply_as_delete => 'v = 0', except_columns => '{at,late}'";
    let flows = [
        format!("auto_cdc_flow('?', 'log', {logged}, surrogate_key => 'key'"),
        format!("auto_cdc_flow('?', 'log', {logged}, ignore_null_updates => true"),
        "auto_cdc_flow('?', 't'".to_owned(),
        "auto_cdc_flow('?', 'fed'".to_owned(),
        "snapshot_flow('?', 'TABLE t'".to_owned(),
    ];
    for (flow, scd_type) in flows.iter().flat_map(|flow| [(flow, 1), (flow, 2)]) {
        let name = format!("h{}", datasets.len());
        s.run(&format!(
            "SELECT weir.create_{}, keys => '{{id}}', scd_type => {scd_type})",
            flow.replace('?', &name)
        ));
        datasets.push(name);
    }
    for name in &datasets {
        s.run(&format!(
            "SELECT weir.add_expectation('{name}', 'small', 'v IS DISTINCT FROM 4', 'quarantine')"
        ));
    }
    let mut rng = Rng::seeded(1);
    for _ in 0..4 {
        for _ in 0..12 {
            let (id, late, v) = (rng.below(6), rng.below(20), *rng.pick(&["0", "1", "2", "3", "4", "NULL"]));
            s.run(&format!("INSERT INTO log (id, late, v) VALUES ({id}, {late}, {v})"));
            for table in ["t", "fed"] {
                s.run(&format!(
                    "INSERT INTO {table} VALUES ({id}, {v}) ON CONFLICT (id) DO UPDATE SET v = {v}; DELETE FROM {table} WHERE v = 0"
                ));
            }
        }
        s.run("SELECT weir.refresh_all()");
        datasets.iter().for_each(|name| assert_verified(&mut s, name, &[]));
    }
}

#[test]
fn a_history_of_events_is_replayed() {
    let mut s = session();
    events(&mut s, "scd_type => 2, columns => '{id,v}'");
    s.run("UPDATE h SET v = 'wrong' WHERE v = 'a'; INSERT INTO log VALUES (3, 1, 'd')");
    let differences = [
        r#"missing|{"v": "a", "id": 1, "__end_at": 2, "__start_at": 1}"#,
        r#"missing|{"v": "d", "id": 3, "__end_at": null, "__start_at": 1}"#,
        r#"extra|{"v": "wrong", "id": 1, "__end_at": 2, "__start_at": 1}"#,
    ];
    assert_verified(&mut s, "h", &differences);
    assert_told(&mut s, "h has unread changes");
    s.run("SELECT weir.refresh('h', full_refresh => true)");
    assert_verified(&mut s, "h", &[]);
}

#[test]
fn a_purged_log_leaves_only_its_keys_unverifiable() {
    let mut s = session();
    events(&mut s, "scd_type => 2");
    s.run("DELETE FROM log WHERE v = 'a'; SELECT weir.refresh('h'); DELETE FROM h WHERE id = 2");
    let missing = r#"missing|{"v": "c", "at": 1, "id": 2, "__end_at": null, "__start_at": 1}"#;
    assert_verified(&mut s, "h", &[missing, r#"unverifiable|{"id": 1}"#]);
    assert_told(&mut s, "h cannot be wholly recomputed");
}

#[test]
fn a_mirror_without_a_feed_is_compared_with_the_present() {
    let mut s = session();
    s.run(
        "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1);
         SELECT weir.create_auto_cdc_flow('h', 't', keys => '{id}', scd_type => 2)",
    );
    s.run("UPDATE t SET v = 2; SELECT weir.refresh('h'); UPDATE h SET v = 3");
    assert_verified(&mut s, "h", &[r#"missing|{"v": 2, "id": 1}"#, r#"extra|{"v": 3, "id": 1}"#]);
    assert_told(&mut s, "only the current versions of h can be recomputed");
}

#[test]
fn an_appended_table_is_compared_with_its_sources() {
    let mut s = session();
    s.run("CREATE TABLE log (n int); INSERT INTO log VALUES (1), (2), (2); SELECT weir.create_append_flow('a', 'log')");
    s.run("UPDATE a SET n = 3 WHERE n = 2");
    let (two, three) = (r#"missing|{"n": 2}"#, r#"extra|{"n": 3}"#);
    assert_verified(&mut s, "a", &[two, two, three, three]);
    s.run("UPDATE a SET n = 2 WHERE n = 3; DELETE FROM log WHERE n = 1; SELECT weir.refresh('a')");
    assert_verified(&mut s, "a", &[r#"unverifiable|{"n": 1}"#]);
    assert_told(&mut s, "log no longer holds all the rows");
}

#[test]
fn a_load_time_is_not_compared() {
    let mut s = session();
    let query = "query => 'SELECT *, now() AS loaded_at FROM log'";
    events(&mut s, query);
    s.run(&format!("SELECT weir.create_append_flow('a', 'log', {query})"));
    for dataset in ["h", "a"] {
        assert_verified(&mut s, dataset, &[]);
        assert_told(&mut s, "don't decide these: loaded_at.");
    }
}

#[test]
fn every_kind_is_explained_to_its_owner() {
    let mut s = session();
    events(&mut s, "scd_type => 2, track_history => '{v}'");
    s.run(
        "SELECT weir.create_snapshot_flow('snap', 'SELECT 1 AS id', keys => '{id}');
         SELECT weir.create_append_flow('a', 'log', query => 'SELECT upper(v) FROM log', on_update => 'ignore');
         SELECT weir.add_expectation('a', 'given', 'upper IS NOT NULL', 'drop'); SELECT weir.create_streaming_table('d')",
    );
    let expected = [
        (
            "h",
            &[
                "a version of each (id) for every change of (v)",
                "of log incrementally, as events in the order of at",
                "SELECT",
            ][..],
        ),
        ("snap", &["type 1", "compares all the rows"]),
        ("a", &["An update is ignored", "upper(", "\"given\" checks upper IS NOT NULL (on violation: drop)"]),
        ("d", &["d has no flow"]),
    ];
    for (dataset, parts) in expected {
        let text = s.value(&format!("SELECT weir.explain('{dataset}')"));
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
        for function in ["explain", "verify"] {
            s.as_role("bob")
                .error(&format!("SELECT weir.{function}('{dataset}')"))
                .assert("42501", "must be owner");
        }
    }
    s.error("SELECT weir.verify('d')").assert("55000", "It has no flow");
}

#[test]
fn files_are_read_again_and_nothing_is_kept_of_that() {
    let mut s = session();
    let folder = Folder::new(&s);
    folder.write("1.json", "{\"id\": 1}\n");
    s.run(&format!(r#"SELECT weir.create_file_flow('t', '{folder}', options => '{{"metadata": true}}')"#));
    assert!(s.value("SELECT weir.explain('t')").contains(&format!("lists {folder}")));
    assert!(s.value("SELECT weir.graph()").ends_with("(files)\n`-> t (streaming table)"));
    let verify = "SELECT difference, data -> 'id' FROM weir.verify('t')";
    s.assert_rows(verify, &[]);

    let traces = "SELECT (SELECT json_agg(t) FROM t), (SELECT json_agg(f) FROM weir.files f)";
    let before = s.value(traces);
    folder.write("2.json", "{\"id\": 2, \"new\": true}\n");
    folder.remove("1.json");
    s.assert_rows(verify, &["missing|2", "unverifiable|1"]);
    assert_told(&mut s, "1.json\" is gone");
    s.assert_rows(traces, &[&before]);
    s.assert_rows("SELECT rows_inserted FROM weir.refresh('t')", &["1"]);
}

#[test]
fn a_star_verifies_with_its_placeholders_and_its_calendar() {
    let mut s = session();
    events(&mut s, "scd_type => 2, surrogate_key => 'key'");
    s.run(
        r#"CREATE TABLE sales AS SELECT 9 AS id, date '2026-01-03' AS day; CREATE TABLE shops (id int PRIMARY KEY);
        SELECT weir.create_auto_cdc_flow('mirror', 'shops', keys => '{id}', surrogate_key => 'key');
        SELECT weir.create_date_dimension('days', '2026-01-01', '2026-01-01');
        SELECT weir.create_fact_flow('facts', 'TABLE sales', keys => '{id}', lookups => '[
            {"dimension": "h", "on": {"id": "id"}, "as": "h"}, {"dimension": "mirror", "on": {"id": "id"}, "as": "m"},
            {"dimension": "days", "on": {"date": "day"}, "as": "d"}]')"#,
    );
    for dataset in ["h", "mirror", "days", "facts"] {
        assert_verified(&mut s, dataset, &[]);
    }
    assert!(s.value("SELECT weir.explain('days')").contains("a row for each day"));
    s.run("DELETE FROM days WHERE day = 2; DELETE FROM log WHERE id = 2");
    s.assert_rows("SELECT difference, data -> 'date_key' FROM weir.verify('days')", &["missing|20260102"]);
    assert_verified(&mut s, "h", &[r#"unverifiable|{"id": 2}"#]);
}
