//! The locks that a refresh, or a change of a definition, begins with.
//!
//! DDL locks a table, and then the datasets and tables that follow from it, in no order that we could share. So we
//! wait for datasets before we hold any table, and wait for a table only after letting go of what we took.

use super::graph;
use crate::catalog::{Dataset, lookups};
use crate::pg::lock::{Mode, Object};
use crate::pg::{Snapshot, Table, Watch};

/// Locks the datasets and the rest of their stars, with all their sources. Gives the sources of `datasets` alone, and
/// all the datasets.
pub fn take(datasets: &[Dataset]) -> (Vec<Table>, Vec<Dataset>) {
    let mut tied = datasets.to_vec();
    tied.sort_by_key(|dataset| dataset.id);
    // The table that we last waited for, which we hold until we must wait again.
    let mut kept = None;
    let let_go = |kept: Option<(Table, Mode)>| kept.into_iter().for_each(|(table, mode)| table.unlock(mode));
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
        if let Some((table, mode)) = busy {
            let_go(kept);
            // Where DDL is queued behind a lock of ours, another is had by waiting and never by trying. So that one
            // is held for good.
            kept = busy.filter(|_| !table.is_locked_at_all());
            table.lock(mode);
        }
    }
}

/// Locks the tables that the `tied` datasets read and write, and gives the sources of `datasets`. Or else it locks
/// none, and gives the one that is busy.
pub fn try_tables(datasets: &[Dataset], tied: &[Dataset]) -> Result<Vec<Table>, (Table, Mode)> {
    // Whoever had the datasets before may have redefined them.
    Watch::catch_up();
    let (mut held, mut sources) = (Vec::new(), Vec::new());
    let mut try_lock = |table: Table, mode| {
        if table.try_lock(mode) {
            held.push((table, mode));
            return Ok(());
        }
        held.drain(..).for_each(|(table, mode): (Table, Mode)| table.unlock(mode));
        Err((table, mode))
    };
    for dataset in tied {
        try_lock(dataset.table, Mode::RowExclusive)?;
        for source in graph::tables_read_by(dataset) {
            try_lock(source, Mode::AccessShare)?;
            let family = if source.exists() { source.with_descendants(Mode::Held) } else { Vec::new() };
            family.into_iter().skip(1).try_for_each(|member| try_lock(member, Mode::AccessShare))?;
            sources.extend(datasets.iter().any(|it| it.id == dataset.id).then_some(source));
        }
    }
    Ok(sources)
}
