//! Lets SQL that is still a `String` pass for a [`Fragment`]. Delete this file once all callers use `sql!`.

use crate::sql::Fragment;

impl From<&String> for Fragment {
    fn from(text: &String) -> Self {
        Self::from_user(text)
    }
}
