//! How long refreshes took, and how many rows broke expectations.

use super::html::{Html, Text, html};
use super::labels::{ago, count_of, name};
use super::{Expectation, Node, Pipeline, Run, figures};

const WIDTH: f64 = 540.0;
const HEIGHT: f64 = 200.0;
/// Between the plot and the chart's left, right, top and bottom.
const MARGINS: [f64; 4] = [52.0, 12.0, 10.0, 24.0];

const MOST_DOTS: usize = 1000;
const MOST_BARS: usize = 8;

/// A dot for each of the latest refreshes, on a scale of powers of ten.
pub fn refresh_times(pipeline: &Pipeline) -> Option<Html> {
    let runs = pipeline.datasets().flat_map(|(_, node, it)| it.runs.iter().map(move |run| (node, run)));
    let mut runs: Vec<(&Node, &Run)> = runs.collect();
    runs.sort_by(|left, right| left.1.age.total_cmp(&right.1.age));
    runs.truncate(MOST_DOTS);
    let span = runs.last()?.1.age.max(0.001);
    let power = |run: &Run| run.seconds.max(1e-4).log10();
    let lowest = runs.iter().map(|(_, run)| power(run)).fold(f64::INFINITY, f64::min).floor();
    let highest = runs.iter().map(|(_, run)| power(run)).fold(lowest + 1.0, f64::max).ceil();

    let [left, right, top, bottom] = MARGINS;
    let x = |age: f64| WIDTH - right - age.max(0.0) / span * (WIDTH - left - right - 8.0);
    let y = |power: f64| top + (highest - power) / (highest - lowest) * (HEIGHT - top - bottom);
    let rules = (lowest as i32..=highest as i32).map(|power| {
        let (y, label) = (y(power.into()), Text(figures::duration(10f64.powi(power))));
        html!(
            "<path class='rule' d='M{left} {y:.0}H{WIDTH}'/><text x='{}' y='{:.0}' text-anchor='end'>{label}</text>",
            left - 8.0,
            y + 4.0
        )
    });
    let times = [(span, "start"), (span / 2.0, "middle"), (0.0, "end")].map(|(age, anchor)| {
        let label = Text(if age == 0.0 { "now".to_owned() } else { figures::duration(age) + " ago" });
        html!("<text x='{:.0}' y='{}' text-anchor='{anchor}'>{label}</text>", x(age), HEIGHT - 4.0)
    });
    // Failures are drawn last, so that nothing hides them.
    runs.sort_by_key(|(_, run)| run.outcome as u8);
    let radius = if runs.len() > 200 { 2.2 } else { 3.5 };
    let dots = runs.iter().map(|(node, run)| {
        html!(
            "<circle class='{}' cx='{:.1}' cy='{:.1}' r='{radius}'><title>{}: {}</title></circle>\n",
            run.outcome.name(),
            x(run.age),
            y(power(run)),
            Text(&node.name),
            describe(run)
        )
    });
    Some(html!(
        "<svg class='chart' viewBox='0 0 {WIDTH} {HEIGHT}'>{}{}\n{}</svg>",
        Html::concat(rules),
        Html::concat(times),
        Html::concat(dots)
    ))
}

/// A bar for each of one dataset's refreshes, scaled to the longest of them.
pub fn sparkline(runs: &[Run]) -> Html {
    const TALLEST: f64 = 20.0;
    let longest = runs.iter().map(|run| run.seconds).fold(f64::MIN_POSITIVE, f64::max);
    let bars = runs.iter().enumerate().map(|(at, run)| {
        let height = (run.seconds / longest * TALLEST).max(3.0).round();
        html!(
            "<rect class='{}' x='{}' y='{}' width='4' height='{height}' rx='1'><title>{}</title></rect>",
            run.outcome.name(),
            at * 6,
            TALLEST - height,
            describe(run)
        )
    });
    html!("<svg class='spark' width='{}' height='{TALLEST}'>{}</svg>", runs.len() * 6, Html::concat(bars))
}

fn describe(run: &Run) -> Text<String> {
    let (outcome, took, written) = (run.outcome.name(), figures::duration(run.seconds), run.rows_written);
    Text(format!("{outcome}, {took}, {} written, {}", count_of(written, "row"), ago(run.age)))
}

/// A bar for the share of rows that failed, for the expectations where that is greatest.
pub fn expectation_failures(expectations: &[Expectation]) -> Option<Html> {
    let share = |it: &Expectation| it.failed as f64 / (it.passed + it.failed).max(1) as f64;
    let mut worst: Vec<_> = expectations.iter().collect();
    worst.sort_by(|left, right| share(right).total_cmp(&share(left)));
    let greatest = share(worst.first()?).max(f64::MIN_POSITIVE);
    let bars = worst.iter().take(MOST_BARS).map(|it| {
        let percent = match share(it) * 100.0 {
            0.0 => html!("0%"),
            ..0.1 => html!("&lt;0.1%"),
            percent => html!("{percent:.1}%"),
        };
        html!(
            "<li><p>{}<span class='where'>{} &middot; {}</span><span class='figure'>{} of {} <b>{percent}</b></span></p>\
             <div class='track'><div style='width:{:.1}%'></div></div></li>\n",
            name(&it.name),
            name(&it.dataset),
            Text(&it.on_violation),
            Text(figures::short_count(it.failed)),
            Text(figures::short_count(it.passed + it.failed)),
            share(it) / greatest * 100.0,
        )
    });
    let rest = worst.len().checked_sub(MOST_BARS).filter(|&rest| rest > 0);
    let rest = rest.map(|rest| html!("<p class='note'>and {rest} more in weir.expectation_results</p>"));
    Some(html!("<ul class='bars'>{}</ul>{}", Html::concat(bars), rest.unwrap_or_default()))
}
