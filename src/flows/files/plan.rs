//! Comparing a listing with the ledger: which files have only moved, and which are to be read.

use hashbrown::{HashMap, HashSet};
use weir_files::ErrorKind;
use weir_files::load::{self, Job, Progress};
use weir_files::storage::Entry;

use super::ledger::{self, Record, State};
use super::listing::Offer;
use super::{Source, storable};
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

    /// Whether it has been read as it is now, and had to be left: for a fault not its own, or to become still.
    fn is_retry(&self) -> bool {
        self.record.as_ref().is_some_and(|it| {
            matches!(it.state, State::Failed | State::Partial) && it.stamp == load::stamp(&self.entry)
        })
    }

    fn unread_bytes(&self) -> u64 {
        let read = self.job().progress.map_or(0, |progress| progress.size);
        self.entry.size.checked_sub(read).unwrap_or(self.entry.size)
    }
}

#[derive(Default)]
pub struct Plan {
    /// Oldest first.
    pub tasks: Vec<Task>,
    /// Whether limits have left files for another refresh.
    pub has_backlog: bool,
    /// Whether making the plan has changed the ledger.
    pub has_moves: bool,
}

impl Plan {
    /// The files that are new or have changed, and all that are listed. Moves go into the ledger at once.
    ///
    /// A listing can miss a file that is being moved, or meet it twice. So what hints at that must show in two listings.
    pub fn new(flow: &Flow, source: &Source) -> Result<(Self, Vec<Entry>)> {
        let (mut plan, mut doubted) = (Self::default(), HashSet::new());
        loop {
            let mut listed = Offer::take(flow).map_or_else(|| source.list(true), Ok)?;
            let (entries, records) = plan.compare(flow, source, &mut listed)?;
            let earlier_doubts = doubted.len();
            if source.location.is_local() {
                doubted.extend(doubts(&listed, &entries, &records));
            }
            if doubted.len() == earlier_doubts {
                plan.pair(flow, source, entries, records)?;
                plan.tasks.sort_by_key(|task| task.entry.modified);
                return Ok((plan, listed));
            }
        }
    }

    /// The entries that the ledger doesn't have, and the records that may be about them. Second names leave `listed`.
    fn compare(
        &mut self,
        flow: &Flow,
        source: &Source,
        listed: &mut Vec<Entry>,
    ) -> Result<(Vec<Entry>, Vec<Record>)> {
        let stamps: Vec<_> = listed.iter().map(load::stamp).collect();
        let mut unknown: HashSet<_> = stamps.iter().copied().collect();
        let unmatched = ledger::strike_off(flow, &mut unknown);
        let is_new: Vec<_> = stamps.iter().map(|stamp| unknown.contains(stamp)).collect();
        let twins = if source.location.is_local() { twins(listed, &is_new) } else { HashSet::new() };
        let new = (0..listed.len()).filter(|at| is_new[*at] && !twins.contains(at));
        let entries: Vec<_> = new.map(|at| listed[at].clone()).collect();
        let mut places = 0..;
        listed.retain(|_| places.next().is_some_and(|at| !twins.contains(&at)));

        self.has_moves |= !unmatched.obsolete.is_empty();
        ledger::replace(flow, unmatched.obsolete, &[])?;
        let records = ledger::concerning(flow, unmatched.kept, &entries);
        Ok((entries, records))
    }

    /// Every file from its start. The ledger must be up to date with moves.
    pub fn of_all(entries: Vec<Entry>, records: Vec<Record>) -> (Self, Vec<Record>) {
        let mut records: HashMap<_, _> = records.into_iter().map(|it| (it.path.clone(), it)).collect();
        let mut task = |entry: Entry| {
            let mut record = records.remove(&storable(&entry.path));
            if let Some(record) = &mut record {
                // Its hash still tells whether it has been rewritten.
                let restarted = |it| Progress { position: Default::default(), has_open_rows: false, ..it };
                let is_changed = record.stamp != load::stamp(&entry)
                    || matches!(record.state, State::Failed | State::Partial);
                record.progress = record.progress.filter(|_| is_changed).map(restarted);
                record.is_replacing = false;
            }
            Task { entry, record }
        };
        let mut tasks: Vec<_> = entries.into_iter().map(&mut task).collect();
        tasks.sort_by_key(|task| task.entry.modified);
        (Self { tasks, ..Self::default() }, records.into_values().collect())
    }

    /// At least one file is read, however large. Retries come last and don't count, so that they starve no other.
    pub fn limit(&mut self, source: &Source, is_scheduled: bool) {
        let max_files = source.options.max_files.or(is_scheduled.then_some(SCHEDULED_FILES));
        let max_bytes = source.options.max_bytes.or(is_scheduled.then_some(SCHEDULED_BYTES));
        // Rows are replaced by their path, so that is done before another file can take it.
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

    /// Gives each entry its record: that of the same file under any name, or else that of its path.
    fn pair(&mut self, flow: &Flow, source: &Source, entries: Vec<Entry>, records: Vec<Record>) -> Result {
        let mut pairs = Pairs::new(&entries, records);
        let path = |entry: &Entry| storable(&entry.path);
        let is_known = |identity: &String| Some(identity.clone()).filter(|it| !it.is_empty());
        pairs.join(
            |it| Some((path(it), it.identity.clone())),
            |it| Some((it.path.clone(), it.identity.clone())),
        );
        pairs.join(|it| is_known(&it.identity), |it| is_known(&it.identity));
        pairs.join(|it| Some(path(it)), |it| Some(it.path.clone()));
        pairs.join_by_content(source)?;

        let Pairs { paired, spare, .. } = pairs;
        let mut displaced: HashMap<_, _> = spare.into_iter().map(|it| (it.path.clone(), it)).collect();
        let (mut former, mut moved) = (Vec::new(), Vec::new());
        for (entry, mut record) in entries.into_iter().zip(paired) {
            check_for_interrupts();
            let mut is_settled = false;
            if let Some(record) = &mut record {
                let before = record.clone();
                record.rename(path(&entry));
                if let Some(other) = displaced.remove(&record.path) {
                    record.has_lost_rows |= other.has_lost_rows || other.rows > 0;
                    former.push(other.stamp);
                }
                // An inode keeps its number when it is written to, and an object doesn't keep its etag.
                let is_same = (record.size, &record.identity) == (entry.size, &entry.identity)
                    && (record.modified == entry.modified || !source.location.is_local());
                is_settled = is_same && record.state == State::Loaded;
                if is_settled {
                    *record = record.clone().listed_as(&entry);
                }
                if *record != before {
                    former.push(before.stamp);
                    moved.push(record.clone());
                }
            }
            if !is_settled {
                self.tasks.push(Task { entry, record });
            }
        }
        self.has_moves |= !former.is_empty();
        ledger::replace(flow, former, &moved)
    }
}

/// The files that are listed twice in different states, and those that are missing while another has their name.
fn doubts(listed: &[Entry], new: &[Entry], records: &[Record]) -> Vec<String> {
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

/// The new entries that are another entry's file: a link, or one that was moved while the folder was being listed.
fn twins(listed: &[Entry], is_new: &[bool]) -> HashSet<usize> {
    let file = |at: usize| (listed[at].modified, listed[at].size, &listed[at].identity);
    let (mut first, mut twins) = (HashMap::new(), HashSet::new());
    for at in (0..listed.len()).filter(|&at| is_new[at] && !listed[at].identity.is_empty()) {
        twins.extend(first.try_insert(file(at), at).is_err().then_some(at));
    }
    if !first.is_empty() {
        twins.extend((0..listed.len()).filter(|&at| !is_new[at]).filter_map(|at| first.get(&file(at))));
    }
    twins
}

struct Pairs<'a> {
    entries: &'a [Entry],
    /// For each entry.
    paired: Vec<Option<Record>>,
    /// The records of files that aren't there as they were.
    spare: Vec<Record>,
}

impl<'a> Pairs<'a> {
    fn new(entries: &'a [Entry], spare: Vec<Record>) -> Self {
        Self { entries, paired: vec![None; entries.len()], spare }
    }

    /// Pairs those of the rest that have the same key.
    fn join<K: std::hash::Hash + Eq>(
        &mut self,
        of_entry: impl Fn(&Entry) -> Option<K>,
        of_record: impl Fn(&Record) -> Option<K>,
    ) {
        if self.spare.is_empty() {
            return;
        }
        let mut places = HashMap::<K, Vec<usize>>::new();
        for (place, entry) in self.unpaired() {
            of_entry(entry).into_iter().for_each(|key| places.entry(key).or_default().push(place));
        }
        for record in std::mem::take(&mut self.spare) {
            match of_record(&record).and_then(|key| places.get_mut(&key)?.pop()) {
                Some(place) => self.paired[place] = Some(record),
                None => self.spare.push(record),
            }
        }
    }

    /// A move to another file system keeps a file's time, and a move within a store keeps only its bytes.
    fn join_by_content(&mut self, source: &Source) -> Result {
        let outline = |size, modified| (size, if source.location.is_local() { modified } else { 0 });
        let wanted: HashSet<_> = self.spare.iter().map(|it| outline(it.size, it.modified)).collect();
        let suspects = self.unpaired().map(|(_, entry)| entry);
        let suspects: Vec<_> =
            suspects.filter(|it| wanted.contains(&outline(it.size, it.modified))).cloned().collect();
        if suspects.is_empty() {
            return Ok(());
        }
        let hashes: HashMap<_, _> = source.open()?.wait(move |storage| {
            let hash = |entry: Entry| match load::fingerprint(storage, &entry) {
                Ok(hash) => Some(Ok((entry.path, hash))),
                // To go on would be to take a file that has only moved for a new one.
                Err(error) if matches!(error.kind, ErrorKind::Storage | ErrorKind::Cancelled) => {
                    Some(Err(error))
                }
                Err(_) => None,
            };
            suspects.into_iter().filter_map(hash).collect::<weir_files::Result<_>>()
        })?;
        self.join(
            |it| Some((outline(it.size, it.modified), *hashes.get(&it.path)?)),
            |it| Some((outline(it.size, it.modified), it.progress?.hash?)),
        );
        Ok(())
    }

    fn unpaired(&self) -> impl Iterator<Item = (usize, &'a Entry)> {
        self.entries.iter().enumerate().filter(|(place, _)| self.paired[*place].is_none())
    }
}
