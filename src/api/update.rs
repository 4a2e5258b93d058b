//! `sql/versions/`

use crate::catalog::{Dataset, Topic};
use crate::error::Result;
use crate::pg::Call;

crate::export!(finish_update);

/// Schedules have been failing since the library was installed, and needn't wait out their back-off.
fn finish_update(_: &Call) -> Result {
    Dataset::all().iter().for_each(|dataset| Topic::Dataset(dataset.id).announce());
    Ok(())
}
