//! The view `<table>_changes`. It selects from a private foreign table, whose scan is told the query's bounds.
//!
//! Anyone may select from both: the scan itself checks the reader's rights on the source.

use weir_core::sql::{Fragment, Ident, QualifiedName, list, sql};

use super::bounds::{Bounds, Moment};
use super::capture::log::STEP;
use super::capture::{ChangeKind, setup};
use super::changes::{TIME, VERSION};
use super::public;
use crate::catalog::{Feed, objects, readiness};
use crate::error::{Error, Result, SqlState};
use crate::pg::ddl::DropBehavior;
use crate::pg::foreign_scan::{Comparison, Condition};
use crate::pg::lock::Mode;
use crate::pg::{Column, NamedRow, RowSet, Sql, Table, Type, session, transaction};

const CHANGE_TYPE: &str = "__weir_type";
const PREFIX: &str = "changes_";

/// The metadata columns, as users name them and as the foreign table does.
pub const METADATA: [(&str, &str, Type); 3] = [
    ("_change_type", CHANGE_TYPE, Type::TEXT),
    ("_commit_version", VERSION, Type::INT8),
    ("_commit_timestamp", TIME, Type::TIMESTAMPTZ),
];

fn is_metadata(foreign_column: &Column) -> bool {
    METADATA.iter().any(|(_, name, _)| *name == foreign_column.name)
}

fn foreign_name(feed: &Feed) -> QualifiedName {
    objects::private_name(format!("{PREFIX}{}", feed.id))
}

/// Creates the view as the current role, and gives it to the source's owner.
pub fn create(feed: &Feed, name: &QualifiedName) -> Result<Table> {
    if Table::find(name).is_some() {
        let message = format!("relation \"{}\" already exists", name.name);
        return Err(Error::new(SqlState::ERRCODE_DUPLICATE_TABLE, message).hint("Pass another view_name."));
    }
    create_foreign_table(feed);
    Sql::new(sql!("CREATE VIEW {name} AS {}", definition(feed))).run();
    let view = Table::find(name).expect("just created");
    objects::give_to(view, feed.source.owner());
    Sql::system(sql!("GRANT SELECT ON {name} TO PUBLIC")).run();
    Ok(view)
}

pub fn drop(feed: &Feed, behavior: DropBehavior) {
    let both = feed.changes_view.into_iter().chain(Table::find(&foreign_name(feed)));
    both.for_each(|table| objects::drop_with(table, behavior));
}

/// Recreates a view that was dropped along with the type of one of its columns, unless its schema was dropped too.
pub fn restore(feed: &Feed, name: &QualifiedName) -> Result {
    let _latest = setup::lock_for_change(feed);
    if Sql::catalog("SELECT FROM pg_namespace WHERE nspname = $1::name").bind(&name.schema).run() > 0 {
        let (_system, feed) = (session::become_system(), Feed::with_id(feed.id).expect("locked"));
        drop(&feed, DropBehavior::Cascade);
        Feed { changes_view: Some(create(&feed, name)?), ..feed }.save();
    }
    Ok(())
}

/// Call this before a statement locks `table` to change its columns or to drop it. A reader of the feed locks the
/// view and then the table, so taking them in the other order could deadlock.
pub fn lock_before(table: Table) {
    let views: Vec<Table> = Sql::catalog(
        "WITH RECURSIVE down(oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits, down WHERE inhparent = down.oid)
         SELECT changes_view FROM down, LATERAL (SELECT * FROM weir_internal.feeds WHERE source = down.oid OFFSET 0) feed
         WHERE changes_view IS NOT NULL ORDER BY id",
    )
    .bind(table)
    .column();
    views.into_iter().for_each(|view| view.lock(Mode::AccessExclusive));
}

fn create_foreign_table(feed: &Feed) {
    let (_system, name) = (session::become_system(), foreign_name(feed));
    let metadata = METADATA.map(|(_, name, data_type)| Column::new(name, data_type));
    let columns = list(feed.source.columns().iter().chain(&metadata).map(Column::declaration));
    Sql::system(sql!("CREATE FOREIGN TABLE {name} ({columns}) SERVER pg_weir_changes")).run();
    Sql::system(sql!("GRANT SELECT ON {name} TO PUBLIC")).run();
}

fn definition(feed: &Feed) -> Fragment {
    let columns = feed.source.columns();
    let own = columns.iter().map(|it| sql!("{} AS {}", it.ident(), Ident(&shown_name(&it.name, &columns))));
    let metadata = METADATA.iter().map(|(shown, name, _)| sql!("{name} AS {shown}"));
    sql!("SELECT {} FROM {}", list(own.chain(metadata)), foreign_name(feed))
}

/// A column that is named like one of the metadata gets `_source` appended.
fn shown_name(name: &str, columns: &[Column]) -> String {
    let mut shown = name.to_owned();
    while METADATA.iter().any(|(name, ..)| *name == shown)
        || (shown != name && columns.iter().any(|it| it.name == shown))
    {
        shown.push_str("_source");
    }
    shown
}

pub fn rename_column(feed: &Feed, old: &str, new: &str) {
    let Some(view) = feed.changes_view.filter(|view| view.exists()) else { return };
    let (foreign, columns) = (foreign_name(feed), feed.source.columns());
    Sql::system(sql!("ALTER TABLE {foreign} RENAME {} TO {}", Ident(old), Ident(new))).run();
    let (old, new) = (shown_name(old, &columns), shown_name(new, &columns));
    if view.column(&old).is_ok() {
        Sql::system(sql!("ALTER VIEW {} RENAME {} TO {}", view.qualified(), Ident(&old), Ident(&new))).run();
    }
}

/// Gives the view its source's present columns, and keeps its grants and comments. If users' views depend on it, new columns
/// are appended, and any other change is refused without `CASCADE`.
pub fn reshape(feed: &Feed, behavior: DropBehavior) -> Result {
    let _latest = setup::lock_for_change(feed);
    let feed = &mut Feed::with_id(feed.id).expect("locked");
    let Some(name) = &feed.changes_view.filter(|view| view.exists()).map(Table::qualified) else {
        drop(feed, behavior);
        return Ok(());
    };
    let kept = grants_and_comments(Table::find(name).expect("just seen"));
    if let Err(error) = transaction::attempt(|| {
        drop(feed, behavior);
        Ok(())
    }) {
        let message = format!(
            "cannot change the columns of {} because other objects depend on its feed's view",
            feed.source
        );
        let error = Error { message, ..error }.hint("Drop them first, and create them again afterwards.");
        return append_columns(feed, name).ok_or(error);
    }
    let _system = session::become_system();
    let view = create(feed, name)?;
    feed.changes_view = Some(view);
    feed.save();
    Sql::system(sql!("REVOKE ALL ON {name} FROM PUBLIC")).run();
    for row in kept {
        if row.get::<Option<String>>("column_name").is_none_or(|column| view.column(&column).is_ok()) {
            Sql::system(Fragment::from_server(row.get("statement"))).run();
        }
    }
    Ok(())
}

/// Each row has a `statement` that restores one grant or comment, and the `column_name` that it is about, if any.
fn grants_and_comments(view: Table) -> Vec<NamedRow> {
    Sql::catalog(
        "WITH parts (number, name, acl) AS (
             SELECT 0, NULL, relacl FROM pg_class WHERE oid = $1
             UNION ALL SELECT attnum, attname::text, attacl FROM pg_attribute WHERE attrelid = $1)
         SELECT name AS column_name,
                format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(name) || ')', $1,
                       CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                       CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END) AS statement
         FROM parts, aclexplode(acl)
         UNION ALL
         SELECT name, format('COMMENT ON %s %s%s IS %L', CASE number WHEN 0 THEN 'VIEW' ELSE 'COLUMN' END, $1,
                             '.' || quote_ident(name), description)
         FROM parts JOIN pg_description ON classoid = 'pg_class'::regclass AND objoid = $1 AND objsubid = number",
    )
    .bind(view)
    .fetch_all()
}

/// Adds the source's new columns at the end of the view. `None` if the source's other columns have changed too.
fn append_columns(feed: &Feed, name: &QualifiedName) -> Option<()> {
    let (_system, foreign) = (session::become_system(), foreign_name(feed));
    let (mut present, wanted) = (Table::find(&foreign)?.columns(), feed.source.columns());
    let selected = present.iter().zip(feed.changes_view?.columns());
    let mut select: Vec<_> =
        selected.map(|(from, shown)| sql!("{} AS {}", from.ident(), shown.ident())).collect();
    present.retain(|column| !is_metadata(column));
    for column in wanted.strip_prefix(&present[..])? {
        Sql::system(sql!("ALTER TABLE {foreign} ADD {}", column.declaration())).run();
        select.push(sql!("{} AS {}", column.ident(), Ident(&shown_name(&column.name, &wanted))));
    }
    Sql::system(sql!("CREATE OR REPLACE VIEW {name} AS SELECT {} FROM {foreign}", list(select))).run();
    Some(())
}

/// The body of the foreign table's scan.
pub fn scan(table: Table, used: &[Column], conditions: &[Condition]) -> Result<RowSet> {
    let name = table.qualified();
    let id = name.name.strip_prefix(PREFIX).filter(|_| name.schema == objects::SCHEMA);
    let Some(feed) = id.and_then(|id| Feed::with_id(id.parse().ok()?)) else {
        readiness::require_catalog()?;
        return Err(Error::wrong_state(format!("{table} belongs to no change feed")));
    };
    let feed = public::open(feed.source)?;
    let mut bounds = Bounds::default();
    for Condition { comparison, value, .. } in
        conditions.iter().filter(|it| [VERSION, TIME].contains(&&*it.column))
    {
        let Some(moment) = Moment::of(value.value(0)) else { continue };
        match comparison {
            Comparison::Greater => bounds.after.push(moment),
            Comparison::AtLeast => bounds.after.push(moment.previous()),
            Comparison::Less => bounds.through.push(moment.previous()),
            Comparison::AtMost => bounds.through.push(moment),
            Comparison::Equal => {
                bounds.after.push(moment.previous());
                bounds.through.push(moment);
            }
        }
    }
    let own = used.iter().filter(|column| !is_metadata(column));
    let own = own.map(|column| feed.source.column(&column.name)).collect::<Result<Vec<_>>>()?;
    let output = |it: &Column| {
        if it.name == CHANGE_TYPE { ChangeKind::name_sql(STEP) } else { Fragment::of(it.ident()) }
    };
    public::select(&feed, &bounds, &own, &used.iter().map(output).collect::<Vec<_>>())
}
