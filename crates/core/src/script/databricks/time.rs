//! Quartz's cron, and Java's patterns of time.

use crate::script::cursor::Cursor;
use crate::script::{ErrorKind, Result};

/// Quartz may add a year, and counts weekdays from 1 for Sunday, where cron counts from 0.
pub fn cron(rest: &mut Cursor) -> Result<String> {
    let (start, text) = (*rest, rest.string()?);
    let mut fields: Vec<_> = text.split_whitespace().map(str::to_owned).collect();
    fields.pop_if(|year| year == "*" && text.split_whitespace().count() == 7);
    let [_, _, _, _, _, weekdays] = &mut fields[..] else {
        return Err(
            start.error(ErrorKind::Syntax, "expected cron with six fields, and no year but *".to_owned())
        );
    };
    let mut shifted = String::new();
    for (at, letter) in weekdays.char_indices() {
        shifted.push(match letter {
            '0'..='9' if weekdays[..at].ends_with(['/', '#']) => letter,
            '1'..='7' => char::from(letter as u8 - 1),
            '0' | '8' | '9' => return Err(start.expected("weekdays from 1 to 7")),
            _ => letter,
        });
    }
    // A step with no end stops at Saturday, where cron would go on to its second Sunday.
    let ended = |item: &str| match item.split_once('/') {
        Some((from, step)) if !from.contains(['-', '*', '?']) => format!("{from}-6/{step}"),
        _ => item.to_owned(),
    };
    *weekdays = shifted.split(',').map(ended).collect::<Vec<_>>().join(",");
    Ok(fields.join(" "))
}

const PATTERN_FIELDS: [(&str, &str); 19] = [
    ("yyyy", "YYYY"),
    ("yy", "YY"),
    ("MMMM", "FMMonth"),
    ("MMM", "Mon"),
    ("MM", "MM"),
    ("M", "FMMM"),
    ("dd", "DD"),
    ("d", "FMDD"),
    ("EEEE", "FMDay"),
    ("EEE", "Dy"),
    ("HH", "HH24"),
    ("H", "FMHH24"),
    ("hh", "HH12"),
    ("h", "FMHH12"),
    ("mm", "MI"),
    ("ss", "SS"),
    ("SSS", "MS"),
    ("SSSSSS", "US"),
    ("a", "AM"),
];

/// As `to_timestamp` and `to_char` take it. They would read `mm` as the month, and `HH` on the 12-hour clock.
pub fn pattern(place: &Cursor, pattern: &str) -> Result<String> {
    let mut ours = String::new();
    for (at, part) in pattern.split('\'').enumerate() {
        if at % 2 == 1 {
            ours += &format!("\"{part}\"");
            continue;
        }
        for run in part.chars().collect::<Vec<_>>().chunk_by(|a, b| a == b).map(String::from_iter) {
            ours += match PATTERN_FIELDS.iter().find(|(theirs, _)| *theirs == run) {
                Some((_, field)) => field,
                None if run.starts_with(char::is_alphabetic) => {
                    return Err(place.unsupported(&format!("\"{run}\" in a pattern of time")));
                }
                None => &run,
            };
        }
    }
    Ok(ours)
}
