//! An export's folder. Files are *staged* under hidden names inside the transaction, and *published* once it has
//! committed, so a reader never sees a file that is rolled back.
//!
//! The folder holds a *mark*: a small file that names its export and the last transaction that published there. A
//! *delivery*, the files of one transaction, is published only if the mark is still the one that it started from. So
//! another export, or an outdated copy of the database, adds nothing and removes nothing.

use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write};

use serde::{Deserialize, Serialize};

use crate::storage::{Entry, Location, NewFile, Storage};
use crate::{Error, ErrorKind, Result};

const HIDDEN: &str = "_weir";
const MARK: &str = "mark";
const MARK_VERSION: u32 = 1;
const MAX_MARK_SIZE: u64 = 4096;
const STAGED: &str = ".staged";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// Random, and the same in every copy of the database.
    pub export: u64,
    /// Random for each delivery, and 0 before the first.
    pub token: u32,
    /// The numbers of the last snapshot and the last file.
    pub snapshot: u32,
    pub file: u64,
}

impl Mark {
    pub fn of_new_export() -> Self {
        Self { export: random(), ..Self::default() }
    }
}

/// A mark as its file holds it. Release 0.1.0 wrote version 1 without saying so.
#[derive(Serialize, Deserialize)]
struct MarkFile {
    format_version: Option<u32>,
    #[serde(flatten)]
    mark: Mark,
}

/// The files that one transaction adds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    /// The token of the mark that it follows.
    follows: u32,
    pub mark: Mark,
    files: Vec<String>,
}

impl Delivery {
    pub fn after(mark: Mark) -> Self {
        Self {
            follows: mark.token,
            mark: Mark { token: (random() as u32).max(1), ..mark },
            files: Vec::new(),
        }
    }

    fn staged_name(&self, file: &str) -> String {
        format!("{:08x}-{file}{STAGED}", self.follows)
    }
}

fn random() -> u64 {
    // A forked process inherits the hasher's random keys, so the process id and the time are mixed in.
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}

#[derive(Clone)]
pub struct Folder {
    storage: Storage,
    hidden: Storage,
}

/// What the hidden folder holds.
struct HiddenFiles {
    mark: Option<Mark>,
    staged: Vec<String>,
}

impl Folder {
    pub fn new(storage: &Storage) -> Result<Self> {
        Ok(Self { storage: storage.clone(), hidden: storage.below(HIDDEN)? })
    }

    /// Refuses what can't be an export's folder.
    pub fn check(location: &Location) -> Result {
        let refuse = |fault: &str, hint| Err(Error::argument(format!("path must not {fault}")).hint(hint));
        if location.is_glob() {
            refuse("be a glob", "Name a folder.")
        } else if location.base().split('/').any(|name| name == HIDDEN) {
            refuse(
                &format!("lead into a folder \"{HIDDEN}\""),
                "Exports keep their own files under that name.",
            )
        } else {
            Ok(())
        }
    }

    /// The mark for `export` to continue from, whatever it has written before. Fails if the folder is another export's.
    pub fn claim(&self, export: u64) -> Result<Mark> {
        let mark = self.hidden_files()?.mark.unwrap_or(Mark { export, ..Mark::default() });
        if mark.export == export { Ok(mark) } else { Err(self.refusal(Some(mark), export)) }
    }

    /// Creates the delivery's next file under a hidden name, and returns the name that it will be published under.
    pub(super) fn stage(&self, delivery: &mut Delivery) -> Result<(String, Box<dyn NewFile>)> {
        delivery.mark.file += 1;
        let Mark { snapshot, file, token, .. } = delivery.mark;
        let name = format!("{snapshot:06}-{file:010}-{token:08x}.parquet");
        let contents = self.hidden.create(&delivery.staged_name(&name))?;
        delivery.files.push(name.clone());
        Ok((name, contents))
    }

    /// Publishes the files of a delivery that has committed, in order. It can be repeated, and resumed after a failure.
    pub fn publish(&self, delivery: &Delivery) -> Result {
        let HiddenFiles { mark, mut staged } = self.hidden_files()?;
        if mark != Some(delivery.mark) {
            if mark.map_or(0, |it| it.token) != delivery.follows {
                return Err(self.refusal(mark, delivery.mark.export));
            }
            if !delivery.files.iter().all(|file| staged.binary_search(&delivery.staged_name(file)).is_ok()) {
                return Err(self.refusal(None, delivery.mark.export));
            }
            let mut file = self.hidden.create(MARK)?;
            let contents = MarkFile { format_version: Some(MARK_VERSION), mark: delivery.mark };
            file.write_all(&serde_json::to_vec(&contents).expect("our structs serialize"))?;
            file.finish()?;
        }
        for file in &delivery.files {
            if let Ok(at) = staged.binary_search(&delivery.staged_name(file)) {
                self.storage.rename(&format!("{HIDDEN}/{}", staged.remove(at)), file)?;
            }
        }
        // Files that were staged on top of an older mark can never be published, so delete them.
        let follower = format!("{:08x}-", delivery.mark.token);
        staged
            .iter()
            .filter(|name| !name.starts_with(&follower))
            .try_for_each(|name| self.hidden.delete(name))
    }

    /// Removes what a transaction that was rolled back has staged.
    pub fn discard(&self, delivery: &Delivery) -> Result {
        let (staged, ending) =
            (self.hidden_files()?.staged, format!("{:08x}.parquet{STAGED}", delivery.mark.token));
        staged.iter().filter(|name| name.ends_with(&ending)).try_for_each(|name| self.hidden.delete(name))
    }

    fn hidden_files(&self) -> Result<HiddenFiles> {
        let entries = match self.hidden.list() {
            Err(error) if error.kind == ErrorKind::NotFound => Vec::new(),
            entries => entries?,
        };
        let mark =
            entries.iter().find(|it| it.relative() == MARK).map(|it| self.read_mark(it)).transpose()?;
        let staged = entries.iter().map(Entry::relative).filter(|name| name.ends_with(STAGED));
        Ok(HiddenFiles { mark, staged: staged.map(str::to_owned).collect() })
    }

    fn read_mark(&self, entry: &Entry) -> Result<Mark> {
        let mut bytes = Vec::new();
        self.hidden.open(entry)?.take(MAX_MARK_SIZE).read_to_end(&mut bytes)?;
        let known = serde_json::from_slice::<MarkFile>(&bytes).ok();
        known.filter(|it| it.format_version <= Some(MARK_VERSION)).map(|it| it.mark).ok_or_else(|| {
            Error::new(ErrorKind::Taken, format!("file \"{}\" is not the mark of an export", entry.path))
                .hint("Remove it, and refresh the export with full_refresh => true.")
        })
    }

    fn refusal(&self, found: Option<Mark>, export: u64) -> Error {
        const START_AGAIN: &str =
            "To start a new snapshot there, refresh the export with full_refresh => true.";
        let (fault, hint) = match found {
            None => ("has lost files that the export left there", START_AGAIN),
            Some(mark) if mark.export == export => {
                ("has been written by another copy of this database", START_AGAIN)
            }
            Some(_) => ("belongs to another export", "Choose another path, or remove the folder."),
        };
        Error::new(ErrorKind::Taken, format!("folder \"{}\" {fault}", self.storage.location())).hint(hint)
    }
}
