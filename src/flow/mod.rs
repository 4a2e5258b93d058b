//! The interface that every kind of flow implements, and the parts that the kinds share.
//!
//! Start with [`Kind`]. Nothing here names a particular kind: [`kinds`] finds one by what the catalog says.

pub mod appended;
mod column_changes;
pub mod column_names;
pub mod declaration;
pub mod define;
pub mod dimension;
pub mod engine;
pub mod expect;
pub mod fillfactor;
pub mod findings;
pub mod keyed;
mod kind;
pub mod kinds;
pub mod locks;
pub mod notifications;
pub mod order;
mod run;
pub mod source;
pub mod table;
pub mod text;

pub use column_changes::{ColumnChanges, broken};
pub use kind::{Kind, Profile, TableColumns};
pub use run::{Outcome, RefreshOptions, Run, Source, Strategy, data_loss};
