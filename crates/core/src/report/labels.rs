//! The small pieces of HTML that the page's parts share.

use super::html::{Html, Text, html};
use super::{Dataset, Outcome, RowCount, figures};

/// A name that is cut where it doesn't fit, and shown whole under the pointer.
pub fn name(text: &str) -> Html {
    html!("<bdi class='name' title='{0}'>{0}</bdi>", Text(text))
}

pub fn ago(seconds: f64) -> String {
    if seconds < 1.0 { "just now".to_owned() } else { format!("{} ago", figures::duration(seconds.round())) }
}

/// `1 row`, `95k rows`
pub fn count_of(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", figures::short_count(count), if count == 1 { "" } else { "s" })
}

impl RowCount {
    pub(super) fn label(self, format: impl Fn(u64) -> String) -> String {
        match self {
            Self::Counted(count) => format(count),
            Self::Estimated(count) => format!("~{}", format(count)),
        }
    }
}

impl Dataset {
    /// The CSS class that colours it.
    pub(super) fn tone(&self) -> &'static str {
        match self.status.as_str() {
            "failed" => "bad",
            "waiting" | "not preloaded" => "warn",
            "refreshing" => "busy",
            "scheduled" => "good",
            _ => "plain",
        }
    }

    pub(super) fn badge(&self) -> Html {
        html!("<span class='badge {}'>{}</span>", self.tone(), Text(&self.status))
    }

    pub(super) fn freshness(&self) -> String {
        self.age.map_or_else(|| "never".to_owned(), ago)
    }
}

impl Outcome {
    /// Also the CSS class that colours it.
    pub(super) fn name(self) -> &'static str {
        ["incremental", "full", "failed"][self as usize]
    }
}
