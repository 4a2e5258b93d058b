//! Partitions and inheriting tables that join a source, or leave it.

use crate::catalog::{Dataset, Feed, Flow, Input};
use crate::error::{Result, remark};
use crate::feed::capture::triggers::{self, Health};
use crate::feed::capture::{ChangeKind, Recorder, gaps, setup};
use crate::flow::kinds;
use crate::pg::ddl::Alteration;
use crate::pg::lock::Mode;
use crate::pg::{Snapshot, Sql, Table};

/// A table that joins the source brings its rows as inserts, and one that leaves takes them as deletes.
pub fn follow(feed: &Feed, former: &[Table], alteration: &Alteration) -> Result {
    triggers::check_visible(feed.source)
        .map_err(|error| error.hint("Drop its flows and disable its change feed first."))?;
    let members = feed.source.leaves(Mode::AccessShare);
    let named = alteration.tables.iter().flat_map(|&table| table.leaves(Mode::AccessShare));
    for table in former.iter().copied().chain(named).filter(|table| !members.contains(table)) {
        if table.exists() && triggers::health(feed, table) != Health::Missing {
            record_all(feed, table, ChangeKind::Delete)?;
            triggers::drop(feed, table);
            if alteration.spans_transactions {
                // A view may have been refreshed while the partition was neither in nor out.
                recompute_views(feed);
            }
        }
    }
    let is_new = |member| member != feed.source && !feed.children().contains(&member);
    for member in members {
        match (triggers::health(feed, member), former.contains(&member)) {
            (Health::Missing, true) => return Err(triggers::in_use(feed)),
            (Health::Missing, false) if is_new(member) => {
                triggers::create(feed, member);
                record_all(feed, member, ChangeKind::Insert)?;
            }
            (Health::Disabled, true) => {
                triggers::create(feed, member);
                if alteration.disables_triggers {
                    remark(format!("pg_weir goes on recording the changes of {member}")).notice();
                }
            }
            _ => {}
        }
    }
    gaps::watch_for_crash(feed);
    gaps::repair(feed)
}

fn recompute_views(feed: &Feed) {
    for input in Input::capturing(feed.source) {
        if dataset_of(&input).is_some_and(|dataset| kinds::equals_query(&dataset)) {
            input.force_comparison();
        }
    }
}

pub fn record_all(feed: &Feed, member: Table, kind: ChangeKind) -> Result {
    if member.open(Mode::AccessShare).blocks() == 0 {
        return Ok(());
    }
    // Plans take in a new partition whatever their snapshot, so no refresh or first load may be under way.
    let _latest = setup::lock_for_change(feed);
    let mut datasets: Vec<_> = Input::capturing(feed.source).iter().filter_map(dataset_of).collect();
    datasets.sort_by_key(|dataset| dataset.id);
    datasets.iter().for_each(Dataset::lock);
    let _after_them = Snapshot::latest();
    Recorder::of(member, feed.id)?.map_or(Ok(()), |recorder| recorder.record_every_row(kind))
}

/// For the tables that a `CREATE SCHEMA` has made.
pub fn capture_new() -> Result {
    let parents = "SELECT DISTINCT inhparent::regclass FROM pg_event_trigger_ddl_commands() JOIN pg_inherits ON inhrelid = objid";
    let parents: Vec<Table> = Sql::catalog(parents).column();
    let family: Vec<_> =
        parents.into_iter().flat_map(|parent| parent.ancestors().into_iter().chain([parent])).collect();
    Feed::of_any(&family).iter().try_for_each(|feed| follow(feed, &[], &Alteration::default()))
}

fn dataset_of(input: &Input) -> Option<Dataset> {
    Dataset::with_id(Flow::with_id(input.flow)?.dataset)
}
