//! File flows as a [`Kind`].

use weir_core::script::{self, Name, Rename, Work};
use weir_core::sql::{Fragment, sql};

use super::source::{Arguments, FLOW_KIND, FileSource, file_flows};
use super::{ledger, load, query, schema};
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::flow::appended::{self, Appender, Sink, Unverifiable};
use crate::flow::define::{self, CreateOptions};
use crate::flow::findings::Visit;
use crate::flow::{ColumnChanges, Kind, Outcome, Profile, RefreshOptions, Run, declaration};
use crate::pg::{Column, Query};

const PROFILE: Profile = Profile { flow_kinds: &[FLOW_KIND], reads_files: true, ..appended::PROFILE };

pub struct Files;

impl Kind for Files {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn refresh(
        &self,
        dataset: &mut Dataset,
        runs: &mut [Run],
        options: RefreshOptions,
    ) -> Result<Vec<Outcome>> {
        appended::refresh(dataset, runs, options)
    }

    fn explain(&self, dataset: &Dataset, flows: &[Flow]) -> Result<String> {
        appended::explain(dataset, flows)
    }

    fn verify(&self, dataset: &Dataset, runs: &mut [Run], visit: Visit) -> Result {
        appended::verify(dataset, runs, visit)
    }

    fn appender(&self) -> Option<&dyn Appender> {
        Some(self)
    }

    fn reads_row_by_row(&self, _: &Flow) -> bool {
        true
    }

    fn incoming_columns(&self, dataset: &Dataset, flow: &Flow) -> Option<Vec<Column>> {
        schema::incoming_columns(dataset, flow)
    }

    fn filled_columns(&self, dataset: &Dataset, flow: &Flow) -> Vec<Rename> {
        schema::filled_columns(dataset, flow)
    }

    fn declares(&self, work: &Work) -> bool {
        matches!(work, Work::Files { .. })
    }

    fn define(&self, work: Work, target: &Name, name: String, options: &CreateOptions) -> Result {
        let Work::Files { files, query } = work else { unreachable!("another kind's clause") };
        let script::Files { path, format, options: given } = files;
        let arguments =
            Arguments { path, format, options: given.into(), query: query.map(|it| it.to_string()) };
        let target = define::target_name(&target.to_string())?;
        super::define::create(&target, Some(name), arguments, options).map(drop)
    }

    fn describe(&self, _: &Dataset, flow: &Flow) -> Work {
        let Arguments { path, format, options, query } = Arguments::of(flow);
        let options = options.as_object().cloned().unwrap_or_default();
        Work::Files { files: script::Files { path, format, options }, query: declaration::text(query) }
    }

    /// Fields of files are never renamed, but the tables and functions that the query uses may be.
    fn follow_renames(&self, work: &mut Work, dataset: &Dataset, flow: &Flow) -> Result {
        if let (Work::Files { query: Some(given), .. }, Some(fields)) =
            (work, schema::fields_table(dataset, flow))
        {
            let select = script::deparsed::Select::parse(&Query::of_view(flow.query).text());
            let bound = select.and_then(|it| it.subquery(0)).and_then(|mut it| it.subqueries.pop());
            let frame = |text: &Fragment| query::view_text(fields, text, &[sql!("q.*")]);
            declaration::update(given, bound.map(|(query, _)| Fragment::from_server(query)), frame);
        }
        Ok(())
    }

    fn target_changed(&self, dataset: &mut Dataset, changes: &ColumnChanges) -> Result {
        file_flows(dataset).for_each(|mut flow| schema::target_changed(dataset, &mut flow, changes));
        Ok(())
    }

    fn before_drop(&self, _: &Dataset, flow: &Flow) {
        ledger::forget(flow);
        if let Some(mut dataset) = Dataset::with_id(flow.dataset)
            && let Some(fields) = schema::fields_table(&dataset, flow)
        {
            dataset.drop_state_table(fields);
        }
    }
}

impl Appender for Files {
    fn send(
        &self,
        dataset: &Dataset,
        run: &mut Run,
        sink: &mut Sink,
        options: RefreshOptions,
    ) -> Result<Outcome> {
        let source = FileSource::new(&Arguments::of(&run.flow))?;
        let source = FileSource { is_scheduled: options.is_scheduled, ..source };
        load::refresh(dataset, &mut run.flow, &source, sink)
    }

    fn explain_flow(&self, _: &Dataset, flow: &Flow) -> Result<String> {
        let Arguments { path, query, .. } = Arguments::of(flow);
        let shaping = query.map(|query| format!(" Their rows go through:\n\n{query};")).unwrap_or_default();
        Ok(format!(
            "lists {path}, and loads the files and the ends of files that weir.files doesn't have yet.{shaping}"
        ))
    }

    fn unverifiable(&self, dataset: &Dataset, _: &Run) -> Unverifiable {
        let mut columns: Vec<_> = dataset.table.columns().into_iter().map(|column| column.name).collect();
        columns.retain(|name| name != schema::RESCUED && schema::is_own(name));
        Unverifiable { columns, rows: None }
    }
}
