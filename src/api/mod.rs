//! The functions that `sql/` declares. Each reads its arguments, and calls the module that does the work.

mod define;
mod feed;
mod internal;
mod monitoring;
mod refresh;
mod schedule;
mod script;
mod storage;
