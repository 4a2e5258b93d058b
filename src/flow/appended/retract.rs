//! Deleting the rows that were written for a file's last line, once that line turns out to have been incomplete.
//!
//! The deletes are marked as retractions in the table's log, so that flows downstream do the same. Rows carry no line
//! number, so they are found by running the flow's query on the *start*: the row that the incomplete line gave. If that
//! doesn't identify them for sure, the refresh fails.

use weir_core::sql::{Fragment, Ident, join, list, sql};

use super::Route;
use crate::error::{Error, Result, SqlState};
use crate::feed::capture::log::RESERVED_PREFIX;
use crate::feed::capture::{ChangeKind, Retracting, is_retraction};
use crate::flow::text::show_row;
use crate::netting::Netting;
use crate::pg::{Column, Query, RowSet, Sql, Table, Type, transaction};
use crate::volatility;

/// Splits changes into the retractions of rows that an earlier refresh read, and all others. A row that is both
/// inserted and retracted within `changes` is in neither. Each change has `width` values, and ends with its step.
pub fn split_retractions(changes: &RowSet, width: usize) -> Result<(RowSet, RowSet)> {
    let (compared, carried) = changes.columns().split_at(width);
    let mut netting = Netting::new(compared.to_vec(), carried.to_vec());
    let [mut retractions, mut others] = [(); 2].map(|()| RowSet::new(changes.columns().to_vec()));
    changes.for_each(|row| {
        let step = row.last().expect("a change ends with its step").get();
        match ChangeKind::of_step(step).sign() {
            -1 if !is_retraction(step) => others.push(row),
            sign => netting.add(&row[..width], &row[width..], sign.into()),
        }
        Ok(())
    })?;
    netting.for_each(|values, rest, count| {
        if count > 0 { &mut others } else { &mut retractions }.push_parts(values, rest);
        Ok(())
    })?;
    Ok((retractions, others))
}

/// Fails the refresh, as `table` may still hold rows that came from `start`. With `allows_data_loss` it only warns.
pub fn refuse_unretracted(table: Table, start: &RowSet, allows_data_loss: bool) -> Result {
    let names =
        start.columns().iter().map(|it| it.name.as_str()).filter(|it| !it.starts_with(RESERVED_PREFIX));
    let (names, mut shown): (Vec<_>, _) = (names.collect(), String::new());
    start.for_each(|values| {
        shown = show_row(&names, &values[..names.len()]);
        Ok(())
    })?;
    let message =
        format!("a file's last line went on, and what {table} made of its start cannot be taken back");
    let error = Error::wrong_state(message).detail(format!("The start gave {shown}."));
    if !allows_data_loss {
        return Err(error.hint(
            "Delete what is left of it, there and downstream, and refresh with allow_data_loss => true. \
             Or rebuild the table with full_refresh => true.",
        ));
    }
    error.warn();
    Ok(())
}

/// How a flow derives a table's rows from the rows that it reads.
pub struct Derivation<'a> {
    pub table: Table,
    pub route: &'a Route,
    /// Pairs the query's columns with the table's.
    pub column_map: &'a [(String, String)],
    pub query: Query,
    /// The tables that supply the incoming rows. Any other table in the query is a lookup.
    pub sources: &'a [Table],
    /// Columns that record when a row was loaded or its file was modified. Calls such as `now()` needn't be listed.
    pub stamps: &'a [&'a str],
    /// Whether the flow has had another query.
    pub is_replaced: bool,
    /// See [`refuse_unretracted`].
    pub allows_data_loss: bool,
}

impl Derivation<'_> {
    /// Deletes the rows that came from `starts`, which `select` reads as `name`. Returns how many there were.
    pub fn retract(
        &self,
        select: &Fragment,
        (name, starts): (&str, &RowSet),
        others: &[(&str, &RowSet)],
    ) -> Result<u64> {
        let mut deleted = 0;
        starts.for_each(|values| {
            let mut start = RowSet::new(starts.columns().to_vec());
            start.push(values);
            match transaction::attempt(|| self.retract_one(select, &[others, &[(name, &start)]].concat())) {
                Ok(count) => deleted += count,
                Err(error) if error.is_of_data() => {
                    refuse_unretracted(self.table, &start, self.allows_data_loss)?
                }
                Err(error) => return Err(error),
            }
            Ok(())
        })?;
        Ok(deleted)
    }

    /// Raises a data error if a row to delete is missing, or if another row could be the right one.
    fn retract_one(&self, select: &Fragment, row_sets: &[(&str, &RowSet)]) -> Result<u64> {
        // A row must match in the `required` columns. The `preferred` ones are stamps, which only break ties.
        let (mut values, mut required, mut deterministic, mut preferred) = (vec![], vec![], vec![], vec![]);
        let origins = self.query.columns().into_iter().zip(self.query.origins_in(self.sources[0]));
        let copied: Vec<_> = origins.filter_map(|(column, origin)| origin.map(|_| column.name)).collect();
        for (from, to) in self.column_map {
            let stored = self.table.column(to)?;
            let value = stored.assign(sql!("q.{}", Ident(from)));
            values.push(sql!("{value} AS {}", stored.ident()));
            if self.stamps.contains(&from.as_str()) || volatility::is_generated_per_run(&self.query, from) {
                preferred.push(stored);
                continue;
            }
            if copied.contains(from)
                || volatility::require_decided_by(&self.query, self.sources, &[from]).is_ok()
            {
                deterministic.push(stored.clone());
            }
            required.push(stored);
        }
        let collect = |select: &Fragment| {
            let select = sql!("SELECT {} FROM ({select}) q", list(&values));
            row_sets.iter().fold(Sql::new(select), |sql, (name, rows)| sql.with(name, rows)).collect()
        };
        let written = collect(&self.route.kept(select));
        // This fails if a discarded row doesn't fit the table's types. Such a row has never been in the table.
        let unfiltered = transaction::attempt(|| Ok(collect(select))).ok();
        let unfiltered = unfiltered.as_ref().unwrap_or(&written);

        let _retracting = Retracting::begin(self.table);
        let deleted = match required.is_empty() {
            true => 0,
            false => Sql::new(deletion(self.table, &required, &preferred))
                .unforced(self.table)
                .with("written", &written)
                .run(),
        };
        let may_have_written_some =
            || self.is_replaced || volatility::require_decided_by(&self.query, self.sources, &[]).is_err();
        // Looks for a row that the same line could have given when lookups or expectations were different.
        let has_other_candidate = || {
            let candidates = sql!(
                "SELECT EXISTS (SELECT FROM {} t WHERE {} AND NOT {})",
                self.table.qualified(),
                is_among(&deterministic, "unfiltered"),
                is_among(&required, "written")
            );
            let sql = Sql::new(candidates).with("unfiltered", unfiltered).with("written", &written);
            (deterministic.len() < required.len() || written.len() < unfiltered.len())
                && sql.unforced(self.table).value()
        };
        let is_ambiguous =
            || if unfiltered.is_empty() { may_have_written_some() } else { has_other_candidate() };
        if deleted < written.len() || is_ambiguous() {
            return Err(Error::new(SqlState::ERRCODE_DATA_EXCEPTION, "the row is in doubt"));
        }
        Ok(deleted)
    }
}

/// These columns of the row `t` as text, which can be compared even if their types have no equality.
pub fn image(columns: &[Column]) -> Fragment {
    sql!("ROW({})::pg_catalog.text", list(columns.iter().map(|it| sql!("t.{}", it.ident()))))
}

/// Whether one of `rows` equals the row `t` in these columns.
fn is_among(columns: &[Column], rows: &'static str) -> Fragment {
    sql!("{0} OPERATOR(pg_catalog.=) ANY (ARRAY(SELECT {0} FROM {rows} t))", image(columns))
}

/// Deletes one row for each that was `written`. Stamps only choose among equal rows.
fn deletion(table: Table, required: &[Column], preferred: &[Column]) -> Fragment {
    let is_written = |column| sql!("{} DESC, ", is_among(std::slice::from_ref(column), "written"));
    // These conditions can use an index, and avoid converting most rows to text.
    let is_simple = |it: &&Column| [Type::INT4, Type::INT8, Type::TEXT].contains(&it.data_type);
    let filters = required.iter().filter(is_simple).map(|column| {
        let (name, collation) = (column.ident(), column.collate_clause());
        sql!(
            " AND (t.{name}{collation} OPERATOR(pg_catalog.=) ANY (ARRAY(SELECT {name} FROM written)) OR t.{name} IS NULL)"
        )
    });
    let (name, image) = (table.qualified(), image(required));
    sql!(
        "DELETE FROM {name} WHERE (tableoid, ctid) IN (
             SELECT tableoid, ctid FROM (
                 SELECT t.tableoid, t.ctid, w.copies,
                        pg_catalog.row_number() OVER (PARTITION BY w.image ORDER BY {} t.ctid DESC) AS copy_number
                 FROM {name} t, (SELECT {image}, pg_catalog.count(*) FROM written t GROUP BY 1) w (image, copies)
                 WHERE {image} OPERATOR(pg_catalog.=) w.image{}) matches
             WHERE copy_number OPERATOR(pg_catalog.<=) copies)",
        join(preferred.iter().map(is_written), ""),
        join(filters, ""),
    )
}
