//! S3 and compatible stores, Google Cloud Storage and Azure Blob Storage.

mod connection;
mod download;
mod error;
mod invalid_keys;
mod object;
mod runtime;
mod upload;

use futures_util::{TryStreamExt, future};
use object_store::Error::{NotFound, PermissionDenied};
use object_store::{ObjectMeta, ObjectStoreExt};

pub use self::connection::{Connection, Credentials, SECRET_NAMES};
use self::download::Download;
pub use self::object::Remote;
use self::object::etag;
use self::upload::Upload;
use super::location::{Entry, Location};
use super::store::{NewFile, ReadAt, Store};
use crate::{ErrorKind, Result};

impl Store for Remote {
    fn list(&self, location: &Location) -> Result<Vec<Entry>> {
        let (base, location) = (self.object(location.base())?, location.clone());
        let listing = base.request(|client, key| async move {
            let bucket_url = location.bucket_url();
            let entry = |meta: ObjectMeta| {
                let (url, modified) =
                    (format!("{bucket_url}{}", invalid_keys::key_of(&meta.location)), meta.last_modified);
                let identity = etag(&meta).map_or_else(|| format!("{url} {modified}"), str::to_owned);
                location.entry(url, meta.size, modified.timestamp_micros(), identity)
            };
            // Consoles make an empty object for each folder.
            let belongs = |it: &Entry| future::ready(it.size > 0 && location.glob.matches(it.relative()));
            let entries: Vec<_> =
                client.list(Some(&key)).map_ok(entry).try_filter(belongs).try_collect().await?;
            if !entries.is_empty() || location.is_glob() || key.as_ref().is_empty() {
                return Ok(entries);
            }
            match client.head(&key).await {
                Ok(meta) if meta.size > 0 => Ok(vec![entry(meta)]),
                // Credentials for `folder/` alone are refused the key `folder`.
                Ok(_) | Err(NotFound { .. } | PermissionDenied { .. }) => Ok(entries),
                Err(error) => Err(error),
            }
        });
        base.wait("list", listing)
    }

    fn open(&self, entry: &Entry) -> Result<Box<dyn ReadAt>> {
        Ok(Box::new(Download::new(self.object(&entry.path)?, entry.clone())))
    }

    fn create(&self, url: &str) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(Upload::new(self.object(url)?)))
    }

    fn delete(&self, url: &str) -> Result {
        let object = self.object(url)?;
        match object.wait("delete", object.request(|client, key| async move { client.delete(&key).await })) {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn rename(&self, from: &str, to: &str) -> Result {
        let (from, object) = (self.object(from)?.key, self.object(to)?);
        object.wait("write", object.request(|client, to| async move { client.rename(&from, &to).await }))
    }
}
