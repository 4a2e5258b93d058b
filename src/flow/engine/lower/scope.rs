//! What the lowering has collected so far: for the whole query, and for each of its levels.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use weir_core::sql::{Fragment, sql};
use weir_core::view::{self, Builder, Call, Column, Expr, Grouping, Outputs, Rel, Source, SourceNames};

use super::obstacle::{Lowered, obstacle};
use crate::pg::query_tree::{Function, Node, Select};
use crate::pg::{self, Oid, Role, Table, Type};

/// How many operators a plan may have, which bounds the length of its SQL.
const MAX_OPERATORS: usize = 1000;

/// Columns of a table or a query by their numbers, from 1, each with the column of the IR that is to hold its value.
pub type Wanted = [(i16, Column)];

#[derive(Default)]
pub struct Lowering {
    pub builder: Builder,
    pub sources: RefCell<Vec<(Table, Source)>>,
    /// Names matter if the query reads a view, which can be redefined to read other columns, or a whole row, which
    /// shows its columns' names.
    pub source_names: Cell<SourceNames>,
    /// The functions and user-defined types in use, whose definitions go into the fingerprint.
    pub functions: RefCell<Vec<Function>>,
    pub types: RefCell<Vec<Oid>>,
}

/// One level of the query, and what its expressions have asked for so far.
pub struct Scope<'a> {
    pub lowering: &'a Lowering,
    pub builder: &'a Builder,
    pub query: Select<'a>,
    pub parent: Option<&'a Scope<'a>>,
    pub depth: usize,
    /// The owner of the enclosing view, with whose rights the server would read the tables.
    pub view_owner: Option<Role>,
    /// Whether the result of the enclosing query depends on the order of this one's rows.
    pub output_order_matters: bool,
    /// Whether the result of this query depends on the order of the rows in its `FROM`.
    pub input_order_matters: Cell<bool>,
    /// The columns that are read, by range table index and attribute number, where 0 is the whole row.
    pub columns: RefCell<BTreeMap<(i32, i16), Column>>,
    /// The common table expressions that are read more than once, by name and by whether their order matters.
    pub shared_ctes: RefCell<BTreeMap<(String, bool), Rel>>,
    /// Whether the expression being lowered is evaluated for each group, and not for each row.
    pub is_above_groups: Cell<bool>,
    /// The expressions that `GROUP BY` lists.
    pub group_by: Vec<Node<'a>>,
    pub groups: RefCell<Groups>,
    pub windows: RefCell<Vec<Window>>,
    /// The outputs of the subquery whose test is being lowered.
    pub subquery_outputs: RefCell<Vec<Column>>,
}

#[derive(Default)]
pub struct Groups {
    /// Those that `GROUP BY` lists, then the columns that are selected because a primary key is among those.
    pub keys: Outputs,
    /// Arguments with subqueries, which are evaluated for each row before the grouping.
    pub arguments: Outputs,
    pub calls: Vec<Call>,
    pub groupings: Vec<Grouping>,
}

/// The window functions that partition by the same keys.
pub struct Window {
    pub keys: Vec<Column>,
    /// The keys, the sort keys, and arguments with subqueries.
    pub arguments: Outputs,
    pub calls: Outputs,
    /// The calls' `ORDER BY` clauses, including the empty ones.
    pub orders: Vec<Expr>,
}

impl<'a> Scope<'a> {
    pub fn new(lowering: &'a Lowering, query: Select<'a>, parent: Option<&'a Scope<'a>>) -> Self {
        let keys = query.group_by().into_iter().map(|key| query.target(key).expr());
        Self {
            lowering,
            builder: &lowering.builder,
            query,
            parent,
            depth: parent.map_or(0, |parent| parent.depth + 1),
            view_owner: parent.and_then(|parent| parent.view_owner),
            output_order_matters: false,
            input_order_matters: Cell::default(),
            columns: RefCell::default(),
            shared_ctes: RefCell::default(),
            is_above_groups: Cell::default(),
            group_by: keys.map(|key| query.resolve_alias(key).unwrap_or(key)).collect(),
            groups: RefCell::default(),
            windows: RefCell::default(),
            subquery_outputs: RefCell::default(),
        }
    }

    pub fn child(&'a self, query: Select<'a>) -> Self {
        Self::new(self.lowering, query, Some(self))
    }

    pub fn ancestor(&self, levels: u32) -> &Self {
        (0..levels).fold(self, |scope, _| scope.parent.expect("a reference to an enclosing query"))
    }

    /// A new column for the value of `node`.
    pub fn column_for(&self, node: Node) -> Column {
        self.column_like(&node.result())
    }

    fn column_like(&self, column: &pg::Column) -> Column {
        self.note_type(column.data_type);
        self.builder.column(describe(column))
    }

    pub fn note_type(&self, data_type: Type) {
        let types = &mut *self.lowering.types.borrow_mut();
        types.extend(data_type.user_defined_oid().filter(|oid| !types.contains(oid)));
    }

    /// The column for an attribute of a range table entry, which is from now on read.
    pub fn entry_column(&self, entry: i32, attribute: i16, like: &pg::Column) -> Column {
        self.columns.borrow_mut().entry((entry, attribute)).or_insert_with(|| self.column_like(like)).clone()
    }

    /// The column among `outputs` that has this value, which is added if there is none.
    pub fn computed(&self, outputs: &mut Outputs, node: Node, value: Expr) -> Column {
        let same = outputs.iter().find(|(_, other)| *other == value).map(|(column, _)| column.clone());
        same.unwrap_or_else(|| outputs.push_mut((self.column_for(node), value)).0.clone())
    }

    /// `column` in place of `node`. A column's collation is implicit, so an explicit one is repeated.
    pub fn standing_for(&self, node: Node, column: &Column) -> Expr {
        if !self.query.has_explicit_collation(node) {
            return column.into();
        }
        Expr::format("({}{})", [&column.into(), &Expr::text(node.result().collate_clause())])
    }

    /// The key's column, if `node` is evaluated for each group and is an expression that `GROUP BY` lists.
    pub fn as_group_key(&self, node: Node) -> Option<Column> {
        let groups = self.is_above_groups.get().then(|| self.groups.borrow())?;
        self.group_by.iter().position(|key| key.is_equal_to(node)).map(|at| groups.keys[at].0.clone())
    }
}

pub fn check_size(rel: &Rel) -> Lowered<()> {
    if rel.size > MAX_OPERATORS {
        obstacle(format!("needs more than {MAX_OPERATORS} operators"))
    } else {
        Ok(())
    }
}

/// A type of the server's, as the IR describes it.
pub fn describe(column: &pg::Column) -> view::Type {
    let (base, name) = (column.without_domain(), column.type_name());
    let is_domain = base.data_type != column.data_type;
    view::Type {
        // A cast of NULL to a domain would check its constraints. A subquery without rows doesn't.
        null: if is_domain { sql!("(SELECT NULL::{name} WHERE false)") } else { column.null() },
        name,
        equality: column.data_type.equality().map(|operator| operator.to_sql()),
        equality_cast: if is_domain {
            sql!("::{}", base.without_modifier().type_name())
        } else {
            Fragment::default()
        },
        has_spellings: !base.equal_values_are_identical(),
        is_sortable: column.data_type.is_sortable(),
        is_pseudo: !column.data_type.is_storable(),
    }
}
