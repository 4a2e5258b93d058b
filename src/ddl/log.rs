//! Giving a log, and the view of it, the columns that its source now has.

use weir_core::sql::{Fragment, Ident, Literal, sql};

use super::rewrite::{self, Rewrite, cast};
use crate::catalog::{Dataset, Feed, Flow, Input, objects};
use crate::error::{Error, Result, SqlState};
use crate::feed::capture::{gaps, log, setup};
use crate::feed::view;
use crate::flow::{ColumnChanges, Run, broken, kinds};
use crate::pg::ddl::DropBehavior;
use crate::pg::{Column, Sql, Table, Type, session, transaction};

pub fn follow(feed: &Feed, changes: &ColumnChanges, rewrite: Rewrite, behavior: DropBehavior) -> Result {
    if let Some(view) = feed.changes_view.filter(|view| view.exists()) {
        objects::give_to(view, feed.source.owner());
    }
    log::match_row_security(feed);
    if changes.is_empty() && !rewrite.recomputes_values() && !feed.source.has_row_security() {
        return Ok(());
    }
    setup::check_names(feed.source)?;
    let logged = log::columns(feed);
    let is_logged = |name: &String| logged.iter().any(|column| column.name == *name);
    for (old, new) in changes.renamed.iter().filter(|(old, _)| is_logged(old)) {
        log::alter(feed, sql!("RENAME {} TO {}", Ident(old), Ident(new)));
        view::rename_column(feed, old, new);
    }
    let dropped: Vec<_> = changes.dropped.iter().filter(|name| is_logged(name)).cloned().collect();
    if !dropped.is_empty() {
        log::drop_columns(feed, &dropped);
    }
    let mut is_readable = true;
    for (old, new) in changes.retyped.iter().filter(|(old, _)| is_logged(&old.name)) {
        is_readable &= retype(feed, old, new)?;
    }
    let filled = add_columns(feed, changes)?;
    if !is_readable || !rewrite::record(feed, rewrite, changes, &filled)? {
        if feed.is_published() {
            Error::new(SqlState::ERRCODE_WARNING, format!("the change feed of {} starts anew", feed.source))
                .detail("Its earlier values cannot be cast to the new type.")
                .warn();
        }
        gaps::record(feed)?;
    }
    if !changes.is_only_renaming() {
        view::reshape(feed, behavior)?;
    }
    Ok(())
}

/// Casts the logged values. Says false if it had to discard them instead.
fn retype(feed: &Feed, old: &Column, new: &Column) -> Result<bool> {
    let (name, stored, was) = (new.ident(), log::stored(new), log::stored(old));
    let alter = |value: Fragment| {
        let _system = session::become_system();
        log::alter(
            feed,
            sql!("ALTER {name} TYPE {}{} USING {value}", stored.type_name(), stored.collate_clause()),
        );
    };
    // Rounding and padding must match the table's, but an old string may be longer than a new one can be.
    let target = if stored.data_type == Type::VARCHAR { stored.clone() } else { new.without_domain() };
    // A superuser alters the log, so it must run no user's cast or constraint.
    let value = if was.data_type == stored.data_type && target.modifier < 0 {
        Some(Fragment::of(name))
    } else {
        stored.data_type.is_parsed_by_c().then(|| cast(old, &target))
    };
    let is_cast = |value: Fragment| {
        transaction::attempt(|| {
            alter(value);
            Ok(())
        })
        .is_ok()
    };
    if value.is_some_and(is_cast) {
        return Ok(true);
    }
    for flow in Flow::reading(&[feed.source]) {
        let dataset = Dataset::of_flow(&flow);
        if !kinds::of(&dataset).profile().is_derived && has_unread_changes(&flow, feed.source)? {
            let detail = format!(
                "It has yet to read values of column {name} that cannot be cast to {}.",
                new.type_label()
            );
            return Err(broken(&flow, &dataset, detail).hint("Refresh it first."));
        }
    }
    alter(sql!("NULL"));
    Ok(false)
}

/// Logs the columns that someone now wants. Gives those of them in which existing rows have values of their own.
fn add_columns(feed: &Feed, changes: &ColumnChanges) -> Result<Vec<String>> {
    let (logged, readers) = (log::columns(feed), Input::capturing(feed.source));
    let mut filled = Vec::new();
    for column in feed.source.columns() {
        if logged.iter().any(|it| it.name == column.name) || !setup::is_wanted(feed, &readers, &column.name) {
            continue;
        }
        let added = changes.added.iter().find(|(added, _)| added.name == column.name);
        let initial = added.and_then(|(_, initial)| initial.as_deref());
        let stored = log::stored(&column);
        if let Some(initial) = initial.filter(|_| stored.data_type.is_parsed_by_c()) {
            // It is as if the column had always been there, which is what the table says too.
            log::alter(feed, sql!("ADD {} DEFAULT {}", stored.declaration(), Literal(initial)));
            log::alter(feed, sql!("ALTER {} DROP DEFAULT", stored.ident()));
            continue;
        }
        log::add_columns(feed, std::slice::from_ref(&column));
        match added {
            Some(_) if may_have_values(feed, &column) => filled.push(column.name),
            Some(_) => {}
            // Row security now asks for a column that the unread changes lack.
            None => gaps::record(feed)?,
        }
    }
    Ok(filled)
}

fn may_have_values(feed: &Feed, column: &Column) -> bool {
    Sql::catalog(
        "SELECT atthasdef OR attidentity <> '' OR typdefaultbin IS NOT NULL OR relhassubclass AND relkind = 'r'
         FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_class c ON c.oid = attrelid
         WHERE attrelid = $1 AND attname = $2",
    )
    .bind(feed.source)
    .bind(&column.name)
    .value()
}

/// Whether the flow has changes of `source` to read that exist nowhere else.
fn has_unread_changes(flow: &Flow, source: Table) -> Result<bool> {
    let is_reader = Input::of(flow).iter().any(|input| input.source == source && input.is_captured);
    Ok(is_reader && Run::of(flow.clone())?.source(source).is_some_and(|source| source.pending() > 0))
}
