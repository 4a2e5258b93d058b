//! Date dimensions as a [`Kind`].

use weir_core::script::{self, Name, Rename, Work};

use super::days::{self, Arguments};
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::flow::define::{self, CreateOptions};
use crate::flow::dimension::{Dimension, Members, SurrogateKey};
use crate::flow::findings::Visit;
use crate::flow::{ColumnChanges, Kind, Outcome, Profile, RefreshOptions, Run, declaration};
use crate::pg::RowSet;

pub const PROFILE: Profile = Profile {
    dataset_kind: "calendar",
    description: "a date dimension",
    label: "date dimension",
    statement: script::Kind::DateDimension,
    is_dimension: true,
    ..Profile::STREAMING_TABLE
};

pub struct Calendar;

impl Kind for Calendar {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn refresh(&self, _: &mut Dataset, _: &mut [Run], _: RefreshOptions) -> Result<Vec<Outcome>> {
        unreachable!("it has no flow")
    }

    fn explain(&self, dataset: &Dataset, _: &[Flow]) -> Result<String> {
        let table = dataset.table;
        Ok(format!(
            "{table} has a row for each day. It has no flow: the fact flows that look it up extend it."
        ))
    }

    fn verify(&self, dataset: &Dataset, _: &mut [Run], visit: Visit) -> Result {
        days::verify(dataset, visit)
    }

    fn declares(&self, work: &Work) -> bool {
        matches!(work, Work::Calendar { .. })
    }

    fn define(&self, work: Work, target: &Name, _: String, options: &CreateOptions) -> Result {
        let Work::Calendar { start_date, end_date } = work else { unreachable!("another kind's clause") };
        let target = define::target_name(&target.to_string())?;
        days::create(&target, Arguments { start_date, end_date }, options.if_exists).map(drop)
    }

    fn describe(&self, _: &Dataset, _: &Flow) -> Work {
        unreachable!("it has no flow")
    }

    fn describe_table(&self, dataset: &Dataset) -> Option<(Work, Vec<Rename>)> {
        let Arguments { start_date, end_date } = days::arguments(dataset);
        Some((Work::Calendar { start_date, end_date }, days::filled_columns(dataset)))
    }

    fn normalize(&self, work: &mut Work) -> Result {
        if let Work::Calendar { start_date, end_date } = work {
            [start_date, end_date].into_iter().for_each(|day| declaration::normalize_constant(day, "date"));
        }
        Ok(())
    }

    fn target_changed(&self, dataset: &mut Dataset, changes: &ColumnChanges) -> Result {
        days::follow_columns(dataset, changes)
    }

    fn dimension(&self, dataset: Dataset) -> Option<Result<Dimension>> {
        Some(days::keys(&dataset).and_then(|[number, date]| {
            let number = SurrogateKey::new(dataset.table, number)?;
            let members = Box::new(Self);
            Ok(Dimension { dataset, number, keys: vec![date], validity: vec![], is_calendar: true, members })
        }))
    }
}

impl Members for Calendar {
    fn add(&self, dataset: &Dataset, keys: &RowSet) -> Result {
        days::extend(dataset, keys)
    }
}
