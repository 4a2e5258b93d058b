//! Parses the small pieces that several kinds of statement share.

use super::Result;
use super::cursor::Cursor;
use super::tokens::Class;

const UNITS: [&str; 7] = ["second", "minute", "hour", "day", "week", "month", "year"];

/// `n unit`, or an interval in quotes.
pub fn interval(rest: &mut Cursor) -> Result<String> {
    rest.eat("INTERVAL");
    let is_quoted = rest.sees_class(Class::String);
    let amount = match rest.peek() {
        _ if is_quoted => rest.string()?,
        Some(token) if token.class == Class::Number => (rest.skip(), token.raw.to_owned()).1,
        _ => return Err(rest.expected("a number and a unit, such as 5 MINUTES")),
    };
    match UNITS.iter().find(|unit| rest.eat(unit) || rest.eat(&format!("{unit}s"))) {
        Some(unit) => Ok(format!("{amount} {unit}{}", if amount == "1" { "" } else { "s" })),
        None if is_quoted => Ok(amount),
        None => Err(rest.expected("SECONDS, MINUTES, HOURS, DAYS, WEEKS, MONTHS or YEARS")),
    }
}

/// A string, or words with dots between them, in the letter case that it is written in.
pub fn option_name(rest: &mut Cursor) -> Result<String> {
    if rest.sees_class(Class::String) {
        return rest.string();
    }
    let start = *rest;
    while rest.word().map(|_| rest.eat("."))? {}
    Ok(Cursor { end: rest.at, ..start }.written().replace(['"', '`'], ""))
}

pub fn boolean(rest: &mut Cursor) -> Result<bool> {
    let (start, text) = (*rest, option_name(rest));
    text.ok().and_then(|it| it.to_lowercase().parse().ok()).ok_or_else(|| start.expected("true or false"))
}

/// Takes `WITH [NO] DATA` off the statement's end, and says whether to populate.
pub fn take_with_data(statement: &mut Cursor) -> bool {
    for (phrase, length, populate) in [("WITH NO DATA", 3, false), ("WITH DATA", 2, true)] {
        let at = statement.end.saturating_sub(length).max(statement.at);
        if (Cursor { at, ..*statement }).sees(phrase) {
            statement.end = at;
            return populate;
        }
    }
    true
}
