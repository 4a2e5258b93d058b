//! What is known of the order of a relation's rows, above all whether it is the same each time.
//!
//! The outer row alone decides the order of `unnest(tags)`. The plan decides that of a grouping, a set operation, a
//! join, and the ties of a sort. Even one plan can give two orders: a hash table that has grown for one outer row
//! keeps its size for the next.

use super::column::{Column, Columns};
use super::ir::{Expr, Operator, Rel, RowOrder};

impl Expr {
    /// `ARRAY(subquery)`.
    pub fn array_of(subquery: &Rel) -> Self {
        Self {
            depends_on_row_order: !subquery.has_fixed_order(),
            ..Self::format("(ARRAY({}))", [&subquery.into()])
        }
    }
}

impl Rel {
    /// Whether the outer row alone decides its rows and their order.
    pub(super) fn has_fixed_order(&self) -> bool {
        match &self.operator {
            _ if self.may_vary => false,
            Operator::Opaque(_, RowOrder::Fixed | RowOrder::Numbered) => true,
            Operator::Opaque(_, RowOrder::Sorted { may_have_ties }) => !may_have_ties,
            // The planner may make a join of a condition that has a subquery.
            Operator::Select(select) => {
                select.inputs.len() <= 1
                    && select.inputs.iter().all(|input| input.rel.has_fixed_order())
                    && select.conditions.iter().all(|it| it.subqueries().next().is_none())
            }
            // As it doesn't vary, it gives one row, or keeps a fixed order of its input.
            Operator::Partitioned(it) => it.keys.is_empty(),
            _ => false,
        }
    }

    /// Whether all its columns come in a fixed order after a sort by the `keys`, if there are any.
    pub(super) fn has_fixed_order_by(&self, keys: &Columns) -> bool {
        if keys.is_empty() { self.has_fixed_order() } else { self.sorts_without_ties(keys, &self.columns) }
    }

    /// Whether a sort by the `keys` gives a fixed order. Rows that are the same in the `shown` columns don't count
    /// as ties.
    pub(super) fn sorts_without_ties<'a>(
        &self,
        keys: &Columns,
        shown: impl IntoIterator<Item = &'a Column>,
    ) -> bool {
        let is_sorted = |column: &Column| keys.contains(column) && !column.data_type.has_spellings;
        !self.may_vary
            && (keys.iter().any(|key| self.is_numbered_by(key)) || shown.into_iter().all(is_sorted))
    }

    /// Whether it passes on the order of an `ORDER BY` on which the query relies.
    pub(super) fn passes_on_a_sort(&self) -> bool {
        match &self.operator {
            Operator::Opaque(text, RowOrder::Sorted { .. }) => {
                !text.subqueries().all(Self::has_at_most_one_row)
            }
            Operator::Select(_) | Operator::Dependent { .. } | Operator::Union(_) => {
                self.operator.operands().0.into_iter().any(Self::passes_on_a_sort)
            }
            _ => false,
        }
    }

    /// Whether `column` comes from `WITH ORDINALITY`, and still differs in every row.
    fn is_numbered_by(&self, column: &Column) -> bool {
        match &self.operator {
            Operator::Opaque(_, RowOrder::Numbered) => self.columns.last() == Some(column),
            Operator::Partitioned(it) => it.input.is_numbered_by(column),
            Operator::Select(select) if !select.outputs.iter().any(|it| it.returns_set) => {
                let at = self.columns.iter().position(|it| it == column);
                let read = at.and_then(|at| select.outputs[at].as_column());
                matches!((&select.inputs[..], read), ([input], Some(read)) if input.rel.is_numbered_by(read))
            }
            _ => false,
        }
    }
}
