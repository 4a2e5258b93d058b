//! The cells that files are decoded into, as values of the server's types.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid};
use weir_files::{Cell, Cells, ColumnType};

use super::memory::{Arena, to_server};
use super::{Column, Comparator, Type, Value, transaction};

const TYPES: [(ColumnType, Oid); 16] = [
    (ColumnType::Boolean, pg_sys::BOOLOID),
    (ColumnType::SmallInt, pg_sys::INT2OID),
    (ColumnType::Integer, pg_sys::INT4OID),
    (ColumnType::BigInt, pg_sys::INT8OID),
    (ColumnType::Real, pg_sys::FLOAT4OID),
    (ColumnType::Double, pg_sys::FLOAT8OID),
    (ColumnType::Numeric, pg_sys::NUMERICOID),
    (ColumnType::Date, pg_sys::DATEOID),
    (ColumnType::Time, pg_sys::TIMEOID),
    (ColumnType::Timestamp, pg_sys::TIMESTAMPOID),
    (ColumnType::TimestampTz, pg_sys::TIMESTAMPTZOID),
    (ColumnType::Interval, pg_sys::INTERVALOID),
    (ColumnType::Uuid, pg_sys::UUIDOID),
    (ColumnType::Bytea, pg_sys::BYTEAOID),
    (ColumnType::Text, pg_sys::TEXTOID),
    (ColumnType::Jsonb, pg_sys::JSONBOID),
];

impl Type {
    /// `None` for the kinds that stand for many types.
    pub fn of_cells(kind: ColumnType) -> Option<Self> {
        TYPES.iter().find(|it| it.0 == kind).map(|it| Self::of(it.1))
    }
}

impl Column {
    /// What a file's values are fitted to on their way into this column.
    pub fn cell_type(&self) -> ColumnType {
        match self.without_domain().data_type.oid {
            pg_sys::VARCHAROID | pg_sys::BPCHAROID | pg_sys::NAMEOID => ColumnType::Text,
            pg_sys::JSONOID => ColumnType::Jsonb,
            // SAFETY: a catalog lookup.
            oid if unsafe { pg_sys::get_element_type(oid) } != Oid::INVALID => ColumnType::Array,
            oid => TYPES.iter().find(|it| it.1 == oid).map_or(ColumnType::Other, |it| it.0),
        }
    }
}

/// The type of the dates or times in an array or a range, which its input function would guess at.
fn inner_moments(data_type: Type) -> Option<ColumnType> {
    let or = |inner: Oid, outer: Oid| if inner == Oid::INVALID { outer } else { inner };
    // SAFETY: catalog lookups.
    let inner = unsafe {
        let element = pg_sys::getBaseType(or(pg_sys::get_element_type(data_type.oid), data_type.oid));
        let range = or(pg_sys::get_multirange_range(element), element);
        pg_sys::getBaseType(or(pg_sys::get_range_subtype(range), range))
    };
    let moments = [ColumnType::Date, ColumnType::Time, ColumnType::Timestamp, ColumnType::TimestampTz];
    TYPES.iter().find(|it| it.1 == inner && inner != data_type.oid && moments.contains(&it.0)).map(|it| it.0)
}

impl<'a> Value<'a> {
    /// The cell must have been fitted to `data_type`, or have come from its [`Converter`].
    #[inline]
    pub fn of_cell(cell: Cell<'a>, data_type: Type) -> Self {
        let datum = match cell {
            Cell::Null => return Self::null(data_type),
            Cell::Word(word) if data_type.by_value => Datum::from(word),
            Cell::Stored(image) if !data_type.by_value => Datum::from(image.as_ptr()),
            _ => panic!("a cell was not made for type {:?}", data_type.oid),
        };
        // SAFETY: cells hold the stored form of the type that they were made for.
        unsafe { Self::new(datum, false, data_type) }
    }
}

pub(super) fn is_utf8() -> bool {
    // SAFETY: reads the backend's state.
    unsafe { pg_sys::GetDatabaseEncoding() == pg_sys::pg_enc::PG_UTF8 as i32 }
}

/// `text` without NULs, and with `escape` in place of each character that the database's encoding lacks.
pub fn storable(text: &str, escape: impl Fn(char) -> String) -> String {
    let is_known = |text: &str| {
        !text.contains('\0')
            && (text.is_ascii() || is_utf8() || transaction::attempt(|| Ok(to_server(text))).is_ok())
    };
    if is_known(text) {
        return text.to_owned();
    }
    text.chars()
        .map(|it| Some(it.to_string()).filter(|it| is_known(it)).unwrap_or_else(|| escape(it)))
        .collect()
}

/// Does for a column what a helper thread can't: input functions, encodings, lengths, precisions and domains.
pub struct Converter {
    source: Type,
    target: Type,
    is_recoded: bool,
    inner_moments: Option<ColumnType>,
    input: Box<pg_sys::FmgrInfo>,
    input_parameter: Oid,
    /// Null where the types are the same.
    cast: *mut pg_sys::ExprState,
    /// Casts there and back, where that may change a value.
    round_trip: Option<(*mut pg_sys::ExprState, Comparator)>,
    context: *mut pg_sys::ExprContext,
    scratch: Arena,
    _memory: Arena,
}

impl Converter {
    pub fn new(column: &Column) -> Self {
        let base = column.without_domain();
        // By way of `jsonb`, a `json` would lose its spelling.
        let plain = Type::of_cells(column.cell_type()).filter(|_| base.data_type.oid != pg_sys::JSONOID);
        let source = Column::new("", plain.unwrap_or(base.data_type));
        let is_same = |other: &Column| other.data_type == source.data_type && other.modifier < 0;
        // The padding of a `char(n)` is no part of its value.
        let may_change = !is_same(&base) && base.data_type.oid != pg_sys::BPCHAROID;
        let comparator = Comparator::new(&source).filter(|_| may_change);
        let (memory, mut input) = (Arena::new(), Box::<pg_sys::FmgrInfo>::default());
        let (mut function, mut input_parameter) = (Oid::INVALID, Oid::INVALID);
        // SAFETY: the expressions read one datum of the source type from the context. It all lives in `memory`.
        let (cast, round_trip, context) = memory.run(|| unsafe {
            pg_sys::getTypeInputInfo(source.data_type.oid, &mut function, &mut input_parameter);
            pg_sys::fmgr_info(function, &raw mut *input);
            let given = pg_sys::palloc0(size_of::<pg_sys::CaseTestExpr>()).cast::<pg_sys::CaseTestExpr>();
            (*given).xpr.type_ = pg_sys::NodeTag::T_CaseTestExpr;
            ((*given).typeId, (*given).typeMod) = (source.data_type.oid, -1);
            let assign = |value: *mut pg_sys::Node, to: &Column| {
                let how = pg_sys::CoercionContext::COERCION_ASSIGNMENT;
                let form = pg_sys::CoercionForm::COERCE_IMPLICIT_CAST;
                let (from, oid) = (pg_sys::exprType(value), to.data_type.oid);
                let cast =
                    pg_sys::coerce_to_target_type(null_mut(), value, from, oid, to.modifier, how, form, -1);
                assert!(!cast.is_null(), "{} has no cast", to.type_name());
                cast
            };
            let prepare = |cast: *mut pg_sys::Node| pg_sys::ExecInitExpr(cast.cast(), null_mut());
            (
                if is_same(column) { null_mut() } else { prepare(assign(given.cast(), column)) },
                comparator.map(|it| (prepare(assign(assign(given.cast(), &base), &source)), it)),
                pg_sys::CreateStandaloneExprContext(),
            )
        });
        Self {
            source: source.data_type,
            target: column.data_type,
            is_recoded: source.data_type == Type::TEXT && !is_utf8(),
            inner_moments: inner_moments(source.data_type),
            input,
            input_parameter,
            cast,
            round_trip,
            context,
            scratch: Arena::new(),
            _memory: memory,
        }
    }

    /// Whether the column is of a domain, or has a modifier.
    pub fn has_cast(&self) -> bool {
        !self.cast.is_null()
    }

    /// The cells as the column stores them. Those that it would refuse or change are NULL, and join `refused`.
    pub fn convert(&mut self, cells: Cells, refused: &mut Vec<usize>) -> Cells {
        if !(cells.has_inputs() || self.is_recoded || self.has_cast()) {
            return cells;
        }
        let mut converted = Cells::with_capacity(cells.len());
        // Version 15 has no way to try an input function but a subtransaction. One lasts until a value is refused.
        while converted.len() < cells.len() {
            let rest = transaction::attempt(|| {
                super::check_for_interrupts();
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

    /// False if the value would not stay as it is.
    fn push(&mut self, cell: Cell, converted: &mut Cells) -> bool {
        if let (Cell::Input(literal), Some(inner)) = (cell, self.inner_moments)
            && !weir_files::text::do_elements_fit(literal, inner)
        {
            return false;
        }
        let input = &raw mut *self.input;
        let is_kept = self.scratch.run(|| {
            let parse = |text: &str| {
                let text = to_server(text);
                // SAFETY: the function is the source type's, and keeps no part of its argument.
                unsafe {
                    let datum =
                        pg_sys::InputFunctionCall(input, text.as_ptr().cast_mut(), self.input_parameter, -1);
                    Value::new(datum, false, self.source)
                }
            };
            let given = match cell {
                Cell::Input(text) => parse(text),
                Cell::Stored(image) if self.is_recoded && !image[4..].is_ascii() => {
                    parse(&String::from_utf8_lossy(&image[4..]))
                }
                cell => Value::of_cell(cell, self.source),
            };
            if given.is_null() {
                converted.push_null();
                return true;
            }
            let is_changed = |(round_trip, order): &(_, Comparator)| {
                order.compare(given, self.evaluate(*round_trip, given, self.source)).is_ne()
            };
            if self.round_trip.as_ref().is_some_and(is_changed) {
                return false;
            }
            let value = if self.has_cast() { self.evaluate(self.cast, given, self.target) } else { given };
            converted.push(match self.target.by_value {
                true => Cell::Word(value.datum().value() as i64),
                false => Cell::Stored(value.fetched().stored_bytes()),
            });
            true
        });
        if converted.len().is_multiple_of(64) {
            self.scratch.scratch(|| ());
        }
        is_kept
    }

    /// The result is in the current memory context.
    fn evaluate<'a>(&self, expression: *mut pg_sys::ExprState, given: Value<'a>, result: Type) -> Value<'a> {
        let mut null = false;
        // SAFETY: the expression takes the source type, and gives `result`.
        unsafe {
            let context = &mut *self.context;
            (context.caseValue_datum, context.caseValue_isNull) = (given.datum(), given.is_null());
            Value::new(pg_sys::ExecEvalExpr(expression, context, &mut null), null, result)
        }
    }
}
