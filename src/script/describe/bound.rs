//! Choosing between a user's text and the same piece of a hidden view.

use weir_core::script::Text;
use weir_core::script::deparsed::Select;

use crate::catalog::{Dataset, Flow};
use crate::flows::files;
use crate::pg::session::{self, Guard, Settings};
use crate::pg::{Query, transaction};

/// The owner's text is read with the owner's rights, and names show as the caller's search path needs them.
pub fn enter(dataset: &Dataset) -> Guard {
    let (settings, owner) = (Settings::current(), session::become_role(dataset.table.owner()));
    settings.apply(&owner);
    owner
}

/// Replaces `given` with `bound`, unless both make the same query in `frame`.
pub fn update(given: &mut Text, bound: Option<String>, frame: impl Fn(&str) -> String) {
    let Some(bound) = bound else { return };
    let analyze = |text: &str| Query::analyze(&frame(text), "query");
    if !transaction::attempt(|| Ok(analyze(given.as_str())?.is_same_as(&analyze(&bound)?))).unwrap_or(false) {
        *given = Text::trimmed(&bound);
    }
}

/// For a query that is the whole hidden view.
pub fn update_query(given: &mut Text, flow: &Flow) {
    update(given, Some(Query::of_view(flow.query).text()), str::to_owned);
}

/// No rename reaches the fields, but one may reach the tables and functions that it looks things up in.
pub fn update_file_query(given: &mut Text, dataset: &Dataset, flow: &Flow) {
    let Some(fields) = files::fields_table(dataset, flow) else { return };
    let select = Select::parse(&Query::of_view(flow.query).text());
    let bound = select.and_then(|it| it.subquery(0)).and_then(|mut it| it.subqueries.pop());
    update(given, bound.map(|(query, _)| query), |text| files::framed(fields, text, &["q.*".to_owned()]));
}
