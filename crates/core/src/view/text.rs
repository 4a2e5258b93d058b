//! The SQL for an operator's present rows.

use super::expr::Piece;
use super::rel::{Aggregate, Operator, Partitioned, Select};
use super::{Column, Columns, Expr, Rel};
use crate::sql::{Ident, join, list};

/// The last column of a set of changes: +1 for a row that came, and -1 for one that went.
pub const SIGN: &str = "__sign";

/// The tables that stand for sources and for stored operators.
pub(super) struct Text<'a> {
    pub sources: Vec<String>,
    /// Each of the plan's states, with its table if it has one.
    pub states: Vec<(&'a Rel, Option<String>)>,
    /// Whether source columns go by their names, or only by their places.
    pub names_columns: bool,
    /// The columns that are stored as their domain's base type.
    pub without_domain: &'a Columns,
}

impl Text<'_> {
    /// The number and the name of `rel`'s table.
    pub fn state(&self, rel: &Rel) -> (usize, &str) {
        self.stored(rel).expect("an operator that must be stored has a table")
    }

    pub fn stored(&self, rel: &Rel) -> Option<(usize, &str)> {
        let at = self.states.iter().position(|(stored, _)| *stored == rel)?;
        Some((at, self.states[at].1.as_ref()?))
    }

    pub fn expr(&self, expr: &Expr) -> String {
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Column(column) => column.to_string(),
            Piece::Subquery(rel) => self.rows(rel),
        };
        expr.pieces.iter().map(piece).collect()
    }

    /// A stored operator's columns with their domains back, on which the meaning of an expression can depend.
    pub fn stored_columns(&self, rel: &Rel) -> String {
        list(rel.columns.iter().map(|column| {
            if !self.without_domain.contains(column) {
                return column.to_string();
            }
            let (name, null) = (&column.data_type.name, &column.data_type.null);
            format!(
                "CASE WHEN {column} IS DISTINCT FROM NULL THEN {column}::{name} ELSE {null} END AS {column}"
            )
        }))
    }

    /// Its rows, from its table if it has one.
    pub fn rows(&self, rel: &Rel) -> String {
        match self.stored(rel) {
            Some((_, table)) => format!("SELECT {} FROM {table}", self.stored_columns(rel)),
            None => self.computed(rel),
        }
    }

    /// [`Self::rows`] as an item of `FROM`, still without an alias.
    pub fn item(&self, rel: &Rel) -> String {
        format!("{}({})", if rel.is_correlated() { "LATERAL " } else { "" }, self.rows(rel))
    }

    /// Its rows, from its inputs.
    pub fn computed(&self, rel: &Rel) -> String {
        match &rel.operator {
            Operator::Table { source, names } => {
                format!("SELECT {} FROM {}", list(self.renamed(names, &rel.columns)), self.sources[*source])
            }
            Operator::Opaque(text) | Operator::OuterJoin { text, .. } => self.expr(text),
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

    fn renamed(&self, names: &[String], columns: &[Column]) -> Vec<String> {
        let name =
            |name: &'_ String| if self.names_columns { Ident(name).to_string() } else { String::new() };
        names.iter().zip(columns).map(|(it, column)| format!("{} AS {column}", name(it))).collect()
    }

    pub fn items(&self, select: &Select) -> Vec<String> {
        select.inputs.iter().map(|input| self.item(&input.rel)).collect()
    }

    /// `select` over `items`, which it calls `t0`, `t1`, ... and which stand for its inputs.
    pub fn select(
        &self,
        select: &Select,
        columns: &[Column],
        items: &[String],
        sign: Option<&str>,
    ) -> String {
        let outputs = select.outputs.iter().zip(columns).map(|(expr, column)| match expr.as_column() {
            Some(same) if same == column => column.to_string(),
            _ => format!("{} AS {column}", self.expr(expr)),
        });
        let mut text =
            format!("SELECT {}", list(outputs.chain(sign.map(|sign| format!("{sign} AS {SIGN}")))));
        let has_outer_join = select.inputs.iter().any(|input| input.is_optional);
        for (at, (input, item)) in select.inputs.iter().zip(items).enumerate() {
            text += &match (at, input.is_optional) {
                (0, false) => format!(" FROM {item} t0"),
                (0, true) => format!(" FROM (SELECT) t LEFT JOIN {item} t0 ON true"),
                (_, true) => format!(" LEFT JOIN {item} t{at} ON true"),
                _ if has_outer_join => format!(" CROSS JOIN {item} t{at}"),
                _ => format!(", {item} t{at}"),
            };
        }
        text + &where_clause(select.conditions.iter().map(|condition| self.expr(condition)))
    }

    pub fn partitioned(&self, partitioned: &Partitioned, input: &str) -> String {
        format!("SELECT {} FROM {input} t {}", self.expr(&partitioned.head), self.expr(&partitioned.tail))
    }
}

pub(super) fn aggregated(aggregate: &Aggregate, input: &str) -> String {
    let values = aggregate.accumulators.iter().map(|(column, it)| format!("{} AS {column}", it.computed()));
    grouped(&aggregate.keys, values, input)
}

pub(super) fn grouped(keys: &[Column], values: impl Iterator<Item = String>, input: &str) -> String {
    let outputs = keys.iter().map(Column::to_string).chain(values);
    format!("SELECT {} FROM {input} t GROUP BY ({})", list(outputs), list(keys))
}

pub(super) fn union_all(queries: impl IntoIterator<Item = String>) -> String {
    join(queries.into_iter().map(|query| format!("({query})")), " UNION ALL ")
}

/// All the queries' rows, under the given names.
pub(super) fn union(queries: impl IntoIterator<Item = String>, names: &[impl ToString]) -> String {
    let names = if names.is_empty() {
        String::new()
    } else {
        format!("({})", list(names.iter().map(|it| it.to_string())))
    };
    format!("SELECT * FROM ({}) t{names}", union_all(queries))
}

pub(super) fn where_clause(conditions: impl IntoIterator<Item = String>) -> String {
    let conditions = join(conditions, " AND ");
    if conditions.is_empty() { conditions } else { format!(" WHERE {conditions}") }
}
