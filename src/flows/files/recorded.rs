//! Giving a new column the type that an export's files name for it.

use weir_core::sql::{Fragment, sql};
use weir_files::{ColumnType, Evolution};

use super::schema::{Schema, Standing};
use crate::pg::{Column, Query, Sql, Type, transaction};

impl Schema {
    /// It counts as a hint, unless the user has given one.
    pub fn take_recorded_type(&mut self, at: usize, name: &str) {
        let slot = &mut self.slots[at];
        let known = &mut slot.known;
        if let Some(stored) = &slot.column {
            let is_outgrown = known.recorded.take_if(|it| it != name).is_some() && stored.modifier >= 0;
            self.outgrown.extend((is_outgrown && self.evolution == Evolution::AddColumns).then_some(at));
            return;
        }
        if let Some(hint) = self.hints.iter_mut().find(|it| it.name == known.name) {
            if known.recorded.take_if(|it| it != name).is_some() {
                *hint = hint.without_modifier();
            }
            return;
        }
        // Inference comes to these by itself, and can then widen them.
        let is_inferred = |it: &Column| {
            let kind = it.cell_type();
            (kind.can_widen() || kind == ColumnType::Text)
                && it.modifier < 0
                && Type::of_cells(kind) == Some(it.data_type)
        };
        if let Some(column) = trusted_type(name).filter(|it| !is_inferred(it)) {
            (known.standing, known.recorded) = (Standing::Declared, Some(name.to_owned()));
            self.hints.push(column.named(&known.name));
        }
    }
}

/// A file is anyone's text. It may name only a type that the current role can use, that holds no OID of another
/// server, and that brings no code of another ordinary role with it.
fn trusted_type(name: &str) -> Option<Column> {
    let find = || {
        // `to_regtype` refuses whatever is more than a type's name.
        let is_usable =
            Sql::new("SELECT pg_catalog.has_type_privilege(pg_catalog.to_regtype($1), 'USAGE') IS TRUE");
        if !is_usable.bind(name).value::<bool>() {
            return Ok(None);
        }
        let column =
            Query::analyze(sql!("SELECT NULL::{}", Fragment::from_user(name)), "type")?.columns().remove(0);
        let is_plain = column.data_type.is_storable() && !column.type_name().starts_with("pg_catalog.reg");
        Ok((is_plain && column.data_type.is_trusted()).then_some(column))
    };
    Some(name)
        .filter(|it| it.len() < 200 && !it.contains('\0'))
        .and_then(|_| transaction::attempt(find).ok()?)
}
