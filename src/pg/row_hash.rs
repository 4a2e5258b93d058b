//! Hashing values by how they are stored, and finding the index that a table has on such a hash.

use pgrx::pg_sys::{self, NodeTag};

use super::lock::Mode;
use super::memory::from_server;
use super::table_indexes::key_numbers;
use super::types::type_at;
use super::{Relation, Table, Tuple, Value, nodes};

/// The body of `weir_internal.row_hash`. One integer is its own hash, so rows that are near stay near.
#[inline]
pub fn row_hash<'a>(values: impl Iterator<Item = Value<'a>>) -> i64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mix = |hash: u64, word: u64| (hash ^ hash >> 32).wrapping_mul(ODD).wrapping_add(word);
    let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let hash = values.fold(0, |hash, value| match value {
        _ if value.is_null() => mix(hash, ODD),
        _ if value.data_type().by_value => mix(hash, value.significant_bits()),
        _ => value.bytes().chunks(8).map(word).fold(hash, mix),
    });
    hash as i64
}

/// Hashes some columns of a table's rows, each by itself.
pub struct ColumnHasher {
    indexes: Vec<usize>,
}

impl ColumnHasher {
    pub fn new(table: Table, names: &[String]) -> Self {
        let columns = table.open(Mode::Held).numbered_columns();
        let find = |name: &String| columns.iter().find(|(_, column)| column.name == *name);
        Self { indexes: names.iter().filter_map(find).map(|(number, _)| *number as usize - 1).collect() }
    }

    /// `None` for NULL.
    pub fn digest(&self, tuple: Tuple) -> Vec<Option<i64>> {
        // SAFETY: the tuple's slot keeps its descriptor.
        let value = |&at: &usize| tuple.value(at, unsafe { type_at((*tuple.slot).tts_tupleDescriptor, at) });
        self.indexes.iter().map(value).map(|it| (!it.is_null()).then(|| row_hash([it].into_iter()))).collect()
    }
}

/// An index on `weir_internal.row_hash(columns)`.
pub struct RowHashIndex {
    pub index: Table,
    pub columns: Vec<String>,
}

impl Relation {
    pub fn row_hash_index(&self) -> Option<RowHashIndex> {
        // SAFETY: the index is open, and the server gives us our own copy of its expressions.
        self.full_indexes().find_map(|index| unsafe {
            let expression = nodes::pointers(pg_sys::RelationGetIndexExpressions(index.raw())).next()?;
            let call = nodes::downcast::<pg_sys::FuncExpr>(expression, NodeTag::T_FuncExpr)?;
            let schema = from_server(pg_sys::get_namespace_name(pg_sys::get_func_namespace(call.funcid)));
            let is_ours =
                schema == "weir_internal" && from_server(pg_sys::get_func_name(call.funcid)) == "row_hash";
            let is_plain = (*index.data().rd_rel).relam == pg_sys::BTREE_AM_OID && key_numbers(&index) == [0];
            let column = |argument| {
                self.column_name(nodes::downcast::<pg_sys::Var>(argument, NodeTag::T_Var)?.varattno)
            };
            let columns = nodes::pointers(call.args).map(column).collect::<Option<_>>()?;
            (is_ours && is_plain).then(|| RowHashIndex { index: index.table(), columns })
        })
    }
}
