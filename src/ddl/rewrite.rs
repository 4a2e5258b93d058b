//! Logging the rows that `ALTER TABLE` changes, for which no trigger fires.

use weir_core::sql::{Fragment, Ident, Literal, join, list, sql};

use crate::catalog::Feed;
use crate::error::Result;
use crate::feed::capture::{ChangeKind, Recorder, log};
use crate::flow::ColumnChanges;
use crate::netting::Netting;
use crate::pg::lock::Mode;
use crate::pg::{Column, RowSet, Sql, Table, Type, Value, session, transaction};

/// What is needed to tell afterwards which rows a statement has changed without firing a trigger.
#[derive(Default)]
pub struct Rewrite {
    /// The logged columns of every row, if the statement computes one of them anew.
    old_rows: Option<RowSet>,
}

impl Rewrite {
    pub fn recomputes_values(&self) -> bool {
        self.old_rows.is_some()
    }

    pub fn before(feed: &Feed, recomputed: &[String]) -> Result<Self> {
        if recomputed.is_empty() || !log::columns(feed).iter().any(|column| recomputed.contains(&column.name))
        {
            return Ok(Self::default());
        }
        let select = sql!("SELECT {} FROM {}", Column::list(&log::columns(feed)), feed.source.qualified());
        // The rewrite takes the TOAST table with it.
        let mut rows = RowSet::new(
            log::columns(feed).iter().map(|it| feed.source.column(&it.name)).collect::<Result<_>>()?,
        );
        visit_every_row(feed.source, &select, |values| rows.push_fetched(values));
        Ok(Self { old_rows: Some(rows) })
    }
}

/// The source is read as the role that alters it, and never as a superuser: even planning a scan runs the functions
/// in its indexes and constraints. Where a policy would still hide a row, the scan fails.
fn visit_every_row(table: Table, select: &Fragment, visit: impl FnMut(&[Value])) {
    let settings = session::keep_role();
    settings.set("row_security", "off");
    Sql::new(select).unforced(table).visit(visit);
}

/// SQL for the column's old value in its new type. Unless the cast is built in it goes by text, as from one enum to
/// another.
pub fn cast(old: &Column, new: &Column) -> Fragment {
    let (name, from, new) = (old.ident(), old.without_domain().data_type, new.without_domain());
    let to = new.data_type;
    let is_direct =
        (from == to && new.modifier < 0) || (from.is_built_in() && to.is_built_in() && from.casts_to(to));
    let value = new.assign(if is_direct { Fragment::of(name) } else { sql!("pg_catalog.concat({name})") });
    sql!("CASE WHEN pg_catalog.num_nulls({name}) = 0 THEN {value} END")
}

/// SQL for whether the column's old value is lost by casting it to the new type.
fn is_changed_by_cast(old: &Column, new: &Column) -> Fragment {
    let (name, old, new) = (old.ident(), old.without_domain(), new.without_domain());
    let cast = cast(&old, &new);
    let back = if new.data_type.casts_to(old.data_type) { old.assign(&cast) } else { cast };
    sql!("{name}::text COLLATE pg_catalog.\"C\" IS DISTINCT FROM ({back})::text COLLATE pg_catalog.\"C\"")
}

/// Logs each row whose values the statement changed. Says false if the old rows can't be cast to compare them.
pub fn record(feed: &Feed, rewrite: Rewrite, changes: &ColumnChanges, filled: &[String]) -> Result<bool> {
    let member = feed.source.leaves(Mode::AccessShare).pop();
    let Some(member) = member.filter(|_| rewrite.old_rows.is_some() || !filled.is_empty()) else {
        return Ok(true);
    };
    let columns =
        log::columns(feed).iter().map(|it| feed.source.column(&it.name)).collect::<Result<Vec<_>>>()?;
    let old_value = |column: &Column| match changes.added.iter().find(|(added, _)| added.name == column.name)
    {
        Some((_, Some(initial))) if !filled.contains(&column.name) => {
            column.without_domain().assign(Literal(initial))
        }
        Some(_) => column.null(),
        None => match changes.retyped.iter().find(|(old, _)| old.name == column.name) {
            // The same cast as the log's, or the images would not cancel.
            Some((old, _)) if rewrite.old_rows.is_some() => cast(old, column),
            _ => Fragment::of(column.ident()),
        },
    };
    let (source, old_values) = (feed.source.qualified(), list(columns.iter().map(old_value)));
    // A row whose value the cast has rounded is changed, though its two images are now alike.
    let retyped = changes.retyped.iter().filter(|(_, new)| columns.contains(new));
    let is_rounded =
        join(retyped.map(|(old, new)| is_changed_by_cast(old, new)).chain(["false".into()]), " OR ");
    let mut netting =
        Netting::new([&columns[..], &[Column::new("is_rounded", Type::BOOL)]].concat(), Vec::new());
    if let Some(rows) = &rewrite.old_rows {
        // As the user, whose cast back to the old type it may be.
        let cast = sql!("SELECT {old_values}, {is_rounded} FROM old_rows");
        let cast = transaction::attempt(|| Ok(Sql::new(&cast).with("old_rows", rows).collect()));
        let Ok(rows) = cast else { return Ok(false) };
        Sql::system("SELECT * FROM old_rows")
            .with("old_rows", &rows)
            .visit(|values| netting.add(values, &[], -1));
    } else {
        let select = sql!("SELECT {old_values}, false FROM {source}");
        visit_every_row(feed.source, &select, |values| netting.add(values, &[], -1));
    }
    let names = Column::list(&columns);
    let select = sql!("SELECT {names}, false FROM {source}");
    visit_every_row(feed.source, &select, |values| netting.add(values, &[], 1));
    let mut differences = RowSet::new([&columns[..], &[Column::new("__weir_sign", Type::INT4)]].concat());
    netting.for_each(|values, _, count| {
        let values = &values[..columns.len()];
        (0..count.abs()).for_each(|_| differences.push_parts(values, &[Value::int4(count.signum() as i32)]));
        Ok(())
    })?;

    // The two images of a row that has kept its primary key make an update.
    let key = feed.source.open(Mode::AccessShare).primary_key();
    let has_key = !key.is_empty() && key.iter().all(|name| columns.iter().any(|column| column.name == *name));
    let key = list(key.iter().map(|name| Ident(name)));
    let (is_update, order) = match has_key {
        true => (
            "count(*) OVER key = 2 AND sum(__weir_sign) OVER key = 0",
            sql!("WINDOW key AS (PARTITION BY {key}) ORDER BY {key},"),
        ),
        false => ("false", sql!("ORDER BY")),
    };
    let recorder = Recorder::of(member, feed.id)?.expect("the feed is there");
    let select = sql!("SELECT __weir_sign > 0, {is_update}, {names} FROM differences {order} __weir_sign");
    Sql::system(select).with("differences", &differences).for_each(|row| {
        let [is_new, is_update, values @ ..] = row else { unreachable!("two columns come first") };
        let kind = match (is_new.get(), is_update.get()) {
            (true, true) => ChangeKind::Postimage,
            (false, true) => ChangeKind::Preimage,
            (true, false) => ChangeKind::Insert,
            (false, false) => ChangeKind::Delete,
        };
        recorder.record_values(kind, values)
    })?;
    Ok(true)
}
