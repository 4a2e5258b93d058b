//! The tables of `sql/01_catalog.sql` as owned structs, and the private objects that belong to their rows.

mod dataset;
pub mod ended_feed;
mod expectation;
mod feed;
mod flow;
pub mod graph;
mod input;
pub mod lookups;
pub mod objects;
pub mod readiness;
mod rows;
pub mod schedule;
pub mod stored;
pub mod version;

pub use dataset::{Dataset, Declaration};
pub use expectation::{Binding, Expectation, OnViolation};
pub use feed::{Feed, RING, Segment};
pub use flow::Flow;
pub use input::{Cursor, Input};
pub use schedule::Schedule;
