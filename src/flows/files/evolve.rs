//! Making the changes that a [`Schema`] has planned. Event triggers carry them on to feeds and downstream flows.

use weir_core::sql::{list, sql};
use weir_files::ColumnType;

use super::schema::{OWN_COLUMNS, Schema, Slot, Standing};
use super::{Source, query};
use crate::catalog::{Binding, Dataset};
use crate::error::{Error, Result, SqlState, remark};
use crate::expectations;
use crate::flow::table;
use crate::pg::lock::Mode;
use crate::pg::{Column, Snapshot, Sql, Table, Type, transaction};

impl Schema {
    /// Plans those of the flow's own columns that are missing.
    pub fn plan_own_columns(&mut self, source: &Source) -> Result {
        for (at, (name, kind)) in OWN_COLUMNS.into_iter().enumerate() {
            match self.named(name).map(|at| &self.slots[at]) {
                None if at == 0 || source.options.has_metadata => {
                    _ = self.plan(name.to_owned(), kind, Standing::Declared)
                }
                Some(slot) if slot.known.kind != kind => {
                    let wanted = Column::new(name, Type::of_cells(kind).expect("a plain type"));
                    let message = format!(
                        "column \"{name}\" of {} must be of type {}",
                        self.landing,
                        wanted.type_label()
                    );
                    return Err(Error::new(SqlState::ERRCODE_DATATYPE_MISMATCH, message));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Says whether there was anything to do. No writer may be open.
    pub fn apply(&mut self, dataset: &Dataset, source: &Source) -> Result<bool> {
        let is_new = |slot: &&mut Slot| slot.column.is_none();
        let mut added = Vec::new();
        for slot in self.slots.iter_mut().filter(is_new) {
            let hint = self.hints.iter().find(|hint| hint.name == slot.known.name);
            let column = hint.cloned().unwrap_or_else(|| slot.inferred());
            added.push(sql!("ADD {}", column.declaration()));
            (slot.known.kind, slot.column) = (column.cell_type(), Some(column));
        }
        if !added.is_empty() {
            self.landing.alter(list(&added));
        }
        let changed: Vec<_> = (0..self.slots.len()).filter(|&at| self.slots[at].is_changed()).collect();
        if !added.is_empty() && source.query.is_some() && !self.state.is_deferred {
            query::bind(self, dataset, source, None)?;
        }
        for &at in &changed {
            if let Err(error) = self.retype(dataset, source, at, self.slots[at].inferred()) {
                self.keep_type(at, error);
            }
        }
        let outgrown = std::mem::take(&mut self.outgrown);
        for &at in &outgrown {
            // If that is refused, the values that don't fit are rescued.
            _ = self.retype(dataset, source, at, self.slots[at].stored().without_modifier());
        }
        Ok(!(added.is_empty() && changed.is_empty() && outgrown.is_empty()))
    }

    /// Changes nothing if the query, an expectation, a downstream flow or a user's view can't do with the new type.
    pub fn retype(&mut self, dataset: &Dataset, source: &Source, at: usize, column: Column) -> Result {
        let mut changed = self.clone();
        transaction::attempt(|| {
            let is_bound = source.query.is_some() && !self.state.is_deferred;
            let text = is_bound.then(|| query::set_aside(&self.flow));
            change_type(self.landing, self.slots[at].stored(), &column)?;
            let slot = &mut changed.slots[at];
            (slot.known.kind, slot.column) = (column.cell_type(), Some(column));
            if is_bound {
                query::bind(&mut changed, dataset, source, text)?;
            }
            if !(self.state.is_deferred || Binding::of(&self.flow).is_empty()) {
                let incoming = if is_bound { changed.flow.query } else { dataset.table }.columns();
                expectations::bind(dataset, &changed.flow, &incoming)?;
            }
            Ok(())
        })?;
        *self = changed;
        Ok(())
    }

    fn keep_type(&mut self, at: usize, cause: Error) {
        let slot = &mut self.slots[at];
        let (from, to) = (slot.stored().type_label(), slot.inferred().type_label());
        let kind = slot.stored().cell_type();
        if kind != ColumnType::Text {
            let message = format!("column \"{}\" stays {from}, though files call for {to}", slot.known.name);
            remark(message)
                .detail(format!("It cannot be changed: {}.", cause.message))
                .hint("The values that don't fit go to _rescued_data.")
                .warn();
        }
        (slot.known.kind, slot.known.standing, slot.is_stuck) = (kind, Standing::Inferred, true);
    }
}

/// Widens the column, or gives it any type at all while it holds nothing.
pub fn change_type(table: Table, stored: &Column, column: &Column) -> Result {
    let (from, to) = (stored.cell_type(), column.cell_type());
    let is_wider = stored.data_type == column.data_type || (from != to && from.widened(to) == Some(to));
    if is_wider && column.without_domain().modifier < 0 {
        table::retype(table, [column.clone()].into_iter());
        return Ok(());
    }
    let (name, ident) = (table.qualified(), column.ident());
    table.lock(Mode::AccessExclusive);
    let has_values = {
        let _latest = Snapshot::latest();
        Sql::new(sql!("SELECT EXISTS (SELECT FROM {name} WHERE pg_catalog.num_nonnulls({ident}) > 0)"))
            .unforced(table)
            .value()
    };
    if has_values {
        let message =
            format!("column \"{}\" of {table} holds values of type {}", stored.name, stored.type_label());
        return Err(Error::new(SqlState::ERRCODE_DATATYPE_MISMATCH, message));
    }
    let (declared, collation) = (column.type_name(), column.collate_clause());
    table.alter(sql!("ALTER {ident} TYPE {declared}{collation} USING NULL"));
    Ok(())
}
