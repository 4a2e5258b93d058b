//! Reporting why a request failed without revealing a secret. A store's answer may quote keys, tokens and signatures,
//! and so may a URL. So only the status, the error code and the network's own error are reported.

use std::io;

use crate::{Error, ErrorKind};

pub fn failure(verb: &str, url: &str, error: &object_store::Error) -> Error {
    let text = error.to_string();
    let status = between(&text, "status code: ", ":").filter(|it| it.len() < 40);
    let code = between(&text, "<Code>", "</Code>").filter(|it| it.chars().all(|it| it.is_ascii_alphabetic()));
    let cause = match (status, code) {
        (Some(status), Some(code)) => format!("{status} ({code})"),
        (Some(status), None) => status.to_owned(),
        _ => cause_without_status(error, &text),
    };
    let error = |kind| Error::new(kind, format!("could not {verb} \"{url}\": {cause}"));
    match status.and_then(|it| it.get(..3)) {
        Some("401" | "403") => {
            error(ErrorKind::Denied).hint("Check the credentials, and what the store allows them.")
        }
        Some("404") => error(ErrorKind::NotFound),
        // The range was within the listed size, so the object has shrunk.
        Some("416") => error(ErrorKind::Changed),
        _ => error(ErrorKind::Storage),
    }
}

fn cause_without_status(error: &object_store::Error, text: &str) -> String {
    let causes = || std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    if let object_store::Error::InvalidPath { source } = error {
        source.to_string()
    } else if let Some(network) = causes().filter_map(|it| it.downcast_ref::<io::Error>()).last() {
        network.to_string()
    } else if causes().any(|it| it.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_timeout)) {
        "timed out".to_owned()
    } else if text.contains("redirect without LOCATION") {
        "the bucket is not in the foreign server's region".to_owned()
    } else {
        "the store gave no valid answer".to_owned()
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
