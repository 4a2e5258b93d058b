//! Draws the pipeline. Its cards are HTML inside the SVG, so the browser cuts what doesn't fit them.

use std::fmt::Display;

use super::html::{Html, Safe, Text, html};
use super::labels::{count_of, name};
use super::layout::{self, Grid, Point};
use super::{Node, Pipeline, figures};

const ROOMY: Grid =
    Grid { card: Point { x: 228.0, y: 88.0 }, gap: Point { x: 56.0, y: 18.0 }, width: 1130.0 };
const COMPACT: Grid =
    Grid { card: Point { x: 164.0, y: 42.0 }, gap: Point { x: 52.0, y: 9.0 }, width: 1130.0 };

/// More nodes than this get compact cards.
pub const ROOMY_NODES: usize = 24;

/// A drawing that is too wide shrinks this far, and then scrolls.
const SMALLEST_SCALE: f64 = 0.7;

const ARROW: f64 = 7.0;

pub fn diagram(pipeline: &Pipeline) -> Html {
    let is_compact = pipeline.nodes.len() > ROOMY_NODES;
    let grid = if is_compact { COMPACT } else { ROOMY };
    let layout = layout::arrange(pipeline.nodes.len(), &pipeline.edges, grid);
    let edges = pipeline.edges.iter().zip(&layout.lanes);
    let edges = Html::concat(
        edges.map(|(&(from, to), lanes)| edge(layout.places[from], lanes, layout.places[to], grid)),
    );
    let cards = pipeline.nodes.iter().zip(&layout.places).enumerate().map(|(at, (node, place))| {
        let (x, y, Point { x: width, y: height }) = (place.x, place.y - grid.card.y / 2.0, grid.card);
        let card = card(at, node, is_compact);
        html!("<foreignObject x='{x}' y='{y:.0}' width='{width}' height='{height}'>{card}</foreignObject>\n")
    });
    let (width, height) = (layout.size.x + 2.0, layout.size.y.ceil() + 2.0);
    html!(
        "<div class='scroll'><svg class='diagram{}' viewBox='-1 -1 {width} {height}' \
         style='max-width:{width}px;min-width:{:.0}px'>\n{edges}{}</svg></div>",
        if is_compact { " compact" } else { "" },
        width * SMALLEST_SCALE,
        Html::concat(cards),
    )
}

/// Curves between the columns, and runs straight through them.
fn edge(from: Point, lanes: &[Point], to: Point, grid: Grid) -> Html {
    let mut at = Point { x: from.x + grid.card.x, ..from };
    let mut path = html!("M{} {:.0}", at.x, at.y);
    let stops = lanes.iter().map(|&lane| (lane, lane.x + grid.card.x));
    for (next, leaves_at) in stops.chain([(Point { x: to.x - ARROW, ..to }, to.x - ARROW)]) {
        let (middle, y) = ((at.x + next.x) / 2.0, next.y);
        path = html!("{path}C{middle} {:.0} {middle} {y:.0} {} {y:.0}H{leaves_at}", at.y, next.x);
        at = Point { x: leaves_at, ..next };
    }
    html!("<path class='edge' d='{path}'/><path class='arrow' d='M{} {:.0}l-{ARROW} -4v8z'/>\n", to.x, to.y)
}

fn card(at: usize, node: &Node, is_compact: bool) -> Html {
    let rows = Text(node.rows.map(|rows| rows.label(|count| count_of(count, "row"))).unwrap_or_default());
    let (title, kind) = (name(&node.name), Text(&node.kind));
    let Some(dataset) = &node.dataset else {
        let kind = if is_compact && node.rows.is_some() { Html::default() } else { line(kind, "") };
        return html!("<div class='card source'>{title}{kind}{}</div>", line(rows, ""));
    };
    let (freshness, tone) = (Text(dataset.freshness()), dataset.tone());
    let lines = match (is_compact, tone) {
        (true, "good") => line(rows, freshness),
        (true, "plain") if dataset.status == "manual" => line(rows, freshness),
        (true, _) => line(rows, html!("<b>{}</b>", Text(&dataset.status))),
        (false, _) => {
            let unread = (dataset.pending_changes > 0).then(|| {
                html!(" &middot; <em>{} unread</em>", Text(figures::short_count(dataset.pending_changes)))
            });
            let rows = html!("{rows}{}", unread.unwrap_or_default());
            Html::concat([line(kind, dataset.badge()), line(rows, freshness)])
        }
    };
    html!("<a class='card {tone}' href='#d{at}'>{title}{lines}</a>")
}

fn line(left: impl Safe + Display, right: impl Safe + Display) -> Html {
    html!("<p><span>{left}</span><span>{right}</span></p>")
}
