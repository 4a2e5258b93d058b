//! The launcher's knowledge of one database, and the jobs that follow from it.

use std::time::Duration;

use super::job::{Job, NextStep, Reply};
use super::timetable::Timetable;
use super::{Alarm, after, backoff};
use crate::catalog::Topic;
use crate::pg::{Oid, Timestamp};

/// The schedules are read this often to catch changes that no counter shows, such as those of prepared transactions.
const REREAD_PERIOD: Duration = Duration::from_secs(300);

/// How long refreshes wait for outdated schedules to be read again. With no limit, a stream of DDL would stop them.
const MAX_WAIT_FOR_READ: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Database {
    oid: Oid,
    timetable: Timetable,
    /// The count of catalog changes that the timetable reflects, and the count that the read in progress will reflect.
    changes_read: Option<u32>,
    changes_being_read: Option<u32>,
    read_at: Option<Timestamp>,
    outdated_since: Option<Timestamp>,
    clean_up_every: Option<Duration>,
    cleaned_up_at: Timestamp,
    is_cleaning_up: bool,
    /// How many jobs in a row were lost. If a read of the schedules is lost, no job starts until `paused_until`.
    lost_jobs: u32,
    paused_until: Timestamp,
}

impl Database {
    pub fn new(oid: Oid) -> Self {
        Self { oid, ..Self::default() }
    }

    /// Only a database that has the extension gets its schedules read periodically.
    pub fn has_extension(&self) -> bool {
        self.read_at.is_some()
    }

    /// Returns the jobs that could start now, each with the time at which it began to wait.
    pub fn jobs(&mut self, alarm: &mut Alarm) -> Vec<(Timestamp, Job)> {
        let mut jobs = Vec::new();
        if !alarm.has_reached(self.paused_until) {
            return jobs;
        }
        let is_outdated = self.changes_read != Some(self.catalog_changes());
        self.outdated_since = is_outdated.then(|| self.outdated_since.unwrap_or(alarm.now));
        let read_at = self.outdated_since.or(self.read_at).filter(|_| self.changes_being_read.is_none());
        jobs.extend(read_at.filter(|&time| alarm.has_reached(time)).map(|time| (time, Job::ReadSchedules)));

        let clean_up_at = self.clean_up_every.map(|period| after(self.cleaned_up_at, period));
        let clean_up_at = clean_up_at.filter(|&time| !self.is_cleaning_up && alarm.has_reached(time));
        jobs.extend(clean_up_at.map(|time| (time, Job::CleanUp)));

        if self.outdated_since.is_none_or(|time| alarm.has_reached(after(time, MAX_WAIT_FOR_READ))) {
            let ready = self.timetable.ready(alarm);
            jobs.extend(ready.into_iter().map(|(time, dataset)| (time, Job::Refresh { dataset })));
        }
        jobs
    }

    pub fn start(&mut self, job: Job) {
        match job {
            Job::ReadSchedules => self.changes_being_read = Some(self.catalog_changes()),
            Job::CleanUp => self.is_cleaning_up = true,
            Job::Refresh { dataset } => self.timetable.start(dataset),
        }
    }

    pub fn finish(&mut self, job: Job, reply: Reply) {
        let now = Timestamp::now();
        self.lost_jobs = if matches!(reply, Reply::Lost) { self.lost_jobs + 1 } else { 0 };
        let retry_at = after(now, backoff(self.lost_jobs));
        match (job, reply) {
            (Job::ReadSchedules, Reply::Schedules(schedules)) => {
                self.changes_read = self.changes_being_read.take();
                self.read_at = schedules.has_extension.then(|| after(now, REREAD_PERIOD));
                self.clean_up_every = schedules.clean_up_every;
                self.timetable.update(self.oid, schedules.datasets);
            }
            (Job::ReadSchedules, _) => (self.changes_being_read, self.paused_until) = (None, retry_at),
            (Job::CleanUp, _) => (self.is_cleaning_up, self.cleaned_up_at) = (false, now),
            (Job::Refresh { dataset }, Reply::Refreshed(next)) => self.timetable.finish(dataset, next),
            (Job::Refresh { dataset }, _) => self.timetable.finish(dataset, NextStep::RetryAt(retry_at)),
        }
    }

    fn catalog_changes(&self) -> u32 {
        Topic::Catalog.counter(self.oid).read()
    }
}
