//! Makes one dataset match all that a script says of it.

use weir_core::script::{self, Command, Declaration, Kind, Name, Statement};

use super::flow::FlowChange;
use super::{Action, Step, columns, require_kind, settings};
use crate::catalog::{self, Dataset, Flow};
use crate::error::{Error, Result, SqlState};
use crate::flow::declaration::find;
use crate::flow::define::{self, IfExists};
use crate::flows::declared;
use crate::pg::Snapshot;

/// A script's statements about one dataset.
pub(super) struct DeclaredDataset<'a> {
    pub name: &'a Name,
    /// The line of its declaration, or else of its first flow.
    pub line: usize,
    /// `None` if the script only has flows into it.
    declaration: Option<&'a Declaration>,
    flows: Vec<DeclaredFlow<'a>>,
}

struct DeclaredFlow<'a> {
    flow: &'a script::Flow,
    line: usize,
    /// Whether it is part of the dataset's declaration, and not a `CREATE FLOW`.
    is_inline: bool,
}

pub(super) struct Reconciled {
    pub steps: Vec<Step>,
    /// The dataset's id, if it has a flow that is new or changed and that is to run now.
    pub to_load: Option<i32>,
}

impl<'a> DeclaredDataset<'a> {
    pub fn new(name: &'a Name, line: usize) -> Self {
        Self { name, line, declaration: None, flows: Vec::new() }
    }

    pub fn add(&mut self, statement: &'a Statement) -> Result {
        let twice = |what: String, line: usize| {
            Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, format!("{what} is declared twice"))
                .detail(format!("The other declaration is in line {line}."))
        };
        let (flow, is_inline) = match &statement.command {
            Command::Declare(_) if self.declaration.is_some() => {
                return Err(twice(self.name.to_string(), self.line));
            }
            Command::Declare(declaration) => {
                (self.declaration, self.line) = (Some(&**declaration), statement.line);
                (declaration.flow.as_ref(), true)
            }
            Command::CreateFlow { flow, .. } => (Some(&**flow), false),
            _ => unreachable!("a command has no target"),
        };
        let Some(flow) = flow else { return Ok(()) };
        let is_same_flow = |other: &&DeclaredFlow| {
            other.flow.name == flow.name && (flow.name.is_some() || other.flow.work == flow.work)
        };
        if let Some(other) = self.flows.iter().find(is_same_flow) {
            return Err(twice(format!("flow \"{}\"", self.name_of(flow)), other.line));
        }
        let index = if is_inline { 0 } else { self.flows.len() };
        self.flows.insert(index, DeclaredFlow { flow, line: statement.line, is_inline });
        Ok(())
    }

    fn name_of(&self, flow: &script::Flow) -> String {
        flow.name.clone().unwrap_or_else(|| self.name.name.clone())
    }

    pub fn reads(&self) -> Vec<Name> {
        let expectations = self.declaration.iter().flat_map(|it| &it.expectations);
        let lookups = expectations.flat_map(|it| it.condition.reads()).filter(|name| name != self.name);
        self.flows.iter().flat_map(|it| it.flow.work.reads()).chain(lookups).collect()
    }

    /// Creates or alters the dataset and its flows. Keeps `line` at the statement being applied, for error messages.
    pub fn reconcile(&self, line: &mut usize) -> Result<Reconciled> {
        *line = self.line;
        let before = self.dataset()?;
        let declaration = self.declaration.filter(|it| !(it.if_not_exists && before.is_some()));
        if let Some((dataset, declared)) = before.as_ref().zip(self.declaration) {
            require_kind(dataset, declared.kind)
                .map_err(|error| error.hint("Drop it first, or choose another name."))?;
        }
        let mut is_altered = declaration.map_or(Ok(false), |it| self.prepare(it, before.clone()))?;

        let flows: Vec<_> = self.flows.iter().filter(|it| !it.is_inline || declaration.is_some()).collect();
        let (wanted, lists_all_flows) = (flows.iter().map(|it| it.flow), self.declaration.is_some());
        let changes = FlowChange::plan(self.name, self.dataset()?.as_ref(), wanted, lists_all_flows)?;
        let aliases = changes.iter().map(FlowChange::aliases).collect();
        let (mut steps, mut populates) = (Vec::new(), false);
        for (declared_flow, change) in flows.iter().zip(changes) {
            *line = declared_flow.line;
            let (action, must_run) = change.apply(self.name, self.dataset()?)?;
            populates |= must_run && declared_flow.flow.populate;
            match declared_flow.is_inline {
                true => is_altered |= action != Action::Unchanged,
                false => steps.push((self.name_of(declared_flow.flow), action)),
            }
        }

        *line = self.line;
        let dataset = self.dataset()?.expect("it has been defined");
        if let Some(declaration) = declaration {
            is_altered |= settings::set_expectations(&dataset, &declaration.expectations, Some(&aliases))?;
            is_altered |= settings::reconcile(&dataset, declaration)?;
        }
        let action = match before {
            None => Action::Create,
            Some(_) if is_altered => Action::Alter,
            Some(_) => Action::Unchanged,
        };
        steps.splice(..0, self.declaration.map(|_| (self.name.to_string(), action)));
        Ok(Reconciled { steps, to_load: populates.then_some(dataset.id) })
    }

    fn dataset(&self) -> Result<Option<Dataset>> {
        let _fresh = Snapshot::fresh();
        let Some(table) = find(self.name) else { return Ok(None) };
        table.require_ownership().map(|()| Dataset::of(table))
    }

    /// Sets up what the flows need: the columns that they write, and the expectations that their rows must meet.
    /// Returns whether anything changed. Expectations are needed this early only for an existing flow, which may run
    /// while it is redefined.
    fn prepare(&self, declaration: &Declaration, before: Option<Dataset>) -> Result<bool> {
        let has_new_columns = match before {
            _ if declaration.kind != Kind::StreamingTable => false,
            Some(dataset) => columns::reconcile(dataset, &declaration.elements)?,
            None => {
                let (columns, comment) =
                    (columns::to_sql(&declaration.elements), declaration.properties.comment.clone());
                let name = define::table_name("name", &self.name.to_string())?;
                declared::create(&name, catalog::Declaration { columns, comment }, None, IfExists::Fail)
                    .map(|_| true)?
            }
        };
        let set = |dataset: Dataset| settings::set_expectations(&dataset, &declaration.expectations, None);
        let _fresh = Snapshot::fresh();
        Ok(self.dataset()?.filter(|it| !Flow::of(it).is_empty()).map_or(Ok(false), set)? || has_new_columns)
    }
}
