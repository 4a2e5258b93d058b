//! What a kind is given in a refresh, and what it reports back.

use crate::catalog::{Dataset, Feed, Flow, Input};
use crate::error::{Error, Result};
use crate::expectations::ExpectationCounts;
use crate::feed::capture::detaching;
use crate::feed::changes::Changes;
use crate::feed::commits::{self, Unread};
use crate::pg::Table;
use crate::writer::Written;

#[derive(Clone, Copy, Default)]
pub struct RefreshOptions {
    /// Rebuild the requested datasets, though not those upstream.
    pub full: bool,
    pub allow_data_loss: bool,
    /// With `full`, also rebuild the appended tables downstream.
    pub cascade: bool,
    /// First refresh the datasets that they read, as far as the current role owns those.
    pub upstream: bool,
    /// Write nothing for a flow that had nothing to do.
    pub is_scheduled: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    #[default]
    NoChanges,
    Incremental,
    Full,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        ["no_changes", "incremental", "full"][self as usize]
    }
}

/// What one flow did.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub strategy: Strategy,
    pub rows_read: u64,
    pub written: Written,
    /// Events that replaced a different one with the same key and sequence.
    pub ties: u64,
    /// Why the work wasn't incremental.
    pub reason: Option<String>,
    pub checked: ExpectationCounts,
    /// Whether new work can appear without a commit to a feed, so that the scheduler must poll for it.
    pub is_polled: bool,
    /// Whether a limit has left work for another refresh.
    pub has_backlog: bool,
}

/// One flow's part in a refresh.
pub struct Run {
    pub flow: Flow,
    pub sources: Vec<Source>,
}

impl Run {
    /// The flow with what it has yet to read, under the active snapshot.
    pub fn of(flow: Flow) -> Result<Self> {
        Ok(Self { sources: Input::of(&flow).into_iter().map(Source::new).collect::<Result<_>>()?, flow })
    }

    pub fn source(&self, table: Table) -> Option<&Source> {
        self.sources.iter().find(|source| source.table() == table)
    }
}

/// One of a flow's inputs, with what the refresh's snapshot shows to be unread.
pub struct Source {
    pub input: Input,
    /// Whether all its unread changes come from the cascading full refresh that is under way.
    pub is_cascaded: bool,
    /// `None` if the table isn't captured for this flow.
    captured: Option<(Feed, Unread)>,
}

impl Source {
    pub fn new(input: Input) -> Result<Self> {
        let feed = input.is_captured.then(|| Feed::of(input.source)).flatten();
        let unread = |feed: Feed| -> Result<_> {
            let unread = match &input.cursor {
                Some(cursor) => commits::unread(&feed, cursor)?,
                None => Unread { rows: 0, next: commits::position(&feed)? },
            };
            Ok((feed, unread))
        };
        Ok(Self { captured: feed.map(unread).transpose()?, input, is_cascaded: false })
    }

    pub fn table(&self) -> Table {
        self.input.source
    }

    pub fn feed(&self) -> Option<&Feed> {
        self.captured.as_ref().map(|(feed, _)| feed)
    }

    /// How many log rows are unread. An update makes two.
    pub fn pending(&self) -> u64 {
        self.captured.as_ref().map_or(0, |(_, unread)| unread.rows)
    }

    /// Whether [`Self::changes`] has everything that happened to the table since the flow last ran.
    pub fn is_complete(&self) -> bool {
        self.input.cursor.is_some() && self.feed().is_some_and(|feed| feed.gaps == self.input.gaps)
    }

    /// Fails while the table lacks a partition whose rows the changes have yet to delete.
    pub fn require_no_pending_detach(&self) -> Result {
        self.feed().map_or(Ok(()), detaching::require_none)
    }

    /// The unread changes. Reading them checks no privilege: see [`crate::feed::security`].
    pub fn changes(&self) -> Option<Changes<'_>> {
        let (feed, unread) = self.captured.as_ref()?;
        Some(Changes { feed, after: self.input.cursor.as_ref()?, through: unread.next.version })
    }

    /// Moves the cursor past all that the snapshot sees.
    pub fn advance(&mut self) {
        let Some((feed, unread)) = self.captured.take() else { return };
        let cursor = Some(unread.next);
        if (&cursor, feed.gaps) != (&self.input.cursor, self.input.gaps) {
            (self.input.cursor, self.input.gaps) = (cursor, feed.gaps);
            self.input.save();
        }
    }
}

/// The error for a full refresh that would lose rows.
pub fn data_loss(dataset: &Dataset, detail: &str) -> Error {
    Error::wrong_state(format!("a full refresh of {} would lose history", dataset.table))
        .detail(detail)
        .hint("Pass allow_data_loss => true to rebuild it from what is left.")
}
