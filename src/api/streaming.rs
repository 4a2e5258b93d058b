//! `sql/30_streaming.sql`

use crate::catalog::{Declaration, OnViolation, Schedule};
use crate::error::Result;
use crate::flow::define::{self, CreateOptions};
use crate::flow::expect::{self, Aliases};
use crate::flows::append::{self, Arguments, OnUpdate};
use crate::flows::declared;
use crate::pg::{Call, Table, transaction};

crate::export!(create_streaming_table, create_append_flow, add_expectation, drop_expectation);

fn create_streaming_table(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_streaming_table()");
    declared::create(
        &define::table_name("name", &call.required::<String>("name")?)?,
        Declaration { columns: call.optional("columns"), comment: call.optional("comment") },
        call.optional("schedule").map(|text| Schedule::parse(text, None)).transpose()?,
        call.required("replace")?,
    )
}

fn create_append_flow(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_append_flow()");
    let arguments = Arguments {
        query: call.optional("query"),
        on_update: OnUpdate::named(&call.required::<String>("on_update")?)?,
        once: call.required("once")?,
    };
    let target = define::target_name(&call.required::<String>("target")?)?;
    append::create(
        &target,
        call.required("source")?,
        call.optional("name"),
        arguments,
        &CreateOptions::of(call)?,
    )
}

fn add_expectation(call: &Call) -> Result {
    transaction::require_writable("weir.add_expectation()");
    expect::add(
        call.required("dataset")?,
        call.required("name")?,
        call.required("condition")?,
        OnViolation::named(&call.required::<String>("on_violation")?)?,
        call.required("replace")?,
        &Aliases::new(),
    )
}

fn drop_expectation(call: &Call) -> Result {
    transaction::require_writable("weir.drop_expectation()");
    expect::drop(call.required("dataset")?, &call.required::<String>("name")?)
}
