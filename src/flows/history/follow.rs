//! Keeping a history table and its flows in step with DDL on its sources and on itself.

use weir_core::sql::{Literal, sql};

use super::dropped_columns;
use super::kind::PROFILE;
use super::query::SEQUENCE;
use super::shape::{
    Definition, DroppedColumn, Field, HistoryState, NOTE_AT, Origin, Shape, erasures_of, notes_of,
};
use super::target;
use crate::catalog::{Dataset, Flow, Input};
use crate::error::{Error, Result, SqlState};
use crate::flow::engine::nullable_column;
use crate::flow::source::source_of;
use crate::flow::table::{self, retype};
use crate::flow::text::exact_text;
use crate::flow::{ColumnChanges, broken};
use crate::pg::{Column, Table, session};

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
    let _owner = table::enter_for_ddl(dataset, flow);
    let reads_directly = definition.arguments.query.is_none() && source_of(flow) == Some(source);
    let mut state: HistoryState = flow.state();
    if reads_directly {
        let dropped = definition.column_map.extract_if(.., |(name, _)| changes.dropped.contains(name));
        let shape: Shape = dataset.definition();
        for field in dropped.filter_map(|(_, id)| shape.columns.iter().find(|field| field.id == id)) {
            // New rows have NULL there, which a domain may reject.
            if let Some(column) =
                dataset.table.column(&field.name).ok().filter(|it| nullable_column(it) != *it)
            {
                retype(dataset.table, [nullable_column(&column)].into_iter());
            }
            state.dropped.retain(|it| it.id != field.id);
            if dropped_columns::has_values(dataset, field) {
                state.dropped.push(DroppedColumn::new(field.id));
            }
        }
        definition.column_map.iter_mut().for_each(|(name, _)| changes.rename(name));
        definition.sequenced.iter_mut().for_each(|name| changes.rename(name));
    }
    if takes_new_columns(flow, source) {
        for (column, initial) in &changes.added {
            if !definition.arguments.leaves_out(column) {
                let id = take_column(dataset, flow, &definition, &mut state, column, initial.as_deref())?;
                definition.column_map.push((column.name.clone(), id));
            }
        }
    }
    flow.set_definition(&definition);
    if !changes.dropped.is_empty() || !changes.added.is_empty() {
        flow.set_state(&state);
        flow.save_progress();
    }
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
    for (name, id) in definition.column_map.iter().filter(|(name, _)| is_affected(name)) {
        let field = shape.columns.iter().find(|field| field.id == *id);
        if let Some((given, field)) = available.iter().find(|column| column.name == *name).zip(field) {
            let stored = dataset.table.column(&field.name)?;
            // The feed's earlier values have been rounded too, so a rebuild would round the closed versions.
            if definition.origin.is_mirror()
                && shape.validity.is_some()
                && !stored.has_type_of(given)
                && !table::values_fit(dataset.table, &[&field.name], &stored, given)
            {
                dropped_columns::remember(flow, DroppedColumn::new(field.id));
            }
            widen_to_fit(flow, dataset, dataset.table, &[&field.name], given)?;
        }
    }
    match (outputs.iter().find(|column| column.name == SEQUENCE), &shape.validity) {
        (Some(given), Some([start, end])) => {
            widen_to_fit(flow, dataset, dataset.table, &[start, end], &given.without_domain())
        }
        (Some(given), None) => {
            widen_to_fit(flow, dataset, notes_of(dataset), &[NOTE_AT], &given.without_domain())?;
            retype_erasures(dataset)
        }
        (None, _) => Ok(()),
    }
}

/// Finds or makes the field for a column that the source has gained, and gives its id.
fn take_column(
    dataset: &mut Dataset,
    flow: &Flow,
    definition: &Definition,
    state: &mut HistoryState,
    column: &Column,
    initial: Option<&str>,
) -> Result<i32> {
    let (mut shape, table, name): (Shape, _, _) = (dataset.definition(), dataset.table, &column.name);
    let id = shape.field(name).map(|field| field.id);
    let is_taken = definition.column_map.iter().any(|(_, other)| Some(*other) == id);
    if is_taken || shape.adds(name) {
        return Err(broken(flow, dataset, format!("{table} already uses a column \"{name}\".")));
    }
    let is_outlived = |field: &&Field| {
        state.dropped.iter().all(|it| it.id != field.id)
            && dropped_columns::unfilled(dataset, &shape).contains(&field.id)
            && dropped_columns::has_values(dataset, field)
    };
    // The flow forgets what was dropped when the table is rebuilt, and never knew if that came before it.
    let forgotten = shape.field(name).filter(is_outlived).map(|field| DroppedColumn::new(field.id));
    state.dropped.extend(forgotten);
    let dropped = state.dropped.iter_mut().find(|it| Some(it.id) == id);
    // Rows don't tell which flow they came from, so in a shared table this one's get the default by being read again.
    let shown = initial.filter(|_| Flow::of(dataset).len() == 1);
    if table.column(name).is_err() {
        table::add_column(table, column, shown);
        if shown != initial {
            compare_next_time(flow);
        }
    } else if id.is_none() && has_other_values(table, column, initial) {
        return Err(broken(
            flow,
            dataset,
            format!("It would overwrite the values in column \"{name}\" of {table}."),
        )
        .hint("Rename or drop that column first."));
    } else if let Some(dropped) = dropped.filter(|_| definition.origin == Origin::Log) {
        dropped.through = target::last_sequence(dataset).map(|last| exact_text(last.value(0)));
        dropped.filler = initial.map(str::to_owned);
    } else {
        // The target's column may hold the values of an earlier one of that name, which only closed versions keep.
        state.dropped.retain(|it| Some(it.id) != id || shape.validity.is_some());
        compare_next_time(flow);
    }
    if let Some(id) = id {
        return Ok(id);
    }
    let is_tracked = shape.tracks_new_columns;
    let field = target::add_field(dataset, &mut shape, name, is_tracked, shown)?;
    dataset.set_definition(&shape);
    Ok(field.id)
}

/// Whether the table's column of that name holds more than NULL and the `initial` value of the source's.
fn has_other_values(table: Table, column: &Column, initial: Option<&str>) -> bool {
    let name = column.ident();
    let initial = initial.map_or_else(|| column.null(), |text| column.assign(Literal(text)));
    let differs = sql!(
        "{name}::text COLLATE pg_catalog.\"C\" IS DISTINCT FROM ({initial})::text COLLATE pg_catalog.\"C\""
    );
    table::has_rows_where(table, sql!("pg_catalog.num_nonnulls({name}) = 1 AND {differs}"))
}

fn widen_to_fit(flow: &Flow, dataset: &Dataset, table: Table, names: &[&str], given: &Column) -> Result {
    // The source's values may have been rounded, which its log, cast the same way, can't show.
    if !table::widen_to_fit(flow, dataset, table, names, given)? {
        compare_next_time(flow);
    }
    Ok(())
}

/// Gives their sequences the type that the notes' have.
fn retype_erasures(dataset: &Dataset) -> Result {
    let through = notes_of(dataset).column(NOTE_AT)?.named("through");
    if let Some(table) = erasures_of(dataset).filter(|table| !table.columns().contains(&through)) {
        retype(table, [through].into_iter());
    }
    Ok(())
}

fn compare_next_time(flow: &Flow) {
    Input::of(flow).into_iter().for_each(Input::force_comparison);
}

/// Follows what the owner has done to the history table itself.
pub fn target_changed(dataset: &mut Dataset, changes: &ColumnChanges) -> Result {
    let (mut shape, notes): (Shape, _) = (dataset.definition(), notes_of(dataset));
    let _owner = session::become_role(dataset.table.owner());
    let is_vital = |field: &&Field| shape.keys().contains(field) || Some(field.id) == shape.sequence_column;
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
            notes.alter(sql!("DROP {}", field.note_column()));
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
    // Under another type or collation, two keys may be one.
    let is_reordered = |(old, new): &(Column, Column)| {
        (shape.keys().iter().any(|key| key.name == new.name) || sequence_name == Some(&new.name))
            && !(old.data_type.is_integer() && new.data_type.is_integer())
    };
    if changes.retyped.iter().any(is_reordered) {
        target::check_order(dataset.table, &shape)
            .map_err(|error| error.hint("The new type or collation would make it so."))?;
    }
    for (_, column) in &changes.retyped {
        let column = column.without_domain();
        if let Some(field) = shape.noted().iter().find(|field| field.name == column.name) {
            retype(notes, [column.named(&*field.note_column())].into_iter());
        }
        if sequence_name == Some(&column.name) {
            retype(notes, [column.named(NOTE_AT)].into_iter());
            retype_erasures(dataset)?;
        }
    }
    Ok(())
}

/// The type that was made for a history table's sequence of several parts, if one was.
pub fn own_type(dataset: &Dataset) -> Option<Table> {
    let sequence = (dataset.kind == PROFILE.dataset_kind).then(|| notes_of(dataset))?.column(NOTE_AT).ok()?;
    Table::of_row_type(sequence.data_type).filter(|_| dataset.definition::<Shape>().owns_sequence_type)
}
