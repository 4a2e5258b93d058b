//! A range of tokens, which the parser consumes from the front.
//!
//! Keywords are given as phrases, as in `"SEQUENCE BY"`. `sees` tests for one, `eat` consumes it if it is there, and
//! `expect` fails if it isn't.

use super::strings::databricks_string;
use super::tokens::{Class, Token, Tokens, string_value};
use super::{Dialect, Error, ErrorKind, Result};
use crate::sql::{Fragment, suffixed};

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub tokens: &'a Tokens<'a>,
    pub at: usize,
    pub end: usize,
}

impl Tokens<'_> {
    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { tokens: self, at: 0, end: self.list.len() }
    }
}

impl<'a> Cursor<'a> {
    pub fn is_databricks(&self) -> bool {
        self.tokens.dialect == Dialect::Databricks
    }

    pub fn is_empty(&self) -> bool {
        self.at >= self.end
    }

    pub fn rest(&self) -> &'a [Token<'a>] {
        &self.tokens.list[self.at..self.end]
    }

    pub fn peek(&self) -> Option<&'a Token<'a>> {
        self.rest().first()
    }

    /// The token before the next one, even if it is outside the range.
    pub fn previous(&self) -> Option<&'a Token<'a>> {
        self.tokens.list[..self.at].last()
    }

    pub fn sees(&self, phrase: &str) -> bool {
        let mut rest = self.rest().iter();
        phrase.split(' ').all(|word| rest.next().is_some_and(|token| token.is(word)))
    }

    pub fn sees_class(&self, class: Class) -> bool {
        self.peek().is_some_and(|token| token.class == class)
    }

    pub fn eat(&mut self, phrase: &str) -> bool {
        let is_there = self.sees(phrase);
        self.at += if is_there { phrase.split(' ').count() } else { 0 };
        is_there
    }

    /// Consumes the first of the phrases that comes next, if any does.
    pub fn eat_any<'p>(&mut self, phrases: &[&'p str]) -> Option<&'p str> {
        phrases.iter().copied().find(|phrase| self.eat(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Result {
        let missing = phrase.split(' ').position(|word| !self.eat(word));
        missing
            .map_or(Ok(()), |at| Err(self.expected(&phrase.split(' ').collect::<Vec<_>>()[at..].join(" "))))
    }

    pub fn expect_end(&self, expected: &str) -> Result {
        if self.is_empty() { Ok(()) } else { Err(self.expected(expected)) }
    }

    /// Consumes a token, or a whole group in brackets.
    pub fn skip(&mut self) {
        self.at = self.peek().map_or(self.at, |token| (token.last + 1).min(self.end));
    }

    /// Consumes and returns the tokens before the first position outside brackets at which `stops` is true.
    pub fn until(&mut self, mut stops: impl FnMut(&Self) -> bool) -> Self {
        let start = *self;
        while !self.is_empty() && !stops(self) {
            self.skip();
        }
        Self { end: self.at, ..start }
    }

    pub fn take_rest(&mut self) -> Self {
        self.until(|_| false)
    }

    /// Consumes a group in parentheses, and returns what is inside.
    pub fn group(&mut self) -> Result<Self> {
        let open = self
            .peek()
            .filter(|it| it.is("(") && it.last < self.end)
            .ok_or_else(|| self.expected("\"(\""))?;
        let inside = Self { at: self.at + 1, end: open.last, ..*self };
        self.skip();
        Ok(inside)
    }

    /// One or more items with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The ranges between the commas.
    pub fn items(mut self) -> Vec<Self> {
        self.list(|it| Ok(it.until(|it| it.sees(",")))).expect("any range is an item")
    }

    /// Like [`Self::list`], in parentheses.
    pub fn grouped<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut inside = self.group()?;
        let items = inside.list(item)?;
        inside.expect_end("\",\" or \")\"").map(|()| items)
    }

    /// A name, folded as the server folds it. Databricks ignores letter case even in quotes.
    pub fn word(&mut self) -> Result<String> {
        let token = self.peek().filter(|it| it.is_name() && it.raw != "\"\"" && it.raw != "``");
        let Token { class, raw, .. } = token.ok_or_else(|| self.expected("a name"))?;
        self.at += 1;
        Ok(match class {
            Class::Word => raw.to_ascii_lowercase(),
            _ if self.is_databricks() => raw[1..raw.len() - 1].replace("``", "`").to_ascii_lowercase(),
            _ => raw[1..raw.len() - 1].replace("\"\"", "\""),
        })
    }

    /// Like [`Self::word`], cut as the server cuts the names of tables and columns.
    pub fn identifier(&mut self) -> Result<String> {
        self.word().map(|word| suffixed(&word, ""))
    }

    pub fn string(&mut self) -> Result<String> {
        if self.is_databricks() {
            let start = *self;
            let (value, length) = databricks_string(self.rest()).ok_or_else(|| start.expected("a string"))?;
            self.at += length;
            return if value.contains('\0') { Err(start.expected("a string")) } else { Ok(value) };
        }
        let value = self.peek().filter(|it| it.class == Class::String).and_then(|it| string_value(it.raw));
        value.ok_or_else(|| self.expected("a string")).inspect(|_| self.at += 1)
    }

    /// The range as it is written, from its first token to its last.
    pub fn written(&self) -> &'a str {
        let ends = self.rest().first().zip(self.rest().last());
        ends.map_or("", |(first, last)| &self.tokens.source[first.start..last.end()])
    }

    /// Like [`Self::written`], for a range that the user wrote as SQL.
    pub fn verbatim(&self) -> Fragment {
        Fragment::from_user(self.written())
    }

    /// The spaces and comments before the next token.
    pub fn gap(&self) -> &'a str {
        let ends = self.previous().zip(self.tokens.list.get(self.at));
        ends.map_or("", |(previous, next)| &self.tokens.source[previous.end()..next.start])
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = self.tokens.list.get(self.at).map_or("the end of the script".to_owned(), |token| {
            format!("\"{}\"", token.raw.chars().take(40).collect::<String>())
        });
        self.error(ErrorKind::Syntax, format!("expected {what}, found {found}"))
    }

    pub fn unsupported(&self, what: &str) -> Error {
        self.error(ErrorKind::Unsupported, format!("{what} is not supported"))
    }

    /// Fails if one of these phrases comes next. Each is paired with the hint for its error.
    pub fn refuse(&self, phrases: &[(&str, &'static str)]) -> Result {
        let found = phrases.iter().find(|(phrase, _)| self.sees(phrase));
        found.map_or(Ok(()), |(phrase, hint)| Err(self.unsupported(phrase).hint(hint)))
    }

    /// Stores the value of the clause that starts here, or fails if `slot` has one already.
    pub fn set_once<T>(&self, slot: &mut Option<T>, clause: &str, value: T) -> Result {
        match slot.replace(value) {
            Some(_) => Err(self.error(ErrorKind::Syntax, format!("{clause} is given twice"))),
            None => Ok(()),
        }
    }

    pub fn error(&self, kind: ErrorKind, message: String) -> Error {
        let next = self.tokens.list.get(self.at).map(|token| token.start);
        Error::at(next.or(self.previous().map(Token::end)).unwrap_or(0), kind, message)
    }
}
