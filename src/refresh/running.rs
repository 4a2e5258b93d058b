//! The datasets that this connection is refreshing.

use std::cell::RefCell;

use crate::catalog::Dataset;
use crate::error::{Error, Result, SqlState};

thread_local!(static RUNNING: RefCell<Vec<i32>> = const { RefCell::new(Vec::new()) });

/// Whether the caller is inside a refresh.
pub fn is_running() -> bool {
    RUNNING.with_borrow(|running| !running.is_empty())
}

/// Keeps a user's trigger or function from refreshing a dataset inside that dataset's own refresh.
pub(super) struct Running {
    outer: usize,
}

impl Running {
    pub fn begin(plan: &[Dataset]) -> Result<Self> {
        if let Some(dataset) = RUNNING.with_borrow(|running| plan.iter().find(|it| running.contains(&it.id)))
        {
            let message = format!("cannot refresh {} from inside its own refresh", dataset.table);
            return Err(Error::new(SqlState::ERRCODE_OBJECT_IN_USE, message));
        }
        RUNNING.with_borrow_mut(|running| {
            let outer = running.len();
            running.extend(plan.iter().map(|dataset| dataset.id));
            Ok(Self { outer })
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.with_borrow_mut(|running| running.truncate(self.outer));
    }
}
