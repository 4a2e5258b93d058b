//! What a script says that a flow does, as the code behind the `create_*` functions takes it.

use weir_core::script::{self, Cdc, Columns, Facts, Name, Text, Work};

use super::{find, name_of, require};
use crate::catalog::Dataset;
use crate::define::{self, Options};
use crate::error::{Error, Result, SqlState};
use crate::flows::{append, calendar, export, fact, files, history, spell, view};
use crate::pg::{Sql, Table};

pub fn define(work: Work, name: String, target: &Name, options: &Options) -> Result {
    let (text, name) = (target.to_string(), Some(name));
    let target = define::target_name(&text)?;
    match work {
        Work::Append { source, query, on_update, once } => {
            let arguments = append::Arguments {
                query: sql(query),
                on_update: append::OnUpdate::named(&on_update)?,
                once,
            };
            append::create(&target, require(&source), name, arguments, options)
        }
        Work::Files { files: script::Files { path, format, options: given }, query } => {
            let arguments = files::Arguments { path, format, options: given.into(), query: sql(query) };
            files::create(&target, name, arguments, options)
        }
        Work::Cdc(cdc) => {
            history::create(&target, cdc.source.as_ref().map(require), name, history_arguments(*cdc), options)
        }
        // The function would go on under another name.
        Work::Export { .. } if Table::find(&target).is_some_and(|it| Dataset::of(it).is_none()) => {
            Err(Error::new(SqlState::ERRCODE_DUPLICATE_TABLE, format!("relation {text} already exists"))
                .hint("Give the export a name that no table has."))
        }
        Work::Export { source, files } => {
            let arguments = export::Arguments { path: files.path, options: files.options.into() };
            export::create(&text, require(&source), arguments, options)
        }
        Work::Facts(facts) => fact::create(&target, name, fact_arguments(facts), options),
        Work::View { query, refresh_mode, .. } => {
            return view::create(&text, query.as_str(), view::RefreshMode::named(&refresh_mode)?, options);
        }
        Work::Calendar { start_date, end_date } => {
            calendar::create(&target, calendar::Arguments { start_date, end_date }, true)
        }
    }
    .map(drop)
}

/// What tells a dataset's flows apart: a table, a path, or nothing.
pub fn origin(work: &Work) -> Option<String> {
    match work {
        Work::Append { source, .. } => Some(source.to_string()),
        Work::Cdc(cdc) => cdc.source.as_ref().map(Name::to_string),
        Work::Files { files, .. } => Some(files.path.trim_end_matches('/').to_owned()),
        _ => None,
    }
}

/// As [`super::describe`] would say it, so that the two can be compared.
pub fn normalized(work: &Work) -> Result<Work> {
    without_idle_list(with_present_names(work.clone()))
}

/// Gives tables, dates and intervals the one spelling that the catalog has.
fn with_present_names(mut work: Work) -> Work {
    let respell = |name: &mut Name| *name = find(name).map_or_else(|| name.clone(), name_of);
    let cast = |text: &mut String, data_type: &str| {
        let row = Sql::new(&format!("SELECT $1::pg_catalog.{data_type}")).bind(&*text).row();
        *text = spell(row.expect("a cast gives a row").value(0));
    };
    match &mut work {
        Work::Append { source, .. } | Work::Export { source, .. } => respell(source),
        Work::Cdc(cdc) => cdc.source.iter_mut().for_each(respell),
        Work::Facts(facts) => {
            facts.lookups.iter_mut().for_each(|lookup| respell(&mut lookup.dimension));
            facts.lookback.iter_mut().for_each(|lookback| cast(lookback, "interval"));
        }
        Work::Calendar { start_date, end_date } => {
            [start_date, end_date].into_iter().for_each(|day| cast(day, "date"))
        }
        Work::Files { .. } | Work::View { .. } => {}
    }
    work
}

/// A view's list of columns that only repeats its query's, as for their comments, is no reason to rebuild it.
fn without_idle_list(mut work: Work) -> Result<Work> {
    if let Work::View { query, unwrapped_query: Some(unwrapped), .. } = &mut work {
        let columns = |text: &Text| define::analyze(text.as_str(), "query").map(|it| it.columns());
        let (own, listed) = (columns(unwrapped)?, columns(query)?);
        if own.len() != listed.len() {
            let message =
                format!("the query has {} columns, but the declaration lists {}", own.len(), listed.len());
            return Err(Error::new(SqlState::ERRCODE_INVALID_COLUMN_REFERENCE, message));
        }
        if own.iter().zip(&listed).all(|(own, listed)| own.name == listed.name && own.has_type_of(listed)) {
            *query = unwrapped.clone();
        }
    }
    Ok(work)
}

fn sql(text: Option<Text>) -> Option<String> {
    text.map(|text| text.to_string())
}

fn history_arguments(it: Cdc) -> history::Arguments {
    let split = |columns| match columns {
        Some(Columns::Only(names)) => (Some(names), None),
        Some(Columns::Except(names)) => (None, Some(names)),
        None => (None, None),
    };
    let ((columns, except_columns), (track_history, track_history_except)) =
        (split(it.columns), split(it.track_history));
    let (sequence_by, version) =
        if it.source.is_some() { (sql(it.sequence_by), None) } else { (None, sql(it.sequence_by)) };
    let (start_column, end_column) = it.validity.map(Into::into).unzip();
    history::Arguments {
        keys: it.keys,
        scd_type: it.scd_type,
        sequence_by,
        version,
        apply_as_delete: sql(it.apply_as_delete),
        apply_as_truncate: sql(it.apply_as_truncate),
        columns,
        except_columns,
        track_history,
        track_history_except,
        ignore_null_updates: it.ignore_null_updates,
        query: sql(it.query),
        surrogate_key: it.surrogate_key,
        once: it.once,
        start_column,
        end_column,
    }
}

fn fact_arguments(Facts { query, keys, lookups, watermark, lookback }: Facts) -> fact::Arguments {
    let lookup = |script::Lookup { dimension, on, at, name }| fact::LookupArgument {
        dimension: dimension.to_string(),
        on,
        at,
        name,
    };
    fact::Arguments {
        query: query.to_string(),
        keys,
        lookups: lookups.into_iter().map(lookup).collect(),
        watermark,
        lookback,
    }
}
