//! Gathering what `weir.graph` and `weir.report` show. It starts from the public views, so a role gets no more than
//! those would show it.

use std::collections::{BTreeSet, HashMap};

use weir_core::report::{Dataset, Expectation, Failure, Node, Outcome, Pipeline, Report, RowCount, Run};
use weir_core::sql::{Fragment, Literal, list, sql};

use crate::flow::{Kind, kinds};
use crate::pg::lock::Mode;
use crate::pg::{Role, Row, Sql, Table, session};

/// How many of each dataset's refreshes the charts show.
const RUNS: i32 = 30;
const FAILURES: i32 = 10;

/// The rows of a larger table are estimated.
const COUNTED_BLOCKS: u32 = 1000;

/// The pipeline, with the table that each of its first nodes stands for. Folders come after those.
pub fn outline() -> (Pipeline, Vec<Table>) {
    let mut rows = query(
        "WITH d AS MATERIALIZED (SELECT * FROM weir.datasets)
         SELECT c.oid::regclass,
                coalesce(d.kind, CASE c.relkind WHEN 'f' THEN 'foreign table' WHEN 'v' THEN 'view'
                                                WHEN 'm' THEN 'materialized view' ELSE 'table' END),
                d.status, d.schedule, date_part('epoch', clock_timestamp() - d.last_refresh), d.pending_changes
         FROM (SELECT dataset FROM d UNION SELECT source FROM weir.lineage) shown
         JOIN pg_class c ON c.oid = shown.dataset LEFT JOIN d USING (dataset)",
    );
    rows.sort_by_cached_key(|row| row.get::<String>(0));
    let node = |row: &Row| {
        let dataset = row.get::<Option<String>>(2).map(|status| Dataset {
            status,
            schedule: row.get(3),
            age: row.get(4),
            pending_changes: count(row, 5),
            runs: Vec::new(),
        });
        Node { name: row.get(0), kind: row.get(1), rows: None, dataset }
    };
    let (mut nodes, tables): (Vec<_>, Vec<Table>) =
        rows.iter().map(|row| (node(row), row.get::<Table>(0))).unzip();

    let places: HashMap<_, _> = tables.iter().zip(0..).collect();
    let place = |row: &Row, column| places.get(&row.get::<Table>(column)).copied();
    let lineage = query("SELECT source, target FROM weir.lineage");
    let mut edges: BTreeSet<_> = lineage.iter().filter_map(|row| place(row, 0).zip(place(row, 1))).collect();
    let file_kinds = kinds::all().map(Kind::profile).filter(|it| it.reads_files).flat_map(|it| it.flow_kinds);
    let file_kinds = list(file_kinds.map(|name| Literal(name)));
    let folders =
        sql!("SELECT definition ->> 'path', dataset FROM weir.flows WHERE kind IN ({file_kinds}) ORDER BY 1");
    for row in query(&folders) {
        let name = row.get(0);
        if nodes[tables.len()..].last().is_none_or(|folder| folder.name != name) {
            nodes.push(Node { name, kind: "files".to_owned(), ..Node::default() });
        }
        edges.extend(place(&row, 1).map(|dataset| (nodes.len() - 1, dataset)));
    }
    (Pipeline { nodes, edges: edges.into_iter().collect() }, tables)
}

pub fn report() -> Report {
    let (mut pipeline, tables) = outline();
    for (node, &table) in pipeline.nodes.iter_mut().zip(&tables) {
        node.rows = rows_of(table);
        node.dataset.iter_mut().for_each(|dataset| dataset.runs = runs_of(table));
    }
    let heading = query("SELECT current_database(), to_char(clock_timestamp(), 'YYYY-MM-DD HH24:MI:SS TZ')");
    let (database, taken_at) = (heading[0].get(0), heading[0].get(1));
    Report { database, taken_at, pipeline, failures: failures(), expectations: expectations() }
}

fn rows_of(table: Table) -> Option<RowCount> {
    let row = Sql::catalog(
        "WITH RECURSIVE tree (oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid)
         SELECT sum(coalesce(nullif(pg_stat_get_live_tuples(oid), 0), nullif(reltuples, -1)::bigint))::bigint,
                bool_and(oid = $1 AND NOT relrowsecurity AND has_table_privilege($2, oid, 'SELECT'))
         FROM tree JOIN pg_class USING (oid) WHERE relkind IN ('r', 'm')",
    )
    .bind(table)
    .bind(Role::current().oid())
    .row()?;
    let is_countable = row.get::<Option<bool>>(1)? && table.try_lock(Mode::AccessShare) && table.exists();
    if is_countable && table.is_table() && table.open(Mode::Held).blocks() <= COUNTED_BLOCKS {
        return Some(RowCount::Counted(count(
            &query(sql!("SELECT count(*) FROM {}", table.qualified()))[0],
            0,
        )));
    }
    row.get::<Option<i64>>(0).map(|estimate| RowCount::Estimated(estimate.max(0) as u64))
}

/// Not from `weir.refresh_log`, through whose barrier the limit wouldn't reach the index.
fn runs_of(dataset: Table) -> Vec<Run> {
    let rows = Sql::catalog(
        "SELECT date_part('epoch', clock_timestamp() - started_at), date_part('epoch', duration), strategy,
                rows_inserted + rows_updated + rows_deleted
         FROM weir_internal.refresh_log
         WHERE dataset = (SELECT id FROM weir_internal.datasets WHERE target = $1) AND strategy IS DISTINCT FROM 'no_changes'
           AND NOT is_abandoned
         ORDER BY started_at DESC LIMIT $2",
    )
    .bind(dataset)
    .bind(RUNS)
    .rows();
    let run = |row: &Row| {
        let outcome = match row.get::<Option<String>>(2).as_deref() {
            None => Outcome::Failed,
            Some("full") => Outcome::Full,
            Some(_) => Outcome::Incremental,
        };
        Run { age: row.get(0), seconds: row.get(1), outcome, rows_written: count(row, 3) }
    };
    rows.iter().rev().map(run).collect()
}

fn failures() -> Vec<Failure> {
    let rows = query(sql!(
        "SELECT dataset, error, count(*), date_part('epoch', clock_timestamp() - max(started_at)) FROM weir.refresh_log
         WHERE status = 'failed' GROUP BY 1, 2 ORDER BY max(started_at) DESC LIMIT {FAILURES}"
    ));
    let failure =
        |row: &Row| Failure { dataset: row.get(0), error: row.get(1), times: count(row, 2), age: row.get(3) };
    rows.iter().map(failure).collect()
}

/// One that fails the refresh leaves no count of failures, and shows among the errors.
fn expectations() -> Vec<Expectation> {
    let rows = query(
        "SELECT dataset, expectation, e.on_violation, sum(passed)::bigint, sum(failed)::bigint
         FROM weir.expectation_results JOIN weir.expectations e USING (dataset, expectation)
         WHERE e.on_violation <> 'fail' GROUP BY 1, 2, 3 ORDER BY 5 DESC, 2",
    );
    let expectation = |row: &Row| Expectation {
        dataset: row.get(0),
        name: row.get(1),
        on_violation: row.get(2),
        passed: count(row, 3),
        failed: count(row, 4),
    };
    rows.iter().map(expectation).collect()
}

/// Runs as the caller, whatever their search path.
fn query(text: impl Into<Fragment>) -> Vec<Row> {
    let settings = session::become_role(Role::current());
    settings.set("search_path", session::SAFE_SEARCH_PATH);
    // The planner's guess at the views' cost would have it compile them.
    settings.set("jit", "off");
    Sql::new(text).rows()
}

fn count(row: &Row, column: usize) -> u64 {
    row.get::<Option<i64>>(column).unwrap_or(0) as u64
}
