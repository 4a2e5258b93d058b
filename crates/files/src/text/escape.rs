//! Escaping text. What `text` and `jsonb` can't hold is written out: NUL as `\u0000`, a non-UTF-8 byte as `\xE9`.

use std::borrow::Cow;
use std::fmt::Write;

/// The bytes as text, unless they hold something that the server refuses.
#[inline]
pub fn storable(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|_| memchr::memchr(0, bytes).is_none())
}

pub fn escaped(bytes: &[u8]) -> Cow<'_, str> {
    if let Some(text) = storable(bytes) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(&chunk.valid().replace('\0', r"\u0000"));
        text.extend(chunk.invalid().iter().map(|byte| format!(r"\x{byte:02X}")));
    }
    text.into()
}

/// Appends a JSON string that `jsonb` accepts, whatever the bytes are.
pub fn push_json_string(json: &mut String, bytes: &[u8]) {
    json.push_str(&serde_json::to_string(&escaped(bytes)).expect("a string is always JSON"));
}

/// Appends an element of an array literal, in quotes.
pub fn push_array_element(literal: &mut String, text: &str) {
    literal.push('"');
    for character in text.chars() {
        literal.extend(matches!(character, '"' | '\\').then_some('\\'));
        literal.push(character);
    }
    literal.push('"');
}

/// Appends bytes in the hex format of `bytea`.
pub fn push_bytea(out: &mut String, bytes: &[u8]) {
    out.push_str(r"\x");
    bytes.iter().for_each(|byte| _ = write!(out, "{byte:02x}"));
}
