//! Expectations: conditions that each row is checked against on its way into a dataset.
//!
//! A condition is bound to each flow's incoming columns by [`bind`]. A [`Gate`] turns a flow's conditions into SQL
//! for its queries, and an `Inspection` counts their verdicts, quarantines, and fails the refresh.

mod condition;
mod gate;
mod inspection;

pub use condition::{Condition, bind, bind_text, of_expectation};
pub use gate::{Gate, ROW};
pub use inspection::{ExpectationCounts, RowsSeen, erase};

use crate::catalog::{Dataset, Expectation};

pub fn exist(dataset: &Dataset) -> bool {
    !Expectation::of(dataset).is_empty()
}
