//! A mirror through all that happens to it in time, against the source's rows as each transaction left them.

use weir_testkit::Rng;

use super::*;

#[test]
fn a_mirror_outlives_changes_of_schema_gaps_and_new_definitions() {
    for seed in 0..8 {
        let mut life = Life::begin(seed);
        for _ in 0..40 {
            (0..life.rng.below(3)).for_each(|_| life.write());
            life.undergo_something();
            if life.rng.percent(30) {
                life.check();
            }
        }
        life.check();
    }
}

struct Life {
    session: Session,
    rng: Rng,
    scd_type: u64,
    /// The source's attributes, and their names in the target.
    columns: Vec<(String, String)>,
    /// Makes each name and each definition a new one.
    count: usize,
}

impl Life {
    fn begin(seed: u64) -> Self {
        let (mut session, columns) = (weir_testkit::session(), vec![("a".to_owned(), "a".to_owned())]);
        // A version is `shown` with the columns that it had, and compared as `live` by those that the source still has.
        session.run(
            "CREATE TABLE events (id int PRIMARY KEY, a int) PARTITION BY HASH (id);
             CREATE TABLE part_0 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
             CREATE TABLE part_1 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1);
             CREATE TABLE truth (step serial, id int, shown jsonb, live jsonb, is_current boolean)",
        );
        if seed % 4 >= 2 {
            session.run("SELECT weir.enable_change_feed('events')");
        }
        let mut life = Self { session, rng: Rng::seeded(seed), scd_type: 2 - seed % 2, columns, count: 0 };
        life.define();
        life
    }

    fn define(&mut self) {
        let (scd_type, count) = (self.scd_type, self.count);
        self.session.run(&flow("events", &format!("NULL, {scd_type}, '{count} < 0', replace => true")));
    }

    fn write(&mut self) {
        let (id, value) = (self.rng.below(4), self.rng.below(3));
        let column = &self.rng.pick(&self.columns).0;
        let statement = match self.rng.below(6) {
            0 => format!("DELETE FROM events WHERE id = {id}"),
            _ => format!(
                "INSERT INTO events (id, {column}) VALUES ({id}, nullif({value}, 0))
                 ON CONFLICT (id) DO UPDATE SET {column} = excluded.{column}"
            ),
        };
        self.transact(&statement);
    }

    fn transact(&mut self, statement: &str) {
        let pairs: String = self.columns.iter().map(|(own, stored)| format!(", '{stored}', {own}")).collect();
        let present =
            format!("SELECT id, jsonb_strip_nulls(jsonb_build_object('id', id{pairs})) AS image FROM events");
        let ending = match self.scd_type {
            1 => format!(
                "UPDATE truth t SET shown = shown - ARRAY(SELECT jsonb_object_keys(live)) || image, live = image
                 FROM ({present}) p WHERE p.id = t.id;
                 DELETE FROM truth WHERE id NOT IN (SELECT id FROM events)"
            ),
            _ => format!("UPDATE truth SET is_current = false WHERE (id, live) NOT IN ({present})"),
        };
        self.session.run(&format!(
            "{statement}; {ending};
             INSERT INTO truth (id, shown, live, is_current) SELECT id, image, image, true FROM ({present}) p
             WHERE id NOT IN (SELECT id FROM truth WHERE is_current)"
        ));
    }

    fn undergo_something(&mut self) {
        self.count += 1;
        let (id, new, at) =
            (self.rng.below(4), format!("c{}", self.count), self.rng.below(self.columns.len()));
        let (column, stored) = self.columns[at].clone();
        let refresh = "SELECT weir.refresh('h')";
        match self.rng.below(12) {
            0 => {
                let default = format!("'{{\"{new}\": 1}}'");
                self.session.run(&format!(
                    "ALTER TABLE events ADD {new} int DEFAULT 1;
                     UPDATE truth SET shown = shown || {default}, live = live || {default}"
                ));
                self.columns.push((new.clone(), new));
            }
            1 => {
                self.columns.push((new.clone(), new.clone()));
                self.transact(&format!("ALTER TABLE events ADD {new} int DEFAULT 2 + 0 * random()"));
            }
            2 if self.columns.len() > 1 => {
                self.session.run(refresh);
                self.session.run(&format!(
                    "ALTER TABLE events DROP {column}; UPDATE truth SET live = live - '{stored}'"
                ));
                self.columns.remove(at);
            }
            3 => {
                self.session.run(&format!("ALTER TABLE events RENAME {column} TO {new}"));
                self.columns[at].0 = new;
            }
            4 => self.transact(&format!("ALTER TABLE events ALTER {column} TYPE bigint USING {column} % 2")),
            5 => {
                self.session.run(&GAP.replace("'events'", "'part_0'"));
                self.transact(&format!("UPDATE events SET {column} = {id}"));
                self.session.run(refresh);
            }
            6 => self.define(),
            7 => {
                self.session
                    .run(&format!("DELETE FROM events WHERE id = {id}; DELETE FROM truth WHERE id = {id}"));
                self.session.run(&format!("SELECT weir.erase_key('h', '{{\"id\": {id}}}')"));
            }
            8 => {
                self.transact("ALTER TABLE events DETACH PARTITION part_1");
                self.transact(
                    "ALTER TABLE events ATTACH PARTITION part_1 FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
                );
            }
            9 => {
                if let Err(error) = self.session.try_rows("SELECT weir.refresh('h', full_refresh => true)") {
                    error.assert("55000", "would lose history");
                }
            }
            _ => self.session.run(refresh),
        }
    }

    fn check(&mut self) {
        self.session.run("SELECT weir.refresh('h')");
        self.session.assert_same(
            "SELECT jsonb_strip_nulls(image) - '{__start_at,__end_at}'::text[], image ->> '__end_at' IS NULL,
                    rank() OVER (PARTITION BY id ORDER BY (image ->> '__start_at')::timestamptz)
             FROM h, to_jsonb(h) image",
            "SELECT shown, is_current, rank() OVER (PARTITION BY id ORDER BY step) FROM truth",
        );
        self.session.assert_rows("SELECT * FROM weir.verify('h') WHERE difference <> 'unverifiable'", &[]);
    }
}
