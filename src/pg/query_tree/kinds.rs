//! The kinds of node that we read, each with its fields. The server's `parsenodes.h` and `primnodes.h` explain them.

use pgrx::pg_sys::{self, BoolExprType, GroupingSetKind, JoinType, NodeTag, RTEKind, SubLinkType};
use weir_core::view::SetOperation as SetOperator;

use super::catalog::{Function, Operator};
use super::node::{Kind, Node, list, optional, required};
use crate::pg::memory::{from_server, optional_from_server};
use crate::pg::{Column, Table, Type, compat, nodes};

/// `Name(Struct, Tag) { method: Result = expression, ... }` declares a node that is known to be that struct, and its
/// methods. An expression reads the struct as `raw`, and must suit what the server keeps in the fields that it reads.
macro_rules! kinds {
    ($fields:ident => $($(#[$about:meta])* $name:ident($raw:ident, $tag:ident) {
        $($(#[$doc:meta])* $method:ident: $result:ty = $read:expr,)*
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
                unsafe {
                    let $fields = &*self.0.raw::<pg_sys::$raw>();
                    $read
                }
            })*
        }
    )*};
}

kinds! {
    raw =>
    /// One level of a query: a `SELECT`, or a whole tree of set operations.
    Select(Query, T_Query) {
        targets: Vec<Target<'a>> = list(raw.targetList),
        entries: Vec<Entry<'a>> = list(raw.rtable),
        from: FromClause<'a> = required(raw.jointree),
        common_tables: Vec<CommonTable<'a>> = list(raw.cteList),
        group_by: Vec<SortKey<'a>> = list(raw.groupClause),
        grouping_sets: Vec<GroupingSet<'a>> = list(raw.groupingSets),
        has_group_by_distinct: bool = raw.groupDistinct,
        having: Option<Node<'a>> = optional(raw.havingQual),
        windows: Vec<Window<'a>> = list(raw.windowClause),
        distinct: Vec<SortKey<'a>> = list(raw.distinctClause),
        has_distinct_on: bool = raw.hasDistinctOn,
        order_by: Vec<SortKey<'a>> = list(raw.sortClause),
        offset: Option<Node<'a>> = optional(raw.limitOffset),
        limit: Option<Node<'a>> = optional(raw.limitCount),
        has_limit_with_ties: bool = raw.limitOption == pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES,
        set_operation: Option<SetOperation<'a>> = optional(raw.setOperations),
        has_window_functions: bool = raw.hasWindowFuncs,
        has_aggregates: bool = raw.hasAggs,
        locks_rows: bool = !raw.rowMarks.is_null(),
        /// Whether it selects columns that aren't grouped by, because their table's primary key is.
        relies_on_primary_key: bool = !raw.constraintDeps.is_null(),
    }
    /// An output of a query, or an expression that only its clauses use.
    Target(TargetEntry, T_TargetEntry) {
        expr: Node<'a> = required(raw.expr),
        /// Its position, from 1.
        number: i16 = raw.resno,
        name: Option<String> = optional_from_server(raw.resname),
        is_hidden: bool = raw.resjunk,
        /// The number by which a [`SortKey`] refers to it.
        reference: u32 = raw.ressortgroupref,
        /// The table and the number of the column that it gives unchanged, or else zeroes.
        origin: (Table, i16) = (Table(raw.resorigtbl), raw.resorigcol),
    }
    /// An item of `GROUP BY`, `ORDER BY`, `DISTINCT` or `PARTITION BY`.
    SortKey(SortGroupClause, T_SortGroupClause) {
        reference: u32 = raw.tleSortGroupRef,
        equality: Option<Operator> = Operator::new(raw.eqop),
    }
    GroupingSet(GroupingSet, T_GroupingSet) {
        content: GroupingSetContent<'a> = match raw.kind {
            GroupingSetKind::GROUPING_SET_SETS => GroupingSetContent::Sets(list(raw.content)),
            GroupingSetKind::GROUPING_SET_ROLLUP => GroupingSetContent::Rollup(list(raw.content)),
            GroupingSetKind::GROUPING_SET_CUBE => GroupingSetContent::Cube(list(raw.content)),
            _ => GroupingSetContent::Keys(references(raw.content)),
        },
    }
    Window(WindowClause, T_WindowClause) {
        reference: u32 = raw.winref,
        partition_by: Vec<SortKey<'a>> = list(raw.partitionClause),
        order_by: Vec<SortKey<'a>> = list(raw.orderClause),
        /// The server's `FRAMEOPTION` bits.
        frame: u32 = raw.frameOptions as u32,
        start_offset: Option<Node<'a>> = optional(raw.startOffset),
        end_offset: Option<Node<'a>> = optional(raw.endOffset),
    }
    /// Each side is another set operation or an [`EntryReference`].
    SetOperation(SetOperationStmt, T_SetOperationStmt) {
        left: Node<'a> = required(raw.larg),
        right: Node<'a> = required(raw.rarg),
        operator: SetOperator = match (raw.op, raw.all) {
            (pg_sys::SetOperation::SETOP_UNION, false) => SetOperator::Union,
            (pg_sys::SetOperation::SETOP_UNION, true) => SetOperator::UnionAll,
            (pg_sys::SetOperation::SETOP_INTERSECT, false) => SetOperator::Intersect,
            (pg_sys::SetOperation::SETOP_INTERSECT, true) => SetOperator::IntersectAll,
            (_, false) => SetOperator::Except,
            (_, true) => SetOperator::ExceptAll,
        },
        /// The types that its two sides have in common, as columns without names.
        columns: Vec<Column> = columns([raw.colTypes, raw.colTypmods, raw.colCollations]),
    }
    CommonTable(CommonTableExpr, T_CommonTableExpr) {
        name: String = from_server(raw.ctename),
        query: Select<'a> = required(raw.ctequery),
        is_recursive: bool = raw.cterecursive,
        references: i32 = raw.cterefcount,
        has_columns: bool = !raw.ctecoltypes.is_null(),
    }
    /// `FROM` and `WHERE`. Each item is a [`Join`] or an [`EntryReference`].
    FromClause(FromExpr, T_FromExpr) {
        items: Vec<Node<'a>> = list(raw.fromlist),
        condition: Option<Node<'a>> = optional(raw.quals),
    }
    Join(JoinExpr, T_JoinExpr) {
        kind: JoinKind = match raw.jointype {
            JoinType::JOIN_INNER => JoinKind::Inner,
            JoinType::JOIN_RIGHT => JoinKind::Right,
            JoinType::JOIN_FULL => JoinKind::Full,
            _ => JoinKind::Left,
        },
        left: Node<'a> = required(raw.larg),
        right: Node<'a> = required(raw.rarg),
        condition: Option<Node<'a>> = optional(raw.quals),
    }
    EntryReference(RangeTblRef, T_RangeTblRef) {
        index: i32 = raw.rtindex,
    }
    /// An entry of the range table, which lists all that one level of a query reads.
    Entry(RangeTblEntry, T_RangeTblEntry) {
        kind: EntryKind<'a> = match raw.rtekind {
            RTEKind::RTE_RELATION => EntryKind::Relation(Table(raw.relid)),
            RTEKind::RTE_SUBQUERY => EntryKind::Subquery(required(raw.subquery)),
            RTEKind::RTE_CTE => EntryKind::CommonTable { name: from_server(raw.ctename), levels_up: raw.ctelevelsup },
            RTEKind::RTE_JOIN => EntryKind::Join,
            RTEKind::RTE_VALUES => EntryKind::Values(list(raw.values_lists)),
            RTEKind::RTE_FUNCTION => EntryKind::Functions(list(raw.functions)),
            RTEKind::RTE_TABLEFUNC => EntryKind::TableFunction(required(raw.tablefunc)),
            _ => EntryKind::Other,
        },
        /// The table or view that it reads. The `old` and `new` that version 15 adds to a view's query don't count.
        relation: Option<Table> = (raw.rtekind == RTEKind::RTE_RELATION && raw.inFromCl).then_some(Table(raw.relid)),
        /// A dropped column has an empty name.
        column_names: Vec<String> = list((*raw.eref).colnames),
        /// False for a table with `ONLY`.
        includes_children: bool = raw.inh,
        is_sampled: bool = !raw.tablesample.is_null(),
        has_ordinality: bool = raw.funcordinality,
    }
    FromFunction(RangeTblFunction, T_RangeTblFunction) {
        call: Node<'a> = required(raw.funcexpr),
    }
    /// A reference to a column of an [`Entry`].
    Variable(Var, T_Var) {
        entry: i32 = raw.varno,
        /// The column's number, where 0 is the whole row and system columns are negative.
        attribute: i16 = raw.varattno,
        /// How many levels above this query the entry is.
        levels_up: u32 = raw.varlevelsup,
    }
    /// In the test of a [`Subquery`], one of its outputs.
    Parameter(Param, T_Param) {
        number: i32 = raw.paramid,
    }
    Subquery(SubLink, T_SubLink) {
        kind: SubqueryKind = match raw.subLinkType {
            SubLinkType::EXISTS_SUBLINK => SubqueryKind::Exists,
            SubLinkType::ANY_SUBLINK => SubqueryKind::Any,
            SubLinkType::ALL_SUBLINK => SubqueryKind::All,
            SubLinkType::ARRAY_SUBLINK => SubqueryKind::Array,
            _ => SubqueryKind::OneRow,
        },
        query: Select<'a> = required(raw.subselect),
        /// The comparison of `ANY`, `ALL` or a row with the subquery's outputs.
        test: Option<Node<'a>> = optional(raw.testexpr),
    }
    AggregateCall(Aggref, T_Aggref) {
        function: Function = Function(raw.aggfnoid),
        arguments: Vec<Target<'a>> = list(raw.args),
        /// The arguments before `WITHIN GROUP`.
        direct_arguments: Vec<Node<'a>> = list(raw.aggdirectargs),
        filter: Option<Node<'a>> = optional(raw.aggfilter),
        is_distinct: bool = !raw.aggdistinct.is_null(),
        is_ordered: bool = !raw.aggorder.is_null(),
        levels_up: u32 = raw.agglevelsup,
    }
    /// `GROUPING(...)`.
    GroupingCall(GroupingFunc, T_GroupingFunc) {
        references: Vec<u32> = references(raw.refs),
        levels_up: u32 = raw.agglevelsup,
    }
    WindowCall(WindowFunc, T_WindowFunc) {
        function: Function = Function(raw.winfnoid),
        arguments: Vec<Node<'a>> = list(raw.args),
        filter: Option<Node<'a>> = optional(raw.aggfilter),
        window: u32 = raw.winref,
        is_aggregate: bool = raw.winagg,
    }
    FunctionCall(FuncExpr, T_FuncExpr) {
        /// Whether it is written as `name(...)`, and not as a cast or in special syntax.
        is_plain: bool = raw.funcformat == pg_sys::CoercionForm::COERCE_EXPLICIT_CALL,
    }
    OperatorCall(OpExpr, T_OpExpr) {
        operands: Vec<Node<'a>> = list(raw.args),
    }
    /// `AND`, `OR` or `NOT`.
    Logic(BoolExpr, T_BoolExpr) {
        is_and: bool = raw.boolop == BoolExprType::AND_EXPR,
        is_not: bool = raw.boolop == BoolExprType::NOT_EXPR,
        operands: Vec<Node<'a>> = list(raw.args),
    }
    FieldSelection(FieldSelect, T_FieldSelect) {
        operand: Node<'a> = required(raw.arg),
    }
    /// A cast that goes through text.
    TextCast(CoerceViaIO, T_CoerceViaIO) {
        operand: Node<'a> = required(raw.arg),
    }
    /// A cast that changes no bytes, as from `varchar` to `text`.
    Relabeling(RelabelType, T_RelabelType) {
        operand: Node<'a> = required(raw.arg),
    }
    Constant(Const, T_Const) {}
    RowConstructor(RowExpr, T_RowExpr) {}
    /// `CURRENT_DATE`, `CURRENT_USER` or the like.
    ValueFunction(SQLValueFunction, T_SQLValueFunction) {}
}

/// # Safety
/// `raw` is null or a list of integers.
unsafe fn references(raw: *mut pg_sys::List) -> Vec<u32> {
    // SAFETY: the caller's promise.
    unsafe { nodes::integers(raw).map(|number| number as u32).collect() }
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
        nodes::oids(types).zip(nodes::integers(modifiers)).zip(nodes::oids(collations)).map(column).collect()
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

    /// The targets that are its output.
    pub fn outputs(self) -> impl Iterator<Item = Target<'a>> {
        self.targets().into_iter().filter(|target| !target.is_hidden())
    }

    pub fn columns(self) -> Vec<Column> {
        let column =
            |it: Target| Column { name: it.name().expect("an output has a name"), ..it.expr().result() };
        self.outputs().map(column).collect()
    }

    /// Whether it makes groups of its rows: by `GROUP BY`, by calling an aggregate, or by `HAVING` alone.
    pub fn has_groups(self) -> bool {
        let has_group_by = !self.group_by().is_empty() || !self.grouping_sets().is_empty();
        has_group_by || self.has_aggregates() || self.having().is_some()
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

pub enum GroupingSetContent<'a> {
    /// The [references](Target::reference) of the keys of one set.
    Keys(Vec<u32>),
    Sets(Vec<GroupingSet<'a>>),
    Rollup(Vec<GroupingSet<'a>>),
    Cube(Vec<GroupingSet<'a>>),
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

impl Window<'_> {
    /// Whether a row's position among the rows that sort equal to it decides what is in its frame.
    pub fn frame_counts_rows(self) -> bool {
        let unbounded =
            pg_sys::FRAMEOPTION_START_UNBOUNDED_PRECEDING | pg_sys::FRAMEOPTION_END_UNBOUNDED_FOLLOWING;
        self.frame() & pg_sys::FRAMEOPTION_ROWS != 0 && self.frame() & unbounded != unbounded
    }
}

impl OperatorCall<'_> {
    /// Whether it is the equality of a b-tree or a hash table, which is NULL exactly when an operand is.
    pub fn is_equality(self) -> bool {
        let [left, _] = self.operands()[..] else { return false };
        Operator::new(self.fields().opno).is_some_and(|it| it.is_equality_of(left.result().data_type))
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
