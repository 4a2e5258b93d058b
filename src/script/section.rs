//! The order in which statements take effect.
//!
//! Ordinary statements run in the order written. Each sees the datasets declared above it, and those that they read. A
//! declaration that needs an object which doesn't exist yet waits, until a statement names it or one of its sources, or
//! else until the end of the section.

use std::collections::{BTreeSet, HashMap};

use weir_core::script::{Command, Name, Statement};
use weir_core::text::comma_list;

use super::dataset::DeclaredDataset;
use super::{Blocker, Execution, commands};
use crate::error::{Error, Result, SqlState};
use crate::flow::declaration::find;
use crate::pg::{self, Snapshot, Table, transaction};

/// The errors that say that an object is missing. A later statement of the script may create it.
const MISSING: [SqlState; 6] = [
    SqlState::ERRCODE_UNDEFINED_TABLE,
    SqlState::ERRCODE_UNDEFINED_COLUMN,
    SqlState::ERRCODE_UNDEFINED_FUNCTION,
    SqlState::ERRCODE_UNDEFINED_OBJECT,
    SqlState::ERRCODE_UNDEFINED_FILE,
    SqlState::ERRCODE_INVALID_SCHEMA_NAME,
];

const IN_USE: SqlState = SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST;

/// The dataset that a statement declares, or declares a flow of.
pub(super) fn target(statement: &Statement) -> Option<&Name> {
    match &statement.command {
        Command::Declare(declaration) => Some(&declaration.name),
        Command::CreateFlow { target, .. } => Some(target),
        _ => None,
    }
}

/// A declared dataset, in the graph of which reads which.
struct Node<'a> {
    declared: DeclaredDataset<'a>,
    upstream: Vec<usize>,
    /// Its position in a topological order, counted from 1: it is higher than the rank of every node upstream.
    rank: usize,
    is_done: bool,
    blocker: Option<Blocker>,
}

pub(super) struct Section<'a> {
    statements: &'a [Statement],
    nodes: Vec<Node<'a>>,
    by_name: HashMap<Name, usize>,
    /// For each word, the nodes whose own name, or the name of one of whose sources, starts with it.
    by_word: HashMap<String, Vec<usize>>,
}

impl<'a> Section<'a> {
    pub fn plan(statements: &'a [Statement], execution: &mut Execution) -> Result<Self> {
        let (mut nodes, mut by_name, mut by_qualified) = (Vec::<Node>::new(), HashMap::new(), HashMap::new());
        for (statement, name) in statements.iter().filter_map(|it| Some((it, target(it)?))) {
            let index = *by_qualified.entry(qualified(name)).or_insert(nodes.len());
            if index == nodes.len() {
                let declared = DeclaredDataset::new(name, statement.line);
                nodes.push(Node { declared, upstream: Vec::new(), rank: 0, is_done: false, blocker: None });
            }
            execution.line = statement.line;
            nodes[index].declared.add(statement)?;
            by_name.insert(name.clone(), index);
        }
        let mut by_word = HashMap::<_, Vec<_>>::new();
        for (index, node) in nodes.iter_mut().enumerate() {
            let reads = node.declared.reads();
            node.upstream =
                reads.iter().filter_map(|name| by_qualified.get(&qualified(name)).copied()).collect();
            for name in reads.iter().chain([node.declared.name]) {
                by_word.entry(words(&name.name).next().unwrap_or_default()).or_default().push(index);
            }
        }
        let mut section = Self { statements, nodes, by_name, by_word };
        section.rank(execution).map(|()| section)
    }

    /// Ranks the nodes by a depth-first search, and fails if they form a cycle.
    fn rank(&mut self, execution: &mut Execution) -> Result {
        let (mut is_seen, mut rank) = (vec![false; self.nodes.len()], 0);
        for root in 0..self.nodes.len() {
            let mut path = vec![(root, 0)];
            while let Some((index, edge)) = path.pop().filter(|&(index, _)| self.nodes[index].rank == 0) {
                is_seen[index] = true;
                let Some(&next) = self.nodes[index].upstream.get(edge) else {
                    rank += 1;
                    self.nodes[index].rank = rank;
                    continue;
                };
                path.push((index, edge + 1));
                if !is_seen[next] {
                    path.push((next, 0));
                } else if self.nodes[next].rank == 0 {
                    execution.line = self.nodes[next].declared.line;
                    return Err(self.cycle(path.iter().map(|it| it.0).skip_while(|&it| it != next).collect()));
                }
            }
        }
        Ok(())
    }

    fn cycle(&self, members: Vec<usize>) -> Error {
        let declared = || members.iter().map(|&index| &self.nodes[index].declared);
        let names: Vec<_> = declared().map(|it| it.name.to_string()).collect();
        let message = format!("the declarations form a cycle: {} -> {}", names.join(" -> "), names[0]);
        let lines = comma_list(declared().map(|it| it.line));
        Error::new(SqlState::ERRCODE_INVALID_RECURSION, message)
            .detail(format!("Each reads the next. Their lines are {lines}."))
    }

    pub fn apply(mut self, execution: &mut Execution) -> Result {
        let mut due = Vec::new();
        for statement in self.statements {
            if let Some(name) = target(statement) {
                due.push(self.by_name[name]);
                continue;
            }
            let (text, refreshed) = match &statement.command {
                Command::Run(ordinary) => {
                    (ordinary.sql.as_ref().map_or(&*ordinary.summary, |it| it.as_str()), None)
                }
                Command::Refresh { name, .. } => (&*name.name, self.by_name.get(name).copied()),
                _ => ("", None),
            };
            let words: BTreeSet<_> = words(text).collect();
            let named = words.iter().filter_map(|word| self.by_word.get(word)).flatten();
            let named: Vec<_> = named.copied().collect();
            due.extend(named.iter().filter(|&&index| self.nodes[index].blocker.is_some()).chain(&refreshed));
            self.try_with_upstream(std::mem::take(&mut due), execution)?;
            self.require_done(refreshed, execution)?;
            execution.load()?;
            let named = named.iter().map(|&index| &self.nodes[index]);
            let mut targets = named.filter(|node| words.contains(&node.declared.name.name));
            execution.likely_cause = targets.find_map(|node| node.blocker.clone());
            execution.line = statement.line;
            commands::run(&statement.command, execution)?;
            execution.likely_cause = None;
        }
        // No declaration shows what a function or a plain view reads. So a blocked node may need one that was created
        // after its try, and we repeat until nothing more gets done.
        let all = 0..self.nodes.len();
        while self.try_with_upstream(all.clone().collect(), execution)? {}
        self.require_done(all, execution)?;
        execution.load()
    }

    /// Tries these nodes and all that are upstream of them, upstream ones first. Returns whether any got done.
    fn try_with_upstream(&mut self, mut due: Vec<usize>, execution: &mut Execution) -> Result<bool> {
        let (mut ranked, mut is_any_done) = (BTreeSet::new(), false);
        while let Some(index) = due.pop() {
            if !self.nodes[index].is_done && ranked.insert((self.nodes[index].rank, index)) {
                due.extend(&self.nodes[index].upstream);
            }
        }
        for (_, index) in ranked {
            pg::check_for_interrupts();
            if !self.nodes[index].is_done {
                is_any_done |= self.try_node(index, execution)?;
            }
        }
        Ok(is_any_done)
    }

    /// Returns whether the node got done. A node is blocked as long as one that it reads is.
    fn try_node(&mut self, index: usize, execution: &mut Execution) -> Result<bool> {
        let result = match self.nodes[index].upstream.iter().find_map(|&it| self.nodes[it].blocker.clone()) {
            None => attempt(&self.nodes[index].declared, execution),
            inherited => Ok(inherited),
        };
        let blocker = match result {
            Err(error) if error.state == IN_USE => {
                self.try_readers(index, execution)?;
                attempt(&self.nodes[index].declared, execution).map_err(with_own_hint)?
            }
            other => other?,
        };
        let node = &mut self.nodes[index];
        (node.is_done, node.blocker) = (blocker.is_none(), blocker);
        Ok(node.is_done)
    }

    /// Changes the node's existing readers ahead of it, as the script may have them stop reading a column that it
    /// drops.
    fn try_readers(&mut self, index: usize, execution: &mut Execution) -> Result {
        for reader in 0..self.nodes.len() {
            let node = &self.nodes[reader];
            if node.upstream.contains(&index) && !node.is_done && find(node.declared.name).is_some() {
                match self.try_node(reader, execution) {
                    Err(error) if error.state == IN_USE => return Err(error),
                    // A reader that fails now is tried again after the node.
                    _ => self.nodes[reader].blocker = None,
                }
            }
        }
        Ok(())
    }

    fn require_done(&self, nodes: impl IntoIterator<Item = usize>, execution: &mut Execution) -> Result {
        let Some(Blocker { line, error }) =
            nodes.into_iter().find_map(|index| self.nodes[index].blocker.clone())
        else {
            return Ok(());
        };
        execution.line = line;
        Err(error)
    }
}

/// Reconciles the dataset in a subtransaction. Returns what it must wait for, if anything.
fn attempt(declared: &DeclaredDataset, execution: &mut Execution) -> Result<Option<Blocker>> {
    let _fresh = Snapshot::fresh();
    match transaction::attempt(|| declared.reconcile(&mut execution.line)) {
        Ok(outcome) => {
            execution.steps.extend(outcome.steps);
            execution.unloaded.extend(outcome.to_load.map(|id| (id, declared.line)));
            Ok(None)
        }
        Err(error) if MISSING.contains(&error.state) => Ok(Some(Blocker { line: execution.line, error })),
        Err(error) => Err(error),
    }
}

/// Replaces the server's hint to use `CASCADE`, which no declaration accepts.
fn with_own_hint(error: Error) -> Error {
    match error.state {
        IN_USE => error.hint(
            "Keep the column until nothing reads it, or rename it with the clause RENAME (old TO new).",
        ),
        _ => error,
    }
}

/// Adds the schema that the table is in, or would be created in.
fn qualified(name: &Name) -> Name {
    let resolved = || transaction::attempt(|| Ok(Table::resolve(&name.to_string()).schema)).ok();
    Name { schema: name.schema.clone().or_else(resolved), name: name.name.clone() }
}

/// Splits SQL into lower-case words. Words inside strings count too, as in `weir.refresh('totals')`.
fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_')
        .filter(|it| !it.is_empty())
        .map(str::to_lowercase)
}
