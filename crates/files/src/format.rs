//! The formats, and the choice of one for a file.

use crate::text::{self, Open, Reading, TextFormat, TextOptions};
use crate::{Batches, Error, Result};

const CHOICES: &str = "The formats are json, csv, tsv, parquet, avro and debezium.";

#[derive(Clone, Copy)]
pub enum Format {
    Text(TextFormat),
    Parquet,
    Avro,
}

impl Format {
    pub fn named(name: &str) -> Result<Self> {
        let unknown = || Error::argument(format!("format \"{name}\" is not recognized"));
        Self::find(&name.to_lowercase()).ok_or_else(|| unknown().hint(CHOICES))
    }

    /// Chooses by the file's extension, ignoring that of a compression: `a.csv.gz` is CSV.
    pub fn of_file(path: &str) -> Result<Self> {
        let name = path.rsplit('/').next().unwrap_or(path).to_lowercase();
        let is_compression = |it: &&str| ["gz", "gzip", "zst", "zstd"].contains(it);
        let extension = name.split('.').skip(1).filter(|it| !is_compression(it)).last();
        extension.and_then(Self::find).ok_or_else(|| {
            Error::argument("the file's name does not tell its format")
                .hint(format!("Pass format, or a glob that leaves the file out. {CHOICES}"))
        })
    }

    fn find(name: &str) -> Option<Self> {
        Some(match name {
            "json" | "jsonl" | "ndjson" => Self::Text(TextFormat::Json),
            "csv" => Self::Text(TextFormat::Csv),
            "tsv" | "tab" => Self::Text(TextFormat::Tsv),
            "debezium" => Self::Text(TextFormat::Debezium),
            "parquet" | "parq" | "pq" => Self::Parquet,
            "avro" => Self::Avro,
            _ => return None,
        })
    }

    /// Whether each row names its own fields. If so, `ID` and `id` in one batch are the same field.
    pub(crate) fn names_fields_in_rows(self) -> bool {
        matches!(self, Self::Text(TextFormat::Json | TextFormat::Debezium))
    }

    pub(crate) fn decode(self, open: Open, options: &TextOptions, reading: Reading) -> Result<Batches> {
        match self {
            Self::Text(format) => Ok(text::decode(format, open, options, reading)),
            Self::Parquet => crate::parquet::read(open(), reading.from),
            Self::Avro => crate::avro::read(open(), reading.from),
        }
    }
}
