//! Being called as a trigger.

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::memory::from_server;
use super::{Call, RowChange, Table, Tuple, nodes};
use crate::error::{Error, Result, SqlState};

pub struct Trigger<'a>(&'a pg_sys::TriggerData);

impl<'a> Trigger<'a> {
    #[inline]
    pub fn of(call: &'a Call) -> Result<Self> {
        // SAFETY: the call's context is null or a node.
        let data =
            unsafe { nodes::downcast::<pg_sys::TriggerData>((*call.0).context, NodeTag::T_TriggerData) };
        let misuse =
            || Error::new(SqlState::ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED, "not called as a trigger");
        data.map(|data| Self(data)).ok_or_else(misuse)
    }

    #[inline]
    pub fn oid(&self) -> Oid {
        // SAFETY: the server fills it in.
        unsafe { (*self.0.tg_trigger).tgoid }
    }

    #[inline]
    pub fn table(&self) -> Table {
        // SAFETY: the server has it open.
        Table(unsafe { (*self.0.tg_relation).rd_id })
    }

    pub fn first_argument(&self) -> Option<String> {
        // SAFETY: there are as many strings as `tgnargs` says.
        unsafe { ((*self.0.tg_trigger).tgnargs > 0).then(|| from_server(*(*self.0.tg_trigger).tgargs)) }
    }

    pub fn is_before(&self) -> bool {
        self.0.tg_event & pg_sys::TRIGGER_EVENT_BEFORE != 0
    }

    /// `None` for a statement trigger.
    #[inline]
    pub fn change(&self) -> Option<RowChange<'a>> {
        // SAFETY: a row trigger has its row in the first slot, and an update its new row in the second.
        (self.0.tg_event & pg_sys::TRIGGER_EVENT_ROW != 0).then(|| unsafe {
            let row = Tuple::of_table(self.0.tg_trigslot, self.table());
            match self.0.tg_event & pg_sys::TRIGGER_EVENT_OPMASK {
                pg_sys::TRIGGER_EVENT_INSERT => RowChange::Insert(row),
                pg_sys::TRIGGER_EVENT_DELETE => RowChange::Delete(row),
                _ => RowChange::Update { old: row, new: Tuple::of_table(self.0.tg_newslot, self.table()) },
            }
        })
    }
}
