//! The order in which statements take effect.
//!
//! Ordinary statements keep theirs. Each sees the declarations above it, and those that they read. A declaration that
//! needs what doesn't exist yet waits: until a statement names it or one of its sources, or else until the end.

use std::collections::{BTreeSet, HashMap};

use weir_core::script::{Command, Name, Statement};
use weir_core::text::comma_list;

use super::dataset::Wanted;
use super::{Progress, commands};
use crate::error::{Error, Result, SqlState};
use crate::flow::declaration::find;
use crate::pg::{self, Snapshot, Table, transaction};

/// What a later statement of the script may mend.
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

struct Node<'a> {
    wanted: Wanted<'a>,
    upstream: Vec<usize>,
    /// Higher than those of all that it reads.
    rank: usize,
    is_done: bool,
    /// The line and the error that it waits for.
    obstacle: Option<(usize, Error)>,
}

pub(super) struct Section<'a> {
    statements: &'a [Statement],
    nodes: Vec<Node<'a>>,
    by_name: HashMap<Name, usize>,
    /// The nodes whose own names, or whose sources' names, start with a word.
    by_word: HashMap<String, Vec<usize>>,
}

impl<'a> Section<'a> {
    pub fn plan(statements: &'a [Statement], progress: &mut Progress) -> Result<Self> {
        let (mut nodes, mut by_name, mut by_qualified) = (Vec::<Node>::new(), HashMap::new(), HashMap::new());
        for (statement, name) in statements.iter().filter_map(|it| Some((it, target(it)?))) {
            let at = *by_qualified.entry(qualified(name)).or_insert(nodes.len());
            if at == nodes.len() {
                let wanted = Wanted::new(name, statement.line);
                nodes.push(Node { wanted, upstream: Vec::new(), rank: 0, is_done: false, obstacle: None });
            }
            progress.line = statement.line;
            nodes[at].wanted.add(statement)?;
            by_name.insert(name.clone(), at);
        }
        let mut by_word = HashMap::<_, Vec<_>>::new();
        for (at, node) in nodes.iter_mut().enumerate() {
            let reads = node.wanted.reads();
            node.upstream =
                reads.iter().filter_map(|name| by_qualified.get(&qualified(name)).copied()).collect();
            for name in reads.iter().chain([node.wanted.name]) {
                by_word.entry(words(&name.name).next().unwrap_or_default()).or_default().push(at);
            }
        }
        let mut section = Self { statements, nodes, by_name, by_word };
        section.rank(progress).map(|()| section)
    }

    fn rank(&mut self, progress: &mut Progress) -> Result {
        let (mut is_seen, mut rank) = (vec![false; self.nodes.len()], 0);
        for root in 0..self.nodes.len() {
            let mut path = vec![(root, 0)];
            while let Some((at, edge)) = path.pop().filter(|&(at, _)| self.nodes[at].rank == 0) {
                is_seen[at] = true;
                let Some(&next) = self.nodes[at].upstream.get(edge) else {
                    rank += 1;
                    self.nodes[at].rank = rank;
                    continue;
                };
                path.push((at, edge + 1));
                if !is_seen[next] {
                    path.push((next, 0));
                } else if self.nodes[next].rank == 0 {
                    progress.line = self.nodes[next].wanted.line;
                    return Err(self.cycle(path.iter().map(|it| it.0).skip_while(|&it| it != next).collect()));
                }
            }
        }
        Ok(())
    }

    fn cycle(&self, members: Vec<usize>) -> Error {
        let wanted = || members.iter().map(|&at| &self.nodes[at].wanted);
        let names =
            wanted().chain(wanted().take(1)).map(|it| it.name.to_string()).collect::<Vec<_>>().join(" -> ");
        Error::new(SqlState::ERRCODE_INVALID_RECURSION, format!("the declarations form a cycle: {names}"))
            .detail(format!(
                "Each reads the next. Their lines are {}.",
                comma_list(wanted().map(|it| it.line))
            ))
    }

    pub fn apply(mut self, progress: &mut Progress) -> Result {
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
            let named: Vec<_> =
                words.iter().filter_map(|word| self.by_word.get(word)).flatten().copied().collect();
            due.extend(named.iter().filter(|&&at| self.nodes[at].obstacle.is_some()).chain(&refreshed));
            self.settle(std::mem::take(&mut due), progress)?;
            self.require_done(refreshed, progress)?;
            progress.load()?;
            let own =
                named.iter().map(|&at| &self.nodes[at]).filter(|it| words.contains(&it.wanted.name.name));
            progress.excuse = own.filter_map(|node| node.obstacle.clone()).next();
            progress.line = statement.line;
            commands::run(&statement.command, progress)?;
            progress.excuse = None;
        }
        // What a function or a plain view reads shows in no declaration, so one may mend another's lack.
        let all = 0..self.nodes.len();
        while self.settle(all.clone().collect(), progress)? {}
        self.require_done(all, progress)?;
        progress.load()
    }

    /// Tries these nodes, after those that they read. Says whether any came to be done.
    fn settle(&mut self, mut due: Vec<usize>, progress: &mut Progress) -> Result<bool> {
        let (mut ranked, mut has_advanced) = (BTreeSet::new(), false);
        while let Some(at) = due.pop() {
            if !self.nodes[at].is_done && ranked.insert((self.nodes[at].rank, at)) {
                due.extend(&self.nodes[at].upstream);
            }
        }
        for (_, at) in ranked {
            pg::check_for_interrupts();
            if !self.nodes[at].is_done {
                has_advanced |= self.advance(at, progress)?;
            }
        }
        Ok(has_advanced)
    }

    /// Says whether the node came to be done.
    fn advance(&mut self, at: usize, progress: &mut Progress) -> Result<bool> {
        let inherited = self.nodes[at].upstream.iter().find_map(|&it| self.nodes[it].obstacle.clone());
        let obstacle =
            match inherited.map_or_else(|| attempt(&self.nodes[at].wanted, progress), |it| Ok(Some(it))) {
                Err(error) if error.state == IN_USE => {
                    self.advance_readers(at, progress)?;
                    attempt(&self.nodes[at].wanted, progress).map_err(with_way_forward)?
                }
                other => other?,
            };
        let node = &mut self.nodes[at];
        (node.is_done, node.obstacle) = (obstacle.is_none(), obstacle);
        Ok(node.is_done)
    }

    /// The script may have them stop reading a column that the node is to lose.
    fn advance_readers(&mut self, at: usize, progress: &mut Progress) -> Result {
        for reader in 0..self.nodes.len() {
            let node = &self.nodes[reader];
            if node.upstream.contains(&at) && !node.is_done && find(node.wanted.name).is_some() {
                match self.advance(reader, progress) {
                    Err(error) if error.state == IN_USE => return Err(error),
                    // It has its turn again, after the node.
                    _ => self.nodes[reader].obstacle = None,
                }
            }
        }
        Ok(())
    }

    fn require_done(&self, nodes: impl IntoIterator<Item = usize>, progress: &mut Progress) -> Result {
        let Some((line, error)) = nodes.into_iter().find_map(|at| self.nodes[at].obstacle.clone()) else {
            return Ok(());
        };
        progress.line = line;
        Err(error)
    }
}

/// Gives what the dataset must wait for, if anything.
fn attempt(wanted: &Wanted, progress: &mut Progress) -> Result<Option<(usize, Error)>> {
    let _fresh = Snapshot::fresh();
    match transaction::attempt(|| wanted.converge(&mut progress.line)) {
        Ok(outcome) => {
            progress.steps.extend(outcome.steps);
            progress.unloaded.extend(outcome.to_load.map(|id| (id, wanted.line)));
            Ok(None)
        }
        Err(error) if MISSING.contains(&error.state) => Ok(Some((progress.line, error))),
        Err(error) => Err(error),
    }
}

/// The server's own hint is `CASCADE`, which no declaration takes.
fn with_way_forward(error: Error) -> Error {
    match error.state {
        IN_USE => error.hint(
            "Keep the column until nothing reads it, or rename it with the clause RENAME (old TO new).",
        ),
        _ => error,
    }
}

/// With the schema that the table is in, or would be created in.
fn qualified(name: &Name) -> Name {
    let resolved = || transaction::attempt(|| Ok(Table::resolve(&name.to_string()).schema)).ok();
    Name { schema: name.schema.clone().or_else(resolved), name: name.name.clone() }
}

/// Those inside strings too, as in `weir.refresh('totals')`.
fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_')
        .filter(|it| !it.is_empty())
        .map(str::to_lowercase)
}
