//! Our own settings.

use std::ffi::CStr;
use std::sync::atomic::{AtomicI32, Ordering};

use pgrx::pg_sys::{self, GucContext};

/// A number in `postgresql.conf`.
pub struct Setting(AtomicI32);

impl Setting {
    pub const fn new(default: i32) -> Self {
        Self(AtomicI32::new(default))
    }

    pub fn get(&self) -> i32 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn define_count(&'static self, name: &'static CStr, description: &'static CStr) {
        self.define(name, description, 0, 1, GucContext::PGC_SIGHUP);
    }

    pub fn define_seconds(&'static self, name: &'static CStr, description: &'static CStr) {
        self.define(name, description, pg_sys::GUC_UNIT_S as i32, 1, GucContext::PGC_SIGHUP);
    }

    /// Unlike the others, it may be set by each connection for itself, and may be 0.
    pub fn define_own_milliseconds(&'static self, name: &'static CStr, description: &'static CStr) {
        self.define(name, description, pg_sys::GUC_UNIT_MS as i32, 0, GucContext::PGC_USERSET);
    }

    fn define(
        &'static self,
        name: &'static CStr,
        description: &'static CStr,
        unit: i32,
        least: i32,
        context: GucContext::Type,
    ) {
        // SAFETY: the strings and the variable are static.
        unsafe {
            pg_sys::DefineCustomIntVariable(
                name.as_ptr(),
                description.as_ptr(),
                std::ptr::null(),
                self.0.as_ptr(),
                self.get(),
                least,
                i32::MAX,
                context,
                unit,
                None,
                None,
                None,
            );
        }
    }
}
