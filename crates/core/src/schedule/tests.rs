use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike, Weekday};

use super::calendar::{DAY, date_of, start_of};
use super::*;

/// In 2026: 02:00 becomes 03:00 on 8 March, and 02:00 becomes 01:00 on 1 November.
struct NewYork;

impl Zone for NewYork {
    fn offset_at(&self, time: i64) -> i64 {
        let summer = utc("2026-03-08 07:00:00")..utc("2026-11-01 06:00:00");
        if summer.contains(&(time * SECOND)) { -4 * 3600 } else { -5 * 3600 }
    }
}

fn utc(text: &str) -> i64 {
    let time = NaiveDateTime::parse_from_str(text, "%F %T").unwrap();
    (start_of(time.date()) + i64::from(time.num_seconds_from_midnight())) * SECOND
}

/// Each of `times` is what follows the one before.
#[track_caller]
fn assert_runs(cron: &str, times: &[&str]) {
    assert!(Cron::looks_like(cron));
    let cron: Cron = cron.parse().unwrap();
    for pair in times.windows(2) {
        assert_eq!(cron.next(utc(pair[0]), &NewYork), utc(pair[1]), "after {}", pair[0]);
        assert_eq!(cron.next(utc(pair[1]) - 1, &NewYork), utc(pair[1]), "just before {}", pair[1]);
    }
}

#[test]
fn dates_and_their_numbers_agree() {
    assert_eq!(date_of(9_862 * DAY), NaiveDate::from_ymd_opt(2027, 1, 1).unwrap());
    assert_eq!(date_of(9_862 * DAY).weekday(), Weekday::Fri);
    (-1_000..80_000).for_each(|number| assert_eq!(start_of(date_of(number * DAY)), number * DAY));
}

#[test]
fn a_skipped_time_runs_as_the_clocks_jump() {
    assert_runs("30 2 * * *", &["2026-03-07 07:30:00", "2026-03-08 07:00:00", "2026-03-09 06:30:00"]);
    assert_runs("*/20 2,3 * * *", &["2026-03-08 06:00:00", "2026-03-08 07:00:00", "2026-03-08 07:20:00"]);
}

#[test]
fn a_repeated_time_runs_once() {
    assert_runs("30 1 * * *", &["2026-10-31 05:30:00", "2026-11-01 05:30:00", "2026-11-02 06:30:00"]);
    assert_runs("30 1 * * *", &["2026-11-01 06:10:00", "2026-11-02 06:30:00"]);
    assert_runs("0 2 * * *", &["2026-10-31 06:00:00", "2026-11-01 07:00:00", "2026-11-02 07:00:00"]);
}

#[test]
fn an_hourly_schedule_keeps_its_pace() {
    assert_runs("30 * * * *", &["2026-11-01 05:30:00", "2026-11-01 06:30:00", "2026-11-01 07:30:00"]);
    assert_runs("@hourly", &["2026-03-08 06:00:00", "2026-03-08 07:00:00", "2026-03-08 08:00:00"]);
}

#[test]
fn fields_take_lists_ranges_steps_and_names() {
    assert_runs("5/25 * * * * ?", &["2026-01-01 00:00:30", "2026-01-01 00:00:55", "2026-01-01 00:01:05"]);
    assert_runs("0 9 * jan FRI-SUN", &["2026-01-03 14:00:00", "2026-01-04 14:00:00", "2026-01-09 14:00:00"]);
    assert_runs("0 0 13 1 5", &["2026-01-09 05:00:00", "2026-01-13 05:00:00", "2026-01-16 05:00:00"]);
    assert_runs("0 0 L * *", &["2026-01-31 05:00:00", "2026-02-28 05:00:00", "2026-03-31 04:00:00"]);
    assert_runs("0 0 29 2 *", &["2026-01-01 00:00:00", "2028-02-29 05:00:00", "2032-02-29 05:00:00"]);
}

#[test]
fn bad_expressions_are_refused() {
    for text in
        ["* * * *", "60 * * * *", "*/0 * * * *", "5-1 * * * *", "0 0 30 2 *", "0 0 0 * *", "1, * * * *"]
    {
        assert!(Cron::looks_like(text) && text.parse::<Cron>().is_err(), "{text}");
    }
    assert!(!Cron::looks_like("1 day 2 hours 3 minutes") && !Cron::looks_like("@ 1 day"));
}

#[test]
fn periods_count_from_their_start() {
    let next = |months, days, seconds, start, after| {
        Period { months, days, microseconds: seconds * SECOND }.next(utc(start), utc(after), &NewYork)
    };
    assert_eq!(next(0, 0, 90, "2026-01-01 00:00:00", "2026-01-01 00:03:00"), utc("2026-01-01 00:04:30"));
    assert_eq!(next(0, 1, 0, "2026-01-01 17:00:00", "2026-03-07 17:00:00"), utc("2026-03-08 16:00:00"));
    assert_eq!(next(0, 1, 0, "2026-06-01 16:00:00", "2026-11-05 16:30:00"), utc("2026-11-05 17:00:00"));
    assert_eq!(next(0, 0, DAY, "2026-01-01 17:00:00", "2026-03-07 17:00:00"), utc("2026-03-08 17:00:00"));
    assert_eq!(next(1, 0, 0, "2026-01-31 17:00:00", "2026-01-01 00:00:00"), utc("2026-02-28 17:00:00"));
    assert_eq!(next(1, 0, 0, "2026-01-31 17:00:00", "2026-02-28 17:00:00"), utc("2026-03-31 16:00:00"));
}
