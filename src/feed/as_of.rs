//! A table's past state: its present rows, with the later changes undone.

use weir_core::sql::{Ident, list, sql};

use super::bounds::Moment;
use super::capture::log::STEP;
use super::capture::{self, ChangeKind, setup};
use super::changes::Changes;
use super::{commits, public, security};
use crate::catalog::Cursor;
use crate::error::Result;
use crate::netting::Netting;
use crate::pg::lock::Mode;
use crate::pg::{Column, Sql, Table, Value};

pub fn for_each_row(source: Table, at: Moment, mut visit: impl FnMut(&[Value])) -> Result {
    let feed = public::open(source)?;
    setup::require_idle(source)?;
    capture::triggers::require_unrewritten(source)?;
    capture::detaching::require_none(&feed)?;
    // The table shows this transaction's own changes, so the log must too.
    capture::close_batches();
    let version = at.retained_version(&feed)?.ok_or_else(|| at.too_old(&feed))?;
    let (after, columns) = (Cursor::after(version), source.open(Mode::AccessShare).columns());
    let names = Column::list(&columns);
    let step_and_names = list([Ident(STEP)].into_iter().chain(columns.iter().map(Column::ident)));
    let later = Changes { feed: &feed, after: &after, through: commits::unread(&feed, &after)?.next.version };
    let later = security::visible(later, &columns)?;

    let mut past = Netting::new(columns.clone(), Vec::new());
    Sql::new(sql!("SELECT {step_and_names} FROM __weir_change")).with("__weir_change", &later).visit(|row| {
        let (step, values) = row.split_first().expect("the step comes first");
        past.add(values, &[], -i64::from(ChangeKind::of_step(step.get()).sign()));
    });
    Sql::new(sql!("SELECT {names} FROM {}", source.qualified())).visit(|values| past.add(values, &[], 1));
    past.for_each(|values, _, count| {
        (0..count).for_each(|_| visit(values));
        Ok(())
    })
}
