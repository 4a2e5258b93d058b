//! Finding the NULLs that a query has put where a domain stands, which the server doesn't check.

use pgrx::pg_sys;

use super::types::type_at;
use super::{Column, Row, Table, Type, Value};

impl Type {
    /// The fields of a composite type. Other types have none.
    pub fn fields(self) -> Vec<Column> {
        Table::of_row_type(self).map_or_else(Vec::new, Table::columns)
    }

    /// Whether it is a domain, or has one among its elements or fields at any depth.
    pub fn holds_domain(self) -> bool {
        let holds = |it: &Column| it.data_type.holds_domain();
        !self.is_built_in()
            && (self.base() != self
                || self.element().is_some_and(Self::holds_domain)
                || self.fields().iter().any(holds))
    }
}

impl Value<'_> {
    /// Adds to `found` each domain that has a NULL in this value: the value itself, an element or a field.
    /// It allocates in the server's current memory context.
    pub fn find_null_domains(self, data_type: Type, found: &mut Vec<Type>) {
        let (base, datum) = (data_type.base(), self.datum_as(data_type));
        if self.is_null() {
            found.extend((base != data_type && !found.contains(&data_type)).then_some(data_type));
        } else if let Some(element) = base.element().filter(|it| it.holds_domain()) {
            // SAFETY: a domain's values are those of its base type.
            let items: Vec<Row> = unsafe { Self::new(datum, false, base) }.get();
            items.iter().for_each(|item| item.value(0).find_null_domains(element, found));
        } else if let Some(table) = Table::of_row_type(base) {
            // The value may be of another composite type, so its fields are read as its own header describes them.
            // SAFETY: the datum is a row, whose header names its type.
            let (row, desc) = unsafe {
                let row: pg_sys::HeapTupleHeader = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast();
                let own = (*row).t_choice.t_datum;
                (row, pg_sys::lookup_rowtype_tupdesc_copy(own.datum_typeid, own.datum_typmod))
            };
            for (number, field) in table.open(super::lock::Mode::AccessShare).numbered_columns() {
                let mut is_null = false;
                // SAFETY: `desc` describes the row, and `type_at` checks that it has this field.
                let value = unsafe {
                    let own_type = type_at(desc, number as usize - 1);
                    Self::new(pg_sys::GetAttributeByNum(row, number, &mut is_null), is_null, own_type)
                };
                value.find_null_domains(field.data_type, found);
            }
        }
    }
}
