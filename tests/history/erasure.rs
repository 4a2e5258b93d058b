//! Removing one key for good.

use super::*;

/// Whether any of pg_weir's tables, other than the change logs, holds the text.
fn is_remembered(session: &mut Session, text: &str) -> bool {
    let tables = session.rows(
        "SELECT oid::regclass FROM pg_class
         WHERE relnamespace = 'weir_internal'::regnamespace AND relkind = 'r' AND relname !~ '^log_'",
    );
    let holds = |table: &String| format!("SELECT FROM {table} t WHERE t::text LIKE '%{text}%'");
    tables.iter().any(|table| !session.rows(&holds(table)).is_empty())
}

#[test]
fn an_erased_key_leaves_no_values_and_does_not_come_back() {
    let mut session = with_log();
    session.run("ALTER TABLE events ALTER id TYPE text");
    for arguments in ["scd_type => 1", "scd_type => 2", "ignore_null_updates => true"] {
        session.run(&log_flow(arguments));
        change(
            &mut session,
            &[
                "INSERT INTO events VALUES ('secret', 'secret', 10), ('secret', 'secret', 20), ('other', 'kept', 10)",
            ],
        );
        assert!(is_remembered(&mut session, "secret"));
        session.run("INSERT INTO events VALUES ('secret', 'secret', 30)");
        session.assert_rows(r#"SELECT weir.erase_key('h', '{"id": "secret"}')"#, &["1"]);
        change(
            &mut session,
            &["INSERT INTO events VALUES ('secret', 'secret', 15), ('secret', 'secret', 30)"],
        );
        assert_eq!(rebuild(&mut session), "0|0|0");
        session.assert_rows("SELECT name FROM h", &["kept"]);
        assert!(!is_remembered(&mut session, "secret"));

        change(&mut session, &["INSERT INTO events VALUES ('secret', 'anew', 31)"]);
        session.assert_rows("SELECT name FROM h ORDER BY 1", &["anew", "kept"]);
        session.run("DROP TABLE h; TRUNCATE events");
    }
}

#[test]
fn a_mirrors_feed_does_not_bring_it_back() {
    let mut session = with_products();
    session.run("SELECT weir.enable_change_feed('products')");
    session.run(&flow("products", "scd_type => 2"));
    session.run("UPDATE products SET name = 'light' WHERE id = 1");
    session.run("DELETE FROM products WHERE id = 1");
    session.assert_rows(r#"SELECT weir.erase_key('h', '{"id": 1}')"#, &["2"]);
    assert_eq!(rebuild(&mut session), "0|0|0");
    assert_eq!(story(&mut session), "2:desk*");
}

#[test]
#[cfg_attr(not(feature = "icu"), ignore = "needs ICU, which this server was built without")]
fn it_stays_erased_under_other_spellings_and_settings() {
    let mut session = weir_testkit::session();
    session.run(
        "CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TYPE tier AS ENUM ('gold'); CREATE DOMAIN own_tier AS tier;
         CREATE TABLE east (mail text COLLATE nocase, at timestamptz, n numeric, day date, tier own_tier, part int, seq int);
         CREATE TABLE west (LIKE east);
         INSERT INTO east VALUES ('ann', '2026-01-02 00:00Z', 1.0, '2026-01-02', 'gold', NULL, 10)",
    );
    let create =
        |log| format!("SELECT weir.create_auto_cdc_flow('h', '{log}', '{{mail,at,n,day,tier,part}}', 'seq')");
    session.run(&create("east"));
    let key = r#"{"mail": "Ann", "at": "2026-01-02 00:00Z", "n": 1, "day": "2026-01-02", "tier": "gold", "part": null}"#;
    session.assert_rows(&format!("SELECT weir.erase_key('h', '{key}')"), &["1"]);
    session.run(
        "SET TimeZone = 'Asia/Tokyo'; SET DateStyle = German;
         INSERT INTO west SELECT other, at, 1.00, day, tier, part, 5 FROM east, (VALUES ('ANN'), ('bob')) v (other)",
    );
    session.run(&create("west"));
    session.assert_rows("SELECT mail FROM h", &["bob"]);
}

/// Under another version of ICU a key's hash differs, and only its folded spelling is left to know it by.
#[test]
#[cfg_attr(not(feature = "icu"), ignore = "needs ICU, which this server was built without")]
fn it_stays_erased_whatever_the_collations_sort_keys_are() {
    let mut session = weir_testkit::session();
    // The locale, the erased key, another spelling of it, its folded one, and a key that differs.
    let cases = [
        (
            "und-u-ks-level2",
            "René@Example.org",
            "RENE\u{301}@EXAMPLE.ORG",
            "rené@example.org",
            "rene@example.org",
        ),
        ("und-u-ks-level1", "Straße", "STRASSÉ", "strasse", "strase"),
        ("und-u-ks-level1-kc", "Résumé", "Resume", "Resume", "resume"),
        ("sv-u-ks-level1", "Åsé", "åse", "åse", "ase"),
        ("tr-u-ks-level2", "IŞİK", "ışik", "ışik", "işik"),
        ("und-u-ka-shifted-kn", "A-007.100", "A7 100", "A7-100", "A7100"),
    ];
    for (at, (locale, erased, respelt, folded, other)) in cases.into_iter().enumerate() {
        session.run(&format!(
            r#"CREATE COLLATION loose (provider = icu, locale = '{locale}', deterministic = false);
               CREATE TABLE events (id varchar(40) COLLATE loose, seq int); INSERT INTO events VALUES ('{erased}', 1);
               {}; SELECT weir.erase_key('h', '{{"id": "{erased}"}}')"#,
            flow("events", "'seq'")
        ));
        let erasures = format!("weir_internal.h_{}_erasures", at + 1);
        session
            .run(&format!("DELETE FROM {erasures} WHERE digest <> sha256(convert_to('({folded})', 'UTF8'))"));
        change(&mut session, &[&format!("INSERT INTO events VALUES ('{respelt}', 1), ('{other}', 1)")]);
        assert_eq!(rebuild(&mut session), "0|0|0");
        session.assert_rows("SELECT id FROM h", &[other]);
        session.run("DROP TABLE h, events; DROP COLLATION loose");
    }
}

#[test]
#[cfg_attr(not(feature = "icu"), ignore = "needs ICU, which this server was built without")]
fn a_key_is_folded_within_the_databases_encoding() {
    let cluster = weir_testkit::Cluster::shared();
    cluster
        .database("postgres")
        .connect()
        .run("CREATE DATABASE folding TEMPLATE template0 ENCODING 'LATIN1'");
    cluster.database("folding").connect().assert_rows(
        "CREATE EXTENSION pg_weir; CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         SELECT weir_internal.fold_key('É½µ' COLLATE nocase)",
        &["é½µ"],
    );
}

#[test]
#[cfg_attr(not(feature = "icu"), ignore = "needs ICU, which this server was built without")]
fn letters_with_a_stroke_are_folded_like_those_with_an_accent() {
    weir_testkit::session().assert_rows(
        "CREATE COLLATION plain (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
         SELECT weir_internal.fold_key('Søren Łukasz Đorđe Æsa Þór' COLLATE plain)",
        &["soren lukasz dorde aesa þor"],
    );
}

#[test]
fn quoting_all_identifiers_changes_no_digest_and_no_placeholder() {
    let mut session = weir_testkit::session();
    let flow =
        |source| format!("SELECT weir.create_auto_cdc_flow('h', '{source}', '{{day}}', sequence_by => 'n')");
    session.run(&format!(
        r#"CREATE TABLE first AS SELECT date '2020-01-01' AS day, 'erased' AS note, 1 AS n;
           CREATE TABLE second AS TABLE first;
           INSERT INTO second VALUES ('2020-01-02', 'real', 1), ('2020-01-02', '__debezium_unavailable_value', 2);
           {}; SELECT weir.erase_key('h', '{{"day": "2020-01-01"}}'); SET quote_all_identifiers = on; {}"#,
        flow("first"),
        flow("second")
    ));
    session.assert_rows("SELECT day, note FROM h", &["2020-01-02|real"]);
}

#[test]
fn the_key_must_be_whole_and_the_table_ones_own() {
    let mut session = with_products();
    session.run(&flow("products", "scd_type => 2"));
    for key in ["1", "[1]", "{}", r#"{"name": "lamp"}"#, r#"{"id": 1, "name": "lamp"}"#] {
        session.error(&format!("SELECT weir.erase_key('h', '{key}')")).assert("22023", r#"{"id": ...}"#);
    }
    session.error(r#"SELECT weir.erase_key('h', '{"id": "x"}')"#).assert("22P02", "integer");
    session.error("SELECT weir.erase_key('h', NULL)").assert("22004", "key");
    session.error("SELECT weir.erase_key(NULL, '{}')").assert("22004", "dataset");
    session.error("SELECT weir.erase_key('products', '{}')").assert("42809", "not a pg_weir dataset");
    session.as_role("stranger").error(r#"SELECT weir.erase_key('h', '{"id": 1}')"#).assert("42501", "owner");
    session.assert_rows(r#"SELECT weir.erase_key('h', '{"id": 7}')"#, &["0"]);
    assert_eq!(story(&mut session), "1:lamp* 2:desk*");
}

#[test]
fn it_stays_erased_when_the_key_and_the_sequence_are_widened() {
    for scd_type in 1..=2 {
        let mut session = weir_testkit::session();
        session.run("CREATE TABLE events (id date, seq int); INSERT INTO events VALUES ('2026-01-01', 1)");
        session.run(&flow("events", &format!("'seq', {scd_type}, except_columns => '{{seq}}'")));
        session.run(r#"SELECT weir.erase_key('h', '{"id": "2026-01-01"}')"#);
        session.run("ALTER TABLE events ALTER id TYPE timestamp, ALTER seq TYPE bigint");
        change(&mut session, &["INSERT INTO events VALUES ('2026-01-01', 1), ('2026-01-02', 1)"]);
        session.assert_rows("SELECT id FROM h", &["2026-01-02 00:00:00"]);
    }
}

#[test]
fn it_stays_erased_under_another_sequence() {
    for (scd_type, sequence) in [(1, "seq * 100"), (2, "seq * 100"), (2, "seq - 100")] {
        let mut session = with_log();
        let define =
            |it| flow("events", &format!("'{it}', {scd_type}, columns => '{{name}}', replace => true"));
        session.run("INSERT INTO events VALUES (1, 'secret', 10), (2, 'kept', 20), (3, 'secret', 10)");
        session.run(&define("seq"));
        session.run(r#"SELECT weir.erase_key('h', '{"id": 1}'), weir.erase_key('h', '{"id": 3}')"#);
        change(&mut session, &["INSERT INTO events VALUES (3, 'anew', 11)"]);
        for id in [1, 3] {
            session.error(&define(sequence)).assert("55000", "Delete the erased events");
            session.run(&format!("DELETE FROM events WHERE id = {id} AND name = 'secret'"));
        }
        session.run(&define(sequence));
        change(&mut session, &["INSERT INTO events VALUES (1, 'secret', 10)"]);
        session.assert_rows("SELECT name FROM h ORDER BY id", &["kept", "anew"]);
        change(&mut session, &["INSERT INTO events VALUES (1, 'later', 21)"]);
        session.assert_rows("SELECT name FROM h WHERE id = 1", &["later"]);
    }
}

#[test]
fn nor_does_a_query_that_moves_the_sequence_bring_it_back() {
    let mut session = with_log();
    session.run(&log_flow("scd_type => 2"));
    play(&mut session, "secret@10");
    session.run(r#"SELECT weir.erase_key('h', '{"id": 1}')"#);
    let query = "query => 'SELECT id, name, seq * 100 AS seq, op FROM events'";
    session
        .error(&log_flow(&format!("scd_type => 2, {query}, replace => true")))
        .assert("55000", "erased key");
}
