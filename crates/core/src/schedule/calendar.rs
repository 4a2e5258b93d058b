//! Converts between the server's count of time from 2000-01-01 and dates.

use chrono::{NaiveDate, TimeDelta};

/// In microseconds.
pub const SECOND: i64 = 1_000_000;
/// In seconds.
pub const DAY: i64 = 86_400;

const EPOCH: NaiveDate = NaiveDate::from_ymd_opt(2000, 1, 1).unwrap();

/// The date on which a time in seconds falls.
pub fn date_of(time: i64) -> NaiveDate {
    EPOCH + TimeDelta::days(time.div_euclid(DAY))
}

/// The time in seconds at which a date starts.
pub fn start_of(date: NaiveDate) -> i64 {
    (date - EPOCH).num_seconds()
}
