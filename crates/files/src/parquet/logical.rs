//! What a leaf column's physical values mean.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::data_type::Int96;
use parquet::schema::types::Type;

use crate::ColumnType;
use crate::typed::{Meaning, NANOS_PER_DAY, Unit, Value};

pub fn meaning(leaf: &Type) -> Meaning {
    let unit = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => Unit::Millis,
        TimeUnit::MICROS => Unit::Micros,
        TimeUnit::NANOS => Unit::Nanos,
    };
    let info = leaf.get_basic_info();
    // The crate fills in the older `ConvertedType` for every `LogicalType` that has one.
    match (info.logical_type_ref(), info.converted_type()) {
        (Some(LogicalType::Time(time)), _) => Meaning::Time(unit(&time.unit)),
        (Some(LogicalType::Timestamp(it)), _) if it.is_adjusted_to_u_t_c => Meaning::Instant(unit(&it.unit)),
        (Some(LogicalType::Timestamp(it)), _) => Meaning::Timestamp(unit(&it.unit)),
        (Some(LogicalType::Uuid), _) => Meaning::Uuid,
        (Some(LogicalType::Float16), _) => Meaning::Float16,
        (_, ConvertedType::UTF8 | ConvertedType::ENUM) => Meaning::Text,
        (_, ConvertedType::JSON) => Meaning::Json,
        (_, ConvertedType::DECIMAL) => Meaning::Decimal { scale: leaf.get_scale().max(0) as u32 },
        (_, ConvertedType::DATE) => Meaning::Date,
        (_, ConvertedType::TIME_MILLIS) => Meaning::Time(Unit::Millis),
        (_, ConvertedType::TIME_MICROS) => Meaning::Time(Unit::Micros),
        (_, ConvertedType::TIMESTAMP_MILLIS) => Meaning::Instant(Unit::Millis),
        (_, ConvertedType::TIMESTAMP_MICROS) => Meaning::Instant(Unit::Micros),
        (_, ConvertedType::INTERVAL) => Meaning::Interval,
        (_, ConvertedType::UINT_8 | ConvertedType::UINT_16 | ConvertedType::UINT_32) => Meaning::Unsigned32,
        (_, ConvertedType::UINT_64) => Meaning::Unsigned64,
        _ => Meaning::Plain,
    }
}

/// `None` for a column that can only hold NULL.
pub fn column_type(leaf: &Type) -> Option<ColumnType> {
    let info = leaf.get_basic_info();
    Some(match (info.converted_type(), leaf.get_physical_type()) {
        _ if info.logical_type_ref() == Some(&LogicalType::Unknown) => return None,
        (ConvertedType::INT_8 | ConvertedType::INT_16 | ConvertedType::UINT_8, _) => ColumnType::SmallInt,
        (ConvertedType::UINT_16, _) => ColumnType::Integer,
        (_, physical) => meaning(leaf).column_type().unwrap_or(match physical {
            Physical::BOOLEAN => ColumnType::Boolean,
            Physical::INT32 => ColumnType::Integer,
            Physical::INT64 => ColumnType::BigInt,
            Physical::INT96 => ColumnType::TimestampTz,
            Physical::FLOAT => ColumnType::Real,
            Physical::DOUBLE => ColumnType::Double,
            Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY => ColumnType::Bytea,
        }),
    })
}

/// Nanoseconds and a Julian day, in UTC as Spark and Hive write them.
pub fn int96(value: Int96) -> Value {
    const JULIAN_1970: i128 = 2_440_588;
    let &[low, high, day] = value.data() else { unreachable!("it has three words") };
    let nanos = (u64::from(high) << 32 | u64::from(low)) as i64;
    let micros =
        (i128::from(day as i32) - JULIAN_1970) * i128::from(NANOS_PER_DAY / 1000) + i128::from(nanos / 1000);
    // For very distant years, Spark's 64-bit microseconds overflow on writing and again on reading. Do the same.
    Value::Instant(i128::from(micros as i64) * 1000 + i128::from(nanos % 1000))
}
