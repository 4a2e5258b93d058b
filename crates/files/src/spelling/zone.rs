//! Time zones, for timestamps that are written without an offset.

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};

use super::moment::{DAYS_FROM_1970_TO_2000, MICROS_PER_DAY, MICROS_PER_SECOND, Scanner};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub enum Zone {
    Named(Tz),
    /// Seconds ahead of UTC.
    Fixed(i32),
}

impl Zone {
    /// `Europe/Paris`, or an offset as timestamps have it.
    pub fn named(name: &str) -> Result<Self> {
        Self::listed(name).or_else(|| offset(name).map(Self::Fixed)).ok_or_else(|| {
            Error::argument(format!("time zone \"{name}\" is not known"))
                .hint("Give a name such as Europe/Paris, or an offset such as +05:30.")
        })
    }

    /// The server also has POSIX's `UTC+3` and `<-03>+03`, which count westwards.
    pub fn of_server(name: &str) -> Option<Self> {
        let after_label = name.rsplit('>').next()?.trim_start_matches(char::is_alphabetic);
        Self::listed(name).or_else(|| offset(after_label).map(|west| Self::Fixed(-west)))
    }

    fn listed(name: &str) -> Option<Self> {
        if name == "UTC" || name == "Etc/UTC" {
            return Some(Self::Fixed(0));
        }
        TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name)).copied().map(Self::Named)
    }

    /// The offset at the time `local`, in microseconds since 2000. `None` if daylight saving skips or repeats it.
    pub fn offset_at(self, local: i64) -> Option<i32> {
        match self {
            Self::Fixed(offset) => Some(offset),
            Self::Named(zone) => {
                let local = DateTime::from_timestamp(
                    local.div_euclid(MICROS_PER_SECOND)
                        + DAYS_FROM_1970_TO_2000 * MICROS_PER_DAY / MICROS_PER_SECOND,
                    0,
                )?;
                Some(zone.offset_from_local_datetime(&local.naive_utc()).single()?.fix().local_minus_utc())
            }
        }
    }
}

fn offset(text: &str) -> Option<i32> {
    Scanner::whole(text, Scanner::offset)
}
