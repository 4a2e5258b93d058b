//! A fact flow's declaration.

use weir_core::script::{Facts, Lookup, Text};

use super::arguments::{Arguments, Definition, LookupArgument};
use crate::catalog::{Dataset, Flow, lookups};
use crate::error::Result;
use crate::flow::declaration::{self, name_of};
use crate::flow::dimension::Dimension;

/// The declaration as the user gave it. [`update`] then follows the renames since.
pub fn given(dataset: &Dataset, flow: &Flow) -> Facts {
    let it = flow.definition::<Definition>().arguments;
    let lookups = it.lookups.into_iter().zip(lookups::dimensions_of(dataset));
    let lookups =
        lookups.map(|(it, table)| Lookup { dimension: name_of(table), on: it.on, at: it.at, name: it.name });
    let (query, lookups) = (Text::trimmed(&it.query), lookups.collect());
    Facts { query, keys: it.keys, lookups, watermark: it.watermark, lookback: it.lookback }
}

pub fn update(facts: &mut Facts, dataset: &Dataset, flow: &Flow) -> Result {
    let (definition, columns): (Definition, _) = (flow.definition(), flow.query.columns());
    let name = |at: usize| columns[at].name.clone();
    declaration::update_query(&mut facts.query, flow);
    facts.keys = definition.keys.into_iter().map(name).collect();
    facts.watermark = definition.watermark.map(name);
    let stored = definition.lookups.into_iter().zip(lookups::dimensions_of(dataset));
    for (lookup, (stored, dimension)) in facts.lookups.iter_mut().zip(stored) {
        let keys = Dimension::of(dimension)?.keys.into_iter().map(|key| key.name);
        (lookup.on, lookup.at) = (keys.zip(stored.on.into_iter().map(name)).collect(), stored.at.map(name));
    }
    Ok(())
}

pub fn arguments(Facts { query, keys, lookups, watermark, lookback }: Facts) -> Arguments {
    let lookup = |it: Lookup| LookupArgument {
        dimension: it.dimension.to_string(),
        on: it.on,
        at: it.at,
        name: it.name,
    };
    let lookups = lookups.into_iter().map(lookup).collect();
    Arguments { query: query.to_string(), keys, lookups, watermark, lookback }
}
