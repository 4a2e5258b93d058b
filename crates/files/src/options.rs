//! A file flow's `options`.

use std::num::NonZeroU64;

use serde_json::Value;

use crate::text::TextOptions;
use crate::user_option::UserOption;
use crate::{Format, Result, Spelling};

const NAMES: &str = "schema_hints, schema_evolution, metadata, max_files_per_refresh, max_bytes_per_refresh, server, \
                     timestamp_format, date_format, time_zone, header, delimiter, quote, escape, comment, encoding, \
                     null, skip_rows and decimal_separator";

/// What happens to a field that has no column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Evolution {
    #[default]
    AddColumns,
    Rescue,
    Fail,
}

#[derive(Clone, Default)]
pub struct Options {
    /// `None` means that each file's extension decides.
    pub format: Option<Format>,
    pub text: TextOptions,
    pub spelling: Spelling,
    pub schema_hints: Option<String>,
    pub evolution: Evolution,
    pub has_metadata: bool,
    pub max_files: Option<u64>,
    pub max_bytes: Option<u64>,
    pub server: Option<String>,
}

impl Options {
    /// `time_zone` applies unless the options name another.
    pub fn parse(format: Option<&str>, json: &Value, time_zone: &str) -> Result<Self> {
        let (format, spelling) = (format.map(Format::named).transpose()?, Spelling::in_zone(time_zone));
        let mut options = Self { format, spelling, ..Self::default() };
        UserOption::each(json, NAMES, |option| options.set(option))?;
        Ok(options)
    }

    fn set(&mut self, option: UserOption) -> Result<bool> {
        match option.name {
            "schema_hints" => self.schema_hints = Some(option.string()?.to_owned()),
            "server" => self.server = Some(option.string()?.to_owned()),
            "schema_evolution" => {
                self.evolution = match &*option.word() {
                    "add_columns" => Evolution::AddColumns,
                    "rescue" => Evolution::Rescue,
                    "fail" => Evolution::Fail,
                    _ => return Err(option.must_be("\"add_columns\", \"rescue\" or \"fail\"")),
                }
            }
            "metadata" => self.has_metadata = option.parse("true or false")?,
            "max_files_per_refresh" => {
                self.max_files = Some(option.parse::<NonZeroU64>("a positive whole number")?.get());
            }
            "max_bytes_per_refresh" => {
                let wrong = || option.must_be("a size such as 1000000 or \"1GB\"");
                self.max_bytes = Some(option.size().ok_or_else(wrong)?);
            }
            _ => return Ok(self.text.set(option)? || self.spelling.set(option)?),
        }
        Ok(true)
    }

    pub fn format_of(&self, path: &str) -> Result<Format> {
        self.format.map_or_else(|| Format::of_file(path), Ok)
    }
}
