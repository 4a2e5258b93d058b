//! Calls of aggregate and window functions. Each is replaced by a column, which an operator over the query's `FROM`
//! will compute.

use weir_core::view::{Call, Column, Expr, Fold, Function, Grouping, Outputs};

use crate::flow::engine::lower::clauses::sorts_within;
use crate::flow::engine::lower::functions::{depends_on_input_order, folded_function};
use crate::flow::engine::lower::obstacle::{Lowered, obstacle};
use crate::flow::engine::lower::scope::{Scope, Window};
use crate::pg::query_tree::{AggregateCall, EntryKind, GroupingCall, Node, Variable, WindowCall};

const OUTER_AGGREGATE: &str = "has an aggregate inside a subquery over the rows of an enclosing query";

impl Scope<'_> {
    pub(super) fn aggregate_call(&self, call: AggregateCall) -> Lowered<Column> {
        if call.levels_up() > 0 {
            return obstacle(OUTER_AGGREGATE);
        }
        let operand = |node: Node| {
            let value = self.row_expr(node)?;
            Ok(self.without_subqueries(&mut self.groups.borrow_mut().arguments, node, value))
        };
        let arguments = call.arguments();
        let mut operands = arguments.iter().map(|it| operand(it.expr())).collect::<Lowered<Vec<_>>>()?;
        let filter = call.filter().map(operand).transpose()?;
        operands.extend(filter.clone());
        for node in call.direct_arguments() {
            if operands.push_mut(self.expr(node)?).may_vary() {
                return obstacle("has a subquery as a direct argument of an aggregate");
            }
        }
        let argument = arguments.first().map(|first| (self.column_for(first.expr()), operands[0].clone()));
        let is_distinct = call.is_distinct();
        let is_storable = argument.as_ref().is_none_or(|(column, _)| !column.data_type.is_pseudo);
        let function =
            folded_function(call).filter(|&it| is_storable || (it == Function::Count && !is_distinct));
        let fold = function.map(|function| Fold { function, argument, filter, is_distinct });
        let sorts_input = is_distinct || call.is_ordered();
        if !sorts_input && depends_on_input_order(call.function()) {
            self.input_order_matters.set(true);
        }
        let (output, text) = (self.column_for(call.node()), Expr::from_deparsed(&call.deparse(), &operands));
        let sort_keys = arguments.iter().zip(&operands).filter(|(it, _)| it.reference() != 0);
        let sorted_by =
            sorts_input.then(|| sort_keys.filter_map(|(_, it)| it.as_column().cloned()).collect());
        self.groups.borrow_mut().calls.push(Call { output: output.clone(), text, fold, sorted_by });
        Ok(output)
    }

    pub(super) fn grouping_call(&self, call: GroupingCall) -> Lowered<Column> {
        if call.levels_up() > 0 {
            return obstacle(OUTER_AGGREGATE);
        }
        let keys = call.references().into_iter().map(|reference| self.group_key(reference)).collect();
        let output = self.column_for(call.node());
        self.groups.borrow_mut().groupings.push(Grouping { output: output.clone(), keys });
        Ok(output)
    }

    /// A column that is not grouped by, which is allowed if its table's primary key is. It becomes a further key.
    pub(super) fn ungrouped(&self, variable: Variable) -> Lowered<Column> {
        let (node, entry) = (variable.node(), self.query.entry(variable.entry()));
        if !self.query.relies_on_primary_key() || !matches!(entry.kind(), EntryKind::Relation(_)) {
            return obstacle("spells a grouped expression in two ways");
        }
        let (value, output) = (self.row_expr(node)?, self.column_for(node));
        let groups = &mut *self.groups.borrow_mut();
        if output.data_type.equality.is_some() {
            return Ok(self.computed(&mut groups.keys, node, value));
        }
        // A type without equality can't be a key. All the group's rows have the same value, so an aggregate picks
        // one. It goes through text because the first element of `array_agg` would not work for arrays.
        let cast = Expr::text(node.result().type_name());
        let text = Expr::format(
            "(pg_catalog.min({}::pg_catalog.text COLLATE pg_catalog.\"C\")::{})",
            [&value, &cast],
        );
        groups.calls.push(Call { output: output.clone(), text, fold: None, sorted_by: None });
        Ok(output)
    }

    pub(super) fn window_call(&self, call: WindowCall) -> Lowered<Column> {
        let clause = self.query.windows().into_iter().find(|it| it.reference() == call.window());
        let clause = clause.expect("a call has its window");
        let (partition_by, order_by) = (clause.partition_by(), clause.order_by());
        let keys = partition_by.iter().map(|&key| self.key_node(key).and_then(|it| Ok((it, self.expr(it)?))));
        let at = self.window_of(&keys.collect::<Lowered<Vec<_>>>()?);
        let mut arguments = std::mem::take(&mut self.windows.borrow_mut()[at].arguments);
        let mut operand = |node| Ok(self.without_subqueries(&mut arguments, node, self.expr(node)?));
        let operands = call.arguments().into_iter().map(&mut operand).collect::<Lowered<Vec<_>>>()?;
        let mut text = Expr::from_deparsed(&call.deparse(), &operands);
        if let Some(filter) = call.filter() {
            text = Expr::format("{} FILTER (WHERE {})", [&text, &operand(filter)?]);
        }
        let order = self.order_by(&order_by, |key| {
            let node = self.query.target(key).expr();
            Ok(self.computed(&mut arguments, node, self.expr(node)?))
        })?;
        let offset = |node: Option<Node>| node.map_or_else(|| Ok(Expr::default()), |it| self.bound(it));
        let offsets = [offset(clause.start_offset())?, offset(clause.end_offset())?];
        let frame = Expr::from_deparsed(&clause.deparse_frame(), &offsets);
        let needs_order =
            !call.is_aggregate() || depends_on_input_order(call.function()) || clause.frame_counts_rows();
        if needs_order && !sorts_within(&order_by, &partition_by) {
            self.input_order_matters.set(true);
        }
        let window = &mut self.windows.borrow_mut()[at];
        let keys = Expr::join(window.keys.iter().map(Expr::from), ", ");
        let template =
            if window.keys.is_empty() { "{} OVER ({}{} {})" } else { "{} OVER (PARTITION BY {} {} {})" };
        window.arguments = arguments;
        window.orders.push(order.clone());
        Ok(self.computed(
            &mut window.calls,
            call.node(),
            Expr::format(template, [&text, &keys, &order, &frame]),
        ))
    }

    /// The position of the window that partitions by `keys`, which is added if there is none.
    fn window_of(&self, keys: &[(Node, Expr)]) -> usize {
        let windows = &mut *self.windows.borrow_mut();
        let values = || keys.iter().map(|(_, value)| value);
        let is_same = |it: &Window| it.arguments[..it.keys.len()].iter().map(|(_, value)| value).eq(values());
        windows.iter().position(is_same).unwrap_or_else(|| {
            let arguments: Outputs =
                keys.iter().map(|(node, value)| (self.column_for(*node), value.clone())).collect();
            let keys = arguments.iter().map(|(column, _)| column.clone()).collect();
            windows.push(Window { keys, arguments, calls: Vec::new(), orders: Vec::new() });
            windows.len() - 1
        })
    }

    /// Only a selection can follow the changes of a subquery. So an argument that has one is added to `computed`, the
    /// outputs of the selection below the call, and replaced by that column.
    fn without_subqueries(&self, computed: &mut Outputs, node: Node, value: Expr) -> Expr {
        if value.may_vary() { self.standing_for(node, &self.computed(computed, node, value)) } else { value }
    }
}
