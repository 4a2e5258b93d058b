//! The locks that a refresh, or a change of a definition, begins with.
//!
//! DDL locks a table, and then the datasets and tables that follow from it, in no order that we could share. So we
//! wait for datasets before we hold any table, and wait for a table only after letting go of what we took.

use super::{kinds, order};
use crate::catalog::{Dataset, Object, graph, lookups};
use crate::pg::lock::Mode;
use crate::pg::{Snapshot, Table, Watch};

/// One that a refresh only tries for.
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

    /// Gives the lock, unless it is to be held for good: where DDL is queued behind a lock of ours, another on that
    /// table is had by waiting and never by trying.
    fn wait(self) -> Option<Self> {
        let is_for_good = matches!(self, Self::Table(table, _) if table.is_locked_at_all());
        match self {
            Self::Table(table, mode) => table.lock(mode),
            Self::LogOf(source) => Object::Log(source).lock(Mode::AccessShare),
        }
        (!is_for_good).then_some(self)
    }

    fn release(self) {
        match self {
            Self::Table(table, mode) => table.unlock(mode),
            Self::LogOf(source) => Object::Log(source).unlock(Mode::AccessShare),
        }
    }
}

/// Locks the datasets and the rest of their stars, with all their sources. Gives the sources of `datasets` alone, and
/// all the datasets.
pub fn take(datasets: &[Dataset]) -> (Vec<Table>, Vec<Dataset>) {
    let mut tied = datasets.to_vec();
    tied.sort_by_key(|dataset| dataset.id);
    // The lock that we last waited for, which we hold until we must wait again.
    let mut kept = None;
    let let_go = |kept: Option<Lock>| kept.into_iter().for_each(Lock::release);
    loop {
        for dataset in tied.iter().filter(|it| !Object::Dataset(it.id).try_lock(Mode::Exclusive)) {
            let_go(kept.take());
            dataset.lock();
        }
        // A star can gain a fact table until all of it is locked.
        let stars = {
            let _latest = Snapshot::latest();
            with_stars(datasets)
        };
        let is_whole = stars.iter().map(|it| it.id).eq(tied.iter().map(|it| it.id));
        let busy = match is_whole.then(|| try_tables(datasets, &stars)) {
            Some(Ok(sources)) => return (sources, stars),
            other => other.and_then(Result::err),
        };
        tied.iter().for_each(|dataset| Object::Dataset(dataset.id).unlock(Mode::Exclusive));
        tied = stars;
        if let Some(busy) = busy {
            let_go(kept);
            kept = busy.wait();
        }
    }
}

/// Like [`take`], without the logs: two definitions that held one could neither go on to alter it.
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

/// Locks the tables that the `tied` datasets read and write, and their logs, and gives the sources of `datasets`.
/// Or else it locks none, and gives the one that is busy.
pub fn try_tables(datasets: &[Dataset], tied: &[Dataset]) -> Result<Vec<Table>, Lock> {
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
    for dataset in tied {
        try_lock(Lock::Table(dataset.table, Mode::RowExclusive))?;
        for source in graph::tables_read_by(dataset) {
            try_lock(Lock::Table(source, Mode::AccessShare))?;
            try_lock(Lock::LogOf(source))?;
            let family = if source.exists() { source.with_descendants(Mode::Held) } else { Vec::new() };
            family
                .into_iter()
                .skip(1)
                .try_for_each(|member| try_lock(Lock::Table(member, Mode::AccessShare)))?;
            sources.extend(datasets.iter().any(|it| it.id == dataset.id).then_some(source));
        }
    }
    Ok(sources)
}

/// The datasets and all that lookups tie to them, at any remove, by id. Facts and dimensions write into each
/// other, so these are always locked together.
pub fn with_stars(datasets: &[Dataset]) -> Vec<Dataset> {
    let (mut all, mut next) = (datasets.to_vec(), 0);
    while let Some(dataset) = all.get(next) {
        let mut tied = match kinds::of(dataset).profile() {
            profile if profile.looks_up_dimensions => lookups::dimensions_held_by(dataset),
            profile if profile.is_dimension => lookups::holders_of(dataset.table),
            _ => Vec::new(),
        };
        while let Some(other) = tied.pop() {
            if all.iter().all(|known| known.id != other.id) {
                all.push(other);
            }
        }
        next += 1;
    }
    all.sort_by_key(|dataset| dataset.id);
    all
}
