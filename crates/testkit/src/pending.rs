//! A statement that runs while the test goes on, for races that don't depend on timing.

use std::thread::{self, JoinHandle};

use postgres::Client;

use crate::session::query;
use crate::{Session, SqlError, wait_until};

type Outcome = Result<Vec<String>, SqlError>;

/// A running statement. Its session is usable again once it is finished.
#[must_use]
pub struct Pending<'a> {
    session: &'a mut Session,
    sql: String,
    thread: JoinHandle<(Client, Outcome)>,
}

impl Session {
    /// Starts a statement on another thread.
    pub fn start(&mut self, sql: &str) -> Pending<'_> {
        let mut client = self.client.take().expect("a pending statement was never finished");
        let statement = sql.to_owned();
        let thread = thread::spawn(move || {
            let outcome = query(&mut client, &statement);
            (client, outcome)
        });
        Pending { session: self, sql: sql.to_owned(), thread }
    }

    /// Starts a statement on another thread, and returns once it waits for a lock.
    #[track_caller]
    pub fn start_blocked(&mut self, sql: &str) -> Pending<'_> {
        self.start(sql).until_blocked()
    }
}

impl Pending<'_> {
    /// Waits until the statement waits for a lock. It must not end first.
    #[track_caller]
    pub fn until_blocked(self) -> Self {
        let mut observer = self.session.another();
        let blocked = format!("SELECT pg_blocking_pids({}) <> '{{}}'", self.session.pid());
        wait_until("a statement blocks", || self.is_finished() || observer.value(&blocked) == "t");
        if self.is_finished() {
            let sql = self.sql.clone();
            panic!("expected to block, but ended with {:?}: {sql}", self.outcome());
        }
        self
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for the statement to end, either way.
    pub fn outcome(self) -> Outcome {
        let (client, outcome) = self.thread.join().expect("the statement's thread panicked");
        self.session.client = Some(client);
        outcome
    }

    /// Waits for the statement to succeed, and gives its rows.
    #[track_caller]
    pub fn finish(self) -> Vec<String> {
        let sql = self.sql.clone();
        match self.outcome() {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {sql}"),
        }
    }

    /// Waits for the statement to fail.
    #[track_caller]
    pub fn error(self) -> SqlError {
        self.outcome().expect_err("expected an error")
    }
}
