//! Reading files only to learn their columns and types.

use weir_files::load::{Job, Rows};
use weir_files::{ColumnType, Error, Spelling};

use super::schema::Schema;
use super::threads::{Purpose, Threads};
use crate::error::Result;

/// What one batch shows of one field.
#[derive(PartialEq)]
struct FieldSummary {
    key: String,
    kind: Option<ColumnType>,
    is_conclusive: bool,
    /// The type that the file names for the field, if an export wrote the file.
    type_name: Option<String>,
}

/// Plans columns for all that the jobs would read. With `sample`, it reads only the first rows of each file, and
/// stops after that many rows. Unreadable files are ignored, but if all are unreadable it returns the first error.
pub fn survey(schema: &mut Schema, jobs: Vec<Job>, sample: Option<usize>) -> Result<Option<Error>> {
    let count = jobs.len();
    let threads =
        Threads::start(schema, jobs, if sample.is_some() { Purpose::Sample } else { Purpose::Survey })?;
    let (mut row_count, mut errors) = (0, Vec::new());
    for _ in 0..count {
        let mut summaries = Vec::new();
        let ending = loop {
            let mut delivery = threads.next();
            for rows in &mut delivery.rows {
                row_count += rows.len();
                let summary = summarize(rows, &schema.source.options.spelling);
                if summaries.last() != Some(&summary) {
                    summaries.push(summary);
                }
            }
            if let Some(ending) = delivery.ending {
                break ending;
            }
        };
        match ending {
            Ok(_) => summaries.iter().for_each(|fields| plan_columns(schema, fields)),
            Err(error) => errors.push(error),
        }
        if sample.is_some_and(|enough| row_count >= enough) {
            break;
        }
    }
    Ok((errors.len() == count).then(|| errors.into_iter().next()).flatten())
}

fn summarize(rows: &mut Rows, spelling: &Spelling) -> Vec<FieldSummary> {
    let fields = rows.fields.iter_mut().filter(|field| !field.is_stray);
    let summaries = fields.map(|field| FieldSummary {
        key: field.key.clone(),
        kind: field.infer(spelling),
        is_conclusive: field.values.is_conclusive(spelling),
        type_name: field.values.type_name().map(str::to_owned),
    });
    summaries.collect()
}

fn plan_columns(schema: &mut Schema, fields: &[FieldSummary]) {
    let slots = schema.map_fields(&fields.iter().map(|it| &*it.key).collect::<Vec<_>>());
    for (at, field) in slots.into_iter().zip(fields).filter_map(|(at, it)| Some((at?, it))) {
        field.type_name.iter().for_each(|name| schema.use_exported_type(at, name));
        field.kind.iter().for_each(|&kind| schema.slots[at].guess(kind, field.is_conclusive));
    }
}
