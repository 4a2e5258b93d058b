//! What the views and triggers in `sql/` ask of a dataset's kind.

use crate::error::Result;
use crate::flow::{Profile, kinds};
use crate::pg::Call;

crate::export!(kind_label, kind_is_derived);

fn kind_label(call: &Call) -> Result<String> {
    profile(call).map(|profile| profile.label.to_owned())
}

fn kind_is_derived(call: &Call) -> Result<bool> {
    profile(call).map(|profile| profile.is_derived)
}

fn profile(call: &Call) -> Result<&'static Profile> {
    Ok(kinds::first_named(&call.required::<String>("kind")?).profile())
}
