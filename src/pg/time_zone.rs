//! The server's own time zones, so that a schedule and SQL agree on what time it is.

use pgrx::pg_sys;

/// From 1970 to 2000.
const EPOCH_SECONDS: i64 = 946_684_800;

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
