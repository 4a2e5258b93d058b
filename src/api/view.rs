//! `sql/20_views.sql`

use weir_core::sql::Fragment;

use crate::error::Result;
use crate::flow::define::CreateOptions;
use crate::flow::engine::RefreshMode;
use crate::flows::view;
use crate::pg::{self, Call, transaction};

crate::export!(create_materialized_view, row_hash);

fn create_materialized_view(call: &Call) -> Result {
    transaction::require_writable("weir.create_materialized_view()");
    let (name, query): (String, String) = (call.required("name")?, call.required("query")?);
    let refresh_mode = RefreshMode::named(&call.required::<String>("refresh_mode")?)?;
    view::create(&name, &Fragment::from_user(query), refresh_mode, &CreateOptions::of(call)?)
}

#[inline]
fn row_hash(call: &Call) -> Result<i64> {
    Ok(pg::row_hash(call.arguments()))
}
