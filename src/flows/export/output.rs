//! Gathering rows into batches, which a helper thread encodes while the backend reads on.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use weir_files::export::{self, Batch, Delivery, Encoder, Folder, Written};

use super::columns::ColumnWriter;
use super::{Definition, METADATA, warning};
use crate::catalog::Stamp;
use crate::error::Result;
use crate::pg::{Column, Type, Value, thread};
use crate::storage::Opened;

const BATCH_ROWS: usize = 8192;
const BATCH_SIZE: usize = 4 << 20;
/// How many batches may wait for the helper.
const QUEUED: usize = 4;

type Staged = (Delivery, Vec<Written>);

/// When it is dropped, also by an error, it stops the helper and waits for it.
pub struct FileWriter {
    /// The source's columns, and then those of [`METADATA`].
    writers: Vec<ColumnWriter>,
    batch: Batch,
    batch_rows: usize,
    rows: u64,
    /// How many values Parquet can't hold exactly, and the column of the first.
    inexact_values: u64,
    first_inexact_column: Option<usize>,
    /// Sending `None` asks the helper to finish. The helper answers every request.
    requests: Option<Sender<Option<Batch>>>,
    answers: Receiver<weir_files::Result<Option<Staged>>>,
    unanswered: usize,
    helper: Option<JoinHandle<()>>,
    storage: Opened,
}

impl FileWriter {
    /// `columns` have the names that the files use.
    pub fn open(definition: &Definition, delivery: Delivery, columns: &[Column]) -> Result<Self> {
        let metadata = METADATA.into_iter().zip([Type::TEXT, Type::INT8, Type::TIMESTAMPTZ]);
        let columns = columns.iter().cloned().chain(metadata.map(|(name, it)| Column::new(name, it)));
        let writers: Vec<_> = columns.map(|column| ColumnWriter::new(&column)).collect();
        let (storage, fields) = (definition.open()?, writers.iter().map(|it| it.field.clone()).collect());
        let mut encoder = Encoder::new(Folder::new(&storage)?, delivery, definition.options(), fields);
        let ((requests, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
        let helper = thread::spawn(move || {
            for request in inbox {
                let Some(batch) = request else {
                    _ = outbox.send(encoder.finish().map(Some));
                    return;
                };
                let outcome = encoder.write(batch);
                if outbox.send(outcome.clone().map(|()| None)).is_err() || outcome.is_err() {
                    return;
                }
            }
        })?;
        Ok(Self {
            batch: empty_batch(&writers),
            writers,
            batch_rows: 0,
            rows: 0,
            inexact_values: 0,
            first_inexact_column: None,
            requests: Some(requests),
            answers,
            unanswered: 0,
            helper: Some(helper),
            storage,
        })
    }

    /// The caller frees what the server allocates for a row.
    #[inline]
    pub fn push(&mut self, values: &[Value], change_type: &str, stamp: Stamp) -> Result {
        let (columns, [change, version, time]) =
            self.batch.columns.split_last_chunk_mut().expect("the metadata come last");
        let mut size = 0;
        for (at, ((writer, column), &value)) in self.writers.iter_mut().zip(columns).zip(values).enumerate() {
            if !writer.push(value, column) {
                self.inexact_values += 1;
                self.first_inexact_column.get_or_insert(at);
            }
            size += column.size();
        }
        change.push_bytes(change_type.as_bytes());
        version.push_word(stamp.version);
        time.push_word(stamp.time.0);
        let [lowest, highest] = self.batch.versions;
        self.batch.versions = [lowest.min(stamp.version), highest.max(stamp.version)];
        (self.batch_rows, self.rows) = (self.batch_rows + 1, self.rows + 1);
        if self.batch_rows < BATCH_ROWS && size < BATCH_SIZE { Ok(()) } else { self.send_batch() }
    }

    /// Like [`Self::finish`], but if there are no rows it writes an empty file with this version.
    pub fn finish_at(mut self, version: i64) -> Result<Staged> {
        if self.rows == 0 {
            self.batch.versions = [version; 2];
            self.send_batch()?;
        }
        self.finish()
    }

    pub fn finish(mut self) -> Result<Staged> {
        if self.batch_rows > 0 {
            self.send_batch()?;
        }
        self.send(None)?;
        if let Some(at) = self.first_inexact_column {
            warning(format!("some values have no exact form in Parquet: {}", self.inexact_values))
                .detail(format!(
                    "The first is in column \"{}\". A file flow reads them as they are, and others as NULL or a flat list.",
                    self.writers[at].field.name
                ))
                .warn();
        }
        loop {
            if let Some(staged) = self.answer()? {
                return Ok(staged);
            }
        }
    }

    fn send_batch(&mut self) -> Result {
        let batch = std::mem::replace(&mut self.batch, empty_batch(&self.writers));
        self.batch_rows = 0;
        self.send(Some(batch))
    }

    fn send(&mut self, request: Option<Batch>) -> Result {
        if self.unanswered == QUEUED {
            self.answer()?;
        }
        // If the helper has stopped, its error is waiting among the answers.
        _ = self.requests.as_ref().expect("it is open").send(request);
        self.unanswered += 1;
        Ok(())
    }

    fn answer(&mut self) -> Result<Option<Staged>> {
        self.unanswered -= 1;
        Ok(thread::receive(&self.answers, || self.helper.take().expect("it is running"))?)
    }
}

fn empty_batch(writers: &[ColumnWriter]) -> Batch {
    let columns = writers.iter().map(|writer| export::Column::new(&writer.field)).collect();
    Batch { columns, versions: [i64::MAX, i64::MIN] }
}

impl Drop for FileWriter {
    fn drop(&mut self) {
        self.storage.cancel();
        self.requests = None;
        self.helper.take().into_iter().for_each(thread::join);
    }
}
