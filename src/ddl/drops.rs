//! `DROP`: what belongs to a table goes with it, and no user's table goes with anything of ours.

use weir_core::sql::{QualifiedName, sql};

use super::{alter, members};
use crate::catalog::{Dataset, Feed, Flow, objects, readiness};
use crate::error::{Error, Result, SqlState, remark};
use crate::feed::capture::{ChangeKind, gaps, setup, triggers};
use crate::feed::view;
use crate::flow::{define, expect, kinds, source};
use crate::flows::{self, history};
use crate::pg::ddl::DropBehavior;
use crate::pg::lock::Mode;
use crate::pg::{NamedRow, Snapshot, Sql, Table, transaction};
use crate::writer;

/// Clears the way for `DROP TABLE`. Gives the types that were made for these tables' sequences.
pub fn before(tables: &[Table]) -> Result<Vec<Table>> {
    let mut types = Vec::new();
    // The statement itself will refuse the others.
    for &table in tables.iter().filter(|table| table.is_table() && !table.is_temporary() && table.is_owned())
    {
        view::lock_before(table);
        let mut ancestors = table.ancestors();
        ancestors.retain(|ancestor| !tables.contains(ancestor));
        for feed in Feed::of_any(&ancestors) {
            // The server locks a partition's parent first, as writers do.
            feed.source.lock(Mode::AccessExclusive);
            for member in table.leaves(Mode::AccessExclusive) {
                if triggers::health(&feed, member) != triggers::Health::Missing {
                    members::record_all(&feed, member, ChangeKind::Delete)?;
                    triggers::drop(&feed, member);
                }
            }
        }
        // Its flows go first, so that one statement can drop a dataset together with its source.
        if let Some(dataset) = Dataset::of(table) {
            table.lock(Mode::AccessExclusive);
            dataset.lock();
            let _latest = Snapshot::latest();
            let Some(dataset) = Dataset::of(table) else { continue };
            types.extend(history::follow::own_type(&dataset));
            define::drop_dataset(dataset);
        }
        for flow in Flow::reading(&[table]) {
            let dataset = Dataset::of_flow(&flow);
            if source::is_finished(&flow) {
                define::drop_flow(&dataset, flow);
            }
        }
    }
    Ok(types)
}

/// One that a user has put to further use stays.
pub fn drop_unused_types(types: &[Table]) {
    for composite in types.iter().filter(|composite| composite.exists()) {
        _ = transaction::attempt(|| Ok(Sql::system(sql!("DROP TYPE {}", composite.qualified())).run()));
    }
}

/// When to follow the columns that a statement has dropped.
#[derive(PartialEq)]
pub enum FollowColumns {
    Now,
    /// The statement is an `ALTER TABLE`, and [`alter::after`] will compare its columns.
    AfterAlter,
}

/// Follows whatever the statement has dropped.
pub fn after(behavior: DropBehavior, follow_columns: FollowColumns) -> Result {
    let dropped = Sql::catalog(
        "SELECT object_type, objid::regclass, address_names[1] AS schema, address_names[2] AS relation, address_names[3] AS part
         FROM pg_event_trigger_dropped_objects()
         WHERE NOT is_temporary AND object_type IN ('table', 'view', 'foreign table', 'table column', 'trigger')",
    )
    .fetch_all();
    let of_type = |wanted: &'static [&str]| {
        dropped.iter().filter(move |row| wanted.contains(&&*row.get::<String>("object_type")))
    };
    let relations: Vec<Table> =
        of_type(&["table", "view", "foreign table"]).map(|row| row.get("objid")).collect();
    let columns: Vec<_> = of_type(&["table column"])
        .filter(|_| follow_columns == FollowColumns::Now)
        .map(|row| (row.get::<Table>("objid"), row.get("part")))
        .collect();
    let narrowed = Feed::of_any(&columns.iter().map(|(table, _)| *table).collect::<Vec<_>>());
    if !relations.is_empty() {
        follow_relations(&relations, behavior)?;
        // A partition went with its schema or its owner, and its rows can no longer be read.
        Feed::forget_children(&relations).iter().try_for_each(gaps::record)?;
        if dropped.iter().any(|row| row.get::<String>("schema") == objects::SCHEMA) {
            Feed::all().iter().try_for_each(require_log)?;
        }
    }
    for row in of_type(&["trigger"]) {
        let table = Table::find(&name_in(row));
        match (triggers::feed_of(&row.get::<String>("part")).and_then(Feed::with_id), table) {
            (Some(feed), Some(table)) if feed.source.leaves(Mode::AccessShare).contains(&table) => {
                return Err(triggers::in_use(&feed));
            }
            (None, Some(table))
                if Dataset::of(table).is_some_and(|it| kinds::equals_query(&it))
                    && !writer::is_protected(table) =>
            {
                return Err(still_needed("the trigger", &format!("{table}")));
            }
            _ => {}
        }
    }
    for (at, &(table, _)) in columns.iter().enumerate() {
        if table.exists() && columns[..at].iter().all(|(earlier, _)| *earlier != table) {
            let names =
                columns.iter().filter(|(same, _)| *same == table).map(|(_, name)| String::clone(name));
            alter::after_dropped_columns(table, names.collect())?;
        }
    }
    for feed in narrowed.iter().filter(|feed| feed.source.exists()) {
        let lost_view = of_type(&["view"]).find(|row| Some(row.get("objid")) == feed.changes_view);
        lost_view.map_or(Ok(()), |row| view::restore(feed, &name_in(row)))?;
    }
    readiness::drop_marker_if_unused();
    Ok(())
}

/// The relation that a dropped object was, or was part of.
fn name_in(dropped: &NamedRow) -> QualifiedName {
    QualifiedName::new(dropped.get::<String>("schema"), dropped.get::<String>("relation"))
}

fn follow_relations(relations: &[Table], behavior: DropBehavior) -> Result {
    let concerned = |query| Sql::catalog(query).bind(relations.to_vec()).column::<i32>();
    // Sources first, while a feed's view can still refuse to go.
    for id in concerned(
        "SELECT id FROM weir_internal.feeds WHERE source = ANY ($1) OR changes_view = ANY ($1) ORDER BY id",
    ) {
        let feed = Feed::with_id(id).expect("just found");
        if !feed.source.exists() {
            setup::remove(&feed, behavior);
        }
    }
    for id in concerned("SELECT id FROM weir_internal.datasets WHERE target = ANY ($1) ORDER BY id") {
        Dataset::with_id(id).into_iter().for_each(define::drop_dataset);
    }
    for id in concerned("SELECT id FROM weir_internal.flows WHERE query = ANY ($1) ORDER BY id") {
        let Some(flow) = Flow::with_id(id) else { continue };
        let dataset = Dataset::of_flow(&flow);
        dataset.lock();
        remark(format!("flow \"{}\" is dropped, and {} keeps its rows", flow.name, dataset.table)).notice();
        define::drop_flow(&dataset, flow);
    }
    flows::fact::follow::tables_dropped(relations, behavior)?;
    expect::follow_dropped_views(relations);
    // A view makes its state again, but a history's notes and a file flow's fields exist nowhere else.
    let bereft = concerned("SELECT id FROM weir_internal.datasets WHERE state_tables && $1")
        .into_iter()
        .filter_map(Dataset::with_id);
    if let Some(dataset) = bereft.into_iter().find(|it| !kinds::of(it).profile().is_derived) {
        return Err(still_needed("the table", &dataset.table.to_string()));
    }
    for id in concerned("SELECT id FROM weir_internal.feeds WHERE changes_view = ANY ($1)") {
        let _latest = setup::lock_for_change(&Feed::with_id(id).expect("just found"));
        Feed::with_id(id).inspect(|feed| Feed { changes_view: None, ..feed.clone() }.save());
    }
    Ok(())
}

fn require_log(feed: &Feed) -> Result {
    let is_whole =
        Feed::ring().flat_map(|number| feed.segment_names(number)).all(|name| Table::find(&name).is_some());
    if is_whole {
        Ok(())
    } else {
        Err(still_needed("the table", &format!("the change log of {}", feed.source)))
    }
}

fn still_needed(what: &str, whom: &str) -> Error {
    Error::new(
        SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
        format!("cannot drop {what} because {whom} requires it"),
    )
}
