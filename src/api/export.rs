//! `sql/60_export.sql`

use weir_core::sql::sql;

use crate::error::Result;
use crate::flow::RefreshOptions;
use crate::flow::define::CreateOptions;
use crate::flows::export::{self, Arguments};
use crate::pg::{Call, Sql, Table, transaction};
use crate::refresh;

crate::export!(create_export, run_export, drop_export);

fn create_export(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_export()");
    let arguments = Arguments { path: call.required("path")?, options: super::files::options_of(call)? };
    export::create(
        &call.required::<String>("name")?,
        call.required("source")?,
        arguments,
        &CreateOptions::of(call)?,
    )
}

fn run_export(call: &Call) -> Result {
    transaction::require_writable("weir.run_export()");
    let dataset = export::named(&call.required::<String>("name")?)?;
    let options = RefreshOptions { upstream: true, ..Default::default() };
    super::refresh::report(call, &refresh::run_by_hand(vec![dataset], options)?);
    Ok(())
}

fn drop_export(call: &Call) -> Result {
    transaction::require_writable("weir.drop_export()");
    let dataset = export::named(&call.required::<String>("name")?)?;
    Sql::new(sql!("DROP TABLE {}", dataset.table.qualified())).run();
    Ok(())
}
