//! The one way that rows get into a dataset or its state tables.
//!
//! It writes through the table access method and feeds the table's own log. Where users have added what only the
//! executor honours, such as triggers, foreign keys or partitions, it collects the changes and runs SQL.

mod domains;
mod guard;
mod statements;

use self::domains::NullCheck;
pub use self::domains::rejects_null;
pub use self::guard::{Admission, is_protected, protect, refuse_direct_write, unprotect};
use self::statements::{Mend, SqlWriter};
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

/// Changes each stored row at most once. Its changes are all in place only after [`Writer::finish`], and reads
/// that began before it never see them.
pub struct Writer {
    method: Method,
    written: Written,
    nulls: Option<Box<NullCheck>>,
}

enum Method {
    Direct(Box<DirectWriter>),
    Sql(Box<SqlWriter>),
    Pretended(Box<Onlooker>),
}

/// Is told of a change by the row that it removes and the row that it adds.
type Onlooker = dyn FnMut(Option<RowId>, Option<&[Value]>);

impl Writer {
    /// Values are given for `columns`, in that order and of exactly those types. Other columns get their defaults.
    pub fn open(table: Table, columns: &[&str]) -> Result<Self> {
        Self::open_with_checked_keys(table, columns, &[])
    }

    /// Like [`Self::open`], where the caller has found and locked the rows that these `foreign_keys` refer to.
    pub fn open_with_checked_keys(table: Table, columns: &[&str], foreign_keys: &[Oid]) -> Result<Self> {
        let taps = Recorder::all_of(table)?;
        let has_taps = !taps.is_empty();
        let observer = move |change: RowChange| taps.iter().try_for_each(|tap| tap.record(&change));
        let method = match DirectWriter::open(
            table,
            columns,
            objects::SCHEMA,
            foreign_keys,
            has_taps.then(|| Box::new(observer) as _),
        )? {
            Some(writer) => Method::Direct(Box::new(writer)),
            None => Method::Sql(Box::new(SqlWriter::open(table, columns, false)?)),
        };
        Ok(Self { method, written: Written::default(), nulls: None })
    }

    /// Like [`Self::open`], and looks for an order of the changes that the table's unique indexes accept.
    pub fn open_reordering(table: Table, columns: &[&str]) -> Result<Self> {
        let method = Method::Sql(Box::new(SqlWriter::open(table, columns, true)?));
        Ok(Self { method, written: Written::default(), nulls: None })
    }

    /// One that changes nothing.
    pub fn pretend(onlooker: impl FnMut(Option<RowId>, Option<&[Value]>) + 'static) -> Self {
        Self { method: Method::Pretended(Box::new(onlooker)), written: Written::default(), nulls: None }
    }

    /// For values that a user's query gives for these first `columns` of the `table`.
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
            Method::Pretended(tell) => tell(None, Some(values)),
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
            Method::Pretended(tell) => tell(Some(id), Some(values)),
        }
        Ok(())
    }

    pub fn delete(&mut self, id: RowId) -> Result {
        self.written.deleted += 1;
        progress::wrote(1);
        match &mut self.method {
            Method::Direct(writer) => return writer.delete(id),
            Method::Sql(writer) => writer.deletes.push(&id.values()),
            Method::Pretended(tell) => tell(Some(id), None),
        }
        Ok(())
    }

    /// Every scan and probe of the table must have been dropped.
    pub fn finish(self) -> Result<Written> {
        self.finish_then(None)
    }

    /// Like [`Self::finish`], where other tables refer to rows that are deleted. `mend` runs when all changes are in
    /// place, and before any foreign key notices the deletes.
    pub fn finish_then(self, mend: Mend) -> Result<Written> {
        match self.method {
            Method::Direct(writer) => writer.finish().and_then(|()| mend.map_or(Ok(()), |mend| mend()))?,
            Method::Sql(writer) => writer.finish(mend)?,
            Method::Pretended(_) => {}
        }
        Ok(self.written)
    }
}
