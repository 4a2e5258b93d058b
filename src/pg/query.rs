//! A `SELECT` as the server has analysed it. Stored as a view, it keeps its names bound, follows renames,
//! has dependencies, and is dumped.

use std::ptr::{null, null_mut};

use pgrx::pg_sys::{self, NodeTag, Oid};
use weir_core::sql::{Fragment, QualifiedName, list, sql};

use super::lock::Mode;
use super::memory::{Arena, from_server, to_server};
use super::report::{self, Author};
use super::{Column, RelationKind, Sql, Table, Type, compat, nodes};
use crate::error::{Error, Result, SqlState};

pub struct Query {
    pub(super) raw: *mut pg_sys::Query,
    pub(super) memory: Arena,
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
        let query = Self { raw, memory };
        if query.any_level(|level| !level.rowMarks.is_null()) {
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
        Self { raw, memory }
    }

    /// Creates the view `name`, owned by the system. None of the user's SQL is parsed or run as a superuser.
    pub fn store_as(&self, name: &QualifiedName) -> Result<Table> {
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

    pub fn columns(&self) -> Vec<Column> {
        // SAFETY: a target list holds target entries, whose visible ones have names.
        unsafe {
            let entries =
                nodes::pointers::<pg_sys::TargetEntry>((*self.tree()).targetList).map(|entry| &*entry);
            let column = |entry: &pg_sys::TargetEntry| Column {
                name: from_server(entry.resname),
                data_type: Type::of(pg_sys::exprType(entry.expr.cast())),
                modifier: pg_sys::exprTypmod(entry.expr.cast()),
                collation: pg_sys::exprCollation(entry.expr.cast()),
            };
            entries.filter(|entry| !entry.resjunk).map(column).collect()
        }
    }

    /// For each of its columns, the number of the column of `table` that it gives unchanged, if there is one.
    pub fn origins_in(&self, table: Table) -> Vec<Option<i16>> {
        // SAFETY: a target list holds target entries.
        let entries =
            unsafe { nodes::pointers::<pg_sys::TargetEntry>((*self.tree()).targetList).map(|entry| &*entry) };
        entries
            .filter(|it| !it.resjunk)
            .map(|it| (it.resorigtbl == table.0).then_some(it.resorigcol))
            .collect()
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
        self
    }

    /// The columns of the subquery that its `FROM` starts with.
    pub fn subquery_columns(&self) -> Vec<Column> {
        let raw = self.first_from_item().1.subquery;
        assert!(!raw.is_null());
        Self { raw, memory: Arena::new() }.columns()
    }

    /// The names of those columns of its first `FROM` item that its output reads, in their order.
    pub fn columns_read(&self) -> Vec<String> {
        let (number, entry) = self.first_from_item();
        // SAFETY: before planning the list holds only variables, and an entry has a name for each of its columns.
        self.memory.run(|| unsafe {
            let variables = pg_sys::pull_vars_of_level((*self.tree()).targetList.cast(), 0);
            let variables: Vec<_> = nodes::pointers::<pg_sys::Var>(variables).map(|it| &*it).collect();
            let is_read =
                |at: i16| variables.iter().any(|it| it.varno == number && [0, at].contains(&it.varattno));
            let names = nodes::pointers::<pg_sys::String>((*entry.eref).colnames).zip(1..);
            names.filter(|(_, at)| is_read(*at)).map(|(name, _)| from_server((*name).sval)).collect()
        })
    }

    fn tree(&self) -> *mut pg_sys::Query {
        self.memory.scope.assert_not_gone();
        self.raw
    }

    fn first_from_item(&self) -> (i32, &pg_sys::RangeTblEntry) {
        // SAFETY: the query is valid, and so are the entries that it refers to.
        unsafe {
            let item = nodes::pointers((*(*self.tree()).jointree).fromlist).next().expect("it has a FROM");
            let item = nodes::downcast::<pg_sys::RangeTblRef>(item, NodeTag::T_RangeTblRef).expect("no join");
            let mut entries = nodes::pointers::<pg_sys::RangeTblEntry>((*self.tree()).rtable);
            (item.rtindex, &*entries.nth(item.rtindex as usize - 1).expect("it is in the range table"))
        }
    }

    /// Whether the two are the same query, however each was written.
    pub fn is_same_as(&self, other: &Self) -> bool {
        // Version 15 deparses a view's query with qualified names, and the same query by itself without.
        let normalized = |query: &Self| Self::analyze(query.text(), "query").ok().map(|it| it.text());
        normalized(self).is_some_and(|own| Some(own) == normalized(other))
    }

    /// The relations that it names, in order, with repeats.
    pub fn relations(&self) -> Vec<Table> {
        let mut tables = Vec::new();
        self.for_each_relation(|entry| tables.push(Table(entry.relid)));
        tables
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
        let (name, relation) = (to_server(name), table.open(Mode::AccessShare));
        // SAFETY: the deparser reads nothing of such an entry but its name, aliases and column names.
        self.for_each_relation(|entry| unsafe {
            if entry.relid != table.0 {
                return;
            }
            let mut columns = null_mut();
            for attribute in relation.attributes() {
                let column =
                    if attribute.attisdropped { c"".as_ptr() } else { attribute.attname.data.as_ptr() };
                columns = pg_sys::lappend(columns, pg_sys::makeString(pg_sys::pstrdup(column)).cast());
            }
            entry.eref = pg_sys::makeAlias((*entry.eref).aliasname, columns);
            entry.alias = pg_sys::makeAlias((*entry.eref).aliasname, null_mut());
            (entry.rtekind, entry.relid) = (pg_sys::RTEKind::RTE_CTE, Oid::INVALID);
            entry.ctename = pg_sys::pstrdup(name.as_ptr());
        });
    }

    /// Whether it has a common table expression of this name, and reads it.
    pub fn reads_common_table(&self, name: &str) -> bool {
        // SAFETY: such an expression has a name.
        let is_read =
            |it: &pg_sys::CommonTableExpr| it.cterefcount > 0 && unsafe { from_server(it.ctename) } == name;
        self.any_node(NodeTag::T_CommonTableExpr, is_read)
    }

    /// Whether it refers to a whole row, as in `to_jsonb(t)`.
    pub fn uses_whole_rows(&self) -> bool {
        self.any_node(NodeTag::T_Var, |it: &pg_sys::Var| it.varattno == 0)
    }

    /// Whether a row of `table` can have its result changed by the table's other rows, as under `GROUP BY`.
    pub fn combines_rows_of(&self, table: Table) -> bool {
        // The common table expressions that read the table. One pass finds them, as each can refer only to earlier ones.
        let (mut aliases, mut is_reused) = (Vec::new(), false);
        let is_it = |entry: &pg_sys::RangeTblEntry, aliases: &[String]| {
            // SAFETY: such an entry has a name.
            let is_alias = || aliases.contains(&unsafe { from_server(entry.ctename) });
            entry.relid == table.0 || (entry.rtekind == pg_sys::RTEKind::RTE_CTE && is_alias())
        };
        let reads_through = |level: *const pg_sys::Query, aliases: &[String]| {
            let part = Self { raw: level.cast_mut(), memory: Arena::new() };
            part.any_node(NodeTag::T_RangeTblEntry, |entry| is_it(entry, aliases))
        };
        // SAFETY: the query is valid.
        self.walk(|node| unsafe {
            let with = nodes::downcast::<pg_sys::CommonTableExpr>(node, NodeTag::T_CommonTableExpr);
            if let Some(with) = with.filter(|it| reads_through(it.ctequery.cast(), &aliases)) {
                is_reused |= with.cterefcount != 1;
                aliases.push(from_server(with.ctename));
            }
        });
        let reads = |level: &pg_sys::Query| reads_through(level, &aliases);
        is_reused
            || self.any_level(|level| {
                let clauses = [level.groupClause, level.groupingSets, level.distinctClause];
                let combines =
                    level.hasAggs || level.hasWindowFuncs || clauses.iter().any(|list| !list.is_null());
                // SAFETY: the query is valid.
                let is_optional = || unsafe {
                    let entries: Vec<*mut pg_sys::RangeTblEntry> = nodes::pointers(level.rtable).collect();
                    let mut optional = Vec::new();
                    nodes::pointers((*level.jointree).fromlist)
                        .for_each(|it| nullable(it, false, &mut optional));
                    optional
                        .into_iter()
                        .map(|at| &*entries[at - 1])
                        .any(|entry| is_it(entry, &aliases) || entry.subquery.as_ref().is_some_and(reads))
                };
                let is_cut =
                    [level.limitCount, level.limitOffset, level.setOperations].iter().any(|it| !it.is_null());
                ((combines || is_cut) && reads(level)) || is_optional()
            })
            || self.any_node(NodeTag::T_SubLink, |link: &pg_sys::SubLink| {
                // SAFETY: an analysed sublink holds a query.
                reads(unsafe { &*link.subselect.cast() })
            })
    }

    /// Whether it refers to `ctid`, `xmin` or the like.
    pub fn uses_system_columns(&self) -> bool {
        self.any_node(NodeTag::T_Var, |it: &pg_sys::Var| it.varattno < 0)
    }

    /// Whether it reads `table` with `ONLY` or `TABLESAMPLE`.
    pub fn reads_part_of(&self, table: Table) -> bool {
        let mut is_part = false;
        self.for_each_relation(|it| is_part |= it.relid == table.0 && !(it.inh && it.tablesample.is_null()));
        is_part
    }

    pub fn is_volatile(&self) -> bool {
        // SAFETY: the query is valid.
        unsafe { pg_sys::contain_volatile_functions(self.tree().cast()) }
    }

    fn any_level(&self, test: impl Fn(&pg_sys::Query) -> bool) -> bool {
        self.any_node(NodeTag::T_Query, test)
    }

    /// `T` is the struct that has this tag.
    fn any_node<T>(&self, tag: NodeTag, test: impl Fn(&T) -> bool) -> bool {
        let mut found = false;
        // SAFETY: the query is valid.
        self.walk(|node| found |= unsafe { nodes::downcast(node, tag) }.is_some_and(|it| test(it)));
        found
    }

    fn for_each_relation(&self, mut visit: impl FnMut(&mut pg_sys::RangeTblEntry)) {
        self.walk(|node| {
            // SAFETY: the query is valid, and ours to change.
            let entry = unsafe { nodes::downcast::<pg_sys::RangeTblEntry>(node, NodeTag::T_RangeTblEntry) };
            // Version 15 adds entries for `old` and `new` to a view's query, outside its FROM.
            if let Some(entry) = entry.filter(|it| it.rtekind == pg_sys::RTEKind::RTE_RELATION && it.inFromCl)
            {
                visit(entry);
            }
        });
    }

    fn walk(&self, mut visit: impl FnMut(*mut pg_sys::Node)) {
        // SAFETY: the query is valid.
        self.memory.run(|| unsafe { nodes::walk(self.tree().cast(), &mut visit) });
    }
}

/// Adds the numbers of the entries under a `FROM` item that an outer join may replace with NULLs.
///
/// # Safety
/// `item` is a valid node.
unsafe fn nullable(item: *mut pg_sys::Node, is_nullable: bool, entries: &mut Vec<usize>) {
    use pg_sys::JoinType::{JOIN_FULL, JOIN_LEFT, JOIN_RIGHT};
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(join) = nodes::downcast::<pg_sys::JoinExpr>(item, NodeTag::T_JoinExpr) {
            nullable(join.larg, is_nullable || [JOIN_RIGHT, JOIN_FULL].contains(&join.jointype), entries);
            nullable(join.rarg, is_nullable || [JOIN_LEFT, JOIN_FULL].contains(&join.jointype), entries);
        } else if let Some(entry) = nodes::downcast::<pg_sys::RangeTblRef>(item, NodeTag::T_RangeTblRef) {
            entries.extend(is_nullable.then_some(entry.rtindex as usize));
        }
    }
}
