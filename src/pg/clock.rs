//! Points in time, and time zones.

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

/// From 1970 to 2000.
const EPOCH_SECONDS: i64 = 946_684_800;

/// One of the server's own time zones, so that a schedule and SQL agree on what time it is.
#[derive(Clone, Copy)]
pub struct TimeZone(*const pg_sys::pg_tz);

impl TimeZone {
    /// Takes the names that `SET TIME ZONE` does. It needs no transaction.
    pub fn named(name: &str) -> Option<Self> {
        let name = std::ffi::CString::new(name).ok().filter(|name| !name.is_empty())?;
        // SAFETY: returns null, or a zone that the process keeps for good.
        let zone = unsafe { pg_sys::pg_tzset(name.as_ptr()) };
        (!zone.is_null()).then_some(Self(zone))
    }

    /// Its seconds east of UTC at `time`, which is in seconds since 2000.
    pub fn utc_offset(&self, time: i64) -> i64 {
        // SAFETY: the zone is valid, and the result is null or a static struct.
        let local = unsafe { pg_sys::pg_localtime(&(time + EPOCH_SECONDS), self.0).as_ref() };
        local.map_or(0, |local| local.tm_gmtoff)
    }
}
