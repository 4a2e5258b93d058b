//! The one trait that a kind of flow implements, and the facts that it declares about itself.

use weir_core::script::{self, Name, Rename, Work};

use super::appended::Appender;
use super::define::CreateOptions;
use super::dimension::{Dimension, References};
use super::findings::Visit;
use super::{ColumnChanges, Outcome, RefreshOptions, Run, source};
use crate::catalog::{Dataset, Flow};
use crate::error::Result;
use crate::pg::{Column, Table};

/// What other code needs to know of a kind. Such code tests these fields, and never the kind's name.
pub struct Profile {
    /// What the catalog calls its datasets. Kinds whose flows can write into one table share it.
    pub dataset_kind: &'static str,
    /// What the catalog, and `weir.flows`, call its flows.
    pub flow_kinds: &'static [&'static str],
    /// For errors, as in "the target is a fact table".
    pub description: &'static str,
    /// What `weir.datasets` calls its datasets.
    pub label: &'static str,
    /// The statement that declares its datasets in a script.
    pub statement: script::Kind,

    /// A dataset has exactly one flow, and stops being a dataset when that is dropped.
    pub has_one_flow: bool,
    /// The rows come from a query that can be run again, so unread changes and state tables may be lost. The table
    /// is left out of subscriptions, and loses its guard when its flow is dropped.
    pub is_derived: bool,
    /// The table holds just the columns of its query, and a changed row may be deleted and inserted anew. An append
    /// flow that reads it takes a delete and an insert in one version for a possible update.
    pub holds_query_rows: bool,
    /// The table keeps values that its sources may no longer have.
    pub keeps_past_values: bool,
    /// Rows are only added. Such a kind also has an [`Appender`].
    pub is_append_only: bool,
    /// It reads the files under its argument `path`, which then decide the table's columns.
    pub reads_files: bool,
    /// Facts can look members up in it. Such a kind also implements [`Kind::dimension`].
    pub is_dimension: bool,
    /// It reads dimensions and adds members to them.
    pub looks_up_dimensions: bool,
    /// Its refresh passes the rows through a `Gate`. Otherwise its datasets can have no expectations.
    pub takes_expectations: bool,
}

impl Profile {
    /// A streaming table that has had no flow yet. Other kinds start from this, and say how they differ.
    pub const STREAMING_TABLE: Self = Self {
        dataset_kind: "declared",
        flow_kinds: &[],
        description: "a streaming table",
        label: "streaming table",
        statement: script::Kind::StreamingTable,
        has_one_flow: false,
        is_derived: false,
        holds_query_rows: false,
        keeps_past_values: false,
        is_append_only: false,
        reads_files: false,
        is_dimension: false,
        looks_up_dimensions: false,
        takes_expectations: true,
    };
}

/// How a table's columns came about, which decides whether its declaration must list them.
#[derive(Default)]
pub struct TableColumns {
    /// Whether the user chose them, or they differ from those that the flows would give a new table.
    pub are_chosen: bool,
    /// Columns that the kind adds by itself, such as a history's validity columns.
    pub added: Vec<String>,
    /// Columns that a declaration can't list, because their type is made with the flow.
    pub undeclarable: Vec<String>,
}

/// A kind of flow. `CONTRIBUTING.md` has the recipe for a new one.
///
/// Locks, the snapshot, cursors, the refresh log and schedules are not a kind's concern. It is called as the role that
/// asked, and becomes the dataset's owner with [`Flow::enter`] before it runs a user's SQL.
pub trait Kind: Sync {
    fn profile(&self) -> &'static Profile;

    // Refreshing and inspecting.

    /// Applies what the runs have yet to read, and gives an outcome for each. `runs` is one flow, or in a full
    /// refresh all of the dataset's. Any strategy but `NoChanges` marks the flow as loaded and saves its state. The
    /// cursors move in either case.
    fn refresh(
        &self,
        dataset: &mut Dataset,
        runs: &mut [Run],
        options: RefreshOptions,
    ) -> Result<Vec<Outcome>>;

    /// The text of `weir.explain`.
    fn explain(&self, dataset: &Dataset, flows: &[Flow]) -> Result<String>;

    /// Shows `visit` each row that differs from a recomputation, for `weir.verify`.
    fn verify(&self, dataset: &Dataset, runs: &mut [Run], visit: Visit) -> Result;

    /// Whether the table holds just what its query gives, so that a recomputation loses nothing. Such a table must be
    /// guarded with `writer::protect`.
    fn equals_query(&self, _: &Dataset) -> bool {
        false
    }

    /// For a table that equals its query: whether clean-up may drop the flow's unread changes when it is far behind.
    /// Its source is then not complete.
    fn may_recompute(&self, _: &Flow) -> bool {
        true
    }

    /// Whether the flow takes its source's rows one at a time, and only looks things up in other tables.
    fn reads_row_by_row(&self, _: &Flow) -> bool {
        false
    }

    /// The columns that expectations see. `None` while they are not known.
    fn incoming_columns(&self, _: &Dataset, flow: &Flow) -> Option<Vec<Column>> {
        Some(source::direct_source(flow).unwrap_or(flow.query).columns())
    }

    /// Each column of the flow, paired with the table's column that it fills. `weir.definition` lists a streaming
    /// table's columns if one of them is neither filled nor added by the kind.
    fn filled_columns(&self, _: &Dataset, _: &Flow) -> Vec<Rename> {
        Vec::new()
    }

    // Scripts.

    /// Whether a script's clause is one for this kind. The other methods are given only such clauses.
    fn declares(&self, work: &Work) -> bool;

    /// Does what the kind's SQL function does, with a clause for its arguments. `name` is the flow's. A script always
    /// asks to replace, and loads its datasets later.
    fn define(&self, work: Work, target: &Name, name: String, options: &CreateOptions) -> Result;

    /// The flow's clause, with its arguments as they were given.
    fn describe(&self, dataset: &Dataset, flow: &Flow) -> Work;

    /// For a kind that fills its table without a flow: its clause, and what [`Self::filled_columns`] would give.
    fn describe_table(&self, _: &Dataset) -> Option<(Work, Vec<Rename>)> {
        None
    }

    /// Brings the result of [`Self::describe`] up to date with what has been renamed since.
    fn follow_renames(&self, _: &mut Work, _: &Dataset, _: &Flow) -> Result {
        Ok(())
    }

    /// Spells a script's clause as [`Self::describe`] would, so that the two can be compared.
    fn normalize(&self, _: &mut Work) -> Result {
        Ok(())
    }

    /// Whether the flow already does what the clause says. `None` leaves that to a comparison of the two clauses.
    fn is_defined_as(&self, _: &Work, _: &Dataset, _: &Flow) -> Result<Option<bool>> {
        Ok(None)
    }

    fn table_columns(&self, _: &Dataset, _: &[Flow]) -> TableColumns {
        TableColumns::default()
    }

    // Adapting to a new shape, and dropping.

    /// Whether the flow reads the columns that are added to `source`.
    fn takes_new_columns(&self, _: &Flow, _source: Table) -> bool {
        false
    }

    /// The columns of a table that the flow reads have changed.
    fn source_changed(&self, _: &mut Dataset, _: &mut Flow, _source: Table, _: &ColumnChanges) -> Result {
        Ok(())
    }

    /// A column that the flow's query uses has another type, and its hidden view has been made again.
    fn query_retyped(&self, _: &mut Dataset, _: &mut Flow) -> Result {
        Ok(())
    }

    /// The columns of the dataset's own table have changed.
    fn target_changed(&self, _: &mut Dataset, _: &ColumnChanges) -> Result {
        Ok(())
    }

    /// Removes what the flow keeps outside its catalog rows and the dataset's state tables.
    fn before_drop(&self, _: &Dataset, _: &Flow) {}

    /// Whether a flow of another kind may take the table over.
    fn can_change_kind(&self, _: &Dataset) -> bool {
        false
    }

    // Working with other kinds.

    fn appender(&self) -> Option<&dyn Appender> {
        None
    }

    /// The dataset as something that facts look up.
    fn dimension(&self, _: Dataset) -> Option<Result<Dimension>> {
        None
    }

    /// The rows of this kind's datasets that refer to members of `dimension`, if any do.
    fn references_to(&self, _dimension: Table) -> Result<Option<Box<dyn References>>> {
        Ok(None)
    }
}
