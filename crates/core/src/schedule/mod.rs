//! When a schedule is next due. Times are microseconds since 2000, as the server counts them.

mod calendar;
mod cron;
mod period;
#[cfg(test)]
mod tests;
mod zone;

pub use calendar::SECOND;
pub use cron::{Cron, CronError};
pub use period::Period;
pub use zone::Zone;
