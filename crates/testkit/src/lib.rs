//! Throwaway PostgreSQL clusters, and terse sessions on them, for the tests and the benchmarks.
//!
//! Most tests start with [`session`], where nothing happens unless they do it. One that restarts, crashes or
//! configures a server starts its own [`Cluster`]. Helpers panic on anything unexpected, at the caller's line.

pub mod avro;
mod cluster;
mod database;
mod error;
mod folder;
mod mock_store;
pub mod parquet;
mod pending;
mod program;
mod rng;
mod s3;
mod sandbox;
mod server;
mod session;
mod standby;
pub mod tpch;
mod wait;

pub use cluster::{Cluster, ClusterBuilder};
pub use database::Database;
pub use error::SqlError;
pub use folder::Folder;
pub use mock_store::MockStore;
pub use pending::Pending;
pub use program::Program;
pub use rng::Rng;
pub use s3::S3Server;
pub use server::Server;
pub use session::Session;
pub use wait::wait_until;

/// A fresh database with the extension, on the shared cluster.
pub fn database() -> Database {
    Cluster::shared().create_database()
}

/// A superuser's session in a fresh database with the extension, on the shared cluster.
pub fn session() -> Session {
    database().connect()
}

/// Like [`session`], on a cluster whose workers run schedules and clean up.
pub fn session_with_workers() -> Session {
    Cluster::shared_with_workers().create_database().connect()
}
