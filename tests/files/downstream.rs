//! File flows with expectations, and append flows that read their tables.

use super::*;

const REBUILD: &str = "SELECT weir.refresh('t', full_refresh => true)";
const CASCADE: &str = "SELECT weir.refresh('t', full_refresh => true, cascade => true)";

#[test]
fn a_rebuild_applies_new_expectations_and_cascades() {
    let (mut s, folder) = with_files(&[("a.csv", "id\n1\n-2\n")]);
    s.run(&flow(&folder, ""));
    s.run("SELECT weir.create_append_flow('silver', 't')");
    s.run("SELECT weir.add_expectation('t', 'positive', 'id > 0', 'quarantine'), weir.add_expectation('t', 'small', 'id < 4', 'drop')");
    land(&mut s, &folder, "b.csv", "id\n3\n4\n-5\n");
    s.assert_rows("SELECT passed, failed FROM weir.expectation_results", &["2|1", "2|1"]);
    s.run("SELECT weir.refresh('silver'); SELECT weir.drop_expectation('t', 'small')");
    s.error(REBUILD).assert("55000", "cascade");
    s.run(CASCADE);
    s.assert_rows(IDS, &["1 3 4"]);
    s.assert_same("TABLE silver", "TABLE t");
    s.assert_rows("SELECT data -> 'id' FROM weir.quarantine ORDER BY 1", &["-5", "-2"]);
}

#[test]
fn a_reloaded_file_is_not_appended_downstream_again_unasked() {
    let (mut s, folder) = with_files(&[("a.csv", "id\n1\n2\n")]);
    s.run(&flow(&folder, "query => 'SELECT id, _metadata.file_path AS _file_path FROM files'"));
    s.run("SELECT weir.create_append_flow('silver', 't')");
    folder.write("a.csv", "id\n1\n3\n");
    s.run("SELECT weir.reload_file('t', path) FROM weir.files");
    s.error("SELECT weir.refresh('silver')").assert("55000", "were replaced");
    s.run("SELECT weir.refresh('silver', full_refresh => true, allow_data_loss => true)");
    s.assert_rows("SELECT id FROM silver ORDER BY id", &["1", "3"]);
}

#[test]
fn a_cascade_stops_at_a_table_that_a_file_flow_only_looks_in() {
    let (mut s, folder) = with_files(&[("a.csv", "id\n1\n")]);
    s.run("CREATE TABLE raw AS SELECT 1 AS n; SELECT weir.create_append_flow('known', 'raw')");
    s.run(&flow(&folder, "query => 'SELECT id FROM files JOIN known ON n = id'"));
    s.run("SELECT weir.create_append_flow('silver', 't'); DELETE FROM t; SELECT weir.refresh('silver')");
    s.assert_rows("SELECT dataset FROM weir.refresh('known', true, cascade => true)", &["known"]);
    s.assert_rows("SELECT id FROM silver", &["1"]);
}

/// Continues the files, which then look still again.
fn go_on(folder: &Folder, names: &[&str], text: &str) {
    for name in names {
        folder.append(name, text);
        folder.set_modified(name, std::time::UNIX_EPOCH);
    }
}

#[test]
fn append_flows_take_back_what_they_made_of_a_cut_off_line() {
    let (mut s, folder) = with_files(&[("a.csv", "id,name\n1,Bo\n2,Bo"), ("b.csv", "id,name\n2,Bo")]);
    s.run(&flow(&folder, ""));
    s.run("SELECT weir.create_append_flow('silver', 't', 'SELECT upper(name) AS name, clock_timestamp() FROM t');
           SELECT weir.create_append_flow('gold', 'silver'), weir.create_append_flow('late', 't', populate => false)");
    go_on(&folder, &["a.csv", "b.csv"], "b\n3,Cy\n");
    s.assert_rows(
        "SELECT dataset, rows_inserted, rows_deleted FROM weir.refresh('gold')",
        &["t|4|2", "silver|4|2", "gold|4|2"],
    );
    s.assert_rows("SELECT string_agg(name, ' ' ORDER BY name) FROM gold", &["BO BOB BOB CY CY"]);
    s.assert_same("TABLE gold", "TABLE silver");
    s.run("SELECT weir.refresh('late')");
    s.assert_same("TABLE late", "TABLE t");
    s.assert_rows("SELECT rows_inserted, rows_deleted FROM weir.refresh('late', full_refresh => true) WHERE dataset = 'late'::regclass", &["0|0"]);
}

#[test]
fn a_cut_off_line_that_was_finished_before_an_append_flow_read_it_is_never_seen() {
    let (mut s, folder) = with_files(&[("a.csv", "id,code\n1,x100\n")]);
    s.run(&flow(&folder, ""));
    s.run("SELECT weir.create_append_flow('silver', 't', 'SELECT id, substr(code, 2)::int AS n FROM t')");
    for text in ["2,x", "2", "00\n"] {
        go_on(&folder, &["a.csv"], text);
        s.run(REFRESH);
    }
    s.run("DELETE FROM t WHERE id = 1");
    s.run("SELECT weir.refresh('silver')");
    s.assert_rows("SELECT id, n FROM silver ORDER BY id", &["1|100", "2|200"]);
}

const PRODUCTS: &str = "CREATE TABLE p (sku, name) AS VALUES ('A10', 'lamp'), ('A12', 'desk')";

const LEFTOVER: &str = "cannot be taken back";

#[test]
fn a_cut_off_line_that_an_expectation_kept_out_takes_no_other_row_with_it() {
    let (mut s, folder) = with_files(&[("a.csv", "day,sku\n1,A10\n")]);
    s.run(PRODUCTS);
    s.run(&flow(&folder, ""));
    s.run(&format!(
        "SELECT weir.create_append_flow('silver', 't', 'SELECT day, name FROM t LEFT JOIN p USING (sku)');
         SELECT weir.create_file_flow('direct', '{folder}', options => '{{\"metadata\": true}}',
                                      query => 'SELECT day, name FROM files LEFT JOIN p USING (sku)');
         SELECT weir.add_expectation('silver', 'known', 'name IS NOT NULL', 'drop'),
                weir.add_expectation('direct', 'known', 'name IS NOT NULL', 'drop')"
    ));
    for text in ["2,A1", "2\n"] {
        go_on(&folder, &["a.csv"], text);
        s.run("SELECT weir.refresh('silver'); SELECT weir.refresh('direct')");
    }
    s.assert_rows("SELECT name FROM silver ORDER BY 1", &["desk", "lamp"]);
    s.assert_rows("SELECT name FROM direct ORDER BY 1", &["desk", "lamp"]);
}

#[test]
fn a_cut_off_row_is_found_whatever_its_load_time() {
    let mut s = session();
    s.run(PRODUCTS);
    for from in ["files", "files JOIN p USING (sku)"] {
        let query = format!("query => 'SELECT id, now() AS at FROM {from}'");
        let folder = load_still(&mut s, "a.csv", "sku,id\nA10,1\nA10,2", &query);
        s.run("SELECT weir.create_append_flow('silver', 't', 'SELECT id, name, now() FROM t JOIN p ON right(sku, 1)::int = 0')");
        go_on(&folder, &["a.csv"], "5\n");
        s.run("SELECT weir.refresh('silver')");
        s.assert_rows(IDS, &["1 25"]);
        s.assert_rows("SELECT id FROM silver ORDER BY 1", &["1", "25"]);
        s.run("DROP TABLE silver");
    }
}

#[test]
fn a_cut_off_row_that_did_not_fit_keeps_no_other_from_being_taken_back() {
    let (mut s, folder) = with_files(&[("a.csv", "id,amount\n1,1\n"), ("b.csv", "id,amount\n3,3\n")]);
    s.run(&flow(&folder, ""));
    s.run(
        "CREATE TABLE silver (id int, amount smallint);
           SELECT weir.create_append_flow('silver', 't', 'SELECT id, amount FROM t');
           SELECT weir.add_expectation('silver', 'small', 'amount < 1000', 'quarantine')",
    );
    for (a, b) in [("2,2", "4,99999"), ("5\n", "9\n")] {
        go_on(&folder, &["a.csv"], a);
        go_on(&folder, &["b.csv"], b);
        s.run("SELECT weir.refresh('silver')");
    }
    s.assert_rows("SELECT id, amount FROM silver ORDER BY id", &["1|1", "2|25", "3|3"]);
}

#[test]
fn a_refresh_refuses_to_leave_a_cut_off_row_beside_the_finished_one() {
    let trigger = "CREATE FUNCTION negate() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.q = -NEW.q; RETURN NEW; END';
                   CREATE TRIGGER negate BEFORE INSERT ON silver FOR EACH ROW EXECUTE FUNCTION negate()";
    let query = "SELECT day, amount / 4 * rate AS q FROM {from}, rates WHERE amount > floor";
    let flows = [
        "SELECT weir.create_append_flow('silver', 't', '{query}', replace => true)"
            .replace("{query}", &query.replace("{from}", "t")),
        "SELECT weir.create_file_flow('silver', '{folder}', query => '{query}', replace => true)"
            .replace("{query}", &query.replace("{from}", "files")),
    ];
    let stricter = "SELECT weir.add_expectation('silver', 'large', 'q > 2.5', 'drop')";
    for (before, between, rest, left) in [
        ("SELECT", "SELECT", ".4\n", "2.6 5"),
        (trigger, "SELECT", "0\n", "-25 5"),
        ("SELECT", "DELETE FROM silver WHERE q = 2", "0\n", "5 25"),
        ("SELECT", "UPDATE rates SET rate = 10", "0\n", "5 250"),
        ("SELECT", "UPDATE rates SET floor = 15", "0\n", "5 25"),
        ("INSERT INTO rates VALUES (-1, 0)", "DELETE FROM rates WHERE rate < 0", "0\n", "5 25"),
        ("SELECT", stricter, "0\n", "5 25"),
    ] {
        for definition in &flows {
            let (mut s, folder) = with_files(&[("a.csv", "day,amount\n1,20\n")]);
            s.run(&flow(&folder, ""));
            s.run(
                "CREATE TABLE rates (rate, floor) AS VALUES (1, 0); CREATE TABLE silver (day int, q numeric)",
            );
            s.run(&definition.replace("{folder}", &folder.to_string()));
            s.run(before);
            go_on(&folder, &["a.csv"], "2,10");
            s.run("SELECT weir.refresh('silver')");
            s.run(between);
            go_on(&folder, &["a.csv"], rest);
            // A file flow takes the start back before it widens a column.
            if !(rest == ".4\n" && definition.contains("file_flow")) {
                s.error("SELECT weir.refresh('silver')").assert("55000", LEFTOVER);
                s.run("DELETE FROM silver WHERE day = 2");
            }
            s.run("SELECT weir.refresh('silver', allow_data_loss => true)");
            s.assert_rows("SELECT string_agg(trim_scale(q)::text, ' ' ORDER BY q) FROM silver", &[left]);
        }
    }
}

#[test]
fn a_start_that_the_query_leaves_out_is_in_doubt_only_if_the_query_has_changed() {
    let (mut s, folder) = with_files(&[("a.csv", "id\n1")]);
    let above = |least| {
        flow(&folder, &format!("query => 'SELECT id FROM files WHERE id > {least}', replace => true"))
    };
    s.run(&above(10));
    go_on(&folder, &["a.csv"], "5");
    s.run(REFRESH);
    s.assert_rows(IDS, &["15"]);
    s.run(&above(100));
    go_on(&folder, &["a.csv"], "0\n");
    s.error(REFRESH).assert("55000", "=(15, null)");
    s.run("SELECT weir.refresh('t', full_refresh => true)");
    s.assert_rows(IDS, &["150"]);
}

#[test]
fn a_cut_off_row_that_was_purged_or_is_behind_a_view_stops_the_refresh() {
    let (mut s, folder) = with_files(&[("a.csv", "id\n1")]);
    s.run(&flow(&folder, ""));
    s.run("SELECT weir.create_materialized_view('v', 'SELECT id FROM t')");
    s.run("SELECT weir.create_append_flow('silver', 'v')");
    go_on(&folder, &["a.csv"], "5");
    s.error("SELECT weir.refresh('silver')").assert("55000", "were replaced");
    s.run("SELECT weir.refresh('silver', full_refresh => true, allow_data_loss => true); TRUNCATE t");
    s.assert_rows("TABLE silver", &["15"]);
    go_on(&folder, &["a.csv"], "0\n");
    s.error(REFRESH).assert("55000", LEFTOVER);
}

#[test]
fn an_auto_cdc_flow_keeps_no_event_of_a_cut_off_line() {
    const HISTORY: &str = "SELECT id, name, __start_at FROM h ORDER BY 1, 3";
    let (mut s, folder) = with_files(&[("a.csv", "id,at,name\n1,10,Ann\n")]);
    s.run(&flow(&folder, ""));
    s.run("SELECT weir.create_auto_cdc_flow('h', 't', '{id}', 'at', scd_type => 2, except_columns => '{_rescued_data}')");
    // A short row has no key, and holds the flow up only until it is finished.
    go_on(&folder, &["a.csv"], "2,2");
    s.run(REFRESH);
    s.error("SELECT weir.refresh('h')").assert("23502", "null key");
    for text in ["0,B", "ob\n"] {
        go_on(&folder, &["a.csv"], text);
        s.run("SELECT weir.refresh('h')");
    }
    s.assert_rows(HISTORY, &["1|Ann|10", "2|Bob|20"]);

    // Here the cut is in the key. That does no harm to a flow that hasn't read it.
    for text in ["name,at,id\nCy,30,3", "3\nDi,40,4"] {
        go_on(&folder, &["b.csv"], text);
        s.run(REFRESH);
    }
    s.run("SELECT weir.refresh('h')");
    go_on(&folder, &["b.csv"], "4\n");
    s.error("SELECT weir.refresh('h')").assert("55000", LEFTOVER);
    s.run(
        "SELECT weir.refresh('t'); SELECT weir.refresh('h', full_refresh => true, allow_data_loss => true)",
    );
    s.assert_rows(HISTORY, &["1|Ann|10", "2|Bob|20", "33|Cy|30", "44|Di|40"]);
}
