//! A dimension and its facts through all that happens to them in time, against a recomputation from every event.

use weir_testkit::{Cluster, Rng, Session, session};

use super::{FOREIGN_KEY, TIMED, define};

const GAP: &str = "UPDATE pg_trigger SET tgenabled = 'D' WHERE tgrelid = 'events'::regclass; GRANT SELECT ON events TO PUBLIC";

#[test]
fn a_star_outlives_changes_of_schema_purges_backfills_and_new_definitions() {
    for seed in 0..8 {
        let mut life = Life::begin(seed);
        for _ in 0..40 {
            (0..life.rng.below(4)).for_each(|_| life.log_event("events"));
            life.sell();
            life.undergo_something();
            if life.rng.percent(40) {
                life.check();
            }
        }
        life.check();
    }
}

struct Life {
    session: Session,
    rng: Rng,
    is_type_2: bool,
    ignores_nulls: bool,
    /// The log's attributes, and their names in the dimension and in `truth`, which holds every event.
    columns: Vec<(String, String)>,
    /// Makes each name and each definition a new one.
    count: usize,
    story: Vec<String>,
}

impl Life {
    fn begin(seed: u64) -> Self {
        let (is_type_2, ignores_nulls) = (seed.is_multiple_of(2), seed % 4 >= 2);
        let columns = ["a", "b"].map(|name| (name.to_owned(), name.to_owned())).to_vec();
        let (session, rng, story) = (session(), Rng::seeded(seed), vec![format!("-- seed {seed}")]);
        let mut life = Self { session, rng, is_type_2, ignores_nulls, columns, count: 0, story };
        life.run(
            "CREATE TABLE events (id int, seq int, is_gone boolean, a int, b int); CREATE TABLE truth (LIKE events);
             CREATE TABLE erased (id int, through int); CREATE TABLE sales (sale int PRIMARY KEY, who int, at int)",
        );
        let is_partitioned = seed % 8 >= 4;
        if is_partitioned {
            let validity = if is_type_2 { ", __start_at bigint, __end_at bigint" } else { "" };
            life.run(&format!(
                "CREATE TABLE dim (dim_key bigserial, id bigint, a bigint, b bigint{validity}) PARTITION BY HASH (id);
                 CREATE TABLE dim_0 PARTITION OF dim FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                 CREATE TABLE dim_1 PARTITION OF dim FOR VALUES WITH (MODULUS 2, REMAINDER 1)"
            ));
        }
        life.define_flow("events", "");
        life.run(&define(&if is_type_2 { TIMED.to_owned() } else { super::UNTIMED.to_owned() }, ""));
        if !is_partitioned {
            life.run(FOREIGN_KEY);
        }
        life
    }

    fn run(&mut self, sql: &str) {
        self.story.push(format!("{sql};"));
        self.session.try_rows(sql).unwrap_or_else(|error| panic!("{}\n{error}", self.story.join("\n")));
    }

    fn define_flow(&mut self, source: &str, more: &str) {
        self.count += 1;
        self.run(&format!(
            "SELECT weir.create_auto_cdc_flow('dim', '{source}', '{{id}}', 'seq', {}, 'is_gone AND {} > 0', \
             except_columns => '{{seq,is_gone}}', ignore_null_updates => {}, surrogate_key => 'dim_key'{more})",
            1 + usize::from(self.is_type_2),
            self.count,
            self.ignores_nulls
        ));
    }

    /// The columns of an event, as the log and as `truth` call them.
    fn names(&self) -> (String, String) {
        let start = || "id, seq, is_gone".to_owned();
        self.columns.iter().fold((start(), start()), |all, it| (all.0 + ", " + &it.0, all.1 + ", " + &it.1))
    }

    fn log_event(&mut self, table: &str) {
        let (id, seq, is_gone) = (self.rng.below(3), self.rng.below(60), self.rng.percent(15));
        let values: String =
            self.columns.iter().map(|_| *self.rng.pick(&[", 1", ", 2", ", NULL::int"])).collect();
        let (logged, kept) = self.names();
        self.run(&format!(
            "WITH new AS (INSERT INTO truth ({kept}) SELECT {id}, {seq}, {is_gone}{values} \
             WHERE NOT EXISTS (SELECT FROM truth WHERE (id, seq) = ({id}, {seq})) \
             AND NOT EXISTS (SELECT FROM erased WHERE id = {id} AND through >= {seq}) RETURNING {kept}) \
             INSERT INTO {table} ({logged}) TABLE new"
        ));
    }

    fn sell(&mut self) {
        let (sale, who, at) = (self.rng.below(12), self.rng.below(4), self.rng.below(60));
        self.run(&format!(
            "INSERT INTO sales VALUES ({sale}, {who}, {at}) ON CONFLICT (sale) DO UPDATE SET at = excluded.at"
        ));
    }

    fn undergo_something(&mut self) {
        self.count += 1;
        let (id, new, at) =
            (self.rng.below(3), format!("c{}", self.count), self.rng.below(self.columns.len()));
        let ((logged, kept), (column, stored)) = (self.names(), self.columns[at].clone());
        let is_logged = "(id, seq) IN (SELECT id, seq FROM events)";
        let is_renamed = logged != kept;
        match self.rng.below(16) {
            0 => {
                let default = self.rng.pick(&["NULL", "1"]);
                self.run(&format!("ALTER TABLE events ADD {new} int DEFAULT {default}"));
                self.run(&format!("ALTER TABLE truth ADD {new} int DEFAULT {default}"));
                self.run(&format!("ALTER TABLE truth ALTER {new} DROP DEFAULT"));
                self.columns.push((new.clone(), new));
            }
            1 => {
                self.run(&format!("ALTER TABLE events ADD {new} int DEFAULT 2 + 0 * random()"));
                self.run(&format!("ALTER TABLE truth ADD {new} int; UPDATE truth SET {new} = 2 WHERE {is_logged}"));
                self.columns.push((new.clone(), new));
            }
            2 if self.columns.len() > 1 => {
                self.run(&format!("SELECT weir.refresh('dim'); ALTER TABLE events DROP {column}"));
                self.columns.remove(at);
            }
            3 if !is_renamed => {
                self.run(&format!("ALTER TABLE events RENAME {column} TO {new}"));
                self.columns[at].0 = new;
            }
            3 => {
                for (column, stored) in self.columns.clone().iter().filter(|it| it.0 != it.1) {
                    self.run(&format!("ALTER TABLE dim RENAME {stored} TO {column}"));
                    self.run(&format!("ALTER TABLE truth RENAME {stored} TO {column}"));
                }
                self.columns.iter_mut().for_each(|it| it.1 = it.0.clone());
            }
            4 => {
                let column = *self.rng.pick(&["events ALTER id", "events ALTER seq", "sales ALTER at", "sales ALTER who"]);
                self.run(&format!("ALTER TABLE {column} TYPE bigint"));
            }
            5 => self.run(&format!("ALTER TABLE events ALTER {column} TYPE bigint")),
            6 if self.rng.percent(30) => self.run(&format!("DELETE FROM events WHERE seq < {}", 10 * id + 10)),
            7 => self.run(&format!("INSERT INTO events ({logged}) SELECT {kept} FROM truth WHERE id = {id}")),
            8 => self.run(&format!(
                "UPDATE events SET {column} = 3 WHERE seq % 3 = {id}; \
                 UPDATE truth SET {stored} = 3 WHERE seq % 3 = {id} AND {is_logged}"
            )),
            9 => {
                self.run(GAP);
                self.log_event("events");
                self.run("SELECT weir.refresh('dim')");
            }
            10 => {
                self.story.push("SELECT weir.refresh('dim', full_refresh => true);".to_owned());
                if let Err(error) = self.session.try_rows("SELECT weir.refresh('dim', full_refresh => true)") {
                    error.assert("55000", "would lose history");
                }
            }
            11 => self.define_flow("events", ", name => 'dim', replace => true"),
            12 if !is_renamed => {
                self.run("SELECT weir.refresh('dim'); SELECT weir.drop_flow('dim', 'dim')");
                self.log_event("events");
                self.define_flow("events", ", name => 'dim'");
            }
            13 if !is_renamed && self.rng.percent(40) => {
                self.run("CREATE TABLE archive (LIKE events)");
                (0..4).for_each(|_| self.log_event("archive"));
                self.define_flow("archive", ", once => true");
                self.run("DROP TABLE archive");
            }
            14 => self.run(&format!(
                "DELETE FROM events WHERE id = {id}; SELECT weir.erase_key('dim', '{{\"id\": {id}}}'); \
                 WITH gone AS (DELETE FROM truth WHERE id = {id} RETURNING id, seq) INSERT INTO erased TABLE gone"
            )),
            15 if self.rng.percent(15) => {
                let copy = Cluster::shared().create_empty_database();
                copy.psql(&self.session.database().program("pg_dump").run()).run();
                self.session = copy.connect();
                self.story.push("-- restored from a dump".to_owned());
            }
            _ => self.run("SELECT weir.refresh('dim')"),
        }
    }

    fn check(&mut self) {
        self.run("SELECT weir.refresh('facts')");
        let first = match self.ignores_nulls {
            true => {
                "(SELECT coalesce(max(seq), -1) FROM truth d WHERE d.id = t.id AND d.seq < t.seq AND is_gone) + 1"
            }
            false => "t.seq",
        };
        let versions = format!(
            "WITH shown AS (
                 SELECT id, seq, CASE WHEN NOT is_gone THEN (
                     SELECT jsonb_object_agg(key, value ORDER BY e.seq)
                     FROM truth e, jsonb_each(jsonb_strip_nulls(to_jsonb(e)) - 'seq' - 'is_gone')
                     WHERE e.id = t.id AND e.seq BETWEEN {first} AND t.seq) END AS shown
                 FROM truth t),
             marked AS (SELECT *, lag(shown) OVER (PARTITION BY id ORDER BY seq) AS former FROM shown)
             SELECT shown, seq, lead(seq) OVER (PARTITION BY id ORDER BY seq) AS next
             FROM marked WHERE shown IS DISTINCT FROM former"
        );
        let row = "jsonb_strip_nulls(to_jsonb(dim)) - '{dim_key,__is_inferred,__start_at,__end_at}'::text[]";
        let (stored, expected, order) = match self.is_type_2 {
            true => (
                ", __start_at, __end_at",
                "* FROM versions WHERE true",
                "ORDER BY CASE WHEN __start_at <= at THEN __start_at END DESC NULLS LAST, __start_at",
            ),
            false => ("", "shown FROM versions WHERE next IS NULL", ""),
        };
        for (left, right) in [
            (
                format!("SELECT {row}{stored} FROM dim WHERE NOT __is_inferred"),
                format!("WITH versions AS ({versions}) SELECT {expected} AND shown IS NOT NULL"),
            ),
            (
                "TABLE facts".to_owned(),
                format!(
                    "SELECT *, coalesce((SELECT dim_key FROM dim WHERE id = who {order} LIMIT 1), 0) FROM sales"
                ),
            ),
            (
                "SELECT count(*) FROM weir.verify('dim') WHERE difference <> 'unverifiable'".to_owned(),
                "SELECT 0".to_owned(),
            ),
        ] {
            let [mut left, mut right] = [left, right].map(|sql| self.session.rows(&sql));
            left.sort();
            right.sort();
            assert_eq!(left, right, "{}", self.story.join("\n"));
        }
    }
}
