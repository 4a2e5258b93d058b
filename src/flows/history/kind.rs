//! History tables as a [`Kind`].

use weir_core::script::{Name, Rename, Work};

use super::inferred;
use super::shape::Shape;
use super::{follow, inspect, refresh, script};
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::flow::declaration::{self, require};
use crate::flow::define::{self, CreateOptions};
use crate::flow::dimension::Dimension;
use crate::flow::findings::Visit;
use crate::flow::{ColumnChanges, Kind, Outcome, Profile, RefreshOptions, Run, TableColumns};
use crate::pg::Table;

pub const AUTO_CDC: &str = "auto cdc";
pub const SNAPSHOT: &str = "snapshot";
pub const PROFILE: Profile = Profile {
    dataset_kind: "history",
    flow_kinds: &[AUTO_CDC, SNAPSHOT],
    description: "a type 1 or type 2 table",
    keeps_past_values: true,
    is_dimension: true,
    ..Profile::STREAMING_TABLE
};

pub struct History;

impl Kind for History {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn refresh(
        &self,
        dataset: &mut Dataset,
        runs: &mut [Run],
        options: RefreshOptions,
    ) -> Result<Vec<Outcome>> {
        refresh::refresh(dataset, runs, options)
    }

    fn explain(&self, dataset: &Dataset, flows: &[Flow]) -> Result<String> {
        inspect::explain(dataset, flows)
    }

    fn verify(&self, dataset: &Dataset, runs: &mut [Run], visit: Visit) -> Result {
        inspect::verify(dataset, runs, visit)
    }

    fn reads_row_by_row(&self, flow: &Flow) -> bool {
        flow.kind == AUTO_CDC
    }

    fn filled_columns(&self, dataset: &Dataset, flow: &Flow) -> Vec<Rename> {
        dataset.definition::<Shape>().filled_by(&flow.definition())
    }

    fn declares(&self, work: &Work) -> bool {
        matches!(work, Work::Cdc(_))
    }

    fn define(&self, work: Work, target: &Name, name: String, options: &CreateOptions) -> Result {
        let Work::Cdc(cdc) = work else { unreachable!("another kind's clause") };
        let (target, source) = (define::target_name(&target.to_string())?, cdc.source.as_ref().map(require));
        super::create(&target, source, Some(name), script::arguments(*cdc), options).map(drop)
    }

    fn describe(&self, _: &Dataset, flow: &Flow) -> Work {
        Work::Cdc(Box::new(script::given(flow)))
    }

    fn follow_renames(&self, work: &mut Work, dataset: &Dataset, flow: &Flow) -> Result {
        if let Work::Cdc(cdc) = work {
            script::update(cdc, dataset, flow);
        }
        Ok(())
    }

    fn normalize(&self, work: &mut Work) -> Result {
        if let Work::Cdc(cdc) = work {
            cdc.source.iter_mut().for_each(declaration::normalize_name);
        }
        Ok(())
    }

    fn table_columns(&self, dataset: &Dataset, flows: &[Flow]) -> TableColumns {
        script::table_columns(dataset, flows)
    }

    fn takes_new_columns(&self, flow: &Flow, source: Table) -> bool {
        flow.kind == AUTO_CDC && follow::takes_new_columns(flow, source)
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
        follow::target_changed(dataset, changes)
    }

    fn dimension(&self, dataset: Dataset) -> Option<Result<Dimension>> {
        Some(inferred::dimension(dataset))
    }
}
