//! Where one table's changes enter one feed.

use std::cell::RefCell;
use std::rc::Rc;

use hashbrown::HashMap;

use super::moves::Sight;
use super::retracting::{RETRACTED, Retracting};
use super::{ChangeKind, transaction, triggers};
use crate::catalog::{Feed, Segment, Stamp};
use crate::error::Result;
use crate::feed::commits;
use crate::pg::lock::Mode;
use crate::pg::log_table::Layout;
use crate::pg::trigger::Trigger;
use crate::pg::{Oid, RowChange, Snapshot, Table, Value, Watch};

/// What a writer needs from the catalog. It is kept across transactions, until the table or the log changes.
pub struct Recorder {
    pub(super) feed: i32,
    pub(super) table: Table,
    pub(super) segment: Segment,
    /// The newest stamp in the feed when this was loaded, which outlives restarts and restores.
    pub(super) floor: Stamp,
    pub(super) layout: Layout,
    pub(super) watch: Watch,
    pub(super) sight: Sight,
}

#[derive(Default)]
struct Taps {
    by_table_and_feed: HashMap<(Table, i32), Rc<Recorder>>,
    /// Spares a trigger's calls the reading of its argument.
    by_trigger: HashMap<Oid, Rc<Recorder>>,
}

thread_local! {
    // Leaked: a destructor would call the server after it has shut down.
    static TAPS: &'static RefCell<Taps> = Box::leak(Box::default());
}

impl Recorder {
    /// `None` if there is no such feed.
    pub fn of(table: Table, feed: i32) -> Result<Option<Rc<Self>>> {
        if let Some(tap) = Self::cached(table, feed) {
            return Ok(Some(tap));
        }
        let tap = Self::load(table, feed)?.map(Rc::new);
        TAPS.with(|taps| {
            let Taps { by_table_and_feed, by_trigger } = &mut *taps.borrow_mut();
            by_trigger.retain(|_, tap| !tap.watch.is_stale());
            by_table_and_feed.retain(|_, tap| !tap.watch.is_stale());
            by_table_and_feed.extend(tap.clone().map(|tap| ((table, feed), tap)));
        });
        Ok(tap)
    }

    /// Like [`Self::of`], for a feed that a trigger names. A table that was restored alone is no part of it.
    fn of_member(table: Table, feed: i32) -> Result<Option<Rc<Self>>> {
        if Self::cached(table, feed).is_none() {
            let _latest = Snapshot::latest();
            let is_source = |feed: Feed| feed.source == table || table.ancestors().contains(&feed.source);
            if !Feed::with_id(feed).is_some_and(is_source) {
                return Ok(None);
            }
        }
        Self::of(table, feed)
    }

    /// Every feed that the table's triggers would write to.
    pub fn all_of(table: Table) -> Result<Vec<Rc<Self>>> {
        triggers::feeds_on(table)
            .into_iter()
            .filter_map(|feed| Self::of_member(table, feed).transpose())
            .collect()
    }

    fn cached(table: Table, feed: i32) -> Option<Rc<Self>> {
        TAPS.with(|taps| {
            taps.borrow().by_table_and_feed.get(&(table, feed)).filter(|tap| !tap.watch.is_stale()).cloned()
        })
    }

    fn load(table: Table, id: i32) -> Result<Option<Self>> {
        let (watch, _latest) = (Watch::default(), Snapshot::latest());
        watch.add(table);
        let Some(feed) = Feed::with_id(id) else { return Ok(None) };
        let segment = feed.newest();
        watch.add(segment.rows);
        // A new segment begun before the watch did would have gone unnoticed.
        let _again = Snapshot::latest();
        if Feed::with_id(id).is_none_or(|again| again.newest_segment != feed.newest_segment) {
            return Self::load(table, id);
        }
        let layout = Layout::new(&table.open(Mode::Held), &segment.rows.open(Mode::AccessShare))?;
        let floor = commits::newest_stamp(&feed)?;
        Ok(Some(Self {
            feed: id,
            table,
            segment,
            floor,
            layout,
            watch,
            sight: Sight::of(feed.source, table),
        }))
    }

    #[inline]
    pub fn record(&self, change: &RowChange) -> Result {
        transaction::append(self, |batch| match *change {
            RowChange::Insert(row) => batch.push(self, ChangeKind::Insert, row),
            RowChange::Delete(row) if Retracting::covers(self.table) => {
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
    let known = TAPS.with(|taps| taps.borrow().by_trigger.get(&trigger.oid()).cloned());
    let tap = match known {
        Some(tap) if !tap.watch.is_stale() => tap,
        _ => {
            let feed =
                trigger.first_argument().and_then(|argument| argument.parse().ok()).unwrap_or_default();
            let Some(tap) = Recorder::of_member(trigger.table(), feed)? else { return Ok(()) };
            TAPS.with(|taps| taps.borrow_mut().by_trigger.insert(trigger.oid(), tap.clone()));
            tap
        }
    };
    match trigger.change() {
        Some(change) => tap.record(&change),
        // Between the two, other tables' triggers may write to this one, and nothing tells whether it has been
        // emptied yet. So their writes are left out, and the rows that are there in the end are recorded.
        None if trigger.is_before() => {
            tap.record_every_row(ChangeKind::Delete).map(|()| transaction::mute(&tap))
        }
        None => {
            transaction::unmute(&tap);
            tap.record_every_row(ChangeKind::Insert)
        }
    }
}
