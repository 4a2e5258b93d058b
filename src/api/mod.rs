//! The functions that `sql/` declares. Each reads its arguments and hands over.

mod export;
mod feed;
mod files;
mod history;
mod kinds;
mod observe;
mod refresh;
mod schedule;
mod script;
mod star;
mod storage;
mod streaming;
mod triggers;
mod update;
mod view;
