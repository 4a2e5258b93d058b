//! A batch as a flow takes it: with fields for folders such as `year=2026`, and fitted to the expected columns.

use std::collections::HashMap;

use crate::text::Texts;
use crate::{Batch, Cells, Column, ColumnType, Fitted, Format, Spelling, Values};

/// The folder name that Hive and Spark write for NULL.
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

pub struct Rows {
    pub lines: Vec<u64>,
    pub fields: Vec<Field>,
    pub corrupt: Vec<(usize, String)>,
    /// How many of the first rows are in the table already, from an earlier load.
    pub skipped: usize,
}

pub struct Field {
    /// As the file spells it.
    pub name: String,
    /// Identifies it across files: its name in lower case, plus a number if the file has several columns of that name.
    pub key: String,
    pub is_stray: bool,
    pub values: Box<dyn Values>,
    /// Its cells, if they have been made, and the type that they were made for.
    fitted: Option<(ColumnType, Fitted)>,
    inferred: Option<Option<ColumnType>>,
    /// The value of a folder such as `month=01`, for an integer column. Elsewhere a leading zero means text.
    number: Option<i64>,
}

/// The column that a field is expected to go to.
#[derive(Clone, Copy)]
pub struct Expected {
    pub kind: ColumnType,
    pub may_widen: bool,
}

impl Field {
    fn new(name: String, values: Box<dyn Values>) -> Self {
        let key = name.to_lowercase();
        Self { name, key, is_stray: false, values, fitted: None, inferred: None, number: None }
    }

    /// This and the next two methods reuse what a helper thread has computed.
    pub fn infer(&mut self, spelling: &Spelling) -> Option<ColumnType> {
        *self.inferred.get_or_insert_with(|| self.values.infer(spelling))
    }

    pub fn misfits(&mut self, to: ColumnType, spelling: &Spelling) -> &[usize] {
        if self.fitted.as_ref().is_none_or(|it| it.0 != to) {
            self.fitted = Some((to, self.take_cells(to, spelling)));
        }
        self.fitted.as_ref().map_or(&[], |it| &it.1.misfits)
    }

    pub fn take_cells(&mut self, to: ColumnType, spelling: &Spelling) -> Fitted {
        let is_integer = matches!(to, ColumnType::SmallInt | ColumnType::Integer | ColumnType::BigInt);
        match (self.fitted.take().filter(|it| it.0 == to), self.number.filter(|_| is_integer)) {
            (Some((_, fitted)), _) => fitted,
            (None, Some(number)) => {
                let (rows, mut cells) = (self.values.fit(to, spelling).cells.len(), Cells::default());
                (0..rows).for_each(|_| cells.push_word(number));
                Fitted { cells, misfits: Vec::new() }
            }
            (None, None) => self.values.fit(to, spelling),
        }
    }
}

impl Rows {
    /// `path` is the file's, below the flow's folder.
    pub(super) fn new(batch: Batch, format: Format, path: &str) -> Self {
        let field = |Column { name, is_stray, values }| Field { is_stray, ..Field::new(name, values) };
        let mut fields: Vec<_> = batch.columns.into_iter().map(field).collect();
        if !format.names_fields_in_rows() {
            number_repeated_keys(&mut fields);
        }
        // Folder fields follow the file's own, so they wait until the file has shown a field or a row.
        let has_begun = !(fields.is_empty() && batch.lines.is_empty());
        let folders =
            path.rsplit_once('/').filter(|_| has_begun).map_or("", |(folders, _)| folders).split('/');
        for (name, value) in folders.filter_map(|it| it.split_once('=')).filter(|it| !it.0.is_empty()) {
            let (name, value) = (unescape(name), unescape(value));
            let value = Some(&*value).filter(|it| !it.is_empty() && *it != NULL_FOLDER);
            let values = Box::new(Texts::from_strings(std::iter::repeat_n(value, batch.lines.len())));
            let number = value.filter(|it| it.len() == 2).and_then(|it| it.parse().ok());
            fields.push(Field { number, ..Field::new(name, values) });
        }
        Self { lines: batch.lines, fields, corrupt: batch.corrupt, skipped: 0 }
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Infers and fits on the helper thread, so that the backend finds the work done.
    pub(super) fn prepare(&mut self, expected: &HashMap<String, Expected>, spelling: &Spelling) {
        for field in self.fields.iter_mut().filter(|field| !field.is_stray) {
            let expected = expected.get(&field.key);
            if expected.is_none_or(|it| it.may_widen) {
                field.infer(spelling);
            }
            // A field that has no column yet gets one of its own type.
            let to = expected.map(|it| it.kind).or(field.inferred.flatten()).unwrap_or(ColumnType::Text);
            field.misfits(to, spelling);
        }
    }

    /// About how many bytes they take, once they are prepared. Decoded values take as much as their cells.
    pub(super) fn size(&self) -> usize {
        let size = |field: &Field| {
            512 + 2 * field.name.len()
                + field.fitted.as_ref().map_or(64 * self.len(), |it| 2 * it.1.cells.size())
        };
        self.fields.iter().map(size).chain(self.corrupt.iter().map(|it| it.1.len() + 64)).sum()
    }

    /// Everything in one row, to compare it with another.
    pub(super) fn contents(&self, row: usize) -> (Vec<(&str, String)>, Option<&str>) {
        let values = self.fields.iter().filter_map(|it| Some((&*it.key, it.values.json(row)?)));
        let mut values: Vec<_> = values.collect();
        values.sort();
        (values, self.corrupt.iter().find(|it| it.0 == row).map(|it| &*it.1))
    }
}

fn number_repeated_keys(fields: &mut [Field]) {
    let mut indexes: Vec<_> = (0..fields.len()).filter(|&at| !fields[at].is_stray).collect();
    indexes.sort_by_key(|&at| (fields[at].key.len(), &fields[at].key));
    let runs = indexes.chunk_by(|&a, &b| fields[a].key == fields[b].key);
    let repeats: Vec<_> = runs.flat_map(|run| run[1..].iter().zip(2..)).collect();
    for (&at, number) in repeats {
        fields[at].key += &format!("\n{number}");
    }
}

/// Reads `%3A` as `:`, unless the result would not be valid text.
fn unescape(text: &str) -> String {
    let decoded = percent_encoding::percent_decode_str(text).decode_utf8();
    decoded.ok().filter(|it| !it.contains('\0')).unwrap_or(text.into()).into_owned()
}
