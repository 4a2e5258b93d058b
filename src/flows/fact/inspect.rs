//! A fact table's part in `weir.explain` and `weir.verify`.

use weir_core::sql::sql;

use super::arguments::Definition;
use super::load::find;
use super::members::KeyResolver;
use super::star::Star;
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::expectations::Gate;
use crate::flow::dimension::Dimension;
use crate::flow::{engine, findings};
use crate::pg::{RowSet, Sql, Value};

pub fn explain(dataset: &Dataset, flow: &Flow) -> Result<String> {
    let (definition, owner): (Definition, _) = (flow.definition(), flow.enter(dataset));
    let star = Star::of(dataset, flow)?;
    drop(owner);
    let mut lines = vec![format!("{} has a row for each ({}).", star.table, star.key_names().join(", "))];
    for lookup in &star.lookups {
        let dimension = &star.dimensions[lookup.dimension];
        let which = match &lookup.at {
            _ if dimension.is_calendar => "day".to_owned(),
            _ if dimension.start().is_none() => "member".to_owned(),
            Some(at) => format!("version in force at {}", at.name),
            None => "version that is current when the fact is loaded".to_owned(),
        };
        lines.push(format!(
            "{} is the {which} in {}, which is added if unknown.",
            lookup.number.column.name,
            dimension.table()
        ));
    }
    lines.push(match definition.watermark {
        None => engine::explain(dataset, flow)?,
        Some(at) => {
            let lookback = definition.arguments.lookback.map(|it| format!(", less {it}")).unwrap_or_default();
            format!("Each refresh upserts the rows whose {} is NULL, or at or after the highest loaded{lookback}.", star.columns[at].name)
        }
    });
    Ok(lines.join("\n"))
}

/// Shows `visit` each row that the table lacks or shouldn't have.
pub fn verify(dataset: &Dataset, flow: &Flow, visit: impl FnMut(&[Value])) -> Result {
    let _owner = flow.enter(dataset);
    let facts = recompute(dataset, flow)?;
    findings::show_differences(dataset.table, facts.columns(), |visit| facts.for_each(visit), visit)
}

/// The rows that the table should have, in its own columns. It writes nothing, so an unknown member gives NULL.
fn recompute(dataset: &Dataset, flow: &Flow) -> Result<RowSet> {
    let star = Star::of(dataset, flow)?;
    star.dimensions.iter().try_for_each(Dimension::check_access)?;
    let (given, mut rows) = (flow.query.columns(), sql!("SELECT * FROM {}", flow.query.qualified()));
    if let Some(gate) = Gate::of(dataset, flow, &given)? {
        rows = gate.kept(&rows);
    }
    let (outputs, converted) = (star.values_and_arguments(), star.converted(&given));
    let query = sql!("SELECT {outputs} FROM (SELECT {converted} FROM ({rows}) q OFFSET 0) f");
    let (mut probes, mut resolver, mut facts) =
        (star.probes()?, KeyResolver::for_reading(&star)?, RowSet::new(star.stored_columns()));
    Sql::new(query).for_each(|fact| {
        let (values, arguments) = fact.split_at(star.columns.len());
        let stored = find(&mut probes, &star.key_of(values));
        resolver.resolve(arguments, stored.as_ref().map(|(_, row)| row.values()))?;
        facts.push_parts(values, &resolver.numbers);
        Ok(())
    })?;
    Ok(facts)
}
