//! The locks that a refresh, or a change of a definition, begins with.
//!
//! DDL locks a table, and then the datasets and tables that follow from it, in no order that we could share. So we
//! wait for datasets before we hold any table, and wait for a table only after letting go of what we took.

use super::{kinds, order};
use crate::catalog::{Dataset, Object, graph, lookups};
use crate::pg::lock::Mode;
use crate::pg::{Snapshot, Table, Watch};

/// A lock that a refresh never waits for while it holds its other locks.
#[derive(Clone, Copy)]
pub enum Lock {
    Table(Table, Mode),
    LogOf(Table),
}

impl Lock {
    fn try_take(self) -> bool {
        match self {
            Self::Table(table, mode) => table.try_lock(mode),
            Self::LogOf(source) => Object::Log(source).try_lock(Mode::AccessShare),
        }
    }

    /// Waits for the lock, and returns it if it may be released again. It may not if we already held another lock on
    /// the table: with DDL queued behind that one, waiting gets ours at once, but trying fails every time.
    fn wait(self) -> Option<Self> {
        let must_keep = matches!(self, Self::Table(table, _) if table.is_locked_at_all());
        match self {
            Self::Table(table, mode) => table.lock(mode),
            Self::LogOf(source) => Object::Log(source).lock(Mode::AccessShare),
        }
        (!must_keep).then_some(self)
    }

    fn release(self) {
        match self {
            Self::Table(table, mode) => table.unlock(mode),
            Self::LogOf(source) => Object::Log(source).unlock(Mode::AccessShare),
        }
    }
}

/// Locks the datasets, the rest of their stars, and the tables and logs that all of these read or write. Returns the
/// sources of `datasets` alone, and all the locked datasets.
pub fn take(datasets: &[Dataset]) -> (Vec<Table>, Vec<Dataset>) {
    let mut group = datasets.to_vec();
    group.sort_by_key(|dataset| dataset.id);
    // The lock that we last waited for stays held, so that the next pass finds it free. It goes before any other wait.
    let mut awaited: Option<Lock> = None;
    loop {
        for dataset in &group {
            if !Object::Dataset(dataset.id).try_lock(Mode::Exclusive) {
                awaited.take().into_iter().for_each(Lock::release);
                dataset.lock();
            }
        }
        // A star can gain a fact table until all of it is locked, so each pass must read it again.
        let stars = {
            let _latest = Snapshot::latest();
            with_stars(datasets)
        };
        let mut busy = None;
        if stars.iter().map(|it| it.id).eq(group.iter().map(|it| it.id)) {
            match try_tables(datasets, &stars) {
                Ok(sources) => return (sources, stars),
                Err(lock) => busy = Some(lock),
            }
        }
        group.iter().for_each(|dataset| Object::Dataset(dataset.id).unlock(Mode::Exclusive));
        group = stars;
        if let Some(busy) = busy {
            awaited.into_iter().for_each(Lock::release);
            awaited = busy.wait();
        }
    }
}

/// Like [`take`], but releases the logs again. A definition may go on to alter a log, and two that both held its lock
/// would deadlock. Taking it first still waits, holding nothing, for whoever is altering the log now.
pub fn for_definition(datasets: &[Dataset]) {
    take(datasets).0.into_iter().for_each(|source| Lock::LogOf(source).release());
}

/// Locks the dataset as its refresh would, and in the same order, for a change of its definition.
pub fn for_dataset(dataset: &Dataset) {
    for_definition(std::slice::from_ref(dataset));
}

/// Like [`for_dataset`], for a definition that ends with a refresh of what lies upstream too.
pub fn with_upstream(datasets: Vec<Dataset>) {
    for_definition(&order::with_owned_upstream(datasets));
}

/// Tries to lock the tables that the datasets of `group` read and write, and their logs. Returns the sources of
/// `datasets`. If one lock is busy, it releases the others and returns that one.
pub fn try_tables(datasets: &[Dataset], group: &[Dataset]) -> Result<Vec<Table>, Lock> {
    // Whoever had the datasets before may have redefined them.
    Watch::catch_up();
    let (mut held, mut sources) = (Vec::new(), Vec::new());
    let mut try_lock = |lock: Lock| {
        if lock.try_take() {
            held.push(lock);
            return Ok(());
        }
        held.drain(..).for_each(Lock::release);
        Err(lock)
    };
    for dataset in group {
        try_lock(Lock::Table(dataset.table, Mode::RowExclusive))?;
        for source in graph::tables_read_by(dataset) {
            try_lock(Lock::Table(source, Mode::AccessShare))?;
            try_lock(Lock::LogOf(source))?;
            if source.exists() {
                for descendant in source.with_descendants(Mode::Held).into_iter().skip(1) {
                    try_lock(Lock::Table(descendant, Mode::AccessShare))?;
                }
            }
            sources.extend(datasets.iter().any(|it| it.id == dataset.id).then_some(source));
        }
    }
    Ok(sources)
}

/// The datasets and their stars, sorted by id. A star is all the facts and dimensions that lookups connect, directly or
/// not. They write into each other, so they are always locked together.
pub fn with_stars(datasets: &[Dataset]) -> Vec<Dataset> {
    let (mut all, mut next) = (datasets.to_vec(), 0);
    while let Some(dataset) = all.get(next) {
        let neighbours = match kinds::of(dataset).profile() {
            profile if profile.looks_up_dimensions => lookups::referenced_dimensions(dataset),
            profile if profile.is_dimension => lookups::referencing_facts(dataset.table),
            _ => Vec::new(),
        };
        for other in neighbours {
            if all.iter().all(|known| known.id != other.id) {
                all.push(other);
            }
        }
        next += 1;
    }
    all.sort_by_key(|dataset| dataset.id);
    all
}
