//! Keeping an export in step with DDL on its source and on its manifest.

use super::{Definition, METADATA, State, manifest};
use crate::catalog::{Dataset, Flow, Topic};
use crate::error::Result;
use crate::flow::{ColumnChanges, broken};
use crate::pg::{Column, Type};

pub fn takes_new_columns(flow: &Flow) -> bool {
    flow.definition::<Definition>().options().columns.is_none()
}

/// The files keep their names for the columns, so readers go on working. A change that makes the earlier files say
/// something else than the table starts a snapshot.
pub fn source_changed(dataset: &Dataset, flow: &mut Flow, changes: &ColumnChanges) -> Result {
    let mut definition: Definition = flow.definition();
    let Definition { carried, retired, .. } = &mut definition;
    retired.extend(carried.extract_if(.., |(name, _)| changes.dropped.contains(name)).map(|(_, name)| name));
    carried.iter_mut().for_each(|(name, _)| changes.rename(name));
    let is_string = |column: &Column| [Type::TEXT, Type::VARCHAR].contains(&column.data_type);
    for (old, new) in &changes.retyped {
        let is_alike = old.type_name() == new.type_name() || (is_string(old) && is_string(new));
        if !is_alike && carried.iter().any(|(name, _)| *name == new.name) {
            restart(flow, &format!("column \"{}\" has a new type", new.name));
        }
    }
    for (Column { name, .. }, initial) in if takes_new_columns(flow) { &changes.added[..] } else { &[] } {
        if carried.iter().any(|(_, taken)| taken == name) || retired.contains(name) {
            carried.iter_mut().for_each(|(own, written)| written.clone_from(own));
            retired.clear();
            restart(flow, &format!("column \"{name}\" has the name of an earlier one"));
        } else if initial.is_some() {
            restart(flow, &format!("column \"{name}\" was added with a default"));
        }
        carried.push((name.clone(), name.clone()));
    }
    if let Some((_, name)) = carried.iter().find(|(_, name)| METADATA.contains(&name.as_str())) {
        return Err(broken(flow, dataset, format!("Its files have a column \"{name}\" of their own.")));
    }
    flow.set_definition(&definition);
    Ok(())
}

/// Makes the next run start a snapshot.
pub(super) fn restart(flow: &mut Flow, reason: &str) {
    flow.set_state(&State { restart: Some(reason.to_owned()), ..flow.state() });
    flow.save_progress();
    Topic::Dataset(flow.dataset).announce();
}

/// Its owner may add columns to a manifest, but must leave ours alone.
pub fn target_changed(dataset: &Dataset, changes: &ColumnChanges) -> Result {
    let is_lost = |name: &&str| dataset.table.column(name).is_err() || changes.touches(name);
    match manifest::names().into_iter().find(is_lost).zip(Flow::of(dataset).first()) {
        Some((name, flow)) => Err(broken(flow, dataset, format!("It lists its files in column \"{name}\"."))),
        None => Ok(()),
    }
}
