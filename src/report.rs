//! Gathers what `weir.graph` and `weir.report` show. It starts from the public views, so a role sees no more than those
//! would show it.

use std::collections::{BTreeSet, HashMap};

use weir_core::report::{Dataset, Expectation, Failure, Node, Outcome, Pipeline, Report, RowCount, Run};
use weir_core::sql::{Fragment, Literal, list, sql};

use crate::flow::{Kind, kinds};
use crate::pg::lock::Mode;
use crate::pg::{NamedRow, Role, Sql, Table, session};

/// How many of each dataset's refreshes the charts show.
const RUNS: i32 = 30;
const FAILURES: i32 = 10;

/// The rows of a larger table are estimated.
const COUNTED_BLOCKS: u32 = 1000;

/// Returns the graph of datasets and their sources, and the table of each node. Nodes for folders have no table, and
/// come last.
pub fn outline() -> (Pipeline, Vec<Table>) {
    let mut rows = query(
        "WITH d AS MATERIALIZED (SELECT * FROM weir.datasets)
         SELECT c.oid::regclass AS name,
                coalesce(d.kind, CASE c.relkind WHEN 'f' THEN 'foreign table' WHEN 'v' THEN 'view'
                                                WHEN 'm' THEN 'materialized view' ELSE 'table' END) AS kind,
                d.status, d.schedule, date_part('epoch', clock_timestamp() - d.last_refresh) AS age, d.pending_changes
         FROM (SELECT dataset FROM d UNION SELECT source FROM weir.lineage) shown
         JOIN pg_class c ON c.oid = shown.dataset LEFT JOIN d USING (dataset)",
    );
    rows.sort_by_cached_key(|row| row.get::<String>("name"));
    let node = |row: &NamedRow| {
        let dataset = row.get::<Option<String>>("status").map(|status| Dataset {
            status,
            schedule: row.get("schedule"),
            age: row.get("age"),
            pending_changes: count(row, "pending_changes"),
            runs: Vec::new(),
        });
        Node { name: row.get("name"), kind: row.get("kind"), rows: None, dataset }
    };
    let mut nodes: Vec<_> = rows.iter().map(node).collect();
    let tables: Vec<Table> = rows.iter().map(|row| row.get("name")).collect();

    let indexes: HashMap<_, _> = tables.iter().zip(0..).collect();
    let index = |row: &NamedRow, column: &str| indexes.get(&row.get::<Table>(column)).copied();
    let lineage = query("SELECT source, target FROM weir.lineage");
    let mut edges: BTreeSet<_> =
        lineage.iter().filter_map(|row| index(row, "source").zip(index(row, "target"))).collect();
    let file_kinds = kinds::all().map(Kind::profile).filter(|it| it.reads_files).flat_map(|it| it.flow_kinds);
    let file_kinds = list(file_kinds.map(|name| Literal(name)));
    let folders = sql!(
        "SELECT definition ->> 'path' AS path, dataset FROM weir.flows WHERE kind IN ({file_kinds}) ORDER BY 1"
    );
    for row in query(&folders) {
        let name = row.get("path");
        if nodes[tables.len()..].last().is_none_or(|folder| folder.name != name) {
            nodes.push(Node { name, kind: "files".to_owned(), ..Node::default() });
        }
        edges.extend(index(&row, "dataset").map(|dataset| (nodes.len() - 1, dataset)));
    }
    (Pipeline { nodes, edges: edges.into_iter().collect() }, tables)
}

pub fn report() -> Report {
    let (mut pipeline, tables) = outline();
    for (node, &table) in pipeline.nodes.iter_mut().zip(&tables) {
        node.rows = rows_of(table);
        node.dataset.iter_mut().for_each(|dataset| dataset.runs = runs_of(table));
    }
    let heading =
        query("SELECT current_database(), to_char(clock_timestamp(), 'YYYY-MM-DD HH24:MI:SS TZ') AS now");
    let (database, taken_at) = (heading[0].get("current_database"), heading[0].get("now"));
    Report { database, taken_at, pipeline, failures: failures(), expectations: expectations() }
}

fn rows_of(table: Table) -> Option<RowCount> {
    let row = Sql::catalog(
        "WITH RECURSIVE tree (oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid)
         SELECT sum(coalesce(nullif(pg_stat_get_live_tuples(oid), 0), nullif(reltuples, -1)::bigint))::bigint AS estimate,
                bool_and(oid = $1 AND NOT relrowsecurity AND has_table_privilege($2, oid, 'SELECT')) AS is_countable
         FROM tree JOIN pg_class USING (oid) WHERE relkind IN ('r', 'm')",
    )
    .bind(table)
    .bind(Role::current().oid())
    .fetch_first()?;
    let is_countable =
        row.get::<Option<bool>>("is_countable")? && table.try_lock(Mode::AccessShare) && table.exists();
    if is_countable && table.is_table() && table.open(Mode::Held).blocks() <= COUNTED_BLOCKS {
        let counted = query(sql!("SELECT count(*) FROM {}", table.qualified()));
        return Some(RowCount::Counted(count(&counted[0], "count")));
    }
    row.get::<Option<i64>>("estimate").map(|estimate| RowCount::Estimated(estimate.max(0) as u64))
}

/// Reads the log's own table. `weir.refresh_log` is a security barrier, so the `LIMIT` would not reach the index.
fn runs_of(dataset: Table) -> Vec<Run> {
    let rows = Sql::catalog(
        "SELECT date_part('epoch', clock_timestamp() - started_at) AS age, date_part('epoch', duration) AS seconds,
                strategy, rows_inserted + rows_updated + rows_deleted AS written
         FROM weir_internal.refresh_log
         WHERE dataset = (SELECT id FROM weir_internal.datasets WHERE target = $1) AND strategy IS DISTINCT FROM 'no_changes'
           AND NOT is_abandoned
         ORDER BY started_at DESC LIMIT $2",
    )
    .bind(dataset)
    .bind(RUNS)
    .fetch_all();
    let run = |row: &NamedRow| {
        let outcome = match row.get::<Option<String>>("strategy").as_deref() {
            None => Outcome::Failed,
            Some("full") => Outcome::Full,
            Some(_) => Outcome::Incremental,
        };
        Run { age: row.get("age"), seconds: row.get("seconds"), outcome, rows_written: count(row, "written") }
    };
    rows.iter().rev().map(run).collect()
}

fn failures() -> Vec<Failure> {
    let rows = query(sql!(
        "SELECT dataset, error, count(*), date_part('epoch', clock_timestamp() - max(started_at)) AS age
         FROM weir.refresh_log WHERE status = 'failed' GROUP BY 1, 2 ORDER BY max(started_at) DESC LIMIT {FAILURES}"
    ));
    let failure = |row: &NamedRow| Failure {
        dataset: row.get("dataset"),
        error: row.get("error"),
        times: count(row, "count"),
        age: row.get("age"),
    };
    rows.iter().map(failure).collect()
}

/// Leaves out the expectations that fail the refresh. Their violations are not counted, and show as failures.
fn expectations() -> Vec<Expectation> {
    let rows = query(
        "SELECT dataset, expectation, e.on_violation, sum(passed)::bigint AS passed, sum(failed)::bigint AS failed
         FROM weir.expectation_results JOIN weir.expectations e USING (dataset, expectation)
         WHERE e.on_violation <> 'fail' GROUP BY 1, 2, 3 ORDER BY 5 DESC, 2",
    );
    let expectation = |row: &NamedRow| Expectation {
        dataset: row.get("dataset"),
        name: row.get("expectation"),
        on_violation: row.get("on_violation"),
        passed: count(row, "passed"),
        failed: count(row, "failed"),
    };
    rows.iter().map(expectation).collect()
}

/// Runs as the caller, whatever their search path.
fn query(text: impl Into<Fragment>) -> Vec<NamedRow> {
    let settings = session::become_role(Role::current());
    settings.set("search_path", session::SAFE_SEARCH_PATH);
    // The planner overestimates the cost of the views, and would spend time compiling them.
    settings.set("jit", "off");
    Sql::new(text).fetch_all()
}

fn count(row: &NamedRow, column: &str) -> u64 {
    row.get::<Option<i64>>(column).unwrap_or(0) as u64
}
