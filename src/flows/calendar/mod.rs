//! The date dimension: a row for each day of a range, which fact flows extend. It has no flow of its own.

mod days;
mod kind;

pub use days::{Arguments, create};
pub use kind::Calendar;
