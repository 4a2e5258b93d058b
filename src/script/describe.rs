//! Prints a dataset's declaration, with the names that its tables and columns have now.

use weir_core::script::{self, Command, Declaration, Dialect, Kind, Name, Rename, Text, Work};
use weir_core::sql::{Fragment, Ident};

use super::{columns, condition, kind_of, settings};
use crate::catalog::{Dataset, Expectation, Flow, schedule};
use crate::error::Result;
use crate::flow::declaration::{self, find, name_of};
use crate::flow::{TableColumns, kinds};
use crate::pg::{ToValue, session};

pub fn definition(dataset: &Dataset) -> Result<String> {
    let (table, controls) = (dataset.table, schedule::controls(dataset));
    let mut result = Declaration::new(kind_of(dataset), name_of(table));
    let of_conditions = condition::renames(dataset);
    let describe = |work: Work, flow: Option<&Flow>| {
        let mut renames = renames(dataset, flow);
        for (id, rename) in &of_conditions {
            if flow.is_some_and(|it| it.id == *id) && renames.iter().all(|it| it.0 != rename.0) {
                renames.push(rename.clone());
            }
        }
        script::Flow { name: flow.map(|it| it.name.clone()), work, renames, populate: true }
    };
    let stored = Flow::of(dataset);
    let flows = stored.iter().map(|flow| Ok(describe(with_current_names(dataset, flow)?, Some(flow))));
    let mut flows = flows.collect::<Result<Vec<_>>>()?;
    if let Some((work, _)) = kinds::of(dataset).describe_table(dataset) {
        result.flow = Some(describe(work, None));
    } else if result.kind != Kind::StreamingTable
        || matches!(&stored[..], [only] if only.name == result.name.name)
    {
        result.flow = flows.pop();
    }
    if result.kind == Kind::StreamingTable {
        result.elements = listed_elements(dataset, &stored);
    }
    let comment = |name: String| settings::comment(table, Some(&name)).map(|text| (name, text));
    // A view's column list has the query's names, but comments are stored under the table's. So the list is printed
    // only if the names are the same.
    if result.kind == Kind::MaterializedView && result.flow.iter().all(|flow| flow.renames.is_empty()) {
        let names: Vec<_> = column_mapping(dataset, stored.first()).into_iter().map(|it| it.0).collect();
        if names.iter().any(|name| comment(name.clone()).is_some()) {
            result.elements = names.iter().map(|name| Text(Fragment::of(Ident(name)))).collect();
        }
    }
    result.properties = script::Properties {
        comment: settings::comment(table, None),
        column_comments: result.elements.iter().filter_map(Text::column).filter_map(comment).collect(),
        has_change_feed: settings::has_change_feed(table).then_some(true),
    };
    let expectation = |it: &Expectation| script::Expectation {
        name: it.name.clone(),
        condition: condition::condition(dataset, it),
        on_violation: declaration::word(it.on_violation),
    };
    result.expectations = Expectation::of(dataset).iter().map(expectation).collect();
    result.schedule = schedule::of(dataset).map(|it| {
        let needs_zone =
            weir_core::schedule::Cron::looks_like(&it.text) || it.time_zone != session::setting("TimeZone");
        script::Schedule { text: it.text, time_zone: needs_zone.then_some(it.time_zone) }
    });
    result.time_limit = controls.time_limit.map(|it| it.to_row().value(0).to_text());
    result.channel = controls.channel;
    Ok(script::print(&result, &flows, &is_same_table))
}

fn is_same_table(a: &Name, b: &Name) -> bool {
    a.name == b.name && find(a) == find(b)
}

/// The table's columns and constraints, or nothing if its flows alone would create them.
fn listed_elements(dataset: &Dataset, flows: &[Flow]) -> Vec<Text> {
    let TableColumns { are_chosen, added, undeclarable } = kinds::of(dataset).table_columns(dataset, flows);
    let filled: Vec<_> =
        flows.iter().flat_map(|it| column_mapping(dataset, Some(it))).map(|it| it.1).collect();
    let has_others = flows.iter().all(|it| !kinds::of_flow(it).profile().reads_files)
        && dataset.table.columns().iter().any(|it| !added.contains(&it.name) && !filled.contains(&it.name));
    let is_declared = dataset.declaration.as_ref().is_some_and(|it| it.columns.is_some());
    if !(is_declared || flows.is_empty() || are_chosen || has_others) {
        return Vec::new();
    }
    let mut elements = columns::elements(dataset.table);
    elements.retain(|element| element.column().is_none_or(|name| !undeclarable.contains(&name)));
    elements
}

/// The flow's arguments as they were given, except that its source has its current name.
pub(super) fn given(dataset: &Dataset, flow: &Flow) -> Work {
    kinds::of_flow(flow).describe(dataset, flow)
}

fn with_current_names(dataset: &Dataset, flow: &Flow) -> Result<Work> {
    let mut work = given(dataset, flow);
    let _owner = declaration::enter(dataset);
    kinds::of_flow(flow).follow_renames(&mut work, dataset, flow).map(|()| work)
}

/// The flow as it would be read from a script that [`definition`] printed.
pub(super) fn printed_and_parsed(dataset: &Dataset, flow: &Flow) -> Result<Work> {
    let work = with_current_names(dataset, flow)?;
    let flow = script::Flow { name: None, work, renames: Vec::new(), populate: true };
    let declaration =
        Declaration { flow: Some(flow), ..Declaration::new(kind_of(dataset), name_of(dataset.table)) };
    let printed = script::print(&declaration, &[], &is_same_table);
    match script::parse(&printed, Dialect::Postgres)?.pop().map(|it| it.command) {
        Some(Command::Declare(read)) => Ok(read.flow.expect("it was printed with one").work),
        _ => unreachable!("a declaration was printed"),
    }
}

/// Pairs each column of the flow, or of a date dimension, with the table's name for it.
pub(super) fn column_mapping(dataset: &Dataset, flow: Option<&Flow>) -> Vec<Rename> {
    match flow {
        Some(flow) => kinds::of_flow(flow).filled_columns(dataset, flow),
        None => kinds::of(dataset).describe_table(dataset).map(|(_, columns)| columns).unwrap_or_default(),
    }
}

pub(super) fn renames(dataset: &Dataset, flow: Option<&Flow>) -> Vec<Rename> {
    column_mapping(dataset, flow).into_iter().filter(|(own, stored)| own != stored).collect()
}
