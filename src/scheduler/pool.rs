//! The workers of the whole cluster. A worker starts when a job needs it. It is dismissed when it has been idle for
//! long, or when another database needs its slot.

use std::collections::HashMap;
use std::time::Duration;

use super::database::Database;
use super::job::{Job, Reply};
use super::{Alarm, MAX_WORKERS, after};
use crate::error::{Error, SqlState};
use crate::pg::worker_channel::{Channel, Process};
use crate::pg::{Oid, Timestamp, worker};

/// How long a worker may be idle. It stays longer after a refresh, as its plans and caches are worth keeping.
const IDLE_AFTER_REFRESH: Duration = Duration::from_secs(60);
const IDLE_AFTER_OTHER_JOB: Duration = Duration::from_secs(2);

/// How often to check for DDL on a database that waits for our workers to leave, and for a free slot.
const POLL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Pool {
    workers: Vec<Worker>,
}

struct Worker {
    database: Oid,
    process: Process,
    /// `None` once the worker is dismissed: closing the channel tells it to exit.
    channel: Option<Channel>,
    job: Option<Job>,
    idle_until: Timestamp,
}

impl Worker {
    fn is_idle(&self) -> bool {
        self.job.is_none() && self.channel.is_some()
    }

    fn reply(&mut self) -> Option<Reply> {
        // This must be read before the channel, as a worker may reply and exit between the two.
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
                let idle = if matches!(job, Job::Refresh { .. }) {
                    IDLE_AFTER_REFRESH
                } else {
                    IDLE_AFTER_OTHER_JOB
                };
                worker.idle_until = worker.idle_until.max(after(Timestamp::now(), idle));
                finished.push((worker.database, job, reply));
            }
        }
        self.workers.retain(|worker| worker.channel.is_some() || !worker.process.has_exited());
        finished
    }

    /// Dismisses the workers that have long been idle or are over the limit, and those whose database is gone or is
    /// locked by DDL.
    pub fn dismiss(&mut self, databases: &HashMap<Oid, Database>, alarm: &mut Alarm) {
        for (index, worker) in self.workers.iter_mut().enumerate() {
            alarm.ring_within(POLL);
            let database =
                databases.get(&worker.database).filter(|_| !worker::is_database_locked(worker.database));
            if worker.job.is_none() {
                let is_useful = database.is_some_and(Database::has_extension) && index < limit();
                if !is_useful || alarm.has_reached(worker.idle_until) {
                    worker.channel = None;
                }
            } else if database.is_none() {
                worker.process.terminate();
            }
        }
    }

    /// Hands out the jobs in order, for as long as there are workers. Calls `start` for each job just before it is
    /// sent.
    pub fn assign(&mut self, jobs: &[(Oid, Job)], alarm: &mut Alarm, mut start: impl FnMut(Oid, Job)) {
        let mut leaving = self.workers.iter().filter(|worker| worker.channel.is_none()).count();
        for &(database, job) in jobs {
            let mut index = self.workers.iter().position(|it| it.is_idle() && it.database == database);
            if index.is_none() {
                if worker::is_database_locked(database) {
                    alarm.ring_within(POLL);
                    continue;
                }
                index = self.add_worker(database, alarm);
            }
            if let Some(worker) = index.map(|index| &mut self.workers[index]) {
                start(database, job);
                worker.job = Some(job);
                worker.channel.as_mut().expect("it is idle").send(&job);
            } else if leaving > 0 {
                leaving -= 1;
            } else if !self.dismiss_one_idle() {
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
            let message = "pg_weir is out of background worker slots";
            Error::new(SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, message)
                .detail("Scheduled refreshes wait until one is free.")
                .hint("Raise max_worker_processes, or lower pg_weir.max_workers.")
                .log_hourly(0);
            return None;
        };
        let worker = Worker { database, process, channel: Some(channel), job: None, idle_until: alarm.now };
        self.workers.push(worker);
        Some(self.workers.len() - 1)
    }

    /// Dismisses the idle worker that would have left first. Returns whether there was one.
    fn dismiss_one_idle(&mut self) -> bool {
        let idle = self.workers.iter_mut().filter(|worker| worker.is_idle());
        idle.min_by_key(|worker| worker.idle_until).and_then(|worker| worker.channel.take()).is_some()
    }
}

fn limit() -> usize {
    MAX_WORKERS.get() as usize
}
