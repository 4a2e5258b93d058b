//! SCD type 1: one row for each key, with the last event's values.
//!
//! Notes say which events still matter. Usually that is only the last one. If events have absent values, it is the
//! last delete, and each later event from which the row has one of its values.

use std::cmp::Ordering::{Equal, Greater, Less};

use super::model::are_same;
use super::{Event, Fold, FoldCounts, Mode, Model, Presence};

pub struct Note<M: Model> {
    pub at: M::Sequence,
    /// The columns whose values came from this event. It is empty if the whole row did, and `None` for a delete.
    pub supplies: Option<Vec<usize>>,
}

impl<M: Model> Clone for Note<M> {
    fn clone(&self) -> Self {
        Self { at: self.at.clone(), supplies: self.supplies.clone() }
    }
}

/// One key's row and notes.
pub trait Store: Model + Sized {
    fn find_row(&mut self) -> Option<(Self::Id, Self::Values)>;

    /// In sequence order.
    fn find_notes(&mut self) -> Vec<(Self::Id, Note<Self>)>;

    /// The row's sequence, if it is one of the row's columns. Such an event needs no note.
    fn sequence_of(&self, values: &Self::Values) -> Option<Self::Sequence>;

    /// Whether no later event can need the note, so that it needn't be stored.
    fn is_needless(&self, note: &Note<Self>) -> bool;

    /// Updates the one with this id, or inserts if there is no id.
    fn write_row(&mut self, id: Option<Self::Id>, values: &Self::Values) -> Result<(), Self::Error>;

    /// Updates the one with this id, or inserts if there is no id.
    fn write_note(&mut self, id: Option<Self::Id>, note: &Note<Self>) -> Result<(), Self::Error>;
}

pub struct Latest<M: Model> {
    stored_row: Option<(M::Id, M::Values)>,
    stored_notes: Vec<(M::Id, Note<M>)>,
    row: Option<M::Values>,
    /// In sequence order. Only the first can be a delete.
    notes: Vec<Note<M>>,
    /// In a rebuild, the sequences of the earlier events that haven't come again yet.
    not_repeated: Vec<M::Sequence>,
    has_events: bool,
    mode: Mode,
    ties: u64,
}

impl<M: Store> Fold<M> for Latest<M> {
    fn begin(store: &mut M, mode: Mode) -> Self {
        let (stored_row, stored_notes) = (store.find_row(), store.find_notes());
        let mut row = stored_row.as_ref().map(|(_, values)| values.clone());
        let mut notes: Vec<_> = stored_notes.iter().map(|(_, note)| note.clone()).collect();
        if notes.is_empty() {
            notes.extend(
                row.as_ref()
                    .and_then(|row| store.sequence_of(row))
                    .map(|at| Note { at, supplies: Some(Vec::new()) }),
            );
        }
        let mut not_repeated = Vec::new();
        if mode == Mode::Rebuild {
            (row, not_repeated) = (None, notes.drain(..).map(|note| note.at).collect());
        }
        Self { stored_row, stored_notes, row, notes, not_repeated, has_events: false, mode, ties: 0 }
    }

    fn push(&mut self, store: &mut M, event: Event<M>) -> Result<(), M::Error> {
        self.has_events = true;
        self.not_repeated.retain(|at| store.order(at, &event.at) != Equal);
        let is_tie = self.notes.iter().any(|note| store.order(&note.at, &event.at) == Equal);
        let before = is_tie.then(|| self.row.clone());
        let is_late = self.notes.last().is_some_and(|last| store.order(&event.at, &last.at) == Less);
        let is_partial =
            || event.values.as_ref().is_some_and(|it| !store.columns_where(it, Presence::Absent).is_empty());
        if store.ignores_nulls() || if is_late { self.has_column_sources() } else { is_partial() } {
            self.merge(store, event);
        } else if !is_late {
            self.notes.clear();
            self.notes.push(Note { at: event.at, supplies: event.values.as_ref().map(|_| Vec::new()) });
            self.row = event.values;
        }
        self.ties += u64::from(before.is_some_and(|before| !are_same(store, &before, &self.row)));
        Ok(())
    }

    fn finish(mut self, store: &mut M) -> Result<FoldCounts, M::Error> {
        // If a rebuild has no events for a deleted key, the note of the delete stays.
        if !self.has_events && self.stored_row.is_none() {
            return Ok(FoldCounts::default());
        }
        let lost =
            (self.not_repeated.len() as u64).max(u64::from(self.mode == Mode::Rebuild && !self.has_events));
        match (&self.stored_row, &self.row) {
            (Some((_, old)), Some(new)) if store.are_identical(old, new) => {}
            (stored, Some(new)) => store.write_row(stored.as_ref().map(|(id, _)| *id), new)?,
            (Some((id, _)), None) => store.delete_row(*id)?,
            (None, None) => {}
        }

        let implied =
            self.row.as_ref().filter(|_| !self.has_column_sources()).and_then(|row| store.sequence_of(row));
        let is_implied =
            |note: &Note<M>| implied.as_ref().is_some_and(|at| store.order(at, &note.at) == Equal);
        self.notes.retain(|note| !is_implied(note) && !store.is_needless(note));
        let mut stored = self.stored_notes.into_iter();
        for note in &self.notes {
            match stored.next() {
                Some((_, old))
                    if old.supplies == note.supplies && store.order(&old.at, &note.at) == Equal => {}
                old => store.write_note(old.map(|(id, _)| id), note)?,
            }
        }
        stored.try_for_each(|(id, _)| store.delete_note(id))?;
        Ok(FoldCounts { ties: self.ties, lost })
    }
}

impl<M: Store> Latest<M> {
    /// Whether the notes say where each of the row's values came from.
    fn has_column_sources(&self) -> bool {
        self.notes.iter().flat_map(|note| &note.supplies).any(|columns| !columns.is_empty())
    }

    /// Applies an event whose absent values keep the previous ones.
    fn merge(&mut self, store: &M, Event { at, values }: Event<M>) {
        let whole = self.notes.last_mut().and_then(|note| note.supplies.as_mut()).filter(|it| it.is_empty());
        if let Some((supplies, row)) = whole.zip(self.row.as_ref()) {
            *supplies = store.columns_where(row, Presence::Present);
        }
        if self
            .notes
            .first()
            .is_some_and(|first| first.supplies.is_none() && store.order(&at, &first.at) == Less)
        {
            return;
        }
        let place = self.notes.partition_point(|note| store.order(&note.at, &at) != Greater);
        let later = self.notes.split_off(place);
        let is_supplied_later =
            |column: &usize| later.iter().flat_map(|note| &note.supplies).any(|it| it.contains(column));
        let unsupplied = |values: &M::Values| {
            let mut columns = store.columns_where(values, Presence::Present);
            columns.retain(|column| !is_supplied_later(column));
            columns
        };
        if let Some(values) = values {
            let columns = unsupplied(&values);
            self.row = Some(store.overlay(self.row.as_ref().unwrap_or(&values), Some(&values), &columns));
            self.notes
                .iter_mut()
                .flat_map(|note| &mut note.supplies)
                .for_each(|it| it.retain(|column| !columns.contains(column)));
            self.notes.push(Note { at, supplies: Some(columns) });
            self.notes.retain(|note| note.supplies.as_ref().is_none_or(|columns| !columns.is_empty()));
        } else {
            let row = self.row.take().filter(|_| !later.is_empty());
            self.row = row.map(|row| store.overlay(&row, None, &unsupplied(&row)));
            self.notes = vec![Note { at, supplies: None }];
        }
        self.notes.extend(later);
    }
}
