//! How a damaged Parquet file is reported.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Error, Result};

/// The `parquet` crate panics on some corrupt input.
pub fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(corrupt("its data contradicts its metadata")))
}

pub fn corrupt(cause: &str) -> Error {
    Error::content(format!("Parquet file is corrupt: {cause}"))
}
