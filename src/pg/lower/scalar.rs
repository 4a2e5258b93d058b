//! Scalar expressions. Whatever refers to rows is replaced by a parameter, and the server deparses the rest.

use pgrx::pg_sys::{self, BoolExprType, Node, NodeTag, RTEKind};
use weir_core::view::{Column, Expr};

use super::tree::{self, get};
use super::{Lowered, Scope, functions, obstacle};
use crate::pg::{check_for_interrupts, compat};

/// Expressions that stand in a tree as parameters.
#[derive(Default)]
pub(super) struct Parameters(Vec<Expr>);

impl Parameters {
    /// A node of the type of `like` that is deparsed as `value`.
    pub fn add(&mut self, value: Expr, like: *mut Node) -> *mut Node {
        self.0.push(value);
        tree::parameter(self.0.len() - 1, like)
    }

    pub fn deparse(&self, node: *mut Node) -> Expr {
        Expr::from_deparsed(&tree::deparse(node), &self.0)
    }
}

impl Scope<'_> {
    pub(super) fn expr(&self, root: *mut Node) -> Lowered<Expr> {
        check_for_interrupts();
        let (mut parameters, mut failure) = (Parameters::default(), None);
        let rewritten = tree::rewrite(root, &mut |node| {
            if tree::can_introduce_type(node) {
                self.note_type(node);
            }
            // Special syntax such as EXTRACT is deparsed from constants, so only a whole one is taken for a key.
            if failure.is_some() || (node != root && tree::tag(node) == NodeTag::T_Const) {
                return Some(node);
            }
            match self.replacement(node) {
                Ok(value) => value.map(|value| parameters.add(value, node)),
                Err(obstacle) => Some(node).inspect(|_| failure = Some(obstacle)),
            }
        });
        let expr = failure.map_or_else(|| Ok(parameters.deparse(rewritten)), Err)?;
        Ok(if tree::returns_set(root) { expr.returning_set() } else { expr })
    }

    /// `node` as it is evaluated for each row, even in a query with groups.
    pub(super) fn row_expr(&self, node: *mut Node) -> Lowered<Expr> {
        let was_above_groups = self.is_above_groups.replace(false);
        self.expr(node).inspect(|_| self.is_above_groups.set(was_above_groups))
    }

    /// The conditions that must all hold for `node` to be true.
    pub(super) fn conditions(&self, node: *mut Node) -> Lowered<Vec<Expr>> {
        if node.is_null() {
            return Ok(Vec::new());
        }
        if let Some(key) = self.written_key(node) {
            return Ok(vec![(&key).into()]);
        }
        let (mut subject, mut wanted) = (node, true);
        if let Some(expr) = get::<pg_sys::BoolExpr>(node) {
            let operands = tree::nodes(expr.args);
            if expr.boolop == BoolExprType::AND_EXPR {
                return Ok(operands
                    .into_iter()
                    .map(|it| self.conditions(it))
                    .collect::<Lowered<Vec<_>>>()?
                    .concat());
            }
            if expr.boolop == BoolExprType::NOT_EXPR && self.written_key(operands[0]).is_none() {
                (subject, wanted) = (operands[0], false);
            }
        }
        match get::<pg_sys::SubLink>(subject).map(|link| self.quantified(link)).transpose()?.flatten() {
            Some((any, is_negated)) => Ok(any.conditions_for(wanted != is_negated)),
            None => Ok(vec![self.comparison(node)?.0]),
        }
    }

    /// A condition, and if it is an equality that an index could serve, its two sides.
    pub(super) fn comparison(&self, node: *mut Node) -> Lowered<(Expr, Option<[Expr; 2]>)> {
        let Some(equality) = get::<pg_sys::OpExpr>(node).filter(|it| functions::is_equality(it)) else {
            return Ok((self.expr(node)?, None));
        };
        self.lowering.functions.borrow_mut().extend(functions::require_steady(node)?);
        let (mut parameters, operands) = (Parameters::default(), tree::nodes(equality.args));
        let sides = [self.expr(operands[0])?, self.expr(operands[1])?];
        let args =
            tree::list(sides.iter().zip(&operands).map(|(side, &like)| parameters.add(side.clone(), like)));
        let condition = parameters.deparse(tree::copy(pg_sys::OpExpr { args, ..*equality }));
        let relabelled = |at: usize| get::<pg_sys::RelabelType>(operands[at]).map(|it| it.arg.cast());
        let bare = |at: usize| match relabelled(at).filter(|&it| tree::tag(it) == NodeTag::T_Var) {
            Some(variable) => self.expr(variable),
            None => Ok(sides[at].clone()),
        };
        Ok((condition.equating(&bare(0)?, &bare(1)?), Some(sides)))
    }

    /// What stands for `node`, or `None` if the server can deparse it once its operands are replaced.
    fn replacement(&self, node: *mut Node) -> Lowered<Option<Expr>> {
        if let Some(key) = self.written_key(node) {
            return Ok(Some(self.standing_for(node, &key)));
        }
        self.lowering.functions.borrow_mut().extend(functions::require_steady(node)?);
        // Such a field is known only by following the value to where it was made.
        if let Some(selection) = get::<pg_sys::FieldSelect>(node)
            && tree::shape(selection.arg.cast()).data_type.oid == pg_sys::RECORDOID
            && !matches!(tree::tag(selection.arg.cast()), NodeTag::T_FuncExpr | NodeTag::T_RowExpr)
        {
            return obstacle("selects a field of an anonymous record");
        }
        // SAFETY: the node is in the tree.
        if unsafe { compat::is_json_aggregate(node) } {
            return obstacle("uses JSON_ARRAYAGG or JSON_OBJECTAGG, in place of json_agg or json_object_agg");
        }
        Ok(Some(match tree::tag(node) {
            NodeTag::T_Var => self.variable(tree::at(node.cast()))?,
            NodeTag::T_Aggref => self.standing_for(node, &self.aggregate_call(tree::at(node.cast()))?),
            NodeTag::T_GroupingFunc => (&self.grouping_call(tree::at(node.cast()))?).into(),
            NodeTag::T_WindowFunc => self.standing_for(node, &self.window_call(tree::at(node.cast()))?),
            NodeTag::T_SubLink => self.subquery(tree::at(node.cast()))?,
            NodeTag::T_Param => {
                let number = tree::at::<pg_sys::Param>(node.cast()).paramid as usize;
                (&self.subquery_outputs.borrow()[number - 1]).into()
            }
            _ => return Ok(None),
        }))
    }

    /// `column` in place of `node`. A column's collation is implicit, so an explicit one is said again.
    pub(super) fn standing_for(&self, node: *mut Node, column: &Column) -> Expr {
        let written = tree::rewrite(node, &mut |part| self.alias_meaning(part));
        if !tree::has_explicit_collation(written) {
            return column.into();
        }
        Expr::format("({}{})", [&column.into(), &Expr::text(tree::shape(node).collate_clause())])
    }

    /// The key that `GROUP BY` writes as `node`, where that is what `node` means.
    pub(super) fn written_key(&self, node: *mut Node) -> Option<Column> {
        let groups = self.is_above_groups.get().then(|| self.groups.borrow())?;
        groups.written.iter().position(|&key| tree::equal(key, node)).map(|at| groups.keys[at].0.clone())
    }

    fn variable(&self, variable: &pg_sys::Var) -> Lowered<Expr> {
        if variable.varlevelsup > 0 {
            return self
                .ancestor(variable.varlevelsup)
                .expr(tree::copy(pg_sys::Var { varlevelsup: 0, ..*variable }));
        }
        if variable.varattno < 0 {
            return obstacle("reads a system column");
        }
        if let Some(meaning) = self.alias_meaning(tree::node(variable)) {
            return self.expr(meaning);
        }
        if self.is_above_groups.get() {
            return Ok((&self.ungrouped(variable)?).into());
        }
        if self.entry(variable.varno as usize).rtekind == RTEKind::RTE_JOIN {
            return obstacle("reads the whole row of a join");
        }
        Ok((&self.entry_column(variable)).into())
    }

    /// The expression behind a reference to a join's column or, from version 18, to a grouping key.
    pub(super) fn alias_meaning(&self, node: *mut Node) -> Option<*mut Node> {
        let variable = get::<pg_sys::Var>(node).filter(|it| it.varlevelsup == 0 && it.varattno > 0)?;
        let meanings = compat::alias_meanings(self.entry(variable.varno as usize));
        tree::nodes(meanings).get(variable.varattno as usize - 1).copied()
    }
}
