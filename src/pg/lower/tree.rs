//! Reading and rewriting the query's tree. Each pointer given here must be null or lead into that tree.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Node, NodeTag, Oid};
use weir_core::sql::Ident;
use weir_core::view;

use crate::pg::memory::from_server;
use crate::pg::{Column, Type, compat, nodes, session};

/// The number of the b-tree support function that says whether equal values are stored alike.
const EQUAL_IMAGE_PROCEDURE: i16 = 4;

pub(super) trait Tagged {
    const TAG: NodeTag;
}

macro_rules! tagged {
    ($($name:ident $tag:ident),* $(,)?) => {
        $(impl Tagged for pg_sys::$name {
            const TAG: NodeTag = NodeTag::$tag;
        })*
    };
}

tagged!(
    Aggref T_Aggref, BoolExpr T_BoolExpr, CoerceViaIO T_CoerceViaIO, CommonTableExpr T_CommonTableExpr,
    Const T_Const, RelabelType T_RelabelType,
    FieldSelect T_FieldSelect, FromExpr T_FromExpr, FuncExpr T_FuncExpr, GroupingFunc T_GroupingFunc,
    GroupingSet T_GroupingSet, JoinExpr T_JoinExpr, OpExpr T_OpExpr, Param T_Param, Query T_Query,
    RangeTblEntry T_RangeTblEntry, RangeTblFunction T_RangeTblFunction, RangeTblRef T_RangeTblRef,
    SetOperationStmt T_SetOperationStmt, SortGroupClause T_SortGroupClause, SubLink T_SubLink,
    TargetEntry T_TargetEntry, Var T_Var, WindowClause T_WindowClause, WindowFunc T_WindowFunc,
);

pub(super) fn get<'a, T: Tagged>(node: *mut Node) -> Option<&'a T> {
    // SAFETY: the node is in the tree, and `T` is the struct of its tag.
    unsafe { (!node.is_null() && (*node).type_ == T::TAG).then(|| &*node.cast()) }
}

pub(super) fn at<'a, T: Tagged>(node: *mut T) -> &'a T {
    get(node.cast()).expect("a node of its field's type")
}

pub(super) fn node<T: Tagged>(node: &T) -> *mut Node {
    std::ptr::from_ref(node).cast_mut().cast()
}

/// A shallow copy in the server's memory.
pub(super) fn copy<T: Tagged>(value: T) -> *mut Node {
    // SAFETY: the allocation has the node's size, and the server's alignment suits every node.
    unsafe {
        let copy = pg_sys::palloc(size_of::<T>()).cast::<T>();
        copy.write(value);
        copy.cast()
    }
}

pub(super) fn tag(node: *mut Node) -> NodeTag {
    // SAFETY: the node is null or in the tree.
    unsafe { node.as_ref().map_or(NodeTag::T_Invalid, |node| node.type_) }
}

pub(super) fn nodes(list: *mut pg_sys::List) -> Vec<*mut Node> {
    // SAFETY: the list is in the tree.
    unsafe { nodes::pointers(list).collect() }
}

pub(super) fn items<'a, T: Tagged>(list: *mut pg_sys::List) -> Vec<&'a T> {
    nodes(list).into_iter().map(|item| at(item.cast())).collect()
}

pub(super) fn integers(list: *mut pg_sys::List) -> Vec<i32> {
    // SAFETY: the list is in the tree, and any bits are an integer.
    unsafe { nodes::cells(list).iter().map(|cell| cell.int_value).collect() }
}

pub(super) fn list(items: impl IntoIterator<Item = *mut Node>) -> *mut pg_sys::List {
    // SAFETY: appends pointers to a new list.
    items.into_iter().fold(null_mut(), |list, item| unsafe { pg_sys::lappend(list, item.cast()) })
}

pub(super) fn string(text: *const c_char) -> String {
    // SAFETY: a string of the tree or of the catalog.
    unsafe { from_server(text) }
}

pub(super) fn equal(left: *mut Node, right: *mut Node) -> bool {
    // SAFETY: both are in the tree.
    unsafe { pg_sys::equal(left.cast(), right.cast()) }
}

pub(super) fn returns_set(node: *mut Node) -> bool {
    // SAFETY: the expression is in the tree.
    unsafe { pg_sys::expression_returns_set(node) }
}

/// The type, modifier and collation of an expression.
pub(super) fn shape(node: *mut Node) -> Column {
    // SAFETY: the expression is in the tree.
    unsafe {
        let (data_type, modifier) = (Type::of(pg_sys::exprType(node)), pg_sys::exprTypmod(node));
        Column { name: String::new(), data_type, modifier, collation: pg_sys::exprCollation(node) }
    }
}

/// Whether it is an expression whose type need not come from a column or an operand.
pub(super) fn can_introduce_type(node: *mut Node) -> bool {
    use NodeTag::*;
    matches!(
        tag(node),
        T_Const
            | T_FuncExpr
            | T_OpExpr
            | T_RowExpr
            | T_ArrayExpr
            | T_CoerceViaIO
            | T_CoerceToDomain
            | T_ArrayCoerceExpr
            | T_ConvertRowtypeExpr
            | T_RelabelType
    )
}

/// The tree doesn't record it, so the parser is asked whether the collation prevails over an implicit one.
pub(super) fn has_explicit_collation(node: *mut Node) -> bool {
    /// No collation has this number, and the parser only compares it.
    const RIVAL: Oid = Oid::from_u32(1);
    let collation = shape(node).collation;
    if collation == Oid::INVALID {
        return false;
    }
    let rival = copy(pg_sys::Param { paramcollid: RIVAL, ..*at(parameter(0, node).cast()) });
    // SAFETY: the parser writes only to the copies, and needs its state only to place an error.
    unsafe {
        let both = list([pg_sys::copyObjectImpl(node.cast()).cast(), rival]);
        pg_sys::select_common_collation(null_mut(), both, true) == collation
    }
}

/// The names of a range table entry's columns, each with a reference to it.
pub(super) fn expand(entry: &pg_sys::RangeTblEntry, index: usize) -> Vec<(String, *mut Node)> {
    // SAFETY: the server returns a list of strings and a list of variables.
    unsafe {
        let (names, variables) = compat::expand_entry(node(entry).cast(), index as i32);
        let names = nodes::pointers::<pg_sys::String>(names).map(|name| string((*name).sval));
        names.zip(nodes(variables)).collect()
    }
}

/// A copy of the expression in which `replace` has had its say on each node, from the top down.
pub(super) fn rewrite(
    node: *mut Node,
    mut replace: &mut dyn FnMut(*mut Node) -> Option<*mut Node>,
) -> *mut Node {
    #[pg_guard]
    unsafe extern "C-unwind" fn mutator(node: *mut Node, context: *mut c_void) -> *mut Node {
        if node.is_null() {
            return node;
        }
        // SAFETY: `context` is the function that `rewrite` passed, and the server passes valid nodes.
        unsafe {
            let replace = &mut *context.cast::<&mut dyn FnMut(*mut Node) -> Option<*mut Node>>();
            replace(node).unwrap_or_else(|| compat::mutate_children(node, mutator, context))
        }
    }
    // SAFETY: the expression is in the tree.
    unsafe { mutator(node, (&raw mut replace).cast()) }
}

/// `$number`, with the type of `like`.
pub(super) fn parameter(number: usize, like: *mut Node) -> *mut Node {
    let shape = shape(like);
    copy(pg_sys::Param {
        xpr: pg_sys::Expr { type_: NodeTag::T_Param },
        paramkind: pg_sys::ParamKind::PARAM_EXTERN,
        paramid: number as i32,
        paramtype: shape.data_type.oid,
        paramtypmod: shape.modifier,
        paramcollid: shape.collation,
        location: -1,
    })
}

/// The text of an expression that refers to nothing but parameters.
pub(super) fn deparse(node: *mut Node) -> String {
    let _exact = session::print_constants_exactly();
    // SAFETY: without variables the deparser needs no context.
    string(unsafe { pg_sys::deparse_expression(node, null_mut(), false, true) })
}

/// `OPERATOR(schema.name)`.
pub(super) fn operator(operator: Oid) -> String {
    // SAFETY: the tuple is checked, and is read before it is released.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::OPEROID as i32, operator.into());
        assert!(!tuple.is_null());
        let form = &*pg_sys::GETSTRUCT(tuple).cast::<pg_sys::FormData_pg_operator>();
        let (schema, name) =
            (string(pg_sys::get_namespace_name(form.oprnamespace)), string(form.oprname.data.as_ptr()));
        pg_sys::ReleaseSysCache(tuple);
        format!("OPERATOR({}.{name})", Ident(&schema))
    }
}

impl Column {
    /// Its type's default operators.
    pub(super) fn operators(&self) -> &'static pg_sys::TypeCacheEntry {
        let wanted = pg_sys::TYPECACHE_EQ_OPR | pg_sys::TYPECACHE_LT_OPR | pg_sys::TYPECACHE_GT_OPR;
        // SAFETY: type cache entries are never freed.
        unsafe { &*pg_sys::lookup_type_cache(self.data_type.oid, wanted as i32) }
    }

    pub(super) fn described(&self) -> view::Type {
        let (base, equality) = (self.without_domain(), self.operators().eq_opr);
        let is_domain = base.data_type != self.data_type;
        view::Type {
            name: self.type_name(),
            // A cast would check the domain's constraints.
            null: if is_domain {
                format!("(SELECT NULL::{} WHERE false)", self.type_name())
            } else {
                self.null()
            },
            equality: (equality != Oid::INVALID).then(|| operator(equality)),
            equality_cast: if is_domain {
                format!("::{}", base.without_modifier().type_name())
            } else {
                String::new()
            },
            has_spellings: !base.equal_values_are_identical(),
            is_sortable: self.data_type.is_sortable(),
            is_pseudo: self.operators().typtype as u8 == pg_sys::TYPTYPE_PSEUDO,
        }
    }

    /// The question that a b-tree asks before it merges duplicates, with what the modifier adds.
    fn equal_values_are_identical(&self) -> bool {
        let (family, input) = (self.operators().btree_opf, self.operators().btree_opintype);
        // SAFETY: catalog lookups.
        unsafe {
            let by_type = match self.data_type.oid {
                pg_sys::NUMERICOID | pg_sys::BPCHAROID => self.modifier >= 0,
                pg_sys::INTERVALOID => false,
                _ => pg_sys::get_opfamily_proc(family, input, input, EQUAL_IMAGE_PROCEDURE) != Oid::INVALID,
            };
            by_type
                && (self.collation == Oid::INVALID || pg_sys::get_collation_isdeterministic(self.collation))
        }
    }
}
