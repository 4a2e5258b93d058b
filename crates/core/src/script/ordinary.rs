//! Statements that PostgreSQL runs. They pass as written, except for the clauses of tables that only Databricks has.

use super::clauses::option_name;
use super::cursor::Cursor;
use super::elements::{self, Elements};
use super::{Effect, Name, Ordinary, Properties, Result, dataset};
use crate::sql::{Fragment, Ident, join, list, sql};

const SUMMARY_LENGTH: usize = 60;

pub fn parse(statement: Cursor) -> Result<Ordinary> {
    refuse_unsupported(statement)?;
    let (mut rest, effect) = (statement, effect(statement));
    let (sql, table) =
        if effect == Effect::ReplacesTable || (rest.is_databricks() && rest.sees("CREATE TABLE")) {
            rest.until(|it| it.sees("TABLE"));
            create_table(rest).map(|(sql, table)| (Some(sql), Some(table)))?
        } else if let Some(altered) = alter_table(statement)? {
            altered
        } else if rest.is_databricks() && rest.eat("USE") {
            rest.refuse(&[("CATALOG", "Connect to the database that stands for it.")])?;
            rest.eat_any(&["SCHEMA", "DATABASE"]);
            let schema = rest.identifier()?;
            rest.expect_end("\";\"")?;
            (Some(sql!("SET LOCAL search_path = {}", Ident(&schema))), None)
        } else {
            (Some(statement.sql()?), None)
        };
    Ok(Ordinary { summary: summary(statement.written()), sql, effect, table })
}

fn refuse_unsupported(mut statement: Cursor) -> Result {
    let control = [
        "BEGIN",
        "START",
        "COMMIT",
        "END",
        "ROLLBACK",
        "ABORT",
        "SAVEPOINT",
        "RELEASE",
        "PREPARE TRANSACTION",
    ];
    statement.refuse(
        &control.map(|it| (it, "A script applies wholly or not at all, in its caller's transaction.")),
    )?;
    let redeclare = "Change its declaration, and apply that.";
    statement.refuse(&[("ALTER STREAMING TABLE", redeclare)])?;
    if statement.is_databricks() {
        statement.refuse(&[
            ("ALTER MATERIALIZED VIEW", redeclare),
            ("INSERT OVERWRITE", "Write TRUNCATE, and then INSERT."),
            ("COPY INTO", "Declare a streaming table that reads STREAM read_files."),
        ])?;
        // The server would accept any name with a dot as an extension's setting, and silently ignore it.
        let mut setting = statement;
        if setting.eat("SET") && setting.peek().is_some_and(|it| it.is_any("spark pipelines delta")) {
            let name = option_name(&mut { setting })?;
            return Err(setting.unsupported(&format!("setting \"{name}\"")));
        }
    }
    if statement.sees("\\") {
        return Err(statement.unsupported("a psql command").hint("The server reads the script."));
    }
    if statement.eat("COPY") {
        statement.until(|it| it.sees("FROM") || it.sees("TO"));
        statement.skip();
        statement
            .refuse(&["STDIN", "STDOUT"].map(|it| (it, "A script can't exchange rows with the client.")))?;
    }
    Ok(())
}

fn effect(mut statement: Cursor) -> Effect {
    if statement.eat_any(&["SET LOCAL", "SET SESSION", "SET", "RESET"]).is_some() {
        let context = ["search_path", "SCHEMA", "ROLE", "SESSION", "AUTHORIZATION", "ALL"];
        return statement.eat_any(&context).map_or(Effect::Defines, |_| Effect::SetsContext);
    }
    let effects: [(&[_], _); 3] = [
        (&["USE"], Effect::SetsContext),
        (&["CREATE OR REPLACE TABLE"], Effect::ReplacesTable),
        (&["CREATE", "COMMENT", "GRANT", "REVOKE", "ANALYZE", "DROP"], Effect::Defines),
    ];
    effects.iter().find(|(heads, _)| statement.eat_any(heads).is_some()).map_or(Effect::Other, |it| it.1)
}

fn create_table(mut rest: Cursor) -> Result<(Fragment, (Name, Properties))> {
    rest.expect("TABLE")?;
    let head = if rest.eat("IF NOT EXISTS") { "CREATE TABLE IF NOT EXISTS" } else { "CREATE TABLE" };
    let (name, mut properties) = (rest.name()?, Properties::default());
    let quoted = join(name.schema.iter().chain([&name.name]).map(|it| Ident(it)), ".");
    let mut parts = vec![head.into(), quoted];
    if rest.sees("(") {
        let start = rest;
        let Elements { elements, expectations, comments } = elements::parse(&mut rest)?;
        if !expectations.is_empty() {
            return Err(start.unsupported("EXPECT on an ordinary table").hint("Write CHECK."));
        }
        properties.column_comments = comments;
        parts.push(sql!("({})", list(elements)));
    }
    while dataset::property(&mut rest, &mut properties)? {}
    parts.push(rest.sql()?);
    Ok((join(parts, " "), (name, properties)))
}

/// The `sql` and the `table` of an [`Ordinary`].
type Altered = (Option<Fragment>, Option<(Name, Properties)>);

/// `None` for the forms that are PostgreSQL's own.
fn alter_table(mut rest: Cursor) -> Result<Option<Altered>> {
    if !rest.eat("ALTER TABLE") {
        return Ok(None);
    }
    let (mut table, mut properties) =
        (rest.until(|it| it.sees("SET") || it.sees("ADD")), Properties::default());
    let sql = if rest.sees("SET TBLPROPERTIES") {
        rest.skip();
        dataset::property(&mut rest, &mut properties)?;
        None
    } else if rest.is_databricks() && rest.eat_any(&["ADD COLUMNS", "ADD COLUMN"]).is_some() {
        let added =
            if rest.sees("(") { elements::parse(&mut rest)? } else { elements::parse_bare(&mut rest)? };
        properties.column_comments = added.comments;
        let additions = list(added.elements.iter().map(|it| sql!("ADD COLUMN {it}")));
        Some(sql!("ALTER TABLE {} {additions}", table.sql()?))
    } else {
        return Ok(None);
    };
    rest.expect_end("\";\"")?;
    let name = table.name()?;
    table.expect_end("SET or ADD").map(|()| Some((sql, Some((name, properties)))))
}

fn summary(statement: &str) -> String {
    let words = statement.split_whitespace().flat_map(|word| [" ", word]).skip(1);
    let mut letters = words.flat_map(str::chars);
    let start: String = letters.by_ref().take(SUMMARY_LENGTH).collect();
    if letters.next().is_some() { start + "..." } else { start }
}
