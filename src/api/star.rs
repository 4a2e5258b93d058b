//! `sql/50_star.sql`

use crate::error::Result;
use crate::flow::define::{self, CreateOptions};
use crate::flow::text::exact_text;
use crate::flows::calendar;
use crate::flows::fact::{self, Arguments};
use crate::pg::{Call, Row, Table, transaction};

crate::export!(create_date_dimension, create_fact_flow);

fn create_date_dimension(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_date_dimension()");
    let day = |name| call.required::<Row>(name).map(|day| exact_text(day.value(0)));
    let arguments = calendar::Arguments { start_date: day("start_date")?, end_date: day("end_date")? };
    let name = define::table_name("name", &call.required::<String>("name")?)?;
    calendar::create(&name, arguments, call.required("replace")?)
}

fn create_fact_flow(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_fact_flow()");
    let arguments = Arguments {
        query: call.required("query")?,
        keys: call.names("keys")?.unwrap_or_default(),
        lookups: fact::parse_lookups(&call.required::<Row>("lookups")?.value(0).to_text())?,
        watermark: call.optional("watermark"),
        lookback: call.optional::<Row>("lookback").map(|lookback| exact_text(lookback.value(0))),
    };
    let target = define::target_name(&call.required::<String>("target")?)?;
    fact::create(&target, call.optional("name"), arguments, &CreateOptions::of(call)?)
}
