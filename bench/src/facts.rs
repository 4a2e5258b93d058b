//! Loading facts with four lookups, beside hand-written placeholder inserts, joins and `MERGE`.

use std::ops::RangeInclusive;

use weir_testkit::Session;

use crate::harness::{Bench, Workload, assert_agree, interleave, time};
use crate::report::Figure;

/// Each dimension's name, members, and versions of a member.
const DIMENSIONS: [(&str, u64, u64); 3] =
    [("customer", 100_000, 2), ("product", 10_000, 2), ("promotion", 100, 1)];

const CREATE_FLOW: &str = r#"
    SELECT weir.create_date_dimension('day', '2026-01-01', '2026-12-31');
    SELECT weir.create_fact_flow('facts', 'TABLE sales', '{id,line}',
        '[{"dimension": "customer", "on": {"id": "customer"}, "at": "at", "as": "customer_key"},
          {"dimension": "product", "on": {"id": "product"}, "at": "at", "as": "product_key"},
          {"dimension": "promotion", "on": {"id": "promotion"}, "as": "promotion_key"},
          {"dimension": "day", "on": {"date": "at"}, "as": "day_key"}]')"#;

const LOOKED_UP: &str = "
    SELECT b.*, c.key AS customer_key, p.key AS product_key, m.key AS promotion_key, d.date_key AS day_key
    FROM batch b
    JOIN customer c ON c.id = b.customer AND b.at >= c.__start_at AND (b.at < c.__end_at OR c.__end_at IS NULL)
    JOIN product p ON p.id = b.product AND b.at >= p.__start_at AND (b.at < p.__end_at OR p.__end_at IS NULL)
    JOIN promotion m ON m.id = b.promotion
    JOIN day d ON d.date = b.at::date";

const INDEXES: &str = "
    ALTER TABLE facts ADD PRIMARY KEY (id, line);
    CREATE INDEX ON facts (customer_key, at); CREATE INDEX ON facts (product_key, at); CREATE INDEX ON facts (promotion_key)";

const FOREIGN_KEYS: &str = "
    ALTER TABLE facts ADD FOREIGN KEY (customer_key) REFERENCES customer, ADD FOREIGN KEY (product_key) REFERENCES product,
                      ADD FOREIGN KEY (promotion_key) REFERENCES promotion, ADD FOREIGN KEY (day_key) REFERENCES day";

pub fn workloads() -> Vec<Workload> {
    vec![Workload::new("facts/batches", batches)]
}

fn batches(bench: &Bench) -> Vec<Figure> {
    let stored = bench.scaled(5_000_000);
    let mut sides = [Side::ours(bench.ours(), stored), Side::by_hand(bench.baseline(), stored)];
    let mut figures = Vec::new();
    for (case, preparation) in [("", "VACUUM ANALYZE"), (" with foreign keys", FOREIGN_KEYS)] {
        sides.iter_mut().for_each(|side| side.session.run(preparation));
        for size in [1_000, 100_000] {
            let runs = if size == 1_000 { bench.runs * 5 } else { bench.runs };
            let [[ours], [by_hand]] = interleave(runs, &mut sides, |side, _| [side.load(size)]);
            figures.push(
                Figure::faster(format!("{size}{case}"), ours, by_hand, 2.0).note("the baseline is prepared"),
            );
        }
    }
    let [ours, by_hand] = &mut sides;
    let named = "SELECT f.id, line, amount, c.id, c.__start_at, p.id, p.__start_at, m.id, day_key FROM facts f
                 JOIN customer c ON c.key = customer_key JOIN product p ON p.key = product_key JOIN promotion m ON m.key = promotion_key";
    assert_agree(&mut ours.session, &mut by_hand.session, named);
    figures
}

/// Four lines to an order, and a sale every six seconds. With `strangers`, one customer in a hundred is unknown.
fn sales(numbers: RangeInclusive<u64>, strangers: bool) -> String {
    let [customers, products, promotions] = DIMENSIONS.map(|(_, members, _)| members);
    format!(
        "SELECT i / 4 AS id, (i % 4)::int AS line,
                (CASE WHEN {strangers} AND i / 4 % 100 = 0 THEN -i / 4 ELSE abs(hashint8(i / 4)::bigint) % {customers} END)::int AS customer,
                (abs(hashint8(i)::bigint) % {products})::int AS product, (i % {promotions})::int AS promotion,
                timestamptz '2026-01-01' + i / 4 * interval '24 seconds' AS at, (i % 1000)::numeric(10, 2) AS amount
         FROM generate_series({}::bigint, {}) i",
        numbers.start(),
        numbers.end()
    )
}

fn events(members: u64, versions: u64) -> String {
    format!(
        "SELECT id, 'name ' || id || version AS name, timestamptz '2025-12-01' + version * (31 + id % 60) * interval '1 day' AS changed_at
         FROM generate_series(0, {members} - 1) id, generate_series(0, {versions} - 1) version"
    )
}

struct Side {
    session: Session,
    /// The baseline's prepared statements.
    steps: Vec<String>,
    received: u64,
}

impl Side {
    fn ours(mut session: Session, stored: u64) -> Self {
        for (name, members, versions) in DIMENSIONS {
            session.run(&format!(
                "CREATE TABLE {name}_events AS {};
                 SELECT weir.create_auto_cdc_flow('{name}', '{name}_events', '{{id}}', 'changed_at', {versions},
                                                  except_columns => '{{changed_at}}', surrogate_key => 'key')",
                events(members, versions)
            ));
        }
        session.run(&format!(
            "CREATE TABLE sales AS {}; CREATE INDEX ON sales USING brin (id)",
            sales(1..=stored, false)
        ));
        session.run(CREATE_FLOW);
        Self { session, steps: Vec::new(), received: stored }
    }

    fn by_hand(mut session: Session, stored: u64) -> Self {
        let mut statements = Vec::new();
        for (name, members, versions) in DIMENSIONS {
            session.run(&format!(
                "CREATE TABLE {name} (key bigint GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY, id int, name text, __start_at timestamptz,
                                      __end_at timestamptz, __is_inferred boolean DEFAULT false, UNIQUE (id, __start_at));
                 INSERT INTO {name} (id, name, __start_at, __end_at)
                 SELECT *, lead(changed_at) OVER (PARTITION BY id ORDER BY changed_at) FROM ({}) e",
                events(members, versions)
            ));
            statements.push(format!(
                "INSERT INTO {name} (id, __start_at, __is_inferred) SELECT DISTINCT b.{name}, timestamptz '-infinity', true
                 FROM batch b WHERE NOT EXISTS (SELECT FROM {name} d WHERE d.id = b.{name})"
            ));
        }
        let days = |first: &str, last: &str| {
            format!(
                "SELECT to_char(d, 'YYYYMMDD')::int, d::date FROM generate_series({first}, {last}, interval '1 day') d"
            )
        };
        statements.push(format!(
            "INSERT INTO day {}",
            days("(SELECT max(date) + 1 FROM day)", "(SELECT max(at) FROM batch)")
        ));
        let columns = [
            "customer",
            "product",
            "promotion",
            "at",
            "amount",
            "customer_key",
            "product_key",
            "promotion_key",
            "day_key",
        ];
        statements.push(format!(
            "MERGE INTO facts f USING ({LOOKED_UP}) n ON (f.id, f.line) = (n.id, n.line)
             WHEN MATCHED THEN UPDATE SET {} WHEN NOT MATCHED THEN INSERT VALUES (n.id, n.line, n.{})",
            columns.map(|it| format!("{it} = n.{it}")).join(", "),
            columns.join(", n.")
        ));
        session.run(&format!(
            "CREATE UNLOGGED TABLE batch AS {};
             CREATE TABLE day (date_key int PRIMARY KEY, date date UNIQUE); INSERT INTO day {};
             ANALYZE; CREATE TABLE facts AS {LOOKED_UP} ORDER BY b.id, line; {INDEXES}",
            sales(1..=stored, false),
            days("date '2026-01-01'", "(SELECT greatest(max(at), '2026-12-31') FROM batch)")
        ));
        let steps = (0..statements.len()).map(|at| format!("step_{at}")).collect::<Vec<_>>();
        steps.iter().zip(statements).for_each(|(step, sql)| session.run(&format!("PREPARE {step} AS {sql}")));
        Self { session, steps, received: stored }
    }

    /// Nine sales in ten are new, and the others correct the latest ones. The baseline is handed its batch.
    fn load(&mut self, size: u64) -> f64 {
        let (last, corrected) = (self.received, size / 10);
        self.received += size - corrected;
        let new = sales(last + 1..=self.received, true);
        let latest = format!("id >= {} AND id * 4 + line > {}", (last - corrected) / 4, last - corrected);
        if self.steps.is_empty() {
            self.session.run(&format!(
                "UPDATE sales SET amount = amount + 1 WHERE {latest}; INSERT INTO sales {new}"
            ));
            return time(&mut self.session, "SELECT weir.refresh('facts', upstream => false)");
        }
        self.session.run(&format!(
            "TRUNCATE batch; INSERT INTO batch SELECT id, line, customer, product, promotion, at, amount + 1 FROM facts WHERE {latest};
             INSERT INTO batch {new}; ANALYZE batch"
        ));
        // Planned off the clock, as a job that keeps its plans would be.
        self.steps.iter().for_each(|step| self.session.run(&format!("EXPLAIN EXECUTE {step}")));
        time(&mut self.session, &self.steps.iter().map(|step| format!("EXECUTE {step};")).collect::<String>())
    }
}
