//! The tables that a query reads, which become the plan's sources.

use weir_core::sql::Fragment;
use weir_core::view::{Rel, Source};

use super::obstacle::{Lowered, obstacle};
use super::scope::{Scope, Wanted};
use crate::pg::lock::Mode;
use crate::pg::query_tree::Entry;
use crate::pg::{Relation, RelationKind};

impl Scope<'_> {
    /// The rules read tables and their changes directly, as the flow's owner. That must be allowed, and must show the
    /// same rows as the query would see.
    pub fn require_readable(&self, relation: &Relation, wanted: &Wanted) -> Lowered<()> {
        let table = relation.table();
        if table.require_select(names(relation, wanted).iter().map(String::as_str)).is_err() {
            return obstacle(format!("reads {table}, which its owner may not select from directly"));
        }
        if table.is_filtered() {
            return obstacle(format!("reads {table}, which has row security"));
        }
        if let Some(owner) = self.view_owner.filter(|&owner| !table.shows_all_rows_to(owner)) {
            return obstacle(format!(
                "reads {table} through a view of {}, who may not see all of it",
                owner.name()
            ));
        }
        Ok(())
    }

    pub fn table(&self, entry: Entry, relation: &Relation, wanted: &Wanted) -> Lowered<Rel> {
        let (table, names) = (relation.table(), names(relation, wanted));
        if table.kind() == RelationKind::ForeignTable {
            return obstacle(format!("reads the foreign table {table}"));
        }
        if entry.is_sampled() {
            return obstacle("uses TABLESAMPLE");
        }
        if !entry.includes_children() && table.with_descendants(Mode::AccessShare).len() > 1 {
            return obstacle(format!("reads ONLY {table}, without its children"));
        }
        let sources = &mut *self.lowering.sources.borrow_mut();
        let at = sources.iter().position(|(known, _)| *known == table).unwrap_or_else(|| {
            let (name, key) = (Fragment::of(table.qualified()), relation.primary_key());
            sources.push((table, Source { name, columns: Vec::new(), key, rows: table.estimated_rows() }));
            sources.len() - 1
        });
        let known = &mut sources[at].1.columns;
        known.extend(names.iter().filter(|name| !known.contains(name)).cloned().collect::<Vec<_>>());
        Ok(self.builder.table(at, wanted.iter().map(|(_, column)| column.clone()).zip(names).collect()))
    }
}

fn names(relation: &Relation, wanted: &Wanted) -> Vec<String> {
    let columns = relation.numbered_columns();
    let column = |at: i16| &columns.iter().find(|(number, _)| *number == at).expect("a column in use").1;
    wanted.iter().map(|(at, _)| column(*at).name.clone()).collect()
}
