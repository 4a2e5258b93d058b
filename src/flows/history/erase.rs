//! Erasing one key for good.
//!
//! All that is kept is a digest of the key and its last sequence, so that an old event that comes again, or a full
//! refresh, doesn't bring it back. Later events start a new history.

use weir_core::sql::{Fragment, Ident, Literal, join, list, sql};
use weir_core::text::comma_list;

use super::digest::Digests;
use super::inferred::Removals;
use super::kind::PROFILE;
use super::plan::TableLayout;
use super::shape::{ERASURES, NOTE_AT, erasures_of, notes_of};
use super::target;
use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result};
use crate::expectations;
use crate::flow::{RefreshOptions, kinds};
use crate::pg::{Row, RowId, RowSet, Snapshot, Sql};
use crate::writer::Writer;

/// `key` is a JSON object with each key column. Returns how many of the target's rows were deleted.
pub fn erase(dataset: Dataset, key: &Row) -> Result<i64> {
    if dataset.kind != PROFILE.dataset_kind {
        return Err(Error::wrong_kind(format!("{} is not a type 1 or type 2 table", dataset.table)));
    }
    let layout = TableLayout::of(&dataset)?;
    let (keys, names) = (layout.keys(), layout.shape.key_names());
    let is_whole = "SELECT jsonb_typeof($1) = 'object' AND $1 ?& $2 AND $1 - $2 = '{}'";
    if !Sql::catalog("SELECT jsonb_typeof($1) = 'object'").bind_value(key.value(0)).value::<bool>()
        || !Sql::catalog(is_whole).bind_value(key.value(0)).bind(&names).value::<bool>()
    {
        let example = comma_list(names.iter().map(|name| format!("\"{name}\": ...")));
        return Err(Error::invalid_argument("key must be an object with each key column and no other")
            .hint(format!("Write it as in '{{{example}}}'.")));
    }
    // Unread events of the key would bring it back. This also locks the dataset.
    kinds::refresh(&dataset, RefreshOptions::default())?;
    let _fresh = Snapshot::fresh();
    let mut dataset = Dataset::owned(dataset.table)?;
    // A refresh under an older snapshot, which wouldn't see the erasure, must now fail.
    Flow::of(&dataset).iter().for_each(Flow::save_progress);
    let _owner = Flow::enter_any(&dataset);
    let erasures = erasures_of(&dataset).unwrap_or_else(|| {
        let through = target::note_declaration(&layout.sequence, "through");
        dataset.create_state_table(ERASURES, sql!("(digest bytea PRIMARY KEY, {through} NOT NULL)"))
    });

    let given: Vec<_> =
        keys.iter().map(|key| key.without_domain().assign(sql!("$1 ->> {}", Literal(&key.name)))).collect();
    let is_key = |columns: Vec<Ident>| {
        let part = |(at, value): (usize, &Fragment)| {
            // A domain over an enum has no operators of its own.
            let column = sql!("{}::{}", columns[at], keys[at].without_domain().type_name());
            sql!("({column} = {value} OR ({column} IS NULL AND {value} IS NULL))")
        };
        join(given.iter().enumerate().map(part), " AND ")
    };
    let last_sequence = layout.shape.row_sequence().unwrap_or_else(|| layout.sequence.null());
    let note_keys: Vec<_> = layout.shape.keys().iter().map(|key| key.note_column()).collect();
    let (target, in_target) = (dataset.table.qualified(), is_key(names.iter().map(|it| Ident(it)).collect()));
    let in_notes = is_key(note_keys.iter().map(|it| Ident(it)).collect());
    let given = Digests::of(layout.keys(), |at| &given[at]);

    let (is_real, noted) = (layout.is_real(), list(&note_keys));
    let (notes, erasures) = (notes_of(&dataset).qualified(), erasures.qualified());
    let row_digests = Digests::of(layout.keys(), |at| Ident(&names[at])).array();
    let note_digests = Digests::of(layout.keys(), |at| &note_keys[at]).array();
    let (given_digests, was_erased) = (given.array(), given.contain("digest"));
    // A key that was erased before gains the digests that it lacks.
    let statement = sql!(
        "WITH rows AS (SELECT {row_digests}, {last_sequence} FROM {target} WHERE {in_target} AND {is_real}),
              notes AS (DELETE FROM {notes} WHERE {in_notes} AND pg_catalog.num_nonnulls({noted}) > 0
                        RETURNING {note_digests}, {NOTE_AT}),
              erased AS (SELECT {given_digests}, through FROM {erasures} WHERE {was_erased})
         INSERT INTO {erasures}
         SELECT DISTINCT ON (digest) digest, through
         FROM (TABLE rows UNION ALL TABLE notes UNION ALL TABLE erased) gone (digests, through),
              pg_catalog.unnest(digests) digest
         WHERE through IS NOT NULL ORDER BY digest, through DESC
         ON CONFLICT (digest) DO UPDATE SET through = excluded.through"
    );
    let digests = sql!("SELECT {given_digests}");
    expectations::erase(&dataset, Sql::new(digests).bind_value(key.value(0)).value::<Row>().value(0));
    Sql::new(&statement).unforced(dataset.table).bind_value(key.value(0)).run();
    let rows = sql!("SELECT tableoid, ctid FROM {target} WHERE {in_target}");
    remove(&dataset, &Sql::new(rows).unforced(dataset.table).bind_value(key.value(0)).collect())
}

/// Facts that refer to the `rows` are left with a placeholder.
fn remove(dataset: &Dataset, rows: &RowSet) -> Result<i64> {
    let (mut removals, mut writer) = (Removals::open(dataset)?, Writer::open(dataset.table, &[])?);
    rows.for_each(|values| {
        let &[table, row] = values else { unreachable!("a row id has two parts") };
        let id = RowId::from_values(table, row);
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
