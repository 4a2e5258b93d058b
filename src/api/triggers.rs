//! What the server calls on its own.

use crate::error::Result;
use crate::feed::{self, capture};
use crate::flow::kinds;
use crate::pg::Call;
use crate::pg::ddl::Event;
use crate::pg::foreign_scan::Handler;
use crate::pg::trigger::Trigger;
use crate::{ddl, writer};

crate::export!(capture, refuse_direct_write, changes_handler, before_ddl, after_ddl, after_drop);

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
