//! The intermediate representation (IR): a graph of operators over multisets of rows, and their scalar expressions.
//!
//! The two share a file because each contains the other: an operator has expressions, and those have subqueries.

use std::ops::Deref;
use std::rc::Rc;

use super::accumulator::Accumulator;
use super::column::{Column, Columns};
use crate::sql::Fragment;

/// A table whose changes are read.
pub struct Source {
    /// The name to use in `FROM`.
    pub name: Fragment,
    /// The columns that the query uses.
    pub columns: Vec<String>,
    /// Its primary key. It only guides the choice of indexes, so results don't depend on it.
    pub key: Vec<String>,
    /// An estimate. It only guides the order of joins.
    pub rows: f64,
}

/// Columns with the expressions that compute them.
pub type Outputs = Vec<(Column, Expr)>;

/// A relation: an operator with its inputs. Clones share the node.
#[derive(Clone)]
pub struct Rel(Rc<Node>);

pub struct Node {
    pub(super) id: u32,
    pub(super) operator: Operator,
    pub columns: Vec<Column>,
    /// The columns of enclosing queries that it reads. If there are any it is correlated, and can't be stored.
    pub(super) outer_columns: Columns,
    /// Whether two runs for the same outer row can give different rows: it reads a table, or has several right answers.
    pub(super) may_vary: bool,
    /// The number of operators in its SQL, where a shared one counts at each use.
    pub size: usize,
}

pub(super) enum Operator {
    /// Columns of a source, by name.
    Table {
        source: usize,
        names: Vec<String>,
    },
    /// A `SELECT` that we don't look into: `VALUES`, or a function in `FROM`.
    Opaque(Expr, RowOrder),
    Select(Select),
    Union(Vec<Rel>),
    /// Its rows are read with `text`. Its changes are those of `parts`, the union of its matched and unmatched rows.
    OuterJoin {
        text: Expr,
        sides: [Rel; 2],
        conditions: Vec<Expr>,
        parts: Rel,
    },
    Aggregate(Aggregate),
    Partitioned(Partitioned),
    /// A selection with subqueries, which run for each row of its first input, the driver. `matches` are the
    /// relations that those subqueries read.
    Dependent {
        select: Select,
        matches: Vec<Match>,
        removal: Removal,
    },
}

/// What is known of the order of an [`Operator::Opaque`]'s rows.
#[derive(Clone, Copy, PartialEq)]
pub enum RowOrder {
    Unknown,
    /// The same each time.
    Fixed,
    /// The same each time, and its last column numbers the rows.
    Numbered,
    /// That of an `ORDER BY` on which the query relies.
    Sorted {
        may_have_ties: bool,
    },
}

/// Inner join, filter and projection.
#[derive(Clone)]
pub(super) struct Select {
    pub inputs: Vec<Input>,
    pub conditions: Vec<Expr>,
    pub outputs: Vec<Expr>,
}

#[derive(Clone)]
pub(super) struct Input {
    pub rel: Rel,
    /// Gives one row of NULLs in place of none, as `LEFT JOIN LATERAL ... ON true` does.
    pub is_optional: bool,
}

/// Groups whose new values follow from their old values and the changes. The columns are the keys, then the
/// accumulators.
pub(super) struct Aggregate {
    pub input: Rel,
    pub keys: Vec<Column>,
    /// The first counts the group's rows.
    pub accumulators: Vec<(Column, Accumulator)>,
}

impl Aggregate {
    /// Whether it has a minimum or a maximum. These need net changes, as a row that was inserted and deleted again
    /// must not count. They also need the group read again when the extreme row is deleted.
    pub fn has_extremes(&self) -> bool {
        self.accumulators.iter().any(|(_, accumulator)| matches!(accumulator, Accumulator::Extreme(..)))
    }

    pub fn may_be_stale(&self) -> bool {
        self.accumulators.iter().any(|(column, accumulator)| accumulator.stale(column).is_some())
    }

    pub fn has_sums(&self) -> bool {
        self.accumulators.iter().any(|(_, accumulator)| matches!(accumulator, Accumulator::Sum { .. }))
    }
}

/// Any `SELECT head FROM input tail` in which rows with different keys don't affect each other.
pub(super) struct Partitioned {
    pub input: Rel,
    pub keys: Vec<Column>,
    pub head: Expr,
    pub tail: Expr,
    pub has_one_row_per_key: bool,
    /// Whether it is a `LIMIT` without an `OFFSET`.
    pub keeps_first_rows: bool,
    /// Whether its rows are sure not to depend on an order that the plan decides.
    pub is_deterministic: bool,
}

/// A relation that a subquery reads. One of its rows matters to a driving row only if the conditions hold.
pub(super) struct Match {
    pub rel: Rel,
    pub conditions: Vec<Expr>,
    /// Whether the conditions tie the two sides with no equality, so that neither hash nor index serves them.
    pub compares_each_pair: bool,
}

/// How a [`Operator::Dependent`] finds the stored rows of a driving row that was deleted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Removal {
    /// The subqueries are deterministic, so they are run again.
    Evaluate,
    /// A driving row gives at most one row, which is stored with the driving row's values and found by them.
    TakeBack,
    /// Nothing tells which stored rows belong to which of several equal driving rows, so all of those are recomputed.
    Recompute,
}

impl Rel {
    pub(super) fn new(id: u32, operator: Operator, columns: Vec<Column>) -> Self {
        let (inputs, exprs) = operator.operands();
        let mut outer_columns = columns_of(exprs.iter().copied());
        outer_columns.extend(inputs.iter().flat_map(|input| input.outer_columns.iter().cloned()));
        let children = operator.children();
        outer_columns.retain(|column| !children.iter().any(|child| child.binds(column)));
        let may_vary = matches!(operator, Operator::Table { .. })
            || matches!(&operator, Operator::Partitioned(it) if !it.is_deterministic)
            || inputs.iter().any(|it| it.may_vary)
            || exprs.iter().any(|it| it.may_vary());
        let size = children.iter().fold(1_usize, |size, child| size.saturating_add(child.size));
        Self(Rc::new(Node { id, operator, columns, outer_columns, may_vary, size }))
    }

    pub(super) fn binds(&self, column: &Column) -> bool {
        self.columns.contains(column)
    }

    /// The position of each of `columns` among its own.
    pub(super) fn positions_of<'a>(&self, columns: impl IntoIterator<Item = &'a Column>) -> Vec<usize> {
        let position = |column| self.columns.iter().position(|it| it == column).expect("one of its columns");
        columns.into_iter().map(position).collect()
    }

    pub fn is_correlated(&self) -> bool {
        !self.outer_columns.is_empty()
    }

    /// Whether a rule computes its changes. One that reads no table has none, but is stored to keep its answer.
    pub(super) fn is_maintained(&self) -> bool {
        self.may_vary && !self.is_correlated() && !matches!(self.operator, Operator::Opaque(..))
    }

    /// Whether its rule needs its rows kept in a state table.
    pub(super) fn must_be_stored(&self) -> bool {
        use Operator::{Aggregate, Dependent, Partitioned};
        self.is_maintained() && matches!(self.operator, Aggregate(_) | Partitioned(_) | Dependent { .. })
    }

    /// Whether it is a filter or a join whose rows could be kept in a state table, to speed up lookups.
    pub(super) fn may_be_stored(&self) -> bool {
        let has_columns = !self.columns.is_empty() && self.columns.iter().all(|it| !it.data_type.is_pseudo);
        self.is_maintained()
            && has_columns
            && matches!(&self.operator, Operator::Select(select) if !select.conditions.is_empty())
    }
}

impl Deref for Rel {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl PartialEq for Rel {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Operator {
    /// Its inputs, and the expressions that read their columns.
    pub fn operands(&self) -> (Vec<&Rel>, Vec<&Expr>) {
        match self {
            Self::Table { .. } => (vec![], vec![]),
            Self::Opaque(text, _) => (vec![], vec![text]),
            Self::Select(select) | Self::Dependent { select, .. } => (
                select.inputs.iter().map(|input| &input.rel).collect(),
                select.conditions.iter().chain(&select.outputs).collect(),
            ),
            Self::Union(inputs) => (inputs.iter().collect(), vec![]),
            Self::OuterJoin { sides, conditions, .. } => {
                (sides.iter().collect(), conditions.iter().collect())
            }
            Self::Aggregate(aggregate) => (vec![&aggregate.input], vec![]),
            Self::Partitioned(it) => (vec![&it.input], vec![&it.head, &it.tail]),
        }
    }

    /// The relations that its SQL reads: its inputs and its subqueries.
    pub fn children(&self) -> Vec<&Rel> {
        let (mut children, exprs) = self.operands();
        children.extend(exprs.into_iter().flat_map(Expr::subqueries));
        children
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum Piece {
    Text(Fragment),
    Column(Column),
    Subquery(Rel),
}

/// A scalar expression: SQL, mostly from the server's deparser, with holes for columns and subqueries.
#[derive(Clone, Default, PartialEq)]
pub struct Expr {
    pub(super) pieces: Vec<Piece>,
    pub(super) is_equality: bool,
    /// For an equality, its sides that are bare columns: an index on one would find the matching rows.
    pub(super) equated: Vec<Column>,
    /// Whether it calls a set-returning function, so that one row can become several.
    pub(super) returns_set: bool,
    /// Whether its value depends on an order of a subquery's rows that the plan decides.
    pub(super) depends_on_row_order: bool,
}

impl Expr {
    pub fn text(text: impl Into<Fragment>) -> Self {
        Piece::Text(text.into()).into()
    }

    /// `template` with each `{}` replaced by the next argument.
    pub fn format<'a>(template: &'static str, arguments: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut arguments = arguments.into_iter();
        let mut texts = template.split("{}");
        let first = Self::default().then_text(texts.next().unwrap_or_default());
        texts
            .fold(first, |expr, text| expr.then(arguments.next().expect("one for each hole")).then_text(text))
    }

    pub fn join(items: impl IntoIterator<Item = Self>, separator: &'static str) -> Self {
        items.into_iter().reduce(|all, item| all.then_text(separator).then(&item)).unwrap_or_default()
    }

    /// Deparsed text in which `$n` stands for `parameters[n]`.
    pub fn from_deparsed(text: &Fragment, parameters: &[Self]) -> Self {
        let text = text.as_str();
        let deparsed = |part: &str| Fragment::from_server(part.to_owned());
        let (mut expr, mut start, mut quote) = (Self::default(), 0, None);
        for (at, byte) in text.bytes().enumerate() {
            match (quote, byte) {
                (None, b'\'' | b'"') => quote = Some(byte),
                (Some(open), _) if open == byte => quote = None,
                (None, b'$') => {
                    let end = at + 1 + text[at + 1..].bytes().take_while(u8::is_ascii_digit).count();
                    let number: usize = text[at + 1..end].parse().expect("only a parameter has a bare $");
                    expr = expr.then_text(deparsed(&text[start..at])).then(&parameters[number]);
                    start = end;
                }
                _ => {}
            }
        }
        expr.then_text(deparsed(&text[start..]))
    }

    pub fn then(mut self, next: &Self) -> Self {
        self.returns_set |= next.returns_set;
        self.depends_on_row_order |= next.depends_on_row_order;
        for piece in &next.pieces {
            match (self.pieces.last_mut(), piece) {
                (Some(Piece::Text(text)), Piece::Text(more)) => *text += more,
                (_, Piece::Text(more)) if more.is_empty() => {}
                _ => self.pieces.push(piece.clone()),
            }
        }
        self
    }

    pub fn then_text(self, text: impl Into<Fragment>) -> Self {
        self.then(&Self::text(text))
    }

    /// Marks it as an equality of the two expressions.
    pub fn equating(self, left: &Self, right: &Self) -> Self {
        let looked_up =
            |side: &Self, other: &Self| side.as_column().filter(|_| !other.columns().is_empty()).cloned();
        Self {
            is_equality: true,
            equated: looked_up(left, right).into_iter().chain(looked_up(right, left)).collect(),
            ..self
        }
    }

    /// Marks it as calling a set-returning function, unless an operator below has made a column of that call.
    pub fn returning_set(self) -> Self {
        Self { returns_set: self.as_column().is_none(), ..self }
    }

    pub fn as_column(&self) -> Option<&Column> {
        match &self.pieces[..] {
            [Piece::Column(column)] => Some(column),
            _ => None,
        }
    }

    /// Whether it is `EXISTS` or `NOT EXISTS`, and nothing more.
    pub(super) fn is_existence_test(&self) -> bool {
        let opens = |text: &str| text.trim_start_matches("(NOT ") == "(EXISTS (";
        matches!(&self.pieces[..], [Piece::Text(text), Piece::Subquery(_), _] if opens(text.as_str()))
    }

    pub(super) fn first_column(&self) -> Option<&Column> {
        self.pieces
            .iter()
            .find_map(|piece| if let Piece::Column(column) = piece { Some(column) } else { None })
    }

    /// The columns that it reads, also from within its subqueries.
    pub fn columns(&self) -> Columns {
        let mut columns = Columns::new();
        for piece in &self.pieces {
            match piece {
                Piece::Text(_) => {}
                Piece::Column(column) => columns.extend([column.clone()]),
                Piece::Subquery(rel) => columns.extend(rel.outer_columns.iter().cloned()),
            }
        }
        columns
    }

    pub(super) fn subqueries(&self) -> impl Iterator<Item = &Rel> {
        self.pieces.iter().filter_map(|piece| if let Piece::Subquery(rel) = piece { Some(rel) } else { None })
    }

    /// Whether it can have two values for the same row: a subquery reads a table, or has several right answers.
    pub fn may_vary(&self) -> bool {
        self.depends_on_row_order || self.subqueries().any(|rel| rel.may_vary)
    }
}

impl From<Piece> for Expr {
    fn from(piece: Piece) -> Self {
        Self { pieces: vec![piece], ..Self::default() }
    }
}

impl From<&Column> for Expr {
    fn from(column: &Column) -> Self {
        Piece::Column(column.clone()).into()
    }
}

/// The relation's `SELECT`, without parentheses.
impl From<&Rel> for Expr {
    fn from(rel: &Rel) -> Self {
        Piece::Subquery(rel.clone()).into()
    }
}

pub(super) fn columns_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Columns {
    exprs.into_iter().flat_map(Expr::columns).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dollar_in_quotes_is_no_parameter() {
        let column = Column { number: 7, data_type: Rc::default() };
        let expr = Expr::from_deparsed(&r#"("f$1"($0, 'it''s $1'))"#.into(), &[(&column).into()]);
        assert_eq!(expr.columns(), Columns::from([column]));
        assert_eq!(expr.pieces.len(), 3);
    }
}
