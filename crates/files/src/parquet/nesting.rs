//! Putting rows together from leaf columns, by their definition and repetition levels.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type;

use super::error::corrupt;
use super::leaf::Run;
use super::logical;
use crate::typed::{Field, Value};
use crate::{ColumnType, Error, Result};

/// A field of the schema, and the leaves below it.
pub struct Node {
    shape: Shape,
    pub leaves: Range<usize>,
}

enum Shape {
    Leaf,
    Optional {
        definition: i16,
        inner: Box<Node>,
    },
    Repeated {
        definition: i16,
        repetition: i16,
        element: Box<Node>,
    },
    Record(Arc<[String]>, Vec<Node>),
    /// Its node is a repeated record of a key and a value.
    Map(Box<Node>),
}

pub fn columns(schema: &Type) -> Result<(Vec<Field>, Vec<Node>)> {
    let mut builder = Builder { next_leaf: 0 };
    let column = |field: &Type| {
        let is_flat = field.is_primitive() && repetition(field) != Repetition::REPEATED;
        let declared = if is_flat { logical::column_type(field) } else { Some(ColumnType::Jsonb) };
        let node = builder.field(field, (0, 0))?;
        Ok((Field { name: field.name().to_owned(), declared, type_name: None }, node))
    };
    children(schema).into_iter().map(column).collect()
}

/// Leaves out groups without leaves, which have no data.
fn children(group: &Type) -> Vec<&Type> {
    fn has_leaves(node: &Type) -> bool {
        node.is_primitive() || node.get_fields().iter().any(|it| has_leaves(it))
    }
    group.get_fields().iter().map(Arc::as_ref).filter(|it| has_leaves(it)).collect()
}

fn repetition(field: &Type) -> Repetition {
    let info = field.get_basic_info();
    if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED }
}

struct Builder {
    next_leaf: usize,
}

/// The definition level and the repetition level.
type Levels = (i16, i16);

impl Builder {
    fn field(&mut self, field: &Type, levels: Levels) -> Result<Node> {
        match repetition(field) {
            Repetition::REQUIRED => self.content(field, levels),
            Repetition::OPTIONAL => {
                let definition = levels.0 + 1;
                let inner = Box::new(self.content(field, (definition, levels.1))?);
                Ok(Node { leaves: inner.leaves.clone(), shape: Shape::Optional { definition, inner } })
            }
            Repetition::REPEATED => self.repeated(levels, |this, levels| this.content(field, levels)),
        }
    }

    fn repeated(
        &mut self,
        levels: Levels,
        element: impl FnOnce(&mut Self, Levels) -> Result<Node>,
    ) -> Result<Node> {
        let (definition, repetition) = (levels.0 + 1, levels.1 + 1);
        let element = Box::new(element(self, (definition, repetition))?);
        let leaves = element.leaves.clone();
        Ok(Node { leaves, shape: Shape::Repeated { definition, repetition, element } })
    }

    /// Follows the format's rules of backward compatibility for lists and maps.
    fn content(&mut self, field: &Type, levels: Levels) -> Result<Node> {
        if field.is_primitive() {
            self.next_leaf += 1;
            return Ok(Node { shape: Shape::Leaf, leaves: self.next_leaf - 1..self.next_leaf });
        }
        let repeated = match children(field)[..] {
            [only] if repetition(only) == Repetition::REPEATED => only,
            _ => return self.record(field, levels),
        };
        let inner = if repeated.is_group() { children(repeated) } else { Vec::new() };
        let is_element = repeated.name() == "array" || repeated.name() == format!("{}_tuple", field.name());
        match (field.get_basic_info().converted_type(), &inner[..]) {
            (ConvertedType::LIST, [only]) if !is_element && repetition(only) != Repetition::REPEATED => {
                self.repeated(levels, |this, levels| this.field(only, levels))
            }
            (ConvertedType::LIST, _) => self.field(repeated, levels),
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [key]) => {
                self.repeated(levels, |this, levels| this.field(key, levels))
            }
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [_, _]) => {
                let pairs = self.repeated(levels, |this, levels| this.record(repeated, levels))?;
                Ok(Node { leaves: pairs.leaves.clone(), shape: Shape::Map(Box::new(pairs)) })
            }
            _ => self.record(field, levels),
        }
    }

    fn record(&mut self, group: &Type, levels: Levels) -> Result<Node> {
        let (first_leaf, fields) = (self.next_leaf, children(group));
        let names: Arc<[_]> = fields.iter().map(|it| it.name().to_owned()).collect();
        if names.iter().collect::<HashSet<_>>().len() < names.len() {
            return Err(corrupt(&format!("two fields of \"{}\" have one name", group.name())));
        }
        let nodes = fields.into_iter().map(|it| self.field(it, levels)).collect::<Result<_>>()?;
        Ok(Node { shape: Shape::Record(names, nodes), leaves: first_leaf..self.next_leaf })
    }
}

impl Node {
    /// Builds one value for each row. `runs` has a run for each leaf of this node.
    pub fn assemble(&self, mut runs: Vec<Run>, rows: usize) -> Result<Vec<Value>> {
        if let [run] = &mut runs[..]
            && self.is_flat()
        {
            return flat(std::mem::take(run), rows);
        }
        let cursor = |Run { values, definitions, repetitions }| LeafCursor {
            values: values.into_iter(),
            definitions,
            repetitions,
            at: 0,
        };
        let mut cursors: Vec<_> = runs.into_iter().map(cursor).collect();
        let values = (0..rows).map(|_| self.read(&mut cursors)).collect::<Option<_>>();
        let is_used_up = |it: &LeafCursor| it.values.len() == 0 && it.at >= it.definitions.len();
        values.filter(|_| cursors.iter().all(is_used_up)).ok_or_else(wrong_levels)
    }

    fn is_flat(&self) -> bool {
        match &self.shape {
            Shape::Optional { inner, .. } => matches!(inner.shape, Shape::Leaf),
            shape => matches!(shape, Shape::Leaf),
        }
    }

    /// `None` if the leaves contradict each other.
    fn read(&self, cursors: &mut [LeafCursor]) -> Option<Value> {
        let mut is_absent = |definition: i16| {
            let is_absent = cursors[0].definitions.get(cursors[0].at).is_some_and(|it| *it < definition);
            cursors.iter_mut().for_each(|it| it.at += usize::from(is_absent));
            is_absent
        };
        Some(match &self.shape {
            Shape::Optional { definition, .. } if is_absent(*definition) => Value::Null,
            Shape::Repeated { definition, .. } if is_absent(*definition) => Value::List(Vec::new()),
            Shape::Optional { inner, .. } => inner.read(cursors)?,
            Shape::Repeated { repetition, element, .. } => {
                let mut elements = vec![element.read(cursors)?];
                while cursors[0].repetitions.get(cursors[0].at) == Some(repetition) {
                    elements.push(element.read(cursors)?);
                }
                Value::List(elements)
            }
            Shape::Leaf => {
                cursors[0].at += 1;
                cursors[0].values.next()?
            }
            Shape::Record(names, fields) => {
                let own = |field: &Node| {
                    field.leaves.start - self.leaves.start..field.leaves.end - self.leaves.start
                };
                let values = fields.iter().map(|field| field.read(&mut cursors[own(field)]));
                Value::Record(names.clone(), values.collect::<Option<_>>()?)
            }
            Shape::Map(pairs) => {
                let Value::List(pairs) = pairs.read(cursors)? else { return None };
                let pair = |pair| match pair {
                    Value::Record(_, pair) => <[Value; 2]>::try_from(pair.into_vec()).ok(),
                    _ => None,
                };
                Value::Map(pairs.into_iter().map(pair).collect::<Option<_>>()?)
            }
        })
    }
}

fn flat(run: Run, rows: usize) -> Result<Vec<Value>> {
    if run.values.len() == rows {
        return Ok(run.values);
    }
    let (mut present, mut values) = (run.values.into_iter(), Vec::with_capacity(rows));
    for level in run.definitions {
        values.push(if level == 0 { Value::Null } else { present.next().ok_or_else(wrong_levels)? });
    }
    if values.len() == rows { Ok(values) } else { Err(wrong_levels()) }
}

fn wrong_levels() -> Error {
    corrupt("a column's levels do not match its values")
}

struct LeafCursor {
    values: std::vec::IntoIter<Value>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    at: usize,
}
