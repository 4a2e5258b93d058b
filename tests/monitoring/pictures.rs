//! `weir.graph` and `weir.report`.

use weir_testkit::{Cluster, Session, session};

use crate::scheduler::{copy, view};

fn diamond(s: &mut Session) {
    copy(s, "a", "1 day");
    view(s, "b", "SELECT n FROM a UNION ALL SELECT n FROM a_source", "");
    view(s, "c", "SELECT n FROM b", "");
    s.run("SELECT weir.pause('c')");
}

#[test]
fn a_graph_comes_in_three_formats() {
    let mut s = session();
    s.assert_rows("SELECT weir.graph()", &[""]);
    diamond(&mut s);
    let text = "a_source (table)
|-> a (materialized view, 1 day, not preloaded)
|   `-> b (materialized view)
|       `-> c (materialized view, paused)
`-> b (see above)";
    s.assert_rows("SELECT weir.graph()", &[text]);

    let mermaid = s.value("SELECT weir.graph('mermaid')");
    assert!(
        mermaid.starts_with("flowchart LR\n    n0(\"a<br/>materialized view, 1 day, not preloaded\")\n"),
        "{mermaid}"
    );
    assert!(mermaid.ends_with("n0 --> n2\n    n1 --> n0\n    n1 --> n2\n    n2 --> n3"), "{mermaid}");
    let dot = s.value("SELECT weir.graph('DOT')");
    assert!(
        dot.contains("n1 [label=\"a_source\\ntable\", shape=cylinder];") && dot.contains("n2 -> n3;\n}"),
        "{dot}"
    );
    s.error("SELECT weir.graph('png')").assert("22023", "text, mermaid and dot");
}

#[test]
fn names_and_errors_stay_text() {
    let mut s = session();
    s.run(
        "CREATE TABLE \"<img>\\&\n\" (t text);
         SELECT weir.create_materialized_view('v', 'SELECT t::int FROM \"<img>\\&\n\"');
         INSERT INTO \"<img>\\&\n\" VALUES ('</pre><img>')",
    );
    s.error("SELECT weir.refresh('v')");
    assert!(s.value("SELECT weir.graph()").starts_with("\"<img>\\&?\" (table)\n"));
    assert!(
        s.value("SELECT weir.graph('mermaid')").contains("\"#34;#60;img#62;#92;#38;#63;#34;<br/>table\"")
    );
    assert!(s.value("SELECT weir.graph('dot')").contains(r#""\"<img>\\&amp;?\"\ntable""#));
    let page = s.value("SELECT weir.report()");
    assert!(!page.contains("<img") && page.contains("&#60;/pre&#62;&#60;img&#62;"), "{page}");
}

#[test]
fn a_report_is_one_file_that_psql_saves_also_from_a_standby() {
    let primary = Cluster::start();
    let database = primary.create_database();
    let mut s = database.connect();
    diamond(&mut s);
    s.run("INSERT INTO a_source SELECT generate_series(1, 617); SELECT weir.refresh('b')");
    let standby = primary.standby();
    standby.catch_up_with(&primary);
    database.on(&standby).psql("SELECT weir.report()").arg("--output=report.html").run();

    let page = std::fs::read_to_string(standby.dir().join("report.html")).unwrap();
    assert!(page.starts_with("<!DOCTYPE html>") && page.ends_with("</html>\n"));
    for shown in
        [">1,234 rows<", ">1,234 unread<", ">paused<", "a_source", "<circle", "No refresh has failed"]
    {
        assert!(page.contains(shown), "{shown} is not in {page}");
    }
    for outside in ["http:", "https:", "src=", "url(", "<script", "<link"] {
        assert!(!page.contains(outside), "{outside}");
    }
}

#[test]
fn a_report_shows_a_role_only_its_own_and_waits_for_no_table_to_count_it() {
    let mut admin = session();
    admin.run("GRANT CREATE ON SCHEMA public TO PUBLIC");
    let mut bob = admin.as_role("bob");
    copy(&mut admin, "secret", "");
    admin.run("ALTER TABLE secret ADD CHECK (n < 10); INSERT INTO secret_source VALUES (10)");
    admin.error("SELECT weir.refresh('secret')").assert("23514", "check constraint");
    assert!(bob.value("SELECT weir.report()").contains("This role has no datasets"));

    copy(&mut bob, "own", "");
    admin.run("BEGIN; LOCK own");
    let pictures = bob.value("SELECT weir.report() || weir.graph()");
    assert!(pictures.contains("own_source") && !pictures.contains("secret"), "{pictures}");
}

#[test]
fn a_report_charts_expectations() {
    let mut s = session();
    copy(&mut s, "a", "");
    s.run("SELECT weir.add_expectation('a', 'small', 'n < 8', 'drop')");
    s.run("INSERT INTO a_source SELECT generate_series(1, 8); SELECT weir.refresh('a')");
    assert!(s.value("SELECT weir.report()").contains("1 of 8 <b>12.5%</b>"));
}

#[test]
fn the_demos_pipeline_is_right_but_for_its_one_failure() {
    let database = Cluster::start().create_empty_database();
    database.psql(&include_str!("../../examples/shop.sql").replace("1..24", "1..3")).run();
    let mut s = database.connect();
    let differing = "SELECT DISTINCT dataset, status FROM weir.datasets, weir.verify(dataset)";
    s.assert_rows(differing, &["price_history|failed"]);
    assert!(s.value("SELECT weir.report()").contains("violates expectation &#34;has_price&#34;"));
}
