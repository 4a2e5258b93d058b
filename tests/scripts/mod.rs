//! `weir.apply` and `weir.definition`.

mod changes;
mod databricks;
mod definition;
mod examples;
mod order;
mod sessions;
mod statements;

use weir_testkit::{Cluster, Folder, Session, SqlError};

fn empty() -> Session {
    Cluster::shared().create_database().connect()
}

/// With the tables that most scripts here read.
fn with_sources() -> Session {
    let mut s = empty();
    s.run(
        "CREATE TABLE items (id int PRIMARY KEY, kind text, price int);
         INSERT INTO items VALUES (1, 'a', 10), (2, 'a', 20), (3, 'b', -5);
         CREATE TABLE events (id int, value text, op text, at int);
         INSERT INTO events VALUES (1, 'x', 'put', 1), (1, 'y', 'put', 2), (2, 'z', 'put', 1), (2, NULL, 'del', 3)",
    );
    s
}

fn call(script: &str, arguments: &str) -> String {
    format!("SELECT * FROM weir.apply($script${script}$script${arguments})")
}

#[track_caller]
fn apply(s: &mut Session, script: &str) -> Vec<String> {
    s.rows(&call(script, ""))
}

#[track_caller]
fn refusal(s: &mut Session, script: &str) -> SqlError {
    s.error(&call(script, ""))
}

#[track_caller]
fn assert_unchanged(s: &mut Session, script: &str, arguments: &str) {
    let before = catalog(s);
    let steps = s.rows(&call(script, arguments));
    assert!(!steps.is_empty(), "no steps for\n{script}");
    assert!(
        steps.iter().all(|it| it.ends_with("|unchanged") || it.ends_with("|run")),
        "{steps:?} for\n{script}"
    );
    assert_eq!(catalog(s), before, "{script}");
}

/// Each row of the catalog that a definition or a refresh writes, with its place, which any write moves.
fn catalog(s: &mut Session) -> Vec<String> {
    let tables = ["datasets", "flows", "inputs", "expectations", "schedules", "refresh_log"];
    tables.iter().flat_map(|table| s.rows(&format!("SELECT ctid, * FROM weir_internal.{table}"))).collect()
}

fn refreshes(s: &mut Session) -> Vec<String> {
    s.rows("SELECT dataset, strategy FROM weir.refresh_log ORDER BY started_at")
}
