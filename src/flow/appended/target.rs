//! An appended table as a dataset.

use weir_core::sql::QualifiedName;

use crate::catalog::{Dataset, readiness};
use crate::error::Result;
use crate::flow::{Profile, define, table};
use crate::pg::lock::Mode;
use crate::pg::{RelationKind, Snapshot, Table};

/// What the kinds that write into such a table have in common.
pub const PROFILE: Profile = Profile {
    dataset_kind: "append",
    description: "a table that rows are appended to",
    keeps_past_values: true,
    is_append_only: true,
    ..Profile::STREAMING_TABLE
};

/// An appended table's dataset definition.
#[derive(serde::Serialize, serde::Deserialize)]
struct Definition {
    /// Whether the user chose its columns, and not its flows.
    is_declared: bool,
}

/// The appended table of this name, locked. A missing one is created, with no columns.
pub fn target(name: &QualifiedName) -> Result<Dataset> {
    readiness::prepare_for_definition()?;
    if let Some(dataset) = define::existing(name, &PROFILE)? {
        return Ok(dataset);
    }
    let is_declared = !define::lacks_columns(name);
    let table = Table::find(name).map_or_else(|| define::create_table(name, &[], None), Ok)?;
    let members = table.leaves(Mode::AccessShare).into_iter();
    members.filter(|member| member.kind() == RelationKind::Table).for_each(table::ensure_replica_identity);
    let _fresh = Snapshot::fresh();
    Ok(Dataset::insert(table, PROFILE.dataset_kind, &Definition { is_declared }))
}

pub fn is_declared(dataset: &Dataset) -> bool {
    dataset.definition::<Definition>().is_declared
}
