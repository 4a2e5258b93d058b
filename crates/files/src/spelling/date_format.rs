//! Formats of dates and timestamps, as `to_timestamp` has them (`MM-DD-YYYY HH24:MI:SS`) or as Java does
//! (`MM-dd-yyyy HH:mm:ss`).
//!
//! One table serves both, whatever the letter case: `mm` right after the hour is the minute, `SS` after the second
//! is its fraction, and the hour is on the 12-hour clock only beside an AM or PM.

use super::moment::{self, Moment, Scanner};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Year,
    /// A year of two digits, within the century that starts at this year.
    ShortYear(u32),
    Month,
    MonthName,
    Date,
    Weekday,
    Hour,
    Minute,
    Second,
    Fraction,
    Meridiem,
    Offset,
    Literal(String),
}

/// Longer names come before those that they start with.
const NAMES: &[(&[&str], Part)] = &[
    (&["MONTH", "MON", "MMMM", "MMM"], Part::MonthName),
    (&["DAY", "DY", "EEEE", "EEE", "E"], Part::Weekday),
    (&["YYYY", "UUUU"], Part::Year),
    (&["YY"], Part::ShortYear(1970)),
    (&["HH24", "HH12", "HH", "H"], Part::Hour),
    (&["MI"], Part::Minute),
    (&["MS", "US", "FF1", "FF2", "FF3", "FF4", "FF5", "FF6", "FF"], Part::Fraction),
    (&["MM", "M"], Part::Month),
    (&["DD", "D"], Part::Date),
    (&["SS", "S"], Part::Second),
    (&["AM", "PM", "A"], Part::Meridiem),
    (&["TZH:TZM", "TZHTZM", "TZH", "TZ", "OF", "XXX", "XX", "X", "ZZZ", "ZZ", "Z"], Part::Offset),
];

#[derive(Clone, Debug)]
pub struct DateFormat {
    parts: Vec<Part>,
}

impl DateFormat {
    pub fn new(format: &str) -> Result<Self> {
        let refuse = |fault: String| {
            Error::argument(format!("format \"{format}\" {fault}")).hint(
                "Write it like MM-DD-YYYY HH24:MI:SS or MM-dd-yyyy HH:mm:ss, with other letters in quotes.",
            )
        };
        let (mut parts, mut rest) = (Vec::new(), format);
        while !rest.is_empty() {
            // The server's mark for "no padding", which is never required here.
            rest = rest.strip_prefix("FM").unwrap_or(rest);
            let (part, length) =
                next_part(rest, &parts).ok_or_else(|| refuse(format!("is unclear at \"{rest}\"")))?;
            if !matches!(part, Part::Literal(_)) && parts.contains(&part) {
                return Err(refuse(format!("repeats a field at \"{rest}\"")));
            }
            parts.push(part);
            rest = &rest[length..];
        }
        let has_year = parts.iter().any(|part| matches!(part, Part::Year | Part::ShortYear(_)));
        if !has_year || !parts.iter().any(|part| matches!(part, Part::Month | Part::MonthName)) {
            return Err(refuse("lacks the year or the month".to_owned()));
        }
        Ok(Self { parts })
    }

    /// A format with no hour also reads a timestamp whose time is in a usual spelling.
    pub fn read(&self, text: &str) -> Option<Moment> {
        Scanner::whole(text, |it| {
            let (mut year, mut month, mut date, mut minute, mut second, mut micros) = (0, 0, 1, 0, 0, 0);
            let (mut hour, mut is_pm, mut offset) = (None, None, None);
            for (at, part) in self.parts.iter().enumerate() {
                // Only a number between separators may go without its leading zero.
                let separates = |part: Option<&Part>| matches!(part, None | Some(Part::Literal(_)));
                let is_alone =
                    separates(self.parts.get(at + 1)) && separates(self.parts.get(at.wrapping_sub(1)));
                let fewest = if is_alone { 1 } else { 2 };
                match part {
                    Part::Year => year = it.number(4, 4)?,
                    Part::ShortYear(first) => year = first + (it.number(2, 2)? + 100 - first % 100) % 100,
                    Part::Month => month = it.number(fewest, 2)?,
                    Part::MonthName => month = it.month()?,
                    Part::Date => date = it.number(fewest, 2)?,
                    Part::Weekday => it.weekday()?,
                    Part::Hour => hour = Some(it.number(fewest, 2)?),
                    Part::Minute => minute = it.number(fewest, 2)?,
                    Part::Second => second = it.number(fewest, 2)?,
                    Part::Fraction => micros = it.fraction()?,
                    Part::Meridiem => is_pm = Some(it.is_pm()?),
                    Part::Offset => offset = Some(it.offset()?),
                    Part::Literal(literal) => it.word(literal)?,
                }
            }
            let day = moment::day(year, month, date)?;
            match hour {
                None if offset.is_none() => it.time_after(day),
                _ => {
                    let time = moment::time(hour.unwrap_or(0), minute, second, micros, is_pm)?;
                    Some(Moment { day, time: Some(time), offset })
                }
            }
        })
    }
}

/// The part that `format` starts with, and its length.
fn next_part(format: &str, earlier: &[Part]) -> Option<(Part, usize)> {
    let first = format.chars().next()?;
    if first == '\'' || first == '"' {
        let (quoted, _) = format[1..].split_once(first)?;
        return Some((Part::Literal(quoted.to_owned()), quoted.len() + 2));
    }
    let starts_with = |name: &&&str| format.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name));
    let named = NAMES.iter().find_map(|(names, part)| Some((part, names.iter().find(starts_with)?.len())));
    let last_field = earlier.iter().rfind(|part| !matches!(part, Part::Literal(_)));
    match (named, last_field) {
        (Some((Part::Month, length)), Some(Part::Hour)) if first == 'm' || earlier.contains(&Part::Month) => {
            Some((Part::Minute, length))
        }
        (Some((Part::Second, _)), Some(Part::Second)) => {
            Some((Part::Fraction, format.len() - format.trim_start_matches(first).len()))
        }
        (Some((Part::ShortYear(_), length)), _) if first == 'y' => Some((Part::ShortYear(2000), length)),
        (Some((part, length)), _) => Some((part.clone(), length)),
        (None, _) if first != 'T' && (first.is_ascii_alphanumeric() || "[]%".contains(first)) => None,
        (None, _) => Some((Part::Literal(first.to_string()), first.len_utf8())),
    }
}
