//! Puts credentials into the requests to one host, in place of their placeholders.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, StatusCode};
use memchr::memmem;
use palier_policy::RequestFilter;
use tokio::sync::Mutex;

use super::http::{BoxError, Response, basic_pair, text};
use super::route::shortened;
use super::scrub::Needles;
use crate::connection::Use;
use crate::protocol::{self, Interception, Token};
use crate::wire::Wire;

/// Web frameworks take these for the request's real method or path.
const OVERRIDES: [&str; 5] =
    ["x-http-method", "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url"];

/// Only a header whose name has one of these is filled in. Servers keep and publish others, such as an upload's
/// `Content-Type` or `x-amz-meta-key`.
const CARRIERS: [&str; 9] = ["auth", "token", "key", "secret", "credential", "password", "cookie", "session", "api"];

pub(super) struct Injector {
    daemon: Arc<Mutex<Wire>>,
    /// The host that the daemon has connected to.
    pub host: String,
    pub port: u16,
    pub interception: Interception,
    /// What must not come back.
    pub needles: Needles,
}

impl Injector {
    pub fn new(daemon: Arc<Mutex<Wire>>, host: String, port: u16, interception: Interception) -> Self {
        let needles = Needles::of(interception.tokens.iter().map(|token| token.value.as_str()));
        Self { daemon, host, port, interception, needles }
    }

    /// Makes a request ready to be sent, or gives the response that refuses it. Each use is logged first.
    pub async fn prepare<B>(&self, request: &mut Request<B>) -> Result<Option<Response>, BoxError> {
        let is_named =
            |token: &&Token| request.headers().iter().any(|(name, value)| fill(name, value, token).is_some());
        let mut tokens = Vec::from_iter(self.interception.tokens.iter().filter(is_named));
        let refused = tokens.iter().copied().find(|token| !token.filters.iter().all(|filter| allows(filter, request)));
        tokens.retain(|token| refused.is_none_or(|refused| refused.name == token.name));
        let (method, path) = (shortened(request.method().as_str()), shortened(request.uri().path()));
        for token in tokens {
            let (credential, method, path) = (token.name.clone(), method.clone(), path.clone());
            let used = protocol::Request::Used(Use { credential, method, path, allowed: refused.is_none() });
            self.daemon.lock().await.send(&used, &[]).await?;
            if refused.is_none() {
                fill_all(request.headers_mut(), token);
            }
        }
        accept_only_gzip(request.headers_mut());
        Ok(refused.map(|Token { name, .. }| {
            let message = format!(
                "{method} {path} was not sent: the credential {name} is not for that. The profile's \
                 [palier.credentials.{name}] sets its `methods` and `paths`."
            );
            text(StatusCode::FORBIDDEN, &message)
        }))
    }
}

fn allows<B>(filter: &RequestFilter, request: &Request<B>) -> bool {
    let query = percent_encoding::percent_decode_str(request.uri().query().unwrap_or_default()).decode_utf8_lossy();
    let is_overridden = OVERRIDES.iter().any(|name| request.headers().contains_key(*name))
        || query.split(['&', ';']).any(|pair| pair.starts_with("_method="));
    !is_overridden && filter.allows_method(request.method().as_str()) && filter.allows_path(request.uri().path())
}

fn fill_all(headers: &mut HeaderMap, token: &Token) {
    for (name, value) in headers.iter_mut() {
        if let Some(filled) = fill(name, value, token) {
            *value = filled;
        }
    }
}

/// A header with the token's value in place of its placeholder, if it has that.
fn fill(name: &HeaderName, value: &HeaderValue, token: &Token) -> Option<HeaderValue> {
    if !CARRIERS.iter().any(|word| name.as_str().contains(word)) || name.as_str().contains("-meta-") {
        return None;
    }
    let replace = |text: &[u8]| {
        let at = memmem::find(text, token.placeholder.as_bytes())?;
        Some([&text[..at], token.value.as_bytes(), &text[at + token.placeholder.len()..]].concat())
    };
    let in_basic = || Some(format!("Basic {}", BASE64_STANDARD.encode(replace(&basic_pair(value)?)?)).into_bytes());
    let mut filled = HeaderValue::try_from(replace(value.as_bytes()).or_else(in_basic)?).ok()?;
    // HTTP/2 then keeps it out of its table of headers, where sizes could tell of it.
    filled.set_sensitive(true);
    Some(filled)
}

/// A response is searched for the values, so it must come in a form that can be read.
fn accept_only_gzip(headers: &mut HeaderMap) {
    let takes_gzip =
        headers.get(header::ACCEPT_ENCODING).is_some_and(|it| memmem::find(it.as_bytes(), b"gzip").is_some());
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static(if takes_gzip { "gzip" } else { "identity" }));
    headers.remove("grpc-accept-encoding");
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
}
