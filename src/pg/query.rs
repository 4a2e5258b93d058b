//! A `SELECT` as the server has analysed it. Stored as a view, it keeps its names bound, follows renames,
//! has dependencies, and is dumped.

use std::ptr::{null, null_mut};

use pgrx::pg_sys::{self, NodeTag, Oid};
use weir_core::sql::{Fragment, QualifiedName, list, sql};

use super::lock::Mode;
use super::memory::{Arena, from_server, to_server};
use super::query_tree::{
    self, CommonTable, Entry, EntryKind, EntryReference, Join, JoinKind, Node, Select, Subquery, Variable,
};
use super::report::{self, Author};
use super::{Column, RelationKind, Sql, Table, compat, nodes};
use crate::error::{Error, Result, SqlState};

pub struct Query {
    raw: *mut pg_sys::Query,
    memory: Arena,
    /// Whether its tree has been changed, so that only the deparser can read it.
    is_edited: bool,
}

impl Query {
    /// Analyses a user's text as the current role. `argument` names it in errors.
    pub fn analyze(text: impl Into<Fragment>, argument: &str) -> Result<Self> {
        let text: Fragment = text.into();
        let text = text.as_str();
        // Other arguments are short, and come inside a statement of ours, whose lines would mean nothing to the user.
        let author = if argument == "query" { Author::User } else { Author::Extension };
        report::with_error_position(text, author, || Self::parse(text, argument))
    }

    fn parse(text: &str, argument: &str) -> Result<Self> {
        let (memory, text) = (Arena::new(), to_server(text));
        let not_a_select = || Error::invalid_argument(format!("{argument} must be a single SELECT"));
        // SAFETY: the parser returns a list of raw statements; everything is allocated in `memory`.
        let raw = memory.run(|| unsafe {
            let statements: Vec<*mut pg_sys::RawStmt> =
                nodes::pointers(pg_sys::pg_parse_query(text.as_ptr())).collect();
            let [statement] = statements[..] else { return Err(not_a_select()) };
            if (*(*statement).stmt).type_ != NodeTag::T_SelectStmt {
                return Err(not_a_select());
            }
            let raw = pg_sys::parse_analyze_fixedparams(statement, text.as_ptr(), null(), 0, null_mut());
            if (*raw).commandType != pg_sys::CmdType::CMD_SELECT || (*raw).hasModifyingCTE {
                return Err(not_a_select().detail("It must not create a table or change data."));
            }
            Ok(raw)
        })?;
        let query = Self { raw, memory, is_edited: false };
        if query.with_tree(|root| root.node().find_all().any(Select::locks_rows)) {
            return Err(Error::unsupported(format!("{argument} must not lock rows")));
        }
        if let Some(table) = query.relations().into_iter().find(|table| table.is_temporary()) {
            return Err(Error::unsupported(format!("{argument} must not read the temporary table {table}")));
        }
        Ok(query)
    }

    /// A view's query, with its relations locked.
    pub fn of_view(view: Table) -> Self {
        let (memory, view) = (Arena::new(), view.open(Mode::AccessShare));
        // SAFETY: the relation is checked to be a view, and we change only our own copy.
        let raw = memory.run(|| unsafe {
            assert_eq!(view.table().kind(), RelationKind::View);
            let raw =
                pg_sys::copyObjectImpl(pg_sys::get_view_query(view.raw()).cast()).cast::<pg_sys::Query>();
            pg_sys::AcquireRewriteLocks(raw, true, false);
            raw
        });
        Self { raw, memory, is_edited: false }
    }

    /// Creates the view `name`, owned by the system. None of the user's SQL is parsed or run as a superuser.
    pub fn store_as(&self, name: &QualifiedName) -> Result<Table> {
        assert!(!self.is_edited, "a query that can only be deparsed was stored");
        let columns = self.columns();
        for (at, column) in columns.iter().enumerate() {
            if columns[..at].iter().any(|earlier| earlier.name == column.name) {
                let message = format!("column \"{}\" specified more than once", column.name);
                return Err(Error::new(SqlState::ERRCODE_DUPLICATE_COLUMN, message)
                    .hint("Give one another name with AS."));
            }
        }
        let null = |it: &Column| sql!("NULL::{}{} AS {}", it.type_name(), it.collate_clause(), it.ident());
        let placeholder = {
            let _system = super::session::become_system();
            sql!("CREATE VIEW {name} AS SELECT {}", list(columns.iter().map(null)))
        };
        Sql::system(placeholder).run();
        let view = Table::find(name).expect("just created");
        let _system = super::session::become_system();
        // SAFETY: the view has the query's columns, and the server is given a copy to keep.
        self.memory.run(|| unsafe {
            compat::replace_view_query(view.0, pg_sys::copyObjectImpl(self.tree().cast()).cast());
            pg_sys::CommandCounterIncrement();
        });
        Ok(view)
    }

    /// Lends the tree to `work`. Whatever the server allocates meanwhile is freed with the query.
    pub fn with_tree<T>(&self, work: impl FnOnce(Select) -> T) -> T {
        // SAFETY: only methods that own or mutably borrow the query change its tree.
        self.memory.run(|| work(unsafe { query_tree::required(self.raw) }))
    }

    pub fn columns(&self) -> Vec<Column> {
        self.with_tree(|root| root.columns())
    }

    /// For each of its columns, the number of the column of `table` that it gives unchanged, if there is one.
    pub fn origins_in(&self, table: Table) -> Vec<Option<i16>> {
        let number_in_table = |(origin, number)| (origin == table).then_some(number);
        self.with_tree(|root| root.outputs().map(|it| number_in_table(it.origin())).collect())
    }

    /// The query as SQL that means the same under the current search path.
    pub fn text(&self) -> Fragment {
        let _exact = super::session::print_constants_exactly();
        // SAFETY: deparses a copy, as the deparser changes its input while it takes locks.
        Fragment::from_server(self.memory.run(|| unsafe {
            from_server(pg_sys::pg_get_querydef(pg_sys::copyObjectImpl(self.tree().cast()).cast(), false))
        }))
    }

    /// Like [`Self::text`], for a `SELECT` that ends with its `FROM`, which is left out.
    pub fn text_without_from(self) -> Fragment {
        // SAFETY: the query is ours to change, and the deparser finds its columns' names elsewhere.
        unsafe { (*(*self.tree()).jointree).fromlist = null_mut() };
        self.text()
    }

    /// The query with only the column `name`, and without its `WHERE`. The result can only be deparsed, not run.
    pub fn only_column(self, name: &str) -> Self {
        // SAFETY: the query is ours to change, and the other entries stay for the clauses that refer to them.
        unsafe {
            (*(*self.tree()).jointree).quals = null_mut();
            for entry in nodes::pointers::<pg_sys::TargetEntry>((*self.tree()).targetList) {
                (*entry).resjunk = (*entry).resjunk || from_server((*entry).resname) != name;
            }
        }
        Self { is_edited: true, ..self }
    }

    /// The columns of the subquery that its `FROM` starts with.
    pub fn subquery_columns(&self) -> Vec<Column> {
        self.with_tree(|root| match root.entry(first_from_item(root)).kind() {
            EntryKind::Subquery(subquery) => subquery.columns(),
            _ => panic!("FROM starts with a subquery"),
        })
    }

    /// The names of those columns of its first `FROM` item that its output reads, in their order.
    pub fn columns_read(&self) -> Vec<String> {
        self.with_tree(|root| {
            let index = first_from_item(root);
            let variables = root.targets().into_iter().flat_map(|it| Variable::all_in(it.node(), 0));
            let read: Vec<_> = variables.filter(|it| it.entry() == index).map(Variable::attribute).collect();
            let names = root.entry(index).column_names().into_iter().zip(1..);
            names.filter(|(_, at)| read.contains(&0) || read.contains(at)).map(|(name, _)| name).collect()
        })
    }

    fn tree(&self) -> *mut pg_sys::Query {
        self.memory.scope.assert_not_gone();
        self.raw
    }

    /// Whether the two are the same query, however each was written.
    pub fn is_same_as(&self, other: &Self) -> bool {
        // Version 15 deparses a view's query with qualified names, and the same query by itself without.
        let normalized = |query: &Self| Self::analyze(query.text(), "query").ok().map(|it| it.text());
        normalized(self).is_some_and(|own| Some(own) == normalized(other))
    }

    /// The relations that it names, in order, with repeats.
    pub fn relations(&self) -> Vec<Table> {
        self.with_tree(|root| root.node().find_all().filter_map(Entry::relation).collect())
    }

    /// The relations that it reads, each once, with views replaced by theirs.
    pub fn base_relations(&self) -> Vec<Table> {
        let (mut waiting, mut seen) = (self.relations(), Vec::new());
        while let Some(table) = waiting.pop() {
            if !seen.contains(&table) {
                seen.push(table);
                if table.kind() == RelationKind::View {
                    waiting.extend(Self::of_view(table).relations());
                }
            }
        }
        seen.retain(|table| table.kind() != RelationKind::View);
        seen
    }

    /// Makes it read `table`'s columns from the common table expression `name`. It can then only be deparsed.
    pub fn substitute(&mut self, table: Table, name: &str) {
        self.is_edited = true;
        let (name, attributes) = (to_server(name), table.open(Mode::AccessShare).attributes());
        let entries: Vec<*mut pg_sys::RangeTblEntry> = self.with_tree(|root| {
            let entries = root.node().find_all::<Entry>().filter(|it| it.relation() == Some(table));
            entries.map(|it| it.node().raw()).collect()
        });
        // SAFETY: the query is ours to change. The deparser reads nothing of such an entry but its name, aliases and
        // column names.
        self.memory.run(|| unsafe {
            for entry in entries.into_iter().map(|entry| &mut *entry) {
                let columns = attributes
                    .iter()
                    .map(|it| if it.attisdropped { c"".as_ptr() } else { it.attname.data.as_ptr() });
                let columns = nodes::list_of(columns.map(|it| pg_sys::makeString(pg_sys::pstrdup(it))));
                entry.eref = pg_sys::makeAlias((*entry.eref).aliasname, columns);
                entry.alias = pg_sys::makeAlias((*entry.eref).aliasname, null_mut());
                (entry.rtekind, entry.relid) = (pg_sys::RTEKind::RTE_CTE, Oid::INVALID);
                entry.ctename = pg_sys::pstrdup(name.as_ptr());
            }
        });
    }

    /// Whether it has a common table expression of this name, and reads it.
    pub fn reads_common_table(&self, name: &str) -> bool {
        let is_read = |it: CommonTable| it.references() > 0 && it.name() == name;
        self.with_tree(|root| root.node().find_all().any(is_read))
    }

    /// Whether it refers to a whole row, as in `to_jsonb(t)`.
    pub fn uses_whole_rows(&self) -> bool {
        self.with_tree(|root| root.node().find_all().any(|it: Variable| it.attribute() == 0))
    }

    /// Whether it refers to `ctid`, `xmin` or the like.
    pub fn uses_system_columns(&self) -> bool {
        self.with_tree(|root| root.node().find_all().any(|it: Variable| it.attribute() < 0))
    }

    /// Whether it reads `table` with `ONLY` or `TABLESAMPLE`.
    pub fn reads_part_of(&self, table: Table) -> bool {
        let is_part =
            |it: Entry| it.relation() == Some(table) && (!it.includes_children() || it.is_sampled());
        self.with_tree(|root| root.node().find_all().any(is_part))
    }

    /// Whether a row of `table` can have its result changed by the table's other rows, as under `GROUP BY`.
    pub fn combines_rows_of(&self, table: Table) -> bool {
        self.with_tree(|root| combines_rows_of(root.node(), table))
    }

    pub fn is_volatile(&self) -> bool {
        // SAFETY: the query is valid.
        unsafe { pg_sys::contain_volatile_functions(self.tree().cast()) }
    }
}

/// The index of the entry that the query's `FROM` starts with.
fn first_from_item(query: Select) -> i32 {
    query.from().items()[0].get::<EntryReference>().expect("no join").index()
}

fn combines_rows_of(root: Node, table: Table) -> bool {
    let is_table = |entry: Entry, aliases: &[String]| match entry.kind() {
        EntryKind::Relation(it) => it == table,
        EntryKind::CommonTable { name, .. } => aliases.contains(&name),
        _ => false,
    };
    let reads = |query: Select, aliases: &[String]| query.node().find_all().any(|it| is_table(it, aliases));
    // The common table expressions that read the table. One pass finds them, as each can refer only to earlier ones.
    let mut aliases = Vec::new();
    for common in root.find_all::<CommonTable>() {
        if reads(common.query(), &aliases) {
            if common.references() != 1 {
                return true;
            }
            aliases.push(common.name());
        }
    }
    let combines = |level: Select| {
        let groups = level.has_groups() || level.has_window_functions() || !level.distinct().is_empty();
        let is_cut = level.limit().or(level.offset()).is_some() || level.set_operation().is_some();
        let mut optional = Vec::new();
        level.from().items().into_iter().for_each(|item| nullable(item, false, &mut optional));
        let has_table = |entry: Entry| match entry.kind() {
            EntryKind::Subquery(subquery) => reads(subquery, &aliases),
            _ => is_table(entry, &aliases),
        };
        ((groups || is_cut) && reads(level, &aliases))
            || optional.into_iter().any(|at| has_table(level.entry(at)))
    };
    root.find_all().any(combines) || root.find_all().any(|it: Subquery| reads(it.query(), &aliases))
}

/// Adds the indexes of the entries under a `FROM` item that an outer join may replace with NULLs.
fn nullable(item: Node, is_nullable: bool, entries: &mut Vec<i32>) {
    if let Some(join) = item.get::<Join>() {
        nullable(
            join.left(),
            is_nullable || matches!(join.kind(), JoinKind::Right | JoinKind::Full),
            entries,
        );
        nullable(
            join.right(),
            is_nullable || matches!(join.kind(), JoinKind::Left | JoinKind::Full),
            entries,
        );
    } else if is_nullable {
        entries.extend(item.get().map(EntryReference::index));
    }
}
