//! Keeping erased keys erased while a table is rebuilt under another definition.

use weir_core::sql::{Fragment, Ident, sql};

use crate::catalog::{Dataset, Flow};
use crate::error::{Error, Result};
use crate::flows::history::digest::Digests;
use crate::flows::history::plan::{FlowPlan, TableLayout};
use crate::flows::history::shape::{erasures_of, notes_of};
use crate::flows::history::{places, target};
use crate::pg::{RowSet, Snapshot, Sql, Table, transaction};

pub struct ErasedKeys {
    erasures: Table,
    /// The digests of the keys that have had no event since.
    dormant: RowSet,
    /// Whether the erasures' sequences have lost their meaning.
    is_resequenced: bool,
}

impl ErasedKeys {
    /// Call it while the flow still has its former definition. Returns `None` if no key was ever erased.
    pub fn before(
        dataset: &Dataset,
        flow: &Flow,
        has_new_sequence: bool,
        is_alone: bool,
    ) -> Result<Option<Self>> {
        let Some(erasures) = erasures_of(dataset) else { return Ok(None) };
        let (_owner, name) = (flow.enter(dataset), erasures.qualified());
        let holds_erased_events = || {
            let plan = FlowPlan::of(dataset, flow)?;
            let any = sql!(
                "SELECT EXISTS (SELECT FROM ({}) p JOIN {name} x ON {}
                                WHERE pg_catalog.record_le(ROW(p.sequence), ROW(x.through)))",
                places::select(&plan),
                Digests::of(plan.layout.keys(), |at| sql!("key_{at}")).contain("x.digest")
            );
            Ok(Sql::new(any).value())
        };
        // A stuck flow may be unable to read its source.
        if has_new_sequence && transaction::attempt(holds_erased_events).unwrap_or(false) {
            return Err(would_return(dataset, flow));
        }
        let dormant = sql!("SELECT digest FROM {name} EXCEPT ({})", known_digests(dataset)?);
        let dormant = Sql::new(dormant).unforced(dataset.table).collect();
        let is_resequenced = has_new_sequence && is_alone;
        if is_resequenced {
            Sql::new(sql!("DELETE FROM {name}")).run();
        }
        Ok(Some(Self { erasures, dormant, is_resequenced }))
    }

    /// Fails if the rebuild has brought a key back. Under a new sequence, it erases the keys again, up to the table's
    /// last event.
    pub fn require_kept(&self, dataset: &Dataset, flow: &Flow) -> Result {
        let (_fresh, _owner) = (Snapshot::fresh(), flow.enter(dataset));
        let any_is_back = sql!("SELECT EXISTS (TABLE dormant INTERSECT ({}))", known_digests(dataset)?);
        if Sql::new(any_is_back).unforced(dataset.table).with("dormant", &self.dormant).value() {
            return Err(would_return(dataset, flow));
        }
        if let Some(last) = self.is_resequenced.then(|| target::last_sequence(dataset)).flatten() {
            let insert = sql!("INSERT INTO {} SELECT digest, $1 FROM dormant", self.erasures.qualified());
            Sql::new(insert).with("dormant", &self.dormant).bind_value(last.value(0)).run();
        }
        Ok(())
    }
}

/// A `SELECT` of the digests of the keys that have events.
fn known_digests(dataset: &Dataset) -> Result<Fragment> {
    let layout = TableLayout::of(dataset)?;
    let keys = layout.shape.keys();
    Ok(sql!(
        "SELECT pg_catalog.unnest({}) FROM {} WHERE {} UNION ALL SELECT pg_catalog.unnest({}) FROM {}",
        Digests::of(layout.keys(), |at| Ident(&keys[at].name)).array(),
        dataset.table.qualified(),
        layout.is_real(),
        Digests::of(layout.keys(), |at| keys[at].note_column()).array(),
        notes_of(dataset).qualified()
    ))
}

fn would_return(dataset: &Dataset, flow: &Flow) -> Error {
    let (name, table) = (&flow.name, dataset.table);
    Error::wrong_state(format!("replacing flow \"{name}\" would bring an erased key back into {table}"))
.detail("Its source still holds events of the key, and the new definition can't tell them from later ones.")
.hint("Delete the erased events from the source first.")
}
