//! Judging all errors in one place, those of workers too.

use std::collections::{BTreeMap, BTreeSet};

use weir_testkit::{Cluster, ClusterBuilder};

/// The SQLSTATEs that faults and races rightly cause.
const EXPECTED: &[&str] = &[
    "08006", // the client went away
    "23505", // a writer's own duplicate key
    "25P01", // ROLLBACK after an error that ended the transaction
    "40001", // serialization failure
    "40P01", // deadlock
    "53100", // disk full
    "55P03", // lock timeout
    "57000", // a worker's refresh was interrupted
    "57014", // cancelled
    "57P01", // terminated
    "57P02", // another process crashed
    "57P03", // the server is starting or stopping
    "3D000", // a worker's database was dropped
];

/// What else may be said, with any SQLSTATE.
const EXPECTED_TEXTS: &[&str] = &[
    "No space left on device",
    "could not write init file", // the XX000 of PostgreSQL itself, on a full disk
    "has been written by another copy of this database", // an export, after a restore
    "a full refresh of readings would lose history", // a file moved while it was being read
    "a full refresh of members would lose history", // its source has dropped a column
    "is not a PostgreSQL backend process", // a victim left first
    "\" is busy",                // a prepared transaction that isn't quite
    "could not open directory \"pg_tblspc", // recovery drops a database again
    "could not publish an export's files: the wait was interrupted",
    "is being accessed by other users", // DROP DATABASE gives them five seconds
    "some useless files may be left behind",
];

/// A cluster whose log can be judged.
pub fn cluster() -> ClusterBuilder {
    Cluster::builder().with_workers().set("autovacuum", "on").set("log_line_prefix", "%m [%p] %d <%e> ")
}

#[derive(Default)]
pub struct Verdict {
    pub sqlstates: BTreeMap<String, usize>,
    /// The first of each kind of error, warning or crash that no fault explains.
    pub unexpected: String,
}

pub fn judge(cluster: &Cluster) -> Verdict {
    let (log, mut verdict, mut kinds) = (cluster.log(), Verdict::default(), BTreeSet::new());
    let lines: Vec<_> = log.lines().collect();
    for (at, line) in lines.iter().enumerate() {
        let with_sequel = |count: usize| format!("{}\n\n", lines[at..lines.len().min(at + count)].join("\n"));
        // A failed assertion, with its backtrace.
        if line.starts_with("TRAP:") {
            verdict.unexpected += &with_sequel(30);
        }
        let Some((state, text)) = line.split_once(" <").and_then(|(_, rest)| rest.split_once("> ")) else {
            continue;
        };
        let is_report = ["WARNING", "ERROR", "FATAL", "PANIC"].iter().any(|level| text.starts_with(level));
        if is_report {
            *verdict.sqlstates.entry(state.to_owned()).or_default() += 1;
        }
        let is_expected = EXPECTED.contains(&state) || EXPECTED_TEXTS.iter().any(|it| text.contains(it));
        let is_crash = text.contains("terminated by signal") && !text.contains("signal 9:");
        if (is_crash || (is_report && !is_expected)) && kinds.insert(text.replace(char::is_numeric, "")) {
            verdict.unexpected += &with_sequel(5);
        }
    }
    verdict
}

/// Gives the count of each SQLSTATE.
pub fn assert_clean(cluster: &Cluster) -> BTreeMap<String, usize> {
    let Verdict { sqlstates, unexpected } = judge(cluster);
    assert!(unexpected.is_empty(), "in the server's log:\n{unexpected}");
    sqlstates
}
