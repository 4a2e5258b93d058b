//! Row security on a prepared statement: adding a table's policies to it, and checking that it bypasses no others.
//!
//! The policies' stored trees are used, not their text: parsed again, a name could mean something else under the
//! reader's search path, or lie in a schema that the reader can't use.

use pgrx::pg_sys::{self, BoolExprType};

use super::memory::to_server;
use super::{Table, nodes};
use crate::error::Error;

/// The `SELECT` policies of one table that apply to the current role.
pub(super) struct Policies {
    pub table: Table,
    /// Whether each is permissive, and its condition.
    pub trees: Vec<(bool, String)>,
}

/// For a statement that was prepared to bypass `table`'s `FORCE ROW LEVEL SECURITY`. Raises an error if a rule has
/// brought in another table that forces it, as that table's policies would be bypassed too.
///
/// # Safety
/// `plan` is prepared in the current SPI connection.
pub(super) unsafe fn require_only_unforced(table: Table, plan: pg_sys::SPIPlanPtr) {
    // SAFETY: each of its statements lists the relations that it uses.
    let used = unsafe {
        let statements = nodes::pointers::<pg_sys::CachedPlanSource>(pg_sys::SPI_plan_get_plan_sources(plan));
        statements.flat_map(|it| nodes::oids((*it).relationOids)).map(Table).collect::<Vec<_>>()
    };
    if let Some(other) =
        used.iter().find(|&&it| it != table && it.is_filtered() && !it.is_filtered_unforced())
    {
        Error::unsupported(format!("a rule on {table} uses {other}, and both force row security"))
            .detail(format!(
                "A refresh passes the policies of {table}, and the rule would pass those of {other}."
            ))
            .hint("Use a trigger instead of the rule.")
            .raise();
    }
}

impl Policies {
    /// Makes them the condition of the query in `policy::filter`.
    ///
    /// # Safety
    /// `plan` is that query's, prepared in the current SPI connection and not kept.
    pub(super) unsafe fn impose(&self, plan: pg_sys::SPIPlanPtr) {
        // SAFETY: the plan has one statement, and the catalog holds valid trees.
        unsafe {
            let statements = pg_sys::SPI_plan_get_plan_sources(plan);
            let statement =
                nodes::pointers::<pg_sys::CachedPlanSource>(statements).next().expect("one statement");
            let query = nodes::pointers::<pg_sys::Query>((*statement).query_list).next().expect("one query");
            let combine = |operator, first: *mut pg_sys::Node| {
                // Permissive policies are joined by OR, and restrictive ones by AND.
                let permissive = operator == BoolExprType::OR_EXPR;
                let trees = self.trees.iter().filter(|tree| tree.0 == permissive);
                let parts = trees.map(|tree| pg_sys::stringToNode(to_server(&tree.1).as_ptr()).cast());
                pg_sys::makeBoolExpr(operator, nodes::list_of([first].into_iter().chain(parts)), -1).cast()
            };
            let any_permits = combine(BoolExprType::OR_EXPR, pg_sys::makeBoolConst(false, false));
            let condition = combine(BoolExprType::AND_EXPR, any_permits);
            self.refuse_system_columns(condition);
            pg_sys::ChangeVarNodes(condition, 1, 2, 0);
            ((*(*query).jointree).quals, (*query).hasSubLinks) = (condition, true);
            // Subqueries have views and policies of their own.
            pg_sys::AcquireRewriteLocks(query, true, false);
            (*statement).query_list = pg_sys::QueryRewrite(query);
        }
    }

    unsafe fn refuse_system_columns(&self, condition: *mut pg_sys::Node) {
        // SAFETY: the condition is a valid expression, and before planning the list holds only variables.
        let reads_one = unsafe {
            nodes::pointers::<pg_sys::Var>(pg_sys::pull_vars_of_level(condition, 0))
                .any(|it| (*it).varattno < 0)
        };
        if reads_one {
            Error::unsupported(format!("the policies of {} cannot be applied to its changes", self.table))
                .detail("One of them reads a system column, which the feed doesn't record.")
                .raise();
        }
    }
}
