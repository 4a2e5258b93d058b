//! Keeping a history table and its flows in step with DDL on its sources and on itself.

use super::query::SEQUENCE;
use super::shape::{Definition, NOTE_AT, Origin, Shape, State, erasures_of, notes_of};
use super::target;
use crate::catalog::{Dataset, Flow, Input};
use crate::ddl::broken;
use crate::ddl::columns::ColumnChanges;
use crate::error::{Error, Result, SqlState};
use crate::flows::source::source_of;
use crate::flows::table::{self, retype};
use crate::pg::{Column, Sql, Table, session};

/// Whether the flow reads the columns that are added to `source`.
pub fn takes_new_columns(flow: &Flow, source: Table) -> bool {
    flow.definition::<Definition>().takes_all_columns() && source_of(flow) == Some(source)
}

/// The target keeps its names, gains new columns, keeps dropped ones, and is widened where no value changes by it.
pub fn source_changed(
    dataset: &mut Dataset,
    flow: &mut Flow,
    source: Table,
    changes: &ColumnChanges,
) -> Result {
    let mut definition: Definition = flow.definition();
    let _owner = table::enter_to_follow(dataset, flow);
    let reads_directly = definition.arguments.query.is_none() && source_of(flow) == Some(source);
    let mut state: State = flow.state();
    if reads_directly {
        let dropped = definition.carried.extract_if(.., |(name, _)| changes.dropped.contains(name));
        let dropped: Vec<_> = dropped.map(|(_, id)| id).collect();
        if !dropped.is_empty() {
            state.outlived.extend(dropped);
            flow.set_state(&state);
            flow.save_progress();
        }
        definition.carried.iter_mut().for_each(|(name, _)| changes.rename(name));
        definition.sequenced.iter_mut().for_each(|name| changes.rename(name));
    }
    if takes_new_columns(flow, source) {
        let mut shape: Shape = dataset.definition();
        for (column, initial) in &changes.added {
            if dataset.table.column(&column.name).is_err() {
                table::add_column(dataset.table, column, initial.as_deref());
            } else if definition.origin != Origin::Log
                || shape.field(&column.name).is_none_or(|field| !state.outlived.contains(&field.id))
            {
                // The target's column may hold the values of an earlier one of that name. A log's events keep those.
                compare_next_time(flow);
            }
            let is_taken = |id| definition.carried.iter().any(|(_, other)| *other == id);
            let is_own =
                shape.validity.iter().flatten().chain(&shape.surrogate_key).any(|name| *name == column.name);
            let id = match shape.field(&column.name).map(|field| field.id) {
                Some(id) if !is_taken(id) => id,
                None if !is_own => {
                    let is_tracked = shape.tracks_new_columns;
                    target::add_field(dataset, &mut shape, &column.name, is_tracked, initial.as_deref())?.id
                }
                _ => {
                    return Err(broken(
                        flow,
                        dataset,
                        format!("{} already uses a column \"{}\".", dataset.table, column.name),
                    ));
                }
            };
            definition.carried.push((column.name.clone(), id));
        }
        dataset.set_definition(&shape);
    }
    flow.set_definition(&definition);
    if changes.retyped.is_empty() && changes.added.is_empty() {
        return Ok(());
    }

    let (shape, outputs): (Shape, _) = (dataset.definition(), flow.query.columns());
    let available = if definition.arguments.query.is_some() {
        outputs.clone()
    } else {
        source_of(flow).map(Table::columns).unwrap_or_default()
    };
    let is_affected = |name: &String| !reads_directly || changes.touches(name);
    for (name, id) in definition.carried.iter().filter(|(name, _)| is_affected(name)) {
        let field = shape.columns.iter().find(|field| field.id == *id);
        if let Some((given, field)) = available.iter().find(|column| column.name == *name).zip(field) {
            accommodate(flow, dataset, dataset.table, &[&field.name], given)?;
        }
    }
    match (outputs.iter().find(|column| column.name == SEQUENCE), &shape.validity) {
        (Some(given), Some([start, end])) => {
            accommodate(flow, dataset, dataset.table, &[start, end], &given.without_domain())
        }
        (Some(given), None) => {
            accommodate(flow, dataset, notes_of(dataset), &[NOTE_AT], &given.without_domain())
        }
        (None, _) => Ok(()),
    }
}

fn accommodate(flow: &Flow, dataset: &Dataset, table: Table, names: &[&str], given: &Column) -> Result {
    // The source's values may have been rounded, which its log, cast the same way, can't show.
    if !table::accommodate(flow, dataset, table, names, given)? {
        compare_next_time(flow);
    }
    Ok(())
}

fn compare_next_time(flow: &Flow) {
    Input::of(flow).into_iter().for_each(Input::miss_changes);
}

/// Follows what the owner has done to the history table itself.
pub fn target_changed(dataset: &mut Dataset, changes: &ColumnChanges) -> Result {
    let (mut shape, notes): (Shape, _) = (dataset.definition(), notes_of(dataset));
    let _owner = session::become_role(dataset.table.owner());
    let is_vital = |field: &&super::shape::Field| {
        shape.keys().contains(field) || Some(field.id) == shape.sequence_column
    };
    let mut vital =
        shape.columns.iter().filter(is_vital).map(|field| &field.name).chain(shape.validity.iter().flatten());
    if let Some(name) = vital.find(|name| changes.dropped.contains(name)) {
        let message = format!(
            "cannot drop column \"{name}\" of {} because pg_weir keeps the table by it",
            dataset.table
        );
        return Err(Error::new(SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, message));
    }
    for field in shape.noted().iter().filter(|field| changes.dropped.contains(&field.name)) {
        // `DROP TYPE ... CASCADE` may have taken it already.
        if notes.column(&field.note_column()).is_ok() {
            Sql::new(&format!("ALTER TABLE {} DROP {}", notes.qualified(), field.note_column())).run();
        }
    }
    shape.columns.retain(|field| !changes.dropped.contains(&field.name));
    shape.surrogate_key.take_if(|name| changes.dropped.contains(name));
    let names = shape.columns.iter_mut().map(|field| &mut field.name);
    names
        .chain(shape.validity.iter_mut().flatten())
        .chain(&mut shape.surrogate_key)
        .for_each(|name| changes.rename(name));
    dataset.set_definition(&shape);

    let sequence_field = shape.columns.iter().find(|field| Some(field.id) == shape.sequence_column);
    let sequence_name =
        shape.validity.as_ref().map(|[start, _]| &start[..]).or(sequence_field.map(|field| &field.name[..]));
    if let Some([start, end]) = &shape.validity
        && !dataset.table.column(start)?.has_type_of(&dataset.table.column(end)?)
    {
        let message = format!("the validity columns of {} must have one type", dataset.table);
        return Err(
            Error::new(SqlState::ERRCODE_DATATYPE_MISMATCH, message).hint("Alter both in one statement.")
        );
    }
    for (_, column) in &changes.retyped {
        let column = column.without_domain();
        if let Some(field) = shape.noted().iter().find(|field| field.name == column.name) {
            retype(notes, [column.named(field.note_column())].into_iter());
        }
        if sequence_name == Some(&column.name) {
            retype(notes, [column.named(NOTE_AT)].into_iter());
            erasures_of(dataset)
                .into_iter()
                .for_each(|table| retype(table, [column.named("through")].into_iter()));
        }
    }
    Ok(())
}

/// Whether the flow has changes of `source` to read that exist nowhere else.
pub fn has_unread_changes(flow: &Flow, source: Table) -> Result<bool> {
    let is_reader = Input::of(flow).iter().any(|input| input.source == source && input.is_captured);
    Ok(is_reader
        && crate::refresh::Run::of(flow.clone())?.source(source).is_some_and(|source| source.pending() > 0))
}

/// The type that was made for the table's sequence of several parts, if one was.
pub fn own_type(dataset: &Dataset) -> Option<Table> {
    let sequence = notes_of(dataset).column(NOTE_AT).ok()?;
    Table::of_row_type(sequence.data_type).filter(|_| dataset.definition::<Shape>().owns_sequence_type)
}
