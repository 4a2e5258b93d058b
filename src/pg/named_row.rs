//! The rows of a result, read by the names of their columns.

use std::rc::Rc;

use super::{FromValue, Row, Value};

#[derive(Clone)]
pub struct NamedRow {
    names: Names,
    row: Row,
}

/// The rows of one result share their names.
#[derive(Clone)]
enum Names {
    Fixed(&'static [&'static str]),
    OfResult(Rc<[String]>),
}

impl NamedRow {
    /// For a row that was read without SQL, such as through an index.
    pub fn new(names: &'static [&'static str], values: &[Value]) -> Self {
        assert_eq!(names.len(), values.len());
        Self { names: Names::Fixed(names), row: Row::new(values) }
    }

    pub(super) fn of_result(names: Rc<[String]>, row: Row) -> Self {
        Self { names: Names::OfResult(names), row }
    }

    /// Panics if no column has that name, as that is a bug in our SQL.
    pub fn value(&self, name: &str) -> Value<'_> {
        let index = match &self.names {
            Names::Fixed(names) => names.iter().position(|it| *it == name),
            Names::OfResult(names) => names.iter().position(|it| it == name),
        };
        self.row.value(index.unwrap_or_else(|| panic!("no column is named {name}")))
    }

    pub fn get<T: FromValue>(&self, name: &str) -> T {
        self.value(name).get()
    }

    /// For code that treats all columns alike.
    pub fn into_row(self) -> Row {
        self.row
    }
}
