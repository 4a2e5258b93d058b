//! The text of `weir.explain` for a query that the engine maintains.

use std::convert::Infallible;

use weir_core::sql::{Fragment, Ident, join, list, sql};
use weir_core::text::comma_list;
use weir_core::view::{self, Folded, KeySet, Lookup, NamedRows, SourceScan, StateNames, StateTable};

use super::compile::{Compiled, Maintenance};
use super::storage::{self, StateTables};
use super::{EngineState, RefreshMode, refresh_mode};
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::pg::RelationKind;
use crate::pg::lock::Mode;

/// How the view is maintained, why, the SQL that runs, and the indexes that would help.
pub fn explain(dataset: &Dataset, flow: &Flow) -> Result<String> {
    let name = dataset.table.to_string();
    let _owner = flow.enter(dataset);
    let compiled = Compiled::of(dataset, flow)?;
    let maintenance = match (&compiled.maintenance, &flow.state::<EngineState>().failure) {
        (Ok(maintenance), None) => maintenance,
        (Err(reason), _) | (_, Some(reason)) => {
            return Ok(format!(
                "{name} is recomputed at every refresh, because {reason}.\nOnly the rows that differ are written."
            ));
        }
    };
    let (plan, sources) = (&maintenance.plan, &maintenance.sources);
    let mut lines = vec![format!("{name} is maintained incrementally.")];
    if refresh_mode(flow) == RefreshMode::Auto {
        lines.push("When so much has changed that it is cheaper, the view is reloaded instead.".to_owned());
    }
    for (table, columns) in sources {
        let names = comma_list(columns.iter().map(|it| &it.name));
        lines.push(format!("It reads the changes of {table} ({names})."));
    }
    let placeholder =
        |(at, state): (usize, &StateTable)| state.drawn_from.is_none().then(|| storage::purpose(at));
    let tables = StateTables::of(dataset, plan)
        .map_or_else(|| plan.states.iter().enumerate().map(placeholder).collect(), |it| it.names());
    for (table, state) in tables.iter().zip(&plan.states) {
        lines.extend(table.iter().map(|table| format!("{table} stores {}.", state.description)));
    }
    lines.extend(plan.source_lookups(&tables).iter().filter_map(|lookup| missing_index(maintenance, lookup)));
    let mut transcript = Transcript { maintenance, tables: &tables, steps: Vec::new() };
    let Ok(changes) = view::maintain(plan, &tables, &mut transcript);
    if let Some(changes) = changes {
        lines.push(format!(
            "\nWhen every source has changed, and no key is NULL, these statements run:\n\n{}\n",
            transcript.steps.join("\n\n")
        ));
        lines.push(format!("-- {} is written to {name}.", changes.name));
    }
    Ok(lines.join("\n"))
}

fn missing_index(maintenance: &Maintenance, Lookup { source, columns }: &Lookup) -> Option<String> {
    let table = maintenance.sources[*source].0;
    let members =
        table.with_descendants(Mode::AccessShare).into_iter().filter(|it| it.kind() == RelationKind::Table);
    let mut leading = members.map(|member| member.open(Mode::Held).leading_index_columns());
    (!leading.all(|leading| leading.iter().any(|column| columns.contains(column)))).then(|| {
        let columns = list(columns.iter().map(|name| Ident(name)));
        format!(
            "A refresh may have to scan all of {table}. This would help: CREATE INDEX ON {} ({columns});",
            table.qualified()
        )
    })
}

/// An engine that runs nothing, and only records the statements that it is given.
struct Transcript<'a> {
    maintenance: &'a Maintenance,
    tables: &'a StateNames,
    steps: Vec<String>,
}

impl Transcript<'_> {
    fn table(&self, state: usize) -> &Fragment {
        self.tables[state].as_ref().expect("a state that is stored")
    }

    fn step(&mut self, what: &str, queries: &[&Fragment]) -> NamedRows {
        let name = sql!("step_{}", self.steps.len() + 1);
        self.steps.push(format!("-- {name}: {what}{}", join(queries.iter().map(|it| sql!("\n{it};")), "")));
        NamedRows { name, count: 1 }
    }
}

type Recorded<T = Option<NamedRows>> = Result<T, Infallible>;

impl view::Engine for Transcript<'_> {
    type Error = Infallible;

    fn source(&mut self, scan: &SourceScan) -> Recorded {
        let table = self.maintenance.sources[scan.source].0;
        let columns = scan.names.iter().zip(scan.columns).map(|(name, column)| format!("{name} as {column}"));
        Ok(Some(self.step(&format!("the changes of {table} ({})", comma_list(columns)), &[])))
    }

    fn net(&mut self, query: &Fragment) -> Recorded {
        Ok(Some(self.step("changes, less those that cancel out", &[query])))
    }

    fn split(&mut self, query: &Fragment, keys: usize) -> Recorded<Vec<KeySet>> {
        Ok(vec![KeySet { rows: self.step("the keys that have changes", &[query]), nulls: vec![false; keys] }])
    }

    fn fold(&mut self, state: usize, query: &Fragment, _: usize) -> Recorded<Folded> {
        let changes = Some(self.step(&format!("the old and new groups of {}", self.table(state)), &[query]));
        let may_be_stale = self.maintenance.plan.states[state].may_be_stale;
        let stale = may_be_stale.then(|| self.step("the groups that must be read again", &[]));
        Ok(Folded { changes, stale })
    }

    fn replace(&mut self, state: usize, stored: &Fragment, fresh: &Fragment) -> Recorded {
        let what = format!("rows of {}, and what replaces them", self.table(state));
        Ok(Some(self.step(&what, &[stored, fresh])))
    }

    fn take_back(&mut self, state: usize, query: &Fragment, _: &[usize]) -> Recorded {
        Ok(Some(self.step(&format!("what {} holds for these rows is deleted", self.table(state)), &[query])))
    }

    fn apply(&mut self, state: usize, changes: &NamedRows) -> Recorded<()> {
        self.step(&format!("{} is written to {}", changes.name, self.table(state)), &[]);
        Ok(())
    }
}
