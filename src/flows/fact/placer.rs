//! Writing facts with their surrogate keys. Those that name unknown members wait until all of these are added.

use super::resolver::Resolver;
use super::star::Star;
use crate::error::{Error, Result};
use crate::netting::are_identical;
use crate::pg::{RowId, RowSet, Value};
use crate::writer::{Writer, Written};

/// A fact's row in the table.
pub type Stored<'a> = Option<(RowId, &'a [Value<'a>])>;

pub struct Placer<'a> {
    star: &'a Star,
    resolver: Resolver<'a>,
    writer: Writer,
    /// Each fact, then its stored row and where that is, or NULLs.
    waiting: RowSet,
}

impl<'a> Placer<'a> {
    pub fn open(star: &'a Star) -> Result<Self> {
        let foreign_keys: Vec<_> = star.lookups.iter().flat_map(|it| it.foreign_keys.clone()).collect();
        let fact = star.columns.iter().chain(star.arguments.iter().map(|(column, _)| column)).cloned();
        Ok(Self {
            star,
            resolver: Resolver::open(star, true)?,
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
            let mut resolver = Resolver::open(star, true)?;
            waiting.for_each(|values| {
                let (fact, rest) = values.split_at(star.columns.len() + star.arguments.len());
                let (row, id) = rest.split_at(rest.len() - 2);
                let stored = (!id[1].is_null()).then(|| (RowId::from_values(id[0], id[1]), row));
                write(star, &mut resolver, &mut writer, fact, stored)?.then_some(()).ok_or_else(|| {
                    Error::wrong_state(format!(
                        "a dimension of {} did not keep an inferred member",
                        star.table
                    ))
                    .detail("A trigger or a rule has skipped or changed it.")
                })
            })?;
        }
        writer.finish()
    }
}

/// Says whether all the fact's members are known. Otherwise nothing is written.
#[inline]
fn write(
    star: &Star,
    resolver: &mut Resolver,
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
