//! The same refresh of each kind of dataset, by each of the ways that users start one.

use weir_testkit::{Folder, Session};

use crate::harness::{Bench, Workload, interleave, time};
use crate::report::Figure;

const TABLES: &str = "
    CREATE TABLE customers AS SELECT n AS id, n % 20 AS region FROM generate_series(0, 999) n;
    ALTER TABLE customers ADD PRIMARY KEY (id);
    CREATE TABLE orders (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, customer int, amount int);
    SELECT weir.create_auto_cdc_flow('members', 'customers', '{id}', surrogate_key => 'key')";

/// Each with what a script calls it, and the call that makes it.
const KINDS: [(&str, &str, &str); 5] = [
    (
        "view",
        "MATERIALIZED VIEW",
        "create_materialized_view('result', 'SELECT o.id, region FROM orders o JOIN customers c ON c.id = customer')",
    ),
    ("history", "STREAMING TABLE", "create_auto_cdc_flow('result', 'orders', '{id}', scd_type => 2)"),
    ("append", "STREAMING TABLE", "create_append_flow('result', 'orders')"),
    (
        "facts",
        "STREAMING TABLE",
        r#"create_fact_flow('result', 'TABLE orders', '{id}', '[{"dimension": "members", "on": {"id": "customer"}, "as": "key"}]')"#,
    ),
    ("files", "STREAMING TABLE", "create_file_flow('result', 'FOLDER')"),
];

/// What a way may add to the call of the function, in milliseconds, besides a tenth.
const ALLOWANCE: f64 = 20.0;

#[derive(Clone, Copy, Debug)]
enum Way {
    Function,
    Script,
    /// By the duration that pg_cron records. It connects anew for each run, and leaves the time for that out.
    Cron,
    /// Stands in for pg_cron where that is missing.
    NewConnection,
    /// By the duration in the log, as a schedule decides when it starts.
    Worker,
}

pub fn workloads() -> Vec<Workload> {
    let workload = |(name, noun, create)| {
        Workload::new(format!("interfaces/{name}"), move |bench| {
            let with_cron = start_with_cron(bench);
            let (bench, outside) =
                with_cron.as_ref().map_or((bench, Way::NewConnection), |it| (it, Way::Cron));
            let sizes = [10, bench.scaled(100_000)].into_iter();
            sizes.flat_map(|rows| compare(bench, outside, noun, create, rows)).collect()
        })
    };
    KINDS.map(workload).into()
}

/// Before version 1.5, a job could start only once a minute.
fn start_with_cron(bench: &Bench) -> Option<Bench> {
    let is_recent = "SELECT default_version >= '1.5' FROM pg_available_extensions WHERE name = 'pg_cron'";
    let with_cron = (bench.admin().rows(is_recent) == ["t"]).then(|| bench.preloading("pg_weir,pg_cron"))?;
    with_cron.admin().run("CREATE EXTENSION pg_cron");
    Some(with_cron)
}

fn compare(bench: &Bench, outside: Way, noun: &str, create: &str, rows: u64) -> Vec<Figure> {
    let mut s = bench.ours();
    let (folder, mut batches) = (Folder::new(&s), 0);
    let mut arrive = |s: &mut Session| {
        let batch =
            format!("SELECT n % 1000 AS customer, n + {batches} AS amount FROM generate_series(1, {rows}) n");
        batches += 1;
        s.run(&match create.contains("FOLDER") {
            true => format!("COPY ({batch}) TO '{folder}/{batches}.csv' (FORMAT csv, HEADER)"),
            false => format!("INSERT INTO orders (customer, amount) {batch}"),
        });
        (batches * rows).to_string()
    };
    s.run(TABLES);
    arrive(&mut s);
    s.run(&format!("SELECT weir.{}; ANALYZE", create.replace("FOLDER", &folder.to_string())));
    let mut ways = [Way::Function, Way::Script, outside, Way::Worker];
    let [[function], others @ ..] = interleave(bench.runs, &mut ways, |way, _| {
        let (total, call) = (arrive(&mut s), "SELECT weir.refresh('result')");
        let elapsed = match way {
            Way::Function => time(&mut s, call),
            Way::Script => time(&mut s, &format!("SELECT weir.apply('REFRESH {noun} result')")),
            Way::NewConnection => time(&mut s.another(), call),
            Way::Cron => by_cron(&mut bench.admin(), s.database().name(), call),
            Way::Worker => by_worker(&mut s),
        };
        s.assert_rows("SELECT count(*) FROM result", &[&total]);
        [elapsed]
    });
    let figure = |(way, [ours]): (&Way, [f64; 1])| {
        Figure::at_most(format!("{rows} rows, {way:?}"), ours, function * 1.1 + ALLOWANCE)
            .note(format!("by the function {function:.2} ms"))
    };
    ways[1..].iter().zip(others).map(figure).collect()
}

fn by_cron(admin: &mut Session, database: &str, call: &str) -> f64 {
    let job = admin.value(&format!(
        "BEGIN; SELECT cron.schedule_in_database('job', '1 second', $${call}$$, '{database}')"
    ));
    admin.run("UPDATE cron.job SET nodename = current_setting('unix_socket_directories'); COMMIT");
    let runs = format!("FROM cron.job_run_details WHERE jobid = {job}");
    admin.wait_for(&format!("SELECT status {runs} ORDER BY runid LIMIT 1"), &["succeeded"]);
    admin.run("SELECT cron.unschedule('job')");
    let first =
        format!("SELECT extract(epoch FROM end_time - start_time) * 1000 {runs} ORDER BY runid LIMIT 1");
    admin.value(&first).parse().expect("a number")
}

fn by_worker(s: &mut Session) -> f64 {
    let start = s.value("SELECT clock_timestamp()");
    let logged = format!("FROM weir.refresh_log WHERE is_scheduled AND started_at > '{start}'");
    s.run("SELECT weir.set_schedule('result', 'continuous')");
    s.wait_for(&format!("SELECT count(*) {logged}"), &["1"]);
    s.run("SELECT weir.set_schedule('result', NULL)");
    s.value(&format!("SELECT extract(epoch FROM duration) * 1000 {logged}")).parse().expect("a number")
}
