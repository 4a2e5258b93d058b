//! Runs schedules. One launcher decides what is due in every database, from what it keeps in memory and from shared
//! counters that commits advance. Workers connect to a database and do one job at a time.

mod attempt;
mod cleanup;
mod database;
mod failures;
mod job;
pub mod launcher;
mod pool;
mod schedules;
mod timetable;
pub mod worker;

pub use cleanup::clean_up;
pub use failures::Failures;

use std::time::Duration;

use crate::catalog::Topic;
use crate::pg::object_hook::{self, Ddl};
use crate::pg::{self, Setting, Sql, Timestamp, commit_counters};
use crate::progress;
use crate::refresh::log;

static MAX_WORKERS: Setting = Setting::new(4);

/// Runs when the library is loaded.
pub fn install() {
    MAX_WORKERS.define_count(
        c"pg_weir.max_workers",
        c"How many scheduled refreshes may run at once in the cluster.",
    );
    progress::NOTICE_INTERVAL.define_own_milliseconds(
        c"pg_weir.progress_notice_interval",
        c"How often a long refresh tells its client how far it has got, or 0 for never.",
    );
    log::RETENTION.define_seconds(c"pg_weir.log_retention", c"How long weir.refresh_log keeps a refresh.");
    if pg::worker::is_being_preloaded() {
        commit_counters::install();
        object_hook::listen(on_ddl);
        pg::worker::register_launcher();
    }
}

fn on_ddl(ddl: Ddl) {
    match ddl {
        // A restore ends by creating the event trigger that shows the database to be ready.
        Ddl::CreatedOrDroppedExtension | Ddl::CreatedEventTrigger => Topic::Catalog.announce(),
        // `DROP DATABASE ... WITH (FORCE)` would not let an ordinary owner end our workers, so we end them.
        Ddl::DroppingDatabase(database) => {
            let workers =
                "SELECT pid FROM pg_stat_activity WHERE datid = $1 AND backend_type = 'pg_weir worker'";
            Sql::system(workers).bind(database).column().into_iter().for_each(pg::worker::end);
        }
    }
}

fn after(time: Timestamp, delay: Duration) -> Timestamp {
    Timestamp(time.0.saturating_add(delay.as_micros() as i64))
}

/// A second after the first failure, and twice as long after each further one, up to five minutes.
fn backoff(failures: u32) -> Duration {
    Duration::from_secs(2u64.saturating_pow(failures.saturating_sub(1)).min(300))
}

/// Works out how long the launcher may sleep: until the earliest future time that anything has asked about.
struct Alarm {
    now: Timestamp,
    rings_at: Timestamp,
}

impl Alarm {
    fn new(at_most: Duration) -> Self {
        let now = Timestamp::now();
        Self { now, rings_at: after(now, at_most) }
    }

    /// Whether `time` has come. If not, the launcher wakes when it does.
    fn has_reached(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.rings_at = self.rings_at.min(time);
        }
        time <= self.now
    }

    fn ring_within(&mut self, delay: Duration) {
        self.rings_at = self.rings_at.min(after(self.now, delay));
    }

    fn sleep(self) {
        pg::worker::sleep(Duration::from_micros((self.rings_at.0 - Timestamp::now().0).max(0) as u64));
    }
}
