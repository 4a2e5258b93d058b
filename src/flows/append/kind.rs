//! Append flows as a [`Kind`].

use weir_core::script::{Name, Rename, Work};

use super::{Arguments, Definition, OnUpdate, follow, read};
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::flow::appended::{self, Appender, Sink, Unverifiable};
use crate::flow::declaration::{self, require};
use crate::flow::define::{self, CreateOptions};
use crate::flow::findings::{Visit, volatile_columns};
use crate::flow::{ColumnChanges, Kind, Outcome, Profile, RefreshOptions, Run, TableColumns, source};
use crate::pg::Table;
use crate::writer::Written;

pub const FLOW_KIND: &str = "append";
const PROFILE: Profile = Profile { flow_kinds: &[FLOW_KIND], ..appended::PROFILE };

pub struct Append;

impl Kind for Append {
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

    fn filled_columns(&self, _: &Dataset, flow: &Flow) -> Vec<Rename> {
        flow.definition::<Definition>().column_map
    }

    fn declares(&self, work: &Work) -> bool {
        matches!(work, Work::Append { .. })
    }

    fn define(&self, work: Work, target: &Name, name: String, options: &CreateOptions) -> Result {
        let Work::Append { source, query, on_update, once } = work else {
            unreachable!("another kind's clause")
        };
        let target = define::target_name(&target.to_string())?;
        let query = query.map(|it| it.to_string());
        let arguments = Arguments { query, on_update: OnUpdate::named(&on_update)?, once };
        super::create(&target, require(&source), Some(name), arguments, options).map(drop)
    }

    fn describe(&self, _: &Dataset, flow: &Flow) -> Work {
        let Arguments { query, on_update, once } = flow.definition::<Definition>().arguments;
        let (query, on_update) = (declaration::text(query), declaration::word(on_update));
        Work::Append { source: declaration::source_name(flow), query, on_update, once }
    }

    fn follow_renames(&self, work: &mut Work, _: &Dataset, flow: &Flow) -> Result {
        if let Work::Append { query: Some(query), .. } = work {
            declaration::update_query(query, flow);
        }
        Ok(())
    }

    fn normalize(&self, work: &mut Work) -> Result {
        if let Work::Append { source, .. } = work {
            declaration::normalize_name(source);
        }
        Ok(())
    }

    fn table_columns(&self, dataset: &Dataset, _: &[Flow]) -> TableColumns {
        TableColumns { are_chosen: appended::is_declared(dataset), ..TableColumns::default() }
    }

    fn takes_new_columns(&self, flow: &Flow, source: Table) -> bool {
        follow::takes_new_columns(flow, source)
    }

    fn source_changed(
        &self,
        dataset: &mut Dataset,
        flow: &mut Flow,
        source: Table,
        changes: &ColumnChanges,
    ) -> Result {
        follow::source_changed(dataset, flow, source, changes)
    }

    fn target_changed(&self, dataset: &mut Dataset, changes: &ColumnChanges) -> Result {
        follow::target_changed(dataset, changes);
        Ok(())
    }

    fn can_change_kind(&self, dataset: &Dataset) -> bool {
        Flow::of(dataset).is_empty()
    }
}

impl Appender for Append {
    fn send(&self, dataset: &Dataset, run: &mut Run, sink: &mut Sink, _: RefreshOptions) -> Result<Outcome> {
        read::refresh(dataset, run, sink)
    }

    fn explain_flow(&self, dataset: &Dataset, flow: &Flow) -> Result<String> {
        let update = match flow.definition::<Definition>().arguments.on_update {
            OnUpdate::Error => "fails the refresh",
            OnUpdate::Ignore => "is ignored",
            OnUpdate::Append => "is appended too",
        };
        let (source, query) = (source::source_of(flow).expect("it has one"), read::query(dataset, flow)?);
        Ok(format!(
            "appends the new rows of {source} incrementally. An update {update}, and a delete is ignored:\n\n{query};"
        ))
    }

    fn unverifiable(&self, _: &Dataset, Run { flow, sources }: &Run) -> Unverifiable {
        let (Definition { arguments, column_map, .. }, source) = (flow.definition(), sources[0].table());
        let skips_changes = source::is_finished(flow) || arguments.on_update == OnUpdate::Ignore;
        Unverifiable {
            columns: volatile_columns(flow, &[source], &column_map),
            rows: skips_changes
                .then(|| format!("Flow \"{}\" doesn't follow all changes of {source}.", flow.name)),
        }
    }

    fn would_double(&self, flow: &Flow, rebuilt: Table, written: Written) -> Result<bool> {
        read::would_double(flow, rebuilt, written)
    }
}
