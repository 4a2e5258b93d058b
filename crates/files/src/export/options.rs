//! An export's `options`.

use parquet::basic::Compression;
use serde_json::Value;

use crate::Result;
use crate::user_option::UserOption;

/// S3 copies no more than 5 GB at once, and that is how a file is published there.
const MAX_FILE_SIZE: u64 = 2 << 30;

#[derive(Clone)]
pub struct Options {
    /// `None` means all columns, including those that are added later.
    pub columns: Option<Vec<String>>,
    pub server: Option<String>,
    pub(super) file_size: u64,
    pub(super) compression: Compression,
}

impl Options {
    pub fn parse(json: &Value) -> Result<Self> {
        let mut options =
            Self { columns: None, server: None, file_size: 128 << 20, compression: Compression::SNAPPY };
        UserOption::each(json, "columns, file_size, compression and server", |option| options.set(option))?;
        Ok(options)
    }

    fn set(&mut self, option: UserOption) -> Result<bool> {
        match option.name {
            "columns" => {
                let names =
                    serde_json::from_value(option.value.clone()).ok().filter(|it: &Vec<_>| !it.is_empty());
                self.columns = Some(names.ok_or_else(|| option.must_be("an array of names"))?);
            }
            "server" => self.server = Some(option.string()?.to_owned()),
            "file_size" => {
                let bytes = option.size().filter(|&bytes| bytes <= MAX_FILE_SIZE);
                self.file_size =
                    bytes.ok_or_else(|| option.must_be("a size such as \"128MB\", up to 2GB"))?;
            }
            "compression" => {
                self.compression = match &*option.word() {
                    "snappy" => Compression::SNAPPY,
                    "zstd" => Compression::ZSTD(Default::default()),
                    "gzip" => Compression::GZIP(Default::default()),
                    "none" => Compression::UNCOMPRESSED,
                    _ => return Err(option.must_be("\"snappy\", \"zstd\", \"gzip\" or \"none\"")),
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}
