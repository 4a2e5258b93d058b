//! Subqueries with several right answers, such as a `LIMIT` among ties or a sum of floats.
//!
//! Such a subquery may answer differently each time that it runs, even over the same rows. So when a driving row is
//! deleted, running the subquery again would not tell which stored rows came from it.

use super::rel::{Input, Operator};
use super::{Column, Expr, Outputs, Rel};

/// How a `Dependent` finds the stored rows of a driving row that was deleted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Removal {
    /// The subqueries have one right answer, so they are run again.
    Evaluate,
    /// A driving row gives at most one row, which is stored with the driving row's values and found by them.
    TakeBack,
    /// Nothing tells which stored rows belong to which of several equal driving rows, so all of those are recomputed.
    Recompute,
}

impl Removal {
    /// The first of the `inputs` is the driver.
    pub fn of(inputs: &[Input], conditions: &[Expr], outputs: &Outputs) -> Self {
        let (driver, others) = (&inputs[0].rel, &inputs[1..]);
        let has_one_answer = others.iter().all(|input| input.rel.has_one_answer())
            && conditions.iter().chain(outputs.iter().map(|(_, expr)| expr)).all(Expr::has_one_answer);
        if has_one_answer || !driver.is_maintained() {
            return Self::Evaluate;
        }
        let gives_one_row = others.iter().all(|input| input.rel.has_at_most_one_row())
            && !outputs.iter().any(|(_, expr)| expr.returns_set);
        // A type without equality may leave bytes unset, and a row that isn't found would stay unnoticed.
        let can_be_found = !driver.columns.is_empty() && driver.columns.iter().all(can_be_stored_key);
        if gives_one_row && can_be_found { Self::TakeBack } else { Self::Recompute }
    }

    /// The driver's columns that the stored rows must keep for it.
    pub fn kept_columns(self, driver: &Rel) -> impl Iterator<Item = &Column> {
        driver.columns.iter().filter(move |column| self != Self::Evaluate && can_be_stored_key(column))
    }
}

fn can_be_stored_key(column: &Column) -> bool {
    column.data_type.equality.is_some() && !column.data_type.is_pseudo
}

impl Expr {
    /// Whether its value is the same for as long as its tables hold the same rows, in whatever order.
    pub(super) fn has_one_answer(&self) -> bool {
        !self.shows_row_order && self.subqueries().all(Rel::has_one_answer)
    }
}

impl Rel {
    /// True of a maintained relation, as each part of it that could answer differently is read from a table.
    fn has_one_answer(&self) -> bool {
        if !self.reads_tables || self.is_maintained() {
            return true;
        }
        let (inputs, exprs) = self.operator.operands();
        !matches!(&self.operator, Operator::Partitioned(it) if !it.has_one_answer)
            && inputs.into_iter().all(Self::has_one_answer)
            && exprs.into_iter().all(Expr::has_one_answer)
    }

    fn has_at_most_one_row(&self) -> bool {
        match &self.operator {
            Operator::Aggregate(it) => it.keys.is_empty(),
            Operator::Partitioned(it) => it.keys.is_empty() && it.has_one_row_per_key,
            Operator::Select(select) | Operator::Dependent { select, .. } => {
                select.inputs.iter().all(|input| input.rel.has_at_most_one_row())
                    && !select.outputs.iter().any(|output| output.returns_set)
            }
            _ => false,
        }
    }
}
