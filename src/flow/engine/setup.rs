//! Tying a flow to the tables that its query reads, and starting over when the query changes.

use weir_core::sql::{Fragment, Ident, sql};

use super::columns::{self, stored_columns};
use super::compile::Compiled;
use super::{EngineState, announce_recomputation};
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::expectations;
use crate::flow::define;
use crate::pg::{Column, Query, Sql, Table, transaction};

/// Retypes the table's columns to match the hidden view, which was made again when a source's column was retyped.
pub fn follow_retyping(dataset: &mut Dataset, flow: &mut Flow) -> Result {
    let _owner = flow.enter(dataset);
    let wanted = stored_columns(&Query::of_view(flow.query));
    for (present, wanted) in columns::result_columns(dataset).iter().zip(wanted) {
        present.iter().for_each(|present| retype(dataset.table, present, &wanted));
    }
    start_over(dataset, flow);
    Ok(())
}

pub fn start_over(dataset: &mut Dataset, flow: &mut Flow) {
    dataset.drop_state_tables();
    flow.is_loaded = false;
    flow.set_state(&EngineState::default());
    flow.save_progress();
}

/// Starts capturing what the query reads, or says why not.
pub fn connect(dataset: &Dataset, flow: &Flow) -> Result {
    let _owner = flow.enter(dataset);
    expectations::bind(dataset, flow, &flow.query.columns())?;
    let compiled = Compiled::of(dataset, flow)?;
    if let Err(reason) = &compiled.maintenance {
        announce_recomputation(dataset, flow, reason)?;
    }
    define::set_inputs(dataset, flow, compiled.readings())
}

/// Gives a column a new type. If its values can't be cast, they are NULL until the next refresh.
pub fn retype(table: Table, present: &Column, wanted: &Column) {
    let (name, new_type) = (Ident(&present.name), wanted.type_name());
    let alter = |value: Fragment| {
        let (table, collation) = (table.qualified(), wanted.collate_clause());
        Sql::new(sql!("ALTER TABLE {table} ALTER {name} TYPE {new_type}{collation} USING {value}")).run()
    };
    if !present.has_type_of(wanted) && transaction::attempt(|| Ok(alter(sql!("{name}::{new_type}")))).is_err()
    {
        alter(sql!("NULL"));
    }
}
