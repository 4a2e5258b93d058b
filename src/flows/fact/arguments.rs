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

/// A fact flow's definition. Columns are stored as their positions in the query, which no rename changes.
#[derive(Serialize, Deserialize)]
pub struct Definition {
    /// As the user gave them. Names in them are not kept up with renames.
    pub arguments: Arguments,
    pub keys: Vec<usize>,
    pub lookups: Vec<LookupColumns>,
    pub watermark: Option<usize>,
    /// For the view engine, which leaves a watermark flow's sources uncaptured.
    pub refresh_mode: RefreshMode,
    /// Whether the user chose the table's columns.
    pub is_declared: bool,
    /// Whether the table has rows that may not have come from this query. Deleting them needs `allow_data_loss`.
    pub has_other_rows: bool,
}

impl Definition {
    /// Whether the table's columns may be dropped and retyped to follow the query, as a refresh can fill them again.
    pub fn owns_columns(&self) -> bool {
        !self.is_declared && !self.has_other_rows && self.watermark.is_none()
    }
}

/// A lookup's columns, as positions in the query.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct LookupColumns {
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
        let keys = key_columns(&self.keys, columns)?.iter().map(|key| position(key, columns)).collect();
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
            watermark: watermark.map(|column| position(&column, columns)),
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

    fn bind(&self, dimension: &Dimension, columns: &[Column]) -> Result<LookupColumns> {
        let own =
            |name: &String| find_column("lookups", name, columns).map(|column| position(&column, columns));
        let (table, mut pairs) = (dimension.table(), Vec::new());
        let theirs = table.columns();
        for (key, column) in &self.on {
            pairs.push((find_column(&format!("lookups: {table}"), key, &theirs)?, own(column)?));
        }
        let on = dimension.keys.iter().map(|key| pairs.iter().find(|(it, _)| it == key).map(|(_, at)| *at));
        let on = on.collect::<Option<Vec<_>>>().filter(|on| on.len() == pairs.len()).ok_or_else(|| {
            let keys = comma_list(dimension.keys.iter().map(|key| &key.name));
            Error::invalid_argument(format!("lookups: \"on\" must give the business key of {table}"))
                .detail(format!("That is ({keys})."))
        })?;
        // A type 1 member is the same at any time.
        let at = self.at.as_ref().map(own).transpose()?.filter(|_| dimension.start().is_some());
        Ok(LookupColumns { on, at })
    }
}

fn position(column: &Column, columns: &[Column]) -> usize {
    columns.iter().position(|it| it == column).expect("one of the query's columns")
}
