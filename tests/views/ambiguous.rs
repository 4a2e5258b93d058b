//! Random queries whose subquery has several right answers, each with the bounds that any right answer keeps.

use weir_testkit::Session;

use super::generator::Generator;

/// Each of these queries gives an outer row's `a, b, n, s`, and then an `answer`.
pub struct Ambiguous {
    pub query: String,
    /// A right answer's rows are among these, once their `answer` is rounded.
    possible: String,
    /// A right answer has each outer row at least as often as the first of these, and at most as often as the second.
    bounds: [String; 2],
}

/// What the subquery reads.
#[derive(Clone, Copy)]
pub enum Reads {
    Tables,
    OuterRowOnly,
}

/// An alias, and a `FROM` that reads no table and gives rows in an order that the plan decides.
///
/// One kind of outer row gives far more rows than the others. A hash table grows for it, and then gives later rows
/// in another order.
fn rows_from_outer_row(generator: &mut Generator, x: &str) -> (String, String) {
    let numbers = format!("generate_series({x}.a, CASE {x}.b WHEN 1 THEN 300 ELSE {x}.a + {x}.b END)");
    let all = format!("SELECT i, {x}.s FROM {numbers} i");
    let rows = match generator.rng.below(5) {
        0 => format!("{all} GROUP BY i"),
        1 => format!("SELECT DISTINCT * FROM ({all}) d"),
        2 => format!("{all} UNION SELECT {x}.b, 'x'"),
        3 => format!("{all} EXCEPT SELECT {x}.b, 'x'"),
        _ => format!("{all} JOIN (SELECT DISTINCT j FROM {numbers} j) d ON i = j"),
    };
    ("y".to_owned(), format!("FROM ({rows}) y (b, s)"))
}

impl Ambiguous {
    pub fn new(generator: &mut Generator, size: usize, reads: Reads) -> Self {
        let (x, from) = generator.item(size / 2);
        let (y, rows) = match reads {
            Reads::Tables => generator.subquery(&x, size.div_ceil(2)),
            Reads::OuterRowOnly => rows_from_outer_row(generator, &x),
        };
        let select = |answer: &str, rest: &str| {
            format!("SELECT {x}.a, {x}.b, {x}.n, {x}.s, {answer} AS answer FROM {from} {rest}")
        };
        let lateral =
            |kind: &str, rows: &str| select("l.b", &format!("{kind} JOIN LATERAL ({rows}) l ON true"));
        let filtered = |condition: &str| select("0", &format!("WHERE {condition}"));
        let with_fixed_count =
            |query: String, possible| Self { bounds: [query.clone(), query.clone()], query, possible };
        let between =
            |query, least, most: String| Self { query, possible: most.clone(), bounds: [least, most] };

        let all = format!("SELECT {y}.b {rows}");
        let sorted = format!("{all} ORDER BY {y}.s IS NULL");
        let first = |count: usize| format!("{sorted} LIMIT {count}");
        let tied = |count: usize| format!("{sorted} FETCH FIRST {count} ROWS WITH TIES");
        let sum = |data_type: &str| format!("(SELECT sum({y}.b / 10::{data_type}) {rows})");
        match generator.rng.below(8) {
            0 => with_fixed_count(select(&format!("({})", first(1)), ""), lateral("LEFT", &tied(1))),
            1 => with_fixed_count(select(&format!("(ARRAY({all}))[1]"), ""), lateral("LEFT", &all)),
            2 => with_fixed_count(select(&sum("float8"), ""), select(&sum("numeric"), "")),
            3 | 4 => {
                let (kind, count) = (*generator.rng.pick(&["INNER", "LEFT"]), 1 + generator.rng.below(2));
                with_fixed_count(lateral(kind, &first(count)), lateral(kind, &tied(count)))
            }
            5 => {
                let limit = generator.rng.pick(&["0.3", "0.6", "0.7"]);
                let [query, least, most] = [("float8", ">"), ("numeric", ">"), ("numeric", ">=")]
                    .map(|(data_type, is_over)| filtered(&format!("{} {is_over} {limit}", sum(data_type))));
                between(query, least, most)
            }
            _ => {
                let [least, most] = ["bool_and", "bool_or"].map(|of_ties| {
                    filtered(&format!("(SELECT {of_ties}((l.b > 1) IS TRUE) FROM ({}) l)", tied(1)))
                });
                between(filtered(&format!("({}) > 1", first(1))), least, most)
            }
        }
    }

    #[track_caller]
    pub fn assert_right(&self, session: &mut Session, view: &str) {
        let (view, [least, most]) = (format!("TABLE {view}"), &self.bounds);
        for (columns, part, whole) in [
            ("a, b, n, s, round(answer::numeric, 9)", &view, &self.possible),
            ("a, b, n, s", least, &view),
            ("a, b, n, s", &view, most),
        ] {
            let [part, whole] = [part, whole].map(|it| format!("SELECT ROW({columns})::text FROM ({it}) q"));
            session.assert_rows(&format!("{part} EXCEPT ALL {whole}"), &[]);
        }
    }
}
