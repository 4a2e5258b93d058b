//! Being called from SQL. Functions are declared in `sql/`, and read their arguments by name.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Datum};

use super::tuple::StoreWriter;
use super::types::attributes;
use super::{FromValue, ToValue, Type, Value};
use crate::error::{Error, Result, SqlState};

/// Exports Rust functions of the form `fn(&Call) -> Result<impl Returned>`, each under the symbol `weir_<name>`.
#[macro_export]
macro_rules! export {
    ($($function:ident),+ $(,)?) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_weir_", stringify!($function)))]
            extern "C" fn describe() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = concat!("weir_", stringify!($function)))]
            unsafe extern "C-unwind" fn call(info: pgrx::pg_sys::FunctionCallInfo) -> pgrx::pg_sys::Datum {
                // SAFETY: the server calls this as its function manager promises.
                unsafe { $crate::pg::enter(info, $function) }
            }
        };
    )+};
}

/// # Safety
/// `info` comes from the function manager.
#[inline]
pub unsafe fn enter<T: Returned>(
    info: pg_sys::FunctionCallInfo,
    function: impl Fn(&Call) -> Result<T>,
) -> Datum {
    // SAFETY: the guard turns an unwinding error into the server's own, with no Rust frame left to skip.
    unsafe {
        super::report::guard(|| {
            let datum = function(&Call(info)).unwrap_or_else(|error| error.raise()).into_datum();
            (*info).isnull = datum.is_none();
            datum.unwrap_or(Datum::null())
        })
    }
}

/// # Safety
/// The datum is a valid one, of the type that `sql/` declares for the functions that return it.
pub unsafe trait Returned {
    fn into_datum(self) -> Option<Datum>;
}

// SAFETY: it is for `void`, for triggers and for sets, whose datum is not read.
unsafe impl Returned for () {
    fn into_datum(self) -> Option<Datum> {
        Some(Datum::null())
    }
}

// SAFETY: `ToValue` makes the same promise.
unsafe impl<T: ToValue> Returned for T {
    fn into_datum(self) -> Option<Datum> {
        self.to_datum()
    }
}

pub struct Call(pub(super) pg_sys::FunctionCallInfo);

impl Call {
    pub fn optional<T: FromValue>(&self, name: &str) -> Option<T> {
        self.argument(name).get()
    }

    pub fn required<T: FromValue>(&self, name: &str) -> Result<T> {
        let missing =
            || Error::new(SqlState::ERRCODE_NULL_VALUE_NOT_ALLOWED, format!("{name} must not be null"));
        self.optional(name).ok_or_else(missing)
    }

    /// An optional array of text, which must hold no NULL.
    pub fn names(&self, name: &str) -> Result<Option<Vec<String>>> {
        let has_null =
            || Error::new(SqlState::ERRCODE_NULL_VALUE_NOT_ALLOWED, format!("{name} must not contain null"));
        let names = self.optional::<Vec<Option<String>>>(name);
        names.map(|names| names.into_iter().collect::<Option<_>>().ok_or_else(has_null)).transpose()
    }

    pub fn argument(&self, name: &str) -> Value<'_> {
        let (mut types, mut names, mut modes) =
            (std::ptr::null_mut(), std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: the catalog describes the arguments that the server passed, inputs first.
        unsafe {
            let function = (*(*self.0).flinfo).fn_oid;
            let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::PROCOID as i32, function.into());
            let count = pg_sys::get_func_arg_info(tuple, &mut types, &mut names, &mut modes);
            pg_sys::ReleaseSysCache(tuple);
            let named = if names.is_null() { 0 } else { count.min((*self.0).nargs.into()) as usize };
            let index =
                (0..named).find(|&index| CStr::from_ptr(*names.add(index)).to_bytes() == name.as_bytes());
            let index = index.unwrap_or_else(|| panic!("no argument is named {name}"));
            let declared = *types.add(index);
            let polymorphic = declared == pg_sys::ANYELEMENTOID;
            let oid = if polymorphic {
                pg_sys::get_fn_expr_argtype((*self.0).flinfo, index as i32)
            } else {
                declared
            };
            let argument = *(*self.0).args.as_ptr().add(index);
            Value::new(argument.value, argument.isnull, Type::of(oid))
        }
    }

    /// The arguments of a function that takes `VARIADIC "any"`.
    #[inline]
    pub fn arguments(&self) -> impl Iterator<Item = Value<'_>> {
        // SAFETY: the function's cache is ours, and has room for the type of each argument that the server passes.
        unsafe {
            let (function, count) = (&mut *(*self.0).flinfo, (*self.0).nargs as usize);
            if function.fn_extra.is_null() {
                let types =
                    pg_sys::MemoryContextAlloc(function.fn_mcxt, count * size_of::<Type>()).cast::<Type>();
                (0..count).for_each(|at| {
                    types.add(at).write(Type::of(pg_sys::get_fn_expr_argtype(function, at as i32)))
                });
                function.fn_extra = types.cast();
            }
            let types = std::slice::from_raw_parts(function.fn_extra.cast::<Type>(), count);
            (*self.0)
                .args
                .as_slice(count)
                .iter()
                .zip(types)
                .map(|(it, &data_type)| Value::new(it.value, it.isnull, data_type))
        }
    }

    /// Makes the function return a set, and gives the means to add its rows, without dropped columns.
    pub fn result_rows(&self) -> impl FnMut(&[Value]) + use<'_> {
        // SAFETY: the server makes the store and its descriptor, which live as long as the query, or raises an error if
        // it expects no set.
        let (mut writer, is_dropped): (_, Vec<_>) = unsafe {
            super::compat::return_set(self.0);
            let result = &*(*self.0).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            let is_dropped = attributes(result.setDesc).map(|at| at.attisdropped).collect();
            (StoreWriter::new(result.setResult, result.setDesc), is_dropped)
        };
        move |values| {
            // The rows may outlive our locks on the tables that TOAST pointers lead to.
            let mut values = values.iter().map(|&value| value.fetched());
            let mut next = || values.next().expect("a value for each column");
            writer.push(is_dropped.iter().map(|&is_dropped| if is_dropped { Value::NULL } else { next() }));
        }
    }
}
