//! The arguments of `read_files`, `cloud_files` and `write_files`.

use serde_json::Value;

use super::clauses::option_name;
use super::cursor::Cursor;
use super::tokens::Class;
use super::{ErrorKind, Files, Result, databricks_options};

/// Databricks has names of its own only for the options of reading.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Read,
    Write,
}

/// `path [, name => value ...]`.
pub fn arguments(mut arguments: Cursor, direction: Direction) -> Result<Files> {
    let mut files = Files { path: arguments.string()?, format: None, options: Default::default() };
    while arguments.eat(",") {
        option(&mut arguments, "=>", direction, &mut files)?;
    }
    arguments.expect_end("\",\" or \")\"").map(|()| files)
}

/// `path, format [, map(name, value, ...)]`
pub fn cloud_files(mut arguments: Cursor) -> Result<Files> {
    let path = arguments.string()?;
    arguments.expect(",")?;
    let mut files = Files { path, format: Some(arguments.string()?), options: Default::default() };
    if arguments.eat(",") && !arguments.eat("map ( )") {
        arguments.expect("map")?;
        arguments.grouped(|it| option(it, ",", Direction::Read, &mut files))?;
    }
    arguments.expect_end("\")\"").map(|()| files)
}

fn option(rest: &mut Cursor, separator: &str, direction: Direction, files: &mut Files) -> Result {
    let (start, name) = (*rest, option_name(rest)?);
    rest.expect(separator)?;
    let is_databricks = rest.is_databricks() && direction == Direction::Read;
    if name.eq_ignore_ascii_case("format")
        || (is_databricks && name.eq_ignore_ascii_case("cloudFiles.format"))
    {
        let format = rest.string()?;
        files.format.take_if(|former| former.eq_ignore_ascii_case(&format));
        return start.set_once(&mut files.format, "format", format);
    }
    let value = value(rest)?;
    let option = if is_databricks {
        databricks_options::file_option(&start, &name, value)?
    } else {
        Some((name, value))
    };
    let Some((name, value)) = option else { return Ok(()) };
    match files.options.insert(name.clone(), value.clone()) {
        Some(former) if former != value => {
            Err(start.error(ErrorKind::Syntax, format!("option \"{name}\" is given twice")))
        }
        _ => Ok(()),
    }
}

fn value(rest: &mut Cursor) -> Result<Value> {
    let start = *rest;
    if let Some(word) = rest.eat_any(&["true", "false"]) {
        Ok((word == "true").into())
    } else if rest.eat("NULL") {
        Ok(Value::Null)
    } else if rest.eat("ARRAY [") {
        let strings = if rest.sees("]") { Vec::new() } else { rest.list(Cursor::string)? };
        rest.expect("]").map(|()| strings.into())
    } else if let Some(number) = rest.peek().filter(|token| token.class == Class::Number) {
        rest.skip();
        number.raw.parse().map(Value::Number).map_err(|_| start.expected("a whole number"))
    } else {
        rest.string().map(Value::String).map_err(|_| rest.expected("a string, a number, true or false"))
    }
}
