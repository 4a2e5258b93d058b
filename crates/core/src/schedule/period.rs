//! Schedules that repeat at an interval.

use chrono::Months;

use super::calendar::{DAY, SECOND, date_of, start_of};
use super::zone::{self, Zone};

/// The parts of an SQL interval. None is negative, and at least one is positive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub months: i64,
    pub days: i64,
    pub microseconds: i64,
}

impl Period {
    /// The first of `start + period`, `start + 2 * period`, ... that is later than `after`.
    pub fn next(self, start: i64, after: i64, zone: &impl Zone) -> i64 {
        // An average month is 30.44 days, so this starts a little early.
        let length = self.months * 2_629_746 * SECOND + self.days * DAY * SECOND + self.microseconds;
        let has_calendar_part = self.months != 0 || self.days != 0;
        let mut count = ((after - start) / length - i64::from(has_calendar_part)).max(1);
        loop {
            let time = self.add_to(start, count, zone);
            if time > after {
                return time;
            }
            count += 1;
        }
    }

    /// As in SQL, adding months and days keeps the local time of day, and a day that a month lacks becomes its last.
    fn add_to(self, start: i64, count: i64, zone: &impl Zone) -> i64 {
        let mut second = start.div_euclid(SECOND);
        if self.months != 0 || self.days != 0 {
            let local = second + zone.offset_at(second);
            let months =
                u32::try_from(self.months * count).expect("a period is positive and at most 100 years");
            let midnight = start_of(date_of(local) + Months::new(months)) + self.days * count * DAY;
            second = zone::from_local(zone, midnight + local.rem_euclid(DAY));
        }
        second * SECOND + start.rem_euclid(SECOND) + self.microseconds * count
    }
}
