//! The functions that users don't call: the server does, or pg_weir's own SQL.

use weir_core::history::collation;

use crate::catalog::{Dataset, Topic};
use crate::error::Result;
use crate::feed::{self, capture};
use crate::flow::{Kind, Profile, kinds};
use crate::pg::ddl::Event;
use crate::pg::foreign_scan::Handler;
use crate::pg::trigger::Trigger;
use crate::pg::{self, Call, RowId, check_for_interrupts};
use crate::{ddl, writer};

crate::export!(capture, refuse_direct_write, changes_handler, before_ddl, after_ddl, after_drop);
crate::export!(row_hash, fold_key, row_place, kind_label, kind_is_derived, finish_update);

fn before_ddl(call: &Call) -> Result {
    ddl::before(&Event::of(call)?)
}

fn after_ddl(call: &Call) -> Result {
    ddl::after(&Event::of(call)?)
}

fn after_drop(call: &Call) -> Result {
    ddl::after_drop(&Event::of(call)?)
}

#[inline]
fn capture(call: &Call) -> Result {
    capture::on_trigger(&Trigger::of(call)?)
}

fn refuse_direct_write(call: &Call) -> Result {
    writer::refuse_direct_write(Trigger::of(call)?.table(), |dataset| kinds::of(dataset).profile().label)
}

fn changes_handler(_: &Call) -> Result<Handler> {
    Ok(Handler(feed::view::scan))
}

#[inline]
fn row_hash(call: &Call) -> Result<i64> {
    Ok(pg::row_hash(call.arguments()))
}

fn fold_key(call: &Call) -> Result<String> {
    Ok(collation::normalize_key(&call.required::<String>("key")?, |left, right| {
        check_for_interrupts();
        call.are_equal_in_collation(left, right)
    }))
}

fn row_place(call: &Call) -> Result<i64> {
    Ok(call.arguments().map(RowId::sort_key).sum())
}

fn kind_label(call: &Call) -> Result<Option<String>> {
    Ok(profile(call)?.map(|profile| profile.label.to_owned()))
}

fn kind_is_derived(call: &Call) -> Result<Option<bool>> {
    Ok(profile(call)?.map(|profile| profile.is_derived))
}

fn profile(call: &Call) -> Result<Option<&'static Profile>> {
    Ok(kinds::named(&call.required::<String>("kind")?).next().map(Kind::profile))
}

/// Ends an update script. Scheduled refreshes have failed since the new library was installed, so this has them retried
/// at once.
fn finish_update(_: &Call) -> Result {
    Dataset::all().iter().for_each(|dataset| Topic::Dataset(dataset.id).announce());
    Ok(())
}
