//! SCD type 2: a row for each version of a key.
//!
//! The rows imply most events: a version stands for an event at its start, and an end that no version follows
//! stands for a delete. Notes hold the rest: every event of a version that has several, events that inherited
//! values, and deletes that closed nothing. The usual event, new and in order, needs none.
//!
//! The fold resumes just before a new event and replays the stored events after it, until they come out as they
//! did before. So it holds one version at a time, however many the key has.

use std::cmp::Ordering::{Equal, Greater, Less};

use super::model::{are_same, inherit};
use super::{Event, Fold, FoldCounts, Mode, Model};

pub struct Version<M: Model> {
    pub id: M::Id,
    pub start: M::Sequence,
    pub end: Option<M::Sequence>,
    pub values: M::Values,
}

pub struct Note<M: Model> {
    pub id: M::Id,
    pub at: M::Sequence,
    /// The event's values as they arrived. `None` for a delete.
    pub given: Option<M::Values>,
    /// The same, with absent values filled in from the previous event.
    pub shown: Option<M::Values>,
}

/// Which one of a key's versions or notes to find.
pub enum Find<'a, S> {
    First,
    Last,
    FirstFrom(&'a S),
    FirstAfter(&'a S),
    LastBefore(&'a S),
}

/// One key's versions and notes. The `find` methods never see the fold's own writes.
pub trait Store: Model + Sized {
    /// Whether the tracked columns are equal.
    fn are_same_version(&self, left: &Self::Values, right: &Self::Values) -> bool;

    /// Whether the table has columns that no event fills. Merging two versions would lose their values.
    fn has_extra_columns(&self) -> bool;

    fn find_version(&mut self, find: Find<Self::Sequence>) -> Option<Version<Self>>;

    fn find_note(&mut self, find: Find<Self::Sequence>) -> Option<Note<Self>>;

    /// Updates the one with this id, or inserts if there is no id.
    fn write_version(
        &mut self,
        id: Option<Self::Id>,
        start: &Self::Sequence,
        end: Option<&Self::Sequence>,
        values: &Self::Values,
    ) -> Result<(), Self::Error>;

    /// Updates the one with this id, or inserts if there is no id.
    /// `values` are a [`Note`]'s `given` and `shown`, or `None` for a delete.
    fn write_note(
        &mut self,
        id: Option<Self::Id>,
        at: &Self::Sequence,
        values: Option<(&Self::Values, &Self::Values)>,
    ) -> Result<(), Self::Error>;
}

/// An event, with the note and the version that are stored at its sequence.
struct Slot<M: Model> {
    at: M::Sequence,
    given: Option<M::Values>,
    note: Option<Note<M>>,
    version: Option<Version<M>>,
}

/// Reads the stored events in order, from some sequence on. `version` and `note` are the next ones.
struct StoredEvents<M: Model> {
    version: Option<Version<M>>,
    note: Option<Note<M>>,
    /// The end of the last version that was entered: `Some(None)` if it is open.
    end: Option<Option<M::Sequence>>,
}

/// The version being built.
struct Draft<M: Model> {
    start: M::Sequence,
    shown: M::Values,
    /// The stored row that it will be written to, which keeps its surrogate key.
    row: Option<Version<M>>,
    /// The values of its first event, while the row may be the only record of that event.
    implied_event: Option<M::Values>,
}

pub struct Versions<M: Model> {
    mode: Mode,
    /// `None` while no replay is under way, because the stored rows are right.
    past: Option<StoredEvents<M>>,
    draft: Option<Draft<M>>,
    /// The newest event, held back in case another has the same sequence.
    pending: Option<Slot<M>>,
    /// In a rebuild, a stored version whose first events weren't given again, and whose period holds the next event.
    lacks_start: Option<Version<M>>,
    counts: FoldCounts,
}

impl<M: Store> Fold<M> for Versions<M> {
    fn begin(store: &mut M, mode: Mode) -> Self {
        let whole = || StoredEvents {
            version: store.find_version(Find::First),
            note: store.find_note(Find::First),
            end: None,
        };
        Self {
            mode,
            past: (mode == Mode::Rebuild).then(whole),
            draft: None,
            pending: None,
            lacks_start: None,
            counts: FoldCounts::default(),
        }
    }

    fn push(&mut self, store: &mut M, event: Event<M>) -> Result<(), M::Error> {
        if self.pending.as_ref().is_none_or(|pending| store.order(&pending.at, &event.at) != Equal) {
            self.replay(store, Some(&event.at))?;
            if self.past.is_none() {
                self.resume(store, &event.at);
            }
            let past = self.past.as_mut().expect("just resumed");
            let is_stored = past.next_sequence(store).is_some_and(|at| store.order(&at, &event.at) == Equal);
            let stored = is_stored.then(|| past.take(store, event.at.clone())).flatten();
            if stored.is_none() || self.mode == Mode::Rebuild {
                let (note, mut version) = stored.map_or((None, None), |slot| (slot.note, slot.version));
                if let Some(row) = self.lacks_start.take() {
                    // If the event shows that it is the same version, it keeps its surrogate key.
                    let is_same =
                        event.values.as_ref().is_some_and(|it| store.are_same_version(&row.values, it));
                    if is_same && version.is_none() {
                        version = Some(row)
                    } else {
                        store.delete_row(row.id)?
                    }
                }
                self.pending = Some(Slot { at: event.at, given: event.values, note, version });
                return Ok(());
            }
            self.pending = stored;
        }
        let pending = self.pending.as_mut().expect("an event with this sequence");
        let given = event.values.map(|values| inherit(store, &values, pending.given.as_ref()));
        self.counts.ties += u64::from(!are_same(store, &given, &pending.given));
        pending.given = given;
        Ok(())
    }

    fn finish(mut self, store: &mut M) -> Result<FoldCounts, M::Error> {
        self.replay(store, None)?;
        self.write_draft(store, None)?;
        Ok(self.counts)
    }
}

impl<M: Store> Versions<M> {
    /// Loads the state just before `at` from the store.
    fn resume(&mut self, store: &mut M, at: &M::Sequence) {
        let (before, version) = match store.find_version(Find::Last) {
            Some(last) if store.order(&last.start, at) != Less => {
                let next = if store.order(&last.start, at) == Equal {
                    Some(last)
                } else {
                    store.find_version(Find::FirstFrom(at))
                };
                (store.find_version(Find::LastBefore(at)), next)
            }
            last => (last, None),
        };
        let note = store.find_note(Find::FirstFrom(at));
        let current = before.filter(|row| row.end.as_ref().is_none_or(|end| store.order(end, at) != Less));
        self.past = Some(StoredEvents { version, end: current.as_ref().map(|row| row.end.clone()), note });
        self.draft = current.map(|row| {
            // The row shows its last event's values, which may be those of an event after `at`.
            let next = self.past.as_ref().and_then(|past| past.note.as_ref());
            let goes_on = next
                .is_some_and(|next| row.end.as_ref().is_none_or(|end| store.order(&next.at, end) == Less));
            let last = goes_on.then(|| store.find_note(Find::LastBefore(at))).flatten();
            let last =
                last.filter(|note| store.order(&note.at, &row.start) != Less).and_then(|note| note.shown);
            let shown = last.unwrap_or_else(|| row.values.clone());
            Draft { start: row.start.clone(), shown, implied_event: Some(row.values.clone()), row: Some(row) }
        });
    }

    /// Applies the pending event, and then the stored ones before `until` for as long as that changes anything.
    fn replay(&mut self, store: &mut M, until: Option<&M::Sequence>) -> Result<(), M::Error> {
        if let Some(slot) = self.pending.take() {
            self.apply(store, slot)?;
        }
        while let Some(past) = &mut self.past {
            let is_due = |at: &M::Sequence| until.is_none_or(|until| store.order(at, until) == Less);
            let Some(at) = past.next_sequence(store).filter(is_due) else { break };
            let Some(slot) = past.take(store, at) else { continue };
            if self.mode == Mode::Rebuild {
                self.counts.lost += 1;
                slot.note.map_or(Ok(()), |note| store.delete_note(note.id))?;
                let Some(row) = slot.version else { continue };
                let lasts_past = |at| row.end.as_ref().is_none_or(|end| store.order(end, at) == Greater);
                if until.is_some_and(lasts_past) && self.lacks_start.is_none() {
                    self.lacks_start = Some(row)
                } else {
                    store.delete_row(row.id)?
                }
                continue;
            }
            let stored = slot.note.as_ref().map_or(&slot.given, |note| &note.shown).clone();
            let begins_as_stored = slot.version.is_some() || slot.given.is_none();
            let begins_anew = self.apply(store, slot)?;
            if begins_anew
                && begins_as_stored
                && are_same(store, &stored, &self.draft.as_ref().map(|draft| draft.shown.clone()))
            {
                (self.past, self.draft) = (None, None);
            }
        }
        Ok(())
    }

    /// Adds the event to the draft, or starts a new one. Returns whether it ended the previous version.
    fn apply(&mut self, store: &mut M, slot: Slot<M>) -> Result<bool, M::Error> {
        let Slot { at, given, note, version } = slot;
        let shown =
            given.as_ref().map(|given| inherit(store, given, self.draft.as_ref().map(|draft| &draft.shown)));
        let is_same_version = matches!((&self.draft, &shown), (Some(draft), Some(shown)) if store.are_same_version(&draft.shown, shown))
            && !version.as_ref().is_some_and(|next| self.is_kept_apart(store, next));
        let is_implied = match &given {
            Some(_) => !is_same_version && are_same(store, &given, &shown),
            None => self.draft.is_some(),
        };
        let is_up_to_date =
            |note: &Note<M>| are_same(store, &note.given, &given) && are_same(store, &note.shown, &shown);
        if !note.as_ref().map_or(is_implied, is_up_to_date) {
            store.write_note(note.as_ref().map(|note| note.id), &at, given.as_ref().zip(shown.as_ref()))?;
        }

        let (mut draft, mut version) = (None, version);
        match (self.draft.as_mut().filter(|_| is_same_version), shown) {
            (Some(draft), Some(shown)) => {
                draft.note_first_event(store)?;
                draft.shown = shown;
                draft.row = draft.row.take().or_else(|| version.take());
            }
            (_, Some(shown)) => {
                let implied_event = (is_implied && note.is_none()).then(|| shown.clone());
                draft = Some(Draft { start: at.clone(), shown, row: version.take(), implied_event });
            }
            (_, None) => {}
        }
        version.map_or(Ok(()), |row| store.delete_row(row.id))?;
        if !is_same_version {
            self.write_draft(store, Some(&at))?;
            self.draft = draft;
        }
        Ok(!is_same_version)
    }

    /// Whether `next` must stay a separate version although its tracked columns equal the draft's. In an adopted
    /// table, the two rows may differ in columns that no event fills.
    fn is_kept_apart(&self, store: &M, next: &Version<M>) -> bool {
        let Some(row) = self.draft.as_ref().and_then(|draft| draft.row.as_ref()) else { return false };
        store.has_extra_columns()
            && row.end.as_ref().is_some_and(|end| store.order(end, &next.start) == Equal)
            && store.are_same_version(&row.values, &next.values)
    }

    fn write_draft(&mut self, store: &mut M, end: Option<&M::Sequence>) -> Result<(), M::Error> {
        let Some(draft) = self.draft.take() else { return Ok(()) };
        let is_unchanged = |row: &Version<M>| {
            let has_same_end = match (&row.end, end) {
                (Some(old), Some(new)) => store.order(old, new) == Equal,
                (old, new) => old.is_none() && new.is_none(),
            };
            has_same_end
                && store.order(&row.start, &draft.start) == Equal
                && store.are_identical(&row.values, &draft.shown)
        };
        if draft.row.as_ref().is_some_and(is_unchanged) {
            return Ok(());
        }
        store.write_version(draft.row.map(|row| row.id), &draft.start, end, &draft.shown)
    }
}

impl<M: Store> Draft<M> {
    /// Writes a note of the version's first event, as the row is about to show a later event's values.
    fn note_first_event(&mut self, store: &mut M) -> Result<(), M::Error> {
        let Some(values) = self.implied_event.take() else { return Ok(()) };
        let stored = self.row.as_ref().and_then(|_| store.find_note(Find::FirstFrom(&self.start)));
        if stored.is_some_and(|note| store.order(&note.at, &self.start) == Equal) {
            return Ok(());
        }
        store.write_note(None, &self.start, Some((&values, &values)))
    }
}

impl<M: Store> StoredEvents<M> {
    fn next_sequence(&self, store: &M) -> Option<M::Sequence> {
        let candidates = [
            self.version.as_ref().map(|row| &row.start),
            self.note.as_ref().map(|note| &note.at),
            self.end.as_ref().and_then(Option::as_ref),
        ];
        candidates.into_iter().flatten().min_by(|left, right| store.order(left, right)).cloned()
    }

    /// Consumes the stored event at `at`, which must be the next sequence.
    /// `None` for a note whose version someone has deleted by hand.
    fn take(&mut self, store: &mut M, at: M::Sequence) -> Option<Slot<M>> {
        let version = self.version.take_if(|row| store.order(&row.start, &at) == Equal);
        let note = self.note.take_if(|note| store.order(&note.at, &at) == Equal);
        let ends = self
            .end
            .take_if(|end| end.as_ref().is_some_and(|end| store.order(end, &at) != Greater))
            .is_some();
        if let Some(row) = &version {
            self.end = Some(row.end.clone());
            self.version = store.find_version(Find::FirstAfter(&at));
        }
        if note.is_some() {
            self.note = store.find_note(Find::FirstAfter(&at));
        }
        let given = match (note.as_ref().map(|note| &note.given), &version) {
            (Some(Some(given)), _) if self.end.is_some() => Some(given.clone()),
            (_, Some(row)) => Some(row.values.clone()),
            (Some(Some(_)), None) if !ends => return None,
            _ => None,
        };
        Some(Slot { at, given, note, version })
    }
}
