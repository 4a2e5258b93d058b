//! Reading one leaf column of a row group, a run of rows at a time.

use std::sync::Arc;

use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;

use super::file::Chunk;
use super::logical;
use super::pages::{Pages, Usage};
use crate::typed::{Meaning, VALUE_SIZE, Value};

/// A leaf's values that aren't NULL, and the levels that tell where they belong. Levels that can only be 0 are left out.
#[derive(Default)]
pub struct Run {
    pub values: Vec<Value>,
    pub definitions: Vec<i16>,
    pub repetitions: Vec<i16>,
}

pub struct Leaf {
    reader: ColumnReader,
    meaning: Meaning,
    usage: Arc<Usage>,
    to_skip: usize,
    has_lists: bool,
}

impl Leaf {
    pub fn open(chunk: Chunk, metadata: &ColumnChunkMetaData, rows: usize, first_row: usize) -> Result<Self> {
        let usage = Arc::<Usage>::default();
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

    /// Strings would keep its page or dictionary alive, so they are copied where that takes less.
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
        // The crate never stops skipping in a page that has too few repetition levels, but notices as it reads.
        while self.has_lists && skip > 0 {
            self.step(0, skip.min(rows))?;
            skip = skip.saturating_sub(rows);
        }
        self.step(skip, rows)
    }

    fn step(&mut self, skip: usize, rows: usize) -> Result<Run> {
        let meaning = self.meaning;
        let step = Step { skip, rows, usage: &self.usage };
        match &mut self.reader {
            ColumnReader::BoolColumnReader(reader) => step.read(reader, Value::Boolean),
            ColumnReader::Int32ColumnReader(reader) => step.read(reader, |it| meaning.of_integer(it.into())),
            ColumnReader::Int64ColumnReader(reader) => step.read(reader, |it| meaning.of_integer(it)),
            ColumnReader::Int96ColumnReader(reader) => step.read(reader, logical::int96),
            ColumnReader::FloatColumnReader(reader) => step.read(reader, Value::Real),
            ColumnReader::DoubleColumnReader(reader) => step.read(reader, Value::Double),
            ColumnReader::ByteArrayColumnReader(reader) => step.read(reader, |it| meaning.of_bytes(it)),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                step.read(reader, |it| meaning.of_bytes(it.into()))
            }
        }
    }
}

struct Step<'a> {
    skip: usize,
    rows: usize,
    usage: &'a Usage,
}

impl Step<'_> {
    fn read<T: DataType>(
        self,
        reader: &mut ColumnReaderImpl<T>,
        convert: impl Fn(T::T) -> Value,
    ) -> Result<Run> {
        self.usage.start_run(true);
        reader.skip_records(self.skip)?;
        self.usage.start_run(false);
        let (mut run, mut values) = (Run::default(), Vec::new());
        let (rows, ..) = reader.read_records(
            self.rows,
            Some(&mut run.definitions),
            Some(&mut run.repetitions),
            &mut values,
        )?;
        if rows != self.rows {
            return Err(ParquetError::General("a column has fewer rows than its row group"));
        }
        run.values = values.into_iter().map(convert).collect();
        Ok(run)
    }
}
