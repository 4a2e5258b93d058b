//! Folders on the server's machine.

mod access;
mod listing;
mod writing;

use std::fs::File;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

pub use self::access::{Local, require_no_links};
use self::access::{Status, failure};
use super::location::{Entry, Location};
use super::store::{NewFile, ReadAt, Store};
use crate::{Error, Result};

impl Store for Local {
    fn list(&self, location: &Location) -> Result<Vec<Entry>> {
        listing::list(self, location)
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn ReadAt>> {
        let failed = |errno| match errno {
            Errno::NOENT if entry.path.contains(char::REPLACEMENT_CHARACTER) => {
                Error::content(format!("name of \"{}\" is not valid UTF-8", entry.path))
            }
            Errno::NOENT => entry.changed(),
            _ => failure("open", &entry.path, errno),
        };
        // Opening a FIFO that has taken the file's place would wait for a writer.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(self.open_path(&entry.path, flags).map_err(failed)?);
        let status = Status::of(&file, c"").map_err(failed)?;
        if status.kind() != FileType::RegularFile || status.identity() != entry.identity {
            return Err(entry.changed());
        }
        Ok(Box::new(OpenFile { file, entry: entry.clone() }))
    }

    fn create(&self, path: &str) -> Result<Box<dyn NewFile>> {
        writing::create(self, path)
    }

    fn delete(&self, path: &str) -> Result {
        writing::delete(self, path)
    }

    fn rename(&self, from: &str, to: &str) -> Result {
        writing::rename(self, from, to)
    }
}

struct OpenFile {
    file: File,
    entry: Entry,
}

impl ReadAt for OpenFile {
    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let failed = |errno| failure("read", &self.entry.path, errno);
        let count = rustix::io::pread(&self.file, buffer, offset).map_err(failed)?;
        let now = Status::of(&self.file, c"").map_err(failed)?;
        let is_untouched = now.size() == self.entry.size && now.modified() == self.entry.modified;
        if count > 0 && (is_untouched || now.size() > self.entry.size) {
            Ok(count)
        } else {
            Err(self.entry.changed())
        }
    }
}
