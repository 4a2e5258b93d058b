//! Parquet files.
//!
//! The `parquet` crate decodes pages, and rows are assembled here. README.md says why its Arrow reader is not used.

mod error;
pub(crate) mod exported;
mod file;
mod leaf;
mod logical;
mod nesting;
mod pages;
mod thrift;

use std::sync::Arc;

use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};

use crate::storage::Contents;
use crate::typed::{self, BATCH_ROWS, BATCH_SIZE, Field, RowDecoder, VALUE_SIZE, Value};
use crate::{Batches, Error, Position, Result};
use error::{catching_panics, corrupt};
use exported::ExportedColumn;
use file::{Chunk, ParquetFile};
use leaf::Leaf;
use nesting::Node;
use pages::{MAX_RUN_SIZE, run_too_large};

/// How far to read ahead, shared among all columns.
const READ_AHEAD: u64 = 16 << 20;
/// The memory for all columns' pages and dictionaries. Columns that don't fit are reopened for each run of rows.
const PAGE_MEMORY: u64 = 128 << 20;
/// The size of a run when columns have to be reopened. Longer runs make that happen less often.
const WIDE_RUN_SIZE: u64 = 64 << 20;

pub fn read(contents: Box<dyn Contents>, from: Position) -> Result<Batches> {
    let file = Arc::new(ParquetFile::open(contents)?);
    let metadata = catching_panics(|| file.metadata())?;
    let (mut fields, nodes) = nesting::columns(metadata.file_metadata().schema())?;
    let exported = exported::read(metadata.file_metadata(), &mut fields);
    let reader = ParquetReader {
        file,
        metadata,
        fields,
        nodes,
        exported,
        done: from.offset,
        group: 0,
        row: from.offset,
        leaves: Vec::new(),
        is_wide: false,
    };
    Ok(typed::batches(reader, from))
}

struct ParquetReader {
    file: Arc<ParquetFile>,
    metadata: ParquetMetaData,
    fields: Vec<Field>,
    nodes: Vec<Node>,
    exported: Vec<Option<ExportedColumn>>,
    /// How many of the file's rows have been read or skipped.
    done: u64,
    group: usize,
    /// The next row to read, counted from the start of the row group.
    row: u64,
    leaves: Vec<Option<Leaf>>,
    is_wide: bool,
}

impl RowDecoder for ParquetReader {
    fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn next_run(&mut self) -> Result<Option<Vec<Vec<Value>>>> {
        while let Some(group) = self.metadata.row_groups().get(self.group).filter(|_| !self.fields.is_empty())
        {
            let rows =
                u64::try_from(group.num_rows()).map_err(|_| corrupt("a row group has a negative size"))?;
            if self.row < rows {
                let rows = self.run_length(group).min(rows - self.row);
                let mut columns = catching_panics(|| self.read_run(rows as usize))?;
                for (values, exported) in columns.iter_mut().zip(&self.exported) {
                    exported.iter().for_each(|it| it.restore(values, self.done));
                }
                self.done += rows;
                return Ok(Some(columns));
            }
            (self.group, self.row) = (self.group + 1, self.row - rows);
            self.leaves.clear();
        }
        Ok(None)
    }
}

impl ParquetReader {
    fn read_run(&mut self, rows: usize) -> Result<Vec<Vec<Value>>> {
        let group = self.metadata.row_group(self.group);
        self.leaves.resize_with(group.num_columns(), || None);
        let read_ahead = (READ_AHEAD / group.num_columns() as u64).clamp(4 << 10, 4 << 20);
        let (mut memory, mut size) = (0, 0);
        let mut read_leaf = |index: usize| {
            let mut leaf = match self.leaves[index].take() {
                Some(leaf) => leaf,
                None => {
                    let chunk = Chunk::new(self.file.clone(), group.column(index).byte_range(), read_ahead);
                    Leaf::open(chunk, group.column(index), group.num_rows() as usize, self.row as usize)?
                }
            };
            let mut run = leaf.read(rows)?;
            size += leaf.size_of(&run, MAX_RUN_SIZE / 4 / group.num_columns() as u64);
            if size > MAX_RUN_SIZE {
                return Err(self.file.fail(run_too_large()));
            }
            memory += leaf.memory();
            // The first column always stays open, as that needs no more memory than reading it did.
            if memory <= PAGE_MEMORY || index == 0 {
                self.leaves[index] = Some(leaf);
            } else {
                leaf.close(&mut run);
            }
            Ok(run)
        };
        let column = |(node, field): (&Node, &Field)| {
            let runs = node.leaves.clone().map(&mut read_leaf).collect::<parquet::errors::Result<_>>();
            let values =
                runs.map_err(|error| self.file.explain(error)).and_then(|runs| node.assemble(runs, rows));
            values.map_err(|error| Error { message: format!("{error} (column \"{}\")", field.name), ..error })
        };
        let columns = self.nodes.iter().zip(&self.fields).map(column).collect();
        (self.row, self.is_wide) = (self.row + rows as u64, memory > PAGE_MEMORY);
        columns
    }

    /// How many rows to decode at once, going by their average size.
    fn run_length(&self, group: &RowGroupMetaData) -> u64 {
        let size = |it: &ColumnChunkMetaData| {
            it.uncompressed_size() as f64 + it.num_values() as f64 * VALUE_SIZE as f64
        };
        let total: f64 = group.columns().iter().map(size).sum();
        let row_size = (total / group.num_rows() as f64).max((group.num_columns() * VALUE_SIZE) as f64);
        let (size, most) =
            if self.is_wide { (WIDE_RUN_SIZE, u64::MAX) } else { (BATCH_SIZE as u64, BATCH_ROWS as u64) };
        ((size as f64 / row_size) as u64).clamp(1, most)
    }
}
