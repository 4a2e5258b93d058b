//! Reads and writes string constants.

use super::tokens::{Class, Token, string_value};
use crate::sql::{Fragment, Literal};

/// A constant that reads the same whatever `standard_conforming_strings` is. It has an `E` only if it needs one.
pub fn quote_string(value: &str) -> Fragment {
    let literal = Literal(value).to_string();
    Fragment::from_checked_parts(if value.contains('\\') { literal } else { literal[1..].to_owned() })
}

/// The value of the Databricks string that `tokens` start with, and how many tokens it takes up.
///
/// It may be in either kind of quotes, is raw after an `r`, and is joined to the strings that follow it.
pub fn databricks_string(tokens: &[Token]) -> Option<(String, usize)> {
    let (mut value, mut length) = (String::new(), 0);
    loop {
        let rest = &tokens[length..];
        let is_raw = matches!(rest, [r, next, ..] if r.is("r") && r.end() == next.start);
        let Some(token) = rest.get(usize::from(is_raw)).filter(|it| it.class == Class::String) else {
            return (length > 0).then_some((value, length));
        };
        let (quote, inside) = (&token.raw[..1], &token.raw[1..token.raw.len() - 1]);
        value += &match quote {
            "$" => string_value(token.raw).unwrap_or_default(),
            _ if is_raw => inside.to_owned(),
            _ => unescape(inside, quote),
        };
        length += 1 + usize::from(is_raw);
    }
}

fn unescape(mut rest: &str, quote: &str) -> String {
    let mut value = String::new();
    while let Some(first) = rest.chars().next() {
        let next = rest[first.len_utf8()..].chars().next();
        let code = |digits: usize| char::from_u32(u32::from_str_radix(rest.get(2..2 + digits)?, 16).ok()?);
        let (meant, length) = match (first, next) {
            ('\\', Some('u')) if code(4).is_some() => (code(4).unwrap_or(first), 6),
            ('\\', Some('U')) if code(8).is_some() => (code(8).unwrap_or(first), 10),
            // These stay escaped, for `LIKE`.
            ('\\', Some('%' | '_')) => (first, 1),
            ('\\', Some(next)) => {
                let control = "0bnrtZ".find(next).map(|at| char::from(b"\0\x08\n\r\t\x1a"[at]));
                (control.unwrap_or(next), 1 + next.len_utf8())
            }
            (_, Some(next)) if quote.starts_with(first) && next == first => (first, 2),
            _ => (first, first.len_utf8()),
        };
        value.push(meant);
        rest = &rest[length..];
    }
    value
}
