//! Telling when a delete and an insert are one row's move to another partition.

use super::ChangeKind;
use crate::pg::lock::Mode;
use crate::pg::{Digester, RelationKind, Sql, Table, Tuple, worker};

/// Set in the steps of both halves of a move.
pub(super) const MOVED: i64 = 4;

/// Set in the step of an insert that may be the row that has just left another partition.
const PERHAPS_MOVED: i64 = 8;

pub fn is_perhaps_moved(step: i64) -> bool {
    step & PERHAPS_MOVED != 0
}

/// What a partition's trigger can know of moves within a source.
pub(super) enum Sight {
    /// The source has no partitions, so a row that arrives is new to it.
    NoMoves,
    Whole,
    /// The source is itself a partition. One command can move a row out of it, and then another in.
    Partial,
    /// Logical replication sends a move as a plain delete and insert.
    Replicated(Likeness),
}

impl Sight {
    pub fn of(source: Table, partition: Table) -> Self {
        if source.kind() != RelationKind::PartitionedTable {
            Self::NoMoves
        } else if worker::is_subscriber() {
            Self::Replicated(Likeness::of(source, partition))
        } else if source.ancestors().is_empty() {
            Self::Whole
        } else {
            Self::Partial
        }
    }
}

/// What a moved row has in common with its former self: columns that decide no partition.
pub(super) struct Likeness {
    columns: Digester,
    evidence: Evidence,
}

enum Evidence {
    /// They are the rest of the primary key.
    Key,
    /// The whole key decides the partition, and so differs. They are all the others.
    SpentKey,
    /// There is no key. They are all the others.
    Keyless,
}

impl Likeness {
    fn of(source: Table, partition: Table) -> Self {
        let deciding: Vec<String> = Sql::catalog(
            "SELECT attname::text FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (objid, objsubid)
             WHERE classid = 'pg_class'::regclass AND refobjid = objid AND deptype = 'i'
               AND objid = ANY (ARRAY(SELECT relid::oid FROM pg_partition_tree($1)))",
        )
        .bind(source)
        .column();
        let (key, mut names) = (source.open(Mode::AccessShare).primary_key(), Vec::new());
        names.extend(source.columns().into_iter().map(|it| it.name).filter(|it| !deciding.contains(it)));
        let evidence = if key.is_empty() {
            Evidence::Keyless
        } else if names.iter().any(|name| key.contains(name)) {
            names.retain(|name| key.contains(name));
            Evidence::Key
        } else {
            Evidence::SpentKey
        };
        Self { columns: Digester::new(partition, &names), evidence }
    }

    /// The mark of an insert that follows a delete from another partition.
    fn mark(&self, left: &[Option<i64>], row: Tuple) -> i64 {
        let arrived = self.columns.digest(row);
        let shares_a_value = || left.iter().zip(&arrived).any(|(old, new)| old.is_some() && old == new);
        match self.evidence {
            Evidence::Key if left == arrived => MOVED,
            Evidence::SpentKey | Evidence::Keyless if left == arrived => PERHAPS_MOVED,
            Evidence::Keyless if shares_a_value() => PERHAPS_MOVED,
            _ => 0,
        }
    }
}

/// A batch's deletes whose inserts may be yet to come. Between the halves, other triggers can run commands of
/// their own, and one can suppress the insert.
#[derive(Default)]
pub(super) struct Moves {
    /// The commands that have moved a row out. One that was rolled back does no harm, as no other gets its id.
    commands: Vec<u32>,
    pub departure: Option<Departure>,
}

/// The last replicated delete.
#[derive(Clone)]
pub(super) struct Departure {
    /// The place that its insert would have in the batch.
    place: i64,
    partition: Table,
    likeness: Vec<Option<i64>>,
}

impl Moves {
    /// Whether the change before this `place` may yet turn out to be half of a move.
    #[inline]
    pub fn awaits(&self, place: i64) -> bool {
        self.departure.as_ref().is_some_and(|it| it.place == place)
    }

    /// The mark for the step of the change of `table` at this `place`.
    #[inline]
    pub fn mark(&mut self, sight: &Sight, table: Table, place: i64, kind: ChangeKind, row: Tuple) -> i64 {
        let (is_marked, mark) = match (sight, kind) {
            (Sight::NoMoves, _) | (_, ChangeKind::Preimage | ChangeKind::Postimage) => return 0,
            (Sight::Whole, ChangeKind::Delete) => (self.departs(row), MOVED),
            (Sight::Whole, ChangeKind::Insert) => (self.arrives(row), MOVED),
            (Sight::Partial, ChangeKind::Delete) => (self.departs(row), 0),
            (Sight::Partial, ChangeKind::Insert) => (self.arrives(row), PERHAPS_MOVED),
            (Sight::Replicated(likeness), ChangeKind::Delete) => {
                let likeness = likeness.columns.digest(row);
                self.departure = Some(Departure { place: place + 1, partition: table, likeness });
                return 0;
            }
            (Sight::Replicated(likeness), ChangeKind::Insert) => {
                let left = self.departure.take().filter(|it| it.place == place && it.partition != table);
                return left.map_or(0, |left| likeness.mark(&left.likeness, row));
            }
        };
        if is_marked { mark } else { 0 }
    }

    fn departs(&mut self, row: Tuple) -> bool {
        let command = row.moved_by();
        self.commands.extend(command.filter(|command| !self.commands.contains(command)));
        command.is_some()
    }

    fn arrives(&mut self, row: Tuple) -> bool {
        let at = self.commands.iter().position(|&command| row.inserted_by() == Some(command));
        at.map(|at| self.commands.swap_remove(at)).is_some()
    }
}
