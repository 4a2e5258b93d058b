//! Ordinary statements, commands, and errors.

use super::*;

#[test]
fn ordinary_statements_run_as_written() {
    let mut s = empty();
    let steps = apply(
        &mut s,
        r#"CREATE TABLE "a;b" (t text); -- don't; stop
           /* nor /* here; */ ' */ ;;
           CREATE FUNCTION f(n int) RETURNS text BEGIN ATOMIC
               SELECT 1; SELECT CASE WHEN n > 0 THEN 'end;' END AS end;
           END;
           CREATE OPERATOR |&| (function = textcat, leftarg = text, rightarg = text);
           DO $x$ BEGIN INSERT INTO "a;b" VALUES ($$;$$); END $x$;
           INSERT INTO "a;b" VALUES (E'\xc3\xa9\';' |&|--it's
               f(1)), (U&'\00e9;\\'), (('{"k": 1}'::jsonb #>> '{k}') || ('{}'::jsonb ?| '{a}'));
           SELECT (r)._n INTO TABLE picked FROM (SELECT 5 AS _n) r;
           CREATE MATERIALIZED VIEW v AS SELECT t || $q$ FROM STREAM x; $q$ AS t FROM "a;b" stream"#,
    );
    assert_eq!(steps.len(), 7);
    s.assert_rows("TABLE \"a;b\"", &[";", "é';end;", "é;\\", "1false"]);
    s.assert_rows("SELECT _n, (SELECT min(length(t)) FROM v) FROM picked", &["5|17"]);
    assert!(apply(&mut s, " -- nothing").is_empty());
}

#[test]
fn each_statement_is_a_version_of_its_own() {
    let mut s = with_sources();
    s.run("SELECT weir.enable_change_feed('items')");
    s.run("BEGIN; UPDATE items SET price = 1 WHERE id = 1");
    apply(&mut s, "UPDATE items SET price = 2 WHERE id = 1; DELETE FROM items");
    s.run("INSERT INTO items VALUES (1); COMMIT");
    s.assert_rows(
        "SELECT count(*) FROM items_changes GROUP BY _commit_version ORDER BY _commit_version",
        &["2", "2", "3", "1"],
    );
}

#[test]
fn a_syntax_error_that_the_server_finds_names_its_line_and_column() {
    let mut s = with_sources();
    for (statement, place) in [
        ("SELECT 'é', 1 FORM items", "line 2, column 20"),
        ("SELECT 1; INSERT INTO items\n  VALUES (1) (2)", "line 3, column 14"),
        ("DELETE FROM items WHERE", "line 2, column 24"),
        ("CREATE MATERIALIZED VIEW w AS\n  SELECT id,\n    FROM items", "line 4, column 5"),
        ("CREATE STREAMING TABLE w AS SELECT * FROM STREAM items WHERE id = = 1", "line 2, column 67"),
        ("CREATE STREAMING TABLE w (id int NOT NUL)", "line 2, column 38"),
        ("CREATE MATERIALIZED VIEW w (CONSTRAINT c EXPECT (id >)) AS TABLE items", "line 2, column 54"),
        (
            "CREATE STREAMING TABLE w;\nCREATE FLOW f AS AUTO CDC INTO w FROM STREAM items KEYS (id)\nAPPLY AS DELETE WHEN id IS 1",
            "line 4, column 28",
        ),
        (
            "DO $$BEGIN RETRUN; RAISE 'So long that a wrong place would lie within it.'; END$$",
            "line 2: syntax",
        ),
    ] {
        refusal(&mut s, &format!("SELECT 1 FROM items;\n{statement};\nTABLE items")).assert("42601", place);
    }
}

#[test]
fn a_failure_names_its_line_and_undoes_everything() {
    let mut s = with_sources();
    let start = "CREATE TABLE t (n int);\nCREATE MATERIALIZED VIEW v AS TABLE items;\nDELETE FROM events;\n";
    for (last, state, text) in [
        ("INSERT INTO items VALUES (1)", "23505", "line 4: duplicate key"),
        ("CREATE MATERIALIZED VIEW w AS SELECT nothing FROM v", "42703", "line 4: column \"nothing\""),
        (
            "CREATE MATERIALIZED VIEW w AS TABLE absent;\nCREATE INDEX ON w (n)",
            "42P01",
            "line 4: relation \"absent\"",
        ),
        (
            "CREATE MATERIALIZED VIEW u AS TABLE v;\nCREATE MATERIALIZED VIEW w AS SELECT 1 / (id - 1) AS n FROM u",
            "22012",
            "line 5: ",
        ),
        (
            "CREATE STREAMING TABLE w (CONSTRAINT c EXPECT (price > 0) ON VIOLATION FAIL UPDATE)\nAS SELECT * FROM STREAM items",
            "23514",
            "line 4: ",
        ),
        (
            "CREATE STREAMING TABLE w;\n\nCREATE FLOW f AS AUTO CDC INTO w FROM STREAM items KEYS (key)",
            "42703",
            "line 6: keys",
        ),
        ("CREATE STREAMING TABLE w SCHEDULE CRON '61 * * * *'", "22023", "line 4: invalid schedule"),
        ("CREATE STREAMING TABLE items", "42P07", "line 4: relation items already exists"),
        ("DO $$BEGIN RAISE 'mine' USING ERRCODE = 'ZZ123'; END$$", "ZZ123", "mine"),
        (
            "CREATE STREAMING TABLE w\n  SCHEDULE EVERY DAY",
            "42601",
            "line 5, column 18: expected a number and a unit",
        ),
        ("COMMIT", "0A000", "line 4, column 1: COMMIT is not supported"),
        ("COPY t FROM stdin", "0A000", "STDIN"),
        ("VACUUM t", "25001", "line 4: VACUUM"),
    ] {
        refusal(&mut s, &format!("{start}{last}")).assert(state, text);
    }
    s.assert_rows(
        "SELECT to_regclass('t') IS NULL, count(*), (SELECT count(*) FROM weir.datasets) FROM events",
        &["t|4|0"],
    );
    s.error("SELECT weir.apply('', dialect => 'spark')").assert("22023", "unknown dialect");
    s.error("SELECT weir.apply(NULL)").assert("22004", "script");
    s.error("SELECT weir.apply('SELECT ' || repeat('(', 100000))").assert("54000", "1000 deep");
    s.error("SELECT weir.apply(repeat(' ', 3000000))").assert("54000", "2 MB");
}

#[test]
fn refresh_and_drop() {
    let mut s = with_sources();
    apply(
        &mut s,
        "CREATE STREAMING TABLE a AS SELECT * FROM STREAM items WITH NO DATA; CREATE MATERIALIZED VIEW b AS TABLE a WITH NO DATA",
    );
    assert!(refreshes(&mut s).is_empty());
    assert_eq!(
        apply(&mut s, "REFRESH MATERIALIZED VIEW b; REFRESH STREAMING TABLE a FULL"),
        ["b|refresh", "a|refresh"]
    );
    assert_eq!(refreshes(&mut s), ["a|full", "b|full", "a|full"]);
    refusal(&mut s, "DROP STREAMING TABLE b").assert("42809", "b is a materialized view");
    refusal(&mut s, "DROP STREAMING TABLE items").assert("42809", "not a pg_weir dataset");
    refusal(&mut s, "DROP STREAMING TABLE a").assert("2BP01", "line 1");
    refusal(&mut s, "DROP FLOW nothing ON a").assert("42704", "no flow");
    assert_eq!(
        apply(&mut s, "DROP MATERIALIZED VIEW b; DROP STREAMING TABLE IF EXISTS a"),
        ["b|drop", "a|drop"]
    );
    s.assert_rows("SELECT count(*) FROM weir.feeds", &["0"]);
}

#[test]
fn only_a_table_that_no_flow_reads_is_replaced() {
    let mut s = empty();
    let table = "CREATE OR REPLACE TABLE t (n int) TBLPROPERTIES (delta.enableChangeDataFeed = true); INSERT INTO t VALUES (1)";
    apply(&mut s, table);
    apply(&mut s, table);
    s.assert_rows("SELECT n, _change_type FROM t_changes", &["1|insert"]);
    apply(&mut s, "CREATE MATERIALIZED VIEW v AS TABLE t");
    refusal(&mut s, table).assert("2BP01", "flow \"v\" of v reads it");
    refusal(&mut s, "CREATE OR REPLACE TABLE v (n int)").assert("2BP01", "pg_weir keeps it");
}

#[test]
fn a_namesake_in_another_schema_is_not_replaced() {
    let mut s = with_sources();
    apply(
        &mut s,
        "CREATE SCHEMA trial; SET search_path = trial, public; CREATE OR REPLACE TABLE items (n int)",
    );
    s.assert_rows("SELECT count(*), (SELECT count(*) FROM trial.items) FROM public.items", &["3|0"]);
}
