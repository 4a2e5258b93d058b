//! The options of foreign servers and user mappings. No error repeats a value, which might be a misplaced secret.

use std::collections::BTreeMap;

use weir_files::storage::{Connection, Credentials, Location, SECRET_NAMES, Scheme};

use super::Access;
use crate::error::{Error, Result, SqlState};
use crate::pg::Role;

const SERVER_OPTIONS: [&str; 6] = ["url", "endpoint", "region", "account", "credentials", "access"];

pub struct ServerOptions {
    pub url: Location,
    /// `None` allows both kinds.
    pub access: Option<Access>,
    /// The secrets in this are empty until they are filled in from a user mapping.
    pub connection: Connection,
}

impl ServerOptions {
    pub fn parse(options: &[String]) -> Result<Self> {
        let mut options = by_name(options, &SERVER_OPTIONS)?;
        let url = options.remove("url").ok_or_else(|| {
            missing("url").hint("Give the prefix of the URLs that it serves, such as 's3://bucket'.")
        })?;
        let credentials = match options.get("credentials").map(String::as_str) {
            None | Some("user_mapping") => Credentials::Secrets(BTreeMap::new()),
            Some("none") => Credentials::None,
            Some("ambient") => Credentials::Ambient,
            Some(_) => return Err(invalid("credentials", "\"user_mapping\", \"none\" or \"ambient\"")),
        };
        let connection = Connection {
            endpoint: options.remove("endpoint").map(endpoint).transpose()?,
            region: host_label(&mut options, "region")?,
            account: host_label(&mut options, "account")?,
            credentials,
        };
        let url = Location::parse_prefix(&url)?;
        if url.scheme() == Scheme::Azure && connection.account.is_none() {
            return Err(missing("account"));
        }
        Ok(Self { url, access: options.get("access").map(|it| Access::parse(it)).transpose()?, connection })
    }
}

/// PostgreSQL validates all options whenever one changes. So once a foreign server has an option that needs a
/// superuser, only a superuser can alter its options.
pub fn validate_server(options: &[String]) -> Result {
    let ServerOptions { url, connection, .. } = ServerOptions::parse(options)?;
    let privileged = [
        (url.is_local(), "a local folder"),
        (connection.endpoint.is_some(), "an endpoint"),
        (matches!(connection.credentials, Credentials::Ambient), "ambient credentials"),
    ];
    match privileged.into_iter().find(|(is_set, _)| *is_set && !Role::current().is_superuser()) {
        Some((_, what)) => Err(Error::denied(format!("must be superuser to give a foreign server {what}"))),
        None => Ok(()),
    }
}

pub fn secrets(options: &[String]) -> Result<BTreeMap<String, String>> {
    let secrets = by_name(options, &SECRET_NAMES)?;
    // Every secret except `service_account_key` goes into a header or a URL.
    let is_garbled = |name: &str, value: &str| {
        value.is_empty() || name != "service_account_key" && !value.chars().all(|it| it.is_ascii_graphic())
    };
    match secrets.iter().find(|(name, value)| is_garbled(name, value)) {
        Some((name, _)) => Err(invalid(name, "ASCII text without spaces or line ends")),
        None => Ok(secrets),
    }
}

/// Each option comes as `name=value`.
pub fn by_name(options: &[String], known: &[&str]) -> Result<BTreeMap<String, String>> {
    let split = |option: &String| {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        if known.contains(&name) {
            return Ok((name.to_owned(), value.to_owned()));
        }
        let hint = match known {
            _ if SECRET_NAMES.contains(&name) => "Credentials belong in a user mapping.".to_owned(),
            [] => "Only foreign servers and user mappings take options.".to_owned(),
            _ => format!("Valid options here are: {}.", known.join(", ")),
        };
        Err(Error::new(SqlState::ERRCODE_FDW_INVALID_OPTION_NAME, format!("invalid option \"{name}\""))
            .hint(hint))
    };
    options.iter().map(split).collect()
}

fn endpoint(url: String) -> Result<String> {
    let rest = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://")).unwrap_or_default();
    let is_plain = rest.chars().all(|it| it.is_ascii_alphanumeric() || "-._:/[]".contains(it));
    if is_plain && !rest.is_empty() {
        Ok(url)
    } else {
        Err(invalid("endpoint", "an http:// or https:// URL without credentials or a query"))
    }
}

/// Takes an option that becomes part of a host name. Its characters are restricted so that it can't select another
/// host.
fn host_label(options: &mut BTreeMap<String, String>, name: &str) -> Result<Option<String>> {
    let is_valid =
        |label: &str| !label.is_empty() && label.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
    match options.remove(name) {
        Some(label) if !is_valid(&label) => Err(invalid(name, "letters, digits and hyphens")),
        label => Ok(label),
    }
}

fn missing(name: &str) -> Error {
    let message = format!("foreign server needs the option \"{name}\"");
    Error::new(SqlState::ERRCODE_FDW_OPTION_NAME_NOT_FOUND, message)
}

fn invalid(name: &str, expected: &str) -> Error {
    Error::invalid_argument(format!("option \"{name}\" must be {expected}"))
}
