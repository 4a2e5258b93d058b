//! Reading an object in ranges. While reads are sequential, the ranges grow and the next is fetched ahead. No
//! request stays open while the server is busy.

use std::ops::Range;

use bytes::Bytes;
use object_store::{GetOptions, ObjectMeta};

use super::object::{Object, Request, etag};
use crate::storage::Entry;
use crate::storage::store::ReadAt;
use crate::{ErrorKind, Result};

const FIRST_BLOCK: u64 = 256 << 10;
const LARGEST_BLOCK: u64 = 8 << 20;

pub struct Download {
    object: Object,
    entry: Entry,
    /// The version in the first answer. Later answers must have the same.
    version: Option<ObjectMeta>,
    start: u64,
    block: Bytes,
    /// The request for the next block, if it was started ahead.
    ahead: Option<Request<(ObjectMeta, Bytes)>>,
}

impl Download {
    pub fn new(object: Object, entry: Entry) -> Self {
        Self { object, entry, version: None, start: 0, block: Bytes::new(), ahead: None }
    }

    fn held(&self) -> Range<u64> {
        self.start..self.start + self.block.len() as u64
    }

    fn request(&self, start: u64, length: u64) -> Request<(ObjectMeta, Bytes)> {
        let range = start..self.entry.size.min(start + length.clamp(FIRST_BLOCK, LARGEST_BLOCK));
        self.object.request(|client, key| async move {
            let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
            let answer = client.get_opts(&key, options).await?;
            Ok((answer.meta.clone(), answer.bytes().await?))
        })
    }

    fn fetch(&mut self, offset: u64, wanted: u64) -> Result {
        let follows = !self.block.is_empty() && offset == self.held().end;
        let length = if follows { wanted.max(self.block.len() as u64 * 2) } else { wanted };
        let request = self.ahead.take().filter(|_| follows).unwrap_or_else(|| self.request(offset, length));
        let (meta, block) = match self.object.wait("read", request) {
            Err(error) if error.kind == ErrorKind::NotFound => return Err(self.entry.changed()),
            answer => answer?,
        };
        if block.is_empty()
            || !self.is_as_listed(&meta)
            || etag(self.version.get_or_insert(meta.clone())) != etag(&meta)
        {
            return Err(self.entry.changed());
        }
        (self.start, self.block) = (offset, block);
        if follows && self.held().end < self.entry.size {
            self.ahead = Some(self.request(self.held().end, length * 2));
        }
        Ok(())
    }

    fn is_as_listed(&self, meta: &ObjectMeta) -> bool {
        let was_listed_with_etag = !self.entry.identity.starts_with(&self.entry.path);
        let is_same = match etag(meta).filter(|_| was_listed_with_etag) {
            Some(etag) => etag == self.entry.identity,
            None => meta.last_modified.timestamp() == self.entry.modified.div_euclid(1_000_000),
        };
        is_same && meta.size == self.entry.size
    }
}

impl ReadAt for Download {
    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        if !self.held().contains(&offset) {
            self.fetch(offset, buffer.len() as u64)?;
        }
        let held = &self.block[(offset - self.start) as usize..];
        let count = held.len().min(buffer.len());
        buffer[..count].copy_from_slice(&held[..count]);
        Ok(count)
    }
}
