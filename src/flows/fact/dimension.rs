//! What a lookup needs of a history table or a calendar.

use crate::catalog::{Dataset, DatasetKind, Flow};
use crate::error::{Error, Result, SqlState};
use crate::flows::calendar;
use crate::flows::history::Members;
use crate::observe::notifications;
use crate::pg::{Column, Role, RowSet, Table, Type, Value};

pub struct Dimension {
    dataset: Dataset,
    pub number: Number,
    /// The business key.
    pub keys: Vec<Column>,
    /// `None` for a calendar.
    members: Option<Members>,
}

impl Dimension {
    pub fn of(table: Table) -> Result<Self> {
        match Dataset::of(table) {
            Some(dataset) if dataset.kind == DatasetKind::Calendar => {
                let [number, date] = calendar::keys(&dataset)?;
                Ok(Self { dataset, number: Number::new(table, number)?, keys: vec![date], members: None })
            }
            Some(dataset) if dataset.kind == DatasetKind::History => {
                let members = Members::of(&dataset)?;
                let (number, keys) = (Number::new(table, members.number.clone())?, members.keys.clone());
                Ok(Self { dataset, number, keys, members: Some(members) })
            }
            _ => Err(Error::wrong_kind(format!("{table} is not a dimension")).hint(
                "Make one with weir.create_date_dimension, or with an AUTO CDC or snapshot flow that has a surrogate_key.",
            )),
        }
    }

    pub fn table(&self) -> Table {
        self.dataset.table
    }

    pub fn is_calendar(&self) -> bool {
        self.members.is_none()
    }

    /// The start and the end, for type 2.
    pub fn validity(&self) -> &[Column] {
        self.members.as_ref().and_then(|it| it.validity.as_ref()).map_or(&[], |validity| validity)
    }

    pub fn start(&self) -> Option<&Column> {
        self.validity().first()
    }

    /// The columns whose changes can move facts: the number, any start, and the business key.
    pub fn watched(&self) -> Vec<Column> {
        [&self.number.column].into_iter().chain(self.start()).chain(&self.keys).cloned().collect()
    }

    /// Refuses one that the current role can't use for a new lookup.
    pub fn check(&self) -> Result {
        self.check_access()?;
        crate::capture::setup::check(self.table())?;
        self.members.as_ref().map_or(Ok(()), Members::check_room_for_placeholders)
    }

    /// Lookups bypass the executor, and so its checks.
    pub fn check_access(&self) -> Result {
        let (table, columns) = (self.table(), self.watched());
        table.require_select(columns.iter().chain(self.validity()).map(|column| &*column.name))?;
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

    /// Adds a placeholder, or a day, for each of these business keys. It does so as the dimension's owner, whose
    /// triggers and defaults must not run as the facts' owner.
    pub fn add(&self, keys: &RowSet) -> Result {
        self.check_access()?;
        notifications::extended(&self.dataset);
        match &self.members {
            Some(members) => {
                let _owner = Flow::enter_any(&self.dataset);
                members.infer(keys)
            }
            None => calendar::extend(&self.dataset, keys),
        }
    }

    /// SQL for a fact's `given` column, read by `value`, as the part `key` of the business key.
    pub fn key_from(&self, value: &str, given: &Column, key: &Column) -> Result<String> {
        let (from, to) = (given.without_domain().data_type, key.without_domain().data_type);
        if self.is_calendar() && from.is_time() {
            return Ok(format!("CASE WHEN pg_catalog.isfinite({value}) THEN {value}::pg_catalog.date END"));
        }
        let are_both = |test: fn(Type) -> bool| test(from) && test(to);
        if !(from.widens_to(to) || are_both(Type::is_integer) || are_both(Type::is_text)) {
            return Err(self.mismatch(given, key));
        }
        Ok(if given.has_type_of(key) { value.to_owned() } else { key.without_domain().assign(value) })
    }

    /// SQL for a fact's time as a sequence, such that a version had begun by then if its start is no greater.
    pub fn sequence_from(&self, value: &str, given: &Column) -> Result<String> {
        let start = self.start().expect("a type 2 dimension").without_domain().without_modifier();
        let (from, parts) = (given.without_domain().data_type, start.data_type.fields());
        if parts.is_empty() || from == start.data_type {
            return self.sequence_part_from(value, given, &start);
        }
        // NULLs sort last, so only the first part decides.
        let first = self.sequence_part_from(value, given, &parts[0].without_domain().without_modifier())?;
        Ok(start.assign(&format!("ROW({first}{})", ", NULL".repeat(parts.len() - 1))))
    }

    fn sequence_part_from(&self, value: &str, given: &Column, part: &Column) -> Result<String> {
        let (from, to) = (given.without_domain().data_type, part.data_type);
        if !from.is_assignable_to(to) || from.is_text() != to.is_text() {
            return Err(self.mismatch(given, part));
        }
        // A cast would round up.
        let is_fraction = to.is_integer() && !from.is_integer();
        Ok(part.assign(&if is_fraction { format!("pg_catalog.floor({value})") } else { value.to_owned() }))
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
pub struct Number {
    pub column: Column,
    is_wide: bool,
}

impl Number {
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
