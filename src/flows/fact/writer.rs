//! Writing facts with their surrogate keys. Facts that name unknown members wait until the end, so that all those
//! members can be added at once.

use super::members::KeyResolver;
use super::star::Star;
use crate::error::{Error, Result};
use crate::netting::are_identical;
use crate::pg::{RowId, RowSet, Value};
use crate::writer::{Writer, Written};

/// A fact's row in the table.
type Stored<'a> = Option<(RowId, &'a [Value<'a>])>;

pub struct FactWriter<'a> {
    star: &'a Star,
    resolver: KeyResolver<'a>,
    writer: Writer,
    /// The facts with unknown members. Each is followed by its stored row and that row's id, or by NULLs if it is new.
    waiting: RowSet,
}

impl<'a> FactWriter<'a> {
    pub fn open(star: &'a Star) -> Result<Self> {
        let foreign_keys: Vec<_> = star.lookups.iter().flat_map(|it| it.foreign_keys.clone()).collect();
        let fact = star.columns.iter().chain(star.arguments.iter().map(|(column, _)| column)).cloned();
        Ok(Self {
            star,
            resolver: KeyResolver::for_writing(star)?,
            writer: Writer::open_with_checked_keys(star.table, &star.stored_names(), &foreign_keys)?
                .checking_nulls(star.table, &star.columns),
            waiting: RowSet::new(fact.chain(star.stored_columns()).chain(RowId::columns()).collect()),
        })
    }

    /// `fact` has the query's columns and then [`Star::arguments`].
    #[inline]
    pub fn put(&mut self, fact: &[Value], stored: Stored) -> Result {
        if write(self.star, &mut self.resolver, &mut self.writer, fact, stored)? {
            return Ok(());
        }
        match stored {
            Some((id, row)) => self.waiting.push_parts(fact, &[row, &id.values()].concat()),
            None => {
                self.waiting.push_parts(fact, &vec![Value::NULL; self.waiting.columns().len() - fact.len()])
            }
        }
        Ok(())
    }

    pub fn delete(&mut self, id: RowId) -> Result {
        self.writer.delete(id)
    }

    pub fn finish(self) -> Result<Written> {
        let Self { star, resolver, mut writer, waiting } = self;
        resolver.add_unknown()?;
        if !waiting.is_empty() {
            let mut resolver = KeyResolver::for_writing(star)?;
            waiting.for_each(|values| {
                let (fact, rest) = values.split_at(star.columns.len() + star.arguments.len());
                let (row, id) = split_row_id(rest);
                if write(star, &mut resolver, &mut writer, fact, id.map(|id| (id, row)))? {
                    return Ok(());
                }
                let message = format!("a dimension of {} did not keep an inferred member", star.table);
                Err(Error::wrong_state(message).detail("A trigger or a rule has skipped or changed it."))
            })?;
        }
        writer.finish()
    }
}

/// Splits off the row id that ends `values`. It is `None` if it is NULL.
pub fn split_row_id<'a>(values: &'a [Value<'a>]) -> (&'a [Value<'a>], Option<RowId>) {
    let (rest, &[table, row]) = values.split_last_chunk().expect("a row id");
    (rest, (!row.is_null()).then(|| RowId::from_values(table, row)))
}

/// Returns false, and writes nothing, if one of the fact's members is unknown.
#[inline]
fn write(
    star: &Star,
    resolver: &mut KeyResolver,
    writer: &mut Writer,
    fact: &[Value],
    stored: Stored,
) -> Result<bool> {
    let (values, arguments) = fact.split_at(star.columns.len());
    if !resolver.resolve(arguments, stored.map(|(_, row)| row))? {
        return Ok(false);
    }
    let row = [values, &resolver.numbers].concat();
    match stored {
        None => writer.insert(&row)?,
        Some((id, old)) if !are_identical(old, &row) => writer.update(id, &row)?,
        Some(_) => {}
    }
    Ok(true)
}
