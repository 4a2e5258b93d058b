//! How to reach an object store. Left to itself, each client would look for the machine's own credentials, so none is
//! built without being told which to use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{ClientConfigKey, ObjectStore, RetryConfig, StaticCredentialProvider};

use super::invalid_keys::Connector;
use crate::storage::{Location, Scheme};
use crate::{Error, Result};

/// What [`Credentials::Secrets`] may hold.
pub const SECRET_NAMES: [&str; 10] = [
    "access_key_id",
    "secret_access_key",
    "session_token",
    "service_account_key",
    "bearer_token",
    "account_key",
    "sas_token",
    "tenant_id",
    "client_id",
    "client_secret",
];

#[derive(Clone)]
pub enum Credentials {
    Secrets(BTreeMap<String, String>),
    /// A public bucket.
    None,
    /// The process's own: its environment, its credential files, the cloud's metadata service.
    Ambient,
}

#[derive(Clone)]
pub struct Connection {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// Azure's storage account.
    pub account: Option<String>,
    pub credentials: Credentials,
}

type Client = Result<Arc<dyn ObjectStore>>;

/// Adds the settings that all stores share, and builds the client. The three builders have no trait in common.
macro_rules! build {
    ($connection:expr, $builder:expr, $keys:ident) => {{
        let options = $connection.client_options().into_iter();
        let builder = options.fold($builder, |it, (key, value)| it.with_config($keys::Client(key), value));
        built(builder.with_http_connector(Connector).with_retry(retry()).build())
    }};
}

impl Connection {
    pub(super) fn client(&self, location: &Location) -> Client {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler")]
        let cryptography = rustls::crypto::ring::default_provider();
        // This fails only if a provider is installed already.
        _ = cryptography.install_default();
        match location.scheme() {
            Scheme::S3 => self.s3(location.bucket()),
            Scheme::Gcs => self.gcs(location.bucket()),
            Scheme::Azure => self.azure(location.bucket()),
            Scheme::Local => unreachable!("a folder needs no connection"),
        }
    }

    fn s3(&self, bucket: &str) -> Client {
        let builder = AmazonS3Builder::new();
        let keys = (self.secret("access_key_id"), self.secret("secret_access_key"));
        let mut builder = match (&self.credentials, keys) {
            (Credentials::Ambient, _) => AmazonS3Builder::from_env(),
            (Credentials::None, _) => {
                builder.with_access_key_id("").with_secret_access_key("").with_skip_signature(true)
            }
            (_, (Some(id), Some(key))) => builder.with_access_key_id(id).with_secret_access_key(key),
            _ => return Err(missing_credentials("access_key_id and secret_access_key")),
        };
        if let Some(token) = self.secret("session_token") {
            builder = builder.with_token(token);
        }
        if let Some(region) = &self.region {
            builder = builder.with_region(region);
        }
        if let Some(endpoint) = &self.endpoint {
            builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
        }
        build!(self, builder.with_bucket_name(bucket).with_disable_bulk_delete(true), AmazonS3ConfigKey)
    }

    fn gcs(&self, bucket: &str) -> Client {
        let builder = GoogleCloudStorageBuilder::new();
        let bearer =
            |token: &str| Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: token.into() }));
        let builder =
            match (&self.credentials, self.secret("service_account_key"), self.secret("bearer_token")) {
                (Credentials::Ambient, ..) => GoogleCloudStorageBuilder::from_env(),
                (Credentials::None, ..) => builder.with_credentials(bearer("")).with_skip_signature(true),
                (_, Some(key), _) => builder.with_service_account_key(key),
                (_, _, Some(token)) => builder.with_credentials(bearer(token)),
                _ => return Err(missing_credentials("service_account_key or bearer_token")),
            };
        // Always given, or a `gcs_base_url` inside the user's key would choose it.
        let endpoint = self.endpoint.as_deref().unwrap_or("https://storage.googleapis.com");
        let builder = builder.with_base_url(endpoint.trim_end_matches('/')).with_disable_bulk_delete(true);
        build!(self, builder.with_bucket_name(bucket), GoogleConfigKey)
    }

    fn azure(&self, container: &str) -> Client {
        let builder = MicrosoftAzureBuilder::new();
        let principal = ["client_id", "client_secret", "tenant_id"].map(|name| self.secret(name));
        let mut builder = if matches!(self.credentials, Credentials::Ambient) {
            MicrosoftAzureBuilder::from_env()
        } else if matches!(self.credentials, Credentials::None) {
            builder.with_bearer_token_authorization("").with_skip_signature(true)
        } else if let Some(key) = self.secret("account_key") {
            builder.with_access_key(key)
        } else if let Some(token) = self.secret("sas_token") {
            builder.with_config(AzureConfigKey::SasKey, token)
        } else if let Some(token) = self.secret("bearer_token") {
            builder.with_bearer_token_authorization(token)
        } else if let [Some(client), Some(secret), Some(tenant)] = principal {
            builder.with_client_secret_authorization(client, secret, tenant)
        } else {
            return Err(missing_credentials(
                "account_key, sas_token, bearer_token, or tenant_id, client_id and client_secret",
            ));
        };
        if let Some(endpoint) = &self.endpoint {
            builder = builder.with_endpoint(endpoint.clone());
        }
        let account = self
            .account
            .as_ref()
            .ok_or_else(|| Error::argument("foreign server lacks the option account"))?;
        build!(self, builder.with_account(account).with_container_name(container), AzureConfigKey)
    }

    fn secret(&self, name: &str) -> Option<&str> {
        let Credentials::Secrets(secrets) = &self.credentials else { return None };
        secrets.get(name).map(String::as_str)
    }

    fn client_options(&self) -> [(ClientConfigKey, &'static str); 3] {
        let is_plain = self.endpoint.as_ref().is_some_and(|it| it.starts_with("http://"));
        [
            (ClientConfigKey::AllowHttp, if is_plain { "true" } else { "false" }),
            // A slow connection may need minutes for a block, but a silent one is dead.
            (ClientConfigKey::Timeout, "10m"),
            (ClientConfigKey::ReadTimeout, "60s"),
        ]
    }
}

fn retry() -> RetryConfig {
    RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(90), ..RetryConfig::default() }
}

fn missing_credentials(options: &str) -> Error {
    Error::argument("user mapping lacks credentials for this kind of store")
        .hint(format!("Give it {options}."))
}

/// Drops the client's own error message, which may quote a secret that it couldn't parse.
fn built(client: object_store::Result<impl ObjectStore>) -> Client {
    let error = Error::argument("could not make a client for the object store").hint(
        "Check that the keys in the user mapping are whole, and that the machine has root certificates.",
    );
    Ok(Arc::new(client.map_err(|_| error)?))
}
