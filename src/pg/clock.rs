//! Points in time.

use pgrx::pg_sys;
use serde::{Deserialize, Serialize};

use super::{Type, Value};

/// A `timestamptz`: microseconds since 2000.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn now() -> Self {
        // SAFETY: reads the system clock.
        Self(unsafe { pg_sys::GetCurrentTimestamp() })
    }
}

impl std::fmt::Display for Timestamp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&Value::timestamp(*self).to_text())
    }
}

impl Value<'_> {
    pub const fn timestamp(value: Timestamp) -> Self {
        Self::word(Type::TIMESTAMPTZ, value.0 as u64, false)
    }
}
