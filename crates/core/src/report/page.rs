//! The report's page. It has no script, and its policy lets it load nothing.

use super::diagram::{ROOMY_NODES, diagram};
use super::html::{Html, Text, html};
use super::labels::{ago, count_of, name};
use super::{Failure, Outcome, Pipeline, Report, Run, charts, figures};

const STYLE: &str = include_str!("page.css");

/// Water going over a weir.
const LOGO: &str = "<svg viewBox='0 0 32 32' width='30' height='30'><rect width='32' height='32' rx='8'/>\
                    <path d='M6 10h7c6 0 4 7 9 7h4M6 16h4c6 0 4 7 9 7h7'/></svg>";

pub fn page(report: &Report) -> String {
    let (pipeline, database) = (&report.pipeline, Text(&report.database));
    let legend = Html::concat(
        [Outcome::Incremental, Outcome::Full, Outcome::Failed]
            .map(|it| html!("<span class='key {0}'>{0}</span>", it.name())),
    );
    let has_datasets = pipeline.datasets().next().is_some();
    let failures = (!report.failures.is_empty()).then(|| Html::concat(report.failures.iter().map(failure)));
    let mut panels = [
        panel("Pipeline", None, has_datasets.then(|| diagram(pipeline)), "This role has no datasets here."),
        html!(
            "<div class='pair'>{}{}</div>",
            panel(
                "Refresh times",
                Some(legend),
                charts::refresh_times(pipeline),
                "Nothing has been refreshed."
            ),
            panel(
                "Expectation failures",
                None,
                charts::expectation_failures(&report.expectations),
                "No expectation has checked a row."
            ),
        ),
        panel("Recent errors", None, failures, "No refresh has failed."),
        panel("Datasets", None, has_datasets.then(|| table(pipeline)), "None yet."),
    ];
    // Errors come first if the diagram may fill several screens.
    if pipeline.nodes.len() > ROOMY_NODES && !report.failures.is_empty() {
        panels[..3].rotate_right(1);
    }
    html!(
        "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n\
         <meta name='viewport' content='width=device-width, initial-scale=1'>\n\
         <meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{database} &middot; pg_weir</title>\n<style>\n{STYLE}</style></head>\n<body>\n\
         <header>{LOGO}<h1>{}</h1><span>pg_weir &middot; {}</span></header>\n{}\n{}</body></html>",
        name(&report.database),
        Text(&report.taken_at),
        tiles(report),
        Html::concat(panels),
    )
    .into_ascii()
}

fn panel(title: &'static str, legend: Option<Html>, body: Option<Html>, when_empty: &'static str) -> Html {
    let body = body.unwrap_or_else(|| html!("<p class='empty'>{when_empty}</p>"));
    html!("<section><h2>{title}<span>{}</span></h2>\n{body}</section>\n", legend.unwrap_or_default())
}

fn tiles(report: &Report) -> Html {
    let datasets = || report.pipeline.datasets().map(|(_, _, dataset)| dataset);
    let failed = datasets().filter(|it| it.status == "failed").count() as u64;
    let pending = datasets().map(|it| it.pending_changes).sum();
    let violations = report.expectations.iter().map(|it| it.failed).sum();
    let warn_of = |count: u64, tone| if count > 0 { tone } else { "" };
    let text = |figure: String| html!("{}", Text(figure));
    let tiles = [
        ("Datasets", text(figures::count(datasets().count() as u64)), ""),
        ("Failing", text(figures::count(failed)), warn_of(failed, "bad")),
        ("Unread changes", text(figures::short_count(pending)), ""),
        ("Median refresh", median(datasets().flat_map(|it| &it.runs)), ""),
        ("Expectation failures", text(figures::short_count(violations)), warn_of(violations, "warn")),
    ];
    let tiles =
        tiles.map(|(label, value, tone)| html!("<div class='{tone}'><dt>{label}</dt><dd>{value}</dd></div>"));
    html!("<dl class='tiles'>{}</dl>", Html::concat(tiles))
}

fn median<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Html {
    let mut times: Vec<_> =
        runs.into_iter().filter(|it| it.outcome != Outcome::Failed).map(|it| it.seconds).collect();
    times.sort_by(f64::total_cmp);
    times
        .get(times.len() / 2)
        .map_or_else(|| html!("&ndash;"), |&seconds| html!("{}", Text(figures::duration(seconds))))
}

fn failure(failure: &Failure) -> Html {
    let times = if failure.times > 1 { count_of(failure.times, "time") + ", last " } else { String::new() };
    html!(
        "<article><p>{}<span>{}</span></p><pre>{}</pre></article>\n",
        name(&failure.dataset),
        Text(times + &ago(failure.age)),
        Text(&failure.error)
    )
}

/// Datasets that need attention come first.
fn table(pipeline: &Pipeline) -> Html {
    let mut datasets: Vec<_> = pipeline.datasets().collect();
    datasets.sort_by_key(|(_, _, dataset)| (dataset.tone() != "bad", dataset.tone() != "warn"));
    let rows = datasets.into_iter().map(|(at, node, dataset)| {
        html!(
            "<tr id='d{at}'><td>{}<td>{}<td>{}<td>{}<td>{}<td>{}<td>{}<td>{}<td>{}\n",
            name(&node.name),
            dataset.badge(),
            Text(&node.kind),
            dataset.schedule.as_deref().map_or_else(|| html!("&ndash;"), name),
            Text(node.rows.map(|rows| rows.label(figures::count)).unwrap_or_default()),
            Text(figures::count(dataset.pending_changes)),
            Text(dataset.freshness()),
            median(&dataset.runs),
            charts::sparkline(&dataset.runs),
        )
    });
    html!(
        "<div class='scroll'><table><tr><th>Dataset<th>Status<th>Kind<th>Schedule<th>Rows<th>Unread<th>Refreshed\
         <th>Median<th>Latest refreshes\n{}</table></div>",
        Html::concat(rows)
    )
}
