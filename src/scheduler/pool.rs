//! The workers of the whole cluster. One starts when a job needs it, and leaves when it has long had none or when
//! another database needs its place.

use std::collections::HashMap;
use std::time::Duration;

use super::database::Database;
use super::job::{Job, Reply};
use super::{Alarm, MAX_WORKERS, after};
use crate::error::{Error, SqlState};
use crate::pg::worker_channel::{Channel, Process};
use crate::pg::{Oid, Timestamp, worker};

/// How long a worker stays after a refresh, with its plans and caches, and how long after any other job.
const STAY_AFTER_REFRESH: Duration = Duration::from_secs(60);
const STAY: Duration = Duration::from_secs(2);

/// How often to check for DDL on a database that waits for our workers to leave, and for a free slot.
const POLL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Pool {
    workers: Vec<Worker>,
}

struct Worker {
    database: Oid,
    process: Process,
    /// `None` once it has been let go.
    channel: Option<Channel>,
    job: Option<Job>,
    leaves_at: Timestamp,
}

impl Worker {
    fn is_idle(&self) -> bool {
        self.job.is_none() && self.channel.is_some()
    }

    fn reply(&mut self) -> Option<Reply> {
        // Asked first: a worker may reply and exit between the two.
        let has_exited = self.process.has_exited();
        match self.channel.as_mut().map(Channel::receive) {
            Some(Ok(Some(reply))) => Some(reply),
            Some(Ok(None)) if !has_exited => None,
            _ => {
                self.channel = None;
                Some(Reply::Lost)
            }
        }
    }
}

impl Pool {
    /// The jobs that have ended since the last call.
    pub fn finished(&mut self) -> Vec<(Oid, Job, Reply)> {
        let mut finished = Vec::new();
        for worker in &mut self.workers {
            if let Some((reply, job)) = worker.reply().and_then(|reply| Some((reply, worker.job.take()?))) {
                let stay = if matches!(job, Job::Refresh { .. }) { STAY_AFTER_REFRESH } else { STAY };
                worker.leaves_at = worker.leaves_at.max(after(Timestamp::now(), stay));
                finished.push((worker.database, job, reply));
            }
        }
        self.workers.retain(|worker| worker.channel.is_some() || !worker.process.has_exited());
        finished
    }

    /// Lets go of those that are in the way, or that have nothing to do.
    pub fn dismiss(&mut self, databases: &HashMap<Oid, Database>, alarm: &mut Alarm) {
        for (place, worker) in self.workers.iter_mut().enumerate() {
            alarm.ring_within(POLL);
            match databases.get(&worker.database).filter(|_| !worker::is_database_locked(worker.database)) {
                None if worker.job.is_some() => worker.process.terminate(),
                _ if worker.job.is_some() => {}
                Some(it) if it.has_extension() && place < limit() && !alarm.has_reached(worker.leaves_at) => {
                }
                _ => worker.channel = None,
            }
        }
    }

    /// Hands out the jobs in order, for as long as there are workers, and tells `start` of each just before.
    pub fn assign(&mut self, jobs: &[(Oid, Job)], alarm: &mut Alarm, mut start: impl FnMut(Oid, Job)) {
        let mut leaving = self.workers.iter().filter(|worker| worker.channel.is_none()).count();
        for &(database, job) in jobs {
            let mut place = self.workers.iter().position(|it| it.is_idle() && it.database == database);
            if place.is_none() {
                if worker::is_database_locked(database) {
                    alarm.ring_within(POLL);
                    continue;
                }
                place = self.add_worker(database, alarm);
            }
            if let Some(worker) = place.map(|place| &mut self.workers[place]) {
                start(database, job);
                worker.job = Some(job);
                worker.channel.as_mut().expect("it is idle").send(&job);
            } else if leaving > 0 {
                leaving -= 1;
            } else if !self.make_room() {
                break;
            }
        }
    }

    fn add_worker(&mut self, database: Oid, alarm: &mut Alarm) -> Option<usize> {
        if self.workers.len() >= limit() {
            return None;
        }
        let Some((process, channel)) = Process::start(database) else {
            alarm.ring_within(POLL);
            Error::new(
                SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
                "pg_weir is out of background worker slots",
            )
            .detail("Scheduled refreshes wait until one is free.")
            .hint("Raise max_worker_processes, or lower pg_weir.max_workers.")
            .log_hourly(0);
            return None;
        };
        self.workers.push(Worker {
            database,
            process,
            channel: Some(channel),
            job: None,
            leaves_at: alarm.now,
        });
        Some(self.workers.len() - 1)
    }

    /// Lets go of the idle worker that would leave first, if there is one.
    fn make_room(&mut self) -> bool {
        let idle = self.workers.iter_mut().filter(|worker| worker.is_idle());
        idle.min_by_key(|worker| worker.leaves_at).and_then(|worker| worker.channel.take()).is_some()
    }
}

fn limit() -> usize {
    MAX_WORKERS.get() as usize
}
