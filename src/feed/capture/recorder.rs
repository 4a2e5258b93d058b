//! The capture trigger, and the recorder through which it adds a table's changes to a feed.

use std::cell::RefCell;
use std::rc::Rc;

use hashbrown::HashMap;

use super::moves::MoveDetection;
use super::{ChangeKind, RETRACTED, transaction, triggers};
use crate::catalog::{Feed, Segment, Stamp};
use crate::error::Result;
use crate::feed::commits;
use crate::pg::lock::Mode;
use crate::pg::log_table::Layout;
use crate::pg::trigger::Trigger;
use crate::pg::{Oid, RowChange, Snapshot, Table, Value, Watch};

/// Records one table's changes in one feed. It is cached across transactions, until the table or the log is altered.
pub struct Recorder {
    pub(super) feed: i32,
    pub(super) table: Table,
    pub(super) segment: Segment,
    /// The feed's newest stamp when this was loaded. New stamps are drawn above it, as the shared clock doesn't
    /// survive a restart or a restore.
    pub(super) floor: Stamp,
    pub(super) layout: Layout,
    pub(super) watch: Watch,
    pub(super) move_detection: MoveDetection,
}

#[derive(Default)]
struct Cache {
    by_table_and_feed: HashMap<(Table, i32), Rc<Recorder>>,
    /// Saves parsing the trigger's argument for each row.
    by_trigger: HashMap<Oid, Rc<Recorder>>,
}

thread_local! {
    // Leaked: a destructor would call the server after it has shut down.
    static CACHE: &'static RefCell<Cache> = Box::leak(Box::default());
    static RETRACTING: RefCell<Vec<Table>> = const { RefCell::new(Vec::new()) };
}

impl Recorder {
    /// `None` if there is no such feed.
    pub fn of(table: Table, feed: i32) -> Result<Option<Rc<Self>>> {
        if let Some(recorder) = Self::cached(table, feed) {
            return Ok(Some(recorder));
        }
        let recorder = Self::load(table, feed)?.map(Rc::new);
        CACHE.with(|cache| {
            let Cache { by_table_and_feed, by_trigger } = &mut *cache.borrow_mut();
            by_trigger.retain(|_, recorder| !recorder.watch.is_stale());
            by_table_and_feed.retain(|_, recorder| !recorder.watch.is_stale());
            by_table_and_feed.extend(recorder.clone().map(|recorder| ((table, feed), recorder)));
        });
        Ok(recorder)
    }

    /// Like [`Self::of`], for a feed that a trigger names. `None` if the table doesn't belong to that feed's source,
    /// as when it was restored alone with its triggers.
    fn for_trigger(table: Table, feed: i32) -> Result<Option<Rc<Self>>> {
        if Self::cached(table, feed).is_none() {
            let _latest = Snapshot::latest();
            let is_source = |feed: Feed| feed.source == table || table.ancestors().contains(&feed.source);
            if !Feed::with_id(feed).is_some_and(is_source) {
                return Ok(None);
            }
        }
        Self::of(table, feed)
    }

    /// A recorder for each feed that the table's triggers write to.
    pub fn all_of(table: Table) -> Result<Vec<Rc<Self>>> {
        triggers::feeds_on(table)
            .into_iter()
            .filter_map(|feed| Self::for_trigger(table, feed).transpose())
            .collect()
    }

    fn cached(table: Table, feed: i32) -> Option<Rc<Self>> {
        let cached = CACHE.with(|cache| cache.borrow().by_table_and_feed.get(&(table, feed)).cloned());
        cached.filter(|recorder| !recorder.watch.is_stale())
    }

    fn load(table: Table, id: i32) -> Result<Option<Self>> {
        let (watch, _latest) = (Watch::default(), Snapshot::latest());
        watch.add(table);
        let Some(feed) = Feed::with_id(id) else { return Ok(None) };
        let segment = feed.newest();
        watch.add(segment.rows);
        // The watch misses a segment that was started before it was set up, so look again.
        let _again = Snapshot::latest();
        if Feed::with_id(id).is_none_or(|again| again.newest_segment != feed.newest_segment) {
            return Self::load(table, id);
        }
        let layout = Layout::new(&table.open(Mode::Held), &segment.rows.open(Mode::AccessShare))?;
        let floor = commits::newest_stamp(&feed)?;
        let move_detection = MoveDetection::of(feed.source, table);
        Ok(Some(Self { feed: id, table, segment, floor, layout, watch, move_detection }))
    }

    #[inline]
    pub fn record(&self, change: &RowChange) -> Result {
        transaction::append(self, |batch| match *change {
            RowChange::Insert(row) => batch.push(self, ChangeKind::Insert, row),
            RowChange::Delete(row) if RETRACTING.with_borrow(|tables| tables.contains(&self.table)) => {
                batch.push_marked(&self.layout, ChangeKind::Delete, RETRACTED, row)
            }
            RowChange::Delete(row) => batch.push(self, ChangeKind::Delete, row),
            RowChange::Update { old, new } => {
                batch.push(self, ChangeKind::Preimage, old);
                batch.push(self, ChangeKind::Postimage, new);
            }
        })
    }

    /// Records a change that no trigger saw, given as a value for each column of the log.
    pub fn record_values(&self, kind: ChangeKind, values: &[Value]) -> Result {
        transaction::append(self, |batch| batch.push_values(&self.layout, kind, values))
    }

    /// Records every row of the table, which the caller has locked against writers, as inserted or as deleted.
    pub fn record_every_row(&self, kind: ChangeKind) -> Result {
        let (_latest, table) = (Snapshot::latest(), self.table.open(Mode::AccessShare));
        table
            .scan()
            .for_each(|row| transaction::append(self, |batch| batch.push_marked(&self.layout, kind, 0, row)))
    }
}

/// The body of the row trigger, and of those that fire before and after `TRUNCATE`.
#[inline]
pub fn on_trigger(trigger: &Trigger) -> Result {
    let known = CACHE.with(|cache| cache.borrow().by_trigger.get(&trigger.oid()).cloned());
    let recorder = match known {
        Some(recorder) if !recorder.watch.is_stale() => recorder,
        _ => {
            let feed =
                trigger.first_argument().and_then(|argument| argument.parse().ok()).unwrap_or_default();
            let Some(recorder) = Recorder::for_trigger(trigger.table(), feed)? else { return Ok(()) };
            CACHE.with(|cache| cache.borrow_mut().by_trigger.insert(trigger.oid(), recorder.clone()));
            recorder
        }
    };
    match trigger.change() {
        Some(change) => recorder.record(&change),
        // Between the two `TRUNCATE` triggers, other tables' triggers may write to this table, and we can't tell
        // whether it has been emptied yet. So those writes are ignored, and the rows that remain at the end are
        // recorded.
        None if trigger.is_before() => {
            recorder.record_every_row(ChangeKind::Delete).map(|()| transaction::mute(&recorder))
        }
        None => {
            transaction::unmute(&recorder);
            recorder.record_every_row(ChangeKind::Insert)
        }
    }
}

/// Marks the deletes from a table and its partitions as retractions, until it is dropped.
#[must_use]
pub struct Retracting {
    outer: Vec<Table>,
}

impl Retracting {
    pub fn begin(table: Table) -> Self {
        Self { outer: RETRACTING.replace(table.with_descendants(Mode::RowExclusive)) }
    }
}

impl Drop for Retracting {
    fn drop(&mut self) {
        RETRACTING.set(std::mem::take(&mut self.outer));
    }
}
