//! What the lowering knows about functions: their definitions, and which aggregates can be folded.

use weir_core::view::{self, Estimate, Number};

use crate::pg::query_tree::{AggregateCall, Function};
use crate::pg::{Oid, Sql, Type};

/// For the fingerprint: the definitions of users' functions and aggregates, and the enum labels and field names
/// within the `types`. The text has no OIDs, because a dump and restore would change those.
pub fn definitions(functions: &[Function], types: Vec<Oid>) -> String {
    let text = "WITH RECURSIVE types (oid) AS (
          SELECT unnest($2)
          UNION
          SELECT part FROM types JOIN pg_type t USING (oid), LATERAL (
            VALUES (typelem), (typbasetype)
            UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0) parts (part)
          WHERE part <> 0),
        aggregates AS (
          SELECT a.*, ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggserialfn, aggdeserialfn,
                            aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[] AS parts
          FROM pg_aggregate a JOIN pg_proc p ON p.oid = aggfnoid
          WHERE p.oid = ANY ($1) AND pronamespace <> 'pg_catalog'::regnamespace)
        SELECT concat(
          (SELECT string_agg(pg_get_functiondef(oid), '' ORDER BY oid::regprocedure::text COLLATE \"C\")
           FROM pg_proc WHERE oid = ANY ($1 || ARRAY(SELECT unnest(parts) FROM aggregates))
             AND prokind = 'f' AND pronamespace <> 'pg_catalog'::regnamespace),
          (SELECT string_agg(
             ROW(parts::regprocedure[], aggfinalextra, aggmfinalextra, aggsortop::regoperator,
                 aggtranstype::regtype, aggmtranstype::regtype, agginitval, aggminitval)::text,
             '' ORDER BY aggfnoid::regprocedure::text COLLATE \"C\") FROM aggregates),
          (SELECT string_agg(names::text, '' ORDER BY t.oid::regtype::text COLLATE \"C\")
           FROM types JOIN pg_type t USING (oid), LATERAL (
             SELECT array_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid
             UNION ALL
             SELECT array_agg(attname ORDER BY attnum) FROM pg_attribute
             WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped) lists (names)))";
    let functions: Vec<Oid> = functions.iter().map(|function| function.oid()).collect();
    Sql::catalog(text).bind(functions).bind(types).value()
}

/// The aggregate as the IR knows it, if its result can be folded from changes.
pub fn folded_function(call: AggregateCall) -> Option<view::Function> {
    use view::Function::*;
    if !call.function().is_built_in() || call.is_ordered() {
        return None;
    }
    let number = || {
        let argument = call.arguments()[0].expr().result();
        match argument.data_type {
            Type::INT2 | Type::INT4 | Type::INT8 => Some(Number::Integer),
            Type::NUMERIC => Some(if argument.modifier < 0 { Number::AnyScale } else { Number::FixedScale }),
            _ => None,
        }
    };
    // Distinct values don't have distinct squares.
    let squared = || number().filter(|_| !call.is_distinct());
    Some(match call.function().name().as_str() {
        "count" => Count,
        "sum" => Sum(number()?),
        "avg" => Average(number()?),
        "variance" | "var_samp" => Variance(squared()?, Estimate::Sample),
        "var_pop" => Variance(squared()?, Estimate::Population),
        "stddev" | "stddev_samp" => StandardDeviation(squared()?, Estimate::Sample),
        "stddev_pop" => StandardDeviation(squared()?, Estimate::Population),
        "min" => Min,
        "max" => Max,
        "bool_or" => BoolOr,
        "bool_and" | "every" => BoolAnd,
        _ => return None,
    })
}

/// Whether an aggregate's result may show the order of its input, as that of `array_agg` or any user's one may.
pub fn depends_on_input_order(aggregate: Function) -> bool {
    !aggregate.is_built_in() || aggregate.name().contains("agg")
}
