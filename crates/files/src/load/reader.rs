//! Reading one file from where the last load stopped, on a helper thread.

use std::collections::{HashMap, VecDeque};
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::fingerprint::HashedFile;
use super::pool::{Outbox, Part};
use super::rows::{Expected, Rows};
use crate::mutex::lock;
use crate::storage::{Entry, Storage};
use crate::text::Reading;
use crate::{Error, Format, Options, Position, Result};

/// How long a file must be unchanged before a last line without a line end is loaded.
const QUIET_PERIOD: Duration = Duration::from_secs(1);

/// The same, if the file has ended in a line end before. Its writer may have paused, or someone typed one more line.
const QUIET_PERIOD_AFTER_LINES: Duration = Duration::from_secs(60);

/// The same, if its size is a multiple of a block. Buffered writers and stalled copies stop there, and few files do.
const QUIET_PERIOD_AT_BLOCK: Duration = Duration::from_secs(3600);
const BLOCK: u64 = 4096;

/// Rows are sent in deliveries of this many bytes, so a small file is known to be valid before any of it is written.
const DELIVERY_BYTES: usize = 1 << 20;

/// How much of a file has been loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The file's size at that load, and the hash of those bytes. A large object that isn't read in order has no hash.
    pub size: u64,
    pub hash: Option<u64>,
    /// The end of the last row that was known to be whole.
    pub position: Position,
    /// Whether *open rows* were loaded too: rows after that position, such as a last line without a line end.
    pub has_open_rows: bool,
    /// Its size when its writer was last seen to have stopped at a line end.
    pub whole_size: Option<u64>,
}

pub struct Job {
    pub entry: Entry,
    pub progress: Option<Progress>,
}

/// Some of a file's rows.
#[derive(Default)]
pub struct Delivery {
    /// Open rows that turned out to be cut off, and must be deleted. Their complete forms are in `rows`.
    pub retracted: Vec<Rows>,
    pub rows: Vec<Rows>,
    /// Set in the file's last delivery only.
    pub ending: Option<Result<Ending>>,
}

#[derive(Clone, Debug, Default)]
pub struct Ending {
    pub progress: Progress,
    /// Whether it no longer starts with what had been loaded, and so was read from the start.
    pub is_rewritten: bool,
    pub tail: Tail,
    /// A warning that the file's layout may have been guessed wrongly.
    pub warning: Option<Box<Error>>,
}

/// What is left unread at the end of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tail {
    #[default]
    None,
    /// A line that may still be being written.
    Fresh,
    /// The start of a row, which only more bytes can complete.
    Unfinished,
}

/// What the threads of one load share.
pub struct Reader {
    pub storage: Storage,
    pub options: Options,
    /// Whether to sleep until a file that has just changed has been quiet for a second.
    pub waits: bool,
    /// Whether only the first rows of each file are wanted.
    pub samples: bool,
    /// The expected column of each field that has one, by the field's key.
    pub types: Mutex<Arc<HashMap<String, Expected>>>,
    /// Batches that the backend has written. A helper thread frees one just before it allocates the next, which costs
    /// far less than freeing it in the backend.
    pub spent: Mutex<Vec<Box<dyn Send>>>,
}

impl Reader {
    pub fn expect(&self, types: HashMap<String, Expected>) {
        *lock(&self.types) = Arc::new(types);
    }

    /// Takes the memory of written batches, one item for each, for the helper threads to free.
    pub fn recycle(&self, batches: Vec<Box<dyn Send>>) {
        lock(&self.spent).extend(batches);
    }

    /// Sends the file's deliveries. Any error, even a decoder's panic, becomes the last one's `ending`.
    pub fn read(&self, job: &Job, outbox: &Outbox<Delivery>) {
        let (delivery, bytes, open_rows, warning) = Default::default();
        let mut load = FileLoad { reader: self, job, outbox, delivery, bytes, open_rows, warning };
        let ending = catch_unwind(AssertUnwindSafe(|| load.run())).unwrap_or_else(|panic| {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(Error::content(format!("decoding failed: {}", cause.unwrap_or("no cause"))))
        });
        let rest = if ending.is_ok() { load.delivery } else { Delivery::default() };
        let size = load.bytes + size_of::<Delivery>();
        _ = outbox.send(Delivery { ending: Some(ending), ..rest }, size, Part::Last);
    }

    /// Whether the file is as it was listed, and has been for `period`. Only the shortest period is slept through.
    fn is_still(&self, entry: &Entry, period: Duration) -> Result<bool> {
        if !self.storage.location().is_local() {
            return Ok(true);
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
        // A file server's clock may be ahead of ours.
        let age = Duration::from_micros(now.abs_diff(entry.modified));
        if period > QUIET_PERIOD && age < period {
            return Ok(false);
        }
        let wait = QUIET_PERIOD.saturating_sub(age);
        if !wait.is_zero() && !self.waits {
            return Ok(false);
        }
        for _ in 0..wait.as_millis().div_ceil(10) {
            if self.storage.is_cancelled() {
                return Ok(false);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(std::fs::metadata(&entry.path).is_ok_and(|now| now.len() == entry.size))
    }
}

struct FileLoad<'a> {
    reader: &'a Reader,
    job: &'a Job,
    outbox: &'a Outbox<'a, Delivery>,
    delivery: Delivery,
    bytes: usize,
    /// The open rows of the last load that this one has not decoded again yet.
    open_rows: VecDeque<Rows>,
    warning: Option<Box<Error>>,
}

impl FileLoad<'_> {
    fn run(&mut self) -> Result<Ending> {
        let (Reader { storage, options, samples, .. }, entry) = (self.reader, &self.job.entry);
        let format = options.format_of(&entry.path)?;
        let mut source = HashedFile::open(storage, entry)?;
        let mut ending = Ending::default();
        if let Some(former) = self.job.progress {
            if former.size <= entry.size && former.hash == Some(source.hash_prefix(former.size)?) {
                ending.progress = former;
            } else {
                (ending.is_rewritten, source) = (true, HashedFile::open(storage, entry)?);
            }
        }
        let Progress { size, position, has_open_rows, whole_size, .. } = &mut ending.progress;
        if *has_open_rows {
            let reading = Reading { from: *position, is_still: true };
            for batch in format.decode(source.prefix(*size), &options.text, reading)? {
                self.open_rows
                    .extend(Some(Rows::new(batch?, format, entry.relative())).filter(|it| !it.is_empty()));
            }
        }

        let whole = self.decode(format, &source, Reading { from: *position, is_still: false })?;
        (*position, *has_open_rows) = (whole.end, false);
        let is_at_line_end = source.ends_with(b"\n");
        // A writer that appends counts its blocks from where it began.
        let is_at_block = [0, whole_size.unwrap_or(0)]
            .iter()
            .any(|&start| start < entry.size && (entry.size - start).is_multiple_of(BLOCK));
        let period = match whole_size {
            _ if is_at_block => QUIET_PERIOD_AT_BLOCK,
            Some(_) if !is_at_line_end => QUIET_PERIOD_AFTER_LINES,
            _ => QUIET_PERIOD,
        };
        if entry.size > 0 && !is_at_block && (is_at_line_end || !whole.has_tail) {
            *whole_size = Some(entry.size);
        }
        // A short CSV file may not show its layout yet. Its lines are whole, so waiting would not help.
        let is_only_short = !format.names_fields_in_rows() && whole.end.offset == 0 && is_at_line_end;
        if whole.has_tail && (*samples || is_only_short || self.reader.is_still(entry, period)?) {
            let rest = self.decode(format, &source, Reading { from: whole.end, is_still: true })?;
            *has_open_rows = rest.has_rows;
            ending.tail = if rest.has_tail { Tail::Unfinished } else { Tail::None };
        } else if whole.has_tail {
            ending.tail = Tail::Fresh;
        }
        if ending.tail == Tail::Fresh && !self.open_rows.is_empty() {
            // Keep the old size and hash: the open rows can only be decoded again from the bytes that gave them.
            *has_open_rows = true;
            return Ok(ending);
        }
        self.delivery.retracted.extend(self.open_rows.drain(..));
        let is_cheap = storage.location().is_local() || source.is_nearly_hashed(entry.size);
        let hash = (is_cheap && !samples).then(|| source.hash_prefix(entry.size)).transpose()?;
        ending.progress = Progress { size: entry.size, hash, ..ending.progress };
        Ok(Ending { warning: self.warning.take(), ..ending })
    }

    fn decode(&mut self, format: Format, source: &HashedFile, reading: Reading) -> Result<Decoded> {
        let (entry, mut decoded) =
            (&self.job.entry, Decoded { end: reading.from, has_rows: false, has_tail: false });
        for batch in format.decode(source.prefix(entry.size), &self.reader.options.text, reading)? {
            let mut batch = batch?;
            self.warning = self.warning.take().or(batch.warning.take().map(Box::new));
            decoded.has_rows |= !batch.lines.is_empty();
            (decoded.end, decoded.has_tail) = (batch.end, batch.has_tail);
            self.add(Rows::new(batch, format, entry.relative()))?;
            if self.reader.samples && decoded.has_rows {
                break;
            }
        }
        Ok(decoded)
    }

    fn add(&mut self, mut rows: Rows) -> Result {
        if self.bytes >= DELIVERY_BYTES {
            self.outbox.send(take(&mut self.delivery), take(&mut self.bytes), Part::More)?;
        }
        while let Some(open) = self.open_rows.front_mut().filter(|_| rows.skipped < rows.len()) {
            if open.contents(open.skipped) != rows.contents(rows.skipped) {
                self.delivery.retracted.extend(self.open_rows.drain(..));
                break;
            }
            (open.skipped, rows.skipped) = (open.skipped + 1, rows.skipped + 1);
            self.open_rows.pop_front_if(|open| open.skipped == open.len());
        }
        let types = lock(&self.reader.types).clone();
        rows.prepare(&types, &self.reader.options.spelling);
        self.bytes += rows.size();
        self.delivery.rows.push(rows);
        let spent = lock(&self.reader.spent).pop();
        drop(spent);
        Ok(())
    }
}

struct Decoded {
    end: Position,
    has_rows: bool,
    has_tail: bool,
}
