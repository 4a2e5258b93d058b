//! Fact tables: a query's rows, each with the surrogate keys of its dimensions' members.
//!
//! The view engine, or a watermark, says which rows came and went. They are sorted by key, their members are looked
//! up, and only what differs is written. A dimension's own changes then say which older facts must move.

mod arguments;
mod define;
pub mod follow;
mod inspect;
mod kind;
mod load;
mod members;
mod moves;
mod refresh;
mod script;
mod star;
mod watermark;
mod writer;

pub use arguments::{Arguments, parse_lookups};
pub use define::create;
pub use kind::Fact;

use crate::catalog::{Dataset, Flow};

fn flow_of(facts: &Dataset) -> Flow {
    Flow::of(facts).pop().expect("a fact table has a flow")
}
