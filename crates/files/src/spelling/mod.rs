//! How text is read as a number, a date or a time. Ambiguous text, such as `01/02/2026`, is not read at all.

mod date_format;
pub(crate) mod moment;
pub(crate) mod number;
mod zone;

use self::date_format::DateFormat;
use self::moment::Moment;
use self::zone::Zone;
use crate::Result;
use crate::user_option::UserOption;

/// The options that say how the files write dates and times.
#[derive(Clone, Debug)]
pub struct Spelling {
    timestamp_format: Option<DateFormat>,
    date_format: Option<DateFormat>,
    /// `None` if the server's zone is unknown to us. Then only a timestamp with an offset fits `timestamptz`.
    zone: Option<Zone>,
    /// Whether the user has said that the files' timestamps are in that zone.
    is_zone_given: bool,
}

impl Default for Spelling {
    fn default() -> Self {
        Self::in_zone("UTC")
    }
}

impl Spelling {
    /// `zone` is the server's `TimeZone`. It applies unless an option names another.
    pub fn in_zone(zone: &str) -> Self {
        Self { timestamp_format: None, date_format: None, zone: Zone::of_server(zone), is_zone_given: false }
    }

    /// Returns false if the option is not one of these.
    pub(crate) fn set(&mut self, option: UserOption) -> Result<bool> {
        match option.name {
            "timestamp_format" => self.timestamp_format = Some(DateFormat::new(option.string()?)?),
            "date_format" => self.date_format = Some(DateFormat::new(option.string()?)?),
            "time_zone" => (self.zone, self.is_zone_given) = (Some(Zone::named(option.string()?)?), true),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Reads the text with the user's `timestamp_format` or `date_format`.
    #[inline]
    pub(crate) fn formatted(&self, text: &str) -> Option<Moment> {
        [&self.timestamp_format, &self.date_format].into_iter().flatten().find_map(|it| it.read(text))
    }

    /// Microseconds since 2000 in UTC. `None` for a local time that daylight saving skips or repeats.
    #[inline]
    pub(crate) fn instant(&self, moment: Moment) -> Option<i64> {
        let offset = moment.offset.or_else(|| self.zone?.offset_at(moment.local()))?;
        Some(moment.local() - i64::from(offset) * moment::MICROS_PER_SECOND)
    }

    pub(crate) fn is_zone_given(&self) -> bool {
        self.is_zone_given
    }
}
