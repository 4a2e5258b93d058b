//! The declaration of an AUTO CDC or a snapshot flow.

use weir_core::script::deparsed::{self, Select};
use weir_core::script::{Cdc, Columns, Text};
use weir_core::sql::{Fragment, Ident, sql};

use super::arguments::{Arguments, INFERRED};
use super::kind::AUTO_CDC;
use super::query::{IS_DELETE, IS_TRUNCATE, SEQUENCE};
use super::shape::{Definition, Field, Origin, Shape};
use crate::catalog::{Dataset, Flow};
use crate::flow::TableColumns;
use crate::flow::declaration::{self, text};
use crate::flow::source::{self, incoming_columns};
use crate::pg::Query;

/// The declaration as the user gave it. [`update`] then follows the renames since.
pub fn given(flow: &Flow) -> Cdc {
    let it: Arguments = flow.definition::<Definition>().arguments;
    let validity = it.validity().filter(|_| it.start_column.is_some() || it.end_column.is_some());
    Cdc {
        source: (flow.kind == AUTO_CDC).then(|| declaration::source_name(flow)),
        query: text(it.query),
        once: it.once,
        keys: it.keys,
        ignore_null_updates: it.ignore_null_updates,
        apply_as_delete: text(it.apply_as_delete),
        apply_as_truncate: text(it.apply_as_truncate),
        sequence_by: text(it.sequence_by.or(it.version)),
        columns: it.columns.map(Columns::Only).or(it.except_columns.map(Columns::Except)),
        scd_type: it.scd_type,
        track_history: it.track_history.map(Columns::Only).or(it.track_history_except.map(Columns::Except)),
        surrogate_key: it.surrogate_key,
        validity,
    }
}

pub fn table_columns(dataset: &Dataset, flows: &[Flow]) -> TableColumns {
    let Shape { validity, surrogate_key, owns_sequence_type, .. } = dataset.definition();
    let validity = validity.map(Vec::from).unwrap_or_default();
    TableColumns {
        are_chosen: flows.first().is_some_and(|first| has_other_types(dataset, first)),
        added: validity.iter().cloned().chain(surrogate_key).chain([INFERRED.to_owned()]).collect(),
        undeclarable: if owns_sequence_type { validity } else { Vec::new() },
    }
}

/// Whether the first flow would give a new table other columns.
fn has_other_types(dataset: &Dataset, first: &Flow) -> bool {
    let shape: Shape = dataset.definition();
    let (incoming, filled) =
        (incoming_columns(dataset, first).unwrap_or_default(), shape.filled_by(&first.definition()));
    let differs = |(own, stored): &(String, String)| {
        let pair = incoming.iter().find(|it| it.name == *own).zip(dataset.table.column(stored).ok());
        pair.is_some_and(|(given, stored)| !given.without_domain().has_type_of(&stored.without_domain()))
    };
    filled.len() < shape.columns.len() || filled.iter().any(differs)
}

pub fn update(it: &mut Cdc, dataset: &Dataset, flow: &Flow) {
    update_lists(it, dataset, flow);
    let Some(select) = Select::parse(&Query::of_view(flow.query).text()) else { return };
    if it.source.is_some() { update_stream(it, flow, &select) } else { update_snapshot(it, &select) }
}

fn update_lists(it: &mut Cdc, dataset: &Dataset, flow: &Flow) {
    let (shape, definition): (Shape, Definition) = (dataset.definition(), flow.definition());
    let own_name = |field: &Field| definition.column_for(field).cloned();
    it.keys = shape.keys().iter().filter_map(own_name).collect();
    let selected: Vec<_> = shape.filled_by(&definition).into_iter().map(|(own, _)| own).collect();
    let incoming = incoming_columns(dataset, flow).unwrap_or_default().into_iter().map(|column| column.name);
    let except = |names: Vec<String>| (!names.is_empty()).then_some(Columns::Except(names));
    it.columns = match it.columns {
        _ if it.source.is_none() => None,
        Some(Columns::Only(_)) => Some(Columns::Only(selected)),
        _ => except(incoming.filter(|name| !selected.contains(name)).collect()),
    };
    let attributes = shape.columns[shape.key_count..].iter();
    it.track_history = match it.track_history {
        _ if shape.validity.is_none() => None,
        Some(Columns::Only(_)) => {
            Some(Columns::Only(attributes.filter(|it| it.is_tracked).filter_map(own_name).collect()))
        }
        _ => except(attributes.filter(|it| !it.is_tracked).filter_map(own_name).collect()),
    };
    let default = Arguments { scd_type: 2, ..Default::default() }.validity();
    it.validity = shape.validity.clone().filter(|_| shape.validity != default);
    it.surrogate_key = shape.surrogate_key.clone();
}

/// The hidden view is `SELECT columns, sequence, conditions FROM source or (query), metadata`.
fn update_stream(it: &mut Cdc, flow: &Flow, select: &Select) {
    let Some(table) = source::source_of(flow).map(|table| table.qualified()) else { return };
    let origin = flow.definition::<Definition>().origin;
    let (mut from, mut alias) = (Fragment::of(&table), &table.name);
    if let Some((given, (query, then))) = it.query.as_mut().zip(select.subqueries.first()) {
        let frame = |text: &Fragment| sql!("({text}) AS {}", Ident(&table.name));
        declaration::update(given, Some(Fragment::from_server(query.clone())), |text| {
            sql!("SELECT FROM {}", frame(text))
        });
        (from, alias) = (frame(&given.0), then);
    }
    let metadata = select.subqueries.last().filter(|_| origin.is_mirror());
    if let Some((query, alias)) = metadata {
        from += sql!(", ({}) AS {}", Fragment::from_server(query.clone()), Ident(alias));
    }
    let rebind = |text: String| {
        let text = deparsed::rebind(&text, alias, Some(&table.name), &[])?;
        deparsed::rebind(&text, metadata.map_or("", |it| &it.1), None, &[]).map(Fragment::from_server)
    };
    for (given, name) in [(&mut it.apply_as_delete, IS_DELETE), (&mut it.apply_as_truncate, IS_TRUNCATE)] {
        let condition = select.output(name).and_then(deparsed::strip_is_true).and_then(rebind);
        given.iter_mut().for_each(|it| {
            declaration::update(it, condition.clone(), |text| sql!("SELECT ({text}) IS TRUE FROM {from}"))
        });
    }
    if let Some(given) = it.sequence_by.as_mut().filter(|_| origin == Origin::Log) {
        let parts = |text: &str| deparsed::row_parts(text).unwrap_or_else(|| text.to_owned());
        let sequence = select.output(SEQUENCE).map(parts).and_then(rebind);
        let composite = flow.query.column(SEQUENCE).ok().filter(|it| !it.data_type.fields().is_empty());
        let cast = composite.map(|it| sql!("::{}", it.type_name())).unwrap_or_default();
        declaration::update(given, sequence, |text| {
            sql!("SELECT ROW({}){cast} FROM {from}", Fragment::from_user(parts(text)))
        });
    }
}

/// The hidden view is `SELECT * FROM (SELECT version) LEFT JOIN (SELECT columns FROM (query) snapshot)`, where a
/// version that reads the columns is the highest of them.
fn update_snapshot(it: &mut Cdc, select: &Select) {
    let Some(given) = &mut it.query else { return };
    let query = select.subquery(1).and_then(|mut rows| rows.subqueries.pop());
    declaration::update(given, query.map(|it| Fragment::from_server(it.0)), |text| {
        sql!("SELECT FROM ({text}) snapshot")
    });
    let version = select.subquery(0).and_then(|mut it| it.outputs.pop()).map(|(version, _)| {
        let inside = version.strip_prefix('(').and_then(|it| it.strip_suffix(')')).and_then(Select::parse);
        let highest = inside.filter(|it| it.subqueries.iter().any(|(_, alias)| alias == "snapshot"));
        let expression = highest.and_then(|mut it| it.outputs.pop());
        let rebound = expression.and_then(|it| deparsed::rebind(&it.0, "snapshot", Some("snapshot"), &[]));
        Fragment::from_server(rebound.unwrap_or(version))
    });
    let frame = |text: &Fragment| sql!("SELECT ({text}) AS version FROM ({}) snapshot", *given);
    it.sequence_by.iter_mut().for_each(|it| declaration::update(it, version.clone(), frame));
}

pub fn arguments(it: Cdc) -> Arguments {
    let sql = |text: Option<Text>| text.map(|text| text.to_string());
    let split = |columns| match columns {
        Some(Columns::Only(names)) => (Some(names), None),
        Some(Columns::Except(names)) => (None, Some(names)),
        None => (None, None),
    };
    let ((columns, except_columns), (track_history, track_history_except)) =
        (split(it.columns), split(it.track_history));
    let (sequence_by, version) =
        if it.source.is_some() { (sql(it.sequence_by), None) } else { (None, sql(it.sequence_by)) };
    let (start_column, end_column) = it.validity.map(Into::into).unzip();
    Arguments {
        keys: it.keys,
        scd_type: it.scd_type,
        sequence_by,
        version,
        apply_as_delete: sql(it.apply_as_delete),
        apply_as_truncate: sql(it.apply_as_truncate),
        columns,
        except_columns,
        track_history,
        track_history_except,
        ignore_null_updates: it.ignore_null_updates,
        query: sql(it.query),
        surrogate_key: it.surrogate_key,
        once: it.once,
        start_column,
        end_column,
    }
}
