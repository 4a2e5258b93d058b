//! Decides which of a database's datasets to refresh next.
//!
//! A dataset goes through three states, and costs nothing in the first:
//! 1. It is *current* until the commit counter of one of its feeds moves.
//! 2. Then it *has work*, and the schedules that would refresh it get a due time.
//! 3. At that time it is *requested*. It runs once all that was requested upstream by then has run.

use std::collections::HashMap;
use std::time::Duration;

use super::job::{DatasetInfo, NextStep};
use super::{Alarm, after};
use crate::catalog::schedule::Timing;
use crate::catalog::{Schedule, Topic};
use crate::pg::commit_counters::Counter;
use crate::pg::{Oid, Timestamp};

/// Under a stream of commits, `'continuous'` takes them in batches of this long.
const SHORTEST_GAP: Duration = Duration::from_millis(20);

/// The launcher sees a commit a moment late. A scheduled time that passes in that moment must not be missed.
const COUNTER_DELAY_MICROSECONDS: i64 = 20_000;

const LONG_AGO: Timestamp = Timestamp(0);

#[derive(Default)]
pub struct Timetable {
    /// Upstream datasets come first.
    entries: Vec<Entry>,
}

struct Entry {
    dataset: i32,
    schedule: Option<(Schedule, Timing)>,
    /// Indexes into [`Timetable::entries`].
    upstream: Vec<usize>,
    owned_upstream: Vec<usize>,
    feeds: Vec<Counter>,
    own_counter: Counter,
    state: RunState,
}

#[derive(Clone, Copy, Default)]
struct RunState {
    /// The values of the counters when its latest refresh started.
    seen_feeds: u32,
    seen_own: u32,
    /// When it has, or may have, something to do.
    work_at: Option<Timestamp>,
    due_at: Option<Timestamp>,
    last_due_at: Timestamp,
    /// The times of the request that is waiting, and of the one that is running.
    requested_at: Option<Timestamp>,
    running_request: Option<Timestamp>,
    retry_at: Timestamp,
}

impl Timetable {
    /// Replaces the entries with those just read from the catalog. A dataset that stays keeps its state.
    pub fn update(&mut self, database: Oid, datasets: Vec<DatasetInfo>) {
        let previous: HashMap<_, _> = self.entries.drain(..).map(|entry| (entry.dataset, entry)).collect();
        let mut indexes = HashMap::new();
        for info in datasets {
            let find = |datasets: &[i32]| datasets.iter().filter_map(|it| indexes.get(it).copied()).collect();
            let mut entry = Entry {
                dataset: info.dataset,
                schedule: info.schedule.map(|schedule| (schedule.clone(), schedule.timing())),
                upstream: find(&info.upstream),
                owned_upstream: find(&info.owned_upstream),
                feeds: info.feeds.iter().map(|&feed| Topic::Feed(feed).counter(database)).collect(),
                own_counter: Topic::Dataset(info.dataset).counter(database),
                state: RunState::default(),
            };
            entry.inherit_state(previous.get(&info.dataset), info.last_refresh);
            indexes.insert(info.dataset, self.entries.len());
            self.entries.push(entry);
        }
    }

    /// Returns the datasets that can run now, each with the time at which it began to wait.
    pub fn ready(&mut self, alarm: &mut Alarm) -> Vec<(Timestamp, i32)> {
        self.entries.iter_mut().for_each(Entry::read_counters);
        self.request_due(alarm);
        let mut ready = Vec::new();
        // For each entry, the time of its oldest unfinished request.
        let mut open: Vec<Option<Timestamp>> = Vec::with_capacity(self.entries.len());
        for entry in &mut self.entries {
            let oldest_upstream = entry.upstream.iter().filter_map(|&index| open[index]).min();
            // A later request upstream doesn't count, or a busy source would starve its dependants.
            let has_turn = |request: &Timestamp| oldest_upstream.is_none_or(|oldest| oldest > *request);
            let state = &mut entry.state;
            if let Some(requested_at) = state.requested_at.filter(has_turn)
                && state.running_request.is_none()
            {
                if state.work_at.is_none() {
                    state.requested_at = None;
                } else if alarm.has_reached(state.retry_at) {
                    ready.push((requested_at.max(state.retry_at), entry.dataset));
                }
            }
            open.push(earliest([state.requested_at, state.running_request]));
        }
        ready
    }

    fn request_due(&mut self, alarm: &mut Alarm) {
        let mut work: Vec<Option<Timestamp>> = Vec::with_capacity(self.entries.len());
        for entry in &self.entries {
            let upstream = entry.owned_upstream.iter().map(|&index| work[index]);
            work.push(earliest(upstream.chain([entry.state.work_at])));
        }
        let mut is_requested = vec![false; self.entries.len()];
        for (index, is_requested) in is_requested.iter_mut().enumerate() {
            // Another owner's dataset upstream may be due at the same time, and will then make work for this one.
            let is_upstream_due =
                self.entries[index].upstream.iter().any(|&it| self.entries[it].state.due_at.is_some());
            *is_requested = self.entries[index].is_due(work[index], is_upstream_due, alarm);
        }
        for (index, entry) in self.entries.iter_mut().enumerate().rev() {
            if is_requested[index] {
                entry.state.requested_at.get_or_insert(alarm.now);
                entry.owned_upstream.iter().for_each(|&upstream| is_requested[upstream] = true);
            }
        }
    }

    pub fn start(&mut self, dataset: i32) {
        let Some(entry) = self.entry(dataset) else { return };
        entry.state.seen_feeds = entry.feed_commits(Counter::read);
        entry.state.seen_own = entry.own_counter.read();
        (entry.state.running_request, entry.state.work_at) = (entry.state.requested_at.take(), None);
    }

    pub fn finish(&mut self, dataset: i32, next: NextStep) {
        let Some(Entry { state, .. }) = self.entry(dataset) else { return };
        let request = state.running_request.take();
        match next {
            NextStep::Done => {}
            NextStep::CheckAgainAt(time) => state.work_at = earliest([state.work_at, Some(time)]),
            // The request stays open, so the datasets downstream go on waiting for it.
            NextStep::RetryAt(time) => {
                state.requested_at = request.or(state.requested_at);
                (state.work_at, state.retry_at) = (Some(LONG_AGO), time);
            }
        }
    }

    fn entry(&mut self, dataset: i32) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.dataset == dataset)
    }
}

impl Entry {
    fn inherit_state(&mut self, previous: Option<&Entry>, last_refresh: Option<Timestamp>) {
        self.state = previous.map(|previous| previous.state).unwrap_or_default();
        if previous.is_none_or(|previous| previous.feeds != self.feeds) {
            self.state.work_at = Some(LONG_AGO);
        }
        let schedule = self.schedule.as_ref().map(|(schedule, _)| schedule);
        if previous
            .is_none_or(|previous| previous.schedule.as_ref().map(|(schedule, _)| schedule) != schedule)
        {
            // However many scheduled times have passed since the last refresh, it runs once.
            self.state.due_at = self.schedule.as_ref().and_then(|(schedule, timing)| {
                timing.next(schedule.since.max(last_refresh.unwrap_or(LONG_AGO)))
            });
        }
    }

    fn feed_commits(&self, read: fn(Counter) -> u32) -> u32 {
        self.feeds.iter().fold(0, |sum, &feed| sum.wrapping_add(read(feed)))
    }

    /// Watching a counter has the next commit wake the launcher. The feeds of a dataset with work are not watched.
    fn read_counters(&mut self) {
        let own = self.own_counter.watch();
        if std::mem::replace(&mut self.state.seen_own, own) != own {
            // Something has changed that may have fixed a failure, so the back-off ends.
            (self.state.work_at, self.state.retry_at) = (Some(LONG_AGO), LONG_AGO);
        }
        if self.state.work_at != Some(LONG_AGO) && self.feed_commits(Counter::watch) != self.state.seen_feeds
        {
            self.state.work_at = Some(LONG_AGO);
        }
    }

    /// `work_at` is when this dataset, or one upstream that is refreshed with it, has something to do.
    fn is_due(&mut self, work_at: Option<Timestamp>, is_upstream_due: bool, alarm: &mut Alarm) -> bool {
        let state = &mut self.state;
        let due_at = match &self.schedule {
            None => None,
            Some((_, Timing::Continuous)) => work_at
                .filter(|_| state.requested_at.is_none())
                .map(|it| it.max(after(state.last_due_at, SHORTEST_GAP))),
            Some((_, timing)) => {
                if state.due_at.is_none() && (work_at.is_some() || is_upstream_due) {
                    let a_moment_ago = Timestamp(alarm.now.0 - COUNTER_DELAY_MICROSECONDS);
                    state.due_at = timing.next(state.last_due_at.max(a_moment_ago));
                }
                state.due_at
            }
        };
        let is_due = due_at.is_some_and(|time| alarm.has_reached(time));
        if is_due {
            (state.due_at, state.last_due_at) = (None, alarm.now);
        }
        is_due
    }
}

fn earliest(times: impl IntoIterator<Item = Option<Timestamp>>) -> Option<Timestamp> {
    times.into_iter().flatten().min()
}
