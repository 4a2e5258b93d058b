//! Walking a local folder.

use std::collections::{HashSet, VecDeque};

use rustix::fs::{Dir, FileType, OFlags};
use rustix::io::Errno;

use super::access::{Local, Status, failure};
use crate::storage::glob::MatchState;
use crate::storage::{Entry, Location};
use crate::{Error, Result};

pub fn list(local: &Local, location: &Location) -> Result<Vec<Entry>> {
    let base = location.base();
    let status = local.status_of(base).map_err(|errno| failure("open", base, errno))?;
    let mut walk = Walk { local, location, entries: Vec::new(), folders: VecDeque::new() };
    match status.kind() {
        FileType::RegularFile if !location.is_glob() => walk.add(base.to_owned(), &status),
        FileType::Directory => {
            walk.folders.push_back(Folder { path: base.to_owned(), status, state: location.glob.start() })
        }
        _ => return Err(Error::argument(format!("\"{base}\" is neither a folder nor a regular file"))),
    }
    let mut seen = HashSet::new();
    while let Some(folder) = walk.folders.pop_front() {
        if !seen.insert((folder.status.device_and_inode(), folder.state)) {
            continue;
        }
        match local.open_path(&folder.path, OFlags::RDONLY | OFlags::DIRECTORY).and_then(Dir::new) {
            Ok(names) => walk.read(&folder, names)?,
            Err(errno) if folder.path == base => return Err(failure("list", base, errno)),
            Err(errno) => walk.add_unreadable(folder.path, &folder.status, errno)?,
        }
    }
    Ok(walk.entries)
}

struct Folder {
    path: String,
    status: Status,
    state: MatchState,
}

struct Walk<'a> {
    local: &'a Local,
    location: &'a Location,
    entries: Vec<Entry>,
    /// Folders still to read. Those behind a link come last, so a folder with two paths is listed under its real one.
    folders: VecDeque<Folder>,
}

impl Walk<'_> {
    fn read(&mut self, folder: &Folder, mut names: Dir) -> Result {
        let failed = |errno| failure("list", &folder.path, errno);
        let glob = &self.location.glob;
        while let Some(found) = names.read() {
            self.local.cancel.check()?;
            let found = found.map_err(failed)?;
            let name = found.file_name().to_string_lossy();
            let Some(state) = glob.advance(folder.state, &name) else { continue };
            let path = [folder.path.trim_end_matches('/'), &name].join("/");
            let own = match Status::of(names.fd().map_err(failed)?, found.file_name()) {
                Err(Errno::NOENT) => continue,
                status => status.map_err(failed)?,
            };
            let is_link = own.kind() == FileType::Symlink;
            let status = match is_link.then(|| self.local.status_of(&path)) {
                None => own,
                Some(Ok(target)) => target,
                Some(Err(_)) if !glob.is_complete(state) => continue,
                Some(Err(errno)) => {
                    self.add_unreadable(path, &own, errno)?;
                    continue;
                }
            };
            match status.kind() {
                FileType::RegularFile if glob.is_complete(state) => self.add(path, &status),
                FileType::Directory if is_link => self.folders.push_back(Folder { path, status, state }),
                FileType::Directory => self.folders.push_front(Folder { path, status, state }),
                _ => {}
            }
        }
        Ok(())
    }

    fn add(&mut self, path: String, status: &Status) {
        self.entries.push(self.location.entry(path, status.size(), status.modified(), status.identity()));
    }

    /// Skips what has been removed. Anything else is listed, so that opening it reports the error.
    fn add_unreadable(&mut self, path: String, status: &Status, errno: Errno) -> Result {
        match errno {
            Errno::NOENT | Errno::NOTDIR if !path.contains(char::REPLACEMENT_CHARACTER) => {}
            Errno::NOENT | Errno::XDEV | Errno::ACCESS | Errno::LOOP | Errno::NAMETOOLONG => {
                self.add(path, status)
            }
            _ => return Err(failure("list", &path, errno)),
        }
        Ok(())
    }
}
