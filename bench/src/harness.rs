//! The server that workloads run on, and the ways to measure them.
//!
//! Each side of a comparison has a database of its own, so that all use the same names and the same checks.

use std::time::{Duration, Instant};
use std::{fs, thread};

use weir_testkit::{Cluster, Session};

use crate::report::Figure;

pub const WORK_MEM_MB: f64 = 64.0;

type Run = dyn Fn(&Bench) -> Vec<Figure>;

pub struct Workload {
    pub name: String,
    run: Box<Run>,
}

impl Workload {
    /// `run` panics if a result is wrong.
    pub fn new(name: impl Into<String>, run: impl Fn(&Bench) -> Vec<Figure> + 'static) -> Self {
        Self { name: name.into(), run: Box::new(run) }
    }
}

pub struct Bench {
    cluster: Cluster,
    scale: f64,
    pub runs: usize,
}

impl Bench {
    pub fn start(scale: f64, runs: usize) -> Self {
        Self::start_with("pg_weir", scale, runs)
    }

    /// A second server, for a peer whose hooks and workers should slow no other side.
    pub fn preloading(&self, library: &str) -> Self {
        Self::start_with(library, self.scale, self.runs)
    }

    fn start_with(library: &str, scale: f64, runs: usize) -> Self {
        let cluster = Cluster::builder()
            .set("shared_preload_libraries", library)
            .set("shared_buffers", "2GB")
            .set("work_mem", &format!("{WORK_MEM_MB}MB"))
            .set("synchronous_commit", "off")
            .set("jit", "off")
            .set("fsync", "on")
            .set("statement_timeout", "0")
            // Background work would land on whichever side happened to be running.
            .set("autovacuum", "off")
            .set("checkpoint_timeout", "1d")
            .set("max_wal_size", "16GB")
            .start();
        Self { cluster, scale, runs }
    }

    pub fn describe(&self) -> String {
        let version = self.admin().value("SHOW server_version");
        let cores = thread::available_parallelism().map_or(1, usize::from);
        format!("PostgreSQL {version}, {cores} cores, scale {}, medians of {} runs", self.scale, self.runs)
    }

    pub fn run(&self, workload: &Workload) -> Vec<Figure> {
        self.admin().run("CHECKPOINT");
        (workload.run)(self)
    }

    /// Says so if it hasn't.
    pub fn has_extension(&self, name: &str) -> bool {
        let query = format!("SELECT count(*) FROM pg_available_extensions WHERE name = '{name}'");
        let is_installed = self.admin().value(&query) == "1";
        if !is_installed {
            println!("skipped: {name} is not installed");
        }
        is_installed
    }

    /// A size at this run's scale.
    pub fn scaled(&self, full_size: u64) -> u64 {
        ((full_size as f64 * self.scale) as u64).max(1)
    }

    pub fn admin(&self) -> Session {
        self.cluster.database("postgres").connect()
    }

    /// A fresh database with the extension.
    pub fn ours(&self) -> Session {
        self.cluster.create_database().connect()
    }

    /// A fresh database without it.
    pub fn baseline(&self) -> Session {
        self.cluster.create_empty_database().connect()
    }
}

/// Gives every side a turn in each round, and returns for each side the medians of what its turns measured.
/// Round 0 only warms up. The side that goes first rotates, so drift favours none.
pub fn interleave<Side, const SIDES: usize, const MEASURES: usize>(
    runs: usize,
    sides: &mut [Side; SIDES],
    mut turn: impl FnMut(&mut Side, u64) -> [f64; MEASURES],
) -> [[f64; MEASURES]; SIDES] {
    let mut samples = [const { Vec::new() }; SIDES];
    for round in 0..=runs {
        for side in (0..SIDES).map(|place| (place + round) % SIDES) {
            samples[side].push(turn(&mut sides[side], round as u64));
        }
    }
    samples.map(|turns| std::array::from_fn(|measure| median(turns[1..].iter().map(|turn| turn[measure]))))
}

pub fn median(samples: impl Iterator<Item = f64>) -> f64 {
    let mut sorted: Vec<_> = samples.collect();
    sorted.sort_by(f64::total_cmp);
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

/// The milliseconds that `sql` takes, with its commit.
#[track_caller]
pub fn time(session: &mut Session, sql: &str) -> f64 {
    let start = Instant::now();
    session.run(sql);
    start.elapsed().as_secs_f64() * 1000.0
}

/// The most private memory, in megabytes, that a new backend holds while it runs `sql`. This samples, because
/// the kernel's own high-water mark also counts shared buffers.
pub fn peak_memory(session: &Session, sql: &str) -> f64 {
    let mut backend = session.another();
    let pid = backend.pid();
    let statement = backend.start(sql);
    let mut peak = private_memory(pid);
    while !statement.is_finished() {
        thread::sleep(Duration::from_millis(2));
        peak = peak.max(private_memory(pid));
    }
    statement.finish();
    peak
}

fn private_memory(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("read the backend's status");
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).expect("a live backend");
    field.trim_end_matches("kB").trim().parse::<f64>().expect("a number of kilobytes") / 1024.0
}

/// Asserts that `query` has rows, and the same multiset of them in both databases.
#[track_caller]
pub fn assert_agree(ours: &mut Session, baseline: &mut Session, query: &str) {
    let digest = format!("SELECT count(*), sum(hashtextextended(ROW(r.*)::text, 0)) FROM ({query}) r");
    let expected = baseline.value(&digest);
    assert_ne!(expected, "0|NULL", "the baseline has no rows for: {query}");
    assert_eq!(ours.value(&digest), expected, "ours and the baseline differ on: {query}");
}
