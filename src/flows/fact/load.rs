//! Applying the query's rows to the fact table, a key at a time.

use weir_core::sql::{Fragment, Ident, list, sql};

use super::star::Star;
use super::writer::FactWriter;
use crate::error::{Error, Result, SqlState};
use crate::flow::text::show_row;
use crate::flow::{engine, keyed};
use crate::pg::{Column, Comparator, IndexProbe, Row, RowId, RowSet, Seek, Sql, Value};
use crate::writer::Written;

/// What the rows that are loaded stand for.
#[derive(Clone, Copy, PartialEq)]
pub enum LoadKind {
    /// The query's whole result. Facts that it lacks are deleted.
    Whole,
    /// Some of the result. Each row replaces any fact that has its key.
    Upserts,
    /// The rows that were added to the result or removed from it, each followed by its sign.
    Changes,
}

/// Where the view engine, or a watermark flow, sends the query's rows.
pub struct FactSink<'a> {
    pub star: &'a Star,
    /// Whether a fact may be deleted because the query's whole result lacks it.
    pub may_delete: bool,
}

impl engine::ResultSink for FactSink<'_> {
    fn apply(&self, changes: &RowSet) -> Result<Written> {
        load(self.star, changes, LoadKind::Changes)
    }

    fn reconcile(&self, rows: &RowSet, _: Option<&[usize]>) -> Result<Written> {
        let written = load(self.star, rows, LoadKind::Whole)?;
        if written.deleted > 0 && !self.may_delete {
            return Err(Error::wrong_state(format!("the refresh of {} would lose facts", self.star.table))
                .detail(format!("Its query does not give {} of those that it holds.", written.deleted))
                .hint("To delete them, call weir.refresh with full_refresh => true and allow_data_loss => true."));
        }
        Ok(written)
    }

    fn is_final(&self, error: &Error) -> bool {
        error.is_of_class(SqlState::ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION)
            || error.is_of_class(SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE)
    }
}

/// `rows` begin with the query's columns.
pub fn load(star: &Star, rows: &RowSet, kind: LoadKind) -> Result<Written> {
    let sign = match kind {
        LoadKind::Whole | LoadKind::Upserts => sql!("1"),
        LoadKind::Changes => sql!("q.{}", rows.columns().last().expect("a sign").ident()),
    };
    let keys = list(star.key_names().into_iter().map(|name| sql!("f.{}", Ident(name))));
    let mut selects =
        sql!("SELECT {}, {sign} AS __weir_sign FROM __weir_rows q", star.converted(rows.columns()));
    let stored_keys = (kind == LoadKind::Whole).then(|| {
        Sql::new(sql!("SELECT {keys} FROM {} f", star.table.qualified())).unforced(star.table).collect()
    });
    let stored_keys = stored_keys.filter(|keys| !keys.is_empty());
    if stored_keys.is_some() {
        let value = |(at, column): (usize, &Column)| {
            if star.keys.contains(&at) { Fragment::of(column.ident()) } else { column.null() }
        };
        selects += sql!(
            " UNION ALL SELECT {}, -1 FROM __weir_keys",
            list(star.columns.iter().enumerate().map(value))
        );
    }
    let values = star.columns.iter().map(|column| sql!("f.{}", column.ident()));
    let arguments =
        star.arguments.iter().map(|(_, value)| sql!("CASE WHEN __weir_sign > 0 THEN {value} END"));
    // The lookups' arguments are computed after the sort, so that it has less to move.
    let query = sql!(
        "SELECT {}, __weir_sign FROM (SELECT * FROM ({selects}) f ORDER BY {keys}, __weir_sign) f",
        list(values.chain(arguments))
    );
    let sql = Sql::new(query).kept().with("__weir_rows", rows);
    let mut loader = Loader::open(star, kind)?;
    stored_keys.iter().fold(sql, |sql, keys| sql.with("__weir_keys", keys)).for_each(|values| {
        let (sign, fact) = values.split_last().expect("a sign");
        loader.take(fact, sign.get())
    })?;
    loader.finish()
}

struct Loader<'a> {
    star: &'a Star,
    kind: LoadKind,
    probes: Vec<IndexProbe>,
    key_order: Vec<Comparator>,
    /// The greatest first part of a stored key. Most new facts lie beyond it, and need no probe.
    greatest: Option<Row>,
    writer: FactWriter<'a>,
    present: Option<Key>,
}

/// What is known of the key whose rows are coming.
struct Key {
    values: Row,
    stored: Option<(RowId, Row)>,
    /// Whether the stored row has gone from the query.
    has_gone: bool,
    /// Whether a new row has been written for the key.
    has_come: bool,
}

impl<'a> Loader<'a> {
    fn open(star: &'a Star, kind: LoadKind) -> Result<Self> {
        let order = |&at: &usize| Comparator::new(&star.columns[at]).expect("a key has an index");
        let key_order: Vec<_> = star.keys.iter().map(order).collect();
        let (first, mut ends) = (star.key_names()[0], Vec::new());
        for mut probe in keyed::probes(star.table, &[], Some(first), &[first])? {
            probe.visit(&[], Seek::Descending, |_, values| {
                ends.push(Row::new(values));
                false
            });
        }
        let greatest =
            ends.into_iter().max_by(|left, right| key_order[0].compare(left.value(0), right.value(0)));
        let (probes, writer) = (star.probes()?, FactWriter::open(star)?);
        Ok(Self { star, kind, probes, key_order, greatest, writer, present: None })
    }

    /// A key's removed rows must come before its added ones.
    #[inline]
    fn take(&mut self, fact: &[Value], sign: i32) -> Result {
        let is_present = |key: &Key| {
            let parts = self.star.keys.iter().zip(key.values.values()).zip(&self.key_order);
            parts.into_iter().all(|((&at, &part), order)| order.compare(fact[at], part).is_eq())
        };
        if !self.present.as_ref().is_some_and(is_present) {
            self.finish_key()?;
            let values = Row::new(&self.star.key_of(fact));
            let is_within =
                |greatest: &Row| self.key_order[0].compare(values.value(0), greatest.value(0)).is_le();
            let may_exist = self.greatest.as_ref().is_some_and(is_within);
            let stored = if may_exist { find(&mut self.probes, values.values()) } else { None };
            self.present =
                Some(Key { values, stored, has_gone: self.kind == LoadKind::Upserts, has_come: false });
        }
        let key = self.present.as_mut().expect("a key has begun");
        if sign < 0 {
            key.has_gone = true;
            return Ok(());
        }
        if key.values.values().iter().all(|part| part.is_null()) {
            return Err(null_key(self.star, fact));
        } else if key.has_come || (key.stored.is_some() && !key.has_gone) {
            return Err(repeated_key(self.star, &key.values));
        }
        key.has_come = true;
        self.writer.put(fact, key.stored.as_ref().map(|(id, row)| (*id, row.values())))
    }

    fn finish_key(&mut self) -> Result {
        match self.present.take() {
            Some(Key { stored: Some((id, _)), has_gone: true, has_come: false, .. }) => {
                self.writer.delete(id)
            }
            _ => Ok(()),
        }
    }

    fn finish(mut self) -> Result<Written> {
        self.finish_key()?;
        drop(self.probes);
        self.writer.finish()
    }
}

/// The fact that has this key.
#[inline]
pub fn find(probes: &mut [IndexProbe], key: &[Value]) -> Option<(RowId, Row)> {
    let mut found = None;
    for probe in probes {
        probe.visit(key, Seek::Ascending, |id, values| {
            found = Some((id, Row::new(values)));
            false
        });
    }
    found
}

fn repeated_key(star: &Star, key: &Row) -> Error {
    let key = show_row(&star.key_names(), key.values());
    Error::new(SqlState::ERRCODE_UNIQUE_VIOLATION, format!("the query of {} repeats a key", star.table))
        .detail(format!("Key {key} comes more than once. Nothing was applied."))
        .hint("The keys must identify a fact. Add a column to them, or keep one row for each, as DISTINCT ON does.")
}

fn null_key(star: &Star, fact: &[Value]) -> Error {
    let row = show_row(&star.stored_names(), &fact[..star.columns.len()]);
    Error::new(SqlState::ERRCODE_NOT_NULL_VIOLATION, format!("a fact for {} has a null key", star.table))
        .detail(format!("Failing row contains {row}. Nothing was applied."))
        .hint("Leave such rows out in the query, or drop them with weir.add_expectation.")
}
