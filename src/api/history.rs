//! `sql/05_history.sql`

use weir_core::history::collation;

use crate::catalog::Dataset;
use crate::error::Result;
use crate::flow::define::{self, CreateOptions};
use crate::flows::history::{self, Arguments};
use crate::pg::{Call, RowId, Table, check_for_interrupts, transaction};

crate::export!(create_auto_cdc_flow, create_snapshot_flow, erase_key, row_place, fold_key);

fn fold_key(call: &Call) -> Result<String> {
    Ok(collation::normalize_key(&call.required::<String>("key")?, |left, right| {
        check_for_interrupts();
        call.are_equal_in_collation(left, right)
    }))
}

fn row_place(call: &Call) -> Result<i64> {
    Ok(call.arguments().map(RowId::sort_key).sum())
}

fn create_auto_cdc_flow(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_auto_cdc_flow()");
    let arguments = Arguments {
        sequence_by: call.optional("sequence_by"),
        apply_as_delete: call.optional("apply_as_delete"),
        apply_as_truncate: call.optional("apply_as_truncate"),
        columns: call.names("columns")?,
        except_columns: call.names("except_columns")?,
        ignore_null_updates: call.required("ignore_null_updates")?,
        query: call.optional("query"),
        once: call.required("once")?,
        ..shared_arguments(call)?
    };
    create(call, Some(call.required("source")?), arguments)
}

fn create_snapshot_flow(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_snapshot_flow()");
    let (query, version) = (Some(call.required("query")?), call.optional("version"));
    create(call, None, Arguments { query, version, ..shared_arguments(call)? })
}

fn shared_arguments(call: &Call) -> Result<Arguments> {
    Ok(Arguments {
        keys: call.names("keys")?.unwrap_or_default(),
        scd_type: call.required("scd_type")?,
        track_history: call.names("track_history")?,
        track_history_except: call.names("track_history_except")?,
        surrogate_key: call.optional("surrogate_key"),
        start_column: call.optional("start_column"),
        end_column: call.optional("end_column"),
        ..Arguments::default()
    })
}

fn create(call: &Call, source: Option<Table>, arguments: Arguments) -> Result<Table> {
    let target = define::target_name(&call.required::<String>("target")?)?;
    history::create(&target, source, call.optional("name"), arguments, &CreateOptions::of(call)?)
}

fn erase_key(call: &Call) -> Result<i64> {
    transaction::require_writable("weir.erase_key()");
    history::erase(Dataset::owned(call.required("dataset")?)?, &call.required("key")?)
}
