//! The server's lists and nodes.

use pgrx::pg_sys::{self, Node, NodeTag};

/// # Safety
/// `list` is null or a valid list that outlives the slice.
unsafe fn cells<'a>(list: *const pg_sys::List) -> &'a [pg_sys::ListCell] {
    // SAFETY: the caller's promise.
    unsafe {
        list.as_ref().map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as usize))
    }
}

/// # Safety
/// `list` is null or a valid list of pointers to `T`.
pub(super) unsafe fn pointers<T>(list: *const pg_sys::List) -> impl Iterator<Item = *mut T> {
    // SAFETY: the caller's promise.
    unsafe { cells(list).iter().map(|cell| cell.ptr_value.cast()) }
}

/// # Safety
/// `list` is null or a valid list of OIDs.
pub(super) unsafe fn oids(list: *const pg_sys::List) -> impl Iterator<Item = pg_sys::Oid> {
    // SAFETY: the caller's promise.
    unsafe { cells(list).iter().map(|cell| cell.oid_value) }
}

/// # Safety
/// `list` is null or a valid list of integers.
pub(super) unsafe fn integers(list: *const pg_sys::List) -> impl Iterator<Item = i32> {
    // SAFETY: the caller's promise.
    unsafe { cells(list).iter().map(|cell| cell.int_value) }
}

/// A new list in the current memory context.
pub(super) fn list_of<T>(items: impl IntoIterator<Item = *mut T>) -> *mut pg_sys::List {
    // SAFETY: appends pointers to a new list, without following them.
    items.into_iter().fold(std::ptr::null_mut(), |list, item| unsafe { pg_sys::lappend(list, item.cast()) })
}

/// The node as a `T`, if it bears `tag`.
///
/// # Safety
/// `node` is null or valid, and `T` is the struct that `tag` stands for.
pub(super) unsafe fn downcast<'a, T>(node: *mut Node, tag: NodeTag) -> Option<&'a mut T> {
    // SAFETY: the caller's promise.
    unsafe { (!node.is_null() && (*node).type_ == tag).then(|| &mut *node.cast()) }
}
