//! Lowering: translating a query, as the server has analysed it, into the IR of `weir_core::view`.
//!
//! `descent` walks the query. The other files hold what it needs that isn't recursive.
//! `crates/core/src/view/README.md` describes the IR.

mod clauses;
mod descent;
mod functions;
mod obstacle;
mod scope;
mod tables;

use weir_core::view::Plan;

pub use self::obstacle::Obstacle;
use self::obstacle::{Lowered, RELIES_ON_ORDER, obstacle};
use self::scope::{Lowering, Scope};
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
