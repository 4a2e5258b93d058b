//! Reading files only to learn their columns and types.

use weir_files::load::{Job, Rows};
use weir_files::{ColumnType, Error};

use super::Source;
use super::schema::Schema;
use super::threads::Threads;
use crate::error::Result;

/// What a batch shows of one field.
#[derive(PartialEq)]
struct Seen {
    key: String,
    kind: Option<ColumnType>,
    is_telling: bool,
    /// The type that its file names.
    type_name: Option<String>,
}

/// Fields that come together.
type Finding = Vec<Seen>;

/// Plans the columns for what the jobs would read, or for the first rows of each until there are `sample` rows.
/// Files that can't be read count for nothing. Gives the first one's error if none can.
pub fn survey(
    schema: &mut Schema,
    source: &Source,
    jobs: Vec<Job>,
    sample: Option<usize>,
) -> Result<Option<Error>> {
    let count = jobs.len();
    let threads = Threads::start(source, None, jobs, sample.is_some())?;
    let (mut row_count, mut errors) = (0, Vec::new());
    for _ in 0..count {
        let mut findings = Vec::new();
        let ending = loop {
            let mut delivery = threads.next();
            for rows in &mut delivery.rows {
                row_count += rows.len();
                note(&mut findings, rows, source);
            }
            if let Some(ending) = delivery.ending {
                break ending;
            }
        };
        match ending {
            Ok(_) => findings.iter().for_each(|finding| learn(schema, finding)),
            Err(error) => errors.push(error),
        }
        if sample.is_some_and(|enough| row_count >= enough) {
            break;
        }
    }
    Ok((errors.len() == count).then(|| errors.into_iter().next()).flatten())
}

fn note(findings: &mut Vec<Finding>, rows: &mut Rows, source: &Source) {
    let fields = rows.fields.iter_mut().filter(|field| !field.is_stray);
    let finding = fields
        .map(|it| Seen {
            key: it.key.clone(),
            kind: it.infer(&source.options.spelling),
            is_telling: it.values.is_conclusive(&source.options.spelling),
            type_name: it.values.type_name().map(str::to_owned),
        })
        .collect();
    if findings.last() != Some(&finding) {
        findings.push(finding);
    }
}

fn learn(schema: &mut Schema, finding: &Finding) {
    let places = schema.place(&finding.iter().map(|it| &*it.key).collect::<Vec<_>>());
    for (at, seen) in places.into_iter().zip(finding).filter_map(|(at, it)| Some((at?, it))) {
        seen.type_name.iter().for_each(|name| schema.take_recorded_type(at, name));
        seen.kind.iter().for_each(|&kind| schema.guess(at, kind, seen.is_telling));
    }
}
