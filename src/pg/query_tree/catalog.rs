//! What the catalog says about the functions, operators, types and relations that a query refers to.

use pgrx::pg_sys::{self, Oid};
use weir_core::sql::{Fragment, Ident, sql};

use crate::pg::memory::{from_server, optional_from_server};
use crate::pg::{Column, Relation, RelationKind, Sql, Type};

/// The number of the b-tree support function that says whether equal values are stored alike.
const EQUAL_IMAGE_PROCEDURE: i16 = 4;

#[derive(Clone, Copy)]
pub struct Function(pub(super) Oid);

pub enum Volatility {
    Immutable,
    Stable,
    Volatile,
}

impl Function {
    pub fn oid(self) -> Oid {
        self.0
    }

    pub fn is_built_in(self) -> bool {
        self.0.to_u32() < pg_sys::FirstNormalObjectId
    }

    pub fn name(self) -> String {
        // SAFETY: a catalog lookup, which returns a string or null.
        unsafe { optional_from_server(pg_sys::get_func_name(self.0)) }.expect("a function that a query calls")
    }

    pub fn volatility(self) -> Volatility {
        // SAFETY: a catalog lookup.
        match unsafe { pg_sys::func_volatile(self.0) } as u8 {
            pg_sys::PROVOLATILE_IMMUTABLE => Volatility::Immutable,
            pg_sys::PROVOLATILE_STABLE => Volatility::Stable,
            _ => Volatility::Volatile,
        }
    }

    /// The transition function and the final function, if it is an aggregate.
    pub fn aggregate_parts(self) -> Vec<Self> {
        let parts = "SELECT part::oid FROM pg_aggregate, unnest(ARRAY[aggtransfn, aggfinalfn]) part
                     WHERE aggfnoid = $1 AND part::oid <> 0";
        Sql::catalog(parts).bind(self.0).column::<Oid>().into_iter().map(Self).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Operator(Oid);

impl Operator {
    pub(super) fn new(oid: Oid) -> Option<Self> {
        (oid != Oid::INVALID).then_some(Self(oid))
    }

    /// `OPERATOR(schema.name)`.
    pub fn to_sql(self) -> Fragment {
        // SAFETY: the tuple is checked, and is read before it is released.
        unsafe {
            let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::OPEROID as i32, self.0.into());
            assert!(!tuple.is_null());
            let form = &*pg_sys::GETSTRUCT(tuple).cast::<pg_sys::FormData_pg_operator>();
            let schema = optional_from_server(pg_sys::get_namespace_name(form.oprnamespace));
            let name = Fragment::from_server(from_server(form.oprname.data.as_ptr()));
            pg_sys::ReleaseSysCache(tuple);
            sql!("OPERATOR({}.{name})", Ident(&schema.expect("an operator has a schema")))
        }
    }

    /// Whether it is strict, and a merge join or a hash join could use it on operands of this type.
    pub(super) fn is_equality_of(self, operand: Type) -> bool {
        // SAFETY: catalog lookups.
        unsafe {
            pg_sys::op_strict(self.0)
                && (pg_sys::op_mergejoinable(self.0, operand.oid)
                    || pg_sys::op_hashjoinable(self.0, operand.oid))
        }
    }
}

impl Type {
    /// A copy of its entry in the type cache, with its default operators.
    pub(super) fn operators(self) -> pg_sys::TypeCacheEntry {
        let wanted = pg_sys::TYPECACHE_EQ_OPR | pg_sys::TYPECACHE_LT_OPR | pg_sys::TYPECACHE_GT_OPR;
        // SAFETY: the server returns an entry or raises an error.
        unsafe { *pg_sys::lookup_type_cache(self.oid, wanted as i32) }
    }

    /// The operator that `GROUP BY` compares its values with.
    pub fn equality(self) -> Option<Operator> {
        Operator::new(self.operators().eq_opr)
    }

    /// Its OID, unless `initdb` made it.
    pub fn user_defined_oid(self) -> Option<Oid> {
        (self.oid.to_u32() >= pg_sys::FirstNormalObjectId).then_some(self.oid)
    }
}

impl Column {
    /// Whether equal values always have the same bytes, unlike `1.0` and `1.00`. A b-tree asks the same before it
    /// merges duplicates, but doesn't know that a fixed scale or length makes it true.
    pub fn equal_values_are_identical(&self) -> bool {
        let pg_sys::TypeCacheEntry { btree_opf: family, btree_opintype: input, .. } =
            self.data_type.operators();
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

impl Relation {
    pub fn is_security_invoker_view(&self) -> bool {
        // SAFETY: a view's options, if it has any, are of this type.
        self.table().kind() == RelationKind::View
            && unsafe { self.data().rd_options.cast::<pg_sys::ViewOptions>().as_ref() }
                .is_some_and(|options| options.security_invoker)
    }
}
