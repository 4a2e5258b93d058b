//! Taking back what was written for a file's last line, once it has turned out to be cut off.
//!
//! The deletes are marked in the table's log, so that flows downstream do the same. Rows carry no line number, so they
//! are found by making them again. Where that leaves a doubt, the refresh refuses.

use weir_core::sql::{Fragment, Ident, join, list, sql};

use super::Route;
use crate::error::{Error, Result, SqlState};
use crate::feed::capture::log::RESERVED_PREFIX;
use crate::feed::capture::{ChangeKind, Retracting, is_retraction};
use crate::flow::text::show_row;
use crate::netting::Netting;
use crate::pg::{Column, Query, RowSet, Sql, Table, Type, transaction};
use crate::volatility;

/// Splits changes, which have `width` values and end with their step, into the retractions of rows that were read
/// earlier, and the others. A row that comes and is retracted among them is in neither.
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

/// Fails the refresh, as `table` may keep what was made of `start`. With `may_stay` it only warns.
pub fn refuse_unretracted(table: Table, start: &RowSet, may_stay: bool) -> Result {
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
    if !may_stay {
        return Err(error.hint(
            "Delete what is left of it, there and downstream, and refresh with allow_data_loss => true. \
             Or rebuild the table with full_refresh => true.",
        ));
    }
    error.warn();
    Ok(())
}

/// How a flow makes a table's rows of those that it reads.
pub struct Derivation<'a> {
    pub table: Table,
    pub route: &'a Route,
    /// Pairs the query's columns with the table's.
    pub carried: &'a [(String, String)],
    pub query: Query,
    /// What the query reads the rows from. Any other table is a lookup.
    pub sources: &'a [Table],
    /// Columns that say nothing of the line, beside those such as `now()`.
    pub stamps: &'a [&'a str],
    /// Whether the flow has had another query.
    pub is_replaced: bool,
    /// See [`refuse_unretracted`].
    pub may_stay: bool,
}

impl Derivation<'_> {
    /// Deletes what came of `starts`, which `select` reads as `name`, and says how many rows that was.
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
                Err(error) if error.is_of_data() => refuse_unretracted(self.table, &start, self.may_stay)?,
                Err(error) => return Err(error),
            }
            Ok(())
        })?;
        Ok(deleted)
    }

    /// A doubt is an error of data.
    fn retract_one(&self, select: &Fragment, row_sets: &[(&str, &RowSet)]) -> Result<u64> {
        let (mut values, mut required, mut deterministic, mut preferred) = (vec![], vec![], vec![], vec![]);
        let origins = self.query.columns().into_iter().zip(self.query.origins_in(self.sources[0]));
        let copied: Vec<_> = origins.filter_map(|(column, origin)| origin.map(|_| column.name)).collect();
        for (from, to) in self.carried {
            let stored = self.table.column(to)?;
            let value = stored.assign(sql!("q.{}", Ident(from)));
            values.push(sql!("{value} AS {}", stored.ident()));
            if self.stamps.contains(&from.as_str()) || volatility::is_stamp(&self.query, from) {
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
        // What an expectation keeps out needn't fit the table, and then has never been in it.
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
        // One that other lookups or other expectations could have made of the same line.
        let has_other_candidate = || {
            let candidates = sql!(
                "SELECT EXISTS (SELECT FROM {} t WHERE {} AND NOT {})",
                self.table.qualified(),
                is_among(&deterministic, "unfiltered"),
                is_among(&required, "written")
            );
            (deterministic.len() < required.len() || written.len() < unfiltered.len())
                && Sql::new(&candidates)
                    .unforced(self.table)
                    .with("unfiltered", unfiltered)
                    .with("written", &written)
                    .value()
        };
        let is_ambiguous =
            || if unfiltered.is_empty() { may_have_written_some() } else { has_other_candidate() };
        if deleted < written.len() || is_ambiguous() {
            return Err(Error::new(SqlState::ERRCODE_DATA_EXCEPTION, "the row is in doubt"));
        }
        Ok(deleted)
    }
}

/// Unlike a value, its text can be compared whatever its type.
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
    // These spare most rows their image, and can use an index.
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
