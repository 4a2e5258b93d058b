//! A table that rows are only appended to. Flows of several kinds can share one, so the table's part is here.
//!
//! Each flow sends its rows to a [`Sink`], which takes them through the expectations to the writer. In a full refresh
//! the sink gathers the rows of all the flows, and only what differs from the table is written.

mod rebuild;
mod refresh;
pub mod retract;
mod sink;
mod target;

pub use rebuild::count;
pub use refresh::{Appender, Unverifiable, appender_of, explain, refresh, verify};
pub use sink::{Route, Sink};
pub use target::{PROFILE, is_declared, target};
