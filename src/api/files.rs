//! `sql/40_files.sql`

use crate::catalog::Dataset;
use crate::error::{Error, Result};
use crate::flow::define::{self, CreateOptions};
use crate::flows::files::{self, Arguments};
use crate::pg::{Call, Table, transaction};

crate::export!(create_file_flow, reload_file);

fn create_file_flow(call: &Call) -> Result<Table> {
    transaction::require_writable("weir.create_file_flow()");
    let arguments = Arguments {
        path: call.required("path")?,
        format: call.optional("format"),
        options: options_of(call)?,
        query: call.optional("query"),
    };
    let target = define::target_name(&call.required::<String>("target")?)?;
    files::create(&target, call.optional("name"), arguments, &CreateOptions::of(call)?)
}

fn reload_file(call: &Call) -> Result {
    transaction::require_writable("weir.reload_file()");
    files::reload(&Dataset::owned(call.required("dataset")?)?, &call.required::<String>("path")?)
}

pub(super) fn options_of(call: &Call) -> Result<serde_json::Value> {
    serde_json::from_str(call.optional::<String>("options").as_deref().unwrap_or("{}"))
        .map_err(|error| Error::invalid_argument(format!("options cannot be read: {error}")))
}
