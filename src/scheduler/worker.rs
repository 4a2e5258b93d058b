//! A worker connects to one database, and does the launcher's jobs until the launcher closes its channel.

use std::time::{Duration, Instant};

use super::job::{Job, Reply};
use super::{attempt, cleanup, schedules};
use crate::error::{Error, Result};
use crate::feed::cleanup::Effort;
use crate::pg::worker_channel::Channel;
use crate::pg::{notify, session, worker};

/// A wait for a row or a partition ends as a failure, and frees the worker for other datasets.
const LOCK_TIMEOUT: &str = "10s";

/// After this long without a job, the statistics that the server has put off are flushed.
const IDLE_AFTER: Duration = Duration::from_secs(1);

pub fn run() {
    worker::connect_as_worker();
    let Some(mut launcher) = Channel::to_launcher() else { return };
    if worker::in_transaction(|| Ok(session::setting("lock_timeout"))).is_ok_and(|it| it == "0") {
        worker::override_setting("lock_timeout", LOCK_TIMEOUT);
    }
    let mut last_job = Instant::now();
    while let Ok(job) = launcher.receive() {
        if let Some(job) = job {
            worker::serve_interrupts();
            launcher.send(&work(job).unwrap_or_else(report_loss));
            notify::send_from_worker();
            worker::report_activity(None);
            last_job = Instant::now();
        }
        let is_idle = last_job.elapsed() >= IDLE_AFTER;
        worker::flush_statistics(is_idle);
        if job.is_none() {
            worker::sleep(if is_idle { 60 * IDLE_AFTER } else { IDLE_AFTER });
        }
    }
}

fn work(job: Job) -> Result<Reply> {
    match job {
        Job::Refresh { dataset } => attempt::run(dataset).map(Reply::Refreshed),
        Job::ReadSchedules => worker::in_transaction(|| {
            worker::report_activity(Some("read the schedules"));
            Ok(Reply::Schedules(schedules::read()))
        }),
        Job::CleanUp => worker::in_transaction(|| {
            worker::report_activity(Some("clean up"));
            cleanup::clean_up(Effort::Routine).map(|()| Reply::CleanedUp)
        }),
    }
}

fn report_loss(error: Error) -> Reply {
    Error { message: format!("pg_weir worker failed: {}", error.message), ..error }.warn();
    Reply::Lost
}
