//! A streaming table without a flow, as a [`Kind`].

use weir_core::script::{Name, Work};

use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result};
use crate::flow::define::CreateOptions;
use crate::flow::findings::Visit;
use crate::flow::{Kind, Outcome, Profile, RefreshOptions, Run};

pub struct Declared;

impl Kind for Declared {
    fn profile(&self) -> &'static Profile {
        &Profile::STREAMING_TABLE
    }

    fn refresh(&self, _: &mut Dataset, _: &mut [Run], _: RefreshOptions) -> Result<Vec<Outcome>> {
        unreachable!("it has no flow")
    }

    fn explain(&self, dataset: &Dataset, _: &[Flow]) -> Result<String> {
        Ok(format!("{} has no flow, so a refresh leaves it as it is.", dataset.table))
    }

    fn verify(&self, dataset: &Dataset, _: &mut [Run], _: Visit) -> Result {
        Err(Error::wrong_state(format!("{} cannot be recomputed", dataset.table)).detail("It has no flow."))
    }

    fn declares(&self, _: &Work) -> bool {
        false
    }

    fn define(&self, _: Work, _: &Name, _: String, _: &CreateOptions) -> Result {
        unreachable!("it has no clause")
    }

    fn describe(&self, _: &Dataset, _: &Flow) -> Work {
        unreachable!("it has no flow")
    }

    fn can_change_kind(&self, _: &Dataset) -> bool {
        true
    }
}
