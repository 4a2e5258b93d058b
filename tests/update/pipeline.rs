//! A database with some of everything that is stored, and what must hold of it in a later version.

use weir_testkit::{Folder, Session};

pub const OWNER: &str = "analyst";

const VIEWS: [(&str, &str); 4] = [
    ("totals", "SELECT customer, count(*), avg(amount), max(amount) FROM orders GROUP BY 1"),
    (
        "ranked",
        "SELECT id, name, rank() OVER (PARTITION BY customer ORDER BY amount) FROM orders JOIN names USING (customer)",
    ),
    (
        "idle",
        "SELECT name FROM names n WHERE NOT EXISTS (SELECT FROM orders o WHERE o.customer = n.customer AND amount > 250)",
    ),
    ("stacked", "SELECT count(*), count(__end_at) AS closed FROM history"),
];

/// What users see of the stored state. An update changes none of it.
const STATE: [&str; 12] = [
    "SELECT id, customer, amount, day, _change_type, _commit_version, _commit_timestamp FROM orders_changes",
    "SELECT id, amount, __start_at, __end_at FROM history",
    "TABLE people",
    "TABLE facts",
    "TABLE lake",
    "TABLE weir.flows",
    "TABLE weir.files",
    "TABLE weir.quarantine",
    "TABLE weir.expectation_results",
    "SELECT dataset, status, error FROM weir.refresh_log",
    "SELECT dataset, kind, schedule, time_zone, time_limit, notify_channel, status = 'paused' FROM weir.datasets",
    "SELECT dataset, path, snapshot, files FROM weir.exports",
];

pub struct Pipeline {
    folder: Folder,
    rounds: i32,
    /// The rows of [`STATE`] as the released version showed them.
    state: Vec<Vec<String>>,
    definitions: Vec<String>,
}

impl Pipeline {
    /// It leaves changes and files unread.
    pub fn create(s: &mut Session) -> Self {
        let folder = Folder::new(s);
        folder.write("in/whole.csv", "n\n1\n2\n");
        folder.write("in/growing.csv", "n\n3\n");
        s.database().create_role(OWNER);
        s.run(&include_str!("pipeline.sql").replace(":folder", &folder.to_string()).replace(":owner", OWNER));
        for (name, query) in VIEWS {
            s.run(&format!("SELECT weir.create_materialized_view('{name}', '{query}', 'incremental')"));
        }
        s.run(&format!("ALTER TABLE totals OWNER TO {OWNER}"));

        let mut pipeline = Self { folder, rounds: 0, state: Vec::new(), definitions: Vec::new() };
        pipeline.trade(s);
        s.run("SELECT weir.refresh_all()");
        pipeline.trade(s);
        pipeline.folder.write("in/new.csv", "n\n4\n");
        pipeline.folder.append("in/growing.csv", "5\n");
        pipeline.state = STATE.iter().map(|query| sorted(s, query)).collect();
        pipeline.definitions = definitions(s);
        pipeline
    }

    /// Five new orders, one more that goes to quarantine, updates and a delete.
    pub fn trade(&mut self, s: &mut Session) {
        self.rounds += 1;
        let first = self.rounds * 10;
        s.run(&format!(
            "INSERT INTO orders SELECT n, n % 3, n * 10, date '2026-01-01' + n FROM generate_series({first}, {first} + 4) n;
             INSERT INTO orders VALUES ({first} + 5, 7, -1);
             UPDATE orders SET amount = amount + 1000 WHERE id = {first} - 9;
             DELETE FROM orders WHERE id = {first} - 8;
             INSERT INTO visits VALUES ({first}, 1, timestamptz '2026-01-01' + {first} * interval '1 minute')"
        ));
    }

    pub fn assert_goes_on(&mut self, s: &mut Session) {
        for (query, before) in STATE.iter().zip(&self.state) {
            let now = sorted(s, query);
            assert!(
                !before.is_empty() && before.iter().all(|row| now.contains(row)),
                "{query}: {before:?} became {now:?}"
            );
        }
        assert_eq!(definitions(s), self.definitions);

        // Old events come again: of a deleted key, of an erased one, and of one that was erased from quarantine.
        s.run("INSERT INTO events VALUES (2, 'late', 5, false), (3, 'secret', 1, false), (4, NULL, 1, false), (1, 'Anna', 2, false)");
        let recomputed =
            "SELECT dataset FROM weir.refresh_all() WHERE strategy = 'full' ORDER BY dataset::text";
        s.assert_rows(recomputed, &["copied", "recomputed"]);
        self.assert_right(s);

        self.trade(s);
        s.assert_rows(recomputed, &["copied", "recomputed"]);
        self.assert_right(s);
        s.assert_rows("SELECT snapshot FROM weir.exports", &["1"]);

        s.run("ALTER TABLE orders ALTER amount TYPE bigint, ADD note text");
        s.run("SELECT weir.refresh(dataset, full_refresh => true) FROM unnest('{people,latest,totals}'::regclass[]) dataset");
        s.run("SELECT weir.refresh_all()");
        self.assert_right(s);
    }

    fn assert_right(&self, s: &mut Session) {
        for (name, query) in VIEWS {
            s.assert_same(&format!("TABLE {name}"), query);
        }
        for dataset in ["recomputed", "facts", "days", "loaded"] {
            s.assert_rows(&format!("SELECT * FROM weir.verify('{dataset}')"), &[]);
        }
        let (orders, rounds) = ("SELECT id, customer, amount, day FROM orders", self.rounds);
        s.assert_same("SELECT id, customer, amount, day FROM copied", orders);
        s.assert_same("SELECT id, customer, amount, day FROM history WHERE __end_at IS NULL", orders);
        s.assert_same("SELECT id FROM visit_facts", "SELECT id FROM visits");
        // Each round but the first closes two versions.
        s.assert_rows("SELECT count(__end_at) FROM history", &[&(2 * (rounds - 1)).to_string()]);
        s.assert_rows("SELECT count(*) FROM appended WHERE id < 1000", &[&(6 * rounds - 1).to_string()]);
        s.assert_rows(
            "SELECT dataset, count(*) FROM weir.quarantine GROUP BY 1",
            &[&format!("appended|{rounds}")],
        );
        s.assert_rows("SELECT id, name FROM latest ORDER BY 1", &["1|Anna"]);
        s.assert_rows(
            "SELECT id, name, __start_at, __end_at FROM people ORDER BY 1, 3",
            &["1|Ann|1|2", "1|Anna|2|NULL", "2|Bob|1|5", "2|late|5|9"],
        );
        s.assert_rows("SELECT n FROM loaded ORDER BY 1", &["1", "2", "3", "4", "5"]);
        crate::export::assert_adds_up(
            s,
            format!("{}/out", self.folder),
            "orders",
            "id, customer, amount, day",
        );
        s.run("DROP TABLE seen");
    }
}

fn sorted(s: &mut Session, query: &str) -> Vec<String> {
    s.rows(&format!("SELECT ROW(t.*)::text FROM ({query}) t ORDER BY 1"))
}

fn definitions(s: &mut Session) -> Vec<String> {
    s.rows("SELECT weir.definition(dataset) FROM weir.datasets ORDER BY 1")
}
