//! Knowing whether the server still holds what a wrapper points to.
//!
//! The server frees memory, relations and snapshots when their subtransaction ends, and Rust's lifetimes can't see
//! that: a closure can hand a wrapper out of a subtransaction that is then rolled back. So a wrapper keeps the
//! [`Scope`] that it was made in, panics if it is used after that has gone, and then releases nothing when dropped.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::transaction_events::{Event, Listener, nesting_level};

/// A subtransaction, or the top level of a transaction.
#[derive(Clone)]
pub(super) struct Scope(Rc<Cell<State>>);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum State {
    Running,
    /// An inner subtransaction is running, which would own any buffer that is pinned now.
    Suspended,
    /// A subtransaction that has committed. Its memory and active snapshots have passed to its parent, and its
    /// relations, buffers and registered snapshots have been released.
    Committed,
    /// It or a parent has been rolled back, or the transaction has ended.
    Gone,
}

thread_local! {
    /// Each with the nesting level whose rollback would end it. Leaked, so that an exiting process can still abort.
    static SCOPES: &'static RefCell<Vec<(i32, Scope)>> = Box::leak(Box::default());
}

impl Scope {
    pub fn current() -> Self {
        Self::at(nesting_level())
    }

    pub fn top_level() -> Self {
        Self::at(1)
    }

    fn at(level: i32) -> Self {
        static LISTENER: Listener = Listener::new(on_event);
        LISTENER.listen();
        let mut scopes = SCOPES.with(|scopes| scopes.borrow_mut());
        if let Some((_, scope)) = scopes.iter().rfind(|(at, scope)| *at == level && scope.is_open()) {
            return scope.clone();
        }
        let state = if level == nesting_level() { State::Running } else { State::Suspended };
        let scope = Self(Rc::new(Cell::new(state)));
        scopes.push((level, scope.clone()));
        scope
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.0.get() == State::Running
    }

    #[inline]
    fn is_open(&self) -> bool {
        self.0.get() <= State::Suspended
    }

    #[inline]
    pub fn is_gone(&self) -> bool {
        self.0.get() == State::Gone
    }

    /// For what takes and releases resources as it is used, as a scan does with its buffers.
    #[inline]
    pub fn assert_running(&self) {
        assert!(self.is_running(), "a resource was used outside its subtransaction");
    }

    /// For what a resource owner holds, which any end of the subtransaction releases.
    #[inline]
    pub fn assert_open(&self) {
        assert!(self.is_open(), "a resource was used after its subtransaction had ended");
    }

    /// For memory, which outlasts a subtransaction that commits.
    #[inline]
    pub fn assert_not_gone(&self) {
        assert!(!self.is_gone(), "memory was used after its transaction had ended");
    }

    /// Runs a destructor's calls to the server, unless the server has done the same or is about to. An inner
    /// subtransaction can't release what this one holds, so that too is left to the server.
    #[inline]
    pub fn release(&self, release: impl FnOnce()) {
        if self.is_running() {
            unless_aborting(release);
        }
    }
}

/// Runs a destructor's calls to the server, unless an error is unwinding. The abort that follows cleans up instead.
#[inline]
pub(super) fn unless_aborting(release: impl FnOnce()) {
    if !std::thread::panicking() {
        release();
    }
}

fn on_event(event: Event) {
    let scopes = || SCOPES.with(|scopes| scopes.borrow_mut());
    let (level, state) = match event {
        Event::SavepointBegun => {
            let suspend = |(_, scope): &(i32, Scope)| scope.0.set(State::Suspended);
            return scopes().iter().filter(|(_, scope)| scope.is_running()).for_each(suspend);
        }
        Event::SavepointReleased { level } => (level, State::Committed),
        Event::SavepointRolledBack { level } => (level, State::Gone),
        Event::Ended(_) => (1, State::Gone),
        _ => return,
    };
    scopes().retain_mut(|(at, scope)| {
        if *at == level - 1 && scope.is_open() {
            scope.0.set(State::Running);
        }
        if *at < level {
            return true;
        }
        *at = level - 1;
        scope.0.set(state);
        state == State::Committed && Rc::strong_count(&scope.0) > 1
    });
}
