//! Fact tables as a [`Kind`].

use weir_core::script::{Name, Rename, Work};

use super::arguments::Definition;
use super::moves::ReferringFacts;
use super::{follow, inspect, refresh, script};
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::flow::define::{self, CreateOptions};
use crate::flow::dimension::References;
use crate::flow::findings::Visit;
use crate::flow::{
    ColumnChanges, Kind, Outcome, Profile, RefreshOptions, Run, TableColumns, declaration, engine,
};
use crate::pg::Table;

pub const FLOW_KIND: &str = "fact";
pub const PROFILE: Profile = Profile {
    dataset_kind: "fact",
    flow_kinds: &[FLOW_KIND],
    description: "a fact table",
    label: "fact table",
    has_one_flow: true,
    is_derived: true,
    looks_up_dimensions: true,
    ..Profile::STREAMING_TABLE
};

pub struct Fact;

impl Kind for Fact {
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
        Ok(vec![refresh::refresh(dataset, &mut runs[0], options)?])
    }

    fn explain(&self, dataset: &Dataset, flows: &[Flow]) -> Result<String> {
        inspect::explain(dataset, &flows[0])
    }

    fn verify(&self, dataset: &Dataset, runs: &mut [Run], visit: Visit) -> Result {
        inspect::verify(dataset, &runs[0].flow, visit)
    }

    fn equals_query(&self, dataset: &Dataset) -> bool {
        Flow::of(dataset).iter().all(|flow| flow.definition::<Definition>().watermark.is_none())
    }

    fn may_recompute(&self, flow: &Flow) -> bool {
        engine::may_recompute(flow)
    }

    fn filled_columns(&self, dataset: &Dataset, flow: &Flow) -> Vec<Rename> {
        let lookups = flow.definition::<Definition>().arguments.lookups;
        engine::filled_columns(dataset, flow, lookups.into_iter().map(|lookup| lookup.name).collect())
    }

    fn declares(&self, work: &Work) -> bool {
        matches!(work, Work::Facts(_))
    }

    fn define(&self, work: Work, target: &Name, name: String, options: &CreateOptions) -> Result {
        let Work::Facts(facts) = work else { unreachable!("another kind's clause") };
        let target = define::target_name(&target.to_string())?;
        super::create(&target, Some(name), script::arguments(facts), options).map(drop)
    }

    fn describe(&self, dataset: &Dataset, flow: &Flow) -> Work {
        Work::Facts(script::given(dataset, flow))
    }

    fn follow_renames(&self, work: &mut Work, dataset: &Dataset, flow: &Flow) -> Result {
        if let Work::Facts(facts) = work { script::update(facts, dataset, flow) } else { Ok(()) }
    }

    fn normalize(&self, work: &mut Work) -> Result {
        if let Work::Facts(facts) = work {
            facts.lookups.iter_mut().for_each(|lookup| declaration::normalize_name(&mut lookup.dimension));
            facts.lookback.iter_mut().for_each(|it| declaration::normalize_constant(it, "interval"));
        }
        Ok(())
    }

    fn table_columns(&self, _: &Dataset, flows: &[Flow]) -> TableColumns {
        let are_chosen = flows.iter().any(|flow| flow.definition::<Definition>().is_declared);
        TableColumns { are_chosen, ..TableColumns::default() }
    }

    fn query_retyped(&self, dataset: &mut Dataset, flow: &mut Flow) -> Result {
        follow::query_retyped(dataset, flow)
    }

    fn target_changed(&self, dataset: &mut Dataset, changes: &ColumnChanges) -> Result {
        follow::target_changed(dataset, changes)
    }

    fn references_to(&self, dimension: Table) -> Result<Option<Box<dyn References>>> {
        Ok(ReferringFacts::of(dimension)?.map(|facts| Box::new(facts) as _))
    }
}
