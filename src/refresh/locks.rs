//! The locks that a refresh, or a change of a definition, begins with.
//!
//! DDL locks a table, and then the datasets and tables that follow from it, in no order that we could share. So we
//! wait for datasets before we hold any table, and wait for a table only after letting go of what we took.

use super::graph;
use crate::catalog::{Dataset, lookups};
use crate::pg::lock::{Mode, Object};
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
            lookups::with_stars(datasets)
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
pub fn take_for_definition(datasets: &[Dataset]) {
    take(datasets).0.into_iter().for_each(|source| Lock::LogOf(source).release());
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
