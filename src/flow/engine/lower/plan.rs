//! Lowering a whole query into a plan.

use weir_core::view::Plan;

use super::functions;
use super::obstacle::{Lowered, RELIES_ON_ORDER, obstacle};
use super::scope::{Lowering, Scope};
use crate::pg::{Query, Table};

pub struct LoweredQuery {
    pub plan: Plan,
    /// The table of each of the plan's sources.
    pub tables: Vec<Table>,
    /// Changes when something that the query uses is redefined in a way that can change its rows.
    pub fingerprint: String,
}

/// The query's plan. Its SQL is right for the current role and settings.
pub fn lower(query: &Query) -> Lowered<LoweredQuery> {
    let lowering = Lowering::default();
    let root = query.with_tree(|select| Scope::new(&lowering, select, None).select_all())?;
    let (tables, sources): (Vec<_>, _) = lowering.sources.into_inner().into_iter().unzip();
    let Some(plan) = Plan::new(root, sources) else {
        return obstacle("has an intermediate result of an anonymous record type, which can't be stored");
    };
    if plan.loses_a_sort() {
        return obstacle(RELIES_ON_ORDER);
    }
    let definitions = functions::definitions(&lowering.functions.into_inner(), lowering.types.into_inner());
    Ok(LoweredQuery {
        fingerprint: plan.fingerprint(lowering.source_names.get(), &definitions),
        plan,
        tables,
    })
}
