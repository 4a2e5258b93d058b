//! A partition between the two transactions of `DETACH PARTITION CONCURRENTLY`, where a cancel can leave it for long.
//!
//! Queries of the source no longer see its rows, but the log gets their deletes only when the detach ends. Until then
//! the log and the table are each right by themselves, and nothing may combine the two.

use std::collections::HashSet;

use crate::catalog::Feed;
use crate::error::{Error, Result};
use crate::pg::lock::Mode;
use crate::pg::{RelationKind, Table};

/// The tables that the feed still captures, though the active snapshot sees them as gone from its source.
pub fn pending(feed: &Feed) -> Vec<Table> {
    if feed.source.kind() != RelationKind::PartitionedTable {
        return Vec::new();
    }
    let mut children = feed.children();
    let members: HashSet<_> = feed.source.leaves(Mode::AccessShare).into_iter().collect();
    children.retain(|child| !members.contains(child) && child.ancestors().contains(&feed.source));
    children
}

/// Fails if a partition is being detached. Call this before work that needs the table and its log to agree.
pub fn require_none(feed: &Feed) -> Result {
    pending(feed).first().map_or(Ok(()), |partition| {
        Err(Error::wrong_state(format!("partition {partition} is being detached from {}", feed.source))
            .detail("Its rows have left the table, but will show as deletes only when the detach is complete.")
            .hint("If the detach was interrupted, complete it with ALTER TABLE ... DETACH PARTITION ... FINALIZE."))
    })
}
