//! The functions that create datasets, flows and expectations, and those that drop them.

use weir_core::sql::{Fragment, QualifiedName, sql};

use crate::catalog::{Dataset, Declaration, Flow, OnViolation, Schedule, readiness};
use crate::error::{Error, Result, SqlState};
use crate::flow::define::{self, CreateOptions, IfExists};
use crate::flow::engine::RefreshMode;
use crate::flow::expect::{self, Aliases};
use crate::flow::text::exact_text;
use crate::flows::append::{self, OnUpdate};
use crate::flows::{calendar, declared, export, fact, files, history, view};
use crate::pg::{Call, Row, Snapshot, Sql, Table, transaction};

crate::export!(create_materialized_view, create_streaming_table, create_date_dimension, create_export);
crate::export!(create_append_flow, create_file_flow, create_fact_flow);
crate::export!(create_auto_cdc_flow, create_snapshot_flow);
crate::export!(add_expectation, drop_expectation, drop_export, drop_flow);

fn create_materialized_view(call: &Call) -> Result {
    transaction::require_writable("weir.create_materialized_view()");
    let (name, query): (String, String) = (call.required("name")?, call.required("query")?);
    let refresh_mode = RefreshMode::named(&call.required::<String>("refresh_mode")?)?;
    view::create(&name, &Fragment::from_user(query), refresh_mode, &CreateOptions::of(call)?)
}

fn create_streaming_table(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_streaming_table()");
    declared::create(
        &define::table_name("name", &call.required::<String>("name")?)?,
        Declaration { columns: call.optional("columns"), comment: call.optional("comment") },
        call.optional("schedule").map(|text| Schedule::parse(text, None)).transpose()?,
        IfExists::of(call)?,
    )
}

fn create_append_flow(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_append_flow()");
    let arguments = append::Arguments {
        query: call.optional("query"),
        on_update: OnUpdate::named(&call.required::<String>("on_update")?)?,
        once: call.required("once")?,
    };
    let (target, source) = (target(call)?, call.required("source")?);
    append::create(&target, source, call.optional("name"), arguments, &CreateOptions::of(call)?)
}

fn add_expectation(call: &Call) -> Result {
    transaction::require_writable("weir.add_expectation()");
    expect::add(
        call.required("dataset")?,
        call.required("name")?,
        call.required("condition")?,
        OnViolation::named(&call.required::<String>("on_violation")?)?,
        IfExists::of(call)?,
        &Aliases::new(),
    )
}

fn drop_expectation(call: &Call) -> Result {
    transaction::require_writable("weir.drop_expectation()");
    expect::drop(call.required("dataset")?, &call.required::<String>("name")?)
}

fn create_file_flow(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_file_flow()");
    let arguments = files::Arguments {
        path: call.required("path")?,
        format: call.optional("format"),
        options: file_options(call)?,
        query: call.optional("query"),
    };
    files::create(&target(call)?, call.optional("name"), arguments, &CreateOptions::of(call)?)
}

fn file_options(call: &Call) -> Result<serde_json::Value> {
    serde_json::from_str(call.optional::<String>("options").as_deref().unwrap_or("{}"))
        .map_err(|error| Error::invalid_argument(format!("options cannot be read: {error}")))
}

fn create_auto_cdc_flow(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_auto_cdc_flow()");
    let arguments = history::Arguments {
        sequence_by: call.optional("sequence_by"),
        apply_as_delete: call.optional("apply_as_delete"),
        apply_as_truncate: call.optional("apply_as_truncate"),
        columns: call.names("columns")?,
        except_columns: call.names("except_columns")?,
        ignore_null_updates: call.required("ignore_null_updates")?,
        query: call.optional("query"),
        once: call.required("once")?,
        ..history_arguments(call)?
    };
    create_history(call, Some(call.required("source")?), arguments)
}

fn create_snapshot_flow(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_snapshot_flow()");
    let (query, version) = (Some(call.required("query")?), call.optional("version"));
    create_history(call, None, history::Arguments { query, version, ..history_arguments(call)? })
}

fn history_arguments(call: &Call) -> Result<history::Arguments> {
    Ok(history::Arguments {
        keys: call.names("keys")?.unwrap_or_default(),
        scd_type: call.required("scd_type")?,
        track_history: call.names("track_history")?,
        track_history_except: call.names("track_history_except")?,
        surrogate_key: call.optional("surrogate_key"),
        start_column: call.optional("start_column"),
        end_column: call.optional("end_column"),
        ..history::Arguments::default()
    })
}

fn create_history(call: &Call, source: Option<Table>, arguments: history::Arguments) -> Result<Table> {
    history::create(&target(call)?, source, call.optional("name"), arguments, &CreateOptions::of(call)?)
}

fn create_date_dimension(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_date_dimension()");
    let day = |name| call.required::<Row>(name).map(|day| exact_text(day.value(0)));
    let arguments = calendar::Arguments { start_date: day("start_date")?, end_date: day("end_date")? };
    let name = define::table_name("name", &call.required::<String>("name")?)?;
    calendar::create(&name, arguments, IfExists::of(call)?)
}

fn create_fact_flow(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_fact_flow()");
    let arguments = fact::Arguments {
        query: call.required("query")?,
        keys: call.names("keys")?.unwrap_or_default(),
        lookups: fact::parse_lookups(&call.required::<Row>("lookups")?.value(0).to_text())?,
        watermark: call.optional("watermark"),
        lookback: call.optional::<Row>("lookback").map(|lookback| exact_text(lookback.value(0))),
    };
    fact::create(&target(call)?, call.optional("name"), arguments, &CreateOptions::of(call)?)
}

fn create_export(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_export()");
    let arguments = export::Arguments { path: call.required("path")?, options: file_options(call)? };
    let name: String = call.required("name")?;
    export::create(&name, call.required("source")?, arguments, &CreateOptions::of(call)?)
}

fn drop_export(call: &Call) -> Result {
    transaction::require_writable("weir.drop_export()");
    let dataset = export::named(&call.required::<String>("name")?)?;
    Sql::new(sql!("DROP TABLE {}", dataset.table.qualified())).run();
    Ok(())
}

fn drop_flow(call: &Call) -> Result {
    transaction::require_writable("weir.drop_flow()");
    let (table, name): (Table, String) = (call.required("dataset")?, call.required("name")?);
    Dataset::owned(table)?.lock();
    let _latest = Snapshot::latest();
    let dataset = Dataset::owned(table)?;
    let flow = Flow::of(&dataset).into_iter().find(|flow| flow.name == name).ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, format!("{table} has no flow \"{name}\""))
            .hint("weir.flows lists the flows.")
    })?;
    define::drop_flow(&dataset, flow);
    readiness::drop_marker_if_unused();
    Ok(())
}

fn target(call: &Call) -> Result<QualifiedName> {
    define::target_name(&call.required::<String>("target")?)
}
