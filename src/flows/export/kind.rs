//! Exports as a [`Kind`].

use weir_core::script::{self, Name, Work};

use super::{Arguments, Definition, delivery, follow, refresh};
use crate::catalog::{Dataset, Flow, Input};
use crate::error::{Error, Result, SqlState};
use crate::flow::declaration::{self, require};
use crate::flow::define::{self, CreateOptions};
use crate::flow::findings::Visit;
use crate::flow::{ColumnChanges, Kind, Outcome, Profile, RefreshOptions, Run};
use crate::pg::Table;

pub const FLOW_KIND: &str = "export";
pub const PROFILE: Profile = Profile {
    dataset_kind: "export",
    flow_kinds: &[FLOW_KIND],
    description: "an export",
    label: "export",
    statement: script::Kind::Export,
    has_one_flow: true,
    takes_expectations: false,
    ..Profile::STREAMING_TABLE
};

pub struct Export;

impl Kind for Export {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn refresh(
        &self,
        dataset: &mut Dataset,
        runs: &mut [Run],
        options: RefreshOptions,
    ) -> Result<Vec<Outcome>> {
        let _owner = runs[0].flow.enter(dataset);
        Ok(vec![refresh::refresh(dataset, &mut runs[0], options.full)?])
    }

    fn explain(&self, dataset: &Dataset, flows: &[Flow]) -> Result<String> {
        Ok(refresh::explain(dataset, &flows[0]))
    }

    fn verify(&self, dataset: &Dataset, _: &mut [Run], _: Visit) -> Result {
        Err(Error::unsupported(format!("export {} cannot be verified", dataset.table))
            .hint("Load its folder with weir.create_file_flow, and compare that with the source."))
    }

    fn declares(&self, work: &Work) -> bool {
        matches!(work, Work::Export { .. })
    }

    fn define(&self, work: Work, target: &Name, _: String, options: &CreateOptions) -> Result {
        let Work::Export { source, files } = work else { unreachable!("another kind's clause") };
        let name = target.to_string();
        // `weir.create_export` would pick another name for the manifest, but a script needs the name that it declares.
        if Table::find(&define::target_name(&name)?).is_some_and(|it| Dataset::of(it).is_none()) {
            let message = format!("relation {name} already exists");
            return Err(Error::new(SqlState::ERRCODE_DUPLICATE_TABLE, message)
                .hint("Give the export a name that no table has."));
        }
        let arguments = Arguments { path: files.path, options: files.options.into() };
        super::create(&name, require(&source), arguments, options).map(drop)
    }

    fn describe(&self, _: &Dataset, flow: &Flow) -> Work {
        let Arguments { path, options } = flow.definition::<Definition>().arguments;
        let files =
            script::Files { path, format: None, options: options.as_object().cloned().unwrap_or_default() };
        Work::Export { source: declaration::source_name(flow), files }
    }

    fn follow_renames(&self, work: &mut Work, _: &Dataset, flow: &Flow) -> Result {
        if let Work::Export { files, .. } = work
            && let Some(chosen) = files.options.get_mut("columns")
        {
            *chosen = Input::of(flow).into_iter().find_map(|input| input.columns).into();
        }
        Ok(())
    }

    fn normalize(&self, work: &mut Work) -> Result {
        if let Work::Export { source, .. } = work {
            declaration::normalize_name(source);
        }
        Ok(())
    }

    fn takes_new_columns(&self, flow: &Flow, _: Table) -> bool {
        follow::takes_new_columns(flow)
    }

    fn source_changed(
        &self,
        dataset: &mut Dataset,
        flow: &mut Flow,
        _: Table,
        changes: &ColumnChanges,
    ) -> Result {
        follow::source_changed(dataset, flow, changes)
    }

    fn target_changed(&self, dataset: &mut Dataset, changes: &ColumnChanges) -> Result {
        follow::target_changed(dataset, changes)
    }

    fn before_drop(&self, dataset: &Dataset, flow: &Flow) {
        delivery::leave_folder(dataset, flow);
    }
}
