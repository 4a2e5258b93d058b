//! A bucket's client, and requests for one object in it.

use std::sync::Arc;

use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};

use super::connection::Connection;
use super::error::failure;
use super::invalid_keys;
use super::runtime::{Runtime, Task};
use crate::storage::{Cancel, Location};
use crate::{Error, Result};

#[derive(Clone)]
pub struct Remote {
    client: Arc<dyn ObjectStore>,
    runtime: Arc<Runtime>,
    bucket_url: String,
    cancel: Cancel,
}

impl Remote {
    pub fn connect(location: &Location, connection: &Connection, cancel: Cancel) -> Result<Self> {
        let (client, runtime) = (connection.client(location)?, Arc::new(Runtime::start()?));
        Ok(Self { client, runtime, bucket_url: location.bucket_url(), cancel })
    }

    pub fn object(&self, url: &str) -> Result<Object> {
        let key = url.get(self.bucket_url.len()..).unwrap_or_default();
        let key = invalid_keys::path_of(key).ok_or_else(|| {
            let message = format!("key of {url:?} has an empty name or a control character in it");
            Error::argument(message).hint("Copy the object to a key without.")
        })?;
        Ok(Object { remote: self.clone(), url: url.to_owned(), key })
    }
}

/// The etag without quotes. Stores differ in whether they quote it, and some list none.
pub fn etag(meta: &ObjectMeta) -> Option<&str> {
    meta.e_tag.as_deref().map(|it| it.trim_matches('"'))
}

pub type Request<T> = Task<object_store::Result<T>>;

pub struct Object {
    remote: Remote,
    url: String,
    pub key: Path,
}

impl Object {
    /// Starts the request that `make` builds from the client and the object's key.
    pub fn request<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        make: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Request<T> {
        self.remote.runtime.spawn(make(self.remote.client.clone(), self.key.clone()))
    }

    pub fn wait<T>(&self, verb: &str, request: Request<T>) -> Result<T> {
        request.wait(&self.remote.cancel)?.map_err(|error| failure(verb, &self.url, &error))
    }
}
