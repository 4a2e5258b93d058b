//! The syntax tree of a script. It is the same for both dialects, and all SQL in it is PostgreSQL's.

use super::{Name, Text};
use crate::sql::Fragment;

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub line: usize,
    pub command: Command,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Declare(Box<Declaration>),
    CreateFlow { target: Name, flow: Box<Flow> },
    Refresh { kind: Kind, name: Name, is_full: bool },
    Drop { kind: Kind, name: Name, if_exists: bool },
    DropFlow { name: String, target: Name, if_exists: bool },
    Run(Ordinary),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    StreamingTable,
    MaterializedView,
    DateDimension,
    Export,
}

impl Kind {
    pub fn keywords(self) -> &'static str {
        ["STREAMING TABLE", "MATERIALIZED VIEW", "DATE DIMENSION", "EXPORT"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    pub kind: Kind,
    pub name: Name,
    pub if_not_exists: bool,
    /// The columns and constraints, as in `CREATE TABLE`.
    pub elements: Vec<Text>,
    pub expectations: Vec<Expectation>,
    pub schedule: Option<Schedule>,
    pub time_limit: Option<String>,
    pub channel: Option<String>,
    pub properties: Properties,
    pub flow: Option<Flow>,
}

impl Declaration {
    pub fn new(kind: Kind, name: Name) -> Self {
        let (if_not_exists, elements, expectations, schedule, time_limit, channel, properties, flow) =
            Default::default();
        Self {
            kind,
            name,
            if_not_exists,
            elements,
            expectations,
            schedule,
            time_limit,
            channel,
            properties,
            flow,
        }
    }
}

/// Clauses of a table's declaration that PostgreSQL sets with separate statements, such as `COMMENT ON`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Properties {
    pub comment: Option<String>,
    pub column_comments: Vec<(String, String)>,
    pub has_change_feed: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Expectation {
    pub name: String,
    pub condition: Text,
    /// As `weir.add_expectation` takes it.
    pub on_violation: String,
}

/// Each `on_violation` except `warn`, with its keywords after `ON VIOLATION`.
pub(super) const VIOLATIONS: [(&str, &str); 3] =
    [("drop", "DROP ROW"), ("fail", "FAIL UPDATE"), ("quarantine", "QUARANTINE")];

/// As `weir.set_schedule` takes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    pub text: String,
    pub time_zone: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Flow {
    /// `None` inside its dataset's declaration.
    pub name: Option<String>,
    pub work: Work,
    /// Columns whose name in the table, or in its expectations, differs from their name in the flow.
    pub renames: Vec<Rename>,
    /// False for `WITH NO DATA`.
    pub populate: bool,
}

/// The flow's name for a column, and then the table's.
pub type Rename = (String, String);

/// The arguments of one of the `create_*` functions.
#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Append {
        source: Name,
        query: Option<Text>,
        on_update: String,
        once: bool,
    },
    Files {
        files: Files,
        query: Option<Text>,
    },
    Cdc(Box<Cdc>),
    Facts(Facts),
    /// If the declaration lists columns, `query` wraps the user's query to name and cast them, and `unwrapped_query` is the
    /// user's query alone.
    View {
        query: Text,
        unwrapped_query: Option<Text>,
        refresh_mode: String,
    },
    Calendar {
        start_date: String,
        end_date: String,
    },
    Export {
        source: Name,
        files: Files,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Files {
    pub path: String,
    pub format: Option<String>,
    pub options: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cdc {
    /// `None` for a snapshot flow.
    pub source: Option<Name>,
    pub query: Option<Text>,
    pub once: bool,
    pub keys: Vec<String>,
    pub ignore_null_updates: bool,
    pub apply_as_delete: Option<Text>,
    pub apply_as_truncate: Option<Text>,
    /// For a snapshot flow, its version.
    pub sequence_by: Option<Text>,
    pub columns: Option<Columns>,
    pub scd_type: i32,
    pub track_history: Option<Columns>,
    pub surrogate_key: Option<String>,
    pub validity: Option<[String; 2]>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Columns {
    Only(Vec<String>),
    Except(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    pub query: Text,
    pub keys: Vec<String>,
    pub lookups: Vec<Lookup>,
    pub watermark: Option<String>,
    pub lookback: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    pub dimension: Name,
    /// The query's column for each part of the dimension's business key.
    pub on: std::collections::BTreeMap<String, String>,
    pub at: Option<String>,
    pub name: String,
}

impl Work {
    /// What tells a dataset's flows apart: a table, a path, or nothing.
    pub fn origin(&self) -> Option<String> {
        match self {
            Self::Append { source, .. } => Some(source.to_string()),
            Self::Cdc(cdc) => cdc.source.as_ref().map(Name::to_string),
            Self::Files { files, .. } => Some(files.path.trim_end_matches('/').to_owned()),
            Self::Facts(_) | Self::View { .. } | Self::Calendar { .. } | Self::Export { .. } => None,
        }
    }

    /// The tables that it names, which may be other datasets of the script.
    pub fn reads(&self) -> Vec<Name> {
        let (mut names, texts): (Vec<_>, Vec<_>) = match self {
            Self::Append { source, query, .. } => (vec![source.clone()], query.iter().collect()),
            Self::Files { query, .. } => (Vec::new(), query.iter().collect()),
            Self::Cdc(cdc) => {
                let texts = [&cdc.query, &cdc.apply_as_delete, &cdc.apply_as_truncate, &cdc.sequence_by];
                (cdc.source.iter().cloned().collect(), texts.into_iter().flatten().collect())
            }
            Self::Facts(facts) => {
                (facts.lookups.iter().map(|it| it.dimension.clone()).collect(), vec![&facts.query])
            }
            Self::View { query, .. } => (Vec::new(), vec![query]),
            Self::Export { source, .. } => (vec![source.clone()], Vec::new()),
            Self::Calendar { .. } => Default::default(),
        };
        names.extend(texts.into_iter().flat_map(Text::reads));
        names.retain(|name| !(matches!(self, Self::Files { .. }) && name.is_files()));
        names
    }
}

/// A statement that PostgreSQL runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Ordinary {
    /// Its first words, for messages.
    pub summary: String,
    /// `None` if it only sets properties.
    pub sql: Option<Fragment>,
    pub effect: Effect,
    /// The table that it creates or alters, if there is more to do than `sql`.
    pub table: Option<(Name, Properties)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It changes the search path or the role.
    SetsContext,
    /// It changes definitions or privileges.
    Defines,
    /// `CREATE OR REPLACE TABLE`, whose `sql` only creates.
    ReplacesTable,
    /// It may write rows.
    Other,
}
