//! What a dry run does with an ordinary statement. It runs no query, because any query might call `nextval`, write a
//! file or reach another server, and a rollback undoes none of those.

use super::Dialect;
use super::clauses::take_with_data;
use super::cursor::Cursor;
use super::tokens::Tokens;
use crate::sql::{Fragment, sql};

const DEFINITIONS: &str = "CREATE ALTER DROP COMMENT GRANT REVOKE REASSIGN SECURITY IMPORT SET RESET";
const QUERIES: &str = "SELECT WITH VALUES TABLE ( INSERT UPDATE DELETE MERGE";

#[derive(Debug, PartialEq, Eq)]
pub enum DryRunAction {
    /// Run it, because later statements may need what it defines.
    Run,
    /// Run this statement instead, which checks it without reading or writing a row.
    Check(Fragment),
    Skip,
}

impl DryRunAction {
    pub fn of(sql: &Fragment) -> Self {
        let Ok(tokens) = Tokens::new(sql.as_str(), Dialect::Postgres) else { return Self::Skip };
        let mut statement = tokens.cursor();
        match statement.peek() {
            Some(_) if is_table_from_query(statement) => {
                take_with_data(&mut statement);
                Self::Check(sql!("{} WITH NO DATA", statement.verbatim()))
            }
            Some(first) if first.is_any(DEFINITIONS) => Self::Run,
            Some(first) if first.is_any(QUERIES) => Self::Check(sql!("EXPLAIN {sql}")),
            _ => Self::Skip,
        }
    }
}

fn is_table_from_query(mut rest: Cursor) -> bool {
    let creates = rest.eat("CREATE");
    while rest.eat_any(&["GLOBAL", "LOCAL", "TEMPORARY", "TEMP", "UNLOGGED"]).is_some() {}
    let creates_table = creates && rest.eat("TABLE");
    rest.until(|it| it.sees("AS"));
    creates_table && !rest.is_empty()
}
