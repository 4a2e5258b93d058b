//! Moving stored facts to other members, because a dimension has changed.

use std::rc::Rc;

use weir_core::sql::{Fragment, SqlText, join, list, sql};

use super::members::MemberFinder;
use super::star::{Lookup, Star};
use super::writer::{FactWriter, split_row_id};
use crate::catalog::{Dataset, Flow, lookups};
use crate::error::{Error, Result, SqlState};
use crate::feed::changes::Changes;
use crate::flow::dimension::{Dimension, References, SurrogateKey};
use crate::flow::keyed;
use crate::netting::Netting;
use crate::pg::{Column, IndexProbe, RowSet, Seek, Sql, Table, Type, Value, session, transaction};
use crate::writer::{WritePermit, Writer, Written};

/// Looks up again the facts that these changes of a dimension may have moved. `None` if no fact can have.
pub fn follow(star: &Star, dimension: &Dimension, changes: Changes) -> Result<Option<Written>> {
    let is_timed = roles(star, dimension.table()).any(|lookup| lookup.at.is_some());
    // Changes cancel only within one version, as facts may have been loaded between any two versions.
    let watched = dimension.watched();
    let mut netting =
        Netting::new([&watched[..], &[Column::new("version", Type::INT8)]].concat(), Vec::new());
    changes.for_each(&watched, |change| {
        let sign = change.kind().sign();
        if !dimension.is_calendar || sign < 0 {
            netting.add(&[change.values, &[Value::int8(change.stamp.version)]].concat(), &[], sign.into());
        }
        Ok(())
    })?;
    let since = dimension.start().map_or(Column::new("since", Type::BOOL), |start| start.named("since"));
    let (mut affected, mut finder) =
        (RowSet::new(vec![Column::new("number", Type::INT8), since]), MemberFinder::open(dimension)?);
    netting.for_each(|row, _, count| {
        // `start` is only used for a type 2 dimension. In any other, that value is a part of the key.
        let &[number, start] = row.first_chunk().expect("a surrogate key and a business key");
        let key = &row[watched.len() - dimension.keys.len()..watched.len()];
        let mut mark = |number, since| affected.push(&[Value::int8(number), since]);
        if count < 0 {
            dimension.number.read(number).into_iter().for_each(|number| mark(number, Value::NULL));
        } else if is_timed && !start.is_null() {
            // A new start takes facts from the version before it. If there is none, it takes them from the one
            // that used to be the first, and that may now be any.
            match finder.seek(key, Seek::Before(start)) {
                Some(before) => mark(before.number, start),
                None => finder.visit(key, Seek::After(start), |later| {
                    mark(later.number, Value::NULL);
                    true
                }),
            }
        }
        Ok(())
    })?;
    drop(finder);
    (!affected.is_empty()).then(|| look_up_affected(star, dimension.table(), &affected)).transpose()
}

/// The lookups into one dimension, such as an order date and a ship date.
fn roles(star: &Star, dimension: Table) -> impl Iterator<Item = &Lookup> {
    star.lookups.iter().filter(move |lookup| star.dimensions[lookup.dimension].table() == dimension)
}

/// Looks up again the facts whose surrogate key is among the `affected`. If that has a second column, it limits the
/// work to the facts from that time on, where NULL means all.
fn look_up_affected(star: &Star, dimension: Table, affected: &RowSet) -> Result<Written> {
    let mut written = Written::default();
    for lookup in roles(star, dimension) {
        let (table, number) = (star.table.qualified(), lookup.number.column.ident());
        let facts = sql!("SELECT tableoid, ctid, * FROM {table} f WHERE f.{number} = d.number");
        let at = lookup
            .at
            .as_ref()
            .zip(affected.columns().get(1))
            .filter(|(at, since)| compare_exactly(at, since));
        let from = match at {
            None if star.dimensions[lookup.dimension].is_calendar => {
                sql!("{table} f WHERE f.{number} IN (SELECT number FROM affected)")
            }
            None => sql!("(SELECT DISTINCT number FROM affected) d, LATERAL ({facts} OFFSET 0) f"),
            // Each branch reads one range of the index.
            Some((at, _)) => {
                let at = at.ident();
                let ranges = [
                    sql!("d.since IS NULL"),
                    sql!("f.{at} >= d.since"),
                    sql!("f.{at} IS NULL AND d.since IS NOT NULL"),
                ];
                sql!(
                    "(SELECT DISTINCT ON (number) * FROM affected ORDER BY number, since NULLS FIRST) d, LATERAL ({} OFFSET 0) f",
                    join(ranges.iter().map(|range| sql!("{facts} AND {range}")), " UNION ALL ")
                )
            }
        };
        let settings = session::keep_role();
        ["jit", "enable_seqscan", "enable_bitmapscan"].into_iter().for_each(|name| settings.set(name, "off"));
        let facts =
            Sql::new(select(star, &from)).unforced(star.table).kept().with("affected", affected).collect();
        drop(settings);
        written += look_up_again(star, &facts)?;
    }
    Ok(written)
}

/// Whether SQL's `>=` orders the two as a lookup does.
fn compare_exactly(at: &Column, start: &Column) -> bool {
    let (at, start) = (at.without_domain().data_type, start.without_domain().data_type);
    // A time of day without its zone can come twice.
    let loses_zone = at == Type::TIMESTAMPTZ && start != at;
    at.is_built_in() && start.is_built_in() && !start.is_text() && !loses_zone
}

pub fn look_up_all(star: &Star) -> Result<Written> {
    let facts = Sql::new(select(star, sql!("{} f", star.table.qualified()))).unforced(star.table).collect();
    look_up_again(star, &facts)
}

/// A `SELECT` of each fact's values, its lookups' arguments, its surrogate keys and its row id.
fn select(star: &Star, from: impl SqlText) -> Fragment {
    let numbers = star.lookups.iter().map(|lookup| sql!("f.{}", lookup.number.column.ident()));
    sql!(
        "SELECT {}, f.tableoid, f.ctid FROM {from}",
        list([star.values_and_arguments()].into_iter().chain(numbers))
    )
}

fn look_up_again(star: &Star, facts: &RowSet) -> Result<Written> {
    if facts.is_empty() {
        return Ok(Written::default());
    }
    let mut writer = FactWriter::open(star)?;
    facts.for_each(|values| {
        let (fact, rest) = values.split_at(star.columns.len() + star.arguments.len());
        let (numbers, id) = split_row_id(rest);
        let stored = [&fact[..star.columns.len()], numbers].concat();
        writer.put(fact, id.map(|id| (id, &stored[..])))
    })?;
    writer.finish()
}

/// The fact tables that look one dimension up.
pub struct ReferringFacts {
    dimension: Table,
    stars: Vec<(Dataset, Flow, Rc<Star>)>,
    probes: Vec<(SurrogateKey, IndexProbe)>,
}

impl ReferringFacts {
    /// `None` if no fact table looks it up.
    pub fn of(dimension: Table) -> Result<Option<Self>> {
        let (mut stars, mut probes) = (Vec::new(), Vec::new());
        for dataset in lookups::referencing_facts(dimension) {
            // It is locked already, unless the table was made while the refresh waited for its locks.
            dataset.lock();
            let flow = super::flow_of(&dataset);
            let star = {
                let _owner = flow.enter(&dataset);
                Star::of(&dataset, &flow)?
            };
            for Lookup { number, .. } in roles(&star, dimension) {
                let opened = keyed::probes(star.table, &[&number.column.name], None, &[])?;
                probes.extend(opened.into_iter().map(|probe| (number.clone(), probe)));
            }
            stars.push((dataset, flow, star));
        }
        Ok((!stars.is_empty()).then_some(Self { dimension, stars, probes }))
    }

    /// Looks up again, each as its own owner, the facts that have one of these `numbers`.
    fn move_from(&self, numbers: &RowSet) -> Result {
        for (dataset, flow, star) in &self.stars {
            let work = || {
                let _owner = flow.enter(dataset);
                look_up_affected(star, self.dimension, numbers).map(drop)
            };
            if star.table.is_owned() {
                work()?;
            } else {
                transaction::attempt(work).map_err(|error| self.cannot_move(star.table, error.state))?;
            }
        }
        Ok(())
    }

    /// Stands in for an error that may quote another role's facts.
    fn cannot_move(&self, facts: Table, state: SqlState) -> Error {
        let (dimension, owner) = (self.dimension, facts.owner().name());
        let hint =
            format!("Ask role \"{owner}\" to mend that table, or revoke its REFERENCES on {dimension}.");
        Error::new(state, format!("could not move the facts of {facts} off a version of {dimension}"))
            .detail("The cause is not shown, as it may quote them.")
            .hint(hint)
    }
}

impl References for ReferringFacts {
    fn include(&mut self, number: i64) -> bool {
        let mut is_found = false;
        for (column, probe) in &mut self.probes {
            if let Ok(number) = column.value(number) {
                probe.visit(&[number], Seek::Ascending, |_, _| {
                    is_found = true;
                    false
                });
            }
        }
        is_found
    }

    fn finish_and_move_facts(mut self: Box<Self>, writer: Writer, gone: &RowSet) -> Result<Written> {
        self.probes.clear();
        // A foreign key's `ON DELETE` action runs even though no fact is left for it to act on.
        let _permit =
            WritePermit::new(self.stars.iter().filter(|it| !it.2.has_other_cascades()).map(|it| it.0.table));
        if gone.is_empty() { writer.finish() } else { writer.finish_then(Some(&|| self.move_from(gone))) }
    }
}
