//! The columns of the IR, and their types.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};
use std::rc::Rc;

use crate::sql::{Fragment, SqlText};

/// The name of the last column of a set of changes: +1 for an inserted row, and -1 for a deleted one.
pub const SIGN: &str = "__sign";

/// What the rules need to know of a data type with its modifier and collation.
#[derive(Clone, Debug, Default)]
pub struct Type {
    /// The name to use in a cast.
    pub name: Fragment,
    /// A NULL of this type.
    pub null: Fragment,
    /// The operator that `GROUP BY` compares with, as `OPERATOR(schema.name)`.
    pub equality: Option<Fragment>,
    /// For a domain, the cast to its base type that each side of that operator needs. Otherwise empty.
    pub equality_cast: Fragment,
    /// Whether equal values can look different, as `1.0` and `1.00` do. We call these the value's spellings.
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

/// A column of a relation. Its number is unique in the query, so its name, such as `c17`, never needs a qualifier.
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

impl SqlText for Column {}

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
