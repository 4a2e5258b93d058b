//! What is too fine-grained to test through SQL: every cut of a file, and tables of spellings.

use std::io::{Cursor, Write};

use serde_json::json;

use super::*;
use crate::ColumnType::{self, *};
use crate::user_option::UserOption;
use crate::{Cell, Position, Spelling, Values};

/// Each row as `line: name=json ...`, then where the reading ended and whether a tail is left.
fn read(format: TextFormat, file: &[u8], reading: Reading) -> (Vec<String>, Position, bool) {
    let (mut rows, mut end, mut has_tail) = (Vec::new(), reading.from, false);
    let file = file.to_vec();
    for batch in decode(
        format,
        Box::new(move || Box::new(Cursor::new(file.clone()))),
        &TextOptions::default(),
        reading,
    ) {
        let batch = batch.unwrap();
        for (row, line) in batch.lines.iter().enumerate() {
            let values = batch.columns.iter().filter_map(|it| {
                Some(format!(" {}{}={}", if it.is_stray { "+" } else { "" }, it.name, it.values.json(row)?))
            });
            let corrupt = batch.corrupt.iter().filter(|it| it.0 == row).map(|it| format!(" !{}", it.1));
            rows.push(format!("{line}:{}", values.chain(corrupt).collect::<String>()));
        }
        (end, has_tail) = (batch.end, batch.has_tail);
    }
    (rows, end, has_tail)
}

/// Checks that the file gives these rows, plain and compressed, wherever a first read of it stopped.
#[track_caller]
fn assert_rows(format: TextFormat, file: impl AsRef<[u8]>, expected: &[&str]) {
    let file = file.as_ref();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    gzip.write_all(file).unwrap();
    for file in [file, &gzip.finish().unwrap(), &zstd::encode_all(file, 1).unwrap()] {
        for cut in 0..=file.len() {
            let (mut rows, from, _) = read(format, &file[..cut], Reading::default());
            let (rest, _, has_tail) = read(format, file, Reading { from, is_still: true });
            rows.extend(rest);
            assert_eq!(
                (rows, has_tail),
                (expected.iter().map(|it| it.to_string()).collect(), false),
                "cut at {cut}"
            );
        }
    }
}

#[test]
fn csv_gives_the_same_rows_wherever_it_is_cut() {
    let rows = [r#"2: a="1" b="x\r\n\"y\"""#, r#"5: a="2" +column_3="z""#, r#"6: a="é" b="""#];
    let file = "a,b\r\n1,\"x\r\n\"\"y\"\"\"\r\n,\r\n2,,z\r\né,\"\"";
    assert_rows(TextFormat::Csv, file, &rows);
    assert_rows(TextFormat::Csv, format!("\u{feff}{file}"), &rows);
    let utf16: Vec<u8> = format!("\u{feff}{file}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_rows(TextFormat::Csv, utf16, &rows);
    assert_rows(TextFormat::Csv, "Sales\nby day\n\na;b\n1,5;x\n", &[r#"5: a="1,5" b="x""#]);
    assert_rows(TextFormat::Csv, "Sales\nas of,May\n\na,b,c\n1,2,3", &[r#"5: a="1" b="2" c="3""#]);
    assert_rows(TextFormat::Csv, "sep=|\na,b|c\n1,2|3\n", &[r#"3: a,b="1,2" c="3""#]);
    assert_rows(TextFormat::Csv, "a,b\r1,2\r3,4\r", &[r#"2: a="1" b="2""#, r#"3: a="3" b="4""#]);
    assert_rows(TextFormat::Csv, "a, b\n1, \"x, y\"\n", &[r#"2: a="1" b="x, y""#]);
    assert_rows(TextFormat::Csv, "Who,,What,\na,b,c,d\nx,y,3,4\n", &[r#"3: a="x" b="y" c="3" d="4""#]);
    let rows = [r#"2: a="x" b="1""#, r#"3: a="Total" b="1""#, r#"4: a="y" b="2""#, "5: !Total,3"];
    assert_rows(TextFormat::Csv, "a,b\nx,1\nTotal,1\ny,2\nTotal,3\n\n", &rows);
    assert_rows(TextFormat::Csv, "tags\na|b\nc|d\n", &[r#"2: tags="a|b""#, r#"3: tags="c|d""#]);
}

#[test]
fn a_stray_quote_spares_the_other_lines() {
    assert_rows(
        TextFormat::Csv,
        "a,b\n5\" pipe,\"Big\" Joe\n\"open,1,2\n3,\"x\"\n",
        &[r#"2: a="5\" pipe" b="\"Big\" Joe""#, r#"3: !"open,1,2"#, r#"4: a="3" b="x""#],
    );
}

#[test]
fn json_gives_the_same_rows_wherever_it_is_cut() {
    let check = |file: &str, rows: &[&str]| assert_rows(TextFormat::Json, file, rows);
    check(
        "{\"a\":1,\"a\":2}\n\n{\"b\":[1.50]}{\"a\":\"\\ud83d\\ude00\"}",
        &["1: a=1 +a=2", "3: b=[1.50]", "3: a=\"😀\""],
    );
    check("[\n  {\n    \"a\": true\n  },\n  7,\n  {\"a\": -1e3}\n]\n", &["2: a=true", "5: !7", "6: a=-1e3"]);
    check("[]", &[]);
    check("// export\n[{\"a\":1},\n{\"a\":2}]", &["1: !// export", "2: a=1", "3: a=2"]);
}

#[test]
fn a_malformed_record_spares_its_neighbours() {
    let check = |file: &str, rows: &[&str]| assert_rows(TextFormat::Json, file, rows);
    check(
        "{\"a\":\n{\"a\":2}\noops\n{\"a\":\"x\n{\"a\":3}\n",
        &["1: !{\"a\":", "2: a=2", "3: !oops", "4: !{\"a\":\"x", "5: a=3"],
    );
    check(
        "{\"a\":1,\"b{\"a\":2}\n{\"a\":\n{\"a\":3}\n",
        &["1: !{\"a\":1,\"b", "1: a=2", "2: !{\"a\":", "3: a=3"],
    );
    check(
        r#"[{"a":1},{"a":x},{"a":"y},{"a":4}]"#,
        &["1: a=1", r#"1: !{"a":x}"#, r#"1: !{"a":"y},"#, "1: a=4"],
    );
    check(
        "[\n {\n  \"a\": [\n   {\"b\": x}\n  ]\n },\n {\n  \"a\": 2\n }\n]",
        &["2: !{\n  \"a\": [\n   {\"b\": x}\n  ]\n }", "7: a=2"],
    );
}

#[test]
fn what_the_server_cannot_hold_is_spelled_out() {
    assert_rows(
        TextFormat::Json,
        b"{\"a\":\"x\\u0000\",\"b\":\"\\ud800\",\"c\":\"\xe9\",\"d\":\"\\\\u0000\",\"e\":{\"k\":1,\"k\":2}}\n",
        &[r#"1: a="x\\u0000" b="\\ud800" c="\\xE9" d="\\u0000" e="{\"k\":1,\"k\":2}""#],
    );
}

#[test]
fn a_still_file_that_stops_within_a_record_keeps_its_tail() {
    let still = Reading { is_still: true, ..Reading::default() };
    for (format, file) in [
        (TextFormat::Csv, "a,b\n1,2\n3,\"x\ny"),
        (TextFormat::Json, "{\"a\":1}\n{\"a\":12"),
        (TextFormat::Json, "[{\"a\":1},"),
        (TextFormat::Json, "{\"a\":1}\n{\n \"a\": 2,\n"),
    ] {
        let (rows, _, has_tail) = read(format, file.as_bytes(), still);
        assert_eq!((rows.len(), has_tail), (1, true), "{file}");
    }
    let (rows, _, has_tail) = read(TextFormat::Csv, b"a,b\n1,2\n3,caf\xc3", still);
    assert_eq!((rows.len(), has_tail), (1, true));
}

fn texts(values: &[&str]) -> Texts {
    Texts::from_strings(values.iter().copied().map(Some))
}

fn word(text: &str, to: ColumnType, spelling: &Spelling) -> Option<i64> {
    let fitted = texts(&[text]).fit(to, spelling);
    match fitted.cells.get(0) {
        Cell::Word(word) if fitted.misfits.is_empty() => Some(word),
        _ => None,
    }
}

#[test]
fn inference_loses_nothing() {
    let cases: &[(ColumnType, &[&str])] = &[
        (BigInt, &["0", "-12", " 7 ", "9223372036854775807"]),
        (
            Numeric,
            &[
                "1.50",
                "9223372036854775808",
                "1.5e10",
                "1e-05",
                ".5",
                "1,234.50",
                "NaN",
                "-inf",
                "(1.50)",
                "1.50-",
                "-1.5e-100",
            ],
        ),
        (Boolean, &["true", "FALSE"]),
        (Date, &["2026-01-02", "2026/1/2", "2 Jan 2026", "January 2, 2026"]),
        (Time, &["09:30:00", "9:30 PM"]),
        (Timestamp, &["2026-01-02 03:04", "2026-01-02T03:04:05.123456000"]),
        (TimestampTz, &["2026-01-02T03:04:05Z", "2026-01-02 03:04:05+05:30", "2026-01-02 03:04:05 UTC"]),
        (Uuid, &["123e4567-e89b-12d3-a456-426614174000"]),
        (
            Text,
            &[
                "00420",
                "+4912345",
                "12E3",
                "(1)",
                "1,234",
                "1.2.3",
                "5.",
                "-",
                ".",
                "1e99999",
                "01/02/2026",
                "12-31-2026",
            ],
        ),
        (Text, &["now", "2026-02-30", "2026-01-02T03:04:05.1234567", "12:30", "yes", ""]),
    ];
    for (expected, values) in cases {
        for value in *values {
            assert_eq!(texts(&[value]).infer(&Spelling::default()), Some(*expected), "{value}");
            assert_eq!(texts(&[value]).fit(*expected, &Spelling::default()).misfits, [0; 0], "{value}");
        }
    }
}

#[test]
fn a_value_that_would_change_does_not_fit() {
    for (text, to) in [
        ("32768", SmallInt),
        ("1.5", BigInt),
        ("007", Integer),
        ("16777217", Real),
        ("9007199254740993", Double),
        ("1e400", Double),
        ("1e-400", Double),
        ("01/02/2026", Date),
        ("today", Date),
        ("2026-01-02 10:00", Date),
        ("2026-01-02 10:00Z", Timestamp),
        ("2026-03-29 02:30", TimestampTz),
        ("2026-10-25 02:30", TimestampTz),
        ("5", Interval),
        ("a\0", Text),
    ] {
        assert_eq!(texts(&[text]).fit(to, &Spelling::in_zone("Europe/Paris")).misfits, [0], "{text}");
    }
    assert_eq!(
        word("0.30000000000000004", Double, &Spelling::default()),
        Some((0.1_f64 + 0.2).to_bits() as i64)
    );
}

#[test]
fn formats_are_the_servers_or_javas() {
    let expected = word("2026-01-02 15:04:05+00", TimestampTz, &Spelling::default());
    assert_eq!(expected, Some(820_681_445_000_000));
    for (format, text) in [
        ("MM-DD-YYYY HH24:MI:SS", "01-02-2026 16:04:05"),
        ("MM-dd-yyyy HH:mm:ss", "01-02-2026 16:04:05"),
        ("dd/mm/yy hh12:mi:ss.us am", "2/1/26 4:04:05.000 PM"),
        ("yyyyMMdd'T'HHmmss.SSSXXX", "20260102T100405.000-05:00"),
        ("EEE, d MMM yyyy h:mm:ss a Z", "Fri, 2 Jan 2026 3:04:05 PM +0000"),
        ("DD.MM.YYYY", "02.01.2026 16:04:05"),
    ] {
        let mut spelling = Spelling::in_zone("<+01>-01");
        spelling.set(UserOption { name: "timestamp_format", value: &json!(format) }).unwrap();
        assert_eq!(word(text, TimestampTz, &spelling), expected, "{format}");
    }
    for format in ["%Y-%m-%d", "HH24:MI", "YYYY-MM-MM", "yyyy-MM 'open"] {
        assert!(
            Spelling::default().set(UserOption { name: "date_format", value: &json!(format) }).is_err(),
            "{format}"
        );
    }
}
