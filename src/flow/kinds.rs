//! Finding the kind of a dataset, a flow or a script's clause.
//!
//! The kinds, and the refresh that runs them, are in the layers above. They register here when the library is loaded,
//! as the server's own hooks do. These are the only calls that go up.

use std::sync::OnceLock;

use weir_core::script::Work;

use super::{Kind, RefreshOptions};
use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result};

pub struct Registry {
    pub kinds: &'static [&'static dyn Kind],
    pub refresh: fn(&Dataset, RefreshOptions) -> Result,
}

static REGISTRY: OnceLock<Registry> = OnceLock::new();

pub fn register(registry: Registry) {
    REGISTRY.get_or_init(|| registry);
}

fn registry() -> &'static Registry {
    REGISTRY.get().expect("they register when the library is loaded")
}

/// For a definition that loads its dataset, or must apply unread changes before it goes on.
pub fn refresh(dataset: &Dataset, options: RefreshOptions) -> Result {
    (registry().refresh)(dataset, options)
}

pub fn all() -> impl Iterator<Item = &'static dyn Kind> {
    registry().kinds.iter().copied()
}

/// The kinds whose flows can write into datasets with this `dataset_kind`.
pub fn named(dataset_kind: &str) -> impl Iterator<Item = &'static dyn Kind> {
    all().filter(move |kind| kind.profile().dataset_kind == dataset_kind)
}

/// The dataset's kind. Where several kinds can write into one table, it is the first one registered.
pub fn of(dataset: &Dataset) -> &'static dyn Kind {
    named(&dataset.kind).next().unwrap_or_else(|| unknown(&dataset.kind))
}

pub fn of_flow(flow: &Flow) -> &'static dyn Kind {
    all().find(|kind| kind.profile().flow_kinds.contains(&&*flow.kind)).unwrap_or_else(|| unknown(&flow.kind))
}

pub fn of_work(work: &Work) -> &'static dyn Kind {
    all().find(|kind| kind.declares(work)).expect("each clause of the grammar has its kind")
}

pub fn equals_query(dataset: &Dataset) -> bool {
    of(dataset).equals_query(dataset)
}

/// Whether the flow may drop its unread changes, so that the log can be freed, and recompute instead.
pub fn may_skip_changes(dataset: &Dataset, flow: &Flow) -> bool {
    equals_query(dataset) && of_flow(flow).may_recompute(flow)
}

fn unknown(name: &str) -> ! {
    Error::wrong_state(format!("pg_weir does not know the kind \"{name}\" in its catalog"))
        .hint("If a later release of pg_weir wrote it, install that release.")
        .raise()
}
