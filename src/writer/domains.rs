//! Refusing NULLs that a domain rejects. A query can produce one, as by an outer join, and the table's dump would
//! then fail to restore.

use weir_core::sql::{Fragment, sql};

use crate::error::{Error, Result, SqlState};
use crate::pg::{self, Column, Sql, Table, Type, Value, transaction};

/// Tries a cast, because a `CHECK` constraint can reject NULL just as `NOT NULL` does.
pub fn rejects_null(domain: &Fragment) -> bool {
    let cast = transaction::attempt(|| Ok(Sql::new(sql!("SELECT NULL::{domain}")).run()));
    cast.is_err()
}

pub struct NullCheck {
    table: Table,
    /// The columns whose types contain a domain, each with its position in a row.
    columns: Vec<(usize, Column)>,
    /// The domains for which a NULL has been seen. Each is tested only once.
    seen: Vec<Type>,
}

impl NullCheck {
    /// `None` if there is nothing to check.
    pub fn of(table: Table, columns: &[Column]) -> Option<Self> {
        let holding = columns.iter().enumerate().filter(|(_, column)| column.data_type.holds_domain());
        let columns: Vec<_> = holding.map(|(at, column)| (at, column.clone())).collect();
        (!columns.is_empty()).then_some(Self { table, columns, seen: Vec::new() })
    }

    pub fn check(&mut self, values: &[Value]) -> Result {
        for (at, column) in &self.columns {
            let known = self.seen.len();
            pg::with_scratch_memory(|| values[*at].find_null_domains(column.data_type, &mut self.seen));
            let mut new = self.seen[known..].iter().map(|&domain| Column::new("", domain).type_name());
            if let Some(domain) = new.find(rejects_null) {
                let message = format!(
                    "column \"{}\" of {} would hold a null of domain {domain}",
                    column.name, self.table
                );
                return Err(Error::new(SqlState::ERRCODE_NOT_NULL_VIOLATION, message)
                    .detail("The domain rejects it, so a dump of the table would not restore.")
                    .hint("In the query, use a type without that domain, or leave the null out."));
            }
        }
        Ok(())
    }
}
