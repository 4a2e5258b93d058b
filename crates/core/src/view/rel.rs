//! The relational IR: a graph of operators over multisets of rows.

use std::ops::Deref;
use std::rc::Rc;

use super::accumulator::Accumulator;
use super::answers::Removal;
use super::expr::columns_of;
use super::{Column, Columns, Expr};

#[derive(Clone)]
pub struct Rel(Rc<Node>);

pub struct Node {
    pub(super) id: u32,
    pub(super) operator: Operator,
    pub columns: Vec<Column>,
    /// What it reads of an enclosing row. Such a relation has no rows of its own, so it is never stored.
    pub(super) outer_columns: Columns,
    pub(super) reads_tables: bool,
    /// The number of operators in its text, where a shared one counts at each use.
    pub size: usize,
}

pub(super) enum Operator {
    /// Columns of a source, by name.
    Table {
        source: usize,
        names: Vec<String>,
    },
    /// A `SELECT` that we don't look into: `VALUES`, or a function in `FROM`.
    Opaque(Expr),
    Select(Select),
    Union(Vec<Rel>),
    /// Read as `text`; changes as `parts` does, which is its matched and unmatched rows.
    OuterJoin {
        text: Expr,
        sides: [Rel; 2],
        conditions: Vec<Expr>,
        parts: Rel,
    },
    Aggregate(Aggregate),
    Partitioned(Partitioned),
    /// A selection whose first input drives subqueries. Each result depends on the row and on `matches`.
    Dependent {
        select: Select,
        matches: Vec<Match>,
        removal: Removal,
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

/// Groups whose values follow from their old values and the changes. Its columns are the keys, then the accumulators.
pub(super) struct Aggregate {
    pub input: Rel,
    pub keys: Vec<Column>,
    /// The first counts the group's rows.
    pub accumulators: Vec<(Column, Accumulator)>,
}

impl Aggregate {
    /// A minimum would be misled by a row that came and went, and is stale once its own row goes.
    pub fn has_extremes(&self) -> bool {
        self.accumulators.iter().any(|(_, accumulator)| matches!(accumulator, Accumulator::Extreme(..)))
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
    /// Whether its rows are the first few of its input's, unchanged.
    pub keeps_first_rows: bool,
    /// Whether its rows are sure not to depend on the order of its input's.
    pub has_one_answer: bool,
}

/// A subquery's input, whose rows matter to a driving row only where the conditions hold.
pub(super) struct Match {
    pub rel: Rel,
    pub conditions: Vec<Expr>,
    /// Whether the conditions tie the two sides with no equality, so that neither hash nor index serves them.
    pub compares_each_pair: bool,
}

impl Rel {
    pub(super) fn new(id: u32, operator: Operator, columns: Vec<Column>) -> Self {
        let (inputs, exprs) = operator.operands();
        let mut outer_columns = columns_of(exprs.iter().copied());
        outer_columns.extend(inputs.iter().flat_map(|input| input.outer_columns.iter().cloned()));
        let children = operator.children();
        outer_columns.retain(|column| !children.iter().any(|child| child.binds(column)));
        let reads_tables =
            matches!(operator, Operator::Table { .. }) || children.iter().any(|it| it.reads_tables);
        let size = children.iter().fold(1_usize, |size, child| size.saturating_add(child.size));
        Self(Rc::new(Node { id, operator, columns, outer_columns, reads_tables, size }))
    }

    pub(super) fn binds(&self, column: &Column) -> bool {
        self.columns.contains(column)
    }

    /// Where each of the `columns` is among its own.
    pub(super) fn places_of<'a>(&self, columns: impl IntoIterator<Item = &'a Column>) -> Vec<usize> {
        let place = |column| self.columns.iter().position(|it| it == column).expect("one of its columns");
        columns.into_iter().map(place).collect()
    }

    pub fn is_correlated(&self) -> bool {
        !self.outer_columns.is_empty()
    }

    /// Whether a rule gives its changes.
    pub(super) fn is_maintained(&self) -> bool {
        self.reads_tables && !self.is_correlated() && !matches!(self.operator, Operator::Opaque(_))
    }

    /// Whether its rule needs a table.
    pub(super) fn must_be_stored(&self) -> bool {
        use Operator::{Aggregate, Dependent, Partitioned};
        self.is_maintained() && matches!(self.operator, Aggregate(_) | Partitioned(_) | Dependent { .. })
    }

    /// Whether it is a filter or a join that a table could stand for.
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
            Self::Opaque(text) => (vec![], vec![text]),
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

    /// The relations that its text reads.
    pub fn children(&self) -> Vec<&Rel> {
        let (mut children, exprs) = self.operands();
        children.extend(exprs.into_iter().flat_map(Expr::subqueries));
        children
    }

    pub fn parts(&self) -> Option<&Rel> {
        if let Self::OuterJoin { parts, .. } = self { Some(parts) } else { None }
    }
}
