//! Runs the rules' SQL, and holds the sets of rows that pass between them.

use std::convert::identity;

use weir_core::sql::{Fragment, sql};
use weir_core::view::{self, Folded, Form, GroupStatus, KeySet, NamedRows, SourceScan};

use super::compile::Maintenance;
use super::editor::{Edit, TableEditor};
use super::gathering::{self, Gathering};
use super::storage::StateTables;
use crate::error::{Error, Result};
use crate::flow::Run;
use crate::netting::{Netting, are_identical};
use crate::pg::{self, Column, RowId, RowSet, Sql, Type, Value};

/// The most combinations of NULL key columns that a refresh handles. Each takes a statement of its own.
const MAX_NULL_PATTERNS: usize = 256;

const INSERTED: Value = Value::int4(1);
const DELETED: Value = Value::int4(-1);

/// Updates the state tables, and gives the net changes of the view's rows.
pub fn maintain(states: &StateTables, run: &Run, maintenance: &Maintenance) -> Result<Option<RowSet>> {
    let mut executor = Executor { states, run, maintenance, sets: Vec::new() };
    let changes = view::maintain(&maintenance.plan, &states.names(), &mut executor)?;
    let result =
        changes.and_then(|changes| executor.sets.into_iter().find(|(name, _)| *name == changes.name));
    Ok(result.map(|(_, rows)| rows))
}

struct Executor<'a> {
    states: &'a StateTables,
    run: &'a Run,
    maintenance: &'a Maintenance,
    sets: Vec<(Fragment, RowSet)>,
}

impl Executor<'_> {
    fn sql<'a>(&'a self, query: &'a Fragment) -> Sql<'a> {
        let read = self.sets.iter().filter(|(name, _)| query.as_str().contains(name.as_str()));
        read.fold(Sql::new(query).kept().with_statistics(), |sql, (name, rows)| sql.with(name.as_str(), rows))
    }

    /// Later sets get less memory, so that all of them take a small multiple of `work_mem`.
    fn memory_for_set(&self, others: usize) -> usize {
        pg::hash_memory_limit() / (2 + self.sets.len() + others)
    }

    fn new_set(&self, columns: Vec<Column>, others: usize) -> RowSet {
        RowSet::with_memory(columns, self.memory_for_set(others))
    }

    fn new_changes(&self, columns: &[Column]) -> RowSet {
        gathering::signed(columns, self.memory_for_set(0))
    }

    fn keep(&mut self, rows: RowSet) -> Option<NamedRows> {
        let kept = (!rows.is_empty())
            .then(|| NamedRows { name: sql!("__weir_{}_", self.sets.len()), count: rows.len() })?;
        self.sets.push((kept.name.clone(), rows));
        Some(kept)
    }

    fn editor(&self, state: usize) -> TableEditor {
        self.states.editor(&self.maintenance.plan, state)
    }
}

impl view::Engine for Executor<'_> {
    type Error = Error;

    fn source(&mut self, scan: &SourceScan) -> Result<Option<NamedRows>> {
        let (table, captured) = &self.maintenance.sources[scan.source];
        let unread = self.run.source(*table).filter(|it| it.pending() > 0).and_then(|it| it.changes());
        let Some(changes) = unread else { return Ok(None) };
        let column =
            |name: &String| captured.iter().find(|it| it.name == *name).expect("a captured column").clone();
        let columns: Vec<Column> = scan.names.iter().map(column).collect();
        let renamed: Vec<_> =
            columns.iter().zip(scan.columns).map(|(it, name)| it.named(name.to_string())).collect();
        let mut gathering = Gathering::new(renamed, scan.form, self.memory_for_set(0));
        changes.for_each(&columns, |change| {
            gathering.add(change.values, change.kind().sign().into());
            Ok(())
        })?;
        Ok(self.keep(gathering.finish()?))
    }

    fn net(&mut self, query: &Fragment) -> Result<Option<NamedRows>> {
        let start = |mut columns: Vec<Column>| {
            columns.pop();
            Gathering::new(columns, Form::Net, self.memory_for_set(0))
        };
        let gathering = self.sql(query).fold(start, |gathering, values| {
            let (sign, values) = values.split_last().expect("a change has a sign");
            gathering.add(values, sign.get::<i32>().into());
            Ok(())
        })?;
        Ok(self.keep(gathering.finish()?))
    }

    fn split(&mut self, query: &Fragment, keys: usize) -> Result<Vec<KeySet>> {
        let mut sets: Vec<(Vec<bool>, RowSet)> = Vec::new();
        self.sql(query).fold(identity, |columns, values| {
            let nulls = || values[..keys].iter().map(|value| value.is_null());
            let at =
                sets.iter().position(|(known, _)| known.iter().copied().eq(nulls())).unwrap_or(sets.len());
            if at == MAX_NULL_PATTERNS {
                let message = format!("the changed keys are NULL in over {at} different ways");
                return Err(Error::unsupported(message));
            } else if at == sets.len() {
                sets.push((nulls().collect(), self.new_set(columns.clone(), at)));
            }
            sets[at].1.push(values);
            Ok(())
        })?;
        // In a fixed order, so that the same statements, and their kept plans, come round again.
        sets.sort_by(|left, right| left.0.cmp(&right.0));
        let keep = |(nulls, rows)| Some(KeySet { rows: self.keep(rows)?, nulls });
        Ok(sets.into_iter().filter_map(keep).collect())
    }

    fn fold(&mut self, state: usize, query: &Fragment, keys: usize) -> Result<Folded> {
        let editor = self.editor(state);
        let mut changes = self.new_changes(&editor.columns);
        let mut stale = self.new_set(editor.columns[..keys].to_vec(), 1);
        // The query would see the rows of a writer that was opened before it.
        let writer = self.sql(query).fold(
            |_| editor.writer(),
            |writer, values| {
                let writer = writer.as_mut().map_err(|error| error.clone())?;
                let [status, ctid, versions @ ..] = values else {
                    unreachable!("the rules give these columns")
                };
                let id = RowId::of(editor.table, *ctid);
                let (old, new) = versions.split_at(editor.columns.len());
                let new = match GroupStatus::from(status.get::<i32>()) {
                    GroupStatus::Known if id.is_some() && are_identical(old, new) => return Ok(()),
                    GroupStatus::Known => Some(new),
                    GroupStatus::Emptied => None,
                    GroupStatus::Stale => {
                        stale.push(&new[..keys]);
                        return Ok(());
                    }
                };
                id.inspect(|_| changes.push_parts(old, &[DELETED]));
                new.inspect(|new| changes.push_parts(new, &[INSERTED]));
                match (id, new) {
                    (Some(id), Some(new)) => writer.update(id, new),
                    (Some(id), None) => writer.delete(id),
                    (None, Some(new)) => writer.insert(new),
                    (None, None) => Ok(()),
                }
            },
        )?;
        writer?.finish()?;
        Ok(Folded { changes: self.keep(changes), stale: self.keep(stale) })
    }

    fn replace(&mut self, state: usize, stored: &Fragment, fresh: &Fragment) -> Result<Option<NamedRows>> {
        let editor = self.editor(state);
        let mut netting = Netting::new(editor.columns.clone(), vec![Column::new("ctid", Type::TID)]);
        self.sql(stored).for_each(|values| {
            let (ctid, values) = values.split_at(1);
            netting.add(values, ctid, -1);
            Ok(())
        })?;
        let add = |values: &[Value]| {
            netting.add(values, &[Value::NULL], 1);
            Ok(())
        };
        // Parallel workers can't read our sets, but they can help with a statement that needs none.
        if self.sets.iter().any(|(name, _)| fresh.as_str().contains(name.as_str())) {
            self.sql(fresh).for_each(add)?;
        } else {
            self.sql(fresh).collect().for_each(add)?;
        }
        let (mut changes, mut buffer) = (self.new_changes(&editor.columns), editor.buffer());
        netting.for_each(|values, ctid, count| {
            let delete = || Edit::Delete(RowId::of(editor.table, ctid[0]));
            let (sign, edit) = if count > 0 { (INSERTED, Edit::Insert) } else { (DELETED, delete()) };
            (0..count.abs()).try_for_each(|_| {
                changes.push_parts(values, &[sign]);
                buffer.add(values, edit)
            })
        })?;
        buffer.finish()?;
        Ok(self.keep(changes))
    }

    fn take_back(
        &mut self,
        state: usize,
        query: &Fragment,
        positions: &[usize],
    ) -> Result<Option<NamedRows>> {
        let editor = self.editor(state);
        let mut wanted =
            Netting::new(positions.iter().map(|&at| editor.columns[at].clone()).collect(), Vec::new());
        self.sql(query).for_each(|values| {
            wanted.add(values, &[], 1);
            Ok(())
        })?;
        let mut changes = self.new_changes(&editor.columns);
        editor.delete_matching(positions, wanted, |row| changes.push_parts(row, &[DELETED]))?;
        Ok(self.keep(changes))
    }

    fn apply(&mut self, state: usize, changes: &NamedRows) -> Result {
        let (_, rows) =
            self.sets.iter().find(|(name, _)| *name == changes.name).expect("a set that was kept");
        self.editor(state).apply(rows).map(drop)
    }
}
