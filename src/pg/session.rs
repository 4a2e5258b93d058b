//! Who code runs as, and under which settings.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::CStr;

use pgrx::pg_sys::{self, GucAction, GucContext, Oid};
use serde::{Deserialize, Serialize};
use weir_core::sql::{Ident, list};

use super::memory::{from_server, optional_from_server, to_server};
use super::nodes;
use super::scope::{Scope, unless_aborting};

pub const SAFE_SEARCH_PATH: &str = "pg_catalog, pg_temp";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Role(pub(super) Oid);

impl Role {
    /// The superuser that every cluster has.
    const BOOTSTRAP: Self = Self(Oid::from_u32(10));

    pub fn current() -> Self {
        // SAFETY: reads the backend's state.
        Self(unsafe { pg_sys::GetUserId() })
    }

    pub fn find(name: &str) -> Option<Self> {
        // SAFETY: a catalog lookup.
        Some(Self(unsafe { pg_sys::get_role_oid(to_server(name).as_ptr(), true) }))
            .filter(|it| it.0 != Oid::INVALID)
    }

    pub fn with_oid(oid: Oid) -> Self {
        Self(oid)
    }

    pub fn oid(self) -> Oid {
        self.0
    }

    pub fn name(self) -> String {
        // SAFETY: returns a string or raises an error.
        unsafe { from_server(pg_sys::GetUserNameFromId(self.0, false)) }
    }

    pub fn is_superuser(self) -> bool {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::superuser_arg(self.0) }
    }

    pub fn has_privileges_of(self, other: Self) -> bool {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::has_privs_of_role(self.0, other.0) }
    }
}

/// The settings that can change a query's result, as they were when a flow was defined.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings(BTreeMap<String, String>);

/// Release 0.1.0 didn't store these. Its flows get the value that a new session has, which is what its workers used.
const NOT_ALWAYS_STORED: [&str; 3] =
    ["quote_all_identifiers", "timezone_abbreviations", "transform_null_equals"];

/// The same for every flow.
const FIXED: [(&str, &str); 5] = [
    // These decide how SQL text is read, our own deparsed SQL included.
    ("standard_conforming_strings", "on"),
    ("backslash_quote", "on"),
    ("array_nulls", "on"),
    // A policy filters rows, and raises no error.
    ("row_security", "on"),
    // Any other value makes a GIN index return a random part of the matching rows.
    ("gin_fuzzy_search_limit", "0"),
];

impl Settings {
    pub fn current() -> Self {
        let names = [
            "TimeZone",
            "DateStyle",
            "IntervalStyle",
            "extra_float_digits",
            "bytea_output",
            "xmlbinary",
            "xmloption",
            "lc_monetary",
            "lc_numeric",
            "lc_time",
            "default_text_search_config",
        ];
        let names = names.into_iter().chain(NOT_ALWAYS_STORED);
        let mut settings: BTreeMap<_, _> = names.map(|name| (name.to_owned(), setting(name))).collect();
        settings.insert("search_path".to_owned(), resolved_search_path());
        Self(settings)
    }

    /// Gives the connection these settings until the guard is dropped.
    pub fn apply(&self, guard: &Guard) {
        let stored = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        stored.chain(FIXED).for_each(|(name, value)| guard.set(name, value));
        let unstored = NOT_ALWAYS_STORED.into_iter().filter(|name| !self.0.contains_key(*name));
        unstored.for_each(|name| guard.set(name, &initial_setting(name)));
    }
}

/// The path's schemas by name, with no `$user`, built-ins first and temporary objects last.
fn resolved_search_path() -> String {
    // SAFETY: catalog lookups on the list of schemas that the server returns.
    let schemas: Vec<String> = unsafe {
        let own = |&schema: &Oid| {
            schema != pg_sys::PG_CATALOG_NAMESPACE.into() && !pg_sys::isAnyTempNamespace(schema)
        };
        let schemas = nodes::oids(pg_sys::fetch_search_path(false)).filter(own);
        schemas.filter_map(|schema| optional_from_server(pg_sys::get_namespace_name(schema))).collect()
    };
    list(["pg_catalog"].into_iter().chain(schemas.iter().map(String::as_str)).chain(["pg_temp"]).map(Ident))
        .to_string()
}

pub fn setting(name: &str) -> String {
    // SAFETY: returns a string, or raises an error for an unknown setting.
    unsafe { from_server(pg_sys::GetConfigOption(to_server(name).as_ptr(), false, false)) }
}

/// What `RESET` would make it.
fn initial_setting(name: &str) -> String {
    // SAFETY: returns a string, or raises an error for an unknown setting.
    unsafe { from_server(pg_sys::GetConfigOptionResetString(to_server(name).as_ptr())) }
}

/// Runs as `role` until the guard is dropped, restricted as `REFRESH MATERIALIZED VIEW` is.
pub fn become_role(role: Role) -> Guard {
    Guard::switch(role, |_| pg_sys::SECURITY_LOCAL_USERID_CHANGE | pg_sys::SECURITY_RESTRICTED_OPERATION)
}

/// Runs as a superuser until the guard is dropped. No user's expression may be evaluated under it.
pub fn become_system() -> Guard {
    let guard = become_role(Role::BOOTSTRAP);
    IS_SYSTEM.set(true);
    guard.set("search_path", SAFE_SEARCH_PATH);
    guard
}

/// Whether the caller runs under [`become_system`].
pub fn is_system() -> bool {
    IS_SYSTEM.get()
}

thread_local! {
    static IS_SYSTEM: Cell<bool> = const { Cell::new(false) };
    /// How many guards there are.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// Lets owners past `FORCE ROW LEVEL SECURITY` until the guard is dropped, as foreign keys do. That holds for all tables
/// at once, so no user's code may run under it.
pub(super) fn unforce_row_security() -> Guard {
    Guard::switch(Role::current(), |now| now | pg_sys::SECURITY_NOFORCE_RLS)
}

/// A guard that leaves the role as it is, to change only settings.
pub fn keep_role() -> Guard {
    Guard::switch(Role::current(), |now| now)
}

/// Until the guard is dropped, constants are deparsed as text that reads back the same under any settings, and names
/// are quoted only where they must be.
pub fn print_constants_exactly() -> Guard {
    let guard = keep_role();
    guard.set("extra_float_digits", "3");
    guard.set("DateStyle", "ISO");
    guard.set("IntervalStyle", "postgres");
    guard.set("quote_all_identifiers", "off");
    guard
}

/// Puts the role and the settings back when dropped.
#[must_use]
pub struct Guard {
    role: Oid,
    restrictions: i32,
    settings_level: i32,
    was_system: bool,
    outer_guards: u32,
    scope: Scope,
}

impl Guard {
    fn switch(role: Role, restrict: impl FnOnce(u32) -> u32) -> Self {
        // SAFETY: the guard, or the abort that unwinds it, undoes both changes.
        unsafe {
            let scope = Scope::current();
            let (settings_level, was_system) = (pg_sys::NewGUCNestLevel(), IS_SYSTEM.replace(false));
            let outer_guards = DEPTH.replace(DEPTH.get() + 1);
            let mut guard =
                Self { role: Oid::INVALID, restrictions: 0, settings_level, was_system, outer_guards, scope };
            pg_sys::GetUserIdAndSecContext(&mut guard.role, &mut guard.restrictions);
            pg_sys::SetUserIdAndSecContext(role.0, restrict(guard.restrictions as u32) as i32);
            guard
        }
    }

    /// Changes a setting for as long as the innermost guard lasts.
    pub fn set(&self, name: &str, value: &str) {
        // SAFETY: returns a string, or raises an error for an unknown setting.
        let current =
            unsafe { CStr::from_ptr(pg_sys::GetConfigOption(to_server(name).as_ptr(), false, false)) };
        let is_set = if value.is_ascii() {
            current.to_bytes() == value.as_bytes()
        } else {
            *current == *to_server(value)
        };
        if !is_set {
            set_option(name, value, GucContext::PGC_USERSET, GucAction::GUC_ACTION_SAVE);
        }
    }
}

pub(super) fn set_option(name: &str, value: &str, context: GucContext::Type, action: GucAction::Type) {
    let (name, value, source) = (to_server(name), to_server(value), pg_sys::GucSource::PGC_S_SESSION);
    // SAFETY: the server copies both strings.
    unsafe {
        pg_sys::set_config_option(name.as_ptr(), value.as_ptr(), context, source, action, true, 0, false)
    };
}

impl Drop for Guard {
    fn drop(&mut self) {
        IS_SYSTEM.set(self.was_system);
        let is_innermost = DEPTH.replace(DEPTH.get() - 1) == self.outer_guards + 1;
        // SAFETY: the guard is checked to be the innermost, so its level of settings is the server's current one.
        unless_aborting(|| unsafe {
            // Any other order could leave the wrong role in force. The abort after this panic restores the right one.
            assert!(is_innermost && self.scope.is_running(), "a role or a setting was restored out of order");
            pg_sys::AtEOXact_GUC(false, self.settings_level);
            pg_sys::SetUserIdAndSecContext(self.role, self.restrictions);
        });
    }
}

pub fn current_database() -> Oid {
    // SAFETY: set when the backend connects.
    unsafe { pg_sys::MyDatabaseId }
}
