//! Following DDL, from event triggers: logs and flows keep in step with their tables, and what would break a flow
//! is refused.

mod alter;
mod conditions;
mod drops;
mod log;
mod members;
mod rewrite;
mod unread;

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use self::drops::FollowColumns;
use crate::catalog::readiness;
use crate::error::Result;
use crate::feed::{capture, view};
use crate::pg::ddl::{Event, Statement};
use crate::pg::{Snapshot, Table, session, transaction};

/// What was noted before a statement, for after it.
enum Pending {
    Alter(alter::Before),
    /// The types that were made for the sequences of tables that are being dropped.
    DropTypes(Vec<Table>),
}

thread_local! {
    /// By statement, innermost last, each with its transaction nesting level.
    static PENDING: RefCell<Vec<(usize, ManuallyDrop<Pending>, i32)>> = const { RefCell::new(Vec::new()) };
}

/// Our own statements on our own objects need no following, and nor does a restore, which brings its own catalog.
fn is_followed() -> bool {
    !session::is_system() && readiness::is_ready()
}

pub fn before(event: &Event) -> Result {
    if session::is_system() {
        return Ok(());
    }
    static LISTENER: transaction::Listener = transaction::Listener::new(forget_failed);
    LISTENER.listen();
    take_pending(event);
    if !is_followed() {
        // The first feed may be about to commit, and the statement's lock waits for that.
        event.statement();
        if !is_followed() {
            return Ok(());
        }
    }
    if let Some(table) = event.reshaped_table().filter(|table| table.is_owned()) {
        let _latest = Snapshot::latest();
        view::lock_before(table);
    }
    let statement = event.statement();
    let _latest = Snapshot::latest();
    let pending = match statement {
        Statement::Alter(alteration) => alter::before(alteration)?.map(Pending::Alter),
        Statement::DropTables(tables) => Some(Pending::DropTypes(drops::before(&tables)?)),
        Statement::DropExtension => {
            capture::close_batches();
            None
        }
        Statement::Other => None,
    };
    PENDING.with_borrow_mut(|all| {
        all.extend(
            pending.map(|it| (event.statement_id(), ManuallyDrop::new(it), transaction::nesting_level())),
        )
    });
    Ok(())
}

pub fn after(event: &Event) -> Result {
    if session::is_system() {
        return Ok(());
    }
    let _latest = Snapshot::latest();
    match take_pending(event) {
        Some(Pending::Alter(before)) => alter::after(before, event.drop_behavior())?,
        Some(Pending::DropTypes(types)) => drops::drop_unused_types(&types),
        // The tables that it creates have no events of their own.
        None if event.creates_schema() && is_followed() => members::capture_new()?,
        None => {}
    }
    Ok(())
}

pub fn after_drop(event: &Event) -> Result {
    if !is_followed() {
        return Ok(());
    }
    let _latest = Snapshot::latest();
    let is_altering = PENDING.with_borrow(|all| {
        all.iter().any(|(id, it, _)| *id == event.statement_id() && matches!(**it, Pending::Alter(_)))
    });
    let columns =
        if is_altering && event.alters_table() { FollowColumns::AfterAlter } else { FollowColumns::Now };
    drops::after(event.drop_behavior(), columns)
}

fn take_pending(event: &Event) -> Option<Pending> {
    PENDING.with_borrow_mut(|all| {
        let at = all.iter().rposition(|(id, ..)| *id == event.statement_id())?;
        Some(ManuallyDrop::into_inner(all.remove(at).1))
    })
}

/// A statement that fails never takes its entry back, and that may hold a table's rows in a temporary file.
fn forget_failed(event: transaction::Event) {
    if let transaction::Event::SavepointRolledBack { level } = event
        && !transaction::is_exiting()
    {
        let failed: Vec<_> = PENDING.with_borrow_mut(|all| all.extract_if(.., |it| it.2 >= level).collect());
        failed.into_iter().for_each(|it| drop(ManuallyDrop::into_inner(it.1)));
    }
}
