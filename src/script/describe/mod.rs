//! Saying a dataset's declaration, with the names that things have now.
//!
//! The catalog keeps a flow's arguments as they were given, and its hidden view follows renames. The user's own text is
//! shown for as long as it means what the hidden view does, and the server's spelling from then on.

mod bound;
mod expectation;
mod fact;
mod history;

pub use expectation::condition;
use serde::Serialize;
use weir_core::script::{self, Command, Declaration, Dialect, Files, Kind, Name, Rename, Text, Work};
use weir_core::sql::Ident;

use super::{columns, find, kind_of, name_of, settings};
use crate::catalog::{Dataset, DatasetKind, Expectation, Flow, FlowKind, Input, schedule};
use crate::error::Result;
use crate::flows::source::source_of;
use crate::flows::{self, append, calendar, export, files, view};
use crate::pg::{Query, ToValue, session};

pub fn definition(dataset: &Dataset) -> Result<String> {
    let (table, controls) = (dataset.table, schedule::controls(dataset));
    let mut it = Declaration::new(kind_of(dataset), name_of(table));
    let of_conditions = expectation::renames(dataset);
    let describe = |flow: Option<&Flow>| {
        let work = flow.map_or_else(|| Ok(calendar(dataset)), |flow| present(dataset, flow))?;
        let mut renames = renames(dataset, flow);
        for (id, rename) in &of_conditions {
            if flow.is_some_and(|it| it.id == *id) && renames.iter().all(|it| it.0 != rename.0) {
                renames.push(rename.clone());
            }
        }
        Ok(script::Flow { name: flow.map(|it| it.name.clone()), work, renames, populate: true })
    };
    let stored = Flow::of(dataset);
    let mut flows = stored.iter().map(Some).map(describe).collect::<Result<Vec<_>>>()?;
    if it.kind == Kind::DateDimension {
        it.flow = Some(describe(None)?);
    } else if it.kind != Kind::StreamingTable || matches!(&stored[..], [only] if only.name == it.name.name) {
        it.flow = flows.pop();
    }
    if has_own_columns(dataset, &stored) {
        it.elements = columns::elements(table);
        let supplied = history::supplied_columns(dataset);
        it.elements.retain(|element| element.column().is_none_or(|name| !supplied.contains(&name)));
    }
    let comment = |name: String| settings::comment(table, Some(&name)).map(|text| (name, text));
    // A view's list names the query's columns, and a comment the table's.
    if it.kind == Kind::MaterializedView && it.flow.iter().all(|flow| flow.renames.is_empty()) {
        let names: Vec<_> = placed(dataset, stored.first()).into_iter().map(|it| it.0).collect();
        if names.iter().any(|name| comment(name.clone()).is_some()) {
            it.elements = names.iter().map(|name| Text(weir_core::sql::Fragment::of(Ident(name)))).collect();
        }
    }
    it.properties = script::Properties {
        comment: settings::comment(table, None),
        column_comments: it.elements.iter().filter_map(Text::column).filter_map(comment).collect(),
        has_change_feed: settings::has_change_feed(table).then_some(true),
    };
    let expectation = |it: &Expectation| script::Expectation {
        name: it.name.clone(),
        condition: condition(dataset, it),
        on_violation: word(it.on_violation),
    };
    it.expectations = Expectation::of(dataset).iter().map(expectation).collect();
    it.schedule = schedule::of(dataset).map(|it| {
        let needs_zone =
            weir_core::schedule::Cron::looks_like(&it.text) || it.time_zone != session::setting("TimeZone");
        script::Schedule { text: it.text, time_zone: needs_zone.then_some(it.time_zone) }
    });
    (it.time_limit, it.channel) =
        (controls.time_limit.map(|it| it.to_row().value(0).to_text()), controls.channel);
    Ok(script::print(&it, &flows, &is_same))
}

fn is_same(a: &Name, b: &Name) -> bool {
    a.name == b.name && find(a) == find(b)
}

/// An argument that is one of a few words.
fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|it| it.as_str().map(str::to_owned)).expect("it is a word")
}

/// Whether the flows alone would not make the table's columns.
fn has_own_columns(dataset: &Dataset, flows: &[Flow]) -> bool {
    let is_filled =
        |name: &String| flows.iter().flat_map(|it| placed(dataset, Some(it))).any(|it| it.1 == *name);
    let has_others = |own: &[String]| {
        dataset.table.columns().iter().any(|it| !own.contains(&it.name) && !is_filled(&it.name))
    };
    let is_declared = dataset.declaration.as_ref().is_some_and(|it| it.columns.is_some());
    match dataset.kind {
        DatasetKind::View | DatasetKind::Calendar | DatasetKind::Export => false,
        _ if is_declared || flows.is_empty() => true,
        DatasetKind::History => {
            has_others(&history::own_columns(dataset)) || history::has_other_types(dataset, flows)
        }
        DatasetKind::Fact => has_others(&[]) || flows[0].definition::<flows::fact::Definition>().is_declared,
        _ => {
            append::is_declared(dataset)
                || (flows.iter().all(|it| it.kind != FlowKind::File) && has_others(&[]))
        }
    }
}

pub(super) fn calendar(dataset: &Dataset) -> Work {
    let calendar::Arguments { start_date, end_date } = calendar::arguments(dataset);
    Work::Calendar { start_date, end_date }
}

fn source(flow: &Flow) -> Name {
    name_of(source_of(flow).expect("a flow of this kind has a source"))
}

fn text(given: Option<String>) -> Option<Text> {
    given.as_deref().map(Text::trimmed)
}

/// The flow's arguments as they were given, but for its source's name.
pub(super) fn given(dataset: &Dataset, flow: &Flow) -> Work {
    match flow.kind {
        FlowKind::Append => {
            let append::Arguments { query, on_update, once } = flows::arguments(flow);
            Work::Append { source: source(flow), query: text(query), on_update: word(on_update), once }
        }
        FlowKind::File => {
            let files::Arguments { path, format, options, query } = flows::arguments(flow);
            let options = options.as_object().cloned().unwrap_or_default();
            Work::Files { files: Files { path, format, options }, query: text(query) }
        }
        FlowKind::AutoCdc | FlowKind::Snapshot => Work::Cdc(Box::new(history::given(flow))),
        FlowKind::Export => {
            let export::Arguments { path, options } = flows::arguments(flow);
            let options = options.as_object().cloned().unwrap_or_default();
            Work::Export { source: source(flow), files: Files { path, format: None, options } }
        }
        FlowKind::Fact => Work::Facts(fact::given(dataset, flow)),
        FlowKind::View => Work::View {
            query: Text::trimmed(&Query::of_view(flow.query).text()),
            unwrapped_query: None,
            refresh_mode: word(view::refresh_mode(flow)),
        },
    }
}

fn present(dataset: &Dataset, flow: &Flow) -> Result<Work> {
    let mut work = given(dataset, flow);
    let _owner = bound::enter(dataset);
    match &mut work {
        Work::Append { query: Some(query), .. } => bound::update_query(query, flow),
        Work::Files { query: Some(query), .. } => bound::update_file_query(query, dataset, flow),
        Work::Export { files, .. } => {
            let read = Input::of(flow).into_iter().find_map(|input| input.columns);
            files.options.get_mut("columns").into_iter().for_each(|chosen| *chosen = read.clone().into());
        }
        Work::Cdc(cdc) => history::update(cdc, dataset, flow),
        Work::Facts(facts) => fact::update(facts, dataset, flow)?,
        _ => {}
    }
    Ok(work)
}

/// The flow as a script has it that was made with [`definition`].
pub(super) fn read_back(dataset: &Dataset, flow: &Flow) -> Result<Work> {
    let flow =
        script::Flow { name: None, work: present(dataset, flow)?, renames: Vec::new(), populate: true };
    let declaration =
        Declaration { flow: Some(flow), ..Declaration::new(kind_of(dataset), name_of(dataset.table)) };
    match script::parse(&script::print(&declaration, &[], &is_same), Dialect::Postgres)?
        .pop()
        .map(|it| it.command)
    {
        Some(Command::Declare(read)) => Ok(read.flow.expect("it was printed with one").work),
        _ => unreachable!("a declaration was printed"),
    }
}

/// Each column of the flow, or of a date dimension, and the table's name for it.
pub(super) fn placed(dataset: &Dataset, flow: Option<&Flow>) -> Vec<Rename> {
    let Some(flow) = flow else { return calendar::placed(dataset) };
    match flow.kind {
        FlowKind::Append => append::placed(flow),
        FlowKind::Export => Vec::new(),
        FlowKind::File => files::placed(dataset, flow),
        FlowKind::AutoCdc | FlowKind::Snapshot => history::placed(dataset, flow),
        FlowKind::View | FlowKind::Fact => {
            let lookups = (flow.kind == FlowKind::Fact)
                .then(|| flows::arguments::<flows::fact::Arguments>(flow).lookups);
            let own = flow.query.columns().into_iter().map(|column| column.name);
            let own = own.chain(lookups.into_iter().flatten().map(|lookup| lookup.name));
            own.zip(view::holders(dataset)).filter_map(|(own, holder)| Some((own, holder?.name))).collect()
        }
    }
}

pub(super) fn renames(dataset: &Dataset, flow: Option<&Flow>) -> Vec<Rename> {
    placed(dataset, flow).into_iter().filter(|(own, stored)| own != stored).collect()
}
