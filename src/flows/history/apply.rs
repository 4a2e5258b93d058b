//! Feeding sorted events to a fold for each key, and refusing those that can't be folded.

use std::cell::RefCell;
use std::rc::Rc;

use weir_core::history::latest::{self, Latest};
use weir_core::history::text_order::{self, SortProblem};
use weir_core::history::versions::Versions;
use weir_core::history::{Event, Fold, Mode, Model};

use super::dropped_columns::Restorer;
use super::events::{EventKind, Events, Incoming};
use super::inspect::DryRun;
use super::plan::TableLayout;
use super::store::Store;
use crate::catalog::Dataset;
use crate::error::{Error, Result, SqlState};
use crate::pg::{Comparator, Row, Scalar, ToValue, Value};
use crate::writer::{Writer, Written};

/// How many rows of one key may remain while a group is netted. Each is held in memory and compared with the others.
const MAX_IMAGES: usize = 1000;

/// How one sorted stream of events is to be applied to the table.
pub struct Job<'a> {
    pub dataset: &'a Dataset,
    pub layout: &'a TableLayout,
    pub mode: Mode,
    /// Makes a key that comes twice in one group an error.
    pub is_snapshot: bool,
    /// For a mirror whose target has other flows, the version after which its groups have sequences of their own.
    pub shared_after: Option<i64>,
    /// In a comparison, a key with no event from this sequence on was loaded by a `once` flow, and isn't deleted.
    pub spares_before: Option<Scalar>,
    /// See [`super::shape::HistoryState::samples`].
    pub samples: &'a mut Vec<String>,
    pub restorer: Restorer,
    /// For `weir.verify`: the writes are recorded here instead of being made.
    pub dry_run: Option<Rc<RefCell<DryRun>>>,
}

#[derive(Default)]
pub struct Applied {
    pub events: u64,
    /// The rows that expectations kept out.
    pub discarded: u64,
    pub written: Written,
    pub ties: u64,
    /// In a rebuild, a key that had events which didn't come again.
    pub lost: Option<String>,
}

impl Job<'_> {
    pub fn apply(self, mut events: Events) -> Result<Applied> {
        let mut store = Store::open(self.dataset, self.layout)?;
        if let Some(dry_run) = self.dry_run.clone() {
            store.start_dry_run(Writer::dry_run(move |old, new| dry_run.borrow_mut().record(old, new)));
        }
        if self.layout.shape.validity.is_some() {
            return Folding::<Versions<_>>::new(self, store).run(&events);
        }
        store.keeps_latest_notes = !self.is_snapshot;
        self.truncate(&mut store, &mut events)?;
        Folding::<Latest<_>>::new(self, store).run(&events)
    }

    /// A truncate deletes every key. Its sequence is stored as a note whose key is all NULL.
    fn truncate(&self, store: &mut Store, events: &mut Events) -> Result {
        let stored = latest::Store::find_notes(store).pop();
        store.truncated_at = stored.as_ref().map(|(_, note)| note.at.clone());
        let Some(truncate) = events.may_truncate.then(|| events.last_truncate()).flatten() else {
            return Ok(());
        };
        let at = Scalar::new(truncate.value("sequence"));
        if at.value().is_null() {
            let row = truncate.into_row();
            return Err(self.bad_event(
                "is a truncate with a null sequence",
                &row.values()[..self.layout.columns.len()],
            ));
        }
        if store.truncated_at.as_ref().is_none_or(|earlier| store.order(earlier, &at).is_le()) {
            let note = latest::Note { at: at.clone(), supplies: None };
            latest::Store::write_note(store, stored.map(|(id, _)| id), &note)?;
            store.truncated_at = Some(at);
            events.apply_truncate(&truncate);
        }
        Ok(())
    }

    fn check(&mut self, event: &Incoming) -> Result {
        // A later row of the group may cancel this one, so a group's key is checked when the group ends.
        if event.group.is_none() && self.lacks_key(event.values) {
            return Err(self.bad_event("has a null key", event.values));
        } else if event.sequence.is_null() {
            return Err(self.bad_event("has a null sequence", event.values));
        }
        let mut texts = event.texts.iter().enumerate();
        texts.try_for_each(|(part, text)| self.check_text_order(part, &text.get::<String>()))
    }

    fn lacks_key(&self, values: &[Value]) -> bool {
        values[..self.layout.shape.key_count].iter().all(|value| value.is_null())
    }

    /// Refuses a part of a text sequence that would sort wrongly, such as "10" before "9".
    fn check_text_order(&mut self, part: usize, text: &str) -> Result {
        if self.samples.len() <= part {
            self.samples.push(text.to_owned());
        }
        let sample = &self.samples[part];
        let sorts_before = |left: &str, right: &str| {
            let order = Comparator::new(&self.layout.texts[part]).expect("text has an order");
            order.compare(left.to_row().value(0), right.to_row().value(0)).is_lt()
        };
        let (detail, cast) = match text_order::check(text, sample, sorts_before) {
            Ok(()) => return Ok(()),
            Err(SortProblem::DateOrder) => (
                format!("\"{text}\" does not run from the year down."),
                "to_timestamp(column, 'MM-DD-YYYY HH24:MI:SS')",
            ),
            Err(SortProblem::Padding) if text == sample => {
                (format!("\"{text}\" is negative."), "column::numeric")
            }
            Err(SortProblem::Padding) => (
                format!("\"{text}\" and \"{sample}\" are not spelt alike."),
                "column::bigint or column::timestamptz",
            ),
        };
        let message = format!("the sequence of {} is text that would sort wrongly", self.dataset.table);
        Err(Error::new(SqlState::ERRCODE_DATATYPE_MISMATCH, message)
            .detail(detail)
            .hint(format!("Cast it, as in {cast}. To change a flow that exists, pass replace => true.")))
    }

    fn bad_event(&self, fault: &str, values: &[Value]) -> Error {
        let what = if self.is_snapshot { "a row" } else { "an event" };
        Error::new(SqlState::ERRCODE_NOT_NULL_VIOLATION, format!("{what} for {} {fault}", self.dataset.table))
            .detail(format!("Failing row contains {}. Nothing was applied.", self.describe(values)))
            .hint(
                "Set such rows aside with weir.add_expectation and on_violation => 'drop' or 'quarantine', or mend \
                 them in a query and define the flow again with replace => true.",
            )
    }

    fn describe(&self, values: &[Value]) -> String {
        crate::flow::text::show_row(&self.layout.shape.names(), values)
    }
}

/// A row of a mirrored table, or of a snapshot, that its group hasn't cancelled.
struct Image {
    values: Row,
    kind: EventKind,
    sign: i32,
}

/// Splits the events by key, nets each group, and gives the result to that key's fold.
struct Folding<'a, F> {
    job: Job<'a>,
    store: Store<'a>,
    /// The present key's fold.
    fold: Option<F>,
    /// The present group's number and sequence, and its rows.
    group: Option<(i64, Scalar)>,
    images: Vec<Image>,
    applied: Applied,
}

impl<'a, F: Fold<Store<'a>>> Folding<'a, F> {
    fn new(job: Job<'a>, store: Store<'a>) -> Self {
        Self { job, store, fold: None, group: None, images: Vec::new(), applied: Applied::default() }
    }

    fn run(mut self, events: &Events) -> Result<Applied> {
        events.for_each(|event| self.take(&event))?;
        self.finish_key()?;
        Ok(Applied { written: self.store.finish()?, ..self.applied })
    }

    #[inline]
    fn take(&mut self, event: &Incoming) -> Result {
        if event.kind != EventKind::Visit {
            // A row that leaves can't make a mirror fail: it has failed already, or was left out when it came.
            match self.job.check(event) {
                Err(_) if event.sign < 0 => return Ok(()),
                checked => checked?,
            }
        }
        let values = Row::new(event.values);
        if self.fold.is_none() || !self.store.is_at(event.values) {
            self.finish_key()?;
            self.store.begin_key(values.clone());
            self.job.restorer.begin_key();
            self.fold = Some(F::begin(&mut self.store, self.job.mode));
        }
        if event.kind == EventKind::Visit {
            return Ok(());
        }
        self.applied.events += u64::from(event.sign > 0);
        if self.group.as_ref().map(|(number, _)| *number) != event.group {
            self.finish_group()?;
            self.group = event.group.map(|number| (number, Scalar::new(event.sequence)));
        }
        if event.group.is_none() {
            return self
                .push(Scalar::new(event.sequence), (event.kind == EventKind::Upsert).then_some(values));
        }
        let image = Image { values, kind: event.kind, sign: event.sign };
        let is_discarded = image.kind == EventKind::Discarded;
        // A row that leaves cancels its arrival. Nested triggers can also log the departure first.
        // `apply_as_delete` may test the kind of change, and so mark only one of the two. That can't happen in group 0,
        // which holds the table's rows at one moment, all as inserts.
        let is_departure = image.sign < 0 && event.group != Some(0);
        let cancels = |it: &Image| {
            it.sign == -image.sign
                && (it.kind == EventKind::Discarded) == is_discarded
                && (it.kind == image.kind || is_departure)
                && it.values.is_identical(&image.values)
        };
        match self.images.iter().rposition(cancels) {
            Some(at) => _ = self.images.remove(at),
            // Any number of rows without a key may be discarded.
            None if is_discarded && self.job.lacks_key(event.values) => {}
            None if self.images.len() < MAX_IMAGES => self.images.push(image),
            // One more departure changes nothing, so duplicates can always be deleted.
            None if is_departure => {}
            None => return Err(self.repeated_key()),
        }
        Ok(())
    }

    fn repeated_key(&self) -> Error {
        let table = self.job.dataset.table;
        let key = self.job.describe(self.store.key_values());
        if self.job.is_snapshot {
            let message = format!("the snapshot for {table} repeats a key");
            return Error::new(SqlState::ERRCODE_UNIQUE_VIOLATION, message)
                .detail(format!("Key {key} comes more than once. Nothing was applied."))
                .hint("Keep one row for each key, as DISTINCT ON does.");
        }
        let message = format!("too many rows in the source of {table} share a key");
        Error::new(SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED, message)
            .detail(format!("Key {key} has more than {MAX_IMAGES} rows at once. Nothing was applied."))
            .hint(
                "A mirror's keys must identify a row, and a log of events needs sequence_by. To get past these \
                 rows, define the flow again with replace => true and a query that leaves them out.",
            )
    }

    /// A group's net effect is the row that it leaves, or else a delete.
    fn finish_group(&mut self) -> Result {
        let Some((number, at)) = self.group.take() else { return Ok(()) };
        let has_discarded =
            self.images.extract_if(.., |image| image.kind == EventKind::Discarded && image.sign > 0).count()
                > 0;
        let arrivals = self.images.iter().filter(|image| image.sign > 0).count();
        if self.job.lacks_key(self.store.key.values()) {
            let arrival = self.images.drain(..).find(|image| image.sign > 0);
            return arrival
                .map_or(Ok(()), |it| Err(self.job.bad_event("has a null key", it.values.values())));
        }
        let has_departures = arrivals < self.images.len();
        let is_new = arrivals == 1 && !has_departures && self.job.mode == Mode::Merge;
        if self.job.is_snapshot && (arrivals > 1 || (is_new && self.store.current_values(None).is_some())) {
            return Err(self.repeated_key());
        }
        self.applied.ties += (arrivals as u64).saturating_sub(1);
        let last = self.images.drain(..).rfind(|image| image.sign > 0);
        match last {
            // A row that is marked as deleted from the start was never there.
            Some(last) if last.kind == EventKind::Delete && number == 0 => Ok(()),
            Some(last) => self.push(at, (last.kind != EventKind::Delete).then_some(last.values)),
            None if has_departures && !has_discarded && !self.has_moved(number, &at) && !self.is_spared() => {
                self.push(at, None)
            }
            None => Ok(()),
        }
    }

    /// See [`Job::spares_before`].
    fn is_spared(&mut self) -> bool {
        self.job.spares_before.as_ref().is_some_and(|began| self.store.first_upsert_from(began).is_none())
    }

    /// Whether the transaction that took the key from this source gave it to one whose flow has run already.
    fn has_moved(&mut self, group: i64, at: &Scalar) -> bool {
        self.job.shared_after.is_some_and(|version| group > version)
            && self.store.first_upsert_from(at).is_some_and(|first| self.store.order(&first, at).is_eq())
    }

    #[inline]
    fn push(&mut self, at: Scalar, mut values: Option<Row>) -> Result {
        let is_before = |truncated_at: &Scalar| self.store.order(&at, truncated_at).is_lt();
        if self.store.truncated_at.as_ref().is_some_and(is_before) {
            return Ok(());
        }
        if self.job.restorer.is_needed() && !self.job.restorer.complete(&mut self.store, &at, &mut values) {
            return Ok(());
        }
        self.fold.as_mut().expect("a key has begun").push(&mut self.store, Event { at, values })
    }

    fn finish_key(&mut self) -> Result {
        self.finish_group()?;
        let Some(fold) = self.fold.take() else { return Ok(()) };
        let counts = fold.finish(&mut self.store)?;
        self.applied.ties += counts.ties;
        if let Some(dry_run) = &self.job.dry_run {
            dry_run.borrow_mut().end_key(self.store.key_values(), &counts);
        }
        if counts.lost > 0 && self.applied.lost.is_none() {
            self.applied.lost = Some(self.job.describe(self.store.key_values()));
        }
        Ok(())
    }
}
