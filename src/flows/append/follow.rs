//! Keeping an appended table and its append flows in step with DDL on their sources and on itself.

use weir_core::sql::Fragment;

use super::kind::FLOW_KIND;
use super::{AppendState, Definition};
use crate::catalog::{Dataset, Feed, Flow};
use crate::error::Result;
use crate::feed::{capture, commits};
use crate::flow::source::{self, direct_source, incoming_columns};
use crate::flow::{ColumnChanges, broken, table};
use crate::pg::{Column, Query, Snapshot, Table, transaction};

/// Whether the flow reads the columns that are added to `source`.
pub fn takes_new_columns(flow: &Flow, source: Table) -> bool {
    let Definition { arguments, expanded_query, .. } = flow.definition();
    (arguments.query.is_none() || expanded_query.is_some())
        && !arguments.once
        && source::source_of(flow) == Some(source)
}

/// The target keeps its names, gains new columns, keeps dropped ones, and is widened where no value changes by it.
pub fn source_changed(dataset: &Dataset, flow: &mut Flow, source: Table, changes: &ColumnChanges) -> Result {
    let mut definition: Definition = flow.definition();
    let is_direct = direct_source(flow) == Some(source);
    if is_direct {
        let dropped =
            definition.column_map.extract_if(.., |(name, _)| changes.dropped.contains(name)).count();
        if dropped > 0 && flow.rows_held > 0 {
            AppendState::update(flow, |state| state.has_lost_versions = true);
        }
        definition.column_map.iter_mut().for_each(|(name, _)| changes.rename(name));
    }
    let adds_columns = !changes.added.is_empty() && takes_new_columns(flow, source);
    if adds_columns && !is_direct {
        expand_star(dataset, flow, &mut definition);
    }
    flow.set_definition(&definition);
    let _owner = table::enter_for_ddl(dataset, flow);
    let incoming = incoming_columns(dataset, flow).unwrap_or_default();
    for (column, initial) in changes.added.iter().filter(|(it, _)| adds_columns && incoming.contains(it)) {
        if definition.column_map.iter().any(|(_, taken)| *taken == column.name) {
            let detail = format!("{} already uses a column \"{}\".", dataset.table, column.name);
            return Err(broken(flow, dataset, detail));
        }
        if dataset.table.column(&column.name).is_err() {
            table::add_column(dataset.table, column, initial.as_deref());
        } else {
            AppendState::update(flow, |state| state.diverged.push(column.name.clone()));
        }
        definition.column_map.push((column.name.clone(), column.name.clone()));
    }
    flow.set_definition(&definition);
    // A query's column may be computed from one that was retyped, but one that has kept its type needs nothing.
    let is_affected = |name: &String| changes.touches(name) || (!is_direct && !changes.retyped.is_empty());
    for (from, to) in definition.column_map.iter().filter(|(from, _)| is_affected(from)) {
        let given = incoming.iter().find(|column| column.name == *from);
        let is_retyped = |it: &&Column| {
            changes.touches(from) || changes.retyped.iter().any(|(_, new)| new.data_type == it.data_type)
        };
        if let Some(given) = given.filter(is_retyped) {
            table::widen_to_fit(flow, dataset, dataset.table, &[to], given)?;
        }
    }
    Ok(())
}

/// Reads the user's text again, so that its `*` takes in new columns, unless a rename has changed what it means.
fn expand_star(dataset: &Dataset, flow: &mut Flow, definition: &mut Definition) {
    let _owner = flow.enter(dataset);
    let deparsed = |flow: &Flow| Query::of_view(flow.query).text().to_string();
    let text = Fragment::from_user(definition.arguments.query.as_deref().expect("it has a star"));
    if definition.expanded_query == Some(deparsed(flow)) {
        // A new column may have made a name in it ambiguous, and then it stays as it was bound.
        _ = transaction::attempt(|| flow.clone().set_query(dataset, &Query::analyze(text, "query")?));
        *flow = Flow::with_id(flow.id).expect("still there");
        definition.expanded_query = Some(deparsed(flow));
    }
}

/// Follows what the owner has done to the table itself. A column that is dropped is left out from then on.
pub fn target_changed(dataset: &Dataset, changes: &ColumnChanges) {
    for mut flow in Flow::of(dataset).into_iter().filter(|flow| flow.kind == FLOW_KIND) {
        let mut definition: Definition = flow.definition();
        definition.column_map.retain(|(_, name)| !changes.dropped.contains(name));
        definition.column_map.iter_mut().for_each(|(_, name)| changes.rename(name));
        flow.set_definition(&definition);
        if !flow.state::<AppendState>().diverged.is_empty() {
            AppendState::update(&mut flow, |state| {
                state.diverged.iter_mut().for_each(|name| changes.rename(name))
            });
        }
    }
}

/// Makes append flows skip the changes that `record` logs for an `ALTER TABLE`, as those are not new rows. `rewritten`
/// names the columns whose values the statement has changed.
pub fn skip_rewrite(feed: &Feed, rewritten: &[String], record: impl FnOnce() -> Result) -> Result {
    let mut flows = Flow::reading(&[feed.source]);
    flows.retain(|flow| flow.kind == FLOW_KIND && source::source_of(flow) == Some(feed.source));
    if flows.is_empty() {
        return record();
    }
    // The statement's lock keeps other writers out.
    let version = || {
        capture::close_batches();
        let _latest = Snapshot::latest();
        commits::position(feed).map(|cursor| cursor.version)
    };
    let before = version()?;
    record()?;
    let after = version()?;
    // Where the old values can't be cast, the rewrite leaves a gap instead of changes.
    let has_gap = Feed::with_id(feed.id).is_some_and(|it| it.gaps != feed.gaps);
    for flow in flows.iter_mut().filter(|_| after > before || has_gap) {
        let column_map = flow.definition::<Definition>().column_map;
        let stored = |name| column_map.iter().find(|(from, _)| from == name).map_or(name, |(_, to)| to);
        AppendState::update(flow, |state| {
            state.rewrites.extend((after > before).then_some([before + 1, after]));
            state.diverged.extend(rewritten.iter().map(stored).cloned());
        });
    }
    Ok(())
}
