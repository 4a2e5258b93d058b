//! The terms of a join's changes: Δ(A ⋈ B) = ΔA ⋈ old B + new A ⋈ ΔB, where old B = new B − ΔB.

use super::column::{Columns, SIGN};
use super::ir::{Expr, Operator, Rel, Select, Source, columns_of};
use super::render::{Renderer, where_clause};
use crate::sql::{Fragment, join, sql};

/// Reading the old rows of n changed inputs through their indexes takes 2^n terms. If there are more inputs than
/// this, they are read whole instead.
pub(super) const MAX_DISTRIBUTED_INPUTS: usize = 4;

/// A row is taken to have few join partners in a table that is at most this many times the size of its own.
const FEW_PARTNERS: f64 = 32.0;

pub(super) struct Join<'a> {
    pub rel: &'a Rel,
    pub select: &'a Select,
    pub renderer: &'a Renderer<'a>,
    pub sources: &'a [Source],
}

impl Join<'_> {
    /// The queries whose union is the join's changes. For each input that has changes, `changed` holds its
    /// position and those changes as an item of `FROM`.
    pub fn terms(&self, changed: &[(usize, Fragment)]) -> Vec<Fragment> {
        let new = self.renderer.items(self.select);
        let mut terms = Vec::new();
        for (done, (at, changes)) in changed.iter().enumerate() {
            let later = &changed[done + 1..];
            let (distributed, whole) =
                later.split_at(if later.len() > MAX_DISTRIBUTED_INPUTS { 0 } else { later.len() });
            // No index serves new B − ΔB, so A ⋈ old B is written as A ⋈ new B − A ⋈ ΔB. Each bit of `subset`
            // chooses between those two for one input.
            for subset in 0..1_u32 << distributed.len() {
                let (mut items, mut signs) = (new.clone(), vec![sql!("t{at}.{SIGN}")]);
                items[*at] = changes.clone();
                let chosen = distributed.iter().enumerate().filter(|(bit, _)| subset >> bit & 1 == 1);
                for (_, (at, changes)) in chosen {
                    items[*at] = changes.clone();
                    signs.push(sql!("(-t{at}.{SIGN})"));
                }
                for (at, changes) in whole {
                    items[*at] = old_rows(&self.select.inputs[*at].rel, &new[*at], changes);
                    signs.push(sql!("t{at}.{SIGN}"));
                }
                let mut select = self.select.clone();
                if let Some(partner) = self.only_partner(*at).filter(|_| signs.len() == 1) {
                    self.join_first([*at, partner], &mut select, &mut items);
                }
                terms.push(self.renderer.select(
                    &select,
                    &self.rel.columns,
                    &items,
                    Some(join(signs, " * ")),
                ));
            }
        }
        terms
    }

    /// The only input that the input `at` is joined to, if there is just one and each row has few partners in it.
    fn only_partner(&self, at: usize) -> Option<usize> {
        let Select { inputs, conditions, .. } = self.select;
        if inputs.len() < 3 || inputs.iter().any(|it| it.is_optional || it.rel.is_correlated()) {
            return None;
        }
        let reading =
            |wanted: Columns| conditions.iter().filter(move |it| !it.columns().is_disjoint(&wanted));
        let ties: Vec<&Expr> = reading(inputs[at].rel.columns.iter().cloned().collect()).collect();
        // Equality is transitive: an input that is joined to the same column of the partner is joined to ours too.
        let tied = columns_of(reading(columns_of(ties.iter().copied())));
        let is_tied = |other: &usize| *other != at && tied.iter().any(|it| inputs[*other].rel.binds(it));
        let [partner] = (0..inputs.len()).filter(is_tied).collect::<Vec<_>>()[..] else { return None };
        let has_few = self.rows_of(&inputs[partner].rel)? <= FEW_PARTNERS * self.rows_of(&inputs[at].rel)?;
        (has_few && ties.iter().any(|tie| tie.equated.len() == 2)).then_some(partner)
    }

    /// Forces the changes to be joined with their partner first. Otherwise the planner may misjudge the rest of the
    /// join as small, and read all of that before it comes to the changes.
    fn join_first(&self, [changed, partner]: [usize; 2], select: &mut Select, items: &mut [Fragment]) {
        let own: Columns =
            [changed, partner].iter().flat_map(|&at| select.inputs[at].rel.columns.clone()).collect();
        let is_local = |condition: &&Expr| condition.columns().is_subset(&own);
        let (local, others): (Vec<&Expr>, _) = self.select.conditions.iter().partition(is_local);
        let conditions = where_clause(local.into_iter().map(|condition| self.renderer.expr(condition)));
        items[changed] =
            sql!("(SELECT * FROM {} d, {} t{conditions} OFFSET 0)", items[changed], items[partner]);
        items[partner] = "(SELECT)".into();
        select.conditions = others.into_iter().cloned().collect();
    }

    /// The estimated size of the source, if `rel` is a source or a filter over one.
    fn rows_of(&self, rel: &Rel) -> Option<f64> {
        match &rel.operator {
            Operator::Table { source, .. } => Some(self.sources[*source].rows),
            Operator::Select(Select { inputs, .. }) if inputs.len() == 1 => self.rows_of(&inputs[0].rel),
            _ => None,
        }
    }
}

fn old_rows(rel: &Rel, new: &Fragment, changes: &Fragment) -> Fragment {
    let columns = join(rel.columns.iter().map(|column| sql!("{column}, ")), "");
    sql!("(SELECT {columns}1 AS {SIGN} FROM {new} t UNION ALL SELECT {columns}-{SIGN} FROM {changes})")
}
