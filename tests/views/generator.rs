//! Random queries and changes over three small tables.
//!
//! Every relation has the columns `a int, b int, n numeric, s text`, so any can stand inside any other. Each query
//! has one right answer: orders are total, and a computed number loses its trailing zeros before it is compared.
//! `ambiguous.rs` builds queries with several right answers from these.

use weir_testkit::Rng;

pub const TABLES: &str = "
    CREATE TABLE keyed (id serial PRIMARY KEY, a int, b int, n numeric, s text);
    CREATE TABLE keyless (a int, b int, n numeric, s text);
    CREATE INDEX ON keyless (a);
    CREATE TABLE parted (a int, b int, n numeric, s text) PARTITION BY LIST (a);
    CREATE TABLE parted_low PARTITION OF parted FOR VALUES IN (0, 1);
    CREATE TABLE parted_rest PARTITION OF parted DEFAULT;
    CREATE VIEW viewed AS SELECT b AS a, a AS b, n, s FROM keyless WHERE a IS DISTINCT FROM 2";

pub const BASE_TABLES: [&str; 3] = ["keyed", "keyless", "parted"];

pub struct Generator {
    pub rng: Rng,
    /// Further relations to read.
    pub datasets: Vec<String>,
    /// The aliases of enclosing rows, which a subquery may refer to.
    outer: Vec<String>,
    aliases: usize,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::seeded(seed), datasets: Vec::new(), outer: Vec::new(), aliases: 0 }
    }

    fn pick(&mut self, choices: &[&str]) -> String {
        (*self.rng.pick(choices)).to_owned()
    }

    pub fn insert(&mut self, table: &str, rows: usize) -> String {
        let rows: Vec<_> = (0..rows).map(|_| format!("({})", self.values().join(", "))).collect();
        format!("INSERT INTO {table} (a, b, n, s) VALUES {}", rows.join(", "))
    }

    fn values(&mut self) -> [String; 4] {
        let integers = ["NULL", "0", "1", "1", "2", "3", "4"];
        let numbers = ["NULL", "1", "1", "2", "1.5", "2.25", "-0.125", "10", "'NaN'"];
        [
            self.pick(&integers),
            self.pick(&integers),
            self.pick(&numbers),
            self.pick(&["NULL", "'x'", "'y'", "'z'"]),
        ]
    }

    pub fn change(&mut self) -> String {
        let (table, [a, b, n, s], rows) = (self.pick(&BASE_TABLES), self.values(), 1 + self.rng.below(3));
        match self.rng.below(20) {
            0..7 => self.insert(&table, rows),
            7..10 => format!("DELETE FROM {table} WHERE a IS NOT DISTINCT FROM {a}"),
            10 => format!("DELETE FROM {table} WHERE s = {s}"),
            11..14 => format!("UPDATE {table} SET a = {a} WHERE b IS NOT DISTINCT FROM {b}"),
            14..16 => format!("UPDATE {table} SET n = {n}, s = {s} WHERE a = {a}"),
            16..19 => format!("UPDATE {table} SET b = {b} WHERE s IS NOT DISTINCT FROM {s}"),
            _ => format!("TRUNCATE {table}; {}", self.insert(&table, rows)),
        }
    }

    /// Moves some rows of each table behind the others, and changes no value.
    pub fn reorder(&mut self) -> String {
        let update = |table| format!("UPDATE {table} SET b = b WHERE b % 2 = {}", self.rng.below(2));
        BASE_TABLES.map(update).join("; ")
    }

    /// A query of about `size` operators.
    pub fn query(&mut self, size: usize) -> String {
        match self.rng.below(20) {
            0..3 => self.selection(size),
            3..8 => self.join(size),
            8..12 => self.aggregate(size),
            12..14 => {
                let (operation, all) =
                    (self.pick(&["UNION", "INTERSECT", "EXCEPT"]), self.pick(&["", "ALL"]));
                format!("({}) {operation} {all} ({})", self.simple(size / 2), self.simple(size / 2))
            }
            14 => self.with_subquery_in_output(size),
            15 => self.lateral(size),
            16 => self.window(size),
            17 => {
                let (name, body) = (self.alias(), self.simple(size - 1));
                format!(
                    "WITH {name} AS ({body}) SELECT l.a, r.b, l.n, r.s FROM {name} l JOIN {name} r ON l.b = r.a"
                )
            }
            _ => {
                let (x, from) = self.item(size - 1);
                let rest = format!("a, b, n, s FROM {from} WHERE {}", self.condition(&x, 0));
                match self.rng.below(4) {
                    0 => format!("SELECT DISTINCT {rest}"),
                    1 => format!("SELECT DISTINCT ON (a) {rest} ORDER BY a, b DESC, n, s"),
                    2 => format!("SELECT {rest} ORDER BY b FETCH FIRST 2 ROWS WITH TIES"),
                    _ => {
                        format!(
                            "SELECT {rest} ORDER BY n DESC, a, b, s LIMIT 3 {}",
                            self.pick(&["", "OFFSET 1"])
                        )
                    }
                }
            }
        }
    }

    fn simple(&mut self, size: usize) -> String {
        if size == 0 { self.selection(1) } else { self.query(size) }
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("x{}", self.aliases)
    }

    /// An alias, and the item of `FROM` that has it.
    pub fn item(&mut self, size: usize) -> (String, String) {
        let alias = self.alias();
        let relation = match size {
            0 if !self.datasets.is_empty() && self.rng.percent(15) => self.rng.pick(&self.datasets).clone(),
            0 => self.pick(&["keyed", "keyed", "keyless", "keyless", "parted", "viewed"]),
            _ => format!("({})", self.query(size)),
        };
        (alias.clone(), format!("{relation} {alias}"))
    }

    fn within<T>(&mut self, alias: &str, generate: impl FnOnce(&mut Self) -> T) -> T {
        self.outer.push(alias.to_owned());
        let result = generate(self);
        self.outer.pop();
        result
    }

    fn comparison(&mut self, left: &str, right: &str) -> String {
        let forms = [
            "l.a = r.a",
            "l.a = r.b",
            "l.b = r.a",
            "l.s = r.s",
            "l.a = r.a AND l.b <> r.b",
            "l.a = r.a AND l.s = r.s",
            "l.a < r.b",
            "l.a = r.b + 1",
            "l.b IS NOT DISTINCT FROM r.b",
            "(l.a = r.a OR l.n > r.n + 5)",
        ];
        self.pick(&forms).replace("l.", &format!("{left}.")).replace("r.", &format!("{right}."))
    }

    /// A condition on the row `x`, with a subquery unless `size` is 0.
    fn condition(&mut self, x: &str, size: usize) -> String {
        if size == 0 {
            if !self.outer.is_empty() && self.rng.percent(60) {
                let outer =
                    self.outer[self.outer.len() - 1 - self.rng.below(3 * self.outer.len()) / 4].clone();
                return self.comparison(x, &outer);
            }
            let forms = ["true", "true", "x.a > 0", "x.b IS NOT NULL", "x.s <> 'x' OR x.b = 1", "x.n < 5"];
            return format!("({})", self.pick(&forms).replace("x.", &format!("{x}.")));
        }
        let (y, rows) = self.subquery(x, size);
        let test = match self.rng.below(9) {
            0 | 1 => format!("EXISTS (SELECT {rows})"),
            2 | 3 => format!("{x}.a IN (SELECT {y}.b {rows})"),
            4 => format!("({x}.a, {x}.s) IN (SELECT {y}.a, {y}.s {rows})"),
            5 => {
                format!("{x}.b {} (SELECT {y}.a {rows})", self.pick(&[">= ALL", "< ANY", "<> ALL", "= ALL"]))
            }
            6 => format!("({x}.a, {x}.b) < (SELECT max({y}.a), count(*) {rows})"),
            _ => format!("{x}.n <= (SELECT {}({y}.n) {rows})", self.pick(&["avg", "max", "sum"])),
        };
        self.pick(&["?", "?", "NOT (?)", "NOT (?)", "(?) IS NULL", "(? OR 1 = x.b)"])
            .replace("x.", &format!("{x}."))
            .replace('?', &test)
    }

    /// An alias, and a `FROM` and `WHERE` that may refer to `x`.
    pub fn subquery(&mut self, x: &str, size: usize) -> (String, String) {
        self.within(x, |this| {
            let nested = this.rng.below(size);
            let (y, from) = this.item(size - 1 - nested);
            let conditions = [this.condition(&y, 0), this.condition(&y, nested)];
            (y, format!("FROM {from} WHERE {}", conditions.join(" AND ")))
        })
    }

    fn selection(&mut self, size: usize) -> String {
        let nested = self.rng.below(size + 1).min(if size > 1 { size } else { self.rng.below(2) });
        let (x, from) = self.item((size - 1).saturating_sub(nested));
        let b = self.pick(&[
            "x.b",
            "x.b",
            "coalesce(x.b, 0)",
            "generate_series(1, x.b % 3)",
            "CASE WHEN x.n > 1 THEN 1 END",
        ]);
        let b = b.replace("x.", &format!("{x}."));
        format!("SELECT {x}.a, {b} AS b, {x}.n, {x}.s FROM {from} WHERE {}", self.condition(&x, nested))
    }

    fn join(&mut self, size: usize) -> String {
        let on_left = self.rng.below(size);
        let ((x, left), (y, right)) = (self.item(on_left), self.item(size - 1 - on_left));
        let kind = self.pick(&["INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL"]);
        let on = if kind == "FULL" { format!("{x}.a = {y}.b") } else { self.comparison(&x, &y) };
        let mut from = format!(
            "{left} {kind} JOIN {right} ON {on} AND {}",
            if kind == "FULL" { "true".to_owned() } else { self.condition(&y, 0) }
        );
        let mut last = y.clone();
        if self.rng.percent(25) {
            let (z, third) = self.item(0);
            from = format!("{from} {} JOIN {third} ON {z}.a = {y}.b", self.pick(&["INNER", "LEFT", "FULL"]));
            last = z;
        }
        let condition = self.condition(&x, 0);
        format!("SELECT {x}.a, {y}.b, coalesce({y}.n, {x}.n) AS n, {last}.s FROM {from} WHERE {condition}")
    }

    fn aggregate(&mut self, size: usize) -> String {
        let (x, from) = self.item(size - 1);
        let b = self.pick(&[
            "count(*)",
            "count(b)",
            "sum(b)",
            "min(b)",
            "max(b)",
            "count(DISTINCT b)",
            "count(*) FILTER (WHERE n > 1)",
            "bool_or(b > 2)::int",
            "bool_and(b > 0)::int",
            "bit_xor(b)",
            "sum(DISTINCT b) + count(DISTINCT s) + count(*)",
            "percentile_disc(0.5) WITHIN GROUP (ORDER BY b)",
        ]);
        let n = self.pick(&[
            "sum(n)",
            "avg(n)",
            "avg(b)",
            "stddev(n)",
            "max(n)",
            "min(n) FILTER (WHERE b > 1)",
            "scale(sum(n))::numeric",
        ]);
        let text = self.pick(&["max(s)", "min(s)", "left(string_agg(s, '' ORDER BY s DESC), 2)"]);
        let (a, s, groups) = match self.rng.below(7) {
            0 => ("max(a)", &*text, ""),
            1 => ("a % 2", &*text, "GROUP BY 1"),
            2 => ("a", "s", "GROUP BY a, s"),
            3 => {
                ("a + grouping(s)", "s", *self.rng.pick(&["GROUP BY ROLLUP (a, s)", "GROUP BY CUBE (a, s)"]))
            }
            _ => ("a", &*text, "GROUP BY a"),
        };
        let having = self.pick(&[
            "",
            "",
            "",
            "HAVING count(*) > 1",
            "HAVING max(b) >= (SELECT min(a) + 1 FROM keyed)",
        ]);
        let condition = self.condition(&x, 0);
        format!(
            "SELECT {a} AS a, ({b})::int % 5 AS b, trim_scale({n}) AS n, {s} AS s FROM {from} WHERE {condition} {groups} {having}"
        )
    }

    fn with_subquery_in_output(&mut self, size: usize) -> String {
        let (x, from) = self.item(size / 2);
        let (y, rows) = self.subquery(&x, size.div_ceil(2));
        let b = match self.rng.below(4) {
            0 => format!("(SELECT count(*)::int % 5 {rows})"),
            1 => format!("(SELECT {y}.b {rows} ORDER BY {y}.b DESC NULLS LAST LIMIT 1)"),
            2 => format!("(ARRAY(SELECT {y}.b {rows} ORDER BY {y}.b))[2]"),
            _ => format!("({x}.b NOT IN (SELECT {y}.a {rows}))::int"),
        };
        format!("SELECT {x}.a, {b} AS b, {x}.n, {x}.s FROM {from}")
    }

    fn lateral(&mut self, size: usize) -> String {
        let ((x, from), y) = (self.item(size / 2), self.alias());
        let rows = match self.rng.below(4) {
            0 => format!("generate_series(1, {x}.b) {y} (b)"),
            _ => format!("({}) {y}", self.within(&x, |this| this.query(size.div_ceil(2)))),
        };
        format!(
            "SELECT {x}.a, {y}.b, {x}.n, {x}.s FROM {from} {} JOIN LATERAL {rows} ON true",
            self.pick(&["INNER", "LEFT"])
        )
    }

    fn window(&mut self, size: usize) -> String {
        let (_, from) = self.item(size - 1);
        let b = self.pick(&[
            "row_number() OVER (PARTITION BY a ORDER BY b, n, s)",
            "rank() OVER (ORDER BY b DESC NULLS LAST)",
            "count(*) FILTER (WHERE b > 1) OVER (PARTITION BY a, s)",
            "sum(b) OVER (PARTITION BY a % 2 ORDER BY b RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE GROUP)",
        ]);
        let n = self.pick(&[
            "n",
            "n",
            "max(n) OVER (PARTITION BY s)",
            "trim_scale(sum(n) OVER (PARTITION BY a))",
        ]);
        format!("SELECT a, ({b})::int % 5 AS b, {n} AS n, s FROM {from}")
    }
}
