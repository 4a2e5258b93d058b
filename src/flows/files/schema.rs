//! Which column each field of a file goes to, and which columns and types the files call for.
//!
//! Fields land in the target itself or, if the flow has a query, in the private table that the query knows as `files`.
//! Changes are first planned here, and then made by [`Schema::apply`].

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use weir_core::sql::suffixed;
use weir_files::load::Expected;
use weir_files::{ColumnType, Evolution, column_name};

use super::kind::FLOW_KIND;
use super::{Definition, Source, query, storable};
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

/// The server allows 1,600, dropped ones included. The rest is for our own, and for those that a change feed adds.
const MAX_COLUMNS: usize = 1590;

/// How firmly a column has its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// No value has shown a type yet, so it is `text` for now.
    Blank,
    /// Inferred, and free to become anything until a refresh has loaded it.
    Guessed,
    /// Inferred, and it can only be widened.
    Inferred,
    Declared,
}

/// What a file flow's refreshes remember, besides the ledger.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub columns: Vec<Known>,
    /// Whether the next files give the flow its first columns, whatever `schema_evolution` says.
    pub is_open: bool,
    /// Whether the query waits for the columns that it reads.
    pub is_deferred: bool,
    pub carried: Vec<Carried>,
}

/// Which of the target's columns one of the query's fills.
#[derive(Clone, Serialize, Deserialize)]
pub struct Carried {
    pub name: String,
    pub target: String,
    /// Whether the flow made that column, and so may change its type.
    pub is_made: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Known {
    pub name: String,
    /// The fields that go to it.
    pub keys: Vec<String>,
    pub kind: ColumnType,
    pub standing: Standing,
    /// The type that an export's files gave it, while it has that.
    pub recorded: Option<String>,
}

#[derive(Clone)]
pub struct Slot {
    pub known: Known,
    /// As the table has it. `None` while it is only planned.
    pub column: Option<Column>,
    pub has_default: bool,
    /// False for a generated column, and for our own.
    pub takes_fields: bool,
    /// Whether a change of its type has been refused.
    pub is_stuck: bool,
    /// Whether its type was guessed only from values that tell little.
    is_hunch: bool,
}

impl Slot {
    fn planned(name: String, kind: ColumnType, standing: Standing) -> Self {
        let takes_fields = !is_own(&name);
        let known = Known { name, keys: Vec::new(), kind, standing, recorded: None };
        Self { known, column: None, has_default: false, takes_fields, is_stuck: false, is_hunch: false }
    }

    pub fn stored(&self) -> &Column {
        self.column.as_ref().expect("the plan has been applied")
    }

    pub fn is_inferred(&self) -> bool {
        !self.is_stuck && matches!(self.known.standing, Standing::Guessed | Standing::Inferred)
    }

    pub fn may_widen(&self) -> bool {
        self.is_inferred() && self.known.kind.can_widen()
    }

    pub fn is_changed(&self) -> bool {
        self.column
            .as_ref()
            .is_none_or(|it| self.known.standing != Standing::Declared && it.cell_type() != self.known.kind)
    }

    /// The column that its inferred type makes.
    pub fn inferred(&self) -> Column {
        Column::new(&self.known.name, Type::of_cells(self.known.kind).expect("inference gives plain types"))
    }
}

/// The name for a field's column, before it is cut or numbered.
fn stem(key: &str) -> String {
    column_name(&pg::storable(key, |it| format!("u{:x}", u32::from(it))))
}

fn is_own(name: &str) -> bool {
    OWN_COLUMNS.iter().any(|own| own.0 == name)
}

#[derive(Clone)]
pub struct Schema {
    pub flow: Flow,
    pub landing: Table,
    pub slots: Vec<Slot>,
    pub state: State,
    /// What `schema_hints` says, while a flow is being defined.
    pub hints: Vec<Column>,
    /// The columns whose length or precision an export's files no longer keep to.
    pub outgrown: Vec<usize>,
    pub evolution: Evolution,
    by_key: HashMap<String, usize>,
    /// How many more columns the table can have.
    room: usize,
}

impl Schema {
    pub fn of(dataset: &Dataset, flow: &Flow, source: &Source) -> Self {
        let (state, fields): (State, _) = (flow.state(), query::fields_table(dataset, flow));
        let landing = fields.unwrap_or(dataset.table);
        // What one flow has inferred, another into the same table may widen.
        let is_sibling = |it: &Flow| {
            it.kind == FLOW_KIND && it.id != flow.id && query::fields_table(dataset, it) == fields
        };
        let siblings =
            Flow::of(dataset).into_iter().filter(is_sibling).flat_map(|it| it.state::<State>().columns);
        let remembered: Vec<_> = state.columns.iter().cloned().chain(siblings).collect();
        let attributes = Sql::catalog(
            "SELECT attname::text, atthasdef OR attidentity <> '' OR typdefault IS NOT NULL, attgenerated = ''
             FROM pg_attribute LEFT JOIN pg_type t ON t.oid = atttypid WHERE attrelid = $1 AND attnum > 0",
        );
        let attributes: HashMap<String, (bool, bool)> = attributes
            .bind(landing)
            .rows()
            .iter()
            .map(|row| (row.get(0), (row.get(1), row.get(2))))
            .collect();
        let slot = |column: Column| {
            let mut slot = Slot::planned(column.name.clone(), column.cell_type(), Standing::Declared);
            let mut records = remembered.iter().filter(|it| it.name == column.name);
            slot.known.keys = records.clone().next().map(|it| it.keys.clone()).unwrap_or_default();
            let recorded = records.clone().find_map(|it| it.recorded.clone());
            slot.known.recorded = recorded.filter(|name| *name == *column.type_name());
            // One that its owner has given another type is theirs from then on.
            let is_plain = Type::of_cells(slot.known.kind) == Some(column.data_type) && column.modifier < 0;
            let record = records.find(|it| is_plain && it.kind == slot.known.kind);
            slot.known.standing = record.map_or(Standing::Declared, |it| it.standing);
            let (has_default, is_writable) = attributes.get(&column.name).copied().unwrap_or((false, true));
            Slot { has_default, takes_fields: slot.takes_fields && is_writable, column: Some(column), ..slot }
        };
        let slots: Vec<_> = landing.columns().into_iter().map(slot).collect();
        let keys = slots
            .iter()
            .enumerate()
            .flat_map(|(at, it)| it.known.keys.iter().map(move |key| (key.clone(), at)));
        Self {
            flow: flow.clone(),
            landing,
            by_key: keys.collect(),
            slots,
            hints: Vec::new(),
            outgrown: Vec::new(),
            evolution: if state.is_open { Evolution::AddColumns } else { source.options.evolution },
            state,
            room: MAX_COLUMNS.saturating_sub(attributes.len()),
        }
    }

    /// What helper threads prepare each field for.
    pub fn expected(&self) -> std::collections::HashMap<String, Expected> {
        let expect = |slot: &Slot| Expected { kind: slot.known.kind, may_widen: slot.may_widen() };
        let typed = self.by_key.iter().filter(|it| self.slots[*it.1].known.standing != Standing::Blank);
        typed.map(|(key, &at)| (key.clone(), expect(&self.slots[at]))).collect()
    }

    pub fn field_count(&self) -> usize {
        self.by_key.len()
    }

    pub fn named(&self, name: &str) -> Option<usize> {
        self.slots.iter().position(|slot| slot.known.name == name)
    }

    /// The column for each of the fields that come together, given by key. Those that have none may get a new one.
    pub fn place(&mut self, keys: &[&str]) -> Vec<Option<usize>> {
        let mut places: Vec<_> = keys.iter().map(|key| self.by_key.get(*key).copied()).collect();
        // A field that is spelt as a column is has the first claim to it.
        for is_exact in [true, false] {
            for (at, key) in keys.iter().enumerate() {
                if places[at].is_some() {
                    continue;
                }
                pg::check_for_interrupts();
                let known = self.by_key.get(*key).copied().or_else(|| self.find(key, &places, is_exact));
                places[at] = if is_exact { known } else { known.or_else(|| self.add(key)) };
                if let Some(place) = places[at].filter(|_| !self.by_key.contains_key(*key)) {
                    self.slots[place].known.keys.push((*key).to_owned());
                    self.by_key.insert((*key).to_owned(), place);
                }
            }
        }
        places
    }

    fn find(&self, key: &str, taken: &[Option<usize>], is_exact: bool) -> Option<usize> {
        let name = stem(key);
        let matches = |Known { name: own, keys, .. }: &Known| match is_exact {
            true => own.len() == key.len() && own.to_lowercase() == key,
            false => {
                // A long name is cut, and only the field that it was made for can tell what followed.
                column_name(own) == if keys.is_empty() { suffixed(&name, "") } else { name.clone() }
                    || keys.iter().any(|key| stem(key) == name)
            }
        };
        let is_free = |at: &usize| self.slots[*at].takes_fields && !taken.contains(&Some(*at));
        (0..self.slots.len()).filter(|&at| matches(&self.slots[at].known)).find(is_free)
    }

    fn add(&mut self, key: &str) -> Option<usize> {
        if self.evolution != Evolution::AddColumns || self.room == 0 {
            return None;
        }
        let stem = stem(key);
        let suffixes = [String::new()].into_iter().chain((2..).map(|number| format!("_{number}")));
        let mut names = suffixes.map(|suffix| suffixed(&stem, &suffix));
        let name = names.find(|name| !is_own(name) && self.named(name).is_none())?;
        let standing =
            if self.hints.iter().any(|it| it.name == name) { Standing::Declared } else { Standing::Blank };
        Some(self.plan(name, ColumnType::Text, standing))
    }

    pub fn plan(&mut self, name: String, kind: ColumnType, standing: Standing) -> usize {
        self.room = self.room.saturating_sub(1);
        self.slots.push(Slot::planned(name, kind, standing));
        self.slots.len() - 1
    }

    /// Makes a column that no refresh has loaded yet hold values of type `kind` too.
    pub fn guess(&mut self, at: usize, kind: ColumnType, is_telling: bool) {
        let Slot { known, is_hunch, is_stuck: false, .. } = &mut self.slots[at] else { return };
        match (known.standing, *is_hunch, is_telling) {
            (Standing::Inferred | Standing::Declared, ..) | (Standing::Guessed, false, false) => {}
            (Standing::Blank, ..) | (Standing::Guessed, true, true) => {
                (known.kind, known.standing, *is_hunch) = (kind, Standing::Guessed, !is_telling)
            }
            (Standing::Guessed, ..) => known.kind = known.kind.joined(kind),
        }
    }

    /// Hands what it has learnt to the flow, whose progress is yet to be saved.
    pub fn into_flow(mut self, has_loaded: bool) -> Flow {
        self.state.is_open &= !has_loaded;
        self.state.columns = self.slots.into_iter().map(|slot| slot.known).collect();
        for known in &mut self.state.columns {
            known.keys.retain(|key| storable(key) == *key);
            if has_loaded && known.standing == Standing::Guessed {
                known.standing = Standing::Inferred;
            }
        }
        self.flow.set_state(&self.state);
        self.flow
    }
}

/// The columns that the flow's expectations see. `None` until there have been files to take them from.
pub fn incoming_columns(dataset: &Dataset, flow: &Flow) -> Option<Vec<Column>> {
    let state: State = flow.state();
    let has_query = flow.definition::<Definition>().arguments.query.is_some();
    let is_waiting =
        state.is_deferred || (state.is_open && state.columns.iter().all(|it| it.keys.is_empty()));
    (!is_waiting).then(|| if has_query { flow.query } else { dataset.table }.columns())
}

/// Fields keep going to a column that its owner renames.
pub fn target_changed(dataset: &Dataset, flow: &mut Flow, changes: &ColumnChanges) {
    if changes.renamed.is_empty() {
        return;
    }
    let mut state: State = flow.state();
    if query::fields_table(dataset, flow).is_some() {
        state.carried.iter_mut().for_each(|it| changes.rename(&mut it.target));
    } else {
        state.columns.iter_mut().for_each(|known| changes.rename(&mut known.name));
    }
    flow.set_state(&state);
    flow.save_progress();
}

/// Each column of the query, or else each field by the name that a new table would give it, and the column it fills.
pub fn placed(dataset: &Dataset, flow: &Flow) -> Vec<(String, String)> {
    let State { columns, carried, .. } = flow.state();
    if query::fields_table(dataset, flow).is_some() {
        return carried.into_iter().map(|it| (it.name, it.target)).collect();
    }
    let place = |known: &Known| {
        let own = column_name(known.keys.first()?);
        let is_renamed = columns.iter().all(|other| column_name(&other.name) != own);
        Some((if is_renamed { own } else { known.name.clone() }, known.name.clone()))
    };
    columns.iter().filter_map(place).collect()
}
