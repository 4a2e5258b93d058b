//! The arguments of a fact flow, and what the catalog keeps of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_core::text::comma_list;

use crate::error::{Error, Result, SqlState};
use crate::flow::column_names::{find_column, key_columns};
use crate::flow::dimension::Dimension;
use crate::flow::engine::RefreshMode;
use crate::pg::{Column, Sql, Table, transaction};

#[derive(Clone, Serialize, Deserialize)]
pub struct Arguments {
    pub query: String,
    pub keys: Vec<String>,
    pub lookups: Vec<LookupArgument>,
    pub watermark: Option<String>,
    pub lookback: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LookupArgument {
    pub dimension: String,
    /// The query's column for each part of the dimension's business key.
    pub on: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    #[serde(rename = "as")]
    pub name: String,
}

/// A fact flow's definition. Columns go by their places in the query, which no rename changes.
#[derive(Serialize, Deserialize)]
pub struct Definition {
    /// As the user gave them. Names in them are not kept up with renames.
    pub arguments: Arguments,
    pub keys: Vec<usize>,
    pub lookups: Vec<Lookup>,
    pub watermark: Option<usize>,
    /// For the view engine, which leaves a watermark flow's sources uncaptured.
    pub refresh_mode: RefreshMode,
    /// Whether the user chose the table's columns.
    pub is_declared: bool,
    /// Whether the table has rows that the query may never have given, and that the next load mustn't just delete.
    pub has_other_rows: bool,
}

impl Definition {
    /// Whether the table's columns follow the query's, which loses nothing that a refresh can't bring back.
    pub fn owns_columns(&self) -> bool {
        !self.is_declared && !self.has_other_rows && self.watermark.is_none()
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    /// In the order of the dimension's key.
    pub on: Vec<usize>,
    pub at: Option<usize>,
}

pub fn parse_lookups(json: &str) -> Result<Vec<LookupArgument>> {
    let parsed = serde_json::from_str(json).and_then(serde_json::from_value);
    parsed.map_err(|error| {
        Error::invalid_argument(format!("lookups: {error}")).hint(
            r#"Write them as in '[{"dimension": "dim_customer", "on": {"id": "customer_id"}, "at": "ordered_at", "as": "customer_key"}]'."#,
        )
    })
}

impl Arguments {
    /// Finds the names among the query's `columns`. Also gives each lookup's dimension.
    pub fn bind(self, columns: &[Column]) -> Result<(Definition, Vec<Dimension>)> {
        let keys = key_columns(&self.keys, columns)?.iter().map(|key| place(key, columns)).collect();
        let watermark =
            self.watermark.as_ref().map(|name| find_column("watermark", name, columns)).transpose()?;
        super::watermark::check(watermark.as_ref(), self.lookback.as_deref())?;
        let (mut lookups, mut dimensions) = (Vec::new(), Vec::new());
        let mut names: Vec<_> = columns.iter().map(|column| &column.name).collect();
        for lookup in &self.lookups {
            if lookup.name.is_empty() || lookup.name.len() > 63 {
                return Err(Error::invalid_argument("lookups: \"as\" must be a name of 1 to 63 bytes"));
            } else if names.contains(&&lookup.name) {
                let message = format!("lookups: column \"{}\" specified more than once", lookup.name);
                return Err(Error::new(SqlState::ERRCODE_DUPLICATE_COLUMN, message)
                    .hint("Give another name in \"as\"."));
            }
            names.push(&lookup.name);
            let dimension = lookup.dimension()?;
            lookups.push(lookup.bind(&dimension, columns)?);
            dimensions.push(dimension);
        }
        let definition = Definition {
            keys,
            lookups,
            refresh_mode: if watermark.is_some() { RefreshMode::Full } else { RefreshMode::Auto },
            watermark: watermark.map(|column| place(&column, columns)),
            is_declared: false,
            has_other_rows: false,
            arguments: self,
        };
        Ok((definition, dimensions))
    }
}

impl LookupArgument {
    fn dimension(&self) -> Result<Dimension> {
        let find = || Ok(Sql::new("SELECT $1::pg_catalog.regclass").bind(&self.dimension).value::<Table>());
        let table = transaction::attempt(find)
            .map_err(|error| Error { message: format!("lookups: {}", error.message), ..error })?;
        let dimension = Dimension::of(table)?;
        dimension.check()?;
        Ok(dimension)
    }

    fn bind(&self, dimension: &Dimension, columns: &[Column]) -> Result<Lookup> {
        let own = |name: &String| find_column("lookups", name, columns).map(|column| place(&column, columns));
        let (theirs, mut pairs) = (dimension.table().columns(), Vec::new());
        for (key, column) in &self.on {
            pairs
                .push((find_column(&format!("lookups: {}", dimension.table()), key, &theirs)?, own(column)?));
        }
        let on = dimension.keys.iter().map(|key| pairs.iter().find(|(it, _)| it == key).map(|(_, at)| *at));
        let on = on.collect::<Option<Vec<_>>>().filter(|on| on.len() == pairs.len()).ok_or_else(|| {
            let keys = comma_list(dimension.keys.iter().map(|key| &key.name));
            Error::invalid_argument(format!(
                "lookups: \"on\" must give the business key of {}",
                dimension.table()
            ))
            .detail(format!("That is ({keys})."))
        })?;
        // A type 1 member is the same at any time.
        let at = self.at.as_ref().map(own).transpose()?.filter(|_| dimension.start().is_some());
        Ok(Lookup { on, at })
    }
}

fn place(column: &Column, columns: &[Column]) -> usize {
    columns.iter().position(|it| it == column).expect("one of the query's columns")
}
