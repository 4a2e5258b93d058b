//! Keeping what was derived from the system catalogs until they change.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::Hash;
use std::rc::{Rc, Weak};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum, Oid, SysCacheIdentifier as SysCache};

use super::{Table, out_of_memory};
use crate::error::Result;

thread_local! {
    /// Counts every change to a table, function, operator, type, schema or role.
    static GENERATION: Cell<u64> = const { Cell::new(0) };
    /// Counts changes to types alone.
    static TYPE_GENERATION: Cell<u64> = const { Cell::new(0) };
    static WATCHES: RefCell<HashMap<Oid, Vec<Weak<Cell<bool>>>>> = RefCell::default();
}

/// A per-backend cache that any catalog change empties.
pub struct CatalogCache<K, V> {
    entries: RefCell<HashMap<K, Rc<V>>>,
    generation: Cell<u64>,
}

impl<K, V> Default for CatalogCache<K, V> {
    fn default() -> Self {
        Self { entries: RefCell::default(), generation: Cell::new(0) }
    }
}

impl<K: Hash + Eq, V> CatalogCache<K, V> {
    pub fn get_or_build(&self, key: K, build: impl FnOnce() -> Result<V>) -> Result<Rc<V>> {
        subscribe();
        let generation = GENERATION.get();
        if self.generation.replace(generation) != generation {
            self.entries.take();
        }
        if let Some(value) = self.entries.borrow().get(&key) {
            return Ok(value.clone());
        }
        let value = Rc::new(build()?);
        if GENERATION.get() == generation {
            self.entries.borrow_mut().insert(key, value.clone());
        }
        Ok(value)
    }
}

/// Notices changes to a few chosen tables. Unlike a [`CatalogCache`], it ignores all other DDL.
#[derive(Default)]
pub struct Watch(Rc<Cell<bool>>);

impl Watch {
    /// Call it before reading what depends on `table`.
    pub fn add(&self, table: Table) {
        subscribe();
        WATCHES.with_borrow_mut(|watches| {
            let watches = watches.entry(table.0).or_default();
            watches.retain(|watch| watch.strong_count() > 0);
            watches.push(Rc::downgrade(&self.0));
        });
    }

    #[inline]
    pub fn is_stale(&self) -> bool {
        self.0.get()
    }

    /// Processes the invalidation messages of other backends, as acquiring a new lock does.
    pub fn catch_up() {
        // SAFETY: allowed anywhere in a transaction.
        unsafe { pg_sys::AcceptInvalidationMessages() }
    }
}

/// Differs from its last value whenever a type has been created, altered or dropped since.
pub(super) fn type_generation() -> u64 {
    subscribe();
    TYPE_GENERATION.get()
}

fn subscribe() {
    if GENERATION.get() != 0 {
        return;
    }
    GENERATION.set(1);
    let caches = [
        SysCache::PROCOID,
        SysCache::OPEROID,
        SysCache::TYPEOID,
        SysCache::COLLOID,
        SysCache::ENUMOID,
        SysCache::NAMESPACEOID,
        SysCache::AUTHOID,
        SysCache::AUTHMEMROLEMEM,
    ];
    // SAFETY: both callbacks are static, and touch nothing of the server's.
    unsafe {
        pg_sys::CacheRegisterRelcacheCallback(Some(on_table_change), Datum::null());
        for cache in caches {
            pg_sys::CacheRegisterSyscacheCallback(cache as i32, Some(on_catalog_change), Datum::null());
        }
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn on_catalog_change(_argument: Datum, cache: i32, _id: u32) {
    TYPE_GENERATION.set(TYPE_GENERATION.get() + u64::from(cache == SysCache::TYPEOID as i32));
    GENERATION.set(GENERATION.get() + 1);
}

#[pg_guard]
unsafe extern "C-unwind" fn on_table_change(_argument: Datum, table: Oid) {
    if out_of_memory::is_exhausted() {
        return;
    }
    GENERATION.set(GENERATION.get() + 1);
    let stale: Vec<_> = WATCHES.with_borrow_mut(|watches| match table {
        Oid::INVALID => watches.drain().flat_map(|(_, watches)| watches).collect(),
        table => watches.remove(&table).unwrap_or_default(),
    });
    stale.iter().filter_map(Weak::upgrade).for_each(|watch| watch.set(true));
}
