//! What the launcher asks of a worker, and what it hears back.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::catalog::Schedule;
use crate::pg::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Job {
    ReadSchedules,
    CleanUp,
    Refresh { dataset: i32 },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Schedules(Schedules),
    CleanedUp,
    Refreshed(NextStep),
    /// The worker has exited, or the job failed and only the server log says why.
    Lost,
}

/// All that the launcher knows of a database's catalog.
#[derive(Default, Serialize, Deserialize)]
pub struct Schedules {
    pub has_extension: bool,
    /// `None` if there is nothing to clean up.
    pub clean_up_every: Option<Duration>,
    /// The datasets that schedules refresh, upstream ones first.
    pub datasets: Vec<DatasetInfo>,
}

#[derive(Serialize, Deserialize)]
pub struct DatasetInfo {
    pub dataset: i32,
    /// `None` for a dataset that is refreshed only because a scheduled one reads it.
    pub schedule: Option<Schedule>,
    pub last_refresh: Option<Timestamp>,
    pub feeds: Vec<i32>,
    /// The datasets that it reads.
    pub upstream: Vec<i32>,
    /// The upstream datasets that its owner may refresh.
    pub owned_upstream: Vec<i32>,
}

/// What the launcher should do with a dataset after an attempt to refresh it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum NextStep {
    /// Nothing, until a commit counter shows that there is more work.
    Done,
    /// From this time on, there may be work that no counter shows.
    CheckAgainAt(Timestamp),
    /// The refresh failed, found the dataset locked, or left some of its work.
    RetryAt(Timestamp),
}
