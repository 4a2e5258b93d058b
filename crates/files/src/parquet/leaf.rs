//! Reading one leaf column of a row group, a run of rows at a time.

use std::ops::Range;
use std::sync::Arc;

use parquet::column::reader::ColumnReader::{self, *};
use parquet::column::reader::{ColumnReaderImpl, get_column_reader};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;

use super::file::Chunk;
use super::logical;
use super::pages::{MemoryUsage, Pages};
use crate::typed::{Meaning, VALUE_SIZE, Value};

/// A leaf's non-NULL values, and the levels that say where they belong. Levels that can only be 0 are left out.
#[derive(Default)]
pub struct Run {
    pub values: Vec<Value>,
    pub definitions: Vec<i16>,
    pub repetitions: Vec<i16>,
}

pub struct Leaf {
    reader: ColumnReader,
    meaning: Meaning,
    usage: Arc<MemoryUsage>,
    to_skip: usize,
    has_lists: bool,
}

impl Leaf {
    pub fn open(chunk: Chunk, metadata: &ColumnChunkMetaData, rows: usize, first_row: usize) -> Result<Self> {
        let usage = Arc::<MemoryUsage>::default();
        let pages = Box::new(Pages::new(chunk, metadata, rows, usage.clone())?);
        let meaning = logical::meaning(metadata.column_descr().self_type());
        Ok(Self {
            reader: get_column_reader(metadata.column_descr_ptr(), pages),
            meaning,
            usage,
            to_skip: first_row,
            has_lists: metadata.column_descr().max_rep_level() > 0,
        })
    }

    pub fn memory(&self) -> u64 {
        self.usage.held()
    }

    /// About how much memory the run's strings and lists take, or 0 if that can't be over `small`.
    pub fn size_of(&self, run: &Run, small: u64) -> u64 {
        let bound = self.usage.bound();
        if bound <= small {
            return 0;
        }
        let size = run.values.iter().map(Value::size).sum::<usize>() + run.repetitions.len() * VALUE_SIZE;
        bound.min(size as u64)
    }

    /// Strings keep their whole page or dictionary in memory, so they are copied if that takes less.
    pub fn close(self, run: &mut Run) {
        if run.values.iter().map(|it| (it.size() - VALUE_SIZE) as u64).sum::<u64>() < self.memory() {
            for value in &mut run.values {
                if let Value::Text(bytes) | Value::Json(bytes) | Value::Bytes(bytes) = value {
                    *bytes = bytes.data().into();
                }
            }
        }
    }

    pub fn read(&mut self, rows: usize) -> Result<Run> {
        let mut skip = std::mem::take(&mut self.to_skip);
        // The crate's skip loops forever on a page with too few repetition levels. Reading notices, so read instead.
        while self.has_lists && skip > 0 {
            self.skip_and_read(0, skip.min(rows))?;
            skip = skip.saturating_sub(rows);
        }
        self.skip_and_read(skip, rows)
    }

    fn skip_and_read(&mut self, skip: usize, rows: usize) -> Result<Run> {
        let (meaning, usage) = (self.meaning, &*self.usage);
        let rows = skip..skip + rows;
        match &mut self.reader {
            BoolColumnReader(it) => read(it, rows, usage, Value::Boolean),
            Int32ColumnReader(it) => read(it, rows, usage, |it| meaning.of_integer(it.into())),
            Int64ColumnReader(it) => read(it, rows, usage, |it| meaning.of_integer(it)),
            Int96ColumnReader(it) => read(it, rows, usage, logical::int96),
            FloatColumnReader(it) => read(it, rows, usage, Value::Real),
            DoubleColumnReader(it) => read(it, rows, usage, Value::Double),
            ByteArrayColumnReader(it) => read(it, rows, usage, |it| meaning.of_bytes(it)),
            FixedLenByteArrayColumnReader(it) => read(it, rows, usage, |it| meaning.of_bytes(it.into())),
        }
    }
}

/// `rows` count from where the reader stands.
fn read<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    rows: Range<usize>,
    usage: &MemoryUsage,
    convert: impl Fn(T::T) -> Value,
) -> Result<Run> {
    usage.start_skipping();
    reader.skip_records(rows.start)?;
    usage.start_run();
    let (mut definitions, mut repetitions, mut values) = Default::default();
    let read =
        reader.read_records(rows.len(), Some(&mut definitions), Some(&mut repetitions), &mut values)?;
    if read.0 != rows.len() {
        return Err(ParquetError::General("a column has fewer rows than its row group".into()));
    }
    Ok(Run { values: values.into_iter().map(convert).collect(), definitions, repetitions })
}
