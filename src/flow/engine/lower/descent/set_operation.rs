//! `UNION`, `INTERSECT` and `EXCEPT`.

use weir_core::sql::sql;
use weir_core::view::{self, Block, Column, Expr, Rel};

use crate::flow::engine::lower::obstacle::Lowered;
use crate::flow::engine::lower::scope::{Scope, Wanted, check_size, describe};
use crate::pg::query_tree::{EntryKind, EntryReference, Node, SetOperation};
use crate::pg::{self, check_stack_depth};

impl Scope<'_> {
    pub(super) fn set_operation(&self, operation: SetOperation, wanted: &Wanted) -> Lowered<Rel> {
        check_stack_depth();
        let kind = operation.operator();
        let compares_rows = kind != view::SetOperation::UnionAll;
        let is_needed = |at: &i16| compares_rows || wanted.iter().any(|(number, _)| number == at);
        let needed: Vec<_> = (1..).zip(operation.columns()).filter(|(at, _)| is_needed(at)).collect();
        let columns: Vec<Column> = needed.iter().map(|(_, it)| self.builder.column(describe(it))).collect();
        // Only `UNION ALL` passes on the order of its sides.
        let order_mattered =
            self.input_order_matters.replace(self.input_order_matters.get() && !compares_rows);
        let inputs = [self.operand(operation.left(), &needed)?, self.operand(operation.right(), &needed)?];
        self.input_order_matters.set(order_mattered);
        let rows = self.builder.set_operation(kind, inputs, columns.clone());
        check_size(&rows)?;
        let value = |number: i16| &columns[needed.iter().position(|(at, _)| *at == number).expect("needed")];
        let outputs = wanted.iter().map(|(at, it)| (it.clone(), value(*at).into()));
        Ok(self.builder.select(Block::of(&rows), outputs.collect()))
    }

    /// One side, cast to the types that the two have in common.
    fn operand(&self, node: Node, common: &[(i16, pg::Column)]) -> Lowered<Rel> {
        let leaf = match node.get::<EntryReference>().map(|it| self.query.entry(it.index()).kind()) {
            Some(EntryKind::Subquery(query)) => Some(query),
            _ => None,
        };
        let operation = || node.get::<SetOperation>().expect("a side is a query or a set operation");
        let own: Vec<pg::Column> = match leaf {
            Some(query) => query.targets().iter().map(|target| target.expr().result()).collect(),
            None => operation().columns(),
        };
        let own = |at: i16| &own[at as usize - 1];
        let wanted: Vec<_> =
            common.iter().map(|&(at, _)| (at, self.builder.column(describe(own(at))))).collect();
        let rows = match leaf {
            Some(query) => self.nested(self.child(query), &wanted)?,
            None => self.set_operation(operation(), &wanted)?,
        };
        let cast = |((at, common), column): (&(i16, pg::Column), &Column)| {
            if (own(*at).data_type, own(*at).collation) == (common.data_type, common.collation) {
                return (column.clone(), column.into());
            }
            let cast = sql!("::{}{}", common.type_name(), common.collate_clause());
            (self.builder.column(describe(common)), Expr::from(column).then_text(cast))
        };
        Ok(self.builder.select(Block::of(&rows), common.iter().zip(&rows.columns).map(cast).collect()))
    }
}
