//! Lists, decodes and writes files, and infers the types of their values. README.md gives the design and the terms.
//!
//! ```text
//! storage ──bytes──▶ format ──▶ Batch ──infer, fit──▶ Cells
//!    └───────────────────────── load ───────────────────┘
//! ```
//! All of it runs on helper threads, so nothing here may call into PostgreSQL.

pub mod avro;
mod batch;
mod cells;
mod column_type;
mod decimal;
mod error;
pub mod export;
mod format;
pub mod load;
mod mutex;
mod names;
mod numeric;
mod options;
pub mod parquet;
mod spelling;
pub mod storage;
pub mod text;
mod typed;
mod user_option;
mod varint;

pub use batch::{Batch, Batches, Column, Fitted, Position, Values};
pub use cells::{Cell, Cells};
pub use column_type::ColumnType;
pub use error::{Error, ErrorKind, Result};
pub use format::Format;
pub use names::column_name;
pub use options::{Evolution, Options};
pub use spelling::Spelling;
