//! CSV, TSV, JSON and Debezium's JSON.
//!
//! ```text
//! Input ──bytes──▶ Parser ──fields──▶ BatchBuilder ──▶ Batch of Texts
//! ```
//! A parser takes a record only once it has seen its end, so a file that is still being written, or was cut off,
//! gives whole rows and a tail.

mod builder;
mod csv;
mod debezium;
mod escape;
mod fit;
mod infer;
mod input;
mod json;
mod json_value;
mod kind;
mod options;
mod parser;
mod texts;

#[cfg(test)]
mod tests;

pub use escape::push_json_string;
pub(crate) use escape::{push_array_element, push_bytea, storable};
pub use input::{Open, Reading};
pub(crate) use json_value::is_storable_json;
pub use options::{TextFormat, TextOptions};
pub use texts::{Texts, do_elements_fit};

use self::debezium::Debezium;
use self::input::Input;
use self::json::Json;
use self::parser::batches;
use crate::{Batches, Result};

/// Gives at least one batch or an error, and nothing after an error.
pub fn decode(format: TextFormat, open: Open, options: &TextOptions, reading: Reading) -> Batches {
    let options = options.clone();
    let start = move || -> Result<Batches> {
        let mut input = Input::open(open(), options.encoding)?;
        input.is_still = reading.is_still;
        let from = reading.from;
        Ok(match format {
            TextFormat::Csv | TextFormat::Tsv => {
                batches(csv::Csv::start(&mut input, open, format, options, from)?, input)
            }
            TextFormat::Json => batches(Json::start(&mut input, json::Plain, from)?, input),
            TextFormat::Debezium => batches(Json::start(&mut input, Debezium::default(), from)?, input),
        })
    };
    let started = std::iter::once_with(start);
    Box::new(started.flat_map(|it| it.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))))
}
