//! The SQL that gives an operator's current rows.

use super::column::{Column, Columns, SIGN};
use super::ir::{Aggregate, Expr, Operator, Partitioned, Piece, Rel, Select};
use crate::sql::{Fragment, Ident, SqlText, join, list, sql};

/// Writes the IR as SQL, given the tables of its sources and of its stored operators.
pub(super) struct Renderer<'a> {
    pub sources: Vec<Fragment>,
    /// Each operator that may be stored, with its state table if it has one.
    pub states: Vec<(&'a Rel, Option<Fragment>)>,
    /// False leaves out the names of the sources' columns, which only a fingerprint can do without.
    pub names_columns: bool,
    /// The columns that are stored as their domain's base type.
    pub without_domain: &'a Columns,
}

impl Renderer<'_> {
    /// The number and the name of `rel`'s state table.
    pub fn state(&self, rel: &Rel) -> (usize, &Fragment) {
        self.stored(rel).expect("an operator that must be stored has a table")
    }

    pub fn stored(&self, rel: &Rel) -> Option<(usize, &Fragment)> {
        let at = self.states.iter().position(|(stored, _)| *stored == rel)?;
        Some((at, self.states[at].1.as_ref()?))
    }

    pub fn expr(&self, expr: &Expr) -> Fragment {
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Column(column) => Fragment::of(column),
            Piece::Subquery(rel) => self.rows(rel),
        };
        join(expr.pieces.iter().map(piece), "")
    }

    /// A stored operator's columns, cast back to their domains. The meaning of an expression can depend on those.
    pub fn stored_columns(&self, rel: &Rel) -> Fragment {
        list(rel.columns.iter().map(|column| {
            if !self.without_domain.contains(column) {
                return Fragment::of(column);
            }
            let (name, null) = (&column.data_type.name, &column.data_type.null);
            sql!("CASE WHEN {column} IS DISTINCT FROM NULL THEN {column}::{name} ELSE {null} END AS {column}")
        }))
    }

    /// The query for `rel`'s rows, which reads its state table if it has one.
    pub fn rows(&self, rel: &Rel) -> Fragment {
        match self.stored(rel) {
            Some((_, table)) => sql!("SELECT {} FROM {table}", self.stored_columns(rel)),
            None => self.computed(rel),
        }
    }

    /// [`Self::rows`] as an item of `FROM`, still without an alias.
    pub fn item(&self, rel: &Rel) -> Fragment {
        sql!("{}({})", if rel.is_correlated() { "LATERAL " } else { "" }, self.rows(rel))
    }

    /// The query that computes `rel`'s rows from its inputs.
    pub fn computed(&self, rel: &Rel) -> Fragment {
        match &rel.operator {
            Operator::Table { source, names } => {
                let renamed = names.iter().zip(&rel.columns).map(|(name, column)| {
                    if self.names_columns {
                        sql!("{} AS {column}", Ident(name))
                    } else {
                        sql!(" AS {column}")
                    }
                });
                sql!("SELECT {} FROM {}", list(renamed), self.sources[*source])
            }
            Operator::Opaque(text, _) | Operator::OuterJoin { text, .. } => self.expr(text),
            Operator::Select(select) | Operator::Dependent { select, .. } => {
                self.select(select, &rel.columns, &self.items(select), None)
            }
            Operator::Union(inputs) => union(inputs.iter().map(|input| self.rows(input)), &rel.columns),
            Operator::Aggregate(aggregate) => aggregated(aggregate, &self.item(&aggregate.input)),
            Operator::Partitioned(partitioned) => {
                self.partitioned(partitioned, &self.item(&partitioned.input))
            }
        }
    }

    pub fn items(&self, select: &Select) -> Vec<Fragment> {
        select.inputs.iter().map(|input| self.item(&input.rel)).collect()
    }

    /// `select` with `items` in place of its inputs. They get the aliases `t0`, `t1`, ..., which `sign` may use.
    pub fn select(
        &self,
        select: &Select,
        columns: &[Column],
        items: &[Fragment],
        sign: Option<Fragment>,
    ) -> Fragment {
        let outputs = select.outputs.iter().zip(columns).map(|(expr, column)| match expr.as_column() {
            Some(same) if same == column => Fragment::of(column),
            _ => sql!("{} AS {column}", self.expr(expr)),
        });
        let sign = sign.map(|sign| sql!("{sign} AS {SIGN}"));
        let mut text = sql!("SELECT {}", list(outputs.chain(sign)));
        let has_outer_join = select.inputs.iter().any(|input| input.is_optional);
        for (at, (input, item)) in select.inputs.iter().zip(items).enumerate() {
            text += match (at, input.is_optional) {
                (0, false) => sql!(" FROM {item} t0"),
                (0, true) => sql!(" FROM (SELECT) t LEFT JOIN {item} t0 ON true"),
                (_, true) => sql!(" LEFT JOIN {item} t{at} ON true"),
                _ if has_outer_join => sql!(" CROSS JOIN {item} t{at}"),
                _ => sql!(", {item} t{at}"),
            };
        }
        text += where_clause(select.conditions.iter().map(|condition| self.expr(condition)));
        text
    }

    pub fn partitioned(&self, partitioned: &Partitioned, input: &Fragment) -> Fragment {
        sql!("SELECT {} FROM {input} t {}", self.expr(&partitioned.head), self.expr(&partitioned.tail))
    }
}

pub(super) fn aggregated(aggregate: &Aggregate, input: &Fragment) -> Fragment {
    let values = aggregate.accumulators.iter().map(|(column, it)| sql!("{} AS {column}", it.computed()));
    grouped(&aggregate.keys, values, input)
}

pub(super) fn grouped(keys: &[Column], values: impl Iterator<Item = Fragment>, input: &Fragment) -> Fragment {
    let outputs = list(keys.iter().map(Fragment::of).chain(values));
    sql!("SELECT {outputs} FROM {input} t GROUP BY ({})", list(keys))
}

pub(super) fn union_all(queries: impl IntoIterator<Item = Fragment>) -> Fragment {
    join(queries.into_iter().map(|query| sql!("({query})")), " UNION ALL ")
}

/// The rows of all the queries, under the given column names.
pub(super) fn union(queries: impl IntoIterator<Item = Fragment>, names: &[impl SqlText]) -> Fragment {
    sql!("SELECT * FROM ({}) t{}", union_all(queries), column_aliases(names))
}

/// `(a, b)`, to follow a table's alias. SQL has no empty list, so it is nothing if there are no names.
pub(super) fn column_aliases(names: &[impl SqlText]) -> Fragment {
    if names.is_empty() { Fragment::default() } else { sql!("({})", list(names)) }
}

pub(super) fn where_clause(conditions: impl IntoIterator<Item = Fragment>) -> Fragment {
    let conditions = join(conditions, " AND ");
    if conditions.is_empty() { conditions } else { sql!(" WHERE {conditions}") }
}
