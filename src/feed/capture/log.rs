//! The tables of a log: rows that have the source's columns, and commit rows that locate and date them.

use weir_core::sql::{Ident, SqlText, list, sql};

use crate::catalog::{Feed, Object, Stamp, objects};
use crate::pg::lock::Mode;
use crate::pg::{Column, Sql, Table, Value, session};

/// No column of a captured table may have a name that begins like this.
pub const RESERVED_PREFIX: &str = "__weir_";
pub const BATCH: &str = "__weir_batch";
pub const STEP: &str = "__weir_step";

pub const COMMIT_COLUMNS: [&str; 6] =
    ["version", "committed_at", "batch", "row_count", "first_block", "last_block"];

/// A stretch of a log that holds some of a batch's rows, among those of others.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub rows: i64,
    /// Where the rows were written. A restore or a rewrite may have moved them since.
    pub first_block: u32,
    pub last_block: u32,
}

/// A commit row. A closed batch has one for each of its extents.
#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub stamp: Stamp,
    pub batch: i64,
    pub extent: Extent,
}

impl Commit {
    /// Reads the [`COMMIT_COLUMNS`].
    pub fn read(values: &[Value]) -> Self {
        let [version, time, batch, rows, first, last] = values else { panic!("not a commit row") };
        let [first_block, last_block] = [first, last].map(|block| block.get::<i32>() as u32);
        Self {
            stamp: Stamp { version: version.get(), time: time.get() },
            batch: batch.get(),
            extent: Extent { rows: rows.get(), first_block, last_block },
        }
    }

    pub fn values(&self) -> [Value<'static>; 6] {
        let Self { stamp: Stamp { version, time }, batch, extent } = *self;
        let [first, last] = [extent.first_block, extent.last_block].map(|block| Value::int4(block as i32));
        [
            Value::int8(version),
            Value::timestamp(time),
            Value::int8(batch),
            Value::int8(extent.rows),
            first,
            last,
        ]
    }
}

/// Nothing is ever updated or deleted in these tables, and no plan reads them, so they need no vacuum.
pub fn create(feed: &Feed) {
    const OPTIONS: &str = "autovacuum_enabled = false, toast.autovacuum_enabled = false";
    for number in Feed::ring() {
        let [rows, commits] = feed.segment_names(number);
        // The source has compressed what was worth compressing.
        let rows_options = sql!("USING heap WITH ({OPTIONS}, toast_tuple_target = 8160)");
        objects::create_table(&rows, sql!("({BATCH} bigint, {STEP} bigint) {rows_options}"));
        let columns = "version bigint, committed_at timestamptz, batch bigint, row_count bigint, first_block int, last_block int";
        objects::create_table(&commits, sql!("({columns}) USING heap WITH ({OPTIONS})"));
        Sql::system(sql!("CREATE INDEX ON {commits} (version) WITH (fillfactor = 100)")).run();
    }
}

pub fn drop(feed: &Feed) {
    let names = Feed::ring().flat_map(|number| feed.segment_names(number));
    names.filter_map(|name| Table::find(&name)).for_each(objects::drop);
}

/// The source's columns that the log records, as it stores them.
pub fn columns(feed: &Feed) -> Vec<Column> {
    let rows = feed.newest().rows;
    let columns = rows.columns().split_off(2);
    // Holding the lock could deadlock: the caller may go on to wait for someone who is about to alter the log.
    rows.unlock(Mode::AccessShare);
    columns
}

/// A column as the log stores it: without limits or constraints, which may change while old rows stay.
pub fn stored(column: &Column) -> Column {
    column.without_domain().without_modifier()
}

/// Runs `ALTER TABLE` with these actions on every table of rows.
pub fn alter(feed: &Feed, actions: impl SqlText) {
    Object::Log(feed.source).lock(Mode::AccessExclusive);
    for number in Feed::ring() {
        Sql::system(sql!("ALTER TABLE {} {actions}", feed.segment(number).rows.qualified())).run();
    }
}

pub fn add_columns(feed: &Feed, columns: &[Column]) {
    let _system = session::become_system();
    alter(feed, list(columns.iter().map(|column| sql!("ADD {}", stored(column).declaration()))));
}

pub fn drop_columns(feed: &Feed, names: &[String]) {
    alter(feed, list(names.iter().map(|name| sql!("DROP {}", Ident(name)))));
}

/// With row security on and no policy, even `pg_read_all_data` can't use the log to bypass the source's policies.
pub fn match_row_security(feed: &Feed) {
    let is_secured = feed.source.has_row_security();
    if feed.newest().rows.has_row_security() != is_secured {
        alter(feed, if is_secured { "ENABLE ROW LEVEL SECURITY" } else { "DISABLE ROW LEVEL SECURITY" });
    }
}
