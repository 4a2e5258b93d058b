//! `FROM`: joins, and the tables, views, subqueries and functions that they join.

use weir_core::sql::{Ident, list, sql};
use weir_core::view::{Block, Column, Columns, Expr, OuterJoin, Rel, RowOrder, SourceNames, unchanged};

use crate::flow::engine::lower::obstacle::{Lowered, RELIES_ON_ORDER, obstacle};
use crate::flow::engine::lower::scope::{Scope, Wanted, check_size};
use crate::pg::lock::Mode;
use crate::pg::query_tree::{
    Entry, EntryKind, EntryReference, FromFunction, FunctionCall, Join, JoinKind, Node,
};
use crate::pg::{Query, RelationKind, Table, check_stack_depth};

impl Scope<'_> {
    /// Lowers `FROM` and `WHERE`. It goes from right to left, as a lateral item asks for columns of those before it.
    pub(super) fn input_rows(&self) -> Lowered<Block> {
        let from = self.query.from();
        let filtered = Block::default().filter(self.conditions(from.condition())?);
        from.items().into_iter().rev().try_fold(filtered, |rest, item| Ok(self.joined(item)?.join(rest)))
    }

    fn joined(&self, item: Node) -> Lowered<Block> {
        check_stack_depth();
        if let Some(reference) = item.get::<EntryReference>() {
            return Ok(Block::of(&self.entry_rows(reference.index())?));
        }
        let join: Join = item.get().expect("an item of FROM is an entry or a join");
        let wanted: Columns = self.columns.borrow().values().cloned().collect();
        let (on, right, left) =
            (self.conditions(join.condition())?, self.joined(join.right())?, self.joined(join.left())?);
        let block = match join.kind() {
            JoinKind::Inner => left.join(right).filter(on),
            JoinKind::Left => self.builder.outer_join(left, right, on, OuterJoin::Left, &wanted),
            JoinKind::Right => self.builder.outer_join(right, left, on, OuterJoin::Left, &wanted),
            JoinKind::Full => self.builder.outer_join(left, right, on, OuterJoin::Full, &wanted),
        };
        block.inputs().try_for_each(check_size)?;
        Ok(block)
    }

    /// The rows of a range table entry, with the columns that have been asked of it.
    fn entry_rows(&self, index: i32) -> Lowered<Rel> {
        let entry = self.query.entry(index);
        let (kind, whole_row) = (entry.kind(), self.columns.borrow().get(&(index, 0)).cloned());
        let is_opaque =
            !matches!(kind, EntryKind::Relation(_) | EntryKind::Subquery(_) | EntryKind::CommonTable { .. });
        let all = if whole_row.is_some() || is_opaque { self.query.entry_columns(index) } else { Vec::new() };
        let all: Vec<_> = all.iter().map(|(at, it)| (&it.name, self.entry_column(index, *at, it))).collect();
        let used = |(&(_, at), column): (&(i32, i16), &Column)| (at, column.clone());
        let wanted: Vec<_> = self.columns.borrow().range((index, 1)..(index + 1, 0)).map(used).collect();
        let rows = match kind {
            EntryKind::Relation(table) => self.relation(entry, table, &wanted)?,
            EntryKind::Subquery(query) => self.nested(self.child(query), &wanted)?,
            EntryKind::CommonTable { name, levels_up } => {
                self.cte(self.ancestor(levels_up), name, &wanted)?
            }
            _ => {
                let order = if entry.has_ordinality() { RowOrder::Numbered } else { RowOrder::Fixed };
                self.builder.opaque(
                    &self.opaque_item(entry)?,
                    all.iter().map(|it| it.1.clone()).collect(),
                    order,
                )
            }
        };
        let Some(whole_row) = whole_row else { return Ok(rows) };
        self.lowering.source_names.set(SourceNames::Included);
        let value = if whole_row.data_type.is_pseudo {
            let named =
                all.iter().map(|(name, column)| Expr::from(column).then_text(sql!(" AS {}", Ident(name))));
            Expr::format("(SELECT t.*::record FROM (SELECT {}) t)", [&Expr::join(named, ", ")])
        } else {
            let fields = Expr::join(all.iter().map(|(_, column)| column.into()), ", ");
            Expr::format("ROW({})::{}", [&fields, &Expr::text(&whole_row.data_type.name)])
        };
        Ok(self
            .builder
            .select(Block::of(&rows), [unchanged(&rows.columns), vec![(whole_row, value)]].concat()))
    }

    /// A table, or a view, which is replaced by its query.
    fn relation(&self, entry: Entry, table: Table, wanted: &Wanted) -> Lowered<Rel> {
        let relation = table.open(Mode::AccessShare);
        self.require_readable(&relation, wanted)?;
        if table.kind() != RelationKind::View {
            return self.table(entry, &relation, wanted);
        }
        self.lowering.source_names.set(SourceNames::Included);
        let view_owner = (!relation.is_security_invoker_view()).then(|| table.owner());
        Query::of_view(table).with_tree(|query| {
            self.nested(
                Scope { view_owner, depth: self.depth + 1, ..Scope::new(self.lowering, query, None) },
                wanted,
            )
        })
    }

    /// A subquery, a view or a common table expression in this query's `FROM`, or a side of its set operation.
    pub(super) fn nested(&self, scope: Scope, wanted: &Wanted) -> Lowered<Rel> {
        let output_order_matters = self.input_order_matters.get();
        let is_sorted = output_order_matters && !scope.query.order_by().is_empty();
        let rows = Scope { output_order_matters, ..scope }.select(wanted)?;
        // Only a correlated subquery is sure to be run. Another may be read from a state table, which has no order.
        if is_sorted && !rows.is_correlated() {
            return obstacle(RELIES_ON_ORDER);
        }
        Ok(rows)
    }

    /// The common table expression that `home` defines. One that is read several times is lowered only once.
    fn cte(&self, home: &Scope, name: String, wanted: &Wanted) -> Lowered<Rel> {
        let cte =
            home.query.common_tables().into_iter().find(|cte| cte.name() == name).expect("a defined name");
        if cte.is_recursive() {
            return obstacle(format!("has the recursive common table expression \"{name}\""));
        }
        let output_order_matters = self.input_order_matters.get();
        let scope = Scope { depth: self.depth + 1, output_order_matters, ..home.child(cte.query()) };
        let is_sorted = output_order_matters && !scope.query.order_by().is_empty();
        if cte.references() == 1 || !cte.has_columns() || is_sorted {
            return self.nested(scope, wanted);
        }
        let key = (name, output_order_matters);
        let known = home.shared_ctes.borrow().get(&key).cloned();
        let rows = known.map_or_else(|| scope.select_all(), Ok)?;
        home.shared_ctes.borrow_mut().insert(key, rows.clone());
        let outputs =
            wanted.iter().map(|(at, column)| (column.clone(), (&rows.columns[*at as usize - 1]).into()));
        Ok(self.builder.select(Block::of(&rows), outputs.collect()))
    }

    /// `VALUES` or functions, as an item of `FROM`.
    fn opaque_item(&self, entry: Entry) -> Lowered<Expr> {
        let listed = |items: Lowered<Vec<Expr>>| items.map(|items| Expr::join(items, ", "));
        Ok(match entry.kind() {
            EntryKind::Values(rows) => {
                let values = |row: Vec<Node>| listed(row.into_iter().map(|it| self.expr(it)).collect());
                let rows = rows.into_iter().map(|row| Ok(Expr::format("({})", [&values(row)?])));
                Expr::format("(VALUES {})", [&listed(rows.collect())?])
            }
            EntryKind::Functions(functions) => {
                let calls = listed(functions.into_iter().map(|it| self.function_item(it)).collect())?;
                let template =
                    if entry.has_ordinality() { "ROWS FROM ({}) WITH ORDINALITY" } else { "ROWS FROM ({})" };
                Expr::format(template, [&calls])
            }
            EntryKind::TableFunction(function) => self.expr(function)?,
            _ => return obstacle("reads a transition table"),
        })
    }

    fn function_item(&self, function: FromFunction) -> Lowered<Expr> {
        let (node, columns) = (function.call(), function.declared_columns());
        let call = self.expr(node)?;
        // `FROM` takes only what looks like a call of a function, which a `CAST` does.
        if !node.get().is_some_and(FunctionCall::is_plain) {
            return Ok(Expr::format("CAST({} AS {})", [&call, &Expr::text(node.result().type_name())]));
        }
        let declarations = columns.iter().map(|it| it.declaration());
        Ok(if columns.is_empty() { call } else { call.then_text(sql!(" AS ({})", list(declarations))) })
    }
}
