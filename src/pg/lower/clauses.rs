//! The clauses that refer to the target list: `GROUP BY`, `ORDER BY` and window frames.

use pgrx::pg_sys::{self, GroupingSetKind, Node};
use weir_core::view::{Column, Columns, Expr};

use super::tree::{self, items};
use super::{Lowered, Scope, obstacle};

/// Each set is stored by itself.
const MAX_GROUPING_SETS: usize = 64;

type Sets = Vec<Vec<u32>>;

impl Scope<'_> {
    pub(super) fn target(&self, reference: u32) -> &pg_sys::TargetEntry {
        let entries = items::<pg_sys::TargetEntry>(self.query.targetList);
        entries
            .into_iter()
            .find(|entry| entry.ressortgroupref == reference)
            .expect("a clause refers to a target")
    }

    /// The expression that `clause` groups by.
    pub(super) fn key_node(&self, clause: &pg_sys::SortGroupClause) -> Lowered<*mut Node> {
        let node = self.target(clause.tleSortGroupRef).expr.cast();
        if clause.eqop != tree::shape(node).operators().eq_opr {
            return obstacle("groups by an operator other than its type's equality");
        }
        Ok(node)
    }

    /// Lowers the keys of `GROUP BY`.
    pub(super) fn group_by(&self) -> Lowered<()> {
        for clause in items::<pg_sys::SortGroupClause>(self.query.groupClause) {
            let node = self.key_node(clause)?;
            let key = (self.column_for(node), self.expr(node)?);
            let groups = &mut *self.groups.borrow_mut();
            groups.written.push(self.alias_meaning(node).unwrap_or(node));
            groups.keys.push(key);
        }
        Ok(())
    }

    pub(super) fn group_key(&self, reference: u32) -> Column {
        let clauses = items::<pg_sys::SortGroupClause>(self.query.groupClause);
        let at = clauses
            .iter()
            .position(|clause| clause.tleSortGroupRef == reference)
            .expect("a key is grouped by");
        self.groups.borrow().keys[at].0.clone()
    }

    /// The keys of each grouping set. A plain `GROUP BY` is one set.
    pub(super) fn grouping_sets(&self) -> Lowered<Vec<Vec<Column>>> {
        let clauses = items::<pg_sys::SortGroupClause>(self.query.groupClause);
        let all = clauses.iter().map(|clause| clause.tleSortGroupRef).collect();
        let mut sets = vec![if self.query.groupingSets.is_null() { all } else { Vec::new() }];
        for set in items(self.query.groupingSets) {
            sets = product(&sets, &expanded(set)?)?;
        }
        let following: Vec<Column> =
            self.groups.borrow().keys[clauses.len()..].iter().map(|it| it.0.clone()).collect();
        let columns = |set: Vec<u32>| {
            let keys =
                set.into_iter().map(|reference| self.group_key(reference)).chain(following.iter().cloned());
            Vec::from_iter(keys.collect::<Columns>())
        };
        let mut sets: Vec<_> = sets.into_iter().map(columns).collect();
        if self.query.groupDistinct {
            sets.sort();
            sets.dedup();
        }
        Ok(sets)
    }

    /// `ORDER BY` for the sort clauses, or nothing if there are none.
    pub(super) fn order_by(
        &self,
        clauses: *mut pg_sys::List,
        mut column_of: impl FnMut(&pg_sys::SortGroupClause) -> Lowered<Column>,
    ) -> Lowered<Expr> {
        let mut text = Expr::default();
        for (at, clause) in items::<pg_sys::SortGroupClause>(clauses).into_iter().enumerate() {
            let operators = tree::shape(self.target(clause.tleSortGroupRef).expr.cast()).operators();
            let direction = match clause.sortop {
                operator if operator == operators.lt_opr => "ASC".to_owned(),
                operator if operator == operators.gt_opr => "DESC".to_owned(),
                operator => format!("USING {}", tree::operator(operator)),
            };
            let nulls = if clause.nulls_first { "FIRST" } else { "LAST" };
            text =
                text.then_text(if at == 0 { "ORDER BY " } else { ", " }).then(&(&column_of(clause)?).into());
            text = text.then_text(&format!(" {direction} NULLS {nulls}"));
        }
        Ok(text)
    }

    /// `OFFSET` and `LIMIT`, or `None` if there is neither.
    pub(super) fn limit(&self) -> Lowered<Option<Expr>> {
        let has_ties = self.query.limitOption == pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES;
        let count = if has_ties { " FETCH FIRST ({}) ROWS WITH TIES" } else { " LIMIT {}" };
        let clauses = [(" OFFSET {}", self.query.limitOffset), (count, self.query.limitCount)];
        let present = clauses.into_iter().filter(|(_, node)| !node.is_null());
        let texts = present.map(|(template, node)| Ok(Expr::format(template, [&self.bound(node)?])));
        Ok(texts.collect::<Lowered<Vec<_>>>()?.into_iter().reduce(|offset, count| offset.then(&count)))
    }

    pub(super) fn is_limited_to_one_row(&self) -> bool {
        // SAFETY: the node is null or in the tree.
        let count = unsafe { pg_sys::strip_implicit_coercions(self.query.limitCount) };
        self.query.limitOption == pg_sys::LimitOption::LIMIT_OPTION_COUNT
            && tree::get::<pg_sys::Const>(count).is_some_and(|it| {
                [pg_sys::INT4OID, pg_sys::INT8OID].contains(&it.consttype) && it.constvalue.value() == 1
            })
    }

    pub(super) fn frame(&self, window: &pg_sys::WindowClause) -> Lowered<Expr> {
        let pick = |choices: &[(u32, &'static str)]| {
            choices.iter().find(|(bit, _)| window.frameOptions as u32 & bit != 0).map_or("", |(_, text)| text)
        };
        let unit = pick(&[
            (pg_sys::FRAMEOPTION_RANGE, "RANGE"),
            (pg_sys::FRAMEOPTION_ROWS, "ROWS"),
            (pg_sys::FRAMEOPTION_GROUPS, "GROUPS"),
        ]);
        let start = pick(&[
            (pg_sys::FRAMEOPTION_START_UNBOUNDED_PRECEDING, "UNBOUNDED PRECEDING"),
            (pg_sys::FRAMEOPTION_START_CURRENT_ROW, "CURRENT ROW"),
            (pg_sys::FRAMEOPTION_START_OFFSET_PRECEDING, "({}) PRECEDING"),
            (pg_sys::FRAMEOPTION_START_OFFSET_FOLLOWING, "({}) FOLLOWING"),
        ]);
        let end = pick(&[
            (pg_sys::FRAMEOPTION_END_UNBOUNDED_FOLLOWING, "UNBOUNDED FOLLOWING"),
            (pg_sys::FRAMEOPTION_END_CURRENT_ROW, "CURRENT ROW"),
            (pg_sys::FRAMEOPTION_END_OFFSET_PRECEDING, "({}) PRECEDING"),
            (pg_sys::FRAMEOPTION_END_OFFSET_FOLLOWING, "({}) FOLLOWING"),
        ]);
        let exclusion = pick(&[
            (pg_sys::FRAMEOPTION_EXCLUDE_CURRENT_ROW, " EXCLUDE CURRENT ROW"),
            (pg_sys::FRAMEOPTION_EXCLUDE_GROUP, " EXCLUDE GROUP"),
            (pg_sys::FRAMEOPTION_EXCLUDE_TIES, " EXCLUDE TIES"),
        ]);
        let offsets = [window.startOffset, window.endOffset].into_iter().filter(|node| !node.is_null());
        let offsets = offsets.map(|node| self.bound(node)).collect::<Lowered<Vec<_>>>()?;
        Ok(Expr::format(&format!("{unit} BETWEEN {start} AND {end}{exclusion}"), &offsets))
    }

    fn bound(&self, node: *mut Node) -> Lowered<Expr> {
        match self.row_expr(node)? {
            bound if bound.reads_tables() => obstacle("has a subquery in LIMIT, OFFSET or a window's frame"),
            bound => Ok(bound),
        }
    }
}

/// Whether one of the sort or group `clauses` refers to the target `reference`.
pub(super) fn has_key(clauses: *mut pg_sys::List, reference: u32) -> bool {
    items::<pg_sys::SortGroupClause>(clauses).iter().any(|key| key.tleSortGroupRef == reference)
}

/// Whether `order` says anything about rows that agree on the `keys`.
pub(super) fn sorts_within(order: *mut pg_sys::List, keys: *mut pg_sys::List) -> bool {
    items::<pg_sys::SortGroupClause>(order).iter().any(|key| !has_key(keys, key.tleSortGroupRef))
}

fn expanded(set: &pg_sys::GroupingSet) -> Lowered<Sets> {
    let parts =
        || items(set.content).into_iter().map(expanded).collect::<Lowered<Vec<Sets>>>().map(|it| it.concat());
    match set.kind {
        GroupingSetKind::GROUPING_SET_SETS => parts(),
        GroupingSetKind::GROUPING_SET_ROLLUP => {
            parts().map(|it| (0..=it.len()).map(|end| it[..end].concat()).collect())
        }
        GroupingSetKind::GROUPING_SET_CUBE => {
            parts()?.into_iter().try_fold(vec![Vec::new()], |sets, part| product(&sets, &[Vec::new(), part]))
        }
        _ => Ok(vec![tree::integers(set.content).into_iter().map(|reference| reference as u32).collect()]),
    }
}

fn product(left: &[Vec<u32>], right: &[Vec<u32>]) -> Lowered<Sets> {
    if left.len() * right.len() > MAX_GROUPING_SETS {
        return obstacle(format!("has more than {MAX_GROUPING_SETS} grouping sets"));
    }
    Ok(left.iter().flat_map(|first| right.iter().map(move |second| [&first[..], second].concat())).collect())
}
