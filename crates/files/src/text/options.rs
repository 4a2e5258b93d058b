//! The options that say how a text file is laid out. Whatever they leave out is detected from the file.

use encoding_rs::Encoding;

use crate::spelling::number::DecimalMark;
use crate::user_option::UserOption;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextFormat {
    Csv,
    Tsv,
    Json,
    Debezium,
}

#[derive(Clone, Debug)]
pub struct TextOptions {
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) has_header: bool,
    pub(super) skip_rows: Option<u64>,
    pub(super) delimiter: Option<u8>,
    pub(super) quote: Option<u8>,
    pub(super) escape: Option<u8>,
    pub(super) comment: Option<u8>,
    pub(super) nulls: Option<Vec<String>>,
    pub(super) decimal_mark: Option<DecimalMark>,
}

impl Default for TextOptions {
    fn default() -> Self {
        let (encoding, skip_rows, delimiter, escape, comment, nulls, decimal_mark) = Default::default();
        let (has_header, quote) = (true, Some(b'"'));
        Self { encoding, has_header, skip_rows, delimiter, quote, escape, comment, nulls, decimal_mark }
    }
}

impl TextOptions {
    /// Returns false if the option is not one of these.
    pub(crate) fn set(&mut self, option: UserOption) -> Result<bool> {
        let (text, must_be) = (option.text(), |expected| option.must_be(expected));
        let character = || match text.as_bytes() {
            [] => Ok(None),
            br"\t" => Ok(Some(b'\t')),
            [byte] if !b"\r\n".contains(byte) => Ok(Some(*byte)),
            _ => Err(must_be("one ASCII character")),
        };
        match option.name {
            "header" => self.has_header = option.parse("true or false")?,
            "skip_rows" => self.skip_rows = Some(option.parse("a number of lines")?),
            "delimiter" => self.delimiter = Some(character()?.ok_or_else(|| must_be("one ASCII character"))?),
            "quote" => self.quote = character()?,
            "escape" => self.escape = character()?,
            "comment" => self.comment = character()?,
            "encoding" => {
                let known = encoding(&text)
                    .ok_or_else(|| must_be("an encoding such as utf-8, windows-1252 or utf-16le"));
                self.encoding = Some(known?);
            }
            "null" if option.value.is_string() => self.nulls = Some(vec![text]),
            "null" => {
                let list = serde_json::from_value(option.value.clone());
                self.nulls = Some(list.map_err(|_| must_be("a string or a list of strings"))?);
            }
            "decimal_separator" => {
                self.decimal_mark = Some(match &*text {
                    "." => DecimalMark::Point,
                    "," => DecimalMark::Comma,
                    _ => return Err(must_be("\".\" or \",\"")),
                });
            }
            _ => return Ok(false),
        }
        if self.delimiter.is_some() && self.delimiter == self.quote {
            return Err(Error::argument("options \"delimiter\" and \"quote\" must differ"));
        }
        Ok(true)
    }
}

/// Finds an encoding by its web name, or by PostgreSQL's or Python's: `WIN1252`, `latin-1`.
fn encoding(name: &str) -> Option<&'static Encoding> {
    let name = name.to_lowercase();
    let names = [name.replace("win", "windows-"), name.replace('_', "-"), name.replace(['-', '_'], ""), name];
    names.iter().find_map(|name| Encoding::for_label_no_replacement(name.as_bytes()))
}
