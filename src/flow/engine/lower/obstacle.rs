//! Why a query can't be maintained from its tables' changes.

use crate::volatility::Volatile;

/// The reason, as the end of a sentence that begins "The query".
pub struct Obstacle(pub String);

impl From<Volatile> for Obstacle {
    fn from(Volatile(reason): Volatile) -> Self {
        Self(reason)
    }
}

pub type Lowered<T> = Result<T, Obstacle>;

pub fn obstacle<T>(text: impl Into<String>) -> Lowered<T> {
    Err(Obstacle(text.into()))
}

pub const RELIES_ON_ORDER: &str =
    "relies on the order of a subquery's rows, instead of having ORDER BY where they are used";
