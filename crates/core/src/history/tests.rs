//! Both folds against a naive model that sees all events at once.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::convert::Infallible;

use super::latest::{self, Latest};
use super::versions::{self, Find, Version, Versions};
use super::{Event, Fold, FoldCounts, Mode, Model, Presence};

/// A key, a tracked column, an untracked one, and the event's sequence.
type Values = [Option<u64>; 4];
type Sample = (u64, Option<Values>);
type Interval = (u64, Option<u64>, Values);

/// NULL where that is ignored, and otherwise a placeholder.
fn absent(ignores_nulls: bool) -> Option<u64> {
    (!ignores_nulls).then_some(99)
}

#[derive(Clone, Default)]
struct Tables {
    rows: BTreeMap<u64, Interval>,
    version_notes: BTreeMap<u64, (u64, Option<(Values, Values)>)>,
    latest_notes: BTreeMap<u64, (u64, Option<Vec<usize>>)>,
}

/// Reads from `before` and writes to `after`, as a snapshot makes the real store do.
#[derive(Default)]
struct Memory {
    ignores_nulls: bool,
    has_sequence_column: bool,
    before: Tables,
    after: Tables,
    last_id: u64,
    written: Vec<u64>,
}

impl Memory {
    fn id(&mut self, id: Option<u64>) -> u64 {
        self.last_id += 1;
        let id = id.unwrap_or(self.last_id);
        assert!(!self.written.contains(&id), "written twice");
        self.written.push(id);
        id
    }

    fn fold<F: Fold<Self>>(&mut self, mode: Mode, events: &[Sample]) -> FoldCounts {
        let mut events = events.to_vec();
        events.sort_by_key(|event| event.0);
        self.written.clear();
        let mut fold = F::begin(self, mode);
        events.into_iter().for_each(|(at, values)| fold.push(self, Event { at, values }).unwrap());
        let counts = fold.finish(self).unwrap();
        self.before = self.after.clone();
        counts
    }

    fn rows(&self) -> Vec<Interval> {
        let mut rows: Vec<_> = self.after.rows.values().copied().collect();
        rows.sort();
        rows
    }
}

fn find<T: Clone>(items: &BTreeMap<u64, T>, at: impl Fn(&T) -> u64, find: Find<u64>) -> Option<(u64, T)> {
    let mut items: Vec<_> = items.iter().map(|(id, item)| (*id, item.clone())).collect();
    items.sort_by_key(|(_, item)| at(item));
    let mut items = items.into_iter();
    match find {
        Find::First => items.next(),
        Find::Last => items.next_back(),
        Find::FirstFrom(bound) => items.find(|(_, item)| at(item) >= *bound),
        Find::FirstAfter(bound) => items.find(|(_, item)| at(item) > *bound),
        Find::LastBefore(bound) => items.rfind(|(_, item)| at(item) < *bound),
    }
}

impl Model for Memory {
    type Sequence = u64;
    type Values = Values;
    type Id = u64;
    type Error = Infallible;

    fn order(&self, left: &u64, right: &u64) -> Ordering {
        left.cmp(right)
    }

    fn are_identical(&self, left: &Values, right: &Values) -> bool {
        left == right
    }

    fn ignores_nulls(&self) -> bool {
        self.ignores_nulls
    }

    fn columns_where(&self, values: &Values, presence: Presence) -> Vec<usize> {
        (0..4)
            .filter(|&at| (values[at] == absent(self.ignores_nulls)) == (presence == Presence::Absent))
            .collect()
    }

    fn overlay(&self, base: &Values, other: Option<&Values>, columns: &[usize]) -> Values {
        std::array::from_fn(|at| {
            if columns.contains(&at) {
                other.map_or(absent(self.ignores_nulls), |other| other[at])
            } else {
                base[at]
            }
        })
    }

    fn delete_row(&mut self, id: u64) -> Result<(), Infallible> {
        self.id(Some(id));
        self.after.rows.remove(&id);
        Ok(())
    }

    fn delete_note(&mut self, id: u64) -> Result<(), Infallible> {
        self.id(Some(id));
        self.after.version_notes.remove(&id);
        self.after.latest_notes.remove(&id);
        Ok(())
    }
}

impl versions::Store for Memory {
    fn are_same_version(&self, left: &Values, right: &Values) -> bool {
        left[1] == right[1]
    }

    fn has_extra_columns(&self) -> bool {
        true
    }

    fn find_version(&mut self, which: Find<u64>) -> Option<Version<Self>> {
        find(&self.before.rows, |row| row.0, which).map(|(id, (start, end, values))| Version {
            id,
            start,
            end,
            values,
        })
    }

    fn find_note(&mut self, which: Find<u64>) -> Option<versions::Note<Self>> {
        let (id, (at, values)) = find(&self.before.version_notes, |note| note.0, which)?;
        let (given, shown) = values.unzip();
        Some(versions::Note { id, at, given, shown })
    }

    fn write_version(
        &mut self,
        id: Option<u64>,
        start: &u64,
        end: Option<&u64>,
        values: &Values,
    ) -> Result<(), Infallible> {
        let id = self.id(id);
        self.after.rows.insert(id, (*start, end.copied(), *values));
        Ok(())
    }

    fn write_note(
        &mut self,
        id: Option<u64>,
        at: &u64,
        values: Option<(&Values, &Values)>,
    ) -> Result<(), Infallible> {
        assert!(
            id.is_some() || self.after.version_notes.values().all(|note| note.0 != *at),
            "two notes at {at}"
        );
        let id = self.id(id);
        self.after.version_notes.insert(id, (*at, values.map(|(given, shown)| (*given, *shown))));
        Ok(())
    }
}

impl latest::Store for Memory {
    fn find_row(&mut self) -> Option<(u64, Values)> {
        self.before.rows.first_key_value().map(|(id, row)| (*id, row.2))
    }

    fn find_notes(&mut self) -> Vec<(u64, latest::Note<Self>)> {
        let notes = self.before.latest_notes.clone().into_iter();
        let mut notes: Vec<_> =
            notes.map(|(id, (at, supplies))| (id, latest::Note { at, supplies })).collect();
        notes.sort_by_key(|(_, note): &(_, latest::Note<Self>)| (note.at, note.supplies.is_some()));
        notes
    }

    fn sequence_of(&self, values: &Values) -> Option<u64> {
        values[3].filter(|_| self.has_sequence_column)
    }

    fn is_needless(&self, _: &latest::Note<Self>) -> bool {
        false
    }

    fn write_row(&mut self, id: Option<u64>, values: &Values) -> Result<(), Infallible> {
        versions::Store::write_version(self, id, &0, None, values)
    }

    fn write_note(&mut self, id: Option<u64>, note: &latest::Note<Self>) -> Result<(), Infallible> {
        let id = self.id(id);
        self.after.latest_notes.insert(id, (note.at, note.supplies.clone()));
        Ok(())
    }
}

/// The versions that `events`, in order of arrival, should give.
fn naive(events: &[Sample], ignores_nulls: bool) -> Vec<Interval> {
    let fill = |given: Values, previous: Option<Values>| -> Values {
        std::array::from_fn(|at| previous.filter(|_| given[at] == absent(ignores_nulls)).unwrap_or(given)[at])
    };
    let mut timeline: BTreeMap<u64, Option<Values>> = BTreeMap::new();
    for &(at, values) in events {
        let earlier = timeline.get(&at).copied().flatten();
        timeline.insert(at, values.map(|values| fill(values, earlier)));
    }
    let mut versions: Vec<Interval> = Vec::new();
    for (at, values) in timeline {
        let open = versions.last_mut().filter(|version| version.1.is_none());
        let values = values.map(|values| fill(values, open.as_ref().map(|version| version.2)));
        match (open, values) {
            (Some(open), Some(values)) if open.2[1] == values[1] => open.2 = values,
            (open, values) => {
                open.into_iter().for_each(|open| open.1 = Some(at));
                versions.extend(values.map(|values| (at, None, values)));
            }
        }
    }
    versions
}

fn check<F: Fold<Memory>>(expected: impl Fn(&[Sample], bool) -> Vec<Interval>) {
    let mut state = 0x9E37_79B9_7F4A_7C15_u64;
    let mut below = |bound: u64| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state % bound
    };
    for case in 0..20_000 {
        let (ignores_nulls, is_partial) = (case % 2 == 0, case % 2 == 0 || case % 3 == 0);
        let mut store = Memory { ignores_nulls, has_sequence_column: case % 4 == 1, ..Memory::default() };
        let mut events: Vec<Sample> = Vec::new();
        for _ in 0..6 {
            let seen = events.len();
            for _ in 0..below(4) {
                let at = below(14);
                let mut value = || {
                    if is_partial && below(3) == 0 { absent(ignores_nulls) } else { below(4).checked_sub(1) }
                };
                let values = [Some(1), value(), value(), Some(at)];
                // With absent values, type 1 can't bring back what a delete has cleared, so deletes tie with no update.
                let is_delete = if is_partial { (at + case) % 5 == 0 } else { below(5) == 0 };
                events.push((at, (!is_delete).then_some(values)));
            }
            store.fold::<F>(Mode::Merge, &events[seen..]);
            assert_eq!(store.rows(), expected(&events, ignores_nulls), "case {case}: {events:?}");
        }

        let rows = store.after.rows.clone();
        assert_eq!(store.fold::<F>(Mode::Rebuild, &events).lost, 0, "case {case}");
        assert_eq!(store.after.rows, rows, "case {case}: a rebuild keeps rows that are right");
        let rest = &events[events.len() / 2..];
        let lost = store.fold::<F>(Mode::Rebuild, rest).lost;
        assert_eq!(store.rows(), expected(rest, ignores_nulls), "case {case}: {events:?}");
        let has_every_sequence = events.iter().all(|event| rest.iter().any(|kept| kept.0 == event.0));
        assert!(lost == 0 || !has_every_sequence, "case {case}");
    }
}

#[test]
fn versions_depend_only_on_the_set_of_events() {
    check::<Versions<Memory>>(naive);
}

#[test]
fn the_latest_row_depends_only_on_the_set_of_events() {
    check::<Latest<Memory>>(|events, ignores_nulls| {
        let current = naive(events, ignores_nulls).into_iter().filter(|version| version.1.is_none());
        current.map(|version| (0, None, version.2)).collect()
    });
}

#[test]
fn events_in_order_need_no_notes() {
    let mut store = Memory::default();
    for (at, value) in [(1, Some(1)), (2, Some(2)), (3, None), (4, Some(2))] {
        store.fold::<Versions<Memory>>(
            Mode::Merge,
            &[(at, value.map(|value| [Some(1), Some(value), None, None]))],
        );
    }
    assert_eq!((store.rows().len(), store.after.version_notes.len()), (3, 0));
}
