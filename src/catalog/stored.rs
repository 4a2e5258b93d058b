//! Our structs in the catalog's `json` columns. Each document says which version of the format it has.
//!
//! A dump brings old documents into a new catalog with no update script in between, so they are read as they are.
//! A new field needs only a default. Any other change raises [`FORMAT_VERSION`], and converts older documents here.

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};

use super::version::LIBRARY;
use crate::error::Error;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Document<T> {
    #[serde(default = "unstated_version", deserialize_with = "known_version")]
    format_version: u32,
    #[serde(flatten)]
    content: T,
}

/// Release 0.1.0 wrote documents of version 1 without that field.
fn unstated_version() -> u32 {
    1
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        version @ ..=FORMAT_VERSION => Ok(version),
        version => Err(D::Error::custom(format!("It has version {version} of the format, which is newer"))),
    }
}

pub fn write(content: &impl Serialize) -> String {
    serde_json::to_string(&Document { format_version: FORMAT_VERSION, content })
        .expect("our structs serialize")
}

pub fn read<T: DeserializeOwned>(document: &str) -> T {
    parse::<Document<T>>(document).content
}

/// For a column that is `null` until something is stored.
pub fn read_optional<T: DeserializeOwned>(document: &str) -> Option<T> {
    parse::<Option<Document<T>>>(document).map(|it| it.content)
}

/// Reads a field that holds a document or `null`.
pub fn optional<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    Ok(Option::<Document<T>>::deserialize(field)?.map(|it| it.content))
}

/// Reads JSON that is no document itself, but has fields that [`optional`] reads.
pub fn parse<T: DeserializeOwned>(json: &str) -> T {
    serde_json::from_str(json).unwrap_or_else(|cause| {
        Error::wrong_state(format!("pg_weir {LIBRARY} cannot read what is stored in its catalog"))
            .detail(format!("{cause}."))
            .hint("If a later release of pg_weir wrote it, install that release.")
            .raise()
    })
}
