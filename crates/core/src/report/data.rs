//! What a report shows.

/// The graph of datasets and their sources.
#[derive(Default)]
pub struct Pipeline {
    pub nodes: Vec<Node>,
    /// From a source to a dataset that reads it, by their indexes in `nodes`.
    pub edges: Vec<(usize, usize)>,
}

/// A dataset, or a table or folder that a dataset reads.
#[derive(Default)]
pub struct Node {
    pub name: String,
    pub kind: String,
    pub rows: Option<RowCount>,
    pub dataset: Option<Dataset>,
}

#[derive(Clone, Copy)]
pub enum RowCount {
    Counted(u64),
    Estimated(u64),
}

/// Here and below, an age is in seconds before the report.
#[derive(Default)]
pub struct Dataset {
    /// As in `weir.datasets`.
    pub status: String,
    pub schedule: Option<String>,
    pub age: Option<f64>,
    pub pending_changes: u64,
    /// The latest refreshes that did something, oldest first.
    pub runs: Vec<Run>,
}

#[derive(Clone, Copy)]
pub struct Run {
    pub age: f64,
    pub seconds: f64,
    pub outcome: Outcome,
    pub rows_written: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Incremental,
    Full,
    Failed,
}

/// The refreshes of a dataset that failed with one error.
pub struct Failure {
    pub dataset: String,
    pub error: String,
    pub times: u64,
    /// The age of the latest one.
    pub age: f64,
}

/// An expectation's results, over all the refreshes that are still logged.
pub struct Expectation {
    pub dataset: String,
    pub name: String,
    pub on_violation: String,
    pub passed: u64,
    pub failed: u64,
}

#[derive(Default)]
pub struct Report {
    pub database: String,
    pub taken_at: String,
    pub pipeline: Pipeline,
    /// Newest first.
    pub failures: Vec<Failure>,
    pub expectations: Vec<Expectation>,
}

impl Pipeline {
    /// Each dataset, with its index in `nodes`.
    pub(super) fn datasets(&self) -> impl Iterator<Item = (usize, &Node, &Dataset)> {
        self.nodes.iter().enumerate().filter_map(|(at, node)| Some((at, node, node.dataset.as_ref()?)))
    }
}

/// For each of `count` nodes, the nodes that its edges lead to.
pub(super) fn successors(count: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Vec<Vec<usize>> {
    let mut successors = vec![Vec::new(); count];
    edges.into_iter().for_each(|(from, to)| successors[from].push(to));
    successors
}

/// Characters that would break a line, move the cursor or reverse the text around them.
pub(super) fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
