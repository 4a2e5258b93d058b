//! The one way that rows get into a dataset or its state tables.
//!
//! It writes through the table access method and feeds the table's own log. Where users have added what only the
//! executor honours, such as triggers, foreign keys or partitions, it collects the changes and runs SQL.

mod domains;
mod guard;
mod statements;

use self::domains::NullCheck;
pub use self::domains::rejects_null;
pub use self::guard::{WritePermit, is_protected, protect, refuse_direct_write, unprotect};
use self::statements::{Fixup, SqlWriter, UpdateOrder};
use crate::catalog::objects;
use crate::error::Result;
use crate::feed::capture::Recorder;
use crate::pg::{Column, DirectWriter, Oid, RowChange, RowId, Table, Value};
use crate::progress;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Written {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

impl std::ops::AddAssign for Written {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
    }
}

/// A caller may change each stored row at most once. The changes are all in place only after [`Writer::finish`], and
/// reads that began before it never see them.
pub struct Writer {
    method: Method,
    written: Written,
    nulls: Option<Box<NullCheck>>,
}

enum Method {
    Direct(Box<DirectWriter>),
    Sql(Box<SqlWriter>),
    DryRun(Box<Observer>),
}

/// Gets the row that a change removes and the row that it adds. An update has both.
type Observer = dyn FnMut(Option<RowId>, Option<&[Value]>);

impl Writer {
    /// Values are given for `columns`, in that order and of exactly those types. Other columns get their defaults.
    pub fn open(table: Table, columns: &[&str]) -> Result<Self> {
        Self::open_with_checked_keys(table, columns, &[])
    }

    /// Like [`Self::open`], where the caller has found and locked the rows that these `foreign_keys` refer to.
    pub fn open_with_checked_keys(table: Table, columns: &[&str], foreign_keys: &[Oid]) -> Result<Self> {
        let recorders = Recorder::all_of(table)?;
        let is_captured = !recorders.is_empty();
        let record =
            move |change: RowChange| recorders.iter().try_for_each(|recorder| recorder.record(&change));
        let observer = is_captured.then(|| Box::new(record) as _);
        Ok(Self::new(match DirectWriter::open(table, columns, objects::SCHEMA, foreign_keys, observer)? {
            Some(writer) => Method::Direct(Box::new(writer)),
            None => Method::Sql(Box::new(SqlWriter::open(table, columns, UpdateOrder::Any)?)),
        }))
    }

    /// Like [`Self::open`], and looks for an order of the changes that the table's unique indexes accept.
    pub fn open_reordering(table: Table, columns: &[&str]) -> Result<Self> {
        Ok(Self::new(Method::Sql(Box::new(SqlWriter::open(table, columns, UpdateOrder::AvoidConflicts)?))))
    }

    /// A writer that changes nothing, and only tells `observer` what it would do.
    pub fn dry_run(observer: impl FnMut(Option<RowId>, Option<&[Value]>) + 'static) -> Self {
        Self::new(Method::DryRun(Box::new(observer)))
    }

    fn new(method: Method) -> Self {
        Self { method, written: Written::default(), nulls: None }
    }

    /// Makes the writer refuse NULLs that a domain rejects. `columns` are the leading columns, whose values come from
    /// a user's query.
    pub fn checking_nulls(self, table: Table, columns: &[Column]) -> Self {
        Self { nulls: NullCheck::of(table, columns).map(Box::new), ..self }
    }

    pub fn insert(&mut self, values: &[Value]) -> Result {
        self.nulls.as_mut().map_or(Ok(()), |nulls| nulls.check(values))?;
        self.written.inserted += 1;
        progress::wrote(1);
        match &mut self.method {
            Method::Direct(writer) => return writer.insert(values),
            Method::Sql(writer) => writer.inserts.push(values),
            Method::DryRun(observer) => observer(None, Some(values)),
        }
        Ok(())
    }

    pub fn update(&mut self, id: RowId, values: &[Value]) -> Result {
        self.nulls.as_mut().map_or(Ok(()), |nulls| nulls.check(values))?;
        self.written.updated += 1;
        progress::wrote(1);
        match &mut self.method {
            Method::Direct(writer) => return writer.update(id, values),
            Method::Sql(writer) => writer.updates.push_parts(values, &id.values()),
            Method::DryRun(observer) => observer(Some(id), Some(values)),
        }
        Ok(())
    }

    pub fn delete(&mut self, id: RowId) -> Result {
        self.written.deleted += 1;
        progress::wrote(1);
        match &mut self.method {
            Method::Direct(writer) => return writer.delete(id),
            Method::Sql(writer) => writer.deletes.push(&id.values()),
            Method::DryRun(observer) => observer(Some(id), None),
        }
        Ok(())
    }

    /// Every scan and probe of the table must have been dropped.
    pub fn finish(self) -> Result<Written> {
        self.finish_then(None)
    }

    /// Like [`Self::finish`], for when other tables refer to deleted rows. `fixup` can repoint those references: it
    /// runs when all changes are in place, and before any foreign key notices the deletes.
    pub fn finish_then(self, fixup: Fixup) -> Result<Written> {
        match self.method {
            Method::Direct(writer) => writer.finish().and_then(|()| fixup.map_or(Ok(()), |fixup| fixup()))?,
            Method::Sql(writer) => writer.finish(fixup)?,
            Method::DryRun(_) => {}
        }
        Ok(self.written)
    }
}
