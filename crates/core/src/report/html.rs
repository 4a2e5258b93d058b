//! Builds HTML from parts that are safe to put together, so that users' text stays text.
//!
//! [`html!`] works like `format!`, but takes only [`Safe`] parts. A `String` is not one, so text that nobody
//! escaped doesn't compile.

use std::fmt::{self, Display, Formatter};

use super::data::is_unprintable;

macro_rules! html {
    ($template:literal $(, $part:expr)* $(,)?) => {{
        use $crate::report::html::{Html, check};
        check(&weir_macros::captured_variables!($template));
        Html::from_checked_parts(format!($template $(, check(&$part))*))
    }};
}
pub(super) use html;

#[derive(Default)]
pub struct Html(String);

impl Html {
    /// Only for [`html!`].
    pub fn from_checked_parts(text: String) -> Self {
        Self(text)
    }

    pub fn concat(parts: impl IntoIterator<Item = Self>) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }

    /// The finished page. It is all ASCII, so no conversion of its encoding can harm it.
    pub fn into_ascii(self) -> String {
        let mut ascii = String::new();
        for character in self.0.chars() {
            match character {
                '\n' | '\t' | ' '..='~' => ascii.push(character),
                _ if is_unprintable(character) => ascii += "&#65533;",
                _ => ascii += &format!("&#{};", u32::from(character)),
            }
        }
        ascii
    }
}

impl Display for Html {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Any text, escaped for an element or a quoted attribute.
pub struct Text<T>(pub T);

impl<T: AsRef<str>> Display for Text<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        askama_escape::escape_html(f, self.0.as_ref())
    }
}

/// What holds no unescaped text of a user's.
pub trait Safe {}
impl Safe for Html {}
impl<T> Safe for Text<T> {}
impl Safe for &'static str {}
impl Safe for f64 {}
impl Safe for usize {}
// The variables that a template captures come as nested pairs.
impl Safe for () {}
impl<T: Safe, Others: Safe> Safe for (&T, Others) {}

pub fn check<T: Safe>(part: &T) -> &T {
    part
}
