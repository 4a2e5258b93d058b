//! Prints a dataset's declaration in the `postgres` dialect. Parsing the result gives the same syntax tree.

use serde_json::Value;

use super::name::quote_name;
use super::strings::quote_string;
use super::syntax::VIOLATIONS;
use super::tokens::Tokens;
use super::{
    Cdc, Columns, Declaration, Dialect, Expectation, Facts, Files, Flow, Name, Schedule, Text, Work, clauses,
    stream,
};
use crate::schedule::Cron;
use crate::sql::{Fragment, join, list, sql};

/// Whether two names refer to the same table, which only the server can tell.
type IsSame<'a> = &'a dyn Fn(&Name, &Name) -> bool;

/// The declaration, and a `CREATE FLOW` for each of `flows`.
pub fn print(it: &Declaration, flows: &[Flow], is_same: IsSame) -> String {
    let mut lines =
        vec![sql!("CREATE OR REFRESH {} {}{}", it.kind.keywords(), it.name.printed(), elements(it))];
    lines.extend(it.properties.comment.iter().map(|text| sql!("COMMENT {}", quote_string(text))));
    lines.extend(
        it.properties.has_change_feed.map(|on| sql!("TBLPROPERTIES (delta.enableChangeDataFeed = {on})")),
    );
    lines.extend(it.schedule.iter().map(schedule));
    lines.extend(it.time_limit.iter().map(|limit| sql!("TIME LIMIT {}", interval(limit))));
    lines.extend(it.channel.iter().map(|channel| sql!("NOTIFY {}", quote_string(channel))));
    if let Some(flow) = &it.flow {
        lines.extend(renames(flow).into_iter().chain([work(&flow.work, None, is_same)]));
    }
    let by_itself = |flow: &Flow| {
        let head = sql!("CREATE FLOW {}", quote_name(flow.name.as_deref().unwrap_or(&it.name.name)));
        sql!(
            "{} AS {};",
            join([head].into_iter().chain(renames(flow)), " "),
            work(&flow.work, Some(&it.name), is_same)
        )
    };
    let declaration = sql!("{};", join(lines, "\n"));
    join([declaration].into_iter().chain(flows.iter().map(by_itself)), "\n\n").to_string()
}

fn elements(it: &Declaration) -> Fragment {
    let element = |text: &Text| {
        let comment =
            it.properties.column_comments.iter().find(|(name, _)| text.column().as_ref() == Some(name));
        comment
            .map_or_else(|| text.0.clone(), |(_, comment)| sql!("{text} COMMENT {}", quote_string(comment)))
    };
    let all: Vec<_> =
        it.elements.iter().map(element).chain(it.expectations.iter().map(expectation)).collect();
    if all.is_empty() { Fragment::default() } else { sql!(" (\n    {}\n)", join(all, ",\n    ")) }
}

fn expectation(it: &Expectation) -> Fragment {
    let action = VIOLATIONS.iter().find(|(name, _)| *name == it.on_violation);
    let action = action.map(|(_, words)| sql!(" ON VIOLATION {words}")).unwrap_or_default();
    sql!("CONSTRAINT {} EXPECT ({}){action}", quote_name(&it.name), it.condition)
}

fn schedule(it: &Schedule) -> Fragment {
    let zone =
        it.time_zone.as_ref().map(|zone| sql!(" AT TIME ZONE {}", quote_string(zone))).unwrap_or_default();
    if it.text.eq_ignore_ascii_case("continuous") {
        "TRIGGER ON UPDATE".into()
    } else if Cron::looks_like(&it.text) {
        sql!("SCHEDULE CRON {}{zone}", quote_string(&it.text))
    } else {
        sql!("SCHEDULE EVERY {}{zone}", interval(&it.text))
    }
}

/// In quotes, unless it reads back the same without.
fn interval(text: &str) -> Fragment {
    let bare = text.to_uppercase();
    let tokens = Tokens::new(&bare, Dialect::Postgres);
    let is_same = tokens.is_ok_and(|it| clauses::interval(&mut it.cursor()).is_ok_and(|read| read == text));
    if is_same { Fragment::from_checked_parts(bare) } else { quote_string(text) }
}

fn renames(flow: &Flow) -> Option<Fragment> {
    let pairs = flow.renames.iter().map(|(from, to)| sql!("{} TO {}", quote_name(from), quote_name(to)));
    (!flow.renames.is_empty()).then(|| sql!("RENAME ({})", list(pairs)))
}

/// `target` is given for a flow that has its own `CREATE FLOW`.
fn work(work: &Work, target: Option<&Name>, is_same: IsSame) -> Fragment {
    let head = |verb: &'static str| match target {
        Some(target) => sql!("{verb} INTO {}", target.printed()),
        None => sql!("FLOW {verb}"),
    };
    let insert = if target.is_none() { "AS".into() } else { sql!("{} BY NAME", head("INSERT")) };
    match work {
        Work::Append { source, query, on_update, once } => {
            let insert = if *once { sql!("{} BY NAME", head("INSERT ONCE")) } else { insert };
            let options =
                (on_update != "error").then(|| sql!(" WITH (on_update = {})", quote_string(on_update)));
            let stream = |name: Fragment| sql!("STREAM {name}{}", options.clone().unwrap_or_default());
            match query {
                Some(query) => sql!("{insert} {}", stream::mark(query, |name| is_same(name, source), stream)),
                None => sql!("{insert} SELECT * FROM {}", stream(source.printed())),
            }
        }
        Work::Files { files, query } => {
            let query = query.clone().unwrap_or(Text("SELECT * FROM files".into()));
            let stream = |_| sql!("STREAM read_files({})", arguments(files));
            sql!("{insert} {}", stream::mark(&query, Name::is_files, stream))
        }
        Work::Cdc(it) => {
            sql!("{}\n{}", head(if it.once { "AUTO CDC ONCE" } else { "AUTO CDC" }), cdc(it, is_same))
        }
        Work::Facts(it) => sql!("{}\n{}", head("FACTS"), facts(it)),
        Work::View { query, refresh_mode, .. } => match refresh_mode.as_str() {
            "auto" => sql!("AS {query}"),
            "full" => sql!("REFRESH POLICY FULL\nAS {query}"),
            _ => sql!("REFRESH POLICY INCREMENTAL\nAS {query}"),
        },
        Work::Export { source, files } => {
            sql!("FROM {} TO write_files({})", source.printed(), arguments(files))
        }
        Work::Calendar { start_date, end_date } => {
            sql!("FROM {} TO {}", quote_string(start_date), quote_string(end_date))
        }
    }
}

fn arguments(files: &Files) -> Fragment {
    // Any other value is a number, a boolean or null, which JSON writes as a script does.
    let scalar =
        |value: &Value| value.as_str().map_or_else(|| Fragment::from_user(value.to_string()), quote_string);
    let option = |(name, value): (&String, &Value)| match value {
        Value::Array(items) => {
            sql!("{} => ARRAY[{}]", quote_name(name), list(items.iter().map(scalar)))
        }
        _ => sql!("{} => {}", quote_name(name), scalar(value)),
    };
    let format = files.format.iter().map(|format| sql!("format => {}", quote_string(format)));
    list([quote_string(&files.path)].into_iter().chain(format).chain(files.options.iter().map(option)))
}

fn names(names: &[String]) -> Fragment {
    sql!("({})", list(names.iter().map(|name| quote_name(name))))
}

fn cdc(it: &Cdc, is_same: IsSame) -> Fragment {
    let source = match (&it.source, &it.query) {
        (Some(source), None) => sql!("STREAM {}", source.printed()),
        (Some(source), Some(query)) => {
            sql!("({})", stream::mark(query, |name| is_same(name, source), |name| sql!("STREAM {name}")))
        }
        (None, query) => sql!("SNAPSHOT ({})", join(query, "")),
    };
    let columns = |columns: &Columns| match columns {
        Columns::Only(only) => names(only),
        Columns::Except(except) => sql!("* EXCEPT {}", names(except)),
    };
    let clauses = [
        Some(sql!("FROM {source}\nKEYS {}", names(&it.keys))),
        it.ignore_null_updates.then(|| "IGNORE NULL UPDATES".into()),
        it.apply_as_delete.as_ref().map(|condition| sql!("APPLY AS DELETE WHEN {condition}")),
        it.apply_as_truncate.as_ref().map(|condition| sql!("APPLY AS TRUNCATE WHEN {condition}")),
        it.sequence_by.as_ref().map(|sequence| sql!("SEQUENCE BY {sequence}")),
        it.columns.as_ref().map(|kept| sql!("COLUMNS {}", columns(kept))),
        Some(sql!("STORED AS SCD TYPE {}", it.scd_type)),
        it.track_history.as_ref().map(|tracked| sql!("TRACK HISTORY ON {}", columns(tracked))),
        it.surrogate_key.as_ref().map(|name| sql!("SURROGATE KEY {}", quote_name(name))),
        it.validity
            .as_ref()
            .map(|[start, end]| sql!("VALID FROM {} TO {}", quote_name(start), quote_name(end))),
    ];
    join(clauses.into_iter().flatten(), "\n")
}

fn facts(it: &Facts) -> Fragment {
    let mut lines = vec![sql!("FROM ({})\nKEYS {}", it.query, names(&it.keys))];
    for lookup in &it.lookups {
        let on =
            list(lookup.on.iter().map(|(key, column)| sql!("{} = {}", quote_name(key), quote_name(column))));
        let at = lookup.at.as_ref().map(|column| sql!(" AT {}", quote_name(column))).unwrap_or_default();
        lines.push(sql!(
            "LOOKUP {} ON ({on}){at} AS {}",
            lookup.dimension.printed(),
            quote_name(&lookup.name)
        ));
    }
    lines.extend(it.watermark.iter().map(|column| sql!("WATERMARK {}", quote_name(column))));
    lines.extend(it.lookback.iter().map(|lookback| sql!("LOOKBACK {}", interval(lookback))));
    join(lines, "\n")
}
