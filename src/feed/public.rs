//! The feed that users ask for: publishing it, and reading it within bounds.

use weir_core::sql::{Fragment, list, sql, suffixed};

use super::bounds::Bounds;
use super::capture::log::STEP;
use super::capture::{self, gaps, setup, triggers};
use super::changes::{Changes, VERSION};
use super::{commits, security, view};
use crate::catalog::{Cursor, Feed, Object, Topic, readiness};
use crate::error::{Error, Result};
use crate::pg::ddl::DropBehavior;
use crate::pg::lock::Mode;
use crate::pg::{Column, Interval, RowSet, Sql, Table};

/// Enabling a feed again sets its retention, and makes its view if that is missing.
pub fn enable(source: Table, retention: Interval, view_name: Option<&str>) -> Result {
    source.require_ownership()?;
    if retention.in_microseconds() < 0 {
        return Err(Error::invalid_argument("retention must not be negative"));
    }
    let feed = setup::start(source, None)?;
    if !feed.is_published() {
        setup::block_writers(source)?;
    }
    let _latest = setup::lock_for_change(&feed);
    let mut feed = Feed::with_id(feed.id).expect("locked");
    if !feed.is_published() {
        let (now, ended) = (capture::draw_stamp(&feed)?, Feed::take_end(source));
        // The feed starts now, because what was captured for flows may lack columns.
        feed.start = ended.map_or(now, |end| end.max(now).next());
        feed.has_discarded = ended.is_some();
    }
    feed.retention = Some(retention);
    let mut name = source.qualified();
    match view_name {
        Some(text) => name = Table::resolve_beside(text, &name.schema),
        None => name.name = suffixed(&name.name, "_changes"),
    }
    if name.schema.starts_with("pg_temp") {
        return Err(Error::invalid_argument("view_name must not be in a temporary schema"));
    }
    if feed.changes_view.is_none_or(|view| view_name.is_some() && view.qualified() != name) {
        view::drop(&feed, DropBehavior::Restrict);
        feed.changes_view = Some(view::create(&feed, &name)?);
    }
    feed.save();
    Topic::Catalog.announce();
    Ok(())
}

pub fn disable(source: Table) -> Result {
    source.require_ownership()?;
    let _latest = setup::lock_for_change(&published(source)?);
    let mut feed = published(source)?;
    view::drop(&feed, DropBehavior::Restrict);
    (feed.retention, feed.changes_view) = (None, None);
    feed.save();
    let newest = commits::newest_stamp(&feed)?;
    setup::release(source);
    // Drawn last, so that it is above those of the writers that were waited for.
    Feed::record_end(source, newest.next());
    readiness::drop_marker_if_unused();
    Ok(())
}

fn published(source: Table) -> Result<Feed> {
    Feed::of(source).filter(Feed::is_published).ok_or_else(|| {
        Error::wrong_state(format!("{source} has no change feed")).hint("Call weir.enable_change_feed first.")
    })
}

/// Locks the feed of `source` for reading. Fails if the current role may not read it, or if it is missing changes.
pub fn open(source: Table) -> Result<Feed> {
    source.open(Mode::AccessShare);
    source.require_schema_usage();
    source.require_select([])?;
    Object::Log(source).lock(Mode::AccessShare);
    let feed = published(source)?;
    readiness::require_ready()?;
    triggers::require_undistributed(source)?;
    commits::require_unfreed(&feed)?;
    if gaps::was_emptied_by_crash(&feed) {
        return Err(Error::wrong_state(format!("a crash has emptied the unlogged table {source}"))
            .hint("Call weir.clean_up() to restart its feed."));
    }
    if !triggers::broken(&feed).is_empty() {
        return Err(Error::wrong_state(format!("the changes of {source} are not being recorded"))
            .detail("Its triggers were altered while pg_weir's event triggers were off.")
            .hint("Call weir.clean_up() to restart its feed."));
    }
    Ok(feed)
}

pub fn current_version(feed: &Feed) -> Result<i64> {
    Ok(Bounds::default().versions(feed)?.1)
}

/// The expressions `output` for each change within `bounds`, in commit order. They may use `columns`, and what
/// [`Changes::stamped`] adds.
pub fn select(feed: &Feed, bounds: &Bounds, columns: &[Column], output: &[Fragment]) -> Result<RowSet> {
    let (after, through) = bounds.versions(feed)?;
    let changes = security::visible(Changes { feed, after: &Cursor::after(after), through }, columns)?;
    let query = sql!("SELECT {} FROM __weir_change ORDER BY {VERSION}, {STEP}", list(output));
    Ok(Sql::new(query).with("__weir_change", &changes).collect())
}
