//! Data types and columns.

use std::cell::RefCell;
use std::collections::BTreeSet;

use pgrx::pg_sys::{self, Oid};
use weir_core::sql::{Fragment, Ident, SqlText, list, sql};

use super::compat;
use super::memory::{from_server, to_server};

/// A data type, with how its values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub(super) oid: Oid,
    pub(super) length: i16,
    pub(super) by_value: bool,
}

impl Type {
    pub const BOOL: Self = Self { oid: pg_sys::BOOLOID, length: 1, by_value: true };
    pub const INT2: Self = Self { oid: pg_sys::INT2OID, length: 2, by_value: true };
    pub const INT4: Self = Self { oid: pg_sys::INT4OID, length: 4, by_value: true };
    pub const INT8: Self = Self { oid: pg_sys::INT8OID, length: 8, by_value: true };
    pub const FLOAT4: Self = Self { oid: pg_sys::FLOAT4OID, length: 4, by_value: true };
    pub const FLOAT8: Self = Self { oid: pg_sys::FLOAT8OID, length: 8, by_value: true };
    pub const OID: Self = Self { oid: pg_sys::OIDOID, length: 4, by_value: true };
    pub const REGCLASS: Self = Self { oid: pg_sys::REGCLASSOID, length: 4, by_value: true };
    pub const DATE: Self = Self { oid: pg_sys::DATEOID, length: 4, by_value: true };
    pub const TIME: Self = Self { oid: pg_sys::TIMEOID, length: 8, by_value: true };
    pub const TIMESTAMP: Self = Self { oid: pg_sys::TIMESTAMPOID, length: 8, by_value: true };
    pub const TIMESTAMPTZ: Self = Self { oid: pg_sys::TIMESTAMPTZOID, length: 8, by_value: true };
    pub const TID: Self = Self { oid: pg_sys::TIDOID, length: 6, by_value: false };
    pub const INTERVAL: Self = Self { oid: pg_sys::INTERVALOID, length: 16, by_value: false };
    pub const UUID: Self = Self { oid: pg_sys::UUIDOID, length: 16, by_value: false };
    pub const BOX: Self = Self { oid: pg_sys::BOXOID, length: 32, by_value: false };
    pub const NAME: Self = Self { oid: pg_sys::NAMEOID, length: pg_sys::NAMEDATALEN as i16, by_value: false };
    pub const NUMERIC: Self = Self { oid: pg_sys::NUMERICOID, length: -1, by_value: false };
    pub const BYTEA: Self = Self { oid: pg_sys::BYTEAOID, length: -1, by_value: false };
    pub const TEXT: Self = Self { oid: pg_sys::TEXTOID, length: -1, by_value: false };
    pub const VARCHAR: Self = Self { oid: pg_sys::VARCHAROID, length: -1, by_value: false };
    pub const BPCHAR: Self = Self { oid: pg_sys::BPCHAROID, length: -1, by_value: false };
    pub const RECORD: Self = Self { oid: pg_sys::RECORDOID, length: -1, by_value: false };
    pub const JSON: Self = Self { oid: pg_sys::JSONOID, length: -1, by_value: false };
    pub const JSONB: Self = Self { oid: pg_sys::JSONBOID, length: -1, by_value: false };

    pub fn of(oid: Oid) -> Self {
        let (mut length, mut by_value) = (0, false);
        // SAFETY: a catalog lookup, which raises an error for an unknown type.
        unsafe { pg_sys::get_typlenbyval(oid, &mut length, &mut by_value) };
        Self { oid, length, by_value }
    }

    pub(super) fn of_attribute(attribute: &pg_sys::FormData_pg_attribute) -> Self {
        Self { oid: attribute.atttypid, length: attribute.attlen, by_value: attribute.attbyval }
    }

    /// The type under any domains, or else itself.
    pub fn base(self) -> Self {
        self.base_and_modifier(-1).0
    }

    /// A domain's own modifier replaces `modifier`.
    fn base_and_modifier(self, mut modifier: i32) -> (Self, i32) {
        // SAFETY: a catalog lookup. A domain is stored as its base type is.
        let oid = unsafe { pg_sys::getBaseTypeAndTypmod(self.oid, &mut modifier) };
        (Self { oid, ..self }, modifier)
    }

    pub fn element(self) -> Option<Self> {
        // SAFETY: a catalog lookup.
        Self::if_valid(unsafe { pg_sys::get_element_type(self.oid) })
    }

    pub fn array(self) -> Option<Self> {
        // SAFETY: a catalog lookup.
        Self::if_valid(unsafe { pg_sys::get_array_type(self.oid) })
    }

    /// The type of a range's or a multirange's bounds.
    pub fn range_subtype(self) -> Option<Self> {
        // SAFETY: catalog lookups.
        unsafe {
            let range = Self::if_valid(pg_sys::get_multirange_range(self.oid)).unwrap_or(self);
            Self::if_valid(pg_sys::get_range_subtype(range.oid))
        }
    }

    fn if_valid(oid: Oid) -> Option<Self> {
        (oid != Oid::INVALID).then(|| Self::of(oid))
    }

    /// Whether the functions of `other` can safely read this type's values. Types that are passed by value need only
    /// have the same size, as such a value points to nothing.
    pub(super) fn is_readable_as(self, other: Self) -> bool {
        // A column of a domain asks this for each of its values, so the catalog's answers are kept.
        thread_local!(static READABLE: RefCell<BTreeSet<[u32; 2]>> = const { RefCell::new(BTreeSet::new()) });
        if (self.length, self.by_value) != (other.length, other.by_value) {
            return false;
        }
        let pair = [self.oid.to_u32(), other.oid.to_u32()];
        if self.by_value || self.oid == other.oid || READABLE.with_borrow(|known| known.contains(&pair)) {
            return true;
        }
        let is_readable = self.base().has_format_of(other.base());
        READABLE.with_borrow_mut(|known| known.extend(is_readable.then_some(pair)));
        is_readable
    }

    fn has_format_of(self, other: Self) -> bool {
        let is_string = |it| matches!(it, Self::TEXT | Self::VARCHAR | Self::BPCHAR | Self::JSON);
        let (explicit, mut function) = (pg_sys::CoercionContext::COERCION_EXPLICIT, Oid::INVALID);
        let relabel = pg_sys::CoercionPathType::COERCION_PATH_RELABELTYPE;
        // SAFETY: catalog lookups.
        let is_known_to_server = unsafe {
            pg_sys::IsBinaryCoercible(self.oid, other.oid)
                // A cast that runs no function, though it isn't implicit, as from `text` to `citext`.
                || pg_sys::find_coercion_pathway(other.oid, self.oid, explicit, &mut function) == relabel
                // A composite value names its own type.
                || (pg_sys::type_is_rowtype(self.oid) && pg_sys::type_is_rowtype(other.oid))
        };
        is_known_to_server
            || (is_string(self) && is_string(other))
            || self.element().zip(other.element()).is_some_and(|(own, others)| own.is_readable_as(others))
    }

    /// Whether `ORDER BY` and b-tree indexes accept it.
    pub fn is_sortable(self) -> bool {
        self.less_than() != Oid::INVALID
    }

    /// Whether it is one of the string types, or a domain over one.
    pub fn is_text(self) -> bool {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::TypeCategory(self.oid) as u8 == pg_sys::TYPCATEGORY_STRING }
    }

    pub fn is_integer(self) -> bool {
        self.widens_to(Self::INT8)
    }

    /// Whether it is a date or a timestamp, or a domain over one.
    pub fn is_time(self) -> bool {
        self.widens_to(Self::TIMESTAMPTZ)
    }

    pub fn is_built_in(self) -> bool {
        self.oid.to_u32() < pg_sys::FirstUnpinnedObjectId
    }

    /// Whether reading it from text runs only C code. A domain fails this, as any role can write its constraint.
    pub fn is_parsed_by_c(self) -> bool {
        // SAFETY: a catalog lookup.
        let kind = unsafe { pg_sys::get_typtype(self.element().unwrap_or(self).oid) as u8 };
        self.is_built_in() || [pg_sys::TYPTYPE_BASE, pg_sys::TYPTYPE_ENUM].contains(&kind)
    }

    /// Whether a table can have a column of it, unlike `record` or `unknown`.
    pub fn is_storable(self) -> bool {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::get_typtype(self.oid) as u8 != pg_sys::TYPTYPE_PSEUDO }
    }

    /// Whether an `INSERT` would take its values for a column of type `target`.
    pub fn is_assignable_to(self, target: Self) -> bool {
        self.can_become(target, pg_sys::CoercionContext::COERCION_ASSIGNMENT)
    }

    /// Whether the server turns it into `target` implicitly, as it does for a widening.
    pub fn widens_to(self, target: Self) -> bool {
        self.can_become(target, pg_sys::CoercionContext::COERCION_IMPLICIT)
    }

    pub fn casts_to(self, target: Self) -> bool {
        self.can_become(target, pg_sys::CoercionContext::COERCION_EXPLICIT)
    }

    fn can_become(self, target: Self, context: pg_sys::CoercionContext::Type) -> bool {
        // SAFETY: both pointers lead to one OID.
        unsafe { pg_sys::can_coerce_type(1, &self.oid, &target.oid, context) }
    }

    pub(super) fn less_than(self) -> Oid {
        // SAFETY: type cache entries are never freed.
        unsafe { (*pg_sys::lookup_type_cache(self.oid, pg_sys::TYPECACHE_LT_OPR as i32)).lt_opr }
    }
}

/// A column of a table, a query or a row set.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    pub name: String,
    pub data_type: Type,
    pub modifier: i32,
    pub collation: Oid,
}

impl Column {
    pub fn new(name: impl Into<String>, data_type: Type) -> Self {
        // SAFETY: a catalog lookup.
        let collation = unsafe { pg_sys::get_typcollation(data_type.oid) };
        Self { name: name.into(), data_type, modifier: -1, collation }
    }

    pub(super) fn of_attribute(attribute: &pg_sys::FormData_pg_attribute) -> Self {
        Self {
            // SAFETY: a name is NUL-terminated.
            name: unsafe { from_server(attribute.attname.data.as_ptr()) },
            data_type: Type::of_attribute(attribute),
            modifier: attribute.atttypmod,
            collation: attribute.attcollation,
        }
    }

    pub fn named(&self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    pub fn ident(&self) -> Ident<'_> {
        Ident(&self.name)
    }

    /// The column without its domain, whose constraints may change while old values stay.
    pub fn without_domain(&self) -> Self {
        let (data_type, modifier) = self.data_type.base_and_modifier(self.modifier);
        Self { data_type, modifier, ..self.clone() }
    }

    /// The column without its length, precision or scale.
    pub fn without_modifier(&self) -> Self {
        Self { modifier: -1, ..self.clone() }
    }

    pub fn has_type_of(&self, other: &Self) -> bool {
        (self.data_type, self.modifier, self.collation) == (other.data_type, other.modifier, other.collation)
    }

    /// The columns' names, with commas between them.
    pub fn list(columns: &[Self]) -> Fragment {
        list(columns.iter().map(Self::ident))
    }

    /// The type as a cast names it: `numeric(10,2)`. Callers compare it, so no setting changes it.
    pub fn type_name(&self) -> Fragment {
        let flags = (pg_sys::FORMAT_TYPE_TYPEMOD_GIVEN | pg_sys::FORMAT_TYPE_FORCE_QUALIFY) as u16;
        // SAFETY: reads a setting.
        let _unquoted = unsafe { pg_sys::quote_all_identifiers }.then(|| {
            let settings = super::session::keep_role();
            settings.set("quote_all_identifiers", "off");
            settings
        });
        // SAFETY: returns a string or raises an error.
        Fragment::from_server(unsafe {
            from_server(pg_sys::format_type_extended(self.data_type.oid, self.modifier, flags))
        })
    }

    /// The type as a message names it, with no schema that is on the search path.
    pub fn type_label(&self) -> String {
        // SAFETY: returns a string or raises an error.
        unsafe { from_server(pg_sys::format_type_with_typemod(self.data_type.oid, self.modifier)) }
    }

    /// ` COLLATE "C"`, or nothing for a type without collations.
    pub fn collate_clause(&self) -> Fragment {
        if self.collation == Oid::INVALID {
            return Fragment::default();
        }
        // The server leaves out a schema that is on the path, and the clause may be read under another path.
        let _system = super::session::become_system();
        // SAFETY: returns a string or raises an error.
        let name = unsafe { from_server(pg_sys::generate_collation_name(self.collation)) };
        sql!(" COLLATE {}", Fragment::from_server(name))
    }

    /// The column as `CREATE TABLE` declares it.
    pub fn declaration(&self) -> Fragment {
        sql!("{} {}{}", self.ident(), self.type_name(), self.collate_clause())
    }

    /// A NULL of this column's type and collation. It has no domain, as that might refuse NULL.
    pub fn null(&self) -> Fragment {
        sql!("NULL::{}{}", self.without_domain().type_name(), self.collate_clause())
    }

    /// `expression` as this column would store it: unlike a bare cast, it never cuts a string short.
    pub fn assign(&self, expression: impl SqlText) -> Fragment {
        let (base, mut value) = (self.without_domain(), Fragment::of(expression));
        let length_check = match base.data_type.oid {
            _ if base.modifier < 0 => None,
            pg_sys::VARCHAROID => Some("varchar"),
            pg_sys::BPCHAROID => Some("bpchar"),
            pg_sys::BITOID => Some("bit"),
            pg_sys::VARBITOID => Some("varbit"),
            _ => None,
        };
        if let Some(name) = length_check.map(Ident) {
            value = sql!("pg_catalog.{name}(({value})::pg_catalog.{name}, {}, false)", base.modifier);
        }
        sql!("({value})::{}{}", self.type_name(), self.collate_clause())
    }
}

/// # Safety
/// `desc` is a valid descriptor.
pub(super) unsafe fn attributes<'a>(
    desc: pg_sys::TupleDesc,
) -> impl Iterator<Item = &'a pg_sys::FormData_pg_attribute> {
    // SAFETY: the caller's promise, and the index is in range.
    unsafe { (0..(*desc).natts as usize).map(move |index| compat::attribute(desc, index)) }
}

/// # Safety
/// `desc` is a valid descriptor.
pub(super) unsafe fn type_at(desc: pg_sys::TupleDesc, index: usize) -> Type {
    // SAFETY: the caller's promise, and the index is checked.
    unsafe {
        assert!(index < (*desc).natts as usize, "a row has fewer columns than expected");
        Type::of_attribute(compat::attribute(desc, index))
    }
}

/// A descriptor of `columns`, in the current memory context.
pub(super) fn describe(columns: &[Column]) -> pg_sys::TupleDesc {
    // SAFETY: the descriptor has an entry for each column.
    unsafe {
        let desc = pg_sys::CreateTemplateTupleDesc(columns.len() as i32);
        for (number, column) in (1..).zip(columns) {
            let name = to_server(&column.name);
            pg_sys::TupleDescInitEntry(desc, number, name.as_ptr(), column.data_type.oid, column.modifier, 0);
            pg_sys::TupleDescInitEntryCollation(desc, number, column.collation);
        }
        desc
    }
}
