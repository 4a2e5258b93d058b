//! The functions that apply a script and print one.

use weir_core::script::{Dialect, parse};

use crate::catalog::Dataset;
use crate::error::{Error, Result};
use crate::pg::{Call, Snapshot, ToValue, transaction};
use crate::script;

crate::export!(apply, definition);

fn apply(call: &Call) -> Result {
    transaction::require_writable("weir.apply()");
    let dialect = match &*call.required::<String>("dialect")?.to_lowercase() {
        "postgres" => Dialect::Postgres,
        "databricks" => Dialect::Databricks,
        other => {
            return Err(Error::invalid_argument(format!("unknown dialect \"{other}\""))
                .hint("Use 'postgres' or 'databricks'."));
        }
    };
    let text: String = call.required("script")?;
    let steps = script::apply(&text, &parse(&text, dialect)?, call.required("dry_run")?)?;
    let mut add_row = call.result_rows();
    for (object, action) in steps {
        add_row(&[object.to_row().value(0), action.name().to_row().value(0)]);
    }
    Ok(())
}

fn definition(call: &Call) -> Result<String> {
    let _snapshot = Snapshot::fresh();
    script::definition(&Dataset::owned(call.required("dataset")?)?)
}
