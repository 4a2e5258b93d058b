//! Which column each field of a file goes to, and which columns and types the files need.
//!
//! Fields go to the *landing table*. That is the target or, if the flow has a query, the private table that the query
//! reads as `files`. Changes to its columns are planned here, and made by [`Schema::apply`].

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use weir_core::sql::suffixed;
use weir_files::load::Expected;
use weir_files::{ColumnType, Evolution, column_name};

use super::source::{Arguments, FileSource, file_flows, storable};
use crate::catalog::{Dataset, Flow};
use crate::flow::ColumnChanges;
use crate::pg::{self, Column, Sql, Table, Type};

pub const RESCUED: &str = "_rescued_data";
pub const FILE_PATH: &str = "_file_path";
pub const MODIFIED_AT: &str = "_file_modified_at";
pub const INGESTED_AT: &str = "_ingested_at";

/// The columns that the flow fills itself. All but the first are metadata.
pub const OWN_COLUMNS: [(&str, ColumnType); 4] = [
    (RESCUED, ColumnType::Jsonb),
    (FILE_PATH, ColumnType::Text),
    (MODIFIED_AT, ColumnType::TimestampTz),
    (INGESTED_AT, ColumnType::TimestampTz),
];

/// The server allows 1,600 columns, including dropped ones. The rest are left for our own and for a change feed's.
const MAX_COLUMNS: usize = 1590;

/// Where a column's type came from, which decides how it may still change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TypeStatus {
    /// No value has shown a type yet, so it is `text` for now.
    Blank,
    /// Inferred, and free to become any type until a refresh has loaded rows.
    Guessed,
    /// Inferred, and from now on only widened.
    Inferred,
    Declared,
}

/// What a file flow's refreshes remember, besides the ledger.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FlowState {
    pub columns: Vec<ColumnInfo>,
    /// Whether the flow is still getting its first columns, which files add whatever `schema_evolution` says.
    #[serde(rename = "is_open")]
    pub is_new: bool,
    /// Whether binding the query is put off until files bring the columns that it reads.
    pub is_deferred: bool,
    #[serde(rename = "carried")]
    pub outputs: Vec<QueryOutput>,
}

/// A column of the query, and the target's column that it fills.
#[derive(Clone, Serialize, Deserialize)]
pub struct QueryOutput {
    pub name: String,
    pub target: String,
    /// Whether the flow created the target's column, and so may change its type.
    pub is_made: bool,
}

/// What the flow remembers about a column of the landing table.
#[derive(Clone, Serialize, Deserialize)]
pub struct ColumnInfo {
    pub name: String,
    /// The keys of the fields that go to this column.
    pub keys: Vec<String>,
    pub kind: ColumnType,
    #[serde(rename = "standing")]
    pub status: TypeStatus,
    /// The type that an export's files named for the column, for as long as the column has that type.
    #[serde(rename = "recorded")]
    pub exported_type: Option<String>,
}

/// A column of the landing table, which either exists or is planned.
#[derive(Clone)]
pub struct Slot {
    pub info: ColumnInfo,
    /// The column as the table has it, or `None` while it is only planned.
    pub column: Option<Column>,
    pub has_default: bool,
    /// False for a generated column, and for one of [`OWN_COLUMNS`].
    pub takes_fields: bool,
    /// Whether changing its type failed in this refresh, so that it is not tried again.
    pub is_frozen: bool,
    /// Whether its type was guessed only from inconclusive values, such as `N/A`.
    is_weak_guess: bool,
}

impl Slot {
    fn planned(name: String, kind: ColumnType, status: TypeStatus) -> Self {
        let takes_fields = !is_own(&name);
        let info = ColumnInfo { name, keys: Vec::new(), kind, status, exported_type: None };
        Self { info, column: None, has_default: false, takes_fields, is_frozen: false, is_weak_guess: false }
    }

    pub fn stored(&self) -> &Column {
        self.column.as_ref().expect("the plan has been applied")
    }

    pub fn set_column(&mut self, column: Column) {
        self.info.kind = column.cell_type();
        self.column = Some(column);
    }

    pub fn is_inferred(&self) -> bool {
        !self.is_frozen && matches!(self.info.status, TypeStatus::Guessed | TypeStatus::Inferred)
    }

    pub fn may_widen(&self) -> bool {
        self.is_inferred() && self.info.kind.can_widen()
    }

    pub fn needs_retype(&self) -> bool {
        self.column
            .as_ref()
            .is_none_or(|it| self.info.status != TypeStatus::Declared && it.cell_type() != self.info.kind)
    }

    /// Adjusts a type that is still a guess, so that it also holds values of type `kind`.
    pub fn guess(&mut self, kind: ColumnType, is_conclusive: bool) {
        let Self { info, is_weak_guess, is_frozen: false, .. } = self else { return };
        match info.status {
            TypeStatus::Inferred | TypeStatus::Declared => {}
            TypeStatus::Guessed if *is_weak_guess != is_conclusive => info.kind = info.kind.joined(kind),
            // Inconclusive values don't affect a guess that conclusive ones gave.
            TypeStatus::Guessed if !is_conclusive => {}
            TypeStatus::Blank | TypeStatus::Guessed => {
                (info.kind, info.status, *is_weak_guess) = (kind, TypeStatus::Guessed, !is_conclusive)
            }
        }
    }

    /// A column of the inferred type.
    pub fn inferred(&self) -> Column {
        Column::of_cells(&self.info.name, self.info.kind)
    }
}

/// The name of a field's column, before it is shortened or numbered.
fn stem(key: &str) -> String {
    column_name(&pg::storable(key, |it| format!("u{:x}", u32::from(it))))
}

/// `stem`, `stem_2`, `stem_3` and so on, each shortened to fit the limit on names.
pub fn numbered_names(stem: &str) -> impl Iterator<Item = String> {
    let suffixes = [String::new()].into_iter().chain((2..).map(|number| format!("_{number}")));
    suffixes.map(move |suffix| suffixed(stem, &suffix))
}

pub fn fields_table_key(flow: &Flow) -> String {
    format!("fields_{}", flow.id)
}

/// The table that the flow's query reads as `files`, if it has a query.
pub fn fields_table(dataset: &Dataset, flow: &Flow) -> Option<Table> {
    dataset.state_table(&fields_table_key(flow))
}

pub fn is_own(name: &str) -> bool {
    OWN_COLUMNS.iter().any(|own| own.0 == name)
}

#[derive(Clone, Copy, PartialEq)]
enum NameMatch {
    Exact,
    /// `Order Date` matches `order_date`.
    Normalized,
}

#[derive(Clone)]
pub struct Schema<'a> {
    pub dataset: &'a Dataset,
    pub source: &'a FileSource,
    pub flow: Flow,
    pub landing: Table,
    pub slots: Vec<Slot>,
    pub state: FlowState,
    /// What `schema_hints` says, while a flow is being defined.
    pub hints: Vec<Column>,
    /// The slots whose length or precision must be removed, because an export's files now name another type.
    pub outgrown: Vec<usize>,
    pub evolution: Evolution,
    by_key: HashMap<String, usize>,
    /// How many more columns the table can have.
    free_columns: usize,
}

impl<'a> Schema<'a> {
    pub fn of(dataset: &'a Dataset, flow: &Flow, source: &'a FileSource) -> Self {
        let state: FlowState = flow.state();
        let fields = fields_table(dataset, flow);
        let landing = fields.unwrap_or(dataset.table);
        // A type that one flow has inferred may be widened by another flow into the same table.
        let siblings =
            file_flows(dataset).filter(|it| it.id != flow.id && fields_table(dataset, it) == fields);
        let mut remembered = state.columns.clone();
        remembered.extend(siblings.flat_map(|it| it.state::<FlowState>().columns));
        let select = Sql::catalog(
            "SELECT attname::text AS name, attgenerated = '' AS is_writable,
                    atthasdef OR attidentity <> '' OR typdefault IS NOT NULL AS has_default
             FROM pg_attribute LEFT JOIN pg_type t ON t.oid = atttypid WHERE attrelid = $1 AND attnum > 0",
        );
        let attributes: HashMap<String, _> =
            select.bind(landing).fetch_all().into_iter().map(|row| (row.get("name"), row)).collect();
        let slot = |column: Column| {
            let mut slot = Slot::planned(column.name.clone(), column.cell_type(), TypeStatus::Declared);
            let mut records = remembered.iter().filter(|it| it.name == column.name);
            slot.info.keys = records.clone().next().map(|it| it.keys.clone()).unwrap_or_default();
            let exported_type = records.clone().find_map(|it| it.exported_type.clone());
            slot.info.exported_type = exported_type.filter(|name| *name == *column.type_name());
            // If the owner has given the column another type, it counts as declared from then on.
            let is_plain = Type::of_cells(slot.info.kind) == Some(column.data_type) && column.modifier < 0;
            let record = records.find(|it| is_plain && it.kind == slot.info.kind);
            slot.info.status = record.map_or(TypeStatus::Declared, |it| it.status);
            if let Some(attribute) = attributes.get(&column.name) {
                slot.has_default = attribute.get("has_default");
                slot.takes_fields &= attribute.get::<bool>("is_writable");
            }
            Slot { column: Some(column), ..slot }
        };
        let slots: Vec<_> = landing.columns().into_iter().map(slot).collect();
        let mut by_key = HashMap::new();
        for (at, slot) in slots.iter().enumerate() {
            by_key.extend(slot.info.keys.iter().map(|key| (key.clone(), at)));
        }
        Self {
            dataset,
            source,
            flow: flow.clone(),
            landing,
            by_key,
            slots,
            hints: Vec::new(),
            outgrown: Vec::new(),
            evolution: if state.is_new { Evolution::AddColumns } else { source.options.evolution },
            state,
            free_columns: MAX_COLUMNS.saturating_sub(attributes.len()),
        }
    }

    /// The type that helper threads should fit each field to, by its key.
    pub fn expected(&self) -> std::collections::HashMap<String, Expected> {
        let expect = |slot: &Slot| Expected { kind: slot.info.kind, may_widen: slot.may_widen() };
        let typed = self.by_key.iter().filter(|it| self.slots[*it.1].info.status != TypeStatus::Blank);
        typed.map(|(key, &at)| (key.clone(), expect(&self.slots[at]))).collect()
    }

    pub fn field_count(&self) -> usize {
        self.by_key.len()
    }

    pub fn named(&self, name: &str) -> Option<usize> {
        self.slots.iter().position(|slot| slot.info.name == name)
    }

    /// The slot for each field of one batch, given by its key. A field that matches no column may get a new one.
    pub fn map_fields(&mut self, keys: &[&str]) -> Vec<Option<usize>> {
        let mut slots: Vec<_> = keys.iter().map(|key| self.by_key.get(*key).copied()).collect();
        // A field with exactly a column's name gets that column before any field with a similar name does.
        for rule in [NameMatch::Exact, NameMatch::Normalized] {
            for (field, &key) in keys.iter().enumerate() {
                if slots[field].is_none() {
                    pg::check_for_interrupts();
                    slots[field] =
                        self.by_key.get(key).copied().or_else(|| self.map_new_field(key, &slots, rule));
                }
            }
        }
        slots
    }

    fn map_new_field(&mut self, key: &str, taken: &[Option<usize>], rule: NameMatch) -> Option<usize> {
        let name = stem(key);
        let matches = |ColumnInfo { name: own, keys, .. }: &ColumnInfo| match rule {
            NameMatch::Exact => own.len() == key.len() && own.to_lowercase() == key,
            NameMatch::Normalized => {
                // A long name is shortened, so only the keys of the column's fields still have its full form.
                column_name(own) == if keys.is_empty() { suffixed(&name, "") } else { name.clone() }
                    || keys.iter().any(|key| stem(key) == name)
            }
        };
        let is_free = |at: &usize| self.slots[*at].takes_fields && !taken.contains(&Some(*at));
        let found = (0..self.slots.len()).filter(|&at| matches(&self.slots[at].info)).find(is_free);
        let at = if rule == NameMatch::Exact { found } else { found.or_else(|| self.add_slot(&name)) }?;
        self.slots[at].info.keys.push(key.to_owned());
        self.by_key.insert(key.to_owned(), at);
        Some(at)
    }

    fn add_slot(&mut self, stem: &str) -> Option<usize> {
        if self.evolution != Evolution::AddColumns || self.free_columns == 0 {
            return None;
        }
        let name = numbered_names(stem).find(|name| !is_own(name) && self.named(name).is_none())?;
        let is_hinted = self.hints.iter().any(|it| it.name == name);
        let status = if is_hinted { TypeStatus::Declared } else { TypeStatus::Blank };
        Some(self.plan_column(name, ColumnType::Text, status))
    }

    pub fn plan_column(&mut self, name: String, kind: ColumnType, status: TypeStatus) -> usize {
        self.free_columns = self.free_columns.saturating_sub(1);
        self.slots.push(Slot::planned(name, kind, status));
        self.slots.len() - 1
    }

    /// Called once rows are loaded: from then on, inferred types can only be widened.
    pub fn confirm_guesses(&mut self) {
        self.state.is_new = false;
        for slot in self.slots.iter_mut().filter(|slot| slot.info.status == TypeStatus::Guessed) {
            slot.info.status = TypeStatus::Inferred;
        }
    }

    /// Returns the flow with the columns in its state. The caller saves it.
    pub fn into_flow(mut self) -> Flow {
        self.state.columns = self.slots.into_iter().map(|slot| slot.info).collect();
        self.state.columns.iter_mut().for_each(|info| info.keys.retain(|key| storable(key) == *key));
        self.flow.set_state(&self.state);
        self.flow
    }
}

/// The columns that the flow's expectations see. `None` until there have been files to take them from.
pub fn incoming_columns(dataset: &Dataset, flow: &Flow) -> Option<Vec<Column>> {
    let state: FlowState = flow.state();
    let has_query = Arguments::of(flow).query.is_some();
    let is_waiting = state.is_deferred || (state.is_new && state.columns.iter().all(|it| it.keys.is_empty()));
    (!is_waiting).then(|| if has_query { flow.query } else { dataset.table }.columns())
}

/// Follows renames of the target's columns, so that each keeps getting the same field.
pub fn target_changed(dataset: &Dataset, flow: &mut Flow, changes: &ColumnChanges) {
    if changes.renamed.is_empty() {
        return;
    }
    let mut state: FlowState = flow.state();
    if fields_table(dataset, flow).is_some() {
        state.outputs.iter_mut().for_each(|it| changes.rename(&mut it.target));
    } else {
        state.columns.iter_mut().for_each(|info| changes.rename(&mut info.name));
    }
    flow.set_state(&state);
    flow.save_progress();
}

/// Pairs each column of the query with the target's column that it fills. Without a query, each field stands there
/// under the name that its column would have in a new table.
pub fn filled_columns(dataset: &Dataset, flow: &Flow) -> Vec<(String, String)> {
    let FlowState { columns, outputs, .. } = flow.state();
    if fields_table(dataset, flow).is_some() {
        return outputs.into_iter().map(|it| (it.name, it.target)).collect();
    }
    let pair = |info: &ColumnInfo| {
        let own = column_name(info.keys.first()?);
        let is_renamed = columns.iter().all(|other| column_name(&other.name) != own);
        Some((if is_renamed { own } else { info.name.clone() }, info.name.clone()))
    };
    columns.iter().filter_map(pair).collect()
}
