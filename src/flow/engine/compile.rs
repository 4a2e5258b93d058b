//! Compiling a view's query into a plan. The result is cached until the next DDL, and never stored.

use std::rc::Rc;

use weir_core::sql::{Fragment, sql};
use weir_core::text::comma_list;
use weir_core::view::Plan;

use super::lower::{LoweredQuery, Obstacle, lower};
use super::{RefreshMode, columns, refresh_mode};
use crate::catalog::{Dataset, Flow, Input};
use crate::error::Result;
use crate::expectations::Gate;
use crate::feed::capture::setup;
use crate::flow::define::Reading;
use crate::flow::{Source, dimension, kinds};
use crate::pg::{CatalogCache, Column, Query, Table, transaction};

pub struct Compiled {
    /// The table's columns that hold the query's, in the query's order.
    pub columns: Vec<Column>,
    /// The query as the user wrote it, through the hidden view.
    pub query: Fragment,
    pub gate: Option<Gate>,
    /// Every relation that it reads.
    relations: Vec<Table>,
    /// A fact flow's dimensions, each with the columns whose changes it reads.
    dimensions: Vec<(Table, Vec<Column>)>,
    /// How to maintain it incrementally, or why it must be recomputed.
    pub maintenance: Result<Maintenance, String>,
}

pub struct Maintenance {
    pub plan: Plan,
    pub fingerprint: String,
    /// Each of the plan's sources, with the columns that it uses.
    pub sources: Vec<(Table, Vec<Column>)>,
}

impl Maintenance {
    pub fn tables(&self) -> impl Iterator<Item = Table> {
        self.sources.iter().map(|(table, _)| *table)
    }
}

thread_local!(static COMPILED: CatalogCache<i32, Compiled> = CatalogCache::default());

impl Compiled {
    /// The caller runs as the flow.
    pub fn of(dataset: &Dataset, flow: &Flow) -> Result<Rc<Self>> {
        COMPILED.with(|cache| cache.get_or_build(flow.id, || Self::build(dataset, flow)))
    }

    fn build(dataset: &Dataset, flow: &Flow) -> Result<Self> {
        let query = Query::of_view(flow.query);
        let columns = match kinds::of(dataset).profile().holds_query_rows {
            true => columns::written_columns(dataset, &query.columns())?,
            false => query.columns(),
        };
        let gate = Gate::of(dataset, flow, &query.columns())?;
        let maintenance = match refresh_mode(flow) {
            RefreshMode::Full => Err("refresh_mode is 'full'".to_owned()),
            _ => gate.as_ref().and_then(Gate::volatility).map_or_else(|| maintenance(&query), Err),
        };
        let text = sql!("SELECT * FROM {}", flow.query.qualified());
        let (mut relations, dimensions) = (query.base_relations(), dimension::watched(dataset)?);
        relations.retain(|table| dimensions.iter().all(|(dimension, _)| dimension != table));
        relations.extend(dimensions.iter().map(|(dimension, _)| dimension));
        Ok(Self { columns, query: text, gate, relations, dimensions, maintenance })
    }

    pub fn readings(&self) -> Vec<(Table, Reading)> {
        let reading = |table| {
            self.captured_columns(table).map_or(Reading::Whole, |names| Reading::Changes(Some(names)))
        };
        self.relations.iter().map(|&table| (table, reading(table))).collect()
    }

    /// Whether the flow's inputs give all that the query needs.
    pub fn is_served_by(&self, sources: &[Source]) -> bool {
        let has = |input: &Input, name: &String| input.columns.as_ref().is_none_or(|it| it.contains(name));
        let serves = |Source { input, .. }: &Source| {
            let is_enough =
                |names: Vec<String>| input.is_captured && names.iter().all(|name| has(input, name));
            self.relations.contains(&input.source)
                && self.captured_columns(input.source).is_none_or(is_enough)
        };
        sources.len() == self.relations.len() && sources.iter().all(serves)
    }

    fn captured_columns(&self, table: Table) -> Option<Vec<String>> {
        let sources = self.maintenance.iter().flat_map(|it| &it.sources).chain(&self.dimensions);
        let mut readings = sources.filter(|(source, _)| *source == table).peekable();
        readings.peek()?;
        Some(readings.flat_map(|(_, columns)| columns).map(|column| column.name.clone()).collect())
    }
}

fn maintenance(query: &Query) -> Result<Maintenance, String> {
    // The server may refuse to deparse a part of a query by itself. That is no reason to refuse the query.
    let lowered = transaction::attempt(|| Ok(lower(query)))
        .unwrap_or_else(|error| Err(Obstacle(format!("could not be taken apart: {}", error.message))));
    let LoweredQuery { mut plan, tables, fingerprint } =
        lowered.map_err(|Obstacle(it)| format!("the query {it}"))?;
    let without_domains = comma_list(plan.store_without_domains(crate::writer::rejects_null));
    let fingerprint = format!("{fingerprint} ({without_domains})");
    let source = |(table, source): (Table, &weir_core::view::Source)| {
        setup::check(table)?;
        Ok((table, source.columns.iter().map(|name| table.column(name)).collect::<Result<_>>()?))
    };
    let sources = tables.into_iter().zip(&plan.sources).map(source).collect::<Result<_>>();
    Ok(Maintenance { sources: sources.map_err(|error| error.message)?, plan, fingerprint })
}
