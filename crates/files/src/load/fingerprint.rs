//! Telling whether a file still has, or still starts with, the bytes that were loaded.

use std::hash::Hasher;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use twox_hash::XxHash3_64;

use crate::Result;
use crate::mutex::lock;
use crate::storage::{Contents, Entry, Storage, seekable};
use crate::text::Open;

/// A file up to this size is fetched with one read.
const SMALL_FILE: u64 = 1 << 20;

/// A hash of everything that a listing says about the file: path, size, identity and modification time.
pub fn stamp(entry: &Entry) -> i64 {
    let seed = XxHash3_64::oneshot_with_seed(entry.size, entry.path.as_bytes());
    let seed = XxHash3_64::oneshot_with_seed(seed, entry.identity.as_bytes());
    XxHash3_64::oneshot_with_seed(seed, &entry.modified.to_le_bytes()) as i64
}

/// The hash of all of a file's bytes.
pub fn fingerprint(storage: &Storage, entry: &Entry) -> Result<u64> {
    HashedFile::open(storage, entry)?.hash_prefix(entry.size)
}

/// An open file that hashes its bytes as decoders read them.
#[derive(Clone)]
pub(super) enum HashedFile {
    Fetched(Bytes),
    Streamed(Arc<Mutex<Stream>>),
}

pub(super) struct Stream {
    contents: Box<dyn Contents>,
    hasher: XxHash3_64,
    hashed: u64,
}

impl HashedFile {
    pub fn open(storage: &Storage, entry: &Entry) -> Result<Self> {
        let mut contents = storage.open(entry)?;
        if entry.size > SMALL_FILE {
            return Ok(Self::Streamed(Arc::new(
                Stream { contents, hasher: XxHash3_64::new(), hashed: 0 }.into(),
            )));
        }
        let mut bytes = vec![0; entry.size as usize];
        contents.read_exact(&mut bytes)?;
        Ok(Self::Fetched(bytes.into()))
    }

    /// The file as it was when it had `size` bytes.
    pub fn prefix(&self, size: u64) -> Open {
        let source = self.clone();
        Box::new(move || match source.clone() {
            Self::Fetched(bytes) => Box::new(Cursor::new(bytes.slice(..size as usize))),
            Self::Streamed(stream) => {
                seekable(size, move |buffer, offset| lock(&stream).read_at(buffer, offset))
            }
        })
    }

    /// False for any file that is too large to be fetched whole.
    pub fn ends_with(&self, ending: &[u8]) -> bool {
        matches!(self, Self::Fetched(bytes) if bytes.ends_with(ending))
    }

    /// Whether [`Self::hash_prefix`] would need few bytes that haven't been read yet.
    pub fn is_nearly_hashed(&self, size: u64) -> bool {
        match self {
            Self::Fetched(_) => true,
            Self::Streamed(stream) => size - lock(stream).hashed <= 8 * SMALL_FILE,
        }
    }

    /// The hash of the first `size` bytes. Nothing past them may have been read yet.
    pub fn hash_prefix(&self, size: u64) -> Result<u64> {
        let stream = match self {
            Self::Fetched(bytes) => return Ok(XxHash3_64::oneshot(&bytes[..size as usize])),
            Self::Streamed(stream) => stream,
        };
        let (mut rest, hashed) = (self.prefix(size)(), lock(stream).hashed);
        rest.seek(SeekFrom::Start(hashed))?;
        let mut buffer = vec![0; (size - hashed).min(SMALL_FILE / 4) as usize];
        while rest.read(&mut buffer)? > 0 {}
        Ok(lock(stream).hasher.finish())
    }
}

impl Stream {
    /// Hashes any bytes that come right after those hashed so far.
    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.contents.seek(SeekFrom::Start(offset))?;
        let count = self.contents.read(buffer)?;
        if let Some(known) = self.hashed.checked_sub(offset).filter(|&known| known < count as u64) {
            self.hasher.write(&buffer[known as usize..count]);
            self.hashed = offset + count as u64;
        }
        Ok(count)
    }
}
