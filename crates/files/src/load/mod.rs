//! Reading many files for a flow: on several threads, in order, and each from where the last load stopped.

mod fingerprint;
mod pool;
mod reader;
mod rows;

pub use fingerprint::{fingerprint, stamp};
pub use pool::{Outbox, Part, Pool};
pub use reader::{Delivery, Ending, Job, Progress, Reader, Tail};
pub use rows::{Expected, Field, Rows};
