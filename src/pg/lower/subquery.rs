//! Subqueries in expressions.

use pgrx::pg_sys::{self, SubLinkType};
use weir_core::view::{Block, Expr, Quantified, Rel};

use super::{Lowered, Scope};

impl Scope<'_> {
    pub(super) fn subquery(&self, link: &pg_sys::SubLink) -> Lowered<Expr> {
        if let Some((any, is_negated)) = self.quantified(link)? {
            return Ok(Expr::format(if is_negated { "(NOT {})" } else { "{}" }, [&any.value()]));
        }
        let shows_order = link.subLinkType == SubLinkType::ARRAY_SUBLINK;
        let scope = Scope { shows_order, ..self.child(link.subselect.cast()) };
        if link.subLinkType == SubLinkType::EXISTS_SUBLINK {
            return Ok(Expr::format("(EXISTS ({}))", [&(&scope.select(&[])?).into()]));
        }
        let rows = scope.select(&scope.all_outputs())?;
        if link.subLinkType == SubLinkType::ROWCOMPARE_SUBLINK {
            let (test, _) = self.test(link, &rows)?;
            let tested = self.builder.select(Block::of(&rows), vec![(self.column_for(link.testexpr), test)]);
            return Ok(Expr::format("({})", [&(&tested).into()]));
        }
        Ok(if shows_order { Expr::array_of(&rows) } else { Expr::format("({})", [&(&rows).into()]) })
    }

    /// `IN` and `ANY`, and `ALL` as the negation of an `ANY`. `None` for any other subquery.
    pub(super) fn quantified(&self, link: &pg_sys::SubLink) -> Lowered<Option<(Quantified, bool)>> {
        let is_all = link.subLinkType == SubLinkType::ALL_SUBLINK;
        if !is_all && link.subLinkType != SubLinkType::ANY_SUBLINK {
            return Ok(None);
        }
        let scope = self.child(link.subselect.cast());
        let rows = scope.select(&scope.all_outputs())?;
        let (test, operands) = self.test(link, &rows)?;
        let test = if is_all { Expr::format("(NOT {})", [&test]) } else { test };
        Ok(Some((self.builder.any(&rows, test, operands), is_all)))
    }

    fn test(&self, link: &pg_sys::SubLink, rows: &Rel) -> Lowered<(Expr, Option<[Expr; 2]>)> {
        let enclosing = self.subquery_outputs.replace(rows.columns.clone());
        self.comparison(link.testexpr).inspect(|_| *self.subquery_outputs.borrow_mut() = enclosing)
    }
}
