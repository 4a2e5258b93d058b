//! Scalar expressions. The server deparses them, apart from the columns, subqueries and calls of aggregate and window
//! functions, which are lowered here.

use weir_core::view::{Block, Expr, Quantified, Rel};

use crate::flow::engine::lower::obstacle::{Lowered, obstacle};
use crate::flow::engine::lower::scope::Scope;
use crate::pg::query_tree::{
    EntryKind, FieldSelection, FunctionCall, Logic, Node, OperatorCall, Parameter, Relabeling,
    RowConstructor, Subquery, SubqueryKind, Variable,
};
use crate::pg::{Type, check_for_interrupts};
use crate::volatility::require_repeatable;

impl Scope<'_> {
    pub(super) fn expr(&self, root: Node) -> Lowered<Expr> {
        check_for_interrupts();
        let (text, parameters) = root.deparse_with(|part| {
            if part.can_introduce_type() {
                self.note_type(part.result().data_type);
            }
            if part.is_replaceable_in(root) { self.replacement(part) } else { Ok(None) }
        })?;
        let expr = Expr::from_deparsed(&text, &parameters);
        Ok(if root.returns_set() { expr.returning_set() } else { expr })
    }

    /// `node` as it is evaluated for each row, even in a query with groups.
    pub(super) fn row_expr(&self, node: Node) -> Lowered<Expr> {
        let was_above_groups = self.is_above_groups.replace(false);
        self.expr(node).inspect(|_| self.is_above_groups.set(was_above_groups))
    }

    /// The value of a `LIMIT`, an `OFFSET`, or an offset of a window's frame.
    pub(super) fn bound(&self, node: Node) -> Lowered<Expr> {
        match self.row_expr(node)? {
            bound if bound.may_vary() => obstacle("has a subquery in LIMIT, OFFSET or a window's frame"),
            bound => Ok(bound),
        }
    }

    /// The conditions that must all hold for a `WHERE`, an `ON` or a `HAVING` to be true.
    pub(super) fn conditions(&self, clause: Option<Node>) -> Lowered<Vec<Expr>> {
        let Some(node) = clause else { return Ok(Vec::new()) };
        if let Some(key) = self.as_group_key(node) {
            return Ok(vec![(&key).into()]);
        }
        let (mut subject, mut wanted) = (node, true);
        if let Some(logic) = node.get::<Logic>() {
            let operands = logic.operands();
            if logic.is_and() {
                let parts = operands.into_iter().map(|it| self.conditions(Some(it)));
                return Ok(parts.collect::<Lowered<Vec<_>>>()?.concat());
            }
            if logic.is_not() && self.as_group_key(operands[0]).is_none() {
                (subject, wanted) = (operands[0], false);
            }
        }
        match subject.get().map(|subquery| self.quantified(subquery)).transpose()?.flatten() {
            Some((any, is_negated)) => Ok(any.conditions_for(wanted != is_negated)),
            None => Ok(vec![self.comparison(node)?.0]),
        }
    }

    /// A condition, and if it is an equality that an index could serve, its two sides.
    fn comparison(&self, node: Node) -> Lowered<(Expr, Option<[Expr; 2]>)> {
        let Some(equality) = node.get::<OperatorCall>().filter(|it| it.is_equality()) else {
            return Ok((self.expr(node)?, None));
        };
        self.lowering.functions.borrow_mut().extend(require_repeatable(node)?);
        let operands = equality.operands();
        let sides = [self.expr(operands[0])?, self.expr(operands[1])?];
        let condition = Expr::from_deparsed(&equality.deparse(), &sides);
        // An index on a varchar column also serves a comparison of that column as text.
        let uncast = |at: usize| match operands[at].get().map(Relabeling::operand) {
            Some(operand) if operand.is::<Variable>() => self.expr(operand),
            _ => Ok(sides[at].clone()),
        };
        Ok((condition.equating(&uncast(0)?, &uncast(1)?), Some(sides)))
    }

    /// What stands for `node`, or `None` if the server can deparse it once its operands are replaced.
    fn replacement(&self, node: Node) -> Lowered<Option<Expr>> {
        if let Some(key) = self.as_group_key(node) {
            return Ok(Some(self.standing_for(node, &key)));
        }
        self.lowering.functions.borrow_mut().extend(require_repeatable(node)?);
        // The deparser finds such a field's name by following the record to where it was made. It can't once the
        // record is a parameter.
        if let Some(record) = node.get().map(FieldSelection::operand)
            && record.result().data_type == Type::RECORD
            && !(record.is::<FunctionCall>() || record.is::<RowConstructor>())
        {
            return obstacle("selects a field of an anonymous record");
        }
        if node.is_json_aggregate() {
            return obstacle("uses JSON_ARRAYAGG or JSON_OBJECTAGG, in place of json_agg or json_object_agg");
        }
        Ok(Some(if let Some(variable) = node.get() {
            self.variable(variable)?
        } else if let Some(call) = node.get() {
            self.standing_for(node, &self.aggregate_call(call)?)
        } else if let Some(call) = node.get() {
            (&self.grouping_call(call)?).into()
        } else if let Some(call) = node.get() {
            self.standing_for(node, &self.window_call(call)?)
        } else if let Some(subquery) = node.get() {
            self.subquery(subquery)?
        } else if let Some(output) = node.get::<Parameter>() {
            (&self.subquery_outputs.borrow()[output.number() as usize - 1]).into()
        } else {
            return Ok(None);
        }))
    }

    fn variable(&self, variable: Variable) -> Lowered<Expr> {
        if variable.levels_up() > 0 {
            return variable.at_own_level(|node| self.ancestor(variable.levels_up()).expr(node));
        }
        if variable.attribute() < 0 {
            return obstacle("reads a system column");
        }
        if let Some(aliased) = self.query.resolve_alias(variable.node()) {
            return self.expr(aliased);
        }
        if self.is_above_groups.get() {
            return Ok((&self.ungrouped(variable)?).into());
        }
        if matches!(self.query.entry(variable.entry()).kind(), EntryKind::Join) {
            return obstacle("reads the whole row of a join");
        }
        Ok((&self.entry_column(variable.entry(), variable.attribute(), &variable.node().result())).into())
    }

    fn subquery(&self, subquery: Subquery) -> Lowered<Expr> {
        if let Some((any, is_negated)) = self.quantified(subquery)? {
            return Ok(Expr::format(if is_negated { "(NOT {})" } else { "{}" }, [&any.value()]));
        }
        let kind = subquery.kind();
        let scope =
            Scope { output_order_matters: kind == SubqueryKind::Array, ..self.child(subquery.query()) };
        if kind == SubqueryKind::Exists {
            return Ok(Expr::format("(EXISTS ({}))", [&(&scope.select(&[])?).into()]));
        }
        let mut rows = scope.select_all()?;
        if let Some(node) = subquery.test() {
            let (test, _) = self.test(node, &rows)?;
            rows = self.builder.select(Block::of(&rows), vec![(self.column_for(node), test)]);
        }
        Ok(if kind == SubqueryKind::Array {
            Expr::array_of(&rows)
        } else {
            Expr::format("({})", [&(&rows).into()])
        })
    }

    /// `IN`, `ANY` or `ALL` as an `ANY`, and whether that is to be negated. `None` for any other subquery.
    fn quantified(&self, subquery: Subquery) -> Lowered<Option<(Quantified, bool)>> {
        let (kind @ (SubqueryKind::Any | SubqueryKind::All), Some(node)) = (subquery.kind(), subquery.test())
        else {
            return Ok(None);
        };
        let rows = self.child(subquery.query()).select_all()?;
        let (test, operands) = self.test(node, &rows)?;
        let is_all = kind == SubqueryKind::All;
        let test = if is_all { Expr::format("(NOT {})", [&test]) } else { test };
        Ok(Some((self.builder.any(&rows, test, operands), is_all)))
    }

    /// A [comparison](Self::comparison) with the outputs of the subquery `rows`.
    fn test(&self, node: Node, rows: &Rel) -> Lowered<(Expr, Option<[Expr; 2]>)> {
        let enclosing = self.subquery_outputs.replace(rows.columns.clone());
        self.comparison(node).inspect(|_| *self.subquery_outputs.borrow_mut() = enclosing)
    }
}
