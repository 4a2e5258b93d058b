//! A captured table and its log.

use super::Stamp;
use super::objects::private_name;
use super::rows::Rows;
use crate::pg::{Interval, Oid, Row, Sql, Table};

/// How many segments a log can have at once: one to write, one to age, and one to free.
pub const RING: i32 = 3;

const ROWS: Rows = Rows(
    "feeds",
    &[
        "id",
        "source",
        "retention",
        "changes_view",
        "starts_after",
        "started_at",
        "has_discarded",
        "settled",
        "gaps",
        "freed_segments",
        "oldest_segment",
        "newest_segment",
    ],
);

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
    pub freed_segments: i32,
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
        ROWS.by("source", source).first().map(Self::read)
    }

    pub fn with_id(id: i32) -> Option<Self> {
        ROWS.by("id", id).first().map(Self::read)
    }

    pub fn of_any(sources: &[Table]) -> Vec<Self> {
        let mut feeds: Vec<_> = sources.iter().filter_map(|&source| Self::of(source)).collect();
        feeds.sort_by_key(|feed| feed.id);
        feeds.dedup();
        feeds
    }

    pub fn all() -> Vec<Self> {
        ROWS.select("ORDER BY id", |sql| sql).iter().map(Self::read).collect()
    }

    pub fn insert(source: Table, start: Stamp) -> Self {
        let insert = "INSERT INTO weir_internal.feeds (source, starts_after, started_at, settled) VALUES ($1, $2, $3, $2)";
        Sql::catalog(insert).bind(source).bind(start.version).bind(start.time).run();
        Self::of(source).expect("just inserted")
    }

    /// The caller holds the feed's retention lock exclusively, and has read the feed since.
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

    /// Whether users asked for it, and may read it.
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

    /// A number for each table of the ring, in use or not.
    pub fn ring() -> std::ops::Range<i32> {
        0..RING
    }

    fn read(row: &Row) -> Self {
        Self {
            id: row.get(0),
            source: row.get(1),
            retention: row.get(2),
            changes_view: row.get(3),
            start: Stamp { version: row.get(4), time: row.get(5) },
            has_discarded: row.get(6),
            settled: row.get(7),
            gaps: row.get(8),
            freed_segments: row.get(9),
            oldest_segment: row.get(10),
            newest_segment: row.get(11),
        }
    }
}
