//! The keys of `GROUP BY`, `ORDER BY`, `DISTINCT` and `PARTITION BY`, which refer to the query's targets.

use weir_core::sql::sql;
use weir_core::view::{Column, Columns, Expr};

use super::obstacle::{Lowered, obstacle};
use super::scope::Scope;
use crate::pg::query_tree::{GroupingSet, GroupingSetContent, Node, SortKey};

/// Each set has a state table of its own.
const MAX_GROUPING_SETS: usize = 64;

/// Grouping sets, each as the references of its keys.
type Sets = Vec<Vec<u32>>;

impl<'a> Scope<'a> {
    /// The expression that `key` groups by.
    pub fn key_node(&self, key: SortKey) -> Lowered<Node<'a>> {
        let node = self.query.target(key).expr();
        if key.equality() != node.result().data_type.equality() {
            return obstacle("groups by an operator other than its type's equality");
        }
        Ok(node)
    }

    pub fn group_key(&self, reference: u32) -> Column {
        let at = self.query.group_by().iter().position(|key| key.reference() == reference);
        self.groups.borrow().keys[at.expect("a key is grouped by")].0.clone()
    }

    /// The keys of each grouping set. A plain `GROUP BY` is one set.
    pub fn grouping_sets(&self) -> Lowered<Vec<Vec<Column>>> {
        let (listed, written_sets) = (self.query.group_by(), self.query.grouping_sets());
        let all = listed.iter().map(|key| key.reference()).collect();
        let mut sets = vec![if written_sets.is_empty() { all } else { Vec::new() }];
        for set in written_sets {
            sets = product(&sets, &expanded(set)?)?;
        }
        let implied: Vec<Column> =
            self.groups.borrow().keys[listed.len()..].iter().map(|it| it.0.clone()).collect();
        let columns = |set: Vec<u32>| {
            let keys =
                set.into_iter().map(|reference| self.group_key(reference)).chain(implied.iter().cloned());
            Vec::from_iter(keys.collect::<Columns>())
        };
        let mut sets: Vec<_> = sets.into_iter().map(columns).collect();
        if self.query.has_group_by_distinct() {
            sets.sort();
            sets.dedup();
        }
        Ok(sets)
    }

    /// `ORDER BY` with the keys, or nothing if there are none.
    pub fn order_by(
        &self,
        keys: &[SortKey],
        mut column_of: impl FnMut(SortKey) -> Lowered<Column>,
    ) -> Lowered<Expr> {
        let mut text = Expr::default();
        for (at, &key) in keys.iter().enumerate() {
            text = text.then_text(if at == 0 { "ORDER BY " } else { ", " }).then(&(&column_of(key)?).into());
            text = text.then_text(sql!(" {}", self.query.deparse_direction(key)));
        }
        Ok(text)
    }
}

/// Whether one of the `keys` refers to the target `reference`.
pub fn has_key(keys: &[SortKey], reference: u32) -> bool {
    keys.iter().any(|key| key.reference() == reference)
}

/// Whether `order` says anything about the order of rows that agree on the `keys`.
pub fn sorts_within(order: &[SortKey], keys: &[SortKey]) -> bool {
    order.iter().any(|key| !has_key(keys, key.reference()))
}

fn expanded(set: GroupingSet) -> Lowered<Sets> {
    let all =
        |parts: Vec<_>| parts.into_iter().map(expanded).collect::<Lowered<Vec<Sets>>>().map(|it| it.concat());
    match set.content() {
        GroupingSetContent::Keys(references) => Ok(vec![references]),
        GroupingSetContent::Sets(parts) => all(parts),
        GroupingSetContent::Rollup(parts) => {
            all(parts).map(|it| (0..=it.len()).map(|end| it[..end].concat()).collect())
        }
        GroupingSetContent::Cube(parts) => all(parts)?
            .into_iter()
            .try_fold(vec![Vec::new()], |sets, part| product(&sets, &[Vec::new(), part])),
    }
}

fn product(left: &[Vec<u32>], right: &[Vec<u32>]) -> Lowered<Sets> {
    if left.len() * right.len() > MAX_GROUPING_SETS {
        return obstacle(format!("has more than {MAX_GROUPING_SETS} grouping sets"));
    }
    Ok(left.iter().flat_map(|first| right.iter().map(move |second| [&first[..], second].concat())).collect())
}
