//! The order of a type's values.

use std::cell::UnsafeCell;
use std::cmp::Ordering;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid};

use super::memory::Arena;
use super::{Column, Type, Value};

/// Orders a column's values as `ORDER BY` does, with NULLs equal and last.
pub struct Comparator {
    support: Box<UnsafeCell<pg_sys::SortSupportData>>,
    data_type: Type,
    memory: Arena,
}

impl Comparator {
    /// `None` if the type has no order.
    pub fn new(column: &Column) -> Option<Self> {
        let less_than = Some(column.data_type.less_than()).filter(|&oid| oid != Oid::INVALID)?;
        let memory = Arena::new();
        let support = Box::new(UnsafeCell::new(pg_sys::SortSupportData {
            ssup_cxt: memory.context(),
            ssup_collation: column.collation,
            ..Default::default()
        }));
        // SAFETY: the struct is zeroed but for what the server asks for, and doesn't move.
        memory.run(|| unsafe { pg_sys::PrepareSortSupportFromOrderingOp(less_than, support.get()) });
        Some(Self { support, data_type: column.data_type, memory })
    }

    #[inline]
    pub fn compare(&self, left: Value, right: Value) -> Ordering {
        if left.is_null() || right.is_null() {
            return left.is_null().cmp(&right.is_null());
        }
        let (left, right) = (left.datum_as(self.data_type), right.datum_as(self.data_type));
        self.memory.scope.assert_not_gone();
        let support = self.support.get();
        // SAFETY: both datums are of the comparator's type.
        unsafe {
            let compare = (*support).comparator.expect("sort support has a comparator");
            pg_guard_ffi_boundary(|| compare(left, right, support)).cmp(&0)
        }
    }
}
