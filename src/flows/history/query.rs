//! Building a history flow's hidden view from the user's query and expressions.
//!
//! The view has the columns that the flow can't do without, so that the server refuses to drop them, and then the
//! sequence and the conditions. The other columns that the table stores are read straight from the source.

use weir_core::sql::{Fragment, Ident, QualifiedName, list, sql, suffixed};

use super::Arguments;
use super::shape::Origin;
use crate::catalog::objects;
use crate::error::{Error, Result, SqlState};
use crate::feed::view::METADATA;
use crate::flow::column_names::key_columns;
use crate::flow::{define, source};
use crate::pg::{Column, Query, Sql, Table, Type, transaction};
use crate::volatility::{self, Volatile};

pub const SEQUENCE: &str = "__weir_sequence";
pub const IS_DELETE: &str = "__weir_is_delete";
pub const IS_TRUNCATE: &str = "__weir_is_truncate";
/// False in the one row that an empty snapshot gives, for the sake of its version.
pub const IS_PRESENT: &str = "__weir_is_present";

const METADATA_VIEW: &str = "change_metadata";

/// The view that stands for a change's kind, version and time in a mirror's hidden view.
pub fn metadata_view() -> Table {
    Table::find(&objects::private_name(METADATA_VIEW)).expect("installed")
}

/// The rows that a flow's expressions see.
pub struct SourceRows<'a> {
    pub source: Option<Table>,
    pub arguments: &'a Arguments,
    /// A `FROM` list that gives them.
    from: Fragment,
    pub columns: Vec<Column>,
    pub origin: Origin,
}

impl<'a> SourceRows<'a> {
    pub fn new(source: Option<Table>, arguments: &'a Arguments) -> Result<Self> {
        let query =
            arguments.query.as_deref().map(|text| analyze(Fragment::from_user(text), "query")).transpose()?;
        let (mut from, columns) = match (&query, source) {
            (Some(query), _) => {
                let alias = source.map_or_else(|| "snapshot".to_owned(), |source| source.qualified().name);
                (sql!("({}) AS {}", query.text(), Ident(&alias)), query.columns())
            }
            (None, source) => {
                source.map(|it| (Fragment::of(it.qualified()), it.columns())).expect("a source or a query")
            }
        };
        let is_repeated = |it: &&Column| columns.iter().filter(|other| other.name == it.name).count() > 1;
        if let Some(column) = columns.iter().find(is_repeated) {
            let message = format!("query has two columns \"{}\"", column.name);
            return Err(Error::new(SqlState::ERRCODE_DUPLICATE_COLUMN, message)
                .hint("Give one another name with AS."));
        }
        let is_own = |name: &str| columns.iter().any(|column| column.name == name);
        let [_, (commit_version, ..), (commit_time, ..)] = METADATA;
        let sequence =
            arguments.sequence_by.as_deref().map(|text| text.trim().trim_matches('"').to_lowercase());
        let origin = match sequence {
            _ if source.is_none() => Origin::Snapshot,
            None => Origin::MirrorByTime,
            Some(name) if name == commit_time && !is_own(&name) => Origin::MirrorByTime,
            Some(name) if name == commit_version && !is_own(&name) => Origin::MirrorByVersion,
            Some(_) => Origin::Log,
        };
        if origin.is_mirror() {
            let metadata = list(METADATA.iter().map(|it| it.0).filter(|name| !is_own(name)));
            from += sql!(", (SELECT {metadata} FROM weir_internal.{METADATA_VIEW}) __weir_metadata");
        }
        Ok(Self { source, arguments, from, columns, origin })
    }

    /// The parts of the sequence. There are several only for a log.
    pub fn sequence(&self) -> Result<Vec<Column>> {
        let (argument, parts) = match self.origin {
            Origin::MirrorByTime => return Ok(vec![Column::new(SEQUENCE, Type::TIMESTAMPTZ)]),
            Origin::MirrorByVersion => return Ok(vec![Column::new(SEQUENCE, Type::INT8)]),
            Origin::Snapshot => {
                ("version", analyze(sql!("SELECT {}", self.version()?), "version")?.columns())
            }
            Origin::Log => ("sequence_by", self.expressions(&self.sequence_by(), "sequence_by")?),
        };
        if parts.is_empty()
            || parts.iter().any(|part| !part.data_type.is_storable() || !part.data_type.is_sortable())
        {
            return Err(Error::invalid_argument(format!("{argument} must be of a type that can be sorted"))
                .hint("Cast it, or list several expressions with commas and no parentheses around them."));
        }
        Ok(parts)
    }

    /// The columns that a log's sequence is made from.
    pub fn sequenced(&self) -> Result<Vec<String>> {
        if self.origin != Origin::Log {
            return Ok(Vec::new());
        }
        Ok(analyze(sql!("SELECT {}\nFROM {}", self.sequence_by(), self.from), "sequence_by")?.columns_read())
    }

    /// The hidden view's query. `composite` is the type that holds a sequence of several parts.
    pub fn query(&self, needed: &[Column], composite: Option<&Column>) -> Result<Query> {
        let mut output: Vec<_> = needed.iter().map(|column| Fragment::of(column.ident())).collect();
        let Some(source) = self.source else {
            // The offset keeps the constant below the outer join. Citus can't plan it once it is pulled up.
            let present = sql!("SELECT {}, true AS {IS_PRESENT} FROM {} OFFSET 0", list(output), self.from);
            let version = sql!("SELECT {} AS {SEQUENCE}", self.version()?);
            let select = sql!("SELECT * FROM ({version}) v LEFT JOIN ({present}) s ON true");
            return Query::analyze(&select, "query");
        };
        if self.origin == Origin::Log {
            output.push(match composite {
                Some(composite) => {
                    sql!("ROW({}\n)::{} AS {SEQUENCE}", self.sequence_by(), composite.type_name())
                }
                None => sql!("({}\n) AS {SEQUENCE}", self.sequence_by()),
            });
        }
        let Arguments { apply_as_delete, apply_as_truncate, .. } = self.arguments;
        for (condition, argument, name) in [
            (apply_as_delete, "apply_as_delete", IS_DELETE),
            (apply_as_truncate, "apply_as_truncate", IS_TRUNCATE),
        ] {
            let condition = condition.as_ref().map_or(sql!("false"), Fragment::from_user);
            if !matches!(&self.expressions(&condition, argument)?[..], [it] if it.without_domain().data_type == Type::BOOL)
            {
                return Err(Error::invalid_argument(format!("{argument} must be one boolean condition")));
            }
            output.push(sql!("({condition}\n) IS TRUE AS {name}"));
        }
        let query = Query::analyze(sql!("SELECT {} FROM {}", list(output), self.from), "query")?;
        source::require_row_by_row(&query, source)?;
        if self.origin.is_mirror() && query.is_volatile() {
            let message = "a mirror's query and conditions must not call volatile functions";
            return Err(Error::unsupported(message)
                .detail("A row that leaves the source must look as it did when it came.")
                .hint("Give the target a column with that default instead."));
        }
        if self.origin.is_mirror() && !self.arguments.once {
            require_repeatable_keys(&query, source, &key_columns(&self.arguments.keys, &self.columns)?)?;
        }
        Ok(query)
    }

    fn sequence_by(&self) -> Fragment {
        let text = self.arguments.sequence_by.as_deref().expect("a log has a sequence").trim();
        // Several parts may also be written as one row.
        let is_row = |head: &str| ["struct", "row"].contains(&head.trim_end().to_lowercase().as_str());
        let parts = text
            .split_once('(')
            .filter(|(head, _)| is_row(head))
            .and_then(|(_, parts)| parts.strip_suffix(')'))
            .unwrap_or(text);
        Fragment::from_user(parts)
    }

    /// A snapshot's version as one value, which is the highest if the expression reads the snapshot's columns.
    fn version(&self) -> Result<Fragment> {
        let text = self.arguments.version.as_ref().map_or(sql!("NULL::timestamptz"), Fragment::from_user);
        // The text must also parse without parentheses. Otherwise it could close ours and add SQL of its own.
        analyze(sql!("SELECT {text}\nFROM {}", self.from), "version")?;
        if transaction::attempt(|| Query::analyze(sql!("SELECT ({text}\n)"), "version").map(drop)).is_ok() {
            return Ok(sql!("({text}\n)"));
        }
        analyze(sql!("SELECT ROW({text}\n) IS NULL FROM {}", self.from), "version")?;
        Ok(sql!("(SELECT ({text}\n) FROM {} ORDER BY 1 DESC NULLS LAST LIMIT 1)", self.from))
    }

    fn expressions(&self, text: &Fragment, argument: &str) -> Result<Vec<Column>> {
        // Text that parses as a list both with and without parentheses can't close ours and add SQL of its own.
        analyze(sql!("SELECT FROM {} WHERE ROW({text}\n) IS NULL", self.from), argument)?;
        Ok(analyze(sql!("SELECT {text}\nFROM {}", self.from), argument)?.columns())
    }
}

/// A row that leaves a mirrored table goes through the query again, and must give the key that it gave when it came.
fn require_repeatable_keys(query: &Query, source: Table, keys: &[Column]) -> Result {
    let columns: Vec<_> = keys.iter().map(|key| key.name.as_str()).chain([IS_DELETE, IS_TRUNCATE]).collect();
    volatility::require_decided_by(query, &[source, metadata_view()], &columns).map_err(|Volatile(cause)| {
        Error::unsupported(format!("a mirror's keys, filters and conditions must depend only on {source}"))
            .detail(format!("One of them {cause}. A delete could be missed."))
            .hint("Look other columns up with LEFT JOIN or a subquery, or mirror a materialized view.")
    })
}

fn analyze(text: Fragment, argument: &str) -> Result<Query> {
    define::analyze(text, argument).map_err(|error| {
        let names_metadata = error.state == SqlState::ERRCODE_UNDEFINED_COLUMN
            && METADATA.iter().any(|(name, ..)| error.message.contains(name));
        match names_metadata {
            true => error.hint(
                "Only a mirror's conditions and column lists can name it, or its sequence_by alone. \
                 A mirror applies deletes and skips preimages by itself.",
            ),
            false => error,
        }
    })
}

/// Creates the type for a sequence of several parts, beside the table that will have columns of it. Each part gets the
/// widest type of its kind, as a type can't be altered once a column uses it.
pub fn create_composite(target: &QualifiedName, parts: &[Column]) -> Column {
    let field = |(at, part): (usize, &Column)| {
        let is_ambiguous =
            part.name == "?column?" || parts.iter().filter(|other| other.name == part.name).count() > 1;
        let name = if is_ambiguous { format!("part_{}", at + 1) } else { part.name.clone() };
        let part = part.without_domain().without_modifier().named(name);
        if part.data_type.is_integer() { Column::new(part.name, Type::INT8) } else { part }.declaration()
    };
    let name = (0..)
        .map(|n| if n == 0 { "_sequence".to_owned() } else { format!("_sequence{n}") })
        .map(|suffix| QualifiedName::new(&target.schema, suffixed(&target.name, &suffix)))
        .find(|name| Table::find(name).is_none())
        .expect("names never run out");
    Sql::new(sql!("CREATE TYPE {name} AS ({})", list(parts.iter().enumerate().map(field)))).run();
    let oid = Sql::new("SELECT $1::pg_catalog.regtype::pg_catalog.oid").bind(name.to_string()).value();
    Column::new(SEQUENCE, Type::of(oid))
}
