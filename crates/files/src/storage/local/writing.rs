//! Writing a local file under a hidden name, and renaming it once it is on disk.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::access::{Local, failure};
use crate::Result;
use crate::storage::{Cancel, NewFile};

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);

pub fn create(local: &Local, path: &str) -> Result<Box<dyn NewFile>> {
    let failed = |errno| failure("create", path, errno);
    let folder = make_folder(local, split(path).0).map_err(failed)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let hidden_name = format!(".weir-{}-{}.tmp", std::process::id(), now.as_nanos());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = fs::openat(&folder, &hidden_name, flags, Mode::RUSR | Mode::WUSR).map_err(failed)?;
    let temporary =
        TemporaryFile { file, folder, hidden_name, path: path.to_owned(), cancel: local.cancel.clone() };
    // As with COPY TO, others may read it whatever the server's umask.
    fs::fchmod(&temporary.file, Mode::from_raw_mode(0o644)).map_err(failed)?;
    Ok(Box::new(temporary))
}

pub fn delete(local: &Local, path: &str) -> Result {
    let (folder, name) = split(path);
    let unlink = |folder| fs::unlinkat(&folder, name, AtFlags::empty()).and_then(|()| fs::fsync(&folder));
    match local.open_path(folder, FOLDER).and_then(unlink) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(failure("delete", path, errno)),
    }
}

pub fn rename(local: &Local, from: &str, to: &str) -> Result {
    let [(old_folder, old_name), (new_folder, new_name)] = [from, to].map(split);
    let moved = local.open_path(old_folder, FOLDER).and_then(|old_folder| {
        let new_folder = local.open_path(new_folder, FOLDER)?;
        fs::renameat(&old_folder, old_name, &new_folder, new_name).and_then(|()| fs::fsync(&new_folder))
    });
    moved.map_err(|errno| failure("write", to, errno))
}

fn split(path: &str) -> (&str, &str) {
    let (folder, name) = path.rsplit_once('/').expect("paths are absolute");
    (if folder.is_empty() { "/" } else { folder }, name)
}

fn make_folder(local: &Local, path: &str) -> Result<OwnedFd, Errno> {
    match local.open_path(path, FOLDER) {
        Err(Errno::NOENT) if local.within.as_deref() != Some(path) => {}
        opened => return opened,
    }
    let (parent, name) = split(path);
    let (parent, mode) = (make_folder(local, parent)?, Mode::from_raw_mode(0o755));
    match fs::mkdirat(&parent, name, mode) {
        Err(Errno::EXIST) => return local.open_path(path, FOLDER),
        made => made.and_then(|()| fs::fsync(&parent))?,
    }
    let folder = fs::openat(&parent, name, FOLDER | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
    fs::fchmod(&folder, mode)?;
    Ok(folder)
}

struct TemporaryFile {
    file: OwnedFd,
    folder: OwnedFd,
    hidden_name: String,
    path: String,
    cancel: Cancel,
}

impl Write for TemporaryFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.cancel.check()?;
        Ok(rustix::io::write(&self.file, bytes).map_err(|errno| failure("write", &self.path, errno))?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for TemporaryFile {
    fn finish(self: Box<Self>) -> Result {
        let failed = |errno| failure("write", &self.path, errno);
        fs::fsync(&self.file).map_err(failed)?;
        self.cancel.check()?;
        fs::renameat(&self.folder, &self.hidden_name, &self.folder, split(&self.path).1).map_err(failed)?;
        fs::fsync(&self.folder).map_err(failed)
    }
}

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        // After the rename there is nothing to remove.
        _ = fs::unlinkat(&self.folder, &self.hidden_name, AtFlags::empty());
    }
}
