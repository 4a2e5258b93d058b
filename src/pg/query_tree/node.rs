//! A node of any kind, and what the server can say about one.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::NonNull;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, NodeTag, Oid};

use super::catalog::Function;
use crate::pg::memory::from_server;
use crate::pg::{Column, Type, compat, nodes};

/// A node of a tree that lives, unchanged, for `'a`. Two are `==` if they are the very same node.
#[derive(Clone, Copy, PartialEq)]
pub struct Node<'a>(NonNull<pg_sys::Node>, PhantomData<&'a pg_sys::Node>);

/// What a node can be read as.
pub trait Kind<'a>: Sized {
    /// `None` if the node is of another kind.
    fn of(node: Node<'a>) -> Option<Self>;
}

impl<'a> Kind<'a> for Node<'a> {
    fn of(node: Self) -> Option<Self> {
        Some(node)
    }
}

impl<'a> Kind<'a> for String {
    fn of(node: Node<'a>) -> Option<Self> {
        // SAFETY: the tag says that it is a string.
        (node.tag() == NodeTag::T_String)
            .then(|| unsafe { from_server((*node.raw::<pg_sys::String>()).sval) })
    }
}

impl<'a, K: Kind<'a>> Kind<'a> for Vec<K> {
    fn of(node: Node<'a>) -> Option<Self> {
        // SAFETY: the tag says that it is a list of pointers. In a query's tree, those lead to nodes.
        (node.tag() == NodeTag::T_List).then(|| unsafe { list(node.raw()) })
    }
}

/// Panics if the node is of another kind.
///
/// # Safety
/// `raw` is null, or a node of a tree that lives, unchanged, for `'a`.
pub(super) unsafe fn optional<'a, K: Kind<'a>, T>(raw: *mut T) -> Option<K> {
    NonNull::new(raw.cast()).map(|raw| K::of(Node(raw, PhantomData)).expect("a node of the expected kind"))
}

/// # Safety
/// As for [`optional`].
pub unsafe fn required<'a, K: Kind<'a>, T>(raw: *mut T) -> K {
    // SAFETY: the caller's promise.
    unsafe { optional(raw) }.expect("a node")
}

/// # Safety
/// `raw` is null, or a list of nodes as for [`optional`]. The list itself need not live on.
pub(super) unsafe fn list<'a, K: Kind<'a>>(raw: *mut pg_sys::List) -> Vec<K> {
    // SAFETY: the caller's promise.
    unsafe { nodes::pointers::<pg_sys::Node>(raw).map(|item| required(item)).collect() }
}

impl<'a> Node<'a> {
    pub(in crate::pg) fn raw<T>(self) -> *mut T {
        self.0.as_ptr().cast()
    }

    pub(super) fn tag(self) -> NodeTag {
        // SAFETY: every node starts with its tag.
        unsafe { (*self.0.as_ptr()).type_ }
    }

    pub fn get<K: Kind<'a>>(self) -> Option<K> {
        K::of(self)
    }

    pub fn is<K: Kind<'a>>(self) -> bool {
        K::of(self).is_some()
    }

    /// Whether the two are the same expression, wherever they are written.
    pub fn is_equal_to(self, other: Node) -> bool {
        // SAFETY: both are valid nodes.
        unsafe { pg_sys::equal(self.raw(), other.raw()) }
    }

    /// The type, modifier and collation of an expression, as a column without a name. Raises an error for other nodes.
    pub fn result(self) -> Column {
        // SAFETY: these check the node's tag.
        unsafe {
            let (data_type, modifier) =
                (Type::of(pg_sys::exprType(self.raw())), pg_sys::exprTypmod(self.raw()));
            Column { name: String::new(), data_type, modifier, collation: pg_sys::exprCollation(self.raw()) }
        }
    }

    /// Whether it is an expression whose type need not come from a column or an operand.
    pub fn can_introduce_type(self) -> bool {
        use NodeTag::*;
        let casts = [T_CoerceViaIO, T_CoerceToDomain, T_ArrayCoerceExpr, T_ConvertRowtypeExpr, T_RelabelType];
        casts.contains(&self.tag())
            || [T_Const, T_FuncExpr, T_OpExpr, T_RowExpr, T_ArrayExpr].contains(&self.tag())
    }

    pub fn returns_set(self) -> bool {
        // SAFETY: a valid node.
        unsafe { pg_sys::expression_returns_set(self.raw()) }
    }

    /// Whether it is `JSON_ARRAYAGG` or `JSON_OBJECTAGG`.
    pub fn is_json_aggregate(self) -> bool {
        // SAFETY: a valid node.
        unsafe { compat::is_json_aggregate(self.raw()) }
    }

    /// The functions that this node itself calls, without those of its operands.
    pub fn called_functions(self) -> Vec<Function> {
        #[pg_guard]
        unsafe extern "C-unwind" fn collect(function: Oid, functions: *mut c_void) -> bool {
            // SAFETY: `functions` is the vector that is passed below.
            unsafe { (*functions.cast::<Vec<Function>>()).push(Function(function)) };
            false
        }
        let mut functions = Vec::<Function>::new();
        // SAFETY: a valid node.
        unsafe { pg_sys::check_functions_in_node(self.raw(), Some(collect), (&raw mut functions).cast()) };
        functions
    }

    /// This node and all those under it, including subqueries and their range table entries.
    pub fn descendants(self) -> Vec<Self> {
        #[pg_guard]
        unsafe extern "C-unwind" fn walker(node: *mut pg_sys::Node, found: *mut c_void) -> bool {
            // SAFETY: `found` is the vector that is passed below, and the server passes null or nodes of the same tree.
            unsafe {
                let Some(next) = optional::<Node, _>(node) else { return false };
                (*found.cast::<Vec<Node>>()).push(next);
                match next.tag() {
                    NodeTag::T_RangeTblEntry => false,
                    NodeTag::T_Query => {
                        let flags = pg_sys::QTW_EXAMINE_RTES_BEFORE as i32;
                        pg_sys::query_tree_walker(node.cast(), Some(walker), found, flags)
                    }
                    _ => pg_sys::expression_tree_walker(node, Some(walker), found),
                }
            }
        }
        let mut found = Vec::<Self>::new();
        // SAFETY: a valid node.
        unsafe { walker(self.raw(), (&raw mut found).cast()) };
        found.retain(|node| node.tag() != NodeTag::T_List);
        found
    }

    /// The [descendants](Self::descendants) of one kind.
    pub fn find_all<K: Kind<'a>>(self) -> impl Iterator<Item = K> {
        self.descendants().into_iter().filter_map(K::of)
    }
}
