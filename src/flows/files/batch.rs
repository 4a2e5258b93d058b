//! Turning a batch of decoded rows into cells for each column. A value that fits no column goes to `_rescued_data`.

use std::collections::BTreeMap;
use std::ops::Range;

use weir_files::load::{Field, Rows};
use weir_files::storage::Entry;
use weir_files::text::push_json_string;
use weir_files::{Cell, Cells, Evolution, Fitted};

use super::cells::Converter;
use super::schema::{FILE_PATH, INGESTED_AT, MODIFIED_AT, RESCUED, Schema, TypeStatus};
use super::source::storable;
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

/// A batch whose fields have been mapped to columns.
pub struct MappedBatch<'a> {
    origin: Origin<'a>,
    rows: Rows,
    /// The index of each field's slot, if it has one.
    slots: Vec<Option<usize>>,
}

impl<'a> MappedBatch<'a> {
    pub fn new(schema: &mut Schema, origin: Origin<'a>, rows: Rows) -> Self {
        let keys: Vec<_> = rows.fields.iter().filter(|it| !it.is_stray).map(|it| &*it.key).collect();
        let mut slots = schema.map_fields(&keys).into_iter();
        let slots = rows.fields.iter().map(|it| if it.is_stray { None } else { slots.next().flatten() });
        Self { origin, slots: slots.collect(), rows }
    }

    pub fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    /// Plans the types that the values need. Returns true if a guessed type is wrong in a way that widening can't mend.
    pub fn plan_types(&mut self, schema: &mut Schema) -> Result<bool> {
        let spelling = &schema.source.options.spelling;
        let Rows { fields, lines, .. } = &mut self.rows;
        let mut is_misguessed = false;
        let refusal = |field: &Field, row: Option<usize>, what: String| {
            let line = row.map(|row| format!(", line {}", lines[row])).unwrap_or_default();
            let message =
                format!("file \"{}\"{line}: column \"{}\" {what}", self.origin.entry.path, field.name);
            Error::new(SqlState::ERRCODE_DATATYPE_MISMATCH, storable(&message))
                .detail("The flow's schema_evolution is \"fail\".")
                .hint("Alter the table, or name the column in schema_hints, and refresh again.")
        };
        for (field, slot) in fields.iter_mut().zip(&self.slots) {
            let Some(at) = *slot else {
                if !field.is_stray && schema.evolution == Evolution::Fail {
                    let row = (0..lines.len()).find(|&row| field.values.json(row).is_some());
                    let error = refusal(field, row, "is new".to_owned());
                    return Err(Error { state: SqlState::ERRCODE_UNDEFINED_COLUMN, ..error });
                }
                continue;
            };
            field.values.type_name().inspect(|name| schema.use_exported_type(at, name));
            let slot = &mut schema.slots[at];
            if slot.info.status == TypeStatus::Blank
                && let Some(kind) = field.infer(spelling)
            {
                slot.guess(kind, field.values.is_conclusive(spelling));
            }
            if !slot.is_inferred() {
                continue;
            }
            // Misfits are not the only reason to widen: `12.00` fits an integer, but would lose its decimal places.
            let other =
                slot.may_widen().then(|| field.infer(spelling)).flatten().filter(|it| *it != slot.info.kind);
            let common = other.filter(|_| field.values.is_conclusive(spelling)).map(|kind| (None, kind));
            let misfits = field.misfits(slot.info.kind, spelling).to_vec();
            let singles = misfits
                .into_iter()
                .filter_map(|row| Some((Some(row), field.values.infer_row(row, spelling)?)));
            let is_guess = slot.info.status == TypeStatus::Guessed;
            for (row, found) in singles.chain(common) {
                let (kind, needed) = (slot.info.kind, slot.info.kind.joined(found));
                if kind.widened(needed) != Some(needed) {
                    is_misguessed |= is_guess;
                } else if is_guess || schema.evolution == Evolution::AddColumns {
                    slot.info.kind = needed;
                } else if schema.evolution == Evolution::Fail && needed != kind && row.is_some() {
                    let what = format!("needs a wider type than {}", slot.inferred().type_label());
                    return Err(refusal(field, row, what));
                }
            }
        }
        Ok(is_misguessed)
    }

    /// The schema's plan must have been applied. There is a converter for each of its columns.
    pub fn convert(self, schema: &Schema, converters: &mut [Converter]) -> ConvertedBatch<'a> {
        let spelling = &schema.source.options.spelling;
        let Rows { lines, mut fields, corrupt, skipped } = self.rows;
        let mut columns: Vec<Option<Cells>> = schema.slots.iter().map(|_| None).collect();
        let mut rescued = Rescued::default();
        corrupt.iter().for_each(|(row, text)| rescued.add(*row, CORRUPT, json_string(text)));
        for (field, slot) in fields.iter_mut().zip(self.slots) {
            let misfits = match slot {
                None => (0..lines.len()).collect(),
                Some(at) => {
                    let Fitted { cells, mut misfits } =
                        field.take_cells(schema.slots[at].info.kind, spelling);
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
        if !rescued.0.is_empty()
            && let Some(at) = schema.named(RESCUED)
        {
            columns[at] = Some(rescued.into_cells(&path, lines.len(), &mut converters[at]));
        }
        let mut fill = |name, push: &dyn Fn(&mut Cells)| {
            let Some(at) = schema.named(name) else { return };
            let mut cells = Cells::with_capacity(lines.len());
            lines.iter().for_each(|_| push(&mut cells));
            columns[at] = Some(converters[at].convert(cells, &mut Vec::new()));
        };
        fill(FILE_PATH, &|cells| cells.push_varlena(path.as_bytes()));
        fill(MODIFIED_AT, &|cells| cells.push_word(self.origin.modified_at().0));
        fill(INGESTED_AT, &|cells| cells.push_word(self.origin.ingested_at.0));
        ConvertedBatch { origin: self.origin, rows: skipped..lines.len(), lines, columns, fields }
    }
}

/// Some rows of one file, ready to be written.
pub struct ConvertedBatch<'a> {
    pub origin: Origin<'a>,
    pub lines: Vec<u64>,
    /// The rows to write. Any before them are already in the table.
    pub rows: Range<usize>,
    /// The cells for each slot, or `None` if the batch has no field for it.
    pub columns: Vec<Option<Cells>>,
    /// Kept so that a helper thread frees them, and not the backend.
    fields: Vec<Field>,
}

impl ConvertedBatch<'_> {
    pub fn into_memory(self) -> Box<dyn Send> {
        Box::new((self.lines, self.columns, self.fields))
    }
}

/// Merges two fields that go to one column. Where both have a value and they differ, the first wins, and the row is
/// added to `misfits`.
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

/// The rescued values as JSON, by row and then by field.
#[derive(Default)]
struct Rescued(BTreeMap<usize, BTreeMap<String, String>>);

impl Rescued {
    fn add(&mut self, row: usize, field: &str, json: String) {
        pg::check_for_interrupts();
        let values = self.0.entry(row).or_default();
        let (mut name, mut number) = (field.to_owned(), values.len().max(1));
        // `jsonb` keeps only one value for a key, so a repeated name gets a number. In a row with many values the
        // numbers start high, so that thousands of repeats don't each search from 2.
        while name == FILE_PATH || values.contains_key(&name) {
            number = if name == field && number < 8 { 2 } else { number + 1 };
            name = format!("{field}_{number}");
        }
        values.insert(name, json);
    }

    /// The column `_rescued_data`, for a batch of `rows` rows.
    fn into_cells(self, path: &str, rows: usize, converter: &mut Converter) -> Cells {
        let object = |members: String| format!("{{{members}\"{FILE_PATH}\":{}}}", json_string(path));
        let member = |name: &str, json: &str| format!("{}:{json},", json_string(name));
        let mut cells = Cells::with_capacity(rows);
        let mut objects = vec![None; rows];
        for (row, values) in self.0 {
            let json = object(values.iter().map(|(name, json)| member(name, json)).collect());
            objects[row] = Some(pg::storable(&json, |it| format!("\\{}", it.escape_unicode())));
        }
        objects.iter().for_each(|json| cells.push(json.as_deref().map_or(Cell::Null, Cell::Input)));
        let mut refused = Vec::new();
        let cells = converter.convert(cells, &mut refused);
        if refused.is_empty() {
            return cells;
        }
        // An object that `jsonb` refuses, for example as too deeply nested, is kept as a string.
        let mut retried = Cells::with_capacity(rows);
        for (row, json) in objects.iter().enumerate() {
            match json.as_ref().filter(|_| refused.binary_search(&row).is_ok()) {
                Some(json) => retried.push_input(&object(member(CORRUPT, &json_string(json)))),
                None => retried.push_null(),
            }
        }
        merge(&cells, &converter.convert(retried, &mut Vec::new()), &mut Vec::new())
    }
}
