//! Keeping expectations bound while the tables that they read are altered.

use weir_core::sql::Fragment;

use crate::catalog::{Binding, Dataset, Expectation, Flow, objects};
use crate::error::{Error, Result};
use crate::expectations::{bind, of_expectation};
use crate::flow::{ColumnChanges, broken, define, source};
use crate::pg::{Query, Table};

/// Follows DDL on a table that the flow reads. `own` has the changes if its rows come in as they are.
pub fn follow(dataset: &Dataset, flow: &Flow, own: Option<&ColumnChanges>) -> Result {
    let bindings = Binding::of(flow);
    let Some(incoming) = source::incoming_columns(dataset, flow).filter(|_| !bindings.is_empty()) else {
        return Ok(());
    };
    for mut binding in bindings {
        own.inspect(|changes| binding.columns.iter_mut().for_each(|name| changes.rename(name)));
        binding.save();
    }
    bind(dataset, flow, &incoming).map(drop).map_err(|error| breaks(dataset, flow, &error))
}

fn breaks(dataset: &Dataset, flow: &Flow, error: &Error) -> Error {
    broken(flow, dataset, format!("It would break the {}.", error.message))
        .hint("Drop the expectation first, with weir.drop_expectation.")
}

/// Conditions whose hidden views are gone for the length of a statement, as a view blocks a change of type.
#[derive(Default)]
pub struct SetAside(Vec<(Binding, Fragment)>);

impl SetAside {
    pub fn looking_in(tables: &[Table]) -> Self {
        let set_aside = |binding: Binding| {
            let flow = Flow::with_id(binding.flow)?;
            let _owner = flow.enter(&Dataset::of_flow(&flow));
            let text = Query::of_view(binding.query).text();
            objects::drop(binding.query);
            Some((binding, text))
        };
        Self(Binding::reading(tables).into_iter().filter_map(set_aside).collect())
    }

    pub fn restore(self) -> Result {
        for (binding, text) in self.0 {
            let Some(flow) = Flow::with_id(binding.flow) else { continue };
            let dataset = Dataset::of_flow(&flow);
            let _owner = flow.enter(&dataset);
            for expectation in Expectation::of(&dataset).iter().filter(|it| it.id == binding.expectation) {
                let query = define::analyze(&text, "condition")
                    .map_err(|error| breaks(&dataset, &flow, &of_expectation(expectation, error)))?;
                Binding::insert(&dataset, &flow, expectation, &query, binding.columns.clone())?;
            }
        }
        Ok(())
    }
}
