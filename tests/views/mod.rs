//! Materialized views.

mod aggregates;
mod ambiguous;
mod constructs;
mod definition;
mod generator;
mod own_table;
mod random;
mod recomputed;
mod settings;
mod several_answers;
mod subtleties;
mod tpch;
mod work;
mod writing;

use weir_testkit::Session;

/// What `weir.explain` says of a filter or a join that is stored because it is small.
const FEW_ROWS: &str = "stores the few rows";

/// Creates the view `v` in the mode that never recomputes by choice.
#[track_caller]
fn create(session: &mut Session, query: &str) {
    create_named(session, "v", query);
}

#[track_caller]
fn create_named(session: &mut Session, name: &str, query: &str) {
    session.run(&format!(
        "SELECT weir.create_materialized_view('{name}', $query${query}$query$, 'incremental')"
    ));
    session.assert_same(&format!("TABLE {name}"), query);
}

/// Refreshes a view, and asserts that it wasn't recomputed and that it equals `query`.
#[track_caller]
fn assert_maintained(session: &mut Session, name: &str, query: &str) {
    if session.rows(&format!("SELECT strategy FROM weir.refresh('{name}')")).iter().any(|it| it == "full") {
        panic!("recomputed, as {}: {query}", last_reason(session));
    }
    session.assert_same(&format!("TABLE {name}"), query);
}

/// Follows a view of `query` through each of the `changes`.
#[track_caller]
fn follow(session: &mut Session, query: &str, changes: &[&str]) {
    create(session, query);
    for change in changes {
        session.run(change);
        assert_maintained(session, "v", query);
    }
    session.run("DROP TABLE v");
}

/// Refreshes `v`, and gives `strategy|inserted|updated|deleted`.
#[track_caller]
fn refresh(session: &mut Session) -> String {
    session.value("SELECT strategy, rows_inserted, rows_updated, rows_deleted FROM weir.refresh('v', upstream => false)")
}

fn last_reason(session: &mut Session) -> String {
    session.value(
        "SELECT reason FROM weir.refresh_log WHERE reason IS NOT NULL ORDER BY started_at DESC LIMIT 1",
    )
}
