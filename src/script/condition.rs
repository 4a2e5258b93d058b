//! Prints an expectation's condition, with column names that hold for all of its dataset's flows.
//!
//! A column may have been renamed in only some of the flows' sources. The condition then uses the dataset's name for
//! the column, or else its original name. Each flow that has another name for it says so with `RENAME`.

use std::collections::HashMap;

use weir_core::script::deparsed::{self, Select};
use weir_core::script::{Rename, Text};
use weir_core::sql::{Fragment, list, sql};

use super::describe::column_mapping;
use crate::catalog::{Binding, Dataset, Expectation, Flow};
use crate::flow::declaration;
use crate::pg::{Column, Query};

/// A column that a condition reads.
struct ReadColumn {
    /// The column as it was when the condition was bound.
    bound: Column,
    /// What the declaration calls it.
    name: String,
    /// Each flow's id, and its name for it.
    in_flows: Vec<(i32, String)>,
}

/// Returns the first flow's binding of the condition, and the columns that it reads, in the binding's order.
fn columns_read(dataset: &Dataset, expectation: &Expectation) -> Option<(Binding, Vec<ReadColumn>)> {
    let mut bindings = Binding::of_dataset(dataset);
    bindings.retain(|it| it.expectation == expectation.id);
    let columns =
        |it: &Binding| Query::of_view(it.query).subquery_columns().into_iter().zip(it.columns.clone());
    // Keyed by the name that each column had when the condition was bound.
    let mut names_in_flows = HashMap::<_, Vec<_>>::new();
    for binding in &bindings {
        for (bound, own) in columns(binding) {
            names_in_flows.entry(bound.name).or_default().push((binding.flow, own));
        }
    }
    let stored = |(flow, own): &(i32, String)| {
        let mapping = column_mapping(dataset, Flow::with_id(*flow).as_ref());
        mapping.into_iter().find(|it| it.0 == *own).map(|it| it.1)
    };
    let read = |(bound, own): (Column, String)| {
        let in_flows = names_in_flows[&bound.name].clone();
        let name = match in_flows.iter().all(|it| it.1 == own) {
            true => own,
            false => in_flows.iter().find_map(stored).unwrap_or_else(|| bound.name.clone()),
        };
        ReadColumn { bound, name, in_flows }
    };
    bindings.first().map(|first| (first.clone(), columns(first).map(read).collect()))
}

pub fn condition(dataset: &Dataset, expectation: &Expectation) -> Text {
    let mut given = Text::trimmed(&expectation.condition);
    let Some((binding, columns)) = columns_read(dataset, expectation) else { return given };
    let _owner = declaration::enter(dataset);
    let renames: Vec<_> = columns.iter().map(|it| (it.bound.name.clone(), it.name.clone())).collect();
    let deparsed = Select::parse(&Query::of_view(binding.query).text()).and_then(|select| {
        let ((tested, _), (_, alias)) = select.outputs.first().zip(select.subqueries.first())?;
        deparsed::rebind(&deparsed::strip_is_true(tested)?, alias, Some(alias), &renames)
    });
    let row =
        list(columns.iter().map(|it| sql!("{} AS {}", it.bound.null(), it.bound.named(&it.name).ident())));
    declaration::update(&mut given, deparsed.map(Fragment::from_server), |text| {
        sql!("SELECT ({text}) IS TRUE FROM (SELECT {row}) incoming")
    });
    given
}

/// Returns the `RENAME` pairs that the flows need for the names in [`condition`], each with its flow's id.
pub fn renames(dataset: &Dataset) -> Vec<(i32, Rename)> {
    let columns =
        Expectation::of(dataset).into_iter().filter_map(|it| columns_read(dataset, &it)).flat_map(|it| it.1);
    let pairs = |ReadColumn { name, in_flows, .. }| {
        in_flows.into_iter().map(move |(flow, own)| (flow, (own, name.clone())))
    };
    columns.flat_map(pairs).filter(|(_, (own, name))| own != name).collect()
}
