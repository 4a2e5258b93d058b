//! What Parquet and Avro have in common: values that come with their types.

mod batcher;
mod fit;
pub mod limits;
mod meaning;
mod value;
mod write;

pub use batcher::{BATCH_ROWS, BATCH_SIZE, RowDecoder, batches};
pub use fit::Field;
pub use meaning::{Meaning, Unit};
pub use value::{Blob, NANOS_PER_DAY, VALUE_SIZE, Value};
