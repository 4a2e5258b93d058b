//! Reading a JSON object of options.

use serde_json::Value;

use crate::{Error, Result};

/// One option, as the user gave it. Booleans and numbers may come as strings.
#[derive(Clone, Copy)]
pub(crate) struct UserOption<'a> {
    pub name: &'a str,
    pub value: &'a Value,
}

impl<'a> UserOption<'a> {
    /// Calls `set` for each option. It returns false for an unknown one, and the error then lists `names`.
    pub fn each(options: &'a Value, names: &str, mut set: impl FnMut(Self) -> Result<bool>) -> Result {
        let options = options.as_object().ok_or_else(|| Error::argument("options must be a JSON object"))?;
        for (name, value) in options {
            if !set(Self { name, value })? {
                let unknown = Error::argument(format!("option \"{name}\" is not recognized"));
                return Err(unknown.hint(format!("The options are {names}.")));
            }
        }
        Ok(())
    }

    pub fn string(self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.must_be("a string"))
    }

    /// The value as text, whatever its JSON type.
    pub fn text(self) -> String {
        self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned)
    }

    pub fn word(self) -> String {
        self.text().to_lowercase()
    }

    pub fn parse<T: std::str::FromStr>(self, expected: &str) -> Result<T> {
        self.word().parse().map_err(|_| self.must_be(expected))
    }

    /// A positive number of bytes, with an optional unit as in the server's settings: `128MB`.
    pub fn size(self) -> Option<u64> {
        let text = self.word();
        let (number, unit) = text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
        let power =
            ["", "k", "m", "g", "t"].iter().position(|it| *it == unit.trim().trim_end_matches('b'))?;
        number.parse::<u64>().ok()?.checked_mul(1 << (10 * power)).filter(|&bytes| bytes > 0)
    }

    pub fn must_be(self, expected: &str) -> Error {
        Error::argument(format!("option \"{}\" must be {expected}, not {}", self.name, self.value))
    }
}
