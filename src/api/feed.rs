//! The functions that publish, read and clean up change feeds.

use weir_core::sql::sql;

use crate::error::{Error, Result};
use crate::feed::bounds::{Bounds, Moment};
use crate::feed::capture::ChangeKind;
use crate::feed::capture::log::STEP;
use crate::feed::changes::{TIME, VERSION};
use crate::feed::cleanup::Effort;
use crate::feed::{as_of, public};
use crate::pg::{Call, Column, Row, Table, transaction};
use crate::scheduler;

crate::export!(enable_change_feed, disable_change_feed, clean_up_feeds);
crate::export!(table_changes, current_version, table_as_of);

fn enable_change_feed(call: &Call) -> Result {
    transaction::require_writable("weir.enable_change_feed()");
    let view_name: Option<String> = call.optional("view_name");
    public::enable(call.required("source")?, call.required("retention")?, view_name.as_deref())
}

fn disable_change_feed(call: &Call) -> Result {
    transaction::require_writable("weir.disable_change_feed()");
    public::disable(call.required("source")?)
}

fn table_changes(call: &Call) -> Result {
    let feed = public::open(call.required("source")?)?;
    let start = required_moment(call, "start_at")?;
    let bounds = Bounds {
        after: vec![start.previous()],
        through: Vec::from_iter(Moment::of(call.argument("end_at"))),
    };
    let columns = feed.source.columns();
    let data = sql!("(SELECT pg_catalog.to_jsonb(r.*) FROM (SELECT {}) r)", Column::list(&columns));
    let output = [ChangeKind::name_sql(STEP), VERSION.into(), TIME.into(), data];
    let mut add_row = call.result_rows();
    public::select(&feed, &bounds, &columns, &output)?.for_each(|values| {
        add_row(values);
        Ok(())
    })
}

fn current_version(call: &Call) -> Result<i64> {
    public::current_version(&public::open(call.required("source")?)?)
}

fn table_as_of(call: &Call) -> Result {
    let source = Table::of_row_type(call.argument("row_type").data_type()).filter(|table| table.is_table());
    let source = source.ok_or_else(|| {
        Error::wrong_kind("row_type must be the row type of a table").hint("Write it as in NULL::products.")
    })?;
    as_of::for_each_row(source, required_moment(call, "at")?, call.result_rows())
}

fn required_moment(call: &Call, name: &str) -> Result<Moment> {
    call.required::<Row>(name).map(|row| Moment::of(row.value(0)).expect("declared as a version or a time"))
}

fn clean_up_feeds(_: &Call) -> Result {
    transaction::require_writable("weir.clean_up()");
    // This needs no privilege, as it frees only what is already due.
    scheduler::clean_up(Effort::Thorough)
}
