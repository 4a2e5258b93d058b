//! Opening local paths. The kernel keeps each path within the granted folder as it opens it, so nobody can swap
//! in a link between a check and the open.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags};
use rustix::io::Errno;

use crate::storage::{Cancel, Location};
use crate::{Error, ErrorKind, Result};

pub struct Local {
    pub within: Option<String>,
    pub cancel: Cancel,
}

impl Local {
    pub fn open_path(&self, path: &str, flags: OFlags) -> Result<OwnedFd, Errno> {
        let flags = flags | OFlags::CLOEXEC;
        let Some(root) = &self.within else { return fs::open(path, flags, Mode::empty()) };
        match path.strip_prefix(root).ok_or(Errno::XDEV)?.trim_start_matches('/') {
            "" => open_without_links(root, flags),
            below => {
                let root = open_without_links(root, OFlags::PATH | OFlags::CLOEXEC)?;
                let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
                fs::openat2(root, below, flags, Mode::empty(), resolve)
            }
        }
    }

    /// The status of what `path` leads to, following links.
    pub fn status_of(&self, path: &str) -> Result<Status, Errno> {
        Status::of(self.open_path(path, OFlags::PATH)?, c"")
    }
}

fn open_without_links(path: &str, flags: OFlags) -> Result<OwnedFd, Errno> {
    let opened = fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    opened.map_err(|errno| if errno == Errno::LOOP { Errno::XDEV } else { errno })
}

/// A granted folder is opened without following links, so that replacing it with a link gains nothing.
pub fn require_no_links(location: &Location) -> Result {
    match open_without_links(location.base(), OFlags::PATH | OFlags::CLOEXEC) {
        Ok(_) | Err(Errno::NOENT) => Ok(()),
        Err(Errno::XDEV) => Err(Error::argument(format!("\"{location}\" leads through a symbolic link"))
            .hint("Name the folder by its real path.")),
        Err(errno) => Err(failure("open", location.base(), errno)),
    }
}

pub struct Status(Statx);

impl Status {
    /// The status of `name` in `folder`, or of `folder` itself if `name` is empty. Links are not followed.
    pub fn of(folder: impl AsFd, name: &std::ffi::CStr) -> Result<Self, Errno> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        fs::statx(folder, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME).map(Self)
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.0.stx_mode.into())
    }

    pub fn size(&self) -> u64 {
        self.0.stx_size
    }

    pub fn modified(&self) -> i64 {
        let time = self.0.stx_mtime;
        time.tv_sec.saturating_mul(1_000_000).saturating_add((time.tv_nsec / 1000).into())
    }

    /// Inodes are reused at once, so the creation time is included. The device is not, as a reboot can renumber it.
    pub fn identity(&self) -> String {
        format!("{:x}-{:x}.{:x}", self.0.stx_ino, self.0.stx_btime.tv_sec, self.0.stx_btime.tv_nsec)
    }

    pub fn device_and_inode(&self) -> (u32, u32, u64) {
        (self.0.stx_dev_major, self.0.stx_dev_minor, self.0.stx_ino)
    }
}

pub fn failure(verb: &str, path: &str, errno: Errno) -> Error {
    let error = |kind, cause: &str| Error::new(kind, format!("could not {verb} \"{path}\": {cause}"));
    let cause = errno.to_string();
    let cause = cause.split(" (os error").next().unwrap_or_default();
    match errno {
        Errno::XDEV => error(ErrorKind::Denied, "a symbolic link leads out of the granted location")
            .hint("Within a granted location, links must be relative and stay inside it."),
        Errno::ACCESS | Errno::PERM => error(ErrorKind::Denied, cause)
            .hint("Files are opened by the operating system user that runs the server."),
        Errno::NOENT | Errno::NOTDIR => {
            error(ErrorKind::NotFound, cause).hint("The path is on the server's machine, not the client's.")
        }
        _ => error(ErrorKind::Storage, cause),
    }
}
