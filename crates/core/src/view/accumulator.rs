//! The running values that are stored for each group, and how changes are folded into them.
//!
//! The SQL here calls a group's stored row `s`, and the summary of its changes `d`. It runs under the user's search
//! path, so an operator is left unqualified only where `pg_catalog` has an exact match, which no other can beat.

use super::column::{Column, SIGN};
use crate::sql::{Fragment, SqlText, list, sql};

#[derive(PartialEq)]
pub(super) enum Accumulator {
    Count {
        condition: Fragment,
    },
    /// `count` and `scales` are the columns of the [`Self::Count`] and the [`Self::Scales`] of the same terms.
    Sum {
        argument: Column,
        count: Column,
        is_numeric: bool,
        scales: Option<Column>,
    },
    /// The sum of the squares. It goes with a [`Self::Sum`] of the same terms, and is stale only when that is.
    Squares {
        argument: Column,
        count: Column,
    },
    /// The total [`weight`] of a sum's terms. A sum shows as many decimals as its longest term, and this tells
    /// whether such a term is left after a delete.
    Scales(Column),
    Extreme(Extreme, Column),
    /// The keys as text if every row spells them alike, or else NULL.
    Spelling(Vec<Column>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extreme {
    Min,
    Max,
}

impl Extreme {
    fn aggregate(self) -> &'static str {
        if self == Self::Min { "pg_catalog.min" } else { "pg_catalog.max" }
    }

    fn of(self, first: &Fragment, second: &Fragment) -> Fragment {
        sql!("{}({first}, {second})", if self == Self::Min { "least" } else { "greatest" })
    }

    /// Whether `first` is at least as extreme as `second`.
    fn reaches(self, first: &Fragment, second: &Fragment) -> Fragment {
        sql!("({first} OPERATOR(pg_catalog.{}) {second})", if self == Self::Min { "<=" } else { ">=" })
    }
}

/// Beyond this many decimals a weight would overflow.
const MAX_WEIGHED_SCALE: u32 = 24;

/// 2^(40 × decimals), so that one term outweighs all the terms with fewer decimals together.
fn weight(number: impl SqlText) -> Fragment {
    sql!(
        "pg_catalog.pow(2::float8, 40 * least(coalesce(pg_catalog.scale({number}), 0), {MAX_WEIGHED_SCALE}))"
    )
}

/// The new value of an accumulator that only adds up.
pub(super) fn total(column: &Column) -> Fragment {
    sql!("(coalesce(s.{column}, 0) + coalesce(d.{column}, 0))")
}

impl Accumulator {
    /// The aggregate call that computes it from all of a group's rows.
    pub fn computed(&self) -> Fragment {
        match self {
            Self::Count { condition } => sql!("pg_catalog.count(*){}", filter(condition)),
            Self::Sum { argument, .. } => sql!("pg_catalog.sum({argument})"),
            Self::Squares { argument, .. } => {
                sql!("pg_catalog.sum({argument}::numeric * {argument}::numeric)")
            }
            Self::Scales(argument) => {
                sql!("coalesce(pg_catalog.sum({}), 0)", weight(argument))
            }
            Self::Extreme(extreme, argument) => sql!("{}({argument})", extreme.aggregate()),
            Self::Spelling(keys) => {
                let text = sql!("ROW({})::text COLLATE \"C\"", list(keys));
                sql!(
                    "CASE WHEN pg_catalog.min({text}) = pg_catalog.max({text}) THEN pg_catalog.min({text}) END"
                )
            }
        }
    }

    /// The columns of `d`, which sum up a group's changes. Those that end in `_gone` are for its deleted rows.
    pub fn summary(&self, column: &Column) -> Fragment {
        match self {
            Self::Count { condition } => sql!("pg_catalog.sum({SIGN}){} AS {column}", filter(condition)),
            Self::Scales(argument) => {
                sql!("pg_catalog.sum({SIGN}::float8 * {}) AS {column}", weight(argument))
            }
            Self::Sum { .. } | Self::Squares { .. } | Self::Extreme(..) => {
                let all = self.computed();
                sql!(
                    "{all} FILTER (WHERE {SIGN} > 0) AS {column}, {all} FILTER (WHERE {SIGN} < 0) AS {column}_gone"
                )
            }
            Self::Spelling(_) => {
                sql!("{} AS {column}, pg_catalog.min({SIGN}) < 0 AS {column}_gone", self.computed())
            }
        }
    }

    /// Its new value, unless it is [stale](Self::stale).
    pub fn folded(&self, column: &Column) -> Fragment {
        let (stored, added) = (sql!("s.{column}"), sql!("d.{column}"));
        match self {
            Self::Count { .. } | Self::Scales(_) => total(column),
            Self::Sum { count, .. } | Self::Squares { count, .. } => {
                sql!("CASE WHEN {} > 0 THEN {} - coalesce({added}_gone, 0) END", total(count), total(column))
            }
            // Of two equal values, such as 1.0 and 1.00, the server takes the first. That must be the added one,
            // as the stored one's row may just have been deleted.
            Self::Extreme(extreme, _) => extreme.of(&added, &stored),
            Self::Spelling(_) => sql!("CASE WHEN s.ctid IS NULL OR {stored} = {added} THEN {added} END"),
        }
    }

    /// The condition under which it is stale: the changes don't tell its new value, so the group must be read
    /// again. `None` if that never happens.
    pub fn stale(&self, column: &Column) -> Option<Fragment> {
        let (stored, added, gone) = (sql!("s.{column}"), sql!("d.{column}"), sql!("d.{column}_gone"));
        match self {
            Self::Count { .. }
            | Self::Scales(_)
            | Self::Squares { .. }
            | Self::Sum { is_numeric: false, .. } => None,
            // NaN and the infinities have no scale, and can't be subtracted.
            Self::Sum { scales: None, .. } => {
                Some(sql!("{gone} IS NOT NULL AND pg_catalog.scale({gone}) IS NULL"))
            }
            Self::Sum { scales: Some(scales), .. } => Some(sql!(
                "{gone} IS NOT NULL AND (pg_catalog.scale({gone}) < greatest(pg_catalog.scale({stored}), pg_catalog.scale({added})) \
                 OR pg_catalog.scale({gone}) < {MAX_WEIGHED_SCALE} AND {} > {} / 2::float8) IS NOT TRUE",
                total(scales),
                weight(&gone),
            )),
            Self::Extreme(extreme, _) => Some(sql!(
                "{} AND {} IS NOT TRUE",
                extreme.reaches(&gone, &stored),
                extreme.reaches(&added, &stored)
            )),
            Self::Spelling(_) => Some(sql!("{gone} AND {} IS NULL", self.folded(column))),
        }
    }
}

fn filter(condition: &Fragment) -> Fragment {
    if condition.as_str() == "true" { Fragment::default() } else { sql!(" FILTER (WHERE {condition})") }
}
