//! Columns and scalar expressions. An expression is the server's own text, with holes for columns and subqueries.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::rc::Rc;

use super::Rel;

/// What the rules need to know of a data type with its modifier and collation.
#[derive(Clone, Debug, Default)]
pub struct Type {
    /// As a cast names it.
    pub name: String,
    /// A NULL of this type.
    pub null: String,
    /// The operator that `GROUP BY` compares with, as `OPERATOR(schema.name)`.
    pub equality: Option<String>,
    /// A cast that each side of that operator needs.
    pub equality_cast: String,
    /// Whether equal values can look different, as `1.0` and `1.00` do.
    pub has_spellings: bool,
    /// Whether `ORDER BY` and `PARTITION BY` accept it.
    pub is_sortable: bool,
    /// Whether it is a pseudo-type such as `record`, which no table can hold.
    pub is_pseudo: bool,
}

impl Type {
    pub(super) fn is_domain(&self) -> bool {
        !self.equality_cast.is_empty()
    }
}

/// A value of each row. Its number is unique in the query, so its name needs no qualifier at any depth.
#[derive(Clone, Debug)]
pub struct Column {
    pub(super) number: u32,
    pub data_type: Rc<Type>,
}

pub type Columns = BTreeSet<Column>;

impl Display for Column {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "c{}", self.number)
    }
}

impl Ord for Column {
    fn cmp(&self, other: &Self) -> Ordering {
        self.number.cmp(&other.number)
    }
}

impl PartialOrd for Column {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl Eq for Column {}

#[derive(Clone, PartialEq)]
pub(super) enum Piece {
    Text(String),
    Column(Column),
    Subquery(Rel),
}

#[derive(Clone, Default, PartialEq)]
pub struct Expr {
    pub(super) pieces: Vec<Piece>,
    pub(super) is_equality: bool,
    /// For an equality, its sides that are bare columns: an index on one would find the matching rows.
    pub(super) equated: Vec<Column>,
    /// Whether it calls a set-returning function, so that one row can become several.
    pub(super) returns_set: bool,
    /// Whether its value depends on the order in which a subquery reads a table.
    pub(super) shows_row_order: bool,
}

impl Expr {
    pub fn text(text: impl Into<String>) -> Self {
        Piece::Text(text.into()).into()
    }

    /// `template` with each `{}` replaced by the next argument. No user's text belongs in a template.
    pub fn format<'a>(template: &str, arguments: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut arguments = arguments.into_iter();
        let mut texts = template.split("{}");
        let first = Self::default().then_text(texts.next().unwrap_or_default());
        texts
            .fold(first, |expr, text| expr.then(arguments.next().expect("one for each hole")).then_text(text))
    }

    pub fn join(items: impl IntoIterator<Item = Self>, separator: &str) -> Self {
        items.into_iter().reduce(|all, item| all.then_text(separator).then(&item)).unwrap_or_default()
    }

    /// Deparsed text in which `$n` stands for `parameters[n]`.
    pub fn from_deparsed(text: &str, parameters: &[Self]) -> Self {
        let (mut expr, mut start, mut quote) = (Self::default(), 0, None);
        for (at, byte) in text.bytes().enumerate() {
            match (quote, byte) {
                (None, b'\'' | b'"') => quote = Some(byte),
                (Some(open), _) if open == byte => quote = None,
                (None, b'$') => {
                    let end = at + 1 + text[at + 1..].bytes().take_while(u8::is_ascii_digit).count();
                    let number: usize = text[at + 1..end].parse().expect("only a parameter has a bare $");
                    expr = expr.then_text(&text[start..at]).then(&parameters[number]);
                    start = end;
                }
                _ => {}
            }
        }
        expr.then_text(&text[start..])
    }

    pub fn then(mut self, next: &Self) -> Self {
        self.returns_set |= next.returns_set;
        self.shows_row_order |= next.shows_row_order;
        for piece in &next.pieces {
            match (self.pieces.last_mut(), piece) {
                (Some(Piece::Text(text)), Piece::Text(more)) => text.push_str(more),
                (_, Piece::Text(more)) if more.is_empty() => {}
                _ => self.pieces.push(piece.clone()),
            }
        }
        self
    }

    pub fn then_text(self, text: &str) -> Self {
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

    /// `ARRAY(subquery)`.
    pub fn array_of(subquery: &Rel) -> Self {
        Self { shows_row_order: subquery.reads_tables, ..Self::format("(ARRAY({}))", [&subquery.into()]) }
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
        matches!(&self.pieces[..], [Piece::Text(text), Piece::Subquery(_), _] if opens(text))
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

    pub fn reads_tables(&self) -> bool {
        self.subqueries().any(|rel| rel.reads_tables)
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
        let expr = Expr::from_deparsed(r#"("f$1"($0, 'it''s $1'))"#, &[(&column).into()]);
        assert_eq!(expr.columns(), Columns::from([column]));
        assert_eq!(expr.pieces.len(), 3);
    }
}
