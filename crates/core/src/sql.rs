//! Building SQL from parts that are safe to put together, so that users' text stays text.
//!
//! [`sql!`] works like `format!`, but takes only parts that are [`SqlText`]. A `String` is not, so a name
//! that nobody quoted doesn't compile:
//!
//! ```
//! use weir_core::sql::{Ident, sql};
//! let column = String::from("a; DROP TABLE b");
//! assert_eq!(sql!("SELECT {}", Ident(&column)).as_str(), r#"SELECT "a; DROP TABLE b""#);
//! ```
//!
//! ```compile_fail,E0277
//! let column = String::from("a; DROP TABLE b");
//! weir_core::sql::sql!("SELECT {column}");
//! ```

use std::borrow::Cow;
use std::fmt::{self, Display, Formatter, Write};

#[doc(hidden)]
pub use weir_macros::captured_variables;

pub use crate::__sql as sql;

/// Like `format!`, but makes a [`Fragment`], and takes only parts that are [`SqlText`].
#[macro_export]
#[doc(hidden)]
macro_rules! __sql {
    ($template:literal $(, $part:expr)* $(,)?) => {{
        $crate::sql::check_variables($crate::sql::captured_variables!($template));
        $crate::sql::Fragment::from_checked_parts(format!($template $(, $crate::sql::check_part(&$part))*))
    }};
}

/// What displays as SQL in which every name and value is quoted.
#[diagnostic::on_unimplemented(
    note = "quote a name with `Ident` or a value with `Literal`, or bind the value"
)]
pub trait SqlText: Display {}

/// Text that is written in our source.
impl SqlText for &'static str {}
impl<T: SqlText> SqlText for &T {}
impl SqlText for &dyn SqlText {}

macro_rules! is_sql_text {
    ($($kind:ty),*) => { $(impl SqlText for $kind {})* };
}
is_sql_text!(
    Fragment,
    Ident<'_>,
    Literal<'_>,
    QualifiedName,
    bool,
    f64,
    i16,
    i32,
    i64,
    u8,
    u16,
    u32,
    u64,
    usize
);

/// A statement or a part of one, in which every name and value is quoted.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fragment(Cow<'static, str>);

impl Fragment {
    pub fn of(part: impl SqlText) -> Self {
        Self(part.to_string().into())
    }

    /// SQL that the server wrote, such as a deparsed expression or the name of a type.
    pub fn from_server(text: String) -> Self {
        Self(text.into())
    }

    /// SQL that a user gave us as SQL, such as a flow's query. It must run with that user's privileges only.
    pub fn from_user(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    #[doc(hidden)]
    pub fn from_checked_parts(text: String) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::ops::Deref for Fragment {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Display for Fragment {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<&'static str> for Fragment {
    fn from(text: &'static str) -> Self {
        Self(text.into())
    }
}

impl From<&Fragment> for Fragment {
    fn from(fragment: &Fragment) -> Self {
        fragment.clone()
    }
}

impl<T: SqlText> std::ops::AddAssign<T> for Fragment {
    fn add_assign(&mut self, part: T) {
        write!(self.0.to_mut(), "{part}").expect("a string takes any text");
    }
}

/// The nested pairs that [`captured_variables!`] makes, if all of the variables are [`SqlText`].
#[doc(hidden)]
pub trait CheckedVariables {}
impl CheckedVariables for () {}
impl<T: SqlText, Others: CheckedVariables> CheckedVariables for (&T, Others) {}

#[doc(hidden)]
pub fn check_variables(_: impl CheckedVariables) {}

#[doc(hidden)]
pub fn check_part<T: SqlText>(part: &T) -> &T {
    part
}

/// The longest name that the server keeps whole, in bytes.
const MAX_NAME_BYTES: usize = 63;

/// A name, always quoted.
#[derive(Clone, Copy, Debug)]
pub struct Ident<'a>(pub &'a str);

impl Display for Ident<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.replace('"', "\"\""))
    }
}

/// A string constant that reads the same whatever `standard_conforming_strings` is.
#[derive(Clone, Copy, Debug)]
pub struct Literal<'a>(pub &'a str);

impl Display for Literal<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "E'{}'", self.0.replace('\\', "\\\\").replace('\'', "''"))
    }
}

/// A schema-qualified name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QualifiedName {
    pub schema: String,
    pub name: String,
}

impl QualifiedName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }
}

impl Display for QualifiedName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", Ident(&self.schema), Ident(&self.name))
    }
}

/// The parts with `separator` between them.
pub fn join(parts: impl IntoIterator<Item: SqlText>, separator: &'static str) -> Fragment {
    let mut joined = Fragment::default();
    for (at, part) in parts.into_iter().enumerate() {
        joined += if at == 0 { "" } else { separator };
        joined += part;
    }
    joined
}

/// The parts with commas between them.
pub fn list(parts: impl IntoIterator<Item: SqlText>) -> Fragment {
    join(parts, ", ")
}

/// `stem` and `suffix` as one name, with the stem cut so that the server keeps the suffix.
pub fn suffixed(stem: &str, suffix: &str) -> String {
    let room = stem.floor_char_boundary(MAX_NAME_BYTES.saturating_sub(suffix.len()));
    format!("{}{suffix}", &stem[..room])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_stay_inside() {
        assert_eq!(QualifiedName::new("My\"s", "t").to_string(), r#""My""s"."t""#);
        assert_eq!(Literal(r"it's \").to_string(), r"E'it''s \\'");
    }

    #[test]
    fn a_fragment_is_made_of_quoted_parts() {
        let (table, columns) = (QualifiedName::new("s", "t"), list(["a", "b"].map(Ident)));
        let statement = sql!("SELECT {columns}, '{{x}}' FROM {table} LIMIT {}", 1 + 1);
        assert_eq!(statement.as_str(), r#"SELECT "a", "b", '{x}' FROM "s"."t" LIMIT 2"#);
    }

    #[test]
    fn a_long_stem_gives_way_to_its_suffix() {
        let name = suffixed(&"é".repeat(40), "_changes");
        assert_eq!(name, format!("{}_changes", "é".repeat(27)));
    }
}
