//! The tables of `sql/01_catalog.sql` as owned structs, and the private objects that belong to their rows.

mod dataset;
mod expectation;
mod feed;
mod flow;
pub mod graph;
mod input;
pub mod lookups;
mod object_lock;
pub mod objects;
pub mod readiness;
pub mod schedule;
mod stamp;
pub mod stored;
mod table;
mod topic;
pub mod version;

pub use dataset::{Dataset, Declaration};
pub use expectation::{Binding, Expectation, OnViolation};
pub use feed::{Feed, RING, Segment};
pub use flow::Flow;
pub use input::{Cursor, Input};
pub use object_lock::Object;
pub use schedule::Schedule;
pub use stamp::Stamp;
pub use topic::Topic;
