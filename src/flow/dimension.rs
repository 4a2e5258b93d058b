//! The interface between dimensions and facts, which are different kinds and so can't import each other.

use weir_core::sql::{Fragment, SqlText, join, sql};

use super::{kinds, notifications};
use crate::catalog::{Dataset, lookups};
use crate::error::{Error, Result, SqlState};
use crate::pg::{Column, Role, RowSet, Table, Type, Value};
use crate::writer::{Writer, Written};

/// A table in which facts find surrogate keys.
pub struct Dimension {
    pub dataset: Dataset,
    pub number: SurrogateKey,
    /// The business key.
    pub keys: Vec<Column>,
    /// For type 2, the columns that say when a version starts and ends. Otherwise it is empty.
    pub validity: Vec<Column>,
    /// Whether its members are days. A fact's time is then looked up by its date, and no member ever changes.
    pub is_calendar: bool,
    pub members: Box<dyn Members>,
}

/// Adds members to a dimension, for business keys that facts have and the dimension lacks.
pub trait Members {
    /// Refuses a table that could not take such a member.
    fn check_can_add(&self) -> Result {
        Ok(())
    }

    /// Adds a member for each business key. It runs as the dimension's owner, whose triggers and defaults must not run
    /// as the facts' owner.
    fn add(&self, dataset: &Dataset, keys: &RowSet) -> Result;
}

/// The facts that refer to a dimension's rows, for the dimension's own refresh.
pub trait References {
    /// Whether any fact has this surrogate key.
    fn include(&mut self, number: i64) -> bool;

    /// Finishes the dimension's `writer`, and moves the facts off the versions that it deletes, whose numbers are `gone`.
    fn finish_and_move_facts(self: Box<Self>, writer: Writer, gone: &RowSet) -> Result<Written>;
}

/// `None` if nothing looks the table up.
pub fn references_to(dimension: Table) -> Result<Option<Box<dyn References>>> {
    kinds::all().find_map(|kind| kind.references_to(dimension).transpose()).transpose()
}

/// Each dimension that a fact table looks up, with its [`Dimension::watched`] columns. Empty for other datasets.
pub fn watched(dataset: &Dataset) -> Result<Vec<(Table, Vec<Column>)>> {
    let mut tables = lookups::dimensions_of(dataset);
    tables.sort_by_key(|table| table.0.to_u32());
    tables.dedup();
    tables.into_iter().map(|table| Ok((table, Dimension::of(table)?.watched()))).collect()
}

impl Dimension {
    pub fn of(table: Table) -> Result<Self> {
        Dataset::of(table).and_then(|dataset| kinds::of(&dataset).dimension(dataset)).unwrap_or_else(|| {
            Err(Error::wrong_kind(format!("{table} is not a dimension")).hint(
                "Make one with weir.create_date_dimension, or with an AUTO CDC or snapshot flow that has a surrogate_key.",
            ))
        })
    }

    pub fn table(&self) -> Table {
        self.dataset.table
    }

    pub fn start(&self) -> Option<&Column> {
        self.validity.first()
    }

    /// The columns that decide which member a fact refers to: the surrogate key, any start, and the business key.
    pub fn watched(&self) -> Vec<Column> {
        [&self.number.column].into_iter().chain(self.start()).chain(&self.keys).cloned().collect()
    }

    /// Refuses a dimension that the current role can't use for a new lookup.
    pub fn check(&self) -> Result {
        self.check_access()?;
        crate::feed::capture::setup::check(self.table())?;
        self.members.check_can_add()
    }

    /// Checks the current role's privileges. Lookups read indexes directly, so the executor doesn't check them.
    pub fn check_access(&self) -> Result {
        let (table, columns) = (self.table(), self.watched());
        table.require_select(columns.iter().chain(&self.validity).map(|column| &*column.name))?;
        if !table.may_insert() {
            return Err(Error::denied(format!("permission denied to add members to dimension {table}"))
                .hint("Ask its owner to grant INSERT on it."));
        }
        if !table.may_be_referenced_by(Role::current()) {
            return Err(Error::denied(format!("permission denied to refer to dimension {table}"))
                .hint("Ask its owner to grant REFERENCES on it."));
        }
        if table.is_filtered_unforced() {
            return Err(Error::denied(format!("row security hides members of dimension {table}"))
                .detail("Those would be taken for unknown ones."));
        }
        Ok(())
    }

    /// Adds a placeholder, or a day, for each of these business keys.
    pub fn add(&self, keys: &RowSet) -> Result {
        self.check_access()?;
        notifications::extended(&self.dataset);
        self.members.add(&self.dataset, keys)
    }

    /// SQL that converts `value`, from a fact's column `given`, to the type of the business key's column `key`.
    pub fn key_from(&self, value: impl SqlText, given: &Column, key: &Column) -> Result<Fragment> {
        let (from, to) = (given.without_domain().data_type, key.without_domain().data_type);
        if self.is_calendar && from.is_time() {
            return Ok(sql!("CASE WHEN pg_catalog.isfinite({value}) THEN {value}::pg_catalog.date END"));
        }
        let are_both = |test: fn(Type) -> bool| test(from) && test(to);
        if !(from.widens_to(to) || are_both(Type::is_integer) || are_both(Type::is_text)) {
            return Err(self.mismatch(given, key));
        }
        Ok(if given.has_type_of(key) { Fragment::of(value) } else { key.without_domain().assign(value) })
    }

    /// SQL that converts a fact's time to the type of [`Self::start`]. A version had begun by that time if its start is
    /// no greater.
    pub fn sequence_from(&self, value: impl SqlText, given: &Column) -> Result<Fragment> {
        let start = self.start().expect("a type 2 dimension").without_domain().without_modifier();
        let (from, parts) = (given.without_domain().data_type, start.data_type.fields());
        if parts.is_empty() || from == start.data_type {
            return self.sequence_part_from(value, given, &start);
        }
        // NULLs sort last, so only the first part decides.
        let first = self.sequence_part_from(value, given, &parts[0].without_domain().without_modifier())?;
        Ok(start.assign(sql!("ROW({first}{})", join(parts[1..].iter().map(|_| ", NULL"), ""))))
    }

    fn sequence_part_from(&self, value: impl SqlText, given: &Column, part: &Column) -> Result<Fragment> {
        let (from, to) = (given.without_domain().data_type, part.data_type);
        if !from.is_assignable_to(to) || from.is_text() != to.is_text() {
            return Err(self.mismatch(given, part));
        }
        // A cast would round up.
        let is_fraction = to.is_integer() && !from.is_integer();
        Ok(part.assign(if is_fraction { sql!("pg_catalog.floor({value})") } else { Fragment::of(value) }))
    }

    fn mismatch(&self, given: &Column, stored: &Column) -> Error {
        let message = format!(
            "lookups: column \"{}\" cannot be compared with \"{}\" of {}",
            given.name,
            stored.name,
            self.table()
        );
        Error::new(SqlState::ERRCODE_DATATYPE_MISMATCH, message)
            .detail(format!("Their types are {} and {}.", given.type_label(), stored.type_label()))
            .hint("Cast it in the query.")
    }
}

/// A column that holds surrogate keys.
#[derive(Clone)]
pub struct SurrogateKey {
    pub column: Column,
    is_wide: bool,
}

impl SurrogateKey {
    pub fn new(table: Table, column: Column) -> Result<Self> {
        let data_type = column.without_domain().data_type;
        if ![Type::INT4, Type::INT8].contains(&data_type) {
            let message = format!("column \"{}\" of {table} must be an integer or a bigint", column.name);
            return Err(
                Error::new(SqlState::ERRCODE_DATATYPE_MISMATCH, message).detail("It holds surrogate keys.")
            );
        }
        Ok(Self { column, is_wide: data_type == Type::INT8 })
    }

    #[inline]
    pub fn read(&self, value: Value) -> Option<i64> {
        if self.is_wide { value.get() } else { value.get::<Option<i32>>().map(i64::from) }
    }

    #[inline]
    pub fn value(&self, number: i64) -> Result<Value<'static>> {
        if self.is_wide {
            return Ok(Value::int8(number));
        }
        i32::try_from(number).map(Value::int4).map_err(|_| {
            let message =
                format!("surrogate key {number} is out of range for column \"{}\"", self.column.name);
            Error::new(SqlState::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, message)
                .hint("Make the column a bigint.")
        })
    }
}
