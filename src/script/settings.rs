//! What a declaration says of a dataset besides its columns and flows. Changing these rebuilds nothing.
//!
//! Each function that sets something returns whether it made a change.

use weir_core::script::{self, Declaration, Properties, Text};
use weir_core::sql::{Ident, Literal, sql};

use crate::catalog::{Dataset, Expectation, Feed, OnViolation, Schedule, schedule};
use crate::error::{Result, SqlState};
use crate::flow::define::IfExists;
use crate::flow::expect::{self, Aliases};
use crate::pg::{Interval, Snapshot, Sql, Table, transaction};

/// The table's comment, or with `column` that column's.
pub fn comment(table: Table, column: Option<&str>) -> Option<String> {
    Sql::catalog(
        "SELECT (SELECT description FROM pg_description WHERE objoid = $1 AND classoid = 'pg_class'::regclass
                 AND objsubid = CASE WHEN $2 = '' THEN 0
                                ELSE (SELECT attnum FROM pg_attribute WHERE attrelid = $1 AND attname = $2::name) END)",
    )
    .bind(table)
    .bind(column.unwrap_or_default())
    .value()
}

fn set_comment(table: Table, column: Option<&str>, text: Option<&str>) -> bool {
    let differs = comment(table, column).as_deref() != text.filter(|text| !text.is_empty());
    if differs {
        let name = table.qualified();
        let object = column.map_or_else(|| sql!("TABLE {name}"), |it| sql!("COLUMN {name}.{}", Ident(it)));
        Sql::new(sql!("COMMENT ON {object} IS {}", Literal(text.unwrap_or_default()))).run();
    }
    differs
}

pub fn has_change_feed(table: Table) -> bool {
    Feed::of(table).is_some_and(|feed| feed.is_published())
}

/// Sets comments and the change feed. Leaves alone what `properties` doesn't mention.
pub fn set_properties(table: Table, properties: &Properties) -> Result<bool> {
    let own = properties.comment.iter().map(|text| (None, text));
    let comments = own.chain(properties.column_comments.iter().map(|(column, text)| (Some(&**column), text)));
    let changed = comments.filter(|(column, text)| set_comment(table, *column, Some(text))).count();
    let switch = properties.has_change_feed.filter(|&is_wanted| is_wanted != has_change_feed(table));
    if let Some(is_wanted) = switch {
        let function = if is_wanted { "enable_change_feed" } else { "disable_change_feed" };
        Sql::new(sql!("SELECT weir.{function}($1)")).bind(table).run();
    }
    Ok(changed > 0 || switch.is_some())
}

/// A comment, a schedule, a time limit or a channel that the declaration lacks is removed.
pub fn reconcile(dataset: &Dataset, wanted: &Declaration) -> Result<bool> {
    let lost_comment = wanted.properties.comment.is_none() && set_comment(dataset.table, None, None);
    let controls = schedule::controls(dataset);
    let parse = |text: &String| Sql::catalog("SELECT $1::interval").bind(text).value::<Interval>();
    let time_limit = wanted.time_limit.as_ref().map(parse);
    if time_limit != controls.time_limit {
        schedule::set_time_limit(dataset, time_limit)?;
    }
    if wanted.channel != controls.channel {
        schedule::set_channel(dataset, wanted.channel.clone())?;
    }
    let has_new_controls = (time_limit, &wanted.channel) != (controls.time_limit, &controls.channel);
    Ok(set_properties(dataset.table, &wanted.properties)?
        | set_schedule(dataset, wanted.schedule.as_ref())?
        | lost_comment
        | has_new_controls)
}

/// A schedule that names no time zone keeps the zone that it has, whichever connection applies the script.
fn set_schedule(dataset: &Dataset, wanted: Option<&script::Schedule>) -> Result<bool> {
    let present = schedule::of(dataset);
    let is_same = match (&present, wanted) {
        (Some(present), Some(wanted)) => {
            present.text.eq_ignore_ascii_case(wanted.text.trim())
                && wanted.time_zone.as_ref().is_none_or(|zone| *zone == present.time_zone)
        }
        (present, wanted) => present.is_none() && wanted.is_none(),
    };
    if !is_same {
        let parsed = wanted.map(|it| Schedule::parse(it.text.clone(), it.time_zone.clone())).transpose()?;
        schedule::set(dataset, parsed.as_ref());
    }
    Ok(!is_same)
}

/// Adds, replaces and drops expectations. `aliases` is `None` in the call before the flows change. That call leaves out
/// an expectation on a column which the flows don't have yet, and the call after them adds it.
pub fn set_expectations(
    dataset: &Dataset,
    wanted: &[script::Expectation],
    aliases: Option<&Aliases>,
) -> Result<bool> {
    let _fresh = Snapshot::fresh();
    let (present, table) = (Expectation::of(dataset), dataset.table);
    let mut has_changed = false;
    for unlisted in present.iter().filter(|it| wanted.iter().all(|wanted| wanted.name != it.name)) {
        expect::drop(table, &unlisted.name)?;
        has_changed = true;
    }
    for it in wanted {
        let existing = present.iter().find(|existing| existing.name == it.name);
        let on_violation = OnViolation::named(&it.on_violation)?;
        let is_same = |existing: &Expectation| {
            existing.on_violation == on_violation
                && (Text::trimmed(&existing.condition) == it.condition
                    || super::condition::condition(dataset, existing) == it.condition)
        };
        if existing.is_some_and(is_same) {
            continue;
        }
        has_changed = true;
        let (name, condition, none) = (it.name.clone(), it.condition.to_string(), Aliases::new());
        let add =
            || expect::add(table, name, condition, on_violation, IfExists::Replace, aliases.unwrap_or(&none));
        match transaction::attempt(add) {
            Err(error) if aliases.is_none() && error.state == SqlState::ERRCODE_UNDEFINED_COLUMN => {
                existing.map_or(Ok(()), |existing| expect::drop(table, &existing.name))?;
            }
            result => result?,
        }
    }
    Ok(has_changed)
}
