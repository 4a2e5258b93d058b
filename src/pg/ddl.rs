//! Being called as an event trigger, and what we need to know of the statement.

use pgrx::pg_sys::{self, AlterTableType as Subcommand, NodeTag, ObjectType};

use super::lock::Mode;
use super::memory::{optional_from_server, to_server};
use super::{Call, Column, Table, Type, nodes};
use crate::error::{Error, Result, SqlState};

/// What becomes of the objects that depend on one that is dropped.
#[derive(Clone, Copy, PartialEq)]
pub enum DropBehavior {
    Restrict,
    Cascade,
}

/// A statement that is about to run.
pub enum Statement {
    Alter(Alteration),
    DropTables(Vec<Table>),
    /// It takes the logs with it.
    DropExtension,
    Other,
}

#[derive(Default)]
pub struct Alteration {
    /// The altered table, and any that it joins or leaves as a parent or a child.
    pub tables: Vec<Table>,
    pub dropped: Vec<String>,
    pub retyped: Vec<String>,
    /// Columns whose values may change: by `USING`, by `SET EXPRESSION`, or by a cast that can round them.
    pub recomputed: Vec<String>,
    /// `DETACH PARTITION CONCURRENTLY`, which commits halfway.
    pub spans_transactions: bool,
    pub disables_triggers: bool,
}

pub struct Event<'a>(&'a pg_sys::EventTriggerData);

impl<'a> Event<'a> {
    pub fn of(call: &'a Call) -> Result<Self> {
        // SAFETY: the call's context is null or a node.
        let data = unsafe {
            nodes::downcast::<pg_sys::EventTriggerData>((*call.0).context, NodeTag::T_EventTriggerData)
        };
        let state = SqlState::ERRCODE_E_R_I_E_EVENT_TRIGGER_PROTOCOL_VIOLATED;
        data.map(|data| Self(data)).ok_or_else(|| Error::new(state, "not called as an event trigger"))
    }

    /// The same for all events of one statement.
    pub fn statement_id(&self) -> usize {
        self.0.parsetree as usize
    }

    pub fn creates_schema(&self) -> bool {
        self.0.tag == pg_sys::CommandTag::CMDTAG_CREATE_SCHEMA
    }

    pub fn alters_table(&self) -> bool {
        // SAFETY: the statement is a node.
        unsafe { (*self.0.parsetree).type_ == NodeTag::T_AlterTableStmt }
    }

    /// `Restrict` only for a `DROP` or an `ALTER TABLE` that says no `CASCADE`.
    pub fn drop_behavior(&self) -> DropBehavior {
        let (node, cascade) = (self.0.parsetree, pg_sys::DropBehavior::DROP_CASCADE);
        // SAFETY: each struct is read under its own tag.
        let cascades = unsafe {
            match nodes::downcast::<pg_sys::AlterTableStmt>(node, NodeTag::T_AlterTableStmt) {
                Some(alter) => commands(alter).any(|it| it.behavior == cascade),
                None => nodes::downcast::<pg_sys::DropStmt>(node, NodeTag::T_DropStmt)
                    .is_none_or(|drop| drop.behavior == cascade),
            }
        };
        if cascades { DropBehavior::Cascade } else { DropBehavior::Restrict }
    }

    /// The table, not yet locked, whose columns or owner the statement changes.
    pub fn reshaped_table(&self) -> Option<Table> {
        use Subcommand::{AT_AddColumn, AT_AlterColumnType, AT_ChangeOwner, AT_DropColumn};
        let node = self.0.parsetree;
        // SAFETY: each struct is read under its own tag.
        unsafe {
            if let Some(rename) = nodes::downcast::<pg_sys::RenameStmt>(node, NodeTag::T_RenameStmt) {
                return (rename.renameType == ObjectType::OBJECT_COLUMN)
                    .then(|| Table::of_range_var(rename.relation))?;
            }
            let alter = nodes::downcast::<pg_sys::AlterTableStmt>(node, NodeTag::T_AlterTableStmt)?;
            let reshaping = [AT_AddColumn, AT_DropColumn, AT_AlterColumnType, AT_ChangeOwner];
            commands(alter)
                .any(|it| reshaping.contains(&it.subtype))
                .then(|| Table::of_range_var(alter.relation))?
        }
    }

    /// Before an `ALTER`, takes the lock that the statement itself will, so that what we see stays true.
    pub fn statement(&self) -> Statement {
        let node = self.0.parsetree;
        // SAFETY: each struct is read under its own tag.
        unsafe {
            let tables = match (*node).type_ {
                NodeTag::T_AlterTableStmt => return alter_table(node.cast()),
                NodeTag::T_DropStmt => return drop(&*node.cast()),
                NodeTag::T_RenameStmt => {
                    let rename = &*node.cast::<pg_sys::RenameStmt>();
                    let concerns_us =
                        [ObjectType::OBJECT_COLUMN, ObjectType::OBJECT_ATTRIBUTE, ObjectType::OBJECT_TRIGGER]
                            .contains(&rename.renameType);
                    let table = concerns_us.then(|| Table::of_range_var(rename.relation)).flatten();
                    let table = table.filter(|table| table.is_owned());
                    Vec::from_iter(table.inspect(|table| table.lock(Mode::AccessExclusive)))
                }
                NodeTag::T_CreateTrigStmt => {
                    Vec::from_iter(Table::of_range_var((*node.cast::<pg_sys::CreateTrigStmt>()).relation))
                }
                NodeTag::T_CreateStmt | NodeTag::T_CreateForeignTableStmt => parents(&*node.cast()),
                _ => Vec::new(),
            };
            if tables.is_empty() {
                Statement::Other
            } else {
                Statement::Alter(Alteration { tables, ..Default::default() })
            }
        }
    }
}

unsafe fn commands(statement: &pg_sys::AlterTableStmt) -> impl Iterator<Item = &pg_sys::AlterTableCmd> {
    // SAFETY: the list holds subcommands.
    unsafe { nodes::pointers(statement.cmds).map(|command| &*command) }
}

unsafe fn parents(create: &pg_sys::CreateStmt) -> Vec<Table> {
    let mode = if create.partbound.is_null() {
        pg_sys::ShareUpdateExclusiveLock
    } else {
        pg_sys::AccessExclusiveLock
    };
    // SAFETY: the list holds names.
    unsafe {
        let parents = nodes::pointers(create.inhRelations).filter_map(|name| Table::of_range_var(name));
        parents
            .filter(|parent| parent.is_owned())
            .inspect(|parent| pg_sys::LockRelationOid(parent.0, mode as i32))
            .collect()
    }
}

unsafe fn alter_table(statement: *mut pg_sys::AlterTableStmt) -> Statement {
    // SAFETY: each subcommand's `def` is read as what its type says.
    unsafe {
        let table = Table(pg_sys::AlterTableLookupRelation(
            statement,
            pg_sys::AlterTableGetLockLevel((*statement).cmds),
        ));
        if !table.exists() {
            return Statement::Other;
        }
        let mut alteration = Alteration { tables: vec![table], ..Default::default() };
        for command in commands(&*statement) {
            let column = optional_from_server(command.name);
            match command.subtype {
                Subcommand::AT_DropColumn => alteration.dropped.extend(column),
                Subcommand::AT_AlterColumnType => {
                    let old = column.as_ref().and_then(|name| table.column(name).ok());
                    if old.is_some_and(|old| may_change_values(&old, &*command.def.cast())) {
                        alteration.recomputed.extend(column.clone());
                    }
                    alteration.retyped.extend(column);
                }
                #[cfg(any(feature = "pg17", feature = "pg18"))]
                Subcommand::AT_SetExpression => alteration.recomputed.extend(column),
                Subcommand::AT_DisableTrig
                | Subcommand::AT_DisableTrigAll
                | Subcommand::AT_DisableTrigUser => {
                    alteration.disables_triggers = true;
                }
                Subcommand::AT_AddInherit | Subcommand::AT_DropInherit => {
                    alteration.tables.extend(Table::of_range_var(command.def.cast()));
                }
                Subcommand::AT_AttachPartition
                | Subcommand::AT_DetachPartition
                | Subcommand::AT_DetachPartitionFinalize => {
                    let partition = &*command.def.cast::<pg_sys::PartitionCmd>();
                    alteration.tables.extend(Table::of_range_var(partition.name));
                    alteration.spans_transactions |=
                        partition.concurrent || command.subtype == Subcommand::AT_DetachPartitionFinalize;
                }
                _ => {}
            }
        }
        Statement::Alter(alteration)
    }
}

/// False for the usual widenings, which are thus followed without reading the table.
unsafe fn may_change_values(old: &Column, definition: &pg_sys::ColumnDef) -> bool {
    use pg_sys::{INT2OID, INT4OID, INT8OID, NUMERICOID, TEXTOID, VARCHAROID};
    let (mut oid, mut modifier) = (pg_sys::Oid::INVALID, -1);
    // SAFETY: the definition names a type. An unknown one raises the error that the statement would.
    unsafe {
        pg_sys::typenameTypeIdAndMod(std::ptr::null_mut(), definition.typeName, &mut oid, &mut modifier)
    };
    let new = Column { modifier, ..Column::new("", Type::of(oid)) }.without_domain();
    let old = old.without_domain();
    let is_unlimited = new.modifier < 0;
    let is_no_shorter = is_unlimited || (0..=new.modifier).contains(&old.modifier);
    let is_widening = match (old.data_type.oid, new.data_type.oid) {
        (INT2OID | INT4OID | INT8OID, INT2OID | INT4OID | INT8OID) => true,
        (VARCHAROID | TEXTOID, VARCHAROID | TEXTOID) => is_no_shorter,
        // The scale is in the lower half.
        (NUMERICOID, NUMERICOID) => {
            is_unlimited || is_no_shorter && old.modifier as u16 == new.modifier as u16
        }
        (from, to) => from == to && (is_unlimited || old.modifier == new.modifier),
    };
    !(definition.raw_default.is_null() && is_widening)
}

unsafe fn drop(statement: &pg_sys::DropStmt) -> Statement {
    // SAFETY: tables are named by lists, and extensions by strings.
    unsafe {
        let is_ours = |name: *mut pg_sys::String| std::ffi::CStr::from_ptr((*name).sval) == c"pg_weir";
        match statement.removeType {
            ObjectType::OBJECT_TABLE => {
                let table =
                    |name: *mut pg_sys::List| Table::of_range_var(pg_sys::makeRangeVarFromNameList(name));
                Statement::DropTables(
                    nodes::pointers::<pg_sys::List>(statement.objects).filter_map(table).collect(),
                )
            }
            ObjectType::OBJECT_EXTENSION if nodes::pointers(statement.objects).any(is_ours) => {
                Statement::DropExtension
            }
            _ => Statement::Other,
        }
    }
}

/// Whether this database has an event trigger of that name.
pub fn event_trigger_exists(name: &str) -> bool {
    // SAFETY: a catalog lookup.
    unsafe { pg_sys::get_event_trigger_oid(to_server(name).as_ptr(), true) != pg_sys::Oid::INVALID }
}
