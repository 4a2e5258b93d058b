//! The capture triggers. Each table that stores a source's rows has its own: the source, its partitions, and the
//! tables that inherit from it.

use weir_core::sql::{Ident, list, sql};

use crate::catalog::{Feed, objects};
use crate::error::{Error, Result, SqlState};
use crate::pg::lock::Mode;
use crate::pg::{Sql, Table};

const ROW_PREFIX: &str = "weir_capture_";
/// The name prefix, the events and the level of each trigger. Triggers fire in the order of their names, and the `~`
/// makes ours run after users' `BEFORE TRUNCATE` triggers, so that it sees what they leave in the table.
const TRIGGERS: [(&str, &str, &str); 3] = [
    (ROW_PREFIX, "AFTER INSERT OR UPDATE OR DELETE", "ROW"),
    ("~weir_truncate_", "BEFORE TRUNCATE", "STATEMENT"),
    ("weir_after_truncate_", "AFTER TRUNCATE", "STATEMENT"),
];

/// Refuses a source whose changes triggers can't see.
pub fn check_visible(source: Table) -> Result {
    if !source.is_table() {
        return refuse(source, "It is not a table.".to_owned());
    }
    if source.is_system() || source.qualified().schema == objects::SCHEMA {
        return refuse(source, "It is a system table.".to_owned());
    }
    for member in source.with_descendants(Mode::AccessShare) {
        if member.is_temporary() {
            return refuse(source, format!("{member} is a temporary table."));
        }
        if !member.is_table() {
            return refuse(source, format!("{member} is a foreign table."));
        }
    }
    require_undistributed(source)
}

/// Citus keeps the rows of its tables in shards, where our triggers don't fire. A table can be distributed at any time.
pub fn require_undistributed(source: Table) -> Result {
    if Table::named("pg_catalog", "pg_dist_partition").is_none() {
        return Ok(());
    }
    let distributed = Sql::system("SELECT logicalrelid FROM pg_dist_partition WHERE logicalrelid = ANY ($1)");
    match distributed.bind(source.with_descendants(Mode::AccessShare)).column::<Table>().first() {
        Some(table) => refuse(source, format!("Citus keeps the rows of {table} in shards.")),
        None => Ok(()),
    }
}

fn refuse(source: Table, reason: String) -> Result {
    Err(Error::wrong_kind(format!("the changes of {source} cannot be captured")).detail(reason))
}

/// The feeds that the table's row triggers write to.
pub fn feeds_on(table: Table) -> Vec<i32> {
    let names = table.open(Mode::AccessShare).trigger_names();
    names.iter().filter_map(|name| name.strip_prefix(ROW_PREFIX)?.parse().ok()).collect()
}

/// The feed that a trigger of this name belongs to.
pub fn feed_of(trigger: &str) -> Option<i32> {
    TRIGGERS.iter().find_map(|(prefix, ..)| trigger.strip_prefix(prefix))?.parse().ok()
}

fn names(feed: &Feed) -> [String; 3] {
    TRIGGERS.map(|(prefix, ..)| format!("{prefix}{}", feed.id))
}

pub fn create(feed: &Feed, member: Table) {
    let (names, table) = (names(feed), member.qualified());
    let call = sql!("EXECUTE FUNCTION weir_internal.capture({})", feed.id);
    for (name, (_, events, level)) in names.iter().map(|name| Ident(name)).zip(TRIGGERS) {
        Sql::system(sql!("CREATE OR REPLACE TRIGGER {name} {events} ON {table} FOR EACH {level} {call}"))
            .run();
    }
    // `ALWAYS`, so that they fire under the replica role too.
    let enable = list(names.iter().map(|name| sql!("ENABLE ALWAYS TRIGGER {}", Ident(name))));
    Sql::system(sql!("ALTER TABLE {table} {enable}")).run();
    if member != feed.source {
        feed.add_child(member);
    }
}

pub fn drop(feed: &Feed, member: Table) {
    feed.remove_child(member);
    let present = member.open(Mode::AccessExclusive).trigger_names();
    for name in names(feed).iter().filter(|name| present.contains(name)) {
        Sql::system(sql!("DROP TRIGGER {} ON {}", Ident(name), member.qualified())).run();
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Enabled,
    Disabled,
    /// Dropped, renamed or replaced.
    Missing,
}

/// The state of the feed's triggers on one table.
pub fn health(feed: &Feed, member: Table) -> Health {
    let member = member.open(Mode::AccessShare);
    match names(feed).map(|name| member.fires_always(&name, objects::SCHEMA)) {
        [Some(true), Some(true), Some(true)] => Health::Enabled,
        [Some(_), Some(_), Some(_)] => Health::Disabled,
        _ => Health::Missing,
    }
}

/// The tables whose changes don't all reach the feed.
pub fn broken(feed: &Feed) -> Vec<Table> {
    let mut tables = feed.source.leaves(Mode::AccessShare);
    tables.retain(|&member| health(feed, member) != Health::Enabled);
    tables
}

pub fn in_use(feed: &Feed) -> Error {
    let message = format!("cannot drop or change the triggers that capture {}", feed.source);
    Error::new(SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, message)
        .hint("They go when its flows are dropped and weir.disable_change_feed is called.")
}

/// Raises a serialization failure if the active snapshot is older than a `TRUNCATE` or a rewrite of the source, or
/// than a change of its partitions. The table and the log would then disagree under that snapshot.
pub fn require_unrewritten(source: Table) -> Result {
    let family = source.with_descendants(Mode::AccessShare);
    let children =
        "SELECT count(*) = cardinality($1) - 1 AND count(*) FILTER (WHERE inhrelid <> ALL ($1)) = 0
                    FROM (SELECT DISTINCT inhrelid FROM pg_inherits WHERE inhparent = ANY ($1) AND NOT inhdetachpending) children";
    let has_same_family: bool =
        Sql::catalog(children).bind(family.iter().map(|it| it.0).collect::<Vec<_>>()).value();
    if has_same_family && family.iter().all(|member| member.open(Mode::Held).has_kept_its_storage()) {
        return Ok(());
    }
    Err(Error::conflict(format!(
        "{source} was truncated, rewritten or repartitioned after this transaction's snapshot"
    )))
}
