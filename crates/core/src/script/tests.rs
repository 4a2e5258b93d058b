use super::tokens::MAX_NESTING;
use super::*;
use crate::sql::Fragment;

const OURS: &str = r#"
    CREATE OR REFRESH STREAMING TABLE s."T" (id int NOT NULL COMMENT 'Key', n numeric(5, 2), PRIMARY KEY (id),
        CONSTRAINT c EXPECT (n IN (SELECT n FROM limits)) ON VIOLATION QUARANTINE) COMMENT E'a\\b' TIME LIMIT '1:30'
        SCHEDULE CRON '0 3 * * *' AT TIME ZONE 'UTC' NOTIFY $$done$$ RENAME (a TO b)
    AS SELECT e.* FROM l, STREAM(e) WITH (on_update = 'append') e WHERE a IS DISTINCT FROM b;
    CREATE STREAMING TABLE f AS SELECT a FROM STREAM read_files('/x', format => 'csv', null => ARRAY['', 'NA'], skip_rows => 2);
    CREATE FLOW g AS AUTO CDC ONCE INTO h FROM (SELECT * FROM STREAM e WHERE x) KEYS (a, b) IGNORE NULL UPDATES
        APPLY AS DELETE WHEN columns = 1 SEQUENCE BY STRUCT(a, b) COLUMNS * EXCEPT (c) STORED AS SCD TYPE 2
        TRACK HISTORY ON a, b SURROGATE KEY k VALID FROM a TO z;
    CREATE STREAMING TABLE p SCHEDULE EVERY 2 HOURS FLOW AUTO CDC FROM SNAPSHOT (TABLE r) KEYS (a) SEQUENCE BY 1;
    CREATE FLOW x AS FACTS INTO y FROM (TABLE o) KEYS (a) LOOKUP d ON (a = b, c = d) AT t AS k WATERMARK w LOOKBACK 1 DAY;
    CREATE EXPORT e TRIGGER ON UPDATE FROM s.t TO write_files('/x', columns => ARRAY['a']);
    CREATE DATE DIMENSION d FROM '2026-01-01' TO DATE '2026-12-31';
    CREATE MATERIALIZED VIEW v (a, b text) REFRESH POLICY FULL TRIGGER ON UPDATE AS WITH c AS (SELECT 1) SELECT é[1], 2 FROM c;
    CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END;
    REFRESH STREAMING TABLE f FULL; DROP FLOW IF EXISTS g ON h; DROP MATERIALIZED VIEW v"#;

const THEIRS: &str = r#"
    CREATE OR REPLACE TABLE t (a STRING COMMENT "x", b ARRAY<STRUCT<c: INT, d: MAP<STRING, INT>>>, e ARRAY<LONG>) USING DELTA
        TBLPROPERTIES (delta.enableChangeDataFeed = true);
    ALTER TABLE t ADD COLUMNS (f DOUBLE); USE SCHEMA `s`;
    SELECT * FROM table_changes("s.t", 1, '2026-01-01') ORDER BY 1;
    CREATE STREAMING LIVE TABLE a SCHEDULE CRON "0 0 3 ? * 2" AS SELECT CAST(a AS STRING), b::FLOAT, 'a\u00e9\'' r"\d", 1L / 2,
        date_format(t, "yyyy-MM-dd'T'HH") FROM cloud_files("/x", "csv", map("sep", ";", "cloudFiles.schemaHints", "a STRING"));
    APPLY CHANGES INTO LIVE.b FROM STREAM(LIVE.a) WITH (readChangeFeed = true) KEYS (`A`) SEQUENCE BY _commit_version"#;

fn error(script: &str, dialect: Dialect) -> String {
    parse(script, dialect).expect_err(script).to_string()
}

#[test]
fn a_syntax_error_says_where_and_what_was_expected() {
    for (script, message) in [
        ("CREATE STREAMING\n  VIEWS t", "line 2, column 3: expected TABLE, found \"VIEWS\""),
        ("CREATE OR REFRESH TABLE t", "line 1, column 19: expected STREAMING TABLE, MATERIALIZED VIEW, DATE"),
        (
            "/* é */ CREATE FLOW f AS;",
            "line 1, column 25: expected INSERT INTO, AUTO CDC INTO or FACTS INTO, found \";\"",
        ),
        (
            "APPLY CHANGES INTO t FROM STREAM s",
            "line 1, column 35: expected KEYS, found the end of the script",
        ),
        (
            "APPLY CHANGES INTO t FROM STREAM s KEYS (a b)",
            "line 1, column 44: expected \",\" or \")\", found \"b\"",
        ),
        (
            "APPLY CHANGES INTO t FROM STREAM s KEYS (a) SEQUENCE BY STORED AS",
            "line 1, column 57: expected an expression",
        ),
        ("CREATE STREAMING TABLE t AS SELECT * FROM s", "line 1, column 43: expected STREAM, found \"s\""),
        ("CREATE STREAMING TABLE t COMMENT 'a' COMMENT 'b'", "line 1, column 38: COMMENT is given twice"),
        ("SELECT 1;\r\nSELECT f(1;", "line 2, column 9: expected a \")\" to close this \"(\""),
        ("SELECT a[1)", "line 1, column 11: expected \"]\", found \")\""),
        ("SELECT 1;\nSELECT 'a", "line 2, column 8: unterminated string"),
    ] {
        let found = error(script, Dialect::Postgres);
        assert!(found.starts_with(message), "{found}");
    }
}

#[test]
fn what_is_not_supported_is_named() {
    let cdc = "APPLY CHANGES INTO t FROM STREAM s KEYS (a)";
    let files = "CREATE STREAMING TABLE t AS SELECT * FROM STREAM read_files('/x',";
    for (script, named) in [
        ("CREATE PRIVATE STREAMING TABLE t", "PRIVATE"),
        ("CREATE TEMPORARY VIEW v AS SELECT 1", "TEMPORARY VIEW"),
        ("CREATE STREAMING TABLE t PARTITIONED BY (a)", "PARTITIONED BY"),
        ("CREATE TABLE t (a INT MASK f)", "MASK"),
        ("CREATE TABLE t (a INT) USING PARQUET", "USING PARQUET"),
        ("CREATE TABLE t (a INT) TBLPROPERTIES (delta.appendOnly = true)", "\"delta.appendOnly\""),
        ("CREATE STREAMING TABLE main.s.t", "catalog"),
        ("CREATE STREAMING TABLE t FLOW REPLACE WHERE a BY NAME SELECT 1", "REPLACE"),
        ("CREATE STREAMING TABLE t AS SELECT * FROM STREAM a JOIN STREAM b", "second STREAM"),
        ("CREATE STREAMING TABLE t AS SELECT * FROM STREAM read_kafka(topic => 'a')", "read_kafka"),
        (
            "CREATE STREAMING TABLE t AS SELECT * FROM STREAM s WITH (startingVersion = 1)",
            "\"startingVersion\"",
        ),
        (
            "CREATE STREAMING TABLE t AS SELECT * FROM STREAM s WATERMARK t DELAY OF INTERVAL 1 DAY",
            "WATERMARK",
        ),
        ("CREATE STREAMING TABLE t AS SELECT * EXCEPT (a) FROM STREAM s", "* EXCEPT"),
        ("CREATE MATERIALIZED VIEW v AS SELECT * FROM read_files('/x')", "read_files"),
        ("CREATE MATERIALIZED VIEW v (a INT NOT NULL) AS SELECT 1", "NOT NULL"),
        ("CREATE MATERIALIZED VIEW v REFRESH POLICY INCREMENTAL STRICT AS SELECT 1", "INCREMENTAL STRICT"),
        ("SET spark.sql.ansi.enabled = false", "\"spark.sql.ansi.enabled\""),
        ("SELECT a FROM t WHERE b = '${region}'", "${...}"),
        ("SELECT a FROM ${source}.t", "${...}"),
        ("SELECT a ^ b", "^"),
        ("SELECT ltrim('0', a)", "ltrim with two arguments"),
        ("SELECT extract(DOW FROM a)", "DOW"),
        ("SELECT date_part('dow', a)", "DOW"),
        (&format!("{files} header => false, schema => 'id INT')"), "without a header"),
        ("REFRESH STREAMING TABLE t ASYNC", "ASYNC"),
        ("SELECT to_date(a, 'YYYY-ww')", "\"YYYY\""),
        (&format!("{cdc} IGNORE NULL UPDATES ON a"), "IGNORE NULL UPDATES ON"),
        (&format!("{cdc} SEQUENCE BY a SYSTEM SEQUENCE BY b"), "SYSTEM SEQUENCE BY"),
        (&format!("{cdc} STORED AS BITEMPORAL"), "BITEMPORAL"),
        (&format!("{files} useNotifications => true)"), "\"useNotifications\""),
        (&format!("{files} inferColumnTypes => false)"), "\"inferColumnTypes\" with the value \"false\""),
    ] {
        let error = parse(script, Dialect::Databricks).expect_err(script);
        assert!(error.kind == ErrorKind::Unsupported && error.message.contains(named), "{script}: {error}");
    }
}

#[test]
fn a_query_reads_the_tables_of_its_from_clauses() {
    let query = Text(
        "WITH a AS (SELECT extract(day FROM x), y IS DISTINCT FROM z FROM a), w (n) AS (TABLE b)
         SELECT i, j FROM (w JOIN ONLY s.c ON f(k, l)), LATERAL g(m), a, (SELECT 1 FROM d) e (n, o), db.s.\"E\"
         WHERE p IN (WITH RECURSIVE f AS (TABLE f) TABLE f) GROUP BY q, r UNION TABLE f"
            .into(),
    );
    assert_eq!(crate::text::comma_list(query.reads()), "a, b, s.c, d, s.\"E\", f");
}

#[test]
fn texts_differ_by_what_the_server_would_see() {
    let is_same = |a: &'static str, b: &'static str| Text(a.into()) == Text(b.into());
    assert!(is_same("SELECT f( a )>=1", "select /* it */ F(A) >= 1 -- so"));
    for (a, b) in
        [("'a'", "'A'"), ("\"a\"", "\"A\""), ("a @- b", "a @ -b"), ("a b", "ab"), ("$$a b$$", "$$a  b$$")]
    {
        assert!(!is_same(a, b), "{a}");
    }
}

#[test]
fn a_list_splits_only_at_its_own_commas() {
    let items = [r"a numeric(5,2)", r"b text DEFAULT E'\',' || ',''b' || $x$;)$x$", r#""c,d" int"#];
    assert_eq!(split_list(&items.join(" , -- a, b\n /* ) */")).unwrap(), items.map(Fragment::from));
    assert_eq!(split_list("a |/* , */ b #-- c\n d").unwrap(), ["a | b # d".into()]);
    for text in ["", "a int,", "a int) INHERITS (b", "a int; DROP TABLE b", "a text DEFAULT 'x", "e'"] {
        assert_eq!(split_list(text), None, "{text}");
    }
}

#[test]
fn nesting_has_a_limit() {
    let nested =
        |depth| format!("CREATE MATERIALIZED VIEW v AS SELECT {}1{}", "(".repeat(depth), ")".repeat(depth));
    assert!(parse(&nested(MAX_NESTING), Dialect::Databricks).is_ok());
    assert_eq!(parse(&nested(MAX_NESTING + 1), Dialect::Postgres).unwrap_err().kind, ErrorKind::Limit);
}

/// Says whether it parses, and prints it if so. An unmutated script must print the same once it is read back.
fn check(script: &str, dialect: Dialect) -> bool {
    let print = |statement: &Statement| match &statement.command {
        Command::Declare(declaration) => Some(print(declaration, &[], &Name::eq)),
        Command::CreateFlow { target, flow } => Some(print(
            &Declaration::new(Kind::StreamingTable, target.clone()),
            &[(**flow).clone()],
            &Name::eq,
        )),
        _ => None,
    };
    match parse(script, dialect) {
        Ok(statements) => {
            for printed in statements.iter().filter_map(print).filter(|_| [OURS, THEIRS].contains(&script)) {
                let again = parse(&printed, Dialect::Postgres).expect(&printed);
                assert_eq!(again.last().and_then(print), Some(printed));
            }
            true
        }
        Err(error) => {
            assert!(error.line <= script.matches('\n').count() + 1, "{script}: {error}");
            false
        }
    }
}

#[test]
fn the_whole_grammar_prints_back() {
    for (script, dialect) in [(OURS, Dialect::Postgres), (THEIRS, Dialect::Databricks)] {
        assert!(check(script, dialect), "{}", error(script, dialect));
    }
}

#[test]
fn no_mutation_of_a_script_panics() {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    let pieces =
        |text: &'static str| text.split_inclusive(|it: char| !it.is_alphabetic()).collect::<Vec<_>>();
    let mut spare = [pieces(OURS), pieces(THEIRS)].concat();
    spare.extend([
        "é",
        "\\",
        "$",
        "$a$",
        "\r",
        "/*",
        "--",
        "``",
        "\"\"",
        "()",
        "<",
        ">",
        "::",
        "._",
        "E'",
        "\u{1f600}",
    ]);
    let statements: Vec<_> = [OURS, THEIRS].iter().flat_map(|it| it.split(";\n")).map(pieces).collect();
    let mut parsed = 0;
    for _ in 0..6000 {
        let mut mutant = statements[below(statements.len())].clone();
        for _ in 0..=below(3) {
            let at = below(mutant.len());
            match below(8) {
                0 => mutant.truncate(at + 1),
                1..=3 => mutant[at] = "",
                4 | 5 => mutant[at] = spare[below(spare.len())],
                _ => mutant.insert(at, spare[below(spare.len())]),
            }
        }
        parsed += [Dialect::Postgres, Dialect::Databricks]
            .into_iter()
            .filter(|&it| check(&mutant.concat(), it))
            .count();
    }
    assert!((1000..11_000).contains(&parsed), "{parsed} mutants parsed");
}
