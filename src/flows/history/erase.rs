//! Erasing one key for good.
//!
//! All that is kept is a digest of the key and its last sequence, so that an old event that comes again, or a full
//! refresh, doesn't bring it back. Later events start a new history.

use weir_core::sql::{Ident, Literal, join, list};

use super::inferred::Removals;
use super::plan::Layout;
use super::shape::{NOTE_AT, erasures_of, notes_of};
use super::target;
use crate::catalog::{Dataset, DatasetKind, Flow};
use crate::error::{Error, Result};
use crate::pg::{Column, Row, RowId, RowSet, Snapshot, Sql};
use crate::writer::Writer;
use crate::{expectations, refresh};

/// SQL for the digest of a key, given SQL for each of its parts.
pub(super) fn digest(layout: &Layout, part: impl Fn(usize) -> String) -> String {
    let keys = layout.keys().iter().enumerate();
    let parts = list(keys.map(|(at, key)| canonical(key, part(at))));
    format!("pg_catalog.sha256(pg_catalog.convert_to(ROW({parts})::text, 'UTF8'))")
}

/// A value whose text is the same for equal keys, whatever their spelling and the flow's settings.
fn canonical(key: &Column, value: String) -> String {
    let key = key.without_domain().without_modifier();
    let has_spellings = || {
        let is_loose = "SELECT NOT collisdeterministic FROM pg_collation WHERE oid = $1";
        !key.data_type.is_built_in() || Sql::catalog(is_loose).bind(key.collation).column::<bool>() == [true]
    };
    match key.type_name().trim_start_matches("pg_catalog.") {
        "timestamp with time zone" => format!("pg_catalog.to_jsonb({value} AT TIME ZONE 'UTC')"),
        "timestamp without time zone" => format!("pg_catalog.to_jsonb({value})"),
        // As the timestamp that it may be widened to. It may also lie beyond the last of those.
        "date" => format!("pg_catalog.to_jsonb((pg_catalog.to_jsonb({value}) #>> '{{}}') || 'T00:00:00')"),
        "interval" => format!("extract(epoch FROM {value})"),
        "numeric" => format!("pg_catalog.trim_scale({value})"),
        "bytea" => format!("pg_catalog.encode({value}, 'hex')"),
        _ if key.data_type.is_text() && has_spellings() => {
            format!("pg_catalog.hash_array_extended(ARRAY[{value}], 0)")
        }
        _ => value,
    }
}

/// `key` is a JSON object with each key column. Says how many of the target's rows were deleted.
pub fn erase(dataset: Dataset, key: &Row) -> Result<i64> {
    if dataset.kind != DatasetKind::History {
        return Err(Error::wrong_kind(format!("{} is not a type 1 or type 2 table", dataset.table)));
    }
    let layout = Layout::of(&dataset)?;
    let keys = layout.keys();
    let names: Vec<_> = keys.iter().map(|key| key.name.clone()).collect();
    let is_whole = "SELECT jsonb_typeof($1) = 'object' AND $1 ?& $2 AND $1 - $2 = '{}'";
    if !Sql::catalog("SELECT jsonb_typeof($1) = 'object'").bind_value(key.value(0)).value::<bool>()
        || !Sql::catalog(is_whole).bind_value(key.value(0)).bind(&names).value::<bool>()
    {
        let example = list(names.iter().map(|name| format!("\"{name}\": ...")));
        return Err(Error::invalid_argument("key must be an object with each key column and no other")
            .hint(format!("Write it as in '{{{example}}}'.")));
    }
    // Unread events of the key would bring it back. This also locks the dataset.
    refresh::run(vec![dataset.clone()], refresh::Options::default())?;
    let _fresh = Snapshot::fresh();
    let mut dataset = Dataset::owned(dataset.table)?;
    // A refresh under an older snapshot, which wouldn't see the erasure, must now fail.
    Flow::of(&dataset).iter().for_each(Flow::save_progress);
    let _owner = Flow::enter_any(&dataset);
    let erasures = erasures_of(&dataset).unwrap_or_else(|| {
        let through = target::note_declaration(&layout.sequence, "through");
        dataset.create_state_table("erasures", &format!("(digest bytea PRIMARY KEY, {through} NOT NULL)"))
    });

    let given: Vec<_> = keys
        .iter()
        .map(|key| key.without_domain().assign(&format!("$1 ->> {}", Literal(&key.name))))
        .collect();
    let is_key = |columns: Vec<String>| {
        let part = |(at, value): (usize, &String)| {
            // A domain over an enum has no operators of its own.
            let column = format!("{}::{}", Ident(&columns[at]), keys[at].without_domain().type_name());
            format!("({column} = {value} OR ({column} IS NULL AND {value} IS NULL))")
        };
        join(given.iter().enumerate().map(part), " AND ")
    };
    let last_sequence = layout.shape.row_sequence().unwrap_or_else(|| layout.sequence.null());
    let note_keys: Vec<_> = layout.shape.keys().iter().map(|key| key.note_column()).collect();
    let (target, in_target) = (dataset.table.qualified(), is_key(names.clone()));
    let statement = format!(
        "WITH rows AS (SELECT {row_digest}, {last_sequence} FROM {target} WHERE {in_target} AND {is_real}),
              notes AS (DELETE FROM {notes} WHERE {in_notes} AND pg_catalog.num_nonnulls({noted}) > 0 RETURNING {note_digest}, {NOTE_AT})
         INSERT INTO {erasures}
         SELECT DISTINCT ON (digest) * FROM (TABLE rows UNION ALL TABLE notes) gone (digest, through)
         WHERE through IS NOT NULL ORDER BY digest, through DESC
         ON CONFLICT (digest) DO UPDATE SET through = excluded.through",
        is_real = layout.is_real(),
        notes = notes_of(&dataset).qualified(),
        erasures = erasures.qualified(),
        row_digest = digest(&layout, |at| Ident(&names[at]).to_string()),
        note_digest = digest(&layout, |at| note_keys[at].clone()),
        noted = list(&note_keys),
        in_notes = is_key(note_keys.clone()),
    );
    let digest = format!("SELECT {}", digest(&layout, |at| given[at].clone()));
    expectations::erase(&dataset, Sql::new(&digest).bind_value(key.value(0)).value::<Row>().value(0));
    Sql::new(&statement).unforced(dataset.table).bind_value(key.value(0)).run();
    let rows = format!("SELECT tableoid, ctid FROM {target} WHERE {in_target}");
    remove(&dataset, &Sql::new(&rows).unforced(dataset.table).bind_value(key.value(0)).collect())
}

/// Facts that refer to the `rows` are left with a placeholder.
fn remove(dataset: &Dataset, rows: &RowSet) -> Result<i64> {
    let (mut removals, mut writer) = (Removals::open(dataset)?, Writer::open(dataset.table, &[])?);
    rows.for_each(|id| {
        let id = RowId::from_values(id[0], id[1]);
        match &mut removals {
            Some(removals) => removals.remove(id, &mut writer),
            None => writer.delete(id),
        }
    })?;
    match removals {
        Some(removals) => removals.finish(writer),
        None => writer.finish(),
    }?;
    Ok(rows.len() as i64)
}
