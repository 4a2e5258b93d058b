//! Creating, replacing and dropping file flows.

use super::*;

#[test]
fn a_wrong_argument_is_named() {
    let (mut s, folder) = with_files(&[("a.data", "id\n1\n")]);
    for (arguments, state, text) in [
        ("", "22023", "does not tell its format"),
        ("'xml'", "22023", "format \"xml\""),
        ("'csv', '[]'", "22023", "options must be"),
        (r#"'csv', '{"delimeter": ";"}'"#, "22023", "option \"delimeter\""),
        (r#"'csv', '{"schema_evolution": "none"}'"#, "22023", "schema_evolution"),
        (r#"'csv', '{"max_files_per_refresh": 0}'"#, "22023", "max_files_per_refresh"),
        (r#"'csv', '{"max_bytes_per_refresh": "1 mile"}'"#, "22023", "max_bytes_per_refresh"),
        (r#"'csv', '{"schema_hints": "id nonesuch"}'"#, "42704", "schema_hints"),
    ] {
        s.error(&flow(&folder, arguments)).assert(state, text);
    }
    s.error(&format!("SELECT weir.create_file_flow('t', '{folder}/missing')")).assert("58P01", "missing");
    s.as_role("reader").error("SELECT weir.create_file_flow('t', NULL)").assert("22004", "path");
}

#[test]
fn without_populate_the_columns_are_there_and_the_rows_wait() {
    let (mut s, folder) = with_files(&[("a.csv", "id\n1\n"), ("b.csv", "day\n2026-01-31\n")]);
    s.run(&flow(&folder, "populate => false"));
    assert_eq!(columns_of(&mut s, "t"), "id bigint, day date, _rescued_data jsonb");
    s.assert_rows(IDS, &[""]);
    s.assert_rows(REFRESH, &["full|2|2|0"]);
}

#[test]
fn replacing_keeps_the_ledger_and_applies_to_what_is_yet_to_be_read() {
    let (mut s, folder) = with_files(&[("a.csv", "id\n1\n"), ("b.data", "id\n2\n")]);
    s.run(&flow(&folder, ""));
    s.error(&flow(&folder, "")).assert("42710", "replace => true");
    s.run(&flow(&folder, "replace => true"));
    s.assert_rows(IDS, &["1"]);
    s.run(&flow(&folder, "'csv', query => 'SELECT id * 10 AS id FROM files', replace => true"));
    s.assert_rows(IDS, &["1 20"]);
    folder.write("c.csv", "id\n3.5\n");
    s.run(&format!("SELECT weir.create_file_flow('t', '{folder}/*.csv', options => '{{\"header\": true}}', replace => true)"));
    s.assert_rows(IDS, &["1 3.5 20"]);
    s.assert_rows("SELECT flow, definition -> 'options' FROM weir.flows", &["t|{\"header\": true}"]);
    s.error(&flow(&folder, "options => '{\"schema_hints\": \"id int\"}', replace => true"))
        .assert("42804", "schema_hints");
    s.run("ALTER TABLE t ADD label text DEFAULT 'a'");
    s.error(&flow(&folder, "options => '{\"schema_hints\": \"label int\"}', replace => true"))
        .assert("42804", "holds values of type text");
    s.run("ALTER TABLE t DROP label");
}

#[test]
fn several_flows_share_a_table_and_dropping_leaves_nothing() {
    let (mut s, folder) =
        with_files(&[("east/a.csv", "id\n1\n"), ("west/a.csv", "id\n2.5\n"), ("north/a.csv", "n\n3\n")]);
    let relations = "SELECT count(*) FROM pg_class WHERE relnamespace = 'weir_internal'::regnamespace";
    let before = s.value(relations);
    for (region, query) in [("east", "NULL"), ("west", "NULL"), ("north", "'SELECT n AS id FROM files'")] {
        s.run(&format!("SELECT weir.create_file_flow('t', '{folder}/{region}', query => {query})"));
    }
    s.assert_rows(IDS, &["1 2.5 3"]);
    s.run("SELECT weir.drop_flow('t', 't_from_west')");
    s.assert_rows("SELECT flow FROM weir.files ORDER BY flow", &["t", "t_from_north"]);
    s.run("DROP TABLE t");
    assert_eq!(s.value(relations), before);
    s.assert_rows("TABLE weir_internal.files", &[]);
}
