//! The kinds of node that we read, each with its fields. The server's `parsenodes.h` and `primnodes.h` explain them.

use std::convert::identity as copied;

use pgrx::pg_sys::{self, BoolExprType, GroupingSetKind, JoinType, NodeTag, RTEKind, SubLinkType};

use super::catalog::{Function, Operator};
use super::node::{Kind, Node, list, optional, required};
use crate::pg::memory::{from_server, optional_from_server};
use crate::pg::{Column, Query, Table, Type, compat, nodes};

/// `Name(Struct, Tag) { method: Result = reader(field), ... }` declares a node that is known to be that struct, with
/// a method for each field. The reader must suit what the server keeps in the field.
macro_rules! kinds {
    ($($(#[$about:meta])* $name:ident($raw:ident, $tag:ident) {
        $($(#[$doc:meta])* $method:ident: $result:ty = $read:ident($field:ident),)*
    })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy)]
        pub struct $name<'a>(Node<'a>);

        impl<'a> Kind<'a> for $name<'a> {
            fn of(node: Node<'a>) -> Option<Self> {
                (node.tag() == NodeTag::$tag).then_some(Self(node))
            }
        }

        #[allow(dead_code, reason = "not every kind needs `node` and `fields`")]
        impl<'a> $name<'a> {
            pub fn node(self) -> Node<'a> {
                self.0
            }

            /// A shallow copy of the struct.
            pub(super) fn fields(self) -> pg_sys::$raw {
                // SAFETY: the tag was checked.
                unsafe { *self.0.raw() }
            }
        }

        impl<'a> $name<'a> {
            $($(#[$doc])* pub fn $method(self) -> $result {
                // SAFETY: the tag was checked, and what a field points to is part of the same tree.
                unsafe { $read((*self.0.raw::<pg_sys::$raw>()).$field) }
            })*
        }
    )*};
}

kinds! {
    /// One level of a query: a `SELECT`, or a whole tree of set operations.
    Select(Query, T_Query) {
        targets: Vec<Target<'a>> = list(targetList),
        entries: Vec<Entry<'a>> = list(rtable),
        from: FromClause<'a> = required(jointree),
        common_tables: Vec<CommonTable<'a>> = list(cteList),
        group_by: Vec<SortKey<'a>> = list(groupClause),
        grouping_sets: Vec<GroupingSet<'a>> = list(groupingSets),
        has_group_by_distinct: bool = copied(groupDistinct),
        having: Option<Node<'a>> = optional(havingQual),
        windows: Vec<Window<'a>> = list(windowClause),
        distinct: Vec<SortKey<'a>> = list(distinctClause),
        has_distinct_on: bool = copied(hasDistinctOn),
        order_by: Vec<SortKey<'a>> = list(sortClause),
        offset: Option<Node<'a>> = optional(limitOffset),
        limit: Option<Node<'a>> = optional(limitCount),
        set_operation: Option<SetOperation<'a>> = optional(setOperations),
        has_window_functions: bool = copied(hasWindowFuncs),
        locks_rows: bool = is_present(rowMarks),
        /// Whether it selects columns that aren't grouped by, because their table's primary key is.
        relies_on_primary_key: bool = is_present(constraintDeps),
    }
    /// An output of a query, or an expression that only its clauses use.
    Target(TargetEntry, T_TargetEntry) {
        expr: Node<'a> = required(expr),
        /// Its position, from 1.
        number: i16 = copied(resno),
        name: Option<String> = optional_from_server(resname),
        is_hidden: bool = copied(resjunk),
        /// The number by which a [`SortKey`] refers to it.
        reference: u32 = copied(ressortgroupref),
    }
    /// An item of `GROUP BY`, `ORDER BY`, `DISTINCT` or `PARTITION BY`.
    SortKey(SortGroupClause, T_SortGroupClause) {
        reference: u32 = copied(tleSortGroupRef),
        equality: Option<Operator> = operator(eqop),
    }
    GroupingSet(GroupingSet, T_GroupingSet) {}
    Window(WindowClause, T_WindowClause) {
        reference: u32 = copied(winref),
        partition_by: Vec<SortKey<'a>> = list(partitionClause),
        order_by: Vec<SortKey<'a>> = list(orderClause),
        start_offset: Option<Node<'a>> = optional(startOffset),
        end_offset: Option<Node<'a>> = optional(endOffset),
    }
    /// Each side is another set operation or an [`EntryReference`].
    SetOperation(SetOperationStmt, T_SetOperationStmt) {
        left: Node<'a> = required(larg),
        right: Node<'a> = required(rarg),
        is_all: bool = copied(all),
    }
    CommonTable(CommonTableExpr, T_CommonTableExpr) {
        name: String = from_server(ctename),
        query: Select<'a> = required(ctequery),
        is_recursive: bool = copied(cterecursive),
        references: i32 = copied(cterefcount),
        has_columns: bool = is_present(ctecoltypes),
    }
    /// `FROM` and `WHERE`. Each item is a [`Join`] or an [`EntryReference`].
    FromClause(FromExpr, T_FromExpr) {
        items: Vec<Node<'a>> = list(fromlist),
        condition: Option<Node<'a>> = optional(quals),
    }
    Join(JoinExpr, T_JoinExpr) {
        left: Node<'a> = required(larg),
        right: Node<'a> = required(rarg),
        condition: Option<Node<'a>> = optional(quals),
    }
    EntryReference(RangeTblRef, T_RangeTblRef) {
        index: i32 = copied(rtindex),
    }
    /// An entry of the range table, which lists all that one level of a query reads.
    Entry(RangeTblEntry, T_RangeTblEntry) {
        /// False for a table with `ONLY`.
        includes_children: bool = copied(inh),
        is_sampled: bool = is_present(tablesample),
        has_ordinality: bool = copied(funcordinality),
    }
    FromFunction(RangeTblFunction, T_RangeTblFunction) {
        call: Node<'a> = required(funcexpr),
    }
    /// A reference to a column of an [`Entry`].
    Variable(Var, T_Var) {
        entry: i32 = copied(varno),
        /// The column's number, where 0 is the whole row and system columns are negative.
        attribute: i16 = copied(varattno),
        /// How many levels above this query the entry is.
        levels_up: u32 = copied(varlevelsup),
    }
    /// In the test of a [`Subquery`], one of its outputs.
    Parameter(Param, T_Param) {
        number: i32 = copied(paramid),
    }
    Subquery(SubLink, T_SubLink) {
        query: Select<'a> = required(subselect),
        /// The comparison of `ANY`, `ALL` or a row with the subquery's outputs.
        test: Option<Node<'a>> = optional(testexpr),
    }
    AggregateCall(Aggref, T_Aggref) {
        function: Function = Function(aggfnoid),
        arguments: Vec<Target<'a>> = list(args),
        /// The arguments before `WITHIN GROUP`.
        direct_arguments: Vec<Node<'a>> = list(aggdirectargs),
        filter: Option<Node<'a>> = optional(aggfilter),
        is_distinct: bool = is_present(aggdistinct),
        is_ordered: bool = is_present(aggorder),
        levels_up: u32 = copied(agglevelsup),
    }
    /// `GROUPING(...)`.
    GroupingCall(GroupingFunc, T_GroupingFunc) {
        references: Vec<u32> = references(refs),
        levels_up: u32 = copied(agglevelsup),
    }
    WindowCall(WindowFunc, T_WindowFunc) {
        function: Function = Function(winfnoid),
        arguments: Vec<Node<'a>> = list(args),
        filter: Option<Node<'a>> = optional(aggfilter),
        window: u32 = copied(winref),
        is_aggregate: bool = copied(winagg),
    }
    FunctionCall(FuncExpr, T_FuncExpr) {}
    OperatorCall(OpExpr, T_OpExpr) {
        operands: Vec<Node<'a>> = list(args),
    }
    /// `AND`, `OR` or `NOT`.
    Logic(BoolExpr, T_BoolExpr) {
        operands: Vec<Node<'a>> = list(args),
    }
    FieldSelection(FieldSelect, T_FieldSelect) {
        operand: Node<'a> = required(arg),
    }
    /// A cast that goes through text.
    TextCast(CoerceViaIO, T_CoerceViaIO) {
        operand: Node<'a> = required(arg),
    }
    /// A cast that changes no bytes, as from `varchar` to `text`.
    Relabeling(RelabelType, T_RelabelType) {
        operand: Node<'a> = required(arg),
    }
    Constant(Const, T_Const) {}
    RowConstructor(RowExpr, T_RowExpr) {}
    /// `CURRENT_DATE`, `CURRENT_USER` or the like.
    ValueFunction(SQLValueFunction, T_SQLValueFunction) {}
}

fn is_present<T>(pointer: *mut T) -> bool {
    !pointer.is_null()
}

fn operator(oid: pg_sys::Oid) -> Option<Operator> {
    Operator::new(oid)
}

/// # Safety
/// `raw` is null or a list of integers.
unsafe fn references(raw: *mut pg_sys::List) -> Vec<u32> {
    // SAFETY: the caller's promise.
    unsafe { nodes::cells(raw).iter().map(|cell| cell.int_value as u32).collect() }
}

/// Columns without names.
///
/// # Safety
/// The lists are null, or of OIDs, integers and OIDs.
unsafe fn columns([types, modifiers, collations]: [*mut pg_sys::List; 3]) -> Vec<Column> {
    let column = |((oid, modifier), collation)| Column {
        name: String::new(),
        data_type: Type::of(oid),
        modifier,
        collation,
    };
    // SAFETY: the caller's promise.
    unsafe {
        let modifiers = nodes::cells(modifiers).iter().map(|cell| cell.int_value);
        nodes::oids(types).into_iter().zip(modifiers).zip(nodes::oids(collations)).map(column).collect()
    }
}

impl Query {
    /// Lends the tree to `work`. Whatever the server allocates meanwhile is freed with the query.
    pub fn with_tree<T>(&self, work: impl FnOnce(Select) -> T) -> T {
        // SAFETY: only methods that own or mutably borrow the query change its tree.
        self.memory.run(|| work(unsafe { required(self.raw) }))
    }
}

impl<'a> Select<'a> {
    /// The entry with this index, which counts from 1.
    pub fn entry(self, index: i32) -> Entry<'a> {
        self.entries()[index as usize - 1]
    }

    /// The target that `key` refers to.
    pub fn target(self, key: SortKey) -> Target<'a> {
        self.targets().into_iter().find(|it| it.reference() == key.reference()).expect("a key has a target")
    }

    /// Whether it makes groups of its rows, with or without `GROUP BY`.
    pub fn has_groups(self) -> bool {
        let query = self.fields();
        query.hasAggs
            || [query.groupClause, query.groupingSets, query.havingQual.cast()].into_iter().any(is_present)
    }

    pub fn has_limit_with_ties(self) -> bool {
        self.fields().limitOption == pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES
    }

    /// Whether it has `LIMIT 1`, written as a constant.
    pub fn is_limited_to_one_row(self) -> bool {
        // SAFETY: the server returns null, or a node of this tree.
        let count: Option<Node> =
            unsafe { optional(pg_sys::strip_implicit_coercions(self.fields().limitCount)) };
        !self.has_limit_with_ties()
            && count.and_then(Node::get).map(Constant::fields).is_some_and(|it| {
                [pg_sys::INT4OID, pg_sys::INT8OID].contains(&it.consttype) && it.constvalue.value() == 1
            })
    }

    /// If `node` refers to a column of a join or, from version 18, to a grouping key: the expression behind it.
    pub fn resolve_alias(self, node: Node) -> Option<Node<'a>> {
        let variable = node.get::<Variable>().filter(|it| it.levels_up() == 0 && it.attribute() > 0)?;
        let aliased = compat::alias_meanings(&self.entry(variable.entry()).fields());
        // SAFETY: a list of this tree, which has expressions, and null for a dropped column.
        unsafe { optional(nodes::pointers::<pg_sys::Node>(aliased).nth(variable.attribute() as usize - 1)?) }
    }

    /// The columns of the entry with this index, each with its number.
    pub fn entry_columns(self, index: i32) -> Vec<(i16, Column)> {
        // SAFETY: the server returns a list of strings and one of nodes, which are read before anything frees them.
        let (names, variables): (Vec<String>, Vec<Variable>) = unsafe {
            let (names, variables) = compat::expand_entry(self.entry(index).0.raw(), index);
            (list(names), list(variables))
        };
        let column = |(name, it): (String, Variable)| (it.attribute(), Column { name, ..it.0.result() });
        names.into_iter().zip(variables).map(column).collect()
    }
}

pub enum EntryKind<'a> {
    /// A table or a view.
    Relation(Table),
    Subquery(Select<'a>),
    CommonTable {
        name: String,
        levels_up: u32,
    },
    Join,
    Values(Vec<Vec<Node<'a>>>),
    Functions(Vec<FromFunction<'a>>),
    /// `XMLTABLE` or `JSON_TABLE`.
    TableFunction(Node<'a>),
    Other,
}

impl<'a> Entry<'a> {
    pub fn kind(self) -> EntryKind<'a> {
        let entry = self.fields();
        // SAFETY: each kind of entry has the fields that are read for it.
        unsafe {
            match entry.rtekind {
                RTEKind::RTE_RELATION => EntryKind::Relation(Table(entry.relid)),
                RTEKind::RTE_SUBQUERY => EntryKind::Subquery(required(entry.subquery)),
                RTEKind::RTE_CTE => {
                    EntryKind::CommonTable { name: from_server(entry.ctename), levels_up: entry.ctelevelsup }
                }
                RTEKind::RTE_JOIN => EntryKind::Join,
                RTEKind::RTE_VALUES => EntryKind::Values(list(entry.values_lists)),
                RTEKind::RTE_FUNCTION => EntryKind::Functions(list(entry.functions)),
                RTEKind::RTE_TABLEFUNC => EntryKind::TableFunction(required(entry.tablefunc)),
                _ => EntryKind::Other,
            }
        }
    }
}

impl FromFunction<'_> {
    /// The columns of its `AS (name type, ...)`, if it has that.
    pub fn declared_columns(self) -> Vec<Column> {
        let it = self.fields();
        // SAFETY: the lists hold what their names say.
        let (names, columns): (Vec<String>, _) = unsafe {
            (list(it.funccolnames), columns([it.funccoltypes, it.funccoltypmods, it.funccolcollations]))
        };
        names.into_iter().zip(columns).map(|(name, column)| Column { name, ..column }).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

impl Join<'_> {
    pub fn kind(self) -> JoinKind {
        match self.fields().jointype {
            JoinType::JOIN_INNER => JoinKind::Inner,
            JoinType::JOIN_RIGHT => JoinKind::Right,
            JoinType::JOIN_FULL => JoinKind::Full,
            _ => JoinKind::Left,
        }
    }
}

pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

impl SetOperation<'_> {
    pub fn operator(self) -> SetOperator {
        match self.fields().op {
            pg_sys::SetOperation::SETOP_UNION => SetOperator::Union,
            pg_sys::SetOperation::SETOP_INTERSECT => SetOperator::Intersect,
            _ => SetOperator::Except,
        }
    }

    /// The types that its two sides have in common, as columns without names.
    pub fn columns(self) -> Vec<Column> {
        let it = self.fields();
        // SAFETY: the lists hold what their names say.
        unsafe { columns([it.colTypes, it.colTypmods, it.colCollations]) }
    }
}

pub enum GroupingSetContent<'a> {
    /// The [references](Target::reference) of the keys of one set.
    Keys(Vec<u32>),
    Sets(Vec<GroupingSet<'a>>),
    Rollup(Vec<GroupingSet<'a>>),
    Cube(Vec<GroupingSet<'a>>),
}

impl<'a> GroupingSet<'a> {
    pub fn content(self) -> GroupingSetContent<'a> {
        let set = self.fields();
        // SAFETY: the kind says whether the list has further sets or integers.
        unsafe {
            match set.kind {
                GroupingSetKind::GROUPING_SET_SETS => GroupingSetContent::Sets(list(set.content)),
                GroupingSetKind::GROUPING_SET_ROLLUP => GroupingSetContent::Rollup(list(set.content)),
                GroupingSetKind::GROUPING_SET_CUBE => GroupingSetContent::Cube(list(set.content)),
                _ => GroupingSetContent::Keys(references(set.content)),
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum SubqueryKind {
    Exists,
    /// Also `IN`.
    Any,
    All,
    Array,
    /// One that gives a single row: a value, or a row to compare with.
    OneRow,
}

impl Subquery<'_> {
    pub fn kind(self) -> SubqueryKind {
        match self.fields().subLinkType {
            SubLinkType::EXISTS_SUBLINK => SubqueryKind::Exists,
            SubLinkType::ANY_SUBLINK => SubqueryKind::Any,
            SubLinkType::ALL_SUBLINK => SubqueryKind::All,
            SubLinkType::ARRAY_SUBLINK => SubqueryKind::Array,
            _ => SubqueryKind::OneRow,
        }
    }
}

impl Window<'_> {
    /// Whether a row's position among the rows that sort equal to it decides what is in its frame.
    pub fn frame_counts_rows(self) -> bool {
        let has = |bits: u32| self.fields().frameOptions as u32 & bits == bits;
        has(pg_sys::FRAMEOPTION_ROWS)
            && !has(
                pg_sys::FRAMEOPTION_START_UNBOUNDED_PRECEDING | pg_sys::FRAMEOPTION_END_UNBOUNDED_FOLLOWING
            )
    }
}

impl Logic<'_> {
    pub fn is_and(self) -> bool {
        self.fields().boolop == BoolExprType::AND_EXPR
    }

    pub fn is_not(self) -> bool {
        self.fields().boolop == BoolExprType::NOT_EXPR
    }
}

impl FunctionCall<'_> {
    /// Whether it is written as `name(...)`, and not as a cast or in special syntax.
    pub fn is_plain(self) -> bool {
        self.fields().funcformat == pg_sys::CoercionForm::COERCE_EXPLICIT_CALL
    }
}

impl OperatorCall<'_> {
    /// Whether it is the equality of a b-tree or a hash table, which is NULL exactly when an operand is.
    pub fn is_equality(self) -> bool {
        let [left, _] = self.operands()[..] else { return false };
        operator(self.fields().opno).is_some_and(|it| it.is_equality_of(left.result().data_type))
    }
}

impl<'a> Variable<'a> {
    /// The references at any depth under `node` to the level that is `levels_up` from it.
    pub fn all_in(node: Node<'a>, levels_up: i32) -> Vec<Self> {
        // SAFETY: the server returns a new list of nodes of this tree.
        unsafe { list(pg_sys::pull_vars_of_level(node.raw(), levels_up)) }
    }

    /// Shows `work` the reference as it would be written in the query that has its entry.
    pub fn at_own_level<T>(self, work: impl FnOnce(Node) -> T) -> T {
        let mut copy = pg_sys::Var { varlevelsup: 0, ..self.fields() };
        // SAFETY: the copy outlives the call, and `work` can't keep the node.
        work(unsafe { required(&raw mut copy) })
    }
}
