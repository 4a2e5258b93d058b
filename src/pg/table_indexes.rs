//! What indexes a table has.

use pgrx::pg_sys;

use super::lock::Mode;
use super::memory::from_server;
use super::{Relation, Table, Type, compat, nodes};
use crate::error::Result;

impl Relation {
    /// Whether an [`super::IndexProbe`] would find an index that begins with `columns`.
    pub fn has_index_on(&self, columns: &[&str]) -> Result<bool> {
        Ok(self.index_on(&self.fields(columns)?).is_some())
    }

    /// A valid b-tree without a condition that begins with `fields`, each in its default ascending order.
    pub(super) fn index_on(&self, fields: &[(usize, Type)]) -> Option<Relation> {
        // SAFETY: the relations are open, and each array has an entry for each key column.
        self.full_indexes().find(|index| unsafe {
            let (data, numbers) = (index.data(), key_numbers(index));
            let matches = |(at, &(field, data_type)): (usize, &(usize, Type))| {
                let family =
                    pg_sys::lookup_type_cache(data_type.oid, pg_sys::TYPECACHE_BTREE_OPFAMILY as i32);
                numbers.get(at) == Some(&(field as i16 + 1))
                    && *data.rd_opfamily.add(at) == (*family).btree_opf
                    && *data.rd_indcollation.add(at)
                        == compat::attribute(self.data().rd_att, field).attcollation
                    && *data.rd_indoption.add(at) == 0
            };
            (*data.rd_rel).relam == pg_sys::BTREE_AM_OID && fields.iter().enumerate().all(matches)
        })
    }

    pub fn primary_key(&self) -> Vec<String> {
        let index = self.full_indexes().find(|index| definition(index).indisprimary);
        index.iter().flat_map(key_numbers).filter_map(|number| self.column_name(number)).collect()
    }

    /// The columns that unique indexes and exclusion constraints cover. `None` if one has an expression or a condition.
    pub fn unique_columns(&self) -> Option<Vec<String>> {
        let unique =
            self.indexes().filter(|index| definition(index).indisunique || definition(index).indisexclusion);
        let numbers = unique.flat_map(|index| if is_partial(&index) { vec![0] } else { key_numbers(&index) });
        numbers.map(|number| self.column_name(number)).collect()
    }

    pub fn leading_index_columns(&self) -> Vec<String> {
        self.full_indexes().filter_map(|index| self.column_name(key_numbers(&index)[0])).collect()
    }

    fn indexes(&self) -> impl Iterator<Item = Relation> + use<> {
        // SAFETY: the relation is open.
        let oids: Vec<_> = unsafe { nodes::oids(pg_sys::RelationGetIndexList(self.raw())) }.collect();
        oids.into_iter().map(|oid| Table(oid).open(Mode::AccessShare))
    }

    /// Those that have an entry for every row.
    pub(super) fn full_indexes(&self) -> impl Iterator<Item = Relation> + use<> {
        self.indexes().filter(|index| definition(index).indisvalid && !is_partial(index))
    }

    pub(super) fn column_name(&self, number: i16) -> Option<String> {
        let attribute = self.attributes().into_iter().find(|attribute| attribute.attnum == number)?;
        // SAFETY: a name is NUL-terminated.
        Some(unsafe { from_server(attribute.attname.data.as_ptr()) })
    }
}

fn definition(index: &Relation) -> &pg_sys::FormData_pg_index {
    // SAFETY: an open index has its catalog row.
    unsafe { &*index.data().rd_index }
}

fn is_partial(index: &Relation) -> bool {
    // SAFETY: the index is open.
    unsafe { !pg_sys::RelationGetIndexPredicate(index.raw()).is_null() }
}

/// The attribute number of each key column, and 0 for an expression.
pub(super) fn key_numbers(index: &Relation) -> Vec<i16> {
    // SAFETY: the row has a number for each key column.
    unsafe { definition(index).indkey.values.as_slice(definition(index).indnkeyatts as usize).to_vec() }
}
