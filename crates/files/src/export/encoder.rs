//! Encoding batches into files of about the same size, in memory that doesn't grow with that size.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::{Column, Delivery, Field, Folder, Options};
use crate::parquet::exported::{self, ExportedColumn};
use crate::storage::NewFile;
use crate::{Error, ErrorKind, Result};

/// A row group is held in memory until it is whole.
const ROW_GROUP_MEMORY: usize = 32 << 20;
/// A column with more distinct values than fit here gains little from a dictionary, and pays for each lookup.
const DICTIONARY_SIZE: usize = 64 << 10;
/// Exceptions stay in memory until the footer is written, so a file ends once they take this much.
const EXCEPTION_MEMORY: usize = 4 << 20;

pub struct Batch {
    pub columns: Vec<Column>,
    /// The lowest and the highest version among its rows.
    pub versions: [i64; 2],
}

/// A file that is staged.
pub struct Written {
    pub name: String,
    pub rows: u64,
    pub size: u64,
    pub versions: [i64; 2],
}

pub struct Encoder {
    folder: Folder,
    delivery: Delivery,
    options: Options,
    fields: Vec<Field>,
    schema: SchemaRef,
    file: Option<OpenFile>,
    written: Vec<Written>,
}

struct OpenFile {
    writer: ArrowWriter<Reclaimable>,
    written: Written,
    exported: Vec<ExportedColumn>,
    exception_bytes: usize,
}

impl Encoder {
    /// The files that it writes are added to `delivery`.
    pub fn new(folder: Folder, delivery: Delivery, options: Options, fields: Vec<Field>) -> Self {
        let schema = Arc::new(Schema::new(fields.iter().map(Field::to_arrow).collect::<Vec<_>>()));
        Self { folder, delivery, options, fields, schema, file: None, written: Vec::new() }
    }

    /// A batch without rows still makes a file, which shows the columns.
    pub fn write(&mut self, mut batch: Batch) -> Result {
        let mut file = self.file.take().map_or_else(|| self.start_file(batch.versions), Ok)?;
        for (column, exported) in batch.columns.iter_mut().zip(&mut file.exported) {
            for (row, text) in column.exceptions.drain(..) {
                file.exception_bytes += size_of::<(u64, String)>() + text.len();
                exported.exceptions.push((file.written.rows + row, text));
            }
        }
        let arrays = batch.columns.into_iter().map(Column::into_array).collect::<Result<_, _>>();
        let rows = arrays.and_then(|arrays| RecordBatch::try_new(self.schema.clone(), arrays));
        let rows = rows.map_err(|error| failure(error.into()))?;
        file.writer.write(&rows).map_err(failure)?;
        let ([lowest, highest], writer) = (file.written.versions, &mut file.writer);
        file.written.versions = [lowest.min(batch.versions[0]), highest.max(batch.versions[1])];
        file.written.rows += rows.num_rows() as u64;
        if writer.memory_size() >= ROW_GROUP_MEMORY {
            writer.flush().map_err(failure)?;
        }
        let size = (writer.bytes_written() + writer.in_progress_size()) as u64;
        if size >= self.options.file_size || file.exception_bytes >= EXCEPTION_MEMORY {
            return self.end_file(file);
        }
        self.file = Some(file);
        Ok(())
    }

    pub fn finish(mut self) -> Result<(Delivery, Vec<Written>)> {
        self.file.take().map_or(Ok(()), |file| self.end_file(file))?;
        Ok((self.delivery, self.written))
    }

    fn start_file(&mut self, versions: [i64; 2]) -> Result<OpenFile> {
        let (name, file) = self.folder.stage(&mut self.delivery)?;
        let contents = Reclaimable(Some(file));
        let properties = WriterProperties::builder()
            .set_created_by(format!("pg_weir version {}", env!("CARGO_PKG_VERSION")))
            .set_compression(self.options.compression)
            .set_dictionary_page_size_limit(DICTIONARY_SIZE)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let exported = |field: &Field| ExportedColumn {
            name: field.name.clone(),
            type_name: field.type_name.clone(),
            exceptions: Vec::new(),
        };
        Ok(OpenFile {
            writer: ArrowWriter::try_new_with_options(contents, self.schema.clone(), options)
                .map_err(failure)?,
            written: Written { name, rows: 0, size: 0, versions },
            exported: self.fields.iter().map(exported).collect(),
            exception_bytes: 0,
        })
    }

    fn end_file(&mut self, OpenFile { mut writer, written, exported, .. }: OpenFile) -> Result {
        let exported = serde_json::to_string(&exported).expect("our structs serialize");
        writer.append_key_value_metadata(KeyValue::new(exported::KEY.to_owned(), exported));
        writer.finish().map_err(failure)?;
        self.written.push(Written { size: writer.bytes_written() as u64, ..written });
        writer.inner_mut().0.take().expect("it is taken once").finish()
    }
}

/// A file that can be taken back from the writer. The writer's `into_inner` would garble the last write's error.
struct Reclaimable(Option<Box<dyn NewFile>>);

impl Write for Reclaimable {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_mut().map_or(Ok(0), |file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.as_mut().map_or(Ok(()), |file| file.flush())
    }
}

fn failure(error: ParquetError) -> Error {
    let unwritable = |cause: &dyn std::fmt::Display| {
        Error::new(ErrorKind::Storage, format!("could not write a Parquet file: {cause}"))
    };
    match error {
        ParquetError::External(cause) => {
            cause.downcast::<io::Error>().map_or_else(|cause| unwritable(&cause), |ours| (*ours).into())
        }
        other => unwritable(&other),
    }
}
