//! One refresh of a fact table: the query's rows first, and then the dimensions' changes.

use super::arguments::Definition;
use super::load::{Rows, load};
use super::star::Star;
use super::{moves, watermark};
use crate::catalog::Dataset;
use crate::error::{Error, Result, SqlState};
use crate::feed::capture;
use crate::flow::dimension::Dimension;
use crate::flow::{Outcome, RefreshOptions, Run, Strategy, engine, table};
use crate::pg::{Query, RowSet, Table};
use crate::writer::Written;

/// Runs as the dataset's owner, who holds the locks of the whole star.
pub fn refresh(dataset: &mut Dataset, run: &mut Run, options: RefreshOptions) -> Result<Outcome> {
    let (star, definition): (_, Definition) = (Star::of(dataset, &run.flow)?, run.flow.definition());
    star.dimensions.iter().try_for_each(Dimension::check_access)?;
    let has_watermark = definition.watermark.is_some();
    let had_rows = !run.flow.is_loaded && table::has_rows(dataset.table);
    let may_delete = options.allow_data_loss || !(has_watermark || definition.has_other_rows);
    let facts = Facts { star: &star, may_delete };
    let mut outcome = match has_watermark {
        true => watermark::read(dataset, &mut run.flow, &definition, &facts, options.full)?,
        false => engine::refresh_into(dataset, run, options.full, &facts)?,
    };
    if outcome.strategy != Strategy::Full || (has_watermark && !options.full) {
        follow_dimensions(&star, run, had_rows, &mut outcome)?;
    }
    if outcome.strategy != Strategy::NoChanges {
        pass_own_members(&star, run)?;
    }
    if definition.has_other_rows && outcome.strategy == Strategy::Full && (options.full || !has_watermark) {
        run.flow.set_definition(&Definition { has_other_rows: false, ..definition });
    }
    Ok(outcome)
}

fn follow_dimensions(star: &Star, run: &Run, had_rows: bool, outcome: &mut Outcome) -> Result {
    let sources = star.dimensions.iter().filter_map(|it| Some((it, run.source(it.table())?)));
    if !run.flow.is_loaded {
        // Facts that this definition didn't load were looked up by another, or not at all.
        if had_rows {
            outcome.written += moves::look_up_all(star)?;
        }
    } else if !sources.clone().all(|(_, source)| source.is_complete()) {
        outcome.written += moves::look_up_all(star)?;
        outcome.strategy = Strategy::Full;
        outcome.reason = Some("some changes of a dimension were not recorded".to_owned());
    } else {
        for (dimension, source) in sources.filter(|(_, source)| source.pending() > 0) {
            if let Some(written) =
                moves::follow(star, dimension, source.changes().expect("they are complete"))?
            {
                outcome.strategy = Strategy::Incremental;
                outcome.rows_read += source.pending();
                outcome.written += written;
            }
        }
    }
    Ok(())
}

/// The members that this refresh added are no news to the next, unless the query itself reads them.
fn pass_own_members(star: &Star, run: &mut Run) -> Result {
    if !star.has_grown.take() {
        return Ok(());
    }
    capture::close_batches();
    let queried = Query::of_view(run.flow.query).base_relations();
    let is_only_looked_up =
        |table: Table| star.dimensions.iter().any(|it| it.table() == table) && !queried.contains(&table);
    for now in Run::of(run.flow.clone())?.sources.into_iter().filter(|it| is_only_looked_up(it.table())) {
        if let Some(source) = run.sources.iter_mut().find(|it| it.table() == now.table()) {
            *source = now;
        }
    }
    Ok(())
}

pub struct Facts<'a> {
    star: &'a Star,
    /// Whether a fact may go because the whole query lacks it.
    may_delete: bool,
}

impl Facts<'_> {
    pub fn upsert(&self, rows: &RowSet) -> Result<Written> {
        load(self.star, rows, Rows::Upserts)
    }
}

impl engine::ResultSink for Facts<'_> {
    fn apply(&self, changes: &RowSet) -> Result<Written> {
        load(self.star, changes, Rows::Changes)
    }

    fn reconcile(&self, rows: &RowSet, _: Option<&[usize]>) -> Result<Written> {
        let written = load(self.star, rows, Rows::Whole)?;
        if written.deleted > 0 && !self.may_delete {
            return Err(Error::wrong_state(format!("the refresh of {} would lose facts", self.star.table))
                .detail(format!("Its query does not give {} of those that it holds.", written.deleted))
                .hint("To delete them, call weir.refresh with full_refresh => true and allow_data_loss => true."));
        }
        Ok(written)
    }

    fn is_final(&self, error: &Error) -> bool {
        error.is_of_class(SqlState::ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION)
            || error.is_of_class(SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE)
    }
}
