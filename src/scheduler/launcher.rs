//! The launcher is the one process that decides what runs. It is connected to no database, runs no user's code and
//! never waits for a lock.

use std::collections::HashMap;
use std::time::Duration;

use super::database::Database;
use super::pool::Pool;
use super::{Alarm, after};
use crate::pg::commit_counters::{self, Counter};
use crate::pg::{Oid, Timestamp, worker};

/// How soon a database that was cloned, or opened to connections, is found.
const LISTING_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Launcher {
    databases: HashMap<Oid, Database>,
    pool: Pool,
    list_at: Timestamp,
    catalog_changes: u32,
}

pub fn run() {
    worker::connect_as_launcher();
    commit_counters::become_listener();
    let mut launcher = Launcher::default();
    loop {
        launcher.step().sleep();
    }
}

impl Launcher {
    fn step(&mut self) -> Alarm {
        for (database, job, reply) in self.pool.finished() {
            self.databases.entry(database).and_modify(|database| database.finish(job, reply));
        }
        let mut alarm = Alarm::new(LISTING_PERIOD);
        self.list_databases(&mut alarm);
        self.pool.dismiss(&self.databases, &mut alarm);

        let mut waiting = Vec::new();
        for (&oid, database) in &mut self.databases {
            waiting.extend(database.jobs(&mut alarm).into_iter().map(|(since, job)| (since, (oid, job))));
        }
        waiting.sort_by_key(|(since, _)| *since);
        let jobs: Vec<_> = waiting.into_iter().map(|(_, job)| job).collect();
        self.pool.assign(&jobs, &mut alarm, |database, job| {
            self.databases.entry(database).and_modify(|database| database.start(job));
        });
        alarm
    }

    fn list_databases(&mut self, alarm: &mut Alarm) {
        let changes = Counter::any_catalog().watch();
        if changes == self.catalog_changes && !alarm.has_reached(self.list_at) {
            return;
        }
        self.catalog_changes = changes;
        self.list_at = after(alarm.now, LISTING_PERIOD);
        match worker::in_transaction(|| Ok(worker::databases())) {
            Ok(listed) => {
                let mut known = std::mem::take(&mut self.databases);
                let mut find = |oid| known.remove(&oid).unwrap_or_else(|| Database::new(oid));
                self.databases = listed.into_iter().map(|oid| (oid, find(oid))).collect();
            }
            Err(error) => error.warn(),
        }
    }
}
