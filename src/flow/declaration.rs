//! What the kinds share to read a script's clauses, and to write them back.
//!
//! The catalog keeps a flow's arguments as they were given, and its hidden view follows renames. The user's own text is
//! shown for as long as it means what the hidden view does, and the server's spelling from then on.

use serde::Serialize;
use weir_core::script::{Name, Text};
use weir_core::sql::{Fragment, sql};

use super::source::source_of;
use super::text::exact_text;
use crate::catalog::{Dataset, Flow};
use crate::pg::session::{self, Guard, Settings};
use crate::pg::{Query, Sql, Table, transaction};

/// Becomes the dataset's owner, whose SQL is about to be analysed. It keeps the caller's settings, so that names are
/// qualified as the caller's search path needs.
pub fn enter(dataset: &Dataset) -> Guard {
    let settings = Settings::current();
    let owner = session::become_role(dataset.table.owner());
    settings.apply(&owner);
    owner
}

/// Replaces the user's text `given` with the server's text `bound`, unless they mean the same. `frame` makes a whole
/// query of either, so that they can be compared.
pub fn update(given: &mut Text, bound: Option<Fragment>, frame: impl Fn(&Fragment) -> Fragment) {
    let Some(bound) = bound else { return };
    let analyze = |text: &Fragment| Query::analyze(frame(text), "query");
    if !transaction::attempt(|| Ok(analyze(&given.0)?.is_same_as(&analyze(&bound)?))).unwrap_or(false) {
        *given = Text::trimmed(&bound);
    }
}

/// Like [`update`], for a query that is the whole hidden view.
pub fn update_query(given: &mut Text, flow: &Flow) {
    update(given, Some(Query::of_view(flow.query).text()), Fragment::clone);
}

pub fn find(name: &Name) -> Option<Table> {
    Sql::new("SELECT pg_catalog.to_regclass($1)").kept().bind(name.to_string()).value()
}

/// Like [`find`], but raises the server's own error if there is no such table.
pub fn require(name: &Name) -> Table {
    Sql::new("SELECT $1::pg_catalog.regclass").kept().bind(name.to_string()).value()
}

/// The table's name, qualified only if the search path needs that.
pub fn name_of(table: Table) -> Name {
    Name::parse(&table.to_string()).expect("the server quotes names")
}

/// Gives a table's name the one spelling that [`name_of`] does.
pub fn normalize_name(name: &mut Name) {
    *name = find(name).map_or_else(|| name.clone(), name_of);
}

/// Gives a constant of a built-in type the one spelling that the catalog has.
pub fn normalize_constant(text: &mut String, data_type: &'static str) {
    let row = Sql::new(sql!("SELECT $1::pg_catalog.{data_type} AS constant")).bind(&*text).fetch_first();
    *text = exact_text(row.expect("a cast gives a row").value("constant"));
}

pub fn source_name(flow: &Flow) -> Name {
    name_of(source_of(flow).expect("a flow of this kind has a source"))
}

pub fn text(given: Option<String>) -> Option<Text> {
    given.as_deref().map(Text::trimmed)
}

/// The name of an enum's variant, as an argument spells it.
pub fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|it| it.as_str().map(str::to_owned)).expect("it is a word")
}
