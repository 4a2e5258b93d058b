//! Reading the elements of arrays.

use std::ffi::c_char;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};

use super::{Type, Value};

/// An array type, with how its elements are laid out.
#[derive(Clone, Copy)]
pub struct ArrayType {
    array: Type,
    element: Type,
    alignment: c_char,
}

#[derive(PartialEq)]
pub enum ArrayShape {
    /// Empty, or one dimension that starts at 1.
    List,
    Other,
}

impl ArrayType {
    pub fn of(array: Type) -> Option<Self> {
        let (element, alignment) = element_layout(array.element()?.oid);
        Some(Self { array, element, alignment })
    }

    pub fn element(self) -> Type {
        self.element
    }

    /// Visits the elements of all dimensions. It allocates in the server's current memory context.
    pub fn for_each(self, value: Value, mut visit: impl FnMut(Value)) -> ArrayShape {
        assert!(!value.is_null(), "unexpected NULL");
        let (Type { oid, length, by_value }, mut count) = (self.element, 0);
        let (mut datums, mut nulls) = (null_mut(), null_mut());
        // SAFETY: the datum is an array of that type. Its header is followed by its sizes, and then its lower bounds.
        unsafe {
            let array = pg_sys::pg_detoast_datum(value.datum_as(self.array).cast_mut_ptr());
            let (array, length, alignment) =
                (array.cast::<pg_sys::ArrayType>(), length.into(), self.alignment);
            pg_sys::deconstruct_array(
                array,
                oid,
                length,
                by_value,
                alignment,
                &mut datums,
                &mut nulls,
                &mut count,
            );
            (0..count as usize)
                .for_each(|at| visit(Value::new(*datums.add(at), *nulls.add(at), self.element)));
            let is_list = count == 0 || ((*array).ndim == 1 && *array.add(1).cast::<i32>().add(1) == 1);
            if is_list { ArrayShape::List } else { ArrayShape::Other }
        }
    }
}

/// The type, and how it is aligned within an array.
pub(super) fn element_layout(oid: Oid) -> (Type, c_char) {
    let (mut length, mut by_value, mut alignment) = (0, false, 0);
    // SAFETY: a catalog lookup.
    unsafe { pg_sys::get_typlenbyvalalign(oid, &mut length, &mut by_value, &mut alignment) };
    (Type { oid, length, by_value }, alignment)
}
