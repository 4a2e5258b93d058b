//! A file's schema. Types refer to each other by index, because a record may contain itself.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value as Json;

use super::primitives::corrupt;
use crate::typed::{Blob, Meaning, Unit};
use crate::{ColumnType, Result};

pub type TypeId = usize;

pub enum Type {
    Null,
    Boolean,
    Int(Meaning),
    Long(Meaning),
    Float,
    Double,
    Bytes(Meaning),
    /// Bytes that hold an unscaled value and its scale.
    BigDecimal,
    Fixed(usize, Meaning),
    Enum(Vec<Blob>),
    Array(TypeId),
    Map(TypeId),
    Record(Arc<[String]>, Vec<TypeId>),
    Union(Vec<TypeId>),
}

#[derive(Default)]
pub struct Schema {
    pub types: Vec<Type>,
    pub root: TypeId,
    named: HashMap<String, TypeId>,
}

impl Schema {
    pub fn parse(text: &[u8]) -> Result<Self> {
        // The parser limits nesting, and with it our own recursion.
        let json =
            serde_json::from_slice(text).map_err(|error| corrupt(&format!("invalid schema: {error}")))?;
        let mut schema = Self::default();
        schema.root = schema.add(&json, "").ok_or_else(|| corrupt("invalid schema"))?;
        Ok(schema)
    }

    fn add(&mut self, json: &Json, namespace: &str) -> Option<TypeId> {
        let kind = match json {
            Json::Array(branches) => {
                let branches = branches.iter().map(|it| self.add(it, namespace)).collect::<Option<_>>()?;
                return Some(self.push(Type::Union(branches)));
            }
            Json::String(name) => name,
            _ => match json.get("type")? {
                Json::String(name) => name,
                inner => return self.add(inner, namespace),
            },
        };
        let logical = json.get("logicalType").and_then(Json::as_str).unwrap_or_default();
        let new = match kind.as_str() {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" => Type::Int(meaning(kind, logical, json)),
            "long" => Type::Long(meaning(kind, logical, json)),
            "float" => Type::Float,
            "double" => Type::Double,
            "bytes" if logical == "big-decimal" => Type::BigDecimal,
            "bytes" | "string" => Type::Bytes(meaning(kind, logical, json)),
            "array" => Type::Array(self.add(json.get("items")?, namespace)?),
            "map" => Type::Map(self.add(json.get("values")?, namespace)?),
            "record" | "error" | "enum" | "fixed" => return self.add_named(kind, logical, json, namespace),
            name => return self.named.get(&format!("{namespace}.{name}")).or(self.named.get(name)).copied(),
        };
        Some(self.push(new))
    }

    fn add_named(&mut self, kind: &str, logical: &str, json: &Json, outer: &str) -> Option<TypeId> {
        let name = json.get("name")?.as_str()?;
        let namespace = json.get("namespace").and_then(Json::as_str).unwrap_or(outer);
        let (namespace, name) = name.rsplit_once('.').unwrap_or((namespace, name));
        if namespace.len() > 1000 {
            return None;
        }
        let id = self.push(Type::Null);
        self.named
            .insert(if namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }, id);
        self.types[id] = match kind {
            "fixed" => Type::Fixed(json.get("size")?.as_u64()? as usize, meaning(kind, logical, json)),
            "enum" => {
                let symbols = json.get("symbols")?.as_array()?.iter();
                Type::Enum(symbols.map(|it| it.as_str().map(Blob::from)).collect::<Option<_>>()?)
            }
            _ => {
                let fields = json.get("fields")?.as_array()?;
                let names = fields.iter().map(|it| Some(it.get("name")?.as_str()?.to_owned()));
                let names: Arc<[_]> = names.collect::<Option<_>>()?;
                let types =
                    fields.iter().map(|it| self.add(it.get("type")?, namespace)).collect::<Option<_>>()?;
                (names.iter().collect::<HashSet<_>>().len() == names.len())
                    .then_some(Type::Record(names, types))?
            }
        };
        Some(id)
    }

    fn push(&mut self, new: Type) -> TypeId {
        self.types.push(new);
        self.types.len() - 1
    }

    /// A union whose branches have no type in common is `jsonb`.
    pub fn column_type(&self, id: TypeId) -> Option<ColumnType> {
        Some(match &self.types[id] {
            Type::Null => return None,
            Type::Boolean => ColumnType::Boolean,
            Type::Int(meaning) => meaning.column_type().unwrap_or(ColumnType::Integer),
            Type::Long(meaning) => meaning.column_type().unwrap_or(ColumnType::BigInt),
            Type::Float => ColumnType::Real,
            Type::Double => ColumnType::Double,
            Type::Bytes(meaning) | Type::Fixed(_, meaning) => {
                meaning.column_type().unwrap_or(ColumnType::Bytea)
            }
            Type::BigDecimal => ColumnType::Numeric,
            Type::Enum(_) => ColumnType::Text,
            Type::Array(_) | Type::Map(_) | Type::Record(..) => ColumnType::Jsonb,
            Type::Union(branches) => {
                let types = branches.iter().filter_map(|&branch| self.column_type(branch));
                types.reduce(|a, b| a.widened(b).unwrap_or(ColumnType::Jsonb))?
            }
        })
    }
}

/// As the specification asks, a logical type that is unknown or misplaced is ignored.
fn meaning(kind: &str, logical: &str, json: &Json) -> Meaning {
    let unit = match logical.rsplit('-').next() {
        Some("millis") => Unit::Millis,
        Some("micros") => Unit::Micros,
        _ => Unit::Nanos,
    };
    match (kind, logical) {
        ("int", "date") => Meaning::Date,
        ("int", "time-millis") | ("long", "time-micros") => Meaning::Time(unit),
        ("long", "timestamp-millis" | "timestamp-micros" | "timestamp-nanos") => Meaning::Instant(unit),
        ("long", "local-timestamp-millis" | "local-timestamp-micros" | "local-timestamp-nanos") => {
            Meaning::Timestamp(unit)
        }
        ("bytes" | "fixed", "decimal") => {
            let scale = json.get("scale").map_or(Some(0), |it| it.as_u64()?.try_into().ok());
            scale.map_or(Meaning::Plain, |scale| Meaning::Decimal { scale })
        }
        ("fixed", "duration") => Meaning::Interval,
        ("fixed", "uuid") => Meaning::Uuid,
        ("string", "uuid") => Meaning::UuidText,
        ("string", _) => Meaning::Text,
        _ => Meaning::Plain,
    }
}
