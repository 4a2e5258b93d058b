//! A history table as a dimension: placeholders for members that facts name first, and removing rows that facts use.
//!
//! A placeholder is its key's only row. It stands for no event, so the fold never sees it, and writes the key's
//! first row over it.

use weir_core::sql::{Fragment, Ident, list, sql};

use super::arguments::INFERRED;
use super::shape::Shape;
use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result, SqlState};
use crate::flow::dimension::{Dimension, Members, References, SurrogateKey, references_to};
use crate::pg::{Column, RowId, RowSet, Sql, Table, Type};
use crate::writer::{Writer, Written};

/// The columns that members are found by.
struct MemberColumns {
    table: Table,
    number: Column,
    keys: Vec<Column>,
    /// The start and the end, for type 2. Otherwise it is empty.
    validity: Vec<Column>,
    attributes: Vec<String>,
}

pub fn dimension(dataset: Dataset) -> Result<Dimension> {
    let members = MemberColumns::of(&dataset)?;
    Ok(Dimension {
        number: SurrogateKey::new(dataset.table, members.number.clone())?,
        keys: members.keys.clone(),
        validity: members.validity.clone(),
        is_calendar: false,
        members: Box::new(members),
        dataset,
    })
}

impl MemberColumns {
    fn of(dataset: &Dataset) -> Result<Self> {
        let (table, shape): (_, Shape) = (dataset.table, dataset.definition());
        let Some(number) = shape.surrogate_key.as_ref().filter(|_| shape.has_placeholders(table)) else {
            return Err(Error::wrong_state(format!("dimension {table} has no surrogate key")).hint(format!(
                "A dimension is made by a flow with surrogate_key, and keeps that column and {INFERRED}."
            )));
        };
        let validity =
            shape.validity.iter().flatten().map(|name| table.column(name)).collect::<Result<_>>()?;
        Ok(Self {
            table,
            number: table.column(number)?,
            keys: shape.keys().iter().map(|key| table.column(&key.name)).collect::<Result<_>>()?,
            validity,
            attributes: shape.columns[shape.key_count..].iter().map(|field| field.name.clone()).collect(),
        })
    }

    /// The start, if its type has `-infinity`.
    fn dated_start(&self) -> Option<&Column> {
        self.validity.first().filter(|start| start.data_type.is_time())
    }
}

impl Members for MemberColumns {
    fn check_can_add(&self) -> Result {
        let given: Vec<_> = self.keys.iter().chain(self.dated_start()).map(|it| it.name.clone()).collect();
        let required = Sql::catalog(
            "SELECT attname::text FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
             WHERE attrelid = $1 AND attnum > 0 AND (attnotnull OR typnotnull) AND attname <> ALL ($2)
               AND NOT atthasdef AND attidentity = '' AND typdefault IS NULL ORDER BY attnum",
        );
        required.bind(self.table).bind(given).column::<String>().first().map_or(Ok(()), |name| {
            let message = format!("dimension {} cannot hold inferred members", self.table);
            Err(Error::new(SqlState::ERRCODE_NOT_NULL_VIOLATION, message)
                .detail(format!("Column \"{name}\" must not be NULL, and has no default."))
                .hint(format!(
                    "Run ALTER TABLE {} ALTER {} SET DEFAULT with a value that means unknown.",
                    self.table,
                    Ident(name)
                )))
        })
    }

    /// Adds a placeholder for each of the `keys`, which the table lacks. Its other columns get their defaults.
    fn add(&self, dataset: &Dataset, keys: &RowSet) -> Result {
        let _owner = Flow::enter_any(dataset);
        let mut names: Vec<_> = self.keys.iter().chain(self.dated_start()).map(|it| &*it.name).collect();
        names.push(INFERRED);
        let start =
            self.dated_start().map(|start| sql!("{},", start.assign("'-infinity'"))).unwrap_or_default();
        let placeholders = sql!(
            "SELECT {}, {start} true FROM (SELECT DISTINCT * FROM keys ORDER BY {}) k",
            list(self.keys.iter().map(|key| key.assign(key.ident()))),
            list(1..=self.keys.len())
        );
        let mut writer = Writer::open(self.table, &names)?;
        Sql::new(placeholders).kept().with("keys", keys).for_each(|values| writer.insert(values))?;
        writer.finish().map(drop)
    }
}

/// Whether the present key has a placeholder to overwrite. Probes don't see this refresh's writes, so they go on
/// finding one that has been filled.
pub(super) enum Placeholder {
    Unseen,
    Seen(RowId),
    Filled,
}

impl Placeholder {
    pub fn notice(&mut self, id: RowId) {
        if matches!(self, Self::Unseen) {
            *self = Self::Seen(id);
        }
    }

    /// Returns the row to overwrite, but only the first time.
    pub fn fill(&mut self) -> Option<RowId> {
        let Self::Seen(id) = *self else { return None };
        *self = Self::Filled;
        Some(id)
    }
}

/// Deletes a dimension's rows in such a way that no fact is ever left with the surrogate key of a deleted row.
pub(super) struct Removals {
    members: MemberColumns,
    references: Box<dyn References>,
    /// The numbers of the deleted versions that facts refer to.
    gone: RowSet,
    /// How many members have become placeholders.
    emptied: u64,
}

impl Removals {
    /// `None` if the table is no one's dimension.
    pub fn open(dataset: &Dataset) -> Result<Option<Self>> {
        let Some(references) = references_to(dataset.table)? else { return Ok(None) };
        let gone = RowSet::new(vec![Column::new("number", Type::INT8)]);
        Ok(Some(Self { members: MemberColumns::of(dataset)?, references, gone, emptied: 0 }))
    }

    /// Deletes a row, unless facts refer to it and have no version to move to. It then stays, as a placeholder.
    pub fn remove(&mut self, id: RowId, writer: &mut Writer) -> Result {
        let table = self.members.table.qualified();
        let on_row = |head: Fragment, tail: &'static str| {
            let [table_id, row_id] = id.values();
            let text = sql!("{head} WHERE tableoid = $1 AND ctid = $2 {tail}");
            let sql = Sql::new(text).unforced(self.members.table).kept();
            sql.bind_value(table_id).bind_value(row_id).fetch_first().expect("the row is there")
        };
        let number = self.members.number.ident();
        let row = on_row(sql!("SELECT {number}::int8 AS number, {INFERRED} AS is_inferred FROM {table}"), "");
        if !self.references.include(row.get("number")) {
            return writer.delete(id);
        } else if row.get("is_inferred") {
            return Ok(());
        } else if !self.members.validity.is_empty() {
            self.gone.push(&[row.value("number")]);
            return writer.delete(id);
        }
        let defaults = self.members.attributes.iter().map(|name| sql!("{} = DEFAULT", Ident(name)));
        let assignments = list(defaults.chain([sql!("{INFERRED} = true")]));
        on_row(sql!("UPDATE {table} SET {assignments}"), "RETURNING 1");
        self.emptied += 1;
        Ok(())
    }

    pub fn finish(self, writer: Writer) -> Result<Written> {
        let written = self.references.finish_and_move_facts(writer, &self.gone)?;
        Ok(Written { updated: written.updated + self.emptied, ..written })
    }
}
