//! Clusters that start from another's data: standbys, and upgrades with pg_upgrade.

use std::fs;

use crate::{Cluster, Server};

impl Cluster {
    /// Starts a streaming standby of this cluster.
    pub fn standby(&self) -> Cluster {
        let standby = self.successor(self.options());
        self.program("pg_basebackup")
            .args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--pgdata"])
            .arg(standby.dir().join("data"))
            .run();
        standby.configure();
        standby.start_again();
        standby.catch_up_with(self);
        standby
    }

    /// Waits until this standby shows all that the primary has committed.
    pub fn catch_up_with(&self, primary: &Cluster) {
        let position = primary.database("postgres").connect().value("SELECT pg_current_wal_flush_lsn()");
        let replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{position}'");
        self.database("postgres").connect().wait_for(&replayed, &["t"]);
    }

    pub fn promote(&self) {
        self.pg_ctl(&["promote"]);
    }

    /// Stops this cluster, and starts what pg_upgrade makes of it on another server.
    pub fn upgrade_to(&self, server: Server) -> Cluster {
        self.forget_column_versions();
        self.stop();
        let upgraded = self.successor(self.options().server(server));
        upgraded.initdb();
        let outcome = upgraded
            .program("pg_upgrade")
            .env("PGBINOLD", self.bindir())
            .env("PGDATAOLD", self.dir().join("data"))
            .env("PGDATANEW", upgraded.dir().join("data"))
            .env("PGSOCKETDIR", upgraded.dir())
            .arg("--no-sync")
            .try_run();
        if let Err(output) = outcome {
            // The cause is only in a file that the output names, and that goes away with the cluster.
            let causes = output.split(['"', ' ', '\n']).filter(|word| word.contains("pg_upgrade_output.d"));
            let causes: String = causes.filter_map(|path| fs::read_to_string(path).ok()).collect();
            panic!("pg_upgrade failed:\n{output}\n{causes}");
        }
        upgraded.start_again();
        upgraded
    }

    /// Debian's 15.20 marks every column with a `pg_attver` option. 18.6 doesn't know it, so that its pg_upgrade
    /// fails on any table at all, with or without the extension.
    fn forget_column_versions(&self) {
        for name in
            self.database("postgres").connect().rows("SELECT datname FROM pg_database WHERE datallowconn")
        {
            self.database(&name).connect().run(
                "UPDATE pg_attribute
                 SET attoptions = (SELECT array_agg(o) FROM unnest(attoptions) o WHERE o NOT LIKE 'pg_attver=%')
                 WHERE attrelid >= 16384 AND attoptions::text LIKE '%pg_attver=%'",
            );
        }
    }
}
