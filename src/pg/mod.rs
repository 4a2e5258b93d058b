//! Safe wrappers over the server: the only home of `unsafe` and of version differences.
//!
//! Every wrapper runs on the backend's one thread, inside a transaction. A server error unwinds through
//! them, and the abort that follows frees what they hold, so their destructors do nothing while unwinding.

mod cache;
mod call;
mod cells;
mod clock;
mod collation;
mod columnar;
mod compat;
mod convert;
pub mod ddl;
mod direct_writer;
mod domains;
pub mod errand;
pub mod foreign_scan;
mod index;
mod inheritance;
mod locator;
pub mod lock;
pub mod log_table;
pub mod lower;
mod makeup;
mod memory;
mod nodes;
pub mod notify;
mod out_of_memory;
pub mod policy;
mod query;
mod relation;
pub mod report;
mod row_set;
mod row_statistics;
mod scan;
pub mod session;
mod setting;
pub mod shared;
mod snapshot;
mod sorted_entries;
mod sql;
mod table_indexes;
pub mod thread;
mod time_zone;
pub mod timer;
pub mod transaction;
pub mod trigger;
mod tuple;
mod types;
mod value;
pub mod worker;
pub mod worker_channel;
pub mod worker_hooks;
pub mod worker_news;

pub use cache::{CatalogCache, Watch};
pub use call::{Call, Returned, enter};
pub use cells::{Converter, storable};
pub use clock::{Stamp, Timestamp};
pub use columnar::Packer;
pub use convert::{FromValue, Interval, ToValue};
pub use direct_writer::DirectWriter;
pub use index::{IndexProbe, Seek};
pub use locator::row_hash;
pub use memory::{Scratch, with_scratch_memory};
pub use pgrx::pg_sys::Oid;
pub use query::Query;
pub use relation::{Relation, RelationKind, Table};
pub use row_set::{Keeper, RowSet};
pub use session::Role;
pub use setting::Setting;
pub use snapshot::Snapshot;
pub use sql::{HeldTriggers, Sql};
pub use time_zone::TimeZone;
pub use tuple::{Digester, RowChange, RowId, Tuple};
pub use types::{Column, Comparator, Type};
pub use value::{Row, Scalar, Value};
pub use worker_news::Topic;

/// Lets a cancel or a shutdown through.
#[inline]
pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
    out_of_memory::end_if_exhausted();
}

/// How many bytes one hash table may hold before it must spill.
pub fn hash_memory_limit() -> usize {
    // SAFETY: reads two settings.
    unsafe { pgrx::pg_sys::get_hash_memory_limit() }
}

/// Raises an error if recursion has used up the stack.
fn check_stack_depth() {
    // SAFETY: only compares two addresses.
    unsafe { pgrx::pg_sys::check_stack_depth() }
}
