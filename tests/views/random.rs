//! Generated views are compared with their queries after every refresh. `WEIR_SEED` gives other cases.

use std::ops::Range;

use weir_testkit::Session;

use super::ambiguous::{Ambiguous, Reads};
use super::generator::{BASE_TABLES, Generator, TABLES};
use super::{FEW_ROWS, assert_maintained, create_named, last_reason};

const VIEWS: usize = 12;
const ROUNDS: usize = 6;

/// A failing test shows what it printed.
fn play(session: &mut Session, statement: &str) {
    println!("{statement};");
    session.run(statement);
}

fn follow_random_views(seed: u64, sizes: &[usize]) {
    follow_random_views_after("ANALYZE", seed, sizes);
}

fn follow_random_views_after(analysis: &str, seed: u64, sizes: &[usize]) -> Session {
    let (mut session, mut generator) = (weir_testkit::session(), Generator::new(seed));
    session.run(TABLES);
    session.run("SET jit = off");
    BASE_TABLES.iter().for_each(|table| play(&mut session, &generator.insert(table, 7)));
    session.run(analysis);
    let mut views = Vec::new();
    for (number, &size) in sizes.iter().cycle().take(VIEWS).enumerate() {
        let (name, query) = (format!("v{number}"), generator.query(size));
        create_named(&mut session, &name, &query);
        if number < 2 && !query.contains("JOIN") {
            generator.datasets.push(name.clone());
        }
        views.push((name, query));
    }
    for _ in 0..ROUNDS {
        // Some refreshes come in the middle of the writing transaction, and some of those are undone.
        let is_inside = generator.rng.percent(35);
        play(&mut session, if is_inside { "BEGIN" } else { "" });
        (0..1 + generator.rng.below(5)).for_each(|_| play(&mut session, &generator.change()));
        for (name, query) in &views {
            if generator.rng.percent(85) {
                assert_maintained(&mut session, name, query);
            }
        }
        if is_inside {
            play(&mut session, &generator.change());
            play(&mut session, if generator.rng.percent(70) { "COMMIT" } else { "ROLLBACK" });
        }
    }
    views.iter().for_each(|(name, query)| assert_maintained(&mut session, name, query));
    session
}

#[test]
fn single_operators() {
    (100..103).for_each(|seed| follow_random_views(seed, &[1]));
}

#[test]
fn pairs_of_operators() {
    (200..203).for_each(|seed| follow_random_views(seed, &[1, 2, 2, 2]));
}

#[test]
fn nested_operators() {
    (300..302).for_each(|seed| follow_random_views(seed, &[3, 3, 4]));
}

#[test]
fn stored_filters_and_joins() {
    let seem_large =
        "ANALYZE; UPDATE pg_class SET reltuples = 6000 WHERE relname ~ '^(key(ed|less)|parted_.*)$'";
    for seed in 400..403 {
        let mut session = follow_random_views_after(seem_large, seed, &[2, 2, 3]);
        let storing =
            format!("SELECT count(*) > 1 FROM weir.datasets WHERE weir.explain(dataset) ~ '{FEW_ROWS}'");
        session.assert_rows(&storing, &["t"]);
    }
}

#[test]
fn subqueries_with_several_right_answers() {
    follow_ambiguous_views(500..503, Reads::Tables);
}

#[test]
fn subqueries_with_several_right_answers_and_no_table() {
    follow_ambiguous_views(600..603, Reads::OuterRowOnly);
}

fn follow_ambiguous_views(seeds: Range<u64>, reads: Reads) {
    for seed in seeds {
        let (mut session, mut generator) = (weir_testkit::session(), Generator::new(seed));
        session.run(TABLES);
        session.run("SET jit = off");
        BASE_TABLES.iter().for_each(|table| play(&mut session, &generator.insert(table, 12)));
        session.run("ANALYZE");
        let views: Vec<_> = (0..VIEWS)
            .map(|at| (format!("v{at}"), Ambiguous::new(&mut generator, 1 + at % 3, reads)))
            .collect();
        for (name, Ambiguous { query, .. }) in &views {
            play(
                &mut session,
                &format!("SELECT weir.create_materialized_view('{name}', $${query}$$, 'incremental')"),
            );
        }
        for _ in 0..2 * ROUNDS {
            play(&mut session, &generator.reorder());
            (0..1 + generator.rng.below(2)).for_each(|_| play(&mut session, &generator.change()));
            let reloaded = session.rows("SELECT dataset FROM weir.refresh_all() WHERE strategy = 'full'");
            assert!(reloaded.is_empty(), "{reloaded:?} recomputed, as {}", last_reason(&mut session));
            views.iter().for_each(|(name, view)| view.assert_right(&mut session, name));
        }
    }
}

#[test]
fn a_join_of_seven_changed_inputs() {
    let (mut session, mut generator) = (weir_testkit::session(), Generator::new(7));
    session.run(TABLES);
    session.run(&generator.insert("keyed", 10));
    let joins: String = (1..7).map(|n| format!(" JOIN keyed k{n} ON k{n}.id = k{}.a + {n}", n - 1)).collect();
    let query = format!("SELECT k0.id, k3.s, k6.b FROM keyed k0{joins}");
    let changes = [
        "UPDATE keyed SET a = coalesce(b, 1), b = a",
        "DELETE FROM keyed WHERE id = 4; UPDATE keyed SET a = 2",
    ];
    super::follow(&mut session, &query, &changes);
}
