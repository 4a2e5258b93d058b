//! Comparing a listing with the ledger: which files have only moved, and which are to be read.

use hashbrown::{HashMap, HashSet};
use weir_files::ErrorKind;
use weir_files::load::{self, Job, Progress};
use weir_files::storage::Entry;

use super::ledger::{self, FileState, Record};
use super::source::{CachedListing, FileSource, IfMissing, storable};
use crate::catalog::Flow;
use crate::error::Result;
use crate::pg::check_for_interrupts;

/// A scheduled flow takes at most this much in one transaction, unless its options say otherwise.
const SCHEDULED_FILES: u64 = 10_000;
const SCHEDULED_BYTES: u64 = 1 << 30;

/// A file to read, with what the ledger says of it.
pub struct Task {
    pub entry: Entry,
    pub record: Option<Record>,
}

impl Task {
    pub fn job(&self) -> Job {
        let record = self.record.as_ref().filter(|record| !record.is_replacing);
        Job { entry: self.entry.clone(), progress: record.and_then(|record| record.progress) }
    }

    pub fn is_replacing(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.is_replacing)
    }

    /// Whether the file is unchanged since a read that failed or stopped early, such as for a network error.
    fn is_retry(&self) -> bool {
        self.record.as_ref().is_some_and(|it| {
            matches!(it.state, FileState::Failed | FileState::Partial) && it.stamp == load::stamp(&self.entry)
        })
    }

    fn unread_bytes(&self) -> u64 {
        let read = self.job().progress.map_or(0, |progress| progress.size);
        self.entry.size.checked_sub(read).unwrap_or(self.entry.size)
    }
}

#[derive(Default)]
pub struct LoadPlan {
    /// Oldest first.
    pub tasks: Vec<Task>,
    /// Whether limits have left files for another refresh.
    pub has_backlog: bool,
    /// Whether making the plan has changed the ledger.
    pub has_moves: bool,
}

impl LoadPlan {
    /// Plans to read the files that are new or have changed, and also returns the whole listing. Moves are written to
    /// the ledger at once.
    ///
    /// A listing can miss a file that is being moved, or show it twice. So if it looks that way, the folder is listed
    /// again, until a listing has no new suspect.
    pub fn new(flow: &Flow, source: &FileSource) -> Result<(Self, Vec<Entry>)> {
        let (mut plan, mut suspected) = (Self::default(), HashSet::new());
        loop {
            let mut listed =
                CachedListing::take(flow).map_or_else(|| source.list(IfMissing::ListNothing), Ok)?;
            let (entries, records) = plan.compare(flow, source, &mut listed)?;
            let earlier_count = suspected.len();
            if source.location.is_local() {
                suspected.extend(possibly_moving(&listed, &entries, &records));
            }
            if suspected.len() == earlier_count {
                plan.pair(flow, source, entries, records)?;
                plan.tasks.sort_by_key(|task| task.entry.modified);
                return Ok((plan, listed));
            }
        }
    }

    /// Returns the entries that the ledger doesn't have, and the records that may be about the same files. Removes from
    /// `listed` the second names of files that it shows twice.
    fn compare(
        &mut self,
        flow: &Flow,
        source: &FileSource,
        listed: &mut Vec<Entry>,
    ) -> Result<(Vec<Entry>, Vec<Record>)> {
        let stamps: Vec<_> = listed.iter().map(load::stamp).collect();
        let mut unknown: HashSet<_> = stamps.iter().copied().collect();
        let unmatched = ledger::remove_loaded(flow, &mut unknown);
        let is_new: Vec<_> = stamps.iter().map(|stamp| unknown.contains(stamp)).collect();
        let aliases = if source.location.is_local() { aliases(listed, &is_new) } else { HashSet::new() };
        let new = (0..listed.len()).filter(|at| is_new[*at] && !aliases.contains(at));
        let entries: Vec<_> = new.map(|at| listed[at].clone()).collect();
        let mut indexes = 0..;
        listed.retain(|_| indexes.next().is_some_and(|at| !aliases.contains(&at)));

        self.has_moves |= !unmatched.obsolete.is_empty();
        ledger::replace(flow, unmatched.obsolete, &[])?;
        let records = ledger::candidate_records(flow, unmatched.kept, &entries);
        Ok((entries, records))
    }

    /// Plans to read every file from its start, and also returns the records of files that are gone. The ledger must
    /// already have all moves.
    pub fn for_rebuild(entries: Vec<Entry>, records: Vec<Record>) -> (Self, Vec<Record>) {
        let mut records: HashMap<_, _> = records.into_iter().map(|it| (it.path.clone(), it)).collect();
        let mut task = |entry: Entry| {
            let mut record = records.remove(&storable(&entry.path));
            if let Some(record) = &mut record {
                // The hash is kept, to tell whether the file has been rewritten.
                let restarted = |it| Progress { position: Default::default(), has_open_rows: false, ..it };
                let is_changed = record.stamp != load::stamp(&entry)
                    || matches!(record.state, FileState::Failed | FileState::Partial);
                record.progress = record.progress.filter(|_| is_changed).map(restarted);
                record.is_replacing = false;
            }
            Task { entry, record }
        };
        let mut tasks: Vec<_> = entries.into_iter().map(&mut task).collect();
        tasks.sort_by_key(|task| task.entry.modified);
        (Self { tasks, ..Self::default() }, records.into_values().collect())
    }

    /// Applies the limits on files and bytes. At least one file is read, however large. Retries come last and leave no
    /// backlog, so that they can't hold up other files.
    pub fn limit(&mut self, source: &FileSource) {
        let max_files = source.options.max_files.or(source.is_scheduled.then_some(SCHEDULED_FILES));
        let max_bytes = source.options.max_bytes.or(source.is_scheduled.then_some(SCHEDULED_BYTES));
        // Reloads come first: they delete rows by path, and a new file might have taken that path.
        self.tasks.sort_by_cached_key(|task| (task.is_retry(), !task.is_replacing()));
        let (mut files, mut bytes) = (0, 0);
        let fitting = self.tasks.iter().take_while(|task| {
            (files, bytes) = (files + 1, bytes + task.unread_bytes());
            files == 1
                || (max_files.is_none_or(|max| files <= max) && max_bytes.is_none_or(|max| bytes <= max))
        });
        let count = fitting.count();
        self.has_backlog = self.tasks.get(count).is_some_and(|task| !task.is_retry());
        if self.has_backlog {
            self.tasks.truncate(count);
        }
    }

    /// Finds each entry's record: that of the same file under any name, or else that of its path. Then records the
    /// moves, and makes a task for each file that needs reading.
    fn pair(
        &mut self,
        flow: &Flow,
        source: &FileSource,
        entries: Vec<Entry>,
        records: Vec<Record>,
    ) -> Result {
        let mut pairs =
            Pairs { entries: &entries, paired: vec![None; entries.len()], unpaired_records: records };
        let path = |entry: &Entry| storable(&entry.path);
        let is_known = |identity: &String| Some(identity.clone()).filter(|it| !it.is_empty());
        pairs.join(
            |it| Some((path(it), it.identity.clone())),
            |it| Some((it.path.clone(), it.identity.clone())),
        );
        pairs.join(|it| is_known(&it.identity), |it| is_known(&it.identity));
        pairs.join(|it| Some(path(it)), |it| Some(it.path.clone()));
        pairs.join_by_content(source)?;

        let Pairs { paired, unpaired_records, .. } = pairs;
        let mut displaced: HashMap<_, _> =
            unpaired_records.into_iter().map(|it| (it.path.clone(), it)).collect();
        let (mut former, mut moved) = (Vec::new(), Vec::new());
        for (entry, mut record) in entries.into_iter().zip(paired) {
            check_for_interrupts();
            let mut is_up_to_date = false;
            if let Some(record) = &mut record {
                let before = record.clone();
                record.rename(path(&entry));
                if let Some(other) = displaced.remove(&record.path) {
                    record.has_lost_rows |= other.has_lost_rows || other.rows > 0;
                    former.push(other.stamp);
                }
                // A local file keeps its inode when it is written to, so its time counts too. An object gets a new
                // etag.
                let is_same = (record.size, &record.identity) == (entry.size, &entry.identity)
                    && (record.modified == entry.modified || !source.location.is_local());
                is_up_to_date = is_same && record.state == FileState::Loaded;
                if is_up_to_date {
                    *record = record.clone().listed_as(&entry);
                }
                if *record != before {
                    former.push(before.stamp);
                    moved.push(record.clone());
                }
            }
            if !is_up_to_date {
                self.tasks.push(Task { entry, record });
            }
        }
        self.has_moves |= !former.is_empty();
        ledger::replace(flow, former, &moved)
    }
}

/// The identities of files that may have moved during the listing: those that it shows twice, and those that are
/// missing while another file has their name.
fn possibly_moving(listed: &[Entry], new: &[Entry], records: &[Record]) -> Vec<String> {
    if new.is_empty() {
        return Vec::new();
    }
    let mut sightings: HashMap<_, _> = new.iter().map(|it| (&it.identity, 0)).collect();
    listed.iter().for_each(|it| sightings.get_mut(&it.identity).into_iter().for_each(|count| *count += 1));
    let paths: HashSet<_> = new.iter().map(|it| storable(&it.path)).collect();
    let displaced =
        records.iter().filter(|it| paths.contains(&it.path) && !sightings.contains_key(&it.identity));
    let repeated = sightings.iter().filter(|(_, count)| **count > 1).map(|(identity, _)| *identity);
    repeated.chain(displaced.map(|it| &it.identity)).cloned().collect()
}

/// The indexes of new entries that are a second name for a listed file: a link, or a file that was moved during the
/// listing.
fn aliases(listed: &[Entry], is_new: &[bool]) -> HashSet<usize> {
    let file = |at: usize| (listed[at].modified, listed[at].size, &listed[at].identity);
    let (mut first, mut aliases) = (HashMap::new(), HashSet::new());
    for at in (0..listed.len()).filter(|&at| is_new[at] && !listed[at].identity.is_empty()) {
        aliases.extend(first.try_insert(file(at), at).is_err().then_some(at));
    }
    if !first.is_empty() {
        aliases.extend((0..listed.len()).filter(|&at| !is_new[at]).filter_map(|at| first.get(&file(at))));
    }
    aliases
}

struct Pairs<'a> {
    entries: &'a [Entry],
    /// The record of each entry, once it is found.
    paired: Vec<Option<Record>>,
    /// The records that no entry has been paired with.
    unpaired_records: Vec<Record>,
}

impl<'a> Pairs<'a> {
    /// Pairs the remaining entries and records that have the same key.
    fn join<K: std::hash::Hash + Eq>(
        &mut self,
        of_entry: impl Fn(&Entry) -> Option<K>,
        of_record: impl Fn(&Record) -> Option<K>,
    ) {
        if self.unpaired_records.is_empty() {
            return;
        }
        let mut indexes = HashMap::<K, Vec<usize>>::new();
        for (at, entry) in self.unpaired() {
            of_entry(entry).into_iter().for_each(|key| indexes.entry(key).or_default().push(at));
        }
        for record in std::mem::take(&mut self.unpaired_records) {
            match of_record(&record).and_then(|key| indexes.get_mut(&key)?.pop()) {
                Some(at) => self.paired[at] = Some(record),
                None => self.unpaired_records.push(record),
            }
        }
    }

    /// Pairs files by the hash of their contents, as some moves change the identity. A move to another file system
    /// keeps a file's size and time, and a move within an object store keeps only its size.
    fn join_by_content(&mut self, source: &FileSource) -> Result {
        let signature = |size, modified| (size, if source.location.is_local() { modified } else { 0 });
        let wanted: HashSet<_> =
            self.unpaired_records.iter().map(|it| signature(it.size, it.modified)).collect();
        let candidates = self.unpaired().map(|(_, entry)| entry);
        let candidates: Vec<_> =
            candidates.filter(|it| wanted.contains(&signature(it.size, it.modified))).cloned().collect();
        if candidates.is_empty() {
            return Ok(());
        }
        let hashes: HashMap<_, _> = source.open()?.wait(move |storage| {
            let hash = |entry: Entry| match load::fingerprint(storage, &entry) {
                Ok(hash) => Some(Ok((entry.path, hash))),
                // Without the hash, a file that has only moved would be loaded again as a new one.
                Err(error) if matches!(error.kind, ErrorKind::Storage | ErrorKind::Cancelled) => {
                    Some(Err(error))
                }
                Err(_) => None,
            };
            candidates.into_iter().filter_map(hash).collect::<weir_files::Result<_>>()
        })?;
        self.join(
            |it| Some((signature(it.size, it.modified), *hashes.get(&it.path)?)),
            |it| Some((signature(it.size, it.modified), it.progress?.hash?)),
        );
        Ok(())
    }

    fn unpaired(&self) -> impl Iterator<Item = (usize, &'a Entry)> {
        self.entries.iter().enumerate().filter(|(at, _)| self.paired[*at].is_none())
    }
}
