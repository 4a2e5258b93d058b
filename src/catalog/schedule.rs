//! A dataset's schedule, whether it is paused, and the controls on its refreshes.

use serde::{Deserialize, Serialize};
use weir_core::schedule::{Cron, Period, SECOND};
use weir_core::sql::sql;

use super::table::{CatalogTable, catalog_table};
use super::{Dataset, Topic};
use crate::error::{Error, Result};
use crate::pg::{
    Interval, NamedRow, Sql, TimeZone, Timestamp, ToValue, commit_counters, session, transaction,
};

const LONGEST_INTERVAL: i64 = 100 * 366 * 86_400 * SECOND;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    pub text: String,
    /// What the text means, if it is an interval.
    every: Option<Interval>,
    pub time_zone: String,
    /// When it was set, which is where intervals count from.
    pub since: Timestamp,
}

/// A parsed schedule, which can compute the time of the next refresh.
#[derive(Clone, Copy)]
pub enum Timing {
    Continuous,
    Every(Period, Timestamp, TimeZone),
    Cron(Cron, TimeZone),
}

impl Timing {
    /// `None` for a continuous schedule, which follows changes and not the clock.
    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Continuous => None,
            Self::Every(period, since, zone) => Some(Timestamp(period.next(since.0, after.0, zone))),
            Self::Cron(cron, zone) => Some(Timestamp(cron.next(after.0, zone))),
        }
    }
}

impl Schedule {
    /// Checks what a user wrote. The time zone is by default the connection's.
    pub fn parse(text: String, time_zone: Option<String>) -> Result<Self> {
        let invalid = |detail: String| {
            Error::invalid_argument(format!("invalid schedule \"{text}\"")).detail(detail).hint(
                "Write an interval such as '5 minutes', cron such as '0 3 * * *', 'continuous', or NULL for none.",
            )
        };
        let every = if text.trim().eq_ignore_ascii_case("continuous") {
            None
        } else if Cron::looks_like(&text) {
            text.parse::<Cron>().map_err(|cause| invalid(cause.to_string()))?;
            None
        } else {
            Some(parse_interval(&text).map_err(|cause| invalid(cause.to_owned()))?)
        };
        let is_offset = |zone: &str| zone.starts_with(|it: char| matches!(it, '+' | '-' | '0'..='9'));
        if let Some(zone) = time_zone.as_deref().filter(|zone| is_offset(zone)) {
            return Err(Error::invalid_argument(format!("time_zone \"{zone}\" is ambiguous"))
                .detail("The server counts such an offset west of Greenwich, and ISO 8601 east.")
                .hint("Name the zone, as in 'Europe/Athens', or 'Etc/GMT-2' for two hours east all year."));
        }
        // `UTC+2` means the same as `+2`, and passes the check above when `weir.definition` is replayed.
        let connection_zone = || match session::setting("TimeZone") {
            zone if is_offset(&zone) => format!("UTC{zone}"),
            zone => zone,
        };
        let time_zone = time_zone.unwrap_or_else(connection_zone);
        if TimeZone::named(&time_zone).is_none() {
            return Err(Error::invalid_argument(format!("time_zone \"{time_zone}\" is not recognized"))
                .hint("pg_timezone_names lists the time zones."));
        }
        Ok(Self { text: text.trim().to_owned(), every, time_zone, since: Timestamp::now() })
    }

    /// Reads a row that has these columns of `weir_internal.schedules`. `None` if the dataset has no schedule.
    pub fn from_row(row: &NamedRow) -> Option<Self> {
        let text = row.get::<Option<String>>("schedule")?;
        Some(Self { text, every: row.get("every"), time_zone: row.get("time_zone"), since: row.get("since") })
    }

    /// A zone that this server doesn't know, as after a restore on another system, counts as UTC.
    pub fn timing(&self) -> Timing {
        let zone =
            TimeZone::named(&self.time_zone).or_else(|| TimeZone::named("GMT")).expect("GMT is built in");
        match self.every {
            Some(Interval { months, days, microseconds }) => Timing::Every(
                Period { months: months.into(), days: days.into(), microseconds },
                self.since,
                zone,
            ),
            None => self.text.parse().map_or(Timing::Continuous, |cron| Timing::Cron(cron, zone)),
        }
    }
}

/// Fails with the reason why a schedule can't use the text as an interval.
fn parse_interval(text: &str) -> Result<Interval, &'static str> {
    let cast = || Ok(Sql::catalog("SELECT $1::interval").bind(text).value::<Interval>());
    match transaction::attempt(cast) {
        Err(_) => Err("It is not an interval, a cron expression or \"continuous\"."),
        Ok(it) if it.months < 0 || it.days < 0 || it.microseconds < 0 || it.in_microseconds() == 0 => {
            Err("An interval must be positive in all its parts.")
        }
        Ok(it) if it.in_microseconds() > LONGEST_INTERVAL => Err("An interval must be at most 100 years."),
        Ok(_) if text.contains(':') => Err(
            "It could be a time of day or a length of time. For a time of day use cron, with the minute first.",
        ),
        Ok(_) if !text.trim_end().ends_with(char::is_alphabetic) => Err("Each number needs its unit."),
        Ok(it) => Ok(it),
    }
}

/// Setting the same schedule again doesn't move its times. A paused dataset stays paused.
pub fn set(dataset: &Dataset, schedule: Option<&Schedule>) {
    let changed = match schedule {
        Some(schedule) => Sql::catalog(
            "INSERT INTO weir_internal.schedules AS s VALUES ($1, $2, $3, $4, $5) ON CONFLICT (dataset)
             DO UPDATE SET schedule = $2, every = $3, time_zone = $4, since = $5
             WHERE (s.schedule, s.time_zone) IS DISTINCT FROM ($2, $4)",
        )
        .bind(dataset.id)
        .bind(&schedule.text)
        .bind(schedule.every)
        .bind(&schedule.time_zone)
        .bind(schedule.since),
        None => Sql::catalog(
            "UPDATE weir_internal.schedules SET schedule = NULL, every = NULL, time_zone = NULL, since = NULL
             WHERE dataset = $1 AND schedule IS NOT NULL",
        )
        .bind(dataset.id),
    };
    if changed.run() > 0 {
        announce(dataset);
    }
    if schedule.is_some() && !commit_counters::is_preloaded() {
        Error::wrong_state(format!("the schedule of {} is stored, but will not run", dataset.table))
            .detail("Schedules need pg_weir in shared_preload_libraries.")
            .hint("Add it there and restart the server, or call weir.refresh() yourself.")
            .warn();
    }
}

pub fn set_paused(dataset: &Dataset, is_paused: bool) {
    set_column(dataset, "is_paused", is_paused);
    announce(dataset);
}

pub fn is_paused(dataset: &Dataset) -> bool {
    let select = "SELECT EXISTS (SELECT FROM weir_internal.schedules WHERE dataset = $1 AND is_paused)";
    Sql::catalog(select).bind(dataset.id).value()
}

pub fn of(dataset: &Dataset) -> Option<Schedule> {
    let select = "SELECT schedule, every, time_zone, since FROM weir_internal.schedules WHERE dataset = $1";
    Schedule::from_row(&Sql::catalog(select).bind(dataset.id).fetch_first()?)
}

/// What applies to every refresh of a dataset, whoever starts it.
#[derive(Default)]
pub struct Controls {
    pub time_limit: Option<Interval>,
    /// Where to notify of changes and failures.
    pub channel: Option<String>,
}

pub fn controls(dataset: &Dataset) -> Controls {
    let table = catalog_table!("schedules", Controls { time_limit, channel });
    table.find("dataset", dataset.id).pop().unwrap_or_default()
}

pub fn set_time_limit(dataset: &Dataset, time_limit: Option<Interval>) -> Result {
    if time_limit.is_some_and(|it| !(1..=LONGEST_INTERVAL).contains(&it.in_microseconds())) {
        return Err(Error::invalid_argument("time_limit must be positive, and at most 100 years")
            .hint("Pass NULL for no limit."));
    }
    set_column(dataset, "time_limit", time_limit);
    Topic::Dataset(dataset.id).announce();
    Ok(())
}

pub fn set_channel(dataset: &Dataset, channel: Option<String>) -> Result {
    let is_name = |text| Sql::catalog("SELECT octet_length($1) BETWEEN 1 AND 63").bind(text).value::<bool>();
    if !channel.as_ref().is_none_or(is_name) {
        return Err(Error::invalid_argument("channel must be a name of 1 to 63 bytes")
            .hint("Pass NULL for no notifications."));
    }
    set_column(dataset, "channel", channel);
    Ok(())
}

fn set_column(dataset: &Dataset, column: &'static str, value: impl ToValue) {
    let upsert = sql!(
        "INSERT INTO weir_internal.schedules (dataset, {column}) VALUES ($1, $2)
         ON CONFLICT (dataset) DO UPDATE SET {column} = $2"
    );
    Sql::catalog(upsert).bind(dataset.id).bind(value).run();
}

fn announce(dataset: &Dataset) {
    Topic::Catalog.announce();
    Topic::Dataset(dataset.id).announce();
}

impl weir_core::schedule::Zone for TimeZone {
    fn offset_at(&self, time: i64) -> i64 {
        self.utc_offset(time)
    }
}
