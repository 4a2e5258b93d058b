//! A throwaway cluster: starting, stopping and crashing it.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use crate::sandbox::Sandbox;
use crate::{Program, Server};

pub(crate) const SUPERUSER: &str = "postgres";
/// Only names the socket, which is in the cluster's own folder.
pub(crate) const PORT: u16 = 5432;

const DEFAULT_SETTINGS: &[(&str, &str)] = &[
    // Its locks, snapshots and statistics would come at any moment.
    ("autovacuum", "off"),
    ("fsync", "off"),
    ("max_prepared_transactions", "20"),
    ("max_worker_processes", "32"),
    ("timezone", "UTC"),
    ("log_line_prefix", "%m [%p] %d "),
    // Turns a test that hangs into one that fails.
    ("statement_timeout", "3min"),
];

/// The options of a cluster that is yet to start.
#[derive(Clone)]
#[must_use]
pub struct ClusterBuilder {
    server: Server,
    settings: Vec<(String, String)>,
}

impl ClusterBuilder {
    pub fn server(mut self, server: Server) -> Self {
        self.server = server;
        self
    }

    /// Puts pg_weir in `shared_preload_libraries`, so that its workers run schedules and clean up at any moment.
    pub fn with_workers(self) -> Self {
        self.set("shared_preload_libraries", "pg_weir")
    }

    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn start(self) -> Cluster {
        let cluster = self.empty_cluster();
        cluster.initdb();
        cluster.start_again();
        cluster
    }

    fn empty_cluster(self) -> Cluster {
        Cluster(Arc::new(Shared {
            options: Mutex::new(self),
            sandbox: Sandbox::create(),
            databases: AtomicU32::new(0),
        }))
    }
}

/// A handle on a cluster, which is removed once no handle, database or session refers to it.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    options: Mutex<ClusterBuilder>,
    sandbox: Sandbox,
    databases: AtomicU32,
}

impl Cluster {
    pub fn builder() -> ClusterBuilder {
        let builder = ClusterBuilder { server: Server::current(), settings: Vec::new() };
        DEFAULT_SETTINGS.iter().fold(builder, |builder, (name, value)| builder.set(name, value))
    }

    /// A cluster of the caller's own, with the default options.
    pub fn start() -> Self {
        Self::builder().start()
    }

    /// The cluster that all tests in this process share. They must not stop or reconfigure it, and an open
    /// transaction in one test can hold back what another expects to be cleaned up.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(Cluster::start);
        &SHARED
    }

    /// Like [`Self::shared`], for the tests that need workers.
    pub fn shared_with_workers() -> &'static Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::builder().with_workers().start());
        &SHARED
    }

    /// The folder of the socket, and the working folder of programs. The server can read files put here.
    pub fn dir(&self) -> &Path {
        self.0.sandbox.dir()
    }

    /// Everything that the server has logged.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join("log")).unwrap_or_default()).into_owned()
    }

    /// One of the server's programs, set to connect to this cluster as the superuser.
    pub fn program(&self, name: &str) -> Program {
        Program::new(self.0.sandbox.command(&self.bindir().join(name)))
            .env("PGDATA", self.dir().join("data"))
            .env("PGHOST", self.dir())
            .env("PGPORT", PORT.to_string())
            .env("PGUSER", SUPERUSER)
    }

    pub fn stop(&self) {
        self.pg_ctl(&["stop", "--mode=fast"]);
    }

    /// Stops without a checkpoint, so that the next start runs crash recovery.
    pub fn crash(&self) {
        self.pg_ctl(&["stop", "--mode=immediate"]);
    }

    /// Starts a cluster that was stopped or crashed, and waits until it takes connections.
    pub fn start_again(&self) {
        self.pg_ctl(&["start", "--log=log", "-p", &self.options().server.postmaster().to_string_lossy()]);
    }

    pub fn restart(&self) {
        self.stop();
        self.start_again();
    }

    /// Restarts with another installation of the same major version, as after the extension's files are replaced.
    pub fn restart_on(&self, server: Server) {
        self.stop();
        self.0.options.lock().unwrap().server = server;
        self.start_again();
    }

    pub fn crash_and_recover(&self) {
        self.crash();
        self.start_again();
    }

    pub(crate) fn unused_database_name(&self) -> String {
        format!("test_{}", self.0.databases.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub(crate) fn bindir(&self) -> PathBuf {
        self.options().server.bindir().to_owned()
    }

    pub(crate) fn options(&self) -> ClusterBuilder {
        self.0.options.lock().unwrap().clone()
    }

    /// A cluster that will inherit our databases, and so must not reuse their names.
    pub(crate) fn successor(&self, options: ClusterBuilder) -> Cluster {
        let successor = options.empty_cluster();
        successor.0.databases.store(self.0.databases.load(Ordering::Relaxed), Ordering::Relaxed);
        successor
    }

    pub(crate) fn initdb(&self) {
        // The default for checksums differs between majors, and pg_upgrade needs them to agree.
        self.program("initdb")
            .args(["--auth=trust", "--encoding=UTF8", "--no-locale", "--data-checksums", "--no-sync"])
            .args(["--username", SUPERUSER])
            .run();
        self.configure();
    }

    pub(crate) fn configure(&self) {
        let socket = self.dir().display();
        let mut text =
            format!("listen_addresses = ''\nunix_socket_directories = '{socket}'\nport = {PORT}\n");
        for (name, value) in &self.options().settings {
            text += &format!("{name} = '{}'\n", value.replace('\'', "''"));
        }
        OpenOptions::new()
            .append(true)
            .open(self.dir().join("data/postgresql.conf"))
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .expect("append to postgresql.conf");
    }

    pub(crate) fn pg_ctl(&self, arguments: &[&str]) {
        if let Err(output) = self.program("pg_ctl").args(arguments).arg("--timeout=300").try_run() {
            panic!("pg_ctl {arguments:?} failed:\n{output}\n{}", self.log());
        }
    }
}
