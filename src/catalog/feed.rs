//! A captured table and its log.

use super::Stamp;
use super::objects::private_name;
use super::table::{CatalogTable, catalog_table};
use crate::pg::{Interval, Oid, Snapshot, Sql, Table};

/// How many segments a log can have at once: one to write, one to age, and one to free.
pub const RING: i32 = 3;

const FEEDS: CatalogTable<Feed> = catalog_table!("feeds", Feed {
    id, source, retention, changes_view, has_discarded, settled, gaps, freed_segments, oldest_segment, newest_segment;
    start: |starts_after, started_at| Stamp { version: starts_after, time: started_at },
});

#[derive(Clone, Debug, PartialEq)]
pub struct Feed {
    pub id: i32,
    pub source: Table,
    /// `None` while the capture exists only for flows.
    pub retention: Option<Interval>,
    pub changes_view: Option<Table>,
    /// The oldest state that readers of the feed can reach.
    pub start: Stamp,
    /// Whether changes from before `start` were once there to read.
    pub has_discarded: bool,
    /// No version at or below it is in flight.
    pub settled: i64,
    pub gaps: i32,
    /// Segments below this number are truncated.
    pub freed_segments: i32,
    /// Segments below this number are retired, and no longer read.
    pub oldest_segment: i32,
    pub newest_segment: i32,
}

/// A part of a log, which is freed as a whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub rows: Table,
    pub commits: Table,
}

impl Feed {
    pub fn of(source: Table) -> Option<Self> {
        FEEDS.find("source", source).pop()
    }

    pub fn with_id(id: i32) -> Option<Self> {
        FEEDS.find("id", id).pop()
    }

    pub fn of_any(sources: &[Table]) -> Vec<Self> {
        let mut feeds: Vec<_> = sources.iter().filter_map(|&source| Self::of(source)).collect();
        feeds.sort_by_key(|feed| feed.id);
        feeds.dedup();
        feeds
    }

    pub fn all() -> Vec<Self> {
        FEEDS.select("ORDER BY id", |sql| sql)
    }

    pub fn insert(source: Table, start: Stamp) -> Self {
        let insert = "INSERT INTO weir_internal.feeds (source, starts_after, started_at, settled) VALUES ($1, $2, $3, $2)";
        Sql::catalog(insert).bind(source).bind(start.version).bind(start.time).run();
        Self::of(source).expect("just inserted")
    }

    /// The caller must hold the feed's retention lock exclusively, and must have read the feed after taking it.
    pub fn save(&self) {
        Sql::catalog(
            "UPDATE weir_internal.feeds SET retention = $2, changes_view = $3, starts_after = $4, started_at = $5,
                 has_discarded = $6, settled = $7, gaps = $8, freed_segments = $9, oldest_segment = $10, newest_segment = $11
             WHERE id = $1",
        )
        .bind(self.id)
        .bind(self.retention)
        .bind(self.changes_view)
        .bind(self.start.version)
        .bind(self.start.time)
        .bind(self.has_discarded)
        .bind(self.settled)
        .bind(self.gaps)
        .bind(self.freed_segments)
        .bind(self.oldest_segment)
        .bind(self.newest_segment)
        .run();
    }

    /// The transaction that last wrote its row.
    pub fn last_writer(&self) -> Oid {
        Sql::catalog("SELECT xmin::text::oid FROM weir_internal.feeds WHERE id = $1").bind(self.id).value()
    }

    /// The partitions and inheriting tables that it captures.
    pub fn children(&self) -> Vec<Table> {
        Sql::catalog("SELECT child FROM weir_internal.children WHERE feed = $1").bind(self.id).column()
    }

    pub fn add_child(&self, child: Table) {
        let insert = "INSERT INTO weir_internal.children VALUES ($1, $2) ON CONFLICT DO NOTHING";
        Sql::catalog(insert).bind(child).bind(self.id).run();
    }

    pub fn remove_child(&self, child: Table) {
        let delete = "DELETE FROM weir_internal.children WHERE child = $1 AND feed = $2";
        Sql::catalog(delete).bind(child).bind(self.id).run();
    }

    /// Forgets tables that have been dropped, and gives the feeds that were capturing them as children.
    pub fn forget_children(dropped: &[Table]) -> Vec<Self> {
        let delete = "WITH gone AS (DELETE FROM weir_internal.children WHERE child = ANY ($1) RETURNING feed)
                      SELECT DISTINCT feed FROM gone ORDER BY feed";
        Sql::catalog(delete).bind(dropped.to_vec()).column().into_iter().filter_map(Self::with_id).collect()
    }

    pub fn delete(&self) {
        let delete = "WITH witness AS (DELETE FROM weir_internal.crash_witnesses WHERE feed = $1),
                           children AS (DELETE FROM weir_internal.children WHERE feed = $1)
                      DELETE FROM weir_internal.feeds WHERE id = $1";
        Sql::catalog(delete).bind(self.id).run();
    }

    /// Remembers where a table's feed stopped when it was disabled. Also forgets the tables that have been dropped.
    pub fn record_end(source: Table, end: Stamp) {
        let _latest = Snapshot::latest();
        let delete = "DELETE FROM weir_internal.ended_feeds WHERE source IN (
                          SELECT source FROM weir_internal.ended_feeds
                          WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = source) FOR UPDATE SKIP LOCKED)";
        Sql::catalog(delete).run();
        let insert = "INSERT INTO weir_internal.ended_feeds VALUES ($1, $2, $3)";
        Sql::catalog(insert).bind(source).bind(end.version).bind(end.time).run();
    }

    /// Removes and returns what [`Self::record_end`] stored. `None` if the table has never had a published feed.
    pub fn take_end(source: Table) -> Option<Stamp> {
        let delete = "DELETE FROM weir_internal.ended_feeds WHERE source = $1 RETURNING version, ended_at";
        let row = Sql::catalog(delete).bind(source).fetch_first()?;
        Some(Stamp { version: row.get("version"), time: row.get("ended_at") })
    }

    /// Whether `weir.enable_change_feed` was called, so that users may read the feed.
    pub fn is_published(&self) -> bool {
        self.retention.is_some()
    }

    pub fn can_start_segment(&self) -> bool {
        self.newest_segment + 1 - self.freed_segments < RING
    }

    pub fn segment(&self, number: i32) -> Segment {
        let [rows, commits] =
            self.segment_names(number).map(|name| Table::find(&name).expect("a feed has its log"));
        Segment { rows, commits }
    }

    pub fn segment_names(&self, number: i32) -> [weir_core::sql::QualifiedName; 2] {
        ["log", "commits"].map(|kind| private_name(format!("{kind}_{}_{}", self.id, number % RING)))
    }

    pub fn newest(&self) -> Segment {
        self.segment(self.newest_segment)
    }

    /// One segment number for each pair of tables in the ring, whether it is in use or not.
    pub fn ring() -> std::ops::Range<i32> {
        0..RING
    }
}
