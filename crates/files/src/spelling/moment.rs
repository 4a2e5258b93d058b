//! Dates and times in the spellings that need no format.

use chrono::{Month, NaiveDate, NaiveTime, Timelike};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// The server counts from 2000, and files from 1970.
pub const DAYS_FROM_1970_TO_2000: i64 = 10_957;

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A date, or a timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    /// Days since 2000.
    pub day: i32,
    /// Microseconds since midnight.
    pub time: Option<i64>,
    /// Seconds ahead of UTC.
    pub offset: Option<i32>,
}

impl Moment {
    /// Reads a date with the year first or the month's name, where day and month can't be confused.
    #[inline]
    pub fn unambiguous(text: &str) -> Option<Self> {
        Scanner::whole(text, |it| {
            it.attempt(Scanner::year_first)
                .or_else(|| it.with_month_name())
                .and_then(|day| it.time_after(day))
        })
    }

    /// Reads a date with the year last, if the numbers themselves tell the day from the month: `31/12/2026`.
    pub fn year_last(text: &str) -> Option<Self> {
        Scanner::whole(text, |it| {
            let (first, mark) = (it.number(1, 2)?, it.one_of(b"-/.")?);
            let (second, _, year) = (it.number(1, 2)?, it.one_of(&[mark])?, it.number(4, 4)?);
            let (month, date) = (first.min(second), first.max(second));
            it.time_after(day(year, month, date).filter(|_| date > 12 || date == month)?)
        })
    }

    /// Microseconds since 2000 in local time, ignoring the offset.
    #[inline]
    pub fn local(self) -> i64 {
        i64::from(self.day) * MICROS_PER_DAY + self.time.unwrap_or(0)
    }
}

/// Days since 2000.
#[inline]
pub fn day(year: u32, month: u32, date: u32) -> Option<i32> {
    let date = NaiveDate::from_ymd_opt(year as i32, month, date).filter(|_| year > 0)?;
    Some(date.to_epoch_days() - DAYS_FROM_1970_TO_2000 as i32)
}

/// Microseconds since midnight.
#[inline]
pub fn time(hour: u32, minute: u32, second: u32, micros: u32, is_pm: Option<bool>) -> Option<i64> {
    let hour = match is_pm {
        Some(is_pm) => (1..=12).contains(&hour).then_some(hour % 12 + 12 * u32::from(is_pm))?,
        None => hour,
    };
    let seconds = NaiveTime::from_hms_opt(hour, minute, second)?.num_seconds_from_midnight();
    Some(i64::from(seconds) * MICROS_PER_SECOND + i64::from(micros))
}

/// Reads text from left to right. It holds what is still unread.
#[derive(Clone, Copy)]
pub struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    #[inline]
    pub fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut cursor = Self(text.as_bytes());
        read(&mut cursor).filter(|_| cursor.0.is_empty())
    }

    /// Stays where it is unless `read` succeeds.
    #[inline]
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        read(&mut ahead).inspect(|_| *self = ahead)
    }

    #[inline]
    pub fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| bytes.iter().any(|it| it == *first))?;
        self.0 = rest;
        Some(*first)
    }

    pub fn word(&mut self, word: &str) -> Option<()> {
        let (start, rest) = self.0.split_at_checked(word.len())?;
        start.eq_ignore_ascii_case(word.as_bytes()).then(|| self.0 = rest)
    }

    #[inline]
    pub fn number(&mut self, fewest: usize, most: usize) -> Option<u32> {
        let (mut value, mut count) = (0, 0);
        while count < most
            && let Some(digit @ b'0'..=b'9') = self.0.get(count)
        {
            (value, count) = (value * 10 + u32::from(digit - b'0'), count + 1);
        }
        (count >= fewest).then(|| {
            self.0 = &self.0[count..];
            value
        })
    }

    /// Microseconds. Finer digits are left unread unless they are zeros, because the server would round them.
    #[inline]
    pub fn fraction(&mut self) -> Option<u32> {
        let before = self.0.len();
        let micros = self.number(1, 6)? * 10_u32.pow((6 + self.0.len() - before) as u32);
        while self.one_of(b"0").is_some() {}
        Some(micros)
    }

    pub fn month(&mut self) -> Option<u32> {
        (1..=12).find(|&it| Month::try_from(it).is_ok_and(|it| self.name(it.name()))).map(u32::from)
    }

    pub fn weekday(&mut self) -> Option<()> {
        WEEKDAYS.iter().any(|it| self.name(it)).then_some(())
    }

    /// Reads a name, or its first three letters.
    #[inline]
    fn name(&mut self, name: &str) -> bool {
        self.word(&name[..3]).map(|()| self.word(&name[3..])).is_some()
    }

    pub fn is_pm(&mut self) -> Option<bool> {
        self.word("am").map(|()| false).or_else(|| self.word("pm").map(|()| true))
    }

    pub fn offset(&mut self) -> Option<i32> {
        let is_utc = self.one_of(b"Zz").is_some() || self.word("UTC").or_else(|| self.word("GMT")).is_some();
        let Some(sign) = self.one_of(b"+-") else { return is_utc.then_some(0) };
        let hours = self.number(1, 2).filter(|hours| *hours < 16)?;
        let mut sixtieths = || {
            let read = self.attempt(|it| {
                it.one_of(b":");
                it.number(2, 2).filter(|count| *count < 60)
            });
            read.unwrap_or(0)
        };
        let seconds = (hours * 3600 + sixtieths() * 60 + sixtieths()) as i32;
        Some(if sign == b'-' { -seconds } else { seconds })
    }

    /// `9:30`, `09:30:15.25` or `9:30 PM`
    #[inline]
    pub fn time(&mut self) -> Option<i64> {
        let (hour, _, minute) = (self.number(1, 2)?, self.one_of(b":")?, self.number(2, 2)?);
        let (mut second, mut micros) = (0, 0);
        if self.one_of(b":").is_some() {
            second = self.number(2, 2)?;
            if self.one_of(b".,").is_some() {
                micros = self.fraction()?;
            }
        }
        time(hour, minute, second, micros, self.spaced(Self::is_pm))
    }

    /// Reads the time and the offset that may follow a date.
    #[inline]
    pub fn time_after(&mut self, day: i32) -> Option<Moment> {
        if self.0.is_empty() {
            return Some(Moment { day, time: None, offset: None });
        }
        self.one_of(b",");
        self.one_of(b" Tt")?;
        Some(Moment { day, time: Some(self.time()?), offset: self.spaced(Self::offset) })
    }

    #[inline]
    fn spaced<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.0.first()?;
        self.attempt(|it| {
            it.one_of(b" ");
            read(it)
        })
    }

    #[inline]
    fn year_first(&mut self) -> Option<i32> {
        let (year, mark) = (self.number(4, 4)?, self.one_of(b"-/")?);
        let (month, _, date) = (self.number(1, 2)?, self.one_of(&[mark])?, self.number(1, 2)?);
        day(year, month, date)
    }

    /// `5 Jan 2026`, `05-Jan-2026` or `Monday, January 5, 2026`
    fn with_month_name(&mut self) -> Option<i32> {
        self.attempt(|it| it.weekday().and_then(|_| it.word(", ")));
        let (date, _, month) = match self.number(1, 2) {
            Some(date) => (date, self.one_of(b" -/")?, self.month()?),
            None => {
                let (month, gap) = (self.month()?, self.one_of(b" ")?);
                (self.number(1, 2)?, gap, month)
            }
        };
        self.one_of(b",");
        self.one_of(b" -/")?;
        day(self.number(4, 4)?, month, date)
    }
}
