//! A folder, a file or a glob, on the server or in a bucket.

use std::fmt;

use super::glob::{self, Glob};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Local,
    S3,
    Gcs,
    Azure,
}

impl Scheme {
    fn prefix(self) -> &'static str {
        match self {
            Self::Local => "",
            Self::S3 => "s3://",
            Self::Gcs => "gs://",
            Self::Azure => "az://",
        }
    }

    /// The scheme, and what follows it.
    fn split(path: &str) -> Result<(Self, &str)> {
        let scheme_and_rest =
            if path.starts_with('/') { Some(("file", path)) } else { path.split_once("://") };
        match scheme_and_rest {
            Some(("file", rest)) if rest.starts_with('/') => Ok((Self::Local, rest)),
            Some(("s3" | "s3a", rest)) => Ok((Self::S3, rest)),
            Some(("gs" | "gcs", rest)) => Ok((Self::Gcs, rest)),
            Some(("az" | "azure", rest)) => Ok((Self::Azure, rest)),
            _ => Err(Error::argument("path must be absolute, or the URL of an object store")
                .hint("Write /folder, s3://bucket/folder, gs://bucket/folder or az://container/folder.")),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Location {
    scheme: Scheme,
    bucket: String,
    /// With no `.`, `..`, doubled slash or closing slash.
    text: String,
    base_end: usize,
    pub(super) glob: Glob,
}

impl Location {
    /// An error never repeats a URL, which might hold a secret.
    pub fn parse(path: &str) -> Result<Self> {
        let location = Self::parse_any(path)?;
        if !location.is_local() && location.bucket.is_empty() {
            return Err(Error::argument("URL names no bucket"));
        }
        Ok(location)
    }

    /// Parses what a grant or a foreign server covers. It has no glob, and may be only a scheme, such as `s3://`.
    pub fn parse_prefix(path: &str) -> Result<Self> {
        let location = Self::parse_any(path)?;
        if location.is_glob() {
            return Err(
                Error::argument("location must not be a glob").hint("Name the folder that holds the files.")
            );
        }
        Ok(location)
    }

    fn parse_any(path: &str) -> Result<Self> {
        let (scheme, rest) = Scheme::split(path)?;
        let (bucket, rest) = rest.split_once('/').unwrap_or((rest, ""));
        if scheme != Scheme::Local {
            check_url(bucket, rest)?;
        }
        let names = names(rest)?;
        let (plain, globs) = names.split_at(names.iter().take_while(|it| !glob::is_glob(it)).count());
        let mut text = format!("{}{bucket}", scheme.prefix());
        text.extend(plain.iter().flat_map(|name| ["/", name]));
        let base_end = text.len();
        text.extend(globs.iter().flat_map(|name| ["/", name]));
        Ok(Self { scheme, bucket: bucket.to_owned(), text, base_end, glob: Glob::new(globs)? })
    }

    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    pub fn is_local(&self) -> bool {
        self.scheme == Scheme::Local
    }

    pub fn is_glob(&self) -> bool {
        self.base_end < self.text.len()
    }

    /// The part before any glob.
    pub fn base(&self) -> &str {
        if self.base_end == 0 { "/" } else { &self.text[..self.base_end] }
    }

    /// Whether all of `other` lies at or below this one.
    pub fn covers(&self, other: &Self) -> bool {
        let rest = other.base().strip_prefix(&self.text);
        self.scheme == other.scheme
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || self.text.ends_with('/'))
    }

    pub(super) fn bucket(&self) -> &str {
        &self.bucket
    }

    /// What comes before an object's key in its URL.
    pub(super) fn bucket_url(&self) -> String {
        format!("{}{}/", self.scheme.prefix(), self.bucket)
    }

    pub(super) fn child(&self, name: &str) -> Result<String> {
        let names = names(name)?;
        if self.is_glob() || names.is_empty() {
            return Err(
                Error::argument(format!("cannot write \"{name}\" in \"{self}\"")).hint("Name a folder.")
            );
        }
        Ok(format!("{}/{}", self.text, names.join("/")))
    }

    /// `path` is the base or lies below it.
    pub(super) fn entry(&self, path: String, size: u64, modified: i64, identity: String) -> Entry {
        let slash = if path.len() > self.base_end { self.base_end } else { path.rfind('/').unwrap_or(0) };
        Entry { path, size, modified, identity, relative_start: slash + 1 }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.text.is_empty() { "/" } else { &self.text })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The whole path or URL.
    pub path: String,
    pub size: u64,
    /// Microseconds since 1970.
    pub modified: i64,
    /// A local file's inode, which survives renames and appends, or an object's etag, which changes with its content.
    pub identity: String,
    relative_start: usize,
}

impl Entry {
    /// The path below the location's base, or the name of a file that is the location itself.
    pub fn relative(&self) -> &str {
        &self.path[self.relative_start..]
    }

    pub(super) fn changed(&self) -> Error {
        Error::new(ErrorKind::Changed, format!("file \"{}\" changed while it was being read", self.path))
    }
}

fn names(path: &str) -> Result<Vec<&str>> {
    let names: Vec<_> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    if names.contains(&"..") {
        return Err(Error::argument("path must not contain \"..\""));
    }
    Ok(names)
}

fn check_url(bucket: &str, key: &str) -> Result {
    let is_plain = |text: &str| text.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    let starts_query = |rest: &str| rest.split_once('=').is_some_and(|(name, _)| is_plain(name));
    if bucket.contains(['@', ':', '?']) || key.split('?').skip(1).any(starts_query) {
        return Err(Error::argument("URL must not hold credentials, a port or a query")
            .hint("Put the endpoint in a foreign server, and the credentials in a user mapping."));
    }
    let has_name = bucket.starts_with(|it: char| it.is_ascii_alphanumeric());
    if !is_plain(bucket) || !(has_name || bucket.is_empty() && key.is_empty()) {
        return Err(Error::argument("URL has an invalid bucket name"));
    }
    if key.contains(|it: char| it.is_ascii_control()) {
        return Err(Error::argument("URL must not hold control characters"));
    }
    Ok(())
}
