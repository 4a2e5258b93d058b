//! What a declaration says of a dataset besides its columns and flows. None of it rebuilds anything.
//!
//! Each function says whether it has changed something.

use weir_core::script::{self, Declaration, Properties, Text};
use weir_core::sql::{Ident, Literal, sql};

use crate::catalog::{Dataset, Expectation, Feed, OnViolation, Schedule, schedule};
use crate::error::{Result, SqlState};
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

/// Leaves alone what they don't mention.
pub fn set_properties(table: Table, properties: &Properties) -> Result<bool> {
    let own = properties.comment.iter().map(|text| (None, text));
    let comments = own.chain(properties.column_comments.iter().map(|(column, text)| (Some(&**column), text)));
    let changed = comments.filter(|(column, text)| set_comment(table, *column, Some(text))).count();
    let switch = properties.has_change_feed.filter(|&is_wanted| is_wanted != has_change_feed(table));
    if let Some(is_wanted) = switch {
        let call = if is_wanted {
            "SELECT weir.enable_change_feed($1)"
        } else {
            "SELECT weir.disable_change_feed($1)"
        };
        Sql::new(call).bind(table).run();
    }
    Ok(changed > 0 || switch.is_some())
}

/// A comment, a schedule, a time limit or a channel that the declaration lacks is removed.
pub fn converge(dataset: &Dataset, wanted: &Declaration) -> Result<bool> {
    let lost_comment = wanted.properties.comment.is_none() && set_comment(dataset.table, None, None);
    let controls = schedule::controls(dataset);
    let time_limit = wanted
        .time_limit
        .as_ref()
        .map(|text| Sql::catalog("SELECT $1::interval").bind(text).value::<Interval>());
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

/// One that names no time zone keeps the zone that it has, whichever connection applies it.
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

/// Adds, replaces and drops expectations. Without `aliases` the flows have yet to change, so one that names a column which
/// they don't bring is left out, for a second call.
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
        let (former, on_violation) =
            (present.iter().find(|former| former.name == it.name), OnViolation::named(&it.on_violation)?);
        let is_same = |former: &Expectation| {
            former.on_violation == on_violation
                && (Text::trimmed(&former.condition) == it.condition
                    || super::condition::condition(dataset, former) == it.condition)
        };
        if former.is_some_and(is_same) {
            continue;
        }
        has_changed = true;
        let (name, condition, none) = (it.name.clone(), it.condition.to_string(), Aliases::new());
        let add = || expect::add(table, name, condition, on_violation, true, aliases.unwrap_or(&none));
        match transaction::attempt(add) {
            Err(error) if aliases.is_none() && error.state == SqlState::ERRCODE_UNDEFINED_COLUMN => {
                former.map_or(Ok(()), |former| expect::drop(table, &former.name))?;
            }
            result => result?,
        }
    }
    Ok(has_changed)
}
