//! Telling when a delete and an insert are one row's move to another partition.

use super::{ChangeKind, MOVED, PERHAPS_MOVED};
use crate::pg::lock::Mode;
use crate::pg::{ColumnHasher, RelationKind, Sql, Table, Tuple, worker};

/// How a partition's trigger recognises a move within the source.
pub(super) enum MoveDetection {
    /// The source has no partitions, so an inserted row is new to it.
    NoMoves,
    /// The old row's header tells of the move, and the command id finds the insert that belongs to it.
    Exact,
    /// The source is itself a partition. One command can move a row out of it, and then another in.
    Uncertain,
    /// Logical replication sends a move as a plain delete and insert.
    Replicated(RowMatcher),
}

impl MoveDetection {
    pub fn of(source: Table, partition: Table) -> Self {
        if source.kind() != RelationKind::PartitionedTable {
            Self::NoMoves
        } else if worker::is_subscriber() {
            Self::Replicated(RowMatcher::of(source, partition))
        } else if source.ancestors().is_empty() {
            Self::Exact
        } else {
            Self::Uncertain
        }
    }
}

/// Guesses whether a replicated insert is the row that was just deleted, by comparing columns outside the partition
/// key.
pub(super) struct RowMatcher {
    columns: ColumnHasher,
    evidence: Evidence,
}

enum Evidence {
    /// The rest of the primary key is compared.
    Key,
    /// The whole primary key is in the partition key, and so differs. All other columns are compared.
    OtherColumns,
    /// There is no primary key. All other columns are compared.
    Keyless,
}

impl RowMatcher {
    fn of(source: Table, partition: Table) -> Self {
        let partition_key: Vec<String> = Sql::catalog(
            "SELECT attname::text FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (objid, objsubid)
             WHERE classid = 'pg_class'::regclass AND refobjid = objid AND deptype = 'i'
               AND objid = ANY (ARRAY(SELECT relid::oid FROM pg_partition_tree($1)))",
        )
        .bind(source)
        .column();
        let key = source.open(Mode::AccessShare).primary_key();
        let mut names: Vec<_> = source.columns().into_iter().map(|it| it.name).collect();
        names.retain(|name| !partition_key.contains(name));
        let evidence = if key.is_empty() {
            Evidence::Keyless
        } else if names.iter().any(|name| key.contains(name)) {
            names.retain(|name| key.contains(name));
            Evidence::Key
        } else {
            Evidence::OtherColumns
        };
        Self { columns: ColumnHasher::new(partition, &names), evidence }
    }

    /// The mark of an insert that follows a delete from another partition.
    fn mark(&self, deleted: &[Option<i64>], row: Tuple) -> i64 {
        let inserted = self.columns.digest(row);
        let shares_a_value = || deleted.iter().zip(&inserted).any(|(old, new)| old.is_some() && old == new);
        match self.evidence {
            Evidence::Key if deleted == inserted => MOVED,
            Evidence::OtherColumns | Evidence::Keyless if deleted == inserted => PERHAPS_MOVED,
            Evidence::Keyless if shares_a_value() => PERHAPS_MOVED,
            _ => 0,
        }
    }
}

/// A batch's deletes that may be the first half of a move. Between the halves, other triggers can run commands of
/// their own, and one can suppress the insert.
#[derive(Default)]
pub(super) struct Moves {
    /// The commands that have moved a row out. One that was rolled back does no harm, as no other gets its id.
    commands: Vec<u32>,
    pub last_delete: Option<ReplicatedDelete>,
}

#[derive(Clone)]
pub(super) struct ReplicatedDelete {
    /// The position in the batch that the matching insert would have.
    position: i64,
    partition: Table,
    digest: Vec<Option<i64>>,
}

impl Moves {
    /// Whether an insert at this position in the batch could turn the previous change into half of a move.
    #[inline]
    pub fn awaits_insert(&self, position: i64) -> bool {
        self.last_delete.as_ref().is_some_and(|it| it.position == position)
    }

    /// The mark for a change of `table` at this position in the batch, or 0.
    #[inline]
    pub fn mark(
        &mut self,
        detection: &MoveDetection,
        table: Table,
        position: i64,
        kind: ChangeKind,
        row: Tuple,
    ) -> i64 {
        match (detection, kind) {
            (MoveDetection::NoMoves, _) | (_, ChangeKind::Preimage | ChangeKind::Postimage) => 0,
            (MoveDetection::Exact, ChangeKind::Delete) if self.note_delete(row) => MOVED,
            (MoveDetection::Exact, ChangeKind::Insert) if self.match_insert(row) => MOVED,
            (MoveDetection::Uncertain, ChangeKind::Insert) if self.match_insert(row) => PERHAPS_MOVED,
            (MoveDetection::Uncertain, ChangeKind::Delete) => {
                self.note_delete(row);
                0
            }
            (MoveDetection::Exact | MoveDetection::Uncertain, _) => 0,
            (MoveDetection::Replicated(matcher), ChangeKind::Delete) => {
                let digest = matcher.columns.digest(row);
                self.last_delete =
                    Some(ReplicatedDelete { position: position + 1, partition: table, digest });
                0
            }
            (MoveDetection::Replicated(matcher), ChangeKind::Insert) => {
                let deleted =
                    self.last_delete.take().filter(|it| it.position == position && it.partition != table);
                deleted.map_or(0, |deleted| matcher.mark(&deleted.digest, row))
            }
        }
    }

    /// Returns whether the deleted row is moving to another partition, and if so notes its command.
    fn note_delete(&mut self, row: Tuple) -> bool {
        let command = row.moved_by();
        self.commands.extend(command.filter(|command| !self.commands.contains(command)));
        command.is_some()
    }

    /// Returns whether a noted command inserted the row, and if so forgets that command.
    fn match_insert(&mut self, row: Tuple) -> bool {
        let at = self.commands.iter().position(|&command| row.inserted_by() == Some(command));
        at.map(|at| self.commands.swap_remove(at)).is_some()
    }
}
