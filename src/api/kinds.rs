//! What the views and triggers in `sql/` ask of a dataset's kind.

use crate::error::Result;
use crate::flow::{Kind, Profile, kinds};
use crate::pg::Call;

crate::export!(kind_label, kind_is_derived);

fn kind_label(call: &Call) -> Result<Option<String>> {
    Ok(profile(call)?.map(|profile| profile.label.to_owned()))
}

fn kind_is_derived(call: &Call) -> Result<Option<bool>> {
    Ok(profile(call)?.map(|profile| profile.is_derived))
}

fn profile(call: &Call) -> Result<Option<&'static Profile>> {
    Ok(kinds::named(&call.required::<String>("kind")?).next().map(Kind::profile))
}
