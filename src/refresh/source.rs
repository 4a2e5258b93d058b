//! A flow's input during a refresh: what it has yet to read, as the refresh's snapshot sees it.

use crate::capture::detaching;
use crate::catalog::{Feed, Input};
use crate::error::Result;
use crate::feed::changes::Changes;
use crate::feed::commits::{self, Unread};
use crate::pg::Table;

pub struct Source {
    pub input: Input,
    /// `None` if the table isn't captured for this flow.
    captured: Option<(Feed, Unread)>,
}

impl Source {
    pub(super) fn new(input: Input) -> Result<Self> {
        let feed = input.is_captured.then(|| Feed::of(input.source)).flatten();
        let unread = |feed: Feed| -> Result<_> {
            let unread = match &input.cursor {
                Some(cursor) => commits::unread(&feed, cursor)?,
                None => Unread { rows: 0, next: commits::position(&feed)? },
            };
            Ok((feed, unread))
        };
        Ok(Self { captured: feed.map(unread).transpose()?, input })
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
    pub(super) fn advance(&mut self) {
        let Some((feed, unread)) = self.captured.take() else { return };
        let cursor = Some(unread.next);
        if (&cursor, feed.gaps) != (&self.input.cursor, self.input.gaps) {
            (self.input.cursor, self.input.gaps) = (cursor, feed.gaps);
            self.input.save();
        }
    }
}
