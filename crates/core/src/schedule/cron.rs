//! Cron expressions: `[second] minute hour day month weekday`.

use std::str::FromStr;

use chrono::{Datelike, NaiveDate};

use super::calendar::{DAY, SECOND, date_of};
use super::zone::{self, Zone};

/// Why an expression is refused, as a sentence.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CronError(String);

/// Each field is a bit set of the values that match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cron {
    seconds: u64,
    minutes: u64,
    hours: u64,
    days: u64,
    months: u64,
    weekdays: u64,
    /// If both the day and the weekday are restricted, a date needs to match only one of them.
    matches_either_day: bool,
}

/// The bit of `days` that stands for `L`, the last day of a month.
const LAST_DAY: u64 = 1;
const EVERY_HOUR: u64 = (1 << 24) - 1;

const SHORTHANDS: [(&str, &str); 5] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
];

impl Cron {
    /// Whether `text` looks like cron and not like an interval. It may still be invalid.
    pub fn looks_like(text: &str) -> bool {
        let fields: Vec<_> = text.split_whitespace().collect();
        let has_no_unit = |field: &&str| !field.contains(|c: char| c.is_alphabetic() || c == ':');
        text.contains(['*', '?'])
            || shorthand(text).is_some()
            || (fields.len() >= 4 && fields[..3].iter().all(has_no_unit))
    }

    /// The first time that is later than `after`.
    ///
    /// An expression that runs in every hour keeps its pace when the clocks change. Any other runs only once in a
    /// repeated hour, and a time that the clocks skip runs when they jump.
    pub fn next(&self, after: i64, zone: &impl Zone) -> i64 {
        let mut from = after.div_euclid(SECOND) + 1;
        if self.hours == EVERY_HOUR {
            loop {
                let offset = zone.offset_at(from);
                let time = self.first_local(from + offset) - offset;
                match zone::first_change(zone, from, time) {
                    Some(change) => from = change,
                    None => return time * SECOND,
                }
            }
        }
        let mut local = from + zone.offset_at(from - 1);
        loop {
            local = self.first_local(local);
            let time = zone::from_local(zone, local);
            if time >= from {
                return time * SECOND;
            }
            local += 1;
        }
    }

    /// The first matching local time from `time` on.
    fn first_local(&self, mut time: i64) -> i64 {
        loop {
            let unit = if !self.runs_on(date_of(time)) {
                DAY
            } else if !has(self.hours, time.rem_euclid(DAY) / 3600) {
                3600
            } else if !has(self.minutes, time.rem_euclid(3600) / 60) {
                60
            } else if !has(self.seconds, time.rem_euclid(60)) {
                1
            } else {
                return time;
            };
            time += unit - time.rem_euclid(unit);
        }
    }

    fn runs_on(&self, date: NaiveDate) -> bool {
        let is_last_day = date.day() == u32::from(date.num_days_in_month());
        let day = has(self.days, date.day()) || (self.days & LAST_DAY != 0 && is_last_day);
        let weekday = has(self.weekdays, date.weekday().num_days_from_sunday());
        has(self.months, date.month())
            && if self.matches_either_day { day || weekday } else { day && weekday }
    }

    /// Tries each date of the leap year 2000. Weekdays are ignored, as every date falls on each of them in some year.
    fn ever_runs(&self) -> bool {
        let any_weekday = Self { weekdays: u64::MAX, ..*self };
        (0..366).any(|day| any_weekday.runs_on(date_of(day * DAY)))
    }
}

fn has(set: u64, number: impl Into<i64>) -> bool {
    set >> number.into() & 1 == 1
}

fn shorthand(text: &str) -> Option<&'static str> {
    SHORTHANDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim())).map(|(_, fields)| *fields)
}

impl FromStr for Cron {
    type Err = CronError;

    fn from_str(text: &str) -> Result<Self, CronError> {
        let mut fields: Vec<_> = shorthand(text).unwrap_or(text).split_whitespace().collect();
        if fields.len() == 5 {
            fields.insert(0, "0");
        }
        let [second, minute, hour, day, month, weekday] = fields[..] else {
            return Err(CronError(format!("Cron takes five or six fields, not {}.", fields.len())));
        };
        let weekdays = WEEKDAY.parse(weekday)?;
        let cron = Self {
            seconds: Field { name: "second", ..MINUTE }.parse(second)?,
            minutes: MINUTE.parse(minute)?,
            hours: HOUR.parse(hour)?,
            days: DAY_OF_MONTH.parse(day)?,
            months: MONTH.parse(month)?,
            // 7 is Sunday too.
            weekdays: weekdays | weekdays >> 7,
            matches_either_day: !day.starts_with(['*', '?']) && !weekday.starts_with(['*', '?']),
        };
        cron.ever_runs().then_some(cron).ok_or_else(|| CronError("No such date exists.".to_owned()))
    }
}

struct Field {
    name: &'static str,
    first: usize,
    last: usize,
    /// The names of the values, from the first on.
    words: &'static str,
}

const MINUTE: Field = Field { name: "minute", first: 0, last: 59, words: "" };
const HOUR: Field = Field { name: "hour", first: 0, last: 23, words: "" };
const DAY_OF_MONTH: Field = Field { name: "day", first: 1, last: 31, words: "" };
const MONTH: Field =
    Field { name: "month", first: 1, last: 12, words: "jan feb mar apr may jun jul aug sep oct nov dec" };
const WEEKDAY: Field = Field { name: "weekday", first: 0, last: 7, words: "sun mon tue wed thu fri sat" };

impl Field {
    fn parse(&self, text: &str) -> Result<u64, CronError> {
        text.split(',').try_fold(0, |set, item| {
            let Self { name, first, last, .. } = self;
            let refusal = || {
                CronError(format!(
                    "\"{item}\" is no {name}, range or step of {name}s from {first} to {last}."
                ))
            };
            Ok(set | self.parse_item(item).ok_or_else(refusal)?)
        })
    }

    fn parse_item(&self, item: &str) -> Option<u64> {
        if self.name == DAY_OF_MONTH.name && item.eq_ignore_ascii_case("L") {
            return Some(LAST_DAY);
        }
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => {
                (range, Some(step.parse().ok().filter(|it| (1..=self.last + 1).contains(it))?))
            }
            None => (item, None),
        };
        let (from, to) = match range.split_once('-') {
            _ if range == "*" || range == "?" => (self.first, self.last),
            Some((from, to)) if self.name == WEEKDAY.name && to.eq_ignore_ascii_case("sun") => {
                self.value(from).map(|from| (from, if from == 0 { 0 } else { 7 }))?
            }
            Some((from, to)) => (self.value(from)?, self.value(to)?),
            None => self.value(range).map(|from| (from, if step.is_some() { self.last } else { from }))?,
        };
        (from <= to).then(|| (from..=to).step_by(step.unwrap_or(1)).map(|number| 1 << number).sum())
    }

    fn value(&self, text: &str) -> Option<usize> {
        let named = self.words.split_whitespace().position(|word| word.eq_ignore_ascii_case(text));
        let value = named.map(|index| index + self.first).or_else(|| text.parse().ok())?;
        (self.first..=self.last).contains(&value).then_some(value)
    }
}
