//! Jobs that several threads do at once, whose results come out in the jobs' order and in bounded memory.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::mutex::lock;
use crate::{Error, ErrorKind, Result};

/// Threads pause while this many bytes of results wait.
const BUDGET: usize = 16 << 20;

/// Nor do they start more jobs than this ahead of the taker, so that small results stay in the processor's cache.
const MAX_JOBS_AHEAD: usize = 256;

/// The job whose turn it is may always have this many results waiting, or later jobs could use up the budget.
const RESERVED_RESULTS: usize = 2;

/// A taker that has run out of results is woken for this many bytes of them, as waking it costs more than a small job.
const WORTH_WAKING: usize = 512 << 10;

pub struct Pool<T> {
    jobs: usize,
    state: Mutex<State<T>>,
    has_room: Condvar,
    has_result: Condvar,
}

struct State<T> {
    /// The job whose turn it is.
    first: usize,
    /// The results of the jobs that have started, from the first on, each with its size and whether it is the last.
    results: VecDeque<VecDeque<(T, usize, bool)>>,
    bytes: usize,
    finished_jobs: usize,
    is_stopped: bool,
    // These spare small jobs a system call each.
    waiting_threads: usize,
    is_taker_waiting: bool,
}

impl<T> Pool<T> {
    pub fn new(jobs: usize) -> Self {
        let state = State {
            first: 0,
            results: VecDeque::new(),
            bytes: 0,
            finished_jobs: 0,
            is_stopped: false,
            waiting_threads: 0,
            is_taker_waiting: false,
        };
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
            state.results.push_back(VecDeque::new());
            drop(state);
            work(job, &Outbox { pool: self, job });
        }
    }

    /// The next result, unless it takes longer than `patience`. A small one may be kept for that long.
    pub fn take(&self, patience: Duration) -> Option<T> {
        let mut state = lock(&self.state);
        if state.results.front().is_none_or(VecDeque::is_empty) {
            state.is_taker_waiting = true;
            state = self.has_result.wait_timeout(state, patience).unwrap_or_else(PoisonError::into_inner).0;
            state.is_taker_waiting = false;
        }
        let (result, size, is_last) = state.results.front_mut()?.pop_front()?;
        state.bytes -= size;
        if is_last {
            state.results.pop_front();
            state.first += 1;
        }
        let is_running_low = state.bytes < BUDGET / 2 && state.results.len() < MAX_JOBS_AHEAD / 2
            || size >= BUDGET / 64
            || !is_last;
        if state.waiting_threads > 0
            && (is_running_low || state.results.front().is_some_and(VecDeque::is_empty))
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
            Err(Error::new(ErrorKind::Cancelled, "the load has stopped"))
        } else {
            Ok(state)
        }
    }
}

/// Where one job's results go.
pub struct Outbox<'a, T> {
    pool: &'a Pool<T>,
    job: usize,
}

impl<T> Outbox<'_, T> {
    /// Waits for room. It fails once the pool has stopped.
    pub fn send(&self, result: T, size: usize, is_last: bool) -> Result {
        let has_turn = |state: &State<T>| state.first == self.job;
        let mut state = self.pool.wait_until(|state| {
            state.bytes < BUDGET || (has_turn(state) && state.results[0].len() < RESERVED_RESULTS)
        })?;
        let place = self.job - state.first;
        state.results[place].push_back((result, size, is_last));
        state.bytes += size;
        state.finished_jobs += usize::from(is_last);
        let is_worth_waking = state.bytes >= WORTH_WAKING
            || state.results.len() >= MAX_JOBS_AHEAD / 2
            || state.finished_jobs == self.pool.jobs;
        if state.is_taker_waiting && is_worth_waking && !state.results[0].is_empty() {
            state.is_taker_waiting = false;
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
                outbox.send((job, part), size, part + 1 == parts(job)).unwrap();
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
