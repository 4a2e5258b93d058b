//! One database of a cluster, and the programs that run on it.

use std::sync::Arc;
use std::thread;

use postgres::{Config, NoTls};

use crate::cluster::{PORT, SUPERUSER};
use crate::{Cluster, Program, SqlError};

const LOG_LINES_ON_FAILURE: usize = 30;

/// A handle on a database. One that the kit created is dropped once no handle or session refers to it.
#[derive(Clone)]
pub struct Database(Arc<Shared>);

struct Shared {
    cluster: Cluster,
    name: String,
    temporary: bool,
}

impl Cluster {
    /// A database that already exists.
    pub fn database(&self, name: &str) -> Database {
        Database(Arc::new(Shared { cluster: self.clone(), name: name.to_owned(), temporary: false }))
    }

    /// A fresh database with the extension.
    pub fn create_database(&self) -> Database {
        let database = self.create_empty_database();
        execute(self, database.name(), "CREATE EXTENSION pg_weir").unwrap_or_else(|error| panic!("{error}"));
        database
    }

    /// A fresh database without the extension, such as a restore needs.
    pub fn create_empty_database(&self) -> Database {
        let name = self.unused_database_name();
        // Nothing can be connected to template0, which would make the copy fail.
        let create = format!("CREATE DATABASE {name} TEMPLATE template0");
        execute(self, "postgres", &create).unwrap_or_else(|error| panic!("{error}"));
        Database(Arc::new(Shared { cluster: self.clone(), name, temporary: true }))
    }
}

impl Database {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn cluster(&self) -> &Cluster {
        &self.0.cluster
    }

    /// How a server connects to it, as the superuser.
    pub fn connection_string(&self) -> String {
        format!("host={} port={PORT} user={SUPERUSER} dbname={}", self.cluster().dir().display(), self.name())
    }

    /// This database on a standby or an upgraded cluster.
    pub fn on(&self, cluster: &Cluster) -> Database {
        cluster.database(self.name())
    }

    /// One of the server's programs, set to connect to this database as the superuser.
    pub fn program(&self, name: &str) -> Program {
        self.cluster().program(name).env("PGDATABASE", self.name())
    }

    /// psql, ready to play a script a statement at a time and to stop at its first error.
    pub fn psql(&self, script: &str) -> Program {
        self.program("psql").args(["-XAtq", "--set=ON_ERROR_STOP=1", "--file=-"]).stdin(script)
    }
}

fn execute(cluster: &Cluster, database: &str, sql: &str) -> Result<(), SqlError> {
    Ok(config(cluster, database, SUPERUSER).connect(NoTls)?.batch_execute(sql)?)
}

pub(crate) fn config(cluster: &Cluster, database: &str, role: &str) -> Config {
    let mut config = Config::new();
    config.host_path(cluster.dir()).port(PORT).dbname(database).user(role);
    config
}

impl Shared {
    fn print_log(&self) {
        let log = self.cluster.log();
        let prefix = format!("] {} ", self.name);
        // The postmaster's reports of a crash, and the workers' lines, name no database.
        let lines: Vec<_> =
            log.lines().filter(|line| line.contains(&prefix) || line.contains("]  ")).collect();
        let last = &lines[lines.len().saturating_sub(LOG_LINES_ON_FAILURE)..];
        eprintln!("server log for {}:\n{}", self.name, last.join("\n"));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.temporary {
            return;
        }
        if thread::panicking() {
            self.print_log();
        }
        // Only to stop its schedules from taking other tests' workers, so failing is harmless.
        _ = execute(&self.cluster, "postgres", &format!("DROP DATABASE {} WITH (FORCE)", self.name));
    }
}
