//! Which of a database's datasets to refresh next.
//!
//! A dataset goes through three states, and costs nothing in the first:
//! 1. It is *current* until news comes of one of its feeds.
//! 2. Then it *has work*, and the schedules that reach it get a due time.
//! 3. At that time it is *wanted*, and runs once all that was wanted upstream by then has run.

use std::collections::HashMap;
use std::time::Duration;

use super::job::{Attempt, Entry};
use super::{Alarm, after};
use crate::catalog::schedule::Timing;
use crate::catalog::{Schedule, Topic};
use crate::pg::commit_counters::Counter;
use crate::pg::{Oid, Timestamp};

/// Under a stream of commits, `'continuous'` takes them in batches of this long.
const SHORTEST_GAP: Duration = Duration::from_millis(20);

/// News takes a moment to be read, and must not miss the time that passes in it.
const NEWS_DELAY_MICROSECONDS: i64 = 20_000;

const LONG_AGO: Timestamp = Timestamp(0);

#[derive(Default)]
pub struct Timetable {
    /// Each after those that it reads.
    lines: Vec<Line>,
}

struct Line {
    dataset: i32,
    schedule: Option<(Schedule, Timing)>,
    /// Places in the timetable.
    upstream: Vec<usize>,
    owned_upstream: Vec<usize>,
    feeds: Vec<Counter>,
    own_news: Counter,
    state: State,
}

#[derive(Clone, Copy, Default)]
struct State {
    /// The counters when it last started.
    seen_feeds: u32,
    seen_own: u32,
    /// When it has, or may have, something to do.
    work_at: Option<Timestamp>,
    due_at: Option<Timestamp>,
    last_due_at: Timestamp,
    /// When it was asked for: the request that waits, and the one that runs.
    wanted: Option<Timestamp>,
    running: Option<Timestamp>,
    retry_at: Timestamp,
}

impl Timetable {
    /// Takes in a new survey, and keeps what it knew of the datasets that stay.
    pub fn revise(&mut self, database: Oid, entries: Vec<Entry>) {
        let former: HashMap<_, _> = self.lines.drain(..).map(|line| (line.dataset, line)).collect();
        let mut places = HashMap::new();
        for entry in entries {
            let find = |datasets: &[i32]| datasets.iter().filter_map(|it| places.get(it).copied()).collect();
            let mut line = Line {
                dataset: entry.dataset,
                schedule: entry.schedule.map(|schedule| (schedule.clone(), schedule.timing())),
                upstream: find(&entry.upstream),
                owned_upstream: find(&entry.owned_upstream),
                feeds: entry.feeds.iter().map(|&feed| Topic::Feed(feed).counter(database)).collect(),
                own_news: Topic::Dataset(entry.dataset).counter(database),
                state: State::default(),
            };
            line.take_over(former.get(&entry.dataset), entry.last_refresh);
            places.insert(entry.dataset, self.lines.len());
            self.lines.push(line);
        }
    }

    /// The datasets that can run now, each with the time since when it has been wanted.
    pub fn ready(&mut self, alarm: &mut Alarm) -> Vec<(Timestamp, i32)> {
        self.lines.iter_mut().for_each(Line::read_news);
        self.want_those_due(alarm);
        let mut ready = Vec::new();
        // The oldest request that is still open at or above each line.
        let mut open: Vec<Option<Timestamp>> = Vec::with_capacity(self.lines.len());
        for line in &mut self.lines {
            let above = line.upstream.iter().filter_map(|&place| open[place]).min();
            // A later request upstream doesn't count, or a busy source would starve its dependants.
            let has_turn = |wanted: &Timestamp| above.is_none_or(|above| above > *wanted);
            if let Some(wanted) = line.state.wanted.filter(|it| has_turn(it) && line.state.running.is_none())
            {
                if line.state.work_at.is_none() {
                    line.state.wanted = None;
                } else if alarm.has_reached(line.state.retry_at) {
                    ready.push((wanted.max(line.state.retry_at), line.dataset));
                }
            }
            open.push(earliest([line.state.wanted, line.state.running]));
        }
        ready
    }

    fn want_those_due(&mut self, alarm: &mut Alarm) {
        let mut work: Vec<Option<Timestamp>> = Vec::with_capacity(self.lines.len());
        for line in &self.lines {
            work.push(earliest(
                line.owned_upstream.iter().map(|&place| work[place]).chain([line.state.work_at]),
            ));
        }
        let mut is_asked = vec![false; self.lines.len()];
        for (place, is_asked) in is_asked.iter_mut().enumerate() {
            // Another owner's dataset may be due at the same time, and then brings work.
            let is_due_above =
                self.lines[place].upstream.iter().any(|&it| self.lines[it].state.due_at.is_some());
            *is_asked = self.lines[place].is_due(work[place], is_due_above, alarm);
        }
        for (place, line) in self.lines.iter_mut().enumerate().rev() {
            if is_asked[place] {
                line.state.wanted.get_or_insert(alarm.now);
                line.owned_upstream.iter().for_each(|&upstream| is_asked[upstream] = true);
            }
        }
    }

    pub fn start(&mut self, dataset: i32) {
        let Some(line) = self.line(dataset) else { return };
        (line.state.seen_feeds, line.state.seen_own) = (line.count(Counter::read), line.own_news.read());
        (line.state.running, line.state.work_at) = (line.state.wanted.take(), None);
    }

    pub fn finish(&mut self, dataset: i32, attempt: Attempt) {
        let Some(Line { state, .. }) = self.line(dataset) else { return };
        let request = state.running.take();
        match attempt {
            Attempt::Done => {}
            Attempt::LookAgain(time) => state.work_at = earliest([state.work_at, Some(time)]),
            // It stays wanted, and so holds back its dependants.
            Attempt::RetryAt(time) => {
                (state.wanted, state.work_at, state.retry_at) =
                    (request.or(state.wanted), Some(LONG_AGO), time);
            }
        }
    }

    fn line(&mut self, dataset: i32) -> Option<&mut Line> {
        self.lines.iter_mut().find(|line| line.dataset == dataset)
    }
}

impl Line {
    fn take_over(&mut self, former: Option<&Line>, last_refresh: Option<Timestamp>) {
        self.state = former.map(|former| former.state).unwrap_or_default();
        if former.is_none_or(|former| former.feeds != self.feeds) {
            self.state.work_at = Some(LONG_AGO);
        }
        let schedule = self.schedule.as_ref().map(|(schedule, _)| schedule);
        if former.is_none_or(|former| former.schedule.as_ref().map(|(schedule, _)| schedule) != schedule) {
            // However many times have passed since, they make one run.
            self.state.due_at = self.schedule.as_ref().and_then(|(schedule, timing)| {
                timing.next(schedule.since.max(last_refresh.unwrap_or(LONG_AGO)))
            });
        }
    }

    fn count(&self, read: fn(Counter) -> u32) -> u32 {
        self.feeds.iter().fold(0, |sum, &feed| sum.wrapping_add(read(feed)))
    }

    /// Once there is work, further commits need wake no one.
    fn read_news(&mut self) {
        let own = self.own_news.watch();
        if std::mem::replace(&mut self.state.seen_own, own) != own {
            // Someone may have mended what failed.
            (self.state.work_at, self.state.retry_at) = (Some(LONG_AGO), LONG_AGO);
        }
        if self.state.work_at != Some(LONG_AGO) && self.count(Counter::watch) != self.state.seen_feeds {
            self.state.work_at = Some(LONG_AGO);
        }
    }

    /// `work_at` is when it, or what it refreshes upstream, has something to do.
    fn is_due(&mut self, work_at: Option<Timestamp>, is_due_above: bool, alarm: &mut Alarm) -> bool {
        let state = &mut self.state;
        let due_at = match &self.schedule {
            None => None,
            Some((_, Timing::Continuous)) => work_at
                .filter(|_| state.wanted.is_none())
                .map(|it| it.max(after(state.last_due_at, SHORTEST_GAP))),
            Some((_, timing)) => {
                if state.due_at.is_none() && (work_at.is_some() || is_due_above) {
                    state.due_at =
                        timing.next(state.last_due_at.max(Timestamp(alarm.now.0 - NEWS_DELAY_MICROSECONDS)));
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
