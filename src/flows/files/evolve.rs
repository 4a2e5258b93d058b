//! Changing the landing table's columns as the files need. Event triggers tell feeds and downstream flows.

use weir_core::sql::{Fragment, list, sql};
use weir_files::{ColumnType, Evolution};

use super::query;
use super::schema::{OWN_COLUMNS, RESCUED, Schema, TypeStatus};
use crate::catalog::Binding;
use crate::error::{Error, Result, SqlState, remark};
use crate::expectations;
use crate::pg::{Column, Query, Sql, Type, transaction};

impl Schema<'_> {
    /// Plans the missing ones among [`OWN_COLUMNS`], and checks the types of the others.
    pub fn plan_own_columns(&mut self) -> Result {
        for (name, kind) in OWN_COLUMNS {
            match self.named(name).map(|at| &self.slots[at]) {
                None if name == RESCUED || self.source.options.has_metadata => {
                    self.plan_column(name.to_owned(), kind, TypeStatus::Declared);
                }
                Some(slot) if slot.info.kind != kind => {
                    let wanted = Column::of_cells(name, kind).type_label();
                    let message = format!("column \"{name}\" of {} must be of type {wanted}", self.landing);
                    return Err(Error::new(SqlState::ERRCODE_DATATYPE_MISMATCH, message));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Adds and retypes columns as planned. Returns false if there was nothing to do. No writer may be open.
    pub fn apply(&mut self) -> Result<bool> {
        let mut added = Vec::new();
        for slot in self.slots.iter_mut().filter(|slot| slot.column.is_none()) {
            let hint = self.hints.iter().find(|hint| hint.name == slot.info.name);
            let column = hint.cloned().unwrap_or_else(|| slot.inferred());
            added.push(sql!("ADD {}", column.declaration()));
            slot.set_column(column);
        }
        if !added.is_empty() {
            self.landing.alter(list(&added));
        }
        let changed: Vec<_> = (0..self.slots.len()).filter(|&at| self.slots[at].needs_retype()).collect();
        if !added.is_empty() && self.has_bound_query() {
            query::bind(self, None)?;
        }
        for &at in &changed {
            if let Err(error) = self.retype(at, self.slots[at].inferred()) {
                self.keep_type(at, error);
            }
        }
        let outgrown = std::mem::take(&mut self.outgrown);
        for &at in &outgrown {
            // If that is refused, the values that don't fit are rescued.
            _ = self.retype(at, self.slots[at].stored().without_modifier());
        }
        Ok(!(added.is_empty() && changed.is_empty() && outgrown.is_empty()))
    }

    fn has_bound_query(&self) -> bool {
        self.source.query.is_some() && !self.state.is_deferred
    }

    /// Changes nothing if the query, an expectation, a downstream flow or a user's view can't take the new type.
    pub fn retype(&mut self, at: usize, column: Column) -> Result {
        let mut changed = self.clone();
        transaction::attempt(|| {
            let is_bound = self.has_bound_query();
            let text = is_bound.then(|| query::drop_view(&self.flow));
            query::change_type(self.landing, self.slots[at].stored(), &column)?;
            changed.slots[at].set_column(column);
            if is_bound {
                query::bind(&mut changed, text)?;
            }
            if !(self.state.is_deferred || Binding::of(&self.flow).is_empty()) {
                let incoming = if is_bound { changed.flow.query } else { self.dataset.table }.columns();
                expectations::bind(self.dataset, &changed.flow, &incoming)?;
            }
            Ok(())
        })?;
        *self = changed;
        Ok(())
    }

    /// Gives up on a planned change of type, with a warning.
    fn keep_type(&mut self, at: usize, cause: Error) {
        let slot = &mut self.slots[at];
        let (from, to) = (slot.stored().type_label(), slot.inferred().type_label());
        let kind = slot.stored().cell_type();
        if kind != ColumnType::Text {
            let message = format!("column \"{}\" stays {from}, though files call for {to}", slot.info.name);
            remark(message)
                .detail(format!("It cannot be changed: {}.", cause.message))
                .hint("The values that don't fit go to _rescued_data.")
                .warn();
        }
        (slot.info.kind, slot.info.status, slot.is_frozen) = (kind, TypeStatus::Inferred, true);
    }

    /// Uses the type that an export's file names for a field. A new column takes it as a hint, unless the user gave
    /// one. If a later file names another type, the column loses its length or precision.
    pub fn use_exported_type(&mut self, at: usize, name: &str) {
        let slot = &mut self.slots[at];
        let info = &mut slot.info;
        if let Some(stored) = &slot.column {
            let is_outgrown = info.exported_type.take_if(|it| it != name).is_some() && stored.modifier >= 0;
            self.outgrown.extend((is_outgrown && self.evolution == Evolution::AddColumns).then_some(at));
            return;
        }
        if let Some(hint) = self.hints.iter_mut().find(|it| it.name == info.name) {
            if info.exported_type.take_if(|it| it != name).is_some() {
                *hint = hint.without_modifier();
            }
            return;
        }
        // Inference finds these types anyway, and an inferred column can still be widened.
        let is_inferred = |it: &Column| {
            let kind = it.cell_type();
            (kind.can_widen() || kind == ColumnType::Text)
                && it.modifier < 0
                && Type::of_cells(kind) == Some(it.data_type)
        };
        if let Some(column) = trusted_type(name).filter(|it| !is_inferred(it)) {
            (info.status, info.exported_type) = (TypeStatus::Declared, Some(name.to_owned()));
            self.hints.push(column.named(&info.name));
        }
    }
}

/// Anyone may have written the file. So it may only name a type that the current role can use, that holds no OIDs of
/// another server, and that runs no code of another ordinary role.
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
    if name.len() >= 200 || name.contains('\0') {
        return None;
    }
    transaction::attempt(find).ok()?
}
