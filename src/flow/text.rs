//! Values as text: to be stored, or to be shown in an error.

use weir_core::text::comma_list;

use crate::pg::{Role, Value, session};

/// A value as text that reads the same under any settings.
pub fn exact_text(value: Value) -> String {
    let _exact = exact_text_settings();
    value.to_text()
}

/// Until the guard is dropped, values are given as text that reads the same under any settings.
pub fn exact_text_settings() -> session::Guard {
    let settings = session::become_role(Role::current());
    let fixed = [("DateStyle", "ISO"), ("IntervalStyle", "iso_8601"), ("extra_float_digits", "1")];
    fixed.into_iter().for_each(|(name, value)| settings.set(name, value));
    settings
}

/// `(id, name)=(1, lamp)`, for as many of the `names` as there are values.
pub fn show_row(names: &[&str], values: &[Value]) -> String {
    let shown = |value: &Value| value.to_text().chars().take(64).collect::<String>();
    format!("({})=({})", names[..values.len()].join(", "), comma_list(values.iter().map(shown)))
}
