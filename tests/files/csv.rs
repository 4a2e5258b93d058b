//! CSV and TSV, however they were saved.

use super::*;

const CLEAN: &str = "id,name,amount,day\n1,\"Lee, José\",1234.50,2026-01-02\n2,\"5\"\" pipe\",,2026-03-04\n";
const COLUMNS: &str = "id bigint, name text, amount numeric, day date, _rescued_data jsonb";
const ROWS: [&str; 2] = [r#"(1,"Lee, José",1234.50,2026-01-02,)"#, r#"(2,"5"" pipe",,2026-03-04,)"#];
const WHOLE_ROWS: &str = "SELECT t::text FROM t ORDER BY 1";

fn options(json: &str) -> String {
    format!("options => $${{{json}}}$$")
}

#[test]
fn a_file_gives_the_same_table_however_it_was_saved() {
    let semicolons = "id;name;amount;day\r\n1;Lee, José;1.234,50;2026-01-02\r\n2;5\" pipe;;2026-03-04";
    let tabs = "id\tname\tamount\tday\n1\tLee, José\t1234.50\t2026/01/02\n2\t5\" pipe\t\\N\t4 Mar 2026\n";
    let marked = format!("\u{feff}{tabs}");
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let variants: [(&str, Vec<u8>); 14] = [
        ("a.csv", CLEAN.into()),
        ("a.csv", format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into()),
        ("a.csv", CLEAN.replace('\n', "\r").into()),
        ("a.csv", semicolons.into()),
        ("a.csv", format!("sep=;\r\n{semicolons}").into()),
        ("a.csv", format!("Sales\r\n\r\n{semicolons}").into()),
        ("a.csv", format!("Sales,,,\nas of,May,,\n,,,\n{CLEAN},,,\n\n").into()),
        ("a.csv", format!("{header}\n{}", rows.replacen('\n', &format!("\n{header}\n"), 1)).into()),
        ("a.csv", format!("Details,,Values,\n{CLEAN}").into()),
        ("a.csv", CLEAN.replace('\n', ",,\n").into()),
        ("a.csv", CLEAN.replace(",,", ",N/A,").into()),
        (
            "a.csv",
            "id, name, amount, day\n1, \"Lee, José\", 1234.50, 2026-01-02\n2, 5\" pipe, , 2026-03-04\n"
                .into(),
        ),
        ("a.tsv", tabs.into()),
        ("a.csv", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
    ];
    let mut s = session();
    for (name, contents) in variants {
        load_still(&mut s, name, &contents, "");
        let shown = String::from_utf8_lossy(&contents);
        assert_eq!(columns_of(&mut s, "t"), COLUMNS, "{shown}");
        assert_eq!(s.rows(WHOLE_ROWS), ROWS, "{shown}");
    }
}

#[test]
fn another_encoding_is_named_as_the_cause_and_then_read() {
    let (mut s, latin) = (session(), CLEAN.chars().map(|it| it as u8).collect::<Vec<_>>());
    load_still(&mut s, "a.csv", &latin, "");
    let error = s.value("SELECT error FROM weir.files WHERE state = 'failed'");
    assert!(error.starts_with(r#"line 2: "Lee, Jos\xE9" in column "name" is not UTF-8"#), "{error}");
    assert!(error.contains("\"encoding\""), "{error}");

    load_still(&mut s, "a.csv", &latin, &options(r#""encoding": "WIN1252""#));
    s.assert_rows(WHOLE_ROWS, &ROWS);

    load_still(&mut s, "a.csv", b"id,a,b\n1,x\xe9,y\0z\n2,x,y\n", &options(r#""encoding": "utf-8""#));
    s.assert_rows(
        &format!("SELECT id, {RESCUED} FROM t WHERE a IS NULL"),
        &[r#"1|{"a": "x\\xE9", "b": "y\\u0000z"}"#],
    );
}

#[test]
fn bytes_that_the_named_encoding_lacks_fail_the_file() {
    let mut s = session();
    let japanese = options(r#""encoding": "shift_jis""#);
    let half_a_pair = b"\xff\xfea\0\n\0x\0\n\0\x3d\xd8\n\0";
    for (name, file, arguments, message) in [
        ("a.csv", &b"a\n\x93\xfa\n\x81 \n"[..], &*japanese, "line 3: the text is not valid Shift_JIS"),
        ("a.json", b"{\"a\": \"\xff\"}\n", &japanese, "line 1: the text is not valid Shift_JIS"),
        ("a.csv", half_a_pair, "", "line 3: the text is not valid UTF-16LE"),
    ] {
        load_still(&mut s, name, file, arguments);
        let error = s.value("SELECT error FROM weir.files WHERE state = 'failed'");
        assert!(error.starts_with(message) && error.contains("\"encoding\""), "{error}");
    }
    let folder = load_still(&mut s, "a.csv", b"a,b\n1,x\n2,y\n3,\x93", &japanese);
    s.assert_rows(super::FILES, &["a.csv|partial|2"]);
    folder.append("a.csv", b"\xfa\n");
    s.run(super::REFRESH);
    s.assert_rows("SELECT b FROM t ORDER BY a", &["x", "y", "日"]);
}

#[test]
fn a_last_field_that_may_be_cut_off_has_no_say_in_its_columns_type() {
    let mut s = session();
    for (whole, stump, kind) in [
        ("2026-01-02", "2026-01-0", "date"),
        ("2026-01-02", "2026", "date"),
        ("2026-01-02 10:30:00", "2026-01-02 10:", "timestamp without time zone"),
        ("1.5", "1.", "numeric"),
        ("-7", "-", "bigint"),
        ("true", "tr", "boolean"),
    ] {
        let folder = load_still(&mut s, "a.csv", format!("id,v\n1,{whole}\n2,{stump}"), "");
        assert_eq!(columns_of(&mut s, "t"), format!("id bigint, v {kind}, _rescued_data jsonb"));
        s.assert_rows("SELECT _rescued_data->>'v' FROM t WHERE id = 2", &[stump]);
        folder.append("a.csv", format!("{}\n", &whole[stump.len()..]));
        s.run(super::REFRESH);
        s.assert_rows("SELECT count(v), count(DISTINCT v), count(_rescued_data) FROM t", &["2|1|0"]);
    }
    for (rows, kind) in [("1,5\n2,00420", "text"), ("1,5\n2,x", "text"), ("1,\n2,7", "bigint")] {
        load_still(&mut s, "a.csv", format!("id,v\n{rows}"), "");
        assert_eq!(columns_of(&mut s, "t"), format!("id bigint, v {kind}, _rescued_data jsonb"));
    }
}

#[test]
fn types_do_not_depend_on_how_rows_are_spread_over_files() {
    let rows = ["NA,#REF!,2026-01-02 10:00:00,NA\n", "5,1.5,2026-01-02 10:00:00Z,NA\n"];
    for [first, second] in [rows, [rows[1], rows[0]], [&rows.concat(), ""]] {
        let [first, second] = [first, second].map(|rows| format!("n,x,at,country\n{rows}"));
        let (mut s, folder) = super::with_files(&[("a.csv", &first), ("b.csv", &second)]);
        s.run(&flow(&folder, ""));
        assert_eq!(
            columns_of(&mut s, "t"),
            "n bigint, x numeric, at timestamp with time zone, country text, _rescued_data jsonb"
        );
        s.assert_rows(
            "SELECT count(n), count(at), count(country), count(_rescued_data) FROM t",
            &["1|2|2|1"],
        );
    }
}

#[test]
fn what_belongs_in_no_column_is_rescued() {
    let mut s = session();
    load_still(
        &mut s,
        "a.csv",
        "id,n,n,,m\n1,2,3,4,5\n2,#DIV/0!\n3,1,1,1,1,more\n\"4,1,1,1,1,\"x\"\nTotal,3,4,5,6\n",
        "",
    );
    assert_eq!(
        columns_of(&mut s, "t"),
        "id bigint, n bigint, n_2 bigint, column_4 bigint, m bigint, _rescued_data jsonb"
    );
    s.assert_rows(
        &format!("SELECT id, {RESCUED} FROM t WHERE _rescued_data IS NOT NULL ORDER BY 1, 2"),
        &[
            r##"2|{"n": "#DIV/0!"}"##,
            r#"3|{"column_6": "more"}"#,
            r#"NULL|{"_corrupt_record": "\"4,1,1,1,1,\"x\""}"#,
            r#"NULL|{"_corrupt_record": "Total,3,4,5,6"}"#,
        ],
    );
}

#[test]
fn a_file_whose_first_row_may_be_more_of_the_header_fails_until_it_is_told() {
    let (mut s, file) = (session(), "Details,Values\nname,amount\nAnn,1.5\nBob,2\n");
    for file in
        [file, "Details,Values\nname,amount\nAnn,1.5", "name,amount\n,$\nAnn,1.5\n", "name,n\n,-\nAnn,1\n"]
    {
        load_still(&mut s, "a.csv", file, "");
        s.assert_rows(
            r#"SELECT state, rows, error ~ '^line 2: .* second row of the header.*"skip_rows": 1.*: 0' FROM weir.files"#,
            &["failed|0|t"],
        );
    }
    load_still(&mut s, "a.csv", file, &options(r#""skip_rows": 0"#));
    s.assert_rows("SELECT details FROM t ORDER BY 1", &["Ann", "Bob", "name"]);
    for (word, option) in [("n/a", String::new()), ("unknown", options(r#""null": "unknown""#))] {
        load_still(&mut s, "a.csv", format!("name,age\nAnn,{word}\nBob,2\n"), &option);
        s.assert_rows("SELECT name, age + 1 FROM t ORDER BY 1", &["Ann|NULL", "Bob|3"]);
    }
    load_still(&mut s, "a.csv", file, &options(r#""skip_rows": 1"#));
    assert_eq!(columns_of(&mut s, "t"), "name text, amount numeric, _rescued_data jsonb");

    for honest in ["name,n\nAnn,N/A\nBob,2\n", ",name,n\nx,Ann,none\ny,Bob,many\n", "a,,n\nAnn,x,\nBob,y,2\n"]
    {
        load_still(&mut s, "a.csv", honest, "");
        s.assert_rows("SELECT rows, error FROM weir.files", &["2|NULL"]);
    }
}

#[test]
fn a_header_with_gaps_is_skipped_only_on_good_evidence_and_with_a_warning() {
    let mut s = session();
    for (honest, is_in_doubt) in [
        ("name,score,\nAda,absent,late\nBob,12,\nCy,13,\n", true),
        ("name,score,,\nAda,absent,late,ill\nBob,12,,\nCy,13,,\n", true),
        ("name,status,,comment\nAda,active,x,ok\nBob,active,3,ok\nCy,active,4,ok\n", false),
        ("name,,score,\nAda,x,absent,late\nBob,y,12,\nCy,z,absent,\n", false),
    ] {
        load_still(&mut s, "a.csv", honest, "");
        if is_in_doubt {
            s.assert_rows("SELECT state, error ~ 'second row of the header' FROM weir.files", &["failed|t"]);
            load_still(&mut s, "a.csv", honest, &options(r#""skip_rows": 0"#));
        }
        s.assert_rows("SELECT name FROM t ORDER BY 1", &["Ada", "Bob", "Cy"]);
    }
    let file = "Who,,What,\nname,town,score,rank\nAda,Rome,12,1\n";
    load_still(&mut s, "a.csv", file, "");
    s.assert_rows("SELECT name, score FROM t", &["Ada|12"]);
    s.assert_rows(r#"SELECT error ~ '^line 1: .*"skip_rows": 0' FROM weir.files"#, &["t"]);
    assert_eq!(s.notices().iter().filter(|it| it.contains("names of groups")).count(), 1);
    load_still(&mut s, "a.csv", file, &options(r#""skip_rows": 0"#));
    s.assert_rows("SELECT who FROM t ORDER BY 1", &["Ada", "name"]);
}

#[test]
fn a_last_row_is_a_total_if_it_adds_up() {
    let mut s = session();
    let long = "Shell,NL,2026,1.25\n".repeat(70_000);
    let short = "Shell,NL,2026,1.25\nEni,IT,2026,\"1,000.50\"\n";
    for (rows, last, is_total) in [
        (short, "Total,,,1001.75\n", true),
        (short, ",Grand Total:,2026,\"1,001.75\"\n\nSource: accounts\n", true),
        (&long, "TOTAL,,,87500", true),
        (short, "Total,,2026,70.25\n", false),
        ("Shell,NL,2026,100\n", "Total,,2026,80\n", false),
        ("abs,,,1\n", "sum,,,1\n", false),
        ("Shell,NL,1,100\nBP,UK,2,90\n", "Total,,3,80\n", false),
        (short, "Total,FR,2026,1001.75\n", false),
        (short, "Total,,2026,1001.75\nBP,UK,2026,3\n", false),
    ] {
        load_still(&mut s, "a.csv", format!("name,country,year,amount\n{rows}{last}"), "");
        let rescued =
            s.rows("SELECT _rescued_data->>'_corrupt_record' FROM t WHERE _rescued_data IS NOT NULL");
        assert_eq!(rescued, Vec::from_iter(last.lines().next().filter(|_| is_total)), "{last}");
    }
}

#[test]
fn a_last_line_that_is_cut_short_is_no_row_and_decides_no_type() {
    let mut s = session();
    let folder = load_still(&mut s, "a.csv", "id,day,n\n1,2026-01-02,5\n2,2026-0", "");
    s.assert_rows(
        "SELECT day, _rescued_data->>'_corrupt_record' FROM t",
        &["2026-01-02|NULL", "NULL|2,2026-0"],
    );
    folder.append("a.csv", "3-04,6\n");
    s.run(REFRESH);
    s.assert_rows(
        "SELECT id, day, n, _rescued_data FROM t ORDER BY 1",
        &["1|2026-01-02|5|NULL", "2|2026-03-04|6|NULL"],
    );
}

#[test]
fn a_damaged_archive_fails_and_loads_nothing() {
    let mut s = session();
    let mut packer = flate2::read::GzEncoder::new(CLEAN.as_bytes(), flate2::Compression::none());
    let mut archive = Vec::new();
    std::io::copy(&mut packer, &mut archive).unwrap();
    archive[40] ^= 1;
    load_still(&mut s, "a.csv.gz", archive, "");
    s.assert_rows(
        "SELECT state, error ~ 'checksum', (SELECT count(*) FROM t) FROM weir.files",
        &["failed|t|0"],
    );
}

#[test]
fn options_say_what_the_file_cannot() {
    let mut s = session();
    let layout = r##""header": false, "skip_rows": 1, "delimiter": "~", "quote": "'", "escape": "\\", "comment": "#",
                     "null": ["-"], "decimal_separator": ",""##;
    load_still(&mut s, "a.csv", "x~y\n1.234~'it\\'s~'~-\n# no row\n2,5~NA~7\n", &options(layout));
    s.assert_rows("SELECT column_1, column_2, column_3 IS NULL FROM t", &["1234|it's~|t", "2.5|NA|f"]);

    let folder = Folder::new(&s);
    for wrong in
        [r#""delimiter": "||""#, r#""encoding": "runes""#, r#""time_zone": "Mars""#, r#""date_format": "%d""#]
    {
        let error = s.error(&flow(&folder, &format!("replace => true, {}", options(wrong))));
        assert_eq!(error.sqlstate, "22023", "{wrong}");
    }
}

#[test]
fn a_text_column_keeps_words_for_null_and_empty_strings() {
    let mut s = session();
    load_still(&mut s, "a.csv", "country,n\nNA,NA\n\"\",\"\"\n,1\nFR,2\n", "");
    s.assert_rows("SELECT t::text FROM t", &["(NA,,)", r#"("",,)"#, "(,1,)", "(FR,2,)"]);
}

#[test]
fn values_in_doubt_stay_text_until_an_option_settles_them() {
    let (mut s, file) = (session(), "zip,day,at,n\n00420,01/02/2026,12-31-2026 23:59:01,\"1,234\"\n");
    load_still(&mut s, "a.csv", file, "");
    assert_eq!(columns_of(&mut s, "t"), "zip text, day text, at text, n text, _rescued_data jsonb");

    s.run("SET TimeZone = 'UTC'");
    for format in ["MM-DD-YYYY HH24:MI:SS", "MM-dd-yyyy HH:mm:ss"] {
        let settled = format!(
            r#""date_format": "DD/MM/YYYY", "timestamp_format": "{format}", "time_zone": "Asia/Tokyo",
               "decimal_separator": ".""#
        );
        load_still(&mut s, "a.csv", file, &options(&settled));
        s.assert_rows("SELECT zip, day, at, n FROM t", &["00420|2026-02-01|2026-12-31 14:59:01+00|1234"]);
    }
}

#[test]
fn the_server_is_never_left_to_guess_at_a_date() {
    let mut s = session();
    s.run("SET TimeZone = 'America/New_York'");
    let file = "day,at,days,stay\n\
                01/02/2026,now,{01/02/2026},\"[today,)\"\n\
                31/01/2026,2026-07-01 12:00,\"[\"\"2026-01-02\"\",null]\",\"[2026-01-02,2026-01-09)\"\n";
    let hints = r#""schema_hints": "day date, at timestamptz, days date[], stay daterange""#;
    load_still(&mut s, "a.csv", file, &options(hints));
    s.assert_rows(
        &format!("SELECT day, at, days, stay, {RESCUED} FROM t"),
        &[
            r#"NULL|NULL|NULL|NULL|{"at": "now", "day": "01/02/2026", "days": "{01/02/2026}", "stay": "[today,)"}"#,
            "2026-01-31|2026-07-01 12:00:00-04|{2026-01-02,NULL}|[2026-01-02,2026-01-09)|NULL",
        ],
    );
}
