//! The `NOTIFY` that a dataset's owner can ask for. Any role may listen, so it names the dataset and no more.

use crate::catalog::{Dataset, schedule};
use crate::pg::{Sql, Table, notify};

pub fn changed(table: Table, channel: &str) {
    send(table, channel, "changed");
}

/// Reports that a fact table's refresh has added members to this dimension.
pub fn extended(dataset: &Dataset) {
    schedule::controls(dataset).channel.inspect(|channel| changed(dataset.table, channel));
}

/// Reports a failure that the present transaction has recorded.
pub fn failed(dataset: &Dataset) {
    schedule::controls(dataset).channel.inspect(|channel| send(dataset.table, channel, "failed"));
}

fn send(table: Table, channel: &str, event: &str) {
    let payload = Sql::catalog("SELECT jsonb_build_object('dataset', $1::text, 'event', $2)::text");
    notify::at_commit(channel, &payload.bind(table).bind(event).value::<String>());
}
