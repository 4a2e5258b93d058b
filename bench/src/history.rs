//! Folding a log of events into type 1 and type 2 tables, beside a hand-written window query and `MERGE`.

use weir_testkit::Session;

use crate::events::Events;
use crate::harness::{Bench, WORK_MEM_MB, Workload, assert_agree, interleave, peak_memory, time};
use crate::report::Figure;

const REFRESH: &str = "SELECT weir.refresh('target')";

pub fn workloads() -> Vec<Workload> {
    let mut workloads = Vec::new();
    for scd_type in [1, 2] {
        let plain = Events {
            scd_type,
            key: "k::int",
            values: 3,
            keeps_sequence: false,
            keys: 1_000_000,
            first_load: 1_000_000,
        };
        let mut add = |name: &str, events: Events, run: fn(&Bench, Events) -> Vec<Figure>| {
            workloads.push(Workload::new(format!("history/type{scd_type}/{name}"), move |bench| {
                let keys = if events.keys == 1 { 1 } else { bench.scaled(events.keys) };
                run(bench, Events { keys, first_load: bench.scaled(events.first_load), ..events })
            }));
        };
        for (name, events) in [
            ("int", plain),
            ("sequence-kept", Events { keeps_sequence: true, ..plain }),
            ("uuid", Events { key: "md5(k::text)::uuid", ..plain }),
            ("text", Events { key: "'customer-' || k", ..plain }),
            ("40-columns", Events { values: 39, ..plain }),
            ("one-key", Events { keys: 1, first_load: 100_000, ..plain }),
        ] {
            add(&format!("{name}/first-load"), events, first_load);
            add(&format!("{name}/batches"), events, batches);
        }
        add("memory-10m", plain, memory);
    }
    workloads
}

fn first_load(bench: &Bench, events: Events) -> Vec<Figure> {
    let mut sides = sides(bench, events);
    let [[ours], [by_hand]] = interleave(bench.runs, &mut sides, |side, _| {
        side.session.run("DROP TABLE IF EXISTS target");
        [side.load()]
    });
    check(&mut sides);
    vec![Figure::faster(format!("{}", events.first_load), ours, by_hand, 1.0)]
}

fn batches(bench: &Bench, events: Events) -> Vec<Figure> {
    let mut sides = loaded_sides(bench, events);
    sides[1].session.run(&format!("PREPARE apply AS {}", events.merge_by_hand()));
    let mut figures = Vec::new();
    for (full_size, is_planned) in [(1, false), (1, true), (1_000, true), (10_000, true), (100_000, true)] {
        let size = bench.scaled(full_size);
        // Single events need more runs to meet deletes and late ones, and to rise above the noise.
        let (runs, target) = if full_size == 1 { (bench.runs * 10, 1.0) } else { (bench.runs, 2.0) };
        let [[ours], [by_hand]] = interleave(runs, &mut sides, |side, _| {
            side.receive(size);
            [side.apply(is_planned)]
        });
        check(&mut sides);
        sides.iter_mut().for_each(|side| side.session.run("VACUUM ANALYZE"));
        let figure = Figure::faster(format!("{size}"), ours, by_hand, target);
        figures.push(figure.note(if is_planned { "the baseline is prepared" } else { "" }));
    }
    figures
}

fn memory(bench: &Bench, events: Events) -> Vec<Figure> {
    let mut sides = loaded_sides(bench, events);
    sides.iter_mut().for_each(|side| side.receive(bench.scaled(10_000_000)));
    let ours = peak_memory(&sides[0].session, REFRESH);
    let by_hand = peak_memory(&sides[1].session, &events.merge_by_hand());
    check(&mut sides);
    vec![Figure::memory(ours, by_hand, 4.0 * WORK_MEM_MB).note("4 x work_mem")]
}

fn sides(bench: &Bench, events: Events) -> [Side; 2] {
    [Side::new(bench.ours(), events, false), Side::new(bench.baseline(), events, true)]
}

fn loaded_sides(bench: &Bench, events: Events) -> [Side; 2] {
    sides(bench, events).map(|mut side| {
        side.load();
        side.session.run("VACUUM ANALYZE");
        side
    })
}

fn check([ours, by_hand]: &mut [Side; 2]) {
    // The extra row is for a type 1 table whose only key has just been deleted.
    assert_agree(&mut ours.session, &mut by_hand.session, "SELECT t::text FROM target t UNION ALL SELECT ''");
}

struct Side {
    session: Session,
    events: Events,
    by_hand: bool,
    received: u64,
}

impl Side {
    fn new(mut session: Session, events: Events, by_hand: bool) -> Self {
        session.run(&format!("CREATE TABLE events AS {}", events.select(1..=events.first_load)));
        if by_hand {
            session.run("CREATE INDEX ON events (id, seq); CREATE UNLOGGED TABLE batch (LIKE events)");
        }
        session.run("VACUUM ANALYZE events");
        Self { session, events, by_hand, received: events.first_load }
    }

    fn load(&mut self) -> f64 {
        let sql = if self.by_hand { self.events.load_by_hand() } else { self.events.create_flow() };
        time(&mut self.session, &sql)
    }

    fn receive(&mut self, count: u64) {
        let batch = self.events.select(self.received + 1..=self.received + count);
        self.received += count;
        self.session.run(&if self.by_hand {
            format!(
                "TRUNCATE batch; INSERT INTO batch {batch}; ANALYZE batch; INSERT INTO events TABLE batch"
            )
        } else {
            format!("INSERT INTO events {batch}")
        });
    }

    fn apply(&mut self, is_planned: bool) -> f64 {
        if !self.by_hand {
            return time(&mut self.session, REFRESH);
        }
        if !is_planned {
            return time(&mut self.session, &self.events.merge_by_hand());
        }
        // Planned off the clock, as a job that keeps its plan would be.
        self.session.run("EXPLAIN EXECUTE apply");
        time(&mut self.session, "EXECUTE apply")
    }
}
