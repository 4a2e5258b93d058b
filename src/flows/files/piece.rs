//! Turning decoded rows into a cell for each column. What fits no column goes to `_rescued_data`.

use std::collections::BTreeMap;
use std::ops::Range;

use weir_files::load::{Field, Rows};
use weir_files::storage::Entry;
use weir_files::text::push_json_string;
use weir_files::{Cell, Cells, Evolution, Fitted, Spelling};

use super::cells::Converter;
use super::schema::{FILE_PATH, INGESTED_AT, MODIFIED_AT, RESCUED, Schema, Standing};
use super::storable;
use crate::error::{Error, Result, SqlState};
use crate::pg::{self, Timestamp};

const CORRUPT: &str = "_corrupt_record";

/// Microseconds from 1970 to 2000.
const EPOCH: i64 = 946_684_800_000_000;

/// The file that rows come from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub entry: &'a Entry,
    pub ingested_at: Timestamp,
}

impl Origin<'_> {
    pub fn path(self) -> String {
        storable(&self.entry.path)
    }

    pub fn modified_at(self) -> Timestamp {
        Timestamp(self.entry.modified.saturating_sub(EPOCH))
    }
}

/// Rows whose fields have been given their columns.
pub struct Placed<'a> {
    origin: Origin<'a>,
    rows: Rows,
    /// For each field.
    places: Vec<Option<usize>>,
}

impl<'a> Placed<'a> {
    pub fn new(schema: &mut Schema, origin: Origin<'a>, rows: Rows) -> Self {
        let keys: Vec<_> = rows.fields.iter().filter(|it| !it.is_stray).map(|it| &*it.key).collect();
        let mut places = schema.place(&keys).into_iter();
        let places = rows.fields.iter().map(|it| if it.is_stray { None } else { places.next().flatten() });
        Self { origin, places: places.collect(), rows }
    }

    pub fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    /// Plans the types that the values call for. Says whether a guess has turned out to be of the wrong kind.
    pub fn plan(&mut self, schema: &mut Schema, spelling: &Spelling) -> Result<bool> {
        let (Rows { fields, lines, .. }, mut is_misguessed) = (&mut self.rows, false);
        let refusal = |field: &Field, row: Option<usize>, what: String| {
            let line = row.map(|row| format!(", line {}", lines[row])).unwrap_or_default();
            let message =
                format!("file \"{}\"{line}: column \"{}\" {what}", self.origin.entry.path, field.name);
            Error::new(SqlState::ERRCODE_DATATYPE_MISMATCH, storable(&message))
                .detail("The flow's schema_evolution is \"fail\".")
                .hint("Alter the table, or name the column in schema_hints, and refresh again.")
        };
        for (field, place) in fields.iter_mut().zip(&self.places) {
            let Some(at) = *place else {
                if !field.is_stray && schema.evolution == Evolution::Fail {
                    let row = (0..lines.len()).find(|&row| field.values.json(row).is_some());
                    let error = refusal(field, row, "is new".to_owned());
                    return Err(Error { state: SqlState::ERRCODE_UNDEFINED_COLUMN, ..error });
                }
                continue;
            };
            field.values.type_name().inspect(|name| schema.take_recorded_type(at, name));
            if schema.slots[at].known.standing == Standing::Blank {
                let kind = field.infer(spelling);
                kind.into_iter()
                    .for_each(|kind| schema.guess(at, kind, field.values.is_conclusive(spelling)));
            }
            let slot = &mut schema.slots[at];
            if !slot.is_inferred() {
                continue;
            }
            // `12.00` fits an integer, but would lose its digits.
            let other =
                slot.may_widen().then(|| field.infer(spelling)).flatten().filter(|it| *it != slot.known.kind);
            let common = other.filter(|_| field.values.is_conclusive(spelling)).map(|kind| (None, kind));
            let misfits = field.misfits(slot.known.kind, spelling).to_vec();
            let singles = misfits
                .into_iter()
                .filter_map(|row| Some((Some(row), field.values.infer_row(row, spelling)?)));
            let is_guess = slot.known.standing == Standing::Guessed;
            for (row, found) in singles.chain(common) {
                let (kind, needed) = (slot.known.kind, slot.known.kind.joined(found));
                if kind.widened(needed) != Some(needed) {
                    is_misguessed |= is_guess;
                } else if is_guess || schema.evolution == Evolution::AddColumns {
                    slot.known.kind = needed;
                } else if schema.evolution == Evolution::Fail && needed != kind && row.is_some() {
                    return Err(refusal(
                        field,
                        row,
                        format!("needs a wider type than {}", slot.inferred().type_label()),
                    ));
                }
            }
        }
        Ok(is_misguessed)
    }

    /// The schema's plan must have been applied. There is a converter for each of its columns.
    pub fn into_piece(self, schema: &Schema, converters: &mut [Converter], spelling: &Spelling) -> Piece<'a> {
        let Rows { lines, mut fields, corrupt, skipped } = self.rows;
        let mut columns: Vec<Option<Cells>> = schema.slots.iter().map(|_| None).collect();
        let mut rescued = Rescued::default();
        corrupt.iter().for_each(|(row, text)| rescued.add(*row, CORRUPT, json_string(text)));
        for (field, place) in fields.iter_mut().zip(self.places) {
            let misfits = match place {
                None => (0..lines.len()).collect(),
                Some(at) => {
                    let Fitted { cells, mut misfits } =
                        field.take_cells(schema.slots[at].known.kind, spelling);
                    let cells = converters[at].convert(cells, &mut misfits);
                    columns[at] = Some(match columns[at].take() {
                        Some(first) => merge(&first, &cells, &mut misfits),
                        None => cells,
                    });
                    misfits
                }
            };
            for row in misfits {
                field.values.json(row).into_iter().for_each(|json| rescued.add(row, &field.name, json));
            }
        }
        let path = self.origin.path();
        let rescued = rescued.into_json(&path);
        let mut fill = |name, push: &dyn Fn(&mut Cells, usize)| {
            let Some(at) = schema.named(name) else { return };
            let mut cells = Cells::with_capacity(lines.len());
            (0..lines.len()).for_each(|row| push(&mut cells, row));
            let mut refused = Vec::new();
            columns[at] = Some(converters[at].convert(cells, &mut refused));
            if name == RESCUED && !refused.is_empty() {
                // Too deep or too strange for jsonb, so it is kept as text.
                let (mut retried, mut others) = (Cells::with_capacity(lines.len()), Vec::new());
                for row in 0..lines.len() {
                    let Some(json) = rescued.get(&row).filter(|_| refused.binary_search(&row).is_ok()) else {
                        retried.push_null();
                        continue;
                    };
                    retried.push_input(&format!(
                        "{{\"{CORRUPT}\":{},\"{FILE_PATH}\":{}}}",
                        json_string(json),
                        json_string(&path)
                    ));
                }
                let retried = converters[at].convert(retried, &mut others);
                columns[at] = columns[at].as_ref().map(|cells| merge(cells, &retried, &mut others));
            }
        };
        if !rescued.is_empty() {
            fill(RESCUED, &|cells, row| {
                cells.push(rescued.get(&row).map_or(Cell::Null, |it| Cell::Input(it)))
            });
        }
        fill(FILE_PATH, &|cells, _| cells.push_varlena(path.as_bytes()));
        fill(MODIFIED_AT, &|cells, _| cells.push_word(self.origin.modified_at().0));
        fill(INGESTED_AT, &|cells, _| cells.push_word(self.origin.ingested_at.0));
        Piece { origin: self.origin, rows: skipped..lines.len(), lines, columns, fields }
    }
}

/// Some rows of one file, ready to be written.
pub struct Piece<'a> {
    pub origin: Origin<'a>,
    pub lines: Vec<u64>,
    /// Those that are new.
    pub rows: Range<usize>,
    /// For each of the schema's columns, unless the rows lack it.
    pub columns: Vec<Option<Cells>>,
    /// Kept only to be freed with the rest.
    fields: Vec<Field>,
}

impl Piece<'_> {
    pub fn into_memory(self) -> Box<dyn Send> {
        Box::new((self.lines, self.columns, self.fields))
    }
}

/// For two fields of one column. Where they disagree, the second joins `misfits`.
fn merge(first: &Cells, second: &Cells, misfits: &mut Vec<usize>) -> Cells {
    let mut merged = Cells::with_capacity(first.len());
    for row in 0..first.len() {
        let (first, second) = (first.get(row), second.get(row));
        merged.push(if first == Cell::Null { second } else { first });
        if first != Cell::Null && second != Cell::Null && first != second {
            misfits.push(row);
        }
    }
    merged
}

fn json_string(text: &str) -> String {
    let mut json = String::new();
    push_json_string(&mut json, text.as_bytes());
    json
}

/// For each row that has any, its values as JSON by field.
#[derive(Default)]
struct Rescued(BTreeMap<usize, BTreeMap<String, String>>);

impl Rescued {
    fn add(&mut self, row: usize, field: &str, json: String) {
        pg::check_for_interrupts();
        let values = self.0.entry(row).or_default();
        let (mut name, mut number) = (field.to_owned(), values.len().max(1));
        // `jsonb` keeps only one value for a key.
        while name == FILE_PATH || values.contains_key(&name) {
            number = if name == field && number < 8 { 2 } else { number + 1 };
            name = format!("{field}_{number}");
        }
        values.insert(name, json);
    }

    fn into_json(self, path: &str) -> BTreeMap<usize, String> {
        let object = |values: BTreeMap<String, String>| {
            let members: String =
                values.iter().map(|(name, json)| format!("{}:{json},", json_string(name))).collect();
            let json = format!("{{{members}\"{FILE_PATH}\":{}}}", json_string(path));
            pg::storable(&json, |it| format!("\\{}", it.escape_unicode()))
        };
        self.0.into_iter().map(|(row, values)| (row, object(values))).collect()
    }
}
