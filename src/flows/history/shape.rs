//! What the catalog says of a history table and of its flows.

use serde::{Deserialize, Serialize};
use weir_core::sql::{Fragment, Ident, list, sql};

use super::arguments::{Arguments, INFERRED};
use crate::catalog::{Dataset, Flow, Stamp};
use crate::pg::{Table, Type, Value};

/// The table's columns and rules, which all its flows share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// The columns that events fill, keys first.
    pub columns: Vec<Field>,
    pub key_count: usize,
    /// The names of the validity columns, for type 2.
    pub validity: Option<[String; 2]>,
    pub ignores_nulls: bool,
    /// Whether any of its flows has read a log of events.
    pub has_log: bool,
    /// For type 1, the id of the field that holds each row's sequence, if one does.
    pub sequence_column: Option<i32>,
    /// Whether the sequence has several parts, and a type was made for it.
    pub owns_sequence_type: bool,
    pub surrogate_key: Option<String>,
    /// Whether a column that arrives later is tracked.
    pub tracks_new_columns: bool,
    pub last_id: i32,
}

/// A column of the table that events fill.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// Never reused, and untouched by renames.
    pub id: i32,
    pub name: String,
    pub is_tracked: bool,
}

impl Field {
    /// The name of its column in the notes table.
    pub fn note_column(&self) -> Fragment {
        sql!("c{}", self.id)
    }
}

/// The notes' own columns: the event's sequence, and the ids of the columns that it inherited (type 2) or that it
/// supplies (type 1), NULL for a delete.
pub const NOTE_AT: &str = "at";
pub const NOTE_COLUMNS: &str = "columns";

impl Shape {
    pub fn keys(&self) -> &[Field] {
        &self.columns[..self.key_count]
    }

    pub fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|field| field.name.as_str()).collect()
    }

    pub fn key_names(&self) -> Vec<String> {
        self.keys().iter().map(|key| key.name.clone()).collect()
    }

    /// The table's key columns, with commas between them.
    pub fn key_list(&self) -> Fragment {
        list(self.keys().iter().map(|key| Ident(&key.name)))
    }

    /// Like [`Self::key_list`], for the notes table.
    pub fn note_key_list(&self) -> Fragment {
        list(self.keys().iter().map(Field::note_column))
    }

    /// The fields that notes have a column for.
    pub fn noted(&self) -> &[Field] {
        if self.validity.is_some() { &self.columns } else { self.keys() }
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.columns.iter().find(|field| field.name == name)
    }

    pub fn sequence_field(&self) -> Option<&Field> {
        self.columns.iter().find(|field| Some(field.id) == self.sequence_column)
    }

    /// Pairs each column that the flow reads with the table's column that it fills, by name.
    pub fn filled_by(&self, flow: &Definition) -> Vec<(String, String)> {
        let name_of = |id| self.columns.iter().find(|field| field.id == id).map(|field| field.name.clone());
        flow.column_map.iter().filter_map(|(given, id)| Some((given.clone(), name_of(*id)?))).collect()
    }

    /// Whether rows of the table can be placeholders for inferred members.
    pub fn has_placeholders(&self, table: Table) -> bool {
        self.surrogate_key.is_some() && table.column(INFERRED).is_ok_and(|it| it.data_type == Type::BOOL)
    }

    /// Whether this is a validity column or the surrogate key.
    pub fn adds(&self, name: &str) -> bool {
        self.validity.iter().flatten().chain(&self.surrogate_key).any(|own| own == name)
    }

    /// SQL for the last sequence that a row shows, if rows show one.
    pub fn row_sequence(&self) -> Option<Fragment> {
        let validity =
            self.validity.as_ref().map(|[start, end]| sql!("coalesce({}, {})", Ident(end), Ident(start)));
        validity.or(self.sequence_field().map(|field| Fragment::of(Ident(&field.name))))
    }

    pub fn add(&mut self, name: &str, is_tracked: bool) -> Field {
        self.last_id += 1;
        self.columns.push(Field { id: self.last_id, name: name.to_owned(), is_tracked });
        self.columns[self.columns.len() - 1].clone()
    }
}

/// The names of its state tables.
pub const NOTES: &str = "notes";
pub const ERASURES: &str = "erasures";

pub fn notes_of(dataset: &Dataset) -> Table {
    dataset.state_table(NOTES).expect("they are made with the table, and can't be dropped")
}

/// Digests of the keys that were erased, if any were.
pub fn erasures_of(dataset: &Dataset) -> Option<Table> {
    dataset.state_table(ERASURES)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The table's changes, dated by their commit's time or version.
    MirrorByTime,
    MirrorByVersion,
    Log,
    Snapshot,
}

impl Origin {
    pub fn is_mirror(self) -> bool {
        matches!(self, Self::MirrorByTime | Self::MirrorByVersion)
    }

    /// The part of a commit's stamp that a mirror takes as its sequence.
    pub fn sequence_of(self, stamp: Stamp) -> Value<'static> {
        if self == Self::MirrorByVersion { Value::int8(stamp.version) } else { Value::timestamp(stamp.time) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    /// As the user gave them. Names in them are not kept up with renames.
    pub arguments: Arguments,
    pub origin: Origin,
    /// Which column, of the query or else of the source, fills which field.
    #[serde(rename = "carried")]
    pub column_map: Vec<(String, i32)>,
    /// The columns, of the query or else of the source, that a log's sequence is made from.
    pub sequenced: Vec<String>,
}

impl Definition {
    /// The column, of the query or else of the source, that fills the field.
    pub fn column_for(&self, field: &Field) -> Option<&String> {
        self.column_map.iter().find(|(_, id)| *id == field.id).map(|(name, _)| name)
    }

    /// Whether a column that is added to the source joins the target.
    pub fn takes_all_columns(&self) -> bool {
        self.arguments.query.is_none() && self.arguments.columns.is_none() && !self.arguments.once
    }
}

/// What a flow's refreshes remember.
#[derive(Default, Serialize, Deserialize)]
pub struct HistoryState {
    /// For a mirror, when the table was last read whole. Every change read since is dated later.
    pub baseline: Stamp,
    /// A mirror's first baseline, unless it took over the table's rows. A key that has had no event since then came
    /// from another flow, so the mirror doesn't delete it.
    pub began: Option<Stamp>,
    /// A text sequence's first values, which later ones must be spelt like.
    pub samples: Vec<String>,
    /// The last snapshot's version, as text.
    pub snapshot_version: Option<String>,
    /// The fields whose column the source has dropped since the table was last rebuilt.
    pub dropped: Vec<DroppedColumn>,
}

impl HistoryState {
    /// Stores it at once, for a change that is made outside a refresh.
    pub fn save(&self, flow: &mut Flow) {
        flow.set_state(self);
        flow.save_progress();
    }
}

/// A field whose column the source dropped, or rounded, while the table had values in it.
#[derive(Serialize, Deserialize)]
pub struct DroppedColumn {
    pub id: i32,
    /// If a column of that name has been added since, the table's last sequence then, as text.
    pub through: Option<String>,
    /// The new column's default, which the source now shows in the events from before it was added.
    pub filler: Option<String>,
}

impl DroppedColumn {
    pub fn new(id: i32) -> Self {
        Self { id, through: None, filler: None }
    }
}
