//! What local folders and object stores both implement.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::location::{Entry, Location};
use crate::{Error, ErrorKind, Result};

/// An open file as it was when listed: reads end at the listed size.
pub trait Contents: Read + Seek + Send {}

impl<T: Read + Seek + Send> Contents for T {}

/// A file that nobody sees until it is finished. Dropping it discards it.
pub trait NewFile: Write + Send {
    /// Makes it durable and visible, in place of any file of that name.
    fn finish(self: Box<Self>) -> Result;
}

#[derive(Clone, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(super) fn check(&self) -> Result {
        let cancelled = || Error::new(ErrorKind::Cancelled, "work on files was cancelled");
        if self.0.load(Ordering::Relaxed) { Err(cancelled()) } else { Ok(()) }
    }
}

/// A kind of storage. Its paths are full paths or URLs, within the location.
pub trait Store: Send + Sync {
    fn list(&self, location: &Location) -> Result<Vec<Entry>>;
    fn open(&self, entry: &Entry) -> Result<Box<dyn ReadAt>>;
    fn create(&self, path: &str) -> Result<Box<dyn NewFile>>;
    fn delete(&self, path: &str) -> Result;
    fn rename(&self, from: &str, to: &str) -> Result;
}

pub trait ReadAt: Send {
    /// Reads at least one byte. `buffer` is not empty, and ends within the listed size.
    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize>;
}

/// A file of `size` bytes, made from a function that reads at an offset. It is never asked for bytes past the end.
pub fn seekable(
    size: u64,
    read_at: impl FnMut(&mut [u8], u64) -> io::Result<usize> + Send + 'static,
) -> Box<dyn Contents> {
    Box::new(Seekable { read_at, size, position: 0 })
}

struct Seekable<F> {
    read_at: F,
    size: u64,
    position: u64,
}

impl<F: FnMut(&mut [u8], u64) -> io::Result<usize>> Read for Seekable<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size.saturating_sub(self.position).min(buffer.len() as u64) as usize;
        let count = (self.read_at)(&mut buffer[..wanted], self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl<F> Seek for Seekable<F> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
