//! Giving a history flow another definition, with no loss of history or of unread changes.

use weir_core::sql::{Ident, sql};

use super::erased::ErasedKeys;
use super::{Draft, MissingColumns};
use crate::catalog::{Dataset, Flow, Input};
use crate::error::{Error, Result};
use crate::feed::capture::log;
use crate::flow::source::source_of;
use crate::flow::text::exact_text;
use crate::flow::{RefreshOptions, Run, define, kinds, table};
use crate::flows::history::dropped_columns;
use crate::flows::history::shape::{
    Definition, DroppedColumn, HistoryState, NOTE_AT, NOTE_COLUMNS, Origin, Shape, erasures_of, notes_of,
};
use crate::flows::history::{Arguments, query, target};
use crate::pg::{Column, Snapshot, Sql, session, transaction};

impl Draft<'_> {
    /// A column goes on filling the field that it filled, though one of the two has been renamed, unless a new
    /// column has the field's name.
    pub(super) fn keep_renames(&mut self, dataset: &Dataset, former: &Flow) {
        let names = || self.selected.iter().map(|it| &it.column.name);
        let mut renames = dataset.definition::<Shape>().filled_by(&former.definition());
        renames.retain(|(own, _)| names().any(|name| name == own));
        let is_claimed = |renames: &[(String, String)], stored: &String| {
            names().any(|name| name == stored) && renames.iter().all(|(own, _)| own != stored)
        };
        while let Some(at) = renames.iter().position(|(_, stored)| is_claimed(&renames, stored)) {
            renames.remove(at);
        }
        self.renames = renames;
    }

    /// Rebuilds the table under the new definition if the sources still hold all that it was built from. If they
    /// don't, the new definition applies from now on, which takes the same source and sequence.
    pub(super) fn replace(&self, mut dataset: Dataset, flow: Flow) -> Result<Dataset> {
        let former: Definition = flow.definition();
        let has_same_source = source_of(&flow) == self.source;
        if has_same_source && former.arguments == *self.arguments {
            return Ok(dataset);
        }
        // Unread changes belong to the former definition. If it is stuck on one, they are left to the new.
        let rebuild = RefreshOptions { full: true, ..RefreshOptions::default() };
        let can_refresh = |options| transaction::attempt(|| kinds::refresh(&dataset, options)).is_ok();
        let is_stuck =
            flow.is_loaded && former.origin != Origin::Snapshot && !can_refresh(RefreshOptions::default());
        let is_log = self.rows.origin == Origin::Log;
        // A column that is filled again may not be the one that gave these values, which a rebuild would then lose.
        let mut refilled = if is_log { dropped_columns::unfilled_with_values(&dataset) } else { Vec::new() };
        refilled.retain(|field| self.selected.iter().any(|it| self.stored(&it.column).name == field.name));
        let can_rebuild =
            is_log && flow.is_loaded && !is_stuck && refilled.is_empty() && can_refresh(rebuild);
        let sequence = |it: &Arguments| (it.sequence_by.clone(), it.version.clone(), it.once);
        let has_same_sequence = sequence(&former.arguments) == sequence(self.arguments);
        let is_same_log = has_same_source && is_log && former.origin == Origin::Log;
        let stored = notes_of(&dataset).column(NOTE_AT)?;
        let parts: Vec<_> = self.sequence.iter().zip(self.stored_parts(&stored)).collect();
        // A text sequence that is now cast to another type still names the same events.
        let is_cast = former.origin == self.rows.origin
            && parts.iter().any(|(given, stored)| stored.data_type.is_text() && !given.data_type.is_text());
        let is_retyped = self.is_alone
            && !has_same_sequence
            && parts.iter().any(|(given, stored)| !given.data_type.widens_to(stored.data_type));
        let can_continue =
            has_same_source && (has_same_sequence || is_cast || (is_same_log && !flow.is_loaded));
        let may_rebuild = can_rebuild || (is_stuck && is_same_log);
        if flow.is_loaded && !may_rebuild && !can_continue {
            let hint =
                "Drop the flow with weir.drop_flow, which keeps the rows, and then create the new one.";
            return Err(would_lose(&dataset, &flow)
                .detail("Its source or its sequence would change, and the table can't be rebuilt.")
                .hint(hint));
        }

        let _fresh = Snapshot::fresh();
        let mut flow = Flow::with_id(flow.id).expect("the dataset is locked");
        let before: Shape = dataset.definition();
        let is_rebuilt = flow.is_loaded && (can_rebuild || !can_continue);
        let has_new_sequence = former.arguments.sequence_by != self.arguments.sequence_by && !is_cast;
        // Under the same sequence, another source may well hold later events of an erased key.
        let erased = match is_rebuilt && (has_new_sequence || has_same_source) {
            true => ErasedKeys::before(&dataset, &flow, has_new_sequence, self.is_alone)?,
            false => None,
        };
        self.join(&mut dataset, MissingColumns::Add)?;
        if is_retyped {
            self.retype_sequence(&mut dataset, &stored)?;
        }
        if !flow.is_loaded && !can_continue {
            let name = flow.name.clone();
            define::drop_flow(&dataset, flow);
            drop_former_type(&dataset, &stored)?;
            return self.add_flow(&dataset, &name).map(|()| dataset);
        }
        let forgets_truncate =
            can_rebuild && former.arguments.apply_as_truncate != self.arguments.apply_as_truncate;
        trim_notes(&dataset, &before, forgets_truncate);
        self.redefine(&dataset, &mut flow)?;
        drop_former_type(&dataset, &stored)?;
        for field in &refilled {
            let _owner = flow.enter(&dataset);
            let through = target::last_sequence(&dataset).map(|last| exact_text(last.value(0)));
            dropped_columns::remember(&mut flow, DroppedColumn { through, ..DroppedColumn::new(field.id) });
        }
        if !has_same_sequence {
            HistoryState { samples: Vec::new(), ..flow.state() }.save(&mut flow);
        }
        if !has_same_sequence && !is_cast && flow.is_loaded {
            require_all_filled(&dataset, &flow)?;
        }
        if is_rebuilt {
            // A stuck flow can't show that its source is whole, so every stored event must come again.
            kinds::refresh(&dataset, RefreshOptions { allow_data_loss: can_rebuild, ..rebuild })?;
        }
        erased.map_or(Ok(()), |erased| erased.require_kept(&dataset, &flow))?;
        Ok(dataset)
    }

    /// Stores the new definition. The flow keeps its cursor, so no unread change is lost.
    fn redefine(&self, dataset: &Dataset, flow: &mut Flow) -> Result {
        let before = Run::of(flow.clone())?;
        let unread = self.source.and_then(|table| before.source(table)).filter(|it| it.feed().is_some());
        let recorded = unread.and_then(|it| it.feed()).map(log::columns).unwrap_or_default();
        let (definition, query) = self.definition(dataset)?;
        flow.set_query(dataset, &query)?;
        flow.set_definition(&definition);
        flow.adopt_current_settings();
        self.connect(dataset, flow)?;
        let Some(mut input) = Input::of(flow).into_iter().find(|input| input.is_captured) else {
            return Ok(());
        };
        let is_unrecorded = |name: &&String| !recorded.iter().any(|column| column.name == **name);
        match (unread, input.columns.iter().flatten().find(is_unrecorded)) {
            (Some(unread), None) => {
                (input.cursor, input.gaps) = (unread.input.cursor.clone(), unread.input.gaps)
            }
            (Some(unread), Some(name)) if unread.pending() > 0 => {
                let (flow, recorded) = (&flow.name, Column::list(&recorded));
                let message =
                    format!("the changes that flow \"{flow}\" has yet to read lack column \"{name}\"");
                return Err(Error::wrong_state(message)
                    .hint(format!("First get past them with a definition that reads only {recorded}.")));
            }
            _ => {}
        }
        input.save();
        // A gap makes the next refresh read the whole source under the new definition.
        if flow.is_loaded {
            input.force_comparison();
        }
        Ok(())
    }

    /// Gives the stored sequences the new one's type. Their number of parts can't change.
    fn retype_sequence(&self, dataset: &mut Dataset, stored: &Column) -> Result {
        let mut shape: Shape = dataset.definition();
        let _owner = session::become_role(dataset.table.owner());
        let wanted = match (&self.sequence[..], shape.owns_sequence_type) {
            ([only], false) => only.without_domain(),
            (parts, true) if parts.len() == stored.data_type.fields().len() => {
                query::create_composite(&dataset.table.qualified(), parts)
            }
            _ => return Ok(()),
        };
        let notes = notes_of(dataset);
        if let Some(field) = shape.sequence_field() {
            // That column keeps its type, so it can no longer stand in for notes.
            let (keys, noted) = (shape.key_list(), shape.note_key_list());
            let (table, notes, at) = (dataset.table.qualified(), notes.qualified(), Ident(&field.name));
            Sql::new(sql!(
                "INSERT INTO {notes} ({noted}, {NOTE_AT}, {NOTE_COLUMNS})
                 SELECT {noted}, {NOTE_AT}, '{{}}' FROM (
                     SELECT *, count(*) OVER (PARTITION BY {noted}) FROM (
                         SELECT {keys}, {at} FROM {table} UNION ALL SELECT {noted}, NULL FROM {notes}) a ({noted}, {NOTE_AT})) b
                 WHERE count = 1 AND {NOTE_AT} IS NOT NULL"
            )).unforced(dataset.table)
            .run();
            shape.sequence_column = None;
            dataset.set_definition(&shape);
        }
        let retype =
            |table, names: &[&str]| table::retype(table, names.iter().map(|name| wanted.named(*name)));
        transaction::attempt(|| {
            retype(notes, &[NOTE_AT]);
            erasures_of(dataset).into_iter().for_each(|table| retype(table, &["through"]));
            shape.validity.iter().for_each(|[start, end]| retype(dataset.table, &[start, end]));
            Ok(())
        })
        .map_err(|error| {
            let message = format!("the sequence of {} cannot become {}", dataset.table, wanted.type_label());
            Error { message, detail: Some(error.message.clone()), ..error }.hint("Write into a new table.")
        })
    }
}

/// A rebuild finds the values of a column that no flow fills by their events' sequences.
fn require_all_filled(dataset: &Dataset, flow: &Flow) -> Result {
    dropped_columns::unfilled_with_values(dataset).first().map_or(Ok(()), |field| {
        Err(would_lose(dataset, flow)
            .detail(dropped_columns::loss_detail(field))
            .hint(format!("Keep the sequence, or drop the column from {}.", dataset.table)))
    })
}

fn would_lose(dataset: &Dataset, flow: &Flow) -> Error {
    Error::wrong_state(format!("replacing flow \"{}\" would lose history of {}", flow.name, dataset.table))
}

/// Drops the type that was made for the sequence, if it has been given another.
fn drop_former_type(dataset: &Dataset, former: &Column) -> Result {
    let is_replaced = notes_of(dataset).column(NOTE_AT)?.data_type != former.data_type;
    if is_replaced && dataset.definition::<Shape>().owns_sequence_type {
        Sql::new(sql!("DROP TYPE {}", former.type_name())).run();
    }
    Ok(())
}

/// Removes the type 1 notes that the table's new rules would misread.
fn trim_notes(dataset: &Dataset, before: &Shape, forgets_truncate: bool) {
    let shape: Shape = dataset.definition();
    let (notes, keys) = (notes_of(dataset).qualified(), shape.note_key_list());
    let _owner = session::become_role(dataset.table.owner());
    if shape.validity.is_none() && before.ignores_nulls && !shape.ignores_nulls {
        let age = sql!("row_number() OVER (PARTITION BY {keys} ORDER BY {NOTE_AT} DESC, {NOTE_COLUMNS})");
        let older = sql!("SELECT ctid FROM (SELECT ctid, {age} AS age FROM {notes}) n WHERE age > 1");
        Sql::new(sql!("DELETE FROM {notes} WHERE ctid IN ({older})")).run();
        Sql::new(sql!("UPDATE {notes} SET {NOTE_COLUMNS} = '{{}}' WHERE {NOTE_COLUMNS} <> '{{}}'")).run();
    }
    if forgets_truncate {
        Sql::new(sql!("DELETE FROM {notes} WHERE num_nonnulls({keys}) = 0")).run();
    }
}
