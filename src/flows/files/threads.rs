//! The helper threads that fetch, decode and fit files while the backend writes.

use std::sync::Arc;
use std::thread::JoinHandle;

use weir_files::load::{Delivery, Ending, Job, Pool, Reader};

use super::batch::ConvertedBatch;
use super::schema::Schema;
use crate::error::Result;
use crate::pg::{check_for_interrupts, thread};
use crate::storage::Opened;

/// More threads would only wait for the backend.
const MAX_DECODERS: usize = 4;

/// Fetching a small object is mostly waiting for a round trip, so many threads can do it at once.
const FETCHERS: usize = 24;
const SMALL_OBJECT: u64 = 4 << 20;

#[derive(PartialEq)]
pub enum Purpose {
    Load,
    /// Only to learn the fields and their types.
    Survey,
    /// A survey of the first rows of each file.
    Sample,
}

/// Delivers the files in order. When it is dropped, also by an error, it stops the threads and waits for them.
pub struct Threads {
    pool: Arc<Pool<Delivery>>,
    reader: Arc<Reader>,
    threads: Vec<JoinHandle<()>>,
    storage: Opened,
}

impl Threads {
    pub fn start(schema: &Schema, jobs: Vec<Job>, purpose: Purpose) -> Result<Self> {
        let source = schema.source;
        let types = if purpose == Purpose::Load { schema.expected() } else { Default::default() };
        let storage = source.open()?;
        let reader = Reader {
            storage: (*storage).clone(),
            options: source.options.clone(),
            waits: !source.is_scheduled,
            samples: purpose == Purpose::Sample,
            types: Arc::new(types).into(),
            spent: Default::default(),
        };
        let count = if reader.samples && source.location.is_local() {
            1
        } else if source.location.is_local() {
            std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_DECODERS))
        } else if jobs.iter().filter(|job| job.entry.size > SMALL_OBJECT).count() > MAX_DECODERS {
            MAX_DECODERS
        } else {
            FETCHERS
        };
        let (pool, jobs) = (Arc::new(Pool::new(jobs.len())), Arc::new(jobs));
        let mut started = Self { pool, reader: Arc::new(reader), threads: Vec::new(), storage };
        for _ in 0..count.min(jobs.len()) {
            let (pool, reader, jobs) = (started.pool.clone(), started.reader.clone(), jobs.clone());
            started.threads.push(thread::spawn(move || {
                thread::lower_priority();
                pool.serve(|job, outbox| reader.read(&jobs[job], outbox));
            })?);
        }
        Ok(started)
    }

    pub fn next(&self) -> Delivery {
        loop {
            check_for_interrupts();
            if let Some(delivery) = self.pool.take(thread::INTERRUPT_CHECK_INTERVAL) {
                return delivery;
            }
        }
    }

    /// Discards the rest of the current file. `ending` is that of the last delivery that was taken.
    pub fn skip_file(&self, mut ending: Option<weir_files::Result<Ending>>) {
        while ending.is_none() {
            ending = self.next().ending;
        }
    }

    /// Hands written batches to the threads, which can free them more cheaply than the backend can.
    pub fn recycle(&self, batches: Vec<ConvertedBatch>) {
        self.reader.recycle(batches.into_iter().map(ConvertedBatch::into_memory).collect());
    }

    /// Tells the threads the columns' current types, so that they fit later rows to those.
    pub fn expect_types(&self, schema: &Schema) {
        self.reader.expect(schema.expected());
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.pool.stop();
        self.storage.cancel();
        self.threads.drain(..).for_each(thread::join);
    }
}
