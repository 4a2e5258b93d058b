//! The list in parentheses after a table's name: columns, constraints and expectations.

use super::cursor::Cursor;
use super::syntax::VIOLATIONS;
use super::text::is_constraint;
use super::tokens::Class;
use super::{ErrorKind, Expectation, Result, Text, databricks};
use crate::sql::{Fragment, join};

#[derive(Default)]
pub struct Elements {
    /// The columns and constraints.
    pub elements: Vec<Text>,
    pub expectations: Vec<Expectation>,
    pub comments: Vec<(String, String)>,
}

pub fn parse(rest: &mut Cursor) -> Result<Elements> {
    let mut inside = rest.group()?;
    if inside.is_empty() { Ok(Elements::default()) } else { parse_bare(&mut inside) }
}

/// The list without its parentheses.
pub fn parse_bare(rest: &mut Cursor) -> Result<Elements> {
    let (mut all, mut names) = (Elements::default(), std::collections::HashSet::new());
    loop {
        let start = *rest;
        if sees_expectation(rest) {
            let expectation = expectation(rest)?;
            if !names.insert(expectation.name.clone()) {
                return Err(start.error(
                    ErrorKind::Syntax,
                    format!("expectation \"{}\" is given twice", expectation.name),
                ));
            }
            all.expectations.push(expectation);
        } else if is_constraint(rest) {
            all.elements.push(rest.until(ends_element).text("a constraint")?);
        } else {
            column(rest, &mut all)?;
        }
        // An expectation needs no comma before it.
        if !rest.eat(",") && !sees_expectation(rest) {
            return rest.expect_end("\",\" or \")\"").map(|()| all);
        }
    }
}

fn sees_expectation(rest: &Cursor) -> bool {
    matches!(rest.rest(), [first, _, third, ..] if first.is("CONSTRAINT") && third.is("EXPECT"))
}

fn ends_element(rest: &Cursor) -> bool {
    rest.sees(",") || sees_expectation(rest)
}

fn expectation(rest: &mut Cursor) -> Result<Expectation> {
    rest.expect("CONSTRAINT")?;
    let name = rest.word()?;
    rest.expect("EXPECT")?;
    let (condition, mut on_violation) = (rest.group()?.text("a condition")?, "warn");
    if rest.eat("ON") {
        rest.expect("VIOLATION")?;
        let action = VIOLATIONS.iter().find(|(_, words)| rest.eat(words));
        on_violation = action.ok_or_else(|| rest.expected("DROP ROW, FAIL UPDATE or QUARANTINE"))?.0;
    }
    Ok(Expectation { name, condition, on_violation: on_violation.to_owned() })
}

fn column(rest: &mut Cursor, all: &mut Elements) -> Result {
    let start = *rest;
    let name = rest.identifier().map_err(|_| rest.expected("a column or a constraint"))?;
    let mut parts = vec![Cursor { end: rest.at, ..start }.sql()?];
    if rest.is_databricks() && !rest.sees("COMMENT") {
        rest.eat(":");
        parts.extend(databricks::data_type(rest).map(Fragment::from_user));
    }
    let sees_comment = |it: &Cursor| matches!(it.rest(), [word, text, ..] if word.is("COMMENT") && text.class == Class::String);
    loop {
        let sees_mask = |it: &Cursor| it.is_databricks() && it.sees("MASK");
        parts.push(rest.until(|it| ends_element(it) || sees_comment(it) || sees_mask(it)).sql()?);
        rest.refuse(&[("MASK", "Grant the other columns, or a view.")])?;
        if !rest.eat("COMMENT") {
            break;
        }
        all.comments.push((name.clone(), rest.string()?));
    }
    parts.retain(|part| !part.is_empty());
    all.elements.push(Text(join(parts, " ")));
    Ok(())
}
