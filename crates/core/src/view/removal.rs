//! Choosing how a selection with subqueries removes the results of a deleted driving row.
//!
//! A subquery is not deterministic if it has several right answers, like a `LIMIT` among ties or a sum of floats.
//! It may answer differently each time, even over the same rows, so running it again would not tell which stored
//! rows came from the deleted row.

use super::column::Column;
use super::ir::{Expr, Input, Operator, Outputs, Rel, Removal};

impl Removal {
    /// The first of the `inputs` is the driver.
    pub fn of(inputs: &[Input], conditions: &[Expr], outputs: &Outputs) -> Self {
        let (driver, others) = (&inputs[0].rel, &inputs[1..]);
        let is_deterministic = others.iter().all(|input| input.rel.is_deterministic())
            && conditions.iter().chain(outputs.iter().map(|(_, expr)| expr)).all(Expr::is_deterministic);
        if is_deterministic || !driver.is_maintained() {
            return Self::Evaluate;
        }
        let gives_one_row = others.iter().all(|input| input.rel.has_at_most_one_row())
            && !outputs.iter().any(|(_, expr)| expr.returns_set);
        // Stored rows are compared by their bytes. A type without equality may leave some bytes unset, and then
        // the row would not be found, and would stay in the view without any error.
        let can_be_found = !driver.columns.is_empty() && driver.columns.iter().all(can_be_stored_key);
        if gives_one_row && can_be_found { Self::TakeBack } else { Self::Recompute }
    }

    /// The driver's columns that the stored rows must keep, so that they can be found this way.
    pub fn kept_columns(self, driver: &Rel) -> impl Iterator<Item = &Column> {
        driver.columns.iter().filter(move |column| self != Self::Evaluate && can_be_stored_key(column))
    }
}

fn can_be_stored_key(column: &Column) -> bool {
    column.data_type.equality.is_some() && !column.data_type.is_pseudo
}

impl Expr {
    /// Whether its value is the same for as long as its tables hold the same rows, in whatever order.
    pub(super) fn is_deterministic(&self) -> bool {
        !self.depends_on_row_order && self.subqueries().all(Rel::is_deterministic)
    }
}

impl Rel {
    /// A maintained relation always is: each part of it that could answer differently is read from a state table.
    fn is_deterministic(&self) -> bool {
        if !self.may_vary || self.is_maintained() {
            return true;
        }
        let (inputs, exprs) = self.operator.operands();
        !matches!(&self.operator, Operator::Partitioned(it) if !it.is_deterministic)
            && inputs.into_iter().all(Self::is_deterministic)
            && exprs.into_iter().all(Expr::is_deterministic)
    }

    pub(super) fn has_at_most_one_row(&self) -> bool {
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
