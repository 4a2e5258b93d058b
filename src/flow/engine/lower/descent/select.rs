//! One level of a query, clause by clause.

use weir_core::view::{Block, Column, Columns, Expr, Limit, Outputs, Rel, unchanged};

use crate::flow::engine::lower::clauses::{has_key, sorts_within};
use crate::flow::engine::lower::obstacle::{Lowered, obstacle};
use crate::flow::engine::lower::scope::{Scope, Wanted, check_size};
use crate::pg::query_tree::SortKey;

/// How deep subqueries and views may nest.
const MAX_DEPTH: usize = 50;

impl Scope<'_> {
    /// The query's rows, with all of its columns.
    pub fn select_all(&self) -> Lowered<Rel> {
        let wanted = self.query.outputs().map(|target| (target.number(), self.column_for(target.expr())));
        self.select(&wanted.collect::<Vec<_>>())
    }

    /// The query's rows, with exactly the `wanted` columns.
    pub(super) fn select(&self, wanted: &Wanted) -> Lowered<Rel> {
        let query = self.query;
        if self.depth > MAX_DEPTH {
            return obstacle(format!("nests subqueries and views more than {MAX_DEPTH} deep"));
        }
        if query.locks_rows() {
            return obstacle("locks rows");
        }
        self.check_set_returning_targets()?;
        let (limit, distinct) = (self.limit()?, query.distinct());
        // An `ORDER BY` that nothing depends on is left out.
        let needs_order = limit.is_some() || query.has_distinct_on() || self.output_order_matters;
        let order_by = if needs_order { query.order_by() } else { Vec::new() };
        self.input_order_matters.set(if query.has_distinct_on() {
            !sorts_within(&order_by, &distinct)
        } else {
            needs_order && order_by.is_empty()
        });
        let columns = self.needed_targets(wanted, &[&distinct[..], &order_by].concat());
        let column_of = |key: SortKey| {
            let number = query.target(key).number();
            Ok(columns.iter().find(|(at, _)| *at == number).expect("a sort key is needed").1.clone())
        };
        let order = self.order_by(&order_by, column_of)?;
        let mut rows = self.project(&columns)?;
        let keys = distinct
            .iter()
            .map(|&key| self.key_node(key).and(column_of(key)))
            .collect::<Lowered<Vec<_>>>()?;
        if query.has_distinct_on() {
            rows = self.builder.distinct_on(&rows, keys, order.clone());
        } else if !keys.is_empty() {
            rows = self.builder.distinct(&rows);
        }
        if let Some(limit) = limit {
            rows = self.builder.limit(&rows, order.clone(), &limit);
        }
        check_size(&rows)?;
        let wanted: Vec<Column> = wanted.iter().map(|(_, column)| column.clone()).collect();
        Ok(if self.output_order_matters && !order_by.is_empty() {
            self.builder.sorted(&rows, &order, wanted)
        } else {
            self.builder.select(Block::of(&rows), unchanged(&wanted))
        })
    }

    /// `OFFSET` and `LIMIT`, or `None` if there is neither.
    fn limit(&self) -> Lowered<Option<Limit>> {
        let (query, mut clauses) = (self.query, Expr::default());
        let count =
            if query.has_limit_with_ties() { " FETCH FIRST ({}) ROWS WITH TIES" } else { " LIMIT {}" };
        for (template, node) in [(" OFFSET {}", query.offset()), (count, query.limit())] {
            if let Some(node) = node {
                clauses = clauses.then(&Expr::format(template, [&self.bound(node)?]));
            }
        }
        let limit = Limit {
            clauses,
            has_offset: query.offset().is_some(),
            is_one_row: query.is_limited_to_one_row(),
        };
        Ok(query.offset().or(query.limit()).map(|_| limit))
    }

    /// We expand a set-returning function after the windows and before `DISTINCT ON`. This refuses the cases in which
    /// the server may do it at another point.
    fn check_set_returning_targets(&self) -> Lowered<()> {
        let windows = self.query.windows();
        for target in self.query.targets().into_iter().filter(|target| target.expr().returns_set()) {
            let is_in = |keys: Vec<SortKey>| has_key(&keys, target.reference());
            if windows.iter().any(|window| is_in(window.partition_by()) || is_in(window.order_by())) {
                return obstacle("partitions or sorts a window by a set-returning function");
            }
            if self.query.has_distinct_on() && !is_in(self.query.distinct()) {
                return obstacle("selects a set-returning function that is not a key of its DISTINCT ON");
            }
        }
        Ok(())
    }

    /// The `wanted` targets, and those that decide which rows there are: the `keys`, and set-returning functions.
    fn needed_targets(&self, wanted: &Wanted, keys: &[SortKey]) -> Vec<(i16, Column)> {
        let mut needed = wanted.to_vec();
        for target in self.query.targets() {
            let decides_rows = has_key(keys, target.reference()) || target.expr().returns_set();
            if decides_rows && !wanted.iter().any(|(at, _)| *at == target.number()) {
                needed.push((target.number(), self.column_for(target.expr())));
            }
        }
        needed
    }

    /// The rows before `DISTINCT` and `LIMIT`.
    fn project(&self, columns: &Wanted) -> Lowered<Rel> {
        let query = self.query;
        if let Some(operation) = query.set_operation() {
            return self.set_operation(operation, columns);
        }
        for key in query.group_by() {
            let node = self.key_node(key)?;
            let key = (self.column_for(node), self.expr(node)?);
            self.groups.borrow_mut().keys.push(key);
        }
        self.is_above_groups.set(query.has_groups());
        let targets = query.targets();
        let output =
            |(at, column): &(i16, Column)| Ok((column.clone(), self.expr(targets[*at as usize - 1].expr())?));
        let outputs = columns.iter().map(output).collect::<Lowered<Outputs>>()?;
        let having = self.conditions(query.having())?;
        self.is_above_groups.set(false);
        let mut block = self.input_rows()?;
        if query.has_groups() {
            block = Block::of(&self.grouped(block)?).filter(having);
        }
        // Each window must pass on the columns that later windows and the outputs read. `needs` is a stack of those
        // sets, built from the last window to the first.
        let windows = self.windows.take();
        let mut needs = vec![read_by(&outputs)];
        for window in windows.iter().rev() {
            needs.push(&(&read_by(&window.arguments) | &read_by(&window.calls)) | &needs[needs.len() - 1]);
        }
        for window in windows {
            needs.pop();
            let after = &needs[needs.len() - 1];
            let carried = block.carry(&(after | &read_by(&window.calls)));
            let input = self.builder.select(block, [carried, window.arguments].concat());
            block = Block::of(&self.builder.window(&input, window.keys, window.calls, &window.orders, after));
        }
        Ok(self.builder.select(block, outputs))
    }

    fn grouped(&self, mut block: Block) -> Lowered<Rel> {
        let sets = self.grouping_sets()?;
        let groups = self.groups.take();
        if !groups.arguments.is_empty() {
            let mut read = read_by(&groups.keys);
            read.extend(groups.calls.iter().flat_map(|call| call.text.columns()));
            let outputs = [block.carry(&read), groups.arguments].concat();
            block = Block::of(&self.builder.select(block, outputs));
        }
        Ok(if self.query.grouping_sets().is_empty() && groups.groupings.is_empty() {
            self.builder.aggregate(block, groups.keys, &groups.calls)
        } else {
            self.builder.grouping_sets(block, groups.keys, &sets, &groups.calls, &groups.groupings)
        })
    }
}

fn read_by(outputs: &Outputs) -> Columns {
    outputs.iter().flat_map(|(_, expr)| expr.columns()).collect()
}
