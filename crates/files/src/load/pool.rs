//! Runs jobs on several threads, and hands their results to one consumer, in the jobs' order and in bounded memory.

use std::collections::{LinkedList, VecDeque};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::mutex::lock;
use crate::{Error, ErrorKind, Result};

/// Threads pause while this many bytes of results wait.
const BUDGET: usize = 16 << 20;

/// Threads start at most this many jobs ahead of the consumer, so that small results stay in the processor's cache.
const MAX_JOBS_AHEAD: usize = 256;

/// The oldest job may always queue this many results. Otherwise later jobs could use up the budget and block it.
const RESERVED_RESULTS: usize = 2;

/// A waiting consumer is woken only for this many bytes of results, because waking it costs more than a small job.
const WAKE_BYTES: usize = 512 << 10;

pub struct Pool<T> {
    jobs: usize,
    state: Mutex<State<T>>,
    has_room: Condvar,
    has_result: Condvar,
}

/// Nothing allocates while this is locked: a thread that runs out of memory stops for good, and would keep the lock.
#[derive(Default)]
struct State<T> {
    /// The oldest job, whose results the consumer takes next.
    first: usize,
    /// The results of each job that has started, from `first` on, with their sizes.
    results: VecDeque<LinkedList<(T, usize, Part)>>,
    bytes: usize,
    finished_jobs: usize,
    is_stopped: bool,
    // Knowing who waits saves a system call for each small job.
    waiting_threads: usize,
    is_consumer_waiting: bool,
}

impl<T: Default> Pool<T> {
    pub fn new(jobs: usize) -> Self {
        let state = State { results: VecDeque::with_capacity(MAX_JOBS_AHEAD), ..State::default() };
        Self { jobs, state: Mutex::new(state), has_room: Condvar::new(), has_result: Condvar::new() }
    }

    /// The body of each thread. `work` must send a last result for its job.
    pub fn serve(&self, work: impl Fn(usize, &Outbox<T>)) {
        while let Ok(mut state) =
            self.wait_until(|state| state.bytes < BUDGET && state.results.len() < MAX_JOBS_AHEAD)
        {
            let job = state.first + state.results.len();
            if job == self.jobs {
                return;
            }
            state.results.push_back(LinkedList::new());
            drop(state);
            work(job, &Outbox { pool: self, job });
        }
    }

    /// The next result, or `None` if none came within `timeout`. A small result may be delayed for that long.
    pub fn take(&self, timeout: Duration) -> Option<T> {
        let mut state = lock(&self.state);
        if state.results.front().is_none_or(LinkedList::is_empty) {
            state.is_consumer_waiting = true;
            state = self.has_result.wait_timeout(state, timeout).unwrap_or_else(PoisonError::into_inner).0;
            state.is_consumer_waiting = false;
        }
        let (result, size, part) = state.results.front_mut()?.pop_front()?;
        state.bytes -= size;
        if part == Part::Last {
            state.results.pop_front();
            state.first += 1;
        }
        let is_running_low = state.bytes < BUDGET / 2 && state.results.len() < MAX_JOBS_AHEAD / 2
            || size >= BUDGET / 64
            || part == Part::More;
        if state.waiting_threads > 0
            && (is_running_low || state.results.front().is_some_and(LinkedList::is_empty))
        {
            self.has_room.notify_all();
        }
        Some(result)
    }

    /// Makes the threads return as soon as they next send or finish.
    pub fn stop(&self) {
        lock(&self.state).is_stopped = true;
        self.has_room.notify_all();
    }

    fn wait_until(&self, may_go_on: impl Fn(&State<T>) -> bool) -> Result<MutexGuard<'_, State<T>>> {
        let mut state = lock(&self.state);
        while !(state.is_stopped || may_go_on(&state)) {
            state.waiting_threads += 1;
            state = self.has_room.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.waiting_threads -= 1;
        }
        if state.is_stopped {
            drop(state);
            Err(Error::new(ErrorKind::Cancelled, "the load has stopped"))
        } else {
            Ok(state)
        }
    }
}

/// Whether a job has more results to send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    More,
    Last,
}

/// Where one job's results go.
pub struct Outbox<'a, T> {
    pool: &'a Pool<T>,
    job: usize,
}

impl<T: Default> Outbox<'_, T> {
    /// Waits for room, and fails once the pool has stopped.
    pub fn send(&self, result: T, size: usize, part: Part) -> Result {
        let mut entry = LinkedList::from([(result, size, part)]);
        let has_turn = |state: &State<T>| state.first == self.job;
        let mut state = self.pool.wait_until(|state| {
            state.bytes < BUDGET || (has_turn(state) && state.results[0].len() < RESERVED_RESULTS)
        })?;
        let index = self.job - state.first;
        state.results[index].append(&mut entry);
        state.bytes += size;
        state.finished_jobs += usize::from(part == Part::Last);
        let is_worth_waking = state.bytes >= WAKE_BYTES
            || state.results.len() >= MAX_JOBS_AHEAD / 2
            || state.finished_jobs == self.pool.jobs;
        if state.is_consumer_waiting && is_worth_waking && !state.results[0].is_empty() {
            state.is_consumer_waiting = false;
            self.pool.has_result.notify_one();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_in_order_whatever_their_sizes() {
        let (jobs, parts) = (300, |job: usize| 1 + job % 7);
        let pool = Pool::new(jobs);
        let work = |job, outbox: &Outbox<_>| {
            for part in 0..parts(job) {
                let size = [1, BUDGET / 100, BUDGET * 2][(job / 20 + part) % 3];
                outbox
                    .send((job, part), size, if part + 1 == parts(job) { Part::Last } else { Part::More })
                    .unwrap();
            }
        };
        std::thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(|| pool.serve(work)));
            for expected in (0..jobs).flat_map(|job| (0..parts(job)).map(move |part| (job, part))) {
                let result = std::iter::repeat_with(|| pool.take(Duration::from_secs(1))).flatten().next();
                assert_eq!(result, Some(expected));
            }
        });
    }
}
