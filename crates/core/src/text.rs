//! Text that is not SQL, such as a message.

use std::fmt::Display;

/// The items with commas between them.
pub fn comma_list(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
