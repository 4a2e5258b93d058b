//! One refresh of a fact table: the query's rows first, and then the dimensions' changes.

use super::arguments::Definition;
use super::load::FactSink;
use super::star::Star;
use super::{moves, watermark};
use crate::catalog::Dataset;
use crate::error::Result;
use crate::feed::capture;
use crate::flow::dimension::Dimension;
use crate::flow::{Outcome, RefreshOptions, Run, Strategy, engine, table};
use crate::pg::{Query, Table};

/// Runs as the dataset's owner, who holds the locks of the whole star.
pub fn refresh(dataset: &mut Dataset, run: &mut Run, options: RefreshOptions) -> Result<Outcome> {
    let (star, definition): (_, Definition) = (Star::of(dataset, &run.flow)?, run.flow.definition());
    star.dimensions.iter().try_for_each(Dimension::check_access)?;
    let has_watermark = definition.watermark.is_some();
    let had_rows = !run.flow.is_loaded && table::has_rows(dataset.table);
    let may_delete = options.allow_data_loss || !(has_watermark || definition.has_other_rows);
    let facts = FactSink { star: &star, may_delete };
    let mut outcome = match has_watermark {
        true => watermark::read(dataset, &mut run.flow, &definition, &facts, options)?,
        false => engine::refresh_into(dataset, run, options.full, &facts)?,
    };
    if outcome.strategy != Strategy::Full || (has_watermark && !options.full) {
        follow_dimensions(&star, run, had_rows, &mut outcome)?;
    }
    if outcome.strategy != Strategy::NoChanges {
        skip_own_members(&star, run)?;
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

/// Moves the cursors past the members that this refresh added, as no fact has to move for those. A dimension that the
/// query itself reads is left alone.
fn skip_own_members(star: &Star, run: &mut Run) -> Result {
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
