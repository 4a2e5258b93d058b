//! Star schemas.

mod calendar;
mod definition;
mod expectations;
mod life;
mod lookups;
mod members;
mod privileges;
mod random;
mod sessions;
mod story;
mod watermarks;

use weir_testkit::{Session, session};

const TIMED: &str = r#"{"dimension": "dim", "on": {"id": "who"}, "at": "at", "as": "dim_key"}"#;
const UNTIMED: &str = r#"{"dimension": "dim", "on": {"id": "who"}, "as": "dim_key"}"#;
const FOREIGN_KEY: &str = "ALTER TABLE facts ADD FOREIGN KEY (dim_key) REFERENCES dim";

/// A log of `events`, where a NULL name is a delete, its dimension `dim`, and a table of `sales`.
fn shop(scd_type: i32) -> Session {
    let mut session = session();
    open_shop(&mut session, scd_type);
    session
}

fn open_shop(session: &mut Session, scd_type: i32) {
    session.run(&format!(
        "CREATE TABLE events (id int, name text, seq int);
         CREATE TABLE sales (sale int, who int, at int, amount int);
         SELECT weir.create_auto_cdc_flow('dim', 'events', '{{id}}', 'seq', {scd_type}, 'name IS NULL',
                                          except_columns => '{{seq}}', surrogate_key => 'dim_key')"
    ));
}

/// The statement that makes `facts` from `sales`.
fn define(lookups: &str, more: &str) -> String {
    format!("SELECT weir.create_fact_flow('facts', 'TABLE sales', '{{sale}}', '[{lookups}]'{more})")
}

/// Makes the change, refreshes `facts`, and gives its `strategy|inserted|updated|deleted`.
#[track_caller]
fn change(session: &mut Session, sql: &str) -> String {
    session.run(sql);
    session.value(
        "SELECT strategy, rows_inserted, rows_updated, rows_deleted FROM weir.refresh('facts') WHERE dataset = 'facts'::regclass",
    )
}

/// Each fact's member, as its name and number, with `?` for an inferred one.
#[track_caller]
fn members(session: &mut Session) -> String {
    session.value(
        "SELECT string_agg(coalesce(CASE WHEN __is_inferred THEN '?' ELSE name END || dim_key, '-'), ' ' ORDER BY sale)
         FROM facts LEFT JOIN dim USING (dim_key)",
    )
}
