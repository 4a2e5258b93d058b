//! The launcher's knowledge of one database, and the jobs that follow from it.

use std::time::Duration;

use super::job::{Attempt, Job, Reply};
use super::timetable::Timetable;
use super::{Alarm, after, back_off};
use crate::catalog::Topic;
use crate::pg::{Oid, Timestamp};

/// Catches what no news tells of, such as a definition that a prepared transaction commits.
const SURVEY_PERIOD: Duration = Duration::from_secs(300);

/// How long refreshes wait for a survey, so that a stream of DDL can't stop them.
const SURVEY_PATIENCE: Duration = Duration::from_secs(1);

pub struct Database {
    oid: Oid,
    timetable: Timetable,
    /// The count of catalog changes that the timetable reflects, and the one that a running survey will.
    surveyed: Option<u32>,
    surveying: Option<u32>,
    survey_at: Option<Timestamp>,
    outdated_since: Option<Timestamp>,
    clean_up_every: Option<Duration>,
    cleaned_up_at: Timestamp,
    is_cleaning_up: bool,
    /// How many jobs in a row were lost, and how long the database rests for that.
    losses: u32,
    rests_until: Timestamp,
}

impl Database {
    pub fn new(oid: Oid) -> Self {
        Self {
            oid,
            timetable: Timetable::default(),
            surveyed: None,
            surveying: None,
            survey_at: None,
            outdated_since: None,
            clean_up_every: None,
            cleaned_up_at: Timestamp::default(),
            is_cleaning_up: false,
            losses: 0,
            rests_until: Timestamp::default(),
        }
    }

    /// Only such a database is surveyed again without news.
    pub fn has_extension(&self) -> bool {
        self.survey_at.is_some()
    }

    /// What could start now, each with the time since when it has waited.
    pub fn jobs(&mut self, alarm: &mut Alarm) -> Vec<(Timestamp, Job)> {
        let mut jobs = Vec::new();
        if !alarm.has_reached(self.rests_until) {
            return jobs;
        }
        let is_outdated = self.surveyed != Some(self.catalog_changes());
        self.outdated_since = is_outdated.then(|| self.outdated_since.unwrap_or(alarm.now));
        let survey_at = self.outdated_since.or(self.survey_at).filter(|_| self.surveying.is_none());
        jobs.extend(survey_at.filter(|&time| alarm.has_reached(time)).map(|time| (time, Job::Survey)));

        let clean_up_at = self.clean_up_every.map(|period| after(self.cleaned_up_at, period));
        let clean_up_at = clean_up_at.filter(|&time| !self.is_cleaning_up && alarm.has_reached(time));
        jobs.extend(clean_up_at.map(|time| (time, Job::CleanUp)));

        if self.outdated_since.is_none_or(|time| alarm.has_reached(after(time, SURVEY_PATIENCE))) {
            let ready = self.timetable.ready(alarm);
            jobs.extend(ready.into_iter().map(|(time, dataset)| (time, Job::Refresh { dataset })));
        }
        jobs
    }

    pub fn start(&mut self, job: Job) {
        match job {
            Job::Survey => self.surveying = Some(self.catalog_changes()),
            Job::CleanUp => self.is_cleaning_up = true,
            Job::Refresh { dataset } => self.timetable.start(dataset),
        }
    }

    pub fn finish(&mut self, job: Job, reply: Reply) {
        let now = Timestamp::now();
        let is_lost = matches!(reply, Reply::Lost);
        self.losses = if is_lost { self.losses + 1 } else { 0 };
        let retry_at = after(now, back_off(self.losses));
        match (job, reply) {
            (Job::Survey, Reply::Surveyed(survey)) => {
                self.surveyed = self.surveying.take();
                self.survey_at = survey.has_extension.then(|| after(now, SURVEY_PERIOD));
                self.clean_up_every = survey.clean_up_every;
                self.timetable.revise(self.oid, survey.entries);
            }
            (Job::Survey, _) => (self.surveying, self.rests_until) = (None, retry_at),
            (Job::CleanUp, _) => (self.is_cleaning_up, self.cleaned_up_at) = (false, now),
            (Job::Refresh { dataset }, Reply::Attempted(attempt)) => self.timetable.finish(dataset, attempt),
            (Job::Refresh { dataset }, _) => self.timetable.finish(dataset, Attempt::RetryAt(retry_at)),
        }
    }

    fn catalog_changes(&self) -> u32 {
        Topic::Catalog.counter(self.oid).read()
    }
}
