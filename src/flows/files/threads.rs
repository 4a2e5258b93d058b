//! The helper threads that fetch, decode and fit files while the backend writes.

use std::sync::Arc;
use std::thread::JoinHandle;

use weir_files::load::{Delivery, Ending, Job, Pool, Reader};

use super::Source;
use super::piece::Piece;
use super::schema::Schema;
use crate::error::Result;
use crate::pg::{check_for_interrupts, thread};
use crate::storage::Opened;

/// More would only wait for the backend.
const MAX_DECODERS: usize = 4;

/// Small objects cost a round trip each, and little else.
const FETCHERS: usize = 24;
const SMALL_OBJECT: u64 = 4 << 20;

/// Delivers the files in order. Dropping it, as an error does too, stops the threads and waits for them.
pub struct Threads {
    pool: Arc<Pool<Delivery>>,
    reader: Arc<Reader>,
    threads: Vec<JoinHandle<()>>,
    storage: Opened,
}

impl Threads {
    /// With `samples`, only the first rows of each file.
    pub fn start(source: &Source, schema: Option<&Schema>, jobs: Vec<Job>, samples: bool) -> Result<Self> {
        let storage = source.open()?;
        let reader = Reader {
            storage: (*storage).clone(),
            options: source.options.clone(),
            waits: !source.is_scheduled,
            samples,
            types: Arc::new(schema.map(Schema::expected).unwrap_or_default()).into(),
            spent: Default::default(),
        };
        let count = if samples && source.location.is_local() {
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

    /// Drops the rest of the present file, whose last delivery so far had this `ending`.
    pub fn pass_over(&self, mut ending: Option<weir_files::Result<Ending>>) {
        while ending.is_none() {
            ending = self.next().ending;
        }
    }

    pub fn recycle(&self, pieces: Vec<Piece>) {
        self.reader.recycle(pieces.into_iter().map(Piece::into_memory).collect());
    }

    /// Has later rows fitted to the columns as they are now.
    pub fn follow(&self, schema: &Schema) {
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
