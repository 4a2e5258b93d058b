//! Data types, columns, and the order of values.

use std::cell::UnsafeCell;
use std::cmp::Ordering;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid};
use weir_core::sql::Ident;

use super::memory::{Arena, from_server, to_server};
use super::{Value, compat};

/// A data type, with how its values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub(super) oid: Oid,
    pub(super) length: i16,
    pub(super) by_value: bool,
}

impl Type {
    pub const BOOL: Self = Self { oid: pg_sys::BOOLOID, length: 1, by_value: true };
    pub const INT4: Self = Self { oid: pg_sys::INT4OID, length: 4, by_value: true };
    pub const INT8: Self = Self { oid: pg_sys::INT8OID, length: 8, by_value: true };
    pub const FLOAT8: Self = Self { oid: pg_sys::FLOAT8OID, length: 8, by_value: true };
    pub const OID: Self = Self { oid: pg_sys::OIDOID, length: 4, by_value: true };
    pub const TIMESTAMPTZ: Self = Self { oid: pg_sys::TIMESTAMPTZOID, length: 8, by_value: true };
    pub const INTERVAL: Self = Self { oid: pg_sys::INTERVALOID, length: 16, by_value: false };
    pub const TEXT: Self = Self { oid: pg_sys::TEXTOID, length: -1, by_value: false };
    pub const VARCHAR: Self = Self { oid: pg_sys::VARCHAROID, length: -1, by_value: false };
    pub const TID: Self = Self { oid: pg_sys::TIDOID, length: 6, by_value: false };

    pub fn of(oid: Oid) -> Self {
        let (mut length, mut by_value) = (0, false);
        // SAFETY: a catalog lookup, which raises an error for an unknown type.
        unsafe { pg_sys::get_typlenbyval(oid, &mut length, &mut by_value) };
        Self { oid, length, by_value }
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

    /// Whether reading it from text runs no code that an ordinary role can write, as a domain's constraint is.
    pub fn is_parsed_by_c(self) -> bool {
        // SAFETY: catalog lookups.
        let kind = unsafe {
            let element = Some(pg_sys::get_element_type(self.oid)).filter(|&oid| oid != Oid::INVALID);
            pg_sys::get_typtype(element.unwrap_or(self.oid)) as u8
        };
        self.is_built_in() || [pg_sys::TYPTYPE_BASE, pg_sys::TYPTYPE_ENUM].contains(&kind)
    }

    /// The fields of a composite type, or of none.
    pub fn fields(self) -> Vec<Column> {
        super::Table::of_row_type(self).map_or_else(Vec::new, super::Table::columns)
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

    /// Whether the server turns it into `target` unasked, as it does for a widening.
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

    fn less_than(self) -> Oid {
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
        let mut modifier = self.modifier;
        // SAFETY: a catalog lookup.
        let oid = unsafe { pg_sys::getBaseTypeAndTypmod(self.data_type.oid, &mut modifier) };
        Self { data_type: Type { oid, ..self.data_type }, modifier, ..self.clone() }
    }

    /// The column without its length, precision or scale.
    pub fn without_modifier(&self) -> Self {
        Self { modifier: -1, ..self.clone() }
    }

    pub fn has_type_of(&self, other: &Self) -> bool {
        (self.data_type, self.modifier, self.collation) == (other.data_type, other.modifier, other.collation)
    }

    /// The type as a cast names it: `numeric(10,2)`. Callers compare it, so no setting changes it.
    pub fn type_name(&self) -> String {
        let flags = (pg_sys::FORMAT_TYPE_TYPEMOD_GIVEN | pg_sys::FORMAT_TYPE_FORCE_QUALIFY) as u16;
        // SAFETY: reads a setting.
        let _unquoted = unsafe { pg_sys::quote_all_identifiers }.then(|| {
            let settings = super::session::keep_role();
            settings.set("quote_all_identifiers", "off");
            settings
        });
        // SAFETY: returns a string or raises an error.
        unsafe { from_server(pg_sys::format_type_extended(self.data_type.oid, self.modifier, flags)) }
    }

    /// The type as a message names it, with no schema that is on the search path.
    pub fn type_label(&self) -> String {
        // SAFETY: returns a string or raises an error.
        unsafe { from_server(pg_sys::format_type_with_typemod(self.data_type.oid, self.modifier)) }
    }

    /// ` COLLATE "C"`, or nothing for a type without collations.
    pub fn collate_clause(&self) -> String {
        if self.collation == Oid::INVALID {
            return String::new();
        }
        // The server leaves out a schema that is on the path, and the clause may be read under another.
        let _system = super::session::become_system();
        // SAFETY: returns a string or raises an error.
        format!(" COLLATE {}", unsafe { from_server(pg_sys::generate_collation_name(self.collation)) })
    }

    /// The column as `CREATE TABLE` declares it.
    pub fn declaration(&self) -> String {
        format!("{} {}{}", self.ident(), self.type_name(), self.collate_clause())
    }

    /// A NULL of this column's type and collation, whatever constraints a domain has.
    pub fn null(&self) -> String {
        format!("NULL::{}{}", self.without_domain().type_name(), self.collate_clause())
    }

    /// `expression` as this column would store it: unlike a bare cast, it never cuts a string short.
    pub fn assign(&self, expression: &str) -> String {
        let base = self.without_domain();
        let checked_by = match base.data_type.oid {
            _ if base.modifier < 0 => None,
            pg_sys::VARCHAROID => Some("varchar"),
            pg_sys::BPCHAROID => Some("bpchar"),
            pg_sys::BITOID => Some("bit"),
            pg_sys::VARBITOID => Some("varbit"),
            _ => None,
        };
        let checked = checked_by.map_or_else(
            || expression.to_owned(),
            |name| {
                format!(
                    "pg_catalog.{0}(({expression})::pg_catalog.{0}, {1}, false)",
                    Ident(name),
                    base.modifier
                )
            },
        );
        format!("({checked})::{}{}", self.type_name(), self.collate_clause())
    }
}

impl Type {
    pub(super) fn of_attribute(attribute: &pg_sys::FormData_pg_attribute) -> Self {
        Self { oid: attribute.atttypid, length: attribute.attlen, by_value: attribute.attbyval }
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

/// Orders a column's values as `ORDER BY` does, with NULLs equal and last.
pub struct Comparator {
    support: Box<UnsafeCell<pg_sys::SortSupportData>>,
    data_type: Type,
    _memory: Arena,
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
        Some(Self { support, data_type: column.data_type, _memory: memory })
    }

    #[inline]
    pub fn compare(&self, left: Value, right: Value) -> Ordering {
        if left.is_null() || right.is_null() {
            return left.is_null().cmp(&right.is_null());
        }
        let (left, right) = (left.datum_as(self.data_type), right.datum_as(self.data_type));
        let support = self.support.get();
        // SAFETY: both datums are of the comparator's type.
        unsafe {
            let compare = (*support).comparator.expect("sort support has a comparator");
            pg_guard_ffi_boundary(|| compare(left, right, support)).cmp(&0)
        }
    }
}
