//! Publishing the files that this transaction has staged when it commits, and discarding them if it rolls back.
//!
//! After a crash or a prepared transaction, the files are still staged. The export's next run then publishes them
//! first, and so does a statement that drops the export or changes its path.

use std::cell::RefCell;
use std::time::Duration;

use weir_files::ErrorKind;
use weir_files::export::{Delivery, Folder};

use super::{Definition, ExportState, warning};
use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result};
use crate::pg::transaction::{self, Ending, Event};
use crate::pg::{Role, Snapshot, Sql, session, thread};
use crate::storage::Opened;

/// How long a rollback waits for the store, whose failure may have caused it. The next delivery deletes what is left.
const TIME_TO_DISCARD: Duration = Duration::from_secs(2);

struct Pending {
    /// The nesting level of the savepoint that staged the files, or `None` once that is rolled back.
    level: Option<i32>,
    storage: Opened,
    delivery: Delivery,
}

thread_local!(static PENDING: RefCell<Vec<Pending>> = const { RefCell::new(Vec::new()) });

/// The delivery to this folder that this transaction has begun, and has yet to commit.
pub fn pending_in(path: &str) -> Option<Delivery> {
    let is_there = |it: &&Pending| it.level.is_some() && it.storage.location().to_string() == path;
    PENDING.with_borrow(|all| all.iter().rfind(is_there).map(|it| it.delivery.clone()))
}

/// Registers a delivery. Call this before staging any file, so that a rollback discards the files.
pub fn begin(storage: Opened, delivery: Delivery) {
    static LISTENER: transaction::Listener = transaction::Listener::new(on_event);
    LISTENER.listen();
    // Published files can't be taken back, so the commit must be on disk first.
    transaction::force_synchronous_commit();
    let pending = Pending { level: Some(transaction::nesting_level()), storage, delivery };
    PENDING.with_borrow_mut(|all| all.push(pending));
}

/// Updates a registered delivery with the files that have been staged.
pub fn update(delivery: &Delivery) {
    PENDING.with_borrow_mut(|all| {
        let begun = all.iter_mut().rfind(|it| it.delivery.mark.token == delivery.mark.token);
        begun.expect("it has begun").delivery = delivery.clone();
    });
}

/// Makes sure that the last delivery is published, because no next run will. A failure is only a warning: a store that
/// is gone for good must not keep the export from being dropped or moved.
pub fn leave_folder(dataset: &Dataset, flow: &Flow) {
    let (definition, state): (Definition, ExportState) = (flow.definition(), flow.state());
    let Some(last) = state.delivery.filter(|_| pending_in(&definition.path).is_none()) else { return };
    let publish = || -> Result {
        // The table may have been dropped with its schema. Then use the role that last wrote, or else the current one.
        let owner =
            dataset.table.exists().then(|| dataset.table.owner()).or_else(|| Role::find(&state.owner));
        let _owner = session::become_role(owner.unwrap_or_else(Role::current));
        match definition.open()?.wait(move |storage| Folder::new(storage)?.publish(&last)) {
            // The folder has been removed, or taken over.
            Err(error) if error.kind == ErrorKind::Taken => Ok(()),
            published => Ok(published?),
        }
    };
    if let Err(error) = transaction::attempt(publish) {
        let message = format!("could not check that the last files in \"{}\" are published", definition.path);
        warning(format!("{message}: {}", error.message))
            .detail("Any that are not remain in its _weir folder.")
            .warn();
    }
}

/// No callback runs when a prepared transaction commits, so only a later run can publish its files. Refuses to prepare
/// if there can be no such run.
fn require_next_runs() -> Result {
    let live_token = |it: &Pending| it.level.map(|_| it.delivery.mark.token.to_string());
    for token in PENDING.with_borrow(|all| all.iter().filter_map(live_token).collect::<Vec<_>>()) {
        let _latest = Snapshot::latest();
        let is_kept = "SELECT EXISTS (SELECT FROM weir_internal.flows
                                      WHERE kind = 'export' AND state #>> '{delivery,mark,token}' = $1)";
        if !Sql::catalog(is_kept).bind(token).value::<bool>() {
            return Err(Error::unsupported(
                "cannot PREPARE a transaction that has run an export and then dropped it or changed its path",
            ));
        }
    }
    Ok(())
}

fn on_event(event: Event) {
    let move_level = |from: i32, to: Option<i32>| {
        PENDING.with_borrow_mut(|all| {
            all.iter_mut().filter(|it| it.level == Some(from)).for_each(|it| it.level = to)
        });
    };
    match event {
        Event::SavepointReleased { level } => move_level(level, Some(level - 1)),
        Event::SavepointRolledBack { level } => move_level(level, None),
        Event::Ended(Ending::Prepared) => _ = PENDING.take(),
        Event::Ended(ending) => publish_or_discard(PENDING.take(), ending),
        Event::BeforePrepare => require_next_runs().unwrap_or_else(|error| error.raise()),
        _ => {}
    }
}

fn publish_or_discard(mut all: Vec<Pending>, ending: Ending) {
    // If several runs added to one delivery, the last one that was not rolled back has all the files.
    all.sort_by_key(|it| (it.delivery.mark.token, it.level.is_some()));
    all.reverse();
    all.dedup_by_key(|it| it.delivery.mark.token);
    all.sort_by_key(|it| (it.level.is_none(), it.delivery.mark.file));
    for Pending { level, storage, delivery } in all {
        let folder = Folder::new(&storage);
        if ending != Ending::Committed || level.is_none() {
            thread::wait_quietly(TIME_TO_DISCARD, move || folder?.discard(&delivery));
            continue;
        }
        let cause = match thread::wait_quietly(Duration::MAX, move || folder?.publish(&delivery)) {
            Some(Ok(())) => continue,
            Some(Err(error)) => error.message,
            None => "the wait was interrupted".to_owned(),
        };
        // An error after the commit would stop the server. A NUL, or a character that the client's encoding lacks,
        // would cause one.
        let cause = cause.replace(|it: char| it != ' ' && !it.is_ascii_graphic(), "?");
        warning(format!("could not publish an export's files: {cause}"))
            .detail("The transaction has committed, and the export's next run tries again.")
            .warn();
    }
}
