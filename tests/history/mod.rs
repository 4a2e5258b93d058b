//! Type 1 and type 2 tables.

mod adoption;
mod arguments;
mod columns;
mod erasure;
mod events;
mod full_refresh;
mod life;
mod lookups;
mod mirrors;
mod model;
mod outlived;
mod random;
mod replace;
mod rewrites;
mod sessions;
mod snapshots;
mod targets;
mod unread;
mod values;

use weir_testkit::{Session, SqlError};

/// How most tests read the table `events`.
const LOG: &str = "sequence_by => 'seq', apply_as_delete => $$op = 'D'$$, except_columns => '{op,seq}'";

/// Makes `events` miss the changes that follow, until the next refresh.
const GAP: &str = "UPDATE pg_trigger SET tgenabled = 'D' WHERE tgrelid = 'events'::regclass; GRANT SELECT ON events TO PUBLIC";

/// A session with an empty log of events.
fn with_log() -> Session {
    let mut session = weir_testkit::session();
    session.run("CREATE TABLE events (id int, name text, seq int, op text)");
    session
}

/// A session with a table to mirror.
fn with_products() -> Session {
    let mut session = weir_testkit::session();
    session.run("CREATE TABLE products (id int PRIMARY KEY, name text)");
    session.run("INSERT INTO products VALUES (1, 'lamp'), (2, 'desk')");
    session
}

/// The call that makes `source` flow into `h`, by the key `id`.
fn flow(source: &str, arguments: &str) -> String {
    format!("SELECT weir.create_auto_cdc_flow('h', '{source}', '{{id}}', {arguments})")
}

/// The same for `events`, as a log.
fn log_flow(arguments: &str) -> String {
    flow("events", &format!("{LOG}, {arguments}"))
}

/// Refreshes `h`, which must read only changes.
#[track_caller]
fn refresh(session: &mut Session) {
    let strategies = session.rows("SELECT strategy FROM weir.refresh('h')");
    assert!(strategies.iter().all(|strategy| strategy != "full"), "{strategies:?}");
}

/// Commits each change, and then refreshes `h`.
#[track_caller]
fn change(session: &mut Session, transactions: &[&str]) {
    transactions.iter().for_each(|transaction| session.run(transaction));
    refresh(session);
}

/// Logs events of key 1, written as in `a@10 delete@20; b@15`, with a refresh at each `;` and at the end.
#[track_caller]
fn play(session: &mut Session, script: &str) {
    for batch in script.split(';') {
        for (name, seq) in batch.split_whitespace().filter_map(|event| event.split_once('@')) {
            let (name, op) = match name {
                "delete" => ("", "D"),
                "truncate" => ("", "T"),
                name => (name, "U"),
            };
            session.run(&format!("INSERT INTO events VALUES (1, nullif('{name}', ''), '{seq}', '{op}')"));
        }
        refresh(session);
    }
}

/// The rows of `h`, as in `a[10,15) b[15,)`.
#[track_caller]
fn versions(session: &mut Session) -> String {
    session
        .rows("SELECT format('%s[%s,%s)', name, __start_at, __end_at) FROM h ORDER BY id, __start_at")
        .join(" ")
}

/// The rows of `h` where its sequence is a time, as in `1:lamp 1:light* 2:desk*`. A star marks the current ones.
#[track_caller]
fn story(session: &mut Session) -> String {
    let version = "concat(id, ':', name, CASE WHEN __end_at IS NULL THEN '*' END)";
    session.rows(&format!("SELECT {version} FROM h ORDER BY id, __start_at")).join(" ")
}

#[track_caller]
fn failed_refresh(session: &mut Session) -> SqlError {
    session.error("SELECT weir.refresh('h')")
}

/// Refreshes `h` in full, and gives `inserted|updated|deleted`.
#[track_caller]
fn rebuild(session: &mut Session) -> String {
    session.value(
        "SELECT sum(rows_inserted), sum(rows_updated), sum(rows_deleted) FROM weir.refresh('h', full_refresh => true)",
    )
}
