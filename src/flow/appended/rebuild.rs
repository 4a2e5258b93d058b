//! A full refresh of an appended table: all its flows send all their rows, and only the difference is written.

use weir_core::sql::{Fragment, list, sql};

use crate::catalog::Dataset;
use crate::error::Result;
use crate::flow::{self, table};
use crate::netting::{self, Difference};
use crate::pg::{Column, RowId, RowSet, Sql, Table, Value, session};
use crate::writer::Written;

#[derive(Default)]
pub struct Rebuild {
    /// The rows that were sent. A new part begins whenever their columns change.
    parts: Vec<Part>,
    /// Why some of the table's rows can't be made again.
    pub loss: Option<String>,
    /// Why the rebuild would skip rows that only the unread changes still hold.
    pub unread_loss: Option<String>,
}

struct Part {
    rows: RowSet,
    /// The positions of the rows that failed attempts have added, in order. A row set can't be truncated.
    rolled_back: Vec<std::ops::Range<u64>>,
}

/// A point to roll back to: how many parts there were, and how many rows the last had.
pub struct Mark(usize, u64);

impl Rebuild {
    pub fn part(&mut self, columns: &[Column]) -> &mut RowSet {
        if self.parts.last().is_none_or(|part| part.rows.columns() != columns) {
            self.parts.push(Part { rows: RowSet::new(columns.to_vec()), rolled_back: Vec::new() });
        }
        &mut self.parts.last_mut().expect("there is one now").rows
    }

    pub fn mark(&self) -> Mark {
        Mark(self.parts.len(), self.parts.last().map_or(0, |part| part.rows.len()))
    }

    pub fn roll_back(&mut self, Mark(parts, rows): Mark) {
        self.parts.truncate(parts);
        self.parts.last_mut().into_iter().for_each(|part| part.rolled_back.push(rows..part.rows.len()));
    }

    /// Columns that no flow fills, such as a load time, are not compared, so they keep their values.
    pub fn columns(&self, table: Table) -> Vec<Column> {
        let mut columns = table.columns();
        columns.retain(|column| self.parts.iter().any(|part| find(part.rows.columns(), column).is_some()));
        columns
    }

    /// Shows `visit` how the table differs, in [`Self::columns`], from the rows that were sent.
    pub fn compare(&self, table: Table, mut visit: impl FnMut(Difference)) -> Result {
        let columns = self.columns(table);
        let produce = |take: &mut dyn FnMut(&[Value]) -> Result| {
            self.parts.iter().try_for_each(|part| part.for_each(table, &columns, take))
        };
        netting::compare(table, &columns, None, produce, |difference| {
            visit(difference);
            Ok(())
        })
    }

    /// Writes the difference. `rows_from_flows` is how many of the table's rows its present flows have written.
    pub fn finish(self, dataset: &Dataset, rows_from_flows: i64, allow_data_loss: bool) -> Result<Written> {
        if let Some(detail) = self.unread_loss.as_deref().filter(|_| !allow_data_loss) {
            return Err(flow::data_loss(dataset, detail));
        }
        let (table, columns) = (dataset.table, self.columns(dataset.table));
        let (mut missing, mut extra) = (RowSet::new(columns.clone()), RowSet::new(RowId::columns().to_vec()));
        self.compare(table, |difference| match difference {
            Difference::Missing(values) => missing.push(values),
            Difference::Extra(id, _) => extra.push(&id.values()),
        })?;
        if !extra.is_empty() && !allow_data_loss {
            let foreign = "It has rows that none of its present flows wrote.";
            let loss = self.loss.as_deref().or_else(|| (count(table) > rows_from_flows).then_some(foreign));
            loss.map_or(Ok(()), |detail| Err(flow::data_loss(dataset, detail)))?;
        }
        let mut writer = table::writer(table, &columns)?;
        extra.for_each(|id| {
            let &[member, ctid] = id else { unreachable!("a row id has two columns") };
            writer.delete(RowId::from_values(member, ctid))
        })?;
        missing.for_each(|values| writer.insert(values))?;
        writer.finish()
    }
}

impl Part {
    /// Visits its rows as values of `columns`, which may have been added or widened since they were sent.
    fn for_each(&self, table: Table, columns: &[Column], take: &mut dyn FnMut(&[Value]) -> Result) -> Result {
        let value = |stored: &Column| match find(self.rows.columns(), stored) {
            Some(sent) if sent.has_type_of(stored) => Fragment::of(sent.ident()),
            Some(sent) => table::cast(sent.ident(), sent, stored),
            None => {
                default_of(table, stored).map_or_else(|| stored.null(), |default| stored.assign(&default))
            }
        };
        let query = sql!("SELECT {} FROM part", list(columns.iter().map(value)));
        let mut position = 0;
        Sql::new(&query).with("part", &self.rows).for_each(|values| {
            let next = self.rolled_back.get(self.rolled_back.partition_point(|range| range.end <= position));
            let is_rolled_back = next.is_some_and(|range| range.contains(&position));
            position += 1;
            if is_rolled_back { Ok(()) } else { take(values) }
        })
    }
}

fn find<'a>(columns: &'a [Column], wanted: &Column) -> Option<&'a Column> {
    columns.iter().find(|column| column.name == wanted.name)
}

fn default_of(table: Table, column: &Column) -> Option<Fragment> {
    let _exact = session::print_constants_exactly();
    Sql::catalog(
        "SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
         WHERE adrelid = $1 AND attname = $2",
    )
    .bind(table)
    .bind(&column.name)
    .column().pop().map(Fragment::from_server)
}

pub fn count(table: Table) -> i64 {
    Sql::new(sql!("SELECT pg_catalog.count(*) FROM {}", table.qualified())).unforced(table).value()
}
