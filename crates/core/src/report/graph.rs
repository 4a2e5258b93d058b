//! A pipeline as text, as Mermaid and as DOT.

use super::data::{is_unprintable, successors};
use super::{Node, Pipeline};

/// Each source, and under it what reads it. A dataset's own readers are shown only the first time that it appears.
pub fn text(pipeline: &Pipeline) -> String {
    let count = pipeline.nodes.len();
    let readers = successors(count, pipeline.edges.iter().copied());
    let sources = successors(count, pipeline.edges.iter().map(|&(from, to)| (to, from)));
    // Each node is stacked with the prefix of its own line, and that of its readers' lines.
    let roots = (0..count).rev().filter(|&at| sources[at].is_empty());
    let mut stack: Vec<_> = roots.map(|at| (at, String::new(), String::new())).collect();
    let (mut lines, mut is_shown) = (Vec::new(), vec![false; count]);
    while let Some((at, branch, indent)) = stack.pop() {
        let node = &pipeline.nodes[at];
        let is_repeated = std::mem::replace(&mut is_shown[at], true);
        let facts = if is_repeated { "see above".to_owned() } else { facts(node) };
        lines.push(escape(&format!("{branch}{} ({facts})", node.name), |_| None));
        for (place, &reader) in readers[at].iter().rev().enumerate().filter(|_| !is_repeated) {
            let (branch, stem) = if place == 0 { ("`-> ", "    ") } else { ("|-> ", "|   ") };
            stack.push((reader, format!("{indent}{branch}"), format!("{indent}{stem}")));
        }
    }
    lines.join("\n")
}

pub fn mermaid(pipeline: &Pipeline) -> String {
    // A label may hold HTML, Markdown and icons, so all punctuation that could begin those is an entity.
    let is_plain = |it: char| it.is_alphanumeric() || " _.,-/".contains(it);
    let label = |text: &str| escape(text, |it| (!is_plain(it)).then(|| format!("#{};", it as u32)));
    let mut lines = vec!["flowchart LR".to_owned()];
    for (at, node) in pipeline.nodes.iter().enumerate() {
        let (open, close) = if node.dataset.is_some() { ("(", ")") } else { ("[(", ")]") };
        lines.push(format!("    n{at}{open}\"{}<br/>{}\"{close}", label(&node.name), label(&facts(node))));
    }
    lines.extend(pipeline.edges.iter().map(|(from, to)| format!("    n{from} --> n{to}")));
    lines.extend(failed(pipeline).map(|at| format!("    style n{at} stroke:#d1242f,stroke-width:2px")));
    lines.join("\n")
}

pub fn dot(pipeline: &Pipeline) -> String {
    let label = |text: &str| {
        escape(text, |it| match it {
            '"' | '\\' => Some(format!("\\{it}")),
            '&' => Some("&amp;".to_owned()),
            _ => None,
        })
    };
    let mut lines =
        vec!["digraph pipeline {\n    rankdir=LR;\n    node [shape=box, style=rounded];".to_owned()];
    for (at, node) in pipeline.nodes.iter().enumerate() {
        let shape = if node.dataset.is_some() { "" } else { ", shape=cylinder" };
        lines.push(format!("    n{at} [label=\"{}\\n{}\"{shape}];", label(&node.name), label(&facts(node))));
    }
    lines.extend(pipeline.edges.iter().map(|(from, to)| format!("    n{from} -> n{to};")));
    lines.extend(failed(pipeline).map(|at| format!("    n{at} [color=red];")));
    lines.join("\n") + "\n}"
}

fn failed(pipeline: &Pipeline) -> impl Iterator<Item = usize> {
    pipeline.datasets().filter(|(_, _, dataset)| dataset.status == "failed").map(|(at, ..)| at)
}

/// `materialized view, 1 day, paused`
fn facts(node: &Node) -> String {
    let mut facts = vec![node.kind.as_str()];
    if let Some(dataset) = &node.dataset {
        facts.extend(dataset.schedule.as_deref());
        facts.extend(Some(dataset.status.as_str()).filter(|it| !["scheduled", "manual"].contains(it)));
    }
    facts.join(", ")
}

/// `special` gives the replacement for each character that has a meaning in the format.
fn escape(text: &str, special: impl Fn(char) -> Option<String>) -> String {
    let printable = text.chars().map(|it| if is_unprintable(it) { '?' } else { it });
    printable.map(|it| special(it).unwrap_or_else(|| it.to_string())).collect()
}
