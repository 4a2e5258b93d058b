//! Tables and views: named by [`Table`], and opened as [`Relation`].

use std::ffi::{CStr, CString};
use std::fmt;

use pgrx::pg_sys::{self, Oid};
use weir_core::sql::QualifiedName;

use super::lock::{self, Mode};
use super::memory::{from_server, optional_from_server, to_server};
use super::scope::Scope;
use super::session::current_database;
use super::types::attributes;
use super::{Column, Role, Scalar, Type, Value, compat, nodes};
use crate::error::{Error, Result, SqlState};

/// A `regclass`. It displays as a `regclass` does, for messages; SQL takes [`Table::qualified`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Table(pub Oid);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelationKind {
    Table,
    PartitionedTable,
    View,
    MaterializedView,
    ForeignTable,
    Other,
}

impl Table {
    pub fn find(name: &QualifiedName) -> Option<Self> {
        Self::named(&name.schema, &name.name)
    }

    pub fn named(schema: &str, name: &str) -> Option<Self> {
        let (schema, name) = (to_server(schema), to_server(name));
        // SAFETY: catalog lookups, which check no privilege.
        let oid = unsafe {
            pg_sys::get_relname_relid(name.as_ptr(), pg_sys::get_namespace_oid(schema.as_ptr(), true))
        };
        (oid != Oid::INVALID).then_some(Self(oid))
    }

    /// The full name that a user means by `text`: that of a table on the search path, or else the one that
    /// `CREATE TABLE` would give it.
    pub fn resolve(text: &str) -> QualifiedName {
        // SAFETY: each step returns a valid value or raises an error.
        unsafe {
            let name = parse_name(text);
            let schema = match Self::of_range_var(name) {
                Some(table) => pg_sys::get_rel_namespace(table.0),
                None => pg_sys::RangeVarGetCreationNamespace(name),
            };
            QualifiedName::new(from_server(pg_sys::get_namespace_name(schema)), from_server((*name).relname))
        }
    }

    /// The name `text`, in `schema` unless it says otherwise.
    pub fn resolve_beside(text: &str, schema: &str) -> QualifiedName {
        // SAFETY: the parser returns a valid name or raises an error.
        unsafe {
            let name = &*parse_name(text);
            let schema = optional_from_server(name.schemaname).unwrap_or(schema.to_owned());
            QualifiedName::new(schema, from_server(name.relname))
        }
    }

    /// # Safety
    /// `name` is valid.
    pub(super) unsafe fn of_range_var(name: *const pg_sys::RangeVar) -> Option<Self> {
        let missing_ok = pg_sys::RVROption::RVR_MISSING_OK;
        // SAFETY: the caller's promise.
        let oid =
            unsafe { pg_sys::RangeVarGetRelidExtended(name, 0, missing_ok, None, std::ptr::null_mut()) };
        (oid != Oid::INVALID).then_some(Self(oid))
    }

    /// The table whose row type this is.
    pub fn of_row_type(row_type: Type) -> Option<Self> {
        // SAFETY: a catalog lookup.
        Some(Self(unsafe { pg_sys::get_typ_typrelid(row_type.oid) })).filter(|table| table.exists())
    }

    pub fn exists(self) -> bool {
        self.class(|_| ()).is_some()
    }

    pub fn qualified(self) -> QualifiedName {
        // SAFETY: a name is NUL-terminated, and an existing table's schema has one.
        self.existing_class(|class| unsafe {
            let schema = optional_from_server(pg_sys::get_namespace_name(class.relnamespace));
            QualifiedName::new(schema.unwrap_or_default(), from_server(class.relname.data.as_ptr()))
        })
    }

    pub fn kind(self) -> RelationKind {
        match self.existing_class(|class| class.relkind as u8) {
            pg_sys::RELKIND_RELATION => RelationKind::Table,
            pg_sys::RELKIND_PARTITIONED_TABLE => RelationKind::PartitionedTable,
            pg_sys::RELKIND_VIEW => RelationKind::View,
            pg_sys::RELKIND_MATVIEW => RelationKind::MaterializedView,
            pg_sys::RELKIND_FOREIGN_TABLE => RelationKind::ForeignTable,
            _ => RelationKind::Other,
        }
    }

    pub fn is_table(self) -> bool {
        matches!(self.kind(), RelationKind::Table | RelationKind::PartitionedTable)
    }

    pub fn is_temporary(self) -> bool {
        self.existing_class(|class| class.relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP)
    }

    pub fn is_unlogged(self) -> bool {
        self.existing_class(|class| class.relpersistence as u8 == pg_sys::RELPERSISTENCE_UNLOGGED)
    }

    /// Whether `initdb` created it.
    pub fn is_system(self) -> bool {
        self.0.to_u32() < pg_sys::FirstNormalObjectId
    }

    pub fn has_row_security(self) -> bool {
        self.existing_class(|class| class.relrowsecurity)
    }

    /// Whether row security hides some of its rows from the current role.
    pub fn is_filtered(self) -> bool {
        self.is_filtered_for(Role::current())
    }

    fn is_filtered_for(self, role: Role) -> bool {
        // SAFETY: a catalog lookup.
        unsafe {
            pg_sys::check_enable_rls(self.0, role.0, true) == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
        }
    }

    /// Whether the role may select from the whole table, and row security hides no row from it.
    pub fn shows_all_rows_to(self, role: Role) -> bool {
        self.allows_role(role, pg_sys::ACL_SELECT) && !self.is_filtered_for(role)
    }

    /// Whether row security would still hide rows from the current role without `FORCE ROW LEVEL SECURITY`.
    pub fn is_filtered_unforced(self) -> bool {
        let _unforced = super::session::unforce_row_security();
        self.is_filtered()
    }

    pub fn owner(self) -> Role {
        Role(self.existing_class(|class| class.relowner))
    }

    /// The file that holds its rows, which `TRUNCATE` and rewrites replace.
    pub fn storage(self) -> Oid {
        self.existing_class(|class| class.relfilenode)
    }

    pub fn is_owned(self) -> bool {
        Role::current().has_privileges_of(self.owner())
    }

    pub fn require_ownership(self) -> Result {
        if self.is_owned() { Ok(()) } else { Err(Error::denied(format!("must be owner of table {self}"))) }
    }

    pub fn may_insert(self) -> bool {
        self.allows(pg_sys::ACL_INSERT)
    }

    pub fn may_be_referenced_by(self, role: Role) -> bool {
        self.allows_role(role, pg_sys::ACL_REFERENCES)
    }

    pub fn may_add_triggers(self) -> bool {
        self.allows(pg_sys::ACL_TRIGGER)
    }

    /// Checks that the current role may select `columns`, or with none named, at least one.
    pub fn require_select<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Result {
        let (role, select, ok) = (Role::current().0, pg_sys::ACL_SELECT as _, pg_sys::AclResult::ACLCHECK_OK);
        // SAFETY: catalog lookups.
        let allowed = self.allows(pg_sys::ACL_SELECT)
            || unsafe {
                let number = |name| pg_sys::get_attnum(self.0, to_server(name).as_ptr());
                pg_sys::pg_attribute_aclcheck_all(self.0, role, select, pg_sys::AclMaskHow::ACLMASK_ANY) == ok
                    && columns
                        .into_iter()
                        .all(|name| pg_sys::pg_attribute_aclcheck(self.0, number(name), role, select) == ok)
            };
        if allowed { Ok(()) } else { Err(Error::denied(format!("permission denied for table {self}"))) }
    }

    /// Raises an error unless the current role may use its schema.
    pub fn require_schema_usage(self) {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::LookupExplicitNamespace(to_server(&self.qualified().schema).as_ptr(), false) };
    }

    pub(super) fn allows(self, privilege: u32) -> bool {
        self.allows_role(Role::current(), privilege)
    }

    fn allows_role(self, role: Role, privilege: u32) -> bool {
        // SAFETY: a catalog lookup.
        unsafe { pg_sys::pg_class_aclcheck(self.0, role.0, privilege as _) == pg_sys::AclResult::ACLCHECK_OK }
    }

    /// Locks it until the transaction ends.
    pub fn lock(self, mode: Mode) {
        // SAFETY: any OID can be locked.
        unsafe { pg_sys::LockRelationOid(self.0, mode as i32) }
    }

    pub fn try_lock(self, mode: Mode) -> bool {
        // SAFETY: any OID can be locked.
        unsafe { pg_sys::ConditionalLockRelationOid(self.0, mode as i32) }
    }

    pub fn unlock(self, mode: Mode) {
        // SAFETY: releasing a lock that isn't held only warns.
        unsafe { pg_sys::UnlockRelationOid(self.0, mode as i32) }
    }

    /// Whether this transaction holds exactly this lock on it.
    pub fn is_locked(self, mode: Mode) -> bool {
        // SAFETY: the relation is open for the call.
        unsafe { pg_sys::CheckRelationLockedByMe(self.open(Mode::AccessShare).raw(), mode as i32, false) }
    }

    /// Whether this transaction holds any lock on it.
    pub fn is_locked_at_all(self) -> bool {
        let tag = lock::tag(pg_sys::LockTagType::LOCKTAG_RELATION, current_database(), self.0);
        // SAFETY: the tag is complete.
        (Mode::AccessShare as i32..=Mode::AccessExclusive as i32)
            .any(|mode| unsafe { compat::holds_lock(&tag, mode) })
    }

    /// Itself, then its partitions and inheriting tables at any depth, all locked.
    pub fn with_descendants(self, mode: Mode) -> Vec<Self> {
        if mode != Mode::Held {
            self.lock(mode);
        }
        if !self.existing_class(|class| class.relhassubclass) {
            return vec![self];
        }
        // SAFETY: returns a list of OIDs.
        unsafe { nodes::oids(compat::find_all_inheritors(self.0, mode as i32)) }.map(Self).collect()
    }

    /// The planner's estimate, including the rows of its partitions.
    pub fn estimated_rows(self) -> f64 {
        let own_rows = |table: Self| {
            let (relation, mut rows, widths) = (table.open(Mode::Held), 0.0, std::ptr::null_mut());
            // SAFETY: the relation is open.
            unsafe { pg_sys::estimate_rel_size(relation.raw(), widths, &mut 0, &mut rows, &mut 0.0) };
            rows.max(0.0)
        };
        self.with_descendants(Mode::AccessShare).into_iter().map(own_rows).sum()
    }

    /// Makes every backend forget what it has cached about the table, once this transaction commits.
    pub fn invalidate(self) {
        // SAFETY: raises an error for an unknown table.
        unsafe {
            pg_sys::CacheInvalidateRelcacheByRelid(self.0);
            pg_sys::GetCurrentCommandId(true);
            pg_sys::CommandCounterIncrement();
        }
    }

    /// Opens it under a lock that lasts until the transaction ends.
    pub fn open(self, mode: Mode) -> Relation {
        // SAFETY: returns null for an unknown table.
        let raw = unsafe { pg_sys::try_relation_open(self.0, mode as i32) };
        if raw.is_null() {
            self.missing().raise();
        }
        let relation = Relation { raw, scope: Scope::current() };
        // SAFETY: the relation is open.
        let is_unlocked = || unsafe { !pg_sys::CheckRelationLockedByMe(raw, Mode::AccessShare as i32, true) };
        // Without a lock, another backend could change the table while we read its description.
        if mode == Mode::Held && is_unlocked() { self.open(Mode::AccessShare) } else { relation }
    }

    pub fn columns(self) -> Vec<Column> {
        self.open(Mode::AccessShare).columns()
    }

    pub fn column(self, name: &str) -> Result<Column> {
        self.columns().into_iter().find(|column| column.name == name).ok_or_else(|| self.no_column(name))
    }

    pub fn no_column(self, name: &str) -> Error {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_COLUMN,
            format!("column \"{name}\" of table {self} does not exist"),
        )
    }

    fn missing(self) -> Error {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_TABLE,
            format!("relation with OID {} does not exist", self.0.to_u32()),
        )
    }

    fn existing_class<T>(self, read: impl FnOnce(&pg_sys::FormData_pg_class) -> T) -> T {
        self.class(read).unwrap_or_else(|| self.missing().raise())
    }

    fn class<T>(self, read: impl FnOnce(&pg_sys::FormData_pg_class) -> T) -> Option<T> {
        // SAFETY: the tuple is pinned while it is read.
        unsafe {
            let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::RELOID as i32, self.0.into());
            (!tuple.is_null()).then(|| {
                let result = read(&*pg_sys::GETSTRUCT(tuple).cast());
                pg_sys::ReleaseSysCache(tuple);
                result
            })
        }
    }
}

fn parse_name(text: &str) -> *mut pg_sys::RangeVar {
    // SAFETY: each step returns a valid value or raises an error.
    unsafe { pg_sys::makeRangeVarFromNameList(compat::parse_qualified_name(to_server(text).as_ptr())) }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Value::from_word(self.0.to_u32().into(), Type::REGCLASS).to_text())
    }
}

/// An open, locked table.
pub struct Relation {
    raw: pg_sys::Relation,
    pub(super) scope: Scope,
}

impl Relation {
    #[inline]
    pub(super) fn raw(&self) -> pg_sys::Relation {
        self.scope.assert_open();
        self.raw
    }

    #[inline]
    pub(super) fn data(&self) -> &pg_sys::RelationData {
        // SAFETY: an open relation's entry stays where it is.
        unsafe { &*self.raw() }
    }

    /// A view or a partitioned table has no access method to call.
    pub(super) fn assert_has_storage(&self) {
        assert!(!self.data().rd_tableam.is_null(), "{} holds no rows of its own", self.table());
    }

    /// Copies, because any catalog lookup may process an invalidation, which can free the server's descriptor.
    pub(super) fn attributes(&self) -> Vec<pg_sys::FormData_pg_attribute> {
        // SAFETY: nothing here reads the catalog.
        unsafe { attributes(self.data().rd_att) }.copied().collect()
    }

    pub fn table(&self) -> Table {
        Table(self.data().rd_id)
    }

    pub fn columns(&self) -> Vec<Column> {
        self.numbered_columns().into_iter().map(|(_, column)| column).collect()
    }

    /// Each column with its `attnum`, which a rename leaves alone.
    pub fn numbered_columns(&self) -> Vec<(i16, Column)> {
        self.attributes()
            .iter()
            .filter(|at| !at.attisdropped)
            .map(|at| (at.attnum, Column::of_attribute(at)))
            .collect()
    }

    /// Where each of the named columns is in a tuple.
    pub(super) fn fields(&self, names: &[&str]) -> Result<Vec<(usize, Type)>> {
        let attributes = self.attributes();
        let mut next = 0;
        let field = |name: &&str| {
            let converted = (!name.is_ascii()).then(|| to_server(name));
            let wanted = converted.as_ref().map_or(name.as_bytes(), |it| it.as_bytes());
            // SAFETY: a name is NUL-terminated.
            let is_named = |&at: &usize| {
                unsafe { CStr::from_ptr(attributes[at].attname.data.as_ptr()) }.to_bytes() == wanted
            };
            // Names mostly come in the table's order.
            let at = (next..attributes.len())
                .chain(0..next)
                .find(is_named)
                .ok_or_else(|| self.table().no_column(name))?;
            next = at + 1;
            Ok((at, Type::of_attribute(&attributes[at])))
        };
        names.iter().map(field).collect()
    }

    /// The value that the column has in rows that predate it, if it was added with a constant default.
    pub fn initial_value(&self, column: &str) -> Result<Option<String>> {
        let (index, data_type) = self.fields(&[column])?[0];
        let mut null = true;
        // SAFETY: the descriptor has such an attribute, and the datum is copied before a catalog lookup can free it.
        let value = unsafe {
            let datum = pg_sys::getmissingattr(self.data().rd_att, index as i32 + 1, &mut null);
            Value::new(datum, null, data_type)
        };
        Ok(Scalar::new(value).value().get())
    }

    pub fn blocks(&self) -> u32 {
        assert_eq!(self.table().kind(), RelationKind::Table);
        // SAFETY: an open table has storage.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.raw(), pg_sys::ForkNumber::MAIN_FORKNUM) }
    }

    /// Copies, because any catalog lookup may process an invalidation, which frees the server's list.
    fn triggers(&self) -> Vec<Trigger> {
        // SAFETY: the entry lists this many triggers, each with a name, and nothing here calls the server.
        unsafe {
            let Some(list) = self.data().trigdesc.as_ref() else { return Vec::new() };
            let copy = |it: &pg_sys::Trigger| Trigger {
                name: CStr::from_ptr(it.tgname).into(),
                function: it.tgfoid,
                constraint: it.tgconstraint,
                fires_always: it.tgenabled as u8 == pg_sys::TRIGGER_FIRES_ALWAYS,
            };
            std::slice::from_raw_parts(list.triggers, list.numtriggers as usize).iter().map(copy).collect()
        }
    }

    /// Whether the trigger fires under every replication role. `None` if no such trigger calls into `schema`.
    pub fn fires_always(&self, trigger: &str, schema: &str) -> Option<bool> {
        let name = to_server(trigger);
        let trigger = self.triggers().into_iter().find(|it| it.name == name)?;
        trigger.is_in(schema).then_some(trigger.fires_always)
    }

    /// Whether every trigger's function is in `schema`, those of the `constraints` aside.
    pub fn has_only_triggers_of(&self, schema: &str, constraints: &[Oid]) -> bool {
        self.triggers().iter().all(|it| constraints.contains(&it.constraint) || it.is_in(schema))
    }

    pub fn trigger_names(&self) -> Vec<String> {
        // SAFETY: the name is in the database's encoding.
        self.triggers().iter().map(|trigger| unsafe { from_server(trigger.name.as_ptr()) }).collect()
    }

    /// Whether a statement that called us has changed rows whose triggers are yet to fire.
    pub fn is_being_written(&self) -> bool {
        // SAFETY: reads the trigger queue.
        self.is_open_elsewhere() && unsafe { pg_sys::AfterTriggerPendingOnRel(self.data().rd_id) }
    }

    /// Whether a statement or a cursor of this session has it open too, which rules out `ALTER TABLE`.
    pub fn is_open_elsewhere(&self) -> bool {
        self.data().rd_refcnt > 1
    }
}

struct Trigger {
    name: CString,
    function: Oid,
    constraint: Oid,
    fires_always: bool,
}

impl Trigger {
    /// Whether its function is in `schema`.
    fn is_in(&self, schema: &str) -> bool {
        let schema = to_server(schema);
        // SAFETY: catalog lookups.
        unsafe {
            pg_sys::get_func_namespace(self.function) == pg_sys::get_namespace_oid(schema.as_ptr(), false)
        }
    }
}

impl Drop for Relation {
    fn drop(&mut self) {
        // SAFETY: opened by `Table::open`.
        self.scope.release(|| unsafe { pg_sys::relation_close(self.raw, Mode::Held as i32) });
    }
}
