//! Splits SQL into tokens. Each knows its offset, and each opening bracket knows its closing one.

use sqlparser::tokenizer::{Location, Token as Lexed, Tokenizer};

use super::{Error, ErrorKind, Result};

/// How deep parentheses and brackets may be nested.
pub const MAX_NESTING: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    Databricks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Word,
    QuotedName,
    String,
    Number,
    Symbol,
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub class: Class,
    pub raw: &'a str,
    pub start: usize,
    pub line: usize,
    /// For an opening bracket, the index of the closing one. For any other token, its own index.
    pub last: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.raw.len()
    }

    /// Quotes are part of `raw`, so no string or quoted name is a keyword.
    pub fn is(&self, keyword: &str) -> bool {
        self.raw.eq_ignore_ascii_case(keyword)
    }

    pub fn is_any(&self, keywords: &str) -> bool {
        keywords.split(' ').any(|keyword| self.is(keyword))
    }

    pub fn is_name(&self) -> bool {
        matches!(self.class, Class::Word | Class::QuotedName)
    }
}

pub struct Tokens<'a> {
    pub source: &'a str,
    pub dialect: Dialect,
    pub list: Vec<Token<'a>>,
}

impl<'a> Tokens<'a> {
    /// Leaves out spaces and comments.
    pub fn new(source: &'a str, dialect: Dialect) -> Result<Self> {
        let masked = mask(source);
        let mut offsets = Offsets { rest: &masked, offset: 0, location: Location::new(1, 1) };
        let lexed = Tokenizer::new(&Rules(dialect), &masked).tokenize_with_location().map_err(|error| {
            let message = error.message.to_lowercase().replace("eof", "the end of the script");
            Error::at(offsets.of(error.location), ErrorKind::Syntax, message)
        })?;
        let (mut list, mut open) = (Vec::<Token>::new(), Vec::new());
        for token in &lexed {
            let Some(class) = classify(&token.token) else { continue };
            let (start, end) = (offsets.of(token.span.start), offsets.of(token.span.end));
            let (raw, line, last) =
                (source[start..end].trim_ascii_end(), token.span.start.line as usize, list.len());
            let refuse = |kind, message| Err(Error::at(start, kind, message));
            match raw {
                "(" | "[" if open.len() == MAX_NESTING => {
                    return refuse(
                        ErrorKind::Limit,
                        format!("parentheses can be nested at most {MAX_NESTING} deep"),
                    );
                }
                "(" | "[" => open.push(last),
                ")" | "]" => match open.pop() {
                    Some(at) if closer(list[at].raw) == raw => list[at].last = last,
                    Some(at) => {
                        return refuse(
                            ErrorKind::Syntax,
                            format!("expected \"{}\", found \"{raw}\"", closer(list[at].raw)),
                        );
                    }
                    None => return refuse(ErrorKind::Syntax, format!("\"{raw}\" closes nothing")),
                },
                _ => {}
            }
            list.push(Token { class, raw, start, line, last });
        }
        if let Some(Token { raw, start, .. }) = open.pop().map(|at| list[at]) {
            let message = format!("expected a \"{}\" to close this \"{raw}\"", closer(raw));
            return Err(Error::at(start, ErrorKind::Syntax, message));
        }
        Ok(Self { source, dialect, list })
    }
}

fn closer(opener: &str) -> &'static str {
    if opener == "(" { ")" } else { "]" }
}

fn classify(token: &Lexed) -> Option<Class> {
    Some(match token {
        Lexed::Whitespace(_) => return None,
        Lexed::Word(word) if word.quote_style.is_some() => Class::QuotedName,
        Lexed::Word(_) => Class::Word,
        Lexed::Number(..) => Class::Number,
        Lexed::SingleQuotedString(_)
        | Lexed::DoubleQuotedString(_)
        | Lexed::EscapedStringLiteral(_)
        | Lexed::DollarQuotedString(_) => Class::String,
        _ => Class::Symbol,
    })
}

/// The value of a PostgreSQL string constant. `None` if an escape in it gives no character.
pub fn string_value(raw: &str) -> Option<String> {
    match Tokenizer::new(&Rules(Dialect::Postgres), raw).tokenize().ok()?.pop()? {
        Lexed::SingleQuotedString(value) | Lexed::EscapedStringLiteral(value) => Some(value),
        Lexed::DollarQuotedString(quoted) => Some(quoted.value),
        _ => None,
    }
}

/// Replaces the characters that sqlparser would refuse, or read otherwise than PostgreSQL does: those in `(a)._b`, in
/// `E'\xc3\xa9'`, a lone carriage return that ends a comment, and an operator that a comment follows, as in `a |/* */ b`.
/// No offset changes.
fn mask(source: &str) -> String {
    let mut bytes = source.as_bytes().to_vec();
    for at in 1..bytes.len() {
        match (bytes[at - 1], bytes[at]) {
            (b'.', b'_') | (b'\\', b'x' | b'u' | b'U' | b'0'..=b'7') => bytes[at] = b'z',
            (b'\r', next) if next != b'\n' => bytes[at - 1] = b'\n',
            (b'|' | b'#' | b'@' | b'?' | b'<', _)
                if matches!(bytes[at..], [b'-', b'-', ..] | [b'/', b'*', ..]) =>
            {
                bytes[at - 1] = b'+'
            }
            _ => {}
        }
    }
    String::from_utf8(bytes).expect("only ASCII has changed")
}

/// Turns lines and columns into byte offsets in one pass, so they must be asked for in order.
struct Offsets<'a> {
    rest: &'a str,
    offset: usize,
    location: Location,
}

impl Offsets<'_> {
    fn of(&mut self, wanted: Location) -> usize {
        while let Some(next) = self.rest.chars().next().filter(|_| self.location < wanted) {
            let Location { line, column } = self.location;
            self.location =
                if next == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
            (self.rest, self.offset) = (&self.rest[next.len_utf8()..], self.offset + next.len_utf8());
        }
        self.offset
    }
}

/// Tells sqlparser only where names, strings and comments end. Its own dialects also refuse some operators, which is
/// the server's job.
#[derive(Debug)]
struct Rules(Dialect);

impl sqlparser::dialect::Dialect for Rules {
    fn is_identifier_start(&self, it: char) -> bool {
        it.is_ascii_alphabetic() || it == '_' || !it.is_ascii()
    }

    fn is_identifier_part(&self, it: char) -> bool {
        self.is_identifier_start(it) || it.is_ascii_digit() || it == '$'
    }

    fn is_delimited_identifier_start(&self, it: char) -> bool {
        it == if self.0 == Dialect::Postgres { '"' } else { '`' }
    }

    fn supports_nested_comments(&self) -> bool {
        true
    }

    fn supports_string_escape_constant(&self) -> bool {
        self.0 == Dialect::Postgres
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        self.0 == Dialect::Databricks
    }
}
