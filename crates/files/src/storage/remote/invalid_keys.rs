//! Keys that the client refuses, such as `a//b`. One of them would fail the listing of its whole folder. So the
//! store's answer is rewritten to list a substitute, and only that file fails, when it is opened.

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::path::Path;

/// A substitute is this character, which Unicode reserves for internal use, and then the key in Base64.
const MARK: char = '\u{fdd0}';

/// `None` if the client would refuse the key, or ask for another object.
pub fn path_of(key: &str) -> Option<Path> {
    Path::parse(key).ok().filter(|path| path.as_ref() == key)
}

/// The key that a listed path stands for.
pub fn key_of(listed: &Path) -> String {
    let hidden = listed.as_ref().strip_prefix(MARK).and_then(|it| BASE64_URL_SAFE.decode(it).ok());
    hidden.and_then(|it| String::from_utf8(it).ok()).unwrap_or_else(|| listed.to_string())
}

#[derive(Debug)]
pub struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Service(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Service(HttpClient);

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let element = request.uri().query().unwrap_or_default().split('&').find_map(|it| match it {
            "list-type=2" => Some("Key"),
            "comp=list" => Some("Name"),
            _ => None,
        });
        let response = self.0.execute(request).await?;
        let Some(element) = element else { return Ok(response) };
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        let rewritten = str::from_utf8(&body).ok().map(|listing| with_substitutes(listing, element));
        Ok(HttpResponse::from_parts(head, rewritten.map_or(body, Into::into).into()))
    }
}

fn with_substitutes(listing: &str, element: &str) -> String {
    let (opening, mut rewritten) = (format!("<{element}>"), String::with_capacity(listing.len()));
    let mut pieces = listing.split_inclusive(&opening);
    rewritten.extend(pieces.next());
    for piece in pieces {
        let (text, rest) = piece.split_at(piece.find('<').unwrap_or(0));
        match quick_xml::escape::unescape(text) {
            Ok(key) if key.starts_with(MARK) || path_of(&key).is_none() => {
                rewritten.push(MARK);
                BASE64_URL_SAFE.encode_string(&*key, &mut rewritten);
            }
            _ => rewritten.push_str(text),
        }
        rewritten.push_str(rest);
    }
    rewritten
}
