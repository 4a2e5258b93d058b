//! The versions that a user's bounds select.

use super::commits;
use crate::catalog::Feed;
use crate::error::{Error, Result};
use crate::pg::{Sql, Timestamp, Type, Value};

/// A position in a feed, as a user names it.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Version(i64),
    Time(Timestamp),
}

impl Moment {
    /// `None` for NULL, and for a type that is neither an integer, a point in time, nor text that spells one.
    pub fn of(value: Value) -> Option<Self> {
        let as_time = || Self::Time(Sql::new("SELECT $1::pg_catalog.timestamptz").bind_value(value).value());
        match value.data_type() {
            _ if value.is_null() => None,
            Type::TIMESTAMPTZ => Some(Self::Time(value.get())),
            Type::TEXT => {
                Some(value.get::<String>().trim().parse().map_or_else(|_| as_time(), Self::Version))
            }
            other if other.widens_to(Type::INT8) => value.to_text().parse().ok().map(Self::Version),
            other => other.widens_to(Type::TIMESTAMPTZ).then(as_time),
        }
    }

    /// The moment just before.
    pub fn previous(self) -> Self {
        match self {
            Self::Version(version) => Self::Version(version.saturating_sub(1)),
            Self::Time(time) => Self::Time(Timestamp(time.0.saturating_sub(1))),
        }
    }

    /// The version of the state at this moment, or `None` if that is older than the feed retains.
    pub fn retained_version(self, feed: &Feed) -> Result<Option<i64>> {
        Ok(match self {
            Self::Version(version) => (version >= feed.start.version).then_some(version),
            Self::Time(time) if time < feed.start.time => None,
            Self::Time(time) => Some(commits::version_at(feed, time)?.max(feed.start.version)),
        })
    }

    pub fn too_old(self, feed: &Feed) -> Error {
        let moment = match self {
            Self::Version(version) => format!("version {version}"),
            Self::Time(time) => time.to_string(),
        };
        let start = feed.start;
        Error::invalid_argument(format!("the change feed of {} does not reach back to {moment}", feed.source))
            .detail(format!("It holds the changes after version {} ({}).", start.version, start.time))
            .hint("Read weir.table_as_of at weir.current_version, and go on from there.")
    }
}

/// A change is selected if it lies after every moment in `after`, and at or before every one in `through`.
#[derive(Default)]
pub struct Bounds {
    pub after: Vec<Moment>,
    pub through: Vec<Moment>,
}

impl Bounds {
    /// The version after which to read, and the last one to read. The range stops short of the first version in flight,
    /// so a reader that goes on from the last version that it saw misses none.
    pub fn versions(&self, feed: &Feed) -> Result<(i64, i64)> {
        let mut after = None;
        for moment in &self.after {
            after = after.max(moment.retained_version(feed)?);
        }
        if let Some(moment) = self.after.first().filter(|_| after.is_none() && feed.has_discarded) {
            let first_wanted = match *moment {
                Moment::Version(version) => Moment::Version(version + 1),
                minus_infinity @ Moment::Time(Timestamp(i64::MIN)) => minus_infinity,
                Moment::Time(time) => Moment::Time(Timestamp(time.0 + 1)),
            };
            return Err(first_wanted.too_old(feed));
        }
        let mut through = i64::MAX;
        for moment in &self.through {
            through = through.min(moment.retained_version(feed)?.unwrap_or_default());
        }
        let after = after.unwrap_or(feed.start.version);
        Ok((after, commits::safe_version(feed, after, through)?))
    }
}
