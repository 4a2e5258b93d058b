//! One JSON value: its kind, its text, and whether `jsonb` would hold it unchanged.

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use twox_hash::XxHash3_64;

use super::escape::push_array_element;
use super::kind::Kind;
use crate::spelling::number::{Form, Number};

const MAX_DEPTH: usize = 200;
/// The server's limit.
const MAX_ARRAY_DIMENSIONS: usize = 6;

/// Why a record gives no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The bytes end within it.
    Unfinished,
    Malformed,
    /// It is JSON, but of another shape.
    Unexpected,
    TooManyFields,
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        use JsonErrorType::{
            EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue,
        };
        match error.error_type {
            JiterErrorType::JsonError(
                EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
            ) => Self::Unfinished,
            _ => Self::Malformed,
        }
    }
}

#[derive(Default)]
pub struct ValueReader {
    /// Whether the record has been repaired (see `json/broken.rs`). Before that, a NUL makes it malformed.
    pub is_repaired: bool,
    /// Hashes of the keys of the objects that are open.
    keys: Vec<u64>,
    /// `jsonb` would refuse or change the current value.
    is_unstorable: bool,
}

impl ValueReader {
    #[inline]
    pub fn read<T>(&mut self, json: &mut Jiter, take: impl FnOnce(Kind, &[u8]) -> T) -> Result<T, Fault> {
        let peek = json.peek()?;
        Ok(match peek {
            Peek::String => match json.known_str()? {
                text if self.has_nul(text)? => take(Kind::Unstorable, text.replace('\0', r"\").as_bytes()),
                text => take(Kind::String, text.as_bytes()),
            },
            Peek::Null => json.known_null().map(|()| take(Kind::Null, b""))?,
            Peek::True | Peek::False => {
                take(Kind::Boolean, if json.known_bool(peek)? { b"true" } else { b"false" })
            }
            Peek::Object | Peek::Array => {
                let start = json.current_index();
                self.keys.clear();
                self.is_unstorable = false;
                self.check(json, peek, 2)?;
                match json.slice_to_current(start) {
                    text if self.is_unstorable && self.is_repaired => take(
                        Kind::Unstorable,
                        String::from_utf8_lossy(text).replace(r"\u0000", r"\").as_bytes(),
                    ),
                    text => take(if self.is_unstorable { Kind::Unstorable } else { Kind::Nested }, text),
                }
            }
            _ => take(Kind::Number, json.known_number_bytes(peek)?),
        })
    }

    #[inline]
    pub fn has_nul(&self, text: &str) -> Result<bool, Fault> {
        let has_nul = text.bytes().fold(false, |any, byte| any | (byte == 0));
        if has_nul && !self.is_repaired { Err(Fault::Malformed) } else { Ok(has_nul) }
    }

    fn check(&mut self, json: &mut Jiter, peek: Peek, depth: usize) -> Result<(), Fault> {
        match peek {
            Peek::Object | Peek::Array if depth > MAX_DEPTH => return Err(Fault::Malformed),
            Peek::Object => {
                let (outer, mut key) = (self.keys.len(), json.known_object()?);
                while let Some(name) = key {
                    self.is_unstorable |= self.has_nul(name)?;
                    self.keys.push(XxHash3_64::oneshot(name.as_bytes()));
                    let peek = json.peek()?;
                    self.check(json, peek, depth + 1)?;
                    key = json.next_key()?;
                }
                // Of a repeated key, jsonb keeps only the last value.
                self.keys[outer..].sort_unstable();
                self.is_unstorable |= self.keys[outer..].windows(2).any(|pair| pair[0] == pair[1]);
                self.keys.truncate(outer);
            }
            Peek::Array => {
                let mut element = json.known_array()?;
                while let Some(peek) = element {
                    self.check(json, peek, depth + 1)?;
                    element = json.array_step()?;
                }
            }
            Peek::String => self.is_unstorable |= self.has_nul(json.known_str()?)?,
            Peek::Null | Peek::True | Peek::False => json.known_skip(peek)?,
            _ => {
                let number = str::from_utf8(json.known_number_bytes(peek)?).ok().and_then(Number::plain);
                self.is_unstorable |= number.is_none_or(|number| number.form == Form::NotFinite);
            }
        }
        Ok(())
    }
}

/// Whether the text is JSON that `jsonb` holds unchanged.
pub fn is_storable_json(text: &str) -> bool {
    let (mut json, mut reader) = (Jiter::new(text.as_bytes()), ValueReader::default());
    let is_json =
        json.peek().is_ok_and(|peek| reader.check(&mut json, peek, 1).is_ok()) && json.finish().is_ok();
    is_json && !reader.is_unstorable
}

/// A JSON list as the server spells an array.
pub fn array_literal<'a>(list: &str, literal: &'a mut String) -> Option<&'a str> {
    let mut json = Jiter::new(list.as_bytes());
    literal.clear();
    push_array(&mut json, literal, 1)?;
    json.finish().ok().map(|()| literal.as_str())
}

fn push_array(json: &mut Jiter, literal: &mut String, dimension: usize) -> Option<()> {
    let mut element = json.next_array().ok().filter(|_| dimension <= MAX_ARRAY_DIMENSIONS)?;
    literal.push('{');
    while let Some(peek) = element {
        if peek == Peek::Array {
            push_array(json, literal, dimension + 1)?;
        } else {
            ValueReader::default().read(json, |kind, text| push_element(literal, kind, text)).ok()??;
        }
        element = json.array_step().ok()?;
        literal.extend(element.map(|_| ','));
    }
    literal.push('}');
    Some(())
}

fn push_element(literal: &mut String, kind: Kind, text: &[u8]) -> Option<()> {
    match kind {
        Kind::Null => literal.push_str("NULL"),
        Kind::Unstorable => return None,
        _ => push_array_element(literal, str::from_utf8(text).ok()?),
    }
    Some(())
}

/// Skips a value, and returns its JSON unless it is null.
pub fn raw_value<'j>(json: &mut Jiter<'j>) -> Result<Option<&'j [u8]>, Fault> {
    let (peek, start) = (json.peek()?, json.current_index());
    json.known_skip(peek)?;
    Ok((peek != Peek::Null).then(|| json.slice_to_current(start)))
}
