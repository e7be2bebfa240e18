//! Chooses the user's own proxy for a host. Commands are told neither its address nor its password.

use std::io;

use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// Which requests go through which of the user's proxies. The default is none.
#[derive(Default)]
pub struct Upstream(Option<Matcher>);

impl Upstream {
    /// Reads `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy` from the client's environment, in lower case or
    /// else in upper case.
    pub fn from_env<K: AsRef<str>, V: AsRef<str>>(env: impl IntoIterator<Item = (K, V)>) -> Self {
        let env = Vec::from_iter(env);
        let exactly = |name: &str| {
            env.iter().find(|(key, value)| key.as_ref() == name && !value.as_ref().is_empty()).map(|(_, value)| value)
        };
        let get = |name: &str| exactly(name).or_else(|| exactly(&name.to_uppercase())).map_or("", AsRef::as_ref);
        let matcher = Matcher::builder().http(get("http_proxy")).https(get("https_proxy")).all(get("all_proxy"));
        Self(Some(matcher.no(get("no_proxy")).build()))
    }

    /// The proxy for `host`, if there is one. One that Palier cannot speak to is an error, because going round it could
    /// break the rules of the user's network.
    pub(crate) fn hop(&self, scheme: &str, host: &str, port: u16) -> io::Result<Option<Hop>> {
        let Some(matcher) = &self.0 else { return Ok(None) };
        let target: Uri = format!("{scheme}://{host}:{port}/").parse().map_err(io::Error::other)?;
        let Some(proxy) = matcher.intercept(&target) else { return Ok(None) };
        match (proxy.uri().scheme_str(), proxy.uri().host()) {
            (Some("http"), Some(host)) => Ok(Some(Hop {
                host: host.to_owned(),
                port: proxy.uri().port_u16().unwrap_or(80),
                credentials: proxy.basic_auth().map(|header| header.as_bytes().to_vec()),
            })),
            _ => Err(io::Error::other("the upstream proxy must be an http:// one")),
        }
    }
}

/// An HTTP proxy on the way to a host.
pub(crate) struct Hop {
    pub host: String,
    pub port: u16,
    pub credentials: Option<Vec<u8>>,
}
