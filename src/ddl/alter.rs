//! `ALTER TABLE` and its kin, followed by comparing the tables before and after.

use weir_core::sql::Fragment;

use super::conditions::{self, SetAside};
use super::rewrite::Rewrite;
use super::{log, members, unread};
use crate::catalog::{Binding, Dataset, Feed, Flow, Input, Topic, objects};
use crate::error::{Error, Result};
use crate::feed::capture::triggers::{self, Health};
use crate::feed::capture::{self, detaching, gaps};
use crate::feed::commits;
use crate::flow::source::direct_source;
use crate::flow::{ColumnChanges, broken, kinds};
use crate::flows::{append, fact, history};
use crate::pg::ddl::{Alteration, DropBehavior};
use crate::pg::lock::Mode;
use crate::pg::{self, Column, Query, Snapshot, Sql, Table, transaction};
use crate::writer;

pub struct Before {
    alteration: Alteration,
    /// The sources and datasets that the statement can reach, with their columns.
    tables: Vec<(Table, Vec<(i16, Column)>)>,
    feeds: Vec<FeedBefore>,
    /// A view blocks a change of type, so these flows' hidden views were dropped. Each comes with its query.
    remade: Vec<(i32, Fragment)>,
    conditions: SetAside,
    places: Vec<history::Places>,
}

struct FeedBefore {
    id: i32,
    /// Those whose triggers were in order.
    members: Vec<Table>,
    rewrite: Rewrite,
}

pub fn before(alteration: Alteration) -> Result<Option<Before>> {
    let altered: Vec<_> = alteration.tables.iter().flat_map(|&table| with_typed_tables(table)).collect();
    let tables: Vec<Table> = Sql::catalog_by_index(
        "WITH RECURSIVE
             down(oid) AS (SELECT unnest($1) UNION SELECT inhrelid FROM pg_inherits, down WHERE inhparent = down.oid),
             family(oid) AS (TABLE down UNION SELECT inhparent FROM pg_inherits, family WHERE inhrelid = family.oid)
         SELECT oid::regclass FROM family
         WHERE EXISTS (SELECT FROM weir_internal.inputs WHERE source = family.oid OFFSET 0)
            OR EXISTS (SELECT FROM weir_internal.feeds WHERE source = family.oid OFFSET 0)
            OR EXISTS (SELECT FROM weir_internal.bindings WHERE lookups && ARRAY[family.oid::regclass] OFFSET 0)
            OR EXISTS (SELECT FROM weir_internal.datasets WHERE target = family.oid OFFSET 0)",
    )
    .bind(altered.iter().map(|table| table.0).collect::<Vec<_>>())
    .column();
    if tables.is_empty() {
        return Ok(None);
    }
    capture::close_batches();
    unread::apply_first(&altered, &alteration)?;
    let _latest = Snapshot::latest();
    let mut feeds = Vec::new();
    for feed in Feed::of_any(&tables) {
        gaps::record_crash(&feed)?;
        let mut members = feed.source.leaves(Mode::AccessShare);
        members.retain(|&member| triggers::health(&feed, member) == Health::Enabled);
        feeds.push(FeedBefore {
            id: feed.id,
            members,
            rewrite: Rewrite::before(&feed, &alteration.recomputed)?,
        });
    }
    let places = history::Places::before(&tables, &alteration.recomputed);
    let remade = set_views_aside(&tables, &alteration.retyped);
    let conditions =
        if alteration.retyped.is_empty() { SetAside::default() } else { SetAside::looking_in(&tables) };
    let tables =
        tables.into_iter().map(|table| (table, table.open(Mode::AccessShare).numbered_columns())).collect();
    Ok(Some(Before { alteration, tables, feeds, remade, conditions, places }))
}

/// `ALTER TYPE ... CASCADE` alters the tables that were created `OF` the type.
fn with_typed_tables(table: Table) -> Vec<Table> {
    if table.kind() != pg::RelationKind::Other {
        return vec![table];
    }
    Sql::catalog("SELECT t.oid::regclass FROM pg_class t JOIN pg_class c ON t.reloftype = c.reltype WHERE c.oid = $1 AND t.reloftype <> 0")
        .bind(table)
        .column()
}

fn set_views_aside(tables: &[Table], retyped: &[String]) -> Vec<(i32, Fragment)> {
    if retyped.is_empty() {
        return Vec::new();
    }
    let dependants: Vec<i32> = Sql::catalog(
        "SELECT DISTINCT f.id FROM pg_attribute a
         JOIN pg_depend d ON (d.refclassid, d.refobjid, d.refobjsubid) = ('pg_class'::regclass, a.attrelid, a.attnum)
         JOIN pg_rewrite r ON (d.classid, d.objid) = ('pg_rewrite'::regclass, r.oid)
         JOIN weir_internal.flows f ON f.query = r.ev_class
         WHERE a.attrelid = ANY ($1) AND a.attname = ANY ($2) ORDER BY 1",
    )
    .bind(tables.iter().map(|table| table.0).collect::<Vec<_>>())
    .bind(retyped.to_vec())
    .column();
    let set_aside = |(dataset, flow): (Dataset, Flow)| {
        let _owner = flow.enter(&dataset);
        let text = Query::of_view(flow.query).text();
        objects::drop(flow.query);
        (flow.id, text)
    };
    dependants.into_iter().filter_map(with_dataset).map(set_aside).collect()
}

fn with_dataset(flow: i32) -> Option<(Dataset, Flow)> {
    let flow = Flow::with_id(flow)?;
    Some((Dataset::with_id(flow.dataset)?, flow))
}

/// A rewrite shows every committed row even to an older snapshot, whose view of the log wouldn't explain them.
pub(super) fn require_seen(feed: &Feed) -> Result {
    let position = |_under: Snapshot| commits::position(feed);
    if transaction::has_fixed_snapshot() && position(Snapshot::fresh())? != position(Snapshot::latest())? {
        return Err(Error::conflict(format!(
            "{} was changed after this transaction's snapshot",
            feed.source
        )));
    }
    Ok(())
}

pub fn after(before: Before, behavior: DropBehavior) -> Result {
    // A user's event trigger may have written rows, which must be in the log before that is altered.
    capture::close_batches();
    let changes =
        before.tables.iter().map(|(table, columns)| Ok((*table, ColumnChanges::since(*table, columns)?)));
    let changes = changes.collect::<Result<Vec<_>>>()?;
    for (table, changes) in &changes {
        follow_dataset(*table, changes, &before.alteration)?;
        follow_inputs(*table, changes);
    }
    for FeedBefore { id, members, rewrite } in before.feeds {
        let Some(feed) = Feed::with_id(id) else { continue };
        let (_, changes) =
            changes.iter().find(|(table, _)| *table == feed.source).expect("found by its source");
        // The statement has passed over a partition that is being detached, whose rows the log must yet take.
        if !changes.is_empty() || !before.alteration.recomputed.is_empty() {
            detaching::require_none(&feed)?;
        }
        if !changes.retyped.is_empty() {
            require_seen(&feed)?;
        }
        let filled =
            changes.added.iter().filter(|(_, initial)| initial.is_none()).map(|(it, _)| it.name.clone());
        let rewritten: Vec<_> = filled.chain(before.alteration.recomputed.clone()).collect();
        append::follow::skip_rewrite(&feed, &rewritten, || log::follow(&feed, changes, rewrite, behavior))?;
        members::follow(&Feed::with_id(id).expect("still there"), &members, &before.alteration)?;
    }
    for (id, text) in &before.remade {
        let Some((dataset, mut flow)) = with_dataset(*id) else { continue };
        let _owner = flow.enter(&dataset);
        transaction::attempt(|| flow.set_query(&dataset, &Query::analyze(text, "query")?))
            .map_err(|error| broken(&flow, &dataset, error.message))?;
    }
    before.conditions.restore()?;
    for (table, changes) in &changes {
        follow_readers(*table, changes)?;
    }
    for (mut dataset, mut flow) in before.remade.iter().filter_map(|(id, _)| with_dataset(*id)) {
        kinds::of_flow(&flow).query_retyped(&mut dataset, &mut flow)?;
    }
    before.places.iter().try_for_each(history::Places::require_kept)
}

/// Follows the loss of columns that no `ALTER TABLE` dropped, as by `DROP TYPE ... CASCADE`.
pub fn after_dropped_columns(table: Table, dropped: Vec<String>) -> Result {
    let changes = ColumnChanges { dropped, ..ColumnChanges::default() };
    capture::close_batches();
    follow_dataset(table, &changes, &Alteration::default())?;
    follow_inputs(table, &changes);
    Feed::of(table)
        .map_or(Ok(()), |feed| log::follow(&feed, &changes, Rewrite::default(), DropBehavior::Cascade))?;
    follow_readers(table, &changes)
}

fn follow_dataset(table: Table, changes: &ColumnChanges, alteration: &Alteration) -> Result {
    let Some(mut dataset) = Dataset::of(table) else { return Ok(()) };
    if table.is_unlogged() {
        return Err(Error::unsupported(format!("{table} cannot be unlogged"))
            .detail("A crash would empty it behind its flows' backs."));
    }
    let hidden = Flow::of(&dataset).into_iter().map(|flow| flow.query).chain(dataset.state_tables.clone());
    let hidden = hidden.chain(Binding::of_dataset(&dataset).into_iter().map(|binding| binding.query));
    hidden.filter(|object| object.exists()).for_each(|object| objects::give_to(object, table.owner()));
    // A new owner may refresh other datasets upstream, and the change may have mended a failure or made work.
    [Topic::Catalog, Topic::Dataset(dataset.id)].into_iter().for_each(Topic::announce);
    if !changes.is_empty() {
        kinds::named(&dataset.kind.clone())
            .try_for_each(|kind| kind.target_changed(&mut dataset, changes))?;
    }
    // Its owner may switch the guard off, and then only a recomputation can vouch for the rows.
    if kinds::equals_query(&dataset) && !writer::is_protected(table) {
        Input::of_dataset(&dataset).into_iter().for_each(Input::force_comparison);
        if !alteration.disables_triggers {
            writer::protect(table);
        }
    }
    fact::follow::dimension_changed(table, changes)
}

/// Keeps the names of the columns that each flow reads.
fn follow_inputs(source: Table, changes: &ColumnChanges) {
    for flow in if changes.is_empty() { Vec::new() } else { Flow::reading(&[source]) } {
        let mut input = Input::of_source(&flow, source);
        if let Some(columns) = &mut input.columns {
            columns.retain(|name| !changes.dropped.contains(name));
            columns.iter_mut().for_each(|name| changes.rename(name));
            if kinds::of_flow(&flow).takes_new_columns(&flow, source) {
                columns.extend(changes.added.iter().map(|(column, _)| column.name.clone()));
            }
            input.save();
        } else {
            // It reads whole rows, every one of which is now different.
            input.force_comparison();
        }
    }
}

fn follow_readers(source: Table, changes: &ColumnChanges) -> Result {
    for flow in if changes.is_empty() { Vec::new() } else { Flow::reading(&[source]) } {
        if let Some((mut dataset, mut flow)) = with_dataset(flow.id) {
            conditions::follow(&dataset, &flow, (direct_source(&flow) == Some(source)).then_some(changes))?;
            kinds::of_flow(&flow).source_changed(&mut dataset, &mut flow, source, changes)?;
        }
    }
    Ok(())
}
