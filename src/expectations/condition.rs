//! Binding a condition to the columns that come in through a flow.
//!
//! A condition's hidden view selects it from one dummy row, which has the columns that it reads. The server then keeps
//! its functions, types and tables bound, and a refresh puts the real rows in place of the dummy.

use weir_core::sql::{Fragment, list, sql};

use crate::catalog::{Binding, Dataset, Expectation, Flow, graph};
use crate::error::{Error, Result, SqlState};
use crate::pg::{Column, Query, session, transaction};

/// What a condition calls the row.
const ALIAS: &str = "incoming";

/// The one column of a condition's query, which is never NULL.
pub(super) const IS_MET: &str = "is_met";

pub struct Condition {
    /// A `SELECT` of [`IS_MET`] that lacks its `FROM`.
    select: Fragment,
    /// The columns that it reads, as they were when it was bound.
    pub columns: Vec<Column>,
}

impl Condition {
    /// Reads the user's text, under the settings that it was written under.
    pub fn parse(dataset: &Dataset, expectation: &Expectation, incoming: &[Column]) -> Result<Query> {
        let owner = session::become_role(dataset.table.owner());
        expectation.settings.apply(&owner);
        let text = Fragment::from_user(&expectation.condition);
        let mut condition =
            Self { select: sql!("SELECT ({text}\n) IS TRUE AS {IS_MET}"), columns: incoming.to_vec() };
        let read = transaction::attempt(|| {
            // Analysing it as a bare `WHERE` refuses aggregates, and text that would close our parentheses.
            let filter = Self { select: sql!("SELECT"), columns: incoming.to_vec() };
            Query::analyze(sql!("{} WHERE {text}", filter.over(Column::null)), "condition")?;
            Ok(condition.analyze()?.columns_read())
        });
        let read = read.map_err(|error| match error.state {
            SqlState::ERRCODE_UNDEFINED_COLUMN if error.hint.is_none() => {
                error.hint(format!("The incoming columns are {}.", Column::list(incoming)))
            }
            _ => error,
        });
        let read = read.map_err(|error| of_expectation(expectation, error))?;
        condition.columns.retain(|column| read.contains(&column.name));
        condition.analyze()
    }

    /// Like [`Self::parse`], and gives the names of the incoming columns that it reads. The text may also call one by its
    /// alias, which is the second name of a pair.
    pub fn parse_with_aliases(
        dataset: &Dataset,
        expectation: &Expectation,
        incoming: &[Column],
        aliases: &[(String, String)],
    ) -> Result<(Query, Vec<String>)> {
        let find = |name: &str| incoming.iter().find(|column| column.name == name);
        let aliases: Vec<_> = aliases.iter().filter(|(_, alias)| find(alias).is_none()).collect();
        let query = Self::parse(dataset, expectation, incoming).or_else(|error| {
            let aliased = aliases.iter().filter_map(|(own, alias)| Some(find(own)?.named(alias)));
            let known: Vec<_> = incoming.iter().cloned().chain(aliased).collect();
            if known.len() > incoming.len() { Self::parse(dataset, expectation, &known) } else { Err(error) }
        })?;
        let own = |name: String| aliases.iter().find(|it| it.1 == name).map_or(name, |it| it.0.clone());
        let read = query.columns_read().into_iter().map(own).collect();
        Ok((query, read))
    }

    /// Takes the condition out of its hidden view's query. The text is valid under the current search path only.
    pub fn of(query: Query) -> Self {
        let columns = query.subquery_columns();
        Self { select: query.text_without_from(), columns }
    }

    /// A `SELECT` of [`IS_MET`], given SQL for the value of each of its columns.
    pub fn over(&self, mut value: impl FnMut(&Column) -> Fragment) -> Fragment {
        let row = list(self.columns.iter().map(|column| sql!("{} AS {}", value(column), column.ident())));
        sql!("{} FROM (SELECT {row}) {ALIAS}", self.select)
    }

    fn analyze(&self) -> Result<Query> {
        Query::analyze(self.over(Column::null), "condition")
    }
}

/// Puts the expectation's name into an error of its condition.
pub fn of_expectation(expectation: &Expectation, error: Error) -> Error {
    let message = format!("condition of expectation \"{}\": {}", expectation.name, error.message);
    Error { message, ..error }
}

/// Binds all the dataset's expectations to the flow, whose columns may have changed. Gives the columns that they read.
pub fn bind(dataset: &Dataset, flow: &Flow, incoming: &[Column]) -> Result<Vec<String>> {
    let (bindings, mut read) = (Binding::of(flow), Vec::new());
    for expectation in Expectation::of(dataset) {
        let binding = match bindings.iter().find(|binding| binding.expectation == expectation.id) {
            Some(binding) => bind_again(dataset, flow, &expectation, binding, incoming)?,
            None => bind_text(dataset, flow, &expectation, incoming, &[])?,
        };
        read.extend(binding.columns);
    }
    Ok(read)
}

pub fn bind_text(
    dataset: &Dataset,
    flow: &Flow,
    expectation: &Expectation,
    incoming: &[Column],
    aliases: &[(String, String)],
) -> Result<Binding> {
    let (query, read) = Condition::parse_with_aliases(dataset, expectation, incoming, aliases)?;
    for lookup in query.base_relations().into_iter().filter(|&table| table != dataset.table) {
        graph::require_independent(dataset, lookup)?;
    }
    Binding::insert(dataset, flow, expectation, &query, read)
}

/// Binds a condition to its columns' new types. It uses the hidden view, which has followed renames, and goes back to
/// the user's text only if a column is gone.
fn bind_again(
    dataset: &Dataset,
    flow: &Flow,
    expectation: &Expectation,
    binding: &Binding,
    incoming: &[Column],
) -> Result<Binding> {
    let find = |name: &String| incoming.iter().find(|column| column.name == *name);
    let Some(present) = binding.columns.iter().map(find).collect::<Option<Vec<_>>>() else {
        binding.delete();
        return bind_text(dataset, flow, expectation, incoming, &[]);
    };
    let _owner = flow.enter(dataset);
    let mut condition = Condition::of(Query::of_view(binding.query));
    let retype = |(now, bound): (&Column, &Column)| now.without_domain().named(&bound.name);
    let retyped: Vec<_> = present.into_iter().zip(&condition.columns).map(retype).collect();
    if retyped == condition.columns {
        return Ok(binding.clone());
    }
    condition.columns = retyped;
    transaction::attempt(|| condition.analyze().map(drop))
        .map_err(|error| of_expectation(expectation, error))?;
    binding.delete();
    Binding::insert(dataset, flow, expectation, &condition.analyze()?, binding.columns.clone())
}
