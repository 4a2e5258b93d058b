//! Turning many values into another form: from text, into text, or into another type. Each step is looked up once.

use std::borrow::Cow;
use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};

use super::memory::{Arena, allocate, from_server, is_utf8, to_server};
use super::{Column, Scratch, Type, Value};

/// A function of the server's, with the memory for what it keeps between calls.
struct Function {
    info: *mut pg_sys::FmgrInfo,
    memory: Arena,
}

impl Function {
    fn new(oid: Oid) -> Self {
        let memory = Arena::new();
        let info = memory.run(|| allocate(pg_sys::FmgrInfo::default()));
        // SAFETY: fills the struct, or raises an error for an unknown function.
        unsafe { pg_sys::fmgr_info_cxt(oid, info, memory.context()) };
        Self { info, memory }
    }

    #[inline]
    fn info(&self) -> *mut pg_sys::FmgrInfo {
        self.memory.scope.assert_not_gone();
        self.info
    }
}

/// Reads a type's values from text.
pub struct InputFunction {
    data_type: Type,
    function: Function,
    parameter: Oid,
}

impl InputFunction {
    pub fn of(data_type: Type) -> Self {
        let (mut function, mut parameter) = (Oid::INVALID, Oid::INVALID);
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::getTypeInputInfo(data_type.oid, &mut function, &mut parameter) };
        Self { data_type, function: Function::new(function), parameter }
    }

    /// Raises the type's own error if it refuses the text.
    pub fn parse<'a>(&self, text: &str, scratch: &'a Scratch) -> Value<'a> {
        // SAFETY: the function is the type's, and keeps no part of its argument. The result is in `scratch`.
        scratch.0.run(|| unsafe {
            let text = to_server(text);
            let datum =
                pg_sys::InputFunctionCall(self.function.info(), text.as_ptr().cast_mut(), self.parameter, -1);
            Value::new(datum, false, self.data_type)
        })
    }
}

/// Writes a type's values as text.
pub struct OutputFunction {
    data_type: Type,
    function: Function,
    is_utf8: bool,
}

impl OutputFunction {
    pub fn of(data_type: Type) -> Self {
        let mut function = Oid::INVALID;
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::getTypeOutputInfo(data_type.oid, &mut function, &mut false) };
        Self { data_type, function: Function::new(function), is_utf8: is_utf8() }
    }

    /// Shows `read` the value's text in UTF-8. It allocates in the server's current memory context.
    #[inline]
    pub fn with_text<T>(&self, value: Value, read: impl FnOnce(&[u8]) -> T) -> T {
        assert!(!value.is_null(), "unexpected NULL");
        // SAFETY: the function is that of the datum's type, and gives a string in the database's encoding.
        read(&unsafe {
            let text = pg_sys::OutputFunctionCall(self.function.info(), value.datum_as(self.data_type));
            match self.is_utf8 {
                true => Cow::Borrowed(CStr::from_ptr(text).to_bytes()),
                false => Cow::Owned(from_server(text).into_bytes()),
            }
        })
    }
}

/// The casts that assigning a value to one column after another would apply, with their modifiers and domains.
pub struct Cast {
    from: Type,
    to: Type,
    expression: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    memory: Arena,
}

impl Cast {
    /// Panics if a step has no assignment cast.
    pub fn new(from: Type, steps: &[&Column]) -> Self {
        let memory = Arena::new();
        // SAFETY: the expression reads one datum of type `from` from the context. It all lives in `memory`.
        let (expression, context) = memory.run(|| unsafe {
            let xpr = pg_sys::Expr { type_: pg_sys::NodeTag::T_CaseTestExpr };
            let given = allocate(pg_sys::CaseTestExpr {
                xpr,
                typeId: from.oid,
                typeMod: -1,
                collation: Oid::INVALID,
            });
            let cast = steps.iter().fold(given.cast::<pg_sys::Node>(), |value, to| {
                let how = pg_sys::CoercionContext::COERCION_ASSIGNMENT;
                let form = pg_sys::CoercionForm::COERCE_IMPLICIT_CAST;
                let (from, oid) = (pg_sys::exprType(value), to.data_type.oid);
                let cast =
                    pg_sys::coerce_to_target_type(null_mut(), value, from, oid, to.modifier, how, form, -1);
                assert!(!cast.is_null(), "{} has no cast", to.type_name());
                cast
            });
            (pg_sys::ExecInitExpr(cast.cast(), null_mut()), pg_sys::CreateStandaloneExprContext())
        });
        Self { from, to: steps.last().map_or(from, |last| last.data_type), expression, context, memory }
    }

    /// Raises the cast's or the domain's own error if it refuses the value.
    pub fn apply<'a>(&'a self, value: Value<'a>, scratch: &'a Scratch) -> Value<'a> {
        self.memory.scope.assert_not_gone();
        let (datum, mut null) = (value.datum_as(self.from), false);
        // SAFETY: the expression takes `from` and gives `to`. The result is the value itself, or is in `scratch`.
        scratch.0.run(|| unsafe {
            ((*self.context).caseValue_datum, (*self.context).caseValue_isNull) = (datum, value.is_null());
            Value::new(pg_sys::ExecEvalExpr(self.expression, self.context, &mut null), null, self.to)
                .fetched()
        })
    }
}
