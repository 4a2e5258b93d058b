//! One level of a query, clause by clause.

use pgrx::pg_sys;
use weir_core::view::{Block, Column, Columns, Expr, Outputs, Rel};

use super::clauses::{has_key, sorts_within};
use super::tree::{self, items};
use super::{Lowered, MAX_DEPTH, Scope, check_size, obstacle};

/// Places in a target list, from 1, each with the column that is to hold its value.
pub(super) type Wanted = [(i16, Column)];

impl Scope<'_> {
    pub(super) fn all_outputs(&self) -> Vec<(i16, Column)> {
        let visible = self.targets().into_iter().filter(|entry| !entry.resjunk);
        visible.map(|entry| (entry.resno, self.column_for(entry.expr.cast()))).collect()
    }

    pub(super) fn targets(&self) -> Vec<&pg_sys::TargetEntry> {
        items(self.query.targetList)
    }

    /// The query's rows, with exactly the `wanted` columns.
    pub(super) fn select(&self, wanted: &Wanted) -> Lowered<Rel> {
        let query = self.query;
        if self.depth > MAX_DEPTH {
            return obstacle(format!("nests subqueries and views more than {MAX_DEPTH} deep"));
        }
        if !query.rowMarks.is_null() {
            return obstacle("locks rows");
        }
        self.check_set_returning_targets()?;
        let limit = self.limit()?;
        let is_sorted =
            !query.sortClause.is_null() && (limit.is_some() || query.hasDistinctOn || self.shows_order);
        self.sees_order.set(if query.hasDistinctOn {
            !sorts_within(query.sortClause, query.distinctClause)
        } else {
            query.sortClause.is_null() && (limit.is_some() || self.shows_order)
        });
        let columns = self.needed_targets(wanted, is_sorted);
        let column_of = |clause: &pg_sys::SortGroupClause| {
            let place = self.target(clause.tleSortGroupRef).resno;
            Ok(columns.iter().find(|(at, _)| *at == place).expect("a sort key is needed").1.clone())
        };
        let order = if is_sorted { self.order_by(query.sortClause, column_of)? } else { Expr::default() };
        let mut rows = self.project(&columns)?;
        let distinct = items::<pg_sys::SortGroupClause>(query.distinctClause);
        let keys =
            distinct.iter().map(|key| self.key_node(key).and(column_of(key))).collect::<Lowered<Vec<_>>>()?;
        if query.hasDistinctOn {
            rows = self.builder.distinct_on(&rows, keys, order.clone());
        } else if !keys.is_empty() {
            rows = self.builder.distinct(&rows);
        }
        if let Some(limit) = limit {
            let (tail, has_offset) = (order.clone().then(&limit), !query.limitOffset.is_null());
            rows = self.builder.limit(&rows, tail, has_offset, self.is_limited_to_one_row());
        }
        check_size(&rows)?;
        let wanted: Vec<Column> = wanted.iter().map(|(_, column)| column.clone()).collect();
        Ok(if is_sorted && self.shows_order {
            self.builder.sorted(&rows, &order, wanted)
        } else {
            self.builder.select(Block::of(&rows), wanted.iter().map(|it| (it.clone(), it.into())).collect())
        })
    }

    /// We expand sets after the windows and before `DISTINCT ON`, and in these cases the server may not.
    fn check_set_returning_targets(&self) -> Lowered<()> {
        let windows = items::<pg_sys::WindowClause>(self.query.windowClause);
        for entry in self.targets().into_iter().filter(|entry| tree::returns_set(entry.expr.cast())) {
            let is_in = |clauses| has_key(clauses, entry.ressortgroupref);
            if windows.iter().any(|window| is_in(window.partitionClause) || is_in(window.orderClause)) {
                return obstacle("partitions or sorts a window by a set-returning function");
            }
            if self.query.hasDistinctOn && !is_in(self.query.distinctClause) {
                return obstacle("selects a set-returning function that is not a key of its DISTINCT ON");
            }
        }
        Ok(())
    }

    /// Those that are wanted, and those that decide which rows there are.
    fn needed_targets(&self, wanted: &Wanted, is_sorted: bool) -> Vec<(i16, Column)> {
        let mut keys = items::<pg_sys::SortGroupClause>(self.query.distinctClause);
        keys.extend(
            items::<pg_sys::SortGroupClause>(self.query.sortClause).into_iter().filter(|_| is_sorted),
        );
        let mut needed = wanted.to_vec();
        for entry in self.targets() {
            let is_key = keys.iter().any(|key| key.tleSortGroupRef == entry.ressortgroupref);
            if (is_key || tree::returns_set(entry.expr.cast()))
                && !wanted.iter().any(|(at, _)| *at == entry.resno)
            {
                needed.push((entry.resno, self.column_for(entry.expr.cast())));
            }
        }
        needed
    }

    /// The rows before `DISTINCT` and `LIMIT`.
    fn project(&self, columns: &Wanted) -> Lowered<Rel> {
        let query = self.query;
        if let Some(operation) = tree::get(query.setOperations) {
            return self.set_operation(operation, columns);
        }
        let clauses = [query.groupClause, query.groupingSets, query.havingQual.cast()];
        let has_groups = query.hasAggs || clauses.iter().any(|clause| !clause.is_null());
        self.group_by()?;
        self.is_above_groups.set(has_groups);
        let targets = self.targets();
        let output = |(at, column): &(i16, Column)| {
            Ok((column.clone(), self.expr(targets[*at as usize - 1].expr.cast())?))
        };
        let outputs = columns.iter().map(output).collect::<Lowered<Outputs>>()?;
        let having = self.conditions(query.havingQual)?;
        self.is_above_groups.set(false);
        let mut block = self.joined(query.jointree.cast())?;
        if has_groups {
            block = Block::of(&self.grouped(block)?).filter(having);
        }
        // From the last window to the first, each needs what those after it read.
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
            block = Block::of(&self.builder.window(&input, window.keys, window.calls, after));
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
        Ok(if self.query.groupingSets.is_null() && groups.groupings.is_empty() {
            self.builder.aggregate(block, groups.keys, &groups.calls)
        } else {
            self.builder.grouping_sets(block, groups.keys, &sets, &groups.calls, &groups.groupings)
        })
    }
}

fn read_by(outputs: &Outputs) -> Columns {
    outputs.iter().flat_map(|(_, expr)| expr.columns()).collect()
}
