//! Shows a pipeline to people: as a graph in text, and as one page of HTML.
//!
//! Names and errors are users' text, and stay text in every format.

mod charts;
mod data;
mod diagram;
pub mod figures;
pub mod graph;
mod html;
mod labels;
mod layout;
mod page;
#[cfg(test)]
mod tests;

pub use data::{Dataset, Expectation, Failure, Node, Outcome, Pipeline, Report, RowCount, Run};
pub use page::page;
