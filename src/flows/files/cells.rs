//! Converting the cells that files are decoded into to values of the server's types.

use weir_files::{Cell, Cells, ColumnType};

use crate::pg::{
    Cast, Column, Comparator, InputFunction, Scratch, Type, Value, check_for_interrupts, is_utf8, transaction,
};

const TYPES: [(ColumnType, Type); 16] = [
    (ColumnType::Boolean, Type::BOOL),
    (ColumnType::SmallInt, Type::INT2),
    (ColumnType::Integer, Type::INT4),
    (ColumnType::BigInt, Type::INT8),
    (ColumnType::Real, Type::FLOAT4),
    (ColumnType::Double, Type::FLOAT8),
    (ColumnType::Numeric, Type::NUMERIC),
    (ColumnType::Date, Type::DATE),
    (ColumnType::Time, Type::TIME),
    (ColumnType::Timestamp, Type::TIMESTAMP),
    (ColumnType::TimestampTz, Type::TIMESTAMPTZ),
    (ColumnType::Interval, Type::INTERVAL),
    (ColumnType::Uuid, Type::UUID),
    (ColumnType::Bytea, Type::BYTEA),
    (ColumnType::Text, Type::TEXT),
    (ColumnType::Jsonb, Type::JSONB),
];

fn kind_of(data_type: Type) -> Option<ColumnType> {
    TYPES.iter().find(|it| it.1 == data_type).map(|it| it.0)
}

impl Type {
    /// `None` for `Array` and `Other`, which stand for many types.
    pub(super) fn of_cells(kind: ColumnType) -> Option<Self> {
        TYPES.iter().find(|it| it.0 == kind).map(|it| it.1)
    }
}

impl Column {
    pub(super) fn of_cells(name: &str, kind: ColumnType) -> Self {
        Self::new(name, Type::of_cells(kind).expect("the kind stands for one type"))
    }

    /// What a file's values are fitted to on their way into this column.
    pub(super) fn cell_type(&self) -> ColumnType {
        match self.data_type.base() {
            Type::VARCHAR | Type::BPCHAR | Type::NAME => ColumnType::Text,
            Type::JSON => ColumnType::Jsonb,
            base if base.element().is_some() => ColumnType::Array,
            base => kind_of(base).unwrap_or(ColumnType::Other),
        }
    }
}

impl<'a> Value<'a> {
    /// The cell must have been fitted to `data_type`, or have come from its [`Converter`].
    #[inline]
    pub(super) fn of_cell(cell: Cell<'a>, data_type: Type) -> Self {
        match cell {
            Cell::Null => Self::null(data_type),
            Cell::Word(word) => Self::from_word(word, data_type),
            Cell::Stored(bytes) => Self::from_stored_bytes(bytes, data_type),
            Cell::Input(_) => panic!("a cell has not been converted to {data_type:?}"),
        }
    }
}

/// The type of the dates or times inside an array or a range. We check those ourselves, as the input function would
/// guess at ambiguous ones.
fn inner_time_type(data_type: Type) -> Option<ColumnType> {
    let element = data_type.element().unwrap_or(data_type).base();
    let inner = element.range_subtype().unwrap_or(element).base();
    let is_time = matches!(inner, Type::DATE | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ);
    kind_of(inner).filter(|_| is_time && inner != data_type)
}

/// Finishes a column's cells with the steps that need the server: input functions, encodings, lengths, precisions and
/// domains.
pub struct Converter {
    /// The type that the cells were fitted to.
    source: Type,
    /// Whether text must be converted to the database's encoding.
    is_recoded: bool,
    inner_time_type: Option<ColumnType>,
    input: InputFunction,
    /// `None` if the column has the source type.
    cast: Option<Cast>,
    /// Casts to the column's type and back, to find the values that the cast would change.
    round_trip: Option<(Cast, Comparator)>,
    scratch: Scratch,
}

impl Converter {
    pub fn new(column: &Column) -> Self {
        let base = column.without_domain();
        // Reading a `json` as `jsonb` would lose its spacing and the order of its keys.
        let plain = Type::of_cells(column.cell_type()).filter(|_| base.data_type != Type::JSON);
        let source = plain.unwrap_or(base.data_type);
        let source_column = Column::new("", source);
        let is_same = |other: &Column| other.data_type == source && other.modifier < 0;
        // The padding of a `char(n)` is no part of its value.
        let may_change = !is_same(&base) && base.data_type != Type::BPCHAR;
        let comparator = Comparator::new(&source_column).filter(|_| may_change);
        Self {
            source,
            is_recoded: source == Type::TEXT && !is_utf8(),
            inner_time_type: inner_time_type(source),
            input: InputFunction::of(source),
            cast: (!is_same(column)).then(|| Cast::new(source, &[column])),
            round_trip: comparator.map(|it| (Cast::new(source, &[&base, &source_column]), it)),
            scratch: Scratch::default(),
        }
    }

    /// Returns the cells as the column stores them. A value that the column would refuse or change becomes NULL, and
    /// its row is added to `refused`.
    pub fn convert(&mut self, cells: Cells, refused: &mut Vec<usize>) -> Cells {
        if !(cells.has_inputs() || self.is_recoded || self.cast.is_some()) {
            return cells;
        }
        let mut converted = Cells::with_capacity(cells.len());
        // PostgreSQL 15 can catch an input function's error only in a subtransaction. Each lasts until a value fails.
        while converted.len() < cells.len() {
            let rest = transaction::attempt(|| {
                check_for_interrupts();
                while converted.len() < cells.len() {
                    let row = converted.len();
                    if !self.push(cells.get(row), &mut converted) {
                        refused.push(row);
                        converted.push_null();
                    }
                }
                Ok(())
            });
            if rest.is_err() {
                refused.push(converted.len());
                converted.push_null();
            }
        }
        converted
    }

    /// Returns false, and adds nothing, if the column would change the value.
    fn push(&mut self, cell: Cell, converted: &mut Cells) -> bool {
        if let (Cell::Input(literal), Some(inner)) = (cell, self.inner_time_type)
            && !weir_files::text::do_elements_fit(literal, inner)
        {
            return false;
        }
        if converted.len().is_multiple_of(64) {
            self.scratch.reset();
        }
        let scratch = &self.scratch;
        let given = match cell {
            Cell::Input(text) => self.input.parse(text, scratch),
            // The text follows a header of four bytes.
            Cell::Stored(bytes) if self.is_recoded && !bytes[4..].is_ascii() => {
                self.input.parse(&String::from_utf8_lossy(&bytes[4..]), scratch)
            }
            cell => Value::of_cell(cell, self.source),
        };
        if given.is_null() {
            converted.push_null();
            return true;
        }
        if let Some((round_trip, order)) = &self.round_trip
            && order.compare(given, round_trip.apply(given, scratch)).is_ne()
        {
            return false;
        }
        let value = self.cast.as_ref().map_or(given, |cast| cast.apply(given, scratch));
        converted.push(value.as_word().map_or_else(|| Cell::Stored(value.stored_bytes()), Cell::Word));
        true
    }
}
