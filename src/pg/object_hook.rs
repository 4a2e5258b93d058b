//! Hearing of some DDL in any database, through the server's object access hook.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, ObjectAccessType, Oid};

/// `pg_event_trigger`
const EVENT_TRIGGERS: Oid = Oid::from_u32(3466);

#[derive(Clone, Copy)]
pub enum Ddl {
    CreatedOrDroppedExtension,
    CreatedEventTrigger,
    /// The statement has checked its privileges and has locked the database.
    DroppingDatabase(Oid),
}

thread_local! {
    static LISTENER: Cell<Option<fn(Ddl)>> = const { Cell::new(None) };
    static EARLIER_HOOK: Cell<pg_sys::object_access_hook_type> = const { Cell::new(None) };
}

/// Event triggers would not do: they fire for none of these, or not during a restore.
pub fn listen(listener: fn(Ddl)) {
    LISTENER.set(Some(listener));
    // SAFETY: the function is static, and calls the hook that it replaces.
    unsafe {
        EARLIER_HOOK.set(pg_sys::object_access_hook);
        pg_sys::object_access_hook = Some(on_access);
    }
}

/// Unguarded, so that another hook's errors pass unchanged.
unsafe extern "C-unwind" fn on_access(
    access: ObjectAccessType::Type,
    class: Oid,
    object: Oid,
    part: c_int,
    argument: *mut c_void,
) {
    // SAFETY: the arguments are the server's, and an error skips no destructor in this frame.
    unsafe {
        if let Some(hook) = EARLIER_HOOK.get() {
            hook(access, class, object, part, argument);
        }
        if access == ObjectAccessType::OAT_POST_CREATE || access == ObjectAccessType::OAT_DROP {
            tell(access == ObjectAccessType::OAT_DROP, class, object);
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn tell(is_drop: bool, class: Oid, object: Oid) {
    let ddl = match (is_drop, class) {
        (_, pg_sys::ExtensionRelationId) => Ddl::CreatedOrDroppedExtension,
        (false, EVENT_TRIGGERS) => Ddl::CreatedEventTrigger,
        (true, pg_sys::DatabaseRelationId) => Ddl::DroppingDatabase(object),
        _ => return,
    };
    LISTENER.get().inspect(|listener| listener(ddl));
}
